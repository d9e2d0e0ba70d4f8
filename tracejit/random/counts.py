"""Poisson and binomial samplers.

A mean below 10 inverts the distribution function. A larger one uses Hörmann's transformed rejection
(PTRS and BTRS, both 1993), whose cost does not grow with it. The constants are from his papers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tracejit.api.jit.jitted import jit
from tracejit.control_flow import cond, scan, while_loop
from tracejit.control_flow.loops import each_element
from tracejit.numpy.arguments import require_rank
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, cast, constant
from tracejit.primitives.elementwise import exp, floor, log, log1p, sqrt, stop_gradient
from tracejit.primitives.views import move_axis
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import Sizes, float_dtype, result_dtype, wide_parameters
from tracejit.random.threefry import random_bits
from tracejit.random.uniforms import first_accepted, open_uniform
from tracejit.scipy.special.stirling import log_beta_kernel, log_gamma_kernel
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.dtypes import INT64, INTEGER, KEY

OfCount = Callable[[Array], Array]

_SMALL_MEAN = 10
"""The least mean for which Hörmann's envelopes hold."""
_HUGE_MEAN = 1e30
"""From this mean on, the standard deviation is lost in the rounding of the mean, which is returned."""
_NEGLIGIBLE_CHANCE = 1e-18
"""A probability below this is finer than a float64 uniform number can resolve."""


def _by_inversion(key: Array, first: Array, ratio: OfCount) -> Array:
    """Invert the distribution function by a sequential search.

    `first` is the probability of 0, and `ratio(k)` is that of k + 1 divided by that of k.
    """

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        k, chance, left = carry
        return k + 1, chance * ratio(k), left - chance

    def unfinished(carry: tuple[Array, ...]) -> Array:
        # Rounding may leave the sum of all the probabilities below the uniform number.
        k, chance, left = carry
        return (left > chance) & (chance * ratio(k) > _NEGLIGIBLE_CHANCE)

    return while_loop(unfinished, step, (constant(0, first), first, open_uniform(key, 0, 2)))[0]


def _transformed_rejection(key: Array, a: Array, b: Array, centre: Array, log_height: OfCount) -> Array:
    """`log_height(k)` is the log-probability, scaled to lie below the envelope that `a` and `b` define."""

    def propose(u: Array, v: Array) -> tuple[Array, Array]:
        margin = 0.5 - abs(u - 0.5)
        k = floor((2 * a / margin + b) * (u - 0.5) + centre)
        return k, (k >= 0) & (log(v / (a / (margin * margin) + b)) <= log_height(k))

    return first_accepted(key, propose)


def _one_poisson(key: Array, given: Array) -> Array:
    ordinary = (given >= 0) & (given < _HUGE_MEAN)
    mean = where(ordinary, given, 0)

    def large() -> Array:
        b = 0.931 + 2.53 * sqrt(mean)
        offset = log(mean * (1.1239 + 1.1328 / (b - 3.4)))
        height = lambda k: log_gamma_kernel(k + 1, mean) - offset
        return _transformed_rejection(key, 0.02483 * b - 0.059, b, mean + 0.43, height)

    count = cond(mean < _SMALL_MEAN, lambda: _by_inversion(key, exp(-mean), lambda k: mean / (k + 1)), large)
    return where(ordinary, count, where(given > 0, given, -1))


def _one_binomial(key: Array, trials: Array, chance: Array) -> Array:
    valid = (trials >= 0) & (chance >= 0) & (chance <= 1)
    p = where(valid, where(chance > 0.5, 1 - chance, chance), 0)
    ordinary = valid & (trials * p < _HUGE_MEAN)
    n = where(ordinary, floor(trials), 0)

    def small() -> Array:
        return _by_inversion(key, exp(n * log1p(-p)), lambda k: (n - k) * p / ((k + 1) * (1 - p)))

    def large() -> Array:
        spread, mode = sqrt(n * p * (1 - p)), floor((n + 1) * p)
        b = 1.15 + 2.53 * spread
        offset = log_beta_kernel(mode + 1, n - mode + 1, p) + log((2.83 + 5.1 / b) * spread)
        height = lambda k: where(k > n, -math.inf, log_beta_kernel(k + 1, n - k + 1, p) - offset)
        return _transformed_rejection(key, 0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5, height)

    count = cond(n * p < _SMALL_MEAN, small, large)
    expected = where(valid, where(chance == 0, 0, trials * chance), math.nan)
    return where(ordinary, where(chance > 0.5, n - count, count), expected)


@jit
@as_library
def _poisson(key: Array, mean: Array) -> Array:
    return each_element(_one_poisson, random_bits(key, shape=mean.shape, dtype=KEY), mean)


@jit
@as_library
def _binomial(key: Array, n: Array, p: Array) -> Array:
    return each_element(_one_binomial, random_bits(key, shape=n.shape, dtype=KEY), n, p)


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
    dtype, parameters = float_dtype(name, dtype), wide_parameters(name, shape, n=n, p=p)
    return cast(_binomial(one_key(name, key), *map(stop_gradient, parameters)), dtype)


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
        count = _binomial(row[0], left, where(row[1] > 1, 1, row[1]))
        return left - count, count

    keys = split(one_key(name, key), len(chances))
    counts = scan(draw, stop_gradient(trials), (keys, chances), unroll=unroll)[1]
    return cast(move_axis(counts, 0, counts.ndim - 1), dtype)
