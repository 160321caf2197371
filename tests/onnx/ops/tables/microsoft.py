"""ONNX Runtime's `com.microsoft` operators."""

import numpy as np

from tests.onnx.cases import Case, Input, expand_grid, make_floats, make_weights

X = "f[n,t,8]"
SCALE, SHIFT = make_weights(8) + 1, -make_weights(8)
MASKS = (
    Input("i[n]", [3, 2]),
    Input("i[n,t]", [1, 1, 0, 1]),
    Input("i[n,t]", [0]),
    Input("i[n,t,t]", [1, 0, 1, 1]),
)
PAST = "f[n,2,p,4]"
IMAGE = "f[n,3,h,w]"
CODES = "uint8[n,3,h,w]", np.float32(0.0213), np.uint8(40)
COLUMNS = (
    make_weights(3, 8, dtype="uint8"),
    make_floats(0.003, 0.002, 0.001),
    make_weights(3, dtype="uint8"),
)
RESULT = np.float32(0.0171), np.uint8(100)
TABLES = np.cos(make_weights(120, 8) * 9), np.sin(make_weights(120, 8) * 9)


def make_case(op, *operands, **attributes):
    return Case(f"com.microsoft.{op}", *operands, **attributes)


def make_attention_case(*optional_inputs, **attributes):
    return make_case(
        "Attention",
        X,
        make_weights(8, 24),
        make_weights(24),
        *optional_inputs,
        num_heads=2,
        **attributes,
    )


def make_n_bits_case(bits, zeros=None, blocks=None, bias=None, depth=40):
    packed, scales = make_weights(5, 3, 2 * bits, dtype="uint8"), make_weights(15) / 2**bits
    operands = f"f[n,t,{depth}]", packed, scales, zeros, blocks, bias
    return make_case("MatMulNBits", *operands, K=depth, N=5, bits=bits, block_size=16)


def make_softmax_case(version):
    softmax = make_case("QLinearSoftmax", *CODES, np.float32(1 / 256), np.uint8(0), axis=2)
    softmax.attributes["opset"] = version
    return softmax


def make_group_query_case(*operands, lengths, total, tables=(), **attributes):
    counts = Input("i[n]", lengths), Input("i[]", total)
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return make_case(
        "GroupQueryAttention", *operands, *counts, *tables, outputs=3, **heads, **attributes
    )


PROMPT = "f[n,t,64]", "f[n,t,32]", "f[n,t,32]", None, None
TOKEN = "f[n,1,64]", "f[n,1,32]", "f[n,1,32]", "f[n,2,p,16]", "f[n,2,p,16]"
PREFILL_LENGTHS = {"lengths": lambda t, **_: t - 1, "total": lambda t, **_: t}
DECODE_LENGTHS = {"lengths": lambda p, **_: [p, p - 1], "total": lambda p, **_: p + 1}

