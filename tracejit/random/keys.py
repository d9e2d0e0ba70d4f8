"""Making and deriving keys. A typed key is a scalar of its own dtype, and a raw key is two uint32 words."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_choice, static_shape
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.manipulation.joining import unstack
from tracejit.numpy.operands import ArrayLike, cast
from tracejit.primitives import views
from tracejit.primitives.elementwise import bitcast
from tracejit.primitives.views import reshaped
from tracejit.random import threefry
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import INTEGER, KEY, UINT32, UINT64
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

GENERATOR = "threefry2x32"
Generator = str | np.dtype | None
"""A generator's name, or the dtype of its keys."""


def _require_threefry(name: str, impl: Generator, dtype: Any = None) -> None:
    if not (isinstance(impl, np.dtype) and impl == KEY):
        require_choice(name, "impl", impl, (None, GENERATOR))
    if dtype is not None and dtype != (GENERATOR if isinstance(dtype, str) else KEY):
        raise located(ValueError, f"{name}: expected dtype to be None or that of a key, but got {dtype!r}.")


def key_dtype(impl_spec: Generator = None) -> np.dtype:
    """The dtype of typed keys. The only generator is "threefry2x32"."""
    _require_threefry("random.key_dtype", impl_spec)
    return KEY


def _python_bits(value: int) -> int:
    if -(2**63) <= value < 2**64:
        return value % (2**32 if -(2**31) <= value < 0 else 2**64)
    digits = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    return int.from_bytes(hashlib.blake2b(digits, digest_size=8).digest(), "little")


def _bits(name: str, role: str, value: Any) -> Array:
    """An integer scalar as a uint64, whatever its dtype. One that fits in an int32 has only its 32 bits."""
    if isinstance(value, int) and not isinstance(value, bool):
        return full(_python_bits(value), (), UINT64)
    x = to_array(value, name)
    if x.shape or x.dtype not in INTEGER:
        advice = " Use vmap for an array of them." if x.shape else ""
        raise located(TypeError, f"{name}: expected an integer scalar as {role}, but got {x.type}.{advice}")
    low = cast(cast(x, UINT32), UINT64)
    return low if x.dtype.itemsize < 8 else where((x < 0) & (x >= -(2**31)), low, cast(x, UINT64))


def _seeded(name: str, seed: ArrayLike) -> Array:
    bits = _bits(name, "the seed", seed)
    if follows_jax() and not config.narrow_inputs:  # JAX then keeps all the bits of a negative int64
        if isinstance(seed, int):
            bits = full(seed % 2**64, (), UINT64) if -(2**63) <= seed < 0 else bits
        elif (x := to_array(seed, name)).dtype.itemsize == 8:
            bits = cast(x, UINT64)
    return bitcast(bits & 0xFFFFFFFF if config.narrow_inputs else bits, dtype=KEY)


def key(seed: ArrayLike, *, impl: Generator = None, dtype: Any = None) -> Array:
    """A typed key from an integer, which may be traced.

    A seed that fits in 32 bits gives JAX's key, so -1 and `2**32 - 1` are one seed. All the bits of a wider
    one are used, and it is hashed if it has more than 64. The `narrow_inputs` setting keeps the low 32, as
    JAX does.
    """
    _require_threefry("random.key", impl, dtype)
    return _seeded("random.key", seed)


def PRNGKey(seed: ArrayLike, *, impl: Generator = None) -> Array:
    """A raw key: the two uint32 words of `key(seed)`. Every function here takes either kind."""
    _require_threefry("random.PRNGKey", impl)
    return key_data(_seeded("random.PRNGKey", seed))


def _typed(name: str, given: Any) -> Array:
    x = to_array(given, name)
    if x.dtype == KEY:
        return x
    if x.dtype != UINT32 or x.shape[-1:] != (2,):
        raise located(
            TypeError,
            f"{name}: expected a key, or its two uint32 words, but got {x.type}. "
            "Make one with random.key(seed).",
        )
    high, low = unstack(x, axis=-1)
    return threefry.joined(high, low, KEY)


def one_key(name: str, given: Any) -> Array:
    """The key argument of a function, as a typed scalar."""
    x = _typed(name, given)
    if x.shape:
        raise located(
            ValueError,
            f"{name}: expected one key, but got keys of shape {x.shape}. "
            "Index them, or map over them with vmap.",
        )
    return x


def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, along a new last axis. Raw keys are returned as they are."""
    x = _typed("random.key_data", keys)
    return views.concatenate(*[reshaped(word, (*x.shape, 1)) for word in threefry.words(x)], axis=x.ndim)


def wrap_key_data(key_bits_array: ArrayLike, *, impl: Generator = None, dtype: Any = None) -> Array:
    """Typed keys from uint32 words with a last axis of 2. It undoes `key_data`."""
    _require_threefry("random.wrap_key_data", impl, dtype)
    return _typed("random.wrap_key_data", key_bits_array)


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator of these keys, which `key` and `wrap_key_data` take as `impl`."""
    _typed("random.key_impl", keys)
    return GENERATOR


def clone(key: ArrayLike) -> Array:
    """The same keys. It tells a reader that they are used twice on purpose."""
    _typed("random.clone", key)
    return to_array(key, "random.clone")


def _like(keys: Array, model: Any) -> Array:
    return keys if model.dtype == KEY else key_data(keys)


def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """`num` new, independent keys, of the same kind as `key`. `num` may be a shape."""
    name = "random.split"
    return _like(threefry.random_bits(one_key(name, key), shape=static_shape(name, num), dtype=KEY), key)


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key from a key and an integer of any size, such as the number of a step."""
    name = "random.fold_in"
    return _like(threefry.key_at(one_key(name, key), _bits(name, "data", data)), key)
