"""Random words from a state of 128 bits, in XLA's order. `jax.lax.rng_bit_generator` is this."""

from __future__ import annotations

import enum
import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_choice, static_shape
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.operands import ArrayLike, cast, sliced
from tracejit.primitives.views import replaced, reshaped
from tracejit.random.threefry import encipher, joined, words
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import UINT32, UINT64
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

# The constants of Philox 4x32-10 (Salmon et al., 2011).
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


class RandomAlgorithm(enum.IntEnum):
    """The generators of `rng_bit_generator`. The default is Philox."""

    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2


def _low_first(x: Array) -> tuple[Array, Array]:
    return words(x)[::-1]


def _philox(key: Array, counter: Array, shape: Shape, is_wide: bool) -> tuple[Array, int]:
    """The words, and how many counters they used. The key is also the upper half of the counter."""
    size = math.prod(shape)
    count = -(-size // (2 if is_wide else 4))
    lower = counter + cast(positions(count), UINT64)
    (a, b), (c, d), (first, second) = map(_low_first, (lower, key + cast(lower < counter, UINT64), key))
    for _ in range(_ROUNDS):
        (a_high, a_low), (c_high, c_low) = (words(cast(x, UINT64) * m) for x, m in zip((a, c), _MULTIPLIERS))
        a, b, c, d = c_high ^ b ^ first, c_low, a_high ^ d ^ second, a_low
        first, second = first + _KEY_STEPS[0], second + _KEY_STEPS[1]
    blocks = stack([joined(b, a, UINT64), joined(d, c, UINT64)] if is_wide else [a, b, c, d], 1)
    return reshaped(sliced(reshaped(blocks, (blocks.size,)), 0, 0, size), shape), count


def _threefry(key: Array, counter: Array, shape: Shape, is_wide: bool) -> tuple[Array, int]:
    """A counter's two words are neighbours along the first axis of even size, or else the longest."""
    sizes = shape or (1,)
    axis = next((n for n, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    halved = sizes if is_wide else replaced(sizes, axis, -(-sizes[axis] // 2))
    count = math.prod(halved)
    counters = reshaped(counter + cast(positions(count), UINT64), halved)
    low, high = encipher(_low_first(key), _low_first(counters))
    if is_wide:
        return reshaped(joined(high, low, UINT64), shape), count
    both = reshaped(stack([low, high], axis + 1), replaced(halved, axis, 2 * halved[axis]))
    return reshaped(sliced(both, axis, 0, sizes[axis]), shape), count


def rng_bit_generator(
    key: ArrayLike,
    shape: Any,
    dtype: Any = np.uint32,
    algorithm: RandomAlgorithm = RandomAlgorithm.RNG_DEFAULT,
) -> tuple[Array, Array]:
    """The next state, and random unsigned integers. A state is four uint32, or two uint64."""
    name = "rng_bit_generator"
    state, sizes, dtype = to_array(key, name), static_shape(name, shape), dtypes.canonical(dtype, name)
    require_choice(name, "algorithm", algorithm, list(RandomAlgorithm))
    if (state.shape, state.dtype) not in (((4,), UINT32), ((2,), UINT64)):
        raise located(
            TypeError, f"{name}: expected four uint32 or two uint64 as the key, but got {state.type}."
        )
    if dtype.kind != "u":
        raise located(TypeError, f"{name}: expected an unsigned integer dtype, but got {dtype}.")
    whole = state if state.dtype == UINT64 else joined(state[1::2], state[::2], UINT64)
    generate = _threefry if algorithm == RandomAlgorithm.RNG_THREE_FRY else _philox
    bits, used = generate(whole[0], whole[1], sizes, dtype == UINT64)
    whole = stack([whole[0], whole[1] + used])
    return whole if state.dtype == UINT64 else reshaped(stack(_low_first(whole), 1), (4,)), cast(bits, dtype)
