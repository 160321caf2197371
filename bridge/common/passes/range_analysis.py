"""Range analysis: bounds on the elements of integer and boolean tensors."""

from collections.abc import Callable, Sequence
from functools import reduce

from bridge.common import dims, ops
from bridge.common.dims import Dim, Symbol, is_proven_le
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op, OpReference, get_op_class
from bridge.common.passes.matchers import get_op, get_operands

type Range = tuple[Dim, Dim]  # inclusive
# Maps a value and the remaining search depth to the range of the value, or to None if unknown.
type _RangeRule = Callable[[Value, int], Range | None]

_RULES: dict[type[Op], _RangeRule] = {}
_MAX_DEPTH = 6  # of the producers followed in one proof
_MAX_OPERANDS = 4
_MAX_READ_ELEMENTS = 4096
_MAX_DIM = 2**31 - 1


def is_index_in_range(indices: Value, dim: Dim) -> bool:
    """Whether every element is proven to lie in [0, dim)."""
    low, high = infer_integer_range(indices)
    return is_proven_le(0, low) and is_proven_le(high + 1, dim)


def infer_integer_range(value: Value, depth: int = _MAX_DEPTH) -> Range:
    """Return inclusive bounds on the elements of `value`. False is 0, and true is 1."""
    dtype_min, dtype_max = map(int, dtypes.get_extremes(value.dtype))
    rule = _RULES.get(type(value.node.op)) if depth and value.node else None
    bounds = rule(value, depth - 1) if rule else None
    if bounds and is_range_within(bounds, dtype_min, dtype_max):
        return bounds
    return dtype_min, dtype_max


def is_range_within(bounds: Range, low: int, high: int) -> bool:
    """Whether `bounds` lie in [low, high], so that a dtype with those limits cannot overflow."""
    capped = dims.Substitution(
        {
            symbol: Symbol(symbol.name, symbol.lower, min(dims.get_upper_bound(symbol), _MAX_DIM))
            for symbol in dims.collect_symbols(bounds)
            if 0 <= symbol.lower <= _MAX_DIM
        }
    )
    return is_proven_le(low, capped(bounds[0])) and is_proven_le(capped(bounds[1]), high)


def _register_rule(*references: OpReference) -> Callable[[_RangeRule], _RangeRule]:
    def register(rule: _RangeRule) -> _RangeRule:
        _RULES.update(dict.fromkeys(map(get_op_class, references), rule))
        return rule

    return register


def _infer_ranges(operands: Sequence[Value], depth: int) -> list[Range]:
    """Return the range of each operand, or no range if one is a float or there are too many."""
    if len(operands) > _MAX_OPERANDS or any(dtypes.is_float(x.dtype) for x in operands):
        return []
    return [infer_integer_range(operand, depth) for operand in operands]


def _join_ranges(ranges: Sequence[Range]) -> Range | None:
    if not ranges:
        return None
    lows, highs = zip(*ranges)
    return reduce(dims.minimum, lows), reduce(dims.maximum, highs)


@_register_rule(ops.Constant)
def _infer_constant_range(value: Value, depth: int) -> Range | None:
    if not value.weight or not 0 < value.weight.size <= _MAX_READ_ELEMENTS:
        return None
    array = value.weight.read()
    return int(array.min()), int(array.max())


@_register_rule(ops.DimsToTensor)
def _infer_dims_range(value: Value, depth: int) -> Range | None:
    return _join_ranges([(dim, dim) for dim in get_op(value).sizes])


@_register_rule(ops.Iota)
def _infer_iota_range(value: Value, depth: int) -> Range:
    return 0, value.shape[0] - 1


@_register_rule(ops.ArgReduce, ops.Argsort, ops.top_k)
def _infer_index_range(value: Value, depth: int) -> Range | None:
    """The last result holds indices along `axis`."""
    if not value.node or value is not value.node.results[-1]:
        return None
    return 0, get_operands(value)[0].shape[get_op(value).axis] - 1


@_register_rule(ops.Nonzero)
def _infer_nonzero_range(value: Value, depth: int) -> Range | None:
    (x,) = get_operands(value)
    return (0, x.shape[0] - 1) if x.rank == 1 else None


@_register_rule(ops.Reshape, ops.Transpose, ops.BroadcastTo, ops.Slice, ops.Reverse)
@_register_rule(ops.tile, ops.Gather, ops.GatherNd, ops.Cast)
def _forward_first_range(value: Value, depth: int) -> Range | None:
    return _join_ranges(_infer_ranges(get_operands(value)[:1], depth))


@_register_rule(ops.Concat, ops.Pad)
def _join_operand_ranges(value: Value, depth: int) -> Range | None:
    return _join_ranges(_infer_ranges(get_operands(value), depth))


@_register_rule(ops.Select)
def _infer_select_range(value: Value, depth: int) -> Range | None:
    return _join_ranges(_infer_ranges(get_operands(value)[1:], depth))


@_register_rule(ops.Lt, ops.Le, ops.And, ops.Or, ops.Reduce)
def _infer_predicate_range(value: Value, depth: int) -> Range | None:
    """Prove that a boolean is always true."""
    ranges = _infer_ranges(get_operands(value), depth) if value.dtype == dtypes.BOOL else []
    lows = [low for low, _ in ranges]
    match get_op(value), ranges:
        case ops.Lt(), [(_, x_high), (y_low, _)]:
            is_true = is_proven_le(x_high + 1, y_low)
        case ops.Le(), [(_, x_high), (y_low, _)]:
            is_true = is_proven_le(x_high, y_low)
        case ops.Or(), _:
            is_true = 1 in lows
        case ops.And() | ops.Reduce(kind="all"), _:
            is_true = set(lows) == {1}
        case _:
            is_true = False
    return (1, 1) if is_true else None


@_register_rule(ops.clip)
def _infer_clip_range(value: Value, depth: int) -> Range | None:
    if not (ranges := _infer_ranges(get_operands(value), depth)):
        return None
    low, high = (dims.minimum(dims.maximum(x, lower), upper) for x, lower, upper in zip(*ranges))
    return low, high


@_register_rule(ops.Add, ops.Sub, ops.Minimum, ops.Maximum, ops.Mul, ops.Div, ops.Rem)
def _infer_arithmetic_range(value: Value, depth: int) -> Range | None:
    if not (ranges := _infer_ranges(get_operands(value), depth)):
        return None
    op, ((x_low, x_high), (y_low, y_high)) = get_op(value), ranges
    match op:
        case ops.Add():
            return x_low + y_low, x_high + y_high
        case ops.Sub():
            return x_low - y_high, x_high - y_low
        case ops.Minimum():
            return dims.minimum(x_low, y_low), dims.minimum(x_high, y_high)
        case ops.Maximum():
            return dims.maximum(x_low, y_low), dims.maximum(x_high, y_high)
    # The other ops need a non-negative x and a positive constant y.
    if not (is_proven_le(0, x_low) and y_low == y_high and isinstance(y_low, int) and y_low > 0):
        return None
    match op:
        case ops.Mul():
            return x_low * y_low, x_high * y_low
        case ops.Div():
            return x_low // y_low, x_high // y_low
        case _:
            return 0, y_low - 1
