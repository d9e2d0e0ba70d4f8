"""The gamma sampler, and those made from it. They draw logarithms in float64, which never underflow.
Each sample is divided by its `_scale` before the logarithm is taken, so a large shape costs no digits.

Derivatives by the shape parameters are implicit (Figurnov and others, "Implicit reparameterization
gradients", 2018): a sample moves so that its quantile stays the same.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.api.autodiff.derivatives import jvp
from tracejit.api.jit.decorator import jit
from tracejit.control_flow import while_loop
from tracejit.control_flow.loops import each_element
from tracejit.lax.gamma import digamma
from tracejit.numpy.arguments import require_rank, static_shape
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, conform, constant, refuse_complex
from tracejit.primitives.elementwise import exp, log, log1p, logistic, rsqrt, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.random.continuous import exponential, normal
from tracejit.random.discrete import rademacher
from tracejit.random.generators import random_bits, subkeys
from tracejit.random.keys import one_key, split
from tracejit.random.parameters import (
    Sizes,
    float_dtype,
    require_broadcast,
    result_shape,
    wide_parameters,
    working_dtype,
)
from tracejit.random.uniforms import NEGLIGIBLE, cell_width, uniform_and_offset, unit_uniform
from tracejit.scipy.special.incomplete import gammainc
from tracejit.scipy.special.log_sum_exp import softmax
from tracejit.scipy.special.stirling import log_gamma_kernel
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.dtypes import BOOL, FLOAT64, KEY
from tracejit.trace.tracing.tracer import full

_NEARLY_NORMAL = 1e16
"""From this shape on, a proposal's chance of rejection is below the rounding of the test for it."""
_TINY, _MAGNIFICATION = 2.0**-600, 2.0**400
"""Shapes this small put all the mass on one component, with chances that depend only on their ratios."""


def _scale(a: Array) -> Array:
    """About the size of a sample: the shape parameter, but at least 1."""
    return where((a > 1) & (a < math.inf), a, 1)


def _magnified(a: Array, total: Array) -> Array:
    """One of several shapes, scaled so that their samples' logarithms cannot all overflow."""
    return a * where(total < _TINY, constant(_MAGNIFICATION, a), 1)


def _draw_one(key: Array, a: Array, noise: np.dtype) -> Array:
    """Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.

    The keys are split in JAX's order, and its uniform and normal numbers are drawn in the dtype `noise`.
    """
    name, ordinary = "random.gamma", (a > 0) & (a < math.inf)
    centre = where(ordinary, where(a < 1, a + 1, a), 1) - 1 / 3
    spread = rsqrt(centre) / 3

    def deviate(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        following, own = subkeys(carry[0], 2)
        return following, cast(normal(own, (), noise), FLOAT64)

    def attempt(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        following, for_deviate, for_test = subkeys(carry[0], 3)
        z = while_loop(lambda carry: spread * carry[1] <= -1, deviate, (for_deviate, constant(-math.inf, a)))[
            1
        ]
        step, v = spread * z, cast(unit_uniform(name, for_test, (), noise), FLOAT64)
        log_cube = 3 * log1p(step)
        log_chance = 0.5 * z * z + centre * (log_cube - step * (3 + step * (3 + step)))
        return following, log_cube, (log(v) < log_chance) | (centre > _NEARLY_NORMAL)

    for_attempts, for_boost = subkeys(key, 2)
    log_cube = while_loop(
        lambda carry: ~carry[2], attempt, (for_attempts, constant(0, a), full(False, (), BOOL))
    )[1]
    u, offset = (cast(x, FLOAT64) for x in uniform_and_offset(name, for_boost, (), noise))
    width = cell_width(noise)
    u = where((u == 0) | (u == 1 - width) | (a < width / NEGLIGIBLE), u + offset, u)
    return where(ordinary, log(centre / _scale(a)) + log_cube + where(a < 1, log1p(-u) / a, 0), log(a))


@functools.partial(jit, static_argnums=2)
@as_library
def _draw(key: Array, a: Array, noise: np.dtype) -> Array:
    return each_element(
        functools.partial(_draw_one, noise=noise), random_bits(key, shape=a.shape, dtype=KEY), a
    )


@jit
@as_library
def _slope(a: Array, logarithm: Array) -> Array:
    """The derivative of a sample's logarithm by that of its shape."""
    # The distribution function of a tiny sample is `x**a / gamma(a + 1)`, and `x` may underflow.
    tiny = logarithm < -40
    x = exp(where(tiny, 0, logarithm))
    rise = jvp(lambda a: gammainc(a, x), (a,), (constant(1, a),))[1]
    return where(tiny, digamma(a + 1) - logarithm, -a * rise * exp(-log_gamma_kernel(a, x)))


def _tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array], noise: np.dtype) -> Array:
    a = primals[1]
    # The cube root of a sample of a large shape is normal (Wilson and Hilferty, 1931).
    is_large = a > _NEARLY_NORMAL
    moderate = where(is_large, 1, a)
    slope = _slope(moderate, where(is_large, 0, result) + log(_scale(moderate)))
    # Dividing the tangent keeps the gradient of a sample that underflows at zero: `slope / a` may overflow.
    return tangents[1] / a * where(is_large, -0.5 * result, where(a > 1, slope - 1, slope))


@composite("loggamma", _tangent)
def _log_ratio(key: Array, a: Array, noise: np.dtype) -> Array:
    return _draw(key, a, noise)


def _gamma(key: Array, a: Array, dtype: np.dtype) -> Array:
    return _scale(a) * exp(_log_ratio(key, a, noise=working_dtype(dtype)))


