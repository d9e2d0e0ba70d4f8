"""The gamma, beta and polygamma functions. They are computed in float64 and rounded once."""

from __future__ import annotations

import math

from tracejit.lax.gamma import STIRLING_FROM, digamma, even_bernoulli, lgamma
from tracejit.numpy.elementwise.elementary import with_derivative
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import (
    ArrayLike,
    as_real,
    broadcasted,
    cast,
    cast_like,
    common_shape,
    refuse_complex,
    unified,
)
from tracejit.primitives.elementwise import ceil, exp, floor, log, log1p, round_even, sin
from tracejit.primitives.higher_order.composite import composite
from tracejit.scipy.special.partials import with_partials
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI, digamma_difference, stirling_series
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import FLOAT64
from tracejit.trace.errors import located

_EXACT_FACTORIALS = 24
"""Below this, `gamma` uses its recurrence, which gives exactly the factorials that float64 holds."""
_ZETA_TERMS = 10
"""The terms of the Hurwitz zeta function that are summed before the Euler-Maclaurin formula takes over."""
_GAMMA_SATURATES = 200
"""Beyond this `gamma` is infinite in float64, and its reflection is 0."""


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == floor(x))


def _alternating(n: Array) -> Array:
    """`(-1) ** n` for whole floats."""
    return where(floor(0.5 * n) == 0.5 * n, 1.0, -1.0)


@with_derivative("gamma", lambda x, y: y * digamma(x))
def _gamma(given: Array) -> Array:
    signed = cast(given, FLOAT64)
    reflected = signed < -0.5
    x = where(reflected, -signed, signed)
    whole = round_even(x)
    rest = x - whole
    small = exp(lgamma(2 + rest))
    for step in range(2, _EXACT_FACTORIALS):
        small = where(whole > step, small * (rest + step), small)
    small = small / where(whole > 1, 1, where(whole == 1, x, x * (1 + x)))
    # The power is split into two factors: alone it would overflow before the result does, and long before the
    # reflection underflows.
    bounded = where(x > _GAMMA_SATURATES, _GAMMA_SATURATES, x)
    root = where(x < _EXACT_FACTORIALS, 1, bounded ** (0.5 * bounded - 0.25))
    large = root * exp(-bounded) * (math.sqrt(2 * math.pi) * exp(stirling_series(bounded)))
    factor = where(x < _EXACT_FACTORIALS, small, large)
    mirrored = -math.pi * _alternating(whole) / (x * sin(math.pi * rest) * factor) / root
    return cast_like(where(reflected, where(rest == 0, math.nan, mirrored), factor * root), given)


def gamma(x: ArrayLike) -> Array:
    """The gamma function. It is infinite at 0, with the zero's sign, and NaN at the negative integers."""
    return _gamma(as_real("gamma", x, borrow=True))


def _sign_of_gamma(x: Array) -> Array:
    return where((x > 0) | _is_pole(x), 1, _alternating(floor(x)))


