import numpy as np
import pytest

import tracejit
from tests.numpy.tables import assert_same, normal
from tracejit.image import resize, scale_and_translate


def test_known_values():
    x = np.array([0, 4, 8, 20], np.uint8)
    assert_same(resize(x, (6,), "nearest"), x[[0, 1, 1, 2, 3, 3]])
    assert_same(resize(x, (2,), "area"), np.array([2.0, 14]))
    assert_same(resize(x[:2], (4,), "linear"), np.array([0.0, 1, 3, 4]))
    assert_same(resize(x, (0,), "linear"), np.zeros(0))


def test_an_infinity_stays_where_it_is():
    found = resize(np.array([np.inf, 1, 1, 1]), (2,), "area")
    assert_same(found, np.array([np.inf, 1]))


@pytest.mark.parametrize("method", ["linear", "cubic", "cubic-pytorch", "lanczos3", "lanczos5", "area"])
def test_resizing_is_scaling(method):
    x, scales = normal(7, 5), np.array([3 / 7, 11 / 5])
    for antialias in (True, False):
        scaled = scale_and_translate(x, (3, 11), (0, 1), scales, np.zeros(2), method, antialias)
        assert_same(resize(x, (3, 11), method, antialias), scaled)


def test_a_translation_has_a_derivative():
    shifted = lambda shift: scale_and_translate(2 * np.arange(4.0), (4,), (0,), np.ones(1), shift, "linear")
    values, slopes = tracejit.jvp(shifted, (np.array([0.75]),), (np.ones(1),))
    assert_same([values, slopes], [np.array([0, 0.5, 2.5, 4.5]), np.array([0.0, -2, -2, -2])])


def test_errors():
    with pytest.raises(ValueError, match="each axis"):
        resize(np.ones((2, 2)), (4,), "linear")
    with pytest.raises(ValueError, match="bilinear"):
        resize(np.ones(2), (4,), "quadratic")
    with pytest.raises(ValueError, match="blends"):
        scale_and_translate(np.ones(2), (2,), (0,), np.ones(1), np.ones(1), "nearest")
