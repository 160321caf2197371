"""Products, convolutions, pools, normalizations and recurrent cells."""

import itertools

import numpy as np
import tensorflow as tf
from tensorflow.compiler.xla import xla_data_pb2

from tests.tf.ops.cases import (
    Constant,
    Static,
    c64,
    create_case,
    create_failing_case,
    f32,
    f64,
    floats,
    i32,
    ints,
    list_kernel_dtypes,
    longs,
    sample,
)

FLAGS = list(itertools.product((False, True), repeat=2))
PADDINGS = ("SAME", "VALID")
FLOATS = ("float16", "float32", "float64")


def create_weight(*shape, dtype="float32"):
    return Constant(sample(dtype, *shape, low=-1, high=1))


def generate_matmul_cases():
    for dtype in list_kernel_dtypes("MatMul"):
        yield create_case("MatMul", sample(dtype, 2, 3), sample(dtype, 3, 4))
    for a, b in FLAGS:
        yield create_case("MatMul", c64(3, 3), c64(3, 3), transpose_a=a, transpose_b=b)
        yield create_case("BatchMatMulV2", c64(2, 1, 3, 3), c64(4, 3, 3), adj_x=a, adj_y=b)
    yield create_case("MatMul", f32(2, 0), f32(0, 3))
    yield create_failing_case("MatMul", f32(2, 3), f32(4, 2))
    yield create_case("SparseMatMul", f32(3, 2), f32(3, 4), transpose_a=True, a_is_sparse=True)
    yield create_case("BatchMatMul", f32(2, 3, 4), f32(2, 5, 4), adj_y=True)
    yield create_case("BatchMatMulV2", f32(0, 3, 4), create_weight(4, 2))
    yield create_case(
        "BatchMatMulV3",
        sample("int8", 2, 3, 4, high=99),
        sample("int8", 4, 2, high=99),
        Tout="int32",
    )
    yield create_case("BatchMatMulV3", f32(2, 4, 3), f32(4, 2), Tout="float32", adj_x=True)
    for equation, shapes in {
        "abc,cde->abde": [(2, 3, 4), (4, 2, 3)],
        "aecd,abcd->acbe": [(2, 3, 2, 4), (2, 5, 2, 4)],
        "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 2)],
        "i,j->ij": [(2,), (0,)],
        "ab,ab->": [(2, 3), (2, 3)],
        "iij->ji": [(3, 3, 2)],
        "ii->": [(3, 3)],
        "i->ii": [(3,)],
        "a...b->b...bab": [(2, 3, 1, 2)],
        "ab,bc->caa": [(2, 3), (3, 4)],
    }.items():
        yield create_case("Einsum", tuple(f32(*shape) for shape in shapes), equation=equation)
    yield create_case("Einsum", (c64(2, 3), c64(3)), equation="ab,b->a")
    yield create_case("Einsum", (c64(2, 3),), equation="ab->b")


