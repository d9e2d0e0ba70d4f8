"""Making and deriving keys. A typed key is a scalar of its own dtype, and a raw key is two uint32 words.

The generators "rbg" and "unsafe_rbg" have only raw keys, of four words.
"""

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
from tracejit.random import generators, threefry
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import INTEGER, KEY, UINT32, UINT64
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

GENERATOR = "threefry2x32"
_RAW_ONLY = ("rbg", "unsafe_rbg")
Generator = str | np.dtype | None
"""A generator's name, or the dtype of its keys."""


def _generator(name: str, impl: Generator) -> str:
    if isinstance(impl, np.dtype) and impl == KEY:
        return GENERATOR
    require_choice(name, "impl", impl, (None, GENERATOR, *_RAW_ONLY))
    return str(impl or config.default_prng_impl)


def _require_threefry(name: str, impl: Generator, dtype: Any = None) -> None:
    if (chosen := _generator(name, GENERATOR if impl is None and dtype is not None else impl)) != GENERATOR:
        raise located(
            ValueError,
            f"{name}: only {GENERATOR!r} has typed keys. For {chosen!r}, make a raw one with random.PRNGKey.",
        )
    if dtype is not None and dtype != (GENERATOR if isinstance(dtype, str) else KEY):
        raise located(ValueError, f"{name}: expected dtype to be None or that of a key, but got {dtype!r}.")


def key_dtype(impl_spec: Generator = None) -> np.dtype:
    """The dtype of typed keys, which only "threefry2x32" has."""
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
    """A raw key: the two uint32 words of `key(seed)`. Every function here takes either kind.

    With "rbg" or "unsafe_rbg" as `impl`, or as the `default_prng_impl` setting, it has four words.
    """
    chosen, seeded = _generator("random.PRNGKey", impl), _seeded("random.PRNGKey", seed)
    return key_data(seeded) if chosen == GENERATOR else generators.four_words(seeded, seeded)


def _has_four_words(x: Array) -> bool:
    return x.dtype == UINT32 and x.shape[-1:] == (4,)


def _typed(name: str, given: Any) -> Array:
    """Keys as the generators take them: typed, unless they have four words."""
    x = to_array(given, name)
    if x.dtype == KEY or _has_four_words(x):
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
    """The key argument of a function, as a typed scalar or as four words."""
    x = _typed(name, given)
    if shape := x.shape if x.dtype == KEY else x.shape[:-1]:
        raise located(
            ValueError,
            f"{name}: expected one key, but got keys of shape {shape}. "
            "Index them, or map over them with vmap.",
        )
    return x


def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, along a new last axis. Raw keys are returned as they are."""
    x = _typed("random.key_data", keys)
    if x.dtype != KEY:
        return x
    return views.concatenate(*[reshaped(word, (*x.shape, 1)) for word in threefry.words(x)], axis=x.ndim)


def wrap_key_data(key_bits_array: ArrayLike, *, impl: Generator = None, dtype: Any = None) -> Array:
    """Typed keys from uint32 words with a last axis of 2. It undoes `key_data`."""
    _require_threefry("random.wrap_key_data", impl, dtype)
    x = _typed("random.wrap_key_data", key_bits_array)
    if x.dtype != KEY:
        raise located(
            TypeError, f"random.wrap_key_data: expected two uint32 words for a key, but got {x.type}."
        )
    return x


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator of these keys, which `key` and `wrap_key_data` take as `impl`."""
    if _typed("random.key_impl", keys).dtype == KEY:
        return GENERATOR
    return "unsafe_rbg" if config.default_prng_impl == "unsafe_rbg" else "rbg"


def clone(key: ArrayLike) -> Array:
    """The same keys. It tells a reader that they are used twice on purpose."""
    _typed("random.clone", key)
    return to_array(key, "random.clone")


def _like(keys: Array, model: Any) -> Array:
    return keys if model.dtype == KEY else key_data(keys)


def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """`num` new, independent keys, of the same kind as `key`. `num` may be a shape."""
    name = "random.split"
    return _like(generators.new_keys(one_key(name, key), static_shape(name, num)), key)


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key from a key and an integer of any size, such as the number of a step."""
    name = "random.fold_in"
    return _like(generators.key_at(one_key(name, key), _bits(name, "data", data)), key)
