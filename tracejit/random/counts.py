"""Poisson, binomial and multinomial samplers.

A small mean counts waiting times. A larger one uses Hörmann's transformed rejection (PTRS and BTRS, both
1993), whose cost does not grow with it. The constants are from his papers. The arithmetic is in float64, on
the uniform numbers that JAX draws.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.api.jit.decorator import jit
from tracejit.control_flow import cond, scan
from tracejit.numpy.arguments import require_rank
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_float, cast
from tracejit.primitives.elementwise import ceil, exp, floor, log, log1p, sqrt, stop_gradient
from tracejit.primitives.views import move_axis
from tracejit.random.discrete import noise_dtype
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import (
    Sizes,
    float_dtype,
    result_dtype,
    result_shape,
    wide_parameters,
    working_dtype,
)
from tracejit.random.rounds import Carry, Proposal, count_events, last_accepted
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI, stirling_series
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.dtypes import FLOAT32, FLOAT64, INT64, INTEGER
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

_SMALL_MEAN = 10
"""The least mean for which Hörmann's envelopes hold."""
_HUGE_MEAN = 1e30
"""From this mean on, the standard deviation is lost in the rounding of the mean, which is returned."""
_IDLE_MEAN, _IDLE_TRIALS = 1e5, 1e4
"""What JAX's rejection loops draw for elements with a small mean, which affects the number of rounds."""


def _log_poisson(k: Array, mean: Array, excess: Array) -> Array:
    """The logarithm of `sqrt(2 * pi * mean)` times the probability of `k`, to within 1e-8.

    `excess` is `k - mean`, unrounded. Stirling's formula is taken at `k + 1`, so that 0 is no exception.
    """
    k, excess = k + 1, excess + 1
    r = excess / mean
    logarithm = log1p(where(r > -1, r, 2.0**-53 - 1))
    near = 0.5 * logarithm - excess * r * (1 / 2 - r * (1 / 6 - r * (1 / 12)))
    error = stirling_series(k)
    for j in (1, 2, 3):
        error = where(k == j, math.lgamma(j) - (j - 0.5) * math.log(j) + j - LOG_ROOT_TWO_PI, error)
    return where(abs(r) < 1e-4, near, excess - (k - 0.5) * logarithm) - error


def _transformed_rejection(
    a: Array, b: Array, centre: Array, log_height: Callable[[Array], Array]
) -> Proposal:
    """`log_height(k)` is the log-probability, scaled to lie below the envelope that `a` and `b` define."""

    def propose(u: Array, v: Array) -> Array:
        margin = 0.5 - abs(u - 0.5)
        k, square = floor((2 * a / margin + b) * (u - 0.5) + centre), margin * margin
        return where(log(v * square / (a + b * square)) <= log_height(k), k, -1)

    return propose


def _poisson_proposal(mean: Array) -> Proposal:
    b = 0.931 + 2.53 * sqrt(mean)
    offset = log((1.1239 + 1.1328 / (b - 3.4)) * sqrt(mean)) + LOG_ROOT_TWO_PI
    height = lambda k: _log_poisson(k, mean, k - mean) - offset
    return _transformed_rejection(0.02483 * b - 0.059, b, mean + 0.43, height)


def _binomial_proposal(n: Array, p: Array) -> Proposal:
    spread, mode = sqrt(n * p * (1 - p)), floor((n + 1) * p)
    # Up to a constant, this is the probability that two Poisson counts are k and n - k.
    log_weight = lambda k: _log_poisson(k, n * p, k - n * p) + _log_poisson(n - k, n * (1 - p), n * p - k)
    b = 1.15 + 2.53 * spread
    offset = log_weight(mode) + log((2.83 + 5.1 / b) * spread)
    height = lambda k: where(k > n, -math.inf, log_weight(k) - offset)
    return _transformed_rejection(0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5, height)


@functools.partial(jit, static_argnums=2)
@as_library
def _poisson(key: Array, given: Array, shape: Shape) -> Array:
    ordinary = (given > 0) & (given < _HUGE_MEAN)
    is_large = ordinary & (given >= _SMALL_MEAN)

    def wait(u: Array, product: Array) -> Carry:
        # Knuth's method: uniform numbers are multiplied until their product falls below `exp(-mean)`.
        product = product * u
        return product, product > 1

    small = count_events(key, shape, 0, FLOAT32, wait, 1, exp(where(ordinary & ~is_large, given, 0)))
    large = lambda: last_accepted(key, shape, FLOAT32, _poisson_proposal, where(is_large, given, _IDLE_MEAN))
    count = where(is_large, cond(is_large.any(), large, lambda: full(0, shape, FLOAT64)), small)
    return where(ordinary, count, where(given >= 0, given, -1))


