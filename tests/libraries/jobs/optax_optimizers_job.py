"""Fit a small model with every optimizer that Optax exports."""

import jax
import optax
from optax_training import RATE, START, train, with_the_rest
from reporting import report

adam, sgd, key = optax.adam(RATE), optax.sgd(RATE), jax.random.key(1)
search = ("value", "grad", "value_fn")
runs = {
    "adafactor": train(optax.adafactor(RATE, min_dim_size_to_factor=2)),
    "lbfgs": train(optax.lbfgs(), extras=search),
    "backtracking": train(optax.chain(sgd, optax.scale_by_backtracking_linesearch(5)), extras=search),
    "lookahead": train(
        optax.lookahead(adam, 3, 0.5),
        optax.LookaheadParams.init_synced(START),
        fast=lambda params: params.fast,
    ),
    "noisy_sgd": train(optax.noisy_sgd(RATE, key=key)),
    "polyak_sgd": train(optax.polyak_sgd(), extras=["value"]),
    "MultiSteps": train(optax.MultiSteps(adam, 2)),
    "apply_if_finite": train(optax.apply_if_finite(optax.flatten(adam), 2)),
    "partition": train(optax.partition({"a": adam, "s": sgd}, {"w": "a", "b": "s"})),
}
assert {"adam", "lion", "yogi"} < with_the_rest(optax, runs).keys()
# In its first steps RAdam subtracts two numbers near 2,000 to get one near 6.
report(runs, {"radam": 1e-3})
