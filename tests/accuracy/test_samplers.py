"""Every sampler against SciPy's distribution: at extreme parameters, in each dtype, eagerly and compiled."""

import functools

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import stats

from tracejit import jit, random

KEY = random.key(11)
N = 50_000
SIGNIFICANCE = 1e-5  # there are about a thousand comparisons
LEVELS = np.array([2e-4, 1e-3, 0.005, *np.linspace(0.02, 0.98, 21), 0.995, 1 - 1e-3, 1 - 2e-4])
HALF = (bfloat16, np.float16)
FLOATS = (*HALF, np.float32, np.float64)
INF = np.inf


def require_counts(x, edges, levels, label):
    """A chi-square test that the shares `levels` of the samples are at most `edges`."""
    kept, last = [], 0
    for number, level in enumerate(levels):
        if min(level - last, 1 - level) * x.size > 8:
            kept.append(number)
            last = level
    assert kept and not np.isnan(x).any(), label
    counts = np.bincount(np.searchsorted(edges[kept], x), minlength=len(kept) + 1)
    assert stats.chisquare(counts, x.size * np.diff([0, *levels[kept], 1])).pvalue > SIGNIFICANCE, label


def require_continuous(x, exact, label):
    """The samples are those of `exact`, rounded to their dtype."""
    with np.errstate(all="ignore"):
        edges = exact.ppf(LEVELS).astype(x.dtype)
        following = np.nextafter(edges, x.dtype.type(INF)).astype(float)
    inside = (edges.astype(float) > exact.support()[0]) & (following < exact.support()[1])
    edges, following = edges.astype(float)[inside], following[inside]
    require_counts(x.astype(float), edges, exact.cdf(edges / 2 + following / 2), label)


def require_discrete(x, exact, label):
    edges = exact.ppf(LEVELS)
    require_counts(x.astype(float), edges, exact.cdf(edges), label)


def require_uniform(x, low, high, label):
    assert low <= int(x.min()) and int(x.max()) < high, label
    require_counts(x.astype(float), float(low) + LEVELS * float(high - low), LEVELS, label)


def both(function, *args):
    """The eager result and the compiled one."""
    return [np.asarray(f(KEY, *args)) for f in (function, jit(function))]


def by_row(sampler, rows, given=float, **options):
    """Each row of parameters with its samples, drawn eagerly and then compiled."""
    draw = lambda key, *columns: sampler(key, *columns, shape=(N, len(rows)), **options)
    for x in both(draw, *np.array(rows).T.astype(given)):
        yield from zip(rows, x.T)


def plain(name, exact, **options):
    def draw(key):
        return [getattr(random, name)(key, shape=(N,), dtype=dtype, **options) for dtype in FLOATS]

    for dtype, x in zip(2 * FLOATS, [*draw(KEY), *jit(draw)(KEY)]):
        assert x.dtype == dtype
        require_continuous(np.asarray(x), exact, dtype)


def with_parameters(name, family, rows, dtypes):
    for dtype in dtypes:
        for row, x in by_row(getattr(random, name), rows, dtype=dtype):
            assert x.dtype == dtype
            require_continuous(x, family(*row), (row, dtype))


def gumbel():
    plain("gumbel", stats.gumbel_r())
    plain("gumbel", stats.gumbel_r(), mode="high")


def uniform():
    draw = lambda key, low, high, shape, dtype: random.uniform(key, shape, dtype, low, high)
    for dtype, most in ((np.float32, 3e38), (np.float64, 1.7e308)):
        for row, x in by_row(
            draw, [(-most, most), (0, 1 / most**0.9), (-most, 1), (1000, 1001)], dtype=dtype
        ):
            require_uniform(
                1e3 + (x.astype(float) / 2 - row[0] / 2) / (row[1] / 2 - row[0] / 2), 1000, 1001, row
            )


def truncated_normal():
    near = [(6, 7), (-7, -6), (4, INF), (-INF, -3.5), (-INF, INF), (0, INF), (-2, 2), (-(2**-12), 2**-11)]
    with_parameters("truncated_normal", stats.truncnorm, near, (bfloat16,))
    far = [(40, 41), (30, INF), (-INF, -30), (19.875, 21), (-101, -100), (1, 1 + 2**-12), (5, 5 + 2**-10)]
    with_parameters("truncated_normal", stats.truncnorm, near + far, (np.float32, np.float64))


