"""Fit a curve, minimize and find roots with Optimistix, and differentiate the solutions."""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from reporting import report

jax.config.update("jax_enable_x64", True)
TIMES = np.linspace(0, 3, 20)
SAMPLES = 2 * np.exp(-0.7 * TIMES) + 0.05 * np.random.default_rng(0).normal(size=(3, 20))
TOLERANCE = {"rtol": 1e-9, "atol": 1e-9}


def fit(samples):
    def residuals(curve, samples):
        return curve["height"] * jnp.exp(-curve["rate"] * TIMES) - samples

    start = {"height": jnp.array(1.0), "rate": jnp.array(0.1)}
    return optx.least_squares(residuals, optx.LevenbergMarquardt(**TOLERANCE), start, samples).value


def valley(solver, floor):
    def height(y, floor):
        return jnp.sum(10 * (y[1:] - y[:-1] ** 2) ** 2 + (floor - y[:-1]) ** 2)

    return optx.minimise(height, solver, jnp.zeros(3), floor, max_steps=1000).value


def anomaly(eccentricity, solver, **keywords):
    """Kepler's equation."""
    solution = optx.root_find(lambda y, e: y - e * jnp.sin(y) - 1, solver, 1.0, eccentricity, **keywords)
    return solution.value, solution.stats["num_steps"]


def unrolled(scale):
    solver, adjoint = optx.FixedPointIteration(**TOLERANCE), optx.RecursiveCheckpointAdjoint()
    return optx.fixed_point(lambda y, a: a * jnp.cos(y), solver, 0.0, scale, adjoint=adjoint).value


orbits = jnp.array([0.1, 0.5, 0.9])
newton = jax.value_and_grad(lambda e: anomaly(e, optx.Newton(**TOLERANCE)), has_aux=True)
bisection = optx.Bisection(**TOLERANCE)
problems = {
    "fit": lambda: (jax.vmap(fit)(SAMPLES), jax.jacrev(fit)(SAMPLES[0])),
    "bfgs": lambda: jax.jvp(lambda floor: valley(optx.BFGS(**TOLERANCE), floor), (0.8,), (1.0,)),
    "lbfgs": lambda: valley(optx.LBFGS(**TOLERANCE), 0.8),
    "newton": lambda: jax.vmap(newton)(orbits),
    "bisection": lambda: anomaly(0.5, bisection, options={"lower": 0.0, "upper": 3.0}),
    "unrolled": lambda: jax.vmap(jax.value_and_grad(unrolled))(orbits),
}
report({name: jax.jit(f)() for name, f in problems.items()}, dict.fromkeys(problems, 1e-6))
