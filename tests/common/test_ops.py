"""Operations against NumPy's definitions, at dynamic dimensions."""

import itertools

import numpy as np
import pytest

import bridge
from bridge.backends.legalization.driver import decompose_composites
from bridge.backends.legalization.specialization import specialize_module
from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, INT64
from bridge.common.ir.op import OPS
from bridge.common.ir.verifier import verify_module
from bridge.common.passes.assertions import add_status_output, insert_guards
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, list_op_names, run_module, sample_normal

EXACT = {"rtol": 0, "atol": 0}


def format_output_shape(module):
    return [str(dim) for dim in module.graph.results[0].shape]


def test_reshape_keeps_the_symbol():
    module = build_module(lambda x: ops.reshape(x, (-1, 24, 1)), x="float32[n, 24]")
    assert module.outputs["out0"].shape == (module.inputs["x"].shape[0], 24, 1)


def test_shape_arithmetic_collapses_to_one_reshape():
    def build_graph(x):
        shape = ops.shape_of(x)
        rows = ops.gather(shape, ops.constant([0])) * ops.narrow(shape, 0, 1, 1)
        return ops.reshape(x, ops.sizes_of(ops.concat([rows, ops.constant([-1, 2])], 0)))

    module = build_module(build_graph, x="float32[b, s, 6]")
    assert list_op_names(module) == ["reshape"]
    assert format_output_shape(module) == ["b*s", "3", "2"]


def build_dynamic_reshape():
    return build_module(
        lambda x, t: ops.reshape(x, ops.sizes_of(t)), x="float32[n, 6]", t="int64[2]"
    )


@pytest.mark.parametrize("target", [(3, 8), (-1, 2), (12, -1)])
def test_reshape_to_a_run_time_shape(target):
    x = sample_normal(4, 6)
    actual = run_module(build_dynamic_reshape(), x=x, t=np.array(target))
    assert_outputs_close(actual, x.reshape(target), **EXACT)


def test_invalid_run_time_shape_is_rejected():
    with pytest.raises(bridge.BridgeError, match="reshaped"):
        run_module(build_dynamic_reshape(), x=sample_normal(4, 6), t=np.array([5, 5]))


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_follow_python(step, length):
    ends = [None, -9, -2, -1, 0, 1, 3, 2**63 - 1, -(2**63)]
    spans = list(itertools.product(ends, ends, [step]))
    module = build_module(lambda x: [ops.slice_axis(x, 0, *span) for span in spans], x="int64[n]")
    x = np.arange(length)
    actual = dict(zip(spans, run_module(module, x=x), strict=True))
    assert_outputs_close(actual, {span: x[slice(*span)] for span in spans})


def test_slice_of_a_table_bounds_the_dimension():
    def build_graph(x):
        return x + ops.slice_axis(ops.constant(sample_normal(100)), 0, 0, x.shape[0])

    module = build_module(build_graph, x="float32[seq]")
    assert format_output_shape(module) == ["seq"]
    assert module.inputs["x"].shape[0].upper == 100
    with pytest.raises(bridge.BridgeError, match="101"):
        run_module(module, x=sample_normal(101))


@pytest.mark.parametrize(("a", "b"), [(1, 3), (3, 1), (3, 3), (0, 1)])
def test_unrelated_dimensions_broadcast(a, b):
    module = build_module(ops.add, x="float32[a]", y="float32[b]")
    x, y = sample_normal(a), sample_normal(b)
    assert_outputs_close(run_module(module, x=x, y=y), x + y, **EXACT)


