"""Solve a predator-prey model adaptively with Diffrax, and differentiate it under `vmap`."""

import diffrax
import jax
import jax.numpy as jnp
from reporting import report

jax.config.update("jax_enable_x64", True)
RATES = jnp.array([[1.1, 0.4, 0.4, 0.1], [0.7, 0.5, 0.9, 0.3]])


def populations(rates):
    def field(t, y, rates):
        return jnp.stack([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[3] * y[0] - rates[2])])

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=0,
        t1=8,
        dt0=0.01,
        y0=jnp.array([5.0, 2.0]),
        args=rates,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, 8, 5)),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
    )
    return solution.ys.var(), (solution.ys, solution.stats["num_steps"])


report({"populations": jax.jit(jax.vmap(jax.grad(populations, has_aux=True)))(RATES)}, {"populations": 1e-6})
