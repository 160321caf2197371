"""The Relax emitter, which maps IR values and dimensions to Relax and TIR expressions.

`checks=False` drops the checks on data-dependent dimensions. A lowering may therefore rely on an
op's shape constraints only if they are proven or checked on entry. Otherwise its kernel must stay
in bounds for all dimensions.
"""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, te, tirx

from bridge.backends.legalization.narrow_dtypes import get_storage_dtype
from bridge.backends.op_table import is_op
from bridge.backends.relax import tir
from bridge.backends.relax.checks import create_check_call, create_condition_read
from bridge.backends.relax.legalization import BACKEND_HINT
from bridge.backends.relax.lowering_table import LOWERINGS
from bridge.backends.relax.tir import Scalar
from bridge.common import dims, ops
from bridge.common.dims import Call, Dim, Shape, Symbol, collect_symbols, is_proven_le
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.ir import dtypes
from bridge.common.ir.builtin_ops import AssertSize
from bridge.common.ir.dtypes import Array, DType
from bridge.common.ir.graph import Graph, Node, Value
from bridge.common.ir.types import TensorType, Type
from bridge.common.ops.checks import Assert
from bridge.common.ops.shaping import Movement
from bridge.common.passes.assertions import Assertion

type Expr = Any  # a Relax expression

_OPAQUE_PATTERN = 8  # the `op_pattern` of a kernel that is never fused

_DIM_FUNCTIONS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": tirx.floordiv,
    "min": tirx.min,
    "max": tirx.max,
    "bcast": lambda left, right: tirx.Select(left == 1, right, left),
}


def lower_dtype(dtype: DType) -> str:
    if dtype == dtypes.COMPLEX128:
        raise BridgeError('TVM does not support dtype complex128. Use backend="numpy".')
    return dtypes.get_dtype_name(get_storage_dtype(dtype))


def create_constant(array: Array) -> Expr:
    return relax.const(
        tvm.runtime.tensor(array.view(get_storage_dtype(array.dtype))), lower_dtype(array.dtype)
    )


def create_rank_only_type(type: Type) -> Any:
    """Return the Relax type with the dtype and rank of `type`, and unknown dimensions."""
    if not isinstance(type, TensorType):
        return relax.AnyType()
    return relax.TensorType(dtype=lower_dtype(type.dtype), ndim=type.rank)


def clamp_dim(dim: Dim) -> Dim:
    """Clamp `dim` to at least 0. It is negative only after a failed check."""
    return dims.maximum(dim, 0) if isinstance(dim, dims.DimExpr) else dim


@contextmanager
def annotate_errors(source: SourceLocation | None) -> Iterator[None]:
    """Convert an exception from TVM into a `BridgeError` at `source`."""
    try:
        yield
    except BridgeError as error:
        raise error.add_source(source) from None
    except Exception as error:
        raise BridgeError(
            f"TVM cannot express this operation ({type(error).__name__}: {error}). {BACKEND_HINT}"
        ).add_source(source) from error


def _fits_dataflow_block(node: Node) -> bool:
    op = node.op
    if op.regions or op.asserts or op.random or node.defines:
        return False
    if not isinstance(op, Movement) and not is_op(op, ops.attention):  # which has transposes
        return True
    # In a dataflow block TVM tests whether each copying kernel is a reshape, and that analysis
    # raises on a dimension that is a sum, such as `batch + 2`.
    node_dims = (dim for value in (*node.operands, *node.results) for dim in value.shape)
    return not any(isinstance(dim, dims.DimExpr) and len(dim.terms) > 1 for dim in node_dims)


class ModuleContext:
    """The state that all functions of one `IRModule` share."""

    def __init__(self, *, is_pure: bool, uses_dataflow: bool, may_fuse: bool) -> None:
        self.builder = relax.BlockBuilder()
        self.is_pure, self.uses_dataflow = is_pure, uses_dataflow
        self.may_fuse = may_fuse  # whether the pipeline that builds the module is the user's
        self.checks: list[Assertion] = []  # TVM's message on a failure holds its index
        self._names: Counter[str] = Counter()

    def create_name(self, name_hint: str) -> str:
        """Return a unique identifier. TVM attaches bounds to variables by name."""
        base = name = re.sub(r"\W", "_", name_hint, flags=re.ASCII)
        while self._names[name]:
            self._names[base] += 1
            name = f"{base}_{self._names[base] - 1}"
        self._names[name] += 1
        return name


