"""Inserting, deleting and trimming entries along an axis, and joining by index notation."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tracejit.numpy.arguments import Axis, require_choice, several_axes
from tracejit.numpy.conversion import asarray
from tracejit.numpy.creation.filled import zeros
from tracejit.numpy.creation.ranges import slice_values
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import index_operand, take
from tracejit.numpy.manipulation.joining import concatenate, join
from tracejit.numpy.manipulation.shapes import flat_or_along, moveaxis, ravel
from tracejit.numpy.operands import ArrayLike, as_bool, broadcasted, conform, sliced
from tracejit.numpy.sort_primitives.declarations import sorting_order
from tracejit.primitives.views import other_axes, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import scalar_type, to_array
from tracejit.trace.arrays.scalars import example_of
from tracejit.trace.boundary import array_method, public_methods
from tracejit.trace.errors import located


def _require_within(name: str, places: np.ndarray, size: int, last: int) -> None:
    outside = places[(places < -size) | (places > last)]
    if outside.size:
        raise located(IndexError, f"{name}: expected indices from {-size} to {last}, but got {outside[0]}.")


def _indices_or_mask(name: str, obj: Any, size: int) -> Array:
    """The `obj` argument of `insert` and `delete` as an array of indices, or a mask."""
    if isinstance(obj, slice):
        chosen = range(size)[obj]
        return positions(len(chosen), chosen.start, chosen.step)
    given = asarray(obj)
    if given.dtype == dtypes.BOOL and given.ndim:
        return given
    return index_operand(name, given if given.size else given.astype(int))


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """The array without the entries that an index, indices, a slice or a mask picks along an axis.

    Several traced indices need `assume_unique_indices`, since repeats would change the result's size.
    """
    x, axis = flat_or_along("delete", arr, axis)
    size = x.shape[axis]
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        _require_within("delete", np.asarray(obj), size, size - 1)
        at = int(obj) % size
        return join([sliced(x, axis, 0, at), sliced(x, axis, at + 1, None)], axis)
    places = ravel(_indices_or_mask("delete", obj, size))
    if places.dtype != dtypes.BOOL and (assume_unique_indices or places.size == 1):
        kept = zeros(size, int).at[places].set(1) == 0
        count = max(size - places.size, 0)
        slots = where(kept, kept.cumsum() - 1, count)
        sources = zeros(count, int).at[slots].set(positions(size), mode="drop")
        return take(x, sources, axis, mode="clip")
    known = places.concretize("delete() without assume_unique_indices=True")
    if known.dtype != dtypes.BOOL:
        _require_within("delete", known, size, size - 1)
    elif known.size != size:
        raise located(ValueError, f"delete: expected a mask of {size} bools, but got {known.size}.")
    return take(x, np.delete(np.arange(size), known), axis, mode="clip")


def _ranks(places: Array) -> Array:
    """Where each would be after a stable sort."""
    order = sorting_order("insert", [places], 0)
    return zeros(places.shape, int).at[order].set(positions(places.size), mode="clip")


def insert(arr: ArrayLike, obj: Any, values: Any, axis: int | None = None) -> Array:
    """The array with `values`, in its dtype, before the given indices along an axis. They may be traced."""
    x, axis = flat_or_along("insert", arr, axis)
    size, kind = x.shape[axis], (x.dtype, x.weakness)
    places = _indices_or_mask("insert", obj, size)
    if places.ndim > 1:
        raise located(ValueError, f"insert: expected an index or a vector of them, but got {places.type}.")
    if places.dtype == dtypes.BOOL:
        places = asarray(np.flatnonzero(places.concretize("insert() with a mask")))
    new = conform("insert", asarray(values, x.dtype) if isinstance(values, list | tuple) else values, kind)
    new = reshaped(new, (1,) * (x.ndim - new.ndim) + new.shape)
    new = new if places.ndim else moveaxis(new, 0, axis)
    count = new.shape[axis] if places.size == 1 else places.size
    new = broadcasted("insert", new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if isinstance(obj, int | np.integer):
        _require_within("insert", np.asarray(obj), size, size)
        return join([sliced(x, axis, 0, int(obj)), new, sliced(x, axis, int(obj), None)], axis)
    # Insertion points run from 0 to `size`. Indexing an array of them raises for one out of bounds, under jit
    # too.
    starts = positions(size + 1)[ravel(where(places < 0, places - 1, places))]
    targets = starts + (positions(count) if places.size == 1 else _ranks(starts))
    added = zeros(size + count, int).at[targets].set(positions(count, size + 1), mode="clip")
    sources = where(added == 0, (added == 0).cumsum(), added) - 1
    return take(join([x, new], axis), sources, axis, mode="clip")


@public_methods(array_method)
class _Joiner:
    """Index it with arrays, numbers and slices to join them: `r_` along rows, and `c_` as columns.

    A first string "axis,ndmin,place" gives the axis, the least rank, and where the axes of an array
    of lower rank go. "r" or "c" makes a vector result a row or a column.
    """

    def __init__(self, name: str, axis: int, rank: int, place: int) -> None:
        self.name, self.defaults = name, (axis, rank, place)

    def _options(self, directive: str) -> tuple[int, ...]:
        if directive in ("r", "c"):
            return self.defaults
        if not re.fullmatch(r"-?\d+(,-?\d+){0,2}", directive.replace(" ", "")):
            raise located(
                ValueError,
                f"{self.name}: expected 'r', 'c' or 1 to 3 integers such as '0,2', but got {directive!r}.",
            )
        given = tuple(map(int, directive.split(",")))
        return given + self.defaults[len(given) :]

    def _part(self, item: Any, rank: int, place: int) -> Array:
        if isinstance(item, slice):
            item = slice_values(item)
        x = to_array(item, self.name) if scalar_type(item) or isinstance(item, Array) else asarray(item)
        extra = max(rank - x.ndim, 0)
        first = min(max(place + extra + 1 if place < 0 else place, 0), extra)
        return reshaped(x, (1,) * first + x.shape + (1,) * (extra - first))

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = items.pop(0) if items and isinstance(items[0], str) else None
        axis, rank, place = self.defaults if directive is None else self._options(directive)
        result = concatenate([self._part(item, max(rank, 1), place) for item in items], axis)
        if all(scalar_type(x) and not isinstance(x, np.generic) for x in map(example_of, items)):
            result = result.astype(asarray(items).dtype)
        if directive in ("r", "c") and result.ndim == 1:
            return result[None] if directive == "r" else result[:, None]
        return result


r_, c_ = _Joiner("r_", 0, 1, -1), _Joiner("c_", -1, 2, 0)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axis = None) -> Array:
    """The array without the slices of zeros at the front ("f") and back ("b") of axes, by default all.

    The values must be known, so it cannot take an argument of `jit`.
    """
    x, ends = to_array(filt, "trim_zeros"), trim.lower() if isinstance(trim, str) else trim
    require_choice("trim_zeros", "trim", ends, ("fb", "bf", "f", "b"))
    occupied = as_bool("trim_zeros", x).concretize("trim_zeros()")
    for along in several_axes("trim_zeros", axis, x.ndim):
        found = np.flatnonzero(occupied.any(other_axes(x.ndim, (along,))))
        if found.size:
            x = sliced(
                x, along, int(found[0]) if "f" in ends else 0, int(found[-1]) + 1 if "b" in ends else None
            )
        else:
            x = sliced(x, along, 0, 0)
    return x