@functools.partial(jit, static_argnums=(3, 4))
@as_library
def _binomial(key: Array, trials: Array, chance: Array, shape: Shape, noise: np.dtype) -> Array:
    valid, is_flipped = (trials >= 0) & (chance >= 0) & (chance <= 1), cast(chance, noise) >= 0.5
    p = where(valid, where(is_flipped, 1 - chance, chance), 0)
    ordinary = valid & (trials * p < _HUGE_MEAN)
    n = where(ordinary, floor(trials), 0)
    # The mean is rounded as JAX's is, so that 100 trials of probability 0.1 take the same method.
    rounded = where(is_flipped, 1 - cast(chance, noise), cast(chance, noise)) * cast(trials, noise)
    is_large = ordinary & where(abs(n * p - _SMALL_MEAN) < 1e-4, rounded > _SMALL_MEAN, n * p > _SMALL_MEAN)

    def wait(u: Array, left: Array, rate: Array) -> Carry:
        # The trials up to each success are geometric.
        left = left - ceil(-log(u) / rate)
        return left, left >= 0

    def large() -> Array:
        parameters = where(is_large, n, _IDLE_TRIALS), where(is_large, p, 0.5)
        return last_accepted(key, shape, noise, _binomial_proposal, *parameters)

    small = count_events(key, shape, 1, noise, wait, 0, where(is_large, 0, n), abs(log1p(-p)))
    count = where(is_large, cond(is_large.any(), large, lambda: full(0, shape, FLOAT64)), small)
    expected = where(valid, where(chance == 0, 0, trials * chance), math.nan)
    return where(ordinary, where(is_flipped, n - count, count), expected)


def _noise(name: str, p: ArrayLike) -> np.dtype:
    return working_dtype(noise_dtype(as_float(name, p)))


@with_out_sharding
def poisson(key: ArrayLike, lam: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Counts of independent events, of which `lam` are expected. A negative or NaN `lam` gives -1."""
    name = "random.poisson"
    dtype, (mean,) = result_dtype(name, dtype, INTEGER, INT64), wide_parameters(name, None, lam=lam)
    return cast(_poisson(one_key(name, key), stop_gradient(mean), result_shape(name, shape, lam=mean)), dtype)


@with_out_sharding
def binomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Sizes | None = None, dtype: Any = None
) -> Array:
    """The successes in `n` trials of probability `p`, as floats. A parameter out of range gives NaN."""
    name = "random.binomial"
    dtype, (trials, chance) = float_dtype(name, dtype), wide_parameters(name, None, n=n, p=p)
    sizes = result_shape(name, shape, n=n, p=p)
    return cast(
        _binomial(one_key(name, key), stop_gradient(trials), stop_gradient(chance), sizes, _noise(name, p)),
        dtype,
    )


@with_out_sharding
def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Sizes | None = None,
    dtype: Any = None,
    unroll: int | bool = 1,
) -> Array:
    """How many of `n` trials fall in each class, as floats. `p` has the classes' weights along its last axis.

    `shape` is that of the whole result, and `unroll` that of the `scan` over the classes.
    """
    name = "random.multinomial"
    dtype, (weights,) = float_dtype(name, dtype), wide_parameters(name, shape, p=p)
    require_rank(name, weights, 1)
    (trials,) = wide_parameters(name, weights.shape[:-1], n=n)
    weights = move_axis(stop_gradient(weights), weights.ndim - 1, 0)
    later = weights[::-1].cumsum(0)[::-1]
    chances = where((weights < 0).any(0), math.nan, weights / where(later == 0, 1, later))

    def draw(left: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        count = _binomial(row[0], left, where(row[1] > 1, 1, row[1]), left.shape, _noise(name, p))
        return left - count, count

    keys = split(one_key(name, key), len(chances))
    counts = scan(draw, stop_gradient(trials), (keys, chances), unroll=unroll)[1]
    return cast(move_axis(counts, 0, counts.ndim - 1), dtype)
