"""Logarithms. Each writes its argument as 2^k m with m between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math

import numpy as np

from tracejit.kernels.ir.expression import Expr, bitcast, cast, constant, equal, fma, select, unlikely
from tracejit.kernels.math import coefficients
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.formats import FLOAT32, FORMATS, LN2, LOG2_E, FloatFormat, bits_of, polynomial


def is_not_positive_normal(x: Expr) -> Expr:
    """Whether x is negative, zero, subnormal, infinite or NaN, in one addition and one comparison."""
    form = FORMATS[x.dtype]
    # The addition carries infinity into the sign bit, and moves the least normal up by one step.
    step = 1 << form.mantissa
    return bitcast(bits_of(x) + step, form.signed) < 2 * step


def normalized_bits(x: Expr) -> Expr:
    """The bits of x, where a subnormal gets a full mantissa and a negative exponent field."""
    form = FORMATS[x.dtype]
    scaled = bits_of(x * 2.0**form.mantissa) - (form.mantissa << form.mantissa)
    return select(x < 2.0 ** (1 - form.bias), scaled, bits_of(x))


def _exponent_field(bits: Expr, form: FloatFormat) -> Expr:
    """k in two's complement, in the place of the sign and the exponent."""
    root_half = int(np.array(math.sqrt(0.5), form.dtype).view(form.unsigned))
    return (bits - root_half) & -(1 << form.mantissa)


def _exponent_value(field: Expr, form: FloatFormat) -> tuple[Expr, float]:
    """k as a float, and a power of two still to be multiplied into it."""
    if form.dtype == FLOAT32:
        return cast(bitcast(field, form.signed), FLOAT32), 2.0**-form.mantissa
    # AVX2 can neither convert nor sign-extend 64-bit lanes, so k + 2048 becomes a mantissa.
    biased = (field >> form.mantissa) ^ (form.power_bits(form.mantissa) + 2048)
    return bitcast(biased, form.dtype) - (2.0**form.mantissa + 2048), 1.0


def split_exponent(bits: Expr, form: FloatFormat) -> tuple[Expr, Expr, float]:
    """(m, j, unit) such that the bits are those of m * 2^(j * unit). The unit is 1 in float64."""
    field = _exponent_field(bits, form)
    return bitcast(bits - field, form.dtype), *_exponent_value(field, form)


def _log1p_reduced(f: Expr) -> Expr:
    if f.dtype == FLOAT32:
        return fma(f * f, polynomial(f, coefficients.LOG), f)
    # 2 atanh(s), with 2 s written as f - s f so that the division's rounding is of second order.
    s = f / (f + 2)
    square = s * s
    return fma(s, fma(square, polynomial(square, coefficients.ATANH), -f), f)


def log_of_bits(bits: Expr, form: FloatFormat) -> Expr:
    """The logarithm of the positive normal number that has these bits."""
    m, k, unit = split_exponent(bits, form)
    return fma(k, float(LN2) * unit, _log1p_reduced(m - 1))


def short_log2(x: Expr) -> Expr:
    """The binary logarithm of a positive normal float64, with only the digits that a float32 result needs."""
    m, k, _ = split_exponent(bits_of(x), FORMATS[x.dtype])
    s = (m - 1) / (m + 1)
    return fma(s, polynomial(s * s, coefficients.SHORT_LOG2), k)


def _with_special_cases(x: Expr, result: Expr) -> Expr:
    at_most_zero = select(equal(x, 0), constant(-math.inf, x.dtype), math.nan)
    special = select(x <= 0, at_most_zero, select(x < math.inf, result, x))
    return unlikely(is_not_positive_normal(x), special, result)


def _usable_bits(x: Expr) -> Expr:
    return unlikely(is_not_positive_normal(x), normalized_bits(x), bits_of(x))


@elementary(cost=19)
def log(x: Expr) -> Expr:
    """The natural logarithm."""
    return _with_special_cases(x, log_of_bits(_usable_bits(x), FORMATS[x.dtype]))


@elementary(cost=20)
def log2(x: Expr) -> Expr:
    """The binary logarithm, exact at powers of two."""
    m, k, unit = split_exponent(_usable_bits(x), FORMATS[x.dtype])
    return _with_special_cases(x, fma(_log1p_reduced(m - 1), LOG2_E, k if unit == 1 else k * unit))


@elementary(cost=23)
def log1p(x: Expr) -> Expr:
    """log(1 + x). Only k comes from the rounded sum: m - 1 is x / 2^k - (1 - 2^-k)."""
    form = FORMATS[x.dtype]
    total = x + 1
    field = _exponent_field(bits_of(total), form)
    # 4 / 2^k is normal even for the largest k.
    scale = bitcast(form.power_bits(2) - field, x.dtype)
    f = bitcast(bits_of(x) - field, x.dtype) - fma(scale, -0.25, 1)
    k, unit = _exponent_value(field, form)
    # Negating twice keeps the sign of -0.
    return _with_special_cases(total, -fma(k, -float(LN2) * unit, -_log1p_reduced(f)))
