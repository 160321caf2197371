"""Written `.mlir` and `.vmfb` files: weights, bounds, names, and the stock tools."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32
from bridge.verification.converted_file import load_runner
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

TOOL_DIRECTORY = Path(sys.executable).parent
FORMS = [("model.mlir", "stablehlo"), ("model.mlir", "iree"), ("model.vmfb", "vmfb")]


def build_encoder(vocabulary_size, bounds=None):
    """An embedding and one block of a transformer."""

    def compute(ids):
        x = ops.gather(ops.constant(sample_normal(vocabulary_size, 32)), ids, indexing="strict")
        x = x + ops.attention(x, x, x, scale=0.2)
        x = ops.gelu(
            ops.dense(x, ops.constant(sample_normal(32, 32) / 6), ops.constant(sample_normal(32)))
        )
        return ops.layer_norm(x, ops.full((32,), 1, FLOAT32), axis=2, epsilon=1e-5)

    return build_module(compute, bounds, ids="int32[batch, seq]")


LARGE_VOCABULARY = 40_000  # its embedding exceeds the limit for inline weights


def sample_tokens(*shape):
    return {"ids": np.random.default_rng(0).integers(0, 50, shape, np.int32)}


def run_tool(name, *arguments, directory):
    command = [TOOL_DIRECTORY / name, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


def test_stock_iree_tools_run_a_file_for_any_shape_within_its_bounds(tmp_path):
    module = build_encoder(LARGE_VOCABULARY, {"batch": 8})
    saved = bridge.save(module, tmp_path / "model.mlir", target="iree", composites=True)
    assert [path.name for path in saved.files] == ["model.mlir", "model.mlir.safetensors"]
    target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    compiled = run_tool(
        "iree-compile", "model.mlir", *target, "-o", "model.vmfb", directory=tmp_path
    )
    assert not compiled.returncode, compiled.stderr
    (parameters,) = re.findall(r"--parameters=\S+", " ".join(saved.notes))

    def run(inputs):
        np.save(tmp_path / "ids.npy", inputs["ids"])
        files = ["--module=model.vmfb", parameters, "--input=@ids.npy", "--output=@out.npy"]
        return run_tool("iree-run-module", "--function=main", *files, directory=tmp_path)

    for inputs in (sample_tokens(2, 7), sample_tokens(8, 1)):
        assert not run(inputs).returncode
        assert_outputs_close(np.load(tmp_path / "out.npy"), run_module(module, **inputs))
    assert "batch must be at most 8" in run(sample_tokens(9, 1)).stderr


@pytest.mark.parametrize(("name", "target"), FORMS)
def test_a_file_runs_with_its_parameter_file_and_not_without(name, target, tmp_path):
    module = build_module(
        lambda ids: ops.gather(ops.constant(sample_normal(LARGE_VOCABULARY, 32)), ids),
        ids="int32[n]",
    )
    program, parameter_path = bridge.save(module, tmp_path / name, target=target).files
    assert program.stat().st_size < 100_000
    run = load_runner(program, module, "numpy", "cpu")
    for inputs in (sample_tokens(3), sample_tokens(5)):
        assert_outputs_close(run(inputs)["out0"], run_module(module, **inputs))
    del run
    for corrupt in (
        lambda: parameter_path.write_bytes(parameter_path.read_bytes()[:999]),
        parameter_path.unlink,
    ):
        corrupt()
        with pytest.raises(bridge.BridgeError, match=r"convert the model again|cannot load"):
            load_runner(program, module, "numpy", "cpu")


@pytest.mark.parametrize("target", ["stablehlo", "iree"])
def test_small_weights_are_inline(target, tmp_path):
    saved = bridge.save(build_encoder(50), tmp_path / "model.mlir", target=target)
    assert saved.files == [tmp_path / "model.mlir"]


def test_parameters_are_read_from_beside_the_target_of_a_symlink(tmp_path):
    module = build_module(
        lambda ids: ops.gather(ops.constant(sample_normal(LARGE_VOCABULARY, 32)), ids),
        ids="int32[n]",
    )
    bridge.save(module, tmp_path / "v3.mlir")
    (tmp_path / "latest.mlir").symlink_to("v3.mlir")
    (tmp_path / "latest.mlir.safetensors").write_bytes(b"stale")
    run = load_runner(tmp_path / "latest.mlir", module, "numpy", "cpu")
    assert_outputs_close(run(sample_tokens(3))["out0"], run_module(module, **sample_tokens(3)))


def test_the_plain_form_uses_only_stablehlo_and_func(tmp_path):
    bridge.save(build_encoder(50), tmp_path / "model.mlir")
    text = (tmp_path / "model.mlir").read_text()
    assert set(re.findall(r'^ *(?:%.*? = )?"?(\w+)\.\w+', text, re.MULTILINE)) == {
        "func",
        "stablehlo",
    }


def test_bounds_appear_in_every_type_of_the_plain_form(tmp_path):
    module = build_encoder(50, {"batch": 8, "seq": 512})
    bridge.save(module, tmp_path / "model.mlir", composites=True)
    text = (tmp_path / "model.mlir").read_text()
    assert "tensor<?x?xi32, #stablehlo.bounds<8, 512>>" in text
    assert "tensor<?x32xf32, #stablehlo.bounds<4096, ?>>" in text
    assert not re.search(r"tensor<[\dx]*\?[^,>]*>", text)
    inputs = sample_tokens(2, 5)
    result = load_runner(tmp_path / "model.mlir", module, "numpy", "cpu")(inputs)["out0"]
    assert_outputs_close(result, run_module(module, **inputs))


def test_a_bound_that_only_a_check_implies_stays_out_of_the_types(tmp_path):
    def compute(x):
        ops.require(x.shape[1], "<=", 512, "the sequence is too long")
        return -x

    bridge.save(build_module(compute, x="float32[batch, seq]"), tmp_path / "model.mlir")
    text = (tmp_path / "model.mlir").read_text()
    assert '{size = "seq", upper = 512 : i64}' in text
    assert "#stablehlo.bounds" not in text


@pytest.mark.parametrize("target", ["stablehlo", "iree"])
def test_names_are_escaped(target, tmp_path):
    name = 'a"} \\ é\n%v0'
    module = build_module(lambda x: x + 1, x="float32[n]")
    module = module._replace(input_names=(name,), output_names=(name + "!",))
    bridge.save(module, tmp_path / "model.mlir", target=target)
    run = load_runner(tmp_path / "model.mlir", module, "numpy", "cpu")
    assert run({name: np.ones(2, np.float32)})[name + "!"].tolist() == [2, 2]


def test_a_vmfb_for_cuda_needs_no_gpu_to_write(tmp_path):
    bridge.save(build_encoder(50), tmp_path / "model.vmfb", device="cuda")
    assert b"cuda-nvptx" in (tmp_path / "model.vmfb").read_bytes()


def test_a_vmfb_for_an_unknown_device_is_rejected(tmp_path):
    with pytest.raises(bridge.BridgeError, match="no device named 'tpu'"):
        bridge.save(build_encoder(50), tmp_path / "model.vmfb", device="tpu")
    assert not list(tmp_path.iterdir())
