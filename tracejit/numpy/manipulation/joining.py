"""Joining arrays, splitting them, and repeating them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import (
    is_sequence,
    one_axis,
    refuse_out,
    require_rank,
    static_int,
    static_ints,
    static_shape,
)
from tracejit.numpy.conversion import asarray
from tracejit.numpy.manipulation.shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    expand_dims,
    flat_or_along,
    ravel,
)
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, common_kind, conform, shape_of, sliced
from tracejit.primitives import views
from tracejit.primitives.indexing import gather
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

Arrays = Sequence[ArrayLike] | Array | np.ndarray


def _parts(name: str, arrays: Any, dtype: Any) -> list[Array]:
    if not is_sequence(arrays):
        raise located(
            TypeError, f"{name}: expected a list or tuple of arrays, but got {type(arrays).__name__}."
        )
    parts = list(arrays)
    if not parts:
        raise located(ValueError, f"{name}: expected at least one array, but got none.")
    kind = common_kind(name, parts) if dtype is None else (dtypes.canonical(dtype, name), False)
    return [conform(name, x, kind) for x in parts]


def join(parts: Sequence[Array], axis: int) -> Array:
    """Concatenate arrays of one dtype, leaving the empty ones out."""
    views.concatenate.infer(*[x.type for x in parts], axis=axis)
    kept = [x for x in parts if x.shape[axis]] or parts[:1]
    return kept[0] if len(kept) == 1 else views.concatenate(*kept, axis=axis)


def concatenate(arrays: Arrays, axis: int | None = 0, dtype: Any = None) -> Array:
    """Join arrays along an axis that they have. If it is None they are flattened first."""
    parts = _parts("concatenate", arrays, dtype)
    if axis is None:
        return join([ravel(x) for x in parts], 0)
    require_rank("concatenate", parts[0], 1)
    return join(parts, one_axis("concatenate", axis, parts[0].ndim))


def concat(arrays: Arrays, /, *, axis: int | None = 0) -> Array:
    """The array API's name for `concatenate`."""
    return concatenate(arrays, axis)


def stack(arrays: Arrays, axis: int = 0, out: None = None, dtype: Any = None) -> Array:
    """Join arrays of one shape along a new axis."""
    refuse_out("stack", out)
    parts = _parts("stack", arrays, dtype)
    shape = parts[0].shape
    for x in parts:
        if x.shape != shape:
            raise located(ValueError, f"stack: expected arrays of one shape, but got {shape} and {x.shape}.")
    axis = one_axis("stack", axis, len(shape) + 1)
    return join([reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in parts], axis)


def vstack(tup: Arrays, dtype: Any = None) -> Array:
    """Join along the first axis. Vectors become rows."""
    return join([atleast_2d(x) for x in _parts("vstack", tup, dtype)], 0)


def hstack(tup: Arrays, dtype: Any = None) -> Array:
    """Join along the second axis, or end to end if the arrays are vectors."""
    parts = [atleast_1d(x) for x in _parts("hstack", tup, dtype)]
    return join(parts, min(parts[0].ndim - 1, 1))


def dstack(tup: Arrays, dtype: Any = None) -> Array:
    """Join along the third axis, after `atleast_3d`."""
    return join([atleast_3d(x) for x in _parts("dstack", tup, dtype)], 2)


