"""Packing bits into wider words and back: bools into bytes, or one dtype into another."""

from __future__ import annotations

import numpy as np

from tracejit.numpy.arguments import require_choice, static_int
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.shapes import flat_or_along, moveaxis
from tracejit.numpy.operands import ArrayLike, as_bool, cast, resized
from tracejit.primitives import elementwise
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import BITWISE, UINT8
from tracejit.trace.errors import located


def _shifts(name: str, bitorder: str) -> Array:
    require_choice(name, "bitorder", bitorder, ("big", "little"))
    return cast(positions(8, 7, -1) if bitorder == "big" else positions(8), UINT8)


def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Whether each element is nonzero, eight to a uint8 along an axis. Zeros fill the last byte."""
    x, axis = flat_or_along("packbits", a, axis)
    require_dtype("packbits", x.type, BITWISE)
    count = -(-x.shape[axis] // 8)
    bits = resized(cast(as_bool("packbits", moveaxis(x, axis, -1)), UINT8), -1, 8 * count)
    weighted = reshaped(bits, (*bits.shape[:-1], count, 8)) << _shifts("packbits", bitorder)
    return moveaxis(weighted.sum(-1, UINT8), -1, axis)


def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The bits of uint8 values, as zeros and ones along an axis. A negative `count` drops that many."""
    x, axis = flat_or_along("unpackbits", a, axis)
    if x.dtype != UINT8:
        raise located(TypeError, f"unpackbits: expected uint8, but got {x.type}. Convert it with .astype.")
    available = 8 * x.shape[axis]
    length = available if count is None else static_int("unpackbits", count, "count")
    if length < -available:
        raise located(ValueError, f"unpackbits: cannot drop {-length} of {available} bits.")
    bits = (moveaxis(x, axis, -1)[..., None] >> _shifts("unpackbits", bitorder)) & 1
    return moveaxis(resized(reshaped(bits, (*bits.shape[:-2], available)), -1, length), -1, axis)


def _bitcast(x: Array, dtype: np.dtype) -> Array:
    return cast(x, dtype) if x.dtype == dtype else elementwise.bitcast(x, dtype=dtype)


def reinterpreted(name: str, x: Array, dtype: np.dtype) -> Array:
    """The bits of `x` as another dtype.

    A narrower dtype adds a last axis of pieces, the least significant first. A wider one consumes such an
    axis.
    """
    if x.itemsize == dtype.itemsize:
        return _bitcast(x, dtype)
    narrow, wide = sorted((x.itemsize, dtype.itemsize))
    word, target = np.dtype(f"u{wide}"), np.dtype(f"u{dtype.itemsize}")
    bits = _bitcast(x, np.dtype(f"u{x.itemsize}"))
    shifts = cast(positions(wide // narrow, 0, 8 * narrow), word)
    if x.itemsize == wide:
        return _bitcast(cast(bits[..., None] >> shifts, target), dtype)
    if x.shape[-1:] != shifts.shape:
        raise located(
            ValueError, f"{name}: expected a last axis of {shifts.size} to make {dtype}, but got {x.type}."
        )
    return _bitcast((cast(bits, word) << shifts).sum(-1, dtype=word), dtype)
