"""The rows for `scipy.stats`. Each name starts with the function's own.

A method is swept over the whole range of its point and its shape parameters, and then with `loc` and `scale`.
"""

import dataclasses
import inspect
from collections.abc import Callable

import mpmath as mp

import tracejit
import tracejit.numpy as tnp
from tests.accuracy import special_references as exact
from tests.accuracy.points import POSITIVE, REAL, UNIT, Domain
from tests.accuracy.special_rows import (
    BY_LOGARITHM,
    SHAPE,
    is_quick,
    is_quick_beta,
    order_by_size,
    unless_underflowed,
)
from tests.accuracy.sweep import Row
from tracejit.scipy import stats

COUNT = Domain(-1, marks=(0, 10), whole=True)
TINY = 1e-300
"""With a subnormal shape, a tail may be subnormal before its logarithm is taken."""


@dataclasses.dataclass(frozen=True)
class Standard:
    """A distribution with `loc=0` and `scale=1`, in mpmath."""

    name: str
    support: Domain
    log_density: Callable
    log_tail: Callable | None = None
    """Of a point, the shape parameters, and `upper`."""
    quantile: Callable | None = None
    shapes: tuple = ()
    """Ordinary values of the shape parameters."""
    where: Callable = lambda *point: True
    order_at: Callable = order_by_size

    def method(self, name):
        tail = lambda *point: self.log_tail(*point, upper=name.endswith("sf"))
        logarithm = self.log_density if name.endswith("pdf") else tail
        plain = logarithm if name.startswith("log") else lambda *point: exact.exp(logarithm(*point))
        return {"ppf": self.quantile, "isf": lambda q: -self.quantile(q)}.get(name, plain)


def symmetric(log_cdf):
    return lambda z, upper: log_cdf(-z if upper else z)


def cauchy_log_cdf(z):
    tail = mp.atan2(1, abs(z)) / mp.pi
    return mp.log1p(-tail) if z > 0 else mp.log(tail)


def cauchy_quantile(q):
    return -mp.cospi(q) / mp.sinpi(q)


CONTINUOUS = [
    Standard(
        "norm", REAL, lambda z: -(z * z + mp.log(2 * mp.pi)) / 2, symmetric(exact.log_ndtr), exact.ndtri
    ),
    Standard(
        "cauchy", REAL, lambda z: -mp.log(mp.pi) - mp.log1p(z * z), symmetric(cauchy_log_cdf), cauchy_quantile
    ),
    Standard(
        "logistic",
        REAL,
        lambda z: -exact.softplus(z) - exact.softplus(-z),
        symmetric(lambda z: -exact.softplus(-z)),
        exact.logit,
    ),
    Standard(
        "laplace",
        REAL,
        lambda z: -abs(z) - mp.ln2,
        symmetric(lambda z: z - mp.ln2 if z < 0 else mp.log1p(-exact.exp(-z) / 2)),
    ),
    Standard(
        "expon",
        POSITIVE,
        lambda z: -z,
        lambda z, upper: -z if upper else exact.log1mexp(-z),
        lambda q: -mp.log1p(-q),
    ),
    Standard("uniform", UNIT, lambda z: 0, lambda z, upper: mp.log(z), lambda q: q),
    Standard(
        "t",
        REAL,
        exact.log_t_density,
        shapes=(3.5,),
        order_at=lambda z, df: min(order_by_size(z, df), 1 + (df > 0.01)),
    ),
    Standard(
        "gamma",
        SHAPE,
        lambda z, a: exact.log_gamma_density(a, z),
        lambda z, a, upper: exact.log_gamma_tail(a, z, upper=upper),
        shapes=(2.5,),
        where=lambda z, a: a > TINY and is_quick(a, z),
    ),
    Standard(
        "chi2",
        SHAPE,
        lambda z, df: exact.log_gamma_density(df / 2, z / 2) - mp.ln2,
        lambda z, df, upper: exact.log_gamma_tail(df / 2, z / 2, upper=upper),
        shapes=(5.0,),
        where=lambda z, df: min(z, df) > TINY and is_quick(df, z),
    ),
    Standard(
        "beta",
        UNIT,
        lambda z, a, b: exact.log_beta_density(a, b, z),
        lambda z, a, b, upper: exact.log_beta_tail(a, b, z, upper=upper),
        shapes=(2.5, 0.75),
        where=lambda z, a, b: min(a, b) > TINY and a + b < 1 / TINY and is_quick_beta(a, b, z),
    ),
]


def methods(name):
    module = getattr(stats, name)
    members = inspect.getmembers(module, inspect.isfunction)
    return {key: f for key, f in members if f.__module__ == module.__name__ and not key.startswith("_")}


def row(name, function, reference, domains, **options):
    # A density is the exponential of a sum that holds log(scale).
    tolerances = {
        "ulps": 64 if name.endswith((".pdf(loc,scale)", "normal.pdf")) else 8,
        "double_ulps": BY_LOGARITHM,
    }
    options = {"order_at": order_by_size, "count": 8, **tolerances, **options}
    options["order_at"] = unless_underflowed(
        reference, options["order_at"], 1e-37 if len(domains) > 2 else TINY
    )
    return Row(f"stats.{name}", function, reference, domains, **options)


