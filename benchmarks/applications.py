"""Whole programs from five fields, written as a JAX user would write them, and timed beside JAX.

    python applications.py                 all of them
    python applications.py fluid vae_train a field or a program

Each takes the library and returns the function to compile and its NumPy arguments, as in
`workloads.py`. `run.py` checks every result against JAX's, and lets the engines take turns.
"""

import importlib
import sys
from typing import NamedTuple

import numpy as np
import run
from workloads import inputs

WORKLOADS = {}


def application(field, *, float64=False, tolerance=1e-4):
    def register(build):
        build.group, build.float64, build.tolerance = field, float64, tolerance
        WORKLOADS[build.__name__] = build
        return build

    return register


def scipy(jax, name):
    return importlib.import_module(f"{jax.__name__}.scipy.{name}")


# A Gaussian process with a Matérn 5/2 kernel and a length scale for each input.


def gaussian_process(jax):
    jnp, linalg, normal = jax.numpy, scipy(jax, "linalg"), inputs(np.float64)

    def kernel(params, a, b):
        squared = jnp.sum(((a - b) / jax.nn.softplus(params["scale"])) ** 2)
        r = jnp.sqrt(5 * jnp.maximum(squared, 1e-36))
        return jnp.exp(params["amplitude"]) * (1 + r + r**2 / 3) * jnp.exp(-r)

    gram = jax.vmap(jax.vmap(kernel, (None, None, 0)), (None, 0, None))

    def factor(params, x):
        return jnp.linalg.cholesky(gram(params, x, x) + jnp.exp(params["noise"]) * jnp.eye(len(x)))

    def evidence(params, x, y):
        lower = factor(params, x)
        fit = y @ linalg.cho_solve((lower, True), y)
        return -0.5 * fit - jnp.log(jnp.diag(lower)).sum() - 0.5 * len(y) * jnp.log(2 * jnp.pi)

    def predict(params, x, y, queries):
        lower, cross = factor(params, x), gram(params, x, queries)
        whitened = linalg.solve_triangular(lower, cross, lower=True)
        prior = jax.vmap(kernel, (None, 0, 0))(params, queries, queries)
        return cross.T @ linalg.cho_solve((lower, True), y), prior - jnp.einsum(
            "ij,ij->j", whitened, whitened
        )

    x = normal(800, 6)
    params = {"scale": 1 + normal(6, scale=0.3), "amplitude": np.asarray(0.1), "noise": np.asarray(-3.0)}
    return evidence, predict, (params, x, np.sin(x).sum(1) + normal(800, scale=0.1)), normal(1000, 6)


@application("gp", float64=True, tolerance=1e-8)
def gp_evidence_grad(jax):
    evidence, _, args, _ = gaussian_process(jax)
    return jax.value_and_grad(evidence), args


@application("gp", float64=True, tolerance=1e-8)
def gp_predict(jax):
    _, predict, args, queries = gaussian_process(jax)
    return predict, (*args, queries)


# Molecular dynamics: Lennard-Jones atoms in a periodic box, with forces from `grad`.


class Atoms(NamedTuple):
    position: object
    velocity: object
    force: object


def lattice(side):
    """Return the box's length, and the positions and velocities of `side ** 3` atoms."""
    normal, sites = inputs(), np.indices((side,) * 3, np.float32).reshape(3, -1).T
    return 1.1 * side, 1.1 * (sites + 0.5) + normal(side**3, 3, scale=0.03), normal(side**3, 3)


def lennard_jones(jnp, offset, box, wanted):
    offset = offset - box * jnp.round(offset / box)
    squared = jnp.sum(offset**2, axis=-1)
    near = wanted & (squared < 2.5**2)
    sixth = jnp.where(near, squared, 1.0) ** -3
    switch = (1 - squared / 2.5**2) ** 2
    return 0.5 * jnp.sum(jnp.where(near, 4 * sixth * (sixth - 1) * switch, 0.0))


