"""Factorials and ratios of gamma functions, and the gamma function of complex numbers, in 64 bits."""

from __future__ import annotations

import math

import numpy as np

from tracejit.lax.gamma import STIRLING_FROM, digamma, digamma_taylor, even_bernoulli, lgamma
from tracejit.numpy.arguments import static_shape
from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import signbit, where
from tracejit.numpy.operands import ArrayLike, as_float, cast, cast_like, constant
from tracejit.primitives.elementwise import cos, exp, expm1, floor, log, round_even, sign, sin, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.scipy.special.gamma_functions import (
    alternating,
    is_pole,
    positive_betaln,
    real_gamma,
    sign_of_gamma,
    sin_pi,
)
from tracejit.scipy.special.partials import in_float64, with_partials
from tracejit.scipy.special.stirling import (
    LOG_ROOT_TWO_PI,
    digamma_difference,
    lgamma_difference,
    stirling_series,
)
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import COMPLEX, COMPLEX128, default_float
from tracejit.trace.errors import located

_MULTIPLIED = 18
"""Up to this many factors are multiplied out. A longer product of integers is not exact in float64."""
_LAST_FINITE_BERNOULLI = 258
"""Later Bernoulli numbers overflow float64."""
_TAYLOR_RADIUS = 0.5
"""Within this distance of its zeros at 1 and 2, `loggamma` is a Taylor series."""


@composite("complex_loggamma")
def _complex_loggamma(given: Array) -> Array:
    is_lower = signbit(given.imag)
    upper = where(is_lower, given.conj(), given)
    reflected = upper.real < 0
    z = where(reflected, 1 - upper, upper)
    far = z + STIRLING_FROM
    result = (far - 0.5) * log(far) - far + LOG_ROOT_TWO_PI + stirling_series(far)
    for k in range(STIRLING_FROM):  # the logarithm of the product would be on another branch
        result = result - log(z + k)
    near_one = abs(z - 1) < _TAYLOR_RADIUS
    offset = where(near_one, z - 1, z - 2)
    series = offset * polynomial(offset, [c / (k + 1) for k, c in enumerate(digamma_taylor())])
    result = where(abs(offset) < _TAYLOR_RADIUS, series - where(near_one, log(z), 0), result)
    # This logarithm of the sine is continuous above the real axis, which gives the principal branch.
    periodic = log(-expm1(2j * math.pi * (upper - round_even(upper.real))))
    result = where(reflected, 2 * LOG_ROOT_TWO_PI + 1j * math.pi * (upper - 0.5) - periodic - result, result)
    result = where(is_pole(given.real) & (given.imag == 0), complex(math.nan, math.nan), result)
    return where(is_lower, result.conj(), result)


def loggamma(x: ArrayLike) -> Array:
    """The principal branch of the logarithm of the gamma function. A negative real `x` gives NaN."""
    x = as_float("loggamma", x, borrow=True)
    if x.dtype in COMPLEX:
        return cast_like(_complex_loggamma(cast(x, COMPLEX128)), x)
    return where(x < 0, math.nan, lgamma(x))


def gamma(x: ArrayLike) -> Array:
    """The gamma function. It is infinite at a real 0, with the zero's sign, and NaN at its other poles."""
    x = as_float("gamma", x, borrow=True)
    return cast_like(exp(_complex_loggamma(cast(x, COMPLEX128))), x) if x.dtype in COMPLEX else real_gamma(x)


def gammasgn(x: ArrayLike) -> Array:
    """The sign of `gamma`, which `gammaln` leaves out."""

    def signs(x: Array) -> Array:
        at_pole = where(x == 0, where(signbit(x), -1.0, 1.0), math.nan)
        return where(is_pole(x) | (x != x), at_pole, sign_of_gamma(x))

    return in_float64("gammasgn", signs, x)


