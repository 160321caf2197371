"""NaN, infinity, and windows that are larger than their input, against live TensorFlow."""

import numpy as np
import pytest

import bridge
from bridge import ops
from tests.tf.ops.cases import (
    BACKENDS,
    Constant,
    Graph,
    create_case,
    create_failing_case,
    f32,
    floats,
    i32,
    ints,
    longs,
)
from tests.tf.ops.test_differential import check_case

NAN, INF = np.nan, np.inf
ROWS = floats([[NAN, 1], [1, NAN], [NAN, NAN], [-INF, -INF], [-INF, NAN], [INF, NAN], [NAN, INF]])
IMAGE = np.repeat(ROWS.reshape(1, 1, -1, 1), 3, 3)
PAIRS = {"strides": [1, 1, 2, 1], "padding": "VALID"}
BOXES = floats([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3], [4, 4, NAN, 5]])


def create_image(value):
    image = f32(2, 4, 5, 3)
    image[0, 2, 2, 1] = image[1, 0, 4, 0] = value
    return image


def list_non_finite_cases():
    for dtype in ("float16", "float32", "float64"):
        yield create_case("MaxPool", IMAGE.astype(dtype), ksize=[1, 1, 2, 1], **PAIRS)
    yield create_case(
        "MaxPool", create_image(NAN), ksize=[1, 3, 3, 1], strides=[1] * 4, padding="SAME"
    )
    yield create_case("MaxPool", IMAGE, ksize=[1] * 4, strides=[1] * 4, padding="VALID")
    yield create_case("MaxPoolWithArgmax", IMAGE, ksize=[1, 1, 2, 1], **PAIRS)
    yield create_case(
        "MaxPoolWithArgmax", IMAGE, ksize=[1, 1, 3, 1], strides=[1] * 4, padding="SAME"
    )
    yield create_case("Dilation2D", IMAGE, Constant(f32(1, 2, 3)), rates=[1] * 4, **PAIRS)
    for op in ("ArgMax", "ArgMin"):
        yield create_case(op, ROWS, 1)
        yield create_case(op, -ROWS, 1)
    for op in ("TensorScatterMax", "TensorScatterMin"):
        yield create_case(op, floats([NAN, 1]), Constant(ints([[0], [1]])), floats([2, NAN]))
    for op in ("LowerBound", "UpperBound"):
        yield create_case(op, np.arange(100, dtype="f4")[None], floats([[NAN, 3]]))
    for value in (NAN, INF):
        for grid in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            for size in ([8, 10], [4, 5], [4, 3], [7, 9]):
                yield create_case("ResizeBilinear", create_image(value), size, **grid)
        for antialias in (False, True):
            settings = {"kernel_type": "triangle", "antialias": antialias}
            transform = floats([0.5, 2]), floats([0, 1.5])
            yield create_case(
                "ScaleAndTranslate", create_image(value), [2, 10], *transform, **settings
            )
        boxes = floats([[0, 0, 1, 1], [0, 0.5, 1, 1.5]])
        yield create_case("CropAndResize", create_image(value), boxes, ints([0, 1]), [4, 9])
    yield create_failing_case("CropAndResize", f32(1, 4, 4, 1), BOXES, ints([0] * 4), [2, 2])
    yield create_case("NonMaxSuppressionV3", BOXES, floats([NAN, 0.8, 0.7, 0.1]), 4, 0.5, 0.2)
    statistics = [f32(2, low=1) for _ in range(4)]
    yield create_case(
        "FusedBatchNormV3", f32(0, 2, 2, 2), *statistics, is_training=False, compared=[1, 2]
    )
    yield create_failing_case("HistogramFixedWidth", floats([NAN, 0.2]), [0.0, 1.0], 2)


@pytest.mark.parametrize("edge_case", list(list_non_finite_cases()), ids=lambda c: c.op)
def test_non_finite_input_matches_tensorflow(edge_case, tmp_path):
    check_case(edge_case, tmp_path / "graph.pb")


@pytest.mark.parametrize(
    "edge_case",
    [
        create_case("TopKV2", ROWS, 1),
        create_case("NthElement", ROWS, 1),
        create_case(
            "MaxPool", ROWS[None, None], ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"
        ),
        create_case("Cholesky", floats([[1, NAN], [NAN, 1]])),
        create_case("LRN", create_image(INF)),
        create_case("RGBToHSV", create_image(NAN)),
        create_case("AdjustHue", create_image(NAN), 0.1),
        create_case("RFFT", ROWS, [2]),
        create_case("FFT", ROWS.astype("complex64")),
        create_case("NonMaxSuppressionV3", BOXES, floats([0.9, 0.8, 0.7, 0.6]), 4, 0.5, 0.2),
    ],
    ids=lambda c: c.op,
)
def test_non_finite_input_is_rejected_even_without_checks(edge_case, tmp_path):
    import onnxruntime

    graph = Graph(edge_case).write(tmp_path / "graph.pb")
    module = graph.load()
    with pytest.raises(bridge.BridgeError, match="NaN"):
        graph.run(module)
    if "complex" not in str(module.outputs):
        bridge.save(module, tmp_path / "model.onnx", checks=False)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        with pytest.raises(Exception, match="NaN"):
            session.run(None, graph.inputs)


