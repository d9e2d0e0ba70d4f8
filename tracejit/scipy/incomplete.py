"""The regularized incomplete gamma and beta functions, with derivatives by every argument.

They are float64 primitives: SciPy's when eager, and a loop for each element when compiled. A
derivative by a shape parameter is that of the loop, so no loop stops merely because a term is zero.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tracejit.api.autodiff import jvp
from tracejit.api.jit import jit
from tracejit.lax.control_flow import while_loop
from tracejit.lax.gamma import lgamma
from tracejit.numpy.logic import where
from tracejit.numpy.operands import ArrayLike, cast, cast_like, constant, unified
from tracejit.numpy.real_operands import refuse_complex
from tracejit.primitives.elementwise import add, ceil, erfc, exp, expm1, log, sqrt
from tracejit.primitives.views import all_mapped
from tracejit.scipy.each_element import each_element
from tracejit.scipy.stirling import log1p_remainder, log_beta_kernel, log_gamma_kernel
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64
from tracejit.trace.primitive import Primitive

Function = Callable[..., Array]

_MOST_STEPS = 10**6
"""Enough for the beta function's continued fraction while the smaller parameter is below 1e15."""


@functools.cache
def _temme_coefficients() -> list[float]:
    """The series of `eta / mu` in `eta`, where `eta**2 / 2 = mu - log1p(mu)`."""
    mu = [Fraction(0), Fraction(1)]
    for n in range(2, 26):  # from mu * mu' = eta * (1 + mu)
        mu.append(mu[n - 1] / (n + 1) - sum((mu[j] * mu[n + 1 - j] for j in range(2, n)), Fraction()) / 2)
    inverse = [Fraction(1)]
    for n in range(1, 25):
        inverse.append(-sum((mu[j + 1] * inverse[n - j] for j in range(1, n + 1)), Fraction()))
    return [float(c) for c in inverse]


def _uniform_expansion(a: Array, x: Array, kernel: Array, upper: bool) -> Array:
    """Temme's expansion, for a large `a` and an `x` near it, where the other methods need many steps."""
    relative, inverse = (x - a) / a, 1 / a
    eta = relative * sqrt(2 * log1p_remainder(relative))
    total = later = latest = constant(0, a)
    for n, coefficient in reversed(list(enumerate(_temme_coefficients()[1:]))):
        later, latest = coefficient + (n + 2) * inverse * latest, later
        total = total * eta + later
    sign = 1 if upper else -1
    return 0.5 * erfc(sign * eta * sqrt(0.5 * a)) + sign * kernel * inverse * total


def _incomplete_gamma(a: Array, x: Array, upper: bool) -> Array:
    ordinary = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    invalid = ~((a >= 0) & (x >= 0)) | (a == x)
    edge = where(invalid, math.nan, where((a < x) != upper, 1.0, 0.0))
    a, x = where(ordinary, a, 1), where(ordinary, x, 1)
    central, left = (a > 50) & (x > 0.5 * a) & (x < 1.9 * a), x < a + 1
    small = left & (a < 1)

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # From the last term to the first: an alternating series, a positive one, or Legendre's fraction.
        n, value = carry
        above = where(small, -x * (1 + (a + n) * value), where(left, x * value, n * (a - n)))
        below = where(small, n * (a + n), where(left, a + n, x - a + 2 * n + 1 + value))
        return n - 1, where(left & ~small, 1, 0) + above / below

    steps = where(central, 0, ceil(where(left, where(x < 50, 14 + 9 * sqrt(x), 78), 36 + 90 / x)))
    value = while_loop(lambda carry: carry[0] > 0, step, (steps, constant(0, x)))[1]
    kernel = exp(log_gamma_kernel(a, x))
    # The last term puts back what 1 + a has lost of a tiny a.
    exponent = a * log(x) - lgamma(1 + a) + np.euler_gamma * (a - ((1 + a) - 1))
    if upper:
        series = where(small, -expm1(exponent) - exp(exponent) * a * value, 1 - kernel * value / a)
        result = where(left, series, kernel / (x - a + 1 + value))
    else:
        series = where(small, exp(exponent) * (1 + a * value), kernel * value / a)
        result = where(left, series, 1 - kernel / (x - a + 1 + value))
    result = where(central, _uniform_expansion(a, x, kernel, upper), result)
    return where(ordinary, result, edge)


