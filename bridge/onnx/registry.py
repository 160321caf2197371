"""The registry of ONNX converters.

An operator of `ai.onnx` is registered under its own name, and any other as "domain.Op". An omitted
optional input is None. Attributes are numbers, strings, tuples of those, constants or `Subgraph`s.
A converter with the trait `takes_output_names` receives its node's output names as first argument.
"""

from bridge.common.frontend.registry import ConverterRegistry
from bridge.common.frontend.registry import parse_choice as parse_choice
from bridge.onnx.unsupported import UNSUPPORTED_OPS_BY_HINT

MAX_OPSET = 29
IGNORED_ATTRIBUTES = frozenset({"consumed_inputs"})  # an in-place hint of opsets 1 to 5

# Most used first: a lookup imports the modules in this order until it finds its operator.
_CONVERTER_MODULES = """
    elementwise shape creation matmul activations indexing slicing casts reductions
    normalization convolution pooling resize quantization control_flow recurrent attention
    microsoft microsoft_attention sequences random detection grids signals
    microsoft_quantized microsoft_nbits losses linalg packing gguf
"""

registry = ConverterRegistry("ONNX")
converts = registry.converts

registry.defer("bridge.onnx.ops", _CONVERTER_MODULES.split())
for _hint, _names in UNSUPPORTED_OPS_BY_HINT.items():
    registry.mark_unsupported(*_names, hint=_hint)


def get_operator_name(domain: str, op_type: str) -> str:
    return f"{op_type}" if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def check_choice[T: str](attribute: str, value: str, *choices: T) -> T:
    """Return `value`, which must be one of `choices`."""
    return parse_choice(attribute, value, dict(zip(choices, choices)))
