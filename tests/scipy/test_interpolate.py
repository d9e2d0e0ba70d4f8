import numpy as np
import pytest
import scipy.interpolate

import tracejit
from tests.numpy.tables import assert_same, normal
from tracejit.scipy.interpolate import RegularGridInterpolator

GRID, VALUES = (np.array([-1, 0, 0.3, 2]), np.array([1.0, 0, -2])), normal(4, 3, 2)


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("fill", [np.nan, None])
def test_against_scipy(method, fill):
    x = np.concatenate([normal(9, 2), [[2, -2], [np.nan, 0]]])
    ours = RegularGridInterpolator(GRID, VALUES, method, False, fill)
    theirs = scipy.interpolate.RegularGridInterpolator(GRID, VALUES, method, False, fill)
    for points in (x, x[0], (x[:, :1], x[:, 1])):
        assert_same(ours(points), theirs(points))


def test_it_is_a_pytree_with_derivatives():
    line = RegularGridInterpolator([np.array([0.0, 4])], np.array([1.0, 9]))
    by_line, by_point = tracejit.grad(lambda f, x: f(x)[0], (0, 1))(line, np.ones(1))
    assert_same([by_line.values, by_point], [np.array([0.75, 0.25]), np.array([2.0])])


def test_errors():
    with pytest.raises(ValueError, match="vector of coordinates"):
        RegularGridInterpolator(GRID[::-1], VALUES)
    with pytest.raises(ValueError, match="2 coordinates"):
        RegularGridInterpolator(GRID, VALUES)(np.ones((2, 3)))


def test_the_ends_of_a_narrowed_grid_are_inside_it():
    axis = np.array([0, 0.1])  # 0.1 rounds up in float32
    with tracejit.config.override(narrow_inputs=True):
        assert_same(RegularGridInterpolator([axis], axis)(np.float32(axis)), np.float32(axis))
