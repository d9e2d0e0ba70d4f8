"""The exponential, sine and cosine integrals, and the dilogarithm. They are computed in float64."""

from __future__ import annotations

import math

import numpy as np

from tracejit.api.jit.decorator import jit
from tracejit.control_flow import while_loop
from tracejit.control_flow.loops import each_element
from tracejit.lax.gamma import digamma, even_bernoulli
from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, constant
from tracejit.primitives.elementwise import ceil, cos, exp, floor, log, log1p, sign, sin
from tracejit.scipy.special.partials import in_float64, with_partials
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library

_EI_ROOT = (0.3725074107813666, 1.3140183414386028e-17)
"""The zero of `expi`, as the sum of two floats."""
_EI_ASYMPTOTIC, _EI_OVERFLOWS = 44, 720
"""From the first on, the least term of the asymptotic series of `expi` is below float64's precision."""
_EXPN_TERMS = 20
"""The terms of the series of `expn` that matter up to 1."""
_SICI_FRACTION_FROM, _SICI_TERMS = 3, 16
"""Where the series of `sici` begin to cancel, and how many of their terms matter below that."""


def _fraction_depth(x: Array) -> Array:
    """How many levels the continued fraction of `expn` needs at `x`. At `1j * x` it needs twice as many."""
    return ceil(12 + 100 / x)


