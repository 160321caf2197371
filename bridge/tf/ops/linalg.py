"""Diagonals, bands, inverses and determinants of the matrices on the last two axes."""

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.dtypes import BOOL, FLOAT64, INT64, is_complex
from bridge.common.ir.graph import Value
from bridge.common.ops import matrices
from bridge.tf.ops.complex_numbers import ComplexParts
from bridge.tf.ops.elementwise import convert_select_v2
from bridge.tf.ops.matmul import compute_adjoint
from bridge.tf.registry import converts, registry

registry.mark_unsupported(
    *("Eig", "Lu", "Qr", "SelfAdjointEig", "SelfAdjointEigV2", "Svd"),
    hint="The signs and order of the factors depend on the solver: compute it outside the model.",
)

# Whether short superdiagonals and short subdiagonals are right-aligned.
_ALIGNMENTS = {
    "LEFT_LEFT": (False, False),
    "LEFT_RIGHT": (False, True),
    "RIGHT_LEFT": (True, False),
    "RIGHT_RIGHT": (True, True),
}


def _read_band_limits(k: Value | None) -> tuple[Dim, Dim]:
    """The diagonal count determines a rank, so only a single `k` may be dynamic."""
    if k and k.size == 1:
        return ops.size_of(k), ops.size_of(k)
    bounds = ops.ints_of(k, "the diagonals") if k else (0,)
    if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
        raise ShapeError(f"k={list(bounds)} is not a band of diagonals.")
    return bounds[0], bounds[-1]


class _Band:
    """Diagonals of a matrix, packed as rows from the highest down. One alone is a vector."""

    def __init__(self, rows: Dim, columns: Dim, k: Value | None, align: str) -> None:
        self.rows, self.columns, (self.low, self.high) = rows, columns, _read_band_limits(k)
        self.right_aligned = parse_choice("align", align, _ALIGNMENTS)
        self.count = self.high - self.low + 1
        self.length = dims.minimum(
            rows + dims.minimum(self.high, 0), columns - dims.maximum(self.low, 0)
        )
        ops.require(0, "<=", self.length, "a diagonal lies outside the matrix")
        self.shape = (self.length,) if self.count == 1 else (self.count, self.length)

    def _locate_diagonal(self, diagonal: Value) -> tuple[Value, Value]:
        """Return each diagonal's start index in its packed row, and its length."""
        above, below = ops.maximum(diagonal, 0), ops.minimum(diagonal, 0)
        length = ops.minimum(self.rows + below, self.columns - above)
        is_right_aligned = (diagonal > 0) & self.right_aligned[0] | (
            diagonal < 0
        ) & self.right_aligned[1]
        return ops.select(is_right_aligned, self.length - length, 0), length

    def read(self, x: Value, padding: Value) -> Value:
        row, packed_index = ops.grid(self.count, self.length)
        diagonal = self.high - row
        start, length = self._locate_diagonal(diagonal)
        step = packed_index - start
        flat_indices = (
            (step - ops.minimum(diagonal, 0)) * self.columns + step + ops.maximum(diagonal, 0)
        )
        gathered = ops.gather(
            ops.reshape(x, (*x.shape[:-2], self.rows * self.columns)), flat_indices, -1
        )
        packed = convert_select_v2((step >= 0) & (step < length), gathered, padding)
        return ops.reshape(packed, (*x.shape[:-2], *self.shape))

    def write(self, x: Value, packed: Value) -> Value:
        ops.unify_shapes(packed.shape, (*x.shape[:-2], *self.shape), "the diagonals and the band")
        row, column = ops.grid(self.rows, self.columns)
        diagonal = column - row
        packed_index = ops.minimum(row, column) + self._locate_diagonal(diagonal)[0]
        flat = ops.reshape(packed, (*x.shape[:-2], self.count * self.length))
        gathered = ops.gather(flat, (self.high - diagonal) * self.length + packed_index, -1)
        return convert_select_v2((diagonal >= self.low) & (diagonal <= self.high), gathered, x)


def _get_matrix_dims(x: Value) -> tuple[Dim, Dim]:
    if x.rank < 2:
        raise ShapeError(f"the operand must have rank >= 2, but got {x}.")
    return x.shape[-2], x.shape[-1]


@converts("MatrixDiagPartV3")
def convert_matrix_diag_part_v3(
    x: Value, k: Value | None, padding: Value, *, align: str = "RIGHT_LEFT"
) -> Value:
    return _Band(*_get_matrix_dims(x), k, align).read(x, padding)


@converts("MatrixDiagPart", "MatrixDiagPartV2", "BatchMatrixDiagPart")
def convert_matrix_diag_part(
    x: Value, k: Value | None = None, padding: Value | None = None
) -> Value:
    return convert_matrix_diag_part_v3(x, k, padding or ops.scalar(0, x.dtype), align="LEFT_LEFT")


@converts("MatrixSetDiagV3")
def convert_matrix_set_diag_v3(
    x: Value, packed: Value, k: Value | None, *, align: str = "RIGHT_LEFT"
) -> Value:
    return _Band(*_get_matrix_dims(x), k, align).write(x, packed)


