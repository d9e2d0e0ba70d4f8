"""Tridiagonal systems, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.control_flow import scan
from tracejit.numpy.elementwise.arithmetic import maximum
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.linalg.factorizations import batch_as_columns
from tracejit.numpy.linalg.stacks import abs1, as_column, where_like
from tracejit.numpy.operands import cast, constant, sliced, zero_padded
from tracejit.primitives import views
from tracejit.primitives.elementwise import is_linear, not_linear
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.primitive import Primitive

Row = Sequence[Array]
"""Three coefficients from the diagonal on, and the right-hand sides."""


def _previous(x: Array, axis: int) -> Array:
    """At each position along an axis, the element before it, or 0."""
    return zero_padded(sliced(x, axis, 0, -1), axis, 1, 0)


def _next(x: Array, axis: int) -> Array:
    return zero_padded(sliced(x, axis, 1, None), axis, 0, 1)


def _eliminate(remainder: Row, row: Row) -> tuple[Row, Row]:
    """One step: the row that remains, and the finished row of the upper factor."""
    exchange = abs1(row[0]) > abs1(remainder[0])
    top = [where(exchange, x, y) for x, y in zip(row, remainder)]
    bottom = [where(exchange, y, x) for x, y in zip(row, remainder)]
    factor = bottom[0] / where_like(top[0] != 0, top[0], 1)
    diagonal, above, sides = (x - factor * y for x, y in zip(bottom[1:], top[1:]))
    return [diagonal, above, constant(0, above), sides], top


def _substitute(solved: Row, row: Row) -> tuple[Row, Array]:
    x = (row[3] - row[1] * solved[0] - row[2] * solved[1]) / row[0]
    return [x, solved[0]], x


def _away_from_zero(upper: Row) -> Array:
    """The pivots, of which none is less than a rounding error of the largest entry."""
    pivots, info = upper[0], np.finfo(upper[0].dtype)
    largest = maximum(abs(pivots), maximum(abs(upper[1]), abs(upper[2]))).max(0)
    least = where_like(largest != 0, maximum(largest * info.eps, info.tiny), info.eps)
    return where(abs(pivots) < least, cast(where(pivots.real < 0, -least, least), pivots.dtype), pivots)


def _definition(below: Array, diagonal: Array, above: Array, b: Array, perturb: bool) -> Array:
    if not b.size:
        return b
    bands = [as_column(x) for x in (below, diagonal, above)]
    below, diagonal, above, sides = (views.move_axis(x, b.ndim - 2, 0) for x in (*bands, b))
    above = zero_padded(above[:-1], 0, 0, 1)
    first = [diagonal[0], above[0], constant(0, above[0]), sides[0]]
    upper = scan(_eliminate, first, [_next(x, 0) for x in (below, diagonal, above, sides)])[1]
    if perturb:
        upper[0] = _away_from_zero(upper)
    x = scan(_substitute, [constant(0, first[3])] * 2, upper, reverse=True)[1]
    return views.move_axis(x, 0, b.ndim - 2)


def _jvp(primals: Sequence[Array], x: Array, tangents: Sequence[Any], perturb: bool) -> Array:
    (below, diagonal, above, change), axis = tangents, x.ndim - 2
    if not x.size:
        return constant(0, x)
    products = []
    if below is not None:
        products.append(zero_padded(as_column(below[..., 1:]) * x[..., :-1, :], axis, 1, 0))
    if diagonal is not None:
        products.append(as_column(diagonal) * x)
    if above is not None:
        products.append(zero_padded(as_column(above[..., :-1]) * x[..., 1:, :], axis, 0, 1))
    for product in products:
        change = -product if change is None else change - product
    return tridiagonal_solve(*primals[:3], change, perturb=perturb)


def _transpose(cotangent: Array, *operands: Any, perturb: bool) -> list[Array | None]:
    below, diagonal, above, _ = operands
    if any(map(is_linear, operands[:3])):
        raise not_linear("the inverse of an input")
    if cotangent.size:
        below, above = _previous(above, above.ndim - 1), _next(below, below.ndim - 1)
    return [None, None, None, tridiagonal_solve(below, diagonal, above, cotangent, perturb=perturb)]


tridiagonal_solve: Primitive[Array] = Primitive(
    "tridiagonal_solve",
    lambda below, diagonal, above, b, perturb: b,
    definition=_definition,
    jvp=_jvp,
    transpose=_transpose,
    batch=batch_as_columns(lambda *operands, perturb: tridiagonal_solve(*operands, perturb=perturb)),
    traits=Traits(core_rank=1),
)
"""tridiagonal_solve(below, diagonal, above, b, perturb). Each band has an entry for every row.

It is a primitive so that its derivatives solve another system, and keep none of the steps.
"""
