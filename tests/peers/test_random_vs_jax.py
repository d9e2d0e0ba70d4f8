"""Random numbers against JAX's, eagerly and compiled: bit for bit, or closely where functions round."""

import functools

import jax
import jax.extend.random
import numpy as np
import pytest
from ml_dtypes import bfloat16

from tracejit import config, jit, random
from tracejit.compat import keys

LOGITS = np.log(np.random.default_rng(0).dirichlet(np.ones(7), (2, 3))).astype(np.float32)
CHANCES = np.linspace(0.05, 0.95, 50)
LOW = np.arange(-25, 25, dtype=np.int32)
N = (1000,)

EXACT = {
    "split": lambda r, k: r.key_data(r.split(k, (3, 5))),
    "split raw": lambda r, k: r.split(r.key_data(k), 3),
    "fold_in": lambda r, k: r.key_data(r.fold_in(r.fold_in(k, 7), 2**32 - 1)),
    "bits": lambda r, k: [r.bits(k, (3, 11), dtype) for dtype in (None, np.uint8, np.uint16)],
    "uniform": lambda r, k: [r.uniform(k, N, dtype) for dtype in (None, np.float16, bfloat16)],
    "uniform between": lambda r, k: [r.uniform(k, N, d, -1.3, 2.9) for d in (None, bfloat16)],
    "uniform by element": lambda r, k: r.uniform(k, (4, 50), minval=CHANCES, maxval=3),
    "bernoulli": lambda r, k: [
        r.bernoulli(k, CHANCES),
        r.bernoulli(k, 0.3, N),
        r.bernoulli(k, 0.3, N, "high"),
    ],
    "rademacher": lambda r, k: r.rademacher(k, N),
    "geometric": lambda r, k: r.geometric(k, CHANCES),
    "randint": lambda r, k: [
        r.randint(k, N, *ends) for ends in ((0, 10), (-7, 50000), (5, 2), (0, 10**7), (-(2**31), 2**31 - 1))
    ],
    "randint by element": lambda r, k: [
        r.randint(k, (3, 50), low, 20) for low in (LOW, LOW.astype(np.int64))
    ],
    "randint narrow": lambda r, k: [
        r.randint(k, N, -200, 256, d) for d in (np.int8, np.uint8, np.int16, np.uint32)
    ],
    "categorical": lambda r, k: [
        r.categorical(k, LOGITS),
        r.categorical(k, LOGITS, 1, (9, 2, 7), mode="high"),
    ],
    "categorical many": lambda r, k: r.categorical(k, np.zeros(2000, np.float32), shape=(50,)),
    "categorical broadcast": lambda r, k: r.categorical(k, LOGITS[:1], shape=(4, 5, 3)),
    "categorical distinct": lambda r, k: r.categorical(k, LOGITS, shape=(2, 3, 2, 3), replace=False),
}
CLOSE = {
    **{
        name: lambda r, k, name=name: getattr(r, name)(k, N)
        for name in ("normal", "exponential", "gumbel", "laplace", "logistic", "cauchy")
    },
    "gumbel high": lambda r, k: r.gumbel(k, N, mode="high"),
    "lognormal": lambda r, k: r.lognormal(k, CHANCES),
    "truncated_normal": lambda r, k: r.truncated_normal(k, -CHANCES, 2.0, (9, 50)),
    "truncated_normal on one side": lambda r, k: r.truncated_normal(k, 0.0, np.inf, N),
}
WIDE = {
    "bits": lambda r, k: r.bits(k, N, np.uint64),
    "uniform": lambda r, k: r.uniform(k, N, np.float64),
    "randint": lambda r, k: [r.randint(k, N, *ends, np.int64) for ends in ((-3, 10), (-5, 2**40))],
    "randint whole": lambda r, k: r.randint(k, N, 0, 2**32, np.uint32),
}


def compare(cases, same):
    def draw(library, seed):
        return {name: case(library, library.key(seed)) for name, case in cases.items()}

    compiled = jit(lambda seed: draw(random, seed))
    # JAX compiles the cases much sooner apart than together.
    peers = {name: jax.jit(functools.partial(case, jax.random)) for name, case in cases.items()}
    for seed in (0, 2024):
        expected = jax.tree.leaves_with_path({name: f(jax.random.key(seed)) for name, f in peers.items()})
        for found in (draw(random, seed), compiled(seed)):
            for (path, wanted), got in zip(expected, jax.tree.leaves(found), strict=True):
                assert got.shape == wanted.shape, path
                assert got.dtype == wanted.dtype or (got.dtype, wanted.dtype) == (np.int64, np.int32), path
                same(np.asarray(got), np.asarray(wanted), err_msg=str(path))


