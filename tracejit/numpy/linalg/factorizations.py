"""The primitives that take a fixed number of steps: LU, Cholesky, QR and solving, with their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy.elementwise.complex_numbers import conjugate, real
from tracejit.numpy.linalg.declaration import declare, single
from tracejit.numpy.linalg.implementations import inline, lanes, lapack, loops, nvidia, references
from tracejit.numpy.linalg.stacks import (
    adjoint,
    diagonal_distance,
    identity,
    inverse_order,
    iota,
    precise_matmul,
    take_rows,
    transposed_matrices,
    triangle,
    where_like,
)
from tracejit.numpy.operands import cast, sliced
from tracejit.primitives import views
from tracejit.primitives.elementwise import is_linear, not_linear, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import INT32
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import ArrayType

Tangents = Sequence[Any]


def along_diagonal(a: ArrayType) -> ArrayType:
    return a.with_shape((*a.shape[:-2], min(a.shape[-2:])))


def batch_as_columns(solve: Callable[..., Array]) -> Callable[..., Array]:
    """The batching rule of a solver.

    If the matrix is not batched, the batch becomes more right-hand sides.
    """

    def batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
        if any(mapped[:-1]):
            return solve(*views.broadcast_batch(operands, mapped), **params)
        last = operands[-1].ndim - 1
        b = views.move_axis(operands[-1], 0, last)
        x = solve(*operands[:-1], reshaped(b, (*b.shape[:-2], math.prod(b.shape[-2:]))), **params)
        return views.move_axis(reshaped(x, b.shape), last, 0)

    return batch


def _solver(used_part: Callable[..., Array], *declaration: Any, **implementations: Any) -> Primitive[Array]:
    """The rules of `solve(a, ..., b, transposed)`. `used_part` keeps the entries of `a` that it reads."""

    def jvp(primals: Sequence[Array], x: Array, tangents: Tangents, transposed: bool, **params: Any) -> Any:
        da, db = tangents[0], tangents[-1]
        if da is not None:
            da = used_part(da, **params)
            change = precise_matmul(transposed_matrices(da) if transposed else da, x)
            db = -change if db is None else db - change
        return None if db is None else solve(*primals[:-1], db, transposed=transposed, **params)

    def transpose(cotangent: Array, *operands: Any, transposed: bool, **params: Any) -> list[Array | None]:
        if any(map(is_linear, operands[:-1])):
            raise not_linear("the inverse of an input")
        others: list[Array | None] = [None] * (len(operands) - 1)
        return [*others, solve(*operands[:-1], cotangent, transposed=not transposed, **params)]

    batch = batch_as_columns(lambda *operands, **params: solve(*operands, **params))
    solve = single(*declaration, jvp=jvp, transpose=transpose, batch=batch, **implementations)
    return solve


triangular_solve = _solver(
    lambda da, lower, unit: triangle(da, lower, strict=unit),
    "triangular_solve",
    lambda a, b, **params: [b],
    references.triangular_solve,
    inline=inline.triangular_solve,
    lanes=lanes.triangular_solve,
    cpu=lapack.triangular_solve,
    gpu=loops.triangular_solve,
    library=nvidia.triangular_solve,
)
"""triangular_solve(a, b, lower, unit, transposed) reads one triangle, and no diagonal if it is `unit`."""


def divide_right(b: Array, a: Array, lower: bool) -> Array:
    """`b @ inv(a)` for a triangular `a`."""
    return transposed_matrices(
        triangular_solve(a, transposed_matrices(b), lower=lower, unit=False, transposed=True)
    )


def solve_with_lu(factors: Array, order: Array, b: Array, transposed: bool) -> Array:
    """Solve by forward and back substitution, given the LU factors and the order of their rows."""
    b = b if transposed else take_rows(b, order)
    for lower in (not transposed, transposed):
        b = triangular_solve(factors, b, lower=lower, unit=lower, transposed=transposed)
    return take_rows(b, inverse_order(order)) if transposed else b


def _lu_solve_lowering(a: Array, factors: Array, order: Array, b: Array, transposed: bool) -> list[Array]:
    return [solve_with_lu(factors, order, b, transposed)]


factored_solve = _solver(
    lambda da: da,
    "solve",
    lambda a, factors, order, b, transposed: [b],
    lambda a, *rest, **params: references.factored_solve(*rest, **params),
    inline=inline.factored_solve,
    lanes=lanes.factored_solve,
    cpu=_lu_solve_lowering,
    gpu=_lu_solve_lowering,
)
"""factored_solve(a, factors, order, b, transposed), given the LU factors of `a` and the order of its rows.

