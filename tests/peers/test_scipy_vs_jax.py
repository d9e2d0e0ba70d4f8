"""Where `scipy` and the samplers of matrices follow JAX rather than SciPy."""

import inspect

import jax
import jax.scipy.ndimage
import numpy as np
import pytest

from tracejit import random
from tracejit.scipy import ndimage, stats


@pytest.mark.parametrize("name", [name for name in stats.__all__ if inspect.ismodule(getattr(stats, name))])
def test_distributions_have_the_methods_and_arguments_of_jax(name):
    ours, theirs = getattr(stats, name), getattr(jax.scipy.stats, name)
    for method in [method for method in dir(theirs) if not method.startswith("_")]:
        found, expected = (inspect.signature(getattr(x, method)).parameters.values() for x in (ours, theirs))
        assert [(p.name, p.default) for p in found] == [(p.name, p.default) for p in expected], method


@pytest.mark.parametrize("mode", ["constant", "nearest", "wrap", "mirror", "reflect"])
def test_map_coordinates_at_halves(mode):
    image, places = np.float32([1, 2, 4, 8]), [np.arange(-9, 9, 0.5, np.float32)]
    for order in (0, 1):
        expected = jax.scipy.ndimage.map_coordinates(image, places, order, mode)
        np.testing.assert_array_equal(ndimage.map_coordinates(image, places, order, mode), expected)


def test_matrix_samplers():
    def draw(library):
        key, mean, cov = library.key(1), np.float32([1, 2]), np.float32([[2, 1], [1, 3]])
        normal = library.multivariate_normal(key, mean, cov, (4,), np.float32)
        return normal, *(library.orthogonal(key, 3, (2,), np.float32, m) for m in (2, 3, 5))

    for found, expected in zip(draw(random), draw(jax.random)):
        np.testing.assert_allclose(found, expected, atol=2e-5)
