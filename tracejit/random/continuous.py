"""Samplers of floats. Each is a closed form of uniform numbers, differentiable by its parameters."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.arithmetic import clip, maximum, minimum
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, constant
from tracejit.primitives import elementwise
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import erf_inv, exp, log, log1p
from tracejit.random.generators import random_bits
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import Sizes, float_dtype, float_parameters, result_shape, working_dtype
from tracejit.random.threefry import generator, joined
from tracejit.random.uniforms import (
    between,
    cell_width,
    neighbor,
    rounded_into,
    uniform_and_complement,
    unit_uniform,
)
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT32, UINT32, UINT64
from tracejit.trace.types import Shape

_ROOT_TWO = math.sqrt(2)


def _symmetric(u: Array) -> Array:
    """From [0, 1) to (-1, 1)."""
    return 2 * u - (1 - cell_width(u.dtype) / 2)


@with_out_sharding
def uniform(
    key: ArrayLike, shape: Sizes = (), dtype: Any = None, minval: ArrayLike = 0.0, maxval: ArrayLike = 1.0
) -> Array:
    """Uniform floats from `minval` up to but not including `maxval`, which broadcast to `shape`.

    As in JAX, the interval is divided into `1 / finfo(dtype).eps` steps. A float16 or float64 that is
    scaled to other bounds than 0 and 1 may differ from JAX's by one rounding.
    """
    name = "random.uniform"
    dtype = float_dtype(name, dtype)
    if isinstance(minval, int | float) and isinstance(maxval, int | float) and (minval, maxval) == (0, 1):
        return unit_uniform(name, key, shape, dtype)
    sizes, (low, high) = float_parameters(name, shape, dtype, minval=minval, maxval=maxval)
    # The width of an interval can overflow where that of its half does not.
    scale = where(high - low == math.inf, constant(2, low), 1)
    x = between(unit_uniform(name, key, sizes, dtype), low / scale, high / scale) * scale
    most = where((low < high) & (high < math.inf), neighbor(high, low), maximum(low, high))
    return rounded_into(x, broadcasted(name, low, sizes), broadcasted(name, most, sizes))


def _normal(u: Array) -> Array:
    return _ROOT_TWO * erf_inv(_symmetric(u))


@with_out_sharding
def normal(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Normal floats with mean 0 and variance 1. A complex one has half of that variance in each part."""
    if dtype is not None and (whole := dtypes.canonical(dtype, "random.normal")) in dtypes.COMPLEX:
        return make_complex(*[normal(half, shape, dtypes.PART[whole]) / _ROOT_TWO for half in split(key)])
    dtype = float_dtype("random.normal", dtype)
    return _normal_numbers(one_key("random.normal", key), result_shape("random.normal", shape), dtype=dtype)


@generator
def _normal_numbers(key: Array, shape: Shape, dtype: np.dtype) -> Array:
    return cast(_normal(unit_uniform("random.normal", key, shape, working_dtype(dtype))), dtype)


@with_out_sharding
def lognormal(key: ArrayLike, sigma: ArrayLike = 1.0, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats whose logarithm is normal, with mean 0 and standard deviation `sigma`."""
    name = "random.lognormal"
    dtype = float_dtype(name, dtype)
    sizes, (scale,) = float_parameters(name, shape, working_dtype(dtype), sigma=sigma)
    return cast(exp(scale * normal(key, sizes, scale.dtype)), dtype)


def _draw(name: str, key: ArrayLike, shape: Any, dtype: Any) -> tuple[Array, Array, np.dtype]:
    """A uniform number and its complement in the working dtype, and the dtype of the result."""
    dtype = float_dtype(name, dtype)
    return *uniform_and_complement(name, key, shape, working_dtype(dtype)), dtype


def minus_log(u: Array, complement: Array, cells: int = 1) -> Array:
    """`-log(u)`. Within `cells` grid steps of 1, the complement has digits that `u` lacks."""
    return where(complement < cells * cell_width(u.dtype), complement * (1 + 0.5 * complement), -log(u))


@with_out_sharding
def exponential(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats with the density `exp(-x)`, for x >= 0."""
    u, complement, dtype = _draw("random.exponential", key, shape, dtype)
    return cast(minus_log(complement, u), dtype)


@with_out_sharding
def laplace(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats with the density `exp(-|x|) / 2`."""
    u, complement, dtype = _draw("random.laplace", key, shape, dtype)
    signed, tail = _symmetric(u), minimum(u, complement)
    beyond = where(tail < cell_width(u.dtype), 2 * tail, 1 - abs(signed))
    return cast(elementwise.sign(signed) * log(beyond), dtype)


@with_out_sharding
def logistic(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats whose distribution function is the sigmoid."""
    u, complement, dtype = _draw("random.logistic", key, shape, dtype)
    return cast(log(u) - log(complement), dtype)


@with_out_sharding
def cauchy(key: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats with the density `1 / (pi * (1 + x**2))`, clipped to the dtype's finite range."""
    u, complement, dtype = _draw("random.cauchy", key, shape, dtype)
    width, tail, most = cell_width(u.dtype), minimum(u, complement), float(ml_dtypes.finfo(dtype).max)
    angle = math.pi * (between(u, constant(width, u), constant(1, u)) - 0.5)
    x = where(tail < width, elementwise.sign(angle) / (math.pi * tail), elementwise.tan(angle))
    return cast(clip(x, -most, most), dtype)


GUMBEL_MODES = (None, "low", "high", "highest")


def gumbel_noise(
    name: str, key: ArrayLike, shape: Any, dtype: np.dtype, mode: str | None, cells: int = 1
) -> Array:
    """`gumbel` in float32 or float64.

    Its uniform numbers get extra bits within `cells` grid steps of 0 and 1.
    """
    require_choice(name, "mode", mode, GUMBEL_MODES)
    if mode == "highest" and dtype == FLOAT32:
        # One uniform number of 64 bits, measured from the nearer end.
        high, low = random_bits(one_key(name, key), shape=(2, *result_shape(name, shape)), dtype=UINT32)
        whole, is_upper = joined(high, low, UINT64), high >= 2**31
        gap = (cast(where(is_upper, ~whole, whole), FLOAT32) + 0.5) * 2.0**-64
        return -log(-where(is_upper, log(gap), log1p(-gap)))
    if mode in (None, "low"):
        return -log(minus_log(*uniform_and_complement(name, key, shape, dtype, cells), cells))
    coarse, fine = unit_uniform(name, key, (2, *result_shape(name, shape)), dtype)
    refined = maximum(coarse + cell_width(dtype) * fine, cell_width(dtype) ** 2 / 2)
    return -log(-log1p(-where(coarse >= 0.5, coarse, refined)))


@with_out_sharding
def gumbel(key: ArrayLike, shape: Sizes = (), dtype: Any = None, mode: str | None = None) -> Array:
    """Floats with the distribution function `exp(-exp(-x))`.

    `mode="high"` spends twice the random bits, so that the upper tail takes more distinct values.
    In float32, "highest" makes each number from 64 bits.
    """
    name = "random.gumbel"
    dtype = float_dtype(name, dtype)
    return cast(gumbel_noise(name, key, shape, working_dtype(dtype), mode), dtype)
