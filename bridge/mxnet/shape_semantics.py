"""Whether the model being translated has NumPy's shape semantics or MXNet's classic ones.

Classic semantics have no scalars and no empty tensors: a dimension of 0 means unknown.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_numpy = ContextVar("is_numpy", default=False)


def has_numpy_semantics() -> bool:
    return _is_numpy.get()


@contextmanager
def set_shape_semantics(*, numpy: bool) -> Iterator[None]:
    token = _is_numpy.set(numpy)
    try:
        yield
    finally:
        _is_numpy.reset(token)
