"""The layout of each float dtype, and the small pieces of float arithmetic that every family uses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr, Operand, apply, bitcast, constant, fma, select
from tracejit.kernels.math import coefficients

FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32 = np.dtype(np.int32)

LN2 = Fraction(coefficients.LN2, 1 << coefficients.FRACTION_BITS)
PI = Fraction(coefficients.PI, 1 << coefficients.FRACTION_BITS)
LOG2_E = float(1 / LN2)

_HORNER_TERMS = 12
"""Up to this many, the latency of a polynomial's one chain of FMAs is hidden by the work around it."""

Table = Mapping[int, Sequence[float]]


@dataclass(frozen=True)
class FloatFormat:
    """A binary float: a sign, an exponent field offset by `bias`, and `mantissa` stored bits."""

    dtype: np.dtype
    unsigned: np.dtype
    signed: np.dtype
    width: int
    mantissa: int
    bias: int

    @property
    def sign_mask(self) -> int:
        """The sign bit."""
        return 1 << (self.width - 1)

    @property
    def exponent_mask(self) -> int:
        """The exponent field, which is also the bits of infinity."""
        return self.sign_mask - (1 << self.mantissa)

    @property
    def rounder(self) -> float:
        """Adding this to a small float rounds it to an integer, and leaves that in the sum's low bits."""
        return 1.5 * 2.0**self.mantissa

    def power_bits(self, exponent: int) -> int:
        """The bits of 2^exponent."""
        return (exponent + self.bias) << self.mantissa

    def split(self, value: Fraction, count: int, precision: int | None = None) -> list[float]:
        """A positive number as a sum of positive floats, the first with only `precision` bits."""
        parts = []
        for index in range(count):
            kept = precision if precision and index == 0 else self.mantissa + 1
            step = Fraction(2) ** (math.frexp(value)[1] - kept)
            part = (round(value / step) if index == count - 1 else value // step) * step
            parts.append(float(part))
            value -= part
        return parts


FORMATS = {
    dtype: FloatFormat(dtype, np.dtype(f"uint{width}"), np.dtype(f"int{width}"), width, mantissa, bias)
    for dtype, width, mantissa, bias in (
        (FLOAT16, 16, 10, 15),
        (BFLOAT16, 16, 7, 127),
        (FLOAT32, 32, 23, 127),
        (FLOAT64, 64, 52, 1023),
    )
}


def bits_of(x: Expr) -> Expr:
    """A float's bits, as an unsigned integer."""
    return bitcast(x, FORMATS[x.dtype].unsigned)


def has_sign_bit(x: Expr) -> Expr:
    """Whether a float is negative, counting -0."""
    return bitcast(x, FORMATS[x.dtype].signed) < 0


def flip_sign(x: Expr, sign_bit: Expr) -> Expr:
    """-x where `sign_bit` has its top bit set. Its other bits must be clear."""
    return bitcast(bits_of(x) ^ sign_bit, x.dtype)


def copysign(magnitude: Operand, sign: Expr) -> Expr:
    """`magnitude` with the sign bit of `sign`."""
    return apply(ops.COPYSIGN, magnitude, sign)


def at_most(x: Expr, limit: float) -> Expr:
    """The lesser of the two, in one instruction. A NaN stays."""
    return select(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    """The greater of the two, in one instruction. A NaN stays."""
    return select(x < limit, limit, x)


def polynomial(x: Expr, table: Table) -> Expr:
    """Evaluate the table's polynomial for the dtype of x."""
    terms = table[FORMATS[x.dtype].width]
    if len(terms) <= _HORNER_TERMS:
        return _horner(x, terms[:-1], constant(terms[-1], x.dtype))
    # One long chain would leave the FMA units waiting, so the small terms run as two.
    square = x * x
    even, odd = (
        _horner(square, half[:-1], constant(half[-1], x.dtype)) for half in (terms[3::2], terms[4::2])
    )
    return _horner(x, terms[:3], fma(odd, x, even))


def _horner(x: Expr, terms: Sequence[float], total: Expr) -> Expr:
    for term in reversed(terms):
        total = fma(total, x, term)
    return total
