"""The speed suite at sizes that fill a GPU, plus half-precision and TF32 matmuls and plain memory traffic.

A workload takes the library (`jax` or `tracejit`) and `small`, and returns the function to compile and
descriptions of its arguments, which `arrays` turns into NumPy arrays and `shapes` into ShapeDtypeStructs:

    build = WORKLOADS["softmax"]
    function, inputs = build(tracejit)
    with tracejit.default_matmul_precision(build.precision):
        tracejit.explain(function, *shapes(tracejit, inputs), target="sm_90")

Where a function of the CPU suite works at any size, it is that function that runs here.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import ml_dtypes
import numpy as np

from benchmarks import workloads as suite

WORKLOADS = {}


def workload(group, *, float64=False, tolerance=1e-4, precision="float32", ceiling=None, eager=False):
    """`ceiling` is what the speed is compared with: "copy" (a copy's bandwidth), "cublas" or nothing.

    An `eager` workload is called as it is, and not compiled.
    """

    def register(build):
        @functools.wraps(build)
        def sized(jax, small=False):
            return build(jax, lambda full, reduced: reduced if small else full)

        vars(sized).update(
            group=group, float64=float64, tolerance=tolerance, precision=precision, ceiling=ceiling
        )
        sized.eager = eager
        WORKLOADS[build.__name__] = sized
        return sized

    return register


@dataclasses.dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: type
    draw: Callable[[np.random.Generator], np.ndarray]


def normal(*shape, scale=1.0, dtype=np.float32, then=lambda x: x):
    drawn = np.float64 if dtype is np.float64 else np.float32
    return Input(shape, dtype, lambda rng: then(scale * rng.standard_normal(shape, drawn)))


def labels(count, classes):
    return Input((count,), np.int32, lambda rng: rng.integers(0, classes, count))


def linspace(start, stop, count):
    return Input((count,), np.float64, lambda _: np.linspace(start, stop, count))


def map_leaves(function, tree):
    if isinstance(tree, dict):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree)(map_leaves(function, child) for child in tree)
    return function(tree)


def arrays(inputs):
    """The arguments as NumPy arrays, the same in every process."""
    rng = np.random.default_rng(0)
    return map_leaves(lambda x: np.asarray(x.draw(rng), x.dtype), inputs)


def shapes(jax, inputs):
    """The arguments as ShapeDtypeStructs, which take no memory."""
    return map_leaves(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs)


# Memory: one pass over arrays several times the size of any GPU's cache.


@workload("memory", ceiling="copy")
def scaled_sum(jax, size):
    count = size(1 << 26, 1000)
    return lambda x, y: 2.5 * x + y, (normal(count), normal(count))


@workload("memory", ceiling="copy")
def transpose(jax, size):
    return lambda x: x.T, (normal(size(8192, 40), size(8192, 72)),)


@workload("memory", ceiling="copy")
def row_sums(jax, size):
    return lambda x: x.sum(1), (normal(size(16384, 12), size(4096, 100)),)


@workload("memory", ceiling="copy")
def column_sums(jax, size):
    return lambda x: x.sum(0), (normal(size(16384, 100), size(4096, 12)),)


@workload("memory", ceiling="copy")
def sum_of_squares(jax, size):
    return lambda x: (x * x).sum(), (normal(size(1 << 26, 3000)),)


@workload("memory", ceiling="copy")
def layer_norm(jax, size):
    rows, width = size(65536, 8), size(1024, 48)
    return functools.partial(suite.layer_norm, jax), (normal(rows, width), normal(width), normal(width))


# Fusion: element-wise work and reductions.


@workload("fusion", ceiling="copy")
def bias_gelu(jax, size):
    width = size(8192, 32)
    return suite.bias_gelu(jax)[0], (normal(width, width), normal(width))


@workload("fusion", float64=True, tolerance=1e-10)
def option_greeks(jax, size):
    def around(middle):
        return normal(size(1 << 23, 200), scale=0.2, dtype=np.float64, then=lambda x: middle * np.exp(x))

    return suite.option_greeks(jax)[0], (around(1.0), around(0.3), around(2.0))


@workload("fusion", ceiling="copy")
def softmax(jax, size):
    return jax.nn.softmax, (normal(size(65536, 8), size(1000, 100)),)


@workload("fusion", ceiling="copy")
def layer_norm_grad(jax, size):
    rows, width = size(65536, 8), size(768, 48)
    inputs = normal(rows, width), normal(width), normal(width), normal(rows, width)
    return suite.layer_norm_grad(jax)[0], inputs


@workload("fusion")
def standardize_columns(jax, size):
    return suite.standardize_columns(jax)[0], (normal(size(320_000, 100), size(200, 20)),)


@workload("fusion")
def nbody(jax, size):
    count = size(12_000, 40)
    return suite.nbody(jax)[0], (normal(count, 3), normal(count, then=np.abs))


@workload("fusion")
def embedding_grad(jax, size):
    words, picks, width = size(100_000, 20), size(300_000, 60), size(128, 16)
    return suite.embedding_grad(jax)[0], (normal(words, width), labels(picks, words), normal(picks, width))


# Dense: matrix multiplications dominate.


def square_product(side, dtype):
    operand = normal(side, side, scale=side**-0.25, dtype=dtype)
    return lambda a, b: a @ b, (operand, operand)


@workload("dense", ceiling="cublas")
def matmul(jax, size):
    return square_product(size(4096, 64), np.float32)


@workload("dense", ceiling="cublas", tolerance=2e-3, precision="tensorfloat32")
def matmul_tf32(jax, size):
    return square_product(size(4096, 64), np.float32)


@workload("dense", ceiling="cublas", tolerance=2e-3)
def matmul_float16(jax, size):
    return square_product(size(4096, 64), np.float16)


@workload("dense", ceiling="cublas", tolerance=1e-2)
def matmul_bfloat16(jax, size):
    return square_product(size(4096, 64), ml_dtypes.bfloat16)


@workload("dense")
def mlp_step(jax, size):
    widths, batch = size((784, 4096, 4096, 10), (24, 16, 16, 10)), size(4096, 8)
    layers = [(normal(m, n, scale=m**-0.5), normal(n, scale=0.1)) for m, n in itertools.pairwise(widths)]
    return suite.mlp_step(jax)[0], (layers, normal(batch, widths[0]), labels(batch, 10))


@workload("dense")
def attention(jax, size):
    operand = normal(*size((4, 16, 2048, 64), (1, 2, 128, 8)))
    return functools.partial(suite.causal_attention, jax), (operand,) * 3


@workload("dense")
def attention_grad(jax, size):
    operand = normal(*size((4, 16, 2048, 64), (1, 2, 128, 8)))

    def run(q, k, v, cotangent):
        return jax.vjp(functools.partial(suite.causal_attention, jax), q, k, v)[1](cotangent)

    return run, (operand,) * 4


@workload("dense", tolerance=2e-2)
def attention_bfloat16(jax, size):
    """Each library's own attention, in the layout that it takes: (batch, length, heads, size)."""
    operand = normal(*size((4, 2048, 16, 64), (1, 128, 2, 16)), dtype=ml_dtypes.bfloat16)
    return functools.partial(jax.nn.dot_product_attention, is_causal=True), (operand,) * 3


@workload("dense")
def convolution(jax, size):
    batch, channels, side = size((64, 128, 56), (2, 8, 6))
    filters = normal(channels, channels, 3, 3, scale=(9 * channels) ** -0.5)
    inputs = normal(batch, channels, side, side), filters
    return lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "SAME"), inputs


