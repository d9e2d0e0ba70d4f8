"""`map_coordinates` against SciPy."""

import itertools

import numpy as np
import pytest
import scipy.ndimage

import tracejit
from tests.numpy.tables import every_way, normal
from tracejit import grad, jit, vmap
from tracejit.scipy.ndimage import map_coordinates

MODES = {"constant": "grid-constant", "wrap": "grid-wrap", **{m: m for m in ("nearest", "mirror", "reflect")}}


@every_way
@pytest.mark.parametrize("image", [normal(4, 5), normal(1, 3), (40 * normal(6)).astype(np.int16)])
def test_values(image, compiled):
    places, cases = 6 * normal(image.ndim, 7, 9), list(itertools.product((0, 1), MODES))

    def run(image, places):
        return [map_coordinates(image, places, order, mode, cval=3) for order, mode in cases]

    for (order, mode), got in zip(cases, (jit(run) if compiled else run)(image, places)):
        expected = scipy.ndimage.map_coordinates(image, places, order=order, mode=MODES[mode], cval=3)
        assert got.dtype == image.dtype
        np.testing.assert_allclose(got, expected, 1e-12, 1e-13, err_msg=f"{order} {mode}")


def test_ties_round_away_from_zero_and_coordinates_broadcast():
    assert map_coordinates(np.arange(1, 5), [[-0.5, 0.5, 1.5]], 0).tolist() == [0, 2, 3]
    image = normal(3, 4)
    assert map_coordinates(image, [np.arange(3)[:, None], np.arange(4)], 1).tolist() == image.tolist()


def test_a_fill_of_nan_leaves_the_last_element_alone():
    found = map_coordinates(np.array([1.0, 2]), [np.array([0, 1, 1.5])], 1, cval=np.nan)
    np.testing.assert_array_equal(found, [1, 2, np.nan])


def test_gradients_under_vmap_on_both_targets():
    slope = jit(vmap(grad(lambda image, x: map_coordinates(image, [x], 1), (0, 1)), (None, 0)))
    for device in ("cpu", "gpu-sim"):
        with tracejit.default_device(device):
            by_image, by_place = slope(np.array([1.0, 2, 6]), np.array([0.25, 1, 2.5]))
        assert by_image.tolist() == [[0.75, 0.25, 0], [0, 1, 0], [0, 0, 0.5]]
        assert by_place.tolist() == [1, 4, -6]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([0.0, 0.0], 3), NotImplementedError, "order 0 or 1"),
        (([0.0], 1), ValueError, "for each of its axes"),
        (([0.0, 0.0], 1, "edge"), ValueError, "expected mode"),
        (([np.ones(2), np.ones(3)], 1), ValueError, "map_coordinates: cannot broadcast"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        map_coordinates(np.ones((2, 2)), *arguments)


@every_way
@pytest.mark.parametrize(
    ("mode", "order", "expected"),
    [
        ("constant", 0, [-7, -7, -7]),
        ("constant", 1, [np.nan, -7, -7]),
        ("nearest", 0, [np.nan, 4, 1]),
        ("nearest", 1, [np.nan, 4, 1]),
        ("wrap", 0, [np.nan] * 3),
    ],
)
def test_coordinates_that_are_not_finite(mode, order, expected, compiled):
    sample = lambda x, where: map_coordinates(x, where, order, mode, cval=-7)
    found = (jit(sample) if compiled else sample)(
        np.float32([1, 2, 4]), np.float32([[np.nan, np.inf, -np.inf]])
    )
    np.testing.assert_array_equal(found, expected)


def test_float32_coordinates_keep_the_digits_of_float64_values():
    x, where = np.array([1.0, 2.0]), np.float32([1e-3, -1e-9])
    np.testing.assert_allclose(map_coordinates(x, [where], 1), 1 + where.astype(float), 1e-15)
