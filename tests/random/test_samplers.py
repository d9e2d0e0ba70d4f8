"""Samplers: numbers recorded from JAX, distributions, dtypes and errors."""

import numpy as np
import pytest
from scipy import stats

import tracejit.numpy as tnp
from tracejit import config, grad, jit, random

KEY = random.key(42)
N = 20_000
SIGNIFICANCE = 1e-3


@pytest.mark.parametrize("transform", [lambda f: f, jit])
def test_recorded_numbers(transform):
    def draw(key):
        exact = [random.bits(key, 3), random.bits(key, 3, np.uint8), random.uniform(key, 3)]
        exact += [random.randint(key, 6, 0, 100), random.bernoulli(key, 0.5, 6)]
        return [*exact, random.categorical(key, np.log([0.2, 0.3, 0.5]), shape=8)], random.normal(key, 3)

    exact, normal = transform(draw)(KEY)
    assert [x.tolist() for x in exact] == [
        [2098992034, 2919706841, 2646866425],
        [162, 217, 249],
        [0.48870956897735596, 0.6797971725463867, 0.6162714958190918],
        [44, 14, 71, 69, 9, 19],
        [1, 0, 0, 0, 1, 0],
        [2, 2, 2, 2, 0, 0, 1, 2],
    ]
    assert [x.dtype.name for x in exact] == ["uint32", "uint8", "float32", "int64", "bool", "int64"]
    np.testing.assert_allclose(normal, [-0.028304616, 0.46713185, 0.29570296], rtol=1e-5)


CONTINUOUS = [
    (random.uniform, {"minval": -2, "maxval": 3}, stats.uniform(-2, 5)),
    (random.normal, {}, stats.norm),
    (random.exponential, {}, stats.expon),
    (random.gumbel, {}, stats.gumbel_r),
    (random.gumbel, {"mode": "high"}, stats.gumbel_r),
    (random.laplace, {}, stats.laplace),
    (random.logistic, {}, stats.logistic),
    (random.cauchy, {}, stats.cauchy),
    (random.lognormal, {"sigma": 0.5}, stats.lognorm(0.5)),
    (random.truncated_normal, {"lower": -0.5, "upper": np.inf}, stats.truncnorm(-0.5, np.inf)),
]


@pytest.mark.parametrize(("sampler", "options", "distribution"), CONTINUOUS)
def test_continuous_distributions(sampler, options, distribution):
    for dtype in (np.float32, np.float64):
        x = sampler(KEY, shape=(N,), dtype=dtype, **options)
        assert x.dtype == dtype and not x.weak_type
        assert stats.kstest(np.asarray(x), distribution.cdf).pvalue > SIGNIFICANCE
    for dtype in (tnp.float16, tnp.bfloat16):  # this many draws reach both ends of their uniform grids
        x = sampler(KEY, shape=(N,), dtype=dtype, **options)
        assert x.dtype == dtype and tnp.isfinite(x).all()
    assert sampler(KEY, shape=(0, 2), **options).shape == (0, 2)


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda: random.bernoulli(KEY, 0.2, N), [0.8, 0.2]),
        (lambda: random.bernoulli(KEY, 0.2, N, "high"), [0.8, 0.2]),
        (lambda: (random.rademacher(KEY, N) + 1) // 2, [0.5, 0.5]),
        (lambda: tnp.minimum(random.geometric(KEY, 0.25, N) - 1, 2), [0.25, 0.1875, 0.5625]),
        (lambda: random.randint(KEY, N, -3, 4) + 3, [1 / 7] * 7),
        (lambda: random.randint(KEY, N, 0, 256, np.uint8), [1 / 256] * 256),
        (lambda: random.randint(KEY, N, 0, 2**64, np.uint64) >> 62, [0.25] * 4),
        (lambda: random.randint(KEY, N, 0, 3 << 40) >> 40, [1 / 3] * 3),
        (lambda: random.categorical(KEY, np.log([2.0, 3, 5]), shape=N), [0.2, 0.3, 0.5]),
    ],
)
def test_discrete_distributions(draw, chances):
    counts = np.bincount(np.asarray(draw()).astype(np.int64))
    assert stats.chisquare(counts, N * np.array(chances)).pvalue > SIGNIFICANCE


def test_split_keys_are_uncorrelated():
    draws = [np.asarray(random.normal(key, N)) for key in random.split(KEY, 4)]
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 4 / np.sqrt(N)


def test_traced_bounds_give_the_numbers_of_fixed_ones():
    traced = jit(lambda low, high: random.randint(KEY, 50, low, high))
    for ends in [(0, 10), (-(2**31), 2**31), (-5, 2**40), (7, 7), (7, -1)]:
        assert traced(*ends).tolist() == random.randint(KEY, 50, *ends).tolist()
    assert set(traced(7, -1).tolist()) == {7}


def test_categorical_without_replacement_leaves_impossible_classes_for_last():
    logits = np.tile([0, -np.inf, 1, -np.inf, 2], (30, 1))
    drawn = np.asarray(random.categorical(KEY, logits.T, 0, (5, 30), replace=False))
    assert (np.sort(drawn[:3], axis=0).T == [0, 2, 4]).all() and (drawn[3:].T == [1, 3]).all()


def test_the_default_float_setting():
    with config.override(default_float="float64"):
        assert random.normal(KEY, 3).tolist() == random.normal(KEY, 3, np.float64).tolist()


def test_gradients_by_parameters():
    u = float(random.uniform(KEY))
    found = grad(lambda low, high: random.uniform(KEY, minval=low, maxval=high), (0, 1))(1.0, 3.0)
    np.testing.assert_allclose(found, [1 - u, u], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.normal(KEY, 3, np.int32), "random.normal: expected a float dtype, but got int32"),
        (lambda: random.bits(KEY, 3, np.int32), "an unsigned integer dtype"),
        (lambda: random.randint(KEY, 3, 0, 5, float), "an integer dtype"),
        (lambda: random.uniform(KEY, minval=np.zeros(2)), r"minval has the shape \(2,\)"),
        (lambda: random.bernoulli(KEY, np.ones(2), (3,)), r"p has the shape \(2,\)"),
        (lambda: random.gumbel(KEY, mode="best"), "expected mode to be one of"),
        (lambda: random.categorical(KEY, np.ones((2, 3)), shape=(5,)), "batch of distributions"),
        (lambda: random.categorical(KEY, np.ones(3), shape=(4,), replace=False), "4 different values from 3"),
        (lambda: random.categorical(KEY, np.ones(0)), "from 0 classes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
