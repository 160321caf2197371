"""Sparse arrays, which are converted to dense ones on first read."""

import numpy as np

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.ir.dtypes import Array
from bridge.common.ir.weights import ComputedWeight, Weight

ROW_SPARSE, CSR = 1, 2  # MXNet's storage types, and how many index arrays each has


def make_dense_weight(shape: tuple[int, ...], values: Weight, *indices: Weight) -> Weight:
    """`indices` are the row indices, or for CSR the row pointers and the column indices."""

    def compute() -> Array:
        limits.check_limit(
            f"the size of array {weight.name!r}", weight.nbytes, limits.MAX_INFLATED_BYTES
        )
        dense = np.zeros(shape, values.dtype)
        if not values.size:
            return dense
        coordinates, data = [index.read() for index in indices], values.read()
        try:
            if len(coordinates) == CSR:
                if coordinates[0][-1] != len(data) or coordinates[0].min() < 0:
                    raise ValueError("the row pointers do not match the values")
                coordinates[0] = np.repeat(np.arange(shape[0]), np.diff(coordinates[0]))
            if (
                any(coordinate.min() < 0 for coordinate in coordinates)
                or dense[*coordinates].shape != data.shape
            ):
                raise ValueError("the indices do not match the values")
        except (IndexError, TypeError, ValueError) as error:
            raise BridgeError(
                f"the sparse array {weight.name!r} is damaged ({error}). "
                "Download or copy the params file again."
            ) from error
        dense[*coordinates] = data
        return dense

    weight = ComputedWeight(values.name, values.dtype, shape, compute)
    return weight
