"""The sweep, over the element-wise functions of `numpy`, `lax` and `nn`."""

import pytest

from tests.accuracy import elementary_rows, network_rows
from tests.accuracy.sweep import check


@pytest.mark.parametrize("row", [*elementary_rows.ROWS, *network_rows.ROWS], ids=str)
def test_values_and_derivatives(row):
    check(row)
