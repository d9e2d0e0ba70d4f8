"""The library on huge arrays: right positions, and no copy that is many times the array's size."""

import tracemalloc

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.huge import LONG, MATRIX, marked
from tracejit import ShapeDtypeStruct, jit
from tracejit.numpy import blocks

X = np.random.default_rng(0).integers(-3, 4, (37, 5, 41)).astype(np.int8)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "HUGE", 1000)
    monkeypatch.setattr(blocks, "BLOCK", 100)


def same(got, expected):
    np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


def with_peak(function, *args):
    tracemalloc.start()
    try:
        return function(*args), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.sweep
def test_an_eager_sum_is_not_widened_whole():
    x, _, values = marked(LONG)
    total, peak = with_peak(tnp.sum, x)
    assert total == values.sum() and peak < 1 << 25


def test_eager_positions_slices_and_gathers():
    host, places, values = marked(MATRIX)
    x = tnp.from_dlpack(host)
    results, peak = with_peak(lambda: (x[*places], x.T[*places[::-1]], x[::-1, -70:][0], x.max()))
    for got, expected in zip(results, (values, values, host[-1, -70:], values.max())):
        same(got, expected)
    assert peak < 1 << 25
    assert tnp.argmax(host) == host.size - 1


@pytest.mark.parametrize("name", ["sum", "prod", "any", "all", "count_nonzero"])
@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2)])
def test_reductions_by_blocks(small_blocks, name, axis):
    options = [{}, {"keepdims": True}]
    options += [{"where": X[0] > 0}] * (name != "count_nonzero")
    options += [{"initial": 3, "dtype": np.int32}] * (name in ("sum", "prod"))
    x = X | 1 if name == "prod" else X
    for chosen in options:
        same(getattr(tnp, name)(x, axis, **chosen), np.asarray(getattr(np, name)(x, axis, **chosen)))


def test_a_sum_by_blocks_keeps_its_weakness(small_blocks):
    assert (tnp.asarray(X) > 0).sum().weak_type == (tnp.asarray(X[0]) > 0).sum().weak_type


@pytest.mark.parametrize(
    "index", [(X,), (slice(1, 4), X), (None, 2, X, slice(None, None, -2)), (1, slice(3), X)]
)
def test_narrow_indices_by_runs(small_blocks, index):
    table = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)
    same(tnp.asarray(table)[index], table[index])


def test_bad_narrow_indices_by_runs(small_blocks):
    at = np.zeros(2000, np.int8)
    at[[777, 1500]] = 9, 8
    same(tnp.take(tnp.arange(1, 5), at, fill_value=0), (at == 0).astype(np.int64))
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        tnp.arange(4)[at]


def test_bincount_by_runs(small_blocks):
    x = np.abs(X.ravel())
    same(tnp.bincount(x), np.bincount(x))
    same(tnp.bincount(x, np.arange(x.size) / 2), np.bincount(x, np.arange(x.size) / 2))


@pytest.mark.parametrize("density", [0, 0.002, 0.5, 1])
@pytest.mark.parametrize("size", [1, 30, 118])
def test_nonzero_by_rows(small_blocks, density, size):
    mask = np.random.default_rng(1).random(X.shape) < density
    mask[-1, -1, -1] = density > 0
    expected = [np.concatenate([at, np.full(size, -1)])[:size] for at in mask.nonzero()]
    for way in (lambda f: f, jit):
        same(
            tnp.stack(way(lambda mask: tnp.nonzero(mask, size=size, fill_value=-1))(mask)), np.stack(expected)
        )


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_nonzero_keeps_no_count_for_each_element(target):
    first = lambda x: tnp.nonzero(x, size=9)
    assert tracejit.explain(first, ShapeDtypeStruct(LONG, np.int8), target=target).peak_bytes < 1.1 * LONG[0]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (tnp.linalg.eigh, (32767, 32767)),
        (tnp.linalg.svd, (23171, 23171)),
        (tnp.linalg.svd, (46341, 20)),
        (tnp.linalg.cholesky, (46341, 46341)),
        (tnp.linalg.qr, (2**27, 16)),
    ],
)
def test_lapack_is_not_given_sizes_that_overflow(function, shape):
    with pytest.raises(ValueError, match="LAPACK counts in 32 bits"):
        tracejit.explain(function, ShapeDtypeStruct(shape, np.float32))
