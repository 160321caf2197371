"""XLA's compiler in a worker process, because it aborts on unexpected input.

One worker serves all models. It exits when its standard input closes.
"""

from importlib import import_module

from bridge.backends.stablehlo.runtime.diagnostics import create_compiler_error
from bridge.backends.worker_process import WorkerCrashError, WorkerSupervisor, serve_requests

# XLA's defaults would skip the rounding of a cast to a narrower float, and lose NaN in min and max.
_EXACT_MATH_OPTIONS = {"xla_allow_excess_precision": False, "xla_cpu_enable_fast_min_max": False}


SUPERVISOR = WorkerSupervisor(__name__, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})


def compile_text(text: bytes, platform: str, types: str = "") -> bytes:
    """Return the serialized executable. `types` refines the arguments of a dynamic module."""
    try:
        with SUPERVISOR.lock:
            error_text, executable = SUPERVISOR.ensure_worker().send_request(text, platform, types)
    except WorkerCrashError as crash:
        raise create_compiler_error("XLA", crash.log, crash.exit_status) from None
    if error_text:
        raise create_compiler_error("XLA", error_text)
    return bytes(executable)


def _refine_shapes(text: bytes, types: str) -> bytes:
    from jax.extend.mlir import ir, passmanager
    from jax.extend.mlir.dialects import stablehlo
    from jax.interpreters.mlir import make_ir_context

    stablehlo.register_stablehlo_passes()
    pipeline = (
        "builtin.module(func.func(stablehlo-legalize-composite-to-call), inline, "
        f'stablehlo-refine-arguments{{types="{types}"}}, stablehlo-refine-shapes, '
        "func.func(stablehlo-canonicalize-dynamism))"
    )
    with make_ir_context():
        try:
            module = ir.Module.parse(text)
            passmanager.PassManager.parse(pipeline).run(module.operation)
        except ir.MLIRError as error:
            raise RuntimeError(str(error)) from error
        return str(module).encode()


def _handle_request(text: bytes, platform: str, types: str) -> tuple[bytes, bytes]:
    """Return an error text and the serialized executable. One of the two is empty."""
    import jax
    from jax.extend.backend import get_compile_options

    try:
        text = _refine_shapes(text, types) if types else text
        device = jax.devices(platform)[0]
        options = get_compile_options(1, 1, env_options_overrides=dict(_EXACT_MATH_OPTIONS))
        executable = device.client.compile_and_load(text, [device], options)
        return b"", device.client.serialize_executable(executable)
    except RuntimeError as error:
        return (str(error) or repr(error)).encode(), b""


if __name__ == "__main__":
    import_module("jax")  # before the first request arrives
    serve_requests(_handle_request)
