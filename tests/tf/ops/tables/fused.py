"""Grappler's fused operators."""

from tests.tf.ops.cases import Constant, create_case, f32
from tests.tf.ops.tables.layers import create_weight

ACTIVATIONS = ((), ("Relu",), ("Relu6",), ("Elu",), ("LeakyRelu",))


def create_statistics(channels):
    return *(create_weight(channels) for _ in range(3)), Constant(f32(channels, low=0.1))


def create_fused_case(op, x, y, operands, *steps, **attributes):
    """`_FusedConv2D` alone takes a second list of operands, and needs the length of the first."""
    if op == "_FusedConv2D":
        return create_case(
            op, x, y, operands, (), num_args=len(operands), fused_ops=steps, **attributes
        )
    return create_case(op, x, y, operands, fused_ops=steps, **attributes)


def generate_product_cases():
    x, sliding = f32(2, 5, 6, 3), {"strides": [1, 2, 2, 1], "padding": "SAME"}
    for last in ACTIVATIONS:
        conv = "_FusedConv2D", x, create_weight(3, 2, 3, 4)
        yield create_fused_case(
            *conv, (create_weight(4),), "BiasAdd", *last, leakyrelu_alpha=0.3, **sliding
        )
        yield create_fused_case(
            *conv, create_statistics(4), "FusedBatchNorm", *last, epsilon=0.1, **sliding
        )
        yield create_fused_case(
            "_FusedMatMul",
            f32(2, 3),
            create_weight(4, 3),
            (create_weight(4),),
            "BiasAdd",
            *last,
            transpose_b=True,
        )
    yield create_fused_case(
        *conv, (create_weight(4), f32(2, 3, 3, 4)), "BiasAdd", "Add", "Relu", **sliding
    )
    yield create_fused_case(*conv, (create_weight(4),), "BiasAdd", "_FusedHardSwish", **sliding)
    for last in ("Tanh", "Sigmoid", "GeluApproximate", "GeluExact"):
        yield create_fused_case(
            "_FusedMatMul", f32(2, 3), create_weight(3, 4), (create_weight(4),), "BiasAdd", last
        )
    yield create_fused_case(
        "_FusedDepthwiseConv2dNative",
        x,
        create_weight(3, 2, 3, 2),
        (create_weight(6),),
        "BiasAdd",
        "Relu6",
        **sliding,
    )
    deep = {"strides": [1, 1, 2, 1, 1], "padding": "VALID"}
    yield create_fused_case(
        "_FusedConv3D",
        f32(1, 3, 4, 5, 2),
        create_weight(2, 2, 2, 2, 3),
        (create_weight(3),),
        "BiasAdd",
        "Elu",
        **deep,
    )
    scaled = (Constant(f32()), f32(2, 1, 3, 5)), "Mul", "Add"
    yield create_fused_case(
        "_MklFusedBatchMatMulV2", f32(2, 2, 3, 4), f32(2, 2, 5, 4), *scaled, adj_y=True
    )


def generate_other_cases():
    settings = {"is_training": False, "activation_mode": "Relu", "compared": (0,)}
    yield create_case("_FusedBatchNormEx", f32(2, 4, 5, 3), *create_statistics(3), (), **settings)
    yield create_case(
        "_MklLayerNorm", f32(2, 3, 8), create_weight(8), create_weight(8), epsilon=0.01
    )
    norm = "_MklFusedInstanceNorm", f32(2, 3, 4, 3), create_weight(3), create_weight(3)
    yield create_case(*norm, reduction_axes=[1, 2], fused_ops=["LeakyRelu"])
    yield create_case(*norm, reduction_axes=[2, 3])
    yield from (create_case(op, f32(2, 9)) for op in ("_MklSwish", "_MklFusedMish"))
    yield create_case("_UnaryOpsComposition", f32(2, 9), op_names=["Sin", "Abs", "Sqrt", "Elu"])


CASES = [*generate_product_cases(), *generate_other_cases()]
