"""Powers and roots of floats."""

from __future__ import annotations

import math
from fractions import Fraction

from tracejit.kernels.ir import expression, ops
from tracejit.kernels.ir.expression import Expr, apply, bitcast, cast, equal, fma, select, unequal, unlikely
from tracejit.kernels.math import coefficients, formats
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.exponential import clamp_exponent, nearest_integer, power_of_two, scale_widely
from tracejit.kernels.math.formats import FLOAT32, FLOAT64, FORMATS, INT32, LN2, LOG2_E, bits_of, polynomial
from tracejit.kernels.math.logarithm import (
    is_not_positive_normal,
    normalized_bits,
    short_log2,
    split_exponent,
)

_DOUBLE = FORMATS[FLOAT64]


def power(x: Expr, y: Expr) -> Expr:
    """x^y with C's special cases. A result that the dtype can hold is exact."""
    size = abs(x)
    magnitude = _single_power(size, y) if x.dtype == FLOAT32 else _double_power(size, y)
    unusual = is_not_positive_normal(x) | ~(abs(y) < math.inf)
    return unlikely(unusual, _special_power(x, y, magnitude), magnitude)


def _special_power(x: Expr, y: Expr, magnitude: Expr) -> Expr:
    size, whole, half = abs(x), equal(apply(ops.TRUNC, y), y), y * 0.5
    extreme = select((size < 1) ^ (y < 0), 0, expression.constant(math.inf, x.dtype))
    finite = (size > 0) & (size < math.inf)
    result = select(finite, select(equal(size, 1), 1, magnitude), extreme)
    result = select(formats.has_sign_bit(x) & whole & unequal(apply(ops.TRUNC, half), half), -result, result)
    result = select(unequal(x, x) | unequal(y, y) | (finite & (x < 0) & ~whole), math.nan, result)
    return select(equal(x, 1) | equal(y, 0), 1, result)


def _single_power(x: Expr, y: Expr) -> Expr:
    """Short polynomials in float64, which has both the extra bits and the extra range."""
    exponent = cast(y, FLOAT64) * short_log2(cast(x, FLOAT64))
    exponent = formats.at_least(formats.at_most(exponent, 256), -256)
    rounder = _DOUBLE.rounder + _DOUBLE.bias
    holder = exponent + rounder
    r = exponent - (holder - rounder)
    return cast(fma(polynomial(r, coefficients.SHORT_EXP2), r, 1) * power_of_two(holder), FLOAT32)


def _double_power(x: Expr, y: Expr) -> Expr:
    logarithm, logarithm_low = _long_logarithm(x)
    product = y * logarithm
    product_low = fma(y, logarithm_low, fma(y, logarithm, -product))
    clamped = clamp_exponent(product, float(LN2))
    n, holder = nearest_integer(clamped, LOG2_E, 2 * _DOUBLE.bias)
    high, low = _DOUBLE.split(LN2, 2)
    r_high = fma(n, -high, clamped)
    r_low = fma(n, -low, select(equal(clamped, product), product_low, 0))
    r = r_high + r_low
    return scale_widely(1 + (r_high + fma(r * r, polynomial(r, coefficients.EXPM1), r_low)), holder)


def _long_logarithm(x: Expr) -> tuple[Expr, Expr]:
    """log(x) to about 64 bits, as a sum of two floats.

    With s = 2 (m - 1) / (m + 1), log(m) = s + s^3 / 12 + ...; those two terms carry their rounding errors.
    """
    bits = unlikely(x < 2.0 ** (1 - _DOUBLE.bias), normalized_bits(x), bits_of(x))
    m, k, _ = split_exponent(bits, _DOUBLE)
    f = m - 1
    inverse = 2 / (m + 1)
    s = f * inverse
    s_low = fma(s, f * -0.5, f - s) * inverse
    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))
    twelfth, twelfth_low = _DOUBLE.split(Fraction(1, 12), 2)
    head = fma(cube, twelfth, s)
    tail = fma(cube_low, twelfth, fma(cube, twelfth, s - head))
    tail = fma(s_low, fma(fma(square, 1 / 16, 1 / 4), square, 1), tail)
    tail = fma(cube, fma(square, polynomial(square, coefficients.POW_LOG), twelfth_low), tail)
    # 42 bits of log(2) make an exact product with any k.
    high, low = _DOUBLE.split(LN2, 2, precision=42)
    total = fma(k, high, head)
    tail = fma(k, low, tail) + (fma(k, high, -total) + head)
    rounded = total + tail
    return rounded, (total - rounded) + tail


