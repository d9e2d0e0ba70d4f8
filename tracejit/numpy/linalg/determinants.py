"""Determinants and their logarithms, with derivatives."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.arithmetic import sign
from tracejit.numpy.linalg import factorizations
from tracejit.numpy.linalg.solving import invert_factored, lu_factors, solve_factored
from tracejit.numpy.linalg.stacks import (
    below,
    choose,
    diagonal_of,
    flipped,
    identity,
    is_complex,
    one_stack,
    per_matrix,
    positions,
    product,
    real_part,
    restored,
)
from tracejit.numpy.operands import ArrayLike, cast
from tracejit.primitives import elementwise, views
from tracejit.primitives.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.tracer import full


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _parity(pivots: Array, dtype: np.dtype) -> Array:
    return choose(pivots == positions(pivots.shape, -1), full(1, pivots.shape, dtype), -1)


def _pivot_product(factors: Array, pivots: Array) -> Array:
    return (diagonal_of(factors) * _parity(pivots, factors.dtype)).prod(-1)


def _relative_change(primals: Sequence[Array], da: Array) -> Array:
    """The derivative of the logarithm of the determinant."""
    return (flipped(invert_factored(*primals)) * da).sum((-2, -1))


def _adjugate_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    growth = per_matrix(_relative_change(primals, tangents[0]), result.shape)
    a, factors, pivots = primals
    return growth * result - solve_factored(a, factors, pivots, product(tangents[0], result))


@composite("adjugate", jvp=_adjugate_jvp)
def _adjugate(a: Array, factors: Array, pivots: Array) -> Array:
    # The adjugate is continuous, so a pivot of zero may become a rounding error, which then cancels.
    largest = abs(factors).max((-2, -1), keepdims=True, initial=0)
    error = cast(choose(largest != 0, largest, 1) * float(np.finfo(a.dtype).eps), a.dtype)
    factors = choose((factors != 0) | (below(a.shape) != 0), factors, error)
    order = factorizations.row_order(pivots, size=a.shape[-1])
    inverse = factorizations.solve_in_two_steps(factors, order, identity(a.shape, a.dtype), transposed=False)
    return choose(largest != 0, per_matrix(_pivot_product(factors, pivots), a.shape) * inverse)


@composite(
    "det", jvp=lambda primals, result, tangents: (flipped(_adjugate(*primals)) * tangents[0]).sum((-2, -1))
)
def _determinant(a: Array, factors: Array, pivots: Array) -> Array:
    return _pivot_product(factors, pivots)


def _minor(a: Array, rows: Sequence[int], columns: Sequence[int]) -> Array:
    """The determinant of some rows and columns, expanded along the first row."""
    total = a[..., rows[0], columns[0]]
    for number, column in enumerate(columns if len(columns) > 1 else ()):
        term = a[..., rows[0], column] * _minor(a, rows[1:], [other for other in columns if other != column])
        total = term if number == 0 else total - term if number % 2 else total + term
    return total


def by_minors(a: Array) -> Array:
    return _minor(a, range(a.shape[-1]), range(a.shape[-1]))


def _by_cofactors(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    (a,), (da,), size = primals, tangents, primals[0].shape[-1]
    total = None
    for row, column in itertools.product(range(size), repeat=2):
        term = da[..., row, column]
        if size > 1:
            term = term * _minor(a, views.other_axes(size, [row]), views.other_axes(size, [column]))
        total = term if total is None else total - term if (row + column) % 2 else total + term
    assert total is not None
    return total


_small_determinant = composite("det", jvp=_by_cofactors)(by_minors)


def det(a: ArrayLike) -> Array:
    """The determinant of each matrix. Its first derivative is right at a singular matrix too."""
    a, kind = one_stack("det", a, square=True)
    size = a.shape[-1]
    return restored(_small_determinant(a) if 1 <= size <= 3 else _determinant(a, *lu_factors(a)), kind)


@composite(
    "logabsdet", jvp=lambda primals, result, tangents: real_part(_relative_change(primals, tangents[0]))
)
def log_magnitude(a: Array, factors: Array, pivots: Array) -> Array:
    return elementwise.log(abs(diagonal_of(factors))).sum(-1)


def _phase_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    change = _relative_change(primals, tangents[0])
    return result * (change - real_part(change))


def determinant_sign(a: Array, factors: Array, pivots: Array) -> Array:
    diagonal = diagonal_of(factors)
    signs = choose(diagonal != 0, diagonal / abs(diagonal)) if is_complex(a) else sign(diagonal)
    return (signs * _parity(pivots, a.dtype)).prod(-1) + 0


_phase = composite("phase", jvp=_phase_jvp)(determinant_sign)


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its size, which cannot overflow.

    A singular matrix gives 0 and -inf. Every `method` uses the LU factorization.
    """
    require_choice("slogdet", "method", method, (None, "lu", "qr"))
    a, kind = one_stack("slogdet", a, square=True)
    operands = a, *lu_factors(a)
    signs = (_phase if is_complex(a) else determinant_sign)(*operands)
    return SlogdetResult(restored(signs, kind), restored(log_magnitude(*operands), kind))
