"""Matrix multiplications whose rows, or whose contracted axis, fall into groups of traced sizes.

Each group is cut into tiles of the mean group's size. There are then at most twice as many tiles as groups,
so one batched multiplication does the work at no more than twice the cost of a dense one.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from tracejit.api.vmap import vmap
from tracejit.lax.arithmetic import DotDimensionNumbers, dot_general
from tracejit.numpy.arguments import several_axes, static_ints
from tracejit.numpy.elementwise.arithmetic import clip
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import as_index, gather_rows, positions
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.operands import ArrayLike, broadcasted, cast_like, permuted, widened
from tracejit.numpy.products.matrix_products import as_preferred, matmul_operands
from tracejit.primitives.views import move_axis, reshaped
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full


@dataclasses.dataclass(frozen=True)
class RaggedDotDimensionNumbers:
    """The roles of the axes in `ragged_dot_general`."""

    dot_dimension_numbers: DotDimensionNumbers
    """As for `dot_general`."""
    lhs_ragged_dimensions: Sequence[int]
    """The one axis of `lhs` that is divided into groups."""
    rhs_group_dimensions: Sequence[int]
    """The axis of `rhs` that counts the groups, if the ragged axis is neither contracted nor a batch axis."""

    def __post_init__(self) -> None:
        """Tuples throughout, so that it can be a static argument."""
        pairs = tuple(tuple(map(tuple, pair)) for pair in self.dot_dimension_numbers)
        object.__setattr__(self, "dot_dimension_numbers", pairs)
        object.__setattr__(self, "lhs_ragged_dimensions", tuple(self.lhs_ragged_dimensions))
        object.__setattr__(self, "rhs_group_dimensions", tuple(self.rhs_group_dimensions))


class _Tiles:
    """The tiles of an axis of this length. Each lies within one group."""

    def __init__(self, sizes: Array, length: int) -> None:
        self.length, self.size = length, -(-length // sizes.size)
        self.ends = clip(clip(sizes, 0, length).cumsum(), 0, length)
        self.begins = where(positions(sizes.size) == 0, 0, gather_rows(self.ends, positions(sizes.size, -1)))
        counts = (self.ends - self.begins + self.size - 1) // self.size
        self.first = counts.cumsum() - counts
        """The number of each group's first tile."""
        most = (length + sizes.size * (self.size - 1)) // self.size
        self.groups = (positions(most)[:, None] >= self.first).sum(1) - 1
        """The group of each tile. Spare tiles lie past the end of the last group."""

    def of(self, x: Array) -> Array:
        """A matrix's rows, as [tile, row, column]. Where a group ends, its tile is filled with zeros."""
        within = positions(self.groups.size) - gather_rows(self.first, self.groups)
        rows = (gather_rows(self.begins, self.groups) + within * self.size)[:, None] + positions(self.size)
        is_used = rows < gather_rows(self.ends, self.groups)[:, None]
        return where(reshaped(is_used, is_used.shape + (1,) * (x.ndim - 1)), gather_rows(x, rows), 0)

    def rows(self, tiled: Array) -> Array:
        """The inverse of `of`. Rows past the last group are zeros."""
        rows = positions(self.length)
        groups = (rows[:, None] >= self.ends).sum(1)
        places = gather_rows(self.first * self.size - self.begins, groups) + rows
        flat = reshaped(tiled, (tiled.shape[0] * self.size, *tiled.shape[2:]))
        return where((groups < self.ends.size)[:, None, None], gather_rows(flat, places), 0)


def _ragged_rows(x: Array, y: Array, sizes: Array, precision: Any) -> Array:
    """[ragged, m, k] by [group, k, n] gives [ragged, m, n]."""
    tiles = _Tiles(sizes, x.shape[0])
    axes = ((3,), (1,)), ((0,), (0,))
    return tiles.rows(dot_general(tiles.of(x), gather_rows(y, tiles.groups), axes, precision))


def _ragged_contraction(x: Array, y: Array, sizes: Array, precision: Any) -> Array:
    """[ragged, k, m] by [ragged, k, n] gives [group, m, n]."""
    tiles, axes = _Tiles(sizes, x.shape[0]), (((1, 2), (1, 2)), ((0,), (0,)))
    parts = dot_general(tiles.of(x), tiles.of(y), axes, precision)
    return full(0, (sizes.size, *parts.shape[1:]), parts.dtype).at[tiles.groups].add(parts, mode="drop")


def _merged(x: Array, *groups: Sequence[int]) -> Array:
    """`x` with one axis for each group of its axes."""
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return reshaped(permuted(x, [axis for group in groups for axis in group]), shape)


