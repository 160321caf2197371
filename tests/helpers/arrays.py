"""The one comparison of results with expected values."""

from collections.abc import Mapping

import numpy as np

from bridge.common.ir import dtypes


def assert_outputs_close(actual, expected, *, rtol=1e-4, atol=1e-5, label="output"):
    """Compare arrays, None, and mappings or sequences of those.

    Keys and their order, dtypes and shapes must be equal, and so must integers and booleans.
    Floats may differ by `atol + rtol * abs(expected)`; NaN equals NaN.
    """
    tolerances = {"rtol": rtol, "atol": atol}
    if isinstance(expected, Mapping):
        assert list(actual) == list(expected), label
        for name, item in expected.items():
            assert_outputs_close(actual[name], item, **tolerances, label=f"{label}[{name!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), label
        for index, item in enumerate(expected):
            assert_outputs_close(actual[index], item, **tolerances, label=f"{label}[{index}]")
    elif expected is None:
        assert actual is None, label
    else:
        _assert_array_close(np.asarray(actual), np.asarray(expected), tolerances, label)


def _assert_array_close(actual, expected, tolerances, label):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    is_inexact = dtypes.is_float(expected.dtype) or dtypes.is_complex(expected.dtype)
    if dtypes.is_narrow(expected.dtype):  # NumPy's comparisons lack these types
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if is_inexact:
        np.testing.assert_allclose(actual, expected, **tolerances, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
