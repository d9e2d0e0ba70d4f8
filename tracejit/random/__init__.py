"""Random numbers as pure functions of a key, equal to JAX's wherever those have the right distribution.

Make a key with `key(seed)`, and `split` it rather than use it twice. With no dtype, samplers draw
as 32-bit JAX does, and integers are then widened to int64. Half-precision samples, but for `uniform`'s,
are float32 ones, rounded.
"""

from tracejit.random.continuous import (
    cauchy,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    normal,
    uniform,
)
from tracejit.random.counts import binomial, poisson
from tracejit.random.discrete import bernoulli, categorical, geometric, rademacher
from tracejit.random.gamma_family import beta, chisquare, dirichlet, gamma, loggamma, t
from tracejit.random.integers import bits, randint
from tracejit.random.keys import PRNGKey, fold_in, key, key_data, split, wrap_key_data
from tracejit.random.matrices import multivariate_normal, orthogonal
from tracejit.random.shuffles import choice, permutation
from tracejit.random.truncated import truncated_normal
from tracejit.trace.boundary import publish as _publish

# fmt: off
__all__ = [
    "PRNGKey", "bernoulli", "beta", "binomial", "bits", "categorical", "cauchy", "chisquare", "choice",
    "dirichlet", "exponential", "fold_in", "gamma", "geometric", "gumbel", "key", "key_data", "laplace",
    "loggamma", "logistic", "lognormal", "multivariate_normal", "normal", "orthogonal", "permutation",
    "poisson", "rademacher", "randint", "split", "t", "truncated_normal", "uniform", "wrap_key_data",
]
# fmt: on

_publish(globals())