def generate_normalization_cases():
    for dtype in ("int32", "float16", "float32", "complex64"):
        yield create_case("BiasAdd", sample(dtype, 2, 3, 4), sample(dtype, 4))
    for shape in ((2, 3, 4), (2, 3, 4, 5), (0, 3, 2, 2, 2)):
        yield create_case("BiasAdd", f32(*shape), f32(3), data_format="NCHW")
    yield create_failing_case("BiasAdd", f32(2, 3), f32(1))
    yield create_case("BiasAddV1", f32(2, 3), f32(3))
    yield from (
        create_case("BiasAddGrad", f32(2, 3, 4, 5), data_format=name) for name in ("NHWC", "NCHW")
    )
    for op in ("Softmax", "LogSoftmax"):
        yield from (create_case(op, sample(dtype, 2, 3, 4)) for dtype in list_kernel_dtypes(op))
        yield from (create_case(op, floats([-np.inf, 1000, 999])), create_case(op, f32(0, 3)))
    yield create_case("SoftmaxCrossEntropyWithLogits", f32(3, 4), f32(3, 4, low=0))
    yield create_case("SoftmaxCrossEntropyWithLogits", f64(3, 4), f64(1, 4, low=0))
    yield create_case("SparseSoftmaxCrossEntropyWithLogits", f32(3, 4), longs([3, 0, 1]))
    yield create_failing_case("SparseSoftmaxCrossEntropyWithLogits", f32(1, 4), ints([4]))
    stored, none = (f32(3), f32(3), f32(3), f32(3, low=0.1)), (Constant(floats([])),) * 2
    for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        yield create_case(op, f32(2, 4, 5, 3), *stored, is_training=False, compared=(0, 1, 2))
        yield create_case(op, f32(2, 4, 5, 3), *stored[:2], *none, epsilon=0.01, compared=(0, 1, 2))
    for x, layout in (
        (f32(2, 3, 4, 5), "NCHW"),
        (sample("float16", 1, 2, 2, 3), "NHWC"),
        (f32(2, 2, 1, 2, 3), "NDHWC"),
        (f32(2, 3, 1, 2, 2), "NCDHW"),
    ):
        for is_training in (False, True):
            settings = {"data_format": layout, "is_training": is_training, "compared": (0, 1, 2)}
            yield create_case(
                "FusedBatchNormV3", x, *stored, exponential_avg_factor=0.25, **settings
            )
    for scaled in (False, True):
        settings = {"variance_epsilon": 0.01, "scale_after_normalization": scaled}
        yield create_case(
            "BatchNormWithGlobalNormalization",
            f32(2, 2, 2, 3),
            *stored[2:],
            *stored[:2],
            **settings,
        )
    yield create_case("LRN", f32(2, 3, 2, 13))
    yield create_case("LRN", f32(1, 2, 2, 4), depth_radius=1, bias=2, alpha=0.3, beta=0.75)


