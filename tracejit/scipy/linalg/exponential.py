"""The matrix exponential, by scaling, a Taylor polynomial and squaring.

With no system to solve, each entry has a small error of its own, however the rows and columns are scaled.
"""

from __future__ import annotations

import math
from typing import Any

from tracejit.api.arguments import as_count
from tracejit.api.autodiff.derivatives import jvp
from tracejit.control_flow import cond, fori_loop
from tracejit.numpy.elementwise.arithmetic import ceil, floor, maximum
from tracejit.numpy.elementwise.elementary import exp2, log2
from tracejit.numpy.linalg.stacks import (
    as_column,
    as_result,
    diagonal_distance,
    diagonal_of,
    in_double_precision,
    matrix_operand,
    nan_unless,
    per_matrix,
    precise_matmul,
    require_square,
    transposed_matrices,
    where_like,
)
from tracejit.numpy.operands import ArrayLike, cast, promoted, real_dtype, unified
from tracejit.numpy.reducing.vector_norms import runs_on_numpy
from tracejit.primitives import elementwise
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT32, FLOAT64, INT32
from tracejit.trace.errors import located

_DEGREES = {FLOAT32: 12, FLOAT64: 20}
"""At a norm of 1, the terms above this degree are below one ulp, and so are their derivatives."""
_POWERS = 4
"""The polynomial is evaluated as one in this power of the matrix (Paterson and Stockmeyer, 1973)."""
_MOST_SINGLE_SQUARINGS = 6
"""Each squaring may double the error, so single precision gives way to double beyond this many."""
_UNCOUNTED_SQUARINGS = 3
"""`max_squarings` counts from a norm of 8, so that it allows every matrix that it allows in JAX."""
_SMALLEST_SHARE = 2.0**-500
"""The least ratio of an element of a bound to the largest. Underflow would make the bound too low."""

Squaring = tuple[Array, Array]
"""A matrix, and its diagonal minus 1, which keeps the digits that a diagonal near 1 rounds away."""


def _log2_of_growth(a: Array) -> Array:
    """A bound on the k-th root of the norm of every high power k of `a` (Al-Mohy and Higham, 2009).

    It can be far below the norm of `a`. Powers of `abs(a)` cannot cancel, and their norms need only vectors.
    """
    size = a.shape[-1]
    sizes = abs(in_double_precision(elementwise.stop_gradient(a))) / (2 * size)
    sums, growths = sizes.sum(-2), []
    for _ in range(5):
        largest = sums.max(-1, keepdims=True)
        growths.append(log2(largest[..., 0]))
        shares = maximum(sums / where_like(largest != 0, largest, 1), _SMALLEST_SHARE)
        sums = (as_column(shares) * sizes).sum(-2)
    fourth = sum(growths[1:4], growths[0])
    return maximum(fourth / 4, (fourth + growths[4]) / 5) + math.log2(2 * size)


def _with_diagonal(x: Array, diagonal: Array) -> Array:
    return where_like(diagonal_distance(x.shape) != 0, x, as_column(diagonal))


def _taylor(a: Array) -> Squaring:
    powers, degree = [a], _DEGREES[real_dtype(a.dtype)]
    while len(powers) < _POWERS:
        powers.append(precise_matmul(powers[-1], a))
    total = None
    for start in reversed(range(0, degree, _POWERS)):
        first, *others = (x * (1 / math.factorial(k)) for k, x in enumerate(powers, start + 1))
        total = sum(others, first if total is None else first + precise_matmul(powers[-1], total))
    assert total is not None
    return _with_diagonal(total, diagonal_of(total) + 1), diagonal_of(total)


def _squared(x: Array, excess: Array) -> Squaring:
    diagonal = diagonal_of(x)
    crossed = where_like(diagonal_distance(x.shape) != 0, x * transposed_matrices(x)).sum(-1)
    near, far = excess * (2 + excess) + crossed, diagonal * diagonal + crossed
    is_near = (abs(excess) < 0.5) & (abs(near) < 0.5)
    square = _with_diagonal(precise_matmul(x, x), where_like(is_near, near + 1, far))
    return square, where_like(is_near, near, far - 1)


def _exponential(a: Array, squarings: Array) -> Array:
    def square(step: Array, state: Squaring) -> Squaring:
        # A finished matrix is not squared at all, since an overflow would spoil its derivative.
        needed = [per_matrix(step < squarings, x.shape) for x in state]
        x, excess = map(where_like, needed, _squared(*map(where_like, needed, state)), state)
        return x, excess

    # In two steps, since the whole factor may be subnormal.
    half = floor(squarings / 2)
    for part in (half, squarings - half):
        a = a * per_matrix(cast(exp2(-part), real_dtype(a.dtype)), a.shape)
    return fori_loop(0, cast(squarings.max(), INT32), square, _taylor(a))[0]


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int | None = None) -> Array:
    """The exponential of each matrix. `upper_triangular` is a hint, which changes nothing.

    The work grows with the logarithm of the norm. With `max_squarings`, a matrix that needs more gives NaN;
    that takes a 1-norm above `8 * 2**max_squarings`. A matrix that is not finite gives NaN.
    """
    a, kind = matrix_operand("expm", A, square=True)
    limit = math.inf if max_squarings is None else as_count(max_squarings, "expm", "max_squarings")
    if not a.size:
        return as_result(a, kind)
    squarings = maximum(ceil(_log2_of_growth(a)), 0)
    good = squarings <= min(limit + _UNCOUNTED_SQUARINGS, 2**31)
    squarings = where_like(good, squarings)

    def in_double(a: Array, squarings: Array) -> Array:
        return cast(_exponential(in_double_precision(a), squarings), a.dtype)

    if real_dtype(a.dtype) == FLOAT64:
        result = _exponential(a, squarings)
    elif runs_on_numpy(many := squarings.max() > _MOST_SINGLE_SQUARINGS):
        result = (in_double if many else _exponential)(a, squarings)
    else:
        result = cond(many, in_double, _exponential, a, squarings)
    return as_result(nan_unless(result, good), kind)


def expm_frechet(A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True) -> Any:
    """`expm(A)` and its derivative in the direction `E`, or only the latter. `method` changes nothing."""
    a, direction = promoted("expm_frechet", A, E, floating=True)
    require_square("expm_frechet", a)
    if direction.shape[-2:] != a.shape[-2:]:
        raise located(ValueError, f"expm_frechet: expected E like A, {a.type}, but got {direction.type}.")
    a, direction = unified("expm_frechet", a, direction)
    value, derivative = jvp(expm, (a,), (direction,))
    return (value, derivative) if compute_expm else derivative
