"""Distributions at infinite bounds, at the ends of their supports, and where their tails underflow."""

from math import inf, log

import mpmath as mp
import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.accuracy import special_references as exact
from tracejit import grad, hessian, jacfwd, jacrev, jit, value_and_grad
from tracejit.scipy import special, stats

SHAPES = {
    **dict.fromkeys(("norm", "cauchy", "expon", "laplace", "logistic", "uniform"), ()),
    **dict.fromkeys(("t", "gamma"), (2.5,)),
    "beta": (2.5, 0.5),
}
LIMITS = {"pdf": (0, 0), "cdf": (0, 1), "sf": (1, 0), "logcdf": (-inf, 0), "logsf": (0, -inf)}

both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])


def run(function, compiled):
    return jit(function) if compiled else function


@both_ways
def test_a_bin_with_an_infinite_bound(compiled):
    likelihood = lambda scale: tnp.log(tnp.diff(stats.norm.cdf(tnp.array([1, inf]), 0, scale)))[0]
    expected = lambda scale: mp.log(mp.ncdf(-1 / scale))
    for order, function in enumerate([grad(likelihood), grad(grad(likelihood))], 1):
        np.testing.assert_allclose(run(function, compiled)(2.0), float(mp.diff(expected, 2, order)), 1e-6)


@pytest.mark.parametrize(("name", "compiled"), [*((name, False) for name in SHAPES), ("logistic", True)])
def test_loc_and_scale_move_nothing_at_an_infinite_bound(name, compiled):
    module = getattr(stats, name)
    methods = [method for method in LIMITS if hasattr(module, method)]

    if SHAPES[name]:
        methods = methods[:3]  # the logarithms' slopes would compile a loop for each parameter

    def values(parameters):
        return tnp.stack(
            [getattr(module, m)(tnp.array([-inf, inf]), *SHAPES[name], *parameters) for m in methods]
        )

    derivatives = [jacfwd(values), jacrev(values)] + ([] if SHAPES[name] else [hessian(values)])
    found, *slopes = run(lambda x: [f(x) for f in (values, *derivatives)], compiled)(tnp.array([0.5, 2]))
    expected = np.array([LIMITS[method] for method in methods])
    np.testing.assert_array_equal(found, expected)
    for slope in slopes:
        np.testing.assert_array_equal(np.asarray(slope)[np.isfinite(expected)], 0)


@both_ways
@pytest.mark.parametrize("name", ["norm", "cauchy", "expon", "logistic"])
def test_an_infinite_quantile_that_is_not_used(name, compiled):
    quantiles = lambda scale: getattr(stats, name).ppf(tnp.array([0, 0.75, 1]), 0, scale)
    slope = run(grad(lambda scale: quantiles(scale)[1]), compiled)(2.0)
    np.testing.assert_allclose(slope, quantiles(1.0)[1], 1e-6)


@pytest.mark.parametrize(
    ("function", "point", "value", "slope"),
    [
        (lambda x: stats.chi2.logsf(x, 2), 1600, -800, -0.5),
        (lambda x: stats.gamma.logcdf(x, 50), 1e-20, 50 * log(1e-20) - float(mp.loggamma(51)), 5e21),
        (lambda x: stats.beta.logsf(x, 1, 2000), 0.5, -2000 * log(2), -4000),
        (lambda a: stats.gamma.logcdf(inf, a), 2.5, 0, 0),
        (stats.expon.logcdf, 1e-300, log(1e-300), 1e300),
        (stats.cauchy.logsf, 1e300, -log(np.pi * 1e300), -1e-300),
        (stats.norm.logsf, 1e100, -5e199, -1e100),
        (
            lambda s: special.logsumexp(stats.norm.logpdf(np.array([0, inf]), 0, s)),
            2,
            -log(8 * np.pi) / 2,
            -0.5,
        ),
        (special.entr, 0, 0, inf),
        (lambda x: stats.gamma.pdf(x, 2), 0, 0, 1),
        (lambda x: stats.beta.pdf(x, 1, 2), 1, 0, -2),
        (lambda mu: stats.poisson.pmf(1, mu), 0, 0, 1),
        (lambda mu: stats.poisson.logpmf(0, mu), 0, 0, -1),
        (lambda p: stats.binom.pmf(0, 5, p), 0, 1, -5),
        (lambda p: stats.binom.pmf(4, 5, p), 1, 0, -5),
        (lambda p: stats.binom.logpmf(5, 5, p), 1, 0, 5),
        (lambda p: stats.bernoulli.logpmf(0, p), 0, 0, -1),
        (lambda mu: stats.poisson.cdf(inf, mu), 2, 1, 0),
        (lambda mu: stats.poisson.cdf(0, mu), 0, 1, -1),
    ],
)
def test_far_tails_and_end_points(function, point, value, slope):
    for way in value_and_grad(function), jit(value_and_grad(function)):
        np.testing.assert_allclose(way(np.float64(point)), (value, slope), 1e-13)


@both_ways
def test_tails_of_a_gamma_distribution_with_a_large_shape(compiled):
    a, x = np.array([1e6, 1e8, 1e8, 1e308]), np.array([1e6 - 5e3, 1e8 - 5e4, 1e8 + 5e4, 3e9])
    with mp.workprec(80):
        lower = [mp.exp(exact.log_gamma_tail(*map(mp.mpf, point), upper=False)) for point in zip(a, x)]
        expected = np.array([lower, [1 - y for y in lower]], float)
    found = run(lambda a, x: (special.gammainc(a, x), special.gammaincc(a, x)), compiled)(a, x)
    np.testing.assert_allclose(found, expected, 1e-13)


def test_digamma_at_its_positive_zero():
    x = 1.4616321449683622 + np.array([0, 1e-15, -1e-9, 0.099, -0.099])
    with mp.workprec(200):
        np.testing.assert_allclose(special.digamma(x), [float(mp.digamma(v)) for v in x], 1e-15)
