"""Factorizations as loops of primitives, which keep large matrices on a GPU.

Each step handles one column of the whole stack, and masks keep its shapes fixed.
"""

from __future__ import annotations

from tracejit.control_flow import fori_loop
from tracejit.numpy.elementwise.complex_numbers import conjugate, real
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.linalg.implementations.inline import reflection
from tracejit.numpy.linalg.stacks import (
    abs1,
    as_column,
    as_row,
    diagonal_of,
    identity,
    iota,
    nan_unless,
    squared_magnitude,
    take_rows,
    transposed_matrices,
    triangle,
    where_like,
)
from tracejit.numpy.operands import cast
from tracejit.primitives import elementwise
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT32
from tracejit.trace.tracing.tracer import full

Pair = tuple[Array, Array]


def _column(x: Array, step: Array) -> Array:
    return as_column(take(x, step, -1, mode="clip"))


def _row(x: Array, step: Array) -> Array:
    return as_row(take(x, step, -2, mode="clip"))


def _grid(x: Array) -> Pair:
    """The numbers of the rows, as a column, and of the columns, as a row."""
    return iota((x.shape[-2], 1), 0), iota((1, x.shape[-1]), 1)


def _exchanged(x: Array, step: Array, pivot: Array) -> Array:
    """`x` with two rows exchanged. `pivot` has the shape (..., 1)."""
    rows = _grid(x)[0]
    return where(rows == step, take_rows(x, pivot), where(rows == as_column(pivot), _row(x, step), x))


def lu(a: Array) -> list[Array]:
    count = min(a.shape[-2:])

    def eliminate(step: Array, state: Pair) -> Pair:
        a, pivots = state
        rows, columns = _grid(a)
        pivot = where_like(rows >= step, abs1(_column(a, step)), -1).argmax(-2)
        a = _exchanged(a, step, pivot)
        top = _row(a, step)
        head = _column(top, step)
        factors = _column(a, step) / where_like(head != 0, head, 1)
        a = where((rows > step) & (columns >= step), where(columns == step, factors, a - factors * top), a)
        return a, where(iota((count,), 0) == step, cast(pivot, INT32), pivots)

    return list(fori_loop(0, count, eliminate, (a, full(0, (*a.shape[:-2], count), INT32))))


def row_order(pivots: Array, size: int) -> list[Array]:
    def exchange(step: Array, order: Array) -> Array:
        return _exchanged(order, step, _column(pivots, step))

    shape = (*pivots.shape[:-1], size)
    start = as_column(cast(iota(shape, -1), INT32))
    return [reshaped(fori_loop(0, pivots.shape[-1], exchange, start), shape)]


def cholesky(a: Array) -> list[Array]:
    def eliminate(step: Array, a: Array) -> Array:
        columns, column = _grid(a)[1], _column(a, step)
        head = real(_row(column, step))
        root = elementwise.sqrt(head)
        column = where(_grid(a)[0] == step, root, column / root)
        rest = a - column * conjugate(transposed_matrices(column))
        return where(columns < step, a, where(columns == step, column, rest))

    factor = fori_loop(0, a.shape[-1], eliminate, a)
    return [triangle(nan_unless(factor, (real(diagonal_of(factor)) > 0).all(-1)), lower=True)]


def triangular_solve(a: Array, b: Array, lower: bool, unit: bool, transposed: bool) -> list[Array]:
    size, forward = a.shape[-1], lower != transposed

    def substitute(count: Array, x: Array) -> Array:
        step, rows = count if forward else size - 1 - count, _grid(x)[0]
        column = transposed_matrices(_row(a, step)) if transposed else _column(a, step)
        solved = _row(x, step) if unit else _row(x, step) / _row(column, step)
        return where(
            rows == step, solved, where(rows > step if forward else rows < step, x - column * solved, x)
        )

    return [fori_loop(0, size, substitute, b)]


def _lengths(x: Array) -> Array:
    """The 2-norm of each column, with no overflow in its squares."""
    scale = abs1(x).max(-2, keepdims=True)
    return scale * elementwise.sqrt(
        squared_magnitude(x / where_like(scale != 0, scale, 1)).sum(-2, keepdims=True)
    )


def _reflected(x: Array, step: Array, tail: Array, weight: Array) -> Array:
    rows = _grid(x)[0]
    vector = where_like(rows > step, tail, cast(rows == step, x.dtype))
    amounts = weight * where_like(rows >= step, conjugate(vector) * x).sum(-2, keepdims=True)
    return where(rows >= step, x - vector * amounts, x)


def clear_column(a: Array, step: Array) -> Pair:
    """`a` after the reflection that zeros a column below the diagonal, and the reflector's weight.

    As in LAPACK, the reflector's vector is stored in place of the zeros.
    """
    (rows, columns), column = _grid(a), _column(a, step)
    head = _row(column, step)
    needed = ((rows > step) & (column != 0)).any(-2, keepdims=True) | (head != real(head))
    head, weight, divisor = reflection(head, _lengths(where_like(rows >= step, column)), needed)
    column = where(rows < step, column, where(rows == step, head, column / divisor))
    rest = _reflected(a, step, column, conjugate(weight))
    return where(columns < step, a, where(columns == step, column, rest)), weight


def reflectors(a: Array) -> list[Array]:
    count = min(a.shape[-2:])

    def clear(step: Array, state: Pair) -> Pair:
        a, weight = clear_column(state[0], step)
        return a, where(iota((count,), 0) == step, reshaped(weight, weight.shape[:-1]), state[1])

    return list(fori_loop(0, count, clear, (a, full(0, (*a.shape[:-2], count), a.dtype))))


def reflector_product(packed: Array, weights: Array, columns: int) -> list[Array]:
    last = weights.shape[-1] - 1

    def reflect(count: Array, q: Array) -> Array:
        step = last - count
        return _reflected(q, step, _column(packed, step), _column(as_row(weights), step))

    return [fori_loop(0, last + 1, reflect, identity((*packed.shape[:-1], columns), packed.dtype))]


def column_order(a: Array) -> list[Array]:
    def clear(step: Array, state: Pair) -> Pair:
        a, order = state
        rows, columns = _grid(a)
        pivot = where_like(columns >= step, _lengths(where_like(rows >= step, a)), -1).argmax(-1)
        a = transposed_matrices(_exchanged(transposed_matrices(a), step, pivot))
        return clear_column(a, step)[0], _exchanged(order, step, pivot)

    shape = (*a.shape[:-2], a.shape[-1])
    start = as_column(cast(iota(shape, -1), INT32))
    return [reshaped(fori_loop(0, min(a.shape[-2:]), clear, (a, start))[1], shape)]
