"""Memory and operation counts for large models, and for small files that expand to large ones."""

import resource
import tracemalloc
from functools import reduce
from typing import override

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import bridge
from bridge.backends import constants
from bridge.backends.onnx import storage
from bridge.common import dims, limits, ops
from bridge.common.io import protobuf
from bridge.common.ir.builder import get_builder
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.weights import ArrayWeight
from bridge.tf.translator.tensor_lists import ElementList
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

pytestmark = pytest.mark.no_verifier

SUFFIXES = (".onnx", ".mlir", ".bridge")
MEGABYTE = 1 << 20


def measure_peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def save_in_every_format(module, directory):
    for suffix in SUFFIXES:
        bridge.save(module, directory / f"out{suffix}")


@pytest.fixture(scope="module", autouse=True)
def import_writers(tmp_path_factory):
    """Import the writers first, since imports are slow under tracemalloc."""
    save_in_every_format(build_module(ops.sin, x="float32[1]"), tmp_path_factory.mktemp("first"))


def make_unit_constant(rank=4):
    return ops.constant(np.ones((1,) * rank, FLOAT32))


def build_padded_pool():
    window = (30_000, 30_000)
    padding = ((15_000, 15_000),) * 2
    return ops.max_pool(
        make_unit_constant(), window=window, strides=(1, 1), dilations=(1, 1), padding=padding
    )


@pytest.mark.parametrize(
    "build_constants",
    [
        lambda: [ops.sin(ops.full((200_000_000 + i,), 1, FLOAT32)) for i in range(8)],
        lambda: [ops.reduce(ops.sin(ops.full((16_000, 16_000), 1, FLOAT32)), "sum")],
        lambda: [
            ops.conv(
                make_unit_constant(),
                make_unit_constant(),
                strides=[40_000] * 2,
                padding=[(20_000, 20_000)] * 2,
            )
        ],
        lambda: [build_padded_pool()],
        lambda: [reduce(lambda c, _: ops.concat([c, c], 0), range(35), make_unit_constant(1))],
    ],
    ids=["fills", "sum", "padded_conv", "padded_pool", "doubling"],
)
def test_huge_constants_are_not_folded(build_constants, tmp_path):
    def convert():
        module = build_module(lambda x: [x + value for value in build_constants()], x="float32[1]")
        save_in_every_format(module, tmp_path)
        bridge.compile(module, "numpy")

    assert measure_peak_bytes(convert) < limits.MAX_COMPUTED_BYTES + 8 * MEGABYTE
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < MEGABYTE