def test_exact_samplers():
    compare(EXACT, np.testing.assert_array_equal)


@pytest.mark.parametrize("seed", [0, 2024])
def test_float16_between_bounds_rounds_twice_on_every_processor(seed):
    """JAX does too, except on processors with float16 arithmetic, where it rounds once."""
    low, high = np.float16(-1.3), np.float16(2.9)
    unit = np.asarray(jax.random.uniform(jax.random.key(seed), N, np.float16))
    twice = unit * (high - low) + low
    once = (unit.astype(np.float64) * (high - low) + low).astype(np.float16)

    def draw(library, seed):
        return library.uniform(library.key(seed), N, np.float16, -1.3, 2.9)

    assert np.asarray(draw(jax.random, seed)).tolist() in (twice.tolist(), once.tolist())
    for found in (draw(random, seed), jit(functools.partial(draw, random))(seed)):
        np.testing.assert_array_equal(np.asarray(found), twice, strict=True)


def test_rounded_samplers():
    compare(CLOSE, lambda *pair, **named: np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, **named))


def test_64_bit_dtypes():
    with jax.enable_x64():
        compare(WIDE, np.testing.assert_array_equal)


@pytest.mark.parametrize(
    "seed", [0, -1, 2**31, 2**32 + 5, np.int8(-2), np.uint32(2**32 - 1), np.int64(2**40 + 1)]
)
def test_seeds(seed):
    with jax.enable_x64(int(seed) >= 2**32):  # or JAX drops the high bits
        expected = jax.random.PRNGKey(seed).tolist()
    assert random.PRNGKey(seed).tolist() == jit(random.PRNGKey)(seed).tolist() == expected


SHAPES = np.geomspace(0.05, 50, 60, dtype=np.float32)
WITH_PARAMETERS = [
    ("f", SHAPES, 3.0),
    ("ball", 3, 1.5, (20,)),
    ("pareto", 1 + SHAPES),
    ("rayleigh", SHAPES),
    ("wald", SHAPES / 10),
    ("triangular", 0.0, SHAPES, 60.0),
    ("weibull_min", 2.0, 1.5, (60,)),
    ("double_sided_maxwell", SHAPES[:3], 2.0, (20,)),
    ("poisson", SHAPES / 6),
    ("poisson", 10 + SHAPES),
    ("multinomial", 100, np.tile(np.float32([0.1, 0.05, 0.5, 0.35]), (60, 1))),
    ("orthogonal", 3, (), np.complex64),
]


@pytest.mark.parametrize("case", WITH_PARAMETERS, ids=lambda case: case[0])
def test_samplers_with_parameters(case):
    name, *parameters = case
    found, expected = (getattr(r, name)(r.key(1), *parameters) for r in (random, jax.random))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_the_cipher_of_jax_extend():
    key, count = np.uint32([7, 2**31]), np.arange(15, dtype=np.uint32).reshape(3, 5)
    np.testing.assert_array_equal(keys.threefry_2x32(key, count), jax.extend.random.threefry_2x32(key, count))


@pytest.mark.parametrize("data", [True, 2.5, np.float32(3), 7])
def test_the_data_that_jax_folds_in(data):
    expected = jax.random.fold_in(jax.random.PRNGKey(0), data)
    np.testing.assert_array_equal(keys.fold_in(random.PRNGKey(0), data), expected)


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_the_generators_of_four_words(impl):
    def draw(r, seed):
        key = r.fold_in(r.split(r.PRNGKey(seed), (2, 3))[1, 2], 7)
        return key, r.bits(key, (3, 5), np.uint8), r.uniform(key, (7,)), r.randint(key, (9,), 0, 50, np.int32)

    with jax.default_prng_impl(impl), config.override(default_prng_impl=impl):
        expected = draw(jax.random, 5)
        for found in draw(random, 5), jit(lambda seed: draw(random, seed))(5):
            for x, y in zip(found, expected):
                np.testing.assert_array_equal(x, y, strict=True)
        assert random.key_impl(found[0]) == impl


def test_gumbel_from_64_bits():
    found, expected = (r.gumbel(r.key(1), N, mode="highest") for r in (random, jax.random))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
