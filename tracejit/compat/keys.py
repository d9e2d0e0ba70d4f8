"""What JAX accepts as the data of `fold_in`, and its generators outside `jax.random`."""

from __future__ import annotations

import functools
from typing import Any

import tracejit.numpy as tnp
from tracejit import random
from tracejit.compat.registry import provide
from tracejit.numpy.operands import kind_of
from tracejit.random.bit_generator import RandomAlgorithm, rng_bit_generator
from tracejit.random.threefry import encipher
from tracejit.trace.array import Array
from tracejit.trace.boundary import public
from tracejit.trace.dtypes import BOOL, FLOATING, UINT32
from tracejit.trace.errors import located


@functools.wraps(random.fold_in)
def fold_in(key: Any, data: Any) -> Array:
    truncates = not isinstance(data, int) and kind_of("random.fold_in", data)[0] in FLOATING | {BOOL}
    return random.fold_in(
        key, tnp.asarray(data).astype(UINT32) if truncates or isinstance(data, bool) else data
    )


@public
def threefry_2x32(keypair: Any, count: Any) -> Array:
    """Encipher uint32 words with a key of two. The first half of the words is paired with the second."""
    high, low, words = (tnp.asarray(x) for x in (*keypair, count))
    if any(x.dtype != UINT32 for x in (high, low, words)):
        raise located(TypeError, f"threefry_2x32: expected uint32, but got {high.type} and {words.type}.")
    first, second = tnp.pad(words.ravel(), (0, words.size % 2)).reshape(2, (words.size + 1) // 2)
    return tnp.concatenate(encipher((high, low), (first, second)))[: words.size].reshape(words.shape)


provide("jax.random", fold_in=fold_in)
provide("jax.extend.random", threefry_2x32=threefry_2x32)
provide("jax.lax", RandomAlgorithm=RandomAlgorithm, rng_bit_generator=rng_bit_generator)
