"""Making, rearranging and slicing arrays."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import (
    is_sequence,
    one_axis,
    several_axes,
    static_int,
    static_ints,
    static_shape,
)
from tracejit.numpy.creation import filled
from tracejit.numpy.index_values import as_index, non_negative_index
from tracejit.numpy.manipulation import joining, shapes
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, permuted, promoted, shape_of, sliced
from tracejit.numpy.operands import broadcast_in_dim as broadcast_axes
from tracejit.numpy.padding import pad_with
from tracejit.primitives import views
from tracejit.primitives.indexing import clamp_starts, gather, scatter
from tracejit.primitives.views import replaced, reshaped
from tracejit.runtime.settings import config
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.sizes import same
from tracejit.trace.tracing import tracer
from tracejit.trace.types import Shape


@with_out_sharding
def full(
    shape: Any, fill_value: ArrayLike, dtype: Any = None, *, sharding: Any = None, device: Any = None
) -> Array:
    """An array filled with a number, or with an array that broadcasts to `shape`, laid out by `sharding`."""
    return filled.full(shape, fill_value, dtype, device=device, out_sharding=sharding)  # type: ignore[call-arg]


def full_like(
    x: Any, fill_value: ArrayLike, dtype: Any = None, shape: Any = None, sharding: Any = None
) -> Array:
    """An array filled with `fill_value`, with the shape and the dtype of `x` by default."""
    return filled.full_like(x, fill_value, dtype, shape, out_sharding=sharding)  # type: ignore[call-arg]


@with_out_sharding
def empty(shape: Any, dtype: Any) -> Array:
    """An array whose elements are to be overwritten. They are zeros."""
    return filled.empty(shape, dtype)


def broadcasted_iota(dtype: Any, shape: Any, dimension: int) -> Array:
    """An array whose elements are their positions along one axis."""
    shape = static_shape("broadcasted_iota", shape)
    counts = views.iota(shape=shape, axis=one_axis("broadcasted_iota", dimension, len(shape)))
    return cast(counts, dtypes.canonical(dtype, "broadcasted_iota"))


def iota(dtype: Any, size: int) -> Array:
    """The numbers from 0 up to `size`."""
    return broadcasted_iota(dtype, (size,), 0)


def shape_as_value(shape: Sequence[int]) -> Array:
    """A shape as a vector of integers."""
    return to_array(np.array(static_shape("shape_as_value", shape), np.int64), "shape_as_value")


def broadcast(operand: ArrayLike, sizes: Sequence[int]) -> Array:
    """Repeat an array along new leading axes."""
    return shapes.broadcast_to(operand, static_shape("broadcast", sizes) + shape_of(operand))


def broadcast_in_dim(operand: ArrayLike, shape: Any, broadcast_dimensions: Sequence[int]) -> Array:
    """Broadcast to `shape`. Axis k of the operand becomes axis `broadcast_dimensions[k]`."""
    x, shape = to_array(operand, "broadcast_in_dim"), static_shape("broadcast_in_dim", shape)
    axes = several_axes("broadcast_in_dim", broadcast_dimensions, len(shape))
    if len(axes) == x.ndim:
        x = permuted(x, views.inverse_permutation(axes))
    views.broadcast.infer(x.type, shape=shape, axes=tuple(sorted(axes)))
    return broadcast_axes(x, shape, sorted(axes))


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """`arr`, broadcast to the shape of `like_arr`."""
    return broadcasted("broadcast_like", to_array(arr, "broadcast_like"), shape_of(like_arr))


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Add leading axes of size 1 until the array has `rank` axes."""
    x = to_array(x, "broadcast_to_rank")
    if static_int("broadcast_to_rank", rank, "the rank") < x.ndim:
        raise located(ValueError, f"broadcast_to_rank: {x.type} already has more than {rank} axes.")
    return reshaped(x, (1,) * (rank - x.ndim) + x.shape)


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Insert axes of size 1, at these positions of the result."""
    return shapes.expand_dims(array, dimensions)


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Remove these axes, which must have size 1."""
    return shapes.squeeze(array, dimensions)


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge the axes `start_dimension:stop_dimension` into one."""
    x = to_array(operand, "collapse")
    start, stop, _ = builtins.slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        problem = f"the axes from {start_dimension} to {stop_dimension} of {x.type} run backward."
        raise located(ValueError, f"collapse: {problem}")
    return reshaped(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def reshape(operand: ArrayLike, new_sizes: Any, dimensions: Sequence[int] | None = None) -> Array:
    """The same elements in another shape, after putting the axes in the order `dimensions` if given."""
    x = to_array(operand, "reshape") if dimensions is None else shapes.transpose(operand, dimensions)
    return reshaped(x, static_shape("reshape", new_sizes))


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Put the axes in the given order."""
    return shapes.transpose(operand, permutation)


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the elements along some axes."""
    return shapes.flip(operand, dimensions)


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays along an axis."""
    return joining.concatenate(operands, dimension)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Cut an axis into consecutive parts of these sizes."""
    x, sizes = to_array(operand, "split"), static_shape("split", sizes)
    axis = one_axis("split", axis, x.ndim)
    if sum(sizes) != x.shape[axis]:
        raise located(ValueError, f"split: the sizes {sizes} do not add up to axis {axis} of {x.type}.")
    return [sliced(x, axis, stop - size, stop) for size, stop in zip(sizes, itertools.accumulate(sizes))]


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    return joining.stack(operands, axis)


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, without that axis."""
    return joining.unstack(x, axis=axis)


