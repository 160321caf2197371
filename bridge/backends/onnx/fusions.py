"""Breaking the patterns that ONNX Runtime's default optimiser would fuse incorrectly.

Its fusions match operator types, and check only some operands and attributes. Each predicate here
finds an edge inside such a pattern. A `Max` of one operand, which is an identity that no fusion
matches, is inserted on that edge.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bridge.backends.onnx.empty_axes import is_never_empty
from bridge.backends.onnx.records import Operation, Tensor
from bridge.common.ir.dtypes import FLOAT16, FLOAT64, Array
from bridge.common.ir.interpreter import evaluate_constant
from bridge.common.ir.types import TensorType

if TYPE_CHECKING:
    from bridge.backends.onnx.emitter import OnnxEmitter

_TRANSPARENT_OPS = frozenset({"Transpose", "Cast", "Identity"})  # which the optimiser may remove
_MAX_INSPECTED_ELEMENTS = 1 << 14
_MIN_SAFE_SCALE, _MAX_SAFE_SCALE = 2.0**-20, 2.0**20


class _Matcher:
    def __init__(self, emitter: OnnxEmitter, operations: Sequence[Operation]) -> None:
        self.emitter = emitter
        self.producers = {tensor: op for op in operations for tensor in op.outputs}

    def find_producer(self, tensor: Tensor | None, *op_types: str) -> Operation | None:
        while tensor and (producer := self.producers.get(tensor)):
            if producer.op_type in op_types:
                return producer
            if producer.op_type not in _TRANSPARENT_OPS:
                break
            tensor = producer.inputs[0]
        return None


def _read_constant(tensor: Tensor | None, max_size: int = 1) -> Array | None:
    value = tensor.constant if tensor else None
    if value is None or not 0 < int(value.size) <= max_size:
        return None
    return evaluate_constant(value).astype(FLOAT64)


def _is_extreme_scale(operation: Operation | None) -> bool:
    scales = map(_read_constant, operation.inputs if operation else ())
    return any(
        scale is not None and not _MIN_SAFE_SCALE <= abs(scale.item()) <= _MAX_SAFE_SCALE
        for scale in scales
    )


def _is_false_norm(matcher: _Matcher, consumer: Operation, operand: Tensor) -> bool:
    """The layer norm fusions ignore the exponent, `keepdims` and the order of the subtraction."""
    addition = matcher.find_producer(operand, "Add")
    if addition is None or addition.outputs[0] in matcher.emitter.norm_variances:
        return False
    return any(matcher.find_producer(tensor, "ReduceMean") for tensor in addition.inputs)


def _is_extreme_matmul_input(matcher: _Matcher, consumer: Operation, operand: Tensor) -> bool:
    """A scale moves from an operand to the product, so the unscaled product may overflow."""
    return _is_extreme_scale(matcher.find_producer(operand, "Mul", "Div"))


def _is_unsafe_factor(matcher: _Matcher, consumer: Operation, operand: Tensor) -> bool:
    if matcher.find_producer(operand, "MatMul"):
        return _is_extreme_scale(consumer)
    if consumer.op_type != "Mul":
        return False
    if division := matcher.find_producer(operand, "Div"):
        # `1 / x * y` becomes `y / x`, which drops the rank of the 1 and differs for integers.
        numerator = _read_constant(division.inputs[0])
        return numerator is not None and numerator.item() == 1
    if matcher.find_producer(operand, "Conv"):  # an infinite factor in the weights gives NaN
        factors = (_read_constant(tensor, _MAX_INSPECTED_ELEMENTS) for tensor in consumer.inputs)
        return any(factor is not None and not np.isfinite(factor).all() for factor in factors)
    return False


def _is_float64_relu(matcher: _Matcher, consumer: Operation, operand: Tensor) -> bool:
    """Fusing Relu into Clip raises an error for float64, and the file does not load."""
    bound = consumer.inputs[1]
    is_float64 = bool(bound and bound.constant and bound.constant.dtype == FLOAT64)
    return is_float64 and matcher.find_producer(operand, "Relu") is not None


def _is_padded_empty_tensor(matcher: _Matcher, consumer: Operation, operand: Tensor) -> bool:
    """A constant Pad moves into the attributes of a pool, whose input must not be empty."""
    padding = matcher.find_producer(operand, "Pad")
    if padding is None or not all(tensor and tensor.constant for tensor in padding.inputs[1:]):
        return False
    unpadded_type = padding.inputs[0] and padding.inputs[0].type
    return not isinstance(unpadded_type, TensorType) or not is_never_empty(unpadded_type.shape[2:])


_UNSAFE_FUSION_PREDICATES: dict[str, Callable[[_Matcher, Operation, Tensor], bool]] = {
    "Sqrt": _is_false_norm,
    "MatMul": _is_extreme_matmul_input,
    "Mul": _is_unsafe_factor,
    "Div": _is_unsafe_factor,
    "AveragePool": _is_padded_empty_tensor,
    "MaxPool": _is_padded_empty_tensor,
    "Clip": _is_float64_relu,
}


def _count_rounding_barriers(emitter: OnnxEmitter, producer: Operation | None) -> int:
    """Count the barriers that make ONNX Runtime round the result of `producer` as written.

    A model from ONNX needs none, since ONNX Runtime treats its source file in the same way.
    """
    if producer is None or emitter.framework == "onnx":
        return 0
    if producer.op_type == "DequantizeLinear":  # integer kernels round differently, and saturate
        return 1
    is_narrowing = producer.op_type == "Cast" and producer.attributes[
        "to"
    ] == emitter.get_dtype_code(FLOAT16)
    # The CPU provider drops a cast to float16 before a float32 kernel or a single float16 one.
    return 2 if is_narrowing and emitter.device == "cpu" else 0


def break_unsafe_fusions(emitter: OnnxEmitter, operations: Sequence[Operation]) -> list[Operation]:
    matcher = _Matcher(emitter, operations)
    result: list[Operation] = []
    barriers: dict[Tensor, Tensor] = {}
    for operation in operations:
        is_unsafe, inputs = _UNSAFE_FUSION_PREDICATES.get(operation.op_type), list(operation.inputs)
        for index, operand in enumerate(inputs):
            if operand is None or operation.op_type == "Shape":
                continue
            count = _count_rounding_barriers(emitter, matcher.producers.get(operand))
            for _ in range(count or bool(is_unsafe and is_unsafe(matcher, operation, operand))):
                if operand not in barriers:
                    barriers[operand] = Tensor(operand.type)
                    outputs = (barriers[operand],)
                    result.append(Operation("Max", (operand,), outputs, {}, operation.source))
                operand = inputs[index] = barriers[operand]
        result.append(operation._replace(inputs=tuple(inputs)))
    return result
