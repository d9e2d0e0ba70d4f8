"""The hypergeometric functions 1F1 and 2F1 of real arguments, in float64.

Each is a power series. Where that cancels or converges slowly, it is summed at a smaller argument, and
continued from there by Taylor steps of its differential equation (Pearson, Olver and Porter, 2017). Both
methods estimate their own error, and if neither keeps half of float64's digits the result is NaN.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.api.jit.decorator import jit
from tracejit.control_flow import fori_loop, while_loop
from tracejit.control_flow.loops import each_element
from tracejit.numpy.elementwise.arithmetic import maximum, minimum
from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.operands import ArrayLike, constant
from tracejit.primitives.elementwise import exp, log, sqrt, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.scipy.special.factorials import signed_log_poch
from tracejit.scipy.special.gamma_functions import is_pole, sign_of_gamma
from tracejit.scipy.special.partials import Function, chain_rule, in_float64, mul_no_nan, partial_derivative
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library

Carry = tuple[Array, ...]

_CONVERGED = 1e-18
"""A relative term below this no longer changes a float64 sum."""
_MOST_STEPS = 10**6
"""A loop gives up after this many, which only parameters in the thousands can need."""
_BENIGN, _HOPELESS = 100, 1e8
"""How far rounding errors may be magnified before another method is tried, and in a result."""
_SERIES_UP_TO = 0.9
"""The series of 2F1 converges too slowly beyond this."""
_TERMS = 30
"""Of a Taylor step, which goes a quarter of the way to a singular point, and of the asymptotic series."""
_LARGE = 2.0**300
"""A sum that passes this is divided by it."""


@dataclasses.dataclass(frozen=True)
class _Equation:
    """That of 2F1(a, b; c), or of 1F1(a; c) if `b` is None. `w` is `1 - z`, with its own digits."""

    a: Array
    b: Array | None
    c: Array

    def factors(self, k: Array | int) -> list[Array]:
        """Those of the numerator of the ratio of term k + 1 of the series to term k."""
        return [x + k for x in (self.a, self.b) if x is not None]

    def numerator(self, k: Array | int) -> Array:
        return math.prod(self.factors(k))  # type: ignore[return-value]

    def coefficients(self, z: Array, w: Array) -> tuple[Array, Array, Array | int]:
        """`p`, `q` and the slope of `p`, where `p * y'' + q * y' = numerator(0) * y`."""
        if self.b is None:
            return z, self.c - z, 1
        return z * w, self.c - (self.a + self.b + 1) * z, w - z

    def clearance(self, z: Array, w: Array) -> Array:
        """The distance to the nearest singular point."""
        return z if self.b is None else minimum(z, w)

    def rate(self, z: Array, w: Array) -> Array:
        """A bound on how fast any solution grows or oscillates."""
        p, q, _ = self.coefficients(z, w)
        return stop_gradient(abs(q / p) + sqrt(abs(self.numerator(0))) / sqrt(p) + 1 / self.clearance(z, w))


class _Estimate(NamedTuple):
    """A solution, in units of `exp(scale)`."""

    value: Array
    slope: Array
    """The derivative, times the argument."""
    scale: Array
    loss: Array
    """By how much rounding errors were magnified, relative to the value."""


def _series(equation: _Equation, z: Array, exact: bool) -> _Estimate:
    """Unless `exact`, a polynomial is summed on as if it did not end, since its derivatives do not."""
    # The terms can grow again until the denominator has passed its pole.
    least = where(z == 0, 0, -equation.c)

    def add_term(carry: Carry) -> Carry:
        k, term, bound, _, total, slope, size, scale = carry
        share, numerator = z / ((equation.c + k) * (k + 1)), equation.numerator(k)
        term = where((numerator == 0) & (equation.c + k == 0), 0, term * numerator * share)
        ratio = stop_gradient(abs(share) * math.prod([maximum(abs(x), 1) for x in equation.factors(k)]))
        bound = where(is_over(numerator), 0, maximum(bound * ratio, _LARGE**-3))
        unit = where(size > _LARGE, constant(1 / _LARGE, z), 1)
        sums = total + term, slope + (k + 1) * term, size + abs(term)
        return k + 1, term * unit, bound * unit, ratio, *[x * unit for x in sums], scale - log(unit)

    def is_over(numerator: Array) -> Array:
        return (numerator == 0) & (
            exact | is_pole(equation.c) | (abs(z) > _SERIES_UP_TO) & (equation.b is not None)
        )

    def unfinished(carry: Carry) -> Array:
        k, _, bound, ratio, _, _, size, _ = carry
        is_live = (bound * k > _CONVERGED * size) | (ratio >= 1) | (k <= least)
        return is_live & (bound > 0) & (k < _MOST_STEPS) & (size < math.inf)

    zero, one = constant(0, z), constant(1, z)
    k, *_, total, slope, size, scale = while_loop(
        unfinished, add_term, (zero, one, one, one, one, zero, one, zero)
    )
    loss = size / (abs(total) + abs(slope) / (k + 1))
    return _Estimate(
        total, slope, scale, stop_gradient(where((k < _MOST_STEPS) & (loss == loss), loss, math.inf))
    )


def _continued(equation: _Equation, start: Array, known: _Estimate, end: Array, end_w: Array) -> _Estimate:
    """The solution at `end`, from that at a positive `start` below it."""

    def remaining(z: Array, w: Array) -> Array:
        return end - z if equation.b is None else where(z < 0.5, end - z, w - end_w)

    def log_area(y: Array, slope: Array, z: Array, w: Array) -> Array:
        """Another solution grows, relative to this one, as their Wronskian does relative to this area."""
        rate = equation.rate(z, w)
        return 2 * log(abs(y) + abs(slope) / rate) + log(rate)

    def step(carry: Carry) -> Carry:
        count, z, w, y, slope, scale, loss, worst = carry
        h = minimum(remaining(z, w), minimum(0.25 * equation.clearance(z, w), 2 / equation.rate(z, w)))
        p, q, bend = equation.coefficients(z, w)

        def add_term(k: Array, sums: Carry) -> Carry:
            before, last, total, rise = sums
            term = (
                (equation.numerator(k) * h * before - (k + 1) * (bend * k + q) * last)
                * (h / p)
                / ((k + 1) * (k + 2))
            )
            return last, term, total + term, rise + (k + 2) * term

        *_, total, rise = fori_loop(0, _TERMS, add_term, (y, slope * h, y + slope * h, slope * h))
        p, q, _ = equation.coefficients(z + 0.5 * h, w - 0.5 * h)
        growth = log_area(y, slope, z, w) - log_area(total, rise / h, z + h, w - h) - h * q / p
        loss, size = stop_gradient(loss * exp(growth) + 1), stop_gradient(abs(total) + abs(rise))
        unit = where(size > _LARGE, 1 / _LARGE, where(size < 1 / _LARGE, _LARGE, constant(1, z)))
        return (
            count + 1,
            z + h,
            w - h,
            total * unit,
            rise * unit / h,
            scale - log(unit),
            loss,
            maximum(loss, worst),
        )

    def unfinished(carry: Carry) -> Array:
        count, z, w, *_, worst = carry
        return (remaining(z, w) > 0) & (count < _MOST_STEPS) & (worst < _HOPELESS)

    first = (
        constant(0, end),
        start,
        1 - start,
        known.value,
        known.slope / start,
        known.scale,
        known.loss,
        known.loss,
    )
    count, _, _, y, slope, scale, _, worst = while_loop(unfinished, step, first)
    return _Estimate(y, slope * end, scale, where(count < _MOST_STEPS, worst, math.inf))


def _solution(equation: _Equation, z: Array, w: Array, exact: bool) -> _Estimate:
    """The better of the series and its continuation."""
    is_polynomial = functools.reduce(lambda x, y: x | y, map(is_pole, equation.factors(0)))
    near = z if equation.b is None else where(z > _SERIES_UP_TO, _SERIES_UP_TO, z)
    start = where(is_polynomial & (exact | is_pole(equation.c) | (w < 0)), z, near)
    direct = _series(equation, start, exact)
    can_step = (z > 0) & ~is_pole(equation.c) & ((w > 0) | (equation.b is None))

    def halve(carry: tuple[Array, _Estimate]) -> tuple[Array, _Estimate]:
        return 0.5 * carry[0], _series(equation, 0.5 * carry[0], exact)

    cancels = lambda carry: can_step & (carry[1].loss > _BENIGN) & (carry[0] > 1 / _LARGE)
    nearer, known = while_loop(cancels, halve, (start, direct))
    stepped = _continued(equation, nearer, known, z, w)
    is_direct = (start == z) & ~(stepped.loss < direct.loss)
    return _either(is_direct, direct, stepped)


def _either(condition: Array, first: _Estimate, second: _Estimate) -> _Estimate:
    return _Estimate(*[where(condition, *pair) for pair in zip(first, second)])


def _unscaled(value: Array, scale: Array) -> Array:
    third = exp(scale / 3)
    return where(value == 0, value * exp(minimum(scale, 700)), value * third * third * third)


def _reaches_pole(c: Array, *numerators: Array) -> Array:
    """Whether the series divides by zero before it ends."""
    return functools.reduce(lambda found, a: found & ~(is_pole(a) & (a >= c)), numerators, is_pole(c))


def _one_hyp1f1(given: Array, b: Array, x: Array, exact: bool) -> Array:
    # Kummer's transformation makes the argument positive.
    is_mirrored = (x < 0) & ~is_pole(b)
    a, z = where(is_mirrored, b - given, given), where(is_mirrored, -x, x)
    rest = where(is_mirrored, given, b - given)
    is_far = (z > 1000 + 8 * (abs(rest) + 1) * (abs(1 - a) + 1)) & ~is_pole(a)
    is_regular = isfinite(a + b + x) & ~_reaches_pole(b, a)
    near = where(is_regular & ~is_far, z, 0)
    value, _, scale, loss = _solution(_Equation(a, None, b), near, 1 - near, exact)
    level = lambda k, total: 1 + total * (rest + (_TERMS - 1 - k)) * (_TERMS - k - a) / ((_TERMS - k) * z)
    factor, logarithm = signed_log_poch(b, -rest)
    far = fori_loop(0, _TERMS, level, constant(1, z)) / factor
    far_scale = where(is_mirrored, 0, z) - where(rest == 0, 0, rest * log(z)) - logarithm
    far_scale = where(x == math.inf, x, far_scale)
    result = _unscaled(where(is_far, far, value), where(is_far, far_scale, scale - where(is_mirrored, z, 0)))
    return where(
        _reaches_pole(b, a), math.inf, where((is_regular & (loss < _HOPELESS)) | is_far, result, math.nan)
    )


def _at_one(a: Array, b: Array, c: Array) -> Array:
    """Gauss's formula. It holds for any polynomial, and otherwise only if the series converges."""
    swaps = is_pole(b) & ~(is_pole(a) & (a > b))
    a, b = where(swaps, b, a), where(swaps, a, b)
    (top, rise), (bottom, fall) = signed_log_poch(c - b, -a), signed_log_poch(c, -a)
    infinity = sign_of_gamma(c) * sign_of_gamma(a) * sign_of_gamma(b) * math.inf
    return where(is_pole(a) | (c - a - b > 0), top / bottom * exp(rise - fall), infinity)


