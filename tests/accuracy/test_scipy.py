"""The sweep, over `scipy.special` and `scipy.stats`.

In full it takes minutes, mostly to compile derivatives of loops. At the usual density it is cut down.
"""

import dataclasses
import inspect
import re

import pytest

from tests.accuracy import rare_rows, special_rows, stats_rows
from tests.accuracy.points import DTYPES
from tests.accuracy.sweep import DENSITY, check
from tracejit.scipy import special, stats

ROWS = [*special_rows.ROWS, *stats_rows.ROWS, *rare_rows.ROWS]
VALUES_ONLY = re.compile(r"inc|gamma\.(pdf|logcdf)|poisson\.(cdf|entropy)|dirichlet|poly|\.beta$")
SLOPES_ONLY = re.compile(r"beta|\.i[01]e|\.t\.|binom|multi")
"""tests/scipy has further derivatives of these, at a few points."""
LEFT_TO_THE_FULL_SWEEP = re.compile(
    r"loc,scale|chi2|\.(isf|sf|logsf)|(gamma|beta)\.cdf|gammaincc|(beta|binom|poisson|dirichlet|\.t)\.(p[dm]f|logcdf)"
)
"""These share nearly all their code with another row."""


def is_usual(row):
    """tests/scipy compares the rare functions with SciPy, which takes less time."""
    return not LEFT_TO_THE_FULL_SWEEP.search(row.name) and not any(row is rare for rare in rare_rows.ROWS)


def quick(row):
    """Fewer points, in float32, and fewer derivatives of the long Programs."""
    order = 0 if VALUES_ONLY.search(row.name) else 1 if SLOPES_ONLY.search(row.name) else 2
    return dataclasses.replace(row, count=4, dtypes=DTYPES[2:3], order=min(order, row.order))


@pytest.mark.parametrize(
    "row",
    ROWS if DENSITY > 1 else [quick(row) for row in ROWS if is_usual(row)],
    ids=str,
)
@pytest.mark.sweep
def test_values_and_derivatives(row):
    check(row)


def test_every_function_has_a_row():
    names = {f"special.{name}" for name in special.__all__}
    distributions = [name for name in stats.__all__ if inspect.ismodule(getattr(stats, name))]
    names |= {f"stats.{name}.{method}" for name in distributions for method in stats_rows.methods(name)}
    # The first three are nn's, and have their rows there. The others are not element-wise on reals.
    assert names - {row.name.partition("[")[0] for row in ROWS} == {
        *(f"special.{name}" for name in ("logsumexp", "softmax", "log_softmax")),
        *(
            f"special.{name}"
            for name in ("bernoulli", "bessel_jn", "lpmn", "lpmn_values", "sph_harm_y", "wofz")
        ),
        *(f"stats.multinomial.{name}" for name in ("logpmf", "pmf")),
    }
