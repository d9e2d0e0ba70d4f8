"""Poisson, binomial and multinomial samplers.

A small mean counts waiting times. A larger one uses Hörmann's transformed rejection (PTRS and BTRS, both
1993), whose cost does not grow with it. The constants are from his papers. The arithmetic is in float64, on
the uniform numbers that JAX draws: each round of a loop splits one key, and draws for the whole array.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.api.jit.jitted import jit
from tracejit.control_flow import cond, scan, while_loop
from tracejit.numpy.arguments import require_rank
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_float, cast, constant
from tracejit.primitives.elementwise import ceil, exp, floor, log, log1p, sqrt, stop_gradient
from tracejit.primitives.views import move_axis
from tracejit.random.discrete import noise_dtype
from tracejit.random.generators import subkeys
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import Sizes, float_dtype, result_dtype, wide_parameters, working_dtype
from tracejit.random.uniforms import fine_uniform
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI, deviance, stirling_series
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.dtypes import FLOAT32, INT64, INTEGER

Carry = tuple[Array, ...]

_SMALL_MEAN = 10
"""The least mean for which Hörmann's envelopes hold."""
_HUGE_MEAN = 1e30
"""From this mean on, the standard deviation is lost in the rounding of the mean, which is returned."""
_IDLE_MEAN, _IDLE_TRIALS = 1e5, 1e4
"""What JAX's rejection loops draw for elements with a small mean, which affects the number of rounds."""


def _log_poisson(k: Array, mean: Array, excess: Array) -> Array:
    """The logarithm of the probability of `k`, to within 1e-8. `excess` is `k - mean`, unrounded."""
    large = -0.5 * log(k) - LOG_ROOT_TWO_PI - stirling_series(k) - deviance(k, mean, -excess)
    return where(
        k < 4,
        k * log(mean) - mean - where(k < 2, 0, where(k < 3, math.log(2), constant(math.log(6), k))),
        large,
    )


def _transformed_rejection(
    key: Array, a: Array, b: Array, centre: Array, log_height: Callable[[Array], Array], noise: np.dtype
) -> Array:
    """`log_height(k)` is the log-probability, scaled to lie below the envelope that `a` and `b` define.

    As in JAX, an element keeps the last count that it accepts before every element has one.
    """

    def attempt(carry: Carry) -> Carry:
        following, *own = subkeys(carry[0], 3)
        u, v = (fine_uniform(part, a.shape, noise) for part in own)
        margin = 0.5 - abs(u - 0.5)
        k = floor((2 * a / margin + b) * (u - 0.5) + centre)
        accepts = (k >= 0) & (log(v / (a / (margin * margin) + b)) <= log_height(k))
        return following, where(accepts, k, carry[1])

    return while_loop(lambda carry: (carry[1] < 0).any(), attempt, (key, constant(-1, a)))[1]


@jit
@as_library
def _poisson(key: Array, given: Array) -> Array:
    ordinary = (given > 0) & (given < _HUGE_MEAN)
    is_large = ordinary & (given >= _SMALL_MEAN)

    def arrive(carry: Carry) -> Carry:
        # Knuth's method: uniform numbers are multiplied until their product falls below `exp(-mean)`.
        (following, own), (count, product) = subkeys(carry[0], 2), carry[1:]
        product = product * fine_uniform(own, given.shape, FLOAT32)
        return following, where(product > 1, count + 1, count), product

    start = key, constant(0, given), exp(where(ordinary & ~is_large, given, 0))
    small = while_loop(lambda carry: (carry[2] > 1).any(), arrive, start)[1]

    def large() -> Array:
        mean = where(is_large, given, _IDLE_MEAN)
        b = 0.931 + 2.53 * sqrt(mean)
        offset = log(1.1239 + 1.1328 / (b - 3.4))
        height = lambda k: _log_poisson(k, mean, k - mean) - offset
        return where(
            is_large, _transformed_rejection(key, 0.02483 * b - 0.059, b, mean + 0.43, height, FLOAT32), small
        )

    return where(ordinary, cond(is_large.any(), large, lambda: small), where(given >= 0, given, -1))