def gamma_family():
    """All have one shape, so that they share the compilation of their loop."""
    return {
        "gamma": (stats.gamma, [(0.01,), (1,), (300,), (1e4,)], (np.float16, np.float32)),
        "loggamma": (stats.loggamma, [(1e-30,), (1e-8,), (1,), (1e6,)], (np.float32,)),
        "chisquare": (stats.chi2, [(0.02,), (1,), (50,), (1e3,)], (bfloat16,)),
        "t": (stats.t, [(0.05,), (1,), (1e6,), (1e300,)], (bfloat16,)),
        "beta": (stats.beta, [(1e-3, 1e-3), (0.01, 1e6), (1e8, 1e8), (2, 1e12)], (np.float32,)),
    }


def dirichlet():
    for alpha in (np.array([1e-30, 2e-30, 3e-30, 4e-30]), np.array([1e-310, 2e-310, 3e-310, 4e-310])):
        x = np.asarray(random.dirichlet(KEY, alpha, (N,), bfloat16)).astype(float)
        assert (x.sum(-1) == 1).all() and (x.max(-1) == 1).all()
        require_counts(x.argmax(-1), np.arange(3), np.array([0.1, 0.3, 0.6]), alpha)
    x = np.asarray(random.dirichlet(KEY, np.full(4, 2.0**84), (N,), np.float64))
    require_continuous((x[:, 0] - 0.25) * 2.0**43 * 4 / 3**0.5, stats.norm(), "large")


def poisson():
    for (mean,), x in by_row(random.poisson, [(1e-3,), (9.999,), (1e10,), (1e15,), (4e18,)]):
        if mean < 10:
            require_counts(x, np.arange(30), stats.poisson.cdf(np.arange(30), mean), mean)
        else:
            require_continuous((x - int(mean)) / mean**0.5, stats.norm(), mean)


def binomial():
    rows = [(1e30, 3e-30), (1e300, 5e-299), (1e12, 1 - 2.0**-36), (1e15, 0.3), (1e20, 1e-9)]
    for (n, p), x in by_row(random.binomial, rows, dtype=np.float64):
        if n * p * (1 - p) < 100:
            require_discrete(x if p < 0.5 else n - x, stats.poisson(n * min(p, 1 - p)), (n, p))
        else:
            require_continuous((x - n * p) / (n * p * (1 - p)) ** 0.5, stats.norm(), (n, p))


def geometric():
    for dtype in (bfloat16, np.float32, np.float64):
        for (p,), x in by_row(random.geometric, [(0.25,), (2**-7,), (2**-30,), (2**-50,)], dtype):
            edges = np.floor(np.log1p(-LEVELS) / np.log1p(-p))
            require_counts(x, edges, -np.expm1(edges * np.log1p(-p)), (p, dtype))
            assert stats.binomtest(int((x % 2).sum()), N, 1 / (2 - p)).pvalue > SIGNIFICANCE


def bernoulli():
    for dtype, mode in [(bfloat16, "low"), (np.float16, "low"), (bfloat16, "high"), (np.float32, "low")]:
        rows = [(0,), (2**-24,), (2**-12,), (2**-9,), (77 / 256,), (255 / 256,), (1,)]
        for (p,), x in by_row(random.bernoulli, rows, dtype, mode=mode):
            assert stats.binomtest(int(x.sum()), N, p).pvalue > SIGNIFICANCE, (p, dtype, mode)


def rademacher():
    for x in both(lambda key: random.rademacher(key, N, bfloat16)):
        require_counts(x.astype(float), np.array([-1]), np.array([0.5]), "rademacher")


def bits():
    for dtype in (np.uint16, np.uint64):
        for x in both(functools.partial(random.bits, shape=N, dtype=dtype)):
            require_uniform(x, 0, np.iinfo(dtype).max + 1, dtype)


