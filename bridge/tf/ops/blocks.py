"""SpaceToBatch, SpaceToDepth and their inverses."""

from collections.abc import Callable

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import Ints, Layout, expect_rank, read_dim_pairs
from bridge.tf.registry import converts


def _read_block_shape(block_shape: Value, amounts: Value) -> Ints:
    block = ops.ints_of(block_shape, "the shape of a block")
    if min(block, default=1) < 1 or amounts.shape[:1] != (len(block),):
        raise ShapeError(
            f"block_shape={list(block)} does not match the paddings or crops {amounts}."
        )
    return block


@converts("SpaceToBatchND")
def convert_space_to_batch_nd(x: Value, block_shape: Value, paddings: Value) -> Value:
    padding = tuple(read_dim_pairs(paddings, "the paddings"))
    return ops.space_to_batch(x, block=_read_block_shape(block_shape, paddings), padding=padding)


@converts("BatchToSpaceND")
def convert_batch_to_space_nd(x: Value, block_shape: Value, crops: Value) -> Value:
    amounts = tuple(read_dim_pairs(crops, "the crops"))
    return ops.batch_to_space(x, block=_read_block_shape(block_shape, crops), crops=amounts)


@converts("SpaceToBatch")
def convert_space_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return convert_space_to_batch_nd(x, ops.constant([block_size] * 2), paddings)


@converts("BatchToSpace")
def convert_batch_to_space(x: Value, crops: Value, *, block_size: int) -> Value:
    return convert_batch_to_space_nd(x, ops.constant([block_size] * 2), crops)


def _register_depth_op(
    name: str, operation: Callable[..., Value], get_divisors: Callable[[int], Ints]
) -> None:
    @converts(name)
    def convert(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
        layout = Layout.from_data_format(data_format)
        x = layout.to_nchw(expect_rank(x, 4))
        ops.require(2, "<=", block_size, f"block_size={block_size} must be at least 2")
        for dim, block in zip(x.shape[1:], get_divisors(block_size)):
            ops.require(dim % block, "==", 0, f"dimension {dim} must be divisible by {block}")
        return layout.from_nchw(operation(x, block=block_size))


_register_depth_op("SpaceToDepth", ops.space_to_depth, lambda block: (1, block, block))
_register_depth_op("DepthToSpace", ops.depth_to_space, lambda block: (block * block,))
