"""Unitary reductions: the Hessenberg, Schur and polar forms, and their relatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.control_flow import fori_loop
from tracejit.numpy import linalg
from tracejit.numpy.arguments import require_choice, require_rank, static_ints
from tracejit.numpy.elementwise import complex_numbers
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.linalg import reflections, spectra
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_complex,
    as_result,
    as_row,
    diagonal_distance,
    float_operands,
    hermitian_part,
    identity,
    matrix_operand,
    precise_matmul,
    require_square,
    where_like,
)
from tracejit.numpy.manipulation.joining import concatenate, stack
from tracejit.numpy.operands import ArrayLike, broadcasted, common_shape, resized
from tracejit.scipy.linalg.decompositions import qr
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """H, which is zero below its subdiagonal. `calc_q` adds the unitary Q with `a == Q @ H @ Q^H`."""
    a, kind = matrix_operand("hessenberg", a, square=True)
    packed, weights = reflections.hessenberg(a)
    form = as_result(where_like(diagonal_distance(a.shape) <= 1, packed), kind)
    if not calc_q:
        return form
    start = identity(a.shape, a.dtype)
    rest = reflections.apply_reflections(packed[..., 1:, :], weights, start[..., 1:, :], inverse=False)
    return form, as_result(concatenate([start[..., :1, :], rest], -2), kind)


def schur(a: ArrayLike, output: str = "real") -> tuple[Array, Array]:
    """An upper triangular T and a unitary Z, with `a == Z @ T @ Z^H`. They have no derivatives.

    For a real `a` they are real, and T has a 2x2 block for each pair of complex eigenvalues, unless `output`
    is "complex".
    """
    require_choice("schur", "output", output, ("real", "complex"))
    a, kind = matrix_operand("schur", a, square=True)
    form, basis = spectra.schur(as_complex(a) if output == "complex" else a, vectors=True)
    return as_result(form, kind), as_result(basis, kind)


def _split_block(first: Array, t: Array, z: Array) -> tuple[Array, Array]:
    """Make the 2x2 block at this place on the diagonal triangular, by a rotation that has its eigenvector."""
    pair, index = first + positions(2), positions(t.shape[-1])
    block = t[..., pair[:, None], pair]
    below, last = block[..., 1, 0], block[..., 1, 1]
    is_block = abs(below) > (abs(block[..., 0, 0]) + abs(last)) * float(np.finfo(t.dtype).eps)
    shift = linalg.eigvals(block)[..., 0] - last
    length = linalg.norm(stack([shift, below], -1), axis=-1)
    cosine, sine = where_like(is_block, shift / length, 1), where_like(is_block, below / length)

    def rotated(x: Array, c: Array, s: Array) -> Array:
        left, right, c, s = x[..., 0], x[..., 1], as_column(c), as_column(s)
        return stack([c * left + s * right, c.conj() * right - s * left], -1)

    rows = t[..., pair, :]
    t = t.at[..., pair, :].set(where(index >= first, rotated(rows.mT, cosine.conj(), sine).mT, rows))
    columns = t[..., pair]
    t = t.at[..., pair].set(
        where(as_column(index <= first + 1), rotated(columns, cosine, sine.conj()), columns)
    )
    return t.at[..., first + 1, first].set(0), z.at[..., pair].set(rotated(z[..., pair], cosine, sine.conj()))


def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """The complex Schur form and its vectors, given the real ones."""
    (t, z), _ = float_operands("rsf2csf", T, Z)
    require_square("rsf2csf", t)
    if z.shape[-2:] != t.shape[-2:]:
        raise located(ValueError, f"rsf2csf: expected Z like T, {t.type}, but got {z.type}.")
    shape = common_shape("rsf2csf", [t.shape, z.shape])
    t, z = (broadcasted("rsf2csf", x, shape) for x in (t, z))
    if shape[-1] < 2:
        return as_complex(t), as_complex(z)
    size = shape[-1]
    return fori_loop(
        0, size - 1, lambda n, pair: _split_block(size - 2 - n, *pair), (as_complex(t), as_complex(z))
    )


def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """U with orthonormal columns or rows, and a positive semidefinite P, with `a == U @ P`.

    If `side` is "left", `a == P @ U`. Both methods use singular values, so `eps` and `max_iterations` change
    nothing. Derivatives need full rank, and singular values may repeat.
    """
    require_choice("polar", "side", side, ("right", "left"))
    require_choice("polar", "method", method, ("qdwh", "svd"))
    a, kind = matrix_operand("polar", a)
    u, _, vh = linalg.svd(a, full_matrices=False)
    unitary = precise_matmul(u, vh)
    # Made from the singular values, P would have no derivative where they repeat.
    stretch = precise_matmul(adjoint(unitary), a) if side == "right" else precise_matmul(a, adjoint(unitary))
    return as_result(unitary, kind), as_result(hermitian_part(stretch), kind)


def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """What `qr(a, mode="economic")` gives, with `c @ Q` in place of Q, or `Q @ c` if `mode` is "left".

    `conjugate` conjugates the entries of Q first.
    """
    name = "qr_multiply"
    require_choice(name, "mode", mode, ("right", "left"))
    (a, c), kind = float_operands(name, a, c)
    require_rank(name, a, 2)
    require_rank(name, c, 1)
    inner = c.shape[-2 if mode == "left" and c.ndim > 1 else -1]
    if inner != (needed := min(a.shape[-2:]) if mode == "left" else a.shape[-2]):
        lines = "rows" if mode == "left" else "columns"
        raise located(
            ValueError, f"{name}: for {a.type}, expected c with {needed} {lines}, but got {c.type}."
        )
    q, r, *order = qr(a, mode="economic", pivoting=pivoting)
    q = complex_numbers.conjugate(q) if conjugate else q
    product = precise_matmul(q, c) if mode == "left" else precise_matmul(c, q)
    return as_result(product, kind), as_result(r, kind), *order


def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Any = None,
) -> Any:
    """`eigh` of the Hermitian matrix with the diagonal `d`, and `e` above it. It forms that whole matrix.

    With `select="i"`, `select_range` gives the positions of the first and the last value to keep. `tol` and
    `key` change nothing.
    """
    name = "eigh_tridiagonal"
    require_choice(name, "select", select, ("a", "i"))
    (d, e), kind = float_operands(name, d, e)
    if not d.ndim or not e.ndim or e.shape[-1] != max(d.shape[-1] - 1, 0):
        raise located(
            ValueError, f"{name}: expected e to be one shorter than d, but got {e.type} and {d.type}."
        )
    size = d.shape[-1]
    bounds = static_ints(name, select_range, "a bound of select_range") if select == "i" else (0, size - 1)
    if select == "i" and (len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] < size):
        raise located(ValueError, f"{name}: expected select_range from 0 to {size - 1}, but got {bounds}.")
    distance = diagonal_distance((size, size))
    matrix = where(distance == 0, as_row(d), where(distance == 1, as_row(resized(e.conj(), -1, size)), 0))
    results = spectra.eigh(matrix, vectors=not eigvals_only)
    kept = tuple(as_result(x[..., bounds[0] : bounds[1] + 1], kind) for x in results)
    return kept[0] if eigvals_only else kept
