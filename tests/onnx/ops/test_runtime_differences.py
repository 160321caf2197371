"""Where ONNX Runtime departs from the specification, its result is matched or the node rejected."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.onnx.cases import Case, Input, expand_grid, make_floats, make_weights
from tests.onnx.harness import (
    assert_matches_onnxruntime,
    convert_model,
    load,
    make_oracle,
    parse_model,
    run,
)

RUNTIME_ERRORS = (Fail, InvalidArgument, RuntimeException)
IMAGE, SIGNAL = "f[1,2,h,w]", "f[1,1,h]"


def make_ints(*values):
    return np.array(values, np.int64)


def make_resize(x, scales=None, sizes=None, *, coordinates="half_pixel", roi=None, **attributes):
    attributes["coordinate_transformation_mode"] = coordinates
    return Case("Resize", x, roi, scales, sizes, **attributes)


def make_n_bits(bits, block_size, *, zeros=None, groups=None, scales=None, dtype="f", **attributes):
    depth = block_size + 8
    packed = make_weights(5, 2, block_size * bits // 8, dtype="uint8")
    scales = scales or make_weights(5, 2, dtype={"f": "float32", "h": "float16"}[dtype]) / 8
    operands = (f"{dtype}[n,{depth}]", packed, scales, zeros, groups)
    attributes |= {"K": depth, "N": 5, "bits": bits, "block_size": block_size}
    return Case("com.microsoft.MatMulNBits", *operands, **attributes)


UNCHANGED_AND_CHANGED = [{"h": 4, "w": 4}, {"h": 4, "w": 10}, {"h": 3, "w": 1}]
SCALES = make_floats(1, 1, 1.2, 1.2)
MATCHING_CASES = [
    *(
        (make_resize(x, scales, mode=mode, coordinates="asymmetric"), UNCHANGED_AND_CHANGED)
        for x, scales in [(IMAGE, SCALES), ("f[1,2,4,4]", SCALES), (IMAGE, Input("f[4]", SCALES))]
        for mode in ("nearest", "linear", "cubic")
    ),
    (make_resize(IMAGE, make_floats(1, 1, 1.25, 1.25), mode="linear"), UNCHANGED_AND_CHANGED),
    (make_resize(IMAGE, SCALES, mode="cubic", antialias=1), UNCHANGED_AND_CHANGED[:2]),
    (Case("Upsample", IMAGE, SCALES, opset=9), UNCHANGED_AND_CHANGED),
    (Case("Resize", IMAGE, SCALES, opset=10), UNCHANGED_AND_CHANGED),
    (
        make_resize(
            IMAGE,
            sizes=make_ints(1, 2, 4, 4),
            coordinates="tf_crop_and_resize",
            roi=make_floats(0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7),
            mode="linear",
        ),
        UNCHANGED_AND_CHANGED,
    ),
    # Coordinates that float32 rounds to just beside a tie.
    (make_resize("f[h]", sizes=make_ints(6), nearest_mode="round_prefer_ceil"), [{"h": 20}]),
    (make_resize("f[h]", sizes=make_ints(300), coordinates="asymmetric"), [{"h": 9}]),
    (
        make_resize(
            "f[h]", sizes=make_ints(3), coordinates="half_pixel_symmetric", nearest_mode="floor"
        ),
        [{"h": 5}],
    ),
    *((Case("Dropout", "f[3]", opset=opset, outputs=2), [{}]) for opset in (7, 10, 12)),
    (Case("OneHot", Input("l[4]", [-1, -4, 3, 1]), np.array(3), make_floats(0, 1), opset=9), [{}]),
    (Case("MeanVarianceNormalization", Input("f[1,2,1,2]", [1, 1, 1e-9, 2e-9])), [{}]),
    *(
        (Case("ReduceMean", x, make_ints(1)), [{"n": 2, "h": 0}, {"n": 2, "h": 3}])
        for x in ("f[n,h]", "f[n,0]", "h[n,h]")
    ),
    (Case("AffineGrid", "f[1,2,3]", make_ints(1, 1, 1, 3), align_corners=1), [{}]),
    (
        Case(
            "LSTM",
            *(
                "f[t,1,2]",
                make_weights(1, 8, 2),
                make_weights(1, 8, 2),
                None,
                None,
                "f[1,1,2]",
                "f[1,1,2]",
            ),
            outputs=2,  # ONNX Runtime leaves the cell state uninitialized
            hidden_size=2,
        ),
        [{"t": 0}, {"t": 2}],
    ),
    *(
        (Case(op, f"f[1,1,{length}]", kernel_shape=[5], strides=[3]), [{}])
        for op in ("MaxPool", "AveragePool", "LpPool")
        for length in (1, 2, 3, 4)
    ),
    (Case("MaxPool", "f[1,2,1,5]", kernel_shape=[2, 2], strides=[2, 2], outputs=2), [{}]),
    (Case("MaxPool", SIGNAL, kernel_shape=[5], strides=[2]), [{"h": 3}, {"h": 6}]),
    (Case("MaxPool", "f[n,1,h]", kernel_shape=[3], pads=[2, 2]), [{"n": 0, "h": 0}]),
    (Case("AveragePool", SIGNAL, kernel_shape=[3]), [{"h": 2}, {"h": 3}]),
    (
        Case("ConvTranspose", SIGNAL, make_weights(1, 1, 3), strides=[4], auto_pad="SAME_UPPER"),
        [{"h": 1}, {"h": 3}],
    ),
    *(
        (make_n_bits(**settings, accuracy_level=4), [{"n": 1}, {"n": 3}])
        for settings in expand_grid(bits=[2, 4, 8], block_size=[16, 32])
    ),
    (make_n_bits(4, 32, zeros=make_weights(5, 1, dtype="uint8"), accuracy_level=4), [{"n": 3}]),
    (make_n_bits(4, 32, zeros=make_weights(5, 2) + 8, accuracy_level=4), [{"n": 3}]),
    (make_n_bits(4, 32, dtype="h", accuracy_level=4), [{"n": 3}]),
    (make_n_bits(4, 32, accuracy_level=3), [{"n": 3}]),
]

# ONNX Runtime gives a result for each, so no option may drop the rejection.
REJECTED_CASES = [
    (Case("MaxPool", SIGNAL, kernel_shape=[2], strides=[2]), {"h": 1}, "smaller than the window"),
    (Case("LpPool", SIGNAL, kernel_shape=[5], strides=[2]), {"h": 2}, "smaller than the window"),
    (Case("LpPool", SIGNAL, kernel_shape=[5], strides=[2]), {"h": 4}, "smaller than the window"),
    (
        Case("AveragePool", "f[1,1,3]", kernel_shape=[5], strides=[3], count_include_pad=1),
        {},
        "smaller than the window",
    ),
    (
        Case("MaxPool", SIGNAL, kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"),
        {"h": 7},
        "SAME",
    ),
    (
        Case("AveragePool", SIGNAL, kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"),
        {"h": 6},
        "SAME",
    ),
    (
        Case("Conv", SIGNAL, make_weights(1, 1, 1), strides=[5], auto_pad="SAME_LOWER"),
        {"h": 5},
        "SAME",
    ),
    (
        Case(
            "AveragePool",
            SIGNAL,
            kernel_shape=[2],
            strides=[2],
            dilations=[2],
            ceil_mode=1,
            count_include_pad=1,
        ),
        {"h": 6},
        "overhang",
    ),
    (Case("DFT", "f[1,h,2]", np.array(4), inverse=1, onesided=1), {"h": 5}, "bins"),
    (
        make_n_bits(
            4, 16, zeros=make_weights(5, 1, dtype="uint8"), groups=np.arange(24, dtype=np.int32) % 2
        ),
        {"n": 1},
        "g_idx",
    ),
    (make_n_bits(4, 32, scales="f[5,2]", accuracy_level=4), {"n": 1}, "accuracy_level"),
]

INVALID_CASES = [
    (Case("Conv", SIGNAL, make_weights(1, 1, 3)), {"h": 2}),
    (Case("Conv", SIGNAL, make_weights(1, 1, 3), auto_pad="SAME_UPPER"), {"h": 0}),
    (Case("ConvInteger", "uint8[1,1,h]", make_weights(1, 1, 3, dtype="uint8")), {"h": 2}),
    (Case("ConvTranspose", SIGNAL, make_weights(1, 1, 3), auto_pad="SAME_UPPER"), {"h": 0}),
    (Case("MaxPool", SIGNAL, kernel_shape=[3], pads=[2, 2]), {"h": 0}),
    (Case("GlobalAveragePool", SIGNAL), {"h": 0}),
    (Case("GlobalMaxPool", SIGNAL), {"h": 0}),
    (Case("Pad", "f[h]", make_ints(0, 3), mode="reflect"), {"h": 3}),
]


def get_case_id(parameter):
    return str(parameter) if isinstance(parameter, Case) else ""


@pytest.mark.parametrize(("case", "dims"), MATCHING_CASES, ids=get_case_id)
def test_result_matches_onnxruntime(case, dims):
    assert_matches_onnxruntime(case.build_model(), *map(case.make_feed, dims))


def assert_rejected_everywhere(model, feed, message, directory):
    with pytest.raises(bridge.BridgeError, match=message):
        run(load(model), feed)
    with pytest.raises((bridge.BridgeError, *RUNTIME_ERRORS), match=message):
        make_oracle(convert_model(model, directory, checks=False))(feed)


@pytest.mark.parametrize(("case", "dims", "message"), REJECTED_CASES, ids=get_case_id)
def test_disputed_input_is_rejected(case, dims, message, tmp_path):
    model, feed = case.build_model(), case.make_feed(dims)
    assert make_oracle(model)(feed)
    assert_rejected_everywhere(model, feed, message, tmp_path)


@pytest.mark.parametrize(("case", "dims"), INVALID_CASES, ids=get_case_id)
def test_input_that_onnxruntime_rejects_is_rejected(case, dims):
    model, feed = case.build_model(), case.make_feed(dims)
    with pytest.raises(RUNTIME_ERRORS):
        make_oracle(model)(feed)
    with pytest.raises(bridge.BridgeError):
        run(load(model), feed)


def test_reshape_that_copies_an_axis_at_run_time_is_rejected(tmp_path):
    model = parse_model("""g (float[n, 6] x, float[m] other) => (float[?, ?] y) {
        rows = Shape (other)
        rest = Constant <value_ints = [-1]> ()
        shape = Concat <axis = 0> (rows, rest)
        y = Reshape (x, shape)
    }""")
    feed = {"x": make_weights(2, 6), "other": make_weights(0)}
    assert make_oracle(model)(feed)[0].shape == (2, 6)
    assert_rejected_everywhere(model, feed, "allowzero", tmp_path)


def test_dimension_beyond_exact_float32_scaling_is_rejected():
    case = make_resize("uint8[h]", make_floats(255 / 256), nearest_mode="floor")
    module = assert_matches_onnxruntime(case.build_model(), case.make_feed({"h": 65_793}))
    with pytest.raises(bridge.BridgeError, match="float32"):
        run(module, case.make_feed({"h": 131_073}))


def test_written_checks_are_read_back(tmp_path):
    model = Case("MaxPool", SIGNAL, kernel_shape=[2], strides=[2]).build_model()
    written = convert_model(model, tmp_path)
    module, feed = load(written), {"x0": make_weights(1, 1, 4)}
    assert str(module.outputs["y0"].shape) == str(load(model).outputs["y0"].shape)
    assert_outputs_close(run(module, feed), make_oracle(model)(feed))
    assert_rejected_everywhere(written, {"x0": make_weights(1, 1, 1)}, "than the window", tmp_path)
