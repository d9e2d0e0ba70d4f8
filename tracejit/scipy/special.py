"""Special functions: error, normal, gamma, beta and Bessel functions, and entropies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import nn
from tracejit.lax.gamma import digamma as _digamma
from tracejit.lax.gamma import lgamma
from tracejit.nn import logsumexp
from tracejit.numpy.arguments import Axis, static_shape
from tracejit.numpy.bessel import bessel_i, i0
from tracejit.numpy.creation import positions
from tracejit.numpy.elementary import Unary, float_function, polynomial, rounded_once, with_slope
from tracejit.numpy.logic import where
from tracejit.numpy.operands import ArrayLike, cast, cast_like, unified, widened
from tracejit.numpy.real_operands import as_real
from tracejit.primitives import elementwise
from tracejit.primitives.composite import composite
from tracejit.primitives.elementwise import exp, log, log1p, sqrt
from tracejit.scipy.gamma_functions import beta, betaln, gamma, polygamma
from tracejit.scipy.incomplete import betainc, gammainc, gammaincc
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64

__all__ = [
    "beta",
    "betainc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_FAR_TAIL = -20
"""Below this the normal distribution is a series, of which 12 terms reach float64's precision."""


def _ndtr(x: Array) -> Array:
    return 0.5 * elementwise.erfc(x * -math.sqrt(0.5))


def _tail_series(x: Array) -> Array:
    """`ndtr(x) * -x / density(x)` in the far tail."""
    return polynomial(1 / (x * x), [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(12)])


def _log_ndtr_slope(x: Array, y: Array) -> Array:
    wide = cast(x, FLOAT64)
    near = exp(-0.5 * wide * wide) / (_ROOT_TWO_PI * _ndtr(wide))
    return cast_like(where(wide < _FAR_TAIL, -wide / _tail_series(wide), near), x)


@with_slope("log_ndtr", _log_ndtr_slope)
def _log_ndtr(x: Array) -> Array:
    wide = cast(x, FLOAT64)
    tail = _ndtr(-abs(wide))
    far = -0.5 * wide * wide - log(-wide) + log(_tail_series(wide) / _ROOT_TWO_PI)
    return cast_like(where(wide < _FAR_TAIL, far, where(wide > 0, log1p(-tail), log(tail))), x)


@with_slope("ndtri", lambda p, x: _ROOT_TWO_PI * exp(0.5 * x * x))
def _ndtri(p: Array) -> Array:
    # 2p - 1 loses the digits of a small p, so in the tails it is only a start for Newton's method.
    wide = cast(p, FLOAT64)
    tail = elementwise.minimum(wide, 1 - wide)
    central, logarithm = math.sqrt(2) * elementwise.erf_inv(2 * wide - 1), log(tail)
    x = where(tail > 1e-12, -abs(central), -sqrt(-2 * logarithm - log(-4 * math.pi * logarithm)))
    for _ in range(3):
        reached = _log_ndtr(x)
        x = x - (reached - logarithm) / _log_ndtr_slope(x, reached)
    return cast_like(
        where(
            (tail > 0) & (tail < 0.25), elementwise.copysign(x, central), where(tail < 0, math.nan, central)
        ),
        p,
    )


@with_slope("logit", lambda x, y: 1 / (x * (1 - x)))
def _logit(x: Array) -> Array:
    return where(x < 0.25, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x)))


@composite("erfcx")
def _erfcx(given: Array) -> Array:
    x = cast(given, FLOAT64)
    # The square of `head` is exact, where the exponential would magnify the rounding of `x * x`.
    head = elementwise.round_even(x * 2.0**20) * 2.0**-20
    near = exp(head * head) * (exp((x - head) * (x + head)) * elementwise.erfc(x))
    far = _tail_series(math.sqrt(2) * x) / math.sqrt(math.pi) / x
    return cast_like(where(x > -_FAR_TAIL, far, where(x < -27, math.inf, near)), given)


def _bessel(order: int, scaled: bool) -> Unary:
    return lambda x: bessel_i(x, order=order, scaled=scaled)


def _of_real(name: str, function: Unary, doc: str) -> Callable[[ArrayLike], Array]:
    return float_function(name, lambda x: function(as_real(name, x)), doc)