Derivatives are by `a` and `b`, and use the factors again.
"""

row_order = single(
    "row_order",
    lambda pivots, size: [pivots.with_shape((*pivots.shape[:-1], size))],
    references.row_order,
    inline=inline.row_order,
    lanes=lanes.row_order,
    cpu=loops.row_order,
    gpu=loops.row_order,
    rank=1,
)
"""row_order(pivots, size): which row of the matrix each row is after the exchanges."""


def permutation(pivots: Array, size: int) -> Array:
    """`row_order`, for pivots of any integer dtype, of which there may be none."""
    if not pivots.size:
        return cast(iota((*pivots.shape[:-1], size), -1), INT32)
    return row_order(cast(pivots, INT32), size=size)


def resized(x: Array, rows: int, columns: int) -> Array:
    """The top left corner of each matrix, with zeros added if it is too small."""
    x = sliced(sliced(x, x.ndim - 2, 0, rows), x.ndim - 1, 0, columns)
    extra = (0, rows - x.shape[-2], 0), (0, columns - x.shape[-1], 0)
    return x if x.shape[-2:] == (rows, columns) else views.pad(x, padding=((0, 0, 0),) * (x.ndim - 2) + extra)


def _lu_jvp(primals: Sequence[Array], results: Sequence[Array], tangents: Tangents) -> list[Array | None]:
    # With L and U completed to square matrices, inv(L) dA inv(U) = inv(L) dL + dU inv(U).
    factors, pivots = results
    m, n = factors.shape[-2:]
    left = resized(triangle(factors, lower=True, strict=True), m, m)
    right = resized(triangle(factors, lower=False), n, n)
    left = left + identity(left.shape, left.dtype)
    right = where_like(iota(right.shape, -2) < m, right, identity(right.shape, right.dtype))
    moved = take_rows(tangents[0], row_order(pivots, size=m))
    both = divide_right(
        triangular_solve(left, moved, lower=True, unit=True, transposed=False), right, lower=False
    )
    lower = precise_matmul(left, triangle(both, lower=True, strict=True))
    return [lower + precise_matmul(triangle(both, lower=False), right), None]


lu = declare(
    "lu",
    lambda a: [a, along_diagonal(a).with_dtype(INT32)],
    references.lu,
    inline=inline.lu,
    lanes=lanes.lu,
    cpu=lapack.lu,
    gpu=loops.lu,
    library=nvidia.lu,
    jvp=_lu_jvp,
)
"""Both factors in one matrix, and the row that each row was exchanged with, counted from 0."""


def hermitian_from_triangle(x: Array) -> Array:
    """The Hermitian matrices that have the lower triangle of `x`."""
    distance = diagonal_distance(x.shape)
    return where_like(distance > 0, x, where_like(distance < 0, adjoint(x), cast(real(x), x.dtype)))


def hermitian_tangent(tangent: Array) -> Array:
    """The tangent of matrices of which only the lower triangle is read.

    JAX takes it to be Hermitian already, and reads all of it, which spreads a gradient over both triangles.
    """
    return tangent if follows_jax() else hermitian_from_triangle(tangent)


@composite("mirror", jvp=lambda primals, result, tangents: tangents[0])
def _mirrored(x: Array) -> Array:
    return adjoint(x)


def upper_as_lower(x: Array) -> Array:
    """Hermitian matrices, with their upper triangle where `eigh` reads. JAX leaves the tangent as it is."""
    return _mirrored(x) if follows_jax() else adjoint(x)


def _cholesky_jvp(primals: Sequence[Array], factor: Array, tangents: Tangents) -> Array:
    # inv(L) dA inv(L)^H = X + X^H, where X = inv(L) dL is lower triangular with a real diagonal.
    change = adjoint(hermitian_tangent(tangents[0]))
    half = triangular_solve(factor, change, lower=True, unit=False, transposed=False)
    both = triangular_solve(factor, adjoint(half), lower=True, unit=False, transposed=False)
    distance = diagonal_distance(both.shape)
    return precise_matmul(factor, where_like(distance > 0, both, where_like(distance == 0, both * 0.5)))


cholesky = single(
    "cholesky",
    lambda a: [a],
    references.cholesky,
    inline=inline.cholesky,
    lanes=lanes.cholesky,
    cpu=lapack.cholesky,
    gpu=loops.cholesky,
    library=nvidia.cholesky,
    jvp=_cholesky_jvp,
)
"""The lower factor, from the lower triangle. That triangle is NaN if the matrix is not positive definite."""


def _no_derivative(*arguments: Any, **params: Any) -> Any:
    raise located(NotImplementedError, "qr: mode 'raw' has no derivative. Use mode 'reduced'.")


reflectors = declare(
    "reflectors",
    lambda a: [a, along_diagonal(a)],
    references.reflectors,
    inline=inline.reflectors,
    lanes=lanes.reflectors,
    cpu=lapack.reflectors,
    gpu=loops.reflectors,
    library=nvidia.reflectors,
    jvp=_no_derivative,
)
"""R with Householder's vectors below its diagonal, and their weights."""

