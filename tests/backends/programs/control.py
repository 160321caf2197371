"""Branches, loops, sequences, and data-dependent dimensions."""

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, INT32, INT64
from tests.backends.programs.registry import (
    DIM_BINDINGS_WITH_EMPTY,
    create_weight,
    register_program,
)


@register_program(x="float32[n, m]", dim_bindings=DIM_BINDINGS_WITH_EMPTY)
def build_control_flow(x):
    large = ops.scalar(x.shape[1], INT64) > 8

    def run_step(counter, total):
        column = ops.item(x, 1, ops.size_of(counter))
        inner = ops.cond(counter < 2, lambda: [column], lambda: [total * 0.5])[0]
        return ops.LoopBodyResult([total + inner], [total, ops.cast(counter, INT32)])

    def halve(counter, value):
        return ops.LoopBodyResult([value / 2], condition=value > 1)

    return [
        *ops.cond(large, lambda: [x + 1, x], lambda: [x * create_weight(1), ops.full_like(x, 2)]),
        *ops.loop(run_step, [ops.full(x.shape[:1], 0, FLOAT32)], count=x.shape[1]),
        *ops.loop(halve, [ops.reduce(ops.abs_(x), "sum")], start=~large),
    ]


@register_program(x="float32[n, m]", count="int64[]", values={"count": [3]})
def build_sizes_from_data(x, count):
    steps = ops.size_of(count)

    def append_rows(counter, rows):
        return ops.LoopBodyResult(
            [ops.concat([rows, x], 0)], [ops.reduce(rows, "sum")], counter < 1
        )

    return [
        ops.slice_axis(x, 1, 0, steps),
        ops.full((steps, 2), 1, FLOAT32),
        *ops.cond(ops.reduce(x, "sum") > 0, lambda: [x], lambda: [ops.concat([x, x], 1)]),
        *ops.loop(append_rows, [x], count=steps),
        *ops.loop(lambda counter: ops.LoopBodyResult([], [x]), [], count=ops.size_of(count - 3)),
    ]


@register_program("float32", "int32", x="T[n, m]", dim_bindings=DIM_BINDINGS_WITH_EMPTY)
def build_selections(x):
    flat = ops.reshape(x, (-1,))
    return [
        ops.nonzero(x > 0),
        ops.compress(flat, flat < 0, 0) * 2,
        *ops.unique(ops.sign(flat), sort=True),
        *ops.unique(flat, sort=False),
        *ops.unique(ops.sign(ops.reshape(ops.narrow(x, 1, 0, 6), (-1, 2))), sort=True),
    ]


@register_program(boxes="float32[n, m, 4]", scores="float32[n, 2, m]")
def build_suppression(boxes, scores):
    return [ops.non_max_suppression(boxes, scores, 3, 0.1, -0.5)]


@register_program("float32", "float64", x="T[n, m, 2]")
def build_spectra(x):
    return [ops.dft(x, 1), ops.dft(x, 1, inverse=True), ops.dft(x, 0)]


@register_program(x="float32[n, m]")
def build_random_numbers(x):
    uniform, normal = (ops.random(kind, (*x.shape, 999), FLOAT32) for kind in ("uniform", "normal"))
    second_draw = ops.random("uniform", uniform.shape, FLOAT32)
    return [
        ops.reduce((uniform >= 0) & (uniform < 1), "all", 2),
        ops.abs_(ops.mean(uniform) - 0.5) < 0.05,
        ops.abs_(ops.mean(normal * normal) - 1) < 0.2,
        ops.reduce(ops.ne(uniform, second_draw), "any"),
    ]


@register_program(x="float32[n, m]", at="int64[]", values={"at": [-1]})
def build_sequences(x, at):
    items = ops.sequence_insert(ops.sequence([x, x * 2], FLOAT32), ops.concat([x, x], 0), at)
    erased = ops.sequence_erase(items, at - 1)
    present, absent = ops.optional(x), ops.optional(x, present=False)
    return [
        items,
        ops.sequence_at(items, at),
        ops.sequence_length(erased),
        ops.sequence_concat(items, 0),
        ops.sequence_concat(erased, 1, new_axis=True),
        ops.optional_has(present),
        ops.optional_has(absent),
        ops.optional_get(present),
        absent,
    ]


@register_program(x="float32[n, 4]", ids="int32[m]", values={"ids": [0, 2, 1]})
def build_assertions_that_hold(x, ids):
    ops.assert_(ids >= 0, "an id is negative.")
    ops.require(x.shape[0], "<=", ids.shape[0], "there are too few ids")
    return [ops.gather(x, ids, 1, indexing="strict"), ids / (ids + 1)]
