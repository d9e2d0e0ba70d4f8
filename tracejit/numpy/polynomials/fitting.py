"""Polynomials through linear algebra: least-squares fits, and roots."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy import linalg
from tracejit.numpy.arguments import require_choice, static_int
from tracejit.numpy.creation.matrices import vander
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.linalg.stacks import (
    adjoint,
    as_column,
    as_result,
    diagonal_distance,
    float_operands,
    iota,
    precise_matmul,
    where_like,
)
from tracejit.numpy.operands import ArrayLike, cast, conform, real_dtype
from tracejit.numpy.sorting.sorts import argsort
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full as filled


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The coefficients, highest first, that best fit `y`, or each of its columns. `w` scales the errors.

    `full` adds the squared residuals, the rank, the singular values and `rcond`. Otherwise `cov` adds the
    coefficients' covariance, scaled by the variance of the residuals unless it is "unscaled".
    """
    require_choice("polyfit", "cov", cov, (False, True, "unscaled"))
    (x, y, *weights), kind = float_operands("polyfit", x, y, *([] if w is None else [w]))
    count = static_int("polyfit", deg, "the degree") + 1
    if count < 1:
        raise located(ValueError, f"polyfit: expected a degree of 0 or more, but got {deg}.")
    has_points = x.ndim == 1 and x.size and y.ndim <= 2 and y.shape[:1] == x.shape
    if not has_points or any(v.shape != x.shape for v in weights):
        raise located(
            TypeError,
            "polyfit: expected x and w of shape (m,) with m > 0, and y of shape (m,) or (m, k), "
            f"but got {[v.type for v in (x, y, *weights)]}.",
        )
    powers, columns = vander(x, count), as_column(y) if y.ndim == 1 else y
    for weight in weights:
        powers, columns = powers * as_column(weight), columns * as_column(weight)
    scale = linalg.norm(powers, axis=0)
    scale = where_like(scale != 0, scale, 1)
    powers, cutoff = powers / scale, len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    solution, residuals, rank, values = linalg.lstsq(powers, columns, cutoff)
    coefficients = as_result(reshaped(solution / as_column(scale), (count, *y.shape[1:])), kind)
    if full:
        used = conform("polyfit", cutoff, (values.dtype, False))
        return coefficients, as_result(residuals, kind), rank, as_result(values, kind), as_result(used, kind)
    if not cov:
        return coefficients
    # Inverting the normal equations would square the condition number.
    inverse = linalg.pinv(powers, 0) / as_column(scale)
    covariance = as_column(precise_matmul(inverse, adjoint(inverse)))
    if cov == "unscaled":
        return coefficients, as_result(covariance if y.ndim == 2 else covariance[..., 0], kind)
    if len(x) <= count:
        raise located(
            ValueError,
            f"polyfit: scaling the covariance needs more than {count} points, but got {len(x)}. "
            "Pass cov='unscaled'.",
        )
    covariance = covariance * residuals / (len(x) - count)
    return coefficients, as_result(reshaped(covariance, (count, count, *y.shape[1:])), kind)


def _companion_values(p: Array, degree: Any) -> Array:
    """The eigenvalues of the companion matrix of `p[: degree + 1]`, padded with zeros.

    `degree` may be traced.
    """
    shape = (len(p) - 1,) * 2
    ones = cast((diagonal_distance(shape) == 1) & (iota(shape, 0) < degree), p.dtype)
    return linalg.eigvals(where_like(iota(shape, 0) > 0, ones, -p[1:] / p[0]))


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots of a polynomial whose highest coefficient comes first.

    Each leading zero is one root fewer, so under `jit` pass `strip_zeros=False`, which gives NaN for it.
    """
    (p,), kind = float_operands("roots", p)
    if p.ndim > 1:
        raise located(ValueError, f"roots: expected a vector of coefficients, but got {p.type}.")
    if p.size < 2:
        return as_result(filled(0, (0,), dtypes.WHOLE[real_dtype(p.dtype)]), kind)
    numbers = iota(p.shape, 0)
    leading = where_like(p != 0, numbers, len(p) - 1).min()
    if strip_zeros:
        p = p[int(leading.concretize("roots, unless it is given strip_zeros=False,")) :]
        return as_result(_companion_values(p, len(p) - 1), kind)
    degree = len(p) - 1 - leading
    shifted = where_like(numbers <= degree, take(p, numbers + leading, mode="clip"))
    values = _companion_values(where_like((numbers > 0) | (degree > 0), shifted, 1), degree)
    # The padding adds exact zeros, which go last.
    values = take(values, argsort(values == 0), mode="clip")
    return as_result(where_like(numbers[:-1] < degree, values, complex(math.nan, math.nan)), kind)