@pytest.mark.parametrize(
    "edge_case",
    [
        create_failing_case("TensorScatterAdd", f32(4, 0), Constant(ints([[1]])), f32(1, 0)),
        create_failing_case("GatherNd", f32(4, 0), Constant(ints([[1]]))),
        create_failing_case("MirrorPad", f32(0, 3), [[0, 0], [1, 1]], mode="REFLECT"),
        create_failing_case("ResizeBilinear", f32(1, 2, 2, 0), [3, 3]),
        create_failing_case("TruncateMod", ints([5, 6]), ints([0, 1])),
        create_failing_case("MatrixBandPart", f32(2, 2), ints(3), ints(0)),
        create_failing_case("OneHot", ints([0]), ints(-1), 1.0, 0.0),
        create_failing_case("Range", floats(0), floats(INF), floats(1)),
        create_failing_case(
            "SparseReduceSum", longs([[7, 0]]), floats([1]), Constant(longs([2, 2])), [1]
        ),
        create_failing_case(
            "SparseSplit",
            Constant(longs(0)),
            longs([[7]]),
            floats([1]),
            Constant(longs([2])),
            num_split=2,
        ),
    ],
    ids=lambda c: c.op,
)
def test_invalid_data_is_rejected_as_in_tensorflow(edge_case, tmp_path):
    check_case(edge_case, tmp_path / "graph.pb")


def test_resize_of_integer_images_has_no_branch(tmp_path):
    graph = Graph(create_case("ResizeBilinear", i32(1, 2, 2, 1), [3, 3])).write(
        tmp_path / "graph.pb"
    )
    assert not any(isinstance(node.op, ops.If) for node in graph.load().graph.nodes)


def list_window_cases(height, window, stride, padding):
    x, settings = f32(1, height, 3, 2), {"strides": [1, stride, stride, 1], "padding": padding}
    volume = {"strides": [1, stride, 1, 1, 1], "padding": padding}
    ksize = [1, window, 1, 1]
    yield create_case("AvgPool", x, ksize=ksize, **settings)
    yield create_case("MaxPool", x, ksize=ksize, **settings)
    yield create_case("Conv2D", x, Constant(f32(window, 1, 2, 3)), **settings)
    yield create_case("DepthwiseConv2dNative", x, Constant(f32(window, 1, 2, 2)), **settings)
    yield create_case("Conv3D", x[:, :, None], Constant(f32(window, 1, 1, 2, 3)), **volume)
    yield create_case("AvgPool3D", x[:, :, None], ksize=[*ksize, 1], **volume)
    yield create_case("ExtractImagePatches", x, ksizes=ksize, rates=[1] * 4, **settings)
    yield create_case("Dilation2D", x, Constant(f32(window, 1, 2)), rates=[1] * 4, **settings)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("height", "window", "stride", "padding", "row_count"),
    [
        (6, 7, 2, "VALID", 0),
        (4, 7, 2, "VALID", 0),
        (3, 7, 2, "VALID", None),
        (2, 3, 1, "VALID", 0),
        (1, 3, 1, "VALID", None),
        (0, 3, 2, "VALID", 0),
        (0, 3, 2, "SAME", 0),
    ],
)
@pytest.mark.parametrize("op", [c.op for c in list_window_cases(1, 1, 1, "VALID")])
def test_window_larger_than_input(
    tmp_path, op, backend, height, window, stride, padding, row_count
):
    """With oneDNN, TensorFlow has the expected shape only for some of the operators."""
    (window_case,) = (c for c in list_window_cases(height, window, stride, padding) if c.op == op)
    graph = Graph(window_case).write(tmp_path / "graph.pb")
    if row_count is None:
        with pytest.raises(bridge.BridgeError, match="smaller than the window"):
            graph.run(graph.load(), backend)
        return
    for static in (False, True):
        (actual,) = graph.run(graph.load(static=static), backend)
        assert actual.shape[:2] == (1, row_count), window_case
    if window_case.op.startswith(("Avg", "Extract", "Dilation")):
        assert actual.shape == graph.run_tensorflow()[0].shape
