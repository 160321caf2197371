"""Building for the CPU without tuning.

Matrix products and convolutions keep a tile of sums in vector registers.
"""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax, tirx, topi
from tvm.script.ir_builder import tirx as script

from bridge.backends.relax import tir
from bridge.backends.relax.runtime.precision import PRECISE_LEGALIZERS
from bridge.backends.relax.tir import Index, Scalar, Tensor, create_int64, store

_TILE_ROWS, _TILE_COLUMNS = 6, 16
_BLOCK_DEPTH = 512  # a longer sum is accumulated in blocks, to limit rounding error


def _fill_tile(tile: Tensor, element: Callable[[Scalar, Scalar], Scalar]) -> None:
    with script.unroll(_TILE_ROWS) as i, script.vectorized(_TILE_COLUMNS) as j:
        store(tile, [i, j], element(i, j))


def _emit_tiled_gemm(
    batch: Index,
    gemm_dims: tuple[Scalar, Scalar, Scalar],
    dtype: str,
    read_lhs: Callable[[Index, Scalar, Scalar], Scalar],
    read_rhs: Callable[[Index, Scalar, Scalar], Scalar],
    write: Callable[[Index, Scalar, Scalar, Scalar], None],
) -> None:
    """`write(b, i, j, total)` each sum over k of `read_lhs(b, i, k) * read_rhs(b, k, j)`.

    Partial tiles repeat the last row or column.
    """
    rows, depth, columns = gemm_dims
    tasks = [*batch, tirx.ceildiv(columns, _TILE_COLUMNS)]
    with script.parallel(tir.count_elements(tasks)) as task:
        *b, strip = (script.Bind(i) for i in tir.unravel_index(task, tasks))
        panel = script.alloc_buffer(
            [tirx.max(depth, 1), create_int64(_TILE_COLUMNS)], dtype, layout=None
        )
        sums, part = (
            script.alloc_buffer([_TILE_ROWS, _TILE_COLUMNS], dtype, scope="local", layout=None)
            for _ in range(2)
        )
        with script.grid(depth, create_int64(_TILE_COLUMNS)) as (k, j):
            column = tirx.min(strip * _TILE_COLUMNS + j, columns - 1)
            store(panel, [k, j], read_rhs(b, k, column).astype(dtype))
        with script.serial(tirx.ceildiv(rows, _TILE_ROWS)) as tile:
            _fill_tile(sums, lambda i, j: tirx.const(0, dtype))
            with script.serial(tirx.ceildiv(depth, _BLOCK_DEPTH)) as block:
                _fill_tile(part, lambda i, j: tirx.const(0, dtype))
                terms = tirx.min(depth - block * _BLOCK_DEPTH, _BLOCK_DEPTH)
                with script.serial(terms) as term, script.unroll(_TILE_ROWS) as i:
                    row, k = tirx.min(tile * _TILE_ROWS + i, rows - 1), block * _BLOCK_DEPTH + term
                    factor = script.Bind(read_lhs(b, row, k).astype(dtype))
                    with script.vectorized(_TILE_COLUMNS) as j:
                        store(part, [i, j], part[i, j] + factor * panel[k, j])
                _fill_tile(sums, lambda i, j: sums[i, j] + part[i, j])
            height = tirx.min(rows - tile * _TILE_ROWS, _TILE_ROWS)
            with script.grid(height, tirx.min(columns - strip * _TILE_COLUMNS, _TILE_COLUMNS)) as (
                i,
                j,
            ):
                write(b, tile * _TILE_ROWS + i, strip * _TILE_COLUMNS + j, sums[i, j])


def _flatten_buffer(x: Tensor) -> Tensor:
    return script.decl_buffer([tir.count_elements(x.shape)], x.dtype, data=x.data, layout=None)


def _legalize_matmul(builder: Any, call: Any) -> Any:
    dtype = str(call.ty.dtype)

    def emit_loops(x: Tensor, y: Tensor, result: Tensor) -> None:
        shape, (depth, columns) = list(result.shape), list(y.shape)[-2:]
        is_rhs_shared = len(y.shape) == 2  # then all leading axes of `x` are rows
        batch, rows = (
            ([], tir.count_elements(shape[:-1])) if is_rhs_shared else (shape[:-2], shape[-2])
        )
        flat_x, flat_result = _flatten_buffer(x), _flatten_buffer(result)
        _emit_tiled_gemm(
            batch,
            (rows, depth, columns),
            dtype,
            lambda b, i, k: (
                flat_x[i * depth + k] if is_rhs_shared else tir.read_broadcast(x, [*b, i, k])
            ),
            lambda b, k, j: tir.read_broadcast(y, [*b, k, j]),
            lambda b, i, j, total: store(
                flat_result, [(tir.ravel_index(b, batch) * rows + i) * columns + j], total
            ),
        )

    def build_matmul(x: Tensor, y: Tensor, shape: Index) -> Tensor:
        return tir.create_extern_kernel("matmul", [x, y], [(shape, dtype)], emit_loops)

    return builder.call_te(build_matmul, *call.args, _get_result_shape(call))


def _get_result_shape(call: Any) -> list[Scalar]:
    return list(call.ty.shape.values)


def _legalize_conv(builder: Any, call: Any) -> Any:
    attributes, dtype = call.attrs, str(call.ty.dtype)
    strides, dilations = list(map(int, attributes.strides)), list(map(int, attributes.dilation))
    pads, groups = list(map(int, attributes.padding)), int(attributes.groups)
    before, after = [0, 0, *pads[: len(strides)]], [0, 0, *pads[len(strides) :]]

    def emit_loops(x: Tensor, weight: Tensor, result: Tensor) -> None:
        (batch, filters, *spatial_dims), kernel = result.shape, list(weight.shape)[1:]
        rows, depth, columns = (
            filters // groups,
            tir.count_elements(kernel),
            tir.count_elements(spatial_dims),
        )
        flat_weight, flat_result = _flatten_buffer(weight), _flatten_buffer(result)

        def read_window(b: Index, k: Scalar, j: Scalar) -> Scalar:
            channel, *kernel_index = tir.unravel_index(k, kernel)
            axes = zip(tir.unravel_index(j, spatial_dims), strides, kernel_index, dilations)
            input_index = (i * stride + offset * dilation for i, stride, offset, dilation in axes)
            return x[(b[0], b[1] * kernel[0] + channel, *input_index)]

        def write(b: Index, i: Scalar, j: Scalar, total: Scalar) -> None:
            store(flat_result, [(b[0] * filters + b[1] * rows + i) * columns + j], total)

        def read_filter(b: Index, i: Scalar, k: Scalar) -> Scalar:
            return flat_weight[(b[1] * rows + i) * depth + k]

        _emit_tiled_gemm(
            [batch, create_int64(groups)],
            (rows, depth, columns),
            dtype,
            read_filter,
            read_window,
            write,
        )

    def build_conv(x: Tensor, weight: Tensor, shape: Index) -> Tensor:
        x = topi.nn.pad(x, before, after) if any(pads) else x
        return tir.create_extern_kernel("conv", [x, weight], [(shape, dtype)], emit_loops)

    return builder.call_te(build_conv, *call.args, _get_result_shape(call))


def build_executable(module: Any) -> Any:
    tiled_legalizers = {
        "relax.matmul": _legalize_matmul,
        **{f"relax.nn.conv{rank}d": _legalize_conv for rank in (1, 2, 3)},
    }
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    return relax.build(
        relax.transform.LegalizeOps(PRECISE_LEGALIZERS | tiled_legalizers)(module), target
    )
