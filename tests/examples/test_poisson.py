"""The Poisson example solves its equation, differentiates through `cg`, and finds the inclusion."""

import numpy as np

from examples import poisson
from tracejit import grad, jit

SIDE = 31


def test_a_uniform_square_has_the_temperature_of_the_series_solution():
    odd = np.arange(1, 400, 2)
    m, n = odd[:, None], odd
    centre = 16 / np.pi**4 * ((-1.0) ** ((m + n) // 2 - 1) / (m * n * (m**2 + n**2))).sum()
    u = poisson.temperatures(np.array([0.5, 0.5, 0.0]), *poisson.grid(SIDE))
    np.testing.assert_allclose(float(u[SIDE**2 // 2]), centre, 1e-3)


def test_the_gradient_agrees_with_finite_differences():
    mesh = poisson.grid(SIDE)
    misfit, others = jit(poisson.misfit), (poisson.readings(poisson.TRUE_INCLUSION, *mesh), *mesh)
    changes = [
        misfit(poisson.GUESS + h, *others) - misfit(poisson.GUESS - h, *others) for h in 1e-4 * np.eye(3)
    ]
    got = jit(grad(misfit))(poisson.GUESS, *others)
    np.testing.assert_allclose(np.asarray(got), np.array(changes) / 2e-4, 1e-5)


def test_the_fit_finds_the_inclusion():
    np.testing.assert_allclose(poisson.main(SIDE), poisson.TRUE_INCLUSION, 1e-4)
