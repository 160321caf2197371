"""The operators in a written file, and what ONNX Runtime fuses them into."""

import pytest

import bridge
from bridge.common import ops
from bridge.common.ir.dtypes import INT8, INT32, INT64, UINT8
from tests.backends.onnx.files import count_operators, load_default_session, write_checked_model
from tests.backends.programs import build_program, create_weight
from tests.common.passes.random_graphs import generate_random_module
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, sample_normal


def count_fused_operators(path):
    load_default_session(path, path.with_name("fused.onnx"))
    return count_operators(path.with_name("fused.onnx"))


def build_encoder_layer(x, mask):
    batch, sequence_length, _ = x.shape
    seeds = iter(range(99))

    def apply_dense(x, units):
        return ops.dense(
            x, *(create_weight(*s, seed=next(seeds)) for s in [(x.shape[2], units), (units,)])
        )

    def apply_norm(x):
        return ops.layer_norm(
            x, create_weight(16), create_weight(16, seed=2), axis=2, epsilon=1e-12
        )

    heads = [ops.reshape(apply_dense(x, 16), (batch, sequence_length, 2, 8)) for _ in range(3)]
    attended = ops.attention(*(ops.transpose(h, (0, 2, 1, 3)) for h in heads), mask, scale=0.35)
    x = apply_norm(apply_dense(ops.reshape(ops.transpose(attended, (0, 2, 1, 3)), x.shape), 16) + x)
    return apply_norm(apply_dense(ops.gelu(apply_dense(x, 32)), 16) + x)


ENCODER = build_module(
    build_encoder_layer, x="float32[batch, seq, 16]", mask="float32[batch, 1, 1, seq]"
)


def test_an_encoder_layer_is_30_nodes_with_no_shape_arithmetic(tmp_path):
    assert count_operators(write_checked_model(ENCODER, tmp_path, checks=False)) == {
        **{"MatMul": 8, "Add": 7, "Reshape": 4, "Transpose": 4, "Mul": 1, "Softmax": 1},
        **{"Sum": 2, "LayerNormalization": 2, "Gelu": 1},
    }


@pytest.mark.parametrize("opset", [13, 17, 21])
def test_onnx_runtime_fuses_the_decompositions_of_each_opset(opset, tmp_path):
    counts = count_fused_operators(write_checked_model(ENCODER, tmp_path, opset=opset))
    assert [counts[op] for op in ("BiasGelu", "FusedMatMul", "LayerNormalization")] == [1, 1, 2]


def test_a_file_for_a_gpu_lets_the_residual_fuse_into_the_norm(tmp_path):
    assert (
        count_fused_operators(write_checked_model(ENCODER, tmp_path, device="cuda"))[
            "SkipLayerNormalization"
        ]
        == 2
    )


def test_the_tanh_gelu_of_an_old_opset_fuses(tmp_path):
    module = build_module(lambda x: -ops.gelu(x, approximate=True), x="float32[n, 8]")
    assert count_fused_operators(write_checked_model(module, tmp_path, opset=13)) == {
        "Neg": 1,
        "FastGelu": 1,
    }


def gather_position_embeddings(x):
    return ops.gather(create_weight(99, 4), ops.minimum(ops.iota(x.shape[1]), 98))


def apply_quantized_dense(x):
    codes, scale, zero = ops.dynamic_quantize(x)
    weights = ops.constant((sample_normal(4, 99) * 30).astype(INT8))
    total = ops.matmul_integer(codes, weights, zero, ops.constant(0, INT8))
    return ops.cast(total, x.dtype) * (scale * 0.01)


def apply_fake_quantization(x):
    scale, zero = ops.constant(0.1, x.dtype), ops.constant(128, UINT8)
    return ops.dequantize(ops.quantize(x, scale, zero, dtype=UINT8), scale, zero, dtype=x.dtype)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.reshape(x, (*x.shape[:2], 2, 2)), "Reshape"),
        (lambda x: ops.flatten(x, 2), "Reshape"),
        (lambda x: ops.flatten(x, 1), "Flatten"),
        (lambda x: ops.expand_dims(x, 1), "Unsqueeze"),
        (lambda x: ops.slice_axis(x, 1, 1, None), "Slice"),
        (gather_position_embeddings, "Shape Squeeze Range Min Gather"),
        (lambda x: ops.gather(create_weight(99), ops.cast(x, INT32)), "Cast Clip Gather"),
        (lambda x: ops.cast(x, INT64) / 3, "Cast Div"),
        (apply_fake_quantization, "QuantizeLinear DequantizeLinear"),
        (apply_quantized_dense, "DynamicQuantizeLinear MatMulInteger Cast Mul Mul"),
    ],
)
def test_operations_take_no_more_nodes_than_they_need(function, expected, tmp_path):
    path = write_checked_model(build_module(function, x="float32[batch, seq, 4]"), tmp_path)
    assert sorted(count_operators(path).elements()) == sorted(expected.split())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("grids", {"GridSample": 4}),
        ("regions", {"RoiAlign": 3}),
        ("recurrent_layers", {"GRU": 2, "LSTM": 2}),
        ("quantized_layers-uint8", {"QLinearMatMul": 3, "QLinearConv": 2}),
    ],
)
def test_an_operation_with_a_kernel_is_lowered_natively(name, expected, tmp_path):
    counts = count_operators(write_checked_model(build_program(name), tmp_path))
    assert {op: counts[op] for op in expected} == expected


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_match_the_interpreter_after_fusion(seed, tmp_path):
    module, input_sets = generate_random_module(seed)
    run, reference = (
        load_default_session(write_checked_model(module, tmp_path)),
        bridge.compile(module),
    )
    for inputs in input_sets:
        assert_outputs_close(run(inputs), reference(inputs), rtol=1e-3, atol=1e-3)
