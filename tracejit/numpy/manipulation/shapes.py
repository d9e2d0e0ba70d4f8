"""Changing the shape of an array and the order of its axes and elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import (
    Axis,
    one_axis,
    require_choice,
    require_rank,
    several_axes,
    static_int,
    static_ints,
    static_shape,
)
from tracejit.numpy.operands import ArrayLike, broadcasted, common_shape, permuted
from tracejit.primitives import views
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.sizes import known_at_most
from tracejit.trace.types import Shape


def shape(a: Any) -> Shape:
    """The sizes of the axes."""
    if isinstance(a, list | tuple) and a:
        return (len(a), *shape(a[0]))
    return a.shape if hasattr(a, "shape") else np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Axis = None) -> int:
    """The number of elements, or of those along some axes."""
    sizes = shape(a)
    return math.prod(sizes[n] for n in several_axes("size", axis, len(sizes)))


def reshape(a: ArrayLike, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    """The same elements in another shape. One size may be -1, and is then inferred."""
    x, sizes = to_array(a, "reshape"), static_ints("reshape", shape, "a size")
    require_choice("reshape", "order", order, ("C", "F"))
    if sizes.count(-1) == 1:
        known = -math.prod(sizes)
        if known > 0 and x.size % known == 0:
            sizes = tuple(x.size // known if n == -1 else n for n in sizes)
    if order == "F":
        return transpose(reshaped(transpose(x), sizes[::-1]))
    return reshaped(x, sizes)


def ravel(a: ArrayLike, order: str = "C") -> Array:
    """The elements as a vector."""
    x = to_array(a, "ravel")
    return reshape(x, x.size, order)


def flat_or_along(name: str, a: Any, axis: int | None) -> tuple[Array, int]:
    """An operand and an axis of it, for functions that flatten the operand if the axis is None."""
    x = to_array(a, name)
    return (reshaped(x, (x.size,)), 0) if axis is None else (x, one_axis(name, axis, x.ndim))


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Put the axes in the given order, by default the reverse one."""
    x = to_array(a, "transpose")
    return permuted(x, range(x.ndim)[::-1] if axes is None else several_axes("transpose", axes, x.ndim))


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Put the axes in the given order."""
    return transpose(a, axes)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = to_array(a, "swapaxes")
    first, second = one_axis("swapaxes", axis1, x.ndim), one_axis("swapaxes", axis2, x.ndim)
    return permuted(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    x = to_array(x, "matrix_transpose")
    require_rank("matrix_transpose", x, 2)
    return swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """Move axes to new places. The others keep their order."""
    x = to_array(a, "moveaxis")
    sources, places = several_axes("moveaxis", source, x.ndim), several_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(places):
        raise located(
            ValueError,
            f"moveaxis: expected a destination for each source, but got {destination} for {source}.",
        )
    moved, others = dict(zip(places, sources)), iter(views.other_axes(x.ndim, sources))
    return permuted(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move an axis to just before the one at `start`."""
    x = to_array(a, "rollaxis")
    axis = one_axis("rollaxis", axis, x.ndim)
    start = start if start == x.ndim else one_axis("rollaxis", start, x.ndim)
    return moveaxis(x, axis, start - (axis < start))


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """Add axes of size 1, at the given places in the result."""
    x, given = to_array(a, "expand_dims"), static_ints("expand_dims", axis, "an axis")
    rank, sizes = x.ndim + len(given), iter(x.shape)
    added = several_axes("expand_dims", given, rank)
    return reshaped(x, [1 if n in added else next(sizes) for n in range(rank)])


def squeeze(a: ArrayLike, axis: Axis = None) -> Array:
    """Remove the given axes, which must have size 1, or all such axes."""
    x = to_array(a, "squeeze")
    axes = several_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[n] != 1 for n in axes):
        raise located(ValueError, f"squeeze: expected axes of size 1, but got axis {axis} of {x.type}.")
    return reshaped(x, [size for n, size in enumerate(x.shape) if size != 1 or n not in axes])


def _at_least(name: str, arrays: Sequence[Any], new_axes: Sequence[tuple[int, ...]]) -> Any:
    """`new_axes[n]` are the axes to add to an array that has n."""
    operands = [to_array(x, name) for x in arrays]
    results = [expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in operands]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: ArrayLike) -> Any:
    """Make scalars vectors. Several arrays give a list."""
    return _at_least("atleast_1d", arys, [(0,)])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Make scalars and vectors matrices of one row. Several arrays give a list."""
    return _at_least("atleast_2d", arys, [(0, 1), (0,)])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Give a vector the shape (1, n, 1), and a matrix (m, n, 1). Several arrays give a list."""
    return _at_least("atleast_3d", arys, [(0, 1, 2), (0, 2), (2,)])


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    return common_shape("broadcast_shapes", [static_shape("broadcast_shapes", shape) for shape in shapes])


def broadcast_to(array: ArrayLike, shape: Any) -> Array:
    """Repeat an array along new leading axes and along those of size 1."""
    return broadcasted("broadcast_to", to_array(array, "broadcast_to"), static_shape("broadcast_to", shape))


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """The arrays, all broadcast to one shape."""
    arrays = [to_array(x, "broadcast_arrays") for x in args]
    shape = common_shape("broadcast_arrays", [x.shape for x in arrays])
    return [broadcasted("broadcast_arrays", x, shape) for x in arrays]


def flip(m: ArrayLike, axis: Axis = None) -> Array:
    """Reverse the elements along some axes, by default all."""
    x = to_array(m, "flip")
    axes = tuple(sorted(n for n in several_axes("flip", axis, x.ndim) if not known_at_most(x.shape[n], 1)))
    return views.reverse(x, axes=axes) if axes else x


def fliplr(m: ArrayLike) -> Array:
    """Reverse along axis 1."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """Reverse along axis 0."""
    return flip(m, 0)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Rotate by 90 degrees `k` times, from the first of `axes` toward the second."""
    x, turns = to_array(m, "rot90"), static_int("rot90", k, "k") % 4
    plane = several_axes("rot90", axes, x.ndim)
    if len(plane) != 2:
        raise located(ValueError, f"rot90: expected two axes, but got {axes}.")
    x = flip(x, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(x, *plane) if turns % 2 else x
