"""The supported dtypes, and the rules that promote them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tracejit.runtime.settings import config
from tracejit.trace.boundary import follows_jax
from tracejit.trace.errors import located
from tracejit.trace.errors.blame import with_culprit

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)


class extended(np.void):  # type: ignore[misc]
    """The category of the dtypes that are not numbers, for `issubdtype`. That of a key is the only one."""


class prng_key(extended):  # type: ignore[misc]
    """The category of a random key's dtype, for `issubdtype`. jaxtyping knows a key by this name."""


KEY = np.dtype((prng_key, [("key", np.uint64)]))
"""A random key: 64 opaque bits, which can be moved and bitcast but not computed with."""

FLOAT0 = np.dtype([("float0", np.void, 0)])
"""JAX's dtype for the tangents of integers. Only NumPy arrays have it, and as operands they are False."""

SIGNED = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGER = SIGNED | UNSIGNED
HALF = frozenset({FLOAT16, BFLOAT16})
FLOATING = HALF | {FLOAT32, FLOAT64}
NUMBER = INTEGER | FLOATING
BITWISE = INTEGER | {BOOL}
ORDERED = NUMBER | {BOOL}
COMPLEX: frozenset[np.dtype] = frozenset({COMPLEX64, COMPLEX128})
INEXACT = FLOATING | COMPLEX
ARITHMETIC = ORDERED | COMPLEX
"""What can be added and multiplied."""
ANY = ARITHMETIC | {KEY}

PART: dict[np.dtype, np.dtype] = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}
WHOLE: dict[np.dtype, np.dtype] = {FLOAT32: COMPLEX64, FLOAT64: COMPLEX128}

NARROWER = {
    np.dtype(f"{family}{2 * bits}"): np.dtype(f"{family}{bits}")
    for family, bits in [("int", 32), ("uint", 32), ("float", 32), ("complex", 64)]
}
"""What each dtype of 64-bit numbers becomes in 32-bit JAX."""

Weakness = int
"""False if strong, True if weak, or `FROM_INTEGERS`. Native code compares it by identity."""
FROM_INTEGERS: Weakness = 2
"""Weak, but never narrowed below float32: a float made from an integer array, or a list of weak scalars."""

_CANONICAL = {dtype: dtype for dtype in ANY}
_WIDER = {
    BOOL: (INT8, UINT8),
    UINT8: (UINT16, INT16),
    UINT16: (UINT32, INT32),
    UINT32: (UINT64, INT64),
    INT8: (INT16,),
    INT16: (INT32,),
    INT32: (INT64,),
    FLOAT16: (FLOAT32,),
    BFLOAT16: (FLOAT32,),
    FLOAT32: (FLOAT64, COMPLEX64),
    FLOAT64: (COMPLEX128,),
    COMPLEX64: (COMPLEX128,),
}


def name(dtype: np.dtype) -> str:
    return "key" if dtype == KEY else "float0" if dtype == FLOAT0 else dtype.name


def printed(dtype: np.dtype) -> str:
    """The name that users see. Files hold `name`, which does not depend on whose rules are followed."""
    return "key<fry>" if dtype == KEY and follows_jax() else name(dtype)


def default_float() -> np.dtype:
    return FLOAT32 if config.default_float == "float32" else FLOAT64


def canonical(dtype: Any, operation: str = "dtype") -> np.dtype:
    """The supported dtype that a user's `dtype=` argument means. `float` is the default float."""
    if dtype is float or dtype is complex:
        return default_float() if dtype is float else WHOLE[default_float()]
    try:
        given = np.dtype(dtype)
    except TypeError:
        raise located(TypeError, f"{operation}: expected a dtype, but got {dtype!r}.") from None
    found = _CANONICAL.get(given if given.isnative else given.newbyteorder("="))
    if found is None:
        supported = "bool, (u)int8 to (u)int64, float16, bfloat16, float32, float64 and complex"
        message = f"{operation}: dtype {given} is not supported. The dtypes are {supported}."
        raise with_culprit(located(TypeError, message), given)
    return found


def kind(dtype: np.dtype) -> int:
    """0 for bool, 1 for integers, 2 for floats, 3 for complex numbers."""
    return 2 if dtype in FLOATING else 3 if dtype in COMPLEX else 0 if dtype == BOOL else 1


@functools.cache
def _upper_bounds(dtype: np.dtype) -> frozenset[np.dtype]:
    return frozenset({dtype}).union(*map(_upper_bounds, _WIDER.get(dtype, ())))


@functools.cache
def _join(first: tuple[np.dtype, Weakness], second: tuple[np.dtype, Weakness]) -> tuple[np.dtype, Weakness]:
    (x, x_weak), (y, y_weak) = first, second
    if first == second:
        return first
    if KEY in (x, y):
        raise located(TypeError, "a random key cannot be combined with numbers. Use random.key_data(key).")
    if kind(x) > kind(y):
        return _join(second, first)
    if kind(x) == 2 and kind(y) == 3 and not x_weak:  # a float keeps its precision as it becomes complex
        return (COMPLEX128 if x == FLOAT64 else COMPLEX64 if y_weak else y), False
    if kind(x) != kind(y):
        return y, y_weak and max(x_weak, y_weak)
    if x_weak and y_weak:  # one of them may have been narrowed to 32 bits
        return x if x.itemsize < y.itemsize else y, max(x_weak, y_weak)
    if x_weak or y_weak:
        strong = y if x_weak else x
        return FLOAT32 if strong in HALF and FROM_INTEGERS in (x_weak, y_weak) else strong, False
    common = _upper_bounds(x) & _upper_bounds(y)
    if not common:  # uint64 with a signed integer
        return FLOAT64, True
    return max(common, key=lambda dtype: len(_upper_bounds(dtype))), False


def promote(operands: Sequence[tuple[np.dtype, Weakness]]) -> tuple[np.dtype, Weakness]:
    """The (dtype, weak) in which operands of these (dtype, weak) meet."""
    dtype, weak = functools.reduce(_join, operands)
    if weak and dtype in INEXACT and any(x in INTEGER and not x_weak for x, x_weak in operands):
        return dtype, FROM_INTEGERS
    return dtype, weak


def joint_weakness(operands: Sequence[Weakness]) -> Weakness:
    """That of a result which is computed from operands of one dtype."""
    return all(operands) and max(operands)


def extremes(dtype: np.dtype) -> tuple[Any, Any]:
    """The least and the greatest value of a dtype; the infinities for a float."""
    if dtype in FLOATING:
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
