"""Determinants and their logarithms, with derivatives.

They are computed in double precision, in which the products of two single-precision entries are exact, and
the quotient of any two is in range.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.arithmetic import sign
from tracejit.numpy.elementwise.complex_numbers import conjugate, real
from tracejit.numpy.linalg import factorizations
from tracejit.numpy.linalg.solving import invert_factored, lu_factors
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_result,
    as_row,
    diagonal_distance,
    diagonal_of,
    identity,
    in_double_precision,
    inverse_order,
    iota,
    is_complex,
    matrix_operand,
    per_matrix,
    precise_matmul,
    take_rows,
    transposed_matrices,
    where_like,
)
from tracejit.numpy.operands import ArrayLike, broadcasted, cast
from tracejit.primitives import elementwise, views
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.reductions import cumulative, delayed
from tracejit.trace.array import Array
from tracejit.trace.dtypes import COMPLEX64, FLOAT32
from tracejit.trace.tracing.tracer import full

_LARGEST_BY_MINORS = 3
"""Up to this size, expansion by minors is as accurate as elimination if the 2 x 2 products are exact."""
_LARGEST_EXPONENT = 1000
"""Powers of two up to this one, and their inverses, are well within float64's range."""


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _parity(pivots: Array, dtype: np.dtype) -> Array:
    """-1 for each row that was exchanged with another, and 1 for the rest."""
    return where_like(pivots == iota(pivots.shape, -1), full(1, pivots.shape, dtype), -1)


def _times_power_of_two(x: Array, power: Array) -> Array:
    """`x * 2**power`, in three steps so that no factor leaves float64's range."""
    power = power.clip(-3 * _LARGEST_EXPONENT, 3 * _LARGEST_EXPONENT)
    third = elementwise.trunc(power / 3)
    step = elementwise.exp2(third)
    return x * step * step * elementwise.exp2(power - 2 * third)


def _product(factors: Array) -> Array:
    """The product along the last axis. Powers of two are taken out, so that partial products stay near 1."""
    logarithms = elementwise.log2(abs(factors))
    logarithms = where_like(abs(logarithms) < np.inf, logarithms)
    if factors.shape[-1] <= _LARGEST_EXPONENT:
        powers = elementwise.round_even(logarithms)
    else:
        running = elementwise.round_even(logarithms.cumsum(-1))
        powers = running - delayed(running, running.ndim - 1, 1, 0, False)
    return _times_power_of_two(_times_power_of_two(factors, -powers).prod(-1), powers.sum(-1))


def _signed_pivots(factors: Array, pivots: Array) -> Array:
    return diagonal_of(factors) * _parity(pivots, factors.dtype)


def _products_of_others(x: Array) -> Array:
    """For each element, the product of the others along the last axis. Nothing is divided."""
    axis = x.ndim - 1
    before, after = (
        cumulative(delayed(x, axis, 1, 1, reverse), axis=axis, combine="mul", reverse=reverse)
        for reverse in (False, True)
    )
    return before * after


def _cofactors_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    # A pivoted QR gives A W = Q D, with Q unitary, W well conditioned and D diagonal. The cofactors of a
    # matrix near D are products of its entries, so this holds however near A is to a singular matrix.
    (a,), (da,) = primals, tangents
    order, eye = factorizations.column_order(a), identity(a.shape, a.dtype)
    back, diagonal = inverse_order(order), diagonal_distance(a.shape) == 0
    q, r = factorizations.qr(transposed_matrices(take_rows(transposed_matrices(a), order)), complete=False)
    d = diagonal_of(r)
    unit = r / as_column(where_like(d != 0, d, 1))
    w = take_rows(factorizations.triangular_solve(unit, eye, lower=False, unit=True, transposed=False), back)
    change = precise_matmul(adjoint(q), precise_matmul(da, w))
    others = where_like(
        ~diagonal, _products_of_others(where_like(~diagonal, broadcasted("det", as_row(d), a.shape), 1))
    )
    crossed = -others * transposed_matrices(change)
    inner = where_like(~diagonal, crossed, precise_matmul(others, as_column(diagonal_of(change))))
    phase = _determinant(take_rows(transposed_matrices(q), back))
    return per_matrix(phase, a.shape) * precise_matmul(
        conjugate(q), precise_matmul(inner, transposed_matrices(w))
    )


@composite("cofactors", jvp=_cofactors_jvp)
def _cofactors(a: Array) -> Array:
    # Cofactors are continuous, so a zero pivot can be replaced by a negligible one, which then cancels.
    factors, pivots = lu_factors(a)
    sizes = abs(diagonal_of(factors))
    least = where_like(sizes != 0, sizes, np.inf).min(-1, initial=np.inf)
    largest = abs(factors).max((-2, -1), initial=0)
    negligible = elementwise.minimum(least, largest) * float(np.finfo(a.dtype).eps)
    negligible = per_matrix(cast(negligible, a.dtype), a.shape)
    factors = where_like((factors != 0) | (diagonal_distance(a.shape) != 0), factors, negligible)
    # One pivot scales the right side, since the determinant may be out of range when the cofactors are not.
    signed = _signed_pivots(factors, pivots)
    smallest = iota(signed.shape, -1) == abs(signed).argmin(-1, keepdims=True)
    side = identity(a.shape, a.dtype) * per_matrix(where_like(smallest, signed).sum(-1), a.shape)
    order = factorizations.row_order(pivots, size=a.shape[-1])
    scaled = transposed_matrices(factorizations.solve_with_lu(factors, order, side, transposed=False))
    rest = per_matrix(_product(where_like(~smallest, signed, 1)), a.shape)
    return where_like(per_matrix(largest != 0, a.shape) & (scaled != 0), rest * scaled)


