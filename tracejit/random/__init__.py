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
from tracejit.random.counts import binomial, multinomial, poisson
from tracejit.random.derived import (
    double_sided_maxwell,
    maxwell,
    pareto,
    rayleigh,
    triangular,
    wald,
    weibull_min,
)
from tracejit.random.discrete import bernoulli, categorical, geometric, rademacher
from tracejit.random.gamma_family import (
    ball,
    beta,
    chisquare,
    dirichlet,
    f,
    gamma,
    generalized_normal,
    loggamma,
    t,
)
from tracejit.random.integers import bits, randint
from tracejit.random.keys import (
    PRNGKey,
    clone,
    fold_in,
    key,
    key_data,
    key_dtype,
    key_impl,
    split,
    wrap_key_data,
)
from tracejit.random.matrices import multivariate_normal, orthogonal
from tracejit.random.shuffles import choice, permutation
from tracejit.random.truncated import truncated_normal
from tracejit.scipy.samplers import samplers as _samplers
from tracejit.trace.boundary import publish as _publish

# fmt: off
__all__ = [
    "PRNGKey", "ball", "bernoulli", "beta", "binomial", "bits", "categorical", "cauchy", "chisquare",
    "choice", "clone", "dirichlet", "double_sided_maxwell", "exponential", "f", "fold_in", "gamma",
    "generalized_normal", "geometric", "gumbel", "key", "key_data", "key_dtype", "key_impl", "laplace",
    "loggamma", "logistic", "lognormal", "maxwell", "multinomial", "multivariate_normal", "normal",
    "orthogonal", "pareto", "permutation", "poisson", "rademacher", "randint", "rayleigh", "split", "t",
    "triangular", "truncated_normal", "uniform", "wald", "weibull_min", "wrap_key_data",
]
# fmt: on

_samplers.update(choice=choice, multivariate_normal=multivariate_normal, normal=normal, split=split)
_publish(globals(), is_pure=True)