def column_stack(tup: Arrays) -> Array:
    """Join along the second axis. Vectors become columns."""
    return join([reshaped(x, (x.size, 1)) if x.ndim < 2 else x for x in _parts("column_stack", tup, None)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values`. Both are flattened if no axis is given."""
    return concatenate([arr, values], axis)


def block(arrays: Any) -> Array:
    """Join nested lists of blocks: the innermost lists along the last axis, and so on outward."""

    def build(nested: Any) -> tuple[Array, int]:
        if not isinstance(nested, list):
            return to_array(nested, "block"), 0
        built = [build(part) for part in nested]
        depths = {depth for _, depth in built}
        if len(depths) != 1:
            raise located(ValueError, "block: expected lists that are not empty and are nested equally deep.")
        depth = depths.pop() + 1
        rank = max(depth, *(x.ndim for x, _ in built))
        return concatenate([expand_dims(x, range(rank - x.ndim)) for x, _ in built], -depth), depth

    return build(arrays)[0]


def _split(name: str, ary: Any, where: Any, axis: int, equal: bool = True) -> list[Array]:
    x = to_array(ary, name)
    axis = one_axis(name, axis, x.ndim)
    length = x.shape[axis]
    if is_sequence(where):
        edges = [0, *static_ints(name, where, "a position"), length]
    else:
        count = static_int(name, where, "the number of sections")
        if count <= 0 or (equal and length % count):
            raise located(
                ValueError,
                f"{name}: cannot cut axis {axis} of {x.type} into {count} equal sections. "
                "Give a positive count that divides it, or positions, or use array_split.",
            )
        edges = [n * (length // count) + min(n, length % count) for n in range(count + 1)]
    return [sliced(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an array into a number of equal sections, or at the given positions."""
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but the first sections are one longer if the length does not divide."""
    return _split("array_split", ary, indices_or_sections, axis, equal=False)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the first axis."""
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the second axis, or along a vector."""
    return _split("hsplit", ary, indices_or_sections, int(len(shape_of(ary)) > 1))


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 2)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The arrays that `stack` would join along `axis` to give `x`."""
    x = to_array(x, "unstack")
    axis = one_axis("unstack", axis, x.ndim)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return tuple(reshaped(sliced(x, axis, n, n + 1), shape) for n in range(x.shape[axis]))


def tile(A: ArrayLike, reps: Any) -> Array:
    """Repeat the whole array `reps[k]` times along axis k.

    The shape or `reps` is padded with leading ones.
    """
    x, counts = to_array(A, "tile"), static_shape("tile", reps)
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape))
    shape = tuple(count * size for count, size in pairs)
    if any(count != 1 for count in counts):
        x = broadcast_in_dim(x, sum(pairs, ()), range(2 * (len(pairs) - x.ndim) + 1, 2 * len(pairs), 2))
    return reshaped(x, shape)


def repeat(
    a: ArrayLike, repeats: Any, axis: int | None = None, *, total_repeat_length: int | None = None
) -> Array:
    """Repeat each element along an axis, all equally often or each by its own count.

    Traced counts need `total_repeat_length`. The result is truncated to it, or padded with the last element.
    """
    is_flat = axis is None
    x, axis = flat_or_along("repeat", a, axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if total_repeat_length is None and not is_sequence(repeats):
        (count,) = static_shape("repeat", repeats)
        if count != 1:
            x = broadcast_in_dim(
                x, (*before, length, count, *after), views.other_axes(x.ndim + 1, [axis + 1])
            )
        return reshaped(x, (*before, length * count, *after))
    counts = asarray(repeats)
    if is_flat and counts.ndim > 1:
        counts = reshaped(counts, (counts.size,))
    if counts.shape not in ((), (1,), (length,)) or (counts.size and counts.dtype not in dtypes.INTEGER):
        raise located(ValueError, f"repeat: expected 1 or {length} integer counts, but got {counts.type}.")
    if total_repeat_length is None:
        known = counts.concretize("repeat() without total_repeat_length").astype(np.int64)
        if (known < 0).any():
            raise located(ValueError, f"repeat: expected counts that are not negative, but got {known}.")
        return x[(*[slice(None)] * axis, np.repeat(np.arange(length), known))]
    total = static_shape("repeat", total_repeat_length)
    ends = conform("repeat", counts, (dtypes.INT64, False), (length,)).cumsum()
    sources = full(0, total, dtypes.INT64).at[ends].add(1, mode="drop").cumsum()
    return x.take(sources, axis, mode="clip")


def resize(a: ArrayLike, new_shape: Any) -> Array:
    """An array of a new shape, filled by cycling through the elements of `a`."""
    x, shape = ravel(a), static_shape("resize", new_shape)
    size = math.prod(shape)
    if x.size == 0:
        return full(0, shape, x.dtype, x.weakness)
    return reshaped(sliced(tile(x, -(-size // x.size)), 0, 0, size), shape)


def _roll_axis(x: Array, shift: Any, axis: int) -> Array:
    length = x.shape[axis]
    if length < 2:
        return x
    if isinstance(shift, Array):
        start = length - (shift.astype(dtypes.INT64) % length)
        return gather(join([x, x], axis), start, axes=(axis,), sizes=(length,))
    cut = -static_int("roll", shift, "a shift") % length
    return join([sliced(x, axis, cut, length), sliced(x, axis, 0, cut)], axis) if cut else x


def roll(a: ArrayLike, shift: Any, axis: int | Sequence[int] | None = None) -> Array:
    """Shift elements along axes, wrapping around at the end. The shifts may be traced."""
    x = to_array(a, "roll")
    if axis is None:
        return reshaped(roll(ravel(x), shift, 0), x.shape)
    shifts = list(shift) if is_sequence(shift) else [shift]
    axes = [one_axis("roll", n, x.ndim) for n in static_ints("roll", axis, "an axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise located(
            ValueError, f"roll: expected a shift for each axis, but got {len(shifts)} for {len(axes)}."
        )
    for amount, along in zip(shifts * (len(axes) if len(shifts) == 1 else 1), itertools.cycle(axes)):
        if isinstance(amount, Array) and (amount.shape or amount.dtype not in dtypes.INTEGER):
            raise located(TypeError, f"roll: expected an integer as a shift, but got {amount.type}.")
        x = _roll_axis(x, amount, along)
    return x
