"""The gamma, beta, polygamma and zeta functions. They are computed in float64 and rounded once."""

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
    constant,
    refuse_complex,
    unified,
)
from tracejit.primitives.elementwise import ceil, exp, floor, log, log1p, round_even, sin, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.scipy.special.partials import in_float64, partial_derivative, with_partials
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
_ZETA_REFLECTS, _ZETA_SATURATES = -0.125, 1000
"""Below the first, the sum for Riemann's function cancels. Beyond the second, it is 1 and flat."""
_GAMMA_SATURATES = 200
"""Beyond this `gamma` is infinite in float64, and its reflection is 0."""


def is_pole(x: Array) -> Array:
    return (x <= 0) & (x == floor(x))


def alternating(n: Array) -> Array:
    """`(-1) ** n` for whole floats."""
    return where(floor(0.5 * n) == 0.5 * n, 1.0, -1.0)


@with_derivative("gamma", lambda x, y: y * digamma(x))
def real_gamma(given: Array) -> Array:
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
    mirrored = -math.pi * alternating(whole) / (x * sin(math.pi * rest) * factor) / root
    return cast_like(where(reflected, where(rest == 0, math.nan, mirrored), factor * root), given)


def sign_of_gamma(x: Array) -> Array:
    return where((x > 0) | is_pole(x), 1, alternating(floor(x)))


def _ordered(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The smaller and the larger argument, and the sign of `beta`. Poles that cancel are reflected away."""
    a, b = cast(a, FLOAT64), cast(b, FLOAT64)
    low, high = where(a < b, a, b), where(a < b, b, a)
    cancels = is_pole(low) & (high > 0) & (high == floor(high)) & (low + high <= 0)
    sign = sign_of_gamma(low) * sign_of_gamma(high) * sign_of_gamma(low + high)
    sign = where(cancels, alternating(high), where(is_pole(low) | is_pole(high), 1, sign))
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
    return where((is_pole(low) | is_pole(high)) & (total == total), math.inf, result)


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


def _zeta_and_unit(s: Array, x: Array) -> tuple[Array, Array]:
    """`_scaled_zeta` in units of its largest term, which may underflow. A negative `x` needs a whole `s`."""
    # For a negative x, the terms below zero are the difference of two sums of positive ones.
    starts = where(x < 0, x - floor(x), x), where(x < 0, ceil(x) - x, 1), where(x < 0, 1 - x, 1)
    unit = stop_gradient(where((x < 0) & (starts[1] < starts[0]), starts[1], starts[0]))
    above, below, beyond = (_scaled_zeta(s, start, unit) for start in starts)
    sign = alternating(s)
    return where(x < 0, (above + sign * below) - sign * beyond, above), unit


def _hurwitz_sum(s: Array, q: Array) -> Array:
    scaled, unit = _zeta_and_unit(s, q)
    root = unit ** (-0.5 * s)
    return root * scaled * root


@with_partials(
    "zeta_slope",
    lambda s, q, y: partial_derivative(partial_derivative(_hurwitz_sum, 0), 0)(s, q),
    lambda s, q, y: -_hurwitz(s + 1, q) - s * _zeta_slope(s + 1, q),
)
def _zeta_slope(s: Array, q: Array) -> Array:
    """The derivative by `s`."""
    return where(q < 0, math.nan, partial_derivative(_hurwitz_sum, 0)(s, q))


@with_partials("zeta", lambda s, q, y: _zeta_slope(s, q), lambda s, q, y: -s * _hurwitz(s + 1, q))
def _hurwitz(s: Array, q: Array) -> Array:
    limit = where(q == 1, 1, where(q > 1, 0, where(q > 0, math.inf, math.nan)))
    result = where((s == math.inf) | (q == math.inf), limit, _hurwitz_sum(s, q))
    result = where(is_pole(q) | (s == 1), math.inf, where((q < 0) & (s != floor(s)), math.nan, result))
    return where((s >= 1) & (q == q), result, math.nan)


def sin_pi(x: Array) -> Array:
    """`sin(pi * x)`, accurate near its zeros."""
    whole = round_even(x)
    return alternating(whole) * sin(math.pi * (x - whole))


@composite("riemann_zeta")
def _riemann(s: Array) -> Array:
    reflected, one = s < _ZETA_REFLECTS, constant(1, s)
    t = where(reflected, 1 - s, s)
    series = _scaled_zeta(where(t > _ZETA_SATURATES, _ZETA_SATURATES, t), one, one)
    sine, root = sin_pi(0.5 * s), exp(0.5 * (lgamma(t) - t * math.log(2 * math.pi)))
    mirrored = where((sine == 0) & (root == math.inf), 0, 2 * sine * root * series * root)
    return where(reflected, mirrored, series)


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """Hurwitz's zeta function: the sum of `(q + k) ** -x` over k from 0, which is NaN for `x` below 1.

    Without `q` it is Riemann's, for any real `x`.
    """
    if q is None:
        x = as_real("zeta", x, borrow=True)
        return cast_like(_riemann(cast(x, FLOAT64)), x)
    return in_float64("zeta", _hurwitz, x, q)


@composite(
    "polygamma", lambda primals, result, tangents: tangents[1] * _polygamma(primals[0] + 1, primals[1])
)
def _polygamma(n: Array, given: Array) -> Array:
    x, s = cast(given, FLOAT64), cast(n, FLOAT64) + 1
    sign, (zeta, unit) = alternating(s), _zeta_and_unit(s, x)
    factorial, root = real_gamma(s), unit ** (-0.5 * s)
    by_logarithms = exp(lgamma(s) - s * log(unit) + log(abs(zeta)))
    size = where(factorial < math.inf, (factorial * root) * (abs(zeta) * root), by_logarithms)
    size = where(is_pole(x), math.inf, where(x == math.inf, 0, where(zeta < 0, -size, size)))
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
