"""The parts of TensorFlow's protobuf messages that inference needs."""

from bridge.common.io.protobuf import compile_schema

INIT_OP_SIGNATURE = "__saved_model_init_op"  # the signature that a loader runs after the restore
REFERENCE_OFFSET = 100  # added to a DataType value to get its TF1 reference type

# The DataType names in enum order, starting at 1.
TYPE_NAMES = (
    *("FLOAT", "DOUBLE", "INT32", "UINT8", "INT16", "INT8", "STRING", "COMPLEX64", "INT64"),
    *("BOOL", "QINT8", "QUINT8", "QINT32", "BFLOAT16", "QINT16", "QUINT16", "UINT16"),
    *("COMPLEX128", "HALF", "RESOURCE", "VARIANT", "UINT32", "UINT64", "FLOAT8_E5M2"),
    *("FLOAT8_E4M3FN", "FLOAT8_E4M3FNUZ", "FLOAT8_E4M3B11FNUZ", "FLOAT8_E5M2FNUZ"),
    *("INT4", "UINT4", "INT2", "UINT2", "FLOAT4_E2M1FN"),
)
_TYPES = " ".join(
    f"DT_{name}={number} DT_{name}_REF={number + REFERENCE_OFFSET}"
    for number, name in enumerate(TYPE_NAMES, 1)
)

proto = compile_schema(
    f"""
enum DataType
    DT_INVALID=0 {_TYPES}
enum Endianness
    LITTLE=0 BIG=1
message Dim
    int64 size = 1
message TensorShapeProto
    repeated Dim dim = 2
    bool unknown_rank = 3
message TensorProto
    DataType dtype = 1
    TensorShapeProto tensor_shape = 2
    lazy bytes tensor_content = 4
    repeated float float_val = 5
    repeated double double_val = 6
    repeated int32 int_val = 7
    repeated bytes string_val = 8
    repeated float scomplex_val = 9
    repeated int64 int64_val = 10
    repeated bool bool_val = 11
    repeated double dcomplex_val = 12
    repeated int32 half_val = 13
    repeated uint32 uint32_val = 16
    repeated uint64 uint64_val = 17
    bytes float8_val = 18
message NameAttrList
    string name = 1
message ListValue
    repeated bytes s = 2
    repeated int64 i = 3
    repeated float f = 4
    repeated bool b = 5
    repeated DataType type = 6
    repeated TensorShapeProto shape = 7
    repeated TensorProto tensor = 8
    repeated NameAttrList func = 9
message AttrValue
    oneof ListValue list = 1
    oneof bytes s = 2
    oneof int64 i = 3
    oneof float f = 4
    oneof bool b = 5
    oneof DataType type = 6
    oneof TensorShapeProto shape = 7
    oneof TensorProto tensor = 8
    oneof string placeholder = 9
    oneof NameAttrList func = 10
message NodeDef
    string name = 1
    string op = 2
    repeated string input = 3
    map<string,AttrValue> attr = 5
message ArgDef
    string name = 1
message OpDef
    string name = 1
    repeated ArgDef input_arg = 2
    repeated ArgDef output_arg = 3
message OpList
    repeated OpDef op = 1
message FunctionDef
    OpDef signature = 1
    repeated NodeDef node_def = 3
    map<string,string> ret = 4
    map<string,AttrValue> attr = 5
    map<string,string> control_ret = 6
message FunctionDefLibrary
    repeated FunctionDef function = 1
message VersionDef
    int32 producer = 1
message GraphDef
    repeated NodeDef node = 1
    FunctionDefLibrary library = 2
    VersionDef versions = 4
message CooSparse
    string values_tensor_name = 1
    string indices_tensor_name = 2
    string dense_shape_tensor_name = 3
message CompositeTensor
    repeated TensorInfo components = 2
message TensorInfo
    string name = 1
    DataType dtype = 2
    TensorShapeProto tensor_shape = 3
    CooSparse coo_sparse = 4
    CompositeTensor composite_tensor = 5
message SignatureDef
    map<string,TensorInfo> inputs = 1
    map<string,TensorInfo> outputs = 2
message MetaInfoDef
    OpList stripped_op_list = 2
    repeated string tags = 4
message SaverDef
    string restore_op_name = 3
message NoneValue
message TensorSpecProto
    string name = 1
    TensorShapeProto shape = 2
    DataType dtype = 3
message Values
    repeated StructuredValue values = 1
message DictValue
    map<string,StructuredValue> fields = 1
message PairValue
    string key = 1
    StructuredValue value = 2
message NamedTupleValue
    repeated PairValue values = 2
message StructuredValue
    oneof NoneValue none_value = 1
    oneof double float64_value = 11
    oneof sint64 int64_value = 12
    oneof string string_value = 13
    oneof bool bool_value = 14
    oneof TensorSpecProto tensor_spec_value = 33
    oneof TensorSpecProto bounded_tensor_spec_value = 35
    oneof Values list_value = 51
    oneof Values tuple_value = 52
    oneof DictValue dict_value = 53
    oneof NamedTupleValue named_tuple_value = 54
message FunctionSpec
    StructuredValue fullargspec = 1
    bool is_method = 2
message SavedFunction
    repeated string concrete_functions = 1
    FunctionSpec function_spec = 2
message SavedBareConcreteFunction
    string concrete_function_name = 1
    FunctionSpec function_spec = 4
message SavedConcreteFunction
    repeated int32 bound_inputs = 2
    StructuredValue canonicalized_input_signature = 3
    StructuredValue output_signature = 4
message SavedVariable
    DataType dtype = 1
    TensorShapeProto shape = 2
    string name = 6
message SavedConstant
    string operation = 1
message ObjectReference
    int32 node_id = 1
    string local_name = 2
message SavedObject
    repeated ObjectReference children = 1
    SavedFunction function = 6
    SavedVariable variable = 7
    SavedBareConcreteFunction bare_concrete_function = 8
    SavedConstant constant = 9
message SavedObjectGraph
    repeated SavedObject nodes = 1
    map<string,SavedConcreteFunction> concrete_functions = 2
message SerializedTensor
    string name = 1
    string checkpoint_key = 3
message TrackableObject
    repeated ObjectReference children = 1
    repeated SerializedTensor attributes = 2
message TrackableObjectGraph
    repeated TrackableObject nodes = 1
message NodeList
    repeated string value = 1
message CollectionDef
    NodeList node_list = 1
message MetaGraphDef
    MetaInfoDef meta_info_def = 1
    GraphDef graph_def = 2
    SaverDef saver_def = 3
    map<string,CollectionDef> collection_def = 4
    map<string,SignatureDef> signature_def = 5
    SavedObjectGraph object_graph_def = 7
message SavedModel
    repeated MetaGraphDef meta_graphs = 2
message CheckpointState
    string model_checkpoint_path = 1
message BundleHeaderProto
    int32 num_shards = 1
    Endianness endianness = 2
message Extent
    int64 start = 1
    oneof int64 length = 2
message TensorSliceProto
    repeated Extent extent = 1
message BundleEntryProto
    DataType dtype = 1
    TensorShapeProto shape = 2
    int32 shard_id = 3
    int64 offset = 4
    int64 size = 5
    fixed32 crc32c = 6
    repeated TensorSliceProto slices = 7
""",
    syntax="proto3",
)