def verlet(jax, energy, box, position, velocity, steps, dt=0.004):
    def step(atoms, _):
        velocity = atoms.velocity + 0.5 * dt * atoms.force
        position = jax.numpy.mod(atoms.position + dt * velocity, box)
        potential, slope = jax.value_and_grad(energy)(position)
        velocity = velocity - 0.5 * dt * slope
        return Atoms(position, velocity, -slope), potential + 0.5 * (velocity**2).sum()

    return jax.lax.scan(step, Atoms(position, velocity, -jax.grad(energy)(position)), length=steps)


@application("md", tolerance=1e-3)
def md_all_pairs(jax):
    jnp, (box, *start) = jax.numpy, lattice(8)
    energy = lambda x: lennard_jones(jnp, x[:, None] - x[None], box, ~jnp.eye(len(x), dtype=bool))
    return lambda x, v: verlet(jax, energy, box, x, v, 20), start


@application("md", tolerance=1e-3)
def md_neighbours(jax):
    jnp, (box, *start) = jax.numpy, lattice(10)

    def simulate(x, v):
        offset = jnp.mod(x[:, None] - x[None] + box / 2, box) - box / 2
        close = (jnp.linalg.norm(offset, axis=-1) < 2.8) & ~jnp.eye(len(x), dtype=bool)
        neighbours = jax.vmap(lambda row: jnp.nonzero(row, size=96, fill_value=len(x))[0])(close)
        others = lambda x: x.at[neighbours].get(mode="clip")
        energy = lambda x: lennard_jones(jnp, x[:, None] - others(x), box, neighbours < len(x))
        return verlet(jax, energy, box, x, v, 30)

    return simulate, start


# Two-dimensional Navier-Stokes in vorticity form: pseudo-spectral, dealiased, fourth-order Runge-Kutta.


def navier_stokes(jax, size, steps, viscosity=1e-3, dt=0.01):
    jnp = jax.numpy

    def solve(vorticity):
        kx, ky = jnp.meshgrid(
            jnp.fft.fftfreq(size, 1 / size), jnp.fft.rfftfreq(size, 1 / size), indexing="ij"
        )
        k2 = kx**2 + ky**2
        inverse = 1 / k2.at[0, 0].set(1)
        kept = (jnp.abs(kx) < size / 3) & (ky < size / 3)

        def slope(w):
            stream = w * inverse
            u, v = jnp.fft.irfft2(1j * ky * stream), jnp.fft.irfft2(-1j * kx * stream)
            wx, wy = jnp.fft.irfft2(1j * kx * w), jnp.fft.irfft2(1j * ky * w)
            return -jnp.fft.rfft2(u * wx + v * wy) * kept - viscosity * k2 * w

        @jax.checkpoint
        def step(w, _):
            a = slope(w)
            b = slope(w + dt / 2 * a)
            c = slope(w + dt / 2 * b)
            d = slope(w + dt * c)
            energy = jnp.sum(jnp.abs(w) ** 2 * inverse) / float(size) ** 4
            return w + dt / 6 * (a + 2 * b + 2 * c + d), energy

        w, energies = jax.lax.scan(step, jnp.fft.rfft2(vorticity) * kept, length=steps)
        return jnp.fft.irfft2(w), energies

    return solve


@application("fluid")
def fluid_solve(jax):
    return navier_stokes(jax, 256, 10), (inputs()(256, 256, scale=5),)


@application("fluid")
def fluid_adjoint(jax):
    solve, normal = navier_stokes(jax, 128, 10), inputs()
    misfit = lambda start, seen: ((solve(start)[0] - seen)[::4, ::4] ** 2).mean()
    return jax.value_and_grad(misfit), (normal(128, 128, scale=5), normal(128, 128))


# A variational autoencoder for binary images, trained by Adam.


