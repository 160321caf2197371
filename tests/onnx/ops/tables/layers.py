"""Normalization, recurrent layers, attention, losses and quantization."""

import numpy as np

from tests.onnx.cases import Case, Input, expand_grid, make_floats, make_weights

X = "f[n,4,h,w]"
CHANNELS = [make_weights(4), make_weights(4) + 1]
STATISTICS = [*CHANNELS, -make_weights(4), make_weights(4) ** 2 + 0.1]
LENGTHS = Input("i[n]", [2, 3, 0])
LABELS = Input("l[n,t]", [0, 3, 1, 2, 1])
SCALE, ZERO_POINT = np.float32(0.02), np.uint8(120)


def make_recurrent_case(op, gate_count, direction, *states, **attributes):
    direction_count = 1 + (direction == "bidirectional")
    parameters = (
        make_weights(direction_count, gate_count * 4, 3),
        make_weights(direction_count, gate_count * 4, 4),
        make_weights(direction_count, gate_count * 8),
    )
    outputs = 2 + (op == "LSTM")
    return Case(
        op,
        "f[t,n,3]",
        *parameters,
        *states,
        outputs=outputs,
        hidden_size=4,
        direction=direction,
        **attributes,
    )


def make_attention_case(*optional_inputs, outputs=1, opset=23, **attributes):
    operands = "f[n,4,t,8]", "f[n,2,w,8]", "f[n,2,w,6]", *optional_inputs
    return Case("Attention", *operands, opset=opset, outputs=outputs, **attributes)


CASES = [
    *(Case("BatchNormalization", X, *STATISTICS, opset=opset) for opset in (7, 9, 14, 15)),
    Case("BatchNormalization", X, *STATISTICS, training_mode=1, outputs=3, momentum=0.7),
    Case(
        "BatchNormalization", "f[n,2,2]", *(s.reshape(2, 2) for s in STATISTICS), opset=7, spatial=0
    ),
    Case("InstanceNormalization", X, *CHANNELS, epsilon=0.1),
    Case("GroupNormalization", X, *CHANNELS, num_groups=2),
    Case(
        "GroupNormalization",
        X,
        make_floats(2, 3),
        make_floats(4, 5),
        num_groups=2,
        opset=18,
        equivalent=Case(
            "GroupNormalization", X, make_floats(2, 2, 3, 3), make_floats(4, 4, 5, 5), num_groups=2
        ),
    ),
    Case("LayerNormalization", "f[n,t,4]", *CHANNELS, outputs=3),
    Case("LayerNormalization", "f[n,t,4]", "f[t,4]", axis=1),
    Case("RMSNormalization", "f[n,t,4]", make_weights(4), opset=23),
    *(Case("LpNormalization", Input("f[n,3]", [0, 0, 0, 1, -2, 3]), p=p) for p in (1, 2)),
    Case("MeanVarianceNormalization", X),
    *(
        make_recurrent_case(op, gate_count, direction, *lengths)
        for op, gate_count in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
        for direction in ("forward", "reverse", "bidirectional")
        for lengths in ([], [LENGTHS])
    ),
    make_recurrent_case("RNN", 1, "forward", None, "f[1,n,4]", opset=7, clip=0.4),
    make_recurrent_case(
        "GRU", 3, "bidirectional", LENGTHS, "f[2,n,4]", linear_before_reset=1, clip=0.6
    ),
    make_recurrent_case(
        "LSTM", 4, "reverse", None, "f[1,n,4]", "f[1,n,4]", make_weights(1, 12), opset=7
    ),
    make_recurrent_case(
        "LSTM", 4, "forward", LENGTHS, "f[1,n,4]", "f[1,n,4]", input_forget=1, clip=0.5
    ),
    make_recurrent_case(
        "LSTM",
        4,
        "bidirectional",
        activations=["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
        activation_alpha=[0.3, 0.2, 0.8, 0.7],
        activation_beta=[0.4, 1.2],
    ),
    make_attention_case(),
    make_attention_case("b[t,w]", scale=0.3),
    make_attention_case("f[n,1,t,w]", softcap=1.5),
    make_attention_case(is_causal=1),
    make_attention_case(None, "f[n,2,p,8]", "f[n,2,p,6]", is_causal=1, outputs=3),
    make_attention_case(None, "f[n,2,p,8]", "f[n,2,p,6]", outputs=4, qk_matmul_output_mode=3),
    make_attention_case(None, None, None, Input("l[n]", [5, 6]), opset=24),
    Case("Attention", "f[n,t,12]", "f[n,w,4]", "f[n,w,5]", opset=23, q_num_heads=3, kv_num_heads=1),
    *(
        Case(
            "RotaryEmbedding",
            x,
            make_weights(100, 2),
            -make_weights(100, 2),
            "l[n,t]",
            opset=23,
            **settings,
        )
        for x in ("f[n,2,t,6]", "f[n,t,12]")
        for settings in expand_grid(interleaved=(0, 1), rotary_embedding_dim=[4], num_heads=[2])
    ),
    *(
        Case(op, "f[n,4,t]", LABELS, *class_weights, **settings)
        for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
        for class_weights in ([], [make_floats(1, 2, 3, 4)])
        for settings in expand_grid(reduction=("none", "mean"), ignore_index=[1])
    ),
    *(
        Case("Gemm", "f[3,n]", "f[4,3]", c, alpha=0.5, beta=2.0, transA=1, transB=1)
        for c in ("f[]", "f[4]", "f[n,1]", "f[1,4]", "f[n,4]")
    ),
    Case("QuantizeLinear", X, SCALE, ZERO_POINT, opset=10),
    Case(
        "QuantizeLinear", X, make_floats(0.1, 0.2, 0.01, 1), make_weights(4, dtype="int8"), opset=13
    ),
    Case(
        "QuantizeLinear",
        "f[3,5]",
        make_weights(3, 3) ** 2,
        make_weights(3, 3, dtype="int16"),
        block_size=2,
    ),
    Case("DequantizeLinear", "uint8[n,t]", SCALE, ZERO_POINT, opset=10),
    Case("DequantizeLinear", "i[n,3]", make_floats(1, 2, 3), axis=-1),
    Case("DynamicQuantizeLinear", X, outputs=3),
    Case(
        "MatMulInteger",
        "uint8[n,t,5]",
        make_weights(5, 3, dtype="uint8"),
        ZERO_POINT,
        make_weights(3, dtype="uint8"),
    ),
    Case(
        "ConvInteger",
        "uint8[n,2,h,w]",
        make_weights(3, 2, 2, 2, dtype="uint8"),
        ZERO_POINT,
        pads=[1] * 4,
    ),
    Case(
        "QLinearMatMul",
        *("uint8[n,t,5]", SCALE, ZERO_POINT),
        *(
            make_weights(5, 3, dtype="uint8"),
            make_floats(0.011, 0.007, 0.003),
            make_weights(3, dtype="uint8"),
        ),
        *(np.float32(0.053), ZERO_POINT),
    ),
    Case(
        "QLinearConv",
        *("uint8[n,2,h,w]", SCALE, ZERO_POINT),
        *(make_weights(3, 2, 2, 2, dtype="uint8"), make_floats(0.011, 0.007, 0.003), ZERO_POINT),
        *(np.float32(0.053), ZERO_POINT, np.int32([500, -900, 0])),
        auto_pad="SAME_LOWER",
    ),
]
