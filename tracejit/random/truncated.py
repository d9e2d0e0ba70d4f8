"""The truncated normal sampler, which inverts the distribution function in one of three ways.

`erf_inv` in the working precision serves an interval that holds enough of the mass, as in JAX. A narrow one
takes it in float64. In a tail, where `erf` is too near 1, Newton's method finds the distance from the bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tracejit.control_flow import fori_loop
from tracejit.numpy.elementwise.arithmetic import clip, maximum, minimum
from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, cast
from tracejit.primitives.elementwise import erf, erf_inv, erfc, exp, expm1, log, log1p, sqrt
from tracejit.random.parameters import Sizes, float_dtype, float_parameters, unless_exceptional, working_dtype
from tracejit.random.uniforms import NEGLIGIBLE, between, cell_width, rounded_between, unit_uniform
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64

_ROOT_TWO = math.sqrt(2)
_TAIL = 2.0
"""Beyond this, an error of one ulp in `erf` moves a sample by many ulps."""
_ASYMPTOTIC = 20.0
"""From here on, `_MILLS_SERIES` reaches float64's precision."""
_MILLS_SERIES = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(10)]
_UNREACHED = 40.0
"""The density is zero in float64 from here on. A tail from `x` is zero within `_UNREACHED**2 / x` of it."""
_NEWTON_STEPS = 3
"""The start is within a few percent, and each step more than doubles the digits."""


def _holds_enough(first: Any, second: Any, larger: Callable[[Any, Any], Any]) -> Any:
    """Whether the difference of two values of `erf` keeps most of their digits."""
    return second - first > NEGLIGIBLE * larger(abs(first), abs(second))


def _inverse_erf(u: Array, first: Array, second: Array) -> Array:
    level, most = between(u, first, second), 1 - cell_width(u.dtype) / 2
    return _ROOT_TWO * erf_inv(clip(level, -most, most))


def _log_mills(x: Array) -> Array:
    """The logarithm of Mills' ratio: the normal distribution's mass beyond `x`, over its density there."""
    is_far = x > _ASYMPTOTIC
    near, inverse = where(is_far, _ASYMPTOTIC, x), 1 / x
    scaled = math.sqrt(math.pi / 2) * erfc(near / _ROOT_TWO) * exp(0.5 * near * near)
    return log(where(is_far, inverse * polynomial(inverse * inverse, _MILLS_SERIES), scaled))


def _inverse_tail(u: Array, low: Array, high: Array) -> Array:
    """The quantile `u` of an interval that starts at `_TAIL` or beyond."""
    start = _log_mills(low)

    def decay(distance: Array, log_mills: Array) -> Array:
        """By how much the logarithm of the mass beyond a point falls, over this distance from `low`."""
        return distance * (low + 0.5 * distance) + (start - log_mills)

    width = minimum(high - low, _UNREACHED**2 / low)
    wanted = -log1p(u * expm1(-decay(width, _log_mills(low + width))))
    ratio = exp(start)
    guess = 2 * wanted * ratio / (1 + sqrt(1 + 2 * wanted * ratio * ratio))

    def newton_step(_: Array, distance: Array) -> Array:
        log_mills = _log_mills(low + distance)
        return distance - (decay(distance, log_mills) - wanted) * exp(log_mills)

    # A loop, not unrolled steps: under `vmap` a branch with a loop is skipped if no element takes it, and one
    # without always runs.
    return low + fori_loop(0, _NEWTON_STEPS, newton_step, guess)


def _inverse_anywhere(u: Array, low: Array, high: Array) -> Array:
    """The quantile of any interval, in float64, at the middle of the cell that `u` starts."""
    u, low, high = cast(u, FLOAT64) + cell_width(u.dtype) / 2, cast(low, FLOAT64), cast(high, FLOAT64)
    is_left, is_right = high < -_TAIL, low > _TAIL
    is_tail = is_left | is_right
    near = where(is_left, -high, where(is_right, low, _TAIL))
    tail = _inverse_tail(where(is_left, 1 - u, u), near, where(is_left, -low, where(is_right, high, _TAIL)))
    return where(is_tail, where(is_left, -tail, tail), _inverse_erf(u, _level(low), _level(high)))


def _level(bound: Array) -> Array:
    # An infinite bound would make the second derivative NaN.
    return erf(clip(bound, -_UNREACHED, _UNREACHED) / _ROOT_TWO)


def _is_ordinary(lower: Any, upper: Any) -> bool:
    """Whether the bounds are Python numbers for which `erf_inv` in the working precision is accurate."""
    if not (isinstance(lower, int | float) and isinstance(upper, int | float)):
        return False
    return _holds_enough(math.erf(lower / _ROOT_TWO), math.erf(upper / _ROOT_TWO), max)


@with_out_sharding
def truncated_normal(
    key: ArrayLike, lower: ArrayLike, upper: ArrayLike, shape: Sizes | None = None, dtype: Any = None
) -> Array:
    """Standard normal floats, given that they lie strictly between `lower` and `upper`.

    The interval may be narrow, or any distance into a tail. If no float lies inside it the result is
    `lower`, and if `lower` is above `upper` it is NaN.
    """
    name = "random.truncated_normal"
    dtype = float_dtype(name, dtype)
    sizes, (low, high) = float_parameters(name, shape, working_dtype(dtype), lower=lower, upper=upper)
    u, first, second = unit_uniform(name, key, sizes, low.dtype), _level(low), _level(high)
    x = _inverse_erf(u, first, second)
    if not _is_ordinary(lower, upper):
        careful = lambda: cast(_inverse_anywhere(u, low, high), u.dtype)
        x = unless_exceptional(_holds_enough(first, second, maximum), x, careful)
    return where(low <= high, rounded_between(x, low, high, dtype), math.nan)
