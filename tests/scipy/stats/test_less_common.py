"""The less common distributions against SciPy, inside their supports and beyond them."""

import numpy as np
import pytest
from scipy import stats as reference

from tests.accuracy.stats_rows import methods
from tracejit import grad
from tracejit.scipy import stats

POINTS = np.array([-30, -2, -1, 0, 0.25, 0.5, 1, 1.5, 2, 3, 5, 7, 12, np.nan])
PARAMETERS = [
    ("betabinom", (7, 0.5, 2.5, -1)),
    ("gennorm", (1.5,)),
    ("geom", (0.3, 1)),
    ("geom", (1.0,)),
    ("gumbel_l", (0.5, 2)),
    ("gumbel_r", (0.5, 20)),
    ("nbinom", (2.5, 0.3)),
    ("nbinom", (0.5, 1.0)),
    ("pareto", (2.5, -1, 1.25)),
    ("truncnorm", (-1, 2, 0.5, 2)),
    ("truncnorm", (40, np.inf, -39.9, 1)),
    ("truncnorm", (-np.inf, -3, 6.5, 1)),
    ("truncnorm", (2, 1)),
    ("vonmises", (800.0,)),
    ("wrapcauchy", (0.9,)),
]


@pytest.mark.parametrize(("name", "parameters"), PARAMETERS)
def test_values(name, parameters):
    for method, function in methods(name).items():
        with np.errstate(all="ignore"):
            expected = getattr(getattr(reference, name), method)(POINTS, *parameters)
        np.testing.assert_allclose(function(POINTS, *parameters), expected, 1e-10, 1e-15, err_msg=method)


def test_an_infinite_bound_leaves_the_gradient_finite():
    found = grad(lambda x, a, b: stats.truncnorm.logpdf(x, a, b), (0, 1, 2))(1.0, 0.0, np.inf)
    np.testing.assert_allclose(found, [-1, np.sqrt(2 / np.pi), 0], 1e-14)


def test_multinomial_takes_a_batch():
    x, n, p = (
        np.array([[1, 2, 0], [0, 0, 4], [1, 1, 0], [4, -1, 0]]),
        np.array([3, 4, 3, 3]),
        [0.25, 0.25, 0.5],
    )
    np.testing.assert_allclose(stats.multinomial.pmf(x, n, np.array(p)), reference.multinomial.pmf(x, n, p))
    with pytest.raises(ValueError, match=r"multinomial\.logpmf: cannot broadcast"):
        stats.multinomial.logpmf(x, 3, np.ones(2) / 2)


def test_a_distribution_is_imported_from_stats_itself():
    from tracejit.scipy.stats.norm import cdf

    assert cdf(0.0) == 0.5
