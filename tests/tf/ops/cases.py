"""Single-operator graphs, run by TensorFlow and by model-bridge.

An operand is an array, which is fed with dynamic dimensions; a `Static` array, which is fed with a
static shape; a `Constant` array, a Python number or a Python list, which is stored in the graph; or
a tuple of these, for an input that takes several tensors.
"""

import functools
import inspect
import itertools
from typing import Any, NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import (
    kernels,
    meta_graph,
    op_def_library,
    op_def_registry,
    test_util,
)

import bridge
from bridge.common.dims import collect_symbols
from tests.helpers.arrays import assert_outputs_close

BACKENDS = ("numpy", "onnxruntime")
_seeds = itertools.count()


class Static(NamedTuple):
    array: Any


class Constant(NamedTuple):
    array: Any


class Case(NamedTuple):
    op: str
    operands: tuple
    attributes: dict
    # TensorFlow has this form only under XLA.
    xla: bool = False
    # TensorFlow raises an error, and so must the bridge.
    fails: bool = False
    # The tolerance, if not the one for the dtype.
    tolerance: float = 0
    # The results whose values TensorFlow defines, if not all.
    compared: Any = None
    # An equivalent case or function, where TensorFlow cannot run this one on a CPU.
    same_as: Any = None

    def __str__(self):
        def format_operand(x):
            if isinstance(x, np.ndarray):
                return f"{x.dtype}{list(x.shape)}"
            if isinstance(x, tuple):
                return f"{type(x).__name__}({', '.join(map(format_operand, x))})"
            return repr(x)

        return f"{self.op}({', '.join(map(format_operand, self.operands))}, {self.attributes})"


def create_case(op, *operands, **attributes):
    settings = {name: attributes.pop(name) for name in Case._field_defaults if name in attributes}
    return Case(op, operands, attributes, **settings)


def create_failing_case(op, *operands, **attributes):
    return create_case(op, *operands, fails=True, **attributes)


def sample(dtype, *shape, low=-3, high=3):
    """Seeded numbers in [low, high), which start at 0 for an unsigned type."""
    dtype, random = tf.as_dtype(dtype), np.random.default_rng(next(_seeds))
    if dtype.is_bool:
        return np.asarray(random.random(shape) < 0.5)
    if dtype.is_integer:
        numbers = random.integers(max(low, 0) if dtype.is_unsigned else low, high, shape)
    else:
        numbers = random.uniform(low, high, shape)
        numbers = numbers + 1j * random.uniform(low, high, shape) if dtype.is_complex else numbers
    return np.asarray(numbers).astype(dtype.as_numpy_dtype)


f32, f64, c64 = (functools.partial(sample, name) for name in ("float32", "float64", "complex64"))
i32, i64, booleans = (functools.partial(sample, name) for name in ("int32", "int64", "bool"))
floats, ints, longs = (functools.partial(np.array, dtype=t) for t in ("f4", "i4", "i8"))

_NUMERIC = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "bfloat16 float16 float32 float64 complex64 complex128"
)
COMMON_DTYPES = ("bool", "uint8", "int32", "int64", "float16", "float64", "complex64")


def list_kernel_dtypes(op, attribute="T", among=None):
    """The dtypes that TensorFlow both allows for an operator and has a CPU kernel for."""
    (declared,) = (a for a in op_def_registry.get(op).attr if a.name == attribute)
    allowed, kernel_types = declared.allowed_values.list.type, set()
    names = {tf.as_dtype(name).as_datatype_enum: name for name in among or _NUMERIC.split()}
    for kernel in kernels.get_registered_kernels_for_op(op).kernel:
        if kernel.device_type == "CPU" and not kernel.label:
            limits = [c.allowed_values.list.type for c in kernel.constraint if c.name == attribute]
            kernel_types.update(limits[0] if limits else names)
    return [
        name for code, name in names.items() if code in kernel_types and code in (allowed or names)
    ]


