"""The inputs of the reader tests' model, and the error from loading and running it."""

import numpy as np
import pytest

import bridge

MATRIX = np.arange(6, dtype="float32").reshape(2, 3)

SHAPES = {"data": ["batch", 3]}


def get_error_message(path, **options):
    with pytest.raises(bridge.BridgeError) as caught:
        bridge.compile(bridge.load(path, shapes=SHAPES, **options))({"data": MATRIX})
    return str(caught.value)
