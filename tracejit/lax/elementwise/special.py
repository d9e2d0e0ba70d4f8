"""Special functions under `lax`'s names. `scipy.special`, a layer above, has their mathematics."""

from __future__ import annotations

import math
from collections.abc import Callable

from tracejit.api.autodiff.derivatives import jvp
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_real, cast, cast_like, constant, real_floats
from tracejit.primitives.elementwise import exp, log, round_even
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import FLOAT64, INT64, INTEGER

implementations: dict[str, Callable[..., Array]] = {}
"""By name, the functions that `scipy.special` registers when `tracejit` is imported."""


def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0, times `exp(-abs(x))`."""
    return implementations["i0e"](as_real("bessel_i0e", x))


def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1, times `exp(-abs(x))`."""
    return implementations["i1e"](as_real("bessel_i1e", x))


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularized incomplete beta function."""
    return implementations["betainc"](a, b, x)


def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularized lower incomplete gamma function."""
    return implementations["gammainc"](*real_floats("igamma", a, x))


def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate where that is small."""
    return implementations["gammaincc"](*real_floats("igammac", a, x))


def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """Hurwitz's zeta function: the sum of `(q + k) ** -x` over k from 0."""
    return implementations["zeta"](x, q)


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`th derivative of `digamma`. `m` may hold floats, and one that is not whole gives NaN."""
    order = to_array(m, "polygamma")
    if order.dtype not in INTEGER:
        order = as_real("polygamma", order)
        order = cast(where((order == round_even(order)) & (order < math.inf), order, -1), INT64)
    return implementations["polygamma"](order, x)


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` by `a`."""
    shape, point = real_floats("igamma_grad_a", a, x)
    return jvp(lambda a: igamma(a, point), (shape,), (constant(1, shape),))[1]


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How fast a gamma sample `x` moves with its shape `a`, if it keeps its quantile."""
    given = real_floats("random_gamma_grad", a, x)
    shape, point = (cast(v, FLOAT64) for v in given)
    lower, at_zero = point < shape, (point == 0) & (shape > 0)
    point = where(at_zero, 1, point)

    def log_tail(a: Array) -> Array:  # the lesser tail, in logarithms, since it and the density may underflow
        tail = implementations["log_gamma_tail"]
        return where(lower, tail(a, point, upper=False), tail(a, point, upper=True))

    logarithm, slope = jvp(log_tail, (shape,), (constant(1, shape),))
    speed = slope * exp(logarithm - implementations["log_gamma_kernel"](shape, point) + log(point))
    return cast_like(where(at_zero, 0, where(lower, -speed, speed)), given[0] + given[1])
