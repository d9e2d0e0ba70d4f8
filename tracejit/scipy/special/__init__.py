"""Special functions: error, gamma, Bessel and hypergeometric functions, integrals, and entropies."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tracejit.lax.elementwise.special import implementations as _for_lax
from tracejit.lax.gamma import digamma as _digamma
from tracejit.lax.gamma import lgamma
from tracejit.numpy.arguments import Axis, static_shape
from tracejit.numpy.elementwise.bessel import bessel_i, i0
from tracejit.numpy.elementwise.elementary import Unary, with_derivative
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import ArrayLike, as_float, as_real, cast_like, refuse_complex, unified, widened
from tracejit.primitives import elementwise
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import log, log1p
from tracejit.scipy.special import entropies, incomplete, log_sum_exp, normal, scaled_bessel
from tracejit.scipy.special.bessel_j import bessel_jn
from tracejit.scipy.special.box_cox import boxcox, boxcox1p
from tracejit.scipy.special.exponential_integrals import exp1, expi, expn, sici, spence
from tracejit.scipy.special.factorials import bernoulli, comb, factorial, gamma, gammasgn, loggamma, poch
from tracejit.scipy.special.faddeeva import dawsn, fresnel, owens_t, wofz
from tracejit.scipy.special.gamma_functions import beta, betaln, polygamma, zeta
from tracejit.scipy.special.hypergeometric import hyp1f1, hyp2f1
from tracejit.scipy.special.incomplete import betainc, gammainc, gammaincc
from tracejit.scipy.special.legendre import lpmn, lpmn_values, sph_harm_y
from tracejit.scipy.special.log_sum_exp import logsumexp
from tracejit.scipy.special.stirling import log_gamma_kernel
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish as _publish
from tracejit.trace.dtypes import COMPLEX

__all__ = [
    "bernoulli",
    "bessel_jn",
    "beta",
    "betainc",
    "betaln",
    "boxcox",
    "boxcox1p",
    "comb",
    "dawsn",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp1",
    "expi",
    "expit",
    "expn",
    "factorial",
    "fresnel",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "hyp1f1",
    "hyp2f1",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "loggamma",
    "logit",
    "logsumexp",
    "lpmn",
    "lpmn_values",
    "multigammaln",
    "ndtr",
    "ndtri",
    "owens_t",
    "poch",
    "polygamma",
    "rel_entr",
    "sici",
    "softmax",
    "spence",
    "sph_harm_y",
    "wofz",
    "xlog1py",
    "xlogy",
    "zeta",
]


@with_derivative("logit", lambda x, y: 1 / x + 1 / (1 - x))
def _logit(x: Array) -> Array:
    return where(x < 0.25, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x)))


def _i1(x: Array) -> Array:
    return bessel_i(x, order=1, scaled=False)


def _of_real(name: str, function: Unary, doc: str) -> Callable[[ArrayLike], Array]:
    def apply(x: ArrayLike) -> Array:
        return function(as_real(name, x, borrow=True))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


def erfcx(x: ArrayLike) -> Array:
    """`exp(x * x) * erfc(x)`, without overflow on the way. `x` may be complex."""
    z = as_float("erfcx", x, borrow=True)
    return cast_like(wofz(make_complex(-z.imag, z.real)), z) if z.dtype in COMPLEX else normal.erfcx(z)


def expit(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return elementwise.logistic(as_float("expit", x, borrow=True))


digamma = _of_real("digamma", _digamma, "The derivative of `gammaln`.")
erf = _of_real("erf", elementwise.erf, "The error function.")
erfc = _of_real("erfc", elementwise.erfc, "`1 - erf(x)`, accurate for large `x`.")
erfinv = _of_real("erfinv", elementwise.erf_inv, "The inverse of `erf`.")
logit = _of_real("logit", _logit, "`log(x / (1 - x))`, the inverse of `expit`.")
gammaln = _of_real("gammaln", lgamma, "The logarithm of the magnitude of the gamma function.")
i0e = _of_real("i0e", scaled_bessel.i0e, "`exp(-abs(x)) * i0(x)`, which does not overflow.")
i1 = _of_real("i1", _i1, "The modified Bessel function of the first kind and order 1.")
i1e = _of_real("i1e", scaled_bessel.i1e, "`exp(-abs(x)) * i1(x)`, which does not overflow.")
ndtr = _of_real("ndtr", normal.ndtr, "The standard normal distribution function.")


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`, accurate in both tails. Enough terms are always used, whatever `series_order` is."""
    return normal.log_ndtr(as_real("log_ndtr", x, borrow=True))


def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""
    return normal.ndtri(as_real("ndtri", p, borrow=True))


def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions."""
    x, (d,) = as_real("multigammaln", a), static_shape("multigammaln", (d,))
    terms = lgamma(widened(x)[..., None] - 0.5 * positions(d))
    return cast_like(terms.sum(-1) + d * (d - 1) / 4 * math.log(math.pi), x)


def softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """`nn.softmax`, by default over all axes."""
    return log_sum_exp.softmax(x, axis)


def log_softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """`nn.log_softmax`, by default over all axes."""
    return log_sum_exp.log_softmax(x, axis)


def _of_two(name: str, function: Callable[[Array, Array], Array], x: Any, y: Any) -> Array:
    refuse_complex(name, x, y)
    x, y = unified(name, x, y, floating=True, borrow=True)
    return cast_like(function(widened(x), widened(y)), x)


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, but 0 where `x` is 0."""
    return _of_two("xlogy", entropies.xlogy, x, y)


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, but 0 where `x` is 0."""
    return _of_two("xlog1py", entropies.xlog1py, x, y)


def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`, which is 0 at 0, with an infinite slope, and -inf for negative `x`."""
    x = as_real("entr", x, borrow=True)
    return cast_like(entropies.entr(widened(x)), x)


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`. It is 0 where `p` is 0, and infinite where either is negative or only `q` is 0."""
    return _of_two("rel_entr", entropies.rel_entr, p, q)


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`rel_entr(p, q) - p + q`, which is never negative."""
    return _of_two("kl_div", entropies.kl_div, p, q)


_for_lax.update(
    {f.__name__: f for f in (betainc, gammainc, gammaincc, i0e, i1e, polygamma, zeta, log_gamma_kernel)},
    log_gamma_tail=functools.partial(incomplete.log_probability, incomplete.GAMMA),
)
_publish(globals(), is_pure=True)
