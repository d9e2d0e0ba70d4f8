"""Small matrices as straight-line code on their entries.

An entry is an array with the shape of the stack, so a stack is computed in SIMD lanes or GPU
threads. Pivoting is by selects. The conventions, signs included, are LAPACK's.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from tracejit.numpy.elementwise.arithmetic import maximum
from tracejit.numpy.elementwise.complex_numbers import conjugate, real
from tracejit.numpy.elementwise.logic import signbit
from tracejit.numpy.linalg.stacks import abs1, nan_unless, per_matrix, squared_magnitude, where_like
from tracejit.numpy.manipulation.joining import unstack
from tracejit.numpy.operands import cast, constant
from tracejit.primitives import elementwise, views
from tracejit.primitives.elementwise import select
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT32
from tracejit.trace.tracing.tracer import full

LARGEST = 8
"""The code grows as the cube of the size. Beyond this, a call of LAPACK for each matrix is faster."""
LARGEST_COMPLEX = 5
"""Complex entries take four times the code, so LAPACK wins sooner."""

Entries = list[list[Array]]


def fits(x: Array) -> bool:
    return max(x.shape[-2:]) <= LARGEST


def _joined(parts: Sequence[Array], axis: int) -> Array:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    slabs = [reshaped(x, shape) for x in parts]
    return views.concatenate(*slabs, axis=axis) if len(slabs) > 1 else slabs[0]


def _entries(x: Array) -> Entries:
    return [list(unstack(row, axis=-1)) for row in unstack(x, axis=-2)]


def _vector(parts: Sequence[Array]) -> Array:
    return _joined(parts, parts[0].ndim)


def _matrix(rows: Entries) -> Array:
    return _joined([_vector(row) for row in rows], rows[0][0].ndim)


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _exchange(rows: Entries, step: int, pivot: Array) -> None:
    """Swap row `step` with row `pivot`, which differs from one matrix of the stack to the next."""
    for other in range(step + 1, len(rows)):
        top, bottom = rows[step], rows[other]
        chosen = per_matrix(pivot == other, top[0].shape)
        rows[step] = [select(chosen, y, x) for x, y in zip(top, bottom)]
        rows[other] = [select(chosen, x, y) for x, y in zip(top, bottom)]


def _eliminate(a: Array) -> tuple[Entries, list[Array]]:
    rows, pivots = _entries(a), []
    for step in range(min(a.shape[-2:])):
        pivot, best = full(step, a.shape[:-2], INT32), abs1(rows[step][step])
        for other in range(step + 1, len(rows)):
            size = abs1(rows[other][step])
            better = size > best
            pivot, best = select(better, constant(other, pivot), pivot), select(better, size, best)
        pivots.append(pivot)
        _exchange(rows, step, pivot)
        top = rows[step]
        divisor = where_like(best != 0, top[step], 1)
        for row in rows[step + 1 :]:
            row[step] = row[step] / divisor
            row[step + 1 :] = [x - row[step] * y for x, y in zip(row[step + 1 :], top[step + 1 :])]
    return rows, pivots


def lu(a: Array) -> list[Array]:
    rows, pivots = _eliminate(a)
    return [_matrix(rows), _vector(pivots)]


def row_order(pivots: Array, size: int) -> list[Array]:
    rows = [[full(n, pivots.shape[:-1], INT32)] for n in range(size)]
    for step, pivot in enumerate(unstack(pivots, axis=-1)):
        _exchange(rows, step, pivot)
    return [_vector([row[0] for row in rows])]


def cholesky(a: Array) -> list[Array]:
    rows, good = _entries(a), []
    for step, top in enumerate(rows):
        good.append(real(top[step]) > 0)
        root = elementwise.sqrt(real(top[step]))
        top[step:] = [cast(root, a.dtype)] + [constant(0, top[step])] * (len(rows) - step - 1)
        scale = 1 / root
        for number, row in enumerate(rows[step + 1 :], step + 1):
            row[step] = row[step] * scale
            for column in range(step + 1, number + 1):
                row[column] = row[column] - row[step] * conjugate(rows[column][step])
    definite = functools.reduce(operator.and_, good)
    for number, row in enumerate(rows):
        row[: number + 1] = [nan_unless(x, definite) for x in row[: number + 1]]
    return [_matrix(rows)]


def _right_sides(b: Array) -> Entries:
    """The entries of `b`, or if it has many columns, its whole rows as one entry each."""
    return _entries(b) if fits(b) else [[row] for row in unstack(b, axis=-2)]


def _solutions(rows: Entries, b: Array) -> Array:
    return _matrix(rows) if fits(b) else _joined([row[0] for row in rows], b.ndim - 2)


def _substitute(a: Entries, rows: Entries, lower: bool, unit: bool, transposed: bool) -> Entries:
    shape, rows = rows[0][0].shape, list(rows)
    order = range(len(a)) if lower != transposed else range(len(a))[::-1]
    for done, step in enumerate(order):
        for other in order[:done]:
            factor = per_matrix(a[other][step] if transposed else a[step][other], shape)
            rows[step] = [x - factor * y for x, y in zip(rows[step], rows[other])]
        if not unit and len(rows[step]) > 1:
            reciprocal = 1 / a[step][step]
            rows[step] = [x * reciprocal for x in rows[step]]
        elif not unit:
            rows[step] = [x / per_matrix(a[step][step], shape) for x in rows[step]]
    return rows


def triangular_solve(a: Array, b: Array, lower: bool, unit: bool, transposed: bool) -> list[Array]:
    return [_solutions(_substitute(_entries(a), _right_sides(b), lower, unit, transposed), b)]


def factored_solve(a: Array, factors: Array, order: Array, b: Array, transposed: bool) -> list[Array]:
    # Factoring again keeps the entries in registers, and the compiler merges what is repeated.
    (entries, pivots), rows = _eliminate(a), _right_sides(b)
    for step in () if transposed else range(len(rows)):
        _exchange(rows, step, pivots[step])
    for lower in (not transposed, transposed):
        rows = _substitute(entries, rows, lower, lower, transposed)
    for step in reversed(range(len(rows))) if transposed else ():
        _exchange(rows, step, pivots[step])
    return [_solutions(rows, b)]


def reflection(head: Array, length: Array, needed: Array) -> tuple[Array, Array, Array]:
    """A Householder reflection, given a column's first element and its norm.

    Returns the new first element, the reflector's weight (LAPACK's tau), and the divisor of the other
    elements. Where it is not `needed`, the reflection is the identity.
    """
    image = cast(where_like(signbit(real(head)), length, -length), head.dtype)
    return (
        where_like(needed, image, head),
        where_like(needed, (image - head) / image),
        where_like(needed, head - image, 1),
    )


def _reflect(rows: Entries, step: int, tail: Sequence[Array], weight: Array, columns: range) -> None:
    for column in columns:
        terms = [conjugate(v) * row[column] for v, row in zip(tail, rows[step + 1 :])]
        amount = weight * _total([rows[step][column], *terms])
        rows[step][column] = rows[step][column] - amount
        for v, row in zip(tail, rows[step + 1 :]):
            row[column] = row[column] - v * amount


def reflectors(a: Array) -> list[Array]:
    rows, weights = _entries(a), []
    for step in range(min(a.shape[-2:])):
        head, *tail = column = [row[step] for row in rows[step:]]
        # Squares are taken of scaled entries, so that they neither overflow nor vanish.
        scale = functools.reduce(maximum, map(abs1, column))
        length = scale * elementwise.sqrt(_total(squared_magnitude(x / scale) for x in column))
        needed = functools.reduce(operator.or_, [x != 0 for x in tail], head != real(head))
        rows[step][step], weight, divisor = reflection(head, length, needed)
        weights.append(weight)
        tail = [x / divisor for x in tail]
        for row, v in zip(rows[step + 1 :], tail):
            row[step] = v
        _reflect(rows, step, tail, conjugate(weight), range(step + 1, a.shape[-1]))
    return [_matrix(rows), _vector(weights)]


def reflector_product(packed: Array, weights: Array, columns: int) -> list[Array]:
    vectors, stack = _entries(packed), packed.shape[:-2]
    rows = [[full(int(i == j), stack, packed.dtype) for j in range(columns)] for i in range(len(vectors))]
    for step, weight in reversed(list(enumerate(unstack(weights, axis=-1)))):
        _reflect(rows, step, [row[step] for row in vectors[step + 1 :]], weight, range(step, columns))
    return [_matrix(rows)]
