"""Products with Householder reflections, and the reduction to Hessenberg form."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.control_flow import fori_loop, scan
from tracejit.numpy.elementwise.complex_numbers import conjugate
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.linalg.factorizations import triangular_solve
from tracejit.numpy.linalg.implementations.loops import clear_column
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    diagonal_distance,
    iota,
    precise_matmul,
    where_like,
)
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import cast, resized
from tracejit.primitives import views
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.tracing.tracer import full

_BLOCK = 16
"""Reflections are applied this many at a time. Their inner products cost that many times their storage."""


def apply_reflections(packed: Array, weights: Array, x: Array, inverse: bool) -> Array:
    """`Q @ x`, or with Q's conjugate transpose if `inverse`. Q is in the form of LAPACK's QR factorization.

    A block of reflections is I - V T V^H, where T is inv(I + W triu(V^H V, 1)) W for the diagonal matrix W
    of their weights (Joffrain and others, 2006).
    """
    count = weights.shape[-1]
    if not count or not x.size:
        return x
    packed = packed[..., :count]
    distance = diagonal_distance(packed.shape)
    vectors = where_like(distance > 0, packed, cast(distance == 0, packed.dtype))

    def reflect(x: Array, block: Sequence[Array]) -> tuple[Array, None]:
        vectors, weights = block[0], as_column(conjugate(block[1]) if inverse else block[1])
        overlaps, amounts = (weights * precise_matmul(adjoint(vectors), y) for y in (vectors, x))
        amounts = triangular_solve(overlaps, amounts, lower=inverse, unit=True, transposed=False)
        return x - precise_matmul(vectors, amounts), None

    if count <= 2 * _BLOCK:
        return reflect(x, (vectors, weights))[0]
    blocks = -(-count // _BLOCK)
    parts = [
        views.move_axis(
            reshaped(resized(y, -1, blocks * _BLOCK), (*y.shape[:-1], blocks, _BLOCK)), y.ndim - 1, 0
        )
        for y in (vectors, weights)
    ]
    return scan(reflect, x, parts, reverse=not inverse)[0]


def hessenberg(a: Array) -> tuple[Array, Array]:
    """The Hessenberg form with the reflections' vectors in place of its zeros, and their weights."""
    size = a.shape[-1]
    start = full(0, (*a.shape[:-2], max(size - 1, 0)), a.dtype)
    if not start.size:
        return a, start

    def reduce_column(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, weights = state
        rest, weight = clear_column(a[..., 1:, :], step)
        a, index = concatenate([a[..., :1, :], rest], -2), iota((size,), 0)
        vector = where_like(
            index > step + 1, take(a, step, -1, mode="clip"), cast(index == step + 1, a.dtype)
        )
        image = where_like(index > step, a * vector[..., None, :]).sum(-1, keepdims=True)
        a = where(index > step, a - weight * image * conjugate(vector)[..., None, :], a)
        return a, where(index[:-1] == step, weight[..., 0], weights)

    return fori_loop(0, size - 1, reduce_column, (a, start))
