"""Sample a logistic regression with BlackJAX, in 64 bits and briefly, so that the draws can be compared."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from reporting import report

jax.config.update("jax_enable_x64", True)
generator = np.random.default_rng(0)
X = generator.normal(size=(40, 3))
Y = X @ [1.0, -2.0, 0.5] + generator.logistic(size=40) > 0
START, key = jnp.zeros(3), jax.random.key(0)


def log_prior(weights):
    return jax.scipy.stats.norm.logpdf(weights, 0, 2).sum()


def log_likelihood(weights, data=(X, Y)):
    return jax.nn.log_sigmoid(jnp.where(data[1], 1, -1) * (data[0] @ weights)).sum()


def log_density(weights):
    return log_prior(weights) + log_likelihood(weights)


def chain(step, state, length=10):
    def advance(state, key):
        state, _ = step(key, state)
        return state, state

    return jax.lax.scan(advance, state, jax.random.split(key, length))[1]


def nuts():
    (state, tuned), _ = blackjax.window_adaptation(blackjax.nuts, log_density).run(key, START, num_steps=25)
    draws = chain(blackjax.nuts(log_density, **tuned).step, state).position
    return tuned, draws


def mclmc():
    sampler = blackjax.mclmc(log_density, L=2.0, step_size=0.3)
    return chain(sampler.step, sampler.init(START, key)).position


def smc():
    parameters = blackjax.smc.extend_params({"step_size": 0.05})
    kernel, resample = blackjax.mala.build_kernel(), blackjax.smc.resampling.systematic
    sampler = blackjax.adaptive_tempered_smc(
        log_prior, log_likelihood, kernel, blackjax.mala.init, parameters, resample, 0.5, num_mcmc_steps=3
    )
    return chain(sampler.step, sampler.init(2 * jax.random.normal(key, (30, 3))), 3)


def sgld():
    sampler = blackjax.sgld(blackjax.sgmcmc.gradients.grad_estimator(log_prior, log_likelihood, len(X)))

    def step(key, weights):
        rows = jax.random.choice(key, len(X), (8,), replace=False)
        return sampler.step(key, weights, (jnp.asarray(X)[rows], jnp.asarray(Y)[rows]), 0.01), None

    return chain(step, START)


results = {f.__name__: jax.jit(f)() for f in (nuts, mclmc, smc, sgld)}
assert len(np.unique(results["nuts"][1][:, 0])) > 5
report(results)