def _one_expn(n: Array, x: Array) -> Array:
    def level(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        k, rest = carry
        return k - 1, k * (n - 1 + k) / (x + n + 2 * k - rest)

    start = where(x > 1, _fraction_depth(x), 0), constant(0, x)
    fraction = exp(-x) / (x + n - while_loop(lambda carry: carry[0] > 0, level, start)[1])
    series, logarithm = constant(0, x), digamma(n) - log(x)
    for k in reversed(range(_EXPN_TERMS)):
        series = where(n - 1 == k, logarithm, 1 / (n - 1 - k)) - x / (k + 1) * series
    result = where(n == 0, exp(-x) / x, where(x > 1, fraction, series))
    result = where(x == 0, where(n > 1, 1 / (n - 1), math.inf), result)
    return where((n >= 0) & (n == floor(n)) & (x >= 0), result, math.nan)


@with_partials("expn", None, lambda n, x, y: -where(n == 0, y + y / x, _expn(abs(n - 1), x)))
@jit
@as_library
def _expn(n: Array, x: Array) -> Array:
    return each_element(_one_expn, n, x)


def expn(n: ArrayLike, x: ArrayLike) -> Array:
    """The integral of `exp(-x * t) / t ** n` over t from 1, for `x >= 0` and a whole `n >= 0`."""
    return in_float64("expn", _expn, n, x)


def exp1(x: ArrayLike) -> Array:
    """`expn(1, x)`: the integral of `exp(-t) / t` over t from `x`."""
    return in_float64("exp1", _expn, 1, x)


def _one_expi(x: Array) -> Array:
    # The series of `expi(x) - expi(root)` has the factor `x - root` and positive terms, so nothing cancels.
    root, is_far = _EI_ROOT[0], x > _EI_ASYMPTOTIC

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        k, total, term, power = carry
        power = power * root / (k + 1)
        following = where(is_far, term * k / x, term * x / (k + 1) + power)
        return k + 1, total + where(is_far, term, term / k), following, power

    one, count = constant(1, x), where(is_far, _EI_ASYMPTOTIC, where(x > 0, 20 + 2.5 * x, 0))
    total = while_loop(lambda carry: carry[0] < count, step, (one, constant(0, x), one, one))[1]
    offset, half = (x - root) - _EI_ROOT[1], exp(0.5 * x)
    near = where(x < 0.5 * root, log(x) - math.log(root), log1p(offset / root)) + offset * total
    positive = where(x > _EI_OVERFLOWS, math.inf, where(is_far, half * (total / x) * half, near))
    return where(x < 0, -_one_expn(one, where(x < 0, -x, 1)), positive)


@with_partials("expi_slope", lambda x, y: y * where(abs(x) < 2, (x - 1) / x, 1 - 1 / x))
def _expi_slope(x: Array) -> Array:
    return where(x == math.inf, x, exp(0.5 * x) / x * exp(0.5 * x))


@with_partials("expi", lambda x, y: _expi_slope(x))
@jit
@as_library
def _expi(x: Array) -> Array:
    return each_element(_one_expi, x)


def expi(x: ArrayLike) -> Array:
    """The exponential integral Ei: the principal value of that of `exp(t) / t` over t up to `x`."""
    return in_float64("expi", _expi, x)


def _one_sici(given: Array) -> tuple[Array, Array]:
    x = abs(given)

    def level(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        k, real, imaginary = carry
        real, imaginary = 1 + 2 * k - real, x - imaginary
        factor = k * k / (real * real + imaginary * imaginary)
        return k - 1, factor * real, -factor * imaginary

    # The continued fraction of `exp1(1j * x)`, in pairs of reals.
    zero, is_far = constant(0, x), x > _SICI_FRACTION_FROM
    start = where(is_far & (x < math.inf), 2 * _fraction_depth(x), 0), zero, zero
    _, real, imaginary = while_loop(lambda carry: carry[0] > 0, level, start)
    ratio = (1 - real) / (x - imaginary)
    size = 1 / ((x - imaginary) * (1 + ratio * ratio))
    sine, cosine = (where(x == math.inf, 0, wave(x)) for wave in (sin, cos))
    odd = [(-1) ** k / ((2 * k + 1) * math.factorial(2 * k + 1)) for k in range(_SICI_TERMS)]
    even = [np.euler_gamma] + [(-1) ** k / (2 * k * math.factorial(2 * k)) for k in range(1, _SICI_TERMS)]
    return (
        where(
            is_far,
            sign(given) * (math.pi / 2 - size * (cosine + ratio * sine)),
            given * polynomial(x * x, odd),
        ),
        where(is_far, size * (sine - ratio * cosine), log(x) + polynomial(x * x, even)),
    )


def _sine_over(x: Array) -> Array:
    series = polynomial(x * x, [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)])
    return where(abs(x) < 1, series, where(abs(x) == math.inf, 0, sin(x) / x))


@with_partials("sine_integral", lambda x, y: _sine_over(x))
@jit
@as_library
def _sine_integral(x: Array) -> Array:
    return each_element(lambda x: _one_sici(x)[0], x)


@with_partials("cosine_integral", lambda x, y: where(abs(x) == math.inf, 0, cos(x) / x))
@jit
@as_library
def _cosine_integral(x: Array) -> Array:
    return each_element(lambda x: _one_sici(x)[1], x)


def sici(x: ArrayLike) -> tuple[Array, Array]:
    """The integral of `sin(t) / t` from 0 to `x`, and that of `cos(t) / t` from infinity to `abs(x)`."""
    return in_float64("sici", _sine_integral, x), in_float64("sici", _cosine_integral, x)


def _dilogarithm(u: Array) -> Array:
    """The dilogarithm of `1 - exp(-u)`, for `abs(u)` up to `log(2)`."""
    coefficients = [float(b / math.factorial(2 * k + 1)) for k, b in enumerate(even_bernoulli(), 1)]
    return u * (1 + u * (u * polynomial(u * u, coefficients) - 0.25))


def _spence_slope(x: Array, y: Array) -> Array:
    near = -polynomial(1 - x, [1 / k for k in range(1, 20)])
    return where(abs(1 - x) < 0.1, near, where(x == math.inf, 0, log(x) / (1 - x)))


@with_partials("spence", _spence_slope)
def _spence(x: Array) -> Array:
    logarithm, is_near = log(x), (x >= 0.5) & (x <= 2)
    rest = log1p(-where(x > 2, 1 / x, x))
    series = _dilogarithm(-where(is_near, logarithm, rest))
    reflected = math.pi**2 / 6 - series - where(rest == 0, 0, rest * -abs(logarithm))
    return where(is_near, series, where(x > 2, -0.5 * logarithm * logarithm - reflected, reflected))


def spence(x: ArrayLike) -> Array:
    """The dilogarithm of `1 - x`: the integral of `log(t) / (1 - t)` from 1 to `x`. It is NaN below 0."""
    return in_float64("spence", _spence, x)
