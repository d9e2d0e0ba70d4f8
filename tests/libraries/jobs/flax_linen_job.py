"""Train a convolutional network and a scanned transformer in Flax's linen, and run its lifted transforms."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import serialization
from flax.training import train_state
from reporting import report

random = np.random.default_rng(0)
IMAGES = random.normal(size=(8, 6, 6, 2)).astype(np.float32)
TOKENS, LABELS = random.integers(0, 7, (8, 5)), random.integers(0, 3, 8)
KEY = jax.random.key(0)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Conv(4, (3, 3), use_bias=False)(x))
        x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return nn.Dense(3)(nn.Dropout(0.2, deterministic=not train)(x.reshape(len(x), -1)))


class Block(nn.Module):
    train: bool

    @nn.compact
    def __call__(self, x, mask):
        attend = nn.MultiHeadAttention(2, dropout_rate=0.1, deterministic=not self.train, use_bias=False)
        x = x + attend(nn.LayerNorm()(x), mask=mask)
        return x + nn.gelu(nn.jit(nn.Dense)(4)(x)), None


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        blocks = nn.scan(
            nn.remat(Block, policy=jax.checkpoint_policies.dots_with_no_batch_dims_saveable),
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            in_axes=nn.broadcast,
            length=2,
        )
        x, _ = blocks(train)(nn.Embed(7, 4)(tokens), nn.make_causal_mask(tokens))
        return nn.Dense(3)(nn.RNN(nn.GRUCell(4))(x)[:, -1])


class State(train_state.TrainState):
    statistics: dict


def fit(model, x):
    traces = []

    @jax.jit
    def step(state):
        traces.append(None)

        def loss(params):
            logits, updates = state.apply_fn(
                {"params": params, "batch_stats": state.statistics},
                x,
                train=True,
                rngs={"dropout": jax.random.fold_in(KEY, state.step)},
                mutable=["batch_stats"],
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean(), updates

        (value, updates), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        return state.apply_gradients(grads=grads, statistics=updates["batch_stats"]), value

    variables = jax.jit(model.init, static_argnames="train")(KEY, x, train=False)
    state = start = State.create(
        apply_fn=model.apply,
        params=variables["params"],
        tx=optax.sgd(0.1, momentum=0.9),
        statistics=variables.get("batch_stats", {}),
    )
    losses = []
    for _ in range(3):
        state, value = step(state)
        losses.append(value)
    restored = serialization.from_bytes(start, serialization.to_bytes(state))
    return {"losses": losses, "traces": len(traces), "state": restored}


ensemble = nn.vmap(nn.Dense, variable_axes={"params": 0}, split_rngs={"params": True}, in_axes=1)(2)
members = ensemble.lazy_init(KEY, jax.ShapeDtypeStruct(IMAGES.shape, jnp.float32))
report(
    {
        "convolutional": fit(Convolutional(), IMAGES),
        "transformer": fit(Transformer(), TOKENS),
        "ensemble": (members, ensemble.apply(members, IMAGES)),
        "table": ensemble.tabulate(KEY, IMAGES, console_kwargs={"width": 120}),
    }
)
