"""Training in Equinox and Flax, with Optax, goes on from a checkpoint with the same bits."""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx
from flax.training.train_state import TrainState

from tests.probes import raises
from tracejit.export import load_tree, save_tree

path, x = sys.argv[1], jnp.linspace(0, 1, 3)
optimizer = optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(0.1, 0.01, 9))


def assert_resumes(step, state, like):
    state = step(state)
    save_tree(path, state)
    resumed, expected = step(load_tree(path, like)), step(state)
    assert jax.tree.structure(resumed) == jax.tree.structure(expected)
    for got, leaf in zip(jax.tree.leaves(resumed), jax.tree.leaves(expected)):
        if isinstance(leaf, jax.Array):
            assert got.dtype == leaf.dtype and np.asarray(got).tobytes() == np.asarray(leaf).tobytes()
        else:
            assert got == leaf
    assert jax.tree.leaves(load_tree(path))


def equinox_start(seed, width=4):
    model = eqx.nn.MLP(3, 2, width, 1, key=jax.random.key(seed))
    normalization = eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "batch", mode="batch")
    return model, optimizer.init(eqx.filter(model, eqx.is_array)), normalization, eqx.nn.Dropout(seed / 4)


@eqx.filter_jit
def equinox_step(state):
    model, moments, *rest = state
    gradients = eqx.filter_grad(lambda model: jnp.sum(model(x) ** 2))(model)
    updates, moments = optimizer.update(gradients, moments, eqx.filter(model, eqx.is_array))
    return eqx.apply_updates(model, updates), moments, *rest


assert_resumes(equinox_step, equinox_start(1), eqx.filter_eval_shape(equinox_start, 2))
with raises(ValueError, "tree[0] is", "with width_size=4"):
    load_tree(path, eqx.filter_eval_shape(equinox_start, 2, 5))

dense = linen.Dense(2)


def linen_start():
    return TrainState.create(apply_fn=dense.apply, params=dense.init(jax.random.key(0), x), tx=optimizer)


@jax.jit
def linen_step(state):
    return state.apply_gradients(grads=jax.grad(lambda p: jnp.sum(dense.apply(p, x) ** 2))(state.params))


assert_resumes(linen_step, linen_start(), jax.eval_shape(linen_start))


def nnx_start():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(3, 8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    return model, nnx.Optimizer(model, optimizer, wrt=nnx.Param)


graph, abstract = nnx.split(nnx.eval_shape(nnx_start))


@jax.jit
def nnx_step(state):
    model, trainer = nnx.merge(graph, state)
    trainer.update(model, nnx.grad(lambda model: jnp.sum(model(x) ** 2))(model))
    return nnx.state((model, trainer))


assert_resumes(nnx_step, nnx.state(nnx_start()), abstract)
save_tree(path, model := nnx_start()[0])
assert (load_tree(path, nnx.eval_shape(nnx_start)[0])(x) == model(x)).all()
print("passed")
