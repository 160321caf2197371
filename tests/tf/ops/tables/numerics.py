"""Matrices, signals, quantization and stateless random numbers."""

import numpy as np
import tensorflow as tf

from tests.tf.ops.cases import (
    Constant,
    Static,
    booleans,
    c64,
    create_case,
    create_failing_case,
    f32,
    f64,
    floats,
    i32,
    ints,
    longs,
    sample,
)

ALIGNMENTS = ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")


def generate_diagonal_cases():
    for prefix in ("", "Batch"):
        yield create_case(f"{prefix}MatrixDiag", f32(2, 3))
        yield create_case(f"{prefix}MatrixDiagPart", i32(2, 3, 4))
        yield create_case(f"{prefix}MatrixSetDiag", f32(2, 4, 3), f32(2, 3))
        yield create_case(f"{prefix}MatrixBandPart", f32(2, 4, 5), 1, 2)
    yield from (create_case("MatrixDiag", x) for x in (c64(3), booleans(2), f32(0)))
    for lower, upper in ((-1, 0), (0, -1), (-1, -1), (longs(-1), longs(1))):
        yield create_case("MatrixBandPart", i32(4, 3), lower, upper)
    yield from (create_case("Diag", f32(2, 3)), create_case("DiagPart", f32(2, 3, 2, 3)))
    for version, aligned in (("V2", {}), *(("V3", {"align": name}) for name in ALIGNMENTS)):
        yield create_case(f"MatrixDiagPart{version}", f32(2, 4, 5), [-2, 3], f32(), **aligned)
        yield create_case(
            f"MatrixSetDiag{version}",
            Static(f32(2, 4, 5)),
            Static(f32(2, 6, 4)),
            [-2, 3],
            **aligned,
        )
        yield create_case(
            f"MatrixDiag{version}", Static(f32(2, 4, 3)), [-1, 2], -1, -1, 9.0, **aligned
        )
    for k in (0, 2, -1, ints(-2), [1, 2], [-3, -2]):
        yield create_case("MatrixDiagPartV3", f32(4, 5), k, 0.0)
    yield create_case("MatrixSetDiagV3", i32(3, 5), i32(2), -1)
    for k, rows, columns in (
        (1, -1, -1),
        (-1, 4, -1),
        (0, ints(-1), ints(5)),
        (2, 3, 6),
        (ints(-2), -1, -1),
    ):
        yield create_case("MatrixDiagV3", Static(f32(2, 3)), k, rows, columns, f32())
    yield create_failing_case("MatrixDiagV3", f32(3), 0, ints(2), 3, 0.0)


def generate_solver_cases():
    def create_invertible(dtype, *shape):
        return np.roll(
            sample(dtype, *shape, low=-1, high=1) + 3 * np.eye(shape[-1], dtype=dtype), 1, -1
        )

    for prefix in ("", "Batch"):
        yield create_case(f"{prefix}MatrixInverse", create_invertible("float32", 2, 4, 4))
        yield create_case(f"{prefix}MatrixDeterminant", create_invertible("float32", 2, 3, 4, 4))
        yield create_case(
            f"{prefix}MatrixSolve",
            create_invertible("float64", 2, 3, 3),
            f64(2, 3, 2),
            adjoint=True,
        )
        yield create_case(f"{prefix}MatrixTriangularSolve", f64(2, 3, 3, low=1), f64(2, 3, 2))
        square = create_invertible("float64", 2, 4, 4)
        yield create_case(f"{prefix}Cholesky", np.tril(square @ square.mT))
    for dtype in ("float64", "complex64"):
        yield create_case("MatrixInverse", create_invertible(dtype, 3, 3), adjoint=True)
    singular, swap = floats([[1, 2], [2, 4]]), floats([[0, 1], [1, 0]])
    yield from (create_case("MatrixInverse", x) for x in (swap, f32(0, 2, 2), f32(0, 0)))
    yield create_failing_case("MatrixInverse", singular)
    yield create_failing_case("MatrixInverse", f32(2, 3))
    for op in ("MatrixDeterminant", "LogMatrixDeterminant"):
        yield from (
            create_case(op, x) for x in (singular, swap, f64(3, 5, 5), f32(1, 1), f32(2, 0, 0))
        )
    yield create_case(
        "MatrixTriangularSolve", f64(3, 3, low=1), f64(2, 3, 1), lower=False, adjoint=True
    )
    for x in (
        c64(2, 4, 4),
        swap.astype("complex128") * 1j,
        singular.astype("complex64"),
        c64(2, 0, 0),
    ):
        yield create_case("MatrixDeterminant", x)
    for rows, columns in ((5, 3), (2, 4)):
        yield create_case("MatrixSolveLs", f64(2, rows, columns), f64(2, rows, 2), np.array(0.0))
        yield create_case("MatrixSolveLs", f32(rows, columns), f32(rows, 1), np.array(0.5))
    yield create_case("Cholesky", floats([[[1, 2], [2, 1]], [[4, 2], [2, 5]]]))
    yield from (create_case("Cross", f32(2, 3), f32(2, 3)), create_case("Cross", i32(3), i32(3)))