def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Repeat the whole array `reps[k]` times along each axis k."""
    x, reps = to_array(operand, "tile"), static_shape("tile", reps)
    if len(reps) != x.ndim:
        raise located(TypeError, f"tile: expected a count for each axis of {x.type}, but got {reps}.")
    return joining.tile(x, reps)


def cropped(x: Array, amounts: Sequence[Sequence[int]]) -> Array:
    """Apply the negative ones among the amounts (before, after, ...) of padding for each axis."""
    for axis, (low, high, *_) in enumerate(amounts):
        start, stop = max(-low, 0), x.shape[axis] + min(high, 0)
        if start > stop:
            raise located(ValueError, f"pad: {amounts[axis]} removes more elements than axis {axis} has.")
        x = sliced(x, axis, start, stop)
    return x


def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[Sequence[int]]) -> Array:
    """Add a value (before, after, between neighbours) on each axis. A negative before or after removes."""
    x, value = promoted("pad", operand, padding_value)
    config = [static_ints("pad", amounts, "an amount") for amounts in padding_config]
    if len(config) != x.ndim or any(len(amounts) != 3 or amounts[2] < 0 for amounts in config):
        raise located(
            ValueError,
            f"pad: expected (before, after, between >= 0) for each axis of {x.type}, but got {config}.",
        )
    x = pad_with("pad", x, value, tuple((max(low, 0), max(high, 0), gap) for low, high, gap in config))
    return cropped(x, config)


def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """A slice with fixed bounds for every axis. They must lie inside the array."""
    x = to_array(operand, "slice")
    given = (start_indices, limit_indices, (1,) * x.ndim if strides is None else strides)
    bounds = dict(
        zip(("starts", "stops", "steps"), (static_ints("slice", part, "a bound") for part in given))
    )
    return x if views.static_slice.infer(x.type, **bounds) is x.type else views.static_slice(x, **bounds)


def slice_in_dim(
    operand: ArrayLike, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """A slice with fixed bounds along one axis. Negative bounds count from the end."""
    x = to_array(operand, "slice_in_dim")
    axis = one_axis("slice_in_dim", axis, x.ndim)
    size = x.shape[axis]
    given = (0 if start_index is None else start_index, size if limit_index is None else limit_index)
    start, stop = (n + size if n < 0 else n for n in static_ints("slice_in_dim", given, "a bound"))
    starts, strides = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, stride)
    return slice(x, starts, replaced(x.shape, axis, stop), strides)


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The elements at one fixed position along an axis."""
    x = to_array(operand, "index_in_dim")
    axis = one_axis("index_in_dim", axis, x.ndim)
    picked = x[(*[builtins.slice(None)] * axis, static_int("index_in_dim", index, "the index"))]
    return shapes.expand_dims(picked, axis) if keepdims else picked


