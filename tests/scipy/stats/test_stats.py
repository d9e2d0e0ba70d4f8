"""Every method of every distribution against SciPy."""

import importlib
import warnings

import numpy as np
import pytest
import scipy.stats

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import assert_same, every_way, normal, slopes
from tracejit import grad, jit, vmap
from tracejit.scipy import stats

POINTS = [-np.inf, -30, -1, 0, 0.25, 0.5, 0.50001, 1, 2, 2.25, 2.5, 7, 40, np.nan]
CHANCES = [-1, 0, 1e-20, 0.01, 0.3, 0.5, 0.7, 0.999, 1, 2, np.nan]
PLACES = [(0, 1), (0.5, 2), (0, -1)]
TAILS = "logpdf pdf cdf logcdf sf logsf"
DISTRIBUTIONS = {
    "norm": (f"{TAILS} ppf isf", PLACES),
    "cauchy": (f"{TAILS} ppf isf", PLACES),
    "expon": (f"{TAILS} ppf", PLACES),
    "laplace": ("logpdf pdf cdf", PLACES),
    "logistic": ("logpdf pdf cdf sf ppf isf", PLACES),
    "uniform": ("logpdf pdf cdf ppf", PLACES),
    "t": ("logpdf pdf", [(0.5, 0, 1), (7, 0.5, 2), (1e9, 0, 1), (np.inf, 0, 1), (-1, 0, 1)]),
    "gamma": (TAILS, [(0.5, 0, 1), (1, 0, 1), (30, 0.5, 2), (-1, 0, 1)]),
    "chi2": (TAILS, [(1, 0, 1), (2, 0, 1), (9, 0.5, 2), (0, 0, 1)]),
    "beta": (TAILS, [(0.5, 0.25, 0, 1), (1, 1, 0, 1), (3, 20, 0.5, 2), (1, -1, 0, 1)]),
    "bernoulli": ("logpmf pmf cdf", [(0,), (0.25,), (1,), (2,)]),
    "binom": ("logpmf pmf", [(7, 0.25, 0), (2, 1, 0), (0, 0, 0), (1e3, 0.01, 1), (3, 2, 0)]),
    "poisson": ("logpmf pmf cdf", [(0, 0), (2.5, 1), (50, 0), (-1, 0)]),
}


@every_way
@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.sweep
def test_values(name, compiled):
    module = importlib.import_module(f"tracejit.scipy.stats.{name}")
    methods, parameters = DISTRIBUTIONS[name]
    dtype, tolerance = (np.float64, 1e-11) if compiled else (np.float32, 5e-5)

    def run(module, x, q, *parameters):
        return {m: getattr(module, m)(q if m in ("ppf", "isf") else x, *parameters) for m in methods.split()}

    arguments = [np.array(POINTS, dtype), np.array(CHANCES, dtype), *np.array(parameters, dtype).T[..., None]]
    found = (jit(run, static_argnums=0) if compiled else run)(module, *arguments)
    with warnings.catch_warnings(action="ignore"):
        expected = run(getattr(scipy.stats, name), *[x.astype(np.float64) for x in arguments])
    for method, got in found.items():
        assert got.dtype == dtype
        np.testing.assert_allclose(got, expected[method], tolerance, np.finfo(dtype).tiny, err_msg=method)


def test_methods_of_one_distribution():
    q, mu = np.array([0.1, 0.7, 0.8, 1]), np.array([0, 0.01, 3, 127, 129, 500])
    assert stats.bernoulli.ppf(q, 0.25).tolist() == scipy.stats.bernoulli.ppf(q, 0.25).tolist()
    expected = [scipy.stats.entropy(scipy.stats.poisson.pmf(np.arange(2000), mean)) for mean in mu]
    np.testing.assert_allclose(jit(stats.poisson.entropy)(mu), expected, 1e-12)


def test_large_terms_cancel_in_float32():
    found = stats.poisson.logpmf(np.int32(1_000_100), np.float32(1e6))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, scipy.stats.poisson.logpmf(1_000_100, 1e6), 1e-6)
    assert stats.norm.logpdf(tnp.ones(2, tnp.bfloat16), scale=2.0).dtype == tnp.bfloat16


