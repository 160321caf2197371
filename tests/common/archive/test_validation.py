"""A description that passes its checksum but is invalid is reported as damaged."""

import json
from typing import Literal

import numpy as np
import pytest

import bridge
from bridge import ops
from bridge.common.archive.header import HEADER
from bridge.common.dims import Dim, Shape
from bridge.common.errors import InternalError
from bridge.common.ir.builtin_ops import Constant
from bridge.common.ir.dtypes import FLOAT32, DType
from bridge.common.ir.op import OPS
from bridge.common.ir.weights import compute_crc32c
from tests.helpers.modules import build_module, list_op_names

type Mode = Literal["fast", "exact"]
type Nested = int | tuple[Nested, ...]


@bridge.composite
def annotated_negation(
    x,
    *,
    count: int = 1,
    flag: bool = True,
    scale: float = 1,
    label: str = "",
    dim: Dim,
    shape: Shape,
    dtype: DType = FLOAT32,
    mode: Mode = "fast",
    pairs: tuple[tuple[int, int], ...] = ((0, 1),),
    limit: float | None = None,
    quoted: "int" = 1,  # noqa: UP037
):
    return -x


@bridge.composite
def unannotated_negation(
    x,
    *,
    missing=1,
    undefined: Undefined = 1,  # noqa: F821
    prose: "not a type" = 1,  # noqa: F722
    unhashable: [int] = 1,
    recursive: Nested = (1, (2,)),
):
    return -x


# Registered only while a test of this file runs.
PLUGIN_OPS = {name: OPS.pop(name) for name in ("annotated_negation", "unannotated_negation")}


def build_sample(x):
    y = annotated_negation(x, dim=x.shape[0], shape=x.shape) + ops.constant([1, 2], FLOAT32)
    (total,) = ops.loop(lambda i, total: ops.LoopBodyResult([total + y]), [y], count=x.shape[0])
    return unannotated_negation(total)


@pytest.fixture
def load_edited(tmp_path, monkeypatch):
    """Save the sample, apply `edit` to its description, update the checksum, and load it."""
    for name, op_class in PLUGIN_OPS.items():
        monkeypatch.setitem(OPS, name, op_class)

    def load_module(edit):
        path = tmp_path / "m.bridge"
        bridge.save(build_module(build_sample, x="float32[n, 2]"), path)
        data = path.read_bytes()
        magic, version, _, offset, _ = HEADER.unpack_from(data)
        description = json.loads(data[offset:])
        edit(description)
        encoded = json.dumps(description).encode()
        header = HEADER.pack(magic, version, compute_crc32c(encoded), offset, len(encoded))
        path.write_bytes(header + data[HEADER.size : offset] + encoded)
        return bridge.load(path, optimize=False)

    return load_module


def find_node(description, op_name):
    return next(node for node in description["graph"]["nodes"] if node[0] == op_name)


def test_valid_attributes_load(load_edited):
    names = list_op_names(load_edited(lambda description: None))
    assert {"annotated_negation", "unannotated_negation"} <= set(names)


@pytest.mark.parametrize(
    ("op_name", "attribute", "value"),
    [
        ("annotated_negation", "count", 1.5),
        ("annotated_negation", "flag", "yes"),
        ("annotated_negation", "scale", None),
        ("annotated_negation", "label", 0),
        ("annotated_negation", "dim", "n"),
        ("annotated_negation", "shape", [2, "n"]),
        ("annotated_negation", "shape", 2),
        ("annotated_negation", "dtype", "float32"),
        ("annotated_negation", "mode", "slow"),
        ("annotated_negation", "pairs", [[0, 1, 2]]),
        ("annotated_negation", "limit", "inf"),
        ("annotated_negation", "quoted", "1"),
        ("constant", "weight", [1, 2]),
        ("loop", "body", 0),
    ],
    ids=str,
)
def test_attribute_of_wrong_type_is_rejected(load_edited, op_name, attribute, value):
    with pytest.raises(bridge.BridgeError, match=f"damaged: attribute '{attribute}' of {op_name}"):
        load_edited(lambda d: find_node(d, op_name)[1].update({attribute: value}))


@pytest.mark.parametrize("attribute", ["missing", "undefined", "prose", "unhashable"])
def test_attribute_without_usable_annotation_accepts_any_value(load_edited, attribute):
    load_edited(lambda d: find_node(d, "unannotated_negation")[1].update({attribute: ["a", 1]}))


EDITS = {
    "description.graph is missing": lambda d: d.pop("graph"),
    "description.framework has the invalid value 3": lambda d: d.update(framework=3),
    "description.sizes has": lambda d: d["sizes"].append(["pow", 0, 0]),
    "description.graph.nodes has": lambda d: find_node(d, "add").pop(),
    "dimension row -1": lambda d: d["sizes"].append(["add", 0, -1]),
    "value 99 is used before": lambda d: d["graph"].update(results=[99]),
    "expected 1 output names, got 2": lambda d: d["outputs"].append("extra"),
    "expected 1 results of a node, got 0": lambda d: find_node(d, "add")[3].clear(),
    "add cannot have 0 operands": lambda d: find_node(d, "add")[2].clear(),
    "axis 5 is outside": lambda d: find_node(d, "add")[4].append([0, 0, "axis", 5]),
    "an attribute has the invalid keys": lambda d: find_node(d, "constant")[1].update(weight={}),
    "the data of weight": lambda d: find_node(d, "constant")[1]["weight"]["weight"].update(hex="0"),
    "metadata.properties has": lambda d: d["metadata"].update(properties=[["key"]]),
}


@pytest.mark.parametrize("cause", EDITS)
def test_invalid_description_is_rejected(load_edited, cause):
    with pytest.raises(bridge.BridgeError, match=f"damaged: {cause}"):
        load_edited(EDITS[cause])


@pytest.mark.internal_error
def test_bug_is_not_reported_as_damage(tmp_path, monkeypatch):
    path = tmp_path / "m.bridge"
    bridge.save(build_module(lambda x: x + ops.constant(np.ones(2)), x="float64[2]"), path)
    monkeypatch.setattr(Constant, "__init__", None)
    with pytest.raises(InternalError, match="TypeError"):
        bridge.load(path)