def _ragged_dot(name: str, x: Array, y: Array, sizes: Array, numbers: Any, precision: Any) -> Array:
    (left, right), (left_batch, right_batch) = (
        (several_axes(name, own, x.ndim), several_axes(name, other, y.ndim))
        for own, other in numbers.dot_dimension_numbers
    )
    ragged = several_axes(name, numbers.lhs_ragged_dimensions, x.ndim)
    group = several_axes(name, numbers.rhs_group_dimensions, y.ndim)
    rows = tuple(axis for axis in range(x.ndim) if axis not in left + left_batch)
    columns = [axis for axis in range(y.ndim) if axis not in right + right_batch + group]
    of_x, of_y = (lambda axes, z=z: tuple(z.shape[axis] for axis in axes) for z in (x, y))
    if (
        len(ragged) != 1
        or len(group) != (ragged[0] in rows)
        or (of_x(left), of_x(left_batch)) != (of_y(right), of_y(right_batch))
        or len(left + left_batch + rows) != x.ndim
        or len(right + right_batch + group) + len(columns) != y.ndim
    ):
        raise located(TypeError, f"{name}: {numbers} do not fit the operands {x.type} and {y.type}.")
    if ragged[0] in left_batch:  # each element of a batch has its own product, whatever its group
        return dot_general(x, y, numbers.dot_dimension_numbers, precision)
    peers = rows if group else left
    place = peers.index(ragged[0])
    outer, inner = peers[:place], peers[place + 1 :]
    count = y.shape[group[0]] if group else sizes.shape[-1] if sizes.ndim else 1
    wanted = (*of_x(left_batch + outer), count)
    if sizes.shape not in (wanted, wanted[-1:]) or not count:
        problem = (
            f"expected group_sizes of the shape {wanted}, with at least one group, but got {sizes.type}."
        )
        raise located(TypeError, f"{name}: {problem}")
    shape = (*(() if group else (count,)), *of_x(left_batch + rows), *of_y(columns))
    if not x.size or not y.size:
        return full(0, shape, x.dtype)
    leading = math.prod(of_x(left_batch)), math.prod(of_x(outer))
    sizes = reshaped(broadcasted(name, sizes, wanted), (*leading, count))
    if group:
        product = vmap(vmap(functools.partial(_ragged_rows, precision=precision), (0, None, 0)))
        x, y = (
            _merged(x, left_batch, outer, ragged, inner, left),
            _merged(y, right_batch, group, right, columns),
        )
        return reshaped(product(x, y, sizes), shape)
    product = vmap(vmap(functools.partial(_ragged_contraction, precision=precision)))
    first = _merged(widened(x), left_batch, outer, ragged, inner, rows)
    second = _merged(widened(y), right_batch, right[:place], [right[place]], right[place + 1 :], columns)
    return cast_like(reshaped(move_axis(product(first, second, sizes).sum(1, first.dtype), 1, 0), shape), x)


def _checked_ragged_dot(
    name: str, lhs: Any, rhs: Any, sizes: Any, numbers: Any, precision: Any, preferred: Any, offset: Any
) -> Array:
    if not isinstance(numbers, RaggedDotDimensionNumbers):
        raise located(TypeError, f"{name}: expected RaggedDotDimensionNumbers, but got {numbers}.")
    if offset is not None and static_ints(name, offset, "group_offset") != (0,):
        raise located(NotImplementedError, f"{name}: group_offset must be None or [0], but got {offset}.")
    x, y = matmul_operands(name, (lhs, rhs), preferred)
    result = _ragged_dot(name, x, y, as_index(index_operand(name, sizes)), numbers, precision)
    return as_preferred(cast_like(result, x) if result.dtype != x.dtype else result, preferred)


def ragged_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: Any = None,
) -> Array:
    """`dot_general` with one axis of `lhs` divided into consecutive groups, whose sizes may be traced.

    If that axis is contracted, each group is summed apart, and a new first axis counts the groups. If it is
    a batch axis, the groups change nothing. Otherwise each group is multiplied by its own slice of `rhs`.
    `group_sizes` is a vector, or has one for each element of the batch axes and of the like axes before the
    ragged one.
    """
    options = ragged_dot_dimension_numbers, precision, preferred_element_type, group_offset
    return _checked_ragged_dot("ragged_dot_general", lhs, rhs, group_sizes, *options)


def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: Any = None,
) -> Array:
    """[m, k] by [groups, k, n] gives [m, n]: the next `group_sizes[g]` rows are multiplied by `rhs[g]`.

    Rows past the last group give zeros.
    """
    numbers = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))
    options = numbers, precision, preferred_element_type, group_offset
    return _checked_ragged_dot("ragged_dot", lhs, rhs, group_sizes, *options)
