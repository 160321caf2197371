from collections import Counter

import pytest

import bridge
from bridge.common import ops
from bridge.common.errors import SourceLocation
from bridge.common.ir.builder import get_builder
from bridge.common.ir.verifier import verify_module
from bridge.common.passes import patterns as p
from bridge.common.passes.optimize import optimize_module
from bridge.common.passes.rewriter import RULES, Miss, Rewriter, rewrite
from tests.common.passes.harness import (
    find_node,
    list_runtime_ops,
    make_weight,
    optimize_and_compare,
)
from tests.common.passes.random_graphs import generate_random_module
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module

X = "float32[n, 3]"


def count_rewrites(pattern, function, replace=lambda result, x: ops.cos(x)):
    rules = []
    rewrite(pattern, name="rule", into=rules)(replace)
    rewriter = Rewriter(rules)
    verify_module(rewriter.rebuild_module(build_module(function, x=X)))
    return rewriter.rewrite_counts["rule"]


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (p.sin("x") + 2, lambda x: 2 + ops.sin(x), lambda x: ops.sin(x) + 3),
        (p.sin("x") - 2, lambda x: ops.sin(x) - 2, lambda x: 2 - ops.sin(x)),
        (p.sin("x") * "x", lambda x: x * ops.sin(x), lambda x: -x * ops.sin(x)),
        (p.sin("x") | p.exp("x"), ops.exp, ops.log),
        (p.elu("x", alpha=2), lambda x: ops.elu(x, alpha=2), ops.elu),
        (p.sin("x") * p.constant("c"), lambda x: ops.sin(x) * make_weight(3),
            lambda x: ops.sin(x) * x),
        (p.abs_(p.sin("x").used_once()), lambda x: ops.abs_(ops.sin(x)), lambda x: [
            ops.abs_(ops.sin(x)), ops.sin(x)
        ]),
        (p.product(p.sin("x"), "x", times=-2), lambda x: -(x * 4) * ops.sin(x) / 2, lambda x: (
            x * ops.sin(x) * 2
        )),
        ("x" * p.sin(p.polynomial("x", -1, 0, 1)), lambda x: x * ops.sin((x - 1) * (x + 1)),
            lambda x: x * ops.sin(x * x + 1)),
    ],
)  # fmt: skip
def test_patterns(pattern, matching, other):
    assert (count_rewrites(pattern, matching), count_rewrites(pattern, other)) == (1, 0)


def test_an_absent_operand_is_none():
    seen = []

    def record(result, bias):
        seen.append(bias and bias.shape)
        return Miss("the rule only records")

    def build_layers(x):
        return ops.dense(ops.dense(x, make_weight(3, 3)), make_weight(3, 2), make_weight(2))

    assert not count_rewrites(p.dense("x", "weight", "bias"), build_layers, record)
    assert seen == [None, (2,)]


def test_a_replacement_of_another_type_is_a_miss():
    rules = []
    rewrite(p.sin("x"), name="wrong", into=rules)(lambda result, x: ops.transpose(x))
    rewriter, module = Rewriter(rules), build_module(ops.sin, x=X)
    assert rewriter.rebuild_module(module) is module
    assert list(rewriter.misses) == [
        ("wrong", "the replacement has type float32[3, n], but the result has float32[n, 3]")
    ]


def test_rule_without_a_fixed_point_terminates():
    assert 0 < count_rewrites(p.sin("x"), ops.sin, lambda result, x: ops.sin(-x)) < 100


def test_invalid_patterns_are_rejected():
    with pytest.raises(AttributeError, match="no operation named 'sine'"):
        p.sine("x")
    with pytest.raises(ValueError, match="must be an operation"):
        rewrite(p.value("x"))


def test_optimize_runs_added_rules_and_rewrites_their_output():
    @rewrite(p.sin("x"))
    def replace_sine(result, x):
        return ops.sigmoid(x) * x

    try:
        module = optimize_module(build_module(ops.sin, x=X), rewrite_counts := Counter())
    finally:
        RULES.remove(replace_sine)
    assert list_runtime_ops(module) == ["silu"]
    assert rewrite_counts == {"replace_sine": 1, "silu": 1}


def test_rules_work_in_regions():
    def build_nested_regions(x):
        def emit_iteration(_, y):
            return ops.LoopBodyResult(
                ops.cond(ops.reduce(y, "sum") > 0, lambda: [y * ops.sigmoid(y)], lambda: [-y])
            )

        return ops.loop(emit_iteration, [x], count=3)

    assert "silu" in list_runtime_ops(optimize_and_compare(build_nested_regions, x=X))


def test_no_work_moves_into_a_loop():
    def build_loop(x):
        product = x @ make_weight(3, 3)
        return ops.loop(
            lambda _, y: ops.LoopBodyResult([y * (product + make_weight(3))]), [x], count=3
        )

    assert list_runtime_ops(optimize_and_compare(build_loop, x=X)) == [
        "dense",
        "loop",
        "add",
        "mul",
    ]


def test_a_layer_keeps_its_source():
    def build_layer(x):
        get_builder().source = SourceLocation("product", "MatMul")
        y = x @ make_weight(3, 3)
        get_builder().source = SourceLocation("bias", "BiasAdd")
        return y + make_weight(3)

    assert (
        find_node(optimize_module(build_module(build_layer, x=X)), "dense").source.name == "product"
    )


def test_a_module_with_nothing_to_rewrite_is_not_copied():
    module = build_module(lambda x: ops.sin(x) + x, x=X)
    assert optimize_module(module) is module


def test_a_long_chain_needs_no_recursion():
    def build_chain(x):
        for _ in range(2000):
            x = ops.sigmoid(x) * x * 2
        return x

    assert (
        list_runtime_ops(optimize_module(build_module(build_chain, x=X))) == ["silu", "mul"] * 2000
    )


@pytest.mark.parametrize("seed", range(120))
def test_random_graphs_keep_their_results(seed):
    module, samples = generate_random_module(seed)
    optimized = optimize_module(module)
    verify_module(optimized)
    for sample in samples:
        expected, actual = (bridge.compile(m, "numpy")(sample) for m in (module, optimized))
        assert_outputs_close(actual, expected, rtol=1e-4, atol=1e-4)
