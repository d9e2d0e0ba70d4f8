import jax
import numpy as np
from jax.example_libraries import optimizers, stax
from reporting import report

random = np.random.default_rng(0)
PARAMS = {"b": np.float32(0.5), "w": random.normal(size=(2, 3)).astype(np.float32)}
RULES = {
    "sgd": [optimizers.exponential_decay(0.1, 2, 0.5)],
    "momentum": [optimizers.inverse_time_decay(0.1, 2, 0.5, staircase=True), 0.8],
    "nesterov": [optimizers.polynomial_decay(0.1, 1.5, 0.01, 2.0), 0.8],
    "adagrad": [optimizers.piecewise_constant([0, 1], [0.3, 0.2, 0.1])],
    "rmsprop": [optimizers.constant(0.1)],
    **{name: [0.1] for name in ("rmsprop_momentum", "adam", "adamax", "sm3")},
}


def descend(params, name):
    init, update, get = getattr(optimizers, name)(*RULES[name])
    state = init(params)
    for i in range(3):
        gradients = optimizers.clip_grads(jax.tree.map(lambda x: x * x - 1, get(state)), 1.5)
        state = update(i, gradients, state)
    return state, get(optimizers.pack_optimizer_state(optimizers.unpack_optimizer_state(state)))


for name, result in zip(RULES, jax.jit(lambda params: [descend(params, x) for x in RULES])(PARAMS)):
    report(name, result)

init, apply = stax.serial(
    stax.Conv(2, (2, 2), padding="SAME"),
    stax.BatchNorm(),
    stax.FanOut(3),
    stax.parallel(*(pool((2, 2), (2, 2), "SAME") for pool in (stax.MaxPool, stax.AvgPool, stax.SumPool))),
    stax.FanInConcat(),
    stax.Gelu,
    stax.ConvTranspose(1, (2, 2), (2, 2)),
    stax.Flatten,
    stax.Dropout(0.7),
    stax.FanOut(2),
    stax.parallel(stax.Elu, stax.Identity),
    stax.FanInSum,
    stax.Dense(3),
    stax.LogSoftmax,
)


@jax.jit
def network(x):
    shape, params = init(jax.random.key(0), x.shape)
    assert shape == (2, 3)
    return params, apply(params, x, rng=jax.random.key(1))


report("stax", network(random.normal(size=(2, 5, 5, 1))))
