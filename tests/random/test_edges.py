"""What a test of a distribution cannot see: rare events, end points and derivatives."""

import mpmath
import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import stats

import tracejit.numpy as tnp
from tracejit import grad, jit, random, vmap
from tracejit.nn import functional, initializers

KEY = random.key(5)
INF = np.inf
CELL = 2.0**-23
# The seeds whose first float32 uniform number is the lowest there is, and the highest.
LOWEST = [780233, 3714538, 5067035, 29018832, 31122535, 33570722, 34507503, 39999833, 41215477, 41812932]
HIGHEST = [
    20192286,
    33260437,
    33613558,
    35651582,
    36086550,
    42685832,
    50289357,
    77678126,
    98544357,
    106053001,
]

transforms = pytest.mark.parametrize("transform", [lambda f: f, jit], ids=["eager", "jit"])


def at_the_ends(transform, draw):
    """Samples from the lowest and from the highest cell of the uniform numbers, by name."""
    seeds = np.array(LOWEST + HIGHEST)
    found = transform(vmap(lambda seed: {"u": random.uniform(random.key(seed)), **draw(random.key(seed))}))(
        seeds
    )
    found = {name: np.asarray(x).astype(float).reshape(2, -1) for name, x in found.items()}
    assert (found["u"].T == [0, 1 - CELL]).all()
    return found


@transforms
def test_tails_go_on_past_the_grid_of_uniform_numbers(transform):
    exact = {"exponential": stats.expon, "gumbel": stats.gumbel_r, "logistic": stats.logistic}
    exact |= {"laplace": stats.laplace, "cauchy": stats.cauchy}
    found = at_the_ends(transform, lambda key: {name: getattr(random, name)(key) for name in exact})
    for name, distribution in exact.items():
        low, high = -found[name] if name == "laplace" else found[name]
        for shares in (distribution.cdf(low) / CELL, distribution.sf(high) / CELL):
            assert 0 < shares.min() < shares.max() < 1 and stats.kstest(shares, "uniform").pvalue > 0.01, name


@transforms
def test_chances_below_one_cell(transform):
    def draw(key):
        return {
            "rare": random.bernoulli(key, 1e-10),
            "rare array": random.bernoulli(key, tnp.float32(1e-10)),
            "rare high": random.bernoulli(key, 1e-10, mode="high"),
            "half a cell": random.bernoulli(key, CELL / 2),
            "half a cell from 1": random.bernoulli(key, np.array(1 - CELL / 2)),
            "kept": functional.dropout(tnp.ones(()), 1 - 1e-10, key=key),
            "last": random.choice(key, 2, p=np.float32([1, 1e-10])),
            "first": random.choice(key, 2, p=np.float32([CELL / 2, 1])),
            "truncated": random.truncated_normal(key, -INF, INF),
            "tail": random.truncated_normal(key, -INF, -6.0),
        }

    found = at_the_ends(transform, draw)
    assert not any(found[name].any() for name in ("rare", "rare array", "rare high", "kept", "last"))
    for mixed in (found["half a cell"][0], found["half a cell from 1"][1], found["first"][1]):
        assert 0.2 <= mixed.mean() <= 0.8
    assert np.abs(found["truncated"]).max() < 6 and (found["tail"] > -9).all()


def test_a_class_can_win_from_beyond_the_grid():
    # JAX's noise stops at 15.95, so it never lets a class win from so far behind that it needs more.
    keys = vmap(random.key)(np.array(HIGHEST))
    noise = np.asarray(vmap(lambda key: random.gumbel(key, (2,)))(keys))
    logits = np.stack([noise[:, 1] - 16.5, 0 * noise[:, 1]], 1)
    won = np.asarray(jit(vmap(random.categorical))(keys, logits)) == 0
    assert won.any() and (won == (noise[:, 0] > 16.5)).all()


@transforms
@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32, np.float64])
def test_samples_stay_inside_their_bounds(transform, dtype):
    low = np.array([1, 100, -60000, -3, 2], dtype)
    high = np.array([np.nextafter(low[0], low[1]), 101, 60000, -2.96875, 2], dtype)

    def draw(key, low, high):
        return random.uniform(key, (2000, 5), dtype, low, high), random.truncated_normal(
            key, low, high, (2000, 5), dtype
        )

    flat, normal = map(np.asarray, transform(draw)(KEY, low, high))
    assert ((flat >= low) & (flat < high))[:, :4].all() and (flat[:, 4] == 2).all()
    assert abs(flat[:, 2].astype(float).mean()) < 4000
    assert ((normal > low) & (normal < high))[:, 1:4].all() and (normal[:, ::4] == low[::4]).all()


@transforms
def test_half_precision_does_not_round_the_bounds_first(transform):
    def draw(key):
        weights = initializers.truncated_normal(0.01)(key, (20_000,), bfloat16)
        return random.truncated_normal(key, 100.3, 200, 9, bfloat16), weights

    far, weights = (np.asarray(x).astype(float) for x in transform(draw)(KEY))
    assert (far == 100.5).all() and 0.0198 < np.abs(weights).max() < 0.02


def test_an_interval_that_is_none():
    x = random.truncated_normal(KEY, np.array([2, np.nan, 0, INF, 1e30]), np.array([1, 1, np.nan, INF, INF]))
    np.testing.assert_array_equal(
        x, np.float32([np.nan, np.nan, np.nan, np.nan, np.nextafter(np.float32(1e30), INF)])
    )


BOUNDS = [(6, 7), (-41, -40), (30, INF), (2.5, INF), (-INF, 1), (1, 1.0001), (19.99, 25), (1e4, INF), (-2, 2)]


