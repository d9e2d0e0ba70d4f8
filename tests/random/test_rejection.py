"""The gamma family, and the Poisson and binomial samplers: distributions, derivatives and edges."""

import numpy as np
import pytest
from scipy import special, stats

import tracejit
from tracejit import grad, jit, random, vmap
from tracejit.random import rounds

KEY = random.key(7)
N = 50_000
SIGNIFICANCE = 1e-3


def columns(sampler, rows, **options):
    """A column of samples for each row of parameters, from one call."""
    return np.asarray(sampler(KEY, *np.array(rows, float).T, shape=(N, len(rows)), **options)).T


@pytest.mark.parametrize(
    ("sampler", "distribution", "rows"),
    [
        (random.gamma, stats.gamma, [[0.05], [0.9], [1], [7.5], [1e12]]),
        (random.loggamma, stats.loggamma, [[1e-5], [0.01], [0.5], [3], [1e4]]),
        (random.chisquare, stats.chi2, [[0.5], [1], [2], [9], [500]]),
        (random.t, stats.t, [[0.3], [1], [4], [100], [np.inf]]),
        (random.beta, stats.beta, [[0.02, 1], [0.5, 0.5], [1, 1], [2, 5], [1e4, 3]]),
    ],
)
def test_continuous_distributions(sampler, distribution, rows):
    for row, x in zip(rows, columns(sampler, rows, dtype=np.float64)):
        assert stats.kstest(x, distribution(*row).cdf).pvalue > SIGNIFICANCE, row


@pytest.mark.parametrize(
    ("sampler", "distribution", "rows"),
    [
        (random.poisson, stats.poisson, [[0.05], [3], [9.99], [10], [47.5], [1e4], [1e9]]),
        (
            random.binomial,
            stats.binom,
            [[1, 0.3], [19, 0.5], [20, 0.5], [50, 0.9], [400, 0.8], [1e9, 2e-9], [1e7, 0.3]],
        ),
    ],
)
def test_discrete_distributions(sampler, distribution, rows):
    for row, x in zip(rows, columns(sampler, rows)):
        exact = distribution(*row)
        edges = np.unique(exact.ppf(np.linspace(0.001, 0.999, 60)))
        edges = edges[exact.sf(edges) > 0]
        counts = np.bincount(np.searchsorted(edges, x), minlength=edges.size + 1)
        assert stats.chisquare(counts, N * np.diff([0, *exact.cdf(edges), 1])).pvalue > SIGNIFICANCE, row


def test_dirichlet():
    alpha = np.array([0.3, 1, 2, 5, 40])
    x = np.asarray(random.dirichlet(KEY, alpha, (N,)))
    assert x.shape == (N, 5) and x.dtype == np.float32
    np.testing.assert_allclose(x.sum(-1), 1, 1e-6)
    for a, column in zip(alpha, x.T):
        assert stats.kstest(column, stats.beta(a, alpha.sum() - a).cdf).pvalue > SIGNIFICANCE
    np.testing.assert_allclose(random.dirichlet(KEY, np.full(5, 1e-6), (N,)).sum(-1), 1, 1e-6)


def test_a_sample_keeps_its_quantile_as_the_shape_changes():
    a = np.array([0.02, 0.5, 1, 200, 1e5])
    x = np.asarray(random.gamma(KEY, a, dtype=np.float64))
    found = grad(lambda a: random.gamma(KEY, a, dtype=np.float64).sum())(a)
    moved = [special.gammaincinv(a * (1 + h), special.gammainc(a, x)) for h in (1e-6, -1e-6)]
    np.testing.assert_allclose(found, (moved[0] - moved[1]) / (2e-6 * a), 1e-6)


def test_gradients_of_means():
    def means(a):
        shape = (N, 2)
        return random.loggamma(KEY, a, shape).mean(0).sum(), random.beta(KEY, 1 + a, 2.0, shape).mean(0).sum()

    a = np.array([1e-4, 2])
    found = jit(tracejit.jacfwd(means))(a)
    np.testing.assert_allclose(found, [special.polygamma(1, a), 2 / (3 + a) ** 2], 0.02)


def test_parameters_out_of_range():
    edges = np.array([-1, 0, np.inf, np.nan, -np.inf])
    np.testing.assert_array_equal(random.gamma(KEY, edges), [np.nan, 0, np.inf, np.nan, np.nan])
    assert random.poisson(KEY, edges, dtype=np.int32).tolist() == [-1, 0, 2**31 - 1, -1, -1]
    n, p = np.array([[-1, 0.5], [2.5, 1], [3, 2], [3, 0], [0, 0.5], [np.inf, 0.5], [3, np.nan]]).T
    np.testing.assert_array_equal(random.binomial(KEY, n, p), [np.nan, 2, np.nan, 0, 0, np.inf, np.nan])
    assert random.gamma(KEY, 1.0, (0, 2)).shape == (0, 2)


def test_complex_parameters_are_refused():
    for sampler in (random.gamma, random.poisson, random.dirichlet):
        with pytest.raises(TypeError, match="expected real numbers"):
            sampler(KEY, np.array([1j]))


def test_the_same_numbers_under_vmap_and_on_the_simulated_gpu():
    def draw(key, a):
        return random.gamma(key, a), random.poisson(key, a), random.binomial(key, 4 * a, 0.25)

    keys, a = random.split(KEY, 4), np.array([0.5, 3, 12, 90])
    expected = np.array([draw(*pair) for pair in zip(keys, a)]).T
    assert [x.dtype.name for x in draw(KEY, a[0])] == ["float32", "int64", "float32"]
    for device in ("cpu", "gpu-sim"):
        with tracejit.default_device(device):
            np.testing.assert_allclose(jit(vmap(draw))(keys, a), expected, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.gamma(KEY, np.ones(2), (3,)), r"random.gamma: a has the shape \(2,\)"),
        (lambda: random.beta(KEY, np.ones(2), np.ones(3)), "random.beta: cannot broadcast"),
        (lambda: random.poisson(KEY, 1.0, dtype=float), "an integer dtype"),
        (lambda: random.binomial(KEY, 3, 0.5, dtype=int), "a float dtype"),
        (lambda: random.dirichlet(KEY, 1.0), "at least one axis"),
        (lambda: random.dirichlet(KEY, np.ones((2, 3)), (3,)), "the batch of alpha"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("noise", [np.float32, np.float64])
def test_long_arrays_skip_only_rounds_that_change_nothing(noise, monkeypatch):
    means = np.geomspace(0.1, 1e4, 2000).reshape(40, 50)

    def draw():
        tracejit.clear_caches()
        return random.poisson(KEY, means), random.binomial(KEY, 4 * means, noise(0.3))

    by_element = draw()
    monkeypatch.setattr(rounds, "_LONG", means.size + 1)
    np.testing.assert_array_equal(by_element, draw())
