"""Random numbers as pure functions of a key, equal to JAX's for the same key.

Make a key with `key(seed)`, and `split` it rather than use it twice. With no dtype, samplers draw
as 32-bit JAX does, and integers are then widened to int64.
"""

from tracejit.random.continuous import (
    cauchy,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    normal,
    truncated_normal,
    uniform,
)
from tracejit.random.discrete import bernoulli, bits, categorical, geometric, rademacher, randint
from tracejit.random.keys import PRNGKey, fold_in, key, key_data, split, wrap_key_data

# fmt: off
__all__ = [
    "PRNGKey", "bernoulli", "bits", "categorical", "cauchy", "exponential", "fold_in", "geometric", "gumbel",
    "key", "key_data", "laplace", "logistic", "lognormal", "normal", "rademacher", "randint", "split",
    "truncated_normal", "uniform", "wrap_key_data",
]
# fmt: on
