"""Factorizations and solvers under SciPy's conventions."""

from __future__ import annotations

from typing import Any

from tracejit.lax.implicit import custom_linear_solve
from tracejit.numpy import linalg
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.complex_numbers import conjugate
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.linalg import factorizations, spectra
from tracejit.numpy.linalg.factorizations import hermitian_from_triangle, triangular_solve
from tracejit.numpy.linalg.solving import general_solve, solve_stacks
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_result,
    as_row,
    float_operands,
    hermitian_part,
    identity,
    inverse_order,
    iota,
    matrix_operand,
    precise_matmul,
    require_square,
    take_rows,
    triangle,
)
from tracejit.numpy.operands import ArrayLike, broadcasted, common_shape
from tracejit.primitives.elementwise import stop_gradient
from tracejit.trace.array import Array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.errors import located

_FORMS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _system(name: str, a: Any, b: Any) -> tuple[Array, Array, bool, Any]:
    """The operands, whether `b` is a stack of vectors, and the kind of the result."""
    (a, b), kind = float_operands(name, a, b)
    require_square(name, a)
    return a, b, b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1] == a.shape[-1]), kind


def _form(name: str, trans: Any, a: Array) -> tuple[Array, bool]:
    """The matrix to solve with, and whether to transpose it."""
    require_choice(name, "trans", trans, tuple(_FORMS))
    return conjugate(a) if _FORMS[trans] == "C" else a, _FORMS[trans] != "N"


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x == b`, reading one triangle of `a`, and not its diagonal if `unit_diagonal`.

    A `trans` of 1 or "T" solves with the transpose, and 2 or "C" with the conjugate transpose.
    """
    a, b, vector, kind = _system("solve_triangular", a, b)
    a, transposed = _form("solve_triangular", trans, a)

    def substitute(a: Array, b: Array) -> Array:
        return triangular_solve(a, b, lower=bool(lower), unit=bool(unit_diagonal), transposed=transposed)

    return as_result(solve_stacks("solve_triangular", substitute, [a], b, vector), kind)


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper or `lower` Cholesky factor, from that triangle. It is NaN unless `a` is positive definite."""
    a, kind = matrix_operand("cholesky", a, square=True)
    factor = factorizations.cholesky(a if lower else adjoint(a))
    return as_result(factor if lower else adjoint(factor), kind)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factor and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def _cholesky_solve(factor: Array, b: Array) -> Array:
    half = triangular_solve(factor, b, lower=True, unit=False, transposed=False)
    return conjugate(triangular_solve(factor, conjugate(half), lower=True, unit=False, transposed=True))


def _positive_solve(a: Array, factor: Array, b: Array) -> Array:
    """Its derivative is JAX's: that of solving with all of `a`, of which `factor` saw one triangle."""
    return custom_linear_solve(
        lambda x: precise_matmul(a, x),
        b,
        lambda _, y: _cholesky_solve(factor, y),
        lambda _, y: _cholesky_solve(conjugate(factor), y),
        symmetric=a.dtype.kind != "c",
    )


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve `a @ x == b`, given `cho_factor(a)`."""
    factor, lower = c_and_lower
    factor, b, vector, kind = _system("cho_solve", factor, b)
    return as_result(
        solve_stacks("cho_solve", _cholesky_solve, [factor if lower else adjoint(factor)], b, vector), kind
    )


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solve `a @ x == b`. `assume_a="pos"` uses the Cholesky factor of the upper or `lower` triangle.

    "gen", "sym" and "her" all use the LU factors of the whole matrix.
    """
    require_choice("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    a, b, vector, kind = _system("solve", a, b)
    if assume_a != "pos":
        return as_result(general_solve("solve", a, b, vector and b.ndim == 1), kind)
    factor = factorizations.cholesky(a if lower else adjoint(a))
    if follows_jax():
        return as_result(solve_stacks("solve", _positive_solve, [a, stop_gradient(factor)], b, vector), kind)
    return as_result(solve_stacks("solve", _cholesky_solve, [factor], b, vector), kind)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse of each matrix, as `numpy.linalg.inv` gives it."""
    return linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant of each matrix, as `numpy.linalg.det` gives it."""
    return linalg.det(a)


def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """L and U in one matrix, without the ones of L; and the row that each row was exchanged with."""
    a, kind = matrix_operand("lu_factor", a)
    factors, pivots = factorizations.lu(a)
    return as_result(factors, kind), pivots


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x == b`, given `lu_factor(a)`. `trans` is as in `solve_triangular`."""
    factors, b, vector, kind = _system("lu_solve", lu_and_piv[0], b)
    factors, transposed = _form("lu_solve", trans, factors)
    pivots = index_operand("lu_solve", lu_and_piv[1])
    if pivots.shape != factors.shape[:-1]:
        raise located(
            ValueError,
            f"lu_solve: expected pivots of shape {factors.shape[:-1]}, but got {pivots.type}. "
            "Pass the result of lu_factor.",
        )

    def substitute(factors: Array, order: Array, b: Array) -> Array:
        return factorizations.solve_with_lu(factors, order, b, transposed)

    matrices = [factors, factorizations.permutation(pivots, factors.shape[-1])]
    return as_result(solve_stacks("lu_solve", substitute, matrices, b, vector), kind)


def lu(a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """A permutation P, and triangular L and U, with `a == P @ L @ U`. With `permute_l`, `P @ L` and U."""
    a, kind = matrix_operand("lu", a)
    factors, pivots = factorizations.lu(a)
    count, order = pivots.shape[-1], factorizations.permutation(pivots, a.shape[-2])
    left = triangle(factors[..., :count], lower=True, strict=True)
    left, right = left + identity(left.shape, a.dtype), triangle(factors[..., :count, :], lower=False)
    if permute_l:
        return as_result(take_rows(left, inverse_order(order)), kind), as_result(right, kind)
    permutation = iota((a.shape[-2], 1), 0) == as_row(order)
    return tuple(as_result(x, kind) for x in (permutation, left, right))


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """(Q, R), with a square Q unless `mode` is "economic"; or for "r", (R,).

    `pivoting` adds an order P of the columns, with `a[:, P] == Q @ R`, in which R's diagonal shrinks.
    """
    require_choice("qr", "mode", mode, ("full", "economic", "r"))
    a, kind = matrix_operand("qr", a)
    a, *orders = factorizations.pivoted_columns(a) if pivoting else (a,)
    q, r = linalg.qr(a, "complete" if mode == "full" else "reduced")
    factors = [factorizations.resized(r, *a.shape[-2:])] if mode == "r" else [q, r]
    return *(as_result(x, kind) for x in factors), *orders


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """The singular value decomposition, as `numpy.linalg.svd` gives it. The driver is always "gesdd"."""
    require_choice("svd", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    return linalg.svd(a, full_matrices, compute_uv)


def _generalized(a: Array, factor: Array, type: int, vectors: bool) -> list[Array]:
    """The problem becomes an ordinary one in the basis of the Cholesky factor of `b`."""

    def divide(x: Array, transposed: bool = False) -> Array:
        return triangular_solve(factor, x, lower=True, unit=False, transposed=transposed)

    if type == 1:
        reduced = divide(adjoint(divide(a)))
    else:
        reduced = precise_matmul(adjoint(factor), precise_matmul(a, factor))
    values, *bases = spectra.eigh(reduced, vectors=vectors)
    return [
        values,
        *(precise_matmul(factor, x) if type == 3 else conjugate(divide(conjugate(x), True)) for x in bases),
    ]


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """Ascending eigenvalues w and eigenvectors v of Hermitian matrices, given by one triangle.

    With a positive definite `b`, `type` 1 solves `a v = w b v`, 2 `a b v = w v`, and 3 `b a v = w v`.
    `eigvals` gives the positions of the first and the last value to keep.
    """
    require_choice("eigh", "type", type, (1, 2, 3))
    given, kind = float_operands("eigh", a, *([] if b is None else [b]))
    for x in given:
        require_square("eigh", x)
    size = given[0].shape[-1]
    if given[-1].shape[-1] != size:
        raise located(ValueError, f"eigh: expected matrices of one size, but got {[x.type for x in given]}.")
    first, last = eigvals or (0, size - 1)
    if eigvals and not 0 <= first <= last < size:
        raise located(
            ValueError, f"eigh: expected eigvals from 0 to {size - 1}, in order, but got {eigvals}."
        )
    shape = common_shape("eigh", [x.shape for x in given])
    if b is not None:
        a, metric = (broadcasted("eigh", x if lower else adjoint(x), shape) for x in given)
        factor = factorizations.cholesky(hermitian_from_triangle(metric))
        results = _generalized(hermitian_from_triangle(a), factor, type, not eigvals_only)
    else:
        # JAX averages the triangles, and so does not depend on `lower`.
        a = hermitian_part(given[0]) if follows_jax() else given[0] if lower else adjoint(given[0])
        results = spectra.eigh(a, vectors=not eigvals_only)
    kept = tuple(as_result(x[..., first : last + 1], kind) for x in results)
    return kept[0] if eigvals_only else kept
