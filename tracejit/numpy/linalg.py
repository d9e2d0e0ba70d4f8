"""Linear algebra."""

from __future__ import annotations

import math

from tracejit.numpy.arguments import Axis, several_axes
from tracejit.numpy.operands import ArrayLike, as_float, cast_like, reshaped, widened
from tracejit.numpy.reductions import kept_shape
from tracejit.primitives import elementwise
from tracejit.primitives.views import Axes
from tracejit.trace.array import Array
from tracejit.trace.errors import located

__all__ = ["norm"]


def _vector_norm(x: Array, order: float | str | None, axes: Axes) -> Array:
    if isinstance(order, str):
        raise located(
            ValueError, f"norm: expected a number as the order of a vector norm, but got {order!r}."
        )
    if order is None or order == 2:
        return elementwise.sqrt((x * x).sum(axes))
    if order == math.inf:
        return abs(x).max(axes, initial=0)
    if order == -math.inf:
        return abs(x).min(axes)
    if order == 0:
        return cast_like((x != 0).sum(axes), x)
    return (abs(x) ** order).sum(axes) ** (1 / order)


def _matrix_norm(x: Array, order: float | str | None, rows: int, columns: int) -> Array:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, (rows, columns))
    if order in (2, -2, "nuc"):
        raise located(
            NotImplementedError, f"norm: order {order!r} of a matrix needs the SVD, which is not supported."
        )
    if isinstance(order, str) or order not in (1, -1, math.inf, -math.inf):
        raise located(
            ValueError, f"norm: expected 'fro', 1, -1, inf or -inf for a matrix, but got {order!r}."
        )
    sums = abs(x).sum(rows if abs(order) == 1 else columns, keepdims=True)
    return sums.max((rows, columns), initial=0) if order > 0 else sums.min((rows, columns))


def norm(x: ArrayLike, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """The norm of vectors along one axis, or of matrices along two. With neither `ord` nor `axis`, of all.

    The default order is the root of the sum of squares. Matrix norms that need singular values are missing.
    """
    x = as_float("norm", x, True)
    axes = several_axes("norm", axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        result = _vector_norm(widened(x), ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(widened(x), ord, *axes)
    else:
        raise located(ValueError, f"norm: expected one or two axes, but got axes {axes} of {x.type}.")
    return cast_like(reshaped(result, kept_shape(x.shape, axes)) if keepdims else result, x)
