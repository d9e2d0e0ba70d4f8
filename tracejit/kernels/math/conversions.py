"""Conversions between every pair of dtypes, each with a single rounding.

Half-precision floats are only ever bits: LLVM would call helpers for them that a JIT cannot count on.
"""

from __future__ import annotations

import numpy as np

from tracejit.kernels.ir import expression
from tracejit.kernels.ir.expression import BOOL, Expr, apply, bitcast, cast, constant, select, unequal
from tracejit.kernels.ir.index import fits_int32
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.math import formats
from tracejit.kernels.math.formats import BFLOAT16, FLOAT16, FLOAT32, FORMATS, INT32, at_most, bits_of

HALVES = (FLOAT16, BFLOAT16)
_SINGLE = FORMATS[FLOAT32]


def convert(x: Expr, dtype: np.dtype) -> Expr:
    """x as `dtype`. Floats round to even. To an integer they truncate and saturate, and NaN gives 0."""
    if x.dtype == dtype:
        return x
    if x.dtype == BOOL:
        return select(x, constant(1, dtype), 0)
    if x.dtype in HALVES:
        return convert(widen_half(x), dtype)
    if dtype == BOOL:
        return unequal(x, 0)
    if dtype in HALVES:
        return _round_to_half(x if x.dtype.kind == "f" else _float_for_half(x, dtype), FORMATS[dtype])
    if x.dtype.kind == "f" and dtype.kind != "f":
        return _saturate(x, dtype)
    if x.dtype.kind != "f" and dtype.kind == "f" and fits_int32(x):
        # int32 is the one integer that every vector unit converts.
        x = cast(x, INT32)
    return cast(x, dtype)


def _saturate(x: Expr, dtype: np.dtype) -> Expr:
    limits = np.iinfo(dtype)
    # NaN becomes the lower limit here, which is already right for an unsigned result.
    raised = select(x > limits.min, x, limits.min)
    if limits.bits <= FORMATS[x.dtype].mantissa:
        result = cast(cast(at_most(raised, limits.max), INT32 if limits.bits < 32 else dtype), dtype)
    else:
        result = select(x >= float(limits.max + 1), limits.max, cast(raised, dtype))
    return select(unequal(x, x), 0, result) if limits.min else result


def widen_half(x: Expr) -> Expr:
    """A half-precision float as float32, which is exact."""
    if isinstance(x, expression.Constant):
        return constant(x.value, FLOAT32)
    half = FORMATS[x.dtype]
    bits = cast(bits_of(x), INT32)
    if x.dtype == BFLOAT16:
        return bitcast(bits << 16, FLOAT32)
    size = bits & (half.sign_mask - 1)
    moved = size << (_SINGLE.mantissa - half.mantissa)
    normal = moved + _SINGLE.power_bits(-half.bias)
    subnormal = bitcast(cast(size, FLOAT32) * 2.0 ** (1 - half.bias - half.mantissa), INT32)
    wide = select(size < half.exponent_mask, normal, moved | _SINGLE.exponent_mask)
    wide = select(size < 1 << half.mantissa, subnormal, wide)
    return bitcast(wide | ((bits ^ size) << 16), FLOAT32)


def _float_for_half(x: Expr, half: np.dtype) -> Expr:
    """An integer as a float that rounds to the same half as the integer does."""
    size = max(-x.low, x.high)
    # What float32 cannot hold exactly is infinite in float16 anyway.
    if half == FLOAT16 or size <= 2**24:
        return convert(x, FLOAT32)
    if size > 2**53:
        # Fold the 11 bits that float64 may lack into one that tells a tie from a near tie.
        sticky = (x | ((x & 0x7FF) + 0x7FF)) & ~0x7FF
        x = select((x > 2**53) | (x < max(-(2**53), x.low)), sticky, x)
    return convert(x, formats.FLOAT64)


def _round_to_half(x: Expr, half: formats.FloatFormat) -> Expr:
    form = FORMATS[x.dtype]
    dropped = form.mantissa - half.mantissa
    quiet_nan = half.exponent_mask | 1 << (half.mantissa - 1)

    def round_bits(bits: Expr, offset: int) -> Expr:
        return (bits + ((1 << (dropped - 1)) - 1 - offset) + ((bits >> dropped) & 1)) >> dropped

    if form.bias == half.bias:
        rounded = select(unequal(x, x), quiet_nan, round_bits(bits_of(x), 0))
        return bitcast(cast(rounded, half.unsigned), half.dtype)
    size = at_most(abs(x), 2.0 ** (half.bias + 1))
    normal = round_bits(bits_of(size), form.power_bits(-half.bias))
    # The last place of this power of two is the half's least subnormal, so adding it does the rounding.
    anchor = 1 - half.bias + dropped
    subnormal = bits_of(size + 2.0**anchor) - form.power_bits(anchor)
    rounded = select(unequal(x, x), quiet_nan, select(size < 2.0 ** (1 - half.bias), subnormal, normal))
    sign = (bits_of(x) >> (form.width - half.width)) & half.sign_mask
    return bitcast(cast(rounded | sign, half.unsigned), half.dtype)


def through_float32(op: Op, *operands: Expr) -> Expr:
    """An operation in half precision, computed in float32."""
    result = apply(op, *map(widen_half, operands))
    return result if result.dtype == BOOL else convert(result, operands[0].dtype)


def negate_half(x: Expr) -> Expr:
    """-x, on the bits."""
    return bitcast(bits_of(x) ^ 0x8000, x.dtype)


def absolute_half(x: Expr) -> Expr:
    """|x|, on the bits."""
    return bitcast(bits_of(x) & 0x7FFF, x.dtype)


def copysign_half(x: Expr, y: Expr) -> Expr:
    """x with the sign of y, on the bits."""
    return bitcast((bits_of(x) & 0x7FFF) | (bits_of(y) & 0x8000), x.dtype)
