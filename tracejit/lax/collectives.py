"""Operations across the named axes of `shard_map` and `vmap`. Each takes a pytree, and has derivatives.

A member of an axis is a rank under `shard_map`, and an element of the batch under `vmap`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import flatten_arrays
from tracejit.api.named_axes import Bound, find, summed_axes
from tracejit.numpy.arguments import one_axis
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import as_index, gather_rows, positions
from tracejit.numpy.indexing.selection import index_operand, take
from tracejit.numpy.manipulation.shapes import moveaxis
from tracejit.numpy.operands import cast, promoted
from tracejit.primitives.distributed import collectives
from tracejit.primitives.distributed.layouts import relayout_like
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.views import broadcast, replaced, reshaped
from tracejit.sharding.arrays import relayout
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import full

AxisName = Hashable | Sequence[Hashable]
Groups = Sequence[Sequence[int]] | None


def _each(name: str, tree: Any, function: Callable[[Array], Array]) -> Any:
    leaves, structure = flatten_arrays(tree, name, "x")
    return pytree.unflatten(structure, map(function, leaves))


def _size(axes: Iterable[Bound]) -> int:
    return math.prod(axis.size for axis, _ in axes)


def _single_axis(name: str, axis_name: AxisName) -> Bound:
    axes = find(name, axis_name)
    if len(axes) != 1:
        raise located(ValueError, f"{name}: expected one axis, but got {axis_name!r}. Call it for each.")
    return axes[0]


class _IndexGroup:
    """This member's group in `axis_index_groups`. Its operations gather from all members and then select."""

    def __init__(self, name: str, axis_name: AxisName, groups: Sequence[Sequence[int]]) -> None:
        count = _size(find(name, axis_name))
        rows = [[operator.index(member) for member in group] for group in groups]
        if len(set(map(len, rows))) != 1 or sorted(n for row in rows for n in row) != list(range(count)):
            expected = f"axis_index_groups of one size that hold each of 0 to {count - 1} once"
            raise located(ValueError, f"{name}: expected {expected}, but got {rows}.")
        table, self.axis_name, self.size = np.array(rows), axis_name, len(rows[0])
        place = take(np.argsort(table, axis=None), axis_index(axis_name))
        self.members, self.position = take(table, place // self.size, 0), place % self.size

    def stacked(self, x: Array) -> Array:
        """Each member's `x`, along a new first axis."""
        return take(all_gather(x, self.axis_name), self.members, 0)

    def own_part(self, x: Array, dim: int) -> Array:
        """This member's share of an axis."""
        parts = replaced(x.shape, dim, self.size, x.shape[dim] // self.size)
        return take(reshaped(x, parts), self.position, dim)


def _joined(stack: Array, dim: int) -> Array:
    """The arrays along the first axis, concatenated along their own axis `dim`."""
    count, *shape = stack.shape
    shape[dim] *= count
    return reshaped(moveaxis(stack, 0, dim), tuple(shape))


def _count(name: str, axis_name: AxisName, groups: Groups) -> int:
    return _size(find(name, axis_name)) if groups is None else _IndexGroup(name, axis_name, groups).size


def _reduced(name: str, x: Any, axis_name: AxisName, combine: str, groups: Groups) -> Any:
    def reduce(leaf: Array) -> Array:
        require_dtype(name, leaf.type, dtypes.ARITHMETIC if combine == "add" else dtypes.ORDERED)
        leaf = cast(leaf, dtypes.INT64) if leaf.dtype == dtypes.BOOL and combine == "add" else leaf
        if groups is not None:
            stack = _IndexGroup(name, axis_name, groups).stacked(leaf)
            return stack.sum(0, leaf.dtype) if combine == "add" else getattr(stack, combine)(0)
        for axis, index in axes:
            leaf = collectives.all_reduce(leaf, index, axis=axis, combine=combine)
        return leaf

    axes, (leaves, structure) = find(name, axis_name), flatten_arrays(x, name, "x")
    return pytree.unflatten_mapped(structure, [leaves], list(map(reduce, leaves)))


def axis_size(axis_name: AxisName) -> int:
    """The number of ranks, or the batch size, along a named axis. Several names give the product."""
    return _size(find("axis_size", axis_name))


def axis_index(axis_name: AxisName) -> Array:
    """The index of this rank or batch element along a named axis. Several names give a row-major index."""
    position = full(0, (), dtypes.INT64)
    for axis, index in find("axis_index", axis_name):
        position = position * axis.size + index
    return position


def psum(x: Any, axis_name: AxisName, *, axis_index_groups: Groups = None) -> Any:
    """The sum over a named axis, which every member receives. A Python number gives a Python number."""
    if type(x) in (int, float):
        return x * _count("psum", axis_name, axis_index_groups)
    return _reduced("psum", x, axis_name, "add", axis_index_groups)


def pmean(x: Any, axis_name: AxisName, *, axis_index_groups: Groups = None) -> Any:
    """The mean over a named axis, which every member receives."""
    count = _count("pmean", axis_name, axis_index_groups)

    def mean(leaf: Array) -> Array:
        if leaf.dtype in dtypes.HALF:  # whose sum may overflow
            return cast(mean(cast(leaf, dtypes.FLOAT32)), leaf.dtype)
        return _reduced("pmean", leaf, axis_name, "add", axis_index_groups) / count

    return _each("pmean", x, mean)


def pmax(x: Any, axis_name: AxisName, *, axis_index_groups: Groups = None) -> Any:
    """The maximum over a named axis, which every member receives. Tied members share its derivative."""
    return _reduced("pmax", x, axis_name, "max", axis_index_groups)


def pmin(x: Any, axis_name: AxisName, *, axis_index_groups: Groups = None) -> Any:
    """The minimum over a named axis, which every member receives. Tied members share its derivative."""
    return _reduced("pmin", x, axis_name, "min", axis_index_groups)


def _marked_varying(x: Array, axes: Iterable[Bound]) -> Array:
    for axis, index in axes:
        if axis.mesh is not None:
            x = relayout_like(x, broadcast(index, shape=x.shape, axes=()), free=0)
    return x


def pcast(x: Any, axis_name: AxisName, *, to: str) -> Any:
    """With `to="varying"`, `x` as each rank's own copy, whose gradient is not summed over the ranks."""
    if to != "varying":
        raise located(ValueError, f"pcast: tracejit has only to='varying', but got {to!r}.")
    axes = find("pcast", axis_name)
    return _each("pcast", x, lambda leaf: _marked_varying(leaf, axes))


def _with_axis(x: Array, dim: int) -> Array:
    return reshaped(x, (*x.shape[:dim], 1, *x.shape[dim:]))


def _require_parts(name: str, x: Array, dim: int, count: int, tiled: bool) -> None:
    if x.shape[dim] % count if tiled else x.shape[dim] != count:
        expected = f"a multiple of {count}" if tiled else f"{count}, unless tiled=True"
        raise located(ValueError, f"{name}: expected axis {dim} of {x.type} to be {expected}.")


def all_gather(
    x: Any,
    axis_name: AxisName,
    *,
    axis_index_groups: Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """Every member's `x`, stacked along a new `axis`, or if `tiled` concatenated along that one.

    `to` may be "varying" or "invarying". The result serves as either, except in `jax.shard_map`.
    """
    name, axes = "all_gather", find("all_gather", axis_name)
    if to not in ("varying", "invarying"):
        raise located(ValueError, f"{name}: expected to='varying' or 'invarying', but got {to!r}.")

    def gather(leaf: Array) -> Array:
        dim = one_axis(name, axis, leaf.ndim + (not tiled))
        leaf = leaf if tiled else _with_axis(leaf, dim)
        if axis_index_groups is not None:
            return _joined(_IndexGroup(name, axis_name, axis_index_groups).stacked(leaf), dim)
        for named, index in reversed(axes):
            leaf = collectives.all_gather(leaf, index, axis=named, dim=dim)
        return leaf

    varying = [bound for bound in axes if to == "varying" and bound[0] in summed_axes()]
    return _each(name, x, lambda leaf: _marked_varying(gather(leaf), varying))


def psum_scatter(
    x: Any,
    axis_name: AxisName,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """The sum over a named axis, of which each member gets its own slice along `scatter_dimension`.

    Unless `tiled`, that dimension must have one element for each member, and is dropped.
    """
    name, axes = "psum_scatter", find("psum_scatter", axis_name)

    def scatter(leaf: Array) -> Array:
        dim = one_axis(name, scatter_dimension, leaf.ndim)
        require_dtype(name, leaf.type, dtypes.ARITHMETIC)
        _require_parts(name, leaf, dim, _count(name, axis_name, axis_index_groups), tiled)
        leaf = cast(leaf, dtypes.INT64) if leaf.dtype == dtypes.BOOL else leaf
        if axis_index_groups is None:
            for axis, index in axes:
                leaf = collectives.reduce_scatter(leaf, index, axis=axis, dim=dim)
        else:
            group = _IndexGroup(name, axis_name, axis_index_groups)
            leaf = group.own_part(group.stacked(leaf), dim + 1).sum(0, leaf.dtype)
        return leaf if tiled else reshaped(leaf, replaced(leaf.shape, dim))

    return _each(name, x, scatter)


def all_to_all(
    x: Any,
    axis_name: AxisName,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """Send each member a slice along `split_axis`, and join what arrives along `concat_axis`.

    Unless `tiled`, the first axis is dropped, and the second is a new axis of the result. The members of
    several named axes count in row-major order.
    """
    name, axes = "all_to_all", find("all_to_all", axis_name)

    def exchange(leaf: Array, split: int, dim: int) -> Array:
        if axis_index_groups is None and len(axes) == 1:
            return collectives.all_to_all(leaf, axes[0][1], axis=axes[0][0], split=split, dim=dim)
        if axis_index_groups is None:
            count, sizes = _size(axes), [axis.size for axis, _ in axes]
            share = leaf.shape[split] // count
            parts = reshaped(leaf, replaced(leaf.shape, split, *sizes, share))
            for place, (axis, index) in enumerate(axes, split):
                parts = collectives.all_to_all(parts, index, axis=axis, split=place, dim=place)
            return _joined(
                moveaxis(reshaped(parts, replaced(leaf.shape, split, count, share)), split, 0), dim
            )
        group = _IndexGroup(name, axis_name, axis_index_groups)
        return _joined(group.own_part(group.stacked(leaf), split + 1), dim)

    def swap(leaf: Array) -> Array:
        split, dim = (one_axis(name, given, leaf.ndim) for given in (split_axis, concat_axis))
        _require_parts(name, leaf, split, _count(name, axis_name, axis_index_groups), tiled)
        if tiled or split == dim:
            return exchange(leaf, split, dim)
        split, dim = (split, dim + 1) if split < dim else (split + 1, dim)
        leaf = exchange(_with_axis(leaf, dim), split, dim)
        return reshaped(leaf, replaced(leaf.shape, split))

    return _each(name, x, swap)


def ragged_all_to_all(
    operand: Any,
    output: Any,
    input_offsets: Any,
    send_sizes: Any,
    output_offsets: Any,
    recv_sizes: Any,
    *,
    axis_name: AxisName,
    axis_index_groups: Groups = None,
) -> Array:
    """`output`, with the runs of rows that the members send to this one written over it.

    The four vectors have an equal share of entries for each member, in order. Run `i` is `send_sizes[i]`
    rows of `operand` from `input_offsets[i]`, and lands at `output_offsets[i]` of its receiver, which lists
    the sizes that it gets in `recv_sizes`. Every member gathers all the operands, and picks its rows.
    """
    name, groups = "ragged_all_to_all", axis_index_groups
    x, result = promoted(name, operand, output)
    vectors = [
        as_index(index_operand(name, v)) for v in (input_offsets, send_sizes, output_offsets, recv_sizes)
    ]
    count, runs = _count(name, axis_name, groups), vectors[0].size
    if not x.ndim or not result.ndim or x.shape[1:] != result.shape[1:]:
        raise located(ValueError, f"{name}: expected rows of one shape, but got {x.type} and {result.type}.")
    if not runs or runs % count or any(v.shape != (runs,) for v in vectors):
        problem = f"expected four vectors of one length, a multiple of {count}"
        raise located(ValueError, f"{name}: {problem}, but got {[v.shape for v in vectors]}.")
    if not x.size:
        return result
    sources, targets = all_to_all(vectors[::2], axis_name, 0, 0, axis_index_groups=groups, tiled=True)
    within = positions(result.shape[0])[:, None] - targets
    is_in_run = (within >= 0) & (within < vectors[3])
    places = where(is_in_run, positions(runs) // (runs // count) * x.shape[0] + sources + within, -1).max(1)
    rows = gather_rows(all_gather(x, axis_name, axis_index_groups=groups, tiled=True), places.clip(0))
    return where(reshaped(places >= 0, (places.size, *[1] * (x.ndim - 1))), rows, result)


def ppermute(x: Any, axis_name: AxisName, perm: Iterable[tuple[int, int]]) -> Any:
    """Send `x` along each (source, destination) of `perm`. A member that is no destination gets zeros."""
    axis, index = _single_axis("ppermute", axis_name)
    pairs = tuple((operator.index(source), operator.index(destination)) for source, destination in perm)
    for ends in zip(*pairs):
        if len(set(ends)) != len(ends) or not all(0 <= end < axis.size for end in ends):
            expected = f"distinct sources and distinct destinations from 0 to {axis.size - 1}"
            raise located(ValueError, f"ppermute: expected {expected}, but got {list(pairs)}.")
    send = functools.partial(collectives.permute, axis=axis, pairs=pairs)
    return _each("ppermute", x, lambda leaf: send(leaf, index))


def pshuffle(x: Any, axis_name: AxisName, perm: Sequence[int]) -> Any:
    """Give member `i` the `x` of member `perm[i]`."""
    if sorted(perm) != list(range(count := _size(find("pshuffle", axis_name)))):
        problem = f"expected a permutation of 0 to {count - 1}, but got {list(perm)}"
        raise located(ValueError, f"pshuffle: {problem}.")
    return ppermute(x, axis_name, [(source, destination) for destination, source in enumerate(perm)])


def pswapaxes(x: Any, axis_name: AxisName, axis: int, *, axis_index_groups: Groups = None) -> Any:
    """Exchange the named axis with an axis of `x` that has the same size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def pbroadcast(x: Any, axis_name: AxisName, source: int) -> Any:
    """Give every member the `x` of the member `source`."""
    if not 0 <= operator.index(source) < (count := _size(find("pbroadcast", axis_name))):
        raise located(ValueError, f"pbroadcast: expected a source from 0 to {count - 1}, but got {source}.")
    return _each("pbroadcast", x, lambda leaf: all_gather(leaf, axis_name)[source])


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """Another name for `sharding.relayout`."""
    return relayout(x, shardings)
