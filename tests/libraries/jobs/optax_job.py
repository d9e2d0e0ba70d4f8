"""Train a small network with Optax in several ways, and evaluate its losses."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from reporting import report

STEPS = 12
generator = np.random.default_rng(0)
X = generator.normal(size=(32, 5))  # float64, as NumPy data usually is
LABELS = (X @ generator.normal(size=(5, 3))).argmax(axis=1)


def initial():
    keys = jax.random.split(jax.random.key(0))
    return [
        {"w": jax.random.uniform(key, shape, minval=-0.5, maxval=0.5), "b": jnp.zeros(shape[1])}
        for key, shape in zip(keys, [(5, 8), (8, 3)])
    ]


def predict(params):
    first, last = params
    return jnp.tanh(X @ first["w"] + first["b"]) @ last["w"] + last["b"]


def loss(params):
    return optax.softmax_cross_entropy_with_integer_labels(predict(params), LABELS).mean()


def train(optimizer, compile=jax.jit):
    @compile
    def step(params, state):
        value, grads = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    return run(step, optimizer)


def train_with_lbfgs():
    optimizer = optax.lbfgs()

    @jax.jit
    def step(params, state):
        value, grads = optax.value_and_grad_from_state(loss)(params, state=state)
        updates, state = optimizer.update(grads, state, params, value=value, grad=grads, value_fn=loss)
        return optax.apply_updates(params, updates), state, value

    return run(step, optimizer)


def run(step, optimizer):
    params, values = initial(), []
    state = jax.jit(optimizer.init)(params)
    for _ in range(STEPS):
        params, state, value = step(params, state)
        values.append(float(value))
    assert values[-1] < 0.9 * values[0]
    return {
        "losses": np.array(values),
        "dtypes": [str(x.dtype) for x in jax.tree.leaves((value, params, state))],
    }


def losses(logits):
    hot = jax.nn.one_hot(LABELS, 3)
    signs, scores = 2 * hot - 1, jax.nn.log_softmax(logits)
    return [
        optax.l2_loss(logits, hot),
        optax.huber_loss(logits, hot, delta=0.5),
        optax.log_cosh(logits, hot),
        optax.hinge_loss(logits, signs),
        optax.cosine_distance(logits, hot),
        optax.kl_divergence(scores, optax.smooth_labels(hot, 0.1)),
        optax.sigmoid_binary_cross_entropy(logits, hot),
        optax.sigmoid_focal_loss(logits, hot),
        optax.softmax_cross_entropy(logits, hot),
        optax.losses.safe_softmax_cross_entropy(logits, hot),
        optax.losses.poly_loss_cross_entropy(logits, hot),
        optax.losses.multiclass_hinge_loss(logits, LABELS),
        optax.losses.ntxent(logits, LABELS),
        optax.ctc_loss(
            logits.reshape(4, 8, 3), jnp.zeros((4, 8)), jnp.array([[1, 2]] * 4), jnp.zeros((4, 2))
        ),
    ]


def totals(logits):
    return jnp.stack([x.sum() for x in losses(logits)])


warmup = optax.warmup_cosine_decay_schedule(0.0, 0.1, 3, STEPS)
stairs = optax.piecewise_constant_schedule(0.3, {4: 0.5, 8: 0.5})
joined = optax.join_schedules(
    [optax.linear_schedule(0.01, 0.1, 4), optax.exponential_decay(0.1, 2, 0.8)], [4]
)
runs = {
    "sgd": train(optax.sgd(0.2, momentum=0.9, nesterov=True)),
    "adam": train(optax.adam(0.05)),
    "adam, eagerly": train(optax.adam(0.05), compile=lambda f: f),
    "adamw": train(optax.adamw(warmup, weight_decay=0.1)),
    "clipped by norm": train(optax.chain(optax.clip_by_global_norm(0.3), optax.sgd(stairs))),
    "clipped": train(optax.chain(optax.clip(0.05), optax.adaptive_grad_clip(0.5), optax.adam(joined))),
    "injected": train(optax.inject_hyperparams(optax.rmsprop)(learning_rate=warmup)),
    "lbfgs": train_with_lbfgs(),
}
logits = jax.jit(predict)(initial())
values, slopes = jax.jit(lambda x: (totals(x), jax.grad(lambda x: totals(x).sum())(x)))(logits)
report({**runs, "losses": list(values), "slopes": slopes}, {"losses": 1e-5})