def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)` as a float, and 0 for a negative `n`."""
    if exact:
        raise located(
            NotImplementedError, "factorial: the result is a float. For exact=True, use math.factorial."
        )
    return in_float64("factorial", lambda n: where(n < 0, 0, real_gamma(n + 1)), n)


def _comb(n: Array, k: Array) -> Array:
    value = exp(-positive_betaln(n - k + 1, k + 1)) / (n + 1)
    is_whole = (n == floor(n)) & (k == floor(k)) & (value < math.inf)
    value = value + stop_gradient(where(is_whole, round_even(value) - value, 0))
    return where((k < 0) | (k > n), 0, value)


def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things, as a float. With `repetition`, they may repeat."""
    repeated = lambda n, k: where((k == 0) & (n == 0), 1, _comb(n + k - 1, k))
    return in_float64("comb", repeated if repetition else _comb, N, k)


def _least(z: Array, m: Array) -> Array:
    """The lesser of `z` and `z + m`. If both are negative, that of their reflections."""
    low, high = where(m < 0, z + m, z), where(m < 0, z, z + m)
    return where(high <= 0, 1 - high, low)


def signed_log_poch(z: Array, m: Array) -> tuple[Array, Array]:
    """`poch` of float64 arrays of one shape, as `factor * exp(logarithm)`."""
    end, least, step = z + m, _least(z, m), abs(m)
    rise = where(step <= 1, lgamma_difference(least, step), lgamma(step) - positive_betaln(least, step))
    sines = where(m == floor(m), alternating(m), where(is_pole(end), math.inf, sin_pi(z) / sin_pi(end)))
    factor = where(least <= 0, sign_of_gamma(z) * sign_of_gamma(end), where(z > 0, 1, sines))
    return factor, where(least <= 0, lgamma(end) - lgamma(z), sign(m) * rise)


def _poch_slope(z: Array, m: Array, y: Array) -> Array:
    least, is_whole = _least(z, m), m == floor(m)
    near = sign(m) * digamma_difference(least, abs(m)) * where(z > 0, 1, -1)
    growth = where((least > 0) & ((z > 0) | is_whole), near, digamma(z + m) - digamma(z))
    # Near a pole of the denominator, `y` is `gamma(z + m) * gamma(1 - z) * sin(pi * z) / pi`.
    size, offset = real_gamma(1 - z) * real_gamma(z + m), z - round_even(z)
    rise = cos(math.pi * offset) + sin(math.pi * offset) / math.pi * (digamma(z + m) - digamma(1 - z))
    return where(is_pole(z) & ~is_pole(z + m), alternating(round_even(z)) * size * rise, y * growth)


@with_partials("poch", _poch_slope, lambda z, m, y: y * digamma(z + m))
def _poch(z: Array, m: Array) -> Array:
    product = constant(1, z)
    for k in range(_MULTIPLIED):
        product = where(abs(m) > k, product * (z + where(m < 0, -1 - k, k)), product)
    factor, logarithm = signed_log_poch(z, m)
    is_short = (m == floor(m)) & (abs(m) <= _MULTIPLIED)
    result = where(z == math.inf, z**m, factor * exp(logarithm))
    result = where(is_short, where(m < 0, 1 / product, product), result)
    return where(is_pole(z + m) & ~is_pole(z), math.inf, result)


def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial, `gamma(z + m) / gamma(z)`, without overflow on the way."""
    return in_float64("poch", _poch, z, m)


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers B(0) to B(n), of which B(1) is -1/2."""
    (n,) = static_shape("bernoulli", (n,))
    numbers = np.zeros(n + 1)
    numbers[:2] = (1, -0.5)[: n + 1]
    exact = even_bernoulli(min(n, _LAST_FINITE_BERNOULLI) // 2)
    numbers[2::2], numbers[4::4] = math.inf, -math.inf
    numbers[2 : 2 * len(exact) + 1 : 2] = [float(b) for b in exact]
    return cast(to_array(numbers, "bernoulli"), default_float())
