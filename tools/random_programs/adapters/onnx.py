"""Writes a program as an ONNX model, and runs it on ONNX Runtime without optimisations."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tools.random_programs.adapters import SourceRejectionError, UndefinedResultError
from tools.random_programs.program import Dialect, Program, Region, Statement

DIALECT = Dialect(
    "onnx",
    unsupported_ops=frozenset({"round_away", "floor_div", "squared_difference"}),
    index_modes=("negative",),
    resize_modes=tuple(
        (method, coordinates)
        for method in ("nearest", "linear")
        for coordinates in ("half_pixel", "asymmetric", "align_corners")
    ),
)

# Operators whose operands and attributes match those of an ONNX operator.
_OP_TYPES = {
    **{op: op.title() for op in ("neg", "abs", "sign", "floor", "ceil", "relu", "sqrt", "exp")},
    **{op: op.title() for op in ("log", "sin", "cos", "tanh", "erf", "sigmoid", "softplus", "elu")},
    **{op: op.title() for op in ("reciprocal", "add", "sub", "mul", "div", "less", "equal")},
    **{op: op.title() for op in ("where", "softmax", "transpose", "concat")},
    "round_even": "Round",
    "leaky_relu": "LeakyRelu",
    "log_softmax": "LogSoftmax",
    "maximum": "Max",
    "minimum": "Min",
    "trunc_div": "Div",
    "floor_mod": "Mod",
    "greater_equal": "GreaterOrEqual",
    "logical_not": "Not",
    "logical_and": "And",
    "logical_or": "Or",
    "matmul": "MatMul",
    "layer_norm": "LayerNormalization",
}
_MAX_INDEX = 2**63 - 1
# Errors of ONNX Runtime on input for which the specification has a result: a Scan of no rows.
_KERNEL_LIMITATIONS = ("Invalid dim0_offset",)


def _get_element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class GraphEmitter:
    def __init__(self, program: Program) -> None:
        self.types = program.types
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.names = (f"t{index}" for index in itertools.count())

    def emit(self, op_type: str, *operands: Any, output_count: int = 1, **attributes: Any) -> Any:
        """An operand that is not a name becomes an initializer."""
        inputs = [x if isinstance(x, str) else self.add_initializer(x) for x in operands]
        outputs = [next(self.names) for _ in range(output_count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, outputs[0], **attributes))
        return outputs[0] if output_count == 1 else outputs

    def add_initializer(self, value: Any, name: str | None = None) -> str:
        self.initializers.append(
            numpy_helper.from_array(np.asarray(value), name or next(self.names))
        )
        return self.initializers[-1].name

    def describe_value(self, name: str, is_dynamic: bool = True) -> onnx.ValueInfoProto:
        dtype, shape = self.types[name].dtype, self.types[name].shape
        shape = [None] * len(shape) if is_dynamic else shape
        return helper.make_tensor_value_info(name, _get_element_type(dtype), shape)

    def emit_statements(self, statements: tuple[Statement, ...]) -> None:
        for statement in statements:
            if statement.op == "constant":
                self.add_initializer(statement.attributes["value"], statement.name)
                continue
            emit = self.emit_control_flow if statement.regions else self.emit_operator
            result = emit(statement, *statement.operands, **statement.attributes)
            outputs = self.nodes[-1].output
            outputs[list(outputs).index(result)] = statement.name

    def emit_dim(self, x: str, axis: int) -> str:
        return self.emit("Gather", self.emit("Shape", x), [axis])

    def emit_reshape(self, x: str, start: int, stop: int, *dims: Any) -> str:
        """Replace the axes from `start` to `stop` by `dims`."""
        parts = self.emit("Shape", x, end=start), *dims, self.emit("Shape", x, start=stop)
        return self.emit("Reshape", x, self.emit("Concat", *parts, axis=0), allowzero=1)

    def emit_operator(self, statement: Statement, x: str, *others: str, **attributes: Any) -> str:
        emit, op, axis = self.emit, statement.op, attributes.get("axis")
        if op in _OP_TYPES:
            return emit(_OP_TYPES[op], x, *others, **attributes)
        make_element = np.dtype(self.types[x].dtype).type
        rank, int32 = len(self.types[x].shape), onnx.TensorProto.INT32
        match op, attributes:
            case "square", _:
                return emit("Mul", x, x)
            case "rsqrt", _:
                return emit("Reciprocal", emit("Sqrt", x))
            case "pow", {"exponent": exponent}:
                return emit("Pow", x, make_element(exponent))
            case "clip", {"low": low, "high": high}:
                return emit("Clip", x, make_element(low), make_element(high))
            case "trunc_mod", _:
                return emit("Mod", x, *others, fmod=1)
            case "cast", {"dtype": dtype}:
                return emit("Cast", x, to=_get_element_type(dtype))
            case "reduce", {"kind": kind, "axes": axes, "keepdims": keepdims}:
                return emit(f"Reduce{kind.title()}", x, axes, keepdims=keepdims)
            case "argmax" | "argmin", _:
                return emit(f"Arg{op[3:].title()}", x, axis=axis, keepdims=0)
            case "top_k_values", {"k": k}:
                return emit("TopK", x, [k], output_count=2)[0]
            case "top_k_indices", {"k": k}:
                return emit("Cast", emit("TopK", x, [k], output_count=2)[1], to=int32)
            case "cumsum", {"exclusive": exclusive, "reverse": reverse}:
                return emit("CumSum", x, axis, exclusive=exclusive, reverse=reverse)
            case "expand_dims", _:
                return emit("Unsqueeze", x, [axis])
            case "squeeze", _:
                return emit("Squeeze", x, [axis])
            case "merge_axes", _:
                product = emit("Mul", self.emit_dim(x, axis), self.emit_dim(x, axis + 1))
                return self.emit_reshape(x, axis, axis + 2, product)
            case "split_axis", {"factor": factor}:
                quotient = emit("Div", self.emit_dim(x, axis), [factor])
                return self.emit_reshape(x, axis, axis + 1, quotient, [factor])
            case "reshape_like", _:
                return emit("Reshape", x, emit("Shape", *others), allowzero=1)
            case "broadcast_like", _:
                return emit("Expand", x, emit("Shape", *others))
            case "stack", _:
                return emit(
                    "Concat", *(emit("Unsqueeze", y, [axis]) for y in (x, *others)), axis=axis
                )
            case "tile", {"repeats": repeats}:
                return emit("Tile", x, repeats)
            case "reverse", _:
                return emit("Slice", x, [-1], [-_MAX_INDEX], [axis], [-1])
            case "slice", {"start": start, "stop": stop, "step": step}:
                start = (0 if step > 0 else -1) if start is None else start
                stop = (_MAX_INDEX if step > 0 else -_MAX_INDEX) if stop is None else stop
                return emit("Slice", x, [start], [stop], [axis], [step])
            case "slice_like", _:
                return emit("Slice", x, [0], self.emit_dim(*others, axis), [axis])
            case "slice_fraction", {"fraction": fraction}:
                dim = emit("Cast", self.emit_dim(x, axis), to=onnx.TensorProto.FLOAT)
                stop = emit(
                    "Cast", emit("Mul", dim, np.float32(fraction)), to=onnx.TensorProto.INT64
                )
                return emit("Slice", x, [0], stop, [axis])
            case "split", {"count": count, "index": index}:
                return emit("Split", x, output_count=count, num_outputs=count, axis=axis)[index]
            case "pad", {"amounts": amounts, "mode": mode, "value": value}:
                return emit("Pad", x, np.transpose(amounts).ravel(), make_element(value), mode=mode)
            case "pad_to_multiple", {"multiple": multiple, "value": value}:
                amount = emit("Mod", emit("Neg", self.emit_dim(x, axis)), [multiple])
                amounts = emit("Concat", [0] * (rank + axis), amount, axis=0)
                if axis < rank - 1:
                    amounts = emit("Concat", amounts, [0] * (rank - axis - 1), axis=0)
                return emit("Pad", x, amounts, make_element(value))
            case "lower_triangle", _:
                return emit("Trilu", x, upper=0)
            case "dimension", _:
                return emit("Cast", self.emit_dim(x, axis), to=int32)
            case "arange_like", _:
                return emit(
                    "Cast", emit("Range", 0, emit("Squeeze", self.emit_dim(x, axis)), 1), to=int32
                )
            case "gather", _:
                return emit("Gather", x, *others, axis=axis)
            case "pick", _:
                indices = emit("Unsqueeze", *others, [-1])
                return emit("Squeeze", emit("GatherElements", x, indices, axis=-1), [-1])
            case "scatter", {"combine": combine}:
                indices = emit("Unsqueeze", emit("Cast", others[0], to=onnx.TensorProto.INT64), [1])
                reduction = "none" if combine == "update" else combine
                return emit("ScatterND", x, indices, others[1], reduction=reduction)
            case "one_hot", {"depth": depth}:
                indices = emit("Cast", x, to=onnx.TensorProto.INT64)
                return emit("OneHot", indices, depth, np.float32([0, 1]))
            case "compress", _:
                return emit("Compress", x, *others, axis=axis)
            case "dense", _ if rank == 2:
                return emit("Gemm", x, *others)
            case "dense", _:
                return emit("Add", emit("MatMul", x, others[0]), others[1])
        return self.emit_image_operator(op, x, *others, **attributes)

    def emit_image_operator(self, op: str, *operands: str, **attributes: Any) -> str:
        settings = {key: attributes[key] for key in ("strides", "dilations") if key in attributes}
        if padding := attributes.get("padding"):
            settings |= {"auto_pad": "SAME_UPPER"} if padding == "same" else {"pads": padding * 2}
        match op, attributes:
            case "batch_norm", {"epsilon": epsilon}:
                return self.emit("BatchNormalization", *operands, epsilon=epsilon)
            case "conv", {"groups": groups}:
                return self.emit("Conv", *operands, group=groups, **settings)
            case "conv_transpose", _:
                return self.emit("ConvTranspose", *operands, **settings)
            case "pool", {"kind": kind, "window": window, "ceil_mode": ceil_mode}:
                settings |= {"kernel_shape": window, "ceil_mode": ceil_mode}
                if kind == "max":
                    return self.emit("MaxPool", *operands, **settings)
                settings["count_include_pad"] = attributes["count_padding"]
                return self.emit("AveragePool", *operands, **settings)
            case "resize", {"size": size, "scale": scale, "coordinates": coordinates}:
                if size:
                    leading_dims = self.emit("Shape", *operands, end=2)
                    targets = ["", self.emit("Concat", leading_dims, size, axis=0)]
                else:
                    targets = [np.float32([1, 1, scale, scale])]
                return self.emit(
                    "Resize",
                    *(*operands, "", *targets),
                    mode=attributes["method"],
                    coordinate_transformation_mode=coordinates,
                    nearest_mode="floor" if coordinates == "asymmetric" else "round_prefer_floor",
                )
        raise NotImplementedError(op)

    def emit_control_flow(
        self, statement: Statement, control: str, initial: str = "", **attributes: bool
    ) -> str:
        graphs = [self.make_subgraph(statement.op, region) for region in statement.regions]
        if statement.op == "if":
            return self.emit("If", control, then_branch=graphs[0], else_branch=graphs[1])
        if statement.op == "loop":
            count = self.emit("Cast", self.emit("Squeeze", control), to=onnx.TensorProto.INT64)
            return self.emit("Loop", count, True, initial, body=graphs[0])
        results = self.emit(
            "Scan", initial, control, output_count=2, body=graphs[0], num_scan_inputs=1
        )
        return results[attributes["stacked"]]

    def make_subgraph(self, op: str, region: Region) -> onnx.GraphProto:
        outer_nodes, self.nodes = self.nodes, []
        inputs = [self.describe_value(name) for name in reversed(region.parameters)]
        outputs = []
        if op == "loop":
            iteration, condition = next(self.names), next(self.names)
            index = self.emit("Unsqueeze", iteration, [0])
            int32 = onnx.TensorProto.INT32
            self.nodes.append(helper.make_node("Cast", [index], region.parameters[:1], to=int32))
            inputs = [_describe_scalar(iteration, "int64"), _describe_scalar(condition), inputs[0]]
            outputs.append(_describe_scalar(self.emit("Identity", condition)))
        self.emit_statements(region.statements)
        for _ in range(2 if op == "scan" else 1):  # the state, and its copy to stack
            outputs.append(self.describe_value(region.results[0]))
            outputs[-1].name = self.emit("Identity", region.results[0])
        nodes, self.nodes = self.nodes, outer_nodes
        return helper.make_graph(nodes, next(self.names), inputs, outputs)


def _describe_scalar(name: str, dtype: str = "bool") -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _get_element_type(dtype), [])


def export_model(program: Program, directory: Path) -> tuple[dict[str, Any], Callable]:
    emitter = GraphEmitter(program)
    emitter.emit_statements(program.statements)
    inputs = [emitter.describe_value(name, is_dynamic=False) for name in program.inputs]
    outputs = [emitter.describe_value(name) for name in program.outputs]
    graph = helper.make_graph(emitter.nodes, "main", inputs, outputs, emitter.initializers)
    opset = helper.make_opsetid("", (18, 19, 21, 22)[program.variant % 4])
    onnx.save(
        helper.make_model(graph, opset_imports=[opset], ir_version=10), directory / "model.onnx"
    )
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(directory / "model.onnx", options)

    def run_session(inputs: dict[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(program.outputs, session.run(None, inputs)))
        except Exception as error:
            if any(limitation in str(error) for limitation in _KERNEL_LIMITATIONS):
                raise UndefinedResultError(str(error)) from None
            raise SourceRejectionError(str(error)) from None

    return {"model": "model.onnx"}, run_session
