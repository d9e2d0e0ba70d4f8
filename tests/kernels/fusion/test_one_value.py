"""A sum has one value, however many loops of a kernel use it."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import grad, jit

SHAPES = [(1, 8, 8), (4, 3, 8), (9, 16, 8), (3, 100, 8), (300, 16, 8), (50, 7, 33), (9, 3, 300)]


@pytest.fixture(params=["cpu", "gpu-sim"], autouse=True)
def device(request):
    with tracejit.default_device(request.param):
        yield


def normal(shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("axis", [1, None])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_largest_sum_equals_one_of_the_sums(shape, axis):
    def peaks(x):
        sums = (x * x).sum(-1)
        return sums, sums.max(axis, keepdims=True), sums == sums.max(axis, keepdims=True)

    sums, peak, is_peak = map(np.asarray, jit(peaks)(normal(shape)))
    np.testing.assert_array_equal(peak, sums.max(axis, keepdims=True))
    np.testing.assert_array_equal(is_peak, sums == peak)


def test_a_sum_that_is_unrolled_in_one_loop_and_not_in_the_other():
    def is_peak(x):
        sums = (x * x).sum(1)
        return sums, sums == sums.max()

    for x in normal((20, 3, 5, 3)):
        sums, found = map(np.asarray, jit(is_peak)(x))
        np.testing.assert_array_equal(found, sums == sums.max())


@pytest.mark.parametrize("shape", SHAPES)
def test_the_gradient_of_the_largest_sum(shape):
    x = normal(shape)
    sums = (x * x).sum(-1, keepdims=True)
    gradient = jit(grad(lambda x: (x * x).sum(-1).max(1).sum()))(x)
    np.testing.assert_array_equal(gradient, np.where(sums == sums.max(1, keepdims=True), 2 * x, 0))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_nearest_centre(shape):
    def nearest(points, centres):
        return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)

    points, centres = np.split(normal((shape[0] + shape[1], shape[2])), [shape[0]])
    np.testing.assert_array_equal(jit(nearest)(points, centres), nearest(points, centres))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sum_that_is_stored_and_spread_beside_a_coarser_one(shape):
    def sums(x):
        rows = x.sum(-1)
        return x.sum((1, 2)), rows, tnp.where(x > 9, x, rows[..., None])

    _, rows, spread = jit(sums)(normal(shape))
    np.testing.assert_array_equal(spread, np.broadcast_to(np.asarray(rows)[..., None], shape))


def test_short_sums_that_are_too_many_to_unroll(monkeypatch):
    monkeypatch.setattr("tracejit.kernels.loops.normalize._UNROLLED_NODES", 0)
    for shape in [(4, 12, 4), (1, 5, 4), (50, 2, 3), (3, 100, 4), (200, 3, 4)]:
        test_the_largest_sum_equals_one_of_the_sums(shape, 1)
