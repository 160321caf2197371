"""Recipes for decomposed patterns that converters and runtimes fuse, and for their near misses."""

import math
from typing import Any

from tools.random_programs.builder import ProgramBuilder, Tensor
from tools.random_programs.recipes import choose_second_operand, transpose_matrices


class PatternEmitter:
    """Emits a pattern in which at most one choice departs from the fusable form."""

    def __init__(self, builder: ProgramBuilder, choice_count: int) -> None:
        self.builder, self.emit = builder, builder.emit
        self.choices_before_miss = builder.random.randrange(choice_count * 3 // 2 + 1)

    def choose_variant(self, standard: Any, *near_misses: Any) -> Any:
        self.choices_before_miss -= 1
        return self.builder.choose(*near_misses) if self.choices_before_miss == -1 else standard

    def apply_scalar(self, op: str, x: Tensor, value: float) -> Tensor:
        operands = [x, self.builder.add_scalar(value)]
        if op in ("add", "mul"):
            self.builder.random.shuffle(operands)
        return self.emit(op, *operands)

    def reduce(self, x: Tensor, kind: str, axis: int) -> Tensor:
        return self.emit("reduce", x, kind=kind, axes=(axis,), keepdims=True)

    def choose_axis_variant(self, x: Tensor, axis: int) -> int:
        return self.choose_variant(axis, (axis - 1) % x.rank)

    def choose_operand_variant(self, x: Tensor) -> Tensor:
        return self.emit("abs", x) if self.choose_variant(False, True) else x


def add_normalization(builder: ProgramBuilder) -> Tensor:
    """Layer norm or RMS norm."""
    x, emitter = builder.choose_operand(2), PatternEmitter(builder, 7)
    axis = builder.choose(x.rank - 1, x.rank - 1, builder.choose_axis(x))
    if builder.sample_bool(0.3):
        x = builder.emit("add", x, choose_second_operand(builder, x))
    centered = x
    if builder.sample_bool(0.65):
        mean = emitter.reduce(
            emitter.choose_operand_variant(x), "mean", emitter.choose_axis_variant(x, axis)
        )
        centered = builder.emit("sub", *emitter.choose_variant((x, mean), (mean, x)))
    exponent = emitter.choose_variant(2, 3, 4)
    if exponent != 2 or builder.sample_bool():
        squares = builder.emit("pow", centered, exponent=exponent)
    elif centered is not x and builder.dialect.name == "tf":
        squares = builder.emit("squared_difference", x, mean)
    else:
        squares = builder.emit("mul", centered, centered)
    variance = emitter.reduce(
        squares, emitter.choose_variant("mean", "sum"), emitter.choose_axis_variant(x, axis)
    )
    # A large epsilon keeps the mean of cubes positive.
    epsilon = 64.0 if exponent == 3 else builder.choose(1e-5, 1e-3, 0.1)
    variance = emitter.apply_scalar(emitter.choose_variant("add", "maximum"), variance, epsilon)
    if builder.sample_bool():
        result = builder.emit("div", centered, builder.emit("sqrt", variance))
    else:
        result = builder.emit("mul", centered, builder.emit("rsqrt", variance))
    for op in ("mul", "add")[: builder.choose(0, 1, 2, 2)]:
        result = builder.emit(op, result, builder.add_weight(x.get_static_dim(-1) or 1))
    return result


def add_native_layer_norm(builder: ProgramBuilder) -> Tensor:
    x = builder.find_operand(lambda x: x.is_float and x.rank > 1 and x.get_static_dim(-1))
    x = x or builder.add_input([builder.choose_dim(), builder.choose_dim(0)])
    scale, bias = (builder.add_weight(x.get_static_dim(-1)) for _ in range(2))
    return builder.emit("layer_norm", x, scale, bias, epsilon=builder.choose(1e-5, 1e-2))


def add_gelu(builder: ProgramBuilder) -> Tensor:
    x, emitter = builder.choose_operand(), PatternEmitter(builder, 5)
    if builder.sample_bool():
        root = emitter.choose_variant(math.sqrt(2), 1.4, 2.0)
        op, factor = builder.choose(("div", root), ("mul", 1 / root))
        gate = builder.emit(
            emitter.choose_variant("erf", "tanh"), emitter.apply_scalar(op, x, factor)
        )
    else:
        cube = builder.emit("pow", x, exponent=emitter.choose_variant(3, 2))
        inner = builder.emit(
            "add", x, emitter.apply_scalar("mul", cube, emitter.choose_variant(0.044715, 0.05))
        )
        gate = builder.emit("tanh", emitter.apply_scalar("mul", inner, math.sqrt(2 / math.pi)))
    gate = emitter.apply_scalar("add", gate, emitter.choose_variant(1.0, 1.01, -1.0))
    x, half = emitter.choose_operand_variant(x), emitter.choose_variant(0.5, 0.51, 1.0)
    if builder.sample_bool():
        return builder.emit("mul", emitter.apply_scalar("mul", x, half), gate)
    return emitter.apply_scalar("mul", builder.emit("mul", x, gate), half)


def add_silu(builder: ProgramBuilder) -> Tensor:
    x, emitter = builder.choose_operand(), PatternEmitter(builder, 3)
    factor = emitter.choose_variant(None, 1.702, -1.0)
    gate = builder.emit("sigmoid", emitter.apply_scalar("mul", x, factor) if factor else x)
    return builder.emit(
        emitter.choose_variant("mul", "add"), emitter.choose_operand_variant(x), gate
    )


def add_decomposed_softmax(builder: ProgramBuilder) -> Tensor:
    x, emitter = builder.choose_operand(1), PatternEmitter(builder, 4)
    axis = builder.choose_axis(x)
    maximum = emitter.reduce(
        x, emitter.choose_variant("max", "min"), emitter.choose_axis_variant(x, axis)
    )
    exponentials = builder.emit("exp", builder.emit("sub", x, maximum))
    total = emitter.reduce(
        exponentials, emitter.choose_variant("sum", "mean"), emitter.choose_axis_variant(x, axis)
    )
    return builder.emit("div", exponentials, total)


def add_attention(builder: ProgramBuilder) -> Tensor:
    query, emitter = builder.choose_operand(3, 4), PatternEmitter(builder, 3)
    key = builder.add_input([*query.dims[:-2], builder.choose_dim(), query.dims[-1]])
    key, value = builder.choose((query, query), (key, key), (key, builder.add_input(key.dims)))
    scores = builder.emit("matmul", query, transpose_matrices(builder, key))
    scores = emitter.apply_scalar(*builder.choose(("mul", scores, 0.25), ("div", scores, 3.0)))
    if builder.sample_bool():
        mask = builder.add_input(scores.dims[-builder.choose(1, 2) :])
        scores = builder.emit(emitter.choose_variant("add", "mul", "sub"), scores, mask)
    op = emitter.choose_variant("softmax", "log_softmax")
    weights = builder.emit(op, scores, axis=emitter.choose_axis_variant(scores, scores.rank - 1))
    return builder.emit("matmul", weights, value)


RECIPES = {
    add_normalization: 4,
    add_native_layer_norm: 1,
    add_gelu: 2,
    add_silu: 1,
    add_decomposed_softmax: 1,
    add_attention: 2,
}