def _corrected_rsqrt(x: Expr, guess: Expr, terms: int) -> Expr:
    """With this many terms of the series for (1 - error) ** -0.5."""
    error = fma(-(x * guess), guess, 1)
    last, *others = (1 / 2, 3 / 8, 5 / 16, 35 / 128)[:terms][::-1]
    series = expression.constant(last, x.dtype)
    for coefficient in others:
        series = fma(series, error, coefficient)
    return fma(guess * error, series, guess)


@elementary(cost=10)
def rsqrt(x: Expr) -> Expr:
    """1 / sqrt(x), from a guess and two corrections, for machines whose dividers are slow."""
    form = FORMATS[x.dtype]
    bits = bitcast(x, form.unsigned)
    # Halving the bits halves the logarithm. The offset spreads the guess's error evenly, to 3.5%.
    guess = bitcast(round(1.5 * (form.bias - 0.045) * 2**form.mantissa) - (bits >> 1), x.dtype)
    root = _corrected_rsqrt(x, _corrected_rsqrt(x, guess, 3), 1 if form.width == 32 else 3)
    least = 1 << form.mantissa
    return unlikely(bits - least >= form.exponent_mask - least, rsqrt_by_division(x), root)


def rsqrt_by_division(x: Expr) -> Expr:
    return 1 / apply(ops.SQRT, x)


def rsqrt_from_estimate(x: Expr) -> Expr:
    """From AVX-512's 14 bits. They are exact at zero and infinity, where the correction is NaN."""
    guess = apply(ops.RSQRT14, x)
    root = _corrected_rsqrt(x, guess, 1 if x.dtype == FLOAT32 else 4)
    # This product is NaN where the root is, and is known sooner, so its test can mask the last instruction.
    product = x * guess
    return select(apply(ops.EQ, product, product), root, guess)


@elementary(cost=28)
def cbrt(x: Expr) -> Expr:
    """The cube root, from an iteration for its inverse, which needs no division. Cubes come out exact."""
    form = FORMATS[x.dtype]
    size = abs(x)
    tiny = size < 2.0 ** (form.width - form.bias)
    a = select(tiny, size * 2.0 ** (3 * form.width), size)
    inverse = _guess_inverse_cbrt(a)
    for _ in range(1 if x.dtype == FLOAT32 else 2):
        # Four terms of the binomial series of (1 - error)^(-1/3).
        error = fma(-(a * inverse), inverse * inverse, 1)
        inverse = fma(inverse * error, fma(fma(error, 14 / 81, 2 / 9), error, 1 / 3), inverse)
    square = inverse * inverse
    root = a * square
    root = fma(fma(-(root * root), root, a), square * (1 / 3), root)
    root = select(tiny, root * 2.0**-form.width, root)
    return select((size > 0) & (size < math.inf), formats.copysign(root, x), x)


def _guess_inverse_cbrt(a: Expr) -> Expr:
    """Within 4%: a float's top 32 bits are nearly linear in its logarithm."""
    form = FORMATS[a.dtype]
    extra = form.width - 32
    top = cast(bits_of(a) >> extra if extra else bits_of(a), INT32)
    # The 0.05 centres the error of that straight line.
    intercept = 4 / 3 * (form.bias - 0.05) * 2.0 ** (form.mantissa - extra)
    guess = cast(cast(fma(cast(top, FLOAT32), -1 / 3, intercept), INT32), form.unsigned)
    return bitcast(guess << extra if extra else guess, a.dtype)