def _starts(name: str, x: Array, given: Any, sizes: Shape, allow_negative: Any) -> dict[int, int | Array]:
    """By axis, the start of a window that is shorter than its axis. Fixed ones are already clamped."""
    if not (hasattr(given, "__len__") and len(given) == len(sizes) == x.ndim) or any(
        size > length for size, length in zip(sizes, x.shape)
    ):
        raise located(
            TypeError,
            f"{name}: expected a start for each axis of {x.type} and a window that fits in it, "
            f"but got starts {given} and a window of {sizes}.",
        )
    wraps = allow_negative if is_sequence(allow_negative) else [allow_negative] * x.ndim
    if len(wraps) != x.ndim:
        problem = f"expected one bool, or one for each axis of {x.type}, but got {allow_negative}."
        raise located(ValueError, f"{name}: allow_negative_indices: {problem}")
    starts: dict[int, int | Array] = {}
    for axis, (start, size, length, wrap) in enumerate(zip(given, sizes, x.shape, wraps)):
        if not isinstance(start, Array):
            start = static_int(name, start, "a start")
            start = start + length if wrap and start < 0 else start
        elif start.shape or start.dtype not in dtypes.INTEGER:
            raise located(TypeError, f"{name}: expected integer scalars as starts, but got {start.type}.")
        elif not same(size, length):
            start = non_negative_index(start, length) if wrap else as_index(start)
        if config.bad_index == "expose" and size < length:  # an unused read, for checkify to check
            gather(
                x, _constant_index(start) if isinstance(start, int) else start, axes=(axis,), sizes=(size,)
            )
        if not same(size, length):
            starts[axis] = min(max(start, 0), length - size) if isinstance(start, int) else start
    return starts


def _constant_index(start: int) -> Array:
    return tracer.full(start, (), dtypes.INT64)


def dynamic_slice(
    operand: ArrayLike,
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A window of fixed size whose starts may be traced. They are clamped so that it fits."""
    x, sizes = to_array(operand, "dynamic_slice"), static_shape("dynamic_slice", slice_sizes)
    starts = _starts("dynamic_slice", x, start_indices, sizes, allow_negative_indices)
    if all(isinstance(start, int) for start in starts.values()):
        first: list[Any] = [starts.get(axis, 0) for axis in range(x.ndim)]
        return slice(x, first, [start + size for start, size in zip(first, sizes)])
    arrays = [_constant_index(start) if isinstance(start, int) else start for start in starts.values()]
    return gather(x, *arrays, axes=tuple(starts), sizes=tuple(sizes[axis] for axis in starts))


def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Any,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """`operand` with a window replaced by `update`. The starts are clamped so that it fits."""
    x, new = promoted("dynamic_update_slice", operand, update)
    starts = _starts("dynamic_update_slice", x, start_indices, new.shape, allow_negative_indices)
    if not starts or not new.size:
        return x if starts else new
    arrays = [
        _constant_index(start)
        if isinstance(start, int)
        else clamp_starts(x.shape, [start], (axis,), (new.shape[axis],))[0]
        for axis, start in starts.items()
    ]
    return scatter(x, new, *arrays, axes=tuple(starts), combine="set", unique=True)


def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    x = to_array(operand, "dynamic_slice_in_dim")
    axis = one_axis("dynamic_slice_in_dim", axis, x.ndim)
    starts, sizes = replaced((0,) * x.ndim, axis, start_index), replaced(x.shape, axis, slice_size)
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The elements at one position along an axis. It may be traced, and is clamped."""
    picked = dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return picked if keepdims else shapes.squeeze(picked, axis)


def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""
    rank = len(shape_of(operand))
    starts = replaced((0,) * rank, one_axis("dynamic_update_slice_in_dim", axis, rank), start_index)
    return dynamic_update_slice(operand, update, starts, allow_negative_indices=allow_negative_indices)


def dynamic_update_index_in_dim(
    operand: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """Replace the elements at one position along an axis. `update` may lack that axis."""
    if len(shape_of(update)) == len(shape_of(operand)) - 1:
        update = shapes.expand_dims(update, axis)
    return dynamic_update_slice_in_dim(
        operand, update, index, axis, allow_negative_indices=allow_negative_indices
    )
