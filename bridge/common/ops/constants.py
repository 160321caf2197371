"""Constant tensors and symbolic values: creating them, and reading them at conversion time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bridge.common.dims import Dim
from bridge.common.errors import NotConstantError, format_names
from bridge.common.ir.builder import emit, get_builder
from bridge.common.ir.builtin_ops import DimsToTensor, make_object_array
from bridge.common.ir.dtypes import Array, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.interpreter import collect_ancestors, evaluate_constant
from bridge.common.ir.types import is_static
from bridge.common.ir.weights import Weight


def constant(data: Any, dtype: DType | None = None) -> Value:
    """Create a constant from a `Weight`, or from anything that `numpy.asarray` accepts."""
    if isinstance(data, Weight):
        return get_builder().add_constant(data)
    return get_builder().add_constant(np.asarray(data, dtype))


def emit_dims(elements: tuple[Dim, ...], shape: tuple[int, ...], dtype: DType) -> Value:
    """Emit a tensor that holds `elements`. If any is symbolic, `dtype` must be int32 or int64."""
    if is_static(elements):
        return constant(np.array(elements, np.int64).astype(dtype).reshape(shape))
    return emit(DimsToTensor(sizes=elements, shape=shape, dtype=dtype))


def constant_of(x: Value, description: str) -> Array:
    """Evaluate a value that must be constant, such as axes. `description` names it in the error."""
    if x.is_constant:
        return evaluate_constant(x)
    if x.size == 0:
        return np.zeros([dim if isinstance(dim, int) else 0 for dim in x.shape], x.dtype)
    root = get_builder().root
    input_names = dict(zip(root.parameters, getattr(root, "input_names", ())))
    dependencies = [x, *(value for node in collect_ancestors([x]) for value in node.inputs)]
    inputs = tuple(
        dict.fromkeys(input_names[value] for value in dependencies if value in input_names)
    )
    hint = (
        f"Bind {format_names(inputs)} with constants= (--constant NAME=VALUE)."
        if inputs
        else "Fix the input dimensions with shapes= (--shape)."
    )
    message = f"{description} must be constant, but can change at run time. {hint}"
    raise NotConstantError(message, inputs)


def ints_of(x: Value, description: str) -> tuple[int, ...]:
    return tuple(map(int, constant_of(x, description).flat))


def int_of(x: Value, description: str) -> int:
    return int(constant_of(x, description).item())


def map_elements(rule: Callable[..., Dim | None], *symbolic_values: Array) -> Array:
    """Apply `rule` elementwise, with broadcasting. An unknown element (None) stays unknown."""
    rows = np.broadcast(*symbolic_values, np.empty((), object))
    elements = (None if None in row[:-1] else rule(*row[:-1]) for row in rows)
    return make_object_array(elements, rows.shape)