def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    """The continued fraction of DiDonato and Morris (1992), summed by Steed's method."""
    ordinary = (a > 0) & (b > 0) & (a + b < math.inf) & (x > 0) & (x < 1)
    invalid = ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | ((a == b) & ((a == 0) | (a == math.inf)))
    reached = (x == 1) | ((x > 0) & (a < b))
    edge = where(invalid, math.nan, where(reached, 1.0, 0.0))
    a, b, x = where(ordinary, a, 1), where(ordinary, b, 1), where(ordinary, x, 0.5)
    kernel, shortfall = exp(log_beta_kernel(a, b, x)), a * (1 - x) - b * x
    mirrored = shortfall < 2 * x - 1
    a, b, shortfall = where(mirrored, b, a), where(mirrored, a, b), where(mirrored, -shortfall, shortfall)
    x, y = where(mirrored, 1 - x, x), where(mirrored, x, 1 - x)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        n, total, term, inverse, bound = carry
        share = n * x / (a + (2 * n - 1))
        factor = share * ((a + (n - 1)) / (a + (2 * n - 1))) * ((a + b + (n - 1)) * x)
        below = n + share * (b - n) + (a + n) / (a + (2 * n + 1)) * (shortfall + 1 + n * (1 + y))
        following = 1 / (below + factor * (b - n) * inverse)
        ratio = factor * inverse * following
        term = -term * ratio * (b - n)
        return n + 1, total + term, term, following, bound * abs(ratio) * where(abs(b - n) < 1, 1, abs(b - n))

    def going(carry: tuple[Array, ...]) -> Array:
        return (carry[4] > 1e-17) & (carry[0] < _MOST_STEPS)

    one, first = constant(1, x), (a + 1) / a / (shortfall + 1)
    steps, total, *_ = while_loop(going, step, (one, first, first, first, one))
    tail = where(steps < _MOST_STEPS, kernel * total, math.nan)
    return where(ordinary, where(mirrored, 1 - tail, tail), edge)


def _power_at_zero(exponent: Array, factor: Array) -> Array:
    """`factor * 0 ** exponent`"""
    return where(exponent == 0, factor, where(exponent > 0, 0, math.inf))


def _gamma_density(a: Array, x: Array) -> Array:
    inside = where(x == math.inf, 0, exp(log_gamma_kernel(a, x) - log(x)))
    return where(x == 0, _power_at_zero(a - 1, constant(1, a)), inside)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    inside = exp(log_beta_kernel(a, b, x) - log(x * (1 - x)))
    return where(x == 0, _power_at_zero(a - 1, b), where(x == 1, _power_at_zero(b - 1, a), inside))


def _distribution_function(name: str, scalar: Function, density: Function) -> Primitive[Array]:
    """A primitive of shape parameters and then a point, at which its slope is `density`."""

    def reference(*operands: np.ndarray) -> np.ndarray:
        import scipy.special

        return getattr(scipy.special, name)(*operands)

    def by_parameter(position: int, *operands: Array) -> Array:
        def slope(*given: Array) -> Array:
            varied = lambda value: scalar(*given[:position], value, *given[position + 1 :])
            return jvp(varied, (given[position],), (constant(1, given[position]),))[1]

        return each_element(slope, *operands)

    compiled = jit(by_parameter, static_argnums=0)

    def tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array | None]) -> Array:
        terms = [
            t * (density(*primals) if position == len(primals) - 1 else compiled(position, *primals))
            for position, t in enumerate(tangents)
            if t is not None
        ]
        return functools.reduce(add, terms)

    primitive: Primitive[Array] = Primitive(
        name,
        lambda *types: types[0],
        reference,
        jvp=tangent,
        batch=lambda operands, mapped: primitive(*all_mapped(operands, mapped)),
        lowering=lambda platform, *operands: each_element(scalar, *operands),
    )
    return primitive


_lower = _distribution_function("gammainc", lambda a, x: _incomplete_gamma(a, x, False), _gamma_density)
_upper = _distribution_function(
    "gammaincc", lambda a, x: _incomplete_gamma(a, x, True), lambda a, x: -_gamma_density(a, x)
)
_beta = _distribution_function("betainc", _incomplete_beta, _beta_density)


def _in_float64(primitive: Primitive[Array], *given: Any) -> Array:
    refuse_complex(primitive.name, *given)
    operands = unified(primitive.name, *given, floating=True, borrow=True)
    return cast_like(primitive(*[cast(x, FLOAT64) for x in operands]), operands[0])


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularized lower incomplete gamma function: the distribution function of a gamma variable."""
    return _in_float64(_lower, a, x)


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - gammainc(a, x)`, accurate where that is small."""
    return _in_float64(_upper, a, x)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularized incomplete beta function. Unlike JAX's, it has derivatives by `a` and `b` too."""
    return _in_float64(_beta, a, b, x)