class _DimLowering(dims.Evaluator[Scalar]):
    """Lowers dimensions to TIR. Each non-polynomial term gets a variable, opaque to TVM."""

    def __init__(self, emitter: RelaxEmitter) -> None:
        super().__init__()
        self.emitter = emitter

    def evaluate_constant(self, number: int) -> Scalar:
        return tir.create_int64(max(min(number, 2**63 - 1), -(2**63)))

    def evaluate_symbol(self, symbol: Symbol) -> Scalar:
        raise BridgeError(
            f"dimension {symbol} occurs only in a sequence or optional input, so TVM cannot "
            f"bind it. Make it static with shapes= (--shape). Or: {BACKEND_HINT}"
        )

    def apply(
        self, function: str, left: Scalar, right: Scalar, *, negative: bool = False
    ) -> Scalar:
        return _DIM_FUNCTIONS[function](left, right)

    def _compute(self, dim: Dim) -> Scalar:
        computed = super()._compute(dim)
        if not isinstance(dim, Call) or not is_proven_le(0, dim):
            return computed
        variable = self.emitter.create_variable("size", dims.get_upper_bound(dim))
        with self.emitter.emit_before_dataflow():
            self.emitter.match_dims(relax.ShapeExpr([computed]), [variable])
        return variable


class RelaxEmitter:
    """Emits one Relax function or branch. `emitter[value]` is the expression for `value`."""

    node: Node  # the node being lowered

    def __init__(self, context: ModuleContext, parent: RelaxEmitter | None = None) -> None:
        self.context, self.builder = context, context.builder
        self.values: dict[Value, Expr] = dict(parent.values) if parent else {}
        self.variables: dict[Symbol, tuple[Scalar, ...]] = dict(parent.variables) if parent else {}
        self.bounds: dict[str, int] = parent.bounds if parent else {}
        self.checked_on_entry: frozenset[Symbol] = frozenset()
        self.lower_dim = _DimLowering(self)
        self.lower_dim.known.update(parent.lower_dim.known if parent else {})
        self._blocks: list[Any] = []

    def __getitem__(self, value: Value) -> Expr:
        return self.values[value]

    def create_variable(self, name: str, upper: float = math.inf) -> Scalar:
        variable = tirx.Var(self.context.create_name(name), "int64")
        if upper < 2**63:
            self.bounds[variable.name] = max(int(upper), 1)
        return variable

    def define_symbol(self, symbol: Symbol, *, signed: bool = False) -> tuple[Scalar, ...]:
        """Create the variable for `symbol`, or two if `signed`: TVM assumes that each is >= 0."""
        variable = self.create_variable(symbol.name, dims.get_upper_bound(symbol))
        if signed:
            negative_part = self.create_variable(f"{symbol.name}_below")
            self.variables[symbol] = (variable, negative_part)
            self.lower_dim.known[symbol] = variable - negative_part
        else:
            self.variables[symbol] = (variable,)
            self.lower_dim.known[symbol] = variable
        return self.variables[symbol]

    def define_shape_symbols(self, value: Value) -> None:
        """Define each symbol in the shape of `value` that has no variable yet."""
        for dim in value.shape if isinstance(value.type, TensorType) else ():
            if isinstance(dim, Symbol) and dim not in self.variables:
                self.define_symbol(dim)

    def is_checked_on_entry(self, *constrained_dims: Dim | Shape) -> bool:
        """Whether an op's constraints on `constrained_dims` are checked at function entry."""
        return collect_symbols(constrained_dims) <= self.checked_on_entry

    def lower_shape(self, shape: Iterable[Dim]) -> list[Scalar]:
        return [self.lower_dim(clamp_dim(dim)) for dim in shape]

    def lower_type(self, type: Type) -> Any:
        if not isinstance(type, TensorType):
            return relax.AnyType()
        return relax.TensorType(self.lower_shape(type.shape), lower_dtype(type.dtype))

    def match_type(self, expr: Expr, type: Type) -> Expr:
        """Cast `expr` to exactly `type`, with a runtime check if TVM infers another type."""
        expected_type = self.lower_type(type)
        expr = expr if isinstance(expr, relax.Var | tvm.ir.GenericConst) else self.emit(expr)
        if tvm_ffi.structural_equal(expr.ty, expected_type):
            return expr
        # In two steps, for the reason in `match_dims`.
        rank_only_expr = self.builder.match_cast(expr, create_rank_only_type(type))
        return self.builder.match_cast(rank_only_expr, expected_type)

    def match_shape(self, expr: Expr, shape: Shape) -> Expr:
        """Apply `match_type` with `shape` and the dtype of `expr`."""
        expr = self.emit(expr)
        return self.match_type(expr, TensorType(dtypes.parse_dtype(str(expr.ty.dtype)), shape))

    def bind(self, value: Value, expr: Expr) -> None:
        self.define_shape_symbols(value)
        self.values[value] = self.match_type(expr, value.type)

    def emit(self, expr: Expr) -> Expr:
        return self.builder.emit(expr)

    def match_dims(self, shape: Expr, pattern: Sequence[Scalar]) -> None:
        """Bind the new variables in `pattern`, and check the rest of it."""
        # TVM's lowering ignores the dimensions of an unbound shape, and its fusion would
        # substitute an expression for its variable if the type still contained it.
        opaque_shape = self.builder.match_cast(self.emit(shape), relax.ShapeType(ndim=len(pattern)))
        self.builder.match_cast(opaque_shape, relax.ShapeType(list(pattern)))

    def read_shape(self, tensor: Expr) -> list[Scalar]:
        """Bind new variables to the dimensions of a tensor whose type has only a rank.

        After a `match_cast` of the tensor itself, `CanonicalizeBindings` would confuse these
        variables with those of a later cast.
        """
        variables = [self.create_variable("size") for _ in range(tensor.ty.ndim)]
        self.match_dims(relax.op.shape_of(tensor), variables)
        return variables

    @contextmanager
    def emit_before_dataflow(self) -> Iterator[None]:
        """Emit ahead of an open dataflow block, in which TVM's fusion would lose a variable."""
        if not self.builder.current_block_is_dataflow():
            yield
            return
        self.builder._begin_binding_block()
        yield
        self._blocks.append(self.builder._end_block())

    def emit_runtime_check(
        self, condition: Scalar, message: str, source: SourceLocation | None
    ) -> None:
        """Emit a check that raises `message` unless `condition`, a TIR boolean, is true."""
        # Unlike `Select`, this folds a constant condition, which TVM could not lower.
        outcome = tirx.if_then_else(condition, tir.create_int64(1), tir.create_int64(0))
        variable = self.create_variable("holds")
        self.match_dims(relax.ShapeExpr([outcome]), [variable])
        self._emit_check(variable, Assertion(message, source))

    def _emit_check(self, condition: Expr, failure: Assertion) -> None:
        checks = self.context.checks
        self.emit(create_check_call(condition, failure, len(checks)))
        checks.append(failure)

    def emit_dim_check(self, op: AssertSize, source: SourceLocation | None) -> None:
        left, right = self.lower_dim(op.left), self.lower_dim(op.right)
        condition = left <= right if op.relation == "<=" else left == right
        condition = tirx.any(condition, left == 1) if op.relation == "broadcasts to" else condition
        self.emit_runtime_check(condition, f"{op.message}.", source)

    def emit_kernel(
        self, name: str, build_tensor: Callable[..., Any], *arguments: Any, is_fusible: bool = False
    ) -> Expr:
        """Call TE code on values, Relax tensors and TIR dimensions."""
        operands = [self[item] if isinstance(item, Value) else item for item in arguments]
        attributes = None if is_fusible else {"op_pattern": _OPAQUE_PATTERN}
        return self.builder.emit_te(
            build_tensor, *operands, primfunc_name_hint=name, primfunc_attrs=attributes
        )

    def emit_compute(
        self,
        name: str,
        shape: Sequence[Scalar],
        compute_element: Callable[..., Scalar],
        *arguments: Any,
        is_fusible: bool = True,
    ) -> Expr:
        """Emit a tensor whose elements are `compute_element(index, *arguments)`."""

        def build_tensor(shape: list[Scalar], *operands: Any) -> Any:
            views = [tir.TensorView(x) if isinstance(x, te.Tensor) else x for x in operands]
            return te.compute(shape, lambda *index: compute_element(index, *views), name)

        # TVM's fusion fails on a kernel that takes a symbolic dimension as a scalar argument.
        items = [item for x in arguments for item in (x if isinstance(x, list) else [x])]
        is_fusible = is_fusible and not any(map(tir.is_symbolic, items))
        return self.emit_kernel(name, build_tensor, list(shape), *arguments, is_fusible=is_fusible)

    def compute_result(
        self, compute_element: Callable[..., Scalar], *arguments: Any, is_fusible: bool = True
    ) -> Expr:
        """Call `emit_compute` with the current node's op name and result shape."""
        shape = self.lower_shape(self.node.results[0].shape)
        return self.emit_compute(
            self.node.op.name, shape, compute_element, *arguments, is_fusible=is_fusible
        )

    def create_zeros_like(self, like: Value) -> Expr:
        return relax.op.zeros(self.lower_shape(like.shape), lower_dtype(like.dtype))

    def allocate_like(self, like: Value) -> Expr:
        """Create an uninitialized tensor, which no pass merges or folds into a constant.

        Empty tensors need this too: TVM cannot read an empty constant back from its executable.
        """
        shape = relax.ShapeExpr(self.lower_shape(like.shape))
        return relax.op.builtin.alloc_tensor(shape, lower_dtype(like.dtype), 0)

    def coerce_shape(self, x: Value, shape: Shape) -> Expr:
        """Return `x` with the trailing dimensions of `shape`, which its op requires.

        TVM assumes that two symbolic dimensions are equal, although one may be 1 and broadcast.
        """
        expected_shape = shape[len(shape) - x.rank :]
        if expected_shape == x.shape:
            return self[x]
        return self.emit_compute(
            "fit", self.lower_shape(expected_shape), lambda i, x: tir.read_clamped(x, i), x
        )

    def coerce_for_broadcast(self, x: Value, shape: Shape) -> Expr:
        """Return `x` with each dimension either a static 1 or the matching one of `shape`."""
        pairs = zip(x.shape, shape[len(shape) - x.rank :])
        return self.coerce_shape(
            x, tuple(1 if operand_dim == 1 else dim for operand_dim, dim in pairs)
        )

    def build_seq_expr(
        self, body: Callable[[], Expr], parameters: Sequence[Expr] | None = None
    ) -> Expr:
        """Wrap the bindings and result of `body` as the body of a function or branch."""
        self.builder.begin_scope(parameters)
        self.builder._begin_binding_block()
        result = self.builder.normalize(body())
        self._blocks.append(self.builder._end_block())
        seq_expr = self.builder.normalize(relax.SeqExpr(self._blocks, result))
        self.builder.end_scope()
        return seq_expr

    def lower_graph(self, graph: Graph) -> list[Expr]:
        """Lower a graph whose parameters are bound. Consecutive pure nodes form dataflow blocks."""
        uses, pending = graph.uses.copy(), list[Value]()
        for node in graph.nodes:
            is_dataflow = self.context.uses_dataflow and _fits_dataflow_block(node)
            if is_dataflow != self.builder.current_block_is_dataflow():
                self._start_block([value for value in pending if uses[value]], dataflow=is_dataflow)
                pending = []
            with annotate_errors(node.source):
                self._lower_node(node)
            uses.subtract(node.inputs)
            pending += node.results
        self._start_block([value for value in pending if uses[value]], dataflow=False)
        return [self[value] for value in graph.results]

    def _start_block(self, live_values: Sequence[Value], *, dataflow: bool) -> None:
        for value in live_values:
            if isinstance(self[value], relax.DataflowVar):
                self.values[value] = self.builder.emit_output(self[value])
        self._blocks.append(self.builder._end_block())
        (self.builder._begin_dataflow_block if dataflow else self.builder._begin_binding_block)()

    def _has_empty_result(self, node: Node) -> bool:
        """Whether `node` needs no kernel, since its result has no elements for any input."""
        if node.op.regions or node.defines or not isinstance(node.results[0].type, TensorType):
            return False
        shape = node.results[0].shape
        return 0 in shape and collect_symbols(shape) <= self.variables.keys()

    def _lower_node(self, node: Node) -> None:
        self.node, op = node, node.op
        match op:
            case AssertSize():
                self.emit_dim_check(op, node.source)
                return
            case Assert():
                condition = self.emit(create_condition_read(self[node.operands[0]]))
                self._emit_check(condition, Assertion(op.message, node.source))
                return
            case _ if self._has_empty_result(node):
                results = self.allocate_like(node.results[0])
            case _:
                results = LOWERINGS[type(op)](self, *node.operands, **vars(op))
        for value, expr in zip(node.results, results if op.regions else [results], strict=True):
            self.bind(value, expr)
