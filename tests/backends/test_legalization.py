import pytest

from bridge.backends.legalization.decompositions import DECOMPOSITIONS
from bridge.backends.legalization.driver import STRUCTURAL_OPS, legalize_module
from bridge.backends.op_table import get_op_classes, is_op
from bridge.backends.protocol import AssertionMode, Decomposition, Target
from bridge.common import ops
from bridge.common.errors import BridgeError
from bridge.common.ir.op import OPS
from tests.helpers.modules import build_module, list_op_names


def test_all_illegal_ops_are_reported_in_one_error():
    module = build_module(lambda x: ops.sin(ops.exp(ops.sin(x))) + x, x="float32[n]")
    target = Target("Demo", AssertionMode.RAISE, STRUCTURAL_OPS | get_op_classes(ops.add))
    with pytest.raises(BridgeError, match=r"Demo has no lowering for sin, exp\."):
        legalize_module(module, target)


def test_decompositions_reach_a_fixed_point():
    def select_rewrite(node):
        is_selected = is_op(node.op, ops.erf) or is_op(node.op, ops.erfc)
        return DECOMPOSITIONS[type(node.op)] if is_selected else None

    stages = [Decomposition(select_rewrite)]
    target = Target("Demo", AssertionMode.RAISE, OPS.values(), decompositions=stages)
    module = legalize_module(build_module(ops.gelu, x="float32[n]"), target)
    assert {"gelu", "erf", "erfc"}.isdisjoint(list_op_names(module))


def test_relax_lowers_every_op_that_its_target_declares():
    pytest.importorskip("tvm")
    from bridge.backends.relax.decompositions import DECOMPOSITIONS as RELAX_DECOMPOSITIONS
    from bridge.backends.relax.legalization import TARGET
    from bridge.backends.relax.lowerings import LOWERINGS

    declared_ops = {*TARGET.legal_ops, *TARGET.native_composites}
    assert declared_ops == {*LOWERINGS, *RELAX_DECOMPOSITIONS, *STRUCTURAL_OPS}
