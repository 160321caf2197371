"""Random graphs agree with the interpreter on every back end, before and after rewrites."""

import pytest

import bridge
from bridge.common.passes.optimize import optimize_module
from tests.common.passes.random_graphs import generate_random_module
from tests.helpers.arrays import assert_outputs_close

# As many as stay quick, given how long each takes to compile.
SEEDS = {"onnxruntime": 60, "xla": 12, "iree": 4, "tvm": 4}


@pytest.mark.parametrize(
    ("backend", "seed"), [(name, seed) for name, count in SEEDS.items() for seed in range(count)]
)
def test_backend_matches_interpreter(backend, seed):
    module, feeds = generate_random_module(1000 + seed)
    run = bridge.compile(optimize_module(module) if seed % 3 else module, backend)
    for feed in feeds:
        results = run(feed)
        for name, expected in bridge.compile(module)(feed).items():
            assert_outputs_close(results[name], expected, rtol=2e-4, atol=2e-4)