CASES = [
    make_case("Gelu", X),
    make_case("FastGelu", X),
    make_case("FastGelu", X, SHIFT),
    make_case("BiasGelu", X, SHIFT),
    make_case("QuickGelu", X),
    make_case("QuickGelu", X, alpha=1.0),
    make_case("SkipLayerNormalization", X, X, SCALE),
    make_case(
        "SkipLayerNormalization", X, "f[1,t,8]", SCALE, SHIFT, SHIFT, outputs=["y", "", "", "s"]
    ),
    make_case("SkipLayerNormalization", X, "f[t,8]", SCALE, SHIFT, outputs=4, epsilon=0.1),
    make_case("SkipSimplifiedLayerNormalization", X, X, SCALE, SHIFT, outputs=["y", "", "", "s"]),
    make_case("SkipSimplifiedLayerNormalization", X, X, SCALE, outputs=4),
    Case("SimplifiedLayerNormalization", X, SCALE, outputs=2),
    *(
        make_case(
            "EmbedLayerNormalization",
            *(
                "i[n,t]",
                segments,
                make_weights(100, 8),
                make_weights(101, 8),
                segments and make_weights(2, 8),
            ),
            *(SCALE, SHIFT, *optional_inputs),
            outputs=3,
        )
        for segments in (None, Input("i[n,t]", [0, 1]))
        for optional_inputs in ([], [Input("i[n,t]", [1, 1, 0]), "i[n,t]"])
    ),
    make_case("FusedMatMul", "f[n,8,t]", "f[w,8]", transA=1, transB=1, alpha=0.5),
    make_case("FusedMatMul", "f[t,n,8]", "f[w,n,8]", transBatchA=1, transBatchB=1, transB=1),
    make_case("FusedMatMul", "f[8,n,2,t]", "f[n,2,8,w]", transBatchA=1, transA=1),
    *(make_n_bits_case(bits) for bits in (2, 4, 8)),
    *(
        make_n_bits_case(bits, make_weights(5 * -(-3 * bits // 8), dtype="uint8"))
        for bits in (2, 4, 8)
    ),
    make_n_bits_case(4, make_weights(15) + 8, bias=make_weights(5)),
    make_n_bits_case(4, make_weights(15) + 8, np.arange(48, dtype=np.int32) % 3, depth=48),
    make_case(
        "DynamicQuantizeMatMul",
        X,
        make_weights(8, 3, dtype="uint8"),
        make_floats(0.01),
        np.uint8([9]),
    ),
    make_case(
        "MatMulIntegerToFloat",
        *(
            "uint8[n,8]",
            make_weights(8, 3, dtype="uint8"),
            make_floats(0.1),
            make_floats(0.01, 0.02, 0.03),
        ),
        *(np.uint8([9]), make_weights(3, dtype="uint8"), make_weights(3)),
    ),
    make_case(
        "FusedConv", IMAGE, make_weights(3, 3, 1, 1), make_weights(3), IMAGE, activation="Relu"
    ),
    make_case(
        "FusedConv",
        IMAGE,
        make_weights(2, 3, 2, 2),
        activation="Clip",
        activation_params=[0.0, 0.5],
    ),
    make_case(
        "FusedGemm", "f[n,8]", make_weights(8, 3), activation="LeakyRelu", activation_alpha=0.2
    ),
    *(
        make_case(op, *CODES, "uint8[w]", *CODES[1:], *RESULT)
        for op in ("QLinearAdd", "QLinearMul")
    ),
    make_case("QLinearSigmoid", *CODES, np.float32(0.0041), np.uint8(3)),
    make_case("QLinearLeakyRelu", *CODES, *RESULT, alpha=0.3),
    *(make_softmax_case(version) for version in (11, 13)),
    make_case("QLinearGlobalAveragePool", *CODES, *RESULT, channels_last=1),
    make_case("QLinearAveragePool", *CODES, *RESULT, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    make_case("QLinearConcat", *RESULT, *CODES, CODES[0], *RESULT, axis=1),
    *(
        make_case(
            "QGemm", "uint8[n,8]", *CODES[1:], *COLUMNS, np.int32([7, -900, 0]), *result, transB=1
        )
        for result in ((), RESULT)
    ),
    make_attention_case(),
    *(make_attention_case(mask, unidirectional=causal) for mask in MASKS for causal in (0, 1)),
    make_attention_case(MASKS[1], None, "f[1,2,t,t]", scale=0.2, mask_filter_value=-2.0),
    make_attention_case(None, "f[2,n,2,p,4]", outputs=2, unidirectional=1),
    make_case(
        "Attention",
        "f[2,t,8]",
        make_weights(8, 24),
        make_weights(24),
        np.int32([3, 2, 1, 0]),
        num_heads=2,
    ),
    make_case(
        "Attention",
        X,
        make_weights(8, 14),
        make_weights(14),
        num_heads=2,
        qkv_hidden_sizes=[4, 4, 6],
    ),
    make_case("MultiHeadAttention", X, "f[n,w,8]", "f[n,w,6]", make_weights(22), num_heads=2),
    make_case(
        "MultiHeadAttention",
        make_weights(2, 3, 2, 3, 4),
        num_heads=2,
        equivalent=make_case(
            "MultiHeadAttention",
            *np.moveaxis(make_weights(2, 3, 2, 3, 4), 3, 0).reshape(3, 2, 3, 8),
            num_heads=2,
        ),
    ),
    make_case("MultiHeadAttention", X, PAST, PAST, make_weights(24), num_heads=2),
    *(
        make_case(
            "MultiHeadAttention", X, X, X, None, mask, "f[n,2,t,t]", num_heads=2, unidirectional=u
        )
        for mask in MASKS
        for u in (0, 1)
    ),
    *(
        make_case(
            "MultiHeadAttention", X, X, X, make_weights(24), None, None, PAST, PAST, **settings
        )
        for settings in expand_grid(num_heads=[2], outputs=[3], unidirectional=(0, 1))
    ),
    *(
        make_case("RotaryEmbedding", x, positions, *TABLES, interleaved=interleaved)
        for x, positions in (("f[n,t,32]", "l[n,t]"), ("f[n,3,t,16]", "l[1]"))
        for interleaved in (0, 1)
    ),
    make_case(
        "RotaryEmbedding", "f[n,t,40]", "l[n,t]", *TABLES, num_heads=2, rotary_embedding_dim=16
    ),
    make_group_query_case(*PROMPT, **PREFILL_LENGTHS),
    make_group_query_case(*PROMPT, **PREFILL_LENGTHS, local_window_size=2, softcap=2.0, scale=0.4),
    make_group_query_case(
        "f[n,t,128]", None, None, None, None, **PREFILL_LENGTHS, tables=TABLES, do_rotary=1
    ),
    make_group_query_case(*TOKEN, **DECODE_LENGTHS),
    make_group_query_case(
        *TOKEN,
        **DECODE_LENGTHS,
        tables=TABLES,
        do_rotary=1,
        rotary_interleaved=1,
        local_window_size=2,
    ),
]
