"""Builds a program while it evaluates each statement on the inputs of all runs."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tools.random_programs import conditioning
from tools.random_programs.conditioning import NOISE_SIGNS, DiscardError
from tools.random_programs.program import Dialect, Region, Statement, TensorType, remove_dead_code

# Runs 0 and 1 have ordinary dimensions, 2 has ones, 3 has a zero, and 4 may have a faulty input.
RUN_COUNT = 5
FAULT_RUN = 4
MAX_RANK = 5

Dim = tuple[int, ...]  # the value in each run


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    dims: tuple[Dim, ...]

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith("int")

    def get_static_dim(self, axis: int) -> int | None:
        return self.dims[axis][0] if len(set(self.dims[axis])) == 1 else None


def make_static_dim(value: int) -> Dim:
    return (value,) * RUN_COUNT


class ProgramBuilder:
    def __init__(self, dialect: Dialect, seed: str) -> None:
        self.dialect = dialect
        self.random = random.Random(seed)
        self.array_random = np.random.RandomState(self.random.getrandbits(32))
        self.statements: list[Statement] = []
        self.inputs: dict[str, list[np.ndarray]] = {}
        self.types: dict[str, TensorType] = {}
        self.candidates: list[Tensor] = []  # operands for later statements, oldest first
        self.valid_runs = set(range(RUN_COUNT))
        self.environments = [{sign: {} for sign in NOISE_SIGNS} for _ in range(RUN_COUNT)]
        self.region_depth = 0
        self.symbols = self._choose_symbols()

    def sample_bool(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def choose(self, *options: Any) -> Any:
        return self.random.choice(options)

    def choose_axis(self, x: Tensor) -> int:
        return self.random.randrange(x.rank)

    def choose_dim(self, dynamic_probability: float = 0.6) -> Dim:
        if self.sample_bool(dynamic_probability):
            return self.choose(*self.symbols)
        return make_static_dim(self.choose(1, 2, 3, 4, 4, 6))

    def find_operand(self, predicate: Callable[[Tensor], object]) -> Tensor | None:
        """Prefer recent values, so that programs are deep."""
        matches = [tensor for tensor in self.candidates if predicate(tensor)]
        if not matches:
            return None
        return matches[-1] if self.sample_bool(0.7) else self.choose(*matches)

    def choose_operand(
        self, min_rank: int = 0, max_rank: int = MAX_RANK, kinds: str = "f"
    ) -> Tensor:
        """`kinds` holds the initials of the permitted dtypes. Without a match, add an input."""
        operand = self.find_operand(
            lambda x: x.dtype[0] in kinds and min_rank <= x.rank <= max_rank
        )
        if operand:
            return operand
        rank = self.random.randint(max(min_rank, 1), min(max_rank, 4))
        dims = [self.choose_dim() for _ in range(rank)]
        if kinds[0] == "b":
            return self.emit("less", self.add_input(dims), self.add_scalar(0.25))
        return self.add_input(dims, "float32" if kinds[0] == "f" else "int32")

    def sample_array(self, shape: Sequence[int], dtype: str = "float32") -> np.ndarray:
        """Floats are multiples of 1/8, so that sums and products of them are exact."""
        if dtype == "float32":
            return np.asarray(self.array_random.randint(-16, 17, shape) / 8, dtype)
        return np.asarray(self.array_random.randint(-6, 10, shape), dtype)

    def add_input(
        self,
        dims: Sequence[Dim],
        dtype: str = "float32",
        sample: Callable[[int, tuple[int, ...]], np.ndarray] | None = None,
    ) -> Tensor:
        """`sample(run, shape)` replaces the default distribution of the elements."""
        shapes = [tuple(dim[run] for dim in dims) for run in range(RUN_COUNT)]
        if max(map(np.prod, shapes)) > conditioning.MAX_ELEMENT_COUNT:
            raise DiscardError
        arrays = [
            np.asarray(sample(run, shape), dtype) if sample else self.sample_array(shape, dtype)
            for run, shape in enumerate(shapes)
        ]
        tensor = self._register_tensor(f"x{len(self.types)}", dtype, dims)
        self.inputs[tensor.name] = arrays
        for array, environments in zip(arrays, self.environments):
            for environment in environments.values():
                environment[tensor.name] = array.astype("float64") if tensor.is_float else array
        return tensor

    def add_constant(self, value: Any, dtype: str = "float32") -> Tensor:
        return self.emit("constant", value=np.asarray(value, dtype))

    def add_scalar(self, value: float, dtype: str = "float32") -> Tensor:
        return self.add_constant(value if self.dialect.has_scalars else [value], dtype)

    def add_weight(self, *shape: int) -> Tensor:
        return self.add_constant(self.sample_array(shape) / 2)

    def add_parameter(
        self, x: Tensor, derive: Callable[[np.ndarray], np.ndarray] = lambda array: array
    ) -> Tensor:
        """Add a region parameter, which has the values `derive(x)` while the region is built."""
        name = f"p{len(self.types)}"
        for run in self.valid_runs:
            for environment in self.environments[run].values():
                environment[name] = derive(environment[x.name])
        return self._register_result(name)

    def emit(
        self, op: str, *operands: Tensor, regions: tuple[Region, ...] = (), **attributes: Any
    ) -> Tensor:
        """Append a statement, or raise `DiscardError`."""
        if op in self.dialect.unsupported_ops:
            raise DiscardError
        name = f"v{len(self.types)}"
        statement = Statement(name, op, tuple(x.name for x in operands), attributes, regions)
        for run in sorted(self.valid_runs):
            if self._evaluate_run(statement, run):
                continue
            if run == 0 or (run != FAULT_RUN and self.sample_bool(0.7)):
                raise DiscardError
            self.valid_runs.remove(run)
        result = self._register_result(name)
        if result.rank > MAX_RANK or not (result.rank or self.dialect.has_scalars):
            raise DiscardError
        if not self.get_arrays(result)[0].size:  # run 0 must exercise every operator
            raise DiscardError
        self.statements.append(statement)
        return result

    def get_arrays(self, x: Tensor) -> list[np.ndarray]:
        """Return the reference values of `x` in the valid runs."""
        return [self.environments[run][0][x.name] for run in sorted(self.valid_runs)]

    def try_recipe(self, recipe: Callable[[ProgramBuilder], Tensor]) -> Tensor | None:
        """Apply `recipe`, or roll it back and return None."""
        statement_count, valid_runs = len(self.statements), set(self.valid_runs)
        try:
            result = recipe(self)
        except DiscardError:
            del self.statements[statement_count:]
            self.valid_runs = valid_runs
            return None
        if all(map(conditioning.is_reusable, self.get_arrays(result))):
            self.candidates.append(result)
        return result

    @contextmanager
    def enter_region(self) -> Iterator[None]:
        """A failure in a region invalidates a run only if the region executes in that run."""
        outer_state = self.statements, self.candidates, self.valid_runs
        self.statements, self.candidates = [], list(self.candidates)
        self.valid_runs = set(self.valid_runs)
        self.region_depth += 1
        try:
            yield
        finally:
            self.statements, self.candidates, self.valid_runs = outer_state
            self.region_depth -= 1

    def finish_region(self, parameters: Sequence[Tensor], result: Tensor) -> Region:
        statements = remove_dead_code(self.statements, [result.name])
        return Region(tuple(x.name for x in parameters), statements, (result.name,))

    def _evaluate_run(self, statement: Statement, run: int) -> bool:
        """Return whether the operands of `statement` are valid in `run`."""
        results = []
        with np.errstate(all="ignore"):
            for sign, environment in self.environments[run].items():
                try:
                    results.append(conditioning.evaluate_statement(statement, environment, sign))
                except (ValueError, IndexError):
                    if sign:
                        raise DiscardError from None
                    return False
                environment[statement.name] = results[-1]
            if not conditioning.is_well_conditioned(results):
                raise DiscardError
        return True

    def _choose_symbols(self) -> dict[Dim, str | None]:
        names = "abc"[: self.choose(1, 2, 3, 3)]
        has_empty_run = self.sample_bool(self.dialect.empty_probability)
        empty_name, has_names = self.choose(*names), self.sample_bool(0.6)
        symbols = {}
        for name in names:
            smallest = 0 if has_empty_run and name == empty_name else self.choose(1, 2, 3, 5)
            ordinary = self.random.randint(4, 7), self.random.randint(2, 10)
            dim = (*ordinary, self.choose(1, 1, 3), smallest, self.random.randint(3, 6))
            symbols[dim] = name if has_names else None
        return symbols

    def _register_result(self, name: str) -> Tensor:
        arrays = {run: self.environments[run][0][name] for run in sorted(self.valid_runs)}
        dims = []
        for axis in range(arrays[0].ndim):
            values = {run: array.shape[axis] for run, array in arrays.items()}
            # Invalid runs have no shapes, but inputs derived from this one should be consistent.
            options = [make_static_dim(values[0]), *self.symbols]
            options.append(tuple(values.get(run, values[0]) for run in range(RUN_COUNT)))
            dims.append(next(dim for dim in options if all(dim[r] == values[r] for r in values)))
        dtype = "float32" if arrays[0].dtype.kind == "f" else arrays[0].dtype.name
        return self._register_tensor(name, dtype, dims)

    def _register_tensor(self, name: str, dtype: str, dims: Sequence[Dim]) -> Tensor:
        shape = tuple(dim[0] if len(set(dim)) == 1 else self.symbols.get(dim) for dim in dims)
        self.types[name] = TensorType(dtype, shape)
        return Tensor(name, dtype, tuple(dims))
