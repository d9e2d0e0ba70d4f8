"""The matrix exponential, by scaling, a Padé approximant and squaring (Higham, 2005)."""

from __future__ import annotations

import math

from tracejit.api.arguments import as_count
from tracejit.lax.control_flow import cond, fori_loop
from tracejit.numpy import ceil, exp2, log2, maximum
from tracejit.numpy.linalg.solving import general_solve
from tracejit.numpy.linalg.stacks import (
    choose,
    identity,
    one_stack,
    per_matrix,
    product,
    real_dtype,
    restored,
    spoiled,
)
from tracejit.numpy.operands import ArrayLike
from tracejit.primitives import elementwise
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT32, FLOAT64

_APPROXIMANTS = {FLOAT32: (7, 3.925724783138660), FLOAT64: (13, 5.371920351148152)}
"""The degree, and the largest 1-norm at which its backward error is below one rounding."""


def _pade(a: Array, degree: int) -> Array:
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    second = product(a, a)
    fourth = product(second, second)
    powers = [identity(a.shape, a.dtype), second, fourth, product(second, fourth)]

    def in_squares(coefficients: list[float]) -> Array:
        low, high = (
            [c * x for c, x in zip(*pair)]
            for pair in ((coefficients, powers), (coefficients[4:], powers[1:]))
        )
        total = sum(low[1:], low[0])
        return total + product(powers[3], sum(high[1:], high[0])) if high else total

    even, odd = in_squares(weights[::2]), product(a, in_squares(weights[1::2]))
    return general_solve("expm", even - odd, even + odd, vector=False)


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The exponential of each matrix. `upper_triangular` is a hint, which changes nothing.

    The result is NaN if the 1-norm is above about `4 * 2**max_squarings`.
    """
    a, kind = one_stack("expm", A, square=True)
    limit, (degree, reach) = (
        as_count(max_squarings, "expm", "max_squarings"),
        _APPROXIMANTS[real_dtype(a.dtype)],
    )
    norms = abs(elementwise.stop_gradient(a)).sum(-2).max(-1, initial=0)
    squarings = maximum(ceil(log2(norms / reach)), 0)
    good = squarings <= limit
    squarings = choose(good, squarings)
    most = squarings.max(initial=0)

    def square(step: Array, x: Array) -> Array:
        def where_needed(x: Array) -> Array:
            # A finished matrix is not squared at all, since an overflow would spoil its derivative.
            needed = per_matrix(step < squarings, x.shape)
            return choose(needed, product(choose(needed, x), choose(needed, x)), x)

        return cond(step < most, where_needed, lambda x: x, x)

    start = _pade(a * per_matrix(exp2(-squarings), a.shape), degree)
    return restored(spoiled(fori_loop(0, limit, square, start), good), kind)
