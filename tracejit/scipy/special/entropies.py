"""`xlogy` and the entropies, in which `0 * log(0)` is 0. At an end point, a derivative is one-sided."""

from __future__ import annotations

import math

import numpy as np

from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import log, log1p
from tracejit.scipy.special.partials import quotient, with_partials
from tracejit.scipy.special.stirling import log1p_remainder
from tracejit.trace.array import Array


@with_partials("xlogy", lambda x, y, z: log(y), lambda x, y, z: quotient(x, y))
def xlogy(x: Array, y: Array) -> Array:
    return where((x == 0) & (y == y), 0, x * log(y))


@with_partials("xlog1py", lambda x, y, z: log1p(y), lambda x, y, z: quotient(x, 1 + y))
def xlog1py(x: Array, y: Array) -> Array:
    return where((x == 0) & (y == y), 0, x * log1p(y))


@with_partials("entr", lambda x, y: where(x < 0, 0, -1 - log(x)))
def entr(x: Array) -> Array:
    return where(x < 0, -math.inf, 0 - xlogy(x, x))


@with_partials("log_ratio", lambda p, q, z: 1 / p, lambda p, q, z: -1 / q)
def _log_ratio(p: Array, q: Array) -> Array:
    """`log(p / q)`, where the quotient may leave the dtype's range or be near 1. It is inf if `q` is 0."""
    ratio, tiny = p / q, float(np.finfo(p.dtype).tiny)
    logarithm = where((ratio > tiny) & (ratio < 1 / tiny), log(ratio), log(p) - log(q))
    logarithm = where((ratio > 0.5) & (ratio < 2), log1p((p - q) / q), logarithm)
    return where((p == 0) & (q == 0), math.inf, logarithm)


def _inside(p: Array, q: Array, slope: Array) -> Array:
    return where((p < 0) | (q < 0), 0, slope)


@with_partials(
    "rel_entr",
    lambda p, q, z: _inside(p, q, 1 + _log_ratio(p, q)),
    lambda p, q, z: _inside(p, q, -quotient(p, q)),
)
def rel_entr(p: Array, q: Array) -> Array:
    edge = where((p != p) | (q != q), math.nan, where((p == 0) & (q >= 0), 0, math.inf))
    return where((p > 0) & (q > 0), p * _log_ratio(p, q), edge)


@with_partials(
    "kl_div",
    lambda p, q, z: _inside(p, q, _log_ratio(p, q)),
    lambda p, q, z: _inside(p, q, where(abs(q - p) < 0.5 * q, (q - p) / q, 1 - quotient(p, q))),
)
def kl_div(p: Array, q: Array) -> Array:
    relative = (q - p) / p
    near = (q - p) * relative * log1p_remainder(relative)
    far = where(p == 0, q, p * (_log_ratio(p, q) - 1) + q)
    unbounded = (p < 0) | (q < 0) | (abs(p - q) == math.inf)
    return where(unbounded, math.inf, where((relative > -0.5) & (relative < 1), near, far))