@workload("dense")
def convnet_grad(jax, size):
    batch, channels = size(512, 2), size((3, 64, 128, 256), (3, 6, 8, 8))
    side = size(32, 8)
    params = [normal(o, i, 3, 3, scale=(4 * i) ** -0.5) for i, o in itertools.pairwise(channels)]
    params.append(normal(channels[-1] * (side // 8) ** 2, 10, scale=0.02))
    return suite.convnet_grad(jax)[0], (params, normal(batch, 3, side, side), labels(batch, 10))


@workload("dense")
def transformer_grad(jax, size):
    width = size(512, 16)
    matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    block = [normal(2, width, scale=0.1, then=lambda x: 1 + x), normal(2, width, scale=0.1)]
    block += [normal(*shape, scale=0.64 * width**-0.5) for shape in matrices]
    return suite.transformer_grad(jax)[0], ([block] * size(4, 1), normal(size(16, 2), size(512, 8), width))


@workload("dense", tolerance=5e-2)
def transformer_step(jax, size):
    """A step of momentum SGD, computed in bfloat16 from float32 weights. It returns them, and the momenta."""
    gradient, (blocks, x) = transformer_grad.__wrapped__(jax, size)

    def step(blocks, momenta, x):
        grads = gradient(*jax.tree.map(lambda y: y.astype(ml_dtypes.bfloat16), (blocks, x)))
        momenta = jax.tree.map(lambda m, g: 0.9 * m + g.astype(np.float32), momenta, grads)
        return jax.tree.map(lambda w, m: w - 0.1 * m, blocks, momenta), momenta

    return step, (blocks, map_leaves(lambda w: normal(*w.shape, scale=1e-3), blocks), x)


@workload("dense")
def clipped_example_grads(jax, size):
    width, batch = size(256, 12), size(4096, 6)
    params = [normal(width, width, scale=width**-0.5), normal(width, 10, scale=width**-0.5)]
    return suite.clipped_example_grads(jax)[0], (params, normal(batch, width), normal(batch, 10))


# Algorithms: what a vendor's library does for the peers.


@workload("algorithms", tolerance=0)
def sort(jax, size):
    return jax.numpy.sort, (normal(size(1 << 24, 300)),)


@workload("algorithms")
def fft(jax, size):
    shape = size((4096, 4096), (4, 64))
    draw = lambda rng: rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    return jax.numpy.fft.fft, (Input(shape, np.complex64, draw),)


@workload("algorithms")
def cholesky(jax, size):
    side = size(4096, 20)
    # Its eigenvalues are between about 1 and 5.
    matrix = normal(side, side, scale=(2 * side) ** -0.5, then=lambda x: x + x.T + 3 * np.eye(side))
    return jax.numpy.linalg.cholesky, (matrix,)


# Loops: many steps, each wide enough to be worth a GPU.


@workload("loops")
def heat_stencil(jax, size):
    def step(_, u):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * (around + u[1:-1, 1:-1]))

    side = size(4096, 20)
    return lambda u: jax.lax.fori_loop(0, size(100, 3), step, u), (normal(side, side),)


@workload("loops")
def lstm_grad(jax, size):
    jnp = jax.numpy
    steps, batch, features, width = size((100, 256, 256, 512), (3, 4, 4, 8))

    def loss(w, xs):
        def cell(state, x):
            h, c = state
            i, f, g, o = jnp.split(jnp.concatenate([x, h], 1) @ w, 4, 1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((batch, width), xs.dtype)
        return (jax.lax.scan(cell, (zeros, zeros), xs)[1] ** 2).sum()

    weights = normal(features + width, 4 * width, scale=(features + width) ** -0.5)
    return jax.grad(loss), (weights, normal(steps, batch, features))


@workload("loops", float64=True, tolerance=1e-8)
def ode_grad(jax, size):
    """One trajectory cannot occupy a GPU, so this is an ensemble, with a gradient for each member."""
    jnp, dt = jax.numpy, 1e-2

    def loss(rates, start):
        def slope(y):
            meet = y[0] * y[1]
            return jnp.stack([rates[0] * y[0] - rates[1] * meet, rates[2] * meet - rates[3] * y[1]])

        def step(y, _):
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + dt * k3))
            return y, y

        return (jax.lax.scan(step, start, None, length=size(200, 3))[1] ** 2).mean()

    members = size(32768, 8)
    rates = normal(members, 4, scale=0.1, dtype=np.float64, then=lambda x: np.exp(x) * [1.5, 1, 1, 3])
    return jax.vmap(jax.grad(loss)), (rates, normal(members, 2, scale=0.1, dtype=np.float64, then=np.exp))


@workload("loops", tolerance=1e-3)
def leapfrog(jax, size):
    def run(q, p, x, sign):
        force = jax.grad(lambda q: -jax.nn.softplus(-sign * (x @ q)).sum() - 0.5 * q @ q)

        def step(_, state):
            q, p = state
            p = p + 0.005 * force(q)
            return q + 0.005 * p, p

        return jax.lax.fori_loop(0, size(100, 3), step, (q, p))

    rows, width = size(1 << 19, 50), size(64, 5)
    # Scaled so that the energy is as stiff as with the CPU suite's 1,000 rows, and its step still fits.
    x = normal(rows, width, scale=(1000 / rows) ** 0.5)
    return run, (normal(width, scale=0.1), normal(width), x, normal(rows, then=np.sign))


@workload("loops", float64=True, tolerance=1e-3)
def mandelbrot(jax, size):
    side = size(4096, 6)
    return suite.mandelbrot(jax)[0], (linspace(-2, 0.6, side), linspace(-1.2, 1.2, side))


@workload("loops", tolerance=1e-3)
def monte_carlo(jax, size):
    jnp = jax.numpy

    def run(seed):
        def step(spot, key):
            return spot * jnp.exp(0.02 * jax.random.normal(key, spot.shape) - 2e-4), None

        keys = jax.random.split(jax.random.key(seed), size(100, 3))
        return jnp.maximum(jax.lax.scan(step, jnp.ones(size(1 << 22, 100)), keys)[0] - 1, 0).mean()

    return run, (Input((), np.int32, lambda _: 7),)


# Dispatch: the cost of one call.


@workload("dispatch")
def tiny_call(jax, size):
    return suite.tiny_call(jax)[0], (normal(8), normal(8))


@workload("dispatch")
def pytree_call(jax, size):
    tree = {f"layer{i:02}": {"b": normal(8), "w": normal(8, 8)} for i in range(size(50, 3))}
    return suite.pytree_call(jax)[0], (tree,)


@workload("dispatch", eager=True)
def eager_calls(jax, size):
    """Five operations, each dispatched by itself."""
    return lambda x, y: (jax.numpy.tanh(x * y + x) - y).sum(), (normal(1024), normal(1024))
