"""Bits and new keys from one key, by the generator that it belongs to.

A key is a typed scalar of Threefry, or the four uint32 words of "rbg" or "unsafe_rbg". Those two draw their
bits with Philox, and differ in how they derive keys: "rbg" takes each half for a key of Threefry, and
"unsafe_rbg" uses Philox for that too. As in JAX, only the `default_prng_impl` setting tells them apart.
"""

from __future__ import annotations

import math

import numpy as np

from tracejit.numpy.manipulation.joining import stack
from tracejit.primitives.elementwise import bitcast
from tracejit.primitives.views import reshaped
from tracejit.random import threefry
from tracejit.random.bit_generator import rng_bit_generator
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.dtypes import KEY, UINT32, UINT64
from tracejit.trace.types import Shape

_STRIDE = 10
"""Of the blocks that Philox gives, "unsafe_rbg" takes one in this many for a key."""
_OTHER_STREAM = 0x5BD1E995
"""Flipping these bits of a key of Philox gives words that are independent of its own."""


def four_words(first: Array, second: Array) -> Array:
    """The raw keys that have these keys of Threefry, or 64-bit integers, as their halves."""
    return stack([*threefry.words(first), *threefry.words(second)], -1)


def _halves(key: Array) -> list[Array]:
    return [threefry.joined(key[n], key[n + 1], KEY) for n in (0, 2)]


def random_bits(key: Array, *, shape: Shape, dtype: np.dtype) -> Array:
    """Unsigned integers, or new typed keys."""
    if key.dtype == KEY:
        return threefry.random_bits(key, shape=shape, dtype=dtype)
    bits = rng_bit_generator(key, shape, UINT64 if dtype == KEY else dtype)[1]
    return bitcast(bits, dtype=KEY) if dtype == KEY else bits


def bits_and_spare(key: Array, shape: Shape) -> tuple[Array, Array]:
    """`random_bits` as uint32, and as many independent words."""
    if key.dtype == KEY:
        return threefry.bits_and_spare(key, shape)
    return rng_bit_generator(key, shape)[1], rng_bit_generator(key ^ _OTHER_STREAM, shape)[1]


def new_keys(key: Array, shape: Shape) -> Array:
    """Keys of the same generator."""
    if key.dtype == KEY:
        return threefry.random_bits(key, shape=shape, dtype=KEY)
    if config.default_prng_impl != "unsafe_rbg":
        return four_words(*[threefry.random_bits(half, shape=shape, dtype=KEY) for half in _halves(key)])
    return reshaped(random_bits(key, shape=(math.prod(shape), _STRIDE, 4), dtype=UINT32)[:, 0], (*shape, 4))


def key_at(key: Array, position: Array) -> Array:
    """A new key for each uint64."""
    if key.dtype == KEY:
        return threefry.key_at(key, position)
    if config.default_prng_impl != "unsafe_rbg":
        return four_words(*[threefry.key_at(half, position) for half in _halves(key)])
    return key ^ random_bits(four_words(position, position), shape=(_STRIDE, 4), dtype=UINT32)[-1]


def subkeys(key: Array, count: int) -> list[Array]:
    """The keys that `split` gives, one by one."""
    return threefry.subkeys(key, count) if key.dtype == KEY else list(new_keys(key, (count,)))
