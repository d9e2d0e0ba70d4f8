"""Reading and updating windows of an array at positions that are data.

`gather` and `scatter` take one integer array of start positions for each of `axes` (which
increase). These arrays share a shape, the *positions*. A window spans the whole of every other
axis. Gathered values and updates have the shape positions + window.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.primitives import elementwise, summation, views
from tracejit.primitives.elementwise import Operation, is_linear, like, require_dtype, select
from tracejit.primitives.reductions import UFUNCS, combinable
from tracejit.primitives.views import (
    Axes,
    batch_size,
    broadcast_batch,
    instantiate_zeros,
    require_axes,
    shifted,
)
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import limits, located
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType, Shape


class Update(NamedTuple):
    """A cotangent that is zero outside some windows, and so is added to the sum so far in place."""

    values: Array
    starts: tuple[Array, ...]
    axes: Axes
    mask: Array | None = None
    """Where the values count, if they came from a masked cotangent. They are zero elsewhere."""
    shape: Shape | None = None
    """The shape that the windows refer to, if they were read from a reshape of the array."""

    def add_to(self, total: Array) -> Array:
        values = self.values
        if values.dtype != total.dtype:
            values = elementwise.convert(values, dtype=total.dtype)
        unique = self.starts[0].size <= 1
        array = views.reshaped(total, total.shape if self.shape is None else self.shape)
        array = scatter(array, values, *self.starts, axes=self.axes, combine="add", unique=unique)
        return views.reshaped(array, total.shape)

    def before_transpose(self, permutation: Axes) -> Update:
        """The update of the array that this one's is a transpose of."""
        rank = self.starts[0].ndim
        order = (*range(rank), *(rank + axis for axis in views.inverse_permutation(permutation)))
        starts = dict(sorted(zip((permutation[axis] for axis in self.axes), self.starts), key=lambda x: x[0]))
        mask = None if self.mask is None else views.transpose(self.mask, permutation=order)
        values = views.transpose(self.values, permutation=order)
        return Update(values, tuple(starts.values()), tuple(starts), mask)


def window_shape(shape: Shape, axes: Axes, sizes: Shape) -> Shape:
    given = dict(zip(axes, sizes))
    return tuple(given.get(axis, size) for axis, size in enumerate(shape))


def window_sizes(updates: Any, starts: Sequence[Any], axes: Axes) -> Shape:
    return tuple(updates.shape[starts[0].ndim + axis] for axis in axes)


def _gather_type(
    x: ArrayType, *starts: ArrayType, axes: Axes, sizes: Shape, name: str = "gather"
) -> ArrayType:
    require_axes(name, x, axes)
    if not starts or not len(starts) == len(axes) == len(sizes) or list(axes) != sorted(axes):
        raise located(
            TypeError, f"{name}: expected a start and a size for each of the increasing axes {axes}."
        )
    for start in starts:
        if start is not ArrayType(starts[0].shape, dtypes.INT64):
            raise located(TypeError, f"{name}: expected int64 starts of one shape, but got {list(starts)}.")
    if starts[0].size and not all(0 <= size <= x.shape[axis] for axis, size in zip(axes, sizes)):
        raise located(IndexError, f"{name}: a window of {sizes} does not fit along axes {axes} of {x}.")
    return x.with_shape(starts[0].shape + window_shape(x.shape, axes, sizes))


def _numpy_index(shape: Shape, starts: Sequence[np.ndarray], axes: Axes, window: Shape) -> tuple[Any, ...]:
    """A NumPy index that picks positions + window."""
    if starts[0].ndim == 0:
        first = dict(zip(axes, map(int, starts)))
        return tuple(slice(first.get(n, 0), first.get(n, 0) + size) for n, size in enumerate(window))
    expanded = dict(zip(axes, (start.reshape(start.shape + (1,) * len(window)) for start in starts)))
    return tuple(expanded.get(n, 0) + offsets for n, offsets in enumerate(np.indices(window, sparse=True)))


def _gather_reference(x: np.ndarray, *starts: np.ndarray, axes: Axes, sizes: Shape) -> np.ndarray:
    window = window_shape(x.shape, axes, sizes)
    clamped = [np.clip(start, 0, x.shape[axis] - size) for start, axis, size in zip(starts, axes, sizes)]
    if starts[0].ndim and set(sizes) == {1}:  # whole rows at a time, which is much faster
        return np.moveaxis(x, axes, range(len(axes)))[tuple(clamped)].reshape(starts[0].shape + window)
    return x[_numpy_index(x.shape, clamped, axes, window)]


def clamp_starts(shape: Shape, starts: Sequence[Array], axes: Axes, sizes: Shape) -> list[Array]:
    """The nearest starts at which the windows fit."""
    return [
        elementwise.minimum(elementwise.maximum(start, like(0, start)), like(shape[axis] - size, start))
        for start, axis, size in zip(starts, axes, sizes)
    ]