def generate_convolution_cases():
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 3, 0, 0]}
    ones, first = [1] * 4, {"data_format": "NCHW", "xla": True}
    for padding in PADDINGS:
        for strides in (ones, [1, 2, 3, 1]):
            yield create_case(
                "Conv2D",
                f32(2, 7, 8, 3),
                create_weight(3, 2, 3, 4),
                strides=strides,
                padding=padding,
            )
        both = {"strides": [1, 2, 2, 1], "padding": padding}
        dilated = {"strides": ones, "dilations": [1, 2, 3, 1], "padding": padding}
        yield create_case("Conv2D", f32(1, 7, 8, 3), Static(f32(3, 2, 3, 4)), **dilated)
        yield create_case("Conv2D", Static(f32(1, 5, 6, 4)), create_weight(3, 3, 2, 6), **both)
        yield create_case(
            "DepthwiseConv2dNative", f32(2, 7, 8, 3), create_weight(3, 2, 3, 2), **both
        )
        yield create_case(
            "DepthwiseConv2dNative", f32(1, 7, 8, 2), create_weight(2, 2, 2, 1), **dilated, xla=True
        )
        settings = {"strides": [1, 2, 1, 2, 1], "padding": padding}
        yield create_case("Conv3D", f32(2, 5, 4, 6, 2), create_weight(3, 2, 2, 2, 3), **settings)
        y = f32(2, 3, 4, 3, 3) if padding == "SAME" else f32(2, 2, 3, 3, 3)
        yield create_case(
            "Conv3DBackpropInputV2", [2, 5, 4, 6, 2], create_weight(3, 2, 2, 2, 3), y, **settings
        )
        for height in (7, 8):
            y = f32(2, 4, 3, 4) if padding == "SAME" else f32(2, 3, 3, 4)
            shape = Static(ints([2, height, 6, 3]))
            yield create_case("Conv2DBackpropInput", shape, create_weight(3, 2, 3, 4), y, **both)
        yield (
            first_form := create_case(
                "Conv2DBackpropInput", [8, 6], w := create_weight(3, 2, 3, 4), y, **both
            )
        )
        yield create_case(
            "Conv2DBackpropInputV2", f32(2, 8, 6, 3), w, y, **both, same_as=first_form
        )
        yield create_case(
            "DepthwiseConv2dNativeBackpropInput", [2, 8, 6, 2], create_weight(3, 2, 2, 2), y, **both
        )
        yield create_case(
            "Conv2DBackpropInput", [2, 8, 6, 6], create_weight(3, 2, 3, 4), y, **both, xla=True
        )
    plain = {"strides": ones, "padding": "SAME"}
    for dtype in ("int32", "float16", "float64"):
        yield create_case(
            "Conv2D",
            sample(dtype, 1, 4, 4, 2, low=-1, high=2),
            create_weight(2, 2, 2, 3, dtype=dtype),
            **plain,
        )
    yield create_case("Conv2D", f32(0, 4, 4, 2), create_weight(2, 2, 2, 3), **plain, xla=True)
    yield create_failing_case("Conv2D", f32(1, 4, 4, 3), create_weight(2, 2, 2, 3), **plain)
    yield create_failing_case(
        "Conv2D", f32(1, 2, 2, 1), create_weight(5, 5, 1, 1), strides=ones, padding="VALID"
    )
    yield create_case(
        "Conv2D", f32(1, 4, 4, 2), create_weight(2, 2, 2, 3), strides=ones, **explicit
    )
    yield create_case(
        "DepthwiseConv2dNative",
        f32(1, 4, 4, 2),
        create_weight(2, 2, 2, 3),
        strides=ones,
        **explicit,
    )
    yield create_case(
        "Conv2DBackpropInput",
        [1, 4, 4, 2],
        create_weight(2, 2, 2, 3),
        f32(1, 6, 6, 3),
        strides=ones,
        **explicit,
    )
    yield create_case(
        "Conv2DBackpropInput",
        [1, 6, 5, 2],
        create_weight(1, 1, 2, 3),
        f32(1, 2, 2, 3),
        strides=[1, 3, 3, 1],
        padding="SAME",
    )
    yield create_case(
        "Conv2DBackpropInput",
        [1, 6, 5, 2],
        create_weight(2, 3, 2, 3),
        f32(1, 6, 5, 3),
        dilations=[1, 3, 2, 1],
        **plain,
        xla=True,
    )
    yield create_failing_case(
        "Conv2DBackpropInput", [1, 9, 4, 2], create_weight(2, 2, 2, 3), f32(1, 4, 4, 3), **plain
    )
    settings = {"strides": [1, 1, 2, 2], "padding": "SAME", **first}
    yield create_case("Conv2D", f32(2, 3, 5, 6), create_weight(3, 2, 3, 4), **settings)
    yield create_case(
        "DepthwiseConv2dNative", f32(2, 3, 5, 6), create_weight(3, 2, 3, 2), **settings
    )
    yield create_case(
        "Conv2DBackpropInput", [2, 3, 5, 6], create_weight(3, 2, 3, 4), f32(2, 4, 3, 3), **settings
    )
    settings = {"strides": [1] * 5, "dilations": [1, 1, 2, 1, 2], "padding": "SAME", "xla": True}
    yield create_case(
        "Conv3D", f32(1, 2, 4, 3, 5), create_weight(2, 2, 2, 2, 3), data_format="NCDHW", **settings
    )
    yield create_case("Conv", f32(2, 3, 4, 5, 2), create_weight(2, 2, 2, 3), batch_dims=2, **plain)
    grouped = Static(f32(2, 4, 5, 4)), create_weight(2, 2, 2, 6)
    yield create_case(
        "Conv", *grouped, groups=2, **plain, same_as=create_case("Conv2D", *grouped, **plain)
    )
    yield create_case(
        "Conv",
        f32(1, 3, 4, 5, 2),
        create_weight(2, 2, 2, 2, 3),
        strides=[1, 1, 2, 1, 1],
        padding="VALID",
    )
    amounts = [[0, 0], [1, 2], [2, 0], [0, 0]]
    yield create_case(
        "FusedPadConv2D",
        f32(1, 4, 4, 2),
        amounts,
        create_weight(2, 2, 2, 3),
        mode="REFLECT",
        **plain,
    )
    yield create_case(
        "FusedResizeAndPadConv2D",
        f32(1, 3, 4, 2),
        [6, 5],
        amounts,
        create_weight(2, 2, 2, 3),
        mode="SYMMETRIC",
        resize_align_corners=True,
        **plain,
    )


