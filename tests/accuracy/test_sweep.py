"""The sweep passes what is right, and finds the kinds of fault that it is for."""

import dataclasses
from math import inf

import mpmath as mp
import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.accuracy.points import POSITIVE, REAL
from tests.accuracy.references import derivatives
from tests.accuracy.sweep import Row, failures

SINGLE = (np.dtype(np.float32),)
LOG = Row("log", tnp.log, mp.log, (POSITIVE,), {0: (-inf, inf, -inf), inf: (inf, 0, 0)}, dtypes=SINGLE)


@pytest.mark.parametrize("x", [1e-300, 0.5, 700.0, -700.0])
def test_differences_resolve_a_slope_far_below_the_value(x):
    found = derivatives(mp.sigmoid, (x,), [[0]], (0,), 2, mp.ldexp(1, -1100))
    slope = mp.sigmoid(x) * mp.sigmoid(-x)
    assert mp.almosteq(found[0,][0], slope, 1e-15, 0)
    assert mp.almosteq(found[0, 0][0], -slope * mp.tanh(x / 2), 1e-15, 1e-18 * slope)


def test_right_functions_pass():
    assert not failures(LOG)
    assert not failures(
        Row("multiply", tnp.multiply, lambda x, y: x * y, (REAL, REAL), dtypes=SINGLE, count=4)
    )


def test_a_wrong_end_point_fails():
    assert "d[0] at (0.0,)" in failures(dataclasses.replace(LOG, limits={0: (-inf, 0)}))[0]


def test_a_slope_that_cancels_in_the_tail_fails():
    lines = failures(
        Row("x / (1 + x)", lambda x: x / (1 + x), lambda x: x / (1 + x), (POSITIVE,), dtypes=SINGLE)
    )
    assert any("d[0] " in line for line in lines)
    assert not any("d[] " in line for line in lines)
