"""The normal distribution of vectors, which lie along the last axis."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.linalg import cholesky
from tracejit.numpy.linalg.factorizations import divide_right
from tracejit.numpy.operands import (
    ArrayLike,
    broadcasted,
    cast_like,
    common_shape,
    promoted,
    refuse_complex,
    widened,
)
from tracejit.primitives.elementwise import log, sqrt
from tracejit.primitives.views import reshaped
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI
from tracejit.trace.array import Array
from tracejit.trace.errors import located

_NAME = "stats.multivariate_normal.logpdf"


def _whitened(offset: Array, factor: Array) -> Array:
    """`inv(factor) @ offset` for each vector. One factor serves all of them in a single solve."""
    size = offset.shape[-1]
    if factor.ndim == 2:
        rows = reshaped(offset, (math.prod(offset.shape[:-1]), size))
        return reshaped(divide_right(rows, factor.mT, lower=False), offset.shape)
    batch = common_shape(_NAME, [offset.shape[:-1], factor.shape[:-2]])
    rows = broadcasted(_NAME, offset[..., None, :], (*batch, 1, size))
    return divide_right(rows, broadcasted(_NAME, factor.mT, (*batch, size, size)), lower=False)[..., 0, :]


def _log_density(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> tuple[Array, Array]:
    """The logarithm of the density in at least float32, and an array that has the result's dtype."""
    refuse_complex(_NAME, x, mean, cov)
    arrays = promoted(_NAME, x, mean, cov, floating=True)
    x, mean, cov = map(widened, arrays)
    common_shape(_NAME, [x.shape, mean.shape])
    offset = x - mean if mean.ndim or cov.ndim else (x - mean)[..., None]
    if cov.ndim and (not offset.ndim or cov.shape[-2:] != offset.shape[-1:] * 2):
        problem = f"expected cov to be a scalar, or n by n for vectors of n, but got {cov.type}"
        raise located(ValueError, f"{_NAME}: {problem} for {offset.type}. Make one of variances with diag.")
    size = offset.shape[-1]
    infinite = abs(offset) == math.inf
    offset = where(infinite, 0, offset)  # a solve would turn it into NaN
    if cov.ndim:
        factor = cholesky(cov)
        white, log_volume = _whitened(offset, factor), log(factor.diagonal(0, -2, -1)).sum(-1)
    else:
        white, log_volume = offset / sqrt(cov), 0.5 * size * log(cov)
    result = (-0.5 * white * white).sum(-1) - (log_volume + size * LOG_ROOT_TWO_PI)
    return where(infinite.any(-1) & (result == result), -math.inf, result), arrays[0]


def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None) -> Array:
    """The logarithm of the density. It is NaN unless `cov` is positive definite.

    A scalar `cov` is the variance of every component, and if `mean` is a scalar too, each element of `x`
    is a sample of its own. The leading axes of all three broadcast.
    """
    if allow_singular:
        problem = "expected a positive definite cov, but got allow_singular=True"
        raise located(NotImplementedError, f"{_NAME}: {problem}. Add a small multiple of the identity.")
    return cast_like(*_log_density(x, mean, cov))


def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The density. See `logpdf`."""
    logarithm, like = _log_density(x, mean, cov)
    return cast_like(exp_or_zero(logarithm), like)