def generate_pooling_cases():
    for padding in PADDINGS:
        flat = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": padding}
        deep = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 3, 1], "padding": padding}
        for op in ("MaxPool", "AvgPool"):
            yield from (create_case(op, sample(dtype, 2, 6, 7, 3), **flat) for dtype in FLOATS)
            yield create_case(op, f32(0, 6, 7, 3), **flat)
            yield create_case(f"{op}3D", f32(2, 3, 6, 7, 2), **deep)
        yield create_case("MaxPool", i32(1, 6, 7, 2, high=0), **flat)
        yield create_case(
            "MaxPoolV2", f32(1, 6, 7, 2), flat["ksize"], flat["strides"], padding=padding
        )
        for included in (False, True):
            x = np.round(f32(2, 6, 7, 3, high=0))
            yield create_case("MaxPoolWithArgmax", x, **flat, include_batch_in_index=included)
        sliding = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1], "padding": padding}
        yield create_case("ExtractImagePatches", f32(2, 6, 7, 3), ksizes=[1, 2, 3, 1], **sliding)
        yield create_case(
            "ExtractVolumePatches",
            i32(1, 3, 6, 7, 2),
            ksizes=deep["ksize"],
            strides=deep["strides"],
            padding=padding,
        )
        for dtype in ("float32", "int32"):
            yield create_case(
                "Dilation2D", sample(dtype, 2, 6, 7, 3), Static(sample(dtype, 2, 3, 3)), **sliding
            )
    for op in ("MaxPool", "AvgPool"):
        settings = {"padding": "SAME", "xla": True}
        yield create_case(
            op,
            f32(2, 3, 5, 6),
            ksize=[1, 1, 2, 3],
            strides=[1, 1, 2, 2],
            data_format="NCHW",
            **settings,
        )
        yield create_case(
            f"{op}3D",
            f32(1, 2, 3, 4, 5),
            ksize=[1, 1, 2, 3, 2],
            strides=[1, 1, 2, 2, 1],
            data_format="NCDHW",
            **settings,
        )
    yield create_case(
        "MaxPool", f32(1, 2, 2, 6), ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID"
    )
    yield create_case(
        "MaxPool",
        f32(1, 5, 5, 2, high=0),
        ksize=[1, 3, 3, 1],
        strides=[1, 2, 2, 1],
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0],
    )


def generate_gradient_cases():
    for padding in PADDINGS:
        pool = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": padding}
        x = f32(2, 6, 7, 3)
        y = tf.raw_ops.MaxPool(input=x, **pool).numpy()
        yield create_case("MaxPoolGrad", x, y, f32(*y.shape), **pool)
        yield create_case("AvgPoolGrad", list(x.shape), f32(*y.shape), **pool)
    for is_training in (False, True):
        x = f32(2, 4, 5, 3)
        statistics = x.mean((0, 1, 2)), x.var((0, 1, 2)), Constant(floats([]))
        settings = {"is_training": is_training, "compared": (0, 1, 2)}
        yield create_case("FusedBatchNormGradV3", f32(*x.shape), x, f32(3), *statistics, **settings)


def generate_recurrent_cases():
    cell = create_weight(7, 16), f32(4), f32(4), f32(4), f32(16)
    for settings in ({}, {"use_peephole": True, "cell_clip": 0.5}, {"cell_clip": -1}):
        yield create_case(
            "LSTMBlockCell", f32(2, 3), f32(2, 4), f32(2, 4), *cell, forget_bias=0.5, **settings
        )
        for op in ("BlockLSTM", "BlockLSTMV2"):
            yield create_case(op, longs(5), f32(5, 2, 3), f32(2, 4), f32(2, 4), *cell, **settings)
    yield create_case(
        "BlockLSTM", longs(3), f32(5, 2, 3), f32(2, 4), f32(2, 4), *cell, compared=(1, 6)
    )
    yield create_case(
        "GRUBlockCell",
        f32(2, 3),
        f32(2, 4),
        create_weight(7, 8),
        create_weight(7, 4),
        f32(8),
        f32(4),
    )