def windows_fit(shape: Shape, starts: Sequence[Array], axes: Axes, sizes: Shape) -> Array:
    """Whether each window lies inside the array, with the shape positions + window."""
    fits = [(start >= 0) & (start <= shape[axis] - size) for start, axis, size in zip(starts, axes, sizes)]
    for more in fits[1:]:
        fits[0] &= more
    whole = starts[0].shape + window_shape(shape, axes, sizes)
    return views.broadcast(fits[0], shape=whole, axes=tuple(range(starts[0].ndim)))


def _gather_transpose(cotangent: Array, x: ArrayType, *starts: Array, axes: Axes, sizes: Shape) -> list[Any]:
    return [Update(cotangent, tuple(clamp_starts(x.shape, starts, axes, sizes)), axes), *[None] * len(starts)]


def _with_batch_starts(starts: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    starts = broadcast_batch(starts, mapped)
    return [views.iota(shape=starts[0].shape, axis=0), *starts]


def _gather_batch(operands: Sequence[Array], mapped: Sequence[bool], axes: Axes, sizes: Shape) -> Array:
    x, *starts = operands
    if not any(mapped[1:]):
        return views.move_axis(gather(x, *starts, axes=shifted(axes), sizes=sizes), starts[0].ndim, 0)
    if not mapped[0]:
        return gather(x, *broadcast_batch(starts, mapped[1:]), axes=axes, sizes=sizes)
    starts = _with_batch_starts(starts, mapped[1:])
    picked = gather(x, *starts, axes=(0, *shifted(axes)), sizes=(1, *sizes))
    return views.reshape(picked, shape=starts[0].shape + picked.shape[starts[0].ndim + 1 :])


gather: Operation = Primitive(
    "gather",
    _gather_type,
    _gather_reference,
    jvp=lambda primals, result, tangents, **params: gather(tangents[0], *primals[1:], **params),
    transpose=_gather_transpose,
    batch=_gather_batch,
    weak_from=slice(1),
    traits=Traits(exact=True, copies=True, drawn_as="indexing"),
)
"""gather(x, *starts, axes, sizes). A start is clamped so that its window fits."""


def row(x: Array, position: Array) -> Array:
    """`x[position]` for one position, which is clamped."""
    return views.reshape(gather(x, position, axes=(0,), sizes=(1,)), shape=x.shape[1:])


def _scatter_type(
    x: ArrayType, updates: ArrayType, *starts: ArrayType, axes: Axes, combine: str, unique: bool
) -> ArrayType:
    require_dtype("scatter", x, combinable(combine))
    if updates.ndim != starts[0].ndim + x.ndim or updates is not _gather_type(
        x, *starts, axes=axes, sizes=window_sizes(updates, starts, axes), name="scatter"
    ):
        raise located(TypeError, f"scatter: {updates} is not a window of {x} for each of {starts[0]} starts.")
    return x


def _scatter_reference(
    x: np.ndarray, updates: np.ndarray, *starts: np.ndarray, axes: Axes, combine: str, unique: bool
) -> np.ndarray:
    limits.require_indexable("scatter", max(x.ndim, updates.ndim))
    sizes = window_sizes(updates, starts, axes)
    fits = np.all([(s >= 0) & (s <= x.shape[axis] - n) for s, axis, n in zip(starts, axes, sizes)], 0)
    if not fits.any():
        return x
    if starts[0].ndim:
        starts, updates = tuple(start[fits] for start in starts), updates[fits]
    index = _numpy_index(x.shape, starts, axes, window_shape(x.shape, axes, sizes))
    if combine == "set":
        result = np.array(x)
        result[index] = updates
        return result
    repeats = 1 if unique else _most_repeats(x.shape, starts, axes, sizes)
    result = np.array(x, summation.accumulator_dtype(x.dtype, repeats if combine == "add" else 1), order="C")
    updates = updates.astype(result.dtype, copy=False)
    if starts[0].ndim == 0:
        result[index] = UFUNCS[combine](result[index], updates)
    elif (
        combine == "add" and repeats > summation.SUM_CHAIN and x.dtype in (dtypes.FLOAT64, dtypes.COMPLEX128)
    ):
        summation.add_at(result, index, updates)
    else:  # NumPy's `at` is many times faster with one axis
        flat: Any = sum(n * (stride // result.itemsize) for n, stride in zip(index, result.strides))
        UFUNCS[combine].at(result.reshape(-1), flat.reshape(-1), updates.reshape(-1))
    return result.astype(x.dtype, copy=False)


def _most_repeats(shape: Shape, starts: Sequence[np.ndarray], axes: Axes, sizes: Shape) -> int:
    """A bound on how many of these windows hold any one element."""
    if starts[0].size <= summation.SUM_CHAIN:
        return starts[0].size
    places = np.ravel_multi_index(tuple(starts), [shape[axis] for axis in axes])
    return int(np.bincount(places.ravel()).max()) * math.prod(sizes)


def _scatter_jvp(
    primals: Sequence[Array],
    result: Array,
    tangents: Sequence[Array | None],
    axes: Axes,
    combine: str,
    unique: bool,
) -> Array:
    x, updates, *starts = primals
    dx, dupdates = instantiate_zeros(primals[:2], tangents[:2])

    def put(target: Array, values: Array, how: str = "add") -> Array:
        return scatter(target, values, *starts, axes=axes, combine=how, unique=unique)

    def pick(source: Array) -> Array:
        return gather(source, *starts, axes=axes, sizes=window_sizes(updates, starts, axes))

    if combine == "add" and tangents[1] is None:
        return dx
    if combine in ("set", "add"):
        return put(dx, dupdates, combine)
    if combine == "mul":
        if tangents[1] is None:
            return put(dx, updates, "mul")
        if not unique:
            raise located(
                TypeError,
                "at[].multiply: the derivative by the factors needs indices that do not repeat. "
                "Pass unique_indices=True if they do not.",
            )
        return put(dx, pick(dx) * updates + pick(x) * dupdates, "set")
    # The tangent of an extreme is the mean of the tangents of the values that tie for it.
    old, new, counting = pick(x), pick(result), summation.accumulator_dtype(x.dtype)
    kept, won = (old == new) | (old != old), (updates == new) | (updates != updates)
    winners = elementwise.convert(won, dtype=counting)
    if not unique:
        winners = pick(put(zeros(x.type.with_dtype(counting)), winners))
    ties = elementwise.maximum(winners + elementwise.convert(kept, dtype=counting), like(1, winners))
    share = elementwise.convert(1 / ties, dtype=x.dtype)
    own, given = (select(ties, t * share, like(0, t)) for ties, t in ((kept, pick(dx)), (won, dupdates)))
    return put(put(dx, own, "set"), given)


def _scatter_transpose(
    cotangent: Array, x: Any, updates: Any, *starts: Array, axes: Axes, combine: str, unique: bool
) -> list[Array | None]:
    def put(target: Array, values: Array) -> Array:
        return scatter(target, values, *starts, axes=axes, combine=combine, unique=unique)

    if combine in ("max", "min") or (combine == "mul" and is_linear(updates)):
        raise elementwise.not_linear(f"at[].{combine}")
    by_x = by_updates = None
    if is_linear(updates):
        sizes = window_sizes(updates, starts, axes)
        written = windows_fit(x.shape, starts, axes, sizes)
        if combine == "set" and not unique:  # of the updates to one element, only the last counts
            numbers = views.reshape(views.iota(shape=(updates.size,), axis=0), shape=updates.shape)
            winners = put(zeros(ArrayType(x.shape, dtypes.INT64)), numbers)
            written &= gather(winners, *starts, axes=axes, sizes=sizes) == numbers
        by_updates = select(written, gather(cotangent, *starts, axes=axes, sizes=sizes), zeros(updates))
    if is_linear(x):
        factors = updates if combine == "mul" else zeros(ArrayType(updates.shape, updates.dtype))
        by_x = cotangent if combine == "add" else put(cotangent, factors)
    return [by_x, by_updates, *[None] * len(starts)]


def _scatter_batch(operands: Sequence[Array], mapped: Sequence[bool], axes: Axes, **params: Any) -> Array:
    count = batch_size(operands, mapped)
    x, updates = (v if flag else views.repeat_first(v, count) for v, flag in zip(operands[:2], mapped))
    starts = operands[2:]
    if not any(mapped[2:]):
        return scatter(x, views.move_axis(updates, 0, starts[0].ndim), *starts, axes=shifted(axes), **params)
    starts = _with_batch_starts(starts, mapped[2:])
    updates = views.reshape(updates, shape=(*starts[0].shape, 1, *updates.shape[starts[0].ndim :]))
    return scatter(x, updates, *starts, axes=(0, *shifted(axes)), **params)


scatter: Operation = Primitive(
    "scatter",
    _scatter_type,
    _scatter_reference,
    jvp=_scatter_jvp,
    transpose=_scatter_transpose,
    batch=_scatter_batch,
    weak_from=slice(2),
    traits=Traits(sums=True, drawn_as="indexing"),
)
"""scatter(x, updates, *starts, axes, combine, unique). `combine` is "set", "add", "mul", "max" or "min".

The last "set" wins, and what "add" brings to one element is as accurate as any other sum. A window that
does not fit is dropped. `unique` promises that windows do not overlap.
"""
