"""Branches, loops, scans, sequences and optionals, against ONNX Runtime."""

import numpy as np
import pytest

import bridge
from tests.helpers.modules import list_op_names, sample_normal
from tests.onnx.harness import (
    assert_matches_onnxruntime,
    load,
    parse_model,
    run,
)

FEEDS = [{"x": sample_normal(rows, 3, seed=rows)} for rows in (1, 4, 7)]
INITIALIZERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "yes": True}

GRAPHS = {
    "branches of different shapes": """
        g (float[n,3] x) => (float[?,3] y) {
            total = ReduceSum<keepdims=0>(x)
            none = CastLike(zero, x)
            up = Greater(total, none)
            y = If(up) <then_branch = a () => (float[?,3] p) { p = Concat<axis=0>(x, x) },
                        else_branch = b () => (float[?,3] q) { q = Neg(x) }>
        }""",
    "branches that return sequences of different lengths": """
        g (float[n,3] x) => (float[?,3] y) {
            count = Size(x)
            odd = Mod(count, two)
            is_odd = Equal(odd, one)
            s = If(is_odd) <
                then_branch = a () => (seq(float) p) { p = SequenceConstruct(x, x) },
                else_branch = b () => (seq(float) q) { q = SequenceConstruct(x) }>
            y = ConcatFromSequence<axis=0>(s)
        }""",
    "a counted loop with scan outputs": """
        g (float[n,3] x) => (float[n,3] y, float[n,3] rows) {
            shape = Shape(x)
            count = Gather(shape, zero)
            y, rows = Loop(count, "", x) <body = b (int64 i, bool c, float[?,3] s)
                    => (bool d, float[?,3] t, float[3] row) {
                d = Identity(c)
                row = Gather(s, i)
                t = Add(s, row)
            }>
        }""",
    "a while loop whose value grows": """
        g (float[n,3] x) => (float[?,3] y, int64[?] sizes) {
            y, sizes = Loop("", yes, x) <body = b (int64 i, bool c, float[?,3] s)
                    => (bool d, float[?,3] t, int64 size) {
                t = Concat<axis=0>(s, x)
                size = Size(t)
                limit = Constant<value_int=30>()
                d = Less(size, limit)
            }>
        }""",
    "a data-dependent trip count, which may be zero": """
        g (float[n,3] x) => (float[n,3] y) {
            top = ReduceMax<keepdims=0>(x)
            count = Cast<to=7>(top)
            y = Loop(count, yes, x) <body = b (int64[1] i, bool c, float[?,3] s)
                    => (bool d, float[?,3] t) {
                d = Identity(c)
                step = Cast<to=1>(i)
                half = Sigmoid(s)
                t = Add(half, step)
            }>
        }""",
    "a body that stops a loop without a condition": """
        g (float[n,3] x) => (float[n,3] y) {
            limit = Constant<value_int=9>()
            y = Loop(limit, "", x) <body = b (int64 i, bool c, float[?,3] s)
                    => (bool d, float[?,3] t) {
                d = Less(i, two)
                t = Add(s, s)
            }>
        }""",
    "a loop that fills a sequence": """
        g (float[n,3] x) => (float[?] y) {
            shape = Shape(x)
            count = Gather(shape, zero)
            none = SequenceEmpty()
            all = Loop(count, yes, none) <body = b (int64 i, bool c, seq(float) s)
                    => (bool d, seq(float) t) {
                d = Identity(c)
                row = Gather(x, i)
                t = SequenceInsert(s, row, zero)
            }>
            y = ConcatFromSequence<axis=0>(all)
        }""",
    "a scan along other axes, and backward": """
        g (float[n,3] x) => (float[n] last, float[n,3] y) {
            first = Gather<axis=1>(x, zero)
            last, y = Scan(first, x, x) <num_scan_inputs=2, scan_input_axes=[1, -1],
                    scan_input_directions=[1, 0], scan_output_axes=[-1],
                    scan_output_directions=[1],
                    body = b (float[?] s, float[?] p, float[?] q) => (float[?] t, float[?] item) {
                t = Add(s, p)
                item = Mul(t, q)
            }>
        }""",
    "splitting a dynamic dimension": """
        g (float[n,3] x) => (float[?,3] y, int64 count, float[3,n] z) {
            pairs = SplitToSequence(x, two)
            count = SequenceLength(pairs)
            end = Neg(one)
            y = SequenceAt(pairs, end)
            rows = SplitToSequence<keepdims=0>(x)
            z = ConcatFromSequence<axis=-1, new_axis=1>(rows)
        }""",
    "mapping over a sequence of dynamic length": """
        g (float[n,3] x) => (float[?,3] y) {
            rows = SplitToSequence(x)
            sums = SequenceMap(rows, x, rows) <body = b (float[1,3] p, float[?,3] q, float[1,3] r)
                    => (float[?,3] t) {
                u = Mul(p, r)
                t = Add(u, q)
            }>
            y = ConcatFromSequence<axis=0>(sums)
        }""",
    "an optional whose presence depends on a branch": """
        g (float[n,3] x) => (bool y) {
            count = Size(x)
            limit = Constant<value_int=9>()
            few = Less(count, limit)
            maybe = If(few) <
                then_branch = a () => (optional(float[?,3]) p) { p = Optional(x) },
                else_branch = b () => (optional(float[?,3]) q) { q = Optional<type=float[?,3]>() }>
            y = OptionalHasElement(maybe)
        }""",
}


