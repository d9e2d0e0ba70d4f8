"""Uniform integers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.elementwise.arithmetic import clip
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, cast, constant
from tracejit.primitives.elementwise import require_dtype
from tracejit.random.generators import random_bits
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import Sizes, result_dtype, result_shape, unless_exceptional
from tracejit.random.threefry import joined
from tracejit.random.uniforms import NEGLIGIBLE
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import INT32, INT64, INTEGER, UINT32, UINT64, UNSIGNED
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

Limit = int | Array


@with_out_sharding
def bits(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Unsigned integers all of whose bits are random. They are uint32 unless `dtype` says otherwise."""
    name = "random.bits"
    dtype = result_dtype(name, dtype, UNSIGNED, UINT32)
    return random_bits(one_key(name, key), shape=result_shape(name, shape), dtype=dtype)


def _bound(name: str, given: ArrayLike) -> Limit:
    if is_dynamic(given):
        return to_array(given, name)
    if isinstance(given, int | np.integer) or (isinstance(given, float) and math.isfinite(given)):
        return int(given)
    x = to_array(given, name)
    require_dtype(name, x.type, dtypes.ORDERED)
    return x if x.dtype in INTEGER else cast(x, INT64)


def _clipped(x: Limit, least: int, most: int, dtype: np.dtype) -> Array:
    if isinstance(x, int):
        return full(min(max(x, least), most), (), dtype)
    own = dtypes.extremes(x.dtype)
    return cast(clip(x, max(least, own[0]), min(most, own[1])), dtype)


def _high_product(x: Array, y: Array) -> Array:
    """The high 64 bits of the product of two uint64."""
    (a, b), (c, d) = ((z >> 32, z & 0xFFFFFFFF) for z in (x, y))
    first = a * d + (b * d >> 32)
    second = b * c + (first & 0xFFFFFFFF)
    return a * c + (first >> 32) + (second >> 32)


def _unbiased(key: Array, upper: Array, lower: Array, span: Array) -> Array:
    """A uniform integer below `span`, to replace a draw whose `lower` is past the last multiple of `span`."""
    if span.dtype == UINT32:
        return cast(joined(upper, lower, UINT64) % cast(span, UINT64), UINT32)
    # There is no wider division, so scale a fraction of 128 bits by the span.
    low = upper * span
    carry = low + _high_product(random_bits(key, shape=upper.shape, dtype=UINT64), span) < low
    return _high_product(upper, span) + cast(carry, UINT64)


def _integers(key: Array, shape: Shape, minval: Limit, maxval: Limit, dtype: np.dtype) -> Array:
    """JAX's method: two random words, as one number of twice the width, modulo the size of the range.

    Its arithmetic loses the upper word once the range needs more than half a word. Where that would
    show, the few lower words that favor small results are replaced, and the others keep JAX's numbers.
    """
    least, most = dtypes.extremes(dtype)
    signed = dtype if dtype.itemsize >= 4 else INT32
    unsigned = np.dtype(f"u{signed.itemsize}")
    low, high = (_clipped(x, least, most, signed) for x in (minval, maxval))
    # The span wraps to 0 when the range is all of the dtype.
    past_the_end = cast(to_array(maxval > most, "random.randint"), unsigned)
    span = where(high < low, 0, cast(high - low, unsigned)) + past_the_end
    is_whole = (span == 0) & (past_the_end == 1)
    span = where(span == 0, 1, span)
    upper, lower = (random_bits(part, shape=shape, dtype=unsigned) for part in split(key))
    root = constant(1 << 4 * unsigned.itemsize, span) % span
    offset = (upper % span * (root * root % span) + lower % span) % span
    # A word of n values, modulo `span`, misplaces up to `span / (4 * n)` of the probability.
    widest = int(4 * NEGLIGIBLE * 2 ** (8 * unsigned.itemsize))
    if not (isinstance(minval, int) and isinstance(maxval, int) and maxval - minval <= widest):
        is_surplus = lambda: lower - offset > ~span + 1
        fair = lambda: where(is_surplus(), _unbiased(split(key, 3)[2], upper, lower, span), offset)
        offset = unless_exceptional(span <= widest, offset, fair)
    return cast(low + cast(where(is_whole, lower, offset), signed), dtype)


@with_out_sharding
def randint(key: ArrayLike, shape: Sizes, minval: ArrayLike, maxval: ArrayLike, dtype: Any = None) -> Array:
    """Uniform integers from `minval` up to but not including `maxval`; `minval` if that range is empty.

    The bounds broadcast to `shape`, and are clipped to the dtype's range. With no dtype the result
    is int64, and has the values of JAX's int32 wherever the bounds fit in that.
    """
    name = "random.randint"
    low, high = _bound(name, minval), _bound(name, maxval)
    arguments = one_key(name, key), result_shape(name, shape, minval=low, maxval=high), low, high
    if dtype is not None and dtype is not int:
        return _integers(*arguments, result_dtype(name, dtype, INTEGER, INT64))

    def fits(x: Limit, most: int) -> Any:
        return True if isinstance(x, Array) and np.can_cast(x.dtype, INT32) else (x >= -(2**31)) & (x <= most)

    is_narrow = fits(low, 2**31 - 1) & fits(high, 2**31)
    if isinstance(is_narrow, bool):
        return cast(_integers(*arguments, INT32 if is_narrow else INT64), INT64)
    return where(is_narrow, cast(_integers(*arguments, INT32), INT64), _integers(*arguments, INT64))
