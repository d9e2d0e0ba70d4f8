"""Samplers that transform exponential, normal or uniform floats. A parameter out of range gives NaN."""

from __future__ import annotations

import math
from typing import Any

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, cast
from tracejit.primitives.elementwise import exp, sqrt
from tracejit.random.continuous import exponential, minus_log, normal
from tracejit.random.discrete import rademacher
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import Sizes, float_dtype, float_parameters, result_shape, working_dtype
from tracejit.random.uniforms import bernoulli_trials, uniform_and_complement
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace.array import Array


@with_out_sharding
def pareto(key: ArrayLike, b: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats with the density `b / x ** (b + 1)`, for x >= 1."""
    name = "random.pareto"
    dtype = float_dtype(name, dtype)
    sizes, (b,) = float_parameters(name, shape, working_dtype(dtype), b=b)
    return cast(exp(exponential(one_key(name, key), sizes, b.dtype) / where(b > 0, b, math.nan)), dtype)


@with_out_sharding
def weibull_min(
    key: ArrayLike, scale: ArrayLike, concentration: ArrayLike, shape: Sizes = (), dtype: Any = None
) -> Array:
    """Floats that exceed x with the probability `exp(-(x / scale) ** concentration)`.

    With no `shape`, the result has that of the parameters, and its elements are independent.
    """
    name = "random.weibull_min"
    dtype, given = float_dtype(name, dtype), result_shape(name, shape) or None
    sizes, (scale, k) = float_parameters(
        name, given, working_dtype(dtype), scale=scale, concentration=concentration
    )
    x = scale * exponential(one_key(name, key), sizes, k.dtype) ** (1 / k)
    return cast(where((scale >= 0) & (k > 0), x, math.nan), dtype)


@with_out_sharding
def rayleigh(key: ArrayLike, scale: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """The lengths of normal vectors of two components, each with the standard deviation `scale`."""
    name = "random.rayleigh"
    dtype = float_dtype(name, dtype)
    sizes, (scale,) = float_parameters(name, shape, working_dtype(dtype), scale=scale)
    length = sqrt(2 * minus_log(*uniform_and_complement(name, key, sizes, scale.dtype)))
    return cast(where(scale >= 0, scale, math.nan) * length, dtype)


@with_out_sharding
def maxwell(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """The lengths of standard normal vectors of three components."""
    name = "random.maxwell"
    dtype = float_dtype(name, dtype)
    x = normal(one_key(name, key), (*result_shape(name, shape), 3), working_dtype(dtype))
    return cast(sqrt((x * x).sum(-1)), dtype)


@with_out_sharding
def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: Sizes = (), dtype: Any = None
) -> Array:
    """`loc + scale * z`, where z is a `maxwell` float with a random sign.

    As in JAX, the result has the axes of `shape` and then those of the parameters, which also stand in for an
    empty `shape`.
    """
    name = "random.double_sided_maxwell"
    dtype, (first, second) = float_dtype(name, dtype), split(one_key(name, key))
    own, (loc, scale) = float_parameters(name, None, working_dtype(dtype), loc=loc, scale=scale)
    sizes = (*(result_shape(name, shape) or own), *own)
    return cast(rademacher(second, sizes, loc.dtype) * maxwell(first, sizes, loc.dtype) * scale + loc, dtype)


@with_out_sharding
def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Sizes | None = None,
    dtype: Any = None,
) -> Array:
    """Floats whose density rises in a line from 0 at `left` to `mode`, and falls to 0 at `right`."""
    name = "random.triangular"
    dtype = float_dtype(name, dtype)
    sizes, (left, mode, right) = float_parameters(
        name, shape, working_dtype(dtype), left=left, mode=mode, right=right
    )
    u, complement = uniform_and_complement(name, key, sizes, mode.dtype)
    rise, fall, width = mode - left, right - mode, right - left
    is_rising = u < rise / width
    distance = sqrt(where(is_rising, u, complement) * width) * sqrt(where(is_rising, rise, fall))
    x = where(is_rising, left + distance, right - distance)
    return cast(where((rise >= 0) & (fall >= 0), x, math.nan), dtype)


@with_out_sharding
def wald(key: ArrayLike, mean: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats from the inverse Gaussian distribution with this mean, and a shape parameter of 1."""
    name = "random.wald"
    dtype, (first, second) = float_dtype(name, dtype), split(one_key(name, key))
    sizes, (mean,) = float_parameters(name, shape, working_dtype(dtype), mean=mean)
    # Michael, Schucany and Haas (1976) choose between the two roots of a quadratic. Their product is the
    # square of the mean, which gives the smaller one without cancellation.
    half = 0.5 * mean * normal(first, sizes, mean.dtype) ** 2
    ratio = 1 + half + sqrt(half) * sqrt(half + 2)
    is_smaller = bernoulli_trials(name, second, sizes, 1 - 1 / (1 + ratio), mean.dtype)
    return cast(where(is_smaller, mean / ratio, mean * ratio), dtype)