def test_truncated_normal_quantiles_and_their_derivatives():
    low, high = np.array(BOUNDS).T

    def draw(low, high):
        return random.truncated_normal(KEY, low, high, dtype=np.float64)

    def results(low, high):
        slopes = grad(lambda *bounds: draw(*bounds).sum(), (0, 1))
        return draw(low, high), *slopes(low, high), grad(lambda low: slopes(low, high)[0].sum())(low)

    found = np.array(results(low, high)).T
    with mpmath.workdps(60):
        for (a, b), u, row in zip(BOUNDS, random.uniform(KEY, len(BOUNDS), np.float64).tolist(), found):
            sign, pdf = 1 if a > 0 else -1, mpmath.npdf
            beyond = lambda x, sign=sign: mpmath.ncdf(-sign * mpmath.mpf(x))
            level = mpmath.log((1 - u) * beyond(a) + u * beyond(b))
            x = mpmath.findroot(
                lambda x, level=level, f=beyond: mpmath.log(f(x)) - level, (row[0], row[0] + 1e-9)
            )
            slope = (1 - u) * pdf(a) / pdf(x)
            np.testing.assert_allclose(row[0], float(x), 3e-15)
            np.testing.assert_allclose(row[1:3], [float(slope), float(u * pdf(b) / pdf(x))], 1e-9, 1e-15)
            second = 0 if a == -INF else float(slope * (x * slope - a))
            np.testing.assert_allclose(row[3], second, 1e-6, 1e-9)


def test_rounding_to_a_bound_keeps_the_derivative():
    moved = lambda shift: random.truncated_normal(KEY, 1000 + shift, INF, (500,)).mean()
    narrow = lambda shift: random.uniform(KEY, 500, minval=2.0**23 + shift, maxval=2.0**23 + 2 + shift).mean()
    np.testing.assert_allclose([grad(moved)(0.0), grad(narrow)(0.0)], 1, 1e-4)


def test_gamma_at_the_ends_of_its_shape():
    a = np.tile([1e-200, 1e-30, 1e12, 1e28, 1e300], (2000, 1))
    draw = lambda a: random.gamma(KEY, a, dtype=np.float64)
    x, slopes = np.asarray(draw(a)), np.asarray(grad(lambda a: draw(a).sum())(a))
    assert not x[:, :2].any() and not slopes[:, :2].any() and (x[:, 4] == 1e300).all()
    assert stats.kstest((x[:, 3] - 1e28) / 1e14, "norm").pvalue > 1e-3
    np.testing.assert_allclose(slopes[:, 2:], (0.5 + 0.5 * x / a)[:, 2:], 1e-9)


def test_counts_stop_at_the_largest_integer():
    assert (random.geometric(KEY, 1e-50, 9) == 2**63 - 1).all()
    assert (random.geometric(KEY, np.array([1e-50, 0]), dtype=np.int32) == 2**31 - 1).all()


def test_a_geometric_chance_out_of_range_gives_no_trials():
    assert random.geometric(KEY, np.float32([-0.5, 1.5, np.nan, 1, -0.0])).tolist() == [0, 0, 0, 1, 2**63 - 1]


def test_beta_at_the_smallest_shapes():
    x = np.asarray(random.beta(KEY, 1e-310, 3e-310, (2000, 5)))
    assert set(x.flat) == {0, 1} and abs(x.mean() - 0.25) < 0.02


def test_large_ranges_keep_the_words_that_are_fair():
    word = np.asarray(random.bits(random.split(KEY)[1], 1000))
    found, is_fair = np.asarray(random.randint(KEY, 1000, 0, 2e9)), word < 4 * 10**9
    assert ((found == word % (2 * 10**9)) == is_fair).all() and not is_fair.all()


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
def test_a_covariance_with_a_negative_eigenvalue_gives_nan(method):
    covs = np.array([[[1, 2], [2, 1]], [[0, 1], [1, 0]], [[-1, 0], [0, 1]], [[1, 1], [1, 1]], np.eye(2)])
    x = np.asarray(random.multivariate_normal(KEY, np.zeros(2), covs, method=method))
    assert np.isnan(x[:3]).all() and np.isfinite(x[3:]).all()


def test_a_singular_covariance_leaves_the_gradients_of_the_others():
    covs = np.array([np.ones((2, 2)), [[2, 1], [1, 2]]])
    draw = lambda scale: random.multivariate_normal(KEY, np.zeros(2), scale[:, None, None] * covs)[1].sum()
    np.testing.assert_allclose(grad(draw)(np.ones(2))[1], draw(np.ones(2)) / 2, 1e-12)


@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_half_precision_weights_are_rounded_float32_ones(dtype):
    for make in (
        initializers.he_uniform,
        initializers.he_normal,
        initializers.normal,
        initializers.orthogonal,
    ):
        np.testing.assert_array_equal(
            make()(KEY, (9, 20), dtype), make()(KEY, (9, 20)).astype(dtype), strict=True
        )
    x = np.asarray(initializers.uniform(1.0)(KEY, (200_000,), dtype)).astype(float)
    assert x.max() < 1 and abs(x.mean() - 0.5) < 2e-3


@transforms
def test_dropout_with_a_half_precision_probability(transform):
    p = np.array(2.0**-10, bfloat16)
    x = np.asarray(transform(lambda p: functional.dropout(tnp.ones(50_000), p, key=KEY))(p))
    assert 25 < (x == 0).sum() < 75 and x.max() == pytest.approx(1 / (1 - 2.0**-10))
