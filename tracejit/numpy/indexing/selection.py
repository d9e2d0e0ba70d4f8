"""Taking and putting elements by index. Unlike in NumPy, an index out of bounds does not raise by default."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import refuse_out, require_choice, static_shape
from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise.arithmetic import clip
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import as_index, gather_along_axis, non_negative_index, positions
from tracejit.numpy.indexing.reading import MODES, bounded_start, out_of_bounds_fill, read
from tracejit.numpy.indexing.update_values import replacement_values
from tracejit.numpy.indexing.updates import write
from tracejit.numpy.manipulation.joining import resize, stack
from tracejit.numpy.manipulation.shapes import broadcast_arrays, flat_or_along, ravel
from tracejit.numpy.operands import (
    ArrayLike,
    as_bool,
    broadcast_in_dim,
    broadcasted,
    cast,
    common_shape,
    unified,
)
from tracejit.primitives import elementwise
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def index_operand(name: str, given: Any) -> Array:
    """An operand that must hold integers, as an Array. It may be a list."""
    x = asarray(given) if isinstance(given, list | tuple | range) else to_array(given, name)
    if x.size == 0:
        return cast(x, dtypes.INT64)
    require_dtype(name, x.type, dtypes.INTEGER)
    return x


def _wrapped(index: Array, size: int) -> Array:
    return (index if index.dtype == dtypes.UINT64 else as_index(index)) % size


def take(
    a: ArrayLike,
    indices: Any,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The elements at `indices` along an axis, or of the flattened array.

    An index out of bounds gives `fill_value` (NaN for floats), unless the mode is "raise", "wrap" or "clip".
    With "clip" a negative index is 0, as in NumPy.
    """
    refuse_out("take", out)
    require_choice("take", "mode", mode, (*MODES, "wrap", "raise"))
    (x, axis), index = flat_or_along("take", a, axis), index_operand("take", indices)
    if mode == "wrap":
        index, mode = _wrapped(index, x.shape[axis]), "clip"
    mode = None if mode == "raise" else mode or "fill"
    return read(x, (*[slice(None)] * axis, index), mode, fill_value, mode != "clip", "take")


def _along_axis_operands(name: str, arr: Any, indices: Any, axis: int | None) -> tuple[Array, Array, int]:
    """The array, the indices broadcast against its other axes, and the axis."""
    (x, axis), index = flat_or_along(name, arr, axis), index_operand(name, indices)
    if index.ndim != x.ndim:
        raise located(
            ValueError,
            f"{name}: expected indices with as many axes as {x.type}, but got {index.type}. "
            "Add axes of size 1, as in indices[..., None].",
        )
    shape = common_shape(name, [(*x.shape[:axis], 1, *x.shape[axis + 1 :]), index.shape])
    return x, broadcasted(name, index, shape), axis


def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: str | None = None,
    fill_value: ArrayLike | None = None,
    *,
    wrap_negative_indices: bool | None = None,
) -> Array:
    """From each 1-D slice along `axis`, the elements at its own indices.

    Those out of bounds give a fill, which is 0 in the mode "one_hot".
    """
    name = "take_along_axis"
    require_choice(name, "mode", mode, (*MODES, "one_hot"))
    if mode == "one_hot":
        mode, fill_value = "fill", False
    x, index, axis = _along_axis_operands(name, arr, indices, axis)
    size, fills = x.shape[axis], mode in (None, "fill", "drop")
    if index.size == 0 or (size == 0 and fills):
        return out_of_bounds_fill(name, x, fill_value, index.shape)
    start, inside = bounded_start(index, size, axis, mode or "fill", wrap_negative_indices is not False)
    picked = gather_along_axis(x, start, axis)
    if inside or not fills:
        return picked
    return elementwise.select(
        (start >= 0) & (start < size), picked, out_of_bounds_fill(name, x, fill_value, index.shape)
    )


def _refuse_in_place(name: str, inplace: bool) -> None:
    if inplace:
        raise located(ValueError, f"{name}: arrays are immutable. Pass inplace=False, and use the result.")


def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: str | None = None,
) -> Array:
    """A copy of `arr` with `values` where `take_along_axis` would read.

    It needs `inplace=False`, since arrays are immutable. An index out of bounds is dropped.
    """
    _refuse_in_place("put_along_axis", inplace)
    x, index, along = _along_axis_operands("put_along_axis", arr, indices, axis)
    where = [
        broadcast_in_dim(positions(size), index.shape, (n,)) if n != along else index
        for n, size in enumerate(x.shape)
    ]
    result = write("put_along_axis", "set", x, tuple(where), values, mode=mode or "drop")
    return reshaped(result, to_array(arr, "put_along_axis", borrow=True).shape)


