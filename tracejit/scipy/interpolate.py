"""Interpolation on a rectangular grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.logic import isnan, where
from tracejit.numpy.linalg.stacks import per_matrix
from tracejit.numpy.manipulation.joining import unstack
from tracejit.numpy.operands import ArrayLike, as_float, as_real, cast_like, constant, promoted, unified
from tracejit.numpy.sorting.searching import searchsorted
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import array_method, public_methods
from tracejit.trace.errors import located
from tracejit.tree_util import register_pytree_node_class

__all__ = ["RegularGridInterpolator"]

_NAME = "RegularGridInterpolator"
_METHODS = ("linear", "nearest")


def _cell(axis: Array, x: Array) -> tuple[Array, Array, Array]:
    """The cell of an axis that is nearest to `x`, how far through it `x` is, and whether `x` is outside."""
    axis, x = promoted(_NAME, axis, x)
    descends = axis[-1] < axis[0]
    axis, x = where(descends, -axis, axis), where(descends, -x, x)
    cell = (searchsorted(axis, x) - 1).clip(0, max(len(axis) - 2, 0))
    low, high = (axis.take(end, mode="clip") for end in (cell, cell + 1))
    share = (x - low) / (high - low) if len(axis) > 1 else where(isnan(x), x, constant(0, x))
    return cell, share, (x < axis[0]) | (x > axis[-1])


@register_pytree_node_class
@public_methods(array_method)
class RegularGridInterpolator:
    """A function that takes `values` on the grid whose axes have the coordinates `points`. It is a pytree.

    Each axis ascends or descends, with any spacing. `values` may have more axes, after the grid's. `method`
    is "linear" or "nearest". A point outside the grid gives `fill_value`, or with None is extrapolated.
    `bounds_error` must be false.
    """

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = math.nan,
    ) -> None:
        require_choice(_NAME, "method", method, _METHODS)
        if bounds_error:
            advice = "Pass bounds_error=False, and look for the fill_value."
            raise located(NotImplementedError, f"{_NAME}: it cannot raise for a point outside. {advice}")
        self.grid = tuple(as_real(_NAME, to_input(axis, _NAME)) for axis in points)
        self.values = as_float(_NAME, to_input(values, _NAME))
        self.fill_value = None if fill_value is None else to_input(fill_value, _NAME)
        self.method = method
        shapes = [axis.shape for axis in self.grid]
        if not shapes or (0,) in shapes or shapes != [(size,) for size in self.values.shape[: len(shapes)]]:
            raise located(
                ValueError,
                f"{_NAME}: expected a vector of coordinates for each of the first axes of the values, "
                f"{self.values.type}, but got the shapes {shapes}.",
            )

    def __call__(self, xi: ArrayLike | tuple[ArrayLike, ...], method: str | None = None) -> Array:
        """The values at points whose coordinates are along the last axis, or in a tuple of arrays."""
        method = self.method if method is None else method
        require_choice(_NAME, "method", method, _METHODS)
        cells, shares, outsides = zip(*map(_cell, self.grid, self._coordinates(xi)))
        shape = cells[0].shape + self.values.shape[len(cells) :]

        def corner(offsets: Sequence[Any]) -> Array:
            places = tuple(cell + offset for cell, offset in zip(cells, offsets))
            return self.values.at[places].get(mode="clip")

        if method == "nearest":
            result = corner([share > 0.5 for share in shares])
            for share in shares:
                result = where(per_matrix(isnan(share), shape), math.nan, result)
        else:
            corners = [corner(offsets) for offsets in itertools.product((0, 1), repeat=len(cells))]
            for share in (per_matrix(share, shape) for share in reversed(shares)):
                corners = [low * (1 - share) + high * share for low, high in zip(corners[::2], corners[1::2])]
            (result,) = corners
        if self.fill_value is None:
            return result
        for outside in outsides:
            result = where(per_matrix(outside, shape), cast_like(self.fill_value, result), result)
        return result

    def _coordinates(self, xi: Any) -> Sequence[Array]:
        count = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            coordinates: Sequence[Array] = unified(_NAME, *(to_input(x, _NAME) for x in xi))
        else:
            x = to_input(xi[0] if isinstance(xi, tuple) and xi else xi, _NAME)
            if x.ndim == 1 and x.size % count == 0:
                x = reshaped(x, (x.size // count, count))
            coordinates = unstack(x, axis=-1) if x.ndim else [x]
        if len(coordinates) != count:
            raise located(ValueError, f"{_NAME}: expected {count} coordinates, but got {len(coordinates)}.")
        return [as_real(_NAME, x) for x in coordinates]

    def tree_flatten(self) -> tuple[Any, str]:
        """Its arrays, and its method."""
        return (self.grid, self.values, self.fill_value), self.method

    @classmethod
    def tree_unflatten(cls, method: str, arrays: Any) -> RegularGridInterpolator:
        """The inverse of `tree_flatten`."""
        made = object.__new__(cls)
        (made.grid, made.values, made.fill_value), made.method = arrays, method
        return made