def _transformed(form: Array, a: Array, b: Array, c: Array, x: Array, exact: bool) -> _Estimate:
    """2F1 by one of four series, which cancel in different places. The `form` is from 0 to 3.

    Pfaff's transformation takes a negative `x` to between 0 and 1, but for forms 2 and 3. Odd forms apply
    Euler's.
    """
    is_pfaff, is_euler = (x < 0) & (form < 2) & ~is_pole(c), (form % 2 == 1) & ~is_pole(c) & (x < 1)
    z, w = where(is_pfaff, x / (x - 1), x), where(is_pfaff, 1 / (1 - x), 1 - x)
    power = where(is_pfaff, where(is_euler, b, a), where(is_euler, c - a - b, 0))
    a, b = where(is_euler, c - a, a), where(is_euler != is_pfaff, c - b, b)
    converges = (z >= -_SERIES_UP_TO) | ((is_pole(a) | is_pole(b)) & (exact | is_pole(c)))
    found = _solution(_Equation(a, b, c), where(converges, z, 0), where(converges, w, 1), exact)
    scale = found.scale + where(is_pfaff | is_euler, power * log(w), 0)
    return found._replace(scale=scale, loss=where(converges, found.loss, math.inf))


def _one_hyp2f1(a: Array, b: Array, c: Array, x: Array, exact: bool) -> Array:
    diverges = _reaches_pole(c, a, b) | ((x > 1) & ~is_pole(a) & ~is_pole(b))
    is_regular = isfinite(a + b + c + x) & ~diverges & (x != 1)

    def attempt(carry: tuple[Array, _Estimate]) -> tuple[Array, _Estimate]:
        form, best = carry
        found = _transformed(form, a, b, c, x, exact)
        return form + 1, _either(found.loss < best.loss, found, best)

    unsettled = lambda carry: is_regular & (carry[0] < where(x < 0, 4, 2)) & (carry[1].loss > _BENIGN)
    nothing = _Estimate(*[constant(value, x) for value in (math.nan, 0, 0, _HOPELESS)])
    best = while_loop(unsettled, attempt, (constant(0, x), nothing))[1]
    return where(diverges, math.inf, where(x == 1, _at_one(a, b, c), _unscaled(best.value, best.scale)))


