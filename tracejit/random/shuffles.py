"""Random orders, and draws from an array."""

from __future__ import annotations

import math
from typing import Any

from ml_dtypes import finfo

from tracejit.debug import check
from tracejit.numpy.arguments import one_axis, static_int
from tracejit.numpy.conversion import asarray
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.operands import ArrayLike, as_float, cast, widened
from tracejit.numpy.sort_primitives.declarations import sort_together, top_positions
from tracejit.numpy.sorting.searching import searchsorted
from tracejit.primitives.elementwise import log
from tracejit.primitives.views import reshaped
from tracejit.random.discrete import noise_dtype, ranking_noise
from tracejit.random.generators import random_bits
from tracejit.random.integers import randint
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import Sizes, result_shape
from tracejit.random.uniforms import uniform_and_offset
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.types import Shape


def _shuffled(name: str, key: Array, x: Array, axis: int) -> Array:
    """Sorts by random words. As in JAX they have three times the bits of the size, so ties are rare."""
    for _ in range(math.ceil(3 * math.log(max(x.size, 1)) / math.log(2**32 - 1))):
        key, used = split(key)
        x = sort_together(name, [random_bits(used, shape=x.shape, dtype=dtypes.UINT32), x], axis)[1]
    return x


def _population(name: str, given: Any, axis: int) -> tuple[Array | None, int, int]:
    """The array to draw from, or None for a range of integers; the axis; and how many there are."""
    x = to_array(given, name)
    if x.ndim:
        axis = one_axis(name, axis, x.ndim)
        return x, axis, x.shape[axis]
    count = static_int(name, given, "the number of items")
    if count < 0:
        raise located(
            ValueError, f"{name}: expected a number of items that is not negative, but got {count}."
        )
    return None, one_axis(name, axis, 1), count


@with_out_sharding
def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """The slices of `x` along an axis in a random order. An integer `x` stands for `arange(x)`.

    With `independent`, each 1-D slice along the axis is shuffled separately.
    """
    name = "random.permutation"
    typed, (items, axis, count) = one_key(name, key), _population(name, x, axis)
    if items is not None and (independent or items.ndim == 1):
        return _shuffled(name, typed, items, axis)
    order = _shuffled(name, typed, cast(positions(count), dtypes.INT64), 0)
    return order if items is None else take(items, order, axis, mode="clip")


def _chances(name: str, p: Any, count: int) -> Array:
    chances = as_float(name, asarray(p) if isinstance(p, list | tuple) else p)
    if chances.shape != (count,) or chances.dtype not in dtypes.FLOATING:
        raise located(
            ValueError, f"{name}: expected p to be a vector of {count} reals, but got {chances.type}."
        )
    rounding = float(finfo(chances.dtype).eps) * chances.max(initial=0)  # as in `1 - sum(others)`
    check(~(chances < -count * rounding), f"{name}: expected p not to be negative, but got {{}}.", chances)
    return widened(chances)


def _weighted(name: str, key: Array, chances: Array, shape: Shape, replace: bool, mode: str | None) -> Array:
    """Indices drawn with these chances. They are summed in float64, where a small one is not lost."""
    dtype, weights = noise_dtype(chances), cast(chances, dtypes.FLOAT64)
    if not replace:
        noise = ranking_noise(name, key, weights.shape, dtype, mode, weights.size)
        return top_positions(noise + log(weights), k=math.prod(shape))
    u, offset = (cast(x, dtypes.FLOAT64) for x in uniform_and_offset(name, key, shape, dtype))
    running = (weights / weights.max(initial=0)).cumsum()
    return searchsorted(running, running[-1:].sum() * (1 - u - offset))


@with_out_sharding
def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sizes = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Random slices of `a` along an axis, which `shape` replaces. An integer `a` stands for `arange(a)`.

    `p` gives their relative chances, by default equal. Without `replace` none is drawn twice, and `mode`
    is that of `gumbel`.
    """
    name = "random.choice"
    typed = one_key(name, key)
    sizes = result_shape(name, shape)
    items, axis, count = _population(name, a, axis)
    draws = math.prod(sizes)
    if count < (min(draws, 1) if replace else draws):
        advice = "" if replace else " Pass replace=True to allow repeats."
        raise located(ValueError, f"{name}: cannot draw {draws} from {count} items.{advice}")
    if p is None:
        drawn = randint(typed, sizes, 0, count) if replace else permutation(typed, count)[:draws]
    else:
        drawn = _weighted(name, typed, _chances(name, p, count), sizes, replace, mode)
    drawn = reshaped(drawn, sizes)
    return drawn if items is None else take(items, drawn, axis, mode="clip")
