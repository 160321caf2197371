"""Building for CUDA without tuning.

Kernels are not fused, since TVM would then simplify `(x + y) - y` and `x == x` on floats.
"""

from contextlib import suppress
from typing import Any

from tvm import relax, s_tir, te, tirx
from tvm.s_tir import dlight

from bridge.backends.relax.runtime.precision import PRECISE_LEGALIZERS


def _schedule_kernel(kernel: Any, target: Any) -> Any:
    if kernel.body.block.name_hint != "root":  # serial loops
        thread = te.thread_axis("blockIdx.x")
        return kernel.with_body(tirx.AttrStmt(thread, "thread_extent", 1, kernel.body))
    for rule in (dlight.gpu.Matmul(), dlight.gpu.Fallback()):
        with suppress(Exception):  # the rule cannot prove its conditions on dynamic dimensions
            if schedule := rule.apply(kernel, target, False):
                return schedule.mod["main"]
    return _bind_first_axis(kernel)


def _bind_first_axis(kernel: Any) -> Any:
    """Bind the first axis to `blockIdx.x`, which needs no arithmetic on dimensions."""
    schedule = s_tir.Schedule(kernel)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        loops, axes = schedule.get_loops(block), schedule.get(block).iter_vars
        if not loops or axes[0].iter_type != axes[0].DataPar:
            loops = [schedule.add_unit_loop(loops[0] if loops else block)]
        schedule.bind(loops[0], "blockIdx.x")
    return schedule.mod["main"]


def build_executable(module: Any, target: Any) -> Any:
    with target:
        module = relax.transform.LegalizeOps(PRECISE_LEGALIZERS)(module)
        # In dataflow blocks TVM looks for reshapes, and fails on a kernel with a thread binding.
        module = relax.transform.ToNonDataflow()(module)
        for name, function in module.functions_items():
            if isinstance(function, tirx.PrimFunc):
                module[name] = _schedule_kernel(function, target)
    return relax.build(module, target, relax_pipeline="default_build")
