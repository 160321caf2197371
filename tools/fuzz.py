"""Fuzz the parsers with coverage guidance. They may only reject an input with `BridgeError`.

    python tools/fuzz.py [TARGET ...] [--seconds 300]

Each target mutates one file of the stored cases, then reads it and converts the model.
Checksums are recomputed after each mutation, so that the parser behind them is reached.
An `InternalError` or any other exception is a failure, and its input is saved in build/fuzz/.
"""

import argparse
import json
import shutil
import struct
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CASES_DIRECTORY, OUTPUT_DIRECTORY = ROOT / "tests/cases", ROOT / "build/fuzz"

# A part of a file to mutate, and the function that rebuilds the file from the mutated part.
type Parts = Iterator[tuple[bytes, Callable[[bytes], bytes]]]


def extract_file(original: bytes) -> Parts:
    yield original, bytes


def extract_attribute_strings(original: bytes) -> Parts:
    for node_index, node in enumerate(json.loads(original)["nodes"]):
        for name, text in node.get("attrs", {}).items():

            def rebuild_file(data: bytes, node_index: int = node_index, name: str = name) -> bytes:
                symbol = json.loads(original)
                symbol["nodes"][node_index]["attrs"][name] = data.decode(errors="replace")
                return json.dumps(symbol).encode()

            yield text.encode(), rebuild_file


def extract_bridge_parts(original: bytes) -> Parts:
    from bridge.common.archive.header import HEADER
    from bridge.common.ir.weights import compute_crc32c

    magic, version, _, offset, _ = HEADER.unpack_from(original)

    def rebuild_file(text: bytes) -> bytes:
        header = HEADER.pack(magic, version, compute_crc32c(text), offset, len(text))
        return header + original[HEADER.size : offset] + text

    yield original[offset:], rebuild_file
    yield from extract_file(original)


def extract_checkpoint_parts(original: bytes) -> Parts:
    """The first block of the index ends where the footer's first block starts."""
    from bridge.common.io.protobuf import read_varint
    from bridge.common.ir.weights import compute_crc32c

    end = read_varint(original[-48:], 0)[0]

    def rebuild_file(block: bytes) -> bytes:
        block = block[: end - 4].ljust(end - 4, b"\0")
        crc = compute_crc32c(block)
        masked = (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
        return block + struct.pack("<I", masked) + original[end:]

    yield original[: end - 4], rebuild_file
    yield from extract_file(original)


def convert_model(file: Path, model: Path, options: dict[str, Any]) -> None:
    import bridge

    module = bridge.load(model, **options)
    str(module)
    bridge.save(module, file.with_name("converted.onnx"))


def read_checkpoint(file: Path, model: Path, options: dict[str, Any]) -> None:
    """Read only the tensors, since translating the graph would take most of the time."""
    from bridge.tf.reader.checkpoint import Checkpoint
    from bridge.tf.reader.sstable import read_table

    checkpoint = Checkpoint(file, file.name)
    for key in read_table(file):
        if key[:1].isalpha():
            checkpoint.weight(key.decode(errors="replace")).verify()


class Target(NamedTuple):
    file_pattern: str  # a glob for the file to mutate in each case
    extract_parts: Callable[[bytes], Parts] = extract_file
    read_input: Callable[[Path, Path, dict[str, Any]], None] = convert_model


class Seed(NamedTuple):
    """The context of one corpus entry, in a copy of its case."""

    case_directory: Path
    file: Path
    rebuild_file: Callable[[bytes], bytes]
    model: Path
    options: dict[str, Any]


TARGETS = {
    "checkpoint": Target("*/variables/variables.index", extract_checkpoint_parts, read_checkpoint),
    "params": Target("*.params"),
    "attributes": Target("*-symbol.json", extract_attribute_strings),
    "wire": Target("model.onnx"),
    "graphdef": Target("model.pb"),
    "bridge": Target("m.bridge", extract_bridge_parts),
}


def prepare_seeds(name: str, corpus: Path) -> list[Seed]:
    """Copy the cases, and seed the corpus. An input's first two bytes index its `Seed`."""
    import bridge

    seeds = []
    for case in sorted(path.parent for path in CASES_DIRECTORY.rglob("case.json")):
        spec = json.loads((case / "case.json").read_text(encoding="utf-8"))
        if spec.get("refuse") or any(case.rglob("*.pbtxt")):  # protobuf parses text format
            continue
        copy = shutil.copytree(case, corpus.with_name("cases") / case.relative_to(CASES_DIRECTORY))
        model, options = copy / spec["model"], spec["load"]
        if name == "bridge":
            bridge.save(bridge.load(model, **options), copy / "m.bridge")
            model, options = copy / "m.bridge", {}
        for file in copy.glob(TARGETS[name].file_pattern):
            for part, rebuild_file in TARGETS[name].extract_parts(file.read_bytes()):
                (corpus / str(len(seeds))).write_bytes(len(seeds).to_bytes(2) + part)
                seeds.append(Seed(copy, file, rebuild_file, model, options))
    return seeds


def locate_failure(error: Exception) -> tuple[str, int | None] | None:
    """Return the file and line that raised `error`, or None if `error` is a rejection."""
    from bridge.common.errors import BridgeError, InternalError

    origin: BaseException = error
    if isinstance(error, InternalError):
        origin = error.__cause__ or error.__context__ or error
    elif isinstance(error, BridgeError):
        return None
    frame = traceback.extract_tb(origin.__traceback__)[-1]
    return frame.filename, frame.lineno


def run_fuzzer(name: str, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["bridge"]):
        import bridge.api.fork_server  # noqa: F401
        from bridge.common.io import protobuf

    protobuf.WALKED_FILE_BYTES, protobuf.LAZY_BYTES = 0, 16  # small files take the wire walk too
    target_directory = OUTPUT_DIRECTORY / name
    shutil.rmtree(target_directory, ignore_errors=True)
    (corpus := target_directory / "corpus").mkdir(parents=True)
    seeds, failure_locations = prepare_seeds(name, corpus), set()

    def run_input(data: bytes) -> None:
        seed = seeds[int.from_bytes(data[:2]) % len(seeds)]
        seed.file.write_bytes(seed.rebuild_file(data[2:]))
        try:
            TARGETS[name].read_input(seed.file, seed.model, seed.options)
        except Exception as error:
            # Continue after a failure, so that one run reports every distinct location.
            if (location := locate_failure(error)) and location not in failure_locations:
                failure_locations.add(location)
                failure_directory = target_directory / f"failure-{len(failure_locations)}"
                shutil.copytree(seed.case_directory, failure_directory)
                traceback.print_exc(limit=-4)

    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={target_directory}/", "-timeout=30"]
    flags += ["-rss_limit_mb=4096", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run_input)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:  # libFuzzer ends the process that it runs in
        run_fuzzer(args.targets[0], args.seconds)
    failed = []
    for name in args.targets or TARGETS:
        command = [sys.executable, __file__, name, f"--seconds={args.seconds}", "--child"]
        if subprocess.run(command).returncode or any((OUTPUT_DIRECTORY / name).glob("failure-*")):
            failed.append(name)
    print(f"failures in: {', '.join(failed)}" if failed else "no failures")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
