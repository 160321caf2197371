"""Random operators: their distributions, and seeded sequences after an ONNX-to-ONNX conversion."""

import numpy as np
import pytest

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.onnx.cases import Case, Input, make_floats
from tests.onnx.harness import (
    convert_model,
    load,
    make_oracle,
    parse_model,
    run,
    select_tolerances,
)

COUNT = 40_000
ONES = np.ones(COUNT, np.float32)


@pytest.mark.parametrize(
    ("case", "dtype", "mean", "deviation"),
    [
        (Case("RandomNormal", shape=[COUNT], mean=2.0, scale=0.5, seed=1.0), "float32", 2, 0.5),
        (Case("RandomNormalLike", ONES, dtype=11), "float64", 0, 1),
        (Case("RandomUniform", shape=[COUNT], low=-1.0, high=2.0), "float32", 0.5, 0.75**0.5),
        (Case("RandomUniformLike", ONES.astype(np.float16)), "float16", 0.5, 12**-0.5),
        (Case("Bernoulli", ONES / 5, dtype=6, opset=22), "int32", 0.2, 0.4),
        (Case("Bernoulli", ONES / 5, dtype=6, opset=21), "int32", 0.8, 0.4),  # as ONNX Runtime
        (
            Case("Multinomial", np.log(make_floats([4, 1e-30, 1])), sample_size=COUNT),
            "int32",
            0.4,
            0.8,
        ),
        (Case("Dropout", ONES, np.float32(0.2), np.array(True)), "float32", 1, 0.5),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_distribution(case, dtype, mean, deviation):
    module = load(case.build_model())
    (first,), (second,) = run(module, {}), run(module, {})
    assert (first.dtype, first.size) == (dtype, COUNT)
    assert first.mean(dtype=float) == pytest.approx(mean, abs=0.03)
    assert first.std(dtype=float) == pytest.approx(deviation, abs=0.03)
    assert not np.array_equal(first, second)


SEEDED_CASES = [
    Case("RandomUniform", shape=[2, 3], low=-1.0, high=3.0, seed=5.0),
    Case("RandomUniform", shape=[4], dtype=11, seed=0.0),
    Case("RandomNormal", shape=[5], mean=1.0, scale=2.0, seed=2.5),
    Case("RandomUniformLike", "d[n,t]", seed=3.0),
    Case("RandomNormalLike", "f[n,t]", mean=1.0, scale=2.0, seed=11.0),
    Case("RandomNormalLike", "h[n,t]", seed=11.0),
    Case("Bernoulli", Input("f[n,t]", [0.2, 0.7]), dtype=6, seed=4.0),
    Case("Multinomial", "f[n,t]", sample_size=9, seed=6.0),
    Case("Dropout", "f[n,t]", np.float32(0.4), np.array(True), outputs=2, seed=7),
    Case("Dropout", "f[3,5]", np.float32(0.4), np.array(True), seed=7),
    Case("Dropout", "d[n,t]", None, Input("b[]", True), outputs=2, seed=7),
]


def assert_same_sequence(model, feeds, directory):
    run_source, run_written = make_oracle(model), make_oracle(convert_model(model, directory))
    run_compiled = bridge.compile(load(model), "onnxruntime")
    for feed in feeds:
        expected = run_source(feed)
        tolerances = select_tolerances(expected)
        assert_outputs_close(run_written(feed), expected, **tolerances)
        assert_outputs_close(list(run_compiled(feed).values()), expected, **tolerances)


@pytest.mark.parametrize("case", SEEDED_CASES, ids=str)
def test_seeded_operator_repeats_its_sequence(case, tmp_path):
    feeds = [case.make_feed({"n": n, "t": 5}) for n in (3, 1, 4)]
    assert_same_sequence(case.build_model(), feeds, tmp_path)


def test_nodes_with_one_seed_keep_separate_generators(tmp_path):
    model = parse_model("""g (bool condition) => (float[3] always, float[3] sometimes) {
        always = RandomUniform <shape = [3], seed = 1.0> ()
        sometimes = If (condition) <
            then_branch = a () => (float[3] y) { y = RandomUniform <shape = [3], seed = 1.0> () },
            else_branch = b () => (float[3] z) { z = Neg (always) }
        >
    }""")
    feeds = [{"condition": np.array(condition)} for condition in (False, True, True)]
    assert_same_sequence(model, feeds, tmp_path)


def test_loop_with_a_seeded_node_is_not_unrolled(tmp_path):
    text = """g () => (float[n] y) {
        empty = SequenceEmpty ()
        draws = Loop (count, "", empty) <
            body = b (int64 i, bool go, seq(float[2]) old) => (bool go_on, seq(float[2]) new) {
                go_on = Identity (go)
                draw = RandomNormal <shape = [2], seed = 1.0> ()
                new = SequenceInsert (old, draw)
            }
        >
        y = ConcatFromSequence <axis = 0> (draws)
    }"""
    assert_same_sequence(parse_model(text, count=np.int64(3)), [{}, {}], tmp_path)
