"""Keeping the elements that a mask picks."""

from __future__ import annotations

from typing import Any

from tracejit.numpy.arguments import refuse_out, static_shape
from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.indexing.update_values import replacement_values
from tracejit.numpy.manipulation.shapes import flat_or_along, ravel
from tracejit.numpy.operands import ArrayLike, as_bool, broadcasted
from tracejit.numpy.sorting.searching import flatnonzero
from tracejit.primitives.views import move_axis, reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def true_indices(name: str, mask: Array, size: int | None) -> Array:
    """The indices at which a vector of bools is true. With `size`, they are padded with the mask's length."""
    if size is None:
        return asarray(mask.concretize(f"{name}() without size=").nonzero()[0])
    return flatnonzero(mask, size=static_shape(name, (size,))[0], fill_value=mask.size)


def rows_at(name: str, x: Array, found: Array, fill_value: Any) -> Array:
    """The rows of `x` at these indices. The index `len(x)` gives `fill_value`, which may be a row."""
    fill = broadcasted(name, replacement_values(name, fill_value, x), (found.size, *x.shape[1:]))
    if not len(x):
        return fill
    return where(
        reshaped(found < len(x), (found.size, *[1] * (x.ndim - 1))), take(x, found, 0, mode="clip"), fill
    )


def _compress(name: str, mask: Array, x: Array, size: int | None, fill_value: Any) -> Array:
    if mask.size > len(x) and mask[len(x) :].concretize(f"{name}() with too long a condition").any():
        raise located(IndexError, f"{name}: the condition holds past the end of an axis of {len(x)}.")
    length = min(mask.size, len(x))
    return rows_at(name, x[:length], true_indices(name, mask[:length], size), fill_value)


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along an axis for which a vector of conditions holds. Those past its end are left out.

    A traced condition needs `size`. The result is truncated to it, or padded with `fill_value`.
    """
    refuse_out("compress", out)
    mask = as_bool("compress", asarray(condition) if isinstance(condition, list | tuple) else condition)
    x, axis = flat_or_along("compress", a, axis)
    if mask.ndim != 1:
        raise located(ValueError, f"compress: expected a vector as the condition, but got {mask.type}.")
    return move_axis(_compress("compress", mask, move_axis(x, axis, 0), size, fill_value), 0, axis)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """`compress` of the flattened array by the flattened condition."""
    mask, x = as_bool("extract", condition), to_array(arr, "extract")
    return _compress("extract", ravel(mask), ravel(x), size, fill_value)


def compress_method(self: Array, condition: ArrayLike, axis: int | None = None, **options: Any) -> Array:
    """`compress(condition, self, axis)`."""
    return compress(condition, self, axis, **options)
