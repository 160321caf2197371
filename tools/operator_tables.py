"""Print docs/operators.md from the frontends' registries and the back ends' targets."""

from collections import defaultdict

from bridge.api.summary import list_source_operators
from bridge.backends.registry import get_backend
from bridge.backends.relax.legalization import TARGET as RELAX_TARGET
from bridge.common.ir.composite import Composite
from bridge.common.ir.op import OPS
from bridge.common.options import TargetOptions

FRAMEWORKS = {"tensorflow": "TensorFlow", "mxnet": "MXNet", "onnx": "ONNX"}
BACKENDS = {"onnxruntime": "onnxruntime", "xla, iree": "xla", "tvm": "tvm"}  # by column title
INTRODUCTION = """\
# Operators

`make tables` generates this page, and `model-bridge ops` prints the same lists:

```sh
model-bridge ops mxnet
```

A model with any other operator is rejected with one message that lists them all. A
[plugin](extending.md) can add one."""
BACKENDS_INTRODUCTION = """\
## Back ends

`numpy` runs every operation of [the IR](ir.md). "Decomposed" is a composite that reaches the target
as its decomposition. The pages of [ONNX](target-onnx.md), [StableHLO](target-stablehlo.md) and
[TVM](target-tvm.md) give each target's limits on dtypes and dimensions."""


def format_table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def format_names(items):
    return ", ".join(f"`{name}`" for name in items)


def group_by(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return sorted(groups.items())


def iter_framework_sections(framework, title):
    operators = list_source_operators(framework)
    supported, rejected = operators["supported"], operators["refused"]
    yield f"## {title}\n\n{len(supported)} operators are supported."
    letters = group_by(supported, lambda name: name.lstrip("_")[0].upper())
    yield format_table(
        ("", "Supported"), [(letter, format_names(op_names)) for letter, op_names in letters]
    )
    if rejected:
        hints = group_by(rejected, rejected.get)
        yield format_table(
            ("Rejected by name", "Hint"), [(format_names(ops), hint) for hint, ops in hints]
        )


def format_backend_table():
    options = TargetOptions(composites=True)
    targets = [get_backend(name).get_target(options) for name in BACKENDS.values()]
    targets[-1] = RELAX_TARGET  # `to_relax` keeps more composites than the runtime does

    def build_row(name):
        is_composite = issubclass(OPS[name], Composite)
        fallback = "decomposed" if is_composite else "no"
        columns = ("yes" if target.supports_op(OPS[name]) else fallback for target in targets)
        return "Composites" if is_composite else "Primitives", *columns

    rows = [
        (kind, format_names(ops), *columns)
        for (kind, *columns), ops in group_by(sorted(OPS), build_row)
    ]
    return format_table(("Kind", "Operations", *BACKENDS), rows[::-1])


if __name__ == "__main__":
    sections = [
        section for entry in FRAMEWORKS.items() for section in iter_framework_sections(*entry)
    ]
    print(INTRODUCTION, *sections, BACKENDS_INTRODUCTION, format_backend_table(), sep="\n\n")
