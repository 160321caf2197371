"""More precise replacements for TVM's default kernels, which `compile` uses."""

from collections.abc import Callable
from typing import Any

from tvm import te, topi

from bridge.backends.relax import tir
from bridge.backends.relax.lowerings.elementwise import create_libm_call
from bridge.backends.relax.tir import Tensor


def _create_sum_legalizer(*, mean: bool) -> Callable[[Any, Any], Any]:
    """Accumulate in float64: TVM's sequential float32 sum loses precision on a long axis."""

    def legalize(builder: Any, call: Any) -> Any:
        axes, keepdims = list(map(int, call.attrs.axis)), bool(call.attrs.keepdims)

        def build_sum(x: Tensor) -> Tensor:
            upcast_sum = topi.sum(
                topi.cast(x, "float64") if x.dtype == "float32" else x, axes, keepdims
            )
            count = tir.count_elements([x.shape[axis] for axis in axes]).astype("float64")
            return topi.cast(topi.divide(upcast_sum, count) if mean else upcast_sum, x.dtype)

        return builder.call_te(build_sum, call.args[0])

    return legalize


def _legalize_tanh(builder: Any, call: Any) -> Any:
    """Call libm: TVM computes `tanh` from `exp`, which loses precision near 0."""

    def build_tanh(x: Tensor) -> Tensor:
        return te.compute(x.shape, lambda *index: create_libm_call("tanh")(x(*index)), "tanh")

    return builder.call_te(build_tanh, call.args[0])


PRECISE_LEGALIZERS = {
    "relax.sum": _create_sum_legalizer(mean=False),
    "relax.mean": _create_sum_legalizer(mean=True),
    "relax.tanh": _legalize_tanh,
}
