"""Sample and fit models with NumPyro, in 64 bits and briefly, so that the draws can be compared."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.inspect import get_dependencies
from numpyro.infer.reparam import LocScaleReparam
from reporting import report

numpyro.enable_x64()
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
SERIES = np.cumsum(np.random.default_rng(0).normal(size=12))
key = jax.random.key(0)


@numpyro.handlers.reparam(config={"effect": LocScaleReparam(0)})
def schools(observed=None):
    mean, spread = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("spread", dist.HalfCauchy(5))
    with numpyro.plate("schools", len(ERRORS)):
        effect = numpyro.sample("effect", dist.Normal(mean, spread))
        numpyro.sample("observed", dist.Normal(effect, ERRORS), obs=observed)


def autoregression():
    memory, noise = numpyro.sample("memory", dist.Beta(2, 2)), numpyro.sample("noise", dist.Gamma(2, 2))

    def step(previous, value):
        return numpyro.sample("value", dist.StudentT(4, memory * previous, noise), obs=value), None

    scan(step, 0.0, SERIES)


def densities(concentration):
    distributions = [
        dist.Weibull(2.0, concentration),
        dist.LowRankMultivariateNormal(-concentration, jnp.ones((3, 1)), concentration),
    ]
    draws = [x.sample(key, (2,)) for x in distributions]
    return sum(x.log_prob(draw).sum() for x, draw in zip(distributions, draws)), draws


@jax.jit
def nuts():
    mcmc = MCMC(NUTS(schools), num_warmup=15, num_samples=10, progress_bar=False)
    mcmc.run(key, EFFECTS, extra_fields=["num_steps"])
    return mcmc.get_samples(), mcmc.get_extra_fields(), Predictive(schools, mcmc.get_samples())(key)


@jax.jit
def fit():
    def guide():
        noise = numpyro.param("scale", 1.0, constraint=dist.constraints.positive)
        numpyro.sample("memory", dist.Kumaraswamy(2.0, numpyro.param("shape", 3.0)))
        numpyro.sample("noise", dist.LogNormal(0.0, 0.1 * noise))

    result = SVI(autoregression, guide, numpyro.optim.Adam(0.05), Trace_ELBO()).run(
        key, 30, progress_bar=False
    )
    return result.params, result.losses


chain = nuts()
assert len(np.unique(chain[0]["mean"])) > 5
parents = get_dependencies(schools, (EFFECTS,))["prior_dependencies"]["observed"]
slopes = jax.jit(jax.value_and_grad(densities, has_aux=True))(jnp.array([0.7, 2.0, 3.5]))
report({"nuts": chain, "svi": fit(), "parents": list(parents), "densities": slopes})
