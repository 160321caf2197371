"""Single-node models with dynamic dimensions, and inputs for them at two shapes.

An operand is a type such as "f[n,3]", an input filled with random numbers; an `Input` with
explicit values; an array or list, which becomes an initializer; or None, for an omitted input.
"""

import itertools
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from tests.helpers.modules import sample_normal
from tests.onnx.harness import (
    IR_VERSION,
    parse_model,
)

DIM_VALUES = ({"n": 2, "t": 3, "p": 2, "h": 7, "w": 6}, {"n": 3, "t": 5, "p": 4, "h": 10, "w": 13})
LAYER_FEED = {"x": sample_normal(2, 3)}
LAYER_WEIGHT = sample_normal(3, 400, seed=1)
_DTYPES = {"f": "float32", "d": "float64", "h": "float16", "i": "int32", "l": "int64", "b": "bool"}


class Input(NamedTuple):
    """A graph input of `type`. `values` is a list, or a function of the dimensions."""

    type: str
    values: object


def make_weights(*shape, dtype="float32"):
    generator = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return (generator.standard_normal(shape) / 2).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)


def make_floats(*values):
    return np.array(values, np.float32)


def expand_grid(**choices):
    """Return the Cartesian product of `choices`, as attribute dictionaries."""
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


def _parse_type(type_string):
    name, _, shape = type_string.rstrip("]").partition("[")
    dims = [int(dim) if dim.isdecimal() else dim for dim in shape.split(",") if dim]
    return np.dtype(_DTYPES.get(name, name)), dims


class Case:
    """One node. `equivalent` has the same meaning, where ONNX Runtime has no kernel for this."""

    def __init__(self, op, *operands, opset=21, outputs=1, equivalent=None, **attributes):
        self.op, self.operands, self.opset, self.equivalent = op, operands, opset, equivalent
        self.outputs = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        self.attributes = attributes

    def __str__(self):
        settings = ",".join(f"{name}={value}" for name, value in self.attributes.items())
        return f"{self.op}-{self.opset}-{settings}".replace(" ", "")

    def build_model(self):
        names, inputs, initializers = [], [], []
        for index, operand in enumerate(self.operands):
            names.append("" if operand is None else f"x{index}")
            if isinstance(operand, str | Input):
                dtype, shape = _parse_type(getattr(operand, "type", operand))
                code = helper.np_dtype_to_tensor_dtype(dtype)
                inputs.append(helper.make_tensor_value_info(names[-1], code, shape))
            elif operand is not None:
                initializers.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        domain, _, op = self.op.rpartition(".")
        node = helper.make_node(op, names, self.outputs, domain=domain, **self.attributes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs if name]
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], "case", inputs, outputs, initializers)
        return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)

    def make_feed(self, dim_values):
        generator, feed = np.random.default_rng(0), {}
        for index, operand in enumerate(self.operands):
            if isinstance(operand, str | Input):
                dtype, shape = _parse_type(getattr(operand, "type", operand))
                shape = [dim_values.get(dim, dim) for dim in shape]
                if isinstance(operand, Input):
                    values = (
                        operand.values(**dim_values) if callable(operand.values) else operand.values
                    )
                    values = np.resize(values, shape)
                elif dtype.kind == "f":
                    values = generator.standard_normal(shape)
                else:
                    values = generator.integers(0, 2 if dtype.kind == "b" else 100, shape)
                feed[f"x{index}"] = np.asarray(values).astype(dtype)
        return feed


def make_layer_model(**tensors):
    text = "g (float[n,3] x) => (float[n,400] y) { h = MatMul(x, w)  y = Relu(h) }"
    return parse_model(text, **({"w": LAYER_WEIGHT} | tensors))