def randint():
    draw = lambda key, low, high, shape, dtype: random.randint(key, shape, low, high, dtype)
    spans = {
        None: [(0, 2 * 10**9), (-(2**31), 10**9), (0, 3 * 2**31), (-(2**62), 2**63 - 1), (0, 7 * 10**18)],
        np.int32: [(0, 2 * 10**9), (-(2**31), 2**31), (-(2**31), 2**30), (0, 10**8)],
        np.uint32: [(0, 3 * 10**9), (2**30, 2**32), (0, 2**32)],
        np.uint64: [(0, 3 * 2**62), (2**63, 2**63 + 7 * 10**18)],
    }
    for dtype, rows in spans.items():
        for row, x in by_row(draw, rows, np.uint64 if dtype == np.uint64 else np.int64, dtype=dtype):
            require_uniform(x, *row, (row, dtype))
            require_uniform(random.randint(KEY, N, *row, dtype).to_numpy(), *row, (row, dtype))
            assert stats.chisquare(np.bincount((x % 15).astype(int))).pvalue > SIGNIFICANCE


def categorical():
    for x in both(lambda key, logits: random.categorical(key, logits, shape=500), np.zeros(2000, bfloat16)):
        require_uniform(x + 0.5, 0, 2000, "equal")
    logits = np.array([[0, -5, -7, 1], [1e9, 1e9, -INF, 1e9], [-3e38] * 4, [-1e7, -1e7 - 1, -1e7 - 2, -1e7]])
    for dtype in (bfloat16, np.float32):
        for x in both(
            lambda key, logits: random.categorical(key, logits, shape=(N, 4)), logits.astype(dtype)
        ):
            for row, column in zip(logits.astype(dtype).astype(float), x.T):
                chances = np.exp(row - row.max())
                require_counts(column, np.arange(4), np.cumsum(chances) / chances.sum(), (row, dtype))
    masked = np.tile(np.float32([0, -1e9, -1e9, -1e9]), (2000, 1))
    for x in both(
        lambda key, logits: random.categorical(key, logits, shape=(2, 2000), replace=False), masked
    ):
        require_counts(x[1], np.arange(4), np.arange(4) / 3, "masked")


def choice():
    for x in both(lambda key: random.choice(key, 2 * 10**9, (N,))):
        require_uniform(x, 0, 2 * 10**9, "many")
    # Each small chance is under half a rounding of the float32 sum before it.
    for dtype in (bfloat16, np.float32):
        p = np.concatenate([[1], np.tile([0, 2.0**-26, 2.0**-26, 2.0**-25], 2**17)]).astype(dtype)
        for x in both(lambda key, p: random.choice(key, p.size, (N,), p=p), p):
            assert stats.binomtest(int((x > 0).sum()), N, 1 / 129).pvalue > SIGNIFICANCE
            require_counts((x[x > 0] - 1) % 4, np.arange(3), np.array([0, 0.25, 0.5]), dtype)
    x = np.asarray(random.choice(KEY, 3, (N,), p=np.full(3, 3e38, np.float32)))
    require_counts(x, np.arange(3), np.arange(1, 4) / 3, "large")
    require_shuffled(random.choice(KEY, 2**19, (2**19,), False, np.ones(2**19, np.float32)))


def require_shuffled(order):
    """Ties in a sort's keys would leave too many neighbors in ascending order."""
    rises = (np.diff(np.asarray(order)) > 0).sum()
    assert abs(rises - (order.size - 1) / 2) < 4.5 * (order.size / 12) ** 0.5


def permutation():
    for order in both(lambda key: random.permutation(key, 2**17)):
        require_shuffled(order)
        require_uniform(order[:5000] + 0.5, 0, 2**17, "start")