def _ordered(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The smaller and the larger argument, and the sign of `beta`. Poles that cancel are reflected away."""
    a, b = cast(a, FLOAT64), cast(b, FLOAT64)
    low, high = where(a < b, a, b), where(a < b, b, a)
    cancels = _is_pole(low) & (high > 0) & (high == floor(high)) & (low + high <= 0)
    sign = _sign_of_gamma(low) * _sign_of_gamma(high) * _sign_of_gamma(low + high)
    sign = where(cancels, _alternating(high), where(_is_pole(low) | _is_pole(high), 1, sign))
    return where(cancels, 1 - low - high, low), high, sign


@with_partials(
    "positive_betaln", lambda a, b, y: -digamma_difference(a, b), lambda a, b, y: -digamma_difference(b, a)
)
def positive_betaln(a: Array, b: Array) -> Array:
    """`betaln` of float64 arrays of one shape. Its derivatives need them to be positive."""
    low, high = where(a < b, a, b), where(a < b, b, a)
    total, ratio = low + high, low / high
    errors, growth = stirling_series(high) - stirling_series(total), log1p(ratio)
    far = errors + (low - (high - 0.5) * growth) - low * log(total)
    result = lgamma(low) + where(
        (high >= STIRLING_FROM) & (total >= STIRLING_FROM), far, lgamma(high) - lgamma(total)
    )
    rest = errors + stirling_series(low) + LOG_ROOT_TWO_PI + 0.5 * (growth - log(low))
    result = where(low >= STIRLING_FROM, rest - low * log1p(high / low) - high * growth, result)
    result = where((high == math.inf) & (low > 0), -math.inf, result)
    return where((_is_pole(low) | _is_pole(high)) & (total == total), math.inf, result)


def _betaln_slope(a: Array, b: Array) -> Array:
    return where((a > 0) & (a + b > 0), -digamma_difference(a, b), digamma(a) - digamma(a + b))


@with_partials("betaln", lambda a, b, y: _betaln_slope(a, b), lambda a, b, y: _betaln_slope(b, a))
def _log_beta(a: Array, b: Array) -> Array:
    return positive_betaln(a, b)


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the magnitude of `beta`, accurate even if one argument dwarfs the other."""
    refuse_complex("betaln", a, b)
    a, b = unified("betaln", a, b, floating=True, borrow=True)
    return cast_like(_log_beta(*_ordered(a, b)[:2]), a)


def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`, without overflow on the way."""
    refuse_complex("beta", a, b)
    a, b = unified("beta", a, b, floating=True, borrow=True)
    low, high, sign = _ordered(a, b)
    size = exp(_log_beta(low, high))
    return cast_like(sign * where(size == 0, 0, size), a)  # there the logarithm's slope may be infinite


def _scaled_zeta(s: Array, x: Array, unit: Array) -> Array:
    """The Hurwitz zeta function times `unit ** s`: the sum of `((x + k) / unit) ** -s` over k, for x > 0."""
    head = (((x[..., None] + positions(_ZETA_TERMS)) / unit[..., None]) ** -s[..., None]).sum(-1)
    end = x + _ZETA_TERMS
    inverse = 1 / end
    tail, rising = 1 / (s - 1) + 0.5 * inverse, s * inverse * inverse
    for k, bernoulli in enumerate(even_bernoulli(), 1):
        tail = tail + float(bernoulli / math.factorial(2 * k)) * rising
        rising = rising * ((s + (2 * k - 1)) * inverse) * ((s + 2 * k) * inverse)
    return head + (end / unit) ** (1 - s) * tail * unit


@composite(
    "polygamma", lambda primals, result, tangents: tangents[1] * _polygamma(primals[0] + 1, primals[1])
)
def _polygamma(n: Array, given: Array) -> Array:
    x, s = cast(given, FLOAT64), cast(n, FLOAT64) + 1
    sign = _alternating(s)
    # For a negative x, the terms below zero are the difference of two sums of positive ones.
    starts = where(x < 0, x - floor(x), x), where(x < 0, ceil(x) - x, 1), where(x < 0, 1 - x, 1)
    # The sums are in units of their largest term, which may underflow where the factorial overflows.
    unit = where((x < 0) & (starts[1] < starts[0]), starts[1], starts[0])
    above, below, beyond = (_scaled_zeta(s, start, unit) for start in starts)
    zeta = where(x < 0, (above + sign * below) - sign * beyond, above)
    factorial, root = _gamma(s), unit ** (-0.5 * s)
    by_logarithms = exp(lgamma(s) - s * log(unit) + log(abs(zeta)))
    size = where(factorial < math.inf, (factorial * root) * (abs(zeta) * root), by_logarithms)
    size = where(_is_pole(x), math.inf, where(x == math.inf, 0, where(zeta < 0, -size, size)))
    return cast_like(where(n > 0, sign * size, where(n == 0, digamma(x), math.nan)), given)


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`th derivative of `digamma`. `n` holds integers, and a negative one gives NaN."""
    order, x = to_array(n, "polygamma"), as_real("polygamma", x, borrow=True)
    if order.dtype not in dtypes.INTEGER:
        problem = f"expected integers as n, but got {order.type}"
        raise located(ValueError, f"polygamma: {problem}. Convert it with .astype(int).")
    shape = common_shape("polygamma", [order.shape, x.shape])
    return _polygamma(
        broadcasted("polygamma", cast(order, dtypes.INT64), shape), broadcasted("polygamma", x, shape)
    )
