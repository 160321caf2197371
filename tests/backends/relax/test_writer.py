"""The `IRModule` that `to_relax` returns, built by TVM's own pipelines."""

import numpy as np
import pytest
import tvm
from tvm import relax

import bridge
from bridge.backends.relax.runtime import cuda
from bridge.common import ops
from tests.backends import programs
from tests.backends.programs import create_weight
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

SHAPES = [(2, 5, 16), (1, 9, 16)]


def apply_encoder_layer(x):
    batch, seq, _ = x.shape
    heads = ops.transpose(ops.reshape(x, (batch, seq, 2, 8)), (0, 2, 1, 3))
    mixed = ops.attention(heads, heads, heads * 2, scale=0.3)
    x = x + ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), x.shape)
    x = ops.layer_norm(x, create_weight(16), create_weight(16, seed=2), axis=2, epsilon=1e-5)
    return ops.softmax(ops.gelu(ops.dense(x, create_weight(16, 12), create_weight(12))), axis=2)


def build_encoder(bounds=None):
    return build_module(apply_encoder_layer, bounds, x="float32[batch, seq, 16]")


def compile_main(module):
    main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    return lambda *arrays: main(*map(tvm.runtime.tensor, arrays))


def collect_called_ops(module):
    values = [binding.value for block in module["main"].body.blocks for binding in block.bindings]
    return {value.op.name for value in values if isinstance(value, relax.Call)}


def test_ops_stay_high_level_and_dimensions_symbolic():
    module = bridge.to_relax(build_encoder())
    native_ops = ["nn.attention", "nn.layer_norm", "nn.gelu", "nn.softmax", "matmul", "reshape"]
    assert {f"relax.{name}" for name in native_ops} <= collect_called_ops(module)
    assert "relax.call_tir" not in collect_called_ops(module)
    (x,) = module["main"].params
    for type in (x.ty, module["main"].ret_ty):
        assert [dim.name for dim in type.shape.values[:2]] == ["batch", "seq"]


@pytest.mark.parametrize("pipeline", [lambda module: module, relax.get_pipeline("zero")])
def test_one_stock_build_runs_every_shape(pipeline):
    main = compile_main(pipeline(bridge.to_relax(build_encoder())))
    for x in (sample_normal(*shape) for shape in SHAPES):
        assert_outputs_close(
            main(x).numpy(), run_module(build_encoder(), x=x), atol=1e-5, rtol=1e-7
        )


def test_weights_can_be_parameters():
    module, weights = relax.frontend.detach_params(
        bridge.to_relax(build_encoder(), bind_weights=False)
    )
    arrays, x = [array.numpy() for array in weights["main"]], sample_normal(*SHAPES[0])
    assert [array.shape for array in arrays] == [(16, 12)]
    assert module["main"].attrs["num_input"] == 1
    assert_outputs_close(
        compile_main(module)(x, *arrays).numpy(),
        run_module(build_encoder(), x=x),
        atol=1e-5,
        rtol=1e-7,
    )


def test_bounds_are_recorded_and_checked():
    module = bridge.to_relax(build_encoder({"batch": 2, "seq": 9}))
    assert dict(module["main"].attrs["tir_var_upper_bound"]) == {"batch": 2, "seq": 9}
    main, x = compile_main(module), sample_normal(2, 9, 16)
    assert_outputs_close(main(x).numpy(), run_module(build_encoder(), x=x), atol=1e-5, rtol=1e-7)
    with pytest.raises(RuntimeError, match=r"batch is outside its bounds \[0, 2\]"):
        main(sample_normal(3, 9, 16))


def test_derived_and_data_dependent_dimensions_have_bounds():
    module = build_module(
        lambda x: [ops.slice_axis(x, 0, 4, None), ops.nonzero(x)], {"n": 10}, x="bool[n]"
    )
    main = bridge.to_relax(module)["main"]
    results = main.body.body.fields
    bounds = main.attrs["tir_var_upper_bound"]
    assert [bounds[result.ty.shape.values[0].name] for result in results] == [6, 10]


@pytest.mark.parametrize("name", ["slicing-float32", "sizes_from_data", "scatters-float32"])
def test_fusion_preserves_computed_dimensions(name):
    module = programs.build_program(name)
    main = compile_main(relax.get_pipeline("zero")(bridge.to_relax(module)))

    def run_main(inputs):
        return {key: x.numpy() for key, x in zip(module.outputs, main(*inputs.values()))}

    programs.check_function(name, run_main)


def test_kernels_stay_in_bounds_without_checks():
    def build_graph(x, rows):
        return ops.gather(ops.reshape(x, (ops.size_of(rows), 2)), rows, indexing="strict")

    main = compile_main(
        bridge.to_relax(build_module(build_graph, x="float32[n]", rows="int64[]"), checks=False)
    )
    assert main(np.ones(4, "float32"), np.array(100_000)).numpy().tolist() == [1, 1]


def test_every_kernel_gets_cuda_threads():
    def build_graph(x, i):
        written = ops.scatter_nd(x, ops.expand_dims(i, 1), x, combine="add")
        return [*ops.top_k(written @ create_weight(4, 4), k=x.shape[0] - 2, axis=0), ops.mean(x, 0)]

    module = bridge.to_relax(build_module(build_graph, x="float32[n, 4]", i="int64[n]"))
    executable = cuda.build_executable(module, tvm.target.Target("nvidia/nvidia-a100", host="llvm"))
    (host,) = executable.mod.imports
    (device,) = host.imports
    for kernel in ("scatter_nd", "matmul", "argsort", "slice"):
        assert f" {kernel}_kernel(" in device.inspect_source()
