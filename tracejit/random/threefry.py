"""Threefry-2x32 with 20 rounds (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011).

Each element of a result is the cipher of its own position, so the whole is element-wise integer
arithmetic, which fuses into whatever uses it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracejit.numpy.operands import cast
from tracejit.primitives import views
from tracejit.primitives.elementwise import bitcast
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.views import reshaped
from tracejit.trace import meshes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import hooks, is_plain
from tracejit.trace.dtypes import KEY, UINT32, UINT64
from tracejit.trace.sizes import known_at_most
from tracejit.trace.tracing.tracer import current_trace, full
from tracejit.trace.types import Shape

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ROUNDS = 20
_BLOCK = 32768
"""How many counters NumPy enciphers at a time, so that the rounds stay in the cache."""


def encipher(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Any, Any]:
    """Encrypt a counter of two uint32 words with a key of two. The words are all Arrays, or all NumPy's."""
    schedule = (*key, key[0] ^ key[1] ^ _PARITY)
    x, y = counter[0] + key[0], counter[1] + key[1]
    for number in range(_ROUNDS):
        distance = _ROTATIONS[number % 8]
        x = x + y
        y = ((y << distance) | (y >> (32 - distance))) ^ x
        if number % 4 == 3:
            injection = number // 4 + 1
            x, y = x + schedule[injection % 3], y + (schedule[(injection + 1) % 3] + injection)
    return x, y


def words(x: Array) -> tuple[Array, Array]:
    """The high and the low half of keys, or of 64-bit integers."""
    whole = bitcast(x, dtype=UINT64)
    return cast(whole >> 32, UINT32), cast(whole, UINT32)


def joined(high: Array, low: Array, dtype: np.dtype) -> Array:
    return bitcast((cast(high, UINT64) << 32) | cast(low, UINT64), dtype=dtype)


def _enciphered(key: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """`encipher` for vectors of counters. An eager call on the CPU uses NumPy, to skip 120 dispatches."""
    if current_trace.get() is not None or not is_plain((key, high, low)):
        return encipher(words(key), (high, low))
    first, second = (x.to_numpy().reshape(1) for x in words(key))
    results = np.empty((2, low.size), np.uint32)
    for start in range(0, low.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        results[:, block] = encipher((first, second), (high.to_numpy()[block], low.to_numpy()[block]))
    return Concrete(results[0]), Concrete(results[1])


Generate = TypeVar("Generate", bound=Callable[..., Any])


def generator(function: Generate) -> Generate:
    """For `f(key, shape, **params)`, whose elements depend only on their row-major positions.

    An eager call then runs compiled code that serves any shape.
    """

    @functools.wraps(function)
    def generate(key: Array, shape: Shape, **params: Any) -> Any:
        is_eager = current_trace.get() is None and key.dtype == KEY
        if is_eager and (results := hooks.run_generator(function, key, shape, params)):
            return results[0] if len(results) == 1 else tuple(results)
        return function(key, shape=shape, **params)

    return generate  # type: ignore[return-value]


def _grid(shape: Shape) -> Shape:
    # Flat counters compile to the best loops, but only counters in the result's shape can be sharded like the
    # result.
    is_shaped = meshes.in_use and current_trace.get() is not None and len(shape) > 1
    return shape if is_shaped else (math.prod(shape),)


def _counters(grid: Shape) -> Array:
    counters = views.iota(shape=grid, axis=0)
    for axis in range(1, len(grid)):
        counters = counters * grid[axis] + views.iota(shape=grid, axis=axis)
    return counters


def positions(shape: Shape) -> Array:
    """Each element's position in the sequence that `random_bits` starts, as uint32 if that holds them."""
    return reshaped(
        cast(_counters(_grid(shape)), UINT32 if known_at_most(math.prod(shape), 2**32) else UINT64), shape
    )


def _at_positions(key: Array, grid: Shape) -> tuple[Array, Array]:
    counters = _counters(grid)
    is_long = not known_at_most(counters.size, 2**32)
    counter = words(counters) if is_long else (full(0, grid, UINT32), cast(counters, UINT32))
    return _enciphered(key, *counter)


@generator
def random_bits(key: Array, *, shape: Shape, dtype: np.dtype) -> Array:
    """Unsigned integers, or new keys, from one typed key."""
    return _random_bits(key, shape=shape, dtype=dtype, grid=_grid(shape))


@composite("threefry")
def _random_bits(key: Array, *, shape: Shape, dtype: np.dtype, grid: Shape) -> Array:
    x, y = _at_positions(key, grid)
    return reshaped(joined(x, y, dtype) if dtype.itemsize == 8 else cast(x ^ y, dtype), shape)


@generator
def bits_and_spare(key: Array, shape: Shape) -> tuple[Array, Array]:
    """`random_bits` as uint32, and as many independent words from the same run of the cipher."""
    grid = _grid(shape)
    if current_trace.get() is not None:  # the two runs become one as common subexpressions
        return random_bits(key, shape=shape, dtype=UINT32), _spare_bits(key, shape=shape, grid=grid)
    x, y = _at_positions(key, grid)
    return reshaped(x ^ y, shape), reshaped(x, shape)


@composite("threefry_spare")
def _spare_bits(key: Array, *, shape: Shape, grid: Shape) -> Array:
    return reshaped(_at_positions(key, grid)[0], shape)


@composite("threefry_at")
def key_at(key: Array, position: Array) -> Array:
    """The key at one uint64 position of the sequence that `random_bits` starts."""
    return reshaped(joined(*_enciphered(key, *words(reshaped(position, (1,)))), KEY), ())


def subkeys(key: Array, count: int) -> list[Array]:
    """The keys that `split` gives, each as a scalar, so that a loop over them makes no array."""
    return [key_at(key, full(position, (), UINT64)) for position in range(count)]
