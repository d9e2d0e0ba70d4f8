"""Samplers of floats. Each is a closed form of uniform numbers, differentiable by its parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.arithmetic import clip, maximum
from tracejit.numpy.logic import where
from tracejit.numpy.operands import ArrayLike, cast, conform, constant, widened
from tracejit.primitives import elementwise
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import erf, erf_inv, exp, log, log1p
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import float_dtype, result_shape
from tracejit.random.threefry import random_bits
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.types import Shape

Sizes = int | Sequence[int]

_ROOT_TWO = math.sqrt(2)


def unit_uniform(name: str, key: ArrayLike, shape: Any, dtype: Any) -> Array:
    """Numbers in [0, 1): random bits as the fraction of a float in [1, 2), less one."""
    dtype = float_dtype(name, dtype)
    unsigned, fraction = np.dtype(f"u{dtype.itemsize}"), ml_dtypes.finfo(dtype).nmant
    drawn = dtypes.UINT8 if fraction < 8 else unsigned
    bits = cast(random_bits(one_key(name, key), shape=result_shape(name, shape), dtype=drawn), unsigned)
    one = int(np.ones((), dtype).view(unsigned))
    return elementwise.bitcast((bits >> (8 * drawn.itemsize - fraction)) | one, dtype=dtype) - 1


def _info(x: Array) -> Any:
    return ml_dtypes.finfo(x.dtype)


def _symmetric(u: Array) -> Array:
    """From [0, 1) to (-1, 1)."""
    return 2 * u - (1 - float(_info(u).epsneg))


def _positive(u: Array) -> Array:
    return maximum(u, float(_info(u).tiny))


def _between(u: Array, low: Array, high: Array) -> Array:
    # JAX scales and shifts a float32 with one rounding. In float64 the product is exact, so the bits are
    # JAX's whether or not the compiler fuses the two steps.
    wide = dtypes.FLOAT64 if u.dtype == dtypes.FLOAT32 else u.dtype
    scaled = cast(cast(u, wide) * cast(high - low, wide) + cast(low, wide), u.dtype)
    return where(scaled < low, low, scaled)


def _parameters(name: str, shape: Any, dtype: Any, **given: ArrayLike) -> tuple[Shape, list[Array]]:
    arrays = {role: conform(name, x, (float_dtype(name, dtype), False)) for role, x in given.items()}
    return result_shape(name, shape, **arrays), list(arrays.values())


@with_out_sharding
def uniform(
    key: ArrayLike, shape: Sizes = (), dtype: Any = None, minval: ArrayLike = 0.0, maxval: ArrayLike = 1.0
) -> Array:
    """Uniform floats from `minval` up to `maxval`, which broadcast to `shape`.

    A float16 or float64 that is scaled to other bounds than 0 and 1 may differ from JAX's by one rounding.
    """
    name = "random.uniform"
    if isinstance(minval, int | float) and isinstance(maxval, int | float) and (minval, maxval) == (0, 1):
        return unit_uniform(name, key, shape, dtype)
    sizes, bounds = _parameters(name, shape, dtype, minval=minval, maxval=maxval)
    return _between(unit_uniform(name, key, sizes, dtype), *bounds)


def _normal(u: Array) -> Array:
    return _ROOT_TWO * erf_inv(_symmetric(u))


@with_out_sharding
def normal(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Normal floats with mean 0 and variance 1. A complex one has half of that variance in each part."""
    if dtype is not None and (whole := dtypes.canonical(dtype, "random.normal")) in dtypes.COMPLEX:
        return make_complex(*[normal(half, shape, dtypes.PART[whole]) / _ROOT_TWO for half in split(key)])
    return _normal(unit_uniform("random.normal", key, shape, dtype))


@with_out_sharding
def lognormal(key: ArrayLike, sigma: ArrayLike = 1.0, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats whose logarithm is normal, with mean 0 and standard deviation `sigma`."""
    name = "random.lognormal"
    sizes, (scale,) = _parameters(name, shape, dtype, sigma=sigma)
    return exp(scale * _normal(unit_uniform(name, key, sizes, dtype)))


@with_out_sharding
def truncated_normal(
    key: ArrayLike, lower: ArrayLike, upper: ArrayLike, shape: Sizes | None = None, dtype: Any = None
) -> Array:
    """Standard normal floats, given that they lie strictly between `lower` and `upper`."""
    name = "random.truncated_normal"
    sizes, (low, high) = _parameters(name, shape, dtype, lower=lower, upper=upper)
    u = _between(unit_uniform(name, key, sizes, dtype), erf(low / _ROOT_TWO), erf(high / _ROOT_TWO))
    least, most = (
        elementwise.nextafter(elementwise.stop_gradient(bound), constant(inward, bound))
        for bound, inward in ((low, math.inf), (high, -math.inf))
    )
    return clip(_ROOT_TWO * erf_inv(u), least, most)


@with_out_sharding
def exponential(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats with the density `exp(-x)`, for x >= 0."""
    return -log1p(-unit_uniform("random.exponential", key, shape, dtype))


@with_out_sharding
def laplace(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats with the density `exp(-|x|) / 2`."""
    u = _symmetric(unit_uniform("random.laplace", key, shape, dtype))
    return elementwise.sign(u) * log1p(-abs(u))


@with_out_sharding
def logistic(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats whose distribution function is the sigmoid."""
    u = _positive(unit_uniform("random.logistic", key, shape, dtype))
    return log(u) - log1p(-u)


@with_out_sharding
def cauchy(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats with the density `1 / (pi * (1 + x**2))`."""
    u = unit_uniform("random.cauchy", key, shape, dtype)
    u = _between(u, constant(_info(u).eps, u), constant(1, u))
    return cast(elementwise.tan(math.pi * (widened(u) - 0.5)), u.dtype)


def gumbel_noise(name: str, key: ArrayLike, shape: Any, dtype: Any, mode: str | None) -> Array:
    require_choice(name, "mode", mode, (None, "low", "high"))
    if mode != "high":
        return -log(-log(_positive(unit_uniform(name, key, shape, dtype))))
    coarse, fine = unit_uniform(name, key, (2, *result_shape(name, shape)), dtype)
    refined = _positive(coarse + float(_info(fine).eps) * fine)
    return -log(-log1p(-where(coarse >= 0.5, coarse, refined)))


@with_out_sharding
def gumbel(key: ArrayLike, shape: Sizes = (), dtype: Any = None, mode: str | None = None) -> Array:
    """Floats with the distribution function `exp(-exp(-x))`.

    `mode="high"` spends twice the random bits, to reach twice as far into the upper tail.
    """
    return gumbel_noise("random.gumbel", key, shape, dtype, mode)
