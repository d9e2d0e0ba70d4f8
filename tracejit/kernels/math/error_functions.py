"""The error function and its relatives, among them those of the normal distribution."""

from __future__ import annotations

import math

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr, apply, cast, constant, equal, fma, select, unlikely
from tracejit.kernels.math import coefficients, formats
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.exponential import exp, nearest_integer, power_of_two, scale_widely
from tracejit.kernels.math.formats import FLOAT32, FLOAT64, FORMATS, LN2, LOG2_E, at_most, bits_of, polynomial
from tracejit.kernels.math.logarithm import log_of_bits, normalized_bits, short_log2

_DOUBLE = FORMATS[FLOAT64]


@elementary(cost=24)
def erf(x: Expr) -> Expr:
    """1 - 2^(a P(a)) with a = |x|, taken like expm1 so that one formula serves the whole range."""
    a = at_most(abs(x), 4 if x.dtype == FLOAT32 else 6)
    slope = polynomial(a, coefficients.ERF)
    n, holder = nearest_integer(a, slope, FORMATS[x.dtype].bias)
    r = fma(a, slope, -n)
    scale = power_of_two(holder)
    return formats.copysign(fma(scale * r, polynomial(r, coefficients.ERF_EXP2), scale - 1), x)


@elementary(cost=42)
def erfc(x: Expr) -> Expr:
    """exp(correction - a^2) / (1 + 13 a / 8) with a = |x|, where the correction is small and smooth."""
    form = FORMATS[x.dtype]
    a = at_most(abs(x), 10.5 if x.dtype == FLOAT32 else 27.5)
    v = a / (a + 2)
    slope = polynomial(v - 0.5, coefficients.ERFC)
    n, holder = nearest_integer(fma(v, slope, -(a * a)), LOG2_E, 2 * form.bias)
    # The short first word has an exact product with n, so a^2 is never rounded at its full size.
    high, low = form.split(LN2, 2, precision=form.mantissa - 11)
    r = fma(-a, a, n * -high) + fma(v, slope, n * -low)
    exponential = fma(fma(polynomial(r, coefficients.EXPM1), r, 1), r, 1)
    tail = scale_widely(exponential / fma(a, 13 / 8, 1), holder)
    return select(x < 0, 2 - tail, tail)


@elementary(cost=30)
def erf_inv(x: Expr) -> Expr:
    """x times a polynomial in w = -log(1 - x^2), or in sqrt(w) for the outermost thousandth of [-1, 1]."""
    gap = fma(-x, x, 1)
    w = -log_of_bits(bits_of(gap), FORMATS[x.dtype])
    central, tail = _erf_inv_ratios(w)
    tail = select(gap > 0, tail, _at_the_ends(gap))
    return x * unlikely(gap < math.exp(-6.25), tail, central)


def _erf_inv_ratios(w: Expr) -> tuple[Expr, Expr]:
    """erf_inv(x) / x where w = -log(1 - x^2) is below 6.25, and from there to the last x below 1."""
    central = fma(w, polynomial(w - 3, coefficients.ERF_INV), math.sqrt(math.pi) / 2)
    centre = 3.25 if w.dtype == FLOAT32 else 4.25
    return central, polynomial(apply(ops.SQRT, w) - centre, coefficients.ERF_INV_TAIL)


def _at_the_ends(gap: Expr) -> Expr:
    return select(equal(gap, 0), constant(math.inf, gap.dtype), math.nan)


@elementary(cost=100)
def ndtri(given: Expr) -> Expr:
    """sqrt(2) erf_inv(2 p - 1), with 1 - x^2 taken as 4 p (1 - p), which keeps the digits of a small p."""
    p = cast(given, FLOAT64)
    gap = 4 * fma(-p, p, p)
    if given.dtype == FLOAT32:
        central = polynomial(fma(short_log2(gap), -float(LN2), -3), coefficients.SHORT_ERF_INV)
    else:
        central = _erf_inv_ratios(-log_of_bits(bits_of(gap), _DOUBLE))[0]
    w = -log_of_bits(normalized_bits(gap), _DOUBLE)
    root = apply(ops.SQRT, w)
    far = root * polynomial(log_of_bits(bits_of(root), _DOUBLE) - 2.5, coefficients.NDTRI_TAIL)
    tail = select(gap > 0, select(w < 36, _erf_inv_ratios(w)[1] * math.sqrt(8), far), _at_the_ends(gap))
    ratio = unlikely(~(gap >= math.exp(-6.25)), tail, central * math.sqrt(8))
    return cast((p - 0.5) * ratio, given.dtype)


def _positive_erfcx(a: Expr, is_short: bool) -> Expr:
    """erfcx of a float64 that is not negative. A short result is only for rounding to float32."""
    if is_short:
        inverse = 1 / (a + 3)
        return inverse * polynomial(fma(inverse, -3, 0.5), coefficients.SHORT_ERFCX)
    bounded = at_most(a, 2.0**60)
    return polynomial(bounded / (bounded + 3) - 0.5, coefficients.ERFCX) / (a + 3)


def _gaussian(a: Expr, scale: float, is_short: bool) -> Expr:
    """exp(scale a^2) for a float64 that is not negative, and a scale of 1 or -1/2."""
    if is_short:
        square = at_most(a * a, 400)  # exact, since `a` has the digits of a float32
        n, holder = nearest_integer(square, scale * LOG2_E, _DOUBLE.bias)
        r = fma(square, scale * LOG2_E, -n)
        return fma(polynomial(r, coefficients.SHORT_EXP2), r, 1) * power_of_two(holder)
    a = at_most(a, 40)
    square = a * a
    rough = exp(square * scale)
    # The exponential magnifies the square's rounding error, so that is put back.
    return fma(at_most(rough, 2.0**1023), fma(a, a, -square) * scale, rough)


@elementary(cost=40)
def erfcx(given: Expr) -> Expr:
    """exp(x^2) erfc(x): a polynomial in a / (a + 3) over a + 3, with a = |x|, reflected for a negative x."""
    x, is_short = cast(given, FLOAT64), given.dtype == FLOAT32
    positive = _positive_erfcx(abs(x), is_short)
    return cast(unlikely(x < 0, fma(_gaussian(abs(x), 1, is_short), 2, -positive), positive), given.dtype)


@elementary(cost=110)
def log_ndtr(given: Expr) -> Expr:
    """log(m) - x^2 / 2, or for a positive x log1p(-m exp(-x^2 / 2)), where 2 m = erfcx(|x| / sqrt(2))."""
    x, is_short = cast(given, FLOAT64), given.dtype == FLOAT32
    scaled = 0.5 * _positive_erfcx(abs(x) * math.sqrt(0.5), is_short)
    tail = scaled * _gaussian(abs(x), -0.5, is_short)
    argument = select(x > 0, 1 - tail, scaled)
    logarithm = short_log2(argument) * float(LN2) if is_short else log_of_bits(bits_of(argument), _DOUBLE)
    rest = select(x > 0, tail - (1 - argument), 0.5 * x * x)  # the first is what `1 - tail` rounded away
    return cast(-(rest - logarithm), given.dtype)
