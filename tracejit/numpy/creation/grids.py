"""Coordinate grids."""

from __future__ import annotations

from typing import Any

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.creation.ranges import arange, linspace
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.manipulation.shapes import ravel
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, promoted
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import array_method, public_methods


def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Array]:
    """The coordinates of the grid that vectors span. "xy" exchanges the first two axes; "ij" does not."""
    require_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors, axes = [ravel(to_array(x, "meshgrid")) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    if sparse:
        return [
            reshaped(x, [x.size if n == axis else 1 for n in range(len(xi))])
            for x, axis in zip(vectors, axes)
        ]
    shape = tuple(vectors[axis].size for axis in axes)
    return [broadcast_in_dim(x, shape, (axis,)) for x, axis in zip(vectors, axes)]


def slice_values(bounds: slice) -> Array:
    """The values that a slice stands for. An imaginary step is a count that includes the end."""
    start = 0 if bounds.start is None else bounds.start
    if isinstance(bounds.step, complex):
        return linspace(start, bounds.stop, int(abs(bounds.step)))
    return arange(start, bounds.stop, bounds.step)


@public_methods(array_method)
class _SliceGrid:
    """Index it with slices to get their grid: stacked from `mgrid`, and as a sparse list from `ogrid`."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return slice_values(key)
        grids = meshgrid(*promoted("grid", *map(slice_values, key)), sparse=self.sparse, indexing="ij")
        return grids if self.sparse else stack(grids)


mgrid, ogrid = _SliceGrid(sparse=False), _SliceGrid(sparse=True)
