"""Primitives that only rearrange elements. In a kernel they are index arithmetic."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.sizes import range_length, same, same_shape
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType, Shape, remembered

Axes = tuple[int, ...]
Padding = tuple[tuple[int, int, int], ...]

COPIES = Traits(exact=True, copies=True)


def shifted(axes: Axes) -> Axes:
    """The same axes, after a new first one."""
    return tuple(axis + 1 for axis in axes)


def other_axes(ndim: int, axes: Sequence[int]) -> Axes:
    return tuple(axis for axis in range(ndim) if axis not in axes)


def replaced(shape: Shape, axis: int, *sizes: Any) -> Shape:
    """`shape` with these sizes, or with none, in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def inverse_permutation(permutation: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def require_axes(name: str, x: ArrayType, axes: Sequence[int]) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise located(ValueError, f"{name}: expected distinct axes of a {x} array, but got {tuple(axes)}.")


def repeat_first(x: Array, count: int) -> Array:
    """`x` repeated along a new first axis."""
    return broadcast(x, shape=(count, *x.shape), axes=shifted(tuple(range(x.ndim))))


def batch_size(operands: Sequence[Array], mapped: Sequence[bool]) -> int:
    return next(x.shape[0] for x, is_mapped in zip(operands, mapped) if is_mapped)


def broadcast_batch(operands: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    count = batch_size(operands, mapped)
    return [x if is_mapped else repeat_first(x, count) for x, is_mapped in zip(operands, mapped)]


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = list(other_axes(x.ndim, [source]))
    order.insert(destination, source)
    return x if source == destination else transpose(x, permutation=tuple(order))


def linear(
    name: str,
    infer: Callable[..., ArrayType],
    reference: Callable[..., Any],
    transposed: Callable[..., Array],
    batched: Callable[..., Array],
    traits: Traits = COPIES,
    prepare: Callable[..., Any] | None = None,
) -> Primitive[Array]:
    """A view that is linear in its one operand, and so is its own derivative."""
    primitive: Primitive[Array] = Primitive(
        name,
        infer,
        reference,
        prepare=prepare,
        jvp=lambda primals, result, tangents, **params: primitive(*tangents, **params),
        transpose=lambda cotangent, x, **params: [transposed(cotangent, x, **params)],
        batch=lambda operands, mapped, **params: batched(*operands, **params),
        family="view",
        traits=traits,
    )
    return primitive


def _reshape_type(x: ArrayType, shape: Shape) -> ArrayType:
    if math.prod(shape) != x.size or any(size < 0 for size in shape):
        raise located(TypeError, f"reshape: cannot give the {x.size} elements of {x} the shape {shape}.")
    return x.with_shape(shape)


reshape: Primitive[Array] = linear(
    "reshape",
    _reshape_type,
    lambda x, shape: x.reshape(shape),
    lambda cotangent, x, shape: reshape(cotangent, shape=x.shape),
    lambda x, shape: reshape(x, shape=(x.shape[0], *shape)),
    prepare=lambda x, shape: operator.methodcaller("reshape", shape),
)


def _transpose_type(x: ArrayType, permutation: Axes) -> ArrayType:
    if sorted(permutation) != list(range(x.ndim)):
        raise located(ValueError, f"transpose: {permutation} is not a permutation of the axes of {x}.")
    return x.with_shape(x.shape[axis] for axis in permutation)


transpose: Primitive[Array] = linear(
    "transpose",
    _transpose_type,
    lambda x, permutation: x.transpose(permutation),
    lambda cotangent, x, permutation: transpose(cotangent, permutation=inverse_permutation(permutation)),
    lambda x, permutation: transpose(x, permutation=(0, *shifted(permutation))),
)


@remembered
def _broadcast_type(x: ArrayType, shape: Shape, axes: Axes) -> ArrayType:
    result = x.with_shape(shape)
    require_axes("broadcast", result, axes)
    fits = len(axes) == x.ndim and all(
        same(size, 1) or size in (shape[axis], 1) for size, axis in zip(x.shape, axes)
    )
    if not fits or list(axes) != sorted(axes) or any(size < 0 for size in shape):
        raise located(TypeError, f"broadcast: cannot place {x} at axes {axes} of the shape {shape}.")
    return result


def _broadcast_reference(x: np.ndarray, shape: Shape, axes: Axes) -> np.ndarray:
    sizes = dict(zip(axes, x.shape))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _prepared_slice(x: ArrayType, starts: Shape, stops: Shape, steps: Shape) -> Callable[[np.ndarray], Any]:
    return operator.itemgetter((*map(slice, starts, stops, steps), ...))


def _broadcast_transposed(cotangent: Array, x: ArrayType, shape: Shape, axes: Axes) -> Array:
    from tracejit.primitives.reductions import reduce_sum

    kept = [axis for size, axis in zip(x.shape, axes) if same(size, shape[axis])]
    return reshape(reduce_sum(cotangent, axes=other_axes(len(shape), kept)), shape=x.shape)


broadcast: Primitive[Array] = linear(
    "broadcast",
    _broadcast_type,
    _broadcast_reference,
    _broadcast_transposed,
    lambda x, shape, axes: broadcast(x, shape=(x.shape[0], *shape), axes=(0, *shifted(axes))),
)
"""Axis k of the operand becomes axis `axes[k]` of the result, and is stretched if its size is 1."""


def _reverse_type(x: ArrayType, axes: Axes) -> ArrayType:
    require_axes("reverse", x, axes)
    return x


reverse: Primitive[Array] = linear(
    "reverse",
    _reverse_type,
    lambda x, axes: np.flip(x, axes) if axes else x,
    lambda cotangent, x, axes: reverse(cotangent, axes=axes),
    lambda x, axes: reverse(x, axes=shifted(axes)),
)


def _slice_type(x: ArrayType, starts: Shape, stops: Shape, steps: Shape) -> ArrayType:
    bounds = list(zip(starts, stops, steps, x.shape))
    valid = all(0 <= start <= stop <= size and step > 0 for start, stop, step, size in bounds)
    if not valid or not len(starts) == len(stops) == len(steps) == x.ndim:
        raise located(
            TypeError,
            f"slice: expected 0 <= start <= stop <= size and a positive step for each axis of {x}, "
            f"but got starts {starts}, stops {stops} and steps {steps}.",
        )
    return x.with_shape(range_length(start, stop, step) for start, stop, step, _ in bounds)


def spread_length(count: int, interior: int) -> int:
    """The length of `count` elements with `interior` others between neighbours."""
    return count + max(count - 1, 0) * interior


def _slice_transposed(cotangent: Array, x: ArrayType, starts: Shape, stops: Shape, steps: Shape) -> Array:
    padding = [
        (start, size - start - spread_length(count, step - 1), step - 1)
        for start, step, count, size in zip(starts, steps, cotangent.shape, x.shape)
    ]
    return pad(cotangent, padding=tuple(padding))


static_slice: Primitive[Array] = linear(
    "slice",
    _slice_type,
    lambda x, starts, stops, steps: x[(*map(slice, starts, stops, steps), ...)],
    _slice_transposed,
    lambda x, starts, stops, steps: static_slice(
        x, starts=(0, *starts), stops=(x.shape[0], *stops), steps=(1, *steps)
    ),
    prepare=_prepared_slice,
)


def slice_axis(x: Array, axis: int, start: int, stop: int, step: int = 1) -> Array:
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return static_slice(x, starts=starts, stops=replaced(x.shape, axis, stop), steps=steps)


def _pad_type(x: ArrayType, padding: Padding) -> ArrayType:
    if len(padding) != x.ndim or any(n < 0 for amounts in padding for n in amounts):
        raise located(
            ValueError,
            f"pad: expected (before, after, between), none negative, for each axis of {x}, "
            f"but got {padding}.",
        )
    return x.with_shape(
        low + spread_length(size, gap) + high for size, (low, high, gap) in zip(x.shape, padding)
    )


def _unpadded(shape: Shape, padding: Padding) -> tuple[Shape, Shape, Shape]:
    starts = tuple(low for low, _, _ in padding)
    stops = tuple(low + spread_length(size, gap) for size, (low, _, gap) in zip(shape, padding))
    return starts, stops, tuple(gap + 1 for _, _, gap in padding)


def _pad_reference(x: np.ndarray, padding: Padding) -> np.ndarray:
    result = np.zeros(_pad_type(ArrayType(x.shape, x.dtype), padding).shape, x.dtype)
    result[tuple(map(slice, *_unpadded(x.shape, padding)))] = x
    return result


def _pad_transposed(cotangent: Array, x: ArrayType, padding: Padding) -> Array:
    starts, stops, steps = _unpadded(x.shape, padding)
    return static_slice(cotangent, starts=starts, stops=stops, steps=steps)


pad: Primitive[Array] = linear(
    "pad",
    _pad_type,
    _pad_reference,
    _pad_transposed,
    lambda x, padding: pad(x, padding=((0, 0, 0), *padding)),
    Traits(exact=True),
)
"""Adds zeros (before, after, between neighbours) on each axis."""


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    first = parts[0]
    require_axes("concatenate", first, [axis])
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        rest = (part.ndim, part.dtype, part.shape[:axis], part.shape[axis + 1 :])
        if rest != (first.ndim, first.dtype, before, after):
            raise located(
                TypeError,
                f"concatenate: arrays may differ only along axis {axis}, but got {first} and {part}.",
            )
    return first.with_shape((*before, sum(part.shape[axis] for part in parts), *after))


def instantiate_zeros(primals: Sequence[Array], tangents: Sequence[Array | None]) -> list[Array]:
    """The tangents, with real zeros for the symbolic ones."""
    return [zeros(x.type) if tangent is None else tangent for x, tangent in zip(primals, tangents)]


def _concatenate_transpose(cotangent: Array, *parts: Any, axis: int) -> list[Array | None]:
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    return [
        slice_axis(cotangent, axis, start, stop) if isinstance(part, ArrayType) else None
        for part, start, stop in zip(parts, edges, edges[1:])
    ]


concatenate: Primitive[Array] = Primitive(
    "concatenate",
    _concatenate_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    jvp=lambda primals, result, tangents, axis: concatenate(*instantiate_zeros(primals, tangents), axis=axis),
    transpose=_concatenate_transpose,
    batch=lambda operands, mapped, axis: concatenate(*broadcast_batch(operands, mapped), axis=axis + 1),
    family="view",
    traits=Traits(exact=True),
)


def _iota_type(shape: Shape, axis: int) -> ArrayType:
    result = ArrayType(shape, dtypes.INT64)
    require_axes("iota", result, [axis])
    return result


iota: Primitive[Array] = Primitive(
    "iota",
    _iota_type,
    lambda shape, axis: _broadcast_reference(np.arange(shape[axis], dtype=np.int64), shape, (axis,)),
    family="view",
)
"""Each element's position along `axis`, as int64."""


def stretched(x: Array, shape: Shape) -> Array:
    """`x` with its sizes of 1 widened to those of `shape`."""
    return broadcast(x, shape=shape, axes=tuple(range(x.ndim)))


def reshaped(x: Array, shape: Iterable[int]) -> Array:
    """`reshape`, which records nothing if the shape stays."""
    shape = tuple(shape)
    return x if same_shape(x.type.shape, shape) else reshape(x, shape=shape)
