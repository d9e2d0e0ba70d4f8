"""Samplers that factorize a matrix. They use their normal numbers as JAX does, so the results agree."""

from __future__ import annotations

import math
from typing import Any

from tracejit.numpy import linalg
from tracejit.numpy.arguments import require_choice, require_rank, static_shape
from tracejit.numpy.elementwise.logic import isnan, where
from tracejit.numpy.operands import ArrayLike, cast, common_shape, promoted, refuse_complex, widened
from tracejit.primitives.elementwise import sqrt
from tracejit.random.continuous import normal
from tracejit.random.keys import one_key
from tracejit.random.parameters import (
    Sizes,
    float_dtype,
    require_broadcast,
    result_shape,
    unless_exceptional,
    working_dtype,
)
from tracejit.random.uniforms import NEGLIGIBLE, cell_width
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def _spectral_root(cov: Array, method: str, tolerance: float, always_scale: bool = False) -> Array:
    """Eigenvectors times the roots of their values, or NaN if one is negative by more than rounding."""
    # An eigenvalue's error is relative to the largest, so very unequal variances are first made equal.
    variances = cov.diagonal(0, -2, -1)
    is_small = variances * NEGLIGIBLE < cell_width(cov.dtype) * variances.max(-1, keepdims=True)
    is_scaled = (variances > 0) & (is_small.any(-1, keepdims=True) | always_scale)
    scale = sqrt(where(is_scaled, variances, 1))[..., None]
    scaled = cov / scale / scale.mT
    if method == "svd":
        vectors, values, right = linalg.svd(scaled)
        signed = values * (vectors * right.mT).sum(-2)
        # Singular vectors do not tell an eigenvalue from its negative, but then they do not pair up.
        deficit = 0.5 * (values - signed)
    else:
        values, vectors = linalg.eigh(scaled)
        deficit = -values
    top = values.max(-1, keepdims=True)
    is_kept = values > cell_width(cov.dtype) * top
    roots = where(is_kept, sqrt(where(is_kept, values, 1)), 0)
    roots = where((deficit <= tolerance * top).all(-1, keepdims=True), roots, math.nan)
    return where(variances[..., None] == 0, 0 * roots[..., None, :], scale * vectors * roots[..., None, :])


def _square_root(cov: Array, method: str) -> Array:
    tolerance, cov = max(NEGLIGIBLE, cell_width(cov.dtype)), widened(cov)
    if not cov.size:
        return cov
    if method != "cholesky":
        return _spectral_root(cov, method, tolerance)
    factor = linalg.cholesky(cov)
    failed = isnan(factor[..., :1, :1])
    singular = lambda: _spectral_root(where(failed, cov, 1), "eigh", tolerance, always_scale=True)
    return unless_exceptional(~failed, factor, singular)


@with_out_sharding
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Sizes | None = None,
    dtype: Any = None,
    method: str = "cholesky",
) -> Array:
    """Normal vectors with this mean and covariance. `shape` is that of the result without its last axis.

    `method` is "cholesky", "eigh" or "svd". Each allows a singular `cov`, and gives NaN for one with a
    negative eigenvalue. With no `dtype`, the result is at least as wide as `mean` and `cov`.
    """
    name = "random.multivariate_normal"
    require_choice(name, "method", method, ("cholesky", "eigh", "svd"))
    refuse_complex(name, mean, cov)
    mean, cov = promoted(name, mean, cov, floating=True)
    require_rank(name, mean, 1)
    size = mean.shape[-1]
    if cov.shape[-2:] != (size, size):
        problem = f"expected cov to end in {size} by {size}, as mean is {mean.type}, but got {cov.type}"
        raise located(ValueError, f"{name}: {problem}. Make one of variances with diag.")
    batch = common_shape(name, [mean.shape[:-1], cov.shape[:-2]])
    sizes = batch if shape is None else result_shape(name, shape)
    require_broadcast(name, "the batch of distributions", batch, sizes)
    asked = float_dtype(name, dtype)
    noise = normal(one_key(name, key), (*sizes, size), working_dtype(asked))
    factor = _square_root(cov, method)
    factor, wide = promoted(name, factor, noise)
    result = mean + (wide @ factor.mT if cov.ndim == 2 else (factor @ wide[..., None])[..., 0])
    return result if dtype is None else cast(result, asked)


@with_out_sharding
def orthogonal(key: ArrayLike, n: int, shape: Sizes = (), dtype: Any = None, m: int | None = None) -> Array:
    """Uniformly distributed `n` by `m` matrices whose rows or columns, whichever are fewer, are orthonormal.

    `m` is `n` by default, and `shape` gives the axes before the matrices. Complex ones are unitary.
    """
    name = "random.orthogonal"
    rows, columns = static_shape(name, (n, n if m is None else m))
    sizes = (*result_shape(name, shape), max(rows, columns), min(rows, columns))
    is_complex = dtype is not None and dtypes.canonical(dtype, name) in dtypes.COMPLEX
    dtype = dtypes.canonical(dtype) if is_complex else float_dtype(name, dtype)
    q, r = linalg.qr(normal(one_key(name, key), sizes, working_dtype(dtype)))
    # The factorization's own choice of signs is not uniform (Mezzadri, 2007).
    q = cast(where(r.diagonal(0, -2, -1).real[..., None, :] < 0, -q, q), dtype)
    return q.mT if rows < columns else q
