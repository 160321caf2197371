"""The base class of operations: a name, attributes, a type rule and a reference evaluation."""

import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from bridge.common.attribution import attribute_errors, get_plugin_file
from bridge.common.dims import Dim, DimExpr, Symbol, collect_symbols
from bridge.common.errors import PluginError

if TYPE_CHECKING:
    from bridge.common.ir.dtypes import Array
    from bridge.common.ir.graph import Graph, Node, Value
    from bridge.common.ir.types import Type

OPS: dict[str, type[Op]] = {}


@dataclass_transform(kw_only_default=True, eq_default=False)
class Op:
    """Subclass this to add a primitive; its name is the class's, in snake case.

    Annotated fields are its attributes, and `vars(op)` holds them. They are hashable: numbers,
    strings, dtypes, dimensions, regions, and tuples of those. These hooks define it:

    - `infer(*types)` returns the result type, or a list of types. It may call `require` for a
      constraint on dimensions, and `create_dim` for a data-dependent dimension.
    - `evaluate(*arrays)` returns the result, or a tuple of results. All dimensions are static.
    - `simplify(*values)` returns a simpler equivalent of the result, or None.
    - `propagate(*symbolic_values)` returns the symbolic value of the result, or None.
    - `get_workspace_bytes(*types)`, for static types, returns the bytes that `evaluate` processes
      besides its results. Define it if attributes can make that number large.
    - `guard(*values)`, for a node that `can_fail`, emits an assertion of the precondition, and
      computes the result with operations that cannot fail.
    """

    name: ClassVar[str]
    elementwise: ClassVar[bool] = False  # each result element depends only on its own index
    moves_elements: ClassVar[bool] = False  # copies operand elements, with no arithmetic
    random: ClassVar[bool] = False  # never merged or folded
    asserts: ClassVar[bool] = False  # live even if it has no uses
    folds: ClassVar[bool] = True  # may be replaced by its value when the operands are constant
    exact_on: ClassVar[str] = "bif"  # the result dtype kinds for which `propagate` is exact
    regions: ClassVar[tuple[Graph, ...]] = ()

    # The operands differ from op to op, so these hooks constrain only the result.
    infer: ClassVar[Callable[..., Type | Sequence[Type]]]
    evaluate: ClassVar[Callable[..., Any]]
    guard: ClassVar[Callable[..., Value | Sequence[Value]]]
    simplify: ClassVar[Callable[..., Value | Sequence[Value] | None] | None] = None
    propagate: ClassVar[Callable[..., Array | Dim | None] | None] = None
    get_workspace_bytes: ClassVar[Callable[..., int] | None] = None

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
            _register_op(cls)

    def __init__(self, **attributes: Any) -> None:
        self.__dict__ = attributes

    def __repr__(self) -> str:
        return f"{self.name}{vars(self)}"

    @property
    def key(self) -> tuple[Any, ...]:
        """A hashable identity for common subexpression elimination."""
        return (type(self), *self.__dict__.items())

    @property
    def symbols(self) -> frozenset[Symbol]:
        return collect_symbols(self.__dict__.values())

    def can_fail(self, node: Node) -> bool:
        """Whether `node` fails for some data, such as an index out of range."""
        return False

    def map_dims(self, transform: Callable[[Dim], Dim]) -> Self:
        """Return a copy with `transform` applied to every dynamic dimension in the attributes."""

        def map_attribute(item: Any) -> Any:
            if isinstance(item, DimExpr):
                return transform(item)
            return tuple(map(map_attribute, item)) if type(item) is tuple else item

        return type(self)(**{name: map_attribute(item) for name, item in vars(self).items()})


# An op class, or the function that emits a composite or an elementwise primitive.
type OpReference = type[Op] | Callable[..., Any]


def attach_op_class[F: Callable[..., Any]](function: F, op_class: type[Op]) -> F:
    """Record that `function` emits `op_class`, so that it can serve as an `OpReference`."""
    vars(function)["op_class"] = op_class
    return function


def get_op_class(reference: OpReference) -> type[Op]:
    """Return the op class that `reference` is or emits, to key a table by."""
    op_class: type[Op] = reference if isinstance(reference, type) else vars(reference)["op_class"]
    return op_class


def _register_op(op_class: type[Op]) -> None:
    """Add `op_class` to `OPS`. Back ends, patterns and `.bridge` files identify an op by name."""
    name, plugin_file = op_class.name, _get_op_plugin_file(op_class)
    if plugin_file:
        for method in ("infer", "evaluate"):
            if isinstance(function := vars(op_class).get(method), FunctionType):
                setattr(op_class, method, attribute_errors("method", function))
    if name in OPS:
        existing_file = _get_op_plugin_file(OPS[name])
        # A plugin may redefine its own op, as when a notebook cell runs again.
        if not plugin_file or plugin_file != existing_file:
            owner, other = (
                f"plugin {file}" if file else "model-bridge"
                for file in (existing_file, plugin_file)
            )
            raise PluginError(
                f"the operation name {name!r} is defined by both {owner} and {other}. "
                "Rename the plugin's operation."
            )
    OPS[name] = op_class


def _get_op_plugin_file(op_class: type[Op]) -> str | None:
    return get_plugin_file(getattr(op_class, "definition", op_class))


class RegionOp(Op, abstract=True):
    """An operation that holds graphs, which may use any value of the enclosing graphs."""

    @property
    def random(self) -> bool:  # type: ignore[override]
        return any(node.op.random for region in self.regions for node in region.nodes)

    @property
    def asserts(self) -> bool:  # type: ignore[override]
        return any(node.op.asserts for region in self.regions for node in region.nodes)

    def can_fail(self, node: Node) -> bool:
        return any(region.can_fail for region in self.regions)

    def rebuild(
        self, operands: Sequence[Value], inline: Callable[[Graph, Sequence[Value]], list[Value]]
    ) -> Sequence[Value]:
        """Emit this op again. `inline` copies a region's nodes, given values for its parameters."""
        raise NotImplementedError

    def run(
        self, operands: Sequence[Any], call: Callable[[Graph, Sequence[Any]], list[Any]]
    ) -> Any:
        """Evaluate this op. `call` evaluates a region. An empty stack of results is None."""
        raise NotImplementedError
