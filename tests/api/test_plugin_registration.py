"""Names, randomness, priority and error attribution of what a plugin defines."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import bridge
from bridge import Value, ops, patterns
from bridge.backends.legalization.driver import decompose_composites
from bridge.common.attribution import get_plugin_file
from bridge.common.frontend.registry import Converter
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.op import OPS
from bridge.common.passes.optimize import optimize_module
from bridge.common.passes.rewriter import RULES
from bridge.onnx.frontend import FRONTEND
from bridge.onnx.registry import registry
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.model_files import write_onnx
from tests.helpers.modules import build_module, list_op_names, run_module


@pytest.fixture(autouse=True)
def restore_registries(monkeypatch):
    monkeypatch.setattr(FRONTEND.load_registry(), "converters", dict(registry.converters))
    op_names_before, rules_before = set(OPS), list(RULES)
    yield
    RULES[:] = rules_before
    for name in OPS.keys() - op_names_before:
        if get_plugin_file(getattr(OPS[name], "definition", OPS[name])):
            del OPS[name]


@pytest.fixture
def load_custom_model(tmp_path):
    def load_model(converter, inputs="x", attributes=""):
        bridge.converts("onnx", "com.example.Custom")(converter)
        body = f"y = com.example.Custom{attributes}({inputs})"
        return bridge.load(write_onnx(tmp_path / "m.onnx", "(float[2] x) => (float[2] y)", body))

    return load_model


@pytest.mark.parametrize("name", ["hard_swish", "HardSwish", "transpose"])
def test_builtin_name_is_rejected_before_any_op_is_imported(name):
    script = f"import bridge\n@bridge.composite\ndef {name}(x): return x"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "is defined by both model-bridge and plugin" in process.stderr


def test_only_the_defining_plugin_may_redefine_a_composite(tmp_path):
    for _ in range(2):

        @bridge.composite
        def negate_twice(x):
            return ops.neg(-x)

    source = "import bridge\n@bridge.composite\ndef negate_twice(x): return x"
    (tmp_path / "other.py").write_text(source)
    with pytest.raises(bridge.BridgeError, match=r"'negate_twice'.*registration\.py.*other\.py"):
        bridge.load_plugin(tmp_path / "other.py")


@pytest.mark.parametrize("elementwise", [False, True])
def test_random_composite_is_never_merged_or_folded(elementwise):
    @bridge.composite(elementwise=elementwise)
    def add_noise(x, *, enabled=True):
        return x + ops.random("normal", x.shape, x.dtype) if enabled else -x

    @bridge.composite
    def add_nested_noise(x):
        return add_noise(x)

    def build_graph(x):
        assert add_noise(x, enabled=False) is add_noise(x, enabled=False)
        zeros = ops.full((4,), 0, FLOAT32)
        return [add_noise(x) - add_noise(x), add_nested_noise(zeros) - add_nested_noise(zeros)]

    module = build_module(build_graph, x="float32[4]")
    for variant in (module, optimize_module(module), decompose_composites(module)):
        model = bridge.compile(variant)
        first, second = (list(model({"x": [0] * 4}).values()) for _ in range(2))
        assert np.all(first) and np.all(np.not_equal(first, second))


def test_plugin_rewrite_precedes_builtin_rewrites():
    @bridge.rewrite(patterns.value("x") * patterns.sigmoid("x"))
    def replace_silu(result, x):
        return ops.tanh(x)

    assert list_op_names(
        optimize_module(build_module(lambda x: x * ops.sigmoid(x), x="float32[n]"))
    ) == ["tanh"]


@pytest.mark.parametrize("load_order", [("tanh", "cos"), ("cos", "tanh")])
def test_plugin_rewrites_are_ordered_by_file_name(tmp_path, load_order):
    for name in load_order:
        source = f"""
            from bridge import ops, patterns, rewrite
            rewrite(patterns.sin("x"))(lambda result, x: ops.{name}(x))
        """
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        bridge.load_plugin(tmp_path / f"{name}.py")
    assert list_op_names(optimize_module(build_module(ops.sin, x="float32[n]"))) == ["cos"]


def raise_runtime_error(x):
    raise RuntimeError("not implemented")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.sigmod(x), r"py:\d+: AttributeError.*sigmod"),
        (raise_runtime_error, "RuntimeError: not implemented"),
        # The builder of the branch raises an InternalError, which is then attributed.
        pytest.param(
            lambda x: ops.cond(ops.reduce(x, "sum") > 0, lambda: [{}[x]], list),
            "KeyError",
            marks=pytest.mark.internal_error,
        ),
        (lambda x: ops.reshape(x, (3,)), "cannot be reshaped"),
        (lambda x: np.zeros(2), "got ndarray"),
        (lambda x: None, "returned 0|got NoneType"),
    ],
)
@pytest.mark.parametrize("role", ["converter", "composite", "rewrite"])
def test_error_is_attributed_to_the_plugin(load_custom_model, role, function, message):
    def call_function(x):
        return function(x)

    converter = call_function
    if role == "composite":
        composite = bridge.composite(call_function)
        converter = lambda x: composite(x)  # noqa: E731
    elif role == "rewrite":
        bridge.rewrite(patterns.sin("x"))(lambda result, x: function(x))
        converter = lambda x: ops.sin(x)  # noqa: E731
    with pytest.raises(bridge.BridgeError, match=message) as caught:
        load_custom_model(converter)
    caught.match(rf"\(com.example.Custom\): {role} '.*' of plugin .*test_plugin_registration\.py")
    assert "export" not in str(caught.value).lower()


def convert_annotated(x: Value, low: Value, high: Value) -> Value:
    return x


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ("x", "", "has 1 inputs"),
        ('x, "", x', "", r"required input 1 \('low'\)"),
        ("x, x, x", "<beta = 2>", "unknown attribute 'beta'"),
    ],
)
def test_signature_mismatch_names_the_converter(load_custom_model, inputs, attributes, message):
    with pytest.raises(bridge.BridgeError, match=f"convert_annotated.*{message}.*signature"):
        load_custom_model(convert_annotated, inputs, attributes)


@pytest.mark.parametrize("inputs", ['x, "", x', 'x, "", ""'])
@pytest.mark.parametrize(
    "converter",
    [
        lambda x, scale, shift: x * (2 if scale is None else scale),
        lambda x, scale=None, shift=None: x * (2 if scale is None else scale),
        lambda x, scale=2, shift=0: x * scale,
        lambda x, *others: x * (others[0] if others and others[0] else 2),
    ],
)
def test_unannotated_converter_accepts_omitted_inputs(load_custom_model, converter, inputs):
    actual = run_module(load_custom_model(converter, inputs), x=[1, 3])
    assert_outputs_close(actual, np.float32([2, 6]), rtol=0, atol=0)


def test_builtin_converter_still_requires_its_inputs():
    with pytest.raises(bridge.BridgeError, match=r"required input 0.*export"):
        Converter(ops.sin, 0, {}).check_omitted_inputs([None])