def generate_signal_cases():
    for suffix, rank in (("", 1), ("2D", 2), ("3D", 3)):
        for op in ("FFT", "IFFT"):
            yield create_case(op + suffix, c64(2, 3, 4, 5))
            yield create_case(op + suffix, sample("complex128", 2, 3, 4))
        for lengths in ([3, 4, 6][-rank:], [2, 3, 5][-rank:], Static(ints([2, 2, 4][-rank:]))):
            yield create_case(f"RFFT{suffix}", f32(2, 3, 4, 6), lengths)
            yield create_case(f"IRFFT{suffix}", c64(2, 3, 4, 4), lengths)
    yield create_case("FFT", c64(0, 4))
    yield create_case("RFFT", f64(8), [8], Tcomplex="complex128")
    yield create_case("IRFFT", sample("complex128", 5), [8], Treal="float64")
    yield create_failing_case("RFFT", f32(4), [8])
    yield create_case("AudioSpectrogram", f32(50, 2), window_size=12, stride=5)
    yield create_case(
        "AudioSpectrogram", f32(16, 1), window_size=16, stride=3, magnitude_squared=True
    )
    yield create_case("AudioSpectrogram", f32(5, 1), window_size=8, stride=2)
    yield create_case("Mfcc", f32(2, 3, 257, low=0), ints(16000))
    yield create_case(
        "Mfcc",
        f32(1, 2, 33, low=0),
        8000,
        lower_frequency_limit=300,
        upper_frequency_limit=3500,
        filterbank_channel_count=10,
        dct_coefficient_count=7,
    )


def generate_quantization_cases():
    x = f32(4, 5, 3, low=-7, high=7)
    yield create_case("FakeQuantWithMinMaxArgs", x)
    yield create_case(
        "FakeQuantWithMinMaxArgs", np.arange(-2, 9, 0.5, "f4"), min=-0.5, max=6.5, num_bits=3
    )
    for low, high in ((-1.3, 2.1), (0.5, 4), (-3, -1), (0, 0)):
        yield create_case(
            "FakeQuantWithMinMaxVars", x, floats(low), floats(high), num_bits=4, narrow_range=True
        )
    lows, highs = floats([-1, 0, -5.5]), floats([2, 0, 3])
    yield create_case("FakeQuantWithMinMaxVarsPerChannel", x, lows, highs)
    for op in ("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"):
        yield create_case(op, x, 0.0, 0.0)
        yield create_case(
            op, x, floats(-2), floats(5), range_given=True, num_bits=4, narrow_range=True
        )
        yield create_case(
            op, x, 0.0, 3.0, range_given=True, signed_input=False, round_mode="HALF_UP"
        )
        yield create_case(
            op, x, floats([-1, -2, -5.5]), highs + 1, range_given=True, axis=2, xla=True
        )
        yield create_case(op, x, f32(4), f32(4), axis=0)
    yield create_case("QuantizeAndDequantizeV3", x, -6.0, 2.0, 5)
    for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
        for dtype in ("quint8", "qint8", "qint16"):
            # oneDNN, which rounds its own way, leaves constants to TensorFlow's kernel.
            yield create_case(
                "QuantizeV2", Constant(x), floats(-2.2), floats(5), T=dtype, mode=mode
            )
            levels = sample(dtype[1:], 4, 3, low=-128, high=128)
            stored = Constant(levels.view(tf.as_dtype(dtype).as_numpy_dtype))
            yield create_case("Dequantize", stored, floats(-2.2), floats(5), mode=mode)
        yield create_case("QuantizeV2", x, 1.0, 1.0, T="quint8", mode=mode)
    settings = {"mode": "SCALED", "narrow_range": True}
    yield create_case(
        "QuantizeV2", x, lows, highs, T="qint8", axis=2, round_mode="HALF_TO_EVEN", **settings
    )
    yield create_case("Dequantize", stored, lows, highs, axis=1, **settings)


def generate_stateless_cases():
    seeds = Static(ints([7, -2])), Constant(longs([1 << 40, 5]))
    state = (
        Static(np.array([2**63 + 12345], np.uint64)),
        Static(np.array([2**64 - 2, 9], np.uint64)),
        1,
    )
    for op in ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"):
        for dtype in ("float16", "float32", "float64"):
            yield create_case(op, [7, 9], seeds[0], dtype=dtype)
        yield create_case(op, Constant(ints([])), seeds[1])
        yield create_case(f"{op}V2", Static(ints([3, 5])), *state)
        yield create_case(f"{op}V2", [0, 2], *state[:2], 3)
    for dtype in ("int32", "int64"):
        bounds = np.array(-5, dtype), np.array(1000, dtype)
        yield create_case("StatelessRandomUniformInt", [9], seeds[0], *bounds)
        yield create_case("StatelessRandomUniformIntV2", [9], *state, *bounds)
        yield create_case("StatelessRandomUniformFullInt", [5], seeds[0], dtype=dtype)
    yield create_case("StatelessRandomUniformFullIntV2", [5], *state)
    yield create_failing_case("StatelessRandomUniformInt", [2], seeds[0], ints(3), ints(3))
    for seed in seeds:
        yield create_case("StatelessRandomGetKeyCounter", seed)
        yield create_case("StatelessRandomGetKeyCounterAlg", seed)
    yield create_case("StatelessRandomGetAlg")


CASES = [
    *generate_diagonal_cases(),
    *generate_solver_cases(),
    *generate_signal_cases(),
    *generate_quantization_cases(),
    *generate_stateless_cases(),
]
