"""Train a stateful network in Haiku, through its own scan, vmap, remat and layer_stack."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from reporting import report

random = np.random.default_rng(0)
IMAGES, LABELS = random.normal(size=(8, 6, 6, 2)).astype(np.float32), random.integers(0, 3, 8)
traces = []


def block(x):
    normal = hk.LayerNorm(-1, True, True)(x)
    attend = hk.MultiHeadAttention(2, 2, w_init=hk.initializers.VarianceScaling(), with_bias=False)
    return x + hk.dropout(hk.next_rng_key(), 0.1, attend(normal, normal, normal))


@hk.transform_with_state
def network(x, train):
    x = hk.BatchNorm(True, True, 0.9)(hk.Conv2D(4, 3, with_bias=False)(x), train)
    x = hk.max_pool(jax.nn.relu(x), (2, 2, 1), (2, 2, 1), "VALID").mean(1)
    x = hk.layer_stack(2)(hk.remat(block))(x)
    core = hk.LSTM(4)
    x, _ = hk.dynamic_unroll(core, x, core.initial_state(len(x)), time_major=False)
    return hk.vmap(hk.nets.MLP([5, 3]), split_rng=False)(x[:, -1])


@hk.transform_with_state
def counted(xs):
    def add(total, x):
        hk.set_state("steps", hk.get_state("steps", (), jnp.int32, jnp.zeros) + 1)
        return total + x * jax.random.uniform(hk.next_rng_key()), total

    total, _ = add(0.0, xs[0])
    total, totals = hk.scan(add, total, xs)
    return hk.cond(total > 0, jnp.sin, jnp.cos, totals)


@jax.jit
def step(params, state, key):
    traces.append(None)

    def loss(params):
        logits, new = network.apply(params, state, key, IMAGES, True)
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean(), new

    (value, state), grads = jax.value_and_grad(loss, has_aux=True)(params)
    return jax.tree.map(lambda x, dx: x - 0.1 * dx, params, grads), state, value


keys, losses = hk.PRNGSequence(0), []
params, state = jax.jit(network.init, static_argnums=2)(next(keys), IMAGES, True)
for _ in range(3):
    params, state, value = step(params, state, next(keys))
    losses.append(value)
xs = jnp.arange(4.0)
report(
    {
        "training": {"losses": losses, "traces": len(traces), "params": params, "state": state},
        "evaluated": jax.jit(network.apply, static_argnums=4)(params, state, next(keys), IMAGES, False)[0],
        "counted": counted.apply(*counted.init(next(keys), xs), next(keys), xs),
        "table": hk.experimental.tabulate(lambda x: hk.nets.MLP([5, 3])(x))(IMAGES),
    }
)
