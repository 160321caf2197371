import numpy as np
import pytest

import bridge
from bridge.backends.legalization.decompositions import DECOMPOSITIONS
from bridge.backends.legalization.driver import (
    apply_decompositions,
    decompose_composites,
)
from bridge.backends.onnx.legalization import TARGET
from bridge.backends.op_table import is_op
from bridge.backends.protocol import (
    Decomposition,
)
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.op import OPS
from tests.backends import programs
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, list_op_names, run_module


def select_decomposition(node):
    if is_op(node.op, ops.pow_) and not dtypes.is_integer(node.operands[0].dtype):
        return None
    return DECOMPOSITIONS.get(type(node.op))


def decompose_module(module):
    return apply_decompositions(module, [Decomposition(select_decomposition)])


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_decompositions_preserve_results(name):
    module = decompose_module(programs.build_program(name))
    assert not any(map(select_decomposition, module.graph.walk()))
    programs.check_function(name, bridge.compile(module))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
@pytest.mark.parametrize(
    "function", [ops.log1p, ops.expm1, ops.erf, ops.erfc, lambda x: ops.atan2(x, -x * x)]
)
def test_transcendental_decompositions_have_small_relative_error(function, dtype, tolerance):
    magnitudes = np.concatenate([np.logspace(-30, 0, 300), np.arange(0, 9, 1 / 64)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    module = build_module(function, x=f"{dtype}[n]")
    decomposed = run_module(decompose_module(module), x=x)
    assert_outputs_close(decomposed, run_module(module, x=x), rtol=tolerance, atol=0)


def test_the_programs_use_every_primitive_and_every_composite_that_onnx_keeps():
    modules = [programs.build_program(name) for name in programs.PROGRAMS]
    modules += [decompose_composites(module) for module in modules]
    used = {"constant"}.union(*map(list_op_names, modules))
    primitives = {name for name, op in OPS.items() if op.__module__.startswith("bridge.common.ops")}
    lowered = {name for name, op in OPS.items() if TARGET.supports_op(op)}
    # Checks and seeded operators have tests of their own for each target.
    assert (primitives | lowered) - used <= {
        *("assume", "assume_size", "measure_dims", "seeded_random", "seeded_dropout_mask")
    }
