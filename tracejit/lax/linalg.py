"""Factorizations and solvers in LAPACK's forms, on matrices and on stacks of them.

The arguments that choose an implementation are checked, and change nothing: each problem has one here.
"""

from __future__ import annotations

import enum
from typing import Any

from tracejit.control_flow import scan
from tracejit.numpy.arguments import require_choice, require_rank, static_int, static_ints
from tracejit.numpy.elementwise.complex_numbers import conjugate, real
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.linalg import decompositions, factorizations, reflections, spectra
from tracejit.numpy.linalg.solving import solve_stacks
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_result,
    diagonal_distance,
    diagonal_of,
    float_operands,
    identity,
    iota,
    matrix_operand,
    precise_matmul,
    require_square,
    transposed_matrices,
    triangle,
    where_like,
)
from tracejit.numpy.linalg.tridiagonal import tridiagonal_solve as _tridiagonal_solve
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, common_shape
from tracejit.numpy.reducing.vector_norms import p_norm
from tracejit.primitives import views
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

# fmt: off
__all__ = [
    "EigImplementation", "EighImplementation", "SvdAlgorithm", "cholesky", "cholesky_update", "eig", "eigh",
    "hessenberg", "householder_product", "lu", "lu_pivots_to_permutation", "ormqr", "qdwh", "qr", "schur",
    "svd", "symmetric_product", "triangular_solve", "tridiagonal", "tridiagonal_solve",
]
# fmt: on


class EigImplementation(enum.Enum):
    """What `eig` accepts as `implementation`."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


class EighImplementation(enum.Enum):
    """What `eigh` accepts as `implementation`."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class SvdAlgorithm(enum.Enum):
    """What `svd` accepts as `algorithm`."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


def _one_stack(name: str, operands: list[Array], ranks: tuple[int, ...]) -> list[Array]:
    """The operands with the same leading axes. `ranks` counts the axes that each has of its own."""
    for x, rank in zip(operands, ranks):
        require_rank(name, x, rank)
    stack = common_shape(name, [x.shape[:-rank] for x, rank in zip(operands, ranks)])
    return [broadcasted(name, x, stack + x.shape[-rank:]) for x, rank in zip(operands, ranks)]


def _require_shapes(name: str, fit: bool, expected: str, *operands: Array) -> None:
    if not fit:
        got = ", ".join(str(x.shape) for x in operands)
        raise located(ValueError, f"{name}: expected the shapes {expected}, but got {got}.")


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower Cholesky factor, as `numpy.linalg.cholesky` gives it."""
    return decompositions.cholesky(x, symmetrize_input=symmetrize_input)


