"""Runtime checks, as impure calls of the VM's own builtins.

TVM's passes remove a pure branch or loop that only checks, and Relax's `assert_op` needs Python.
"""

import re
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relax

from bridge.backends.relax import tir
from bridge.common.passes.assertions import Assertion

_ASSERT_EQUAL_TO_IMMEDIATE = 0  # a `MatchShapeCode` of the VM


def create_check_call(condition: Any, failure: Assertion, index: int) -> Any:
    """Create a call that stops the VM with the message of `failure` unless `condition` is 1."""
    location = f"{failure.source}: " if failure.source else ""
    message = tvm.ir.StringImm(f"check {index} failed: {location}{failure.message}")
    code, expected = tir.create_int64(_ASSERT_EQUAL_TO_IMMEDIATE), tir.create_int64(1)
    unused_shape_heap = relax.const(0, "int64")
    arguments = [condition, unused_shape_heap, code, expected, message]
    function = relax.ExternFunc("vm.builtin.match_prim_value")
    return relax.Call(function, arguments, ty_args=[relax.TupleType([])])


def create_condition_read(condition: Any) -> Any:
    """Create a call that copies a boolean scalar tensor from any device to a VM register."""
    function = relax.ExternFunc("vm.builtin.read_if_cond")
    return relax.Call(function, [condition], ty_args=[relax.AnyType()])


def find_failure(error: Exception, failures: Sequence[Assertion]) -> Assertion | None:
    """Return the failed check that an error of the VM reports, if it reports one."""
    match = re.search(r"check (\d+) failed: ", str(error))
    return failures[int(match[1])] if match else None