def put(a: ArrayLike, ind: Any, v: Any, mode: str | None = None, *, inplace: bool = True) -> Array:
    """A copy of `a` with `v`, repeated as needed, at flat indices.

    It needs `inplace=False`, since arrays are immutable. By default an index out of bounds is dropped.
    """
    _refuse_in_place("put", inplace)
    require_choice("put", "mode", mode, (None, "clip", "wrap"))
    x, index = to_array(a, "put"), ravel(index_operand("put", ind))
    values = replacement_values("put", v, x)
    if not values.size:
        return x
    index = _wrapped(index, x.size) if mode == "wrap" else index
    values, mode = resize(values, index.size), "clip" if mode else "drop"
    return reshaped(write("put", "set", ravel(x), index, values, mode=mode, wrap=mode == "drop"), x.shape)


def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True) -> Array:
    """A copy of a matrix with `val`, repeated as needed, on its diagonal.

    It needs `inplace=False`, since arrays are immutable. With `wrap`, the diagonal starts again further down
    a matrix that has more rows than columns.
    """
    _refuse_in_place("fill_diagonal", inplace)
    x = to_array(a, "fill_diagonal")
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise located(ValueError, f"fill_diagonal: expected a matrix, or axes of one size, but got {x.type}.")
    step = sum(x.shape[-1] ** power for power in range(x.ndim))
    stop = x.size if wrap else min(x.size, min(x.shape) * step)
    values = replacement_values("fill_diagonal", val, x)
    if not values.size:
        return x
    values = resize(values, len(range(0, stop, step)))
    return reshaped(write("fill_diagonal", "set", ravel(x), slice(0, stop, step), values), x.shape)


def _bounded_by_mode(name: str, index: Array, size: int, mode: str) -> Array:
    """int64 positions from 0 up to `size`, by NumPy's "raise", "wrap" or "clip". "ignore" bounds nothing."""
    if mode == "ignore":
        return as_index(index)
    if index.size and not size:
        raise located(ValueError, f"{name}: an axis of size 0 has no position for an index.")
    if mode == "raise":
        known = index.concretize(f'{name}() with mode="raise"')
        bad = known[(known < 0) | (known >= size)]
        if bad.size:
            raise located(
                ValueError,
                f'{name}: expected indices from 0 to {size - 1}, but got {bad[0]}. See mode="clip".',
            )
    return as_index(_wrapped(index, size)) if mode == "wrap" else clip(as_index(index), 0, size - 1)


def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """For each element of `a`, the element in the same place of the choice with that number.

    A traced `a` needs the mode "wrap" or "clip".
    """
    refuse_out("choose", out)
    require_choice("choose", "mode", mode, ("raise", "wrap", "clip"))
    index, *options = broadcast_arrays(index_operand("choose", a), *unified("choose", *choices))
    return take_along_axis(
        stack(options), _bounded_by_mode("choose", index, len(options), mode)[None], 0, "clip"
    )[0]


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """Flat indices as an index for each axis. Unlike in NumPy, one may be negative, and is clipped."""
    sizes = static_shape("unravel_index", shape)
    total, index = math.prod(sizes), index_operand("unravel_index", indices)
    if index.size and not total:
        raise located(ValueError, f"unravel_index: an array of shape {sizes} has no position to clip one to.")
    flat = clip(non_negative_index(index, total), 0, total - 1)
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: Any, mode: str = "raise", order: str = "C", *, dtype: Any = None
) -> Array:
    """A position along each axis as one flat position.

    Traced ones need the mode "wrap", "clip" or "ignore", which uses them as they are.
    """
    name, sizes = "ravel_multi_index", static_shape("ravel_multi_index", dims)
    require_choice(name, "mode", mode, ("raise", "wrap", "clip", "ignore"))
    require_choice(name, "order", order, ("C", "F"))
    if len(multi_index) != len(sizes):
        raise located(ValueError, f"{name}: expected {len(sizes)} indices, but got {len(multi_index)}.")
    flat = asarray(0)
    for axis in range(len(sizes))[:: 1 if order == "C" else -1]:
        flat = flat * sizes[axis] + _bounded_by_mode(
            name, index_operand(name, multi_index[axis]), sizes[axis], mode
        )
    return flat if dtype is None else asarray(flat.with_weak_type(True), dtype)  # weak, so that it must fit


def take_in_bounds(x: Array, order: Array, axis: int = -1) -> Array:
    """`take_along_axis` for positions that are known to be in bounds."""
    return take_along_axis(x, order, axis, "clip", wrap_negative_indices=False)


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """A copy of `arr` with the elements of `vals`, in order and repeated as needed, wherever the mask holds.

    It needs `inplace=False`, since arrays are immutable.
    """
    _refuse_in_place("place", inplace)
    x, chosen = to_array(arr, "place"), ravel(as_bool("place", mask))
    values = ravel(replacement_values("place", vals, x))
    if chosen.size != x.size or not values.size:
        raise located(
            ValueError,
            f"place: expected a mask of {x.size} elements and some values, "
            f"but got {chosen.size} and {values.size}.",
        )
    cycled = take(values, chosen.cumsum() - 1, mode="wrap")
    return reshaped(where(chosen, cycled, ravel(x)), x.shape)
