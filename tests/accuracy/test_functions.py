"""The sweep, over the element-wise functions of `numpy`, `lax` and `nn`."""

import dataclasses

import pytest

import tracejit.numpy as tnp
from tests.accuracy import elementary_rows, network_rows
from tests.accuracy.points import DTYPES
from tests.accuracy.sweep import DENSITY, SEED, check
from tracejit import grad, jit, nn

ROWS = [*elementary_rows.ROWS, *network_rows.ROWS]


@pytest.mark.parametrize("row", ROWS, ids=str)
@pytest.mark.sweep
def test_values_and_derivatives(row):
    if DENSITY > 1:
        check(row)
    else:
        # Compiling takes most of the time, so the rows take turns over the dtypes.
        check(
            dataclasses.replace(row, count=row.count // 2), [DTYPES[(ROWS.index(row) + SEED) % len(DTYPES)]]
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_slopes_where_the_value_rounds_to_one(dtype):
    slopes = lambda x: (grad(nn.sigmoid)(x), grad(tnp.tanh)(x / 2), grad(nn.sigmoid)(2 * x))
    for f in (slopes, jit(slopes)):
        got = list(map(float, f(tnp.asarray(20, dtype))))
        assert got == pytest.approx([2.0611536e-9, 8.2446145e-9, 4.2483543e-18], rel=1e-6, abs=0)
