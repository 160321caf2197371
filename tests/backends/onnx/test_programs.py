"""Every operation, on ONNX Runtime and in files of old and new opsets."""

import pytest

import bridge
from bridge.backends.onnx.opsets import OpsetTooOldError
from bridge.common.ir import dtypes
from tests.backends import programs
from tests.backends.onnx.files import load_default_session, write_checked_model

# The minimum opset of each program that needs more than 13.
MIN_OPSETS = {
    "sequences": 16,
    "integer_arithmetic": 18,
    "scatters": 18,
    "narrow_types": 21,
    "bitcasts": 26,
}
# From these opsets on, ONNX Runtime lacks a kernel that the program needs.
FIRST_OPSETS_WITHOUT_KERNELS = {
    "random_numbers": 22,
    "sequences": 28,
    "quantization": 28,
    "quantized_layers": 28,
}


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_onnx_runtime_agrees_with_the_interpreter(name):
    programs.check_backend(name, "onnxruntime")


@pytest.mark.parametrize("opset", [13, 14, 17, 19, None, 23, 28])
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_files_pass_the_full_check_and_run(name, opset, tmp_path):
    module = programs.build_program(name)
    family = name.partition("-")[0]
    if opset and opset < MIN_OPSETS.get(family, 13):
        with pytest.raises(OpsetTooOldError, match="Raise opset="):
            bridge.save(module, tmp_path / "model.onnx", opset=opset)
        return
    path = write_checked_model(module, tmp_path, opset=opset)
    if opset and opset >= FIRST_OPSETS_WITHOUT_KERNELS.get(family, 99):
        return
    boundary_values = (*module.graph.parameters, *module.graph.results)
    if not any(dtypes.is_narrow(v.dtype) or dtypes.is_complex(v.dtype) for v in boundary_values):
        programs.check_function(name, load_default_session(path), empty=opset != 13)
