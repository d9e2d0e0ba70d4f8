"""Making and deriving keys. A typed key is a scalar of its own dtype, and a raw key is two uint32 words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import require_choice, static_shape
from tracejit.numpy.operands import ArrayLike, cast, sliced
from tracejit.primitives import views
from tracejit.primitives.views import reshaped
from tracejit.random import threefry
from tracejit.trace.array import Array
from tracejit.trace.conversion import to_array
from tracejit.trace.dtypes import INTEGER, KEY, UINT32
from tracejit.trace.errors import located
from tracejit.trace.tracer import full


def _require_threefry(name: str, impl: str | None, dtype: Any = None) -> None:
    require_choice(name, "impl", impl, (None, "threefry2x32"))
    if dtype is not None and dtype != KEY:
        raise located(ValueError, f"{name}: expected dtype to be None or that of a key, but got {dtype!r}.")


def _word(name: str, role: str, value: Any) -> Array:
    """The low 32 bits of an integer scalar."""
    x = to_array(value % 2**32 if type(value) is int else value, name)
    if x.shape or x.dtype not in INTEGER:
        advice = " Use vmap for an array of them." if x.shape else ""
        raise located(TypeError, f"{name}: expected an integer scalar as {role}, but got {x.type}.{advice}")
    return cast(x, UINT32)


def _seeded(name: str, seed: ArrayLike) -> Array:
    return threefry.joined(full(0, (), UINT32), _word(name, "the seed", seed), KEY)


def key(seed: ArrayLike, *, impl: str | None = None, dtype: Any = None) -> Array:
    """A typed key from an integer, which may be traced.

    As in 32-bit JAX, only the seed's low 32 bits count. `wrap_key_data` sets all 64 bits of a key.
    """
    _require_threefry("random.key", impl, dtype)
    return _seeded("random.key", seed)


def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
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
    high, low = (reshaped(sliced(x, x.ndim - 1, n, n + 1), x.shape[:-1]) for n in range(2))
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


def wrap_key_data(key_bits_array: ArrayLike, *, impl: str | None = None, dtype: Any = None) -> Array:
    """Typed keys from uint32 words with a last axis of 2. It undoes `key_data`."""
    _require_threefry("random.wrap_key_data", impl, dtype)
    return _typed("random.wrap_key_data", key_bits_array)


def _like(keys: Array, model: Any) -> Array:
    return keys if model.dtype == KEY else key_data(keys)


def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """`num` new, independent keys, of the same kind as `key`. `num` may be a shape."""
    name = "random.split"
    return _like(threefry.random_bits(one_key(name, key), shape=static_shape(name, num), dtype=KEY), key)


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key from a key and the low 32 bits of an integer, such as the number of a step."""
    name = "random.fold_in"
    return _like(threefry.key_at(one_key(name, key), _word(name, "data", data)), key)