def _minor(a: Array, rows: Sequence[int], columns: Sequence[int]) -> Array:
    """The determinant of some rows and columns, expanded along the first row."""
    total = a[..., rows[0], columns[0]]
    for number, column in enumerate(columns if len(columns) > 1 else ()):
        term = a[..., rows[0], column] * _minor(a, rows[1:], [other for other in columns if other != column])
        total = term if number == 0 else total - term if number % 2 else total + term
    return total


def _by_minors(a: Array) -> Array:
    return _minor(a, range(a.shape[-1]), range(a.shape[-1]))


def _change_by_minors(a: Array, da: Array) -> Array:
    size, total = a.shape[-1], None
    for row, column in itertools.product(range(size), repeat=2):
        term = da[..., row, column]
        if size > 1:
            term = term * _minor(a, views.other_axes(size, [row]), views.other_axes(size, [column]))
        total = term if total is None else total - term if (row + column) % 2 else total + term
    assert total is not None
    return total


def _is_small(a: Array) -> bool:
    return 1 <= a.shape[-1] <= _LARGEST_BY_MINORS


def _is_single(a: Array) -> bool:
    return a.dtype in (FLOAT32, COMPLEX64)


def _fits_single(a: Array) -> Array:
    """Which matrices hold only numbers of single precision. Minors give those of integers exactly."""
    return (cast(cast(a, COMPLEX64 if is_complex(a) else FLOAT32), a.dtype) == a).all((-2, -1))


def _determinant_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    a, da = in_double_precision(primals[0]), in_double_precision(tangents[0])
    if _is_small(a):
        return cast(_change_by_minors(a, da), result.dtype)
    return cast(((_cofactors(a) if a.size else a) * da).sum((-2, -1)), result.dtype)


@composite("det", jvp=_determinant_jvp)
def _determinant(a: Array) -> Array:
    wide = in_double_precision(a)
    if _is_small(a) and _is_single(a):
        return cast(_by_minors(wide), a.dtype)
    result = _product(_signed_pivots(*lu_factors(wide)))
    return where_like(_fits_single(a), _by_minors(a), result) if _is_small(a) else cast(result, a.dtype)


def det(a: ArrayLike) -> Array:
    """The determinant of each matrix. Its first two derivatives are right at a singular matrix too."""
    a, kind = matrix_operand("det", a, square=True)
    return as_result(_determinant(a), kind)


def _relative_change(primals: Sequence[Array], da: Array) -> Array:
    """The derivative of the logarithm of the determinant."""
    return (transposed_matrices(invert_factored(*primals)) * da).sum((-2, -1))


@composite("logabsdet", jvp=lambda primals, result, tangents: real(_relative_change(primals, tangents[0])))
def _log_magnitude(a: Array, factors: Array, pivots: Array) -> Array:
    return elementwise.log(abs(diagonal_of(factors))).sum(-1)


def _phase_jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    change = _relative_change(primals, tangents[0])
    return result * (change - real(change))


def _sign(a: Array, factors: Array, pivots: Array) -> Array:
    return sign(_signed_pivots(factors, pivots)).prod(-1) + 0


_phase = composite("phase", jvp=_phase_jvp)(_sign)


def _logarithm_by_pivots(a: Array) -> tuple[Array, Array]:
    operands = a, *lu_factors(a)
    return (_phase if is_complex(a) else _sign)(*operands), _log_magnitude(*operands)


def _logarithm_by_minors(a: Array) -> tuple[Array, Array]:
    determinant = _by_minors(a)
    return sign(determinant) + 0, elementwise.log(abs(determinant))


def sign_and_logarithm(a: Array) -> tuple[Array, Array]:
    """`slogdet` in double precision, by the method that `det` uses for each matrix."""
    wide = in_double_precision(a)
    if not _is_small(a):
        return _logarithm_by_pivots(wide)
    if _is_single(a):
        return _logarithm_by_minors(wide)
    fits, eye = _fits_single(a), identity(a.shape, a.dtype)
    exact = _logarithm_by_minors(where_like(per_matrix(fits, a.shape), a, eye))
    general = _logarithm_by_pivots(where_like(per_matrix(~fits, a.shape), a, eye))
    return where_like(fits, exact[0], general[0]), where_like(fits, exact[1], general[1])


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its size, which cannot overflow.

    A singular matrix gives 0 and -inf. `method` changes nothing.
    """
    require_choice("slogdet", "method", method, (None, "lu", "qr"))
    a, kind = matrix_operand("slogdet", a, square=True)
    signs, logarithm = sign_and_logarithm(a)
    return SlogdetResult(as_result(cast(signs, a.dtype), kind), as_result(logarithm, kind))