def generate_ctc_cases():
    for merge in (False, True):
        yield create_case("CTCGreedyDecoder", f32(9, 3, 3), ints([9, 0, 5]), merge_repeated=merge)
    yield create_case(
        "CTCGreedyDecoder", f64(6, 2, 3), ints([6, 4]), merge_repeated=True, blank_index=0
    )
    yield create_failing_case("CTCGreedyDecoder", f32(2, 1, 3), ints([3]))
    label_indices = Static(longs([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0], [2, 1]]))
    labels = label_indices, ints([1, 1, 0, 2, 2, 2])
    for collapse, merge in FLAGS:
        settings = {"preprocess_collapse_repeated": collapse, "ctc_merge_repeated": merge}
        yield create_case("CTCLoss", f32(7, 3, 4), *labels, ints([7, 3, 2]), **settings)
    yield create_case(
        "CTCLoss",
        f64(4, 3, 4),
        *labels,
        ints([2, 0, 4]),
        ignore_longer_outputs_than_inputs=True,
        tolerance=1e-7,
    )
    yield create_failing_case("CTCLoss", f32(4, 3, 4), *labels, ints([2, 4, 4]))


def generate_xla_cases():
    numbers = xla_data_pb2.DotDimensionNumbers(
        lhs_contracting_dimensions=[0],
        rhs_contracting_dimensions=[2],
        lhs_batch_dimensions=[2],
        rhs_batch_dimensions=[1],
    )
    settings = {
        "dimension_numbers": numbers.SerializeToString(),
        "precision_config": "",
        "xla": True,
    }
    yield create_case("XlaDot", f32(4, 3, 2), f32(5, 2, 4), **settings)
    small = sample("int8", 4, 3, 2, high=99), sample("int8", 5, 2, 4, high=99)
    yield create_case("XlaDotV2", *small, preferred_element_type="int32", **settings)
    numbers = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=0,
        input_feature_dimension=3,
        input_spatial_dimensions=[1, 2],
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=3,
        kernel_spatial_dimensions=[0, 1],
        output_batch_dimension=1,
        output_feature_dimension=2,
        output_spatial_dimensions=[3, 0],
    )
    settings["dimension_numbers"] = numbers.SerializeToString()
    yield create_case(
        "XlaConv",
        f32(2, 5, 6, 4),
        create_weight(2, 3, 2, 6),
        [2, 1],
        [[1, 0], [2, 2]],
        [1, 1],
        [1, 2],
        2,
        **settings,
    )
    sliding = [1, 2], [[-1, 2], [0, 1]], [2, 3], [1, 1], 1
    yield create_case(
        "XlaConvV2",
        sample("int8", 2, 4, 3, 2, high=99),
        create_weight(2, 3, 2, 4, dtype="int8"),
        *sliding,
        preferred_element_type="int32",
        **settings,
    )
    yield create_case(
        "XlaConvV2",
        f32(4, 4, 3, 2),
        create_weight(2, 3, 2, 6),
        *sliding,
        preferred_element_type="float32",
        batch_group_count=2,
        **settings,
    )
    yield create_case("XlaEinsum", f32(2, 3), f32(3, 4), equation="ab,bc->ca", xla=True)
    yield create_case("XlaPad", f32(3, 4), f32(), [1, -1], [0, 2], [2, 1], xla=True)
    yield create_case("XlaDynamicSlice", f32(4, 5), Static(ints([-1, 4])), [2, 3], xla=True)
    yield create_case("XlaDynamicUpdateSlice", f32(4, 5), f32(2, 2), Static(ints([1, 4])), xla=True)
    yield create_case("XlaSort", f32(2, 6), xla=True)
    yield create_case("XlaSharding", f32(2), xla=True)


CASES = [
    *generate_matmul_cases(),
    *generate_normalization_cases(),
    *generate_convolution_cases(),
    *generate_pooling_cases(),
    *generate_gradient_cases(),
    *generate_recurrent_cases(),
    *generate_ctc_cases(),
    *generate_xla_cases(),
]