@every_way
def test_dirichlet(compiled):
    x, alpha = np.array([[0.2, 0.3, 0.5], [0.9, 0.05, 0.05]]).T, np.array([0.5, 2, 7])
    logpdf = jit(stats.dirichlet.logpdf) if compiled else stats.dirichlet.logpdf
    for given in (x, x[:2], x[:, 0]):
        np.testing.assert_allclose(logpdf(given, alpha), scipy.stats.dirichlet.logpdf(given, alpha), 1e-13)
    np.testing.assert_allclose(stats.dirichlet.pdf(x, alpha), scipy.stats.dirichlet.pdf(x, alpha), 1e-13)
    assert logpdf(2 * x, alpha).tolist() == [-np.inf] * 2 and np.isnan(logpdf(x, -alpha)).all()


@every_way
def test_multivariate_normal(compiled):
    x, mean, cov = normal(4, 2, 3), normal(3), normal(3, 3) @ normal(3, 3).T + np.eye(3)
    exact = lambda x, mean, cov: scipy.stats.multivariate_normal(mean, cov).logpdf(x)
    cases = [(x, mean, cov), (x[0, 0], mean, cov), (x, mean, 2.0), (x[0, 0], 0.5, 2.0)]
    expected = [exact(*case) for case in cases]
    cases += [(x, mean, np.stack([cov, 2 * cov])), (x, mean, -cov)]
    expected += [np.stack([exact(x[:, n], mean, (n + 1) * cov) for n in (0, 1)], 1), np.full((4, 2), np.nan)]
    run = lambda cases: [stats.multivariate_normal.logpdf(*case) for case in cases]
    assert_same((jit(run) if compiled else run)(cases), expected)
    by_mean = grad(stats.multivariate_normal.pdf, 1)(x[0, 0], mean, cov)
    np.testing.assert_allclose(by_mean, np.exp(expected[1]) * np.linalg.solve(cov, x[0, 0] - mean), 1e-12)


@pytest.mark.parametrize("name", [name for name in DISTRIBUTIONS if "pdf cdf" in DISTRIBUTIONS[name][0]])
def test_the_density_is_the_slope_of_the_distribution_function(name):
    module, parameters, x = getattr(stats, name), DISTRIBUTIONS[name][1][-2], np.array([-3, 0.6, 1, 2.4, 9])
    density = module.pdf(x, *parameters)
    np.testing.assert_allclose(slopes(lambda x: module.cdf(x, *parameters), x), density, 1e-11)
    if hasattr(module, "sf"):
        np.testing.assert_allclose(slopes(lambda x: module.sf(x, *parameters), x), -density, 1e-11)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_scores_agree_with_differences(name):
    shapes = {"beta": [2, 3, 0, 4], "bernoulli": [0.3], "binom": [0.3], "poisson": [2.5]}
    parameters = np.array(shapes.get(name, [3.5, 0.5, 2][-len(DISTRIBUTIONS[name][1][0]) :]), np.float64)

    def score(library, parameters):
        method = getattr(getattr(library, name), DISTRIBUTIONS[name][0].split()[0])
        return method(1, *([5] if name == "binom" else []), *parameters)

    steps = 1e-6 * np.eye(len(parameters))
    expected = [
        (score(scipy.stats, parameters + h) - score(scipy.stats, parameters - h)) / 2e-6 for h in steps
    ]
    np.testing.assert_allclose(grad(score, 1)(stats, parameters), expected, 1e-7, 1e-9)


def test_vmap_on_the_simulated_gpu():
    x = np.float32([0.5, 2, 3])
    with tracejit.default_device("gpu-sim"):
        found = jit(vmap(lambda x: stats.norm.logpdf(x, 1, 2) + stats.t.logpdf(x, x)))(x)
    np.testing.assert_allclose(found, scipy.stats.norm.logpdf(x, 1, 2) + scipy.stats.t.logpdf(x, x), 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: stats.norm.logpdf(np.ones(2), np.ones(3)),
            ValueError,
            "stats.norm.logpdf: cannot broadcast",
        ),
        (lambda: stats.gamma.pdf(1j, 2), TypeError, "stats.gamma.pdf: expected real numbers"),
        (lambda: stats.gamma.cdf(1.0), TypeError, "stats.gamma.cdf: missing .* It takes x, a, loc, scale"),
        (lambda: stats.multivariate_normal.pdf(np.ones(2), 0, np.ones(2)), ValueError, "n by n"),
        (lambda: stats.multivariate_normal.logpdf(0, 0, 1, True), NotImplementedError, "allow_singular"),
        (lambda: stats.dirichlet.logpdf(np.ones((5, 3)), np.ones(3)), ValueError, "along the first axis"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
