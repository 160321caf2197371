"""Compares one output with the framework's."""

from typing import NamedTuple

import numpy as np

from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import Array, DType

_DEFAULT_TOLERANCES = (1e-3, 1e-4)  # rtol and atol
_TOLERANCES_BY_DTYPE = {"float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}


class Tolerance(NamedTuple):
    """The user's tolerances. None selects the default for the dtype."""

    rtol: float | None = None
    atol: float | None = None
    compute_dtype: str = ""  # the 16-bit dtype that the model uses internally, if any

    def resolve(self, dtype: DType) -> tuple[float, float]:
        """Return rtol and atol for an output of `dtype`."""
        rtol, atol = _TOLERANCES_BY_DTYPE.get(dtype.name) or _TOLERANCES_BY_DTYPE.get(
            self.compute_dtype, _DEFAULT_TOLERANCES
        )
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol


class Comparison(NamedTuple):
    """One output in one run. The field names are keys of the JSON report."""

    run: int
    output: str
    type: str
    absolute: float  # the largest errors among the values that are finite on both sides
    relative: float
    fault: str  # the mismatch, or empty
    meaningful: bool  # whether any element is finite on both sides

    @property
    def verdict(self) -> str:
        if self.fault:
            return f"MISMATCH: {self.fault}"
        return "ok" if self.meaningful else "nothing to compare"


def compare_output(
    run_index: int, name: str, actual: Array | None, expected: Array, tolerance: Tolerance
) -> Comparison:
    expected_type = f"{expected.dtype}{list(expected.shape)}"
    if actual is None:
        return Comparison(run_index, name, expected_type, 0, 0, "the output is missing", True)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        mismatch = f"the actual type is {actual.dtype}{list(actual.shape)}"
        return Comparison(run_index, name, expected_type, 0, 0, mismatch, True)
    upcast_dtype = np.complex128 if dtypes.is_complex(expected.dtype) else np.float64
    actual_upcast, expected_upcast = actual.astype(upcast_dtype), expected.astype(upcast_dtype)
    if dtypes.is_float(expected.dtype) or dtypes.is_complex(expected.dtype):
        rtol, atol = tolerance.resolve(expected.dtype)
        is_close = np.isclose(actual_upcast, expected_upcast, rtol, atol, equal_nan=True)
    else:
        is_close = actual == expected
    is_finite = np.isfinite(actual_upcast) & np.isfinite(expected_upcast)
    errors = np.abs(actual_upcast[is_finite] - expected_upcast[is_finite])
    magnitudes = np.abs(expected_upcast[is_finite])
    mismatch_count = int(np.count_nonzero(~is_close))
    return Comparison(
        run_index,
        name,
        expected_type,
        absolute=float(errors.max(initial=0)),
        relative=float((errors[magnitudes > 0] / magnitudes[magnitudes > 0]).max(initial=0)),
        fault=f"{mismatch_count:,} of {expected.size:,} values differ" if mismatch_count else "",
        meaningful=bool(is_finite.any()),
    )
