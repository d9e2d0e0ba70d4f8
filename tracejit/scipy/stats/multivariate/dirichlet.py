"""The Dirichlet distribution over the simplex, with a vector `alpha` of concentrations."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.operands import ArrayLike, cast, cast_like, promoted, refuse_complex, unified
from tracejit.primitives import views
from tracejit.primitives.elementwise import log, stop_gradient
from tracejit.primitives.views import reshaped
from tracejit.scipy.special import xlog1py, xlogy
from tracejit.scipy.special.densities import exp_or_zero, log_gamma_density
from tracejit.scipy.special.gamma_functions import positive_betaln
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64, HALF
from tracejit.trace.errors import located

_CONCENTRATED = 1000
"""From this sum of `alpha` on, the textbook formula loses over three digits. Its derivatives do not."""


def _log_density(x: ArrayLike, alpha: ArrayLike) -> tuple[Array, Array]:
    """The logarithm of the density in float64, and an array that has the result's dtype."""
    name = "stats.dirichlet.logpdf"
    refuse_complex(name, x, alpha)
    given, alpha = promoted(name, x, alpha, floating=True)
    if alpha.ndim != 1 or not given.ndim or given.shape[0] not in (alpha.size, alpha.size - 1):
        raise located(
            ValueError,
            f"{name}: expected a vector as alpha, and as many components or one fewer along the first axis "
            f"of x, but got {alpha.type} and {given.type}. Transpose x, or use vmap.",
        )
    x, alpha = cast(given, FLOAT64), cast(alpha, FLOAT64)
    column, total, size = reshaped(alpha, (alpha.size, *[1] * (x.ndim - 1))), alpha.sum(), alpha.size
    powers = xlogy(column[: x.shape[0]] - 1, x).sum(0)
    if x.shape[0] < size:
        powers = powers + xlog1py(alpha[-1] - 1, -x.sum(0))
        x = views.concatenate(x, 1 - x.sum(0, keepdims=True), axis=0)
    # The normalizer as beta functions, whose slopes do not cancel if one concentration dwarfs the rest.
    plain = powers - positive_betaln(alpha.cumsum()[:-1], alpha[1:]).sum()
    # As gamma variables with a given sum, whose densities have no large terms that cancel.
    parts = log_gamma_density(*unified(name, column, total * x)).sum(0) + total * (x.sum(0) - 1)
    concentrated = parts - log_gamma_density(total, total) + (size - 1) * log(total)
    concentrated = stop_gradient(concentrated) + where(isfinite(plain), plain - stop_gradient(plain), 0)
    outside = (x < 0).any(0) | (abs(x.sum(0) - 1) > (1e-2 if given.dtype in HALF else 1e-6))
    result = where(outside, -math.inf, where(total > _CONCENTRATED, concentrated, plain))
    return where((alpha > 0).all(), result, math.nan), given


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density, which is -inf off the simplex.

    The components are along the first axis of `x`, and the last of them may be left out.
    """
    return cast_like(*_log_density(x, alpha))


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The density. See `logpdf`."""
    logarithm, like = _log_density(x, alpha)
    return cast_like(exp_or_zero(logarithm), like)
