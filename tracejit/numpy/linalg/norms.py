"""Norms and condition numbers."""

from __future__ import annotations

import math

from tracejit.numpy.arguments import Axis, require_rank, several_axes
from tracejit.numpy.elementwise.logic import isnan
from tracejit.numpy.linalg.decompositions import singular_parts
from tracejit.numpy.linalg.solving import inv
from tracejit.numpy.linalg.stacks import as_result, matrix_operand, require_square, where_like
from tracejit.numpy.operands import ArrayLike, as_float, cast, permuted, real_dtype, widened
from tracejit.numpy.reducing.reductions import kept_shape
from tracejit.numpy.reducing.vector_norms import inverse_scale, p_norm
from tracejit.primitives.views import Axes, other_axes, reshaped
from tracejit.trace.array import Array
from tracejit.trace.errors import located

Order = float | str | None


def _vector_norm(name: str, x: Array, order: Order, axes: Axes) -> Array:
    if isinstance(order, str):
        raise located(
            ValueError, f"{name}: expected a number as the order of a vector norm, but got {order!r}."
        )
    return p_norm(x, 2 if order is None else order, tuple(sorted(axes)))


def _matrix_norm(name: str, x: Array, order: Order, axes: Axes) -> Array:
    if order in (None, "fro", "f"):
        return _vector_norm(name, x, 2, axes)
    if order in (2, -2, "nuc"):
        (values,) = singular_parts(name, permuted(x, other_axes(x.ndim, axes) + axes), vectors=False)
        return (
            values.sum(-1) if order == "nuc" else values.max(-1, initial=0) if order == 2 else values.min(-1)
        )
    if isinstance(order, str) or order not in (1, -1, math.inf, -math.inf):
        raise located(
            ValueError,
            f"{name}: expected 'fro', 'nuc', 1, -1, 2, -2, inf or -inf for a matrix, but got {order!r}.",
        )
    sums = abs(x).sum(axes[0] if abs(order) == 1 else axes[1], keepdims=True)
    return sums.max(axes, initial=0) if order > 0 else sums.min(axes)


def _norm(name: str, x: Array, order: Order, axes: Axes, keepdims: bool, of_matrices: bool) -> Array:
    result = (_matrix_norm if of_matrices else _vector_norm)(name, widened(x), order, axes)
    return cast(
        reshaped(result, kept_shape(x.shape, axes)) if keepdims else result, real_dtype(x.dtype), x.weakness
    )


def norm(x: ArrayLike, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """The norm of vectors along one axis, or of matrices along two. With neither `ord` nor `axis`, of all.

    The default order is the root of the sum of squares. No power overflows or underflows on the way, and
    the derivative at a zero vector is 0.
    """
    x = as_float("norm", x, borrow=True)
    axes = several_axes("norm", axis, x.ndim)
    of_vectors = len(axes) == 1 or (ord is None and axis is None)
    if not of_vectors and len(axes) != 2:
        raise located(ValueError, f"norm: expected one or two axes, but got axes {axes} of {x.type}.")
    return _norm("norm", x, ord, axes, keepdims, not of_vectors)


def vector_norm(x: ArrayLike, /, *, axis: Axis = None, keepdims: bool = False, ord: Order = 2) -> Array:
    """The norm of the elements along any number of axes, taken as one vector."""
    x = as_float("vector_norm", x, borrow=True)
    return _norm(
        "vector_norm", x, ord, several_axes("vector_norm", axis, x.ndim), keepdims, of_matrices=False
    )


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """The norm of each matrix in the last two axes."""
    x = as_float("matrix_norm", x, borrow=True)
    require_rank("matrix_norm", x, 2)
    return _norm("matrix_norm", x, ord, (x.ndim - 2, x.ndim - 1), keepdims, of_matrices=True)


def cond(x: ArrayLike, p: Order = None) -> Array:
    """The condition number of each matrix in the norm of order `p`, by default 2. It is inf if singular."""
    x, kind = matrix_operand("cond", x)
    if 0 in x.shape[-2:]:
        raise located(ValueError, f"cond: expected matrices that are not empty, but got {x.type}.")
    axes = (x.ndim - 2, x.ndim - 1)
    # The result does not depend on the scale, at which a norm or the inverse could overflow.
    x = x * inverse_scale(abs(x).max(axes, keepdims=True))
    if p in (None, 2, -2):
        (values,) = singular_parts("cond", x, vectors=False)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        require_square("cond", x)
        ratio = _matrix_norm("cond", x, p, axes) * _matrix_norm("cond", inv(x), p, axes)
    return as_result(where_like(~isnan(ratio) | isnan(x).any(axes), ratio, math.inf), kind)
