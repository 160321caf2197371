"""`bridge.compile`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bridge.api import guards
from bridge.api.options import DEVICE_OPTION
from bridge.backends.protocol import AssertionMode, Executable, Target
from bridge.backends.registry import get_backend
from bridge.common import progress
from bridge.common.dims import Substitution, Symbol
from bridge.common.errors import (
    BridgeError,
    InternalError,
    ShapeError,
    format_names,
    make_unknown_name_error,
)
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Module
from bridge.common.ir.types import OptionalType, SequenceType, TensorType, Type
from bridge.common.options import TargetOptions
from bridge.common.passes.assertions import Assertion, add_status_output, collect_entry_checks

# The value of each dimension symbol, and the name of the first input that has it.
type _Bindings = dict[Symbol, tuple[int, str]]


def compile(
    module: Module, backend: str = "numpy", *, device: str = "cpu", composites: bool = False
) -> CompiledModel:
    """Return a function from `{name: array}` to `{name: array}`, for any valid input shapes.

    Args:
        module: The result of `load`.
        backend: "numpy", "onnxruntime", "iree", "xla" or "tvm". It computes every result.
        device: "cpu" or "cuda".
        composites: Pass composite operations to IREE and XLA as `stablehlo.composite`.
    """
    DEVICE_OPTION.validate_value(device)
    with guards.guard_graph_construction(), progress.start_task("compiling"):
        implementation = get_backend(backend)
        options = TargetOptions(device=device, composites=composites)
        guarded_module, assertions = _lower_assertions(module, implementation.get_target(options))
        executable = implementation.compile_module(guarded_module, options)
    return CompiledModel(module, executable, assertions)


def _lower_assertions(module: Module, target: Target) -> tuple[Module, list[Assertion]]:
    """Return the module that `target` can run, and the assertions that its status indexes."""
    if target.assertion_mode is AssertionMode.RAISE:
        return module, []
    keep_size_checks = target.assertion_mode is AssertionMode.STATUS_OUTPUT_AND_DIM_CHECKS
    return add_status_output(module, keep_size_checks=keep_size_checks)


class CompiledModel:
    """A callable model. It validates its inputs, and rejects those that the source rejects."""

    def __init__(self, module: Module, executable: Executable, assertions: list[Assertion]) -> None:
        self.module = module
        self._executable = executable
        self._assertions = assertions
        self._entry_checks = collect_entry_checks(module)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arguments = self._validate_inputs(inputs)
        try:
            results = list(map(_copy_result, self._executable(arguments)))
        except MemoryError as error:
            raise BridgeError(f"the run ran out of memory: {error}") from error
        if self._assertions and (status := int(results.pop())):
            assertion = self._assertions[status - 1]
            raise BridgeError(assertion.message).add_source(assertion.source)
        return dict(zip(self.module.output_names, results, strict=True))

    def _validate_inputs(self, inputs: Mapping[str, Any]) -> list[Any]:
        expected = self.module.inputs
        if not isinstance(inputs, Mapping):
            raise BridgeError(
                f"inputs must be a dict of arrays, with keys {format_names(expected)}."
            )
        for name in inputs:
            if name not in expected:
                raise make_unknown_name_error("input", str(name), expected)
        if missing := [name for name in expected if name not in inputs]:
            raise BridgeError(
                f"input {format_names(missing)} is missing; expected {format_names(expected)}."
            )
        bindings: _Bindings = {}
        arguments = [
            _validate_input(name, value.type, inputs[name], bindings)
            for name, value in expected.items()
        ]
        self._check_dims(bindings)
        return arguments

    def _check_dims(self, bindings: _Bindings) -> None:
        dims = Substitution({symbol: dim for symbol, (dim, _) in bindings.items()})
        for node in self._entry_checks:
            try:
                node.op.map_dims(dims).evaluate()
            except InternalError:
                raise
            except BridgeError as error:
                symbols = sorted(node.op.symbols, key=str)
                values = ", ".join(f"{symbol} = {dims(symbol)}" for symbol in symbols)
                message = f"{error} The inputs have {values}."
                raise ShapeError(message).add_source(node.source) from None
        for symbol, (dim, name) in bindings.items():
            if not symbol.lower <= dim <= symbol.upper:
                bound = (
                    f"at most {symbol.upper}" if dim > symbol.upper else f"at least {symbol.lower}"
                )
                raise ShapeError(f"input {name!r} has {symbol} = {dim}, but its bound is {bound}.")


def _validate_input(name: str, type: Type, data: Any, bindings: _Bindings) -> Any:
    if isinstance(type, OptionalType):
        return None if data is None else _validate_input(name, type.item, data, bindings)
    if isinstance(type, SequenceType):
        if not isinstance(data, list | tuple):
            raise ShapeError(f"input {name!r} must be a list of arrays, as its type is {type}.")
        item = TensorType(type.dtype, type.item_shape or ())  # type: ignore[arg-type]
        return [_validate_input(name, item, array, bindings) for array in data]
    array = _as_array(name, data, type)
    if array.dtype != type.dtype:
        raise ShapeError(
            f"input {name!r} has dtype {array.dtype}, but must be {type}. "
            f"Convert it with .astype('{type.dtype}')."
        )
    if array.ndim != type.rank or any(
        isinstance(dim, int) and dim != actual for dim, actual in zip(type.shape, array.shape)
    ):
        raise ShapeError(
            f"input {name!r} has rank {array.ndim} and shape {list(array.shape)}, "
            f"but must be {type}."
        )
    for dim, actual in zip(type.shape, array.shape):
        if isinstance(dim, Symbol):
            expected, first_name = bindings.setdefault(dim, (actual, name))
            if actual != expected:
                raise ShapeError(
                    f"{dim} is {expected} in input {first_name!r}, but {actual} in {name!r}. "
                    "Dimensions with the same name must be equal."
                )
    return array


def _as_array(name: str, data: Any, type: TensorType) -> Array:
    """Convert to native byte order. Python numbers take the input's dtype if they fit it."""
    try:
        array = np.asarray(data)
        if not hasattr(data, "dtype") and array.dtype.kind in "biuf":
            converted = array.astype(type.dtype)
            return (
                converted if type.dtype.kind == "f" or np.array_equal(converted, array) else array
            )
        return (
            array.astype(array.dtype.newbyteorder("="), copy=False)
            if array.dtype.kind in "iufc"
            else array
        )
    except (TypeError, ValueError) as error:
        raise ShapeError(f"input {name!r} must be an array of {type}: {error}") from error


def _copy_result(result: Any) -> Any:
    """Copy `result`, which may be a view of a weight, an input or a buffer of the back end."""
    if isinstance(result, list):
        return [_copy_result(item) for item in result]
    return None if result is None else np.array(result, order="C")