_reflector_product = single(
    "reflector_product",
    lambda packed, weights, columns: [packed.with_shape((*packed.shape[:-1], columns))],
    references.reflector_product,
    inline=inline.reflector_product,
    lanes=lanes.reflector_product,
    cpu=lapack.reflector_product,
    gpu=loops.reflector_product,
    library=nvidia.reflector_product,
)

column_order = single(
    "column_order",
    lambda a: [ArrayType((*a.shape[:-2], a.shape[-1]), INT32)],
    references.column_order,
    cpu=loops.column_order,
    gpu=loops.column_order,
)
"""The order of the columns in a QR factorization that always takes the longest of those that remain."""


def pivoted_columns(a: Array) -> tuple[Array, Array]:
    """The matrices with their columns in `column_order`, and that order."""
    if not a.size:
        return a, cast(iota((*a.shape[:-2], a.shape[-1]), -1), INT32)
    order = column_order(a)
    return transposed_matrices(take_rows(transposed_matrices(a), order)), order


def _qr_type(a: ArrayType, complete: bool) -> list[ArrayType]:
    *stack, m, n = a.shape
    inner = m if complete else min(m, n)
    return [a.with_shape((*stack, m, inner)), a.with_shape((*stack, inner, n))]


def _qr_steps(a: Array, complete: bool) -> list[Array]:
    packed, weights = reflectors(a)
    inner = a.shape[-2] if complete else weights.shape[-1]
    q = _reflector_product(packed, weights, columns=inner)
    return [q, triangle(sliced(packed, a.ndim - 2, 0, inner), lower=False)]


def _qr_reference(a: Any, complete: bool) -> Any:
    packed, weights = references.reflectors(a)
    inner = len(a) if complete else len(weights)
    return [*references.reflector_product(packed, weights, inner), np.triu(packed[:inner])]


def _complement_tangent(q: Array, dq: Array) -> Array:
    """The tangent of the last columns of a product of reflections, which its first columns `q` determine.

    With `w = identity - q`, they are those of the identity plus `w @ z`, where `top(w)^H @ z = bottom(q)^H`.
    That system is singular if a column needed no reflection, and there the columns jump.
    """
    axis, n = q.ndim - 2, q.shape[-1]
    top, bottom = (lambda x: adjoint(sliced(x, axis, 0, n))), (lambda x: adjoint(sliced(x, axis, n, None)))
    w = identity(q.shape, q.dtype) - q
    factors, pivots = lu(stop_gradient(top(w)))
    solve = lambda b: factored_solve(top(w), factors, permutation(pivots, n), b, transposed=False)
    z = solve(bottom(q))
    return precise_matmul(w, solve(bottom(dq) + precise_matmul(top(dq), z))) - precise_matmul(dq, z)


def _qr_jvp(
    primals: Sequence[Array], results: Sequence[Array], tangents: Tangents, complete: bool
) -> list[Array]:
    (a,), (q, r), (da,) = primals, results, tangents
    (m, n), last = a.shape[-2:], a.ndim - 1
    if complete and m > n:
        first = sliced(q, last, 0, n)
        dq, dr = _qr_jvp(primals, [first, sliced(r, last - 1, 0, n)], tangents, complete=False)
        return [views.concatenate(dq, _complement_tangent(first, dq), axis=last), resized(dr, m, n)]
    # Q^H dA inv(R) = Q^H dQ + dR inv(R): skew-Hermitian, plus upper triangular with a real diagonal.
    scaled = divide_right(sliced(da, last, 0, min(m, n)), sliced(r, last, 0, min(m, n)), lower=False)
    both = precise_matmul(adjoint(q), scaled)
    distance = diagonal_distance(both.shape)
    rotation = where_like(
        distance > 0, both, where_like(distance < 0, -adjoint(both), (both - conjugate(both)) * 0.5)
    )
    dq = precise_matmul(q, rotation - both) + scaled if m > n else precise_matmul(q, rotation)
    return [dq, triangle(precise_matmul(adjoint(q), da) - precise_matmul(rotation, r), lower=False)]


qr = declare("qr", _qr_type, _qr_reference, cpu=_qr_steps, gpu=_qr_steps, jvp=_qr_jvp)
