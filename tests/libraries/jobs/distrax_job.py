"""Fit a normalizing flow with Distrax, invert functions through their jaxprs, and mix it with TFP."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from reporting import report
from tensorflow_probability.substrates import jax as tfp

generator = np.random.default_rng(0)
DATA = generator.normal([1.0, -1.0], [0.5, 1.5], (32, 2)).astype(np.float32)
POINTS, key = jnp.array([0.2, 0.5, 0.9]), jax.random.key(0)


def flow(weights):
    def coupling(mask, matrix):
        spline = lambda parameters: distrax.RationalQuadraticSpline(parameters, -5.0, 5.0)
        return distrax.MaskedCoupling(mask, lambda x: jnp.tanh(x @ matrix).reshape(*x.shape, 13), spline)

    layers = [coupling(jnp.arange(2) == n, matrix) for n, matrix in enumerate(weights)]
    return distrax.Transformed(
        distrax.MultivariateNormalDiag(jnp.zeros(2)), distrax.Inverse(distrax.Chain(layers))
    )


@jax.jit
def fit(weights):
    def step(weights, _):
        loss, slopes = jax.value_and_grad(lambda w: -flow(w).log_prob(DATA).mean())(weights)
        return weights - 0.1 * slopes, loss

    weights, losses = jax.lax.scan(step, weights, length=8)
    return losses, flow(weights).sample_and_log_prob(seed=key, sample_shape=3)


def inverted(function):
    bijector = distrax.Lambda(function)
    return bijector.is_constant_jacobian, jax.jit(bijector.inverse_and_log_det)(function(POINTS))


@jax.jit
def distributions(x):
    mixture = distrax.MixtureSameFamily(distrax.Categorical(logits=x), distrax.Laplace(x, 1.0))
    mixed = [
        distrax.Gamma(x, 2.0),
        distrax.OneHotCategorical(logits=x),
        mixture,
        distrax.Transformed(tfp.distributions.Normal(x, 2.0), tfp.bijectors.Softplus()),
        tfp.distributions.TransformedDistribution(
            distrax.to_tfp(distrax.Normal(x, 1.0)), distrax.to_tfp(distrax.Tanh())
        ),
    ]
    draws = [d.sample(seed=key, sample_shape=(2,)) for d in mixed]
    divergence = distrax.Normal(x, 1.0).kl_divergence(tfp.distributions.Normal(0.0, x))
    return draws, [d.log_prob(draw) for d, draw in zip(mixed, draws)], divergence


chain = distrax.HMM(
    distrax.Categorical(logits=POINTS),
    distrax.Categorical(logits=2 * jnp.eye(3)),
    distrax.Normal(jnp.arange(3.0) - 1, 0.7),
)
functions = [lambda x: 3 * x - 1, lambda x: jnp.sinh(x) ** 3, jax.jit(lambda x: 2 / jnp.exp(x)), jnp.square]
report(
    {
        "flow": fit(0.1 * jax.random.normal(key, (2, 2, 26))),
        "inverses": list(map(inverted, functions)),
        "distributions": distributions(POINTS),
        "hmm": jax.jit(lambda x: (chain.forward_backward(x), chain.viterbi(x)))(DATA[:8, 1]),
    }
)
