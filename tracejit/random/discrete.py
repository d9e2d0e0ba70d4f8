"""Samplers of trials and of classes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import one_axis, require_choice, require_rank
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_float, cast, refuse_complex, widened
from tracejit.numpy.sort_primitives.declarations import top_positions
from tracejit.primitives import views
from tracejit.primitives.elementwise import floor, log, log1p
from tracejit.primitives.views import reshaped
from tracejit.random.continuous import GUMBEL_MODES, gumbel_noise
from tracejit.random.parameters import (
    Sizes,
    require_broadcast,
    result_dtype,
    result_shape,
    unless_exceptional,
    working_dtype,
)
from tracejit.random.uniforms import (
    NEGLIGIBLE,
    bernoulli_trials,
    cell_width,
    is_below,
    is_extreme,
    uniform_and_offset,
    unit_uniform,
)
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT32, FLOAT64, INT64, INTEGER, UNSIGNED
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

_REFINED_CELLS = int(1 / NEGLIGIBLE)
"""How many grid steps from 0 and from 1 the uniform numbers of Gumbel noise get extra bits.

An unlikely class wins only by noise from far in the tail. Further in, one step hardly changes the noise.
"""
_TIED_CLASSES = 2**14
"""With more classes than this, over a fraction `NEGLIGIBLE` of them tie with another in float32 noise."""
_LARGE_LOGIT = 2.0**10
"""Noise that is added to a larger float32 logit is rounded by nearly `NEGLIGIBLE`."""


def noise_dtype(x: Array) -> np.dtype:
    """The dtype that JAX would draw in: the parameter's, but by default it has narrowed a float64."""
    return dtypes.default_float() if x.dtype == FLOAT64 else x.dtype


@with_out_sharding
def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Sizes | None = None, mode: str = "low") -> Array:
    """Bools that are true with probability `p`, however near that is to 0 or 1, and in any dtype.

    `mode="high"` is no more accurate. It gives the numbers that JAX gives in that mode.
    """
    name = "random.bernoulli"
    require_choice(name, "mode", mode, ("low", "high"))
    refuse_complex(name, p)
    chance = as_float(name, p)
    dtype, sizes = noise_dtype(chance), result_shape(name, shape, p=chance)
    if mode == "low":
        return bernoulli_trials(name, key, sizes, p if isinstance(p, float) else chance, dtype)
    coarse, fine = unit_uniform(name, key, (2, *sizes), working_dtype(dtype))
    return is_below(coarse, cell_width(fine.dtype) * fine, chance, always=True)


@with_out_sharding
def rademacher(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """-1 or 1, with equal probability."""
    name = "random.rademacher"
    dtype = result_dtype(name, dtype, dtypes.NUMBER - UNSIGNED, INT64)
    return 2 * cast(unit_uniform(name, key, shape, dtypes.default_float()) < 0.5, dtype) - 1


@with_out_sharding
def geometric(key: ArrayLike, p: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """The number of trials up to and including the first success, if each succeeds with probability `p`.

    A count that the dtype cannot hold gives its largest value. A `p` outside [0, 1] gives 0.
    """
    name = "random.geometric"
    dtype, chance = result_dtype(name, dtype, INTEGER, INT64), widened(as_float(name, p))
    u, offset = uniform_and_offset(name, key, result_shape(name, shape, p=chance), noise_dtype(chance))
    chance = where(chance < 0, math.nan, abs(chance))

    def count(u: Array) -> Array:
        return cast(floor(log(u) / log1p(-cast(chance, u.dtype))) + 1, dtype)

    plain = count(where(u == 0, offset, u))
    if u.dtype == FLOAT64 or (isinstance(p, float) and not is_extreme(p, u.dtype)):
        return plain
    careful = lambda: count(cast(u, FLOAT64) + cast(offset, FLOAT64))
    return unless_exceptional(~is_extreme(chance, u.dtype), plain, careful)


def class_noise(name: str, key: ArrayLike, shape: Shape, dtype: np.dtype, mode: str | None) -> Array:
    """Gumbel noise whose largest values do not tie, however many classes there are."""
    return gumbel_noise(name, key, shape, working_dtype(dtype), mode, _REFINED_CELLS)


def ranking_noise(
    name: str, key: ArrayLike, shape: Shape, dtype: np.dtype, mode: str | None, classes: int
) -> Array:
    """Gumbel noise in float64 that hardly ties anywhere, since a tie would keep the classes' own order."""
    if classes <= _TIED_CLASSES or dtype == FLOAT64:
        return cast(class_noise(name, key, shape, dtype, mode), FLOAT64)
    require_choice(name, "mode", mode, GUMBEL_MODES)
    u, offset = (cast(x, FLOAT64) for x in uniform_and_offset(name, key, shape, FLOAT32))
    return -log(-log(u + offset))


def _centered(logits: Array, axis: int) -> Array:
    """Logits minus their maximum, where that is so large that adding noise would round the noise away."""
    top = logits.max(axis, keepdims=True)
    return logits - where((abs(top) > _LARGE_LOGIT) & (abs(top) < math.inf), top, 0)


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
    scores, dtype = _centered(widened(scores), place) if classes else scores, noise_dtype(scores)
    if replace:
        return (scores + class_noise(name, key, noise_shape, dtype, mode)).argmax(axis=extra + place)
    scores = cast(scores, FLOAT64) + ranking_noise(name, key, noise_shape, dtype, mode, classes)
    best = top_positions(views.move_axis(scores, place, scores.ndim - 1), k=count)
    return reshaped(views.move_axis(best, scores.ndim - 1, 0), sizes)
