"""Sampling from discrete distributions."""

from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ops.casting import cast
from bridge.common.ops.reductions import cumulative, reduce
from bridge.common.ops.shaping import expand_dims
from bridge.common.ops.slicing import slice_axis


def sample_categorical(probabilities: Value, uniform: Value, *, normalize: bool = False) -> Value:
    """Map [..., count, 1] `uniform` numbers to int64 [..., count] classes by the inverse CDF.

    `probabilities` are [..., classes], and are summed in the dtype of `uniform`. The last class
    takes the remaining probability, unless `normalize` rescales each row to sum to 1.
    """
    cdf = expand_dims(cumulative(cast(probabilities, uniform.dtype), "sum", -1), -2)
    if normalize:
        uniform *= slice_axis(cdf, -1, -1)
    return reduce(cast(slice_axis(cdf, -1, None, -1) <= uniform, INT64), "sum", -1)
