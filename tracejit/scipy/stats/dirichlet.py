"""The Dirichlet distribution over the simplex, with a vector `alpha` of concentrations."""

from __future__ import annotations

import math

from tracejit.numpy.logic import where
from tracejit.numpy.operands import ArrayLike, cast, cast_like, promoted
from tracejit.numpy.real_operands import refuse_complex
from tracejit.primitives import views
from tracejit.primitives.elementwise import exp
from tracejit.primitives.views import reshaped
from tracejit.scipy.special import gammaln, xlogy
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64, HALF
from tracejit.trace.errors import located


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density, which is -inf off the simplex.

    The components are along the first axis of `x`, and the last of them may be left out.
    """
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
    if x.shape[0] < alpha.size:
        x = views.concatenate(x, 1 - x.sum(0, keepdims=True), axis=0)
    powers = xlogy(reshaped(alpha, (alpha.size, *[1] * (x.ndim - 1))) - 1, x).sum(0)
    outside = (x < 0).any(0) | (abs(x.sum(0) - 1) > (1e-2 if given.dtype in HALF else 1e-6))
    result = where(outside, -math.inf, powers + (gammaln(alpha.sum()) - gammaln(alpha).sum()))
    return cast_like(where((alpha > 0).all(), result, math.nan), given)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The density. See `logpdf`."""
    return exp(logpdf(x, alpha))
