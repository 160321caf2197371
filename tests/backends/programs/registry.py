"""The registry of programs, their inputs, and the check against the interpreter."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

import bridge
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, sample_normal

DIM_BINDINGS = ({"n": 3, "m": 7, "k": 9}, {"n": 1, "m": 10, "k": 6})
DIM_BINDINGS_WITH_EMPTY = (*DIM_BINDINGS, {"n": 0, "m": 7, "k": 9})
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}

INF, NAN = np.inf, np.nan
FLOAT_EDGES = [0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-4, -1e-4, 3, -7.25, 9, 40, -40]
FLOAT_EDGES += [INF, -INF, NAN]
EDGE_DIM_BINDINGS = ({"n": len(FLOAT_EDGES), "m": len(FLOAT_EDGES)}, {"n": 1, "m": 3})


class Program(NamedTuple):
    function: Callable
    inputs: dict  # as `build_module` takes them
    dim_bindings: tuple  # one run each
    values: dict  # repeated to fill an input; the others are random
    relative: bool  # even results near 0 are held to the relative tolerance


PROGRAMS: dict[str, Program] = {}


def register_program(*variants, dim_bindings=DIM_BINDINGS, values=None, relative=False, **inputs):
    """Add a program; with `variants`, once for each dtype, which replaces `T`."""

    def add_variants(function):
        base_name = function.__name__.removeprefix("build_")
        for dtype in variants or [None]:
            name = f"{base_name}-{dtype}" if dtype else base_name
            input_types = {
                key: type_string.replace("T[", f"{dtype}[") for key, type_string in inputs.items()
            }
            input_values = values(dtypes.parse_dtype(dtype)) if callable(values) else values or {}
            PROGRAMS[name] = Program(function, input_types, dim_bindings, input_values, relative)

    return add_variants


@cache
def build_program(name):
    return build_module(PROGRAMS[name].function, **PROGRAMS[name].inputs)


def create_inputs(name):
    """Return the inputs of each run of the program `name`."""
    program, generator = PROGRAMS[name], np.random.default_rng(0)

    def create_array(key, value, dim_bindings):
        shape = [dim if isinstance(dim, int) else dim_bindings[dim.name] for dim in value.shape]
        if key in program.values:
            exact = np.array(program.values[key], None if dtypes.is_float(value.dtype) else object)
            return np.resize(exact.astype(value.dtype), shape)
        if dtypes.is_float(value.dtype):
            return np.asarray(generator.standard_normal(shape)).astype(value.dtype)
        low = 0 if value.dtype.kind in "ub" else -5
        return generator.integers(low, 2 if value.dtype == BOOL else 6, shape).astype(value.dtype)

    inputs = build_program(name).inputs
    return [
        {key: create_array(key, v, dim_bindings) for key, v in inputs.items()}
        for dim_bindings in program.dim_bindings
    ]


def check_backend(name, backend, **options):
    """Assert that a back end gives the interpreter's results for a program."""
    check_function(name, bridge.compile(build_program(name), backend, **options))


def check_function(name, run, *, empty=True):
    """Like `check_backend`, for a function `run` from named inputs to named outputs."""
    module, failures = build_program(name), []
    reference = bridge.compile(module, "numpy")
    for inputs in create_inputs(name):
        if not empty and not all(array.size for array in inputs.values()):
            continue
        expected, actual = reference(inputs), run(inputs)
        for key, value in module.outputs.items():
            try:
                assert_close_for_dtype(actual[key], expected[key], relative=PROGRAMS[name].relative)
            except AssertionError as error:
                shapes = [array.shape for array in inputs.values()]
                failures.append(f"{key}, from {value.node}, at {shapes}: {error}")
    assert not failures, "\n\n".join(failures)


def assert_close_for_dtype(actual, expected, *, relative=False):
    """Compare with the tolerance of the dtype. `relative` lowers `atol` to the underflow level."""
    if isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_close_for_dtype(actual_item, expected_item, relative=relative)
        return
    rtol = atol = 0 if expected is None else TOLERANCES.get(expected.dtype.name, 0)
    if relative and rtol:
        atol = float(dtypes.get_numeric_info(expected.dtype).tiny) * 4
    assert_outputs_close(actual, expected, rtol=rtol, atol=atol)


def create_weight(*shape, dtype=FLOAT32, seed=1):
    return ops.constant((sample_normal(*shape, seed=seed) / 2).astype(dtype))


def create_integer_edges(dtype):
    low, high = dtypes.get_extremes(dtype)
    edges = [0, 1, 2, 3, 7, 8, 31, 64, 100, high, high - 1, high // 2 + 1]
    edges += [-1, -2, -7, low + 1] if low else []
    return {"x": [*edges, low], "y": edges}


FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
FLOAT_EDGE_INPUTS = {"x": FLOAT_EDGES, "y": FLOAT_EDGES}
