"""Imports MXNet's files as an IR module, with the inputs and outputs that the options select."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.common.errors import BridgeError, InternalError, make_unknown_name_error
from bridge.common.ir.graph import Module
from bridge.common.ir.weights import Weight
from bridge.common.options import LoadOptions
from bridge.mxnet.graph.pruning import build_source_graph
from bridge.mxnet.graph.tensor_names import deduplicate_names, find_tensor, get_output_name
from bridge.mxnet.graph.variables import Input, classify_variables
from bridge.mxnet.reader.model_files import locate_model_files
from bridge.mxnet.reader.params import read_params
from bridge.mxnet.reader.symbol import Entry, SymbolGraph, read_symbol
from bridge.mxnet.shape_semantics import set_shape_semantics
from bridge.mxnet.translator.dim_inference import SourceModel
from bridge.mxnet.translator.rank_inference import translate_model


def load_module(path: Path, options: LoadOptions) -> Module:
    symbol_path, params_path = locate_model_files(path, options.params)
    symbol, is_numpy = read_symbol(symbol_path)
    params = read_params(params_path) if params_path else {}
    files = [symbol_path, params_path] if params_path else [symbol_path]
    with set_shape_semantics(numpy=is_numpy):
        return _Importer(symbol, params, files).build_module(options)


class _Importer:
    def __init__(
        self, symbol: SymbolGraph, params: Mapping[str, Weight], files: Sequence[Path]
    ) -> None:
        self.symbol, self.params, self.files = symbol, params, files
        self.variable_names = {symbol.nodes[index].name for index in symbol.variables}

    def build_module(self, options: LoadOptions) -> Module:
        translation = translate_model(self._build_source_model(options))
        nodes, values = self.symbol.nodes, translation.values
        names = options.outputs or deduplicate_names(
            get_output_name(nodes[node], index, is_multi_output=(node, 1) in values)
            for node, index in self.symbol.heads
        )
        return translation.builder.finish_module(dict(zip(names, translation.results)), self.files)

    def _build_source_model(self, options: LoadOptions) -> SourceModel:
        symbol, input_names = self.symbol, options.inputs or ()
        boundary = {
            name: find_tensor(symbol, name)
            for name in input_names
            if name not in self.variable_names
        }
        outputs = [find_tensor(symbol, name) for name in options.outputs or ()] or symbol.heads
        graph = build_source_graph(symbol, outputs, set(boundary.values()))
        explicit_inputs = {*input_names, *options.shapes, *options.constants}
        weights, inputs = classify_variables(graph, self.params, explicit_inputs, self.files)
        for name, entry in boundary.items():
            inputs[name] = self._infer_boundary_input(name, entry, options)
        inputs = {name: inputs[name] for name in (*input_names, *inputs) if name in inputs}
        return SourceModel(graph, weights, inputs, self._filter_options(options, inputs))

    def _filter_options(self, options: LoadOptions, inputs: Mapping[str, Input]) -> LoadOptions:
        """Drop the options for labels and pruned variables, and reject those for unknown names."""
        non_inputs = self.variable_names - inputs.keys()
        if weight_names := non_inputs & self.params.keys() & options.dtypes.keys():
            raise BridgeError(
                f"{min(weight_names)!r} is a weight, so the params file determines its dtype."
            )
        options = options.drop_inputs(non_inputs)
        for name in (*options.shapes, *options.dtypes, *options.constants):
            if name not in inputs:
                raise make_unknown_name_error("input", name, inputs)
        return options

    def _infer_boundary_input(self, name: str, entry: Entry, options: LoadOptions) -> Input:
        """Make an intermediate tensor an input, typed by translating the nodes upstream of it."""
        if name in options.dtypes and name in options.shapes:
            return Input([entry], None, None)
        upstream_options = LoadOptions(
            shapes={n: shape for n, shape in options.shapes.items() if n in self.variable_names},
            dtypes={n: dtype for n, dtype in options.dtypes.items() if n in self.variable_names},
            outputs=[name],
        )
        try:
            (value,) = translate_model(self._build_source_model(upstream_options)).results
        except InternalError:
            raise
        except BridgeError:  # the upstream nodes need not be supported
            return Input([entry], None, None)
        shape = [dim if isinstance(dim, int) else None for dim in value.shape]
        return Input([entry], value.dtype, shape, is_exact=True)
