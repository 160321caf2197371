"""Seeded random float32 graphs, rich in rewrite patterns and in near misses of them.

Values stay of order one, and no op is discontinuous in a computed float, so any two correct
evaluations agree to about 1e-4.
"""

import math

import numpy as np

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, INT32, INT64
from tests.helpers.modules import build_module

SHAPES = (("batch", "height", "width", 4), ("batch", "steps", 6), (2, 5, 5, 3), ("batch", 8))
DIM_VALUES = (
    {"batch": 2, "height": 5, "width": 4, "steps": 3},
    {"batch": 1, "height": 3, "width": 7, "steps": 6},
)


def generate_random_module(seed, steps=10):
    """Return a module, and a list of {name: array} inputs for it at two different shapes."""
    rng = np.random.default_rng(seed)
    shape = SHAPES[seed % len(SHAPES)]
    input_type = f"float32[{', '.join(map(str, shape))}]"
    module = build_module(
        lambda x, y: _Generator(rng, x, y).generate_graph(steps), x=input_type, y=input_type
    )
    shapes = [[dim_values.get(dim, dim) for dim in shape] for dim_values in DIM_VALUES]
    return module, [{n: rng.standard_normal(s, np.float32) for n in "xy"} for s in shapes]


class _Generator:
    def __init__(self, rng, x, y):
        self.rng, self.source, self.pool = rng, x, [y, x]

    def generate_graph(self, layer_count):
        for _ in range(layer_count):
            x = self.pool[-1] if self.draw_bool(0.8) else self.choose(*self.pool)
            self.pool.append(self.emit_layer(x))
        return list(dict.fromkeys([self.pool[-1], self.choose(*self.pool[2:])]))

    def emit_layer(self, x):
        emitters = [
            self.emit_activation,
            self.emit_affine,
            self.emit_join,
            self.emit_norm,
            self.emit_dense,
            self.emit_softmax,
        ]
        emitters += [
            self.emit_movement,
            self.emit_reduction,
            self.emit_control_flow,
            self.emit_lookup,
        ]
        if x.rank > 2:
            emitters += [self.emit_conv] * 4 + [
                self.emit_pool_or_resize,
                self.emit_attention,
                self.emit_join,
            ]
        return self.choose(*emitters)(x)

    def choose(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def draw_bool(self, probability=0.5):
        return self.rng.random() < probability

    def make_weight(self, *shape, scale=1.0, mean=0.0):
        return ops.constant(mean + scale * self.rng.uniform(-1, 1, shape), FLOAT32)

    def perturb(self, number):
        """Usually return `number`, and sometimes a near miss that no rule may match."""
        return number if self.draw_bool(0.8) else number * 1.25

    def apply_commuted(self, function, a, b):
        return function(a, b) if self.draw_bool() else function(b, a)

    def emit_activation(self, x):
        half, root = self.perturb(0.5), self.perturb(math.sqrt(2))
        return self.choose(
            lambda: ops.relu(x),
            lambda: ops.tanh(x),
            lambda: ops.maximum(x, 0),
            lambda: self.apply_commuted(ops.mul, x * half, 1 + ops.erf(x / root)),
            lambda: half * x * ops.erfc(-x / root),
            lambda: half * x * (1 + ops.tanh(0.7978845608 * (x + 0.044715 * x * x * x))),
            lambda: self.apply_commuted(ops.mul, x, ops.sigmoid(x * self.perturb(1))),
            lambda: x * (ops.clamp(x + self.perturb(3), 0, 6) / 6),
            lambda: ops.clamp(x * 0.2 + half, 0, self.perturb(1)),
        )()

    def emit_affine(self, x):
        shape = self.choose((), x.shape[-1:], (*[1] * (x.rank - 1), x.shape[-1]))
        function = self.choose(ops.add, ops.sub, ops.mul)
        return self.apply_commuted(function, x, self.make_weight(*shape, scale=0.5, mean=0.8))

    def emit_join(self, x):
        other = self.choose(*(value for value in self.pool if value.shape == x.shape), x)
        if self.draw_bool(0.3) and x.shape[-1] < 12:
            return ops.concat([x, other], -1)
        return self.choose(ops.add, ops.sub, ops.maximum)(x, ops.tanh(other))

    def emit_norm(self, x):
        axis = self.choose(-1, -1, -1, 1)
        scale, bias = self.make_weight(x.shape[-1]), self.make_weight(x.shape[-1])
        mean, variance = ops.moments(x, axis)
        if self.draw_bool(0.3):
            return scale * (x * ops.rsqrt(ops.mean(x * x, axis, True) + 0.1))
        if self.draw_bool():
            return (x - mean) / ops.sqrt(variance + 0.1) * scale + bias
        factor = ops.rsqrt(variance + 0.1) * scale
        return x * factor + (bias - mean * factor)

    def emit_dense(self, x):
        depth, units = x.shape[-1], self.choose(2, 4, 6, 12)
        rows = ops.reshape(x, (-1, depth)) if self.draw_bool() else x
        product = rows @ self.make_weight(depth, units, scale=depth**-0.5)
        return ops.reshape(product, (*x.shape[:-1], units)) + self.make_weight(units)

    def emit_softmax(self, x):
        axis = self.choose(-1, 1)
        weights = ops.exp(x - ops.reduce(x, "max", axis, keepdims=True))
        return weights / ops.reduce(weights, "sum", self.choose(axis, axis, -1), keepdims=True)

    def emit_attention(self, x):
        query, key = ops.tanh(x), ops.sigmoid(x)
        scores = (query * 0.5 if self.draw_bool() else query) @ ops.swap_axes(key) / 2
        positions = ops.iota(x.shape[-2])
        causal = positions <= ops.expand_dims(positions, 1) - self.choose(0, 1)
        scores = self.choose(
            lambda: scores,
            lambda: ops.select(causal, scores, -1e4),
            lambda: scores + ops.cast(causal, FLOAT32) * 3,
        )()
        return ops.softmax(scores, axis=-1) @ x

    def emit_conv(self, x):
        count, depth = x.rank - 2, x.shape[-1]
        groups, dim = self.choose(1, 1, depth), self.choose(1, 3)
        filters, padding = depth if groups > 1 else self.choose(3, 4), "same_upper"
        if self.draw_bool(0.4):
            amounts = [(0, 0), *[(dim // 2, dim // 2)] * count, (0, 0)]
            x, padding = ops.pad(x, amounts, self.choose(0, 0, 1)), None
        window = (depth // groups, *[dim] * count)
        weight = self.make_weight(filters, *window, scale=math.prod(window) ** -0.5)
        y = ops.conv(ops.move_axis(x, -1, 1), weight, padding=padding, groups=groups)
        if self.draw_bool():
            y = ops.move_axis(ops.move_axis(y, 1, -1) + self.make_weight(filters), -1, 1)
        if self.draw_bool():
            statistics = [self.make_weight(filters, scale=0.5, mean=mean) for mean in (1, 0, 0, 1)]
            y = ops.batch_norm(y, *statistics, epsilon=1e-3)
        return ops.move_axis(y, 1, -1)

    def emit_pool_or_resize(self, x):
        if self.draw_bool(0.3) and x.shape[1] == self.source.shape[1]:
            shape = (x.shape[0], 2 * x.shape[1], *x.shape[2:])
            return ops.resize(x, shape=shape, mode="linear")
        ones = (1,) * (x.rank - 2)
        pooled = self.choose(ops.max_pool, ops.average_pool)(
            ops.move_axis(x, -1, 1),
            window=(2,) * len(ones),
            strides=ones,
            dilations=ones,
            padding="same_upper",
        )
        return ops.move_axis(pooled, 1, -1)

    def emit_movement(self, x):
        return self.choose(
            lambda: ops.reverse(x, self.choose(1, -1)),
            lambda: ops.slice_axis(x, -1, 0, max(x.shape[-1] - 1, 2)),
            lambda: ops.pad(x, [(0, 0), (1, 0), *[(0, 0)] * (x.rank - 2)], 0.5),
            lambda: ops.reshape(ops.tanh(ops.flatten(x, 1)), x.shape),
            lambda: ops.swap_axes(x, 1, 2) if x.rank > 3 else ops.neg(x),
        )()

    def emit_reduction(self, x):
        axes = self.choose([-1], [1], range(1, max(x.rank - 1, 2)))
        if x.rank > 3 and self.draw_bool(0.3):
            return ops.reduce(x, "max", 1)
        summary = ops.mean(x, axes, True) if self.draw_bool() else ops.reduce(x, "max", axes, True)
        return x * ops.sigmoid(summary)

    def emit_lookup(self, x):
        dim = x.shape[1]
        indices = ops.cast(dim - 1 - ops.iota(dim, INT32), INT64)
        return ops.gather(x, indices, 1, indexing=self.choose("strict", "wrap", "clamp"))

    def emit_control_flow(self, x):
        if self.draw_bool():
            positive = ops.reduce(self.source, "max") > 2
            return ops.cond(
                positive, lambda: [self.emit_activation(x)], lambda: [self.emit_norm(x)]
            )[0]
        return ops.loop(
            lambda _, carried: ops.LoopBodyResult([self.emit_activation(carried)]), [x], count=2
        )[0]
