"""Solving a sparse linear system, by SciPy's LU factorization."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.api.callbacks.functions import pure_callback
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.lax.implicit import custom_linear_solve
from tracejit.numpy.operands import promoted
from tracejit.primitives.elementwise import stop_gradient
from tracejit.sparse.patterns import Pattern
from tracejit.sparse.validation import refuse_if
from tracejit.trace.array import Array


def _solve_on_host(data: np.ndarray, row: np.ndarray, col: np.ndarray, b: np.ndarray) -> np.ndarray:
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    kept, wide = row < len(b), np.result_type(np.complex64 if b.dtype.kind == "c" else np.float32, b.dtype)
    matrix = csc_array((data[kept].astype(wide), (row[kept], col[kept])), (len(b), len(b)))
    try:
        return splu(matrix).solve(b.astype(wide)).astype(b.dtype)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return np.full_like(b, np.nan)


def solve(name: str, data: Array, pattern: Pattern, b: Any) -> Array:
    """The vector or matrix `x` for which `matrix @ x` is `b`. It is NaN if the matrix is singular."""
    data, b = promoted(name, data, b, floating=True)
    refuse_if(
        b.ndim not in (1, 2) or pattern.shape != b.shape[:1] * 2,
        f"{name}: expected a square matrix, and a vector or a matrix with as many rows, "
        f"but got the shapes {pattern.shape} and {b.shape}.",
    )
    if not b.size:
        return b
    row, col = pattern.coordinates()

    def factorized(row: Array, col: Array, matvec: Callable[..., Any], b: Array) -> Array:
        result = ShapeDtypeStruct(b.shape, b.dtype)
        return pure_callback(
            _solve_on_host, result, stop_gradient(data), row, col, b, vmap_method="sequential"
        )

    solvers = functools.partial(factorized, row, col), functools.partial(factorized, col, row)
    matvec = lambda x: pattern.times(data, x.reshape(len(x), -1)).reshape(x.shape)
    return custom_linear_solve(matvec, b, *solvers)
