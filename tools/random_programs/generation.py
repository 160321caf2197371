"""Generates a whole program from a seed: a sequence of recipes, with loops and branches."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from tools.random_programs import image_recipes, pattern_recipes, recipes
from tools.random_programs.builder import RUN_COUNT, ProgramBuilder, Tensor
from tools.random_programs.conditioning import DiscardError
from tools.random_programs.program import Dialect, Program, count_operators, select_outputs

MIN_OPERATOR_COUNT = 5
MAX_OPERATOR_COUNT = 40
_MAX_REGION_DEPTH = 2


def generate_program(
    dialect: Dialect, seed: str, outputs: Sequence[str] = (), boundary_names: Collection[str] = ()
) -> Program:
    """To shrink a program, `outputs` replaces its outputs and `boundary_names` become inputs."""
    builder = ProgramBuilder(dialect, seed)
    target_count = builder.random.randint(MIN_OPERATOR_COUNT, MAX_OPERATOR_COUNT)

    def add_bounded_recipe(builder: ProgramBuilder) -> Tensor:
        result = add_random_recipe(builder)
        if count_operators(builder.statements) > MAX_OPERATOR_COUNT:
            raise DiscardError
        return result

    while count_operators(builder.statements) < target_count:
        builder.try_recipe(add_bounded_recipe)
    # Every unused value is an output, because frameworks differ on errors in dead code.
    used_names = set().union(*(statement.collect_uses() for statement in builder.statements))
    names = [statement.name for statement in builder.statements if statement.op != "constant"]
    default_outputs = [
        name for name in names if name not in used_names or builder.sample_bool(0.05)
    ]
    program = Program(
        builder.inputs,
        tuple(builder.statements),
        tuple(outputs or default_outputs),
        builder.types,
        frozenset(builder.valid_runs),
        variant=builder.random.getrandbits(16),
    )
    return _extract_subgraph(program, builder, boundary_names)


def _extract_subgraph(program: Program, builder: ProgramBuilder, names: Collection[str]) -> Program:
    inputs = dict(program.inputs)
    for name in names:
        arrays = [builder.environments[run][0].get(name) for run in range(RUN_COUNT)]
        dtype = program.types[name].dtype
        inputs[name] = [np.array(arrays[0] if array is None else array, dtype) for array in arrays]
    statements = tuple(statement for statement in program.statements if statement.name not in names)
    return select_outputs(replace(program, inputs=inputs, statements=statements), program.outputs)


def add_random_recipe(builder: ProgramBuilder) -> Tensor:
    weights = recipes.RECIPES | image_recipes.RECIPES | pattern_recipes.RECIPES
    if builder.region_depth < _MAX_REGION_DEPTH:
        weights |= {add_branch: 3, add_loop: 3, add_scan: 2}
    return builder.random.choices(list(weights), list(weights.values()))[0](builder)


def add_region_body(
    builder: ProgramBuilder, x: Tensor, is_acceptable: Callable[[Tensor], bool]
) -> Tensor:
    """Apply a few recipes, starting from `x`, and return the last acceptable result."""
    first_index = len(builder.candidates)
    builder.candidates.append(x)
    for _ in range(builder.random.randint(2, 5)):
        builder.try_recipe(add_random_recipe)
    # A result that ignores `x` would leave a loop's state unused, which MXNet rejects.
    dependents = {x.name}
    for statement in builder.statements:
        if dependents & statement.collect_uses():
            dependents.add(statement.name)
    results = [y for y in builder.candidates[first_index + 1 :] if y.dtype == x.dtype]
    if acceptable_results := [y for y in results if y.name in dependents and is_acceptable(y)]:
        return acceptable_results[-1]
    if not results or not results[-1].rank:
        return builder.emit("neg", x)
    return builder.emit("add", x, reduce_to_vector(builder, results[-1], "max"))


def reduce_to_vector(builder: ProgramBuilder, x: Tensor, kind: str) -> Tensor:
    """Reduce `x` to shape [1], which every framework has."""
    if x.rank > 1:
        x = builder.emit("reduce", x, kind=kind, axes=tuple(range(1, x.rank)), keepdims=False)
    return builder.emit("reduce", x, kind=kind, axes=(0,), keepdims=True)


def add_control_value(builder: ProgramBuilder) -> Tensor:
    """Return an int32[1] that depends on a dimension, on computed data or on an input."""
    x = builder.choose_operand(1, kinds="fi")
    match builder.random.randrange(3):
        case 0:
            return builder.emit("dimension", x, axis=builder.choose_axis(x))
        case 1:
            return builder.emit("cast", reduce_to_vector(builder, x, "sum"), dtype="int32")
    return builder.add_input([(1,) * RUN_COUNT], "int32")


def add_branch(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1)
    threshold = builder.add_scalar(builder.choose(1, 2, 4), "int32")
    condition = builder.emit("less", add_control_value(builder), threshold)
    # MXNet needs equal shapes in both branches.
    may_differ = builder.dialect.name != "mxnet" and builder.sample_bool()
    regions = []
    for _ in range(2):
        with builder.enter_region():
            result = add_region_body(
                builder, x, lambda y: y.rank == x.rank if may_differ else y.dims == x.dims
            )
            regions.append(builder.finish_region([], result))
    return builder.emit("if", condition, regions=tuple(regions))


def add_loop(builder: ProgramBuilder) -> Tensor:
    initial = builder.choose_operand(1, kinds="fi")
    count = builder.emit("minimum", add_control_value(builder), builder.add_scalar(3, "int32"))
    with builder.enter_region():
        index, state = builder.add_parameter(count, np.zeros_like), builder.add_parameter(initial)
        x = builder.emit("add", state, builder.emit("cast", index, dtype=state.dtype))
        result = add_region_body(builder, x, lambda y: y.dims == state.dims)
        if builder.dialect.name != "mxnet" and builder.sample_bool(0.3):  # the state grows
            axis = builder.choose_axis(state)
            row = builder.emit("slice", result, axis=axis, start=-1, stop=None, step=1)
            result = builder.emit("concat", state, row, axis=axis)
        body = builder.finish_region([index, state], result)
    changes_shape = result.dims != state.dims
    return builder.emit("loop", count, initial, regions=(body,), changes_shape=changes_shape)


def add_scan(builder: ProgramBuilder) -> Tensor:
    rows = builder.choose_operand(2)
    initial = builder.add_input(rows.dims[1:])
    with builder.enter_region():
        row = builder.add_parameter(
            rows, lambda array: array[0] if len(array) else np.zeros(array.shape[1:])
        )
        state = builder.add_parameter(initial)
        x = builder.emit(builder.choose("add", "maximum"), state, row)
        result = add_region_body(builder, x, lambda y: y.dims == state.dims)
        body = builder.finish_region([row, state], result)
    return builder.emit("scan", rows, initial, regions=(body,), stacked=builder.sample_bool(0.7))
