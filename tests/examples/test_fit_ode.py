"""The ODE example solves its equations, differentiates its solver, and finds the true rates."""

import numpy as np

from examples import fit_ode
from tracejit import grad, jit


def test_the_solver_agrees_with_scipy():
    np.testing.assert_allclose(
        np.asarray(fit_ode.solve(fit_ode.TRUE_RATES)), fit_ode.true_populations(), 1e-4
    )


def test_the_gradient_agrees_with_finite_differences():
    loss, point, counts = jit(fit_ode.loss), np.log(fit_ode.GUESS), fit_ode.true_populations()
    slopes = [float(loss(point + h, counts) - loss(point - h, counts)) / 2e-4 for h in 1e-4 * np.eye(4)]
    np.testing.assert_allclose(np.asarray(jit(grad(loss))(point, counts)), slopes, 1e-3)


def test_the_fit_finds_the_true_rates():
    np.testing.assert_allclose(fit_ode.main(), fit_ode.TRUE_RATES, 0.02)