def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `R^H R + w w^H`, given the upper triangular R. It takes O(n²) time."""
    name = "cholesky_update"
    operands, kind = float_operands(name, r_matrix, w_vector)
    r, w = _one_stack(name, operands, (2, 1))
    size = w.shape[-1]
    _require_shapes(name, r.shape[-2:] == (size, size), "(..., n, n) and (..., n)", r, w)
    index = iota((size,), 0)

    def rotate(w: Array, numbered: tuple[Array, Array]) -> tuple[Array, Array]:
        step, row = numbered
        head, extra = (as_column(x.take(step, -1, mode="clip")) for x in (row, w))
        length = as_column(p_norm(concatenate([head, extra], -1), 2, (w.ndim - 1,)))
        cosine, sine = where_like(length != 0, head / length, 1), where_like(length != 0, extra / length)
        rotated = where(index == step, length, conjugate(cosine) * row + conjugate(sine) * w)
        return cosine * w - sine * row, rotated

    rows = views.move_axis(r, r.ndim - 2, 0)
    rows = scan(rotate, conjugate(w), (index, rows))[1] if r.size else rows
    return as_result(triangle(views.move_axis(rows, 0, r.ndim - 2), lower=False), kind)


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The complex eigenvalues, and then the left and the right eigenvectors that were asked for, as columns.

    The vectors have length 1, and derivatives with or without `enable_eigvec_derivs`.
    """
    require_choice("eig", "implementation", implementation, (None, *EigImplementation))
    left, right = bool(compute_left_eigenvectors), bool(compute_right_eigenvectors)
    values, *bases = decompositions.eigenpairs("eig", x, left or right, left)
    return [values, *bases[1:], *bases[:right]]


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of Hermitian matrices, and then their eigenvalues, which always ascend.

    `subset_by_index=(start, stop)` keeps some of them. See `numpy.linalg.eigh`.
    """
    require_choice("eigh", "implementation", implementation, (None, *EighImplementation))
    values, basis = decompositions.eigh(x, "L" if lower else "U", symmetrize_input)
    if subset_by_index is None:
        return basis, values
    bounds, size = static_ints("eigh", subset_by_index, "a bound of subset_by_index"), values.shape[-1]
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= size:
        raise located(ValueError, f"eigh: expected subset_by_index within (0, {size}), but got {bounds}.")
    return basis[..., slice(*bounds)], values[..., slice(*bounds)]


def hessenberg(a: ArrayLike) -> tuple[Array, Array]:
    """The upper Hessenberg form, with Householder's vectors below its subdiagonal; and their weights."""
    a, kind = matrix_operand("hessenberg", a, square=True)
    packed, weights = reflections.hessenberg(a)
    return as_result(packed, kind), as_result(weights, kind)


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The first columns, as many as `a` has, of the product of the reflections `I - tau v v^H`.

    Each `v` is a column of `a` below the diagonal, after a 1 on it.
    """
    name = "householder_product"
    operands, kind = float_operands(name, a, taus)
    a, taus = _one_stack(name, operands, (2, 1))
    fit = a.shape[-2] >= a.shape[-1] >= taus.shape[-1]
    _require_shapes(name, fit, "(..., m, n) and (..., k) with m >= n >= k", a, taus)
    return as_result(reflections.apply_reflections(a, taus, identity(a.shape, a.dtype), False), kind)


def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """L and U in one matrix, the row that each row was exchanged with, and P with `x[P] == L @ U`."""
    x, kind = matrix_operand("lu", x)
    factors, pivots = factorizations.lu(x)
    return as_result(factors, kind), pivots, factorizations.permutation(pivots, x.shape[-2])


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of `permutation_size` rows after each row `i` in turn is exchanged with row `pivots[i]`."""
    name = "lu_pivots_to_permutation"
    pivots, size = index_operand(name, pivots), static_int(name, permutation_size, "permutation_size")
    require_rank(name, pivots, 1)
    if size < pivots.shape[-1]:
        raise located(ValueError, f"{name}: {pivots.shape[-1]} pivots need as many rows, but got {size}.")
    return factorizations.permutation(pivots, size)


def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`Q @ c`, or `c @ Q` unless `left`, for the square Q of `householder_product`, which is never formed.

    `transpose` takes the conjugate transpose of Q.
    """
    operands, kind = float_operands("ormqr", a, taus, c)
    a, taus, c = _one_stack("ormqr", operands, (2, 1, 2))
    fit = c.shape[-2 if left else -1] == a.shape[-2] and taus.shape[-1] <= min(a.shape[-2:])
    expected = f"(..., m, n), (..., k) and (..., {'m, p' if left else 'p, m'}) with k <= min(m, n)"
    _require_shapes("ormqr", fit, expected, a, taus, c)
    if left:
        return as_result(reflections.apply_reflections(a, taus, c, bool(transpose)), kind)
    return as_result(adjoint(reflections.apply_reflections(a, taus, adjoint(c), not transpose)), kind)


def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, ...]:
    """(Q, R), with a square Q if `full_matrices`.

    `pivoting` adds an order P of the columns, with `x[:, P] == Q @ R`, in which R's diagonal shrinks.
    """
    x, kind = matrix_operand("qr", x)
    x, *order = factorizations.pivoted_columns(x) if pivoting else (x,)
    factors = decompositions.qr(x, "complete" if full_matrices else "reduced")
    return *(as_result(factor, kind) for factor in factors), *order


def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Any = None,
) -> list[Array]:
    """An upper triangular T, and if asked for a unitary Z, with `x == Z @ T @ Z^H`. It has no derivative.

    For a real matrix both are real, and T has a 2x2 block for each pair of complex eigenvalues.
    """
    if sort_eig_vals or select_callable is not None:
        raise located(NotImplementedError, "schur: the eigenvalues cannot be sorted or selected.")
    x, kind = matrix_operand("schur", x, square=True)
    return [as_result(part, kind) for part in spectra.schur(x, vectors=bool(compute_schur_vectors))]


def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """(U, S, Vh), or only S, as `numpy.linalg.svd` gives them."""
    require_choice("svd", "algorithm", algorithm, (None, *SvdAlgorithm))
    result = decompositions.svd(x, full_matrices, compute_uv, subset_by_index=subset_by_index)
    return tuple(result) if compute_uv else result


def symmetric_product(
    a_matrix: ArrayLike,
    c_matrix: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """`alpha * A @ A.T + beta * C`. `symmetrize_output` copies its lower triangle into the upper one."""
    name = "symmetric_product"
    operands, kind = float_operands(name, a_matrix, c_matrix)
    a, c = _one_stack(name, operands, (2, 2))
    _require_shapes(name, c.shape[-2:] == (a.shape[-2],) * 2, "(..., m, n) and (..., m, m)", a, c)
    total = alpha * precise_matmul(a, transposed_matrices(a)) + beta * c
    if symmetrize_output:
        total = where_like(diagonal_distance(total.shape) >= 0, total, transposed_matrices(total))
    return as_result(total, kind)


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solve `x @ a == b`, or `a @ x == b` if `left_side`, after transposing or conjugating `a` if asked.

    It reads one triangle of `a`, and not its diagonal if `unit_diagonal`. `b` holds vectors if it has one
    axis fewer than `a`.
    """
    name = "triangular_solve"
    (a, b), kind = float_operands(name, a, b)
    require_square(name, a)
    require_rank(name, b, 1)
    vector = b.ndim in (1, a.ndim - 1)
    fit = b.shape[-2 if left_side and not vector else -1] == a.shape[-1]
    _require_shapes(name, fit, f"(..., m, m) and (..., {'m, n' if left_side else 'n, m'})", a, b)
    options = {"lower": bool(lower), "unit": bool(unit_diagonal)}

    def substitute(a: Array, b: Array) -> Array:
        return factorizations.triangular_solve(
            a, b, **options, transposed=bool(transpose_a) == bool(left_side)
        )

    arranged = (lambda x: x) if left_side or vector else transposed_matrices
    x = solve_stacks(name, substitute, [conjugate(a) if conjugate_a else a], arranged(b), vector)
    return as_result(arranged(x), kind)