digamma = _of_real("digamma", _digamma, "The derivative of `gammaln`.")
erf = _of_real("erf", elementwise.erf, "The error function.")
erfc = _of_real("erfc", elementwise.erfc, "`1 - erf(x)`, accurate for large `x`.")
erfcx = _of_real("erfcx", _erfcx, "`exp(x * x) * erfc(x)`, without overflow on the way.")
erfinv = _of_real("erfinv", elementwise.erf_inv, "The inverse of `erf`.")
expit = float_function("expit", elementwise.logistic, "`1 / (1 + exp(-x))`.")
logit = _of_real("logit", _logit, "`log(x / (1 - x))`, the inverse of `expit`.")
gammaln = _of_real("gammaln", lgamma, "The logarithm of the magnitude of the gamma function.")
i0e = _of_real("i0e", _bessel(0, True), "`exp(-abs(x)) * i0(x)`, which does not overflow.")
i1 = _of_real("i1", _bessel(1, False), "The modified Bessel function of the first kind and order 1.")
i1e = _of_real("i1e", _bessel(1, True), "`exp(-abs(x)) * i1(x)`, which does not overflow.")
ndtr = _of_real("ndtr", rounded_once(_ndtr), "The standard normal distribution function.")


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`, accurate in both tails. Enough terms are always used, whatever `series_order` is."""
    return _log_ndtr(as_real("log_ndtr", x, True))


def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""
    return _ndtri(as_real("ndtri", p, True))


def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions."""
    x, (d,) = as_real("multigammaln", a), static_shape("multigammaln", (d,))
    terms = lgamma(widened(x)[..., None] - 0.5 * positions(d))
    return cast_like(terms.sum(-1) + d * (d - 1) / 4 * math.log(math.pi), x)


def softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """`nn.softmax`, by default over all axes."""
    return nn.softmax(x, axis)


def log_softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """`nn.log_softmax`, by default over all axes."""
    return nn.log_softmax(x, axis)


def _times_log_tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], plus_one: bool
) -> Array:
    x, y = primals
    argument = y + 1 if plus_one else y
    # Where both are 0 the value is 0 by convention, and so are the slopes.
    y = where((x == 0) & (argument == 0), 0 if plus_one else 1, y)
    return tangents[0] * (log1p(y) if plus_one else log(y)) + tangents[1] * (x / (y + 1 if plus_one else y))


@composite("xlogy", _times_log_tangent)
def _times_log(x: Array, y: Array, plus_one: bool) -> Array:
    return where((x == 0) & (y == y), 0, x * (log1p(y) if plus_one else log(y)))


def _of_two(name: str, function: Any, x: Any, y: Any, **params: Any) -> Array:
    x, y = unified(name, x, y, floating=True, borrow=True)
    return cast_like(function(widened(x), widened(y), **params), x)


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, but 0 where `x` is 0."""
    return _of_two("xlogy", _times_log, x, y, plus_one=False)


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0."""
    return _of_two("xlog1py", _times_log, x, y, plus_one=True)


def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`, which is 0 at 0 and -inf for negative `x`."""
    x = as_real("entr", x, True)
    return where(x < 0, -math.inf, 0 - xlogy(x, x))


def _rel_entr(p: Array, q: Array) -> Array:
    ratio = p / q
    logarithm = where((ratio > 1e-37) & (ratio < 1e37), log(ratio), log(p) - log(q))
    logarithm = where((ratio > 0.5) & (ratio < 2), log1p((p - q) / q), logarithm)
    edge = where((p != p) | (q != q), math.nan, where((p == 0) & (q >= 0), 0, math.inf))
    return where((p > 0) & (q > 0), p * logarithm, edge)


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`. It is 0 where `p` is 0, and infinite where either is negative or only `q` is 0."""
    return _of_two("rel_entr", _rel_entr, p, q)


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`rel_entr(p, q) - p + q`, which is never negative."""
    return _of_two("kl_div", lambda p, q: where((p < 0) | (q < 0), math.inf, _rel_entr(p, q) - (p - q)), p, q)