@application("vae", tolerance=2e-3)
def vae_train(jax):
    jnp, normal, random = jax.numpy, inputs(), jax.random
    dense = lambda m, n: {"w": normal(m, n, scale=m**-0.5), "b": normal(n, scale=0.01)}
    params = {"encoder": [dense(784, 400), dense(400, 40)], "decoder": [dense(20, 400), dense(400, 784)]}

    def network(layers, x):
        hidden = jax.nn.softplus(x @ layers[0]["w"] + layers[0]["b"])
        return hidden @ layers[1]["w"] + layers[1]["b"]

    def elbo(params, key, image):
        mean, log_variance = jnp.split(network(params["encoder"], image), 2)
        logits = network(
            params["decoder"], mean + jnp.exp(0.5 * log_variance) * random.normal(key, mean.shape)
        )
        likelihood = jnp.sum(image * jax.nn.log_sigmoid(logits) + (1 - image) * jax.nn.log_sigmoid(-logits))
        return likelihood + 0.5 * jnp.sum(1 + log_variance - mean**2 - jnp.exp(log_variance))

    def loss(params, key, batch):
        binarize, noise = random.split(key)
        batch = random.bernoulli(binarize, batch).astype(jnp.float32)
        return -jax.vmap(elbo, (None, 0, 0))(params, random.split(noise, len(batch)), batch).mean()

    def epoch(params, images, seed):
        shuffle, key = random.split(random.key(seed))

        def step(state, rows):
            params, m, v, t = state
            value, grads = jax.value_and_grad(loss)(params, random.fold_in(key, t), images[rows])
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, v, grads)
            update = lambda p, m, v: p - 1e-3 * (m / (1 - 0.9**t)) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)
            return (jax.tree.map(update, params, m, v), m, v, t + 1), value

        zeros = jax.tree.map(jnp.zeros_like, params)
        batches = random.permutation(shuffle, len(images)).reshape(-1, 128)
        (params, *_), losses = jax.lax.scan(step, (params, zeros, zeros, 1), batches)
        return params, losses

    return epoch, (params, 1 / (1 + np.exp(2 - normal(1280, 784))), np.asarray(0, np.int32))


# A bootstrap particle filter for stochastic volatility, which resamples when the weights degenerate.
# It is in float64, as float32's rounding of the cumulative weights would pick other ancestors in each engine.


def particle_filter(jax, count):
    jnp, random, norm = jax.numpy, jax.random, scipy(jax, "stats").norm
    logsumexp = scipy(jax, "special").logsumexp

    def resample(key, particles, log_weights):
        points = (random.uniform(key, dtype=jnp.float64) + jnp.arange(count)) / count
        ancestors = jnp.searchsorted(jnp.cumsum(jnp.exp(log_weights)), points).clip(max=count - 1)
        return particles[ancestors], jnp.full_like(log_weights, -jnp.log(count))

    def likelihood(theta, returns, key):
        level, persistence, spread = theta

        def step(state, observed):
            key, particles, log_weights = state
            key, pick, move = random.split(key, 3)
            degenerate = jnp.exp(-logsumexp(2 * log_weights)) < 0.8 * count
            particles, log_weights = jax.lax.cond(
                degenerate, resample, lambda _, *s: s, pick, particles, log_weights
            )
            noise = random.normal(move, (count,), jnp.float64)
            particles = level + persistence * (particles - level) + spread * noise
            log_weights = log_weights + norm.logpdf(observed, scale=jnp.exp(particles / 2))
            gain = logsumexp(log_weights)
            estimate = jnp.average(particles, weights=jnp.exp(log_weights - gain))
            return (key, particles, log_weights - gain), (gain, estimate)

        key, first = random.split(key)
        start = (
            key,
            level + random.normal(first, (count,), jnp.float64),
            jnp.full(count, -jnp.log(count), jnp.float64),
        )
        gains, estimates = jax.lax.scan(step, start, returns)[1]
        return gains.sum(), estimates

    return likelihood, (np.array([-0.5, 0.95, 0.4]), inputs(np.float64)(100), np.asarray(3, np.int32))


@application("particles", float64=True, tolerance=1e-7)
def particle_score(jax):
    likelihood, args = particle_filter(jax, 10_000)
    score = jax.value_and_grad(likelihood, has_aux=True)
    return lambda theta, returns, seed: score(theta, returns, jax.random.key(seed)), args


@application("particles", float64=True, tolerance=1e-7)
def particle_chains(jax):
    likelihood, args = particle_filter(jax, 500)
    chains = jax.vmap(likelihood, (None, None, 0))
    return lambda theta, returns, seed: chains(
        theta, returns, jax.random.split(jax.random.key(seed), 16)
    ), args


if __name__ == "__main__":
    sys.argv[1:1] = ["--suite", "applications", "--engines", "tracejit,jax"]
    run.main()