def _differentiated(scalar: Function, by: tuple[int, ...], *operands: Array) -> Array:
    function: Function = functools.partial(scalar, exact=not by)
    for position in by:
        function = partial_derivative(function, position)
    return each_element(function, *operands)


_compiled = jit(as_library(_differentiated), static_argnums=(0, 1))


def _tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], scalar: Function, by: tuple[int, ...]
) -> Array:
    def raised(*operands: Array) -> Array:
        """The derivative by the argument."""
        *parameters, x = operands
        factor = math.prod(parameters[:-1]) / parameters[-1]
        return mul_no_nan(factor, _hypergeometric(*[p + 1 for p in parameters], x, scalar=scalar, by=()))

    def slope(position: int) -> Array:
        if position < len(primals) - 1:
            return _hypergeometric(*primals, scalar=scalar, by=tuple(sorted((*by, position))))
        return functools.reduce(partial_derivative, by, raised)(*primals)

    return chain_rule(tangents, slope)


@composite("hypergeometric", _tangent)
def _hypergeometric(*operands: Array, scalar: Function, by: tuple[int, ...]) -> Array:
    """Differentiated by the parameters in `by`. Forward mode spares reversing the loops."""
    return _compiled(scalar, by, *operands)


def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Kummer's confluent hypergeometric function: the sum of `poch(a, k) / poch(b, k) * x**k / k!`."""
    return in_float64("hyp1f1", functools.partial(_hypergeometric, scalar=_one_hyp1f1, by=()), a, b, x)


def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Gauss's hypergeometric function. Above 1 it is infinite, as in SciPy, unless it is a polynomial."""
    return in_float64("hyp2f1", functools.partial(_hypergeometric, scalar=_one_hyp2f1, by=()), a, b, c, x)