def tridiagonal(a: ArrayLike, *, lower: bool = True) -> tuple[Array, Array, Array, Array]:
    """Reduce Hermitian matrices, given by one triangle, to real tridiagonal ones.

    Returns `a` with that form and Householder's vectors in the triangle, the diagonal, the band beside it,
    and the reflections' weights.
    """
    a, kind = matrix_operand("tridiagonal", a, square=True)
    a = a if lower else a[..., ::-1, ::-1]
    packed, weights = reflections.hessenberg(factorizations.hermitian_from_triangle(a))
    bands = real(diagonal_of(packed)), real(diagonal_of(packed[..., 1:, :]))
    distance = diagonal_distance(a.shape)
    packed = where_like(distance > 0, packed, where_like(distance < 0, a, cast(real(packed), a.dtype)))
    diagonal, beside, weights = (as_result(x if lower else x[..., ::-1], kind) for x in (*bands, weights))
    return as_result(packed if lower else packed[..., ::-1, ::-1], kind), diagonal, beside, weights


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve `A @ x == b`, where row `i` of A has `dl[i]`, `d[i]` and `du[i]` around its diagonal.

    `dl[0]` and `du[-1]` are not read. Rows are exchanged as needed. A singular matrix gives NaN or
    infinities, unless `perturb_singular` raises its tiny pivots to a rounding error, for inverse iteration.
    """
    name = "tridiagonal_solve"
    operands, kind = float_operands(name, dl, d, du, b)
    *bands, b = _one_stack(name, operands, (1, 1, 1, 2))
    fit = all(x.shape == b.shape[:-1] for x in bands)
    _require_shapes(name, fit, "(..., m) for dl, d and du, and (..., m, n) for b", *operands)
    return as_result(_tridiagonal_solve(*bands, b, perturb=bool(perturb_singular)), kind)


def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[Any, Any] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """The polar decomposition `x == u @ h` of a matrix that is not wide: (u, h, iterations, converged).

    It comes from singular values, so it counts 0 iterations, and the first three options change nothing.
    With `dynamic_shape`, only that many rows and columns count, and the rest of the results is zero.
    """
    a, kind = matrix_operand("qdwh", x)
    if a.ndim != 2 or a.shape[0] < a.shape[1]:
        raise located(
            ValueError, f"qdwh: expected one matrix with no more columns than rows, but got {a.type}."
        )
    rows, columns = a.shape if dynamic_shape is None else dynamic_shape
    counted = (views.iota(shape=a.shape, axis=0) < rows) & (views.iota(shape=a.shape, axis=1) < columns)
    a = where(counted, a, 0)
    u, _, vh = decompositions.svd(a, full_matrices=False)
    unitary = where(counted, precise_matmul(where(counted, u, 0), vh), 0)
    stretch = precise_matmul(adjoint(unitary), a)
    stretch, converged = 0.5 * (stretch + adjoint(stretch)), (unitary == unitary).all()
    return as_result(unitary, kind), as_result(stretch, kind), full(0, (), dtypes.INT32), converged


publish(globals())
