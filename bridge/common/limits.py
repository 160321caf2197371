"""Limits on untrusted models, set well above real ones."""

from bridge.common.errors import BridgeError

MAX_NODES = 2_000_000  # source nodes, after functions are expanded
BASE_EXPANDED_NODES = 50_000  # that functions may expand to, however few nodes the file has
MAX_EXPANSION_FACTOR = 200  # additional nodes for each node in the file
MAX_NESTING = 64  # depth of nested functions, loops and branches
MAX_REGIONS = 50_000  # loop bodies and branches, each time that one is traced
MAX_RANK = 32
MAX_SPLIT_PARTS = 10_000  # of one split whose count is an attribute
MAX_TENSOR_ELEMENTS = 2**40  # of any tensor with a static shape
MAX_INFLATED_BYTES = 2**30  # of one stored tensor that is larger in memory than in its file
MAX_COMPUTED_BYTES = 2**28  # processed by one constant expression, plus the passes below
MAX_COMPUTED_PASSES = 128  # over the weights that it reads
MAX_GRAPH_BYTES = 2**31 - 1  # of a graph description, excluding weights; protobuf's own limit
MAX_DIM_TERMS = 2_000  # terms in one dimension expression

# The service's defaults, which its flags change.
SERVICE_QUEUE = 32
SERVICE_SECONDS = 300
SERVICE_MEMORY_MB = 4096
SERVICE_UPLOAD_MB = 4096
SERVICE_UNPACKED_MB = 8192


_DAMAGED_HINT = "The file is probably damaged; export or download it again."


def check_limit(description: str, amount: int, limit: int, hint: str = _DAMAGED_HINT) -> None:
    """Reject an `amount` above `limit`. `description` names the quantity."""
    if amount > limit:
        raise BridgeError(f"{description} is {amount:,}, beyond the limit of {limit:,}. {hint}")


def get_max_expanded_nodes(node_count: int) -> int:
    """Return the limit on nodes after function expansion, for a file with `node_count` nodes."""
    return min(BASE_EXPANDED_NODES + MAX_EXPANSION_FACTOR * node_count, MAX_NODES)
