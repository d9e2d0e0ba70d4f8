"""The error function, its complement and its inverse."""

from __future__ import annotations

import math

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr, apply, constant, equal, fma, select, unlikely
from tracejit.kernels.math import coefficients, formats
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.exponential import nearest_integer, power_of_two, scale_widely
from tracejit.kernels.math.formats import FLOAT32, FORMATS, LN2, LOG2_E, at_most, bits_of, polynomial
from tracejit.kernels.math.logarithm import log_of_bits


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
    central = fma(w, polynomial(w - 3, coefficients.ERF_INV), math.sqrt(math.pi) / 2)
    tail = polynomial(apply(ops.SQRT, w) - (3.25 if x.dtype == FLOAT32 else 4.25), coefficients.ERF_INV_TAIL)
    tail = select(gap > 0, tail, select(equal(gap, 0), constant(math.inf, x.dtype), math.nan))
    return x * unlikely(gap < math.exp(-6.25), tail, central)