def continuous_rows(standard, name, function):
    reference, shapes, is_quantile = standard.method(name), standard.shapes, name in ("ppf", "isf")
    title, support = f"{standard.name}.{name}", standard.support
    domains = (UNIT if is_quantile else support, *[SHAPE] * len(shapes))

    def order_at(x, *shapes):
        """With a tiny shape, terms in its inverse cancel in the mixed derivatives of these."""
        if not shapes:
            return 2
        if min(shapes) < 1e-3 and name in ("logcdf", "logsf"):
            return min(standard.order_at(x, *shapes), 1)
        cancels = title == "beta.pdf" and min(shapes) < 1e-3 and min(x, 1 - x) < 0.05
        return 0 if cancels else standard.order_at(x, *shapes)

    yield row(title, function, reference, domains, where=standard.where, order_at=order_at)

    def moved(x, loc, scale):
        if is_quantile:
            return loc + scale * reference(x)
        y = reference((x - loc) / scale, *map(mp.mpf, shapes))
        return {"pdf": y / scale, "logpdf": y - mp.log(scale)}.get(name, y)

    def moved_order_at(x, loc, scale):
        """Far along a power law, the terms of a mixed derivative cancel to nothing."""
        if scale < 1e-15:
            return 0
        return 2 if scale < 1e15 and (is_quantile or 0.2 < abs(x - loc) / scale < 5) else 1

    yield row(
        f"{title}(loc,scale)",
        lambda x, loc, scale: function(x, *shapes, loc, scale),
        moved,
        (UNIT if is_quantile else REAL, REAL, POSITIVE),
        points=((0.625, -0.25, 1.5),),
        where=lambda x, loc, scale: is_quantile or support.low < (x - loc) / scale < support.high,
        order_at=moved_order_at,
    )


def dirichlet(name):
    return tracejit.vmap(lambda x, a, b: getattr(stats.dirichlet, name)(x[None], tnp.stack([a, b])))


def log_normal(x, mean, variance):
    return -((x - mean) ** 2 / variance + mp.log(2 * mp.pi * variance)) / 2


def multivariate_normal(name):
    function = getattr(stats.multivariate_normal, name)
    return lambda x, mean, variance: function(x[:, None], mean[:, None], variance[:, None, None])


def with_logarithm(distribution, name, logarithm, domains, make=None, **options):
    make = make or methods(distribution).get
    for method, reference in (f"log{name}", logarithm), (name, lambda *point: exact.exp(logarithm(*point))):
        yield row(f"{distribution}.{method}", make(method), reference, domains, **options)


FLIP = Domain(-1, 2, whole=True)
ROWS = [
    *(
        row
        for standard in CONTINUOUS
        for item in methods(standard.name).items()
        for row in continuous_rows(standard, *item)
    ),
    *with_logarithm("bernoulli", "pmf", lambda k, p: mp.log(p) if k else mp.log1p(-p), (FLIP, UNIT)),
    row("bernoulli.cdf", stats.bernoulli.cdf, lambda k, p: 1 if k else 1 - p, (FLIP, UNIT)),
    row(
        "bernoulli.ppf",
        stats.bernoulli.ppf,
        lambda q, p: int(q + p > 1),
        (UNIT, UNIT),
        order=0,
        where=lambda q, p: q + p != 1,
    ),
    *with_logarithm("binom", "pmf", exact.log_binomial, (COUNT, COUNT, UNIT), where=lambda k, n, p: k <= n),
    *with_logarithm("poisson", "pmf", lambda k, mu: exact.log_gamma_density(k + 1, mu), (COUNT, SHAPE)),
    row(
        "poisson.cdf",
        stats.poisson.cdf,
        lambda k, mu: exact.exp(exact.log_gamma_tail(k + 1, mu, upper=True)),
        (COUNT, SHAPE),
        where=is_quick,
    ),
    row(
        "poisson.entropy",
        stats.poisson.entropy,
        exact.poisson_entropy,
        (Domain(0, marks=(1, 36)),),
        count=4,
        double_ulps=4096,  # near 36 the terms of its sum dwarf its second derivative
    ),
    *with_logarithm(
        "dirichlet",
        "pdf",
        lambda x, a, b: exact.log_beta_density(a, b, x),
        (UNIT, SHAPE, SHAPE),
        dirichlet,
        where=lambda x, a, b: x > TINY and a + b < 1 / TINY,
        order_at=lambda x, a, b: min(order_by_size(x, a, b), 1 + (min(a, b) > 0.01)),
    ),
    *with_logarithm(
        "multivariate_normal",
        "pdf",
        log_normal,
        (REAL, REAL, POSITIVE),
        multivariate_normal,
        where=lambda x, mean, variance: variance > 1e-37,
        order_at=lambda x, mean, variance: 2 * (abs(x - mean) < 1e6 and 1e-6 < variance < 1e6),
    ),
]