@functools.partial(jit, static_argnums=3)
@as_library
def _binomial(key: Array, trials: Array, chance: Array, noise: np.dtype) -> Array:
    valid, is_flipped = (trials >= 0) & (chance >= 0) & (chance <= 1), cast(chance, noise) >= 0.5
    p = where(valid, where(is_flipped, 1 - chance, chance), 0)
    ordinary = valid & (trials * p < _HUGE_MEAN)
    n = where(ordinary, floor(trials), 0)
    # The mean is rounded as JAX's is, so that 100 trials of probability 0.1 take the same method.
    rounded = where(is_flipped, 1 - cast(chance, noise), cast(chance, noise)) * cast(trials, noise)
    is_large = ordinary & where(abs(n * p - _SMALL_MEAN) < 1e-4, rounded > _SMALL_MEAN, n * p > _SMALL_MEAN)
    rate = abs(log1p(-p))

    def succeed(carry: Carry) -> Carry:
        # The trials up to each success are geometric.
        (own, following), (count, left) = subkeys(carry[0], 2), carry[1:]
        left = left - ceil(-log(fine_uniform(own, n.shape, noise)) / rate)
        return following, where(left >= 0, count + 1, count), left

    small = while_loop(
        lambda carry: (carry[2] > 0).any(), succeed, (key, constant(0, n), where(is_large, 0, n))
    )[1]

    def large() -> Array:
        m, q = where(is_large, n, _IDLE_TRIALS), where(is_large, p, 0.5)
        spread, mode = sqrt(m * q * (1 - q)), floor((m + 1) * q)
        # Up to a constant, this is the probability that two Poisson counts are k and m - k.
        log_weight = lambda k: _log_poisson(k, m * q, k - m * q) + _log_poisson(m - k, m * (1 - q), m * q - k)
        b = 1.15 + 2.53 * spread
        offset = log_weight(mode) + log((2.83 + 5.1 / b) * spread)
        height = lambda k: where(k > m, -math.inf, log_weight(k) - offset)
        return where(
            is_large,
            _transformed_rejection(key, 0.0248 * b + 0.01 * q - 0.0873, b, m * q + 0.5, height, noise),
            small,
        )

    count = cond(is_large.any(), large, lambda: small)
    expected = where(valid, where(chance == 0, 0, trials * chance), math.nan)
    return where(ordinary, where(is_flipped, n - count, count), expected)


def _noise(name: str, p: ArrayLike) -> np.dtype:
    return working_dtype(noise_dtype(as_float(name, p)))


@with_out_sharding
def poisson(key: ArrayLike, lam: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Counts of independent events, of which `lam` are expected. A negative or NaN `lam` gives -1."""
    name = "random.poisson"
    dtype, (mean,) = result_dtype(name, dtype, INTEGER, INT64), wide_parameters(name, shape, lam=lam)
    return cast(_poisson(one_key(name, key), stop_gradient(mean)), dtype)


@with_out_sharding
def binomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Sizes | None = None, dtype: Any = None
) -> Array:
    """The successes in `n` trials of probability `p`, as floats. A parameter out of range gives NaN."""
    name = "random.binomial"
    dtype, (trials, chance) = float_dtype(name, dtype), wide_parameters(name, shape, n=n, p=p)
    return cast(
        _binomial(one_key(name, key), stop_gradient(trials), stop_gradient(chance), _noise(name, p)), dtype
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
        count = _binomial(row[0], left, where(row[1] > 1, 1, row[1]), _noise(name, p))
        return left - count, count

    keys = split(one_key(name, key), len(chances))
    counts = scan(draw, stop_gradient(trials), (keys, chances), unroll=unroll)[1]
    return cast(move_axis(counts, 0, counts.ndim - 1), dtype)
