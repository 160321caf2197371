"""Attribute strings: those that MXNet accepts are parsed, and any other is rejected."""

from typing import Literal

import numpy as np
import pytest

from bridge import BridgeError
from bridge.common.frontend.registry import ConverterRegistry
from bridge.common.ir.dtypes import DType
from bridge.mxnet.reader.attributes import (
    Floats,
    Ints,
    OptionalInts,
    parse_attribute,
    parse_attributes,
)
from bridge.mxnet.registry import registry


@pytest.mark.parametrize(
    ("string", "annotation", "expected"),
    [
        *((string, Ints, (6, 4)) for string in ["(6, 4)", "[6,4]", "(6L, 4L)", " ( 6 , 4 , ) "]),
        *((string, Ints, (-1,)) for string in ["(-1,)", "(-1)", "-1"]),
        *((string, Ints, ()) for string in ["()", "[]", "( )", "None"]),
        ("(None, 1)", OptionalInts, (None, 1)),
        ("((1, 2), [3])", tuple[Ints, ...], ((1, 2), (3,))),
        ("[.5, 2, 1e-05]", Floats, (0.5, 2.0, 1e-5)),
        ("-inf", float, -np.inf),
        *((string, bool, True) for string in ["True", "TRUE", "true", "1"]),
        *((string, bool, False) for string in ["False", "false", "0"]),
        ("None", int | None, None),
        ("None", str | None, None),
        ("clip", Literal["clip", "wrap"], "clip"),
        ("float16", DType, np.float16),
    ],
)
def test_valid_string_is_parsed(string, annotation, expected):
    assert parse_attribute("a", string, annotation) == expected


@pytest.mark.parametrize(
    ("string", "annotation"),
    [
        *((string, Ints) for string in ["6,4", "(6.0, 4)", "(6, 4]", "(", "", "(,)", "((1,),)"]),
        *(
            (string, int)
            for string in ["1.5", "1_000", "1+1", "9" * 5000, str(2**63), "٣", 3, None]
        ),
        *((string, float) for string in ["1/2", "__import__('os')", "1_0.0", ""]),
        ("(" * 100_000, tuple[Ints, ...]),
        ("yes", bool),
        ("object", DType),
        ("raise", Literal["clip", "wrap"]),
    ],
    ids=lambda item: str(item)[:20],
)
def test_invalid_string_is_rejected_by_name(string, annotation):
    with pytest.raises(BridgeError, match="attribute 'stride' is"):
        parse_attribute("stride", string, annotation)


PLUGIN = """
from typing import TYPE_CHECKING, Literal
import numpy as np
if TYPE_CHECKING:
    from bridge import Value

type Mode = Literal["clip", "wrap"]

def convert(x: Value, *, axes: tuple[int, ...] | None, mode: Mode, dtype: np.dtype, gain=1.0):
    return x
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_plugin_annotations_are_evaluated(header):
    namespace, converters = {}, ConverterRegistry("MXNet")
    exec(header + PLUGIN, namespace)
    converters.converts("Op")(namespace["convert"])
    attributes = {"axes": "(1, 2)", "mode": "wrap", "dtype": "int8", "gain": "2"}
    expected = {"axes": (1, 2), "mode": "wrap", "dtype": np.int8, "gain": 2.0}
    assert parse_attributes(converters.find("Op"), attributes) == expected


def test_tags_and_hints_are_ignored():
    attributes = {"axis": "1", "__shape__": "x", "w_lr_mult": "2", "ctx_group": "a", "ctx": ""}
    assert parse_attributes(registry.find("expand_dims"), attributes) == {"axis": 1}


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({}, "'axis' is missing"), ({"axis": "1", "axes": "1"}, "unknown"), ({"axis": [1]}, "axis")],
)
def test_invalid_attributes_are_rejected(attributes, message):
    with pytest.raises(BridgeError, match=message):
        parse_attributes(registry.find("expand_dims"), attributes)
