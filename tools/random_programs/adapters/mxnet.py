"""Writes a program as an MXNet symbol and its parameters, and runs it without graph fusion.

The classic operators have no scalars and no booleans, so a mask is a float32 tensor.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx

from tools.random_programs.adapters import SourceRejectionError, UndefinedResultError
from tools.random_programs.program import Dialect, Program, Region, Statement

DIALECT = Dialect(
    "mxnet",
    unsupported_ops=frozenset(
        {"round_even", "floor_div", "trunc_mod", "squared_difference", "slice_fraction"}
        | {"pad_to_multiple", "lower_triangle", "scatter", "compress"}
    ),
    index_modes=("clip", "wrap"),
    resize_modes=(("nearest", "asymmetric"), ("linear", "align_corners"), ("linear", "half_pixel")),
    has_scalars=False,
    empty_probability=0.15,
)

sym = mx.sym
_MAX_ITERATIONS = 4

# Operators whose operands and attributes match those of an MXNet function.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(sym, op) for op in ("abs", "sign", "floor", "ceil", "relu", "square", "sqrt")},
    **{op: getattr(sym, op) for op in ("rsqrt", "exp", "log", "sin", "cos", "tanh", "erf")},
    **{op: getattr(sym, op) for op in ("sigmoid", "reciprocal", "softmax", "log_softmax")},
    **{op: getattr(sym, op) for op in ("logical_not", "expand_dims", "squeeze", "stack")},
    **{op: getattr(sym, op) for op in ("reverse", "reshape_like", "broadcast_like", "one_hot")},
    **{op: getattr(sym, f"broadcast_{op}") for op in ("add", "sub", "mul", "div", "maximum")},
    **{op: getattr(sym, f"broadcast_{op}") for op in ("minimum", "logical_and", "logical_or")},
    "neg": sym.negative,
    "round_away": sym.round,
    "trunc_div": sym.broadcast_div,
    "floor_mod": sym.broadcast_mod,
    "gather": sym.take,
    "softplus": lambda x: sym.Activation(x, act_type="softrelu"),
    "elu": lambda x: sym.LeakyReLU(x, act_type="elu", slope=1),
    "leaky_relu": lambda x, alpha: sym.LeakyReLU(x, slope=alpha),
    "pow": lambda x, exponent: x**exponent,
    "clip": lambda x, low, high: sym.clip(x, low, high),
    "less": lambda x, y: sym.cast(sym.broadcast_lesser(x, y), "float32"),
    "greater_equal": lambda x, y: sym.cast(sym.broadcast_greater_equal(x, y), "float32"),
    "equal": lambda x, y: sym.cast(sym.broadcast_equal(x, y), "float32"),
    "cast": lambda x, dtype: sym.cast(x != 0, "float32") if dtype == "bool" else sym.cast(x, dtype),
    "reduce": lambda x, kind, axes, keepdims: getattr(sym, kind)(x, axis=axes, keepdims=keepdims),
    "argmax": lambda x, axis: sym.cast(sym.argmax(x, axis), "int64"),
    "argmin": lambda x, axis: sym.cast(sym.argmin(x, axis), "int64"),
    "top_k_values": lambda x, k: sym.topk(x, k=k, ret_typ="value"),
    "top_k_indices": lambda x, k: sym.topk(x, k=k, dtype="int32"),
    "transpose": lambda x, perm: sym.transpose(x, perm),
    "merge_axes": lambda x, axis: sym.reshape(x, (*[0] * axis, -3, -2)),
    "split_axis": lambda x, axis, factor: sym.reshape(x, (*[0] * axis, -4, -1, factor, -2)),
    "concat": lambda *operands, axis: sym.concat(*operands, dim=axis),
    "tile": lambda x, repeats: sym.tile(x, repeats),
    "slice_like": lambda x, like, axis: sym.slice_like(x, like, axes=(axis,)),
    "split": lambda x, axis, count, index: sym.split(x, count, axis)[index],
    "dimension": lambda x, axis: sym.cast(sym.slice(sym.shape_array(x), axis, axis + 1), "int32"),
    "arange_like": lambda x, axis: sym.cast(sym.contrib.arange_like(x, axis=axis), "int32"),
    "pick": lambda x, indices, mode: sym.pick(x, indices, axis=-1, mode=mode),
    "matmul": sym.linalg.gemm2,
    "layer_norm": lambda *operands, epsilon: sym.LayerNorm(*operands, eps=epsilon),
    "batch_norm": lambda *operands, axis, epsilon: sym.BatchNorm(
        *operands, eps=epsilon, fix_gamma=False
    ),
}


class SymbolEmitter:
    def __init__(self, program: Program) -> None:
        self.types = program.types
        self.parameters: dict[str, Any] = {}

    def emit_region(self, region: Region, scope: dict[str, Any], *arguments: Any) -> list[Any]:
        scope = scope | dict(zip(region.parameters, arguments))
        for statement in region.statements:
            operands = [scope[name] for name in statement.operands]
            if statement.op == "constant":
                result = self.add_parameter(statement.name, statement.attributes["value"])
            elif statement.regions:
                result = self.emit_control_flow(statement, scope, *operands)
            elif statement.op in _FUNCTIONS:
                result = _FUNCTIONS[statement.op](*operands, **statement.attributes)
            else:
                result = self.emit_operator(statement, *operands)
            scope[statement.name] = result
        return [scope[name] for name in region.results]

    def add_parameter(self, name: str, value: Any) -> Any:
        self.parameters[name] = mx.nd.array(value, dtype=value.dtype)
        return sym.var(name, shape=value.shape, dtype=value.dtype)

    def emit_operator(self, statement: Statement, x: Any, *others: Any) -> Any:
        shapes = [self.types[name].shape for name in statement.operands]
        match statement.op, statement.attributes:
            case "where", _:  # MXNet's does not broadcast
                zeros = sym.broadcast_add(*map(sym.zeros_like, others))
                zeros = sym.broadcast_mul(zeros, sym.cast(x, self.types[statement.name].dtype))
                mask = sym.broadcast_add(x, sym.cast(zeros, "float32"))
                return sym.where(mask, *(sym.broadcast_add(y, zeros) for y in others))
            case "cumsum", {"axis": axis, "exclusive": exclusive, "reverse": reverse}:
                totals = sym.cumsum(sym.reverse(x, axis) if reverse else x, axis=axis)
                totals = sym.reverse(totals, axis) if reverse else totals
                return totals - x if exclusive else totals
            case "slice", {"axis": axis, "start": start, "stop": stop, "step": step}:
                return sym.slice(x, *((*[None] * axis, item) for item in (start, stop, step)))
            case "pad", {"amounts": amounts, "mode": mode, "value": value}:
                return sym.pad(x, mode=mode, pad_width=sum(amounts, ()), constant_value=value)
            case "dense", _:
                weight, bias = sym.transpose(others[0]), others[1]
                return sym.FullyConnected(x, weight, bias, num_hidden=shapes[2][0], flatten=False)
            case "conv", {"strides": strides, "dilations": dilations, "padding": padding}:
                return sym.Convolution(
                    *(x, *others),
                    kernel=shapes[1][2:],
                    num_filter=shapes[1][0],
                    stride=strides,
                    dilate=dilations,
                    pad=padding,
                    num_group=statement.attributes["groups"],
                    no_bias=True,
                )
            case "conv_transpose", {"strides": strides}:
                return sym.Deconvolution(
                    x, *others, kernel=shapes[1][2:], num_filter=shapes[1][1], stride=strides
                )
            case "pool", attributes:
                return sym.Pooling(
                    x,
                    pool_type="max" if attributes["kind"] == "max" else "avg",
                    kernel=attributes["window"],
                    stride=attributes["strides"],
                    pad=attributes["padding"],
                    pooling_convention="full" if attributes["ceil_mode"] else "valid",
                    count_include_pad=attributes["count_padding"],
                )
            case "resize", {"method": "nearest", "scale": scale}:
                return sym.UpSampling(x, scale=int(scale), sample_type="nearest")
            case "resize", {"size": size, "scale": scale, "coordinates": coordinates}:
                keys = ("height", "width") if size else ("scale_height", "scale_width")
                targets = dict(zip(keys, size or (scale, scale)))
                align_corners = coordinates == "align_corners"
                return sym.contrib.BilinearResize2D(x, align_corners=align_corners, **targets)
        raise NotImplementedError(statement.op)

    def emit_control_flow(
        self, statement: Statement, scope: dict[str, Any], control: Any, initial: Any = None
    ) -> Any:
        def emit_body(*arguments: Any, index: int = 0) -> Any:
            return self.emit_region(statement.regions[index], scope, *arguments)[0]

        def emit_scan_step(row: Any, state: Any) -> tuple[Any, Any]:
            result = emit_body(row, state)
            return result, sym.identity(result)

        if statement.op == "if":
            return sym.contrib.cond(control, emit_body, lambda: emit_body(index=1), statement.name)
        if statement.op == "scan":
            stacked, state = sym.contrib.foreach(emit_scan_step, control, initial, statement.name)
            return stacked if statement.attributes["stacked"] else state
        return sym.contrib.while_loop(
            lambda index, _: sym.broadcast_lesser(index, control),
            lambda index, state: ([], [index + 1, emit_body(index, state)]),
            [sym.zeros_like(control), initial],
            max_iterations=_MAX_ITERATIONS,
            name=statement.name,
        )[1][1]


def export_model(program: Program, directory: Path) -> tuple[dict[str, Any], Callable]:
    # Only NumPy's shape rules have empty tensors.
    has_empty_input = any(not array.size for arrays in program.inputs.values() for array in arrays)
    emitter = SymbolEmitter(program)
    with mx.np_shape(has_empty_input):
        variables = {name: sym.var(name) for name in program.inputs}
        results = emitter.emit_region(Region((), program.statements, program.outputs), variables)
        group = sym.Group(
            [sym.identity(x, name=f"out_{n}") for n, x in zip(program.outputs, results)]
        )
        group.save(str(directory / "model-symbol.json"))
        parameters = emitter.parameters
        states = {name: parameters.pop(name) for name in group.list_auxiliary_states()}
        arrays = {f"arg:{name}": array for name, array in parameters.items()}
        arrays |= {f"aux:{name}": array for name, array in states.items()}
        if arrays:
            mx.nd.save(str(directory / "model-0000.params"), arrays)

    def run_executor(inputs: dict[str, Any]) -> dict[str, Any]:
        with mx.np_shape(has_empty_input):
            arguments = {name: mx.nd.array(x, dtype=x.dtype) for name, x in inputs.items()}
            try:
                executor = group.bind(
                    mx.cpu(), parameters | arguments, grad_req="null", aux_states=states
                )
                return dict(zip(group.list_outputs(), (x.asnumpy() for x in executor.forward())))
            except mx.MXNetError as error:
                # Shape errors name their operator. Valid empty tensors break some kernels, and
                # stop shape inference under the classic rules, where 0 means unknown.
                if "Error in operator" in str(error) and "InferShape failed" not in str(error):
                    raise SourceRejectionError(str(error)[-300:]) from None
                raise UndefinedResultError(str(error)[-300:]) from None

    options = {
        "shapes": {name: program.types[name].shape for name in program.inputs},
        "dtypes": {name: program.types[name].dtype for name in program.inputs},
    }
    return {"model": "model-symbol.json", "load": options}, run_executor
