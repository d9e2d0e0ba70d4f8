"""Eager operations on a huge array, a block at a time.

Compiled code converts each element as it reads it, but an eager operation stores its whole result. An eager
sum of int8 would first make an int64 copy, eight times the size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from tracejit.primitives import views
from tracejit.primitives.indexing import gather
from tracejit.primitives.views import replaced
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT64
from tracejit.trace.tracing.tracer import current_trace, full
from tracejit.trace.types import Shape

HUGE = 1 << 26
"""Above this many elements, saving memory matters more than the cost of more operations."""
BLOCK = 1 << 20
"""The elements in a block: 8 MB as int64, and enough to hide the cost of dispatching an operation."""


def wants_blocks(size: int) -> bool:
    return current_trace.get() is None and size > HUGE


def _block(x: Array, corner: Shape, shape: Shape) -> Array:
    """The block of `x` that starts at `corner`. The start is an operand, so a GPU compiles once per shape."""
    return gather(x, *[full(n, (), INT64) for n in corner], axes=tuple(range(x.ndim)), sizes=shape)


def chunks(vector: Array, least: int = 0) -> Iterator[Array]:
    """Consecutive slices of a vector. All but the last have at least `least` elements."""
    length = max(BLOCK, least)
    for start in range(0, vector.size, length):
        yield _block(vector, (start,), (min(length, vector.size - start),))


def reduced_by_blocks(
    reduce: Callable[..., Array],
    combine: Callable[[Array, Array], Array],
    operands: Sequence[Array],
    axes: views.Axes,
) -> Array:
    """`reduce(*operands)`, which keeps `axes` with size 1, from its results on blocks of the operands.

    The longest axis is halved, so blocks suit any layout, and sums are added pairwise.
    """

    def visit(corner: Shape, shape: Shape) -> Array:
        if math.prod(shape) <= BLOCK:
            return reduce(*[_block(x, corner, shape) for x in operands])
        axis = shape.index(max(shape))

        def part(start: int, size: int) -> Array:
            return visit(replaced(corner, axis, corner[axis] + start), replaced(shape, axis, size))

        half = shape[axis] // 2
        parts = part(0, half), part(half, shape[axis] - half)
        return combine(*parts) if axis in axes else views.concatenate(*parts, axis=axis)

    return visit((0,) * operands[0].ndim, operands[0].shape)