@converts("MatrixSetDiag", "MatrixSetDiagV2", "BatchMatrixSetDiag")
def convert_matrix_set_diag(x: Value, packed: Value, k: Value | None = None) -> Value:
    return convert_matrix_set_diag_v3(x, packed, k, align="LEFT_LEFT")


@converts("MatrixDiagV3")
def convert_matrix_diag_v3(
    packed: Value,
    k: Value,
    num_rows: Value,
    num_cols: Value,
    padding: Value,
    *,
    align: str = "RIGHT_LEFT",
) -> Value:
    """A dimension of -1 is the smallest that fits. If both are -1, the matrix is square."""
    low, high = _read_band_limits(k)
    min_dims = packed.shape[-1] - dims.minimum(high, 0), packed.shape[-1] + dims.maximum(low, 0)
    requested = ops.size_of(num_rows), ops.size_of(num_cols)
    inferred = [dims.indicator_le(dim, -1) for dim in requested]
    shape = [
        dims.where(
            inferred[0] * inferred[1],
            dims.maximum(*min_dims),
            dims.where(is_inferred, min_dim, dim),
        )
        for is_inferred, min_dim, dim in zip(inferred, min_dims, requested)
    ]
    batch = packed.shape[: -1 if low == high else -2]
    return convert_matrix_set_diag_v3(
        ops.broadcast_to(padding, (*batch, *shape)), packed, k, align=align
    )


@converts("MatrixDiagV2")
def convert_matrix_diag_v2(
    packed: Value, k: Value, num_rows: Value, num_cols: Value, padding: Value
) -> Value:
    return convert_matrix_diag_v3(packed, k, num_rows, num_cols, padding, align="LEFT_LEFT")


@converts("MatrixDiag", "BatchMatrixDiag")
def convert_matrix_diag(x: Value) -> Value:
    on_diagonal = matrices.identity_matrix(x.shape[-1], BOOL)
    return convert_select_v2(on_diagonal, ops.expand_dims(x, -1), ops.scalar(0, x.dtype))


@converts("Diag")
def convert_diag(x: Value) -> Value:
    return ops.reshape(convert_matrix_diag(ops.reshape(x, (x.size,))), x.shape * 2)