def _log_gamma(key: Array, a: Array, dtype: np.dtype, unit: Array | int = 1) -> Array:
    """The logarithm of a sample divided by `unit`."""
    return log(_scale(a) / unit) + _log_ratio(key, a, noise=working_dtype(dtype))


def _log_over_mean(key: Array, a: Array, dtype: np.dtype) -> Array:
    return where(a == math.inf, 0, _log_gamma(key, a, dtype, a))


@with_out_sharding
def gamma(key: ArrayLike, a: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats with a density proportional to `x**(a - 1) * exp(-x)`. A negative `a` gives NaN."""
    name = "random.gamma"
    dtype = float_dtype(name, dtype)
    return cast(_gamma(one_key(name, key), wide_parameters(name, shape, a=a)[0], dtype), dtype)


@with_out_sharding
def loggamma(key: ArrayLike, a: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """The logarithm of `gamma` for the same key. It stays finite for a small `a`, where that underflows."""
    name = "random.loggamma"
    dtype = float_dtype(name, dtype)
    return cast(_log_gamma(one_key(name, key), wide_parameters(name, shape, a=a)[0], dtype), dtype)


@with_out_sharding
def beta(key: ArrayLike, a: ArrayLike, b: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats from 0 to 1, with a density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    name = "random.beta"
    dtype = float_dtype(name, dtype)
    (first, second), (a, b) = split(one_key(name, key)), wide_parameters(name, shape, a=a, b=b)
    a, b = _magnified(a, a + b), _magnified(b, a + b)
    log_odds = _log_gamma(first, a, dtype, _scale(b)) - _log_ratio(second, b, noise=working_dtype(dtype))
    return cast(logistic(log_odds), dtype)


@with_out_sharding
def dirichlet(key: ArrayLike, alpha: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Vectors that sum to 1, with the concentrations along the last axis of `alpha`.

    `shape` is that of the result without its last axis.
    """
    name = "random.dirichlet"
    dtype = float_dtype(name, dtype)
    refuse_complex(name, alpha)
    alpha = conform(name, alpha, (FLOAT64, False))
    require_rank(name, alpha, 1)
    sizes = alpha.shape[:-1] if shape is None else result_shape(name, shape)
    require_broadcast(name, "the batch of alpha", alpha.shape[:-1], sizes)
    alpha = _magnified(alpha, alpha.sum(-1, keepdims=True))
    unit = _scale(stop_gradient(alpha)).max(-1, keepdims=True, initial=1)
    logarithms = _log_gamma(
        one_key(name, key), broadcasted(name, alpha, (*sizes, alpha.shape[-1])), dtype, unit
    )
    return cast(softmax(logarithms), dtype)


@with_out_sharding
def chisquare(key: ArrayLike, df: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats distributed as the sum of the squares of `df` normal ones. `df` need not be whole."""
    name = "random.chisquare"
    dtype = float_dtype(name, dtype)
    (df,) = wide_parameters(name, shape, df=df)
    return cast(2 * _gamma(one_key(name, key), 0.5 * df, dtype), dtype)


@with_out_sharding
def t(key: ArrayLike, df: ArrayLike, shape: Sizes | None = None, dtype: Any = None) -> Array:
    """Floats from Student's t distribution with `df` degrees of freedom."""
    name = "random.t"
    dtype = float_dtype(name, dtype)
    (df,), (first, second) = wide_parameters(name, shape, df=df), split(one_key(name, key))
    scale = exp(-0.5 * _log_over_mean(second, 0.5 * df, dtype))
    return cast(normal(first, df.shape, working_dtype(dtype)) * scale, dtype)


@with_out_sharding
def f(
    key: ArrayLike, dfnum: ArrayLike, dfden: ArrayLike, shape: Sizes | None = None, dtype: Any = None
) -> Array:
    """Floats from Fisher's F distribution: the ratio of two `chisquare` ones, each divided by its mean."""
    name = "random.f"
    dtype = float_dtype(name, dtype)
    keys, degrees = split(one_key(name, key)), wide_parameters(name, shape, dfnum=dfnum, dfden=dfden)
    above, below = (_log_over_mean(part, 0.5 * df, dtype) for part, df in zip(keys[::-1], degrees))
    return cast(exp(above - below), dtype)


def _sign_and_log_power(key: Array, p: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The sign of a generalized normal `x`, and the logarithm of `abs(x) ** p`, which is a gamma sample."""
    first, second = split(key)
    return rademacher(second, p.shape, FLOAT64), _log_gamma(first, 1 / p, dtype)


@with_out_sharding
def generalized_normal(key: ArrayLike, p: ArrayLike, shape: Sizes = (), dtype: Any = None) -> Array:
    """Floats with a density proportional to `exp(-abs(x) ** p)`."""
    name = "random.generalized_normal"
    dtype = float_dtype(name, dtype)
    (p,) = wide_parameters(name, shape, p=p)
    sign, log_power = _sign_and_log_power(one_key(name, key), p, dtype)
    return cast(sign * exp(log_power / p), dtype)


@with_out_sharding
def ball(key: ArrayLike, d: int, p: ArrayLike = 2, shape: Sizes = (), dtype: Any = None) -> Array:
    """Vectors of `d` floats, uniform in the unit ball of the `p`-norm (Barthe and others, 2005).

    `shape` is that of the result without its last axis.
    """
    name = "random.ball"
    sizes, dtype = result_shape(name, shape), float_dtype(name, dtype)
    (p,) = wide_parameters(name, (*sizes, *static_shape(name, (d,))), p=p)
    first, second = split(one_key(name, key))
    sign, log_power = _sign_and_log_power(first, p, dtype)
    total = exp(log_power).sum(-1) + exponential(second, sizes, working_dtype(dtype))
    return cast(sign * exp((log_power - log(total)[..., None]) / p), dtype)
