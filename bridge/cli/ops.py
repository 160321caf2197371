"""`model-bridge ops`."""

import json
from argparse import Namespace

from bridge.api.frontends import FRAMEWORK_NAMES
from bridge.api.summary import list_source_operators


def main(args: Namespace) -> None:
    frameworks = [args.framework] if args.framework else FRAMEWORK_NAMES
    tables = {framework: list_source_operators(framework) for framework in frameworks}
    if args.json:
        print(json.dumps(tables, indent=2))
        return
    for framework, operators in tables.items():
        print(f"{framework}: {len(operators['supported'])} operators")
        print(*(f"  {name}" for name in operators["supported"]), sep="\n")