@converts("DiagPart")
def convert_diag_part(x: Value) -> Value:
    half = ops.unify_shapes(
        x.shape[: x.rank // 2], x.shape[x.rank // 2 :], "the two halves of the shape"
    )
    return ops.reshape(convert_matrix_diag_part(ops.flatten(x, x.rank // 2)), half)


@converts("MatrixBandPart", "BatchMatrixBandPart")
def convert_matrix_band_part(x: Value, num_lower: Value, num_upper: Value) -> Value:
    """A negative `num_lower` or `num_upper` keeps that entire triangle."""
    row, column = ops.grid(*_get_matrix_dims(x))
    mask = ops.constant(True)
    for count, distance, limit in zip(
        (num_lower, num_upper), (row - column, column - row), _get_matrix_dims(x)
    ):
        message = "num_lower and num_upper must not exceed the matrix's row and column counts"
        ops.require(ops.size_of(count), "<=", limit, message)
        if not (count.is_constant and ops.int_of(count, "the band") < 0):
            is_in_band = distance <= ops.cast(count, INT64)
            mask &= is_in_band if count.is_constant else is_in_band | (count < 0)
    return convert_select_v2(mask, x, ops.scalar(0, x.dtype))


def _solve_system(matrix: Value, rhs: Value, *, is_source_check: bool = True) -> Value:
    """Unless `is_source_check`, TensorFlow gives NaN or infinity for a singular matrix."""
    if is_complex(matrix.dtype):  # a + bi acts on the parts of a number as [[a, -b], [b, a]]
        a, b = ComplexParts.from_value(matrix), ComplexParts.from_value(rhs)
        doubled = [ops.concat(half, -1) for half in ([a.real, -a.imag], [a.imag, a.real])]
        both = _solve_system(
            ops.concat(doubled, -2),
            ops.concat([b.real, b.imag], -2),
            is_source_check=is_source_check,
        )
        return ComplexParts(*ops.split(both, -2, 2)).to_value()
    solution, pivots = matrices.solve(matrix, rhs)
    check = ops.assert_ if is_source_check else ops.assume
    check(ops.ne(pivots, 0), "a matrix is not invertible; check the inputs.")
    return solution


@converts("MatrixSolve", "BatchMatrixSolve")
def convert_matrix_solve(matrix: Value, rhs: Value, *, adjoint: bool = False) -> Value:
    return _solve_system(compute_adjoint(matrix) if adjoint else matrix, rhs)


@converts("MatrixInverse", "BatchMatrixInverse")
def convert_matrix_inverse(matrix: Value, *, adjoint: bool = False) -> Value:
    ones = ops.full((matrices.matrix_order(matrix),), 1, matrix.dtype)
    return convert_matrix_solve(matrix, convert_matrix_diag(ones), adjoint=adjoint)


@converts("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def convert_matrix_triangular_solve(
    matrix: Value, rhs: Value, *, lower: bool = True, adjoint: bool = False
) -> Value:
    triangle = convert_matrix_band_part(
        matrix, ops.constant(-int(lower)), ops.constant(-int(not lower))
    )
    return _solve_system(
        compute_adjoint(triangle) if adjoint else triangle, rhs, is_source_check=False
    )


@converts("MatrixSolveLs")
def convert_matrix_solve_ls(
    matrix: Value, rhs: Value, penalty: Value, *, fast: bool = True
) -> Value:
    """Solve the smaller system of normal equations, in float64."""
    ops.require(int(fast), "==", 1, "only fast=True is supported")
    rows, columns = _get_matrix_dims(_require_real(matrix))
    a, b = ops.cast(matrix, FLOAT64), ops.cast(rhs, FLOAT64)

    def solve_regularized(gram: Value, rhs: Value) -> Value:
        regularized = gram + penalty * matrices.identity_matrix(gram.shape[-1], FLOAT64)
        return _solve_system(regularized, rhs, is_source_check=False)

    (solution,) = ops.cond(
        ops.scalar(rows, INT64) >= columns,
        lambda: [solve_regularized(ops.swap_axes(a) @ a, ops.swap_axes(a) @ b)],
        lambda: [ops.swap_axes(a) @ solve_regularized(a @ ops.swap_axes(a), b)],
    )
    return ops.cast(solution, matrix.dtype)


def _require_real(matrix: Value) -> Value:
    if is_complex(matrix.dtype):
        raise ShapeError(
            "complex matrices are not supported by this operator; exclude it with outputs=."
        )
    return matrix


def _compute_complex_determinant(matrix: Value) -> ComplexParts:
    """Elimination with partial pivoting, which carries the product of the pivots."""
    order, batch = matrices.matrix_order(matrix), matrix.shape[:-2]
    rows, start = ops.expand_dims(ops.iota(order), 1), ComplexParts.from_value(matrix)

    def take_line(z: ComplexParts, k: Value, axis: int) -> ComplexParts:
        return z.map(lambda part: ops.gather(part, ops.reshape(k, (1,)), axis))

    def eliminate(k: Value, *parts: Value) -> ops.LoopBodyResult:
        work, total = ComplexParts(*parts[:2]), ComplexParts(*parts[2:])
        candidates = ops.select(rows >= k, take_line(work, k, -1).modulus(), -1)
        best = ops.arg_reduce(candidates, "max", -2, keepdims=True)
        swapped = ops.select(ops.eq(rows, k), best, ops.select(ops.eq(rows, best), k, rows))
        work = work.map(
            lambda part: ops.gather(part, ops.squeeze(swapped, -1), -2, batch_dims=len(batch))
        )
        pivot_row = take_line(work, k, -2)
        pivot = take_line(pivot_row, k, -1)
        work -= (take_line(work, k, -1) / pivot).mask_to_zero(pivot.is_zero()) * pivot_row
        total *= pivot.map(lambda part: ops.select(ops.eq(best, k), part, -part))
        return ops.LoopBodyResult([work.real, work.imag, total.real, total.imag])

    one = ComplexParts.from_value(ops.full((*batch, 1, 1), 1, start.real.dtype))
    if order != 0:
        initial = [start.real, start.imag, one.real, one.imag]
        one = ComplexParts(*ops.loop(eliminate, initial, count=order)[2:])
    return one.map(lambda part: ops.reshape(part, batch))


@converts("MatrixDeterminant", "BatchMatrixDeterminant")
def convert_matrix_determinant(matrix: Value) -> Value:
    if is_complex(matrix.dtype):
        return _compute_complex_determinant(matrix).to_value()
    return matrices.determinant(matrix)


@converts("LogMatrixDeterminant", outputs=("sign", "log_abs_determinant"))
def convert_log_matrix_determinant(matrix: Value) -> tuple[Value, Value]:
    pivots = matrices.pivots_of(_require_real(matrix))
    sign, logarithms = ops.sign(pivots), ops.log(ops.abs_(pivots))
    return ops.reduce(sign, "prod", -1), ops.reduce(logarithms, "sum", -1)


@converts("Cholesky", "BatchCholesky")
def convert_cholesky(matrix: Value) -> Value:
    """The lower triangle is NaN where a matrix is not positive definite."""
    lower = matrices.cholesky(_require_real(matrix))
    definite = ops.reduce(convert_matrix_diag_part(lower) > 0, "all", -1, keepdims=True)
    row, column = ops.grid(*_get_matrix_dims(lower))
    return ops.select(ops.expand_dims(definite, -1) | (row < column), lower, float("nan"))


@converts("Cross")
def convert_cross(a: Value, b: Value) -> Value:
    ops.unify_shapes(b.shape, (*a.shape[:-1], 3), "the operands of a cross product")
    following, preceding = ops.constant([1, 2, 0], INT64), ops.constant([2, 0, 1], INT64)
    forward = ops.gather(a, following, -1) * ops.gather(b, preceding, -1)
    return forward - ops.gather(a, preceding, -1) * ops.gather(b, following, -1)
