"""Statistics of samples, and kernel density estimates, against SciPy."""

import numpy as np
import pytest
from scipy import stats as reference

from tracejit import jit, random
from tracejit.scipy import stats

RANDOM = np.random.default_rng(0)
TIED = RANDOM.integers(0, 4, (3, 9)).astype(float)
TIED[1, [2, 5]] = np.nan
DATA, WEIGHTS = RANDOM.normal(size=(2, 30)), RANDOM.random(30)


@pytest.mark.parametrize("policy", ["propagate", "omit"])
@pytest.mark.parametrize("axis", [0, -1, None])
def test_descriptive_statistics(axis, policy):
    options = {"axis": axis, "nan_policy": policy}
    for method in ("average", "min", "max", "dense", "ordinal"):
        expected = reference.rankdata(TIED, method, **options)
        np.testing.assert_array_equal(stats.rankdata(TIED, method, **options), expected)
    for name in ("mode", "sem"):
        found, expected = (getattr(x, name)(TIED, keepdims=True, **options) for x in (stats, reference))
        np.testing.assert_allclose(np.array(found, float), np.array(expected, float), strict=True)


def test_the_mode_of_nothing():
    np.testing.assert_array_equal(stats.mode(np.zeros((0, 2))), [[np.nan] * 2, [0] * 2])


@pytest.mark.parametrize("bandwidth", [None, "silverman", 0.3, lambda kde: 3 / kde.neff])
def test_density_estimates(bandwidth):
    def results(library):
        kde, line = (library.gaussian_kde(x, bandwidth, WEIGHTS) for x in (DATA, DATA[0]))
        overlaps = (
            kde.integrate_gaussian(np.ones(2), np.eye(2)),
            kde.integrate_kde(library.gaussian_kde(DATA + 1)),
        )
        return *kde(DATA[:, :3]), *kde.logpdf(np.array([50.0, 0])), *overlaps, line.integrate_box_1d(-1, 0.5)

    np.testing.assert_allclose(results(stats), results(reference), 1e-10)


def test_resampling_an_estimate_that_is_an_argument():
    kde = stats.gaussian_kde(DATA)
    x = np.asarray(jit(lambda kde: kde.resample(random.key(0), (100, 200)))(kde))
    assert x.shape == (2, 100, 200)
    np.testing.assert_allclose(np.cov(x.reshape(2, -1)), np.cov(DATA, ddof=0) + kde.covariance, atol=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.gaussian_kde(np.ones(1)), "at least two points"),
        (lambda: stats.gaussian_kde(DATA, "wide"), "bw_method"),
        (lambda: stats.gaussian_kde(DATA, weights=np.ones(3)), "30 weights"),
        (lambda: stats.gaussian_kde(DATA)(DATA.T), "points of 2 dimensions"),
        (lambda: stats.gaussian_kde(DATA).integrate_box_1d(0, 1), "one dimension"),
        (lambda: stats.rankdata(TIED, "first"), "method"),
        (lambda: stats.mode(TIED, nan_policy="raise"), "nan_policy"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
