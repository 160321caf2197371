"""IREE's form: branches and loops.

They are basic blocks that pass their values through globals. IREE 3.14 permutes the carried values
of an `scf.while`, and its virtual machine permutes block arguments.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bridge.backends.stablehlo.iree_form.buffers import Buffer
from bridge.backends.stablehlo.iree_form.kernels import emit_opaque_copy
from bridge.backends.stablehlo.mlir_builder import Tensor, format_declarations
from bridge.backends.stablehlo.mlir_syntax import join_items
from bridge.backends.stablehlo.plain_builder import Body
from bridge.common import ops
from bridge.common.ir.dtypes import INT64

if TYPE_CHECKING:
    from bridge.backends.stablehlo.iree_form.builder import IreeBuilder


def _create_labels(builder: IreeBuilder, count: int) -> list[str]:
    return [builder.create_name().replace("%v", "^b") for _ in range(count)]


def _declare_variables(builder: IreeBuilder, prototypes: Sequence[Tensor]) -> list[Tensor]:
    variables = [x._replace(name=f"@s{len(builder.globals) + i}") for i, x in enumerate(prototypes)]
    builder.globals += [
        f"util.global private mutable {format_declarations([x])}" for x in variables
    ]
    return variables


def _emit_stores(
    builder: IreeBuilder, values: Sequence[Tensor], variables: Sequence[Tensor]
) -> None:
    """Store `values`, copying shared ones: IREE updates a global's buffer in place."""
    for x, variable in zip(values, variables, strict=True):
        if x.text != "index" and 0 not in x.shape and not _can_move(builder, x, variable):
            x = emit_opaque_copy(builder, x)
        x = builder.coerce_shape(x, variable.shape)
        builder.emit_line(f"util.global.store {x.name}, {variable.name} : {variable.text}")


def _can_move(builder: IreeBuilder, x: Tensor, variable: Tensor) -> bool:
    """Return whether `x` needs no copy: its buffer is exclusive, or that of `variable`."""
    buffer = builder.buffers.find_buffer(x)
    if buffer is None:
        return False
    if buffer.variable is None:
        return buffer.is_exclusive
    # A shared buffer that was written to has readers that the next write would not wait for.
    return buffer.variable == variable.name and (buffer.is_exclusive or not buffer.is_written)


def _emit_loads(builder: IreeBuilder, variables: Sequence[Tensor]) -> list[Tensor]:
    return [
        x._replace(name=builder.emit_assignment(f"util.global.load {format_declarations([x])}"))
        for x in variables
    ]


def emit_branch(
    builder: IreeBuilder, condition: Tensor, branches: Sequence[Body], prototypes: list[Tensor]
) -> list[Tensor]:
    (*labels, exit_label), results = (
        _create_labels(builder, 3),
        _declare_variables(builder, prototypes),
    )
    builder.emit_line(
        f"cf.cond_br {builder.emit_host_read(condition)}, {join_items(labels)}{builder.location}"
    )
    for label, body in zip(labels, branches):
        builder.emit_line(f"{label}:")
        with builder.buffers.enter_region(), builder.enter_region():
            _emit_stores(builder, body(), results)
            builder.emit_line(f"cf.br {exit_label}")
    builder.emit_line(f"{exit_label}:")
    return _emit_loads(builder, results)


def emit_loop(
    builder: IreeBuilder, op: ops.Loop, operands: Sequence[Tensor], body: Body
) -> list[Tensor]:
    """Emit a loop whose counter stays on the host."""
    counter = Tensor("", INT64, (), "index")
    carried = [builder.create_tensor(value.dtype, value.shape) for value in op.body.parameters[1:]]
    state, (body_label, exit_label) = (
        _declare_variables(builder, [counter, *carried]),
        _create_labels(builder, 2),
    )
    count = None if op.count is None else builder(op.count)

    def emit_latch(iteration: str, condition: Tensor, *values: Tensor) -> None:
        should_continue = builder.emit_host_read(condition)
        if count:
            is_below_count = builder.emit_assignment(
                f"arith.cmpi slt, {iteration}, {count} : index"
            )
            should_continue = builder.emit_assignment(
                f"arith.andi {is_below_count}, {should_continue} : i1"
            )
        _emit_stores(builder, [counter._replace(name=iteration), *values], state)
        builder.emit_line(
            f"cf.cond_br {should_continue}, {body_label}, {exit_label}{builder.location}"
        )

    emit_latch(builder(0), *operands)
    builder.emit_line(f"{body_label}:")
    with builder.buffers.enter_region(), builder.enter_region():
        iteration, *values = _emit_loads(builder, state)
        for x, variable in zip(values, state[1:]):
            builder.buffers.set_buffer(x, Buffer(variable.name))
        emit_latch(builder.apply("add", iteration.name, builder(1)), *body(iteration.name, *values))
    builder.emit_line(f"{exit_label}:")
    return _emit_loads(builder, state[1:])