def test_incompatible_dimensions_are_rejected_at_run_time():
    module = build_module(ops.add, x="float32[a]", y="float32[b]")
    with pytest.raises(bridge.BridgeError, match="broadcast"):
        run_module(module, x=sample_normal(2), y=sample_normal(3))


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize("length", [1, 3, 9])
def test_padding_with_copies(mode, length):
    module = build_module(
        lambda x: ops.pad_with_copies(x, amounts=[(2, 7)], mode=mode), x="float32[n]"
    )
    x = sample_normal(length)
    assert_outputs_close(run_module(module, x=x), np.pad(x, (2, 7), mode), **EXACT)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqhd,bkhd->bhqk", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("abc,cde->abde", [(2, 3, 4), (4, 5, 6)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("i,i", [(4,), (4,)]),
        ("i,j", [(4,), (3,)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = {f"x{i}": sample_normal(*shape, seed=i) for i, shape in enumerate(shapes)}
    types = {name: f"float32{list(array.shape)}" for name, array in arrays.items()}
    module = build_module(lambda *xs: ops.einsum(equation, *xs), **types)
    expected = np.einsum(equation, *arrays.values())
    assert_outputs_close(run_module(module, **arrays), expected, rtol=1e-7, atol=1e-5)


def test_integer_division_signs():
    x, y = np.array([7, -7, 7, -7]), np.array([2, 2, -2, -2])
    functions = (ops.div, ops.rem, ops.floor_div, ops.floor_mod)
    module = build_module(lambda x, y: [f(x, y) for f in functions], x="int64[n]", y="int64[n]")
    expected = [np.array([3, -3, -3, 3]), np.fmod(x, y), x // y, x % y]
    assert_outputs_close(run_module(module, x=x, y=y), expected)
    with pytest.raises(bridge.BridgeError, match="zero"):
        run_module(module, x=x, y=y * 0)


@pytest.mark.parametrize(
    "name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
)
def test_decomposed_functions_match_numpy(name):
    x = np.array(
        [-np.inf, -1e20, -30, -1, -0.5, 0, 1e-8, 0.9, 1, 1.001, 89, np.inf, np.nan], "float32"
    )
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    actual = run_module(build_module(getattr(ops, name), x="float32[n]"), x=x)
    assert_outputs_close(actual, expected, rtol=1e-5, atol=0)


def test_convolution_and_its_transpose_are_adjoint():
    weight, attributes = sample_normal(4, 3, 3), {"strides": (2,), "dilations": (2,), "groups": 2}

    def build_graph(x, y):
        forward = ops.conv(x, ops.constant(weight), padding=[(1, 2)], **attributes)
        return forward, ops.conv_transpose(y, ops.constant(weight), crops=[(1, 2)], **attributes)

    x, y = sample_normal(2, 6, 10), sample_normal(2, 4, 5, seed=1)
    forward, backward = run_module(
        build_module(build_graph, x="float32[b, 6, n]", y="float32[b, 4, m]"), x=x, y=y
    )
    assert_outputs_close((forward * y).sum(), (backward * x).sum(), rtol=1e-4, atol=0)


def build_growing_loop(x):
    def emit_iteration(counter, total, seen):
        row = ops.gather(x, counter, indexing="strict")
        return ops.LoopBodyResult([total + row, ops.concat([seen, row], 0)], [total + row])

    start = [ops.full((2,), 0, FLOAT32), ops.full((0,), 0, FLOAT32)]
    return ops.loop(emit_iteration, start, count=x.shape[0])


@pytest.mark.parametrize("trip_count", [0, 3])
@pytest.mark.parametrize("run_pass", [lambda m: m, decompose_composites, insert_guards])
def test_loop_widens_a_growing_carried_value(run_pass, trip_count):
    module = run_pass(build_module(build_growing_loop, x="float32[n, 2]"))
    verify_module(module)
    assert module.outputs["out2"].shape == module.inputs["x"].shape
    x = sample_normal(trip_count, 2)
    total, rows, prefix_sums = run_module(module, x=x)
    assert_outputs_close([total, prefix_sums], [x.sum(0), x.cumsum(0)], rtol=1e-6, atol=0)
    assert_outputs_close(rows, x.reshape(-1), **EXACT)


def test_specializing_makes_shapes_static():
    def build_graph(x):
        half = ops.cast(ops.floor(ops.shape_of(x, FLOAT32) * 0.5), INT64)
        return ops.narrow(x, 0, 0, ops.size_of(half))

    module = build_module(build_graph, x="float32[n]")
    fixed = specialize_module(module, {module.inputs["x"].shape[0]: 7})
    assert fixed.outputs["out0"].shape == (3,)
    x = sample_normal(7)
    assert_outputs_close(run_module(fixed, x=x), run_module(module, x=x), **EXACT)


def test_failures_in_regions_become_a_status():
    def build_graph(table, ids, flag):
        def emit_iteration(counter, total):
            index = ops.gather(ids, counter)
            return ops.LoopBodyResult([total + ops.gather(table, index, indexing="wrap")])

        zero = ops.scalar(0, FLOAT32)
        return ops.cond(
            flag, lambda: ops.loop(emit_iteration, [zero], count=ids.shape[0]), lambda: [zero]
        )

    module, assertions = add_status_output(
        build_module(build_graph, table="float32[3]", ids="int64[n]", flag="bool[]")
    )
    verify_module(module)
    assert not module.graph.can_fail
    table = np.array([1, 2, 4], "float32")
    assert run_module(module, table=table, ids=np.array([0, -1]), flag=True) == [5, 0]
    assert run_module(module, table=table, ids=np.array([3]), flag=False) == [0, 0]
    status = run_module(module, table=table, ids=np.array([3, 0]), flag=True)[1]
    assert "out of range" in assertions[status - 1].message


def test_data_dependent_dimensions():
    module = build_module(
        lambda x: ops.top_k(ops.compress(x, x > 0, 0), k=2, axis=0), x="float32[n]"
    )
    actual = run_module(module, x=np.array([1, -5, 3, 3], "float32"))
    assert_outputs_close(actual, [np.array([3, 3], "float32"), np.array([1, 2])], **EXACT)
    with pytest.raises(bridge.BridgeError, match="k is larger"):
        run_module(module, x=np.array([1, -5], "float32"))


def test_lstm_stops_at_each_length():
    w, r, b = sample_normal(8, 3), sample_normal(8, 2, seed=1), sample_normal(8, seed=2)

    def build_graph(x, lengths):
        zeros = ops.full((x.shape[1], 2), 0, FLOAT32)
        return ops.lstm(x, *map(ops.constant, (w, r, b)), zeros, zeros, lengths, backward=True)

    module = build_module(build_graph, x="float32[t, b, 3]", lengths="int32[b]")
    x, h, c = sample_normal(4, 1, 3), np.zeros(2), np.zeros(2)
    for step in (1, 0):
        gates = (w @ x[step, 0] + r @ h + b).reshape(4, 2)
        i, o, f = 1 / (1 + np.exp(-gates[:3]))
        c = f * c + i * np.tanh(gates[3])
        h = o * np.tanh(c)
    outputs, hidden, cell_state = run_module(module, x=x, lengths=np.array([2], "int32"))
    actual = np.array([outputs[0, 0], hidden[0], cell_state[0]], np.float64)
    assert_outputs_close(actual, np.array([h, h, c]), rtol=1e-7, atol=1e-6)
    assert not outputs[2:].any()
    assert list_op_names(module).count("lstm") == 1
    assert "loop" in list_op_names(decompose_composites(module))


def test_unknown_padding_mode_is_rejected():
    with pytest.raises(bridge.BridgeError, match="padding='same' is not one of"):
        build_module(lambda x: ops.conv(x, x, padding="same"), x="float32[1, 1, 3]")


def test_all_lists_every_primitive_and_no_implementation_detail():
    exported = [getattr(ops, name) for name in ops.__all__]
    op_classes = {getattr(item, "op_class", item) for item in exported}
    builtin_classes = {
        op_class
        for op_class in OPS.values()
        if getattr(op_class, "definition", op_class).__module__.startswith("bridge.common.")
    }
    assert builtin_classes <= op_classes
    assert not {"np", "Builder", "emit", "Function"} & set(ops.__all__)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1 / 7, 0, np.nan]),
        ({"zero_if_disjoint": True}, [1 / 7, 0, 0]),
    ],
)
def test_box_iou(options, expected):
    def compute_iou(a, b):
        return ops.box_iou(*(ops.Boxes(*ops.unstack(x, 1)) for x in (a, b)), **options)

    a = np.array([[0, 0, 2, 2, 4], [0, 0, 1, 1, 1], [0, 0, 0, 0, 0]], "float32")
    b = np.array([[1, 1, 3, 3, 4], [2, 2, 3, 3, 1], [0, 0, 0, 0, 0]], "float32")
    module = build_module(compute_iou, a="float32[n, 5]", b="float32[n, 5]")
    assert_outputs_close(run_module(module, a=a, b=b), np.array(expected, "float32"))


@pytest.mark.parametrize(("normalize", "expected"), [(False, [0, 2, 3, 3]), (True, [0, 0, 2, 2])])
def test_sample_categorical(normalize, expected):
    module = build_module(
        lambda p, u: ops.sample_categorical(p, u, normalize=normalize),
        p="float32[4]",
        u="float32[n, 1]",
    )
    probabilities = np.array([0.25, 0, 0.25, 0], "float32")
    uniform = np.array([[0], [0.25], [0.5], [0.99]], "float32")
    assert_outputs_close(run_module(module, p=probabilities, u=uniform), np.array(expected))