def multivariate_normal():
    factor = np.array([[1, 0, 0], [0.6, 0.8, 0], [-0.5, 0.3, 0.7], [0.2, -0.9, 0.1]])
    scales = np.array([1e-12, 1, 1e12, 1e-3])[:, None]
    full = np.concatenate([factor, np.eye(4)[:, 3:]], 1)
    roots = [factor, full * scales, factor * scales, factor * [[1], [0], [1], [1]], full, 0 * full]
    covs = np.array([root @ root.T for root in roots], np.float32)
    for method in ("cholesky", "eigh", "svd"):
        draw = functools.partial(random.multivariate_normal, shape=(N // 5, len(covs)), method=method)
        for x in both(draw, np.zeros(4, np.float32), covs):
            for cov, samples in zip(covs.astype(float), x.astype(float).swapaxes(0, 1)):
                deviations = np.sqrt(cov.diagonal())
                error = np.abs(samples.T @ samples / len(samples) - cov)
                assert (error <= 0.06 * np.outer(deviations, deviations)).all(), (method, cov)
            assert np.abs(x[:, 0] @ np.linalg.svd(factor)[0][:, -1]).max() < 5e-3


def orthogonal():
    for q in both(lambda key: random.orthogonal(key, 3, (N // 5,), bfloat16)):
        require_continuous(q[:, 1, 2], stats.uniform(-1, 2), "orthogonal")


def derived():
    """The samplers that transform others, with their distributions."""
    triangle = lambda left, mode, right: stats.triang((mode - left) / (right - left), left, right - left)
    return {
        "pareto": (stats.pareto, [(0.2,), (300,)]),
        "rayleigh": (lambda scale: stats.rayleigh(0, scale), [(1e-30,), (2,)]),
        "triangular": (triangle, [(0, 0, 1), (-1e30, 1, 1e30), (2, 3, 3)]),
        "wald": (stats.invgauss, [(0.01,), (1,), (1e6,)]),
        "weibull_min": (lambda scale, k: stats.weibull_min(k, 0, scale), [(2, 0.2), (1, 50)]),
        "f": (stats.f, [(0.1, 1), (2, 0.2), (5, 7), (1e4, 1e4)]),
        "generalized_normal": (stats.gennorm, [(0.1,), (1,), (2,), (40,)]),
    }


def eagerly(name, family, rows):
    columns = np.array(rows, float).T
    for row, x in zip(rows, np.asarray(getattr(random, name)(KEY, *columns, shape=(N, len(rows)))).T):
        require_continuous(x, family(*row), row)


def maxwell():
    require_continuous(np.asarray(random.maxwell(KEY, (N,))), stats.maxwell(), "maxwell")


def double_sided_maxwell():
    x = np.asarray(random.double_sided_maxwell(KEY, 1.0, 2.0, (N,))) - 1
    require_continuous(abs(x), stats.maxwell(0, 2), "size")
    require_discrete(x > 0, stats.bernoulli(0.5), "sign")


def ball():
    for p in (0.5, 2, 1000):
        x = np.asarray(random.ball(KEY, 4, p, (N,))).astype(float)
        largest = abs(x).max(-1)
        require_uniform((largest * np.linalg.norm(x / largest[:, None], p, -1)) ** 4, 0, 1, p)


def multinomial():
    p = np.array([0.001, 0.6, 0, 0.399])
    x = np.asarray(random.multinomial(KEY, 500, p, shape=(N, 4)))
    assert (x.sum(-1) == 500).all() and not x[:, 2].any()
    for column in (0, 1, 3):
        require_discrete(x[:, column], stats.binom(500, p[column]), column)


CHECKS = {
    **{name: functools.partial(eagerly, name, *row) for name, row in derived().items()},
    **{f.__name__: f for f in (maxwell, double_sided_maxwell, ball, multinomial)},
    "normal": functools.partial(plain, "normal", stats.norm()),
    "exponential": functools.partial(plain, "exponential", stats.expon()),
    "laplace": functools.partial(plain, "laplace", stats.laplace()),
    "logistic": functools.partial(plain, "logistic", stats.logistic()),
    "cauchy": functools.partial(plain, "cauchy", stats.cauchy()),
    "lognormal": functools.partial(plain, "lognormal", stats.lognorm(30.1), sigma=30.1),
    **{name: functools.partial(with_parameters, name, *row) for name, row in gamma_family().items()},
    **{
        f.__name__: f for f in (uniform, gumbel, truncated_normal, dirichlet, multivariate_normal, orthogonal)
    },
    **{f.__name__: f for f in (poisson, binomial, geometric, bernoulli, rademacher, bits, randint)},
    **{f.__name__: f for f in (categorical, choice, permutation)},
}


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.sweep
def test_the_distribution(name):
    CHECKS[name]()


def test_every_sampler_is_checked():
    keys = {
        "PRNGKey",
        "clone",
        "fold_in",
        "key",
        "key_data",
        "key_dtype",
        "key_impl",
        "split",
        "wrap_key_data",
    }
    assert set(CHECKS) == set(random.__all__) - keys