def test_unfolded_constant_is_computed_at_run_time(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COMPUTED_BYTES", 0)
    module = build_module(lambda x: x + ops.sin(ops.full((9_999,), 1, FLOAT32)), x="float32[1]")
    expected = np.full(9_999, 1 + np.sin(1), FLOAT32)
    assert_outputs_close(run_module(module, x=np.ones(1, FLOAT32)), expected, rtol=1e-6, atol=0)


def test_dimension_that_needs_a_huge_constant_is_rejected():
    with pytest.raises(bridge.BridgeError, match="computed constant"):
        build_module(lambda: ops.iota(ops.size_of(ops.reduce(ops.iota(10**8), "max"))))


class CountedWeight(ArrayWeight):
    reads = 0

    def read(self):
        self.reads += 1
        return self.array


def test_a_long_constant_expression_is_not_recomputed_for_each_use(tmp_path):
    weight = CountedWeight(sample_normal(100))

    def build_chain(x):
        term = ops.constant(weight)
        for _ in range(400):
            term = ops.sin(term)
            x = x + term
        return x

    module = build_module(build_chain, x="float32[100]")
    save_in_every_format(module, tmp_path)
    bridge.compile(module, "numpy")
    assert weight.reads < 3 * constants._MAX_COST


@pytest.mark.parametrize("suffix", [".onnx", ".mlir"])
def test_an_expression_of_a_huge_weight_is_not_computed(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "_MAX_OPERAND_BYTES", MEGABYTE)
    weight = sample_normal(1500, 1000)
    module = build_module(lambda x: x + ops.sin(ops.constant(weight)), x="float32[1000]")
    assert (
        measure_peak_bytes(lambda: bridge.save(module, tmp_path / f"out{suffix}"))
        < weight.nbytes / 2
    )


def save_identity_model(tensor, path):
    nodes = [helper.make_node("Identity", [tensor.name], ["y"])]
    graph = helper.make_graph(nodes, "g", [], [onnx.ValueInfoProto(name="y")], [tensor])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def test_float_data_field_is_loaded_lazily(tmp_path, monkeypatch):
    monkeypatch.setattr(protobuf, "WALKED_FILE_BYTES", 0)
    array = sample_normal(50, 50)
    tensor = helper.make_tensor("w", TensorProto.FLOAT, array.shape, array)
    module = bridge.load(save_identity_model(tensor, tmp_path / "float_data.onnx"))
    assert not isinstance(module.weights[0], ArrayWeight)
    assert_outputs_close(run_module(module), array, rtol=0, atol=0)


def test_packed_weights_are_written_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(protobuf, "WALKED_FILE_BYTES", 0)
    count = 32 * MEGABYTE - 1
    data = bytes(range(256)) * (MEGABYTE // 16 - 1) + bytes(256)
    tensor = TensorProto(name="w", data_type=TensorProto.UINT4, dims=[count], raw_data=data)
    module = bridge.load(save_identity_model(tensor, tmp_path / "packed.onnx"))
    assert measure_peak_bytes(lambda: bridge.save(module, tmp_path / "out.onnx")) < count / 2
    assert onnx.load(tmp_path / "out.onnx").graph.initializer[0].raw_data == data


def test_nested_loops_that_grow_are_not_traced_twice_at_every_level():
    def build_loops(x, depth):
        if not depth:
            return ops.pad(x, [(0, 1)])
        return ops.loop(lambda _, y: ops.LoopBodyResult([build_loops(y, depth - 1)]), [x], count=1)[
            0
        ]

    def build_graph(x):
        y = build_loops(x, 20)
        assert get_builder().regions_traced < 1_000
        return y

    module = build_module(build_graph, x="float32[n]")
    assert run_module(module, x=np.ones(2, FLOAT32)).tolist() == [1, 1, 0]


def test_many_dimensions_broadcast_together():
    inputs = {f"x{i}": f"float32[n{i}]" for i in range(100)}
    module = build_module(lambda *values: reduce(ops.add, values), **inputs)
    assert len(module.graph.results[0].shape[0].arguments) <= dims.expressions.MAX_EXPANDED_TERMS
    arrays = {name: np.ones(3 if name == "x40" else 1, FLOAT32) for name in inputs}
    assert run_module(module, **arrays).tolist() == [100] * 3
    with pytest.raises(bridge.BridgeError, match="broadcast"):
        run_module(module, **arrays | {"x90": np.ones(2, FLOAT32)})


def test_dimension_with_too_many_terms_is_rejected():
    inputs = {f"x{i}": f"float32[n{i}]" for i in range(limits.MAX_DIM_TERMS + 1)}
    with pytest.raises(bridge.BridgeError, match="terms in a dimension"):
        build_module(lambda *values: ops.concat(values, 0), **inputs)


def test_repeated_halving_keeps_dimensions_within_int64(tmp_path):
    def slice_repeatedly(x):
        return reduce(lambda y, _: ops.slice_axis(y, 0, step=2), range(70), x)

    module = build_module(slice_repeatedly, x="float32[n]")
    save_in_every_format(module, tmp_path)
    assert run_module(
        bridge.load(tmp_path / "out.onnx"), x=np.arange(9, dtype=FLOAT32)
    ).tolist() == [0]


def test_a_split_into_too_many_parts_is_rejected():
    with pytest.raises(bridge.BridgeError, match="parts of a split"):
        build_module(lambda x: ops.split(x, 0, 10**9), x="float32[n]")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def build_add_module(weight):
    return build_module(lambda x: x + ops.constant(weight), x="float32[1]")


class InterruptedWeight(ArrayWeight):
    @override
    def iter_chunks(self):
        raise KeyboardInterrupt


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_save_preserves_the_existing_files(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "ONE_FILE_BYTES", MEGABYTE)
    path, weight = tmp_path / f"out{suffix}", np.ones(2 * MEGABYTE, FLOAT32)
    assert len(bridge.save(build_add_module(weight), path).files) == (
        1 if suffix == ".bridge" else 2
    )
    before = read_files(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        bridge.save(build_add_module(InterruptedWeight(2 * weight)), path)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MEGABYTE, hard))
    try:
        with pytest.raises(bridge.BridgeError, match="has free space"):
            bridge.save(build_add_module(2 * weight), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert read_files(tmp_path) == before


def test_external_data_file_of_the_source_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "ONE_FILE_BYTES", 1)
    bridge.save(build_add_module(sample_normal(1000)), tmp_path / "out.onnx")
    source = (tmp_path / "out.onnx").rename(tmp_path / "source.onnx")
    before = read_files(tmp_path)
    with pytest.raises(bridge.BridgeError, match="belongs to the source"):
        bridge.save(bridge.load(source), tmp_path / "out.onnx")
    assert read_files(tmp_path) == before


def test_interpreter_frees_the_results_of_branches():
    def build_branches(x, flag):
        for _ in range(50):
            (x,) = ops.cond(flag, lambda x=x: [ops.sin(x)], lambda x=x: [ops.cos(x)])
        return x

    model, x = (
        bridge.compile(build_module(build_branches, x="float32[n]", flag="bool[]")),
        sample_normal(100_000),
    )
    assert measure_peak_bytes(lambda: model({"x": x, "flag": True})) < 10 * x.nbytes


def test_tensor_list_versions_share_storage_but_stay_independent():
    def build_lists(x, y):
        first = ElementList(FLOAT32, 0, None).pushed(x)
        left, right = first.pushed(x), first.pushed(y)
        assert left.items.entries is first.items.entries
        return [first.stacked(), left.stacked(), right.stacked()]

    results = run_module(build_module(build_lists, x="float32[]", y="float32[]"), x=1, y=2)
    assert [result.tolist() for result in results] == [[1], [1, 1], [1, 2]]
