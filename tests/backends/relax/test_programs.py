"""Every shared program runs on TVM, in every dtype."""

import pytest

import bridge
from bridge.backends.legalization.specialization import specialize_module
from tests.backends import programs


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_tvm_matches_interpreter(name):
    programs.check_backend(name, "tvm")


@pytest.mark.parametrize("name", ["sequences", "control_flow", "slicing-float32"])
def test_static_memory_planning_preserves_results(name):
    module, inputs = programs.build_program(name), programs.create_inputs(name)[0]
    static = specialize_module(
        module, {s: programs.DIM_BINDINGS[0][s.name] for s in module.graph.defines}
    )
    results = bridge.compile(static, "tvm")(inputs)
    for key, expected in bridge.compile(module)(inputs).items():
        programs.assert_close_for_dtype(results[key], expected)
