"""Compare bridge with the live frameworks on random whole programs.

Program N belongs to the frontend N modulo 3 (tf, mxnet, onnx), unless --frontend names one.
The exit status is 1 if any program gives a wrong result or crashes.
"""

import argparse
import re
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tools.random_programs.checking import TARGETS, check_case
from tools.random_programs.shrinking import shrink_case
from tools.random_programs.store import DEFAULT_CACHE_DIRECTORY, FRONTENDS, CaseStore
from tools.random_programs.worker import Worker

_VERDICTS = ("right", "rejected", "wrong", "crashed")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.random_programs", description=__doc__)
    add = parser.add_argument
    add("--frontend", nargs="+", choices=FRONTENDS, default=FRONTENDS)
    add("--target", nargs="+", choices=TARGETS, default=["numpy", "onnx-file"])
    add("--count", type=int, default=300, help="number of programs (default: 300)")
    add("--seed", type=int, default=0, help="seed of the first program (default: 0)")
    add("--show", action="store_true", help="print each program")
    add("--shrink", action="store_true", help="reduce and print each program that is not right")
    add("--cache-directory", type=Path, default=DEFAULT_CACHE_DIRECTORY)
    return parser.parse_args(argv)


def normalize_cause(reason: str) -> str:
    """Remove the names, shapes and numbers from a message, so that equal causes count together."""
    # ONNX Runtime quotes a failed model-bridge assertion as the name of its node.
    if check := re.search(r"Name:'([^']*: [^']*)'", reason):
        reason = check[1]
    reason = reason.rpartition("Status Message: ")[2].partition(" (requires")[0]
    return re.sub(r"'[^']*'|\[[^\]]*\]|\b\w*\d+\b", "_", reason)[:160]


def print_summary(target: str, results: list[tuple[str, str]]) -> None:
    counts = Counter(verdict for verdict, _ in results)
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS)
    print(f"{target}: {len(results)} programs, {totals}")
    causes = Counter(normalize_cause(text) for verdict, text in results if verdict == "rejected")
    for cause, count in causes.most_common():
        print(f"  {count:5} rejected: {cause}")


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    results: dict[str, list[tuple[str, str]]] = {target: [] for target in arguments.target}
    with ExitStack() as stack:
        checker = stack.enter_context(closing(Worker()))
        stores = [
            stack.enter_context(closing(CaseStore(frontend, arguments.cache_directory)))
            for frontend in arguments.frontend
        ]
        for seed in range(arguments.seed, arguments.seed + arguments.count):
            store = stores[seed % len(stores)]
            case = store.get_case(seed)
            if arguments.show:
                print(f"# {case}\n{(case / 'program.txt').read_text()}")
            for target in results:
                verdict, reason = check_case(checker, case, target)
                results[target].append((verdict, reason))
                if verdict == "right":
                    continue
                print(f"{verdict:8} {store.frontend} {seed} {target}: {reason[:300]}", flush=True)
                if arguments.shrink:
                    smallest = shrink_case(store, checker, case, target)
                    print(f"# {smallest}\n{(smallest / 'program.txt').read_text()}", flush=True)
    if discard_count := sum(len(store.discard_reasons) for store in stores):
        print(f"{discard_count} programs were replaced, because their framework cannot run them")
    for target, target_results in results.items():
        print_summary(target, target_results)
    verdicts = {verdict for target_results in results.values() for verdict, _ in target_results}
    return 1 if verdicts & {"wrong", "crashed"} else 0


if __name__ == "__main__":
    sys.exit(main())
