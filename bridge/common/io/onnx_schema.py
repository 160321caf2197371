"""The messages of an ONNX file, for both the frontend and the writer."""

from bridge.common.errors import BridgeError
from bridge.common.io.protobuf import compile_schema
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import DType

# Enums are declared as int32, so that a value from a newer release is seen rather than dropped.
proto = compile_schema("""
message ModelProto
  int64 ir_version = 1
  string producer_name = 2
  string producer_version = 3
  string domain = 4
  int64 model_version = 5
  string doc_string = 6
  GraphProto graph = 7
  repeated OperatorSetIdProto opset_import = 8
  repeated StringStringEntryProto metadata_props = 14
  repeated FunctionProto functions = 25
message OperatorSetIdProto
  string domain = 1
  int64 version = 2
message StringStringEntryProto
  string key = 1
  string value = 2
message GraphProto
  repeated NodeProto node = 1
  string name = 2
  repeated TensorProto initializer = 5
  string doc_string = 10
  repeated ValueInfoProto input = 11
  repeated ValueInfoProto output = 12
  repeated ValueInfoProto value_info = 13
  repeated SparseTensorProto sparse_initializer = 15
  repeated StringStringEntryProto metadata_props = 16
message FunctionProto
  string name = 1
  repeated string input = 4
  repeated string output = 5
  repeated string attribute = 6
  repeated NodeProto node = 7
  repeated OperatorSetIdProto opset_import = 9
  string domain = 10
  repeated AttributeProto attribute_proto = 11
  string overload = 13
message NodeProto
  repeated string input = 1
  repeated string output = 2
  string name = 3
  string op_type = 4
  repeated AttributeProto attribute = 5
  string domain = 7
  string overload = 8
message AttributeProto
  string name = 1
  float f = 2
  int64 i = 3
  bytes s = 4
  TensorProto t = 5
  GraphProto g = 6
  repeated float floats = 7
  repeated int64 ints = 8
  repeated bytes strings = 9
  repeated TensorProto tensors = 10
  repeated GraphProto graphs = 11
  TypeProto tp = 14
  int32 type = 20
  string ref_attr_name = 21
  SparseTensorProto sparse_tensor = 22
message TensorProto
  repeated int64 dims = 1
  int32 data_type = 2
  Segment segment = 3
  lazy packed float float_data = 4
  packed int32 int32_data = 5
  repeated bytes string_data = 6
  packed int64 int64_data = 7
  string name = 8
  lazy bytes raw_data = 9
  packed double double_data = 10
  packed uint64 uint64_data = 11
  repeated StringStringEntryProto external_data = 13
  int32 data_location = 14
message Segment
  int64 begin = 1
  int64 end = 2
message SparseTensorProto
  TensorProto values = 1
  TensorProto indices = 2
  repeated int64 dims = 3
message ValueInfoProto
  string name = 1
  TypeProto type = 2
  string doc_string = 3
message TypeProto
  oneof TensorType tensor_type = 1
  oneof ContainerType sequence_type = 4
  oneof bytes map_type = 5
  oneof bytes sparse_tensor_type = 8
  oneof ContainerType optional_type = 9
message TensorType
  int32 elem_type = 1
  TensorShapeProto shape = 2
message ContainerType
  TypeProto elem_type = 1
message TensorShapeProto
  repeated Dimension dim = 1
message Dimension
  oneof int64 dim_value = 1
  oneof string dim_param = 2
""")

DTYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64",
    15: "complex128", 16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz",
    19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4", 23: "float4_e2m1fn",
    24: "float8_e8m0fnu", 25: "uint2", 26: "int2", 27: "float6_e2m3fn", 28: "float6_e3m2fn",
}  # fmt: skip
DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}
_STRING = 8


def decode_text(name: str | bytes) -> str:
    """Decode a name for display. Protobuf returns bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def get_dtype(code: int) -> DType:
    if code not in DTYPE_NAMES:
        kind = "strings" if code == _STRING else f"ONNX element type {code}"
        raise BridgeError(
            f"tensors of {kind} are not supported. "
            "Exclude them with inputs= or outputs= (--input, --output)."
        )
    return dtypes.parse_dtype(DTYPE_NAMES[code])


def get_dtype_code(dtype: DType) -> int:
    if dtypes.get_dtype_name(dtype) not in DTYPE_CODES:
        raise BridgeError(f"ONNX has no element type {dtype}; choose another target.")
    return DTYPE_CODES[dtypes.get_dtype_name(dtype)]
