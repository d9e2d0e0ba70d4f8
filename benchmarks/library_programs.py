"""Ordinary programs on JAX's libraries. Each returns a jitted function and its arguments.

This file knows nothing of tracejit: `benchmarks/libraries.py` runs it on JAX, and under `python -m tracejit`.
"""

import jax
import jax.numpy as jnp
import numpy as np

PROGRAMS = {}


def program(tolerance, x64=True):
    def register(build):
        PROGRAMS[build.__name__] = build, tolerance, x64
        return build

    return register


def predator_prey():
    """Lotka-Volterra over about 30 cycles, with Tsit5 and an adaptive step, saved at 200 times."""
    import diffrax

    def field(t, y, rates):
        prey, predators = y
        return jnp.stack(
            [
                rates[0] * prey - rates[1] * prey * predators,
                rates[3] * prey * predators - rates[2] * predators,
            ]
        )

    def solve(rates, y0):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            0.0,
            100.0,
            0.1,
            y0,
            rates,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 100, 200)),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys

    return solve, jnp.array([1.5, 1.0, 3.0, 1.0]), jnp.array([1.0, 1.0])


@program(1e-6)
def diffrax_solve():
    solve, rates, y0 = predator_prey()
    return jax.jit(solve), rates, y0


@program(1e-6)
def diffrax_grad():
    solve, rates, y0 = predator_prey()
    return jax.jit(jax.grad(lambda rates, y0: jnp.mean(solve(rates, y0) ** 2))), rates, y0


@program(1e-6)
def diffrax_vmap():
    solve, rates, y0 = predator_prey()
    return jax.jit(jax.vmap(solve, (None, 0))), rates, y0 + jnp.linspace(0, 1, 64)[:, None]


@program(1e-6)
def diffrax_stiff():
    """Robertson's kinetics, with the implicit Kvaerno5."""
    import diffrax

    def field(t, y, k):
        decay, recombination, conversion = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([conversion - decay, decay - recombination - conversion, recombination])

    def solve(k, y0):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Kvaerno5(),
            0.0,
            1e4,
            2e-4,
            y0,
            k,
            saveat=diffrax.SaveAt(ts=jnp.logspace(-3, 3.9, 50)),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys

    return jax.jit(solve), jnp.array([0.04, 3e7, 1e4]), jnp.array([1.0, 0.0, 0.0])


@program(1e-5)
def blackjax_nuts():
    """1,000 draws from a logistic regression with 200 observations and 10 features."""
    import blackjax

    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 10))
    labels = rng.random(200) < 1 / (1 + np.exp(-features @ rng.normal(size=10)))

    def sample(key, x, y):
        def log_density(w):
            logits = x @ w
            return jnp.sum(y * logits - jnp.logaddexp(0.0, logits)) - 0.5 * jnp.sum(w**2)

        nuts = blackjax.nuts(log_density, step_size=0.05, inverse_mass_matrix=jnp.ones(10))

        def step(state, key):
            state, _ = nuts.step(key, state)
            return state, state.position

        return jax.lax.scan(step, nuts.init(jnp.zeros(10)), jax.random.split(key, 1000))[1]

    return jax.jit(sample), jax.random.key(0), jnp.asarray(features), jnp.asarray(labels, float)


@program(1e-5)
def numpyro_nuts():
    """1,000 draws from the eight schools model, with NumPyro's NUTS kernel at a fixed step size."""
    import numpyro
    import numpyro.distributions as dist

    def model(sigma, y):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        tau = numpyro.sample("tau", dist.HalfCauchy(5))
        with numpyro.plate("schools", 8):
            z = numpyro.sample("z", dist.Normal(0, 1))
            numpyro.sample("y", dist.Normal(mu + tau * z, sigma), obs=y)

    data = jnp.array([15.0, 10, 16, 11, 9, 11, 10, 18]), jnp.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    kernel = numpyro.infer.NUTS(model, step_size=0.2, adapt_step_size=False, adapt_mass_matrix=False)

    def sample(state, sigma, y):
        def step(state, _):
            state = kernel.sample(state, (sigma, y), {})
            return state, state.z

        return jax.lax.scan(step, state, length=1000)[1]

    return jax.jit(sample), kernel.init(jax.random.key(0), 0, None, data, {}), *data


@program(1e-6)
def optimistix_fit():
    """Levenberg-Marquardt on a damped oscillation: 5 parameters and 200 points."""
    import optimistix

    def curve(p, t):
        return p[0] * jnp.exp(-p[1] * t) * jnp.cos(p[2] * t + p[3]) + p[4]

    def fit(start, t, y):
        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        return optimistix.least_squares(
            lambda p, data: curve(p, data[0]) - data[1], solver, start, (t, y)
        ).value

    t = jnp.linspace(0, 10, 200)
    y = curve(jnp.array([2.0, 0.3, 2.0, 0.5, 1.0]), t) + 0.05 * np.random.default_rng(0).normal(size=200)
    return jax.jit(fit), jnp.array([1.0, 0.1, 1.7, 0.0, 0.0]), t, y


@program(2e-3, x64=False)
def flax_transformer():
    """A step of AdamW on a causal language model: 2 layers of width 128, and 8 sequences of 64 tokens."""
    import flax.linen as nn
    import optax
    from flax.training.train_state import TrainState

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(256, 128)(tokens) + self.param("positions", nn.initializers.normal(0.02), (64, 128))
            for _ in range(2):
                x += nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
                x += nn.Dense(128)(nn.gelu(nn.Dense(512)(nn.LayerNorm()(x))))
            return nn.Dense(256)(nn.LayerNorm()(x))

    def step(state, tokens):
        def loss(params):
            logits = state.apply_fn(params, tokens[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        value, gradients = jax.value_and_grad(loss)(state.params)
        state = state.apply_gradients(grads=gradients)
        return value, state

    model, tokens = Transformer(), jnp.asarray(np.random.default_rng(0).integers(0, 256, (8, 65)))
    params = model.init(jax.random.key(0), tokens[:, :-1])
    return jax.jit(step), TrainState.create(apply_fn=model.apply, params=params, tx=optax.adamw(1e-4)), tokens
