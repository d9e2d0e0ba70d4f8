"""Samplers that factorize a matrix. They use their normal numbers as JAX does, so the results agree."""

from __future__ import annotations

from typing import Any

from tracejit.numpy import linalg
from tracejit.numpy.arguments import require_choice, require_rank, static_shape
from tracejit.numpy.logic import where
from tracejit.numpy.operands import ArrayLike, cast, common_shape, promoted, widened
from tracejit.numpy.real_operands import refuse_complex
from tracejit.primitives.elementwise import sqrt
from tracejit.random.continuous import Sizes, normal
from tracejit.random.keys import one_key
from tracejit.random.parameters import float_dtype, require_broadcast, result_shape
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def _square_root(cov: Array, method: str) -> Array:
    if method == "cholesky":
        return linalg.cholesky(cov)
    if method == "eigh":
        values, vectors = linalg.eigh(cov)
    else:
        vectors, values, _ = linalg.svd(cov)
    return vectors * sqrt(values)[..., None, :]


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

    `method` is "cholesky", "eigh" or "svd". The first gives NaN unless `cov` is positive definite; "svd"
    allows a singular one. With no `dtype`, the result is at least as wide as `mean` and `cov`.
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
    noise = normal(one_key(name, key), (*sizes, size), float_dtype(name, dtype))
    factor = _square_root(widened(cov), method)
    factor, wide = promoted(name, factor, noise)
    result = mean + (wide @ factor.mT if cov.ndim == 2 else (factor @ wide[..., None])[..., 0])
    return result if dtype is None else cast(result, noise.dtype)


@with_out_sharding
def orthogonal(key: ArrayLike, n: int, shape: Sizes = (), dtype: Any = None, m: int | None = None) -> Array:
    """Uniformly distributed `n` by `m` matrices whose rows or columns, whichever are fewer, are orthonormal.

    `m` is `n` by default, and `shape` gives the axes before the matrices.
    """
    name = "random.orthogonal"
    rows, columns = static_shape(name, (n, n if m is None else m))
    sizes = (*result_shape(name, shape), max(rows, columns), min(rows, columns))
    noise = normal(one_key(name, key), sizes, float_dtype(name, dtype))
    q, r = linalg.qr(widened(noise))
    # The factorization's own choice of signs is not uniform (Mezzadri, 2007).
    q = cast(where(r.diagonal(0, -2, -1)[..., None, :] < 0, -q, q), noise.dtype)
    return q.mT if rows < columns else q
