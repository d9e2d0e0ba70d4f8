"""The incomplete gamma and beta functions. Eagerly they are SciPy's, so these tests compile them."""

import mpmath
import numpy as np
import pytest
import scipy.special

import tracejit
from tests.scipy.special.test_gamma_functions import exactly
from tracejit import grad, jit, vmap
from tracejit.scipy.special import betainc, gammainc, gammaincc

RNG = np.random.default_rng(0)
EDGES = np.array([-1, 0, 1e-30, 0.5, 1, 2, np.inf, np.nan])


def spread(low, high):
    return 10 ** RNG.uniform(low, high, 2000)


def joined(*cases):
    columns = zip(*[np.broadcast_arrays(*case) for case in cases])
    return [np.concatenate([x.ravel() for x in column]) for column in columns]


def lower(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def upper(a, x):
    return mpmath.gammainc(a, x, mpmath.inf, regularized=True)


def beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


def test_gamma_over_a_wide_range():
    large, middle = spread(0, 5), spread(1, 3)
    near = large, abs(large + 4 * np.sqrt(large) * RNG.normal(size=2000))
    far = middle, middle * spread(-0.5, 0.5)
    a, x = joined((spread(-12, 2.5), spread(-6, 3)), near, far, (EDGES, EDGES[:, None]))
    found = jit(lambda a, x: (gammainc(a, x), gammaincc(a, x)))(a, x)
    np.testing.assert_allclose(
        found, [scipy.special.gammainc(a, x), scipy.special.gammaincc(a, x)], 5e-12, 1e-290
    )


def test_gamma_at_the_borders_between_methods():
    a = np.array([1e-10, 0.99, 1, 7, 49.9, 50.1, 300])
    a, x = joined(*[(a, x) for x in (a + 0.999, a + 1.001, 0.499 * a, 0.501 * a, a, 1.899 * a, 1.901 * a)])
    found = jit(lambda a, x: (gammainc(a, x), gammaincc(a, x)))(a, x)
    np.testing.assert_allclose(found, [exactly(lower, a, x), exactly(upper, a, x)], 5e-14)
    assert jit(gammainc)(1e300, 1e300) == 0.5


def test_beta_over_a_wide_range():
    a, b, edges = spread(-1, 8), spread(-1, 8), np.delete(EDGES, 2)
    moderate = spread(-2, 2.5), spread(-2, 2.5), RNG.uniform(size=2000)
    arguments = joined(moderate, (a, b, RNG.beta(a, b)), (edges, edges[:, None], edges[:, None, None]))
    np.testing.assert_allclose(jit(betainc)(*arguments), scipy.special.betainc(*arguments), 1e-11, 1e-250)


GAMMA_POINTS = [[1e-6, 0.3, 0.3, 1, 2, 3, 5, 80, 80, 80], [0.5, 1, 4, 1, 5, 4.5, 0.01, 80, 95, 20]]
BETA_POINTS = [[0.5, 1, 2, 3, 40], [0.5, 1, 3, 1, 60], [0.2, 0.3, 0.9, 0.4, 0.41]]


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [(gammainc, lower, GAMMA_POINTS), (gammaincc, upper, GAMMA_POINTS), (betainc, beta, BETA_POINTS)],
)
def test_slopes_by_every_argument(function, exact, points):
    """At whole parameters the continued fractions end early, but their derivatives do not."""
    found = jit(vmap(grad(function, tuple(range(len(points))))))(*np.array(points))
    for got, orders in zip(found, np.eye(len(points), dtype=int).tolist()):
        expected = exactly(lambda *x, orders=orders: mpmath.diff(exact, x, orders), *points)
        np.testing.assert_allclose(got, expected, 1e-11)


def test_second_derivatives():
    found = tracejit.hessian(lambda v: gammainc(v[0], v[1]))(np.array([2.0, 3.5]))
    expected = [[mpmath.diff(lower, (2, 3.5), (2 - i - j, i + j)) for i in range(2)] for j in range(2)]
    np.testing.assert_allclose(found, np.array(expected, float), 1e-11)


def test_slopes_at_the_ends():
    assert vmap(grad(gammainc, 1), (0, None))(np.array([0.5, 1, 2]), 0.0).tolist() == [np.inf, 1, 0]
    assert [float(x) for x in grad(gammainc, (0, 1))(2.0, np.inf)] == [0, 0]
    assert grad(betainc, 2)(1.0, 3.0, 0.0) == 3 and grad(betainc, 2)(2.0, 1.0, 1.0) == 2


def test_float32_on_the_simulated_gpu():
    a, x = np.float32([0.5, 3, 70]), np.float32([0.25, 5, 66])
    with tracejit.default_device("gpu-sim"):
        found = gammainc(a, x), betainc(a, x, 0.5)
    assert found[0].dtype == found[1].dtype == np.float32
    np.testing.assert_allclose(found, [exactly(lower, a, x), exactly(beta, a, x, 0.5)], 1e-7)
