"""Train a stateful model with Equinox: filtered transforms, runtime errors, loops and serialisation."""

import io

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from reporting import report

RNG = np.random.default_rng(0)
X = RNG.normal(size=(16, 2, 6)).astype(np.float32)
LABELS = jnp.asarray(RNG.integers(0, 3, 16))
results = {}


class Classifier(eqx.Module):
    conv: eqx.nn.Conv1d
    norm: eqx.nn.BatchNorm
    cell: eqx.nn.GRUCell
    dropout: eqx.nn.Dropout
    head: eqx.nn.MLP

    def __init__(self, key):
        keys = jr.split(key, 3)
        self.conv = eqx.nn.Conv1d(2, 4, 3, padding="SAME", use_bias=False, key=keys[0])
        self.norm = eqx.nn.BatchNorm(4, "batch", mode="batch")
        self.cell = eqx.nn.GRUCell(4, 4, key=keys[1])
        self.dropout = eqx.nn.Dropout(0.2)
        self.head = eqx.nn.MLP(4, 4, 4, 1, activation=jax.nn.gelu, key=keys[2])

    def __call__(self, x, state, key):
        x, state = self.norm(self.conv(x), state)
        hidden, _ = jax.lax.scan(lambda h, row: (self.cell(row, h), None), jnp.zeros(4), x.T)
        return self.head(self.dropout(hidden, key=key)), state


@eqx.filter_jit
def predict(model, state, key):
    mapped = eqx.filter_vmap(model, in_axes=(0, None, 0), out_axes=(0, None), axis_name="batch")
    return mapped(X, state, jr.split(key, len(X)))


@eqx.filter_jit
def step(model, state, key):
    @eqx.filter_value_and_grad(has_aux=True)
    def loss(model):
        logits, updated = predict(model, state, key)
        return -jax.nn.log_softmax(logits)[jnp.arange(len(X)), LABELS].mean(), updated

    (value, state), grads = loss(model)
    return eqx.apply_updates(model, jax.tree.map(lambda g: -0.3 * g, grads)), state, value


model, state = eqx.nn.make_with_state(Classifier)(jr.key(0))
results["losses"] = []
for key in jr.split(jr.key(1), 10):
    model, state, value = step(model, state, key)
    results["losses"].append(value)
results["trained"], results["state"] = eqx.filter(model, eqx.is_array), jax.tree.leaves(state)

file = io.BytesIO()
eqx.tree_serialise_leaves(file, (model, state))
file.seek(0)
skeleton = eqx.filter_eval_shape(eqx.nn.make_with_state(Classifier), jr.key(2))
loaded, loaded_state = eqx.tree_deserialise_leaves(file, skeleton)
results["file size"] = len(file.getvalue())
results["inference"] = predict(eqx.nn.inference_mode(loaded), loaded_state, jr.key(3))[0]

ensemble = eqx.filter_vmap(lambda key: eqx.nn.MLP(4, 4, 4, 1, jnp.tanh, key=key))(jr.split(jr.key(4), 3))


def settle(field, y):
    """Take steps until a time that depends on the start, and keep each state in a buffer."""

    def advance(carry):
        n, y, path = carry
        y = y + 0.1 * field(y)
        return n + 1, y, path.at[n].set(y)

    end, start = 4 + 5 * jnp.abs(y[0]), (0, y, jnp.zeros((20, 4)))
    count, y, path = eqxi.while_loop(
        lambda carry: carry[0] < end,
        advance,
        start,
        max_steps=20,
        buffers=lambda c: c[2],
        kind="checkpointed",
        checkpoints=3,
    )
    return jnp.sum(y**2) + jnp.sum(jnp.sin(path)), count


gradient = eqx.filter_vmap(eqx.filter_value_and_grad(settle, has_aux=True))
results["checkpointed"] = eqx.filter_jit(gradient)(ensemble, X[:3, 0, :4])

results["jvp"] = eqx.filter_jvp(lambda x, y, f: (f(x) * y, y + 1), (X[0], X[1], jnp.sin), (X[2], None, None))
hessian = eqx.filter_hessian(lambda h: eqx.filter_checkpoint(model.head)(h).sum())
results["hessian"] = eqx.filter_jit(hessian)(X[0, 0, :4])


@eqx.filter_jit
@eqx.filter_vmap
def checked_sqrt(x):
    return jnp.sqrt(eqx.error_if(x, x < 0, "a negative variance"))


results["error_if"] = [checked_sqrt(X[0, 0] ** 2)]
try:
    checked_sqrt(X[0, 0])
except eqx.EquinoxRuntimeError as error:
    results["error_if"].append("a negative variance" in str(error))
report(results)
