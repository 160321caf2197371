"""Weights: constant folding, external data, streaming and checksum verification."""

import threading
import tracemalloc

import numpy as np
import onnx
import pytest

import bridge
from bridge.backends.onnx import storage
from bridge.common import ops
from bridge.common.ir import dtypes, weights
from bridge.common.ir.builder import get_builder
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.weights import DataFile, FileWeight, compute_crc32c
from tests.backends.onnx.files import count_operators, load_default_session, write_checked_model
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, sample_normal

MEGABYTE = 1 << 20


def write_weights(path, arrays, *, corrupt_index=None):
    """Write `arrays` to `path` and return their weights. `corrupt_index` gets a wrong checksum."""
    path.write_bytes(b"".join(array.tobytes() for array in arrays))
    file, offset, file_weights = DataFile(path), 0, []
    for index, array in enumerate(arrays):
        checksum = compute_crc32c(array.tobytes()) ^ (index == corrupt_index)
        file_weights.append(
            FileWeight(f"w{index}", array.dtype, array.shape, file, offset, checksum)
        )
        offset += array.nbytes
    return file_weights


def build_matmul_chain(layers, transform=lambda weight: weight):
    def multiply_weights(x):
        for layer in layers:
            x = x @ transform(get_builder().add_constant(layer))
        return x

    return build_module(multiply_weights, x=f"float32[n, {layers[0].shape[0]}]")


def read_initializers(path):
    graph = onnx.load(path).graph
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}


@pytest.fixture(scope="module")
def matrices():
    return [sample_normal(1024, 1024, seed=seed) / 32 for seed in range(4)]


def test_weights_are_embedded_below_the_size_limit(matrices, tmp_path):
    saved = bridge.save(
        build_matmul_chain(write_weights(tmp_path / "w", matrices)), tmp_path / "model.onnx"
    )
    assert saved == ([tmp_path / "model.onnx"], [])
    assert_outputs_close(list(read_initializers(saved.files[0]).values()), matrices, rtol=0, atol=0)


def test_weights_move_to_an_external_data_file_above_the_limit(tmp_path, monkeypatch):
    assert storage.ONE_FILE_BYTES < 2**31
    monkeypatch.setattr(storage, "ONE_FILE_BYTES", 10_000)
    arrays = [sample_normal(33, 45), sample_normal(45, 33), sample_normal(33, 2)]
    (tmp_path / "first").mkdir()
    saved = bridge.save(
        build_matmul_chain(write_weights(tmp_path / "w", arrays)), tmp_path / "first/model.onnx"
    )
    assert [path.name for path in saved.files] == ["model.onnx", "model.onnx.data"]
    assert "model.onnx.data" in saved.notes[0]

    path = (tmp_path / "first").rename(tmp_path / "moved") / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    offsets = {t.name: e.value for t in tensors for e in t.external_data if e.key == "offset"}
    assert offsets == {"w0": "0", "w1": "8192"}
    x = sample_normal(2, 33)
    expected = x @ arrays[0] @ arrays[1] @ arrays[2]
    assert_outputs_close(
        load_default_session(path)({"x": x})["out0"], expected, rtol=1e-4, atol=1e-3
    )


@pytest.mark.parametrize("transform", [lambda w: w, ops.transpose], ids=["copied", "computed"])
@pytest.mark.parametrize("dim", [4, 1024])
def test_a_corrupt_weight_is_rejected_and_preserves_the_existing_file(
    transform, dim, matrices, tmp_path
):
    arrays = [matrix[:dim, :dim] for matrix in matrices]
    module = build_matmul_chain(
        write_weights(tmp_path / "w", arrays, corrupt_index=2),
        lambda w: transform(w) if dim > 4 else w,
    )
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(bridge.BridgeError, match="'w2' in w fails its checksum"):
        bridge.save(module, tmp_path / "model.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"w", "model.onnx"}
    assert (tmp_path / "model.onnx").read_text() == "earlier"
    with pytest.raises(bridge.BridgeError, match="fails its checksum"):
        bridge.compile(module, "onnxruntime")


def test_weights_are_streamed_and_verified_on_other_threads(matrices, tmp_path, monkeypatch):
    module, threads = (
        build_matmul_chain(write_weights(tmp_path / "w", [np.tile(matrices[0], (2, 2))] * 3)),
        set(),
    )

    def record_thread(*arguments):
        threads.add(threading.current_thread())
        return compute_crc32c(*arguments)

    monkeypatch.setattr(weights, "compute_crc32c", record_thread)
    tracemalloc.start()
    try:
        bridge.save(module, tmp_path / "model.onnx")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "model.onnx").stat().st_size > 48 * MEGABYTE
    assert peak < 4 * MEGABYTE
    assert threads - {threading.main_thread()}


def test_operations_on_weights_are_folded_when_writing(matrices, tmp_path):
    module = build_matmul_chain(
        write_weights(tmp_path / "w", matrices[:1]), lambda w: ops.transpose(w) * 2
    )
    path = write_checked_model(module, tmp_path)
    assert count_operators(path) == {"MatMul": 1}
    assert_outputs_close(read_initializers(path)["w0"], matrices[0].T * 2, rtol=0, atol=0)


def test_folding_does_not_enlarge_a_constant(tmp_path):
    float16_weight = sample_normal(256, 256, dtype="float16")
    module = build_module(
        lambda x: (
            x @ ops.cast(ops.constant(float16_weight), FLOAT32) + ops.full((4096, 256), 1, FLOAT32)
        ),
        x="float32[4096, 256]",
    )
    assert write_checked_model(module, tmp_path).stat().st_size < float16_weight.nbytes + 1000


def test_a_tied_embedding_is_stored_once(tmp_path):
    table = sample_normal(500, 64)

    def apply_tied_embedding(ids):
        embedding = ops.constant(table)
        return ops.gather(embedding, ids) @ ops.transpose(embedding)

    assert (
        write_checked_model(build_module(apply_tied_embedding, ids="int64[b, n]"), tmp_path)
        .stat()
        .st_size
        < table.nbytes + 1000
    )


@pytest.mark.parametrize(
    "name", ["int8", "uint8", "int16", "int4", "uint2", "float8_e4m3fn", "float6_e2m3fn"]
)
def test_quantised_weights_stay_quantised(name, tmp_path):
    dtype = dtypes.parse_dtype(name)
    codes = (np.arange(65 * 67).reshape(65, 67) % 3).astype(dtype)

    def apply_quantized_dense(x):
        scales = ops.constant(np.arange(1, 68), FLOAT32)
        return x @ ops.dequantize(ops.constant(codes), scales, dtype=FLOAT32, along=1)

    path = write_checked_model(
        build_module(apply_quantized_dense, x="float32[n, 65]")._replace(framework="onnx"), tmp_path
    )
    assert count_operators(path) == {"DequantizeLinear": 1, "MatMul": 1}
    (initializer,) = (array for array in read_initializers(path).values() if array.ndim == 2)
    assert_outputs_close(initializer, codes, rtol=0, atol=0)
    assert path.stat().st_size < codes.size * dtypes.get_numeric_info(dtype).bits / 8 + 1000
