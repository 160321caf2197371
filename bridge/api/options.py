"""The one declaration of the load and save options.

The API's validation, the command-line flags, and the service's fields and OpenAPI schema all
derive from these tables. `--help` imports this module, so it must not import NumPy.
"""

from bridge.api.option_types import (
    Option,
    parse_constant,
    parse_shape,
    validate_bound,
    validate_constant,
    validate_shape,
)
from bridge.backends.registry import BACKEND_NAMES, FILE_SUFFIXES

LOAD_OPTIONS = (
    Option(
        "shapes",
        "mapping",
        "--shape",
        "an input's shape; a name is a dynamic dimension, and equal names are equal dimensions",
        metavar="NAME=DIMS",
        example="input_ids=batch,128",
        parse_item=parse_shape,
        validate_item=validate_shape,
    ),
    Option(
        "dtypes",
        "mapping",
        "--dtype",
        "an input's dtype, if the file declares none (MXNet)",
        metavar="NAME=DTYPE",
        example="data=int32",
    ),
    Option(
        "bounds",
        "mapping",
        "--bound",
        "the upper bound of a dynamic dimension",
        metavar="NAME=N",
        example="seq=512",
        parse_item=int,
        validate_item=validate_bound,
    ),
    Option(
        "constants",
        "mapping",
        "--constant",
        "bind an input to a JSON value or, on the command line, to an .npy file",
        metavar="NAME=VALUE",
        example="axes=[0,2]",
        parse_item=parse_constant,
        validate_item=validate_constant,
    ),
    Option("inputs", "names", "--input", "extract a subgraph with this tensor as an input", "NAME"),
    Option(
        "outputs", "names", "--output", "extract a subgraph with this tensor as an output", "NAME"
    ),
    Option(
        "channels_first",
        "names",
        "--channels-first",
        "transpose this input or output from NHWC to NCHW",
        metavar="NAME",
    ),
    Option(
        "signature",
        "string",
        "--signature",
        "the signature of a SavedModel",
        metavar="KEY",
        frontend="tensorflow",
    ),
    Option(
        "tags",
        "names",
        "--tag",
        "a tag that selects the meta graph of a SavedModel",
        metavar="NAME",
        frontend="tensorflow",
    ),
    Option(
        "params",
        "path",
        "--params",
        "the parameter file of an MXNet model",
        metavar="FILE",
        frontend="mxnet",
    ),
    Option("optimize", "boolean", "--no-optimize", "apply the graph rewrites", default=True),
)

BACKEND_OPTION = Option(
    "backend",
    "string",
    "--backend",
    "the back end that computes the outputs",
    default="numpy",
    choices=BACKEND_NAMES,
)
DEVICE_OPTION = Option(
    "device",
    "string",
    "--device",
    "the device to compile or tune for",
    default="cpu",
    choices=("cpu", "cuda"),
)
TARGET_OPTION = Option(
    "target",
    "string",
    "--to",
    "the output format; iree is StableHLO legalized for IREE",
    choices=tuple(FILE_SUFFIXES),
    query_name="to",
)
CHECKS_OPTION = Option(
    "checks",
    "boolean",
    "--no-checks",
    "emit the source model's runtime checks (a .bridge file always keeps them)",
    default=True,
    query_name="checks",
)
SAVE_OPTIONS = (
    TARGET_OPTION,
    Option("opset", "integer", "--opset", "the ONNX opset version", "N", query_name="opset"),
    Option(
        "composites",
        "boolean",
        "--composites",
        "emit composite operations as stablehlo.composite",
        default=False,
        query_name="composites",
    ),
    DEVICE_OPTION,
    CHECKS_OPTION,
)
