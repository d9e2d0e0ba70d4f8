"""The uniform numbers from which the samplers are made.

JAX's float32 numbers lie on a grid of 2**23 cells, too coarse for rare events. The cipher gives 64 bits for
each, so the spare ones can place a number within its cell. They are used only where the grid would distort
the distribution, so the numbers are JAX's everywhere else.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, constant, widened
from tracejit.primitives import elementwise
from tracejit.primitives.higher_order.composite import composite
from tracejit.random import threefry
from tracejit.random.generators import bits_and_spare, random_bits
from tracejit.random.keys import one_key
from tracejit.random.parameters import result_shape
from tracejit.random.threefry import generator
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import FLOAT32, FLOAT64, HALF, UINT8, UINT64
from tracejit.trace.types import Shape

NEGLIGIBLE = 2.0**-10
"""An error in a distribution that takes millions of draws to see. Below it, JAX's numbers are kept."""


def cell_width(dtype: np.dtype) -> float:
    """The spacing of the grid that uniform numbers of this dtype lie on."""
    return float(ml_dtypes.finfo(dtype).eps)


def _word_dtype(dtype: np.dtype) -> np.dtype:
    """The random word that JAX makes a float from."""
    return UINT8 if ml_dtypes.finfo(dtype).nmant < 8 else np.dtype(f"u{dtype.itemsize}")


def _fraction(word: Array, dtype: np.dtype) -> Array:
    """A float in [0, 1) from the leading bits of a word: they are the mantissa of one in [1, 2), minus 1."""
    unsigned, surplus = np.dtype(f"u{dtype.itemsize}"), 8 * word.dtype.itemsize - ml_dtypes.finfo(dtype).nmant
    one = int(np.ones((), dtype).view(unsigned))
    return elementwise.bitcast((cast(word, unsigned) >> surplus) | one, dtype=dtype) - 1


def unit_uniform(name: str, key: ArrayLike, shape: Any, dtype: np.dtype) -> Array:
    """JAX's numbers in [0, 1), which are multiples of `cell_width(dtype)`."""
    return _unit_uniform(one_key(name, key), result_shape(name, shape), dtype=dtype)


@generator
def _unit_uniform(key: Array, shape: Shape, dtype: np.dtype) -> Array:
    return _fraction(random_bits(key, shape=shape, dtype=_word_dtype(dtype)), dtype)


def uniform_and_offset(name: str, key: ArrayLike, shape: Any, dtype: np.dtype) -> tuple[Array, Array]:
    """`unit_uniform` in float32 or wider, and an independent offset strictly inside the cell it starts."""
    width = cell_width(dtype)
    if dtype == FLOAT64:
        u = unit_uniform(name, key, shape, dtype)
        return u, constant(width / 2, u)
    return _from_words(*bits_and_spare(one_key(name, key), result_shape(name, shape)), dtype)


def _from_words(word: Array, spare: Array, dtype: np.dtype) -> tuple[Array, Array]:
    u = _fraction(cast(word, _word_dtype(dtype)), dtype)
    return widened(u), (_fraction(spare, FLOAT32) + cell_width(FLOAT32) / 2) * cell_width(dtype)


def uniform_and_complement(
    name: str, key: ArrayLike, shape: Any, dtype: np.dtype, cells: int = 1
) -> tuple[Array, Array]:
    """A uniform `u` and `1 - u`, both positive. Each is refined where it lies within `cells` of zero."""
    u, offset = uniform_and_offset(name, key, shape, dtype)
    edge, complement = cells * cell_width(dtype), 1 - u
    return where(u < edge, u + offset, u), where(complement <= edge, complement - offset, complement)


def is_extreme(p: Any, dtype: np.dtype) -> Any:
    """Whether a probability, or its complement, is too small to be counted in cells of this dtype."""
    least = cell_width(dtype) / NEGLIGIBLE
    return (p < least) | (p > 1 - least)


def bernoulli_trials(name: str, key: ArrayLike, shape: Any, p: Array | float, dtype: np.dtype) -> Array:
    """Bools that are true with probability `p`, from uniform numbers of this dtype."""
    if not isinstance(p, Array) and not is_extreme(p, dtype):
        return unit_uniform(name, key, shape, dtype) < p
    u, offset = uniform_and_offset(name, key, shape, dtype)
    return is_below(u, offset, p, always=dtype in HALF)


def is_below(u: Array, offset: Array, p: Array | float, always: bool) -> Array:
    """Whether `u` is below `p`. Its `offset` counts for an extreme `p`, and for any if `always`."""
    chance = widened(to_array(p, "random"))
    wide = FLOAT64 if FLOAT64 in (u.dtype, chance.dtype) else FLOAT32
    exact = cast(offset, wide) < cast(chance, wide) - cast(u, wide)
    rounded = cast(chance, u.dtype)
    return where(is_extreme(chance, u.dtype), exact, offset < rounded - u if always else u < rounded)


def between(u: Array, low: Array, high: Array) -> Array:
    """From [0, 1) to [low, high]. Rounding can reach `high`."""
    # JAX scales and shifts a float32 with one rounding. In float64 the product is exact, so the bits are
    # JAX's whether or not the compiler fuses the two steps.
    wide = FLOAT64 if u.dtype == FLOAT32 else u.dtype
    scaled = cast(cast(u, wide) * cast(high - low, wide) + cast(low, wide), u.dtype)
    return where(scaled < low, low, scaled)


def neighbor(x: Array, toward: Array) -> Array:
    """The next float from `x`, with no derivative."""
    return elementwise.nextafter(elementwise.stop_gradient(x), elementwise.stop_gradient(toward))


@composite("rounded_into", lambda primals, result, tangents: tangents[0])
def rounded_into(x: Array, least: Array, most: Array) -> Array:
    """A clip that only undoes rounding, and so has the derivative of `x`."""
    return where(x < least, least, where(x > most, most, x))


def rounded_between(x: Array, low: Array, high: Array, dtype: np.dtype) -> Array:
    """The nearest float of this dtype strictly between bounds of the dtype of `x`, or `low` if none is."""

    def inward(bound: Array, sign: int) -> Array:
        rounded = cast(bound, dtype)
        is_inside = sign * cast(rounded, bound.dtype) > sign * bound
        return where(is_inside, rounded, neighbor(rounded, constant(sign * math.inf, rounded)))

    least, most = inward(low, 1), inward(high, -1)
    is_empty = (least > most) | (low >= high)
    limits = (
        broadcasted("random", where(is_empty, cast(low, dtype), limit), x.shape) for limit in (least, most)
    )
    return rounded_into(cast(x, dtype), *limits)


def fine_uniform(key: Array, shape: Shape, dtype: np.dtype) -> Array:
    """`unit_uniform` with its offset, as a float64 strictly between 0 and 1."""
    u, offset = uniform_and_offset("random", key, shape, dtype)
    return cast(u, FLOAT64) + cast(offset, FLOAT64)


def fine_uniform_at(key: Array, position: Array, dtype: np.dtype) -> Array:
    """One element of `fine_uniform`, for a key of Threefry."""
    block = threefry.key_at(key, cast(position, UINT64))
    if dtype == FLOAT64:
        return _fraction(elementwise.bitcast(block, dtype=UINT64), dtype) + cell_width(dtype) / 2
    high, low = threefry.words(block)
    u, offset = _from_words(high ^ low, high, dtype)
    return cast(u, FLOAT64) + cast(offset, FLOAT64)
