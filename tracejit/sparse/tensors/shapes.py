"""Rearranging a Tensor. Leading batch axes that an operation leaves alone stay batch axes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import tracejit.numpy as tnp
from tracejit.numpy.index_values import positions
from tracejit.sparse.tensors.layout import Tensor, now_if_known, raveled, unraveled, with_layout
from tracejit.sparse.validation import refuse_if
from tracejit.trace.types import Shape


def _opened(x: Tensor, is_kept: Sequence[bool]) -> tuple[Tensor, int]:
    """`x` with every axis sparse from the first that is not kept, and how many batch axes remain."""
    kept = min([*is_kept, False].index(False), x.n_batch)
    return with_layout(x, kept), kept


def require_axes(name: str, axes: Sequence[int], ndim: int) -> None:
    refuse_if(
        len(set(axes)) != len(axes) or not all(0 <= axis < ndim for axis in axes),
        f"{name}: expected distinct axes from 0 to {ndim - 1}, but got {tuple(axes)}.",
    )


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    is_valid = sorted(permutation) == list(range(len(x.shape)))
    refuse_if(not is_valid, f"transpose: {permutation} is not a permutation of the axes of {x.shape}.")
    x, kept = _opened(x, [n == axis for n, axis in enumerate(permutation)])
    order = [axis - kept for axis in permutation[kept:]]
    with now_if_known(x.indices):
        indices = tnp.stack([x.indices[..., n] for n in order], -1) if order else x.indices
    return Tensor(x.data, indices, tuple(x.sizes[n] for n in order), False, x.is_unique)


def reshape(x: Tensor, shape: Shape) -> Tensor:
    if shape.count(-1) == 1 and (others := -math.prod(shape)):
        shape = tuple(math.prod(x.shape) // others if size == -1 else size for size in shape)
    refuse_if(
        math.prod(shape) != math.prod(x.shape) or min(shape, default=0) < 0,
        f"reshape: cannot give a sparse array of shape {x.shape} the shape {shape}.",
    )
    x, kept = _opened(x, [old == new for old, new in zip(x.shape, shape)])
    coordinates, inside = x.coordinates()
    y = x.at(unraveled(raveled(coordinates, x.sizes, inside), shape[kept:]), inside, shape[kept:])
    return dataclasses.replace(y, is_unique=x.is_unique)


def broadcast(x: Tensor, shape: Shape, axes: Sequence[int]) -> Tensor:
    """Axis `n` of `x` becomes `axes[n]`. An entry is repeated along each axis that is new or stretched."""
    require_axes("broadcast", axes, len(shape))
    refuse_if(
        len(axes) != len(x.shape) or any(size not in (1, shape[n]) for size, n in zip(x.shape, axes)),
        f"broadcast: the shape {x.shape} does not fit the axes {tuple(axes)} of {shape}.",
    )
    same = [n == axis and size == shape[n] for n, (axis, size) in enumerate(zip(axes, x.shape))]
    if all(same) and len(same) == len(shape):
        return x
    x, kept = _opened(x, same)
    coordinates, inside = x.coordinates()
    own = {n: index for n, index, size in zip(axes[kept:], coordinates, x.sizes) if size == shape[n]}
    spread = {n: shape[n] for n in range(kept, len(shape)) if n not in own}
    copies = math.prod(spread.values())
    repeat = lambda each: tnp.repeat(each, copies, -1)
    found = dict(zip(spread, unraveled(positions(x.nse * copies), list(spread.values()))))
    found |= {n: repeat(index) for n, index in own.items()}
    y = x.with_data(repeat(x.data)).at([found[n] for n in sorted(found)], repeat(inside), shape[kept:])
    return dataclasses.replace(y, is_unique=x.is_unique)


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    return broadcast(x, shape, range(len(shape) - len(x.shape), len(shape)))


def select_ranges(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """The elements at these positions along each axis. The other entries become padding."""
    x, kept = _opened(x, [picked == range(size) for picked, size in zip(ranges, x.shape, strict=True)])
    (coordinates, inside), moved = x.coordinates(), []
    for index, picked in zip(coordinates, ranges[kept:]):
        place, rest = tnp.divmod(index - picked.start, picked.step)
        inside = inside & (rest == 0) & (place >= 0) & (place < len(picked))
        moved.append(place)
    return dataclasses.replace(x.at(moved, inside, list(map(len, ranges[kept:]))), is_unique=x.is_unique)


def reverse(x: Tensor, axes: Sequence[int]) -> Tensor:
    require_axes("reverse", axes, len(x.shape))
    return select_ranges(x, [range(size)[:: -1 if n in axes else 1] for n, size in enumerate(x.shape)])


def joined(parts: Sequence[Tensor]) -> Tensor:
    """All the entries of arrays of one shape, which is their sum."""
    n_batch, n_dense = min(x.n_batch for x in parts), min(len(x.dense) for x in parts)
    parts = [with_layout(x, n_batch, n_dense) for x in parts]
    data = tnp.concatenate([x.data for x in parts], n_batch)
    return Tensor(data, tnp.concatenate([x.indices for x in parts], n_batch), parts[0].sizes)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    shapes = [x.shape for x in parts]
    refuse_if(
        len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) != 1
        or not 0 <= axis < len(shapes[0]),
        f"concatenate: cannot join the shapes {shapes} along the axis {axis}.",
    )
    start, total, moved = 0, sum(shape[axis] for shape in shapes), []
    for x in parts:
        x, kept = _opened(x, [True] * axis)
        (coordinates, inside), sizes = x.coordinates(), list(x.sizes)
        coordinates[axis - kept], sizes[axis - kept] = coordinates[axis - kept] + start, total
        moved.append(x.at(coordinates, inside, sizes))
        start += x.shape[axis]
    return joined(moved)


def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The entries lose these coordinates, and become duplicates."""
    require_axes("sum", axes, len(x.shape))
    x, kept = _opened(x, [n not in axes for n in range(len(x.shape))])
    coordinates, inside = x.coordinates()
    others = [n for n in range(len(x.sizes)) if n + kept not in axes]
    return x.at([coordinates[n] for n in others], inside, [x.sizes[n] for n in others])
