"""Samplers of integers and bools."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tracejit.numpy.arguments import one_axis, require_choice, require_rank
from tracejit.numpy.arithmetic import clip
from tracejit.numpy.logic import where
from tracejit.numpy.operands import ArrayLike, as_float, cast, constant
from tracejit.numpy.sort_primitives import top_positions
from tracejit.primitives import views
from tracejit.primitives.elementwise import floor, log, log1p, require_dtype
from tracejit.primitives.views import reshaped
from tracejit.random.continuous import Sizes, gumbel_noise, unit_uniform
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import require_broadcast, result_dtype, result_shape
from tracejit.random.threefry import random_bits
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.conversion import to_array
from tracejit.trace.dtypes import INT32, INT64, INTEGER, UNSIGNED
from tracejit.trace.errors import located
from tracejit.trace.tracer import full
from tracejit.trace.types import Shape

Bound = int | Array


@with_out_sharding
def bits(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Unsigned integers all of whose bits are random. They are uint32 unless `dtype` says otherwise."""
    name = "random.bits"
    dtype = result_dtype(name, dtype, UNSIGNED, dtypes.UINT32)
    return random_bits(one_key(name, key), shape=result_shape(name, shape), dtype=dtype)


def _noise_dtype(x: Array) -> np.dtype:
    """JAX draws in the dtype of the parameter, but by default it has narrowed a float64 first."""
    return dtypes.default_float() if x.dtype == dtypes.FLOAT64 else x.dtype


@with_out_sharding
def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Sizes | None = None, mode: str = "low") -> Array:
    """Bools that are true with probability `p`.

    In float32, `p` counts in steps of 2**-23. For a smaller one, `mode="high"` draws twice the bits.
    """
    name = "random.bernoulli"
    require_choice(name, "mode", mode, ("low", "high"))
    chance = as_float(name, p)
    dtype, sizes = _noise_dtype(chance), result_shape(name, shape, p=chance)
    if mode == "low":
        return unit_uniform(name, key, sizes, dtype) < cast(chance, dtype)
    coarse, fine = unit_uniform(name, key, (2, *sizes), dtype)
    return float(ml_dtypes.finfo(dtype).eps) * fine < cast(chance, dtype) - coarse


@with_out_sharding
def rademacher(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """-1 or 1, with equal probability."""
    name = "random.rademacher"
    dtype = result_dtype(name, dtype, dtypes.NUMBER - UNSIGNED, INT64)
    return 2 * cast(unit_uniform(name, key, shape, None) < 0.5, dtype) - 1


@with_out_sharding
def geometric(key: ArrayLike, p: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """The number of trials up to and including the first success, if each succeeds with probability `p`."""
    name = "random.geometric"
    chance = as_float(name, p)
    u = unit_uniform(name, key, result_shape(name, shape, p=chance), _noise_dtype(chance))
    # Zero stands for the first step of the uniform grid; its own logarithm would give an infinite count.
    u = where(u == 0, float(ml_dtypes.finfo(u.dtype).epsneg), u)
    return cast(floor(log(u) / log1p(-cast(chance, u.dtype))) + 1, result_dtype(name, dtype, INTEGER, INT64))


def _bound(name: str, given: ArrayLike) -> Bound:
    if isinstance(given, int | np.integer):
        return int(given)
    x = to_array(given, name)
    require_dtype(name, x.type, dtypes.ORDERED)
    return x if x.dtype in INTEGER else cast(x, INT64)


def _clipped(x: Bound, least: int, most: int, dtype: np.dtype) -> Array:
    if isinstance(x, int):
        return full(min(max(x, least), most), (), dtype)
    own = dtypes.extremes(x.dtype)
    return cast(clip(x, max(least, own[0]), min(most, own[1])), dtype)


def _integers(key: Array, shape: Shape, minval: Bound, maxval: Bound, dtype: np.dtype) -> Array:
    """JAX's method: two random words, as one number of twice the width, modulo the size of the range."""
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

    def fits(x: Bound, most: int) -> Any:
        return True if isinstance(x, Array) and np.can_cast(x.dtype, INT32) else (x >= -(2**31)) & (x <= most)

    is_narrow = fits(low, 2**31 - 1) & fits(high, 2**31)
    if isinstance(is_narrow, bool):
        return cast(_integers(*arguments, INT32 if is_narrow else INT64), INT64)
    return where(is_narrow, cast(_integers(*arguments, INT32), INT64), _integers(*arguments, INT64))


@with_out_sharding
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sizes | None = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Positions along `axis`, each drawn with the probability `softmax(logits, axis)`.

    `shape` is that of the result, and ends with the other axes of `logits`. Without `replace`, the
    draws from one distribution all differ. `mode` is that of `gumbel`.
    """
    name = "random.categorical"
    scores = as_float(name, logits)
    require_rank(name, scores, 1)
    place = one_axis(name, axis, scores.ndim)
    classes, batch = scores.shape[place], scores.shape[:place] + scores.shape[place + 1 :]
    sizes = batch if shape is None else result_shape(name, shape)
    require_broadcast(name, "the batch of distributions", batch, sizes)
    extra = len(sizes) - len(batch)
    count = math.prod(sizes[:extra])
    if classes < (1 if replace else count):
        problem = f"cannot draw {count} {'' if replace else 'different '}values from {classes} classes."
        raise located(ValueError, f"{name}: {problem} The classes are along axis {axis} of logits.")
    noise_shape = (*sizes[: extra + place], classes, *sizes[extra + place :])[0 if replace else extra :]
    scores = scores + gumbel_noise(name, key, noise_shape, _noise_dtype(scores), mode)
    if replace:
        return scores.argmax(axis=extra + place)
    best = top_positions(views.move_axis(scores, place, scores.ndim - 1), k=count)
    return reshaped(views.move_axis(best, scores.ndim - 1, 0), sizes)
