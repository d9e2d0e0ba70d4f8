"""Fit a small model with every optimizer in `optax.contrib`."""

import jax
import jax.numpy as jnp
import optax
from optax import contrib
from optax_training import RATE, START, STEPS, X, Y, slope, train, with_the_rest
from reporting import report


def per_example(params):
    return jax.vmap(slope, (None, 0, 0))(params, X, Y)


def conjugate_gradient(params):
    return jax.tree.map(jnp.conj, slope(params))


adam, sgd, key = optax.adam(RATE), optax.sgd(RATE), jax.random.key(1)
runs = {
    "differentially_private_aggregate": train(
        optax.chain(contrib.differentially_private_aggregate(1.0, 0.1, key), sgd), gradient=per_example
    ),
    "dpsgd": train(contrib.dpsgd(RATE, 1.0, 0.1, 0), gradient=per_example),
    "galore": train(contrib.galore(RATE, rank=2, update_proj_gap=STEPS)),
    "mechanize": train(contrib.mechanize(optax.adam(1.0), s_init=0.01)),
    "momo": train(contrib.momo(), extras=["value"]),
    "momo_adam": train(contrib.momo_adam(), extras=["value"]),
    "reduce_on_plateau": train(
        optax.chain(adam, contrib.reduce_on_plateau(patience=2, rtol=0.5)), extras=["value"]
    ),
    "sam": train(contrib.sam(sgd, optax.chain(contrib.normalize(), optax.sgd(0.01)))),
    "schedule_free": train(contrib.schedule_free(sgd, RATE)),
    "sophia": train(contrib.sophia(RATE), extras=["obj_fn"]),
    "split_real_and_imaginary": train(
        contrib.split_real_and_imaginary(adam),
        jax.tree.map(lambda x: x * (1 + 0.5j), START),
        conjugate_gradient,
    ),
}
assert {"cocob", "muon", "prodigy"} < with_the_rest(contrib, runs).keys()
report(runs)
