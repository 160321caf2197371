"""Every operation of the IR. A class is a primitive; a function emits into the current builder."""

# ruff: noqa: F403
from bridge.common.literals import *
from bridge.common.ops.activations import *
from bridge.common.ops.blocks import *
from bridge.common.ops.checks import *
from bridge.common.ops.control import *
from bridge.common.ops.creation import *
from bridge.common.ops.elementwise import *
from bridge.common.ops.indexing import *
from bridge.common.ops.linear import *
from bridge.common.ops.mathematics import *
from bridge.common.ops.matrices import *
from bridge.common.ops.norms import *
from bridge.common.ops.quantization import *
from bridge.common.ops.recurrent import *
from bridge.common.ops.reductions import *
from bridge.common.ops.resampling import *
from bridge.common.ops.rois import *
from bridge.common.ops.selection import *
from bridge.common.ops.sequences import *
from bridge.common.ops.shaping import *
from bridge.common.ops.slicing import *
from bridge.common.ops.special_functions import *
from bridge.common.ops.spectral import *
from bridge.common.ops.windows import *
from bridge.common.requirements import *
