"""Cholesky, QR, eigenvalues and singular values."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.indexing.selection import take_along_axis
from tracejit.numpy.linalg import factorizations, spectra
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_result,
    as_row,
    hermitian_part,
    identity,
    matrix_operand,
    require_square,
    take_rows,
    transposed_matrices,
    where_like,
)
from tracejit.numpy.operands import ArrayLike
from tracejit.numpy.reducing.vector_norms import inverse_scale
from tracejit.numpy.sorting.sorts import argsort
from tracejit.trace.array import Array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.errors import located


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _in_lower_triangle(a: Array, upper: bool, symmetrize: bool) -> Array:
    return hermitian_part(a) if symmetrize else factorizations.upper_as_lower(a) if upper else a


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangular L with `L @ L.conj().T == a`, or if `upper`, its conjugate transpose.

    The triangle is NaN if the matrix is not positive definite. `a` is first averaged with its conjugate
    transpose; with `symmetrize_input=False` only one triangle is read, as in NumPy.
    """
    a, kind = matrix_operand("cholesky", a, square=True)
    reads_upper = upper and not follows_jax()  # JAX reads the lower triangle for either factor
    factor = factorizations.cholesky(_in_lower_triangle(a, reads_upper, symmetrize_input))
    return as_result(adjoint(factor) if upper else factor, kind)


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and an upper triangular R, whose product is `a`.

    "complete" makes Q square, "r" gives only R, and "raw" gives LAPACK's reflectors and their weights.
    Derivatives need the first min(m, n) columns to be independent.
    """
    require_choice("qr", "mode", mode, ("reduced", "complete", "full", "r", "raw"))
    a, kind = matrix_operand("qr", a)
    if mode == "raw":
        packed, weights = factorizations.reflectors(a)
        return QRResult(as_result(transposed_matrices(packed), kind), as_result(weights, kind))
    # A reflector adds an element to its column's norm, which would overflow near the largest float.
    info, size = np.finfo(a.dtype), abs(a).max((-2, -1), keepdims=True, initial=0)
    scale = where(size > float(info.max * info.eps), info.eps, info.dtype.type(1))
    q, r = factorizations.qr(a * scale, complete=mode == "complete")
    r = r * (1 / scale)
    if mode == "r":
        return as_result(r, kind)
    return QRResult(as_result(q if a.size else identity(q.shape, q.dtype), kind), as_result(r, kind))


def _hermitian(name: str, a: Any, triangle: str | None, symmetrize: bool, vectors: bool) -> list[Array]:
    require_choice(name, "UPLO", triangle, (None, "L", "U", "l", "u"))
    a, kind = matrix_operand(name, a, square=True)
    results = spectra.eigh(_in_lower_triangle(a, triangle in ("U", "u"), symmetrize), vectors=vectors)
    return [as_result(x, kind) for x in results]


def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, and their orthonormal eigenvectors as columns.

    `a` is first averaged with its conjugate transpose; with `symmetrize_input=False` only the `UPLO`
    triangle is read, as in NumPy. At a repeated eigenvalue, the other eigenvectors and the projector onto
    its eigenspace have derivatives. A formula that combines that eigenvalue with its eigenvectors gives NaN.
    """
    return EighResult(*_hermitian("eigh", a, UPLO, symmetrize_input, vectors=True))


def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The eigenvalues that `eigh` gives."""
    return _hermitian("eigvalsh", a, UPLO, symmetrize_input, vectors=False)[0]


def eigenpairs(name: str, a: Any, vectors: bool, left: bool = False) -> list[Array]:
    """The eigenvalues, then the right eigenvectors if `vectors`, and then the `left` ones."""
    a, kind = matrix_operand(name, a, square=True)
    # Beyond this limit LAPACK scales the matrix itself, and the build in SciPy 1.17 never scales the
    # eigenvalues back.
    info, size = np.finfo(a.dtype), abs(a).max((-2, -1), keepdims=True, initial=0)
    limit = float(info.eps) / math.sqrt(info.tiny) / 4
    scale = inverse_scale(size / size.clip(1 / limit, limit))
    values, *basis = spectra.eig(a * scale, vectors=vectors, left=left)
    return [as_result(x, kind) for x in (values * (1 / scale[..., 0]), *basis)]


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues of square matrices, and right eigenvectors of length 1 as columns. Both are complex."""
    return EigResult(*eigenpairs("eig", a, vectors=True))


def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of square matrices, which are always complex and in no particular order."""
    return eigenpairs("eigvals", a, vectors=False)[0]


def _from_eigenvalues(a: Array, vectors: bool) -> list[Array]:
    """The singular value decomposition of a Hermitian matrix, from its eigenvalues."""
    values, *basis = spectra.eigh(hermitian_part(a), vectors=vectors)
    order = argsort(abs(values))[..., ::-1]
    values = take_along_axis(values, order, -1, mode="clip")
    if not vectors:
        return [abs(values)]
    u = transposed_matrices(take_rows(transposed_matrices(basis[0]), order))
    return [abs(values), u, adjoint(where_like(as_row(values) < 0, -u, u))]


def singular_parts(
    name: str, a: Array, vectors: bool, complete: bool = False, hermitian: bool = False
) -> list[Array]:
    """The singular values, and perhaps U and V^H."""
    if hermitian:
        require_square(name, a)
        return _from_eigenvalues(a, vectors)
    values, *bases = spectra.svd(
        a, vectors=vectors, complete=vectors and complete and a.shape[-1] != a.shape[-2]
    )
    return [values, *(x if a.size else identity(x.shape, x.dtype) for x in bases)]


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """U, the descending singular values S and Vh, with `a == U @ diag(S) @ Vh`; or only S.

    `subset_by_index=(start, stop)` keeps some of the values and their vectors. To differentiate the
    vectors of a matrix that is not square, pass `full_matrices=False`.
    """
    a, kind = matrix_operand("svd", a)
    count = min(a.shape[-2:])
    start, stop = subset_by_index or (0, count)
    whole = (start, stop) == (0, count)
    if not whole and (not 0 <= start < stop <= count or (full_matrices and compute_uv)):
        raise located(
            ValueError,
            f"svd: expected subset_by_index within (0, {count}) and full_matrices=False, but got "
            f"{subset_by_index} and full_matrices={full_matrices}.",
        )
    parts = singular_parts("svd", a, bool(compute_uv), bool(full_matrices), hermitian)
    values, *bases = (as_result(x, kind) for x in parts)
    if not compute_uv:
        return values[..., start:stop]
    u, vh = bases
    if whole:
        return SVDResult(u, values, vh)
    return SVDResult(u[..., start:stop], values[..., start:stop], vh[..., start:stop, :])


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values of each matrix, in descending order."""
    x, kind = matrix_operand("svdvals", x)
    return as_result(singular_parts("svdvals", x, vectors=False)[0], kind)
