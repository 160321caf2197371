"""The table of lowerings from IR operations to Relax."""

from bridge.backends.op_table import OpTable
from bridge.backends.protocol import Lowering

# Each is `lower(emitter, *operands, **attributes)`, and returns a Relax expression.
LOWERINGS = OpTable[Lowering]()
lowers = LOWERINGS.register
