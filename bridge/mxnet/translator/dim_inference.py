"""Infers dimensions for inputs of fixed rank, by translating until a fixed point is reached.

The converters are the only shape rules: an unknown dimension is translated as a symbol, and the
runtime checks that this emits are the constraints on it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bridge.common import ops
from bridge.common.dims import Dim, Substitution, Symbol, collect_symbols, tighten_bounds
from bridge.common.errors import BridgeError, InternalError, ShapeError
from bridge.common.frontend.module_builder import DeclaredShape, ModuleBuilder
from bridge.common.ir.graph import Value
from bridge.common.ir.op import get_op_class
from bridge.common.ir.weights import Weight
from bridge.common.options import LoadOptions
from bridge.mxnet.graph.nodes import SourceGraph
from bridge.mxnet.graph.variables import Input
from bridge.mxnet.reader.symbol import Entry
from bridge.mxnet.shape_semantics import has_numpy_semantics
from bridge.mxnet.translator.dim_solver import iterate_equalities, solve_dims, walk_nodes
from bridge.mxnet.translator.driver import Translator, UnknownDim, ValueMap

_MAX_ITERATIONS = 8  # the second confirms the first; more are needed only after an error
_INPUT_COST = 10  # in nodes, to declare an input and solve for its dimensions
_CONVOLUTION_OPS = (ops.Conv, get_op_class(ops.conv_transpose))
_RECURRENT_OPS = (get_op_class(ops.lstm), get_op_class(ops.gru), get_op_class(ops.rnn))
_IMAGE_DIM_NAMES = {
    3: ("batch", "channels", "length"),
    4: ("batch", "channels", "height", "width"),
    5: ("batch", "channels", "depth", "height", "width"),
}


class SourceModel(NamedTuple):
    """The arguments of a translation."""

    graph: SourceGraph
    weights: Mapping[Entry, Weight]
    inputs: Mapping[str, Input]
    options: LoadOptions


class TrialTranslation:
    """A translation with candidate `shapes` for the inputs that the options give no shape.

    Afterwards `shapes` holds the inferred dimensions, and `error` the reason for a rejection.
    """

    def __init__(self, model: SourceModel, shapes: Mapping[str, DeclaredShape]) -> None:
        self.model, self.shapes = model, dict(shapes)
        self.error: BridgeError | None = None
        self.cost = 0  # in translated nodes
        self._inferred_dims: dict[UnknownDim, Dim] = {}
        self._input_values: list[Value] = []
        self._translate()
        for _ in range(_MAX_ITERATIONS):
            if not (self.shapes or self.translator.unresolved_dims) or not self._infer_dims():
                break
            self._translate()
        if not self.error and self.translator.unresolved_dims:
            node, axis = next(iter(self.translator.unresolved_dims))
            self.error = ShapeError(
                f"attribute 'shape' leaves axis {axis} to be inferred, but no consumer determines "
                "that dimension. Make this tensor an input with inputs= (--input) and shapes=."
            ).add_source(node.source)

    def has_equality_checks(self) -> bool:
        """Whether an equality of dimensions remains to be checked at run time."""
        return next(iterate_equalities(self.builder.nodes), None) is not None

    def _translate(self) -> None:
        graph, weights, inputs, options = self.model
        dtypes = {name: input.dtype for name, input in inputs.items() if input.dtype is not None}
        options = options._replace(
            shapes={**self.shapes, **options.shapes}, dtypes={**dtypes, **options.dtypes}
        )
        self.builder = ModuleBuilder("mxnet", options)
        self.translator = Translator(self.builder, self._inferred_dims)
        self.values = ValueMap(graph.symbol, weights)
        self.error = None
        with self.builder:
            for name, input in inputs.items():
                value = self.builder.add_input(name, None, None)
                self.values.update(dict.fromkeys(input.entries, value))
        if not has_numpy_semantics():  # classic semantics have no empty tensors
            for symbol in self.builder.defines:
                tighten_bounds(symbol - 1)
        self._remap_inferred_dims()
        try:
            with self.builder:
                self.results = self.translator.translate_graph(graph, self.values)
        except InternalError:
            raise
        except BridgeError as error:
            self.error = error
        self.cost += self.translator.node_count + _INPUT_COST * len(inputs)

    def _remap_inferred_dims(self) -> None:
        """Rewrite the inferred dimensions in the input symbols of the new builder."""
        value_pairs = zip(self._input_values, self.builder.parameters)
        dim_pairs = [pair for old, new in value_pairs for pair in zip(old.shape, new.shape)]
        remap = Substitution({old: new for old, new in dim_pairs if isinstance(old, Symbol)})
        self._inferred_dims.update({key: remap(dim) for key, dim in self._inferred_dims.items()})
        self._input_values = self.builder.parameters

    def _infer_dims(self) -> bool:
        """Solve for the unknown dimensions, and return whether any changed."""
        inputs = dict(zip(self.builder.input_names, self._input_values))
        input_symbols = set(collect_symbols(value.type for value in self._input_values))
        user_names = {dim for shape in self.model.options.shapes.values() for dim in shape}
        user_symbols = {symbol for symbol in input_symbols if symbol.name in user_names}
        input_dims = dict.fromkeys(
            dim
            for name in self.shapes
            for dim in inputs[name].shape
            if isinstance(dim, Symbol) and dim not in user_symbols
        )
        unresolved = self.translator.unresolved_dims
        substitute = solve_dims(
            self.builder.nodes, unresolved.values(), input_dims, input_symbols - input_dims.keys()
        )
        solutions = {
            key: substitute(symbol)
            for key, symbol in unresolved.items()
            if collect_symbols([substitute(symbol)]) <= input_symbols
        }
        dim_names: dict[Dim, str] = {symbol: symbol.name for symbol in user_symbols}
        used_names = set(user_names)
        for dim, name in self._iterate_dim_names(inputs):
            dim = substitute(dim)
            if dim in input_dims and dim not in dim_names and name not in used_names:
                dim_names[dim] = name
                used_names.add(name)
        previous_shapes = self.shapes
        self.shapes = {
            name: [
                dim if isinstance(dim, int) else dim_names.get(dim)
                for dim in map(substitute, inputs[name].shape)
            ]
            for name in previous_shapes
        }
        self._inferred_dims.update(solutions)
        return bool(solutions) or self.shapes != previous_shapes

    def _iterate_dim_names(self, inputs: Mapping[str, Value]) -> Iterator[tuple[Dim, str]]:
        """Yield candidate names for dimensions from their uses, the most specific first."""
        token_dims: list[tuple[Dim, str]] = []
        for node in walk_nodes(self.builder.nodes):
            match node.op:
                case op if type(op) in _CONVOLUTION_OPS:
                    x = node.operands[0]
                    yield from zip(x.shape, _IMAGE_DIM_NAMES.get(x.rank, ()))
                case op if type(op) in _RECURRENT_OPS:
                    yield from zip(node.operands[0].shape, ("seq", "batch"))
                case ops.Loop(count=count) if count is not None:
                    yield count, "seq"
                case ops.Gather() if node.operands[1].rank == 2:
                    token_dims += zip(node.operands[1].shape, ("batch", "seq"))
        yield from token_dims
        for name in self.shapes:
            yield from zip(inputs[name].shape, ("batch",))
        for name in self.shapes:
            yield from ((dim, f"{name}_{axis}") for axis, dim in enumerate(inputs[name].shape))
