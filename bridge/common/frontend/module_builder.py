"""The builder that frontends use: it applies the user's options to a model's inputs."""

import math
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bridge.common import limits
from bridge.common.dims import Dim, Shape, Substitution, Symbol
from bridge.common.errors import BridgeError, ShapeError, escape_text, make_unknown_name_error
from bridge.common.ir import dtypes
from bridge.common.ir.builder import Builder, collect_used_symbols
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Module, Node, Value
from bridge.common.ir.types import TensorType, Type, format_shape
from bridge.common.options import LoadOptions
from bridge.common.passes.assertions import guard_nodes

type DeclaredShape = Sequence[int | str | None]  # None is an unnamed dynamic dimension


class ModuleBuilder(Builder):
    """Declare each input, set `source` before translating each node, then call `finish_module`."""

    def __init__(self, framework: str, options: LoadOptions) -> None:
        super().__init__()
        self.framework, self.options = framework, options
        self.input_names: list[str] = []
        self._declared_names: list[str] = []  # inputs, and those that `constants=` has bound
        self._symbols: dict[str, Symbol] = {}
        self._named_symbols: dict[str | None, Symbol] = {}
        self._traced_values: dict[str, Value] = {}
        self.assumed_dims: set[str] = set()  # see `Module.assumed_dims`
        self._stale_nodes: set[Node] = set()
        # The source runs an operator, and may fail, even if only the shape of its result is used.
        self.unused_fallible_nodes = set()
        self.used_names.update(
            dim for shape in options.shapes.values() for dim in shape if isinstance(dim, str)
        )

    def add_input(self, name: str, dtype: DType | None, shape: DeclaredShape | None) -> Value:
        """Declare a tensor input as the file specifies it. None is an unspecified dtype or rank."""
        if name in self.options.constants:
            self._declared_names.append(name)
            return self.add_constant(self._convert_constant(name, dtype, shape))
        dtype = self.resolve_input_dtype(name, dtype)
        return self.add_typed_input(name, TensorType(dtype, self.resolve_input_shape(name, shape)))

    def add_typed_input(self, name: str, type: Type) -> Value:
        if name in self.input_names:
            raise BridgeError(f"two inputs are named {name!r}; rename one and export again.")
        self._declared_names.append(name)
        self.input_names.append(name)
        return self.add_parameter(type)

    def resolve_input_dtype(self, name: str, stored: DType | None) -> DType:
        if name not in self.options.dtypes:
            return dtypes.FLOAT32 if stored is None else stored
        requested = dtypes.parse_dtype(self.options.dtypes[name])
        if stored is not None and requested != stored:
            raise ShapeError(
                f"input {name!r} is {stored} in the file, so it cannot be {requested}."
            )
        return requested

    def resolve_input_shape(self, name: str, stored: DeclaredShape | None) -> Shape:
        """Refine the file's shape by `shapes=`, which cannot change a static dimension."""
        requested = self.options.shapes.get(name, stored)
        if requested is None:
            argument = escape_text(shlex.quote(f"{name}=batch,128"))
            flag = f"--shape={argument}" if name.startswith("-") else f"--shape {argument}"
            raise ShapeError(
                f"the file does not give the rank of input {name!r}. Give its shape, as in "
                f"{flag} or shapes={{{name!r}: ['batch', 128]}}."
            )
        limits.check_limit(f"the rank of input {name!r}", len(requested), limits.MAX_RANK)
        stored = requested if stored is None else stored
        if len(requested) != len(stored) or any(
            isinstance(a, int) and (a < 0 or (isinstance(s, int) and a != s))
            for a, s in zip(requested, stored)
        ):
            raise ShapeError(
                f"input {name!r} is {format_shape(stored)} in the file, "
                f"so it cannot be {format_shape(requested)}. Correct shapes= (--shape)."
            )
        merged = [s if isinstance(s, int) or a is None else a for a, s in zip(requested, stored)]
        return tuple(self._resolve_dim(dim, f"{name}_{axis}") for axis, dim in enumerate(merged))

    def find_inputs_with(self, symbols: Collection[Symbol]) -> set[str]:
        """Return the names of the tensor inputs that have one of `symbols` as a dimension."""
        return {
            name
            for name, value in zip(self.input_names, self.parameters)
            if type(value.type) is TensorType and any(dim in symbols for dim in value.shape)
        }

    def unify_input_dims(
        self, replacements: Mapping[Symbol, Symbol], node_offset: int
    ) -> dict[str, Value]:
        """Replace input symbols, and return the new values of the inputs that had them.

        Nodes that depend on the old values are discarded, and the caller must emit them again.
        `node_offset` is an index into `nodes` before which there is no such node.
        """
        input_names, new_inputs = self.find_inputs_with(replacements), {}
        stale_values, stale_symbols = set(), set(replacements)
        substitute = Substitution(replacements)
        for index, (name, value) in enumerate(zip(self.input_names, self.parameters)):
            if name in input_names:
                stale_values.add(value)
                new_type = TensorType(value.dtype, tuple(map(substitute, value.shape)))
                new_inputs[name] = self.parameters[index] = Value(new_type)
        for node in self.nodes[node_offset:]:
            if stale_values.isdisjoint(node.inputs) and stale_symbols.isdisjoint(
                collect_used_symbols(node)
            ):
                continue
            self._stale_nodes.add(node)
            stale_values.update(node.results)
            stale_symbols.update(node.defines)
        self._traced_values = {
            n: value for n, value in self._traced_values.items() if value not in stale_values
        }
        self.defines = [symbol for symbol in self.defines if symbol not in replacements]
        self.assumed_dims.update(symbol.name for symbol in replacements.values())
        self.assumed_dims.difference_update(symbol.name for symbol in replacements)
        return new_inputs

    def record(self, results: Iterable[Any]) -> None:
        """Record the results of the current source node, for `trace=True`."""
        if self.options.trace and self.source:
            for index, value in enumerate(results):
                if isinstance(value, Value) and isinstance(value.type, TensorType):
                    self._traced_values.setdefault(f"{self.source.name}:{index}", value)

    def finish_module(self, outputs: Mapping[str, Value], files: Iterable[Path]) -> Module:
        """Return the module. `files` lists every file of the source model."""
        self.source, options = None, self.options
        for name in (*options.shapes, *options.dtypes, *options.constants):
            if name not in self._declared_names:
                raise make_unknown_name_error("input", name, self._declared_names)
        for name in options.bounds:
            if name not in self._symbols:
                raise make_unknown_name_error("dynamic dimension", name, self._symbols)
        if not outputs:
            raise BridgeError("the model has no outputs. Name some with outputs= (--output).")
        outputs = {**self._traced_values, **outputs}
        if self._stale_nodes:
            self.nodes = [node for node in self.nodes if node not in self._stale_nodes]
        graph = self.finish(list(outputs.values()))
        paths = tuple(path.absolute() for path in files)
        module = Module(graph, tuple(self.input_names), tuple(outputs), self.framework, paths)
        if self.unused_fallible_nodes:
            module = guard_nodes(module, self.unused_fallible_nodes)
        return module._replace(assumed_dims=frozenset(self.assumed_dims))

    def _resolve_dim(self, dim: int | str | None, default_name: str) -> Dim:
        if isinstance(dim, int):
            return dim
        if dim in self._named_symbols:
            return self._named_symbols[dim]
        # Names must be unique, because targets identify dimensions by name.
        name = dim or default_name
        while name in (self._symbols if dim else self.used_names):
            name += "_"
        symbol = self._symbols[name] = Symbol(name, upper=self.options.bounds.get(name, math.inf))
        if dim:
            self._named_symbols[dim] = symbol
        self.defines.append(symbol)
        self.used_names.add(name)
        return symbol

    def _convert_constant(
        self, name: str, dtype: DType | None, shape: DeclaredShape | None
    ) -> dtypes.Array:
        constant = np.asarray(self.options.constants[name])
        dtype = self.resolve_input_dtype(name, dtype)
        if constant.dtype != dtype and constant.dtype.kind not in "biuf":
            raise ShapeError(f"the constant for input {name!r} must be numbers of type {dtype}.")
        with np.errstate(all="ignore"):
            array = constant.astype(dtype)
        is_exact = (
            dtypes.is_float(dtype) or constant.dtype == dtype or np.array_equal(array, constant)
        )
        is_compatible = shape is None or (
            len(shape) == array.ndim
            and all(s == n for s, n in zip(shape, array.shape) if isinstance(s, int))
        )
        if not is_exact or not is_compatible:
            expected = "" if shape is None else format_shape(shape)
            raise ShapeError(
                f"input {name!r} is {dtype}{expected}, which cannot hold the constant "
                f"{constant.dtype}{list(constant.shape)}. Correct constants= (--constant)."
            )
        return array
