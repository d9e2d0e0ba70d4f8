"""Fitting a small model with any of Optax's optimizers."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
from reporting import dtype_name

STEPS, RATE = 8, 0.05
generator = np.random.default_rng(0)
X, Y, W = (generator.normal(size=shape).astype(np.float32) for shape in [(16, 6), (16, 4), (6, 4)])
START = {"w": jnp.asarray(W / 4), "b": jnp.full(4, 0.1, jnp.float32)}


def loss(params, x=X, y=Y):
    return jnp.mean(jnp.abs(jnp.tanh(x @ params["w"] + params["b"]) - y) ** 2)


slope = jax.grad(loss)


def train(optimizer, start=START, gradient=slope, fast=lambda params: params, extras=()):
    def step(carry, _):
        params, state = carry
        value, grads = loss(fast(params)), gradient(fast(params))
        given = {"value": value, "grad": grads, "value_fn": loss, "obj_fn": loss}
        updates, state = optimizer.update(grads, state, params, **{name: given[name] for name in extras})
        return (optax.apply_updates(params, updates), state), value

    run = jax.jit(lambda params: jax.lax.scan(step, (params, optimizer.init(params)), length=STEPS))
    (params, state), losses = run(start)
    return {"params": params, "losses": losses, "dtypes": [dtype_name(x) for x in jax.tree.leaves(state)]}


def with_the_rest(module, runs):
    """Add a run for each other function of the module that makes an optimizer from a learning rate."""
    for name, make in sorted(vars(module).items()):
        is_other = inspect.isfunction(make) and not name.startswith(("_", "scale_")) and name not in runs
        if is_other and "learning_rate" in inspect.signature(make).parameters:
            runs[name] = train(make(learning_rate=RATE))
    return runs
