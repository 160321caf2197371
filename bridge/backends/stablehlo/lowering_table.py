"""The table of lowerings from IR primitives to StableHLO."""

from bridge.backends.op_table import OpTable
from bridge.backends.protocol import Lowering

# Each is `lower(builder, op, result_type, *operands) -> Tensor`, for a result that is not empty.
LOWERINGS = OpTable[Lowering]()
lowers = LOWERINGS.register
