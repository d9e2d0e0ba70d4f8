"""Student's t distribution, with `df` degrees of freedom."""

from __future__ import annotations

import math

from tracejit.lax.gamma import STIRLING_FROM, lgamma
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import log, log1p
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.partials import with_partials
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI, log1p_remainder, stirling_series
from tracejit.scipy.stats.formulas import Value, double_formula
from tracejit.trace.array import Array

_FAR = 1e17
"""Beyond this, `1 + x` rounds to `x`."""


def _log_peak(df: Array) -> Array:
    """The logarithm of the standard density at 0."""
    half, inverse = 0.5 * df, 1 / df
    errors = stirling_series(half + 0.5) - stirling_series(half)
    many = errors - 0.5 * inverse * log1p_remainder(inverse) - LOG_ROOT_TWO_PI
    few = lgamma(half + 0.5) - lgamma(half + 1) + 0.5 * (log(df) - math.log(4 * math.pi))
    return where(half < STIRLING_FROM, few, many)


def _ratio(offset: Array, df: Array, scale: Array) -> Array:
    z = offset / scale
    return z / df * z


def _log1p_ratio(offset: Array, df: Array, scale: Array) -> Array:
    """`log1p` of the ratio, even where that overflows."""
    ratio = _ratio(offset, df, scale)
    return where(ratio < _FAR, log1p(ratio), 2 * (log(abs(offset)) - log(scale)) - log(df))


def _offset_partial(offset: Array, df: Array, scale: Array, result: Array) -> Array:
    z, ratio = offset / scale, _ratio(offset, df, scale)
    return -where(ratio < 1, (z + z / df) / (1 + ratio) / scale, _damped_ratio(offset, df, scale) / offset)


def _damped_ratio(offset: Array, df: Array, scale: Array) -> Array:
    """`(df + 1) * ratio / (1 + ratio)`"""
    z, ratio = offset / scale, _ratio(offset, df, scale)
    return where(ratio < 1, (z * z + ratio) / (1 + ratio), (df + 1) / (1 + df / z / z))


def _df_partial(offset: Array, df: Array, scale: Array, result: Array) -> Array:
    # With many degrees of freedom the density is nearly normal, and the plain terms cancel.
    ratio = _ratio(offset, df, scale)
    part = ratio / (1 + ratio)
    far = _damped_ratio(offset, df, scale) / df - _log1p_ratio(offset, df, scale)
    return 0.5 * where(ratio < 1, part * (1 / df - part * log1p_remainder(-part)), far)


@with_partials(
    "t_log_kernel",
    _offset_partial,
    _df_partial,
    lambda offset, df, scale, y: _damped_ratio(offset, df, scale) / scale,
)
def _log_kernel(offset: Array, df: Array, scale: Array) -> Array:
    z, ratio = offset / scale, _ratio(offset, df, scale)
    return -0.5 * where(ratio < 1 / _FAR, z * z + ratio, (df + 1) * _log1p_ratio(offset, df, scale))


@double_formula
def logpdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    peak = _log_peak(df)
    offset, df, spread = unified("logpdf", x - loc, df, scale)
    return where(abs(offset) == math.inf, -math.inf, _log_kernel(offset, df, spread) + peak - log(scale))


@double_formula
def pdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, df, loc, scale))