@pytest.mark.parametrize("text", GRAPHS.values(), ids=GRAPHS)
def test_graph(text):
    assert_matches_onnxruntime(parse_model(text, **INITIALIZERS), *FEEDS)


def test_invalid_branch_is_rejected_only_when_it_runs():
    model = parse_model("""g (bool condition, float[3] x, float[2] other) => (float[?] y) {
        y = If (condition) <
            then_branch = t () => (float[?] invalid) {
                shape = Shape (other)
                invalid = Reshape (x, shape)
            },
            else_branch = e () => (float[?] negated) { negated = Neg (x) }
        >
    }""")
    feed = {"x": np.ones(3, np.float32), "other": np.ones(2, np.float32)}
    module = assert_matches_onnxruntime(model, feed | {"condition": np.array(False)})
    with pytest.raises(bridge.BridgeError, match="cannot be reshaped"):
        run(module, feed | {"condition": np.array(True)})


def test_static_sequences_emit_no_sequence_operations():
    text = """
        g (float[n,3] x) => (float[?,?] y) {
            columns = SplitToSequence<axis=1>(x)
            fewer = SequenceErase(columns, one)
            more = Loop(two, yes, fewer) <body = b (int64 i, bool c, seq(float) s)
                    => (bool d, seq(float) t) {
                d = Identity(c)
                item = SequenceAt(s, i)
                t = SequenceInsert(s, item)
            }>
            y = ConcatFromSequence<axis=1>(more)
        }"""
    module = assert_matches_onnxruntime(parse_model(text, **INITIALIZERS), *FEEDS)
    assert set(list_op_names(module)) == {"slice", "concat"}
    assert str(module.outputs["y"]) == "float32[n, 4]"


def test_scan_of_opset_8_with_lengths():
    text = """
        g (int64[b] lengths, float[b,2] first, float[b,t,2] x)
                => (float[b,2] last, float[b,t,2] y) {
            last, y = Scan(lengths, first, x) <num_scan_inputs=1, directions=[1],
                    body = b (float[2] s, float[2] p) => (float[2] t, float[2] item) {
                t = Add(s, p)
                item = Mul(t, p)
            }>
        }"""
    feed = {
        "lengths": np.int64([4, 1, 2]),
        "first": sample_normal(3, 2),
        "x": sample_normal(3, 4, 2),
    }
    assert_matches_onnxruntime(parse_model(text, opset=8), feed)


def test_sequences_and_optionals_as_inputs_and_outputs():
    text = """
        g (seq(float[?]) s, optional(float[2]) o, int64 at) => (seq(float[?]) t, bool has) {
            t = SequenceErase(s, at)
            has = OptionalHasElement(o)
        }"""
    feed = {"s": [sample_normal(1), sample_normal(3), sample_normal(2)], "at": np.array(-2)}
    model = parse_model(text)
    module = assert_matches_onnxruntime(model, feed | {"o": sample_normal(2)}, feed | {"o": None})
    with pytest.raises(bridge.BridgeError, match="outside a sequence of 3"):
        run(module, feed | {"o": None, "at": np.array(3)})


def test_rank_that_depends_on_a_dimension_needs_a_static_shape():
    text = """
        g (float[n,3] x) => (float[] y) {
            shape = Shape(x)
            count = Gather(shape, zero)
            single = Equal(count, one)
            y = If(single) <
                then_branch = a () => (float[3] p) { axes = Constant<value_ints=[0]>()
                                                     p = Squeeze(x, axes) },
                else_branch = b () => (float[?,3] q) { q = Identity(x) }>
        }"""
    model = parse_model(text, **INITIALIZERS)
    with pytest.raises(bridge.BridgeError, match=r"\(If\).*shapes="):
        load(model)
    assert load(model, shapes={"x": [1, 3]}).outputs["y"].shape == (3,)


def test_only_the_innermost_of_nested_loops_is_unrolled():
    body = "s0 = Identity(r0)"
    for depth in range(1, 6):
        body = f"""
            s{depth} = Loop(limit, yes, r{depth}) <body = b (int64 i{depth}, bool c{depth},
                    seq(float) r{depth - 1}) => (bool d{depth}, seq(float) s{depth - 1}) {{
                d{depth} = Identity(c{depth})
                {body}
            }}>"""
    text = f"g (float[n,3] x) => (seq(float) s5) {{ r5 = SequenceConstruct(x) {body} }}"
    module = load(parse_model(text, limit=np.int64(32), yes=True), optimize=False)
    assert list_op_names(module).count("loop") >= 4
