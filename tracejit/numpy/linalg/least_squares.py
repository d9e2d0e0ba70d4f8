"""What depends on the rank of a matrix: the pseudo-inverse and least squares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.linalg.decompositions import singular_parts
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_result,
    float_operands,
    hermitian_part,
    matrix_operand,
    precise_matmul,
    squared_magnitude,
    where_like,
)
from tracejit.numpy.operands import ArrayLike, cast, conform
from tracejit.numpy.reducing.vector_norms import inverse_scale
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT64
from tracejit.trace.errors import located


def _epsilon(x: Array) -> float:
    return float(np.finfo(x.dtype).eps)


def _threshold(name: str, values: Array, tolerance: Any) -> Array:
    """The singular value at or below which one counts as zero."""
    relative = as_column(conform(name, tolerance, (values.dtype, False)))
    return relative * values.max(-1, keepdims=True, initial=0)


def _reciprocals(values: Array, threshold: Array) -> Array:
    dropped = values <= threshold
    return where_like(~dropped, 1 / values)


def _balance(inverse: Array) -> Array:
    """A scale to divide a matrix by, so that its inverse times itself neither overflows nor underflows."""
    return inverse_scale(abs(inverse).max((-2, -1), keepdims=True, initial=0))


def _pseudo_inverse_jvp(primals: Sequence[Array], inverse: Array, tangents: Sequence[Array]) -> Array:
    # Golub and Pereyra's formula holds at repeated singular values, where the SVD has no derivative.
    scale = _balance(inverse)
    a, da, inverse = primals[0] / scale, tangents[0] / scale, inverse * scale
    left = _between(inverse, adjoint(inverse), adjoint(da))
    right = _between(adjoint(da), adjoint(inverse), inverse)
    change = left + right - _between(inverse, da, inverse)
    return (change - _between(left, a, inverse) - _between(inverse, a, right)) / scale


def _between(x: Array, y: Array, z: Array) -> Array:
    """`x @ y @ z` for shapes (n, m), (m, n) and (n, m), in the cheaper order."""
    if y.shape[-2] >= y.shape[-1]:
        return precise_matmul(precise_matmul(x, y), z)
    return precise_matmul(x, precise_matmul(y, z))


@composite("pinv", jvp=_pseudo_inverse_jvp)
def _pseudo_inverse(a: Array, u: Array, reciprocals: Array, vh: Array) -> Array:
    return precise_matmul(adjoint(vh), as_column(reciprocals) * adjoint(u))


def pinv(
    a: ArrayLike, rtol: ArrayLike | None = None, hermitian: bool = False, *, rcond: ArrayLike | None = None
) -> Array:
    """The Moore-Penrose pseudo-inverse. Derivatives assume that the rank stays as it is.

    Singular values up to `rtol` (or `rcond`) times the largest count as zero. The default is
    `10 * max(m, n) * eps`.
    """
    if rtol is not None and rcond is not None:
        raise located(ValueError, "pinv: rtol and rcond mean the same. Pass only rtol.")
    a, kind = matrix_operand("pinv", a)
    tolerance = next(x for x in (rtol, rcond, 10 * max(a.shape[-2:]) * _epsilon(a)) if x is not None)
    values, u, vh = singular_parts("pinv", stop_gradient(a), vectors=True, hermitian=hermitian)
    a = hermitian_part(a) if hermitian else a
    return as_result(
        _pseudo_inverse(a, u, _reciprocals(values, _threshold("pinv", values, tolerance)), vh), kind
    )


def matrix_rank(
    M: ArrayLike, rtol: ArrayLike | None = None, *, hermitian: bool = False, tol: ArrayLike | None = None
) -> Array:
    """How many singular values exceed `rtol` times the largest, or exceed `tol`.

    The default is an `rtol` of `max(m, n) * eps`.
    """
    if rtol is not None and tol is not None:
        raise located(ValueError, "matrix_rank: expected at most one of rtol and tol, but got both.")
    (a,), _ = float_operands("matrix_rank", M)
    if a.ndim < 2:
        return cast((a != 0).any(), INT64)
    (values,) = singular_parts("matrix_rank", a, vectors=False, hermitian=hermitian)
    if tol is not None:
        return (values > as_column(conform("matrix_rank", tol, (values.dtype, False)))).sum(-1)
    tolerance = max(a.shape[-2:]) * _epsilon(a) if rtol is None else rtol
    return (values > _threshold("matrix_rank", values, tolerance)).sum(-1)


def _least_squares_jvp(primals: Sequence[Array], x: Array, tangents: Sequence[Array]) -> Array:
    (a, b, *parts), (da, db, *_) = primals, tangents
    inverse = _pseudo_inverse(a, *parts)
    scale = _balance(inverse)
    a, b, da, db, inverse = a / scale, b / scale, da / scale, db / scale, inverse * scale
    outside = precise_matmul(adjoint(da), precise_matmul(adjoint(inverse), x))
    missed = precise_matmul(adjoint(inverse), precise_matmul(adjoint(da), b - precise_matmul(a, x)))
    return precise_matmul(inverse, db - precise_matmul(da, x) + missed - precise_matmul(a, outside)) + outside


@composite("lstsq", jvp=_least_squares_jvp)
def _least_squares(a: Array, b: Array, u: Array, reciprocals: Array, vh: Array) -> Array:
    return precise_matmul(adjoint(vh), as_column(reciprocals) * precise_matmul(adjoint(u), b))


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimizes `|a @ x - b|`, the squared residuals, the rank and the singular values.

    The residuals are always given. With `numpy_resid` they are empty unless `a` has more rows than
    columns and full rank, as in NumPy. That shape depends on data, so it does not work under `jit`.
    """
    (a, b), kind = float_operands("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise located(
            ValueError,
            f"lstsq: expected shapes (m, n) and either (m,) or (m, k), but got {a.type} and {b.type}. "
            "For stacks, use vmap.",
        )
    columns, (m, n) = as_column(b) if b.ndim == 1 else b, a.shape
    values, u, vh = singular_parts("lstsq", a, vectors=True)
    tolerance = conform("lstsq", max(m, n) * _epsilon(a) if rcond is None else rcond, (values.dtype, False))
    threshold = _threshold("lstsq", values, where_like(tolerance >= 0, tolerance, _epsilon(a)))
    parts = map(stop_gradient, (u, _reciprocals(values, threshold), vh))
    x, rank = _least_squares(a, columns, *parts), (values > threshold).sum()
    residuals = squared_magnitude(columns - precise_matmul(a, x)).sum(0)
    if numpy_resid and (m <= n or rank < n):
        residuals = residuals[:0]
    x = reshaped(x, (n, *b.shape[1:]))
    return as_result(x, kind), as_result(residuals, kind), rank, as_result(values, kind)