def _build_operator(case, feed):
    """Build the operator on `feed(array, is_fixed)`, and return its results as a list."""

    def to_tensor(x):
        if isinstance(x, Constant):
            return tf.constant(x.array)
        if isinstance(x, Static | np.ndarray):
            array = np.asarray(x.array if isinstance(x, Static) else x)
            return feed(array, isinstance(x, Static))
        return [to_tensor(item) for item in x] if isinstance(x, tuple) else x

    if case.op.startswith("_"):  # Grappler's own operators have no Python function
        definition = op_def_registry.get(case.op)
        counts = {argument.number_attr for argument in definition.input_arg}
        optional = {a.name for a in definition.attr if a.HasField("default_value")}
        defaults = dict.fromkeys(optional - counts - {"T"})
        build = functools.partial(op_def_library.apply_op, case.op, "fused", **defaults)
        names = [argument.name for argument in definition.input_arg]
    else:
        build = getattr(gen_xla_ops if case.op.startswith("Xla") else tf.raw_ops, case.op)
        names = list(inspect.signature(build).parameters)
    operands = {name: to_tensor(x) for name, x in zip(names, case.operands)}
    return tf.nest.flatten(build(**operands, **case.attributes))


class Graph:
    """A case as a frozen graph without default attributes, with its inputs and output names."""

    def __init__(self, case):
        self.case, self.inputs, self._graph = case, {}, tf.Graph()
        self.has_dim_inputs = False  # whether an input may hold a dimension
        with self._graph.as_default():
            if retired := op_def_registry.get(case.op).deprecation.version:
                versions = {"producer": retired - 1}
                tf.import_graph_def(tf.compat.v1.GraphDef(versions=versions))
            self.outputs = [
                result.name for result in _build_operator(case, self._create_placeholder)
            ]

    def _create_placeholder(self, array, is_fixed):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        self.has_dim_inputs |= array.dtype.kind == "i" and (is_fixed or array.ndim == 0)
        shape = array.shape if is_fixed else [None] * array.ndim
        return tf.compat.v1.placeholder(array.dtype, shape, name)

    def run_tensorflow(self):
        if callable(self.case.same_as):
            return self.case.same_as()
        if self.case.same_as:
            return Graph(self.case.same_as).run_tensorflow()
        if self.case.xla:
            compiled = tf.function(
                lambda: _build_operator(self.case, lambda array, _: tf.constant(array)),
                jit_compile=True,
                autograph=False,
            )
            return [np.asarray(result) for result in compiled()]
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = -1
        with tf.compat.v1.Session(graph=self._graph, config=config) as session:
            feeds = {f"{name}:0": array.copy() for name, array in self.inputs.items()}
            return [np.asarray(result) for result in session.run(self.outputs, feeds)]

    def write(self, path):
        stripped = tf.compat.v1.MetaGraphDef(graph_def=self._graph.as_graph_def())
        meta_graph.strip_graph_default_valued_attrs(stripped)
        path.write_bytes(stripped.graph_def.SerializeToString())
        self.path = path
        return self

    def load(self, *, static=False):
        shapes = {name: array.shape for name, array in self.inputs.items()} if static else {}
        return bridge.load(self.path, outputs=self.outputs, shapes=shapes)

    def run(self, module, backend="numpy"):
        return list(bridge.compile(module, backend)(self.inputs).values())


def has_data_dependent_dims(module):
    """Whether an output dimension is not an expression of the input dimensions."""
    return not collect_symbols(value.type for value in module.outputs.values()) <= {
        *module.graph.defines
    }


def skip_if_absent(op):
    if op.startswith(("_Fused", "_Mkl")) and not test_util.IsMklEnabled():
        pytest.skip("this build of TensorFlow runs without oneDNN")


_TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-5, "complex64": 5e-5}


def check_case_results(case, actual, expected):
    assert case.compared or len(actual) == len(expected)
    for index in case.compared or range(len(expected)):
        reference = expected[index]
        if reference.dtype.names:  # a quantized dtype
            reference = reference.view(reference.dtype[0])
        tolerance = case.tolerance or _TOLERANCES.get(reference.dtype.name, 1e-10)
        assert_outputs_close(
            actual[index], reference, rtol=tolerance, atol=tolerance, label=f"result {index}"
        )
