"""Small IR programs that together use every operation, and a check of a back end against the
interpreter. Each program contains many operations, since compiling one is slow."""

from tests.backends.programs import control, elementwise, layers, movement  # noqa: F401
from tests.backends.programs.registry import (
    DIM_BINDINGS,
    DIM_BINDINGS_WITH_EMPTY,
    PROGRAMS,
    assert_close_for_dtype,
    build_program,
    check_backend,
    check_function,
    create_inputs,
    create_weight,
)

__all__ = [
    "DIM_BINDINGS",
    "DIM_BINDINGS_WITH_EMPTY",
    "PROGRAMS",
    "assert_close_for_dtype",
    "build_program",
    "check_backend",
    "check_function",
    "create_inputs",
    "create_weight",
]
