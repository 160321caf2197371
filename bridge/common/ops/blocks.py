"""Rearranging blocks of the spatial axes into the batch or channel axis, and back."""

from bridge.common.dims import Dim, product
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import require
from bridge.common.ir.graph import Value
from bridge.common.ops.padding import pad
from bridge.common.ops.shaping import reshape, transpose
from bridge.common.ops.slicing import slice_
from bridge.common.ops.windows import Ints, Pairs


@composite
def space_to_batch(x: Value, *, block: Ints, padding: Pairs) -> Value:
    """Zero-pad [batch, *spatial, *rest], then move each offset within a block to the batch axis."""
    spatial_rank, rest = len(block), x.shape[1 + len(block) :]
    for pair in padding:
        for amount in pair:
            require(0, "<=", amount, "padding must not be negative")
    x = pad(x, [(0, 0), *padding, *[(0, 0)] * len(rest)])
    split_dims: list[Dim] = []
    for dim, block_dim in zip(x.shape[1:], block):
        require(
            dim % block_dim,
            "==",
            0,
            f"a padded dimension must be a multiple of its block, {block_dim}",
        )
        split_dims += [dim // block_dim, block_dim]
    offset_axes, block_axes = range(2, 2 * spatial_rank + 1, 2), range(1, 2 * spatial_rank, 2)
    blocks = reshape(x, (x.shape[0], *split_dims, *rest))
    transposed = transpose(
        blocks, [*offset_axes, 0, *block_axes, *range(2 * spatial_rank + 1, blocks.rank)]
    )
    return reshape(transposed, (x.shape[0] * product(block), *split_dims[::2], *rest))


@composite
def batch_to_space(x: Value, *, block: Ints, crops: Pairs) -> Value:
    """The inverse of `space_to_batch`: interleave the batch items, then crop."""
    spatial_rank, rest = len(block), x.shape[1 + len(block) :]
    require(x.shape[0] % product(block), "==", 0, "the batch must be a multiple of the block")
    batch = x.shape[0] // product(block)
    blocks = reshape(x, (*block, batch, *x.shape[1:]))
    pairs = [axis for i in range(spatial_rank) for axis in (spatial_rank + 1 + i, i)]
    transposed = transpose(
        blocks, [spatial_rank, *pairs, *range(2 * spatial_rank + 1, blocks.rank)]
    )
    spatial = [dim * block_dim for dim, block_dim in zip(x.shape[1:], block)]
    cropped_dims = [
        dim - before - after for dim, (before, after) in zip(spatial, crops, strict=True)
    ]
    starts = [0, *(before for before, _ in crops), *[0] * len(rest)]
    return slice_(
        reshape(transposed, (batch, *spatial, *rest)), starts, (batch, *cropped_dims, *rest)
    )


def depth_to_space(x: Value, *, block: int, by_channel: bool = False) -> Value:
    """Move the channels of an NCHW tensor into squares of `block` by `block` pixels.

    Adjacent channels go to one pixel (ONNX's DCR), or with `by_channel` to one square (CRD).
    """
    batch, depth, rows, columns = x.shape
    channels = depth // block**2
    channel_dims = (channels, block, block) if by_channel else (block, block, channels)
    perm = (0, 1, 4, 2, 5, 3) if by_channel else (0, 3, 4, 1, 5, 2)
    blocks = transpose(reshape(x, (batch, *channel_dims, rows, columns)), perm)
    return reshape(blocks, (batch, channels, rows * block, columns * block))


def space_to_depth(x: Value, *, block: int, by_channel: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = x.shape
    rows, columns = height // block, width // block
    perm = (0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4)
    blocks = transpose(reshape(x, (batch, channels, rows, block, columns, block)), perm)
    return reshape(blocks, (batch, channels * block**2, rows, columns))
