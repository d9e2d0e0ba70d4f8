"""The sweep, over `scipy.special` and `scipy.stats`.

In full it takes minutes, mostly to compile derivatives of loops. At the usual density it is cut down.
"""

import dataclasses
import re

import pytest

from tests.accuracy import special_rows, stats_rows
from tests.accuracy.points import DTYPES
from tests.accuracy.sweep import DENSITY, check
from tracejit.scipy import special, stats

ROWS = [*special_rows.ROWS, *stats_rows.ROWS]
VALUES_ONLY = re.compile(r"inc|gamma\.(pdf|logcdf)|poisson\.(cdf|entropy)|dirichlet|poly|\.beta$")
SLOPES_ONLY = re.compile(r"beta|\.i[01]e|\.t\.|binom|multi")
"""tests/scipy has further derivatives of these, at a few points."""
LEFT_TO_THE_FULL_SWEEP = re.compile(
    r"loc,scale|chi2|\.(isf|sf|logsf)|(gamma|beta)\.cdf|gammaincc|(beta|binom|poisson|dirichlet|\.t)\.(p[dm]f|logcdf)"
)
"""These share nearly all their code with another row."""


def quick(row):
    """Fewer points, in float32, and fewer derivatives of the long Programs."""
    order = 0 if VALUES_ONLY.search(row.name) else 1 if SLOPES_ONLY.search(row.name) else 2
    return dataclasses.replace(row, count=4, dtypes=DTYPES[2:3], order=min(order, row.order))


@pytest.mark.parametrize(
    "row",
    ROWS if DENSITY > 1 else [quick(row) for row in ROWS if not LEFT_TO_THE_FULL_SWEEP.search(row.name)],
    ids=str,
)
def test_values_and_derivatives(row):
    check(row)


def test_every_function_has_a_row():
    names = {f"special.{name}" for name in special.__all__}
    names |= {f"stats.{name}.{method}" for name in stats.__all__ for method in stats_rows.methods(name)}
    # These are nn's, and have their rows there.
    assert names - {row.name for row in ROWS} == {
        "special.logsumexp",
        "special.softmax",
        "special.log_softmax",
    }
