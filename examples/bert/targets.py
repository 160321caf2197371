"""Compile a model for each target, and print how it compares with the source."""

import argparse
import time
from importlib.util import find_spec

import numpy as np

import bridge

PACKAGES = {
    "numpy": "numpy",
    "onnxruntime": "onnxruntime",
    "xla": "jax",
    "iree": "iree",
    "tvm": "tvm",
}


def parse_backends(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--backend", action="append", choices=PACKAGES, help="default: all that are installed"
    )
    installed = [backend for backend, package in PACKAGES.items() if find_spec(package)]
    return parser.parse_args().backend or installed


def compare_targets(module, inputs, expected, backends):
    """Print a row for each back end, and return the last one's outputs."""
    for name, value in (module.inputs | module.outputs).items():
        print(f"{name}: {value}")
    print(f"\n{'back end':12} {'compile':>9} {'latency':>10} {'largest error':>14}")
    for backend in backends:
        start = time.perf_counter()
        run = bridge.compile(module, backend=backend)
        run(inputs)  # XLA compiles on the first call with each shape
        warmup_end = time.perf_counter()
        outputs = run(inputs)
        latency = time.perf_counter() - warmup_end
        error = max(np.abs(outputs[name] - array).max() for name, array in expected.items())
        compile_seconds = max(warmup_end - start - latency, 0)
        row = f"{backend:12} {compile_seconds:7.1f} s {1000 * latency:7.0f} ms {error:14.1e}"
        print(row, flush=True)
        for name, array in expected.items():
            np.testing.assert_allclose(outputs[name], array, rtol=1e-3, atol=1e-3)
    print()
    return outputs
