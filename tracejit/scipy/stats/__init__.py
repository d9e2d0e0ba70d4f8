"""Statistics, and probability distributions.

Each distribution is a module of functions, and a parameter out of range gives NaN.
"""

import inspect as _inspect
import sys as _sys

from tracejit.scipy.stats.continuous import (
    beta,
    cauchy,
    chi2,
    expon,
    gamma,
    gennorm,
    gumbel_l,
    gumbel_r,
    laplace,
    logistic,
    norm,
    pareto,
    t,
    truncnorm,
    uniform,
    vonmises,
    wrapcauchy,
)
from tracejit.scipy.stats.descriptive import mode, rankdata, sem
from tracejit.scipy.stats.discrete import bernoulli, betabinom, binom, geom, nbinom, poisson
from tracejit.scipy.stats.multivariate import dirichlet, multinomial, multivariate_normal
from tracejit.scipy.stats.multivariate.kde import gaussian_kde
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "bernoulli",
    "beta",
    "betabinom",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "gaussian_kde",
    "gennorm",
    "geom",
    "gumbel_l",
    "gumbel_r",
    "laplace",
    "logistic",
    "mode",
    "multinomial",
    "multivariate_normal",
    "nbinom",
    "norm",
    "pareto",
    "poisson",
    "rankdata",
    "sem",
    "t",
    "truncnorm",
    "uniform",
    "vonmises",
    "wrapcauchy",
]

for _name in __all__:
    if _inspect.ismodule(_distribution := globals()[_name]):
        _publish(vars(_distribution))
        _sys.modules[f"{__name__}.{_name}"] = _distribution  # for `from tracejit.scipy.stats.norm import pdf`
_publish(globals())
