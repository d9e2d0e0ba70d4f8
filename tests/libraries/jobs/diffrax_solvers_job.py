"""Solve Robertson's stiff reactions and a stochastic equation with Diffrax, each for a batch."""

import diffrax
import jax
import jax.numpy as jnp
from reporting import report

jax.config.update("jax_enable_x64", True)


def field(t, y, rate):
    slow, middle, fast = rate * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return jnp.stack([middle - slow, slow - middle - fast, fast])


def concentrations(rate):
    controller = diffrax.PIDController(rtol=1e-6, atol=1e-8)
    term, start = diffrax.ODETerm(field), jnp.array([1.0, 0.0, 0.0])
    solution = diffrax.diffeqsolve(
        term, diffrax.Kvaerno3(), 0, 10, 0.01, start, rate, stepsize_controller=controller
    )
    return solution.ys, solution.stats


def reverting(key):
    path = diffrax.VirtualBrownianTree(0, 1, 1e-3, (), key)
    terms = diffrax.MultiTerm(
        diffrax.ODETerm(lambda t, y, args: -y), diffrax.ControlTerm(lambda t, y, args: 0.3 * y, path)
    )
    return diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, 0.05, 1.0).ys


results = {
    "stiff": jax.jit(jax.vmap(concentrations))(jnp.array([0.04, 0.1])),
    "stochastic": jax.jit(jax.vmap(reverting))(jax.random.split(jax.random.key(0), 4)),
}
report(results, dict.fromkeys(results, 1e-6))
