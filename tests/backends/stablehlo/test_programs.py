"""Every program agrees with the interpreter: on XLA, on IREE, and from a written plain file."""

import pytest

import bridge
from bridge.verification.converted_file import load_runner
from tests.backends import programs

REJECTED_PROGRAMS = {"sequences": r"sequence<float32.*numpy or onnxruntime"}
SUPPORTED_PROGRAMS = [name for name in programs.PROGRAMS if name not in REJECTED_PROGRAMS]
# Shape refinement cannot resolve a data-dependent dimension, or a bitcast to another width.
UNREFINABLE_FAMILIES = ("sizes_from_data", "selections", "suppression", "bitcasts")


def select_refinable_programs():
    """Select one dtype of each program: a file differs from `xla` only in its dynamic shapes."""
    names_by_family = {}
    for name in SUPPORTED_PROGRAMS:
        names_by_family.setdefault(name.partition("-")[0], name)
    return [name for family, name in names_by_family.items() if family not in UNREFINABLE_FAMILIES]


@pytest.mark.parametrize("name", SUPPORTED_PROGRAMS)
def test_xla_agrees_with_the_interpreter(name):
    programs.check_backend(name, "xla")


@pytest.mark.filterwarnings("error:IREE compiles this model again")
@pytest.mark.parametrize("name", SUPPORTED_PROGRAMS)
def test_iree_agrees_with_the_interpreter_from_one_compile(name):
    programs.check_backend(name, "iree")


@pytest.mark.parametrize("backend", ["xla", "iree"])
@pytest.mark.parametrize("name", REJECTED_PROGRAMS)
def test_an_unsupported_program_is_rejected(name, backend):
    with pytest.raises(bridge.BridgeError, match=REJECTED_PROGRAMS[name]):
        bridge.compile(programs.build_program(name), backend)


@pytest.mark.parametrize("name", select_refinable_programs())
def test_a_plain_file_agrees_with_the_interpreter(name, tmp_path):
    module, inputs = programs.build_program(name), programs.create_inputs(name)[0]
    bridge.save(module, tmp_path / "model.mlir")
    results = load_runner(tmp_path / "model.mlir", module, "xla", "cpu")(inputs)
    for key, expected in bridge.compile(module)(inputs).items():
        programs.assert_close_for_dtype(results[key], expected)
