"""Arrays of more than 2**31 and 2**32 elements, compiled for the CPU.

Operands are zero pages that nothing has touched, except for a few marks, so they take no memory.
"""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.huge import LONG, MATRIX, MIDDLE, MIDDLE_MATRIX, WIDE, assert_sparse, marked
from tracejit import ShapeDtypeStruct, jit, lax
from tracejit.lower_mlir.cpu import launcher


def shapes(*chosen):
    return pytest.mark.parametrize("shape", chosen, ids=str)


@shapes(LONG, MIDDLE)
def test_totals_and_positions(shape):
    x, (places,), values = marked(shape)
    totals = lambda x: (x.sum(), x.max(), x.min(), tnp.count_nonzero(x), x.argmax())
    expected = values.sum(), values.max(), values.min(), len(values), places[values.argmax()]
    assert tuple(map(int, jit(totals)(x))) == expected
    assert tracejit.explain(totals, ShapeDtypeStruct(shape, np.int8)).peak_bytes < 1 << 24


@shapes(LONG, (2**28, 16))
def test_a_float_sum_is_as_accurate_as_a_shorter_one(shape):
    total = jit(lambda x: (x + np.float32(0.1)).sum(0))(np.zeros(shape, np.int8))
    np.testing.assert_allclose(total, 0.1 * shape[0], 2e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_along_an_axis(axis):
    x, places, values = marked(MATRIX)
    sums = np.zeros(MATRIX[1 - axis], np.int64)
    np.add.at(sums, places[1 - axis], values)
    np.testing.assert_array_equal(jit(lambda x: x.sum(axis))(x), sums)


def test_positions_along_an_axis():
    x, (rows, _), _ = marked(MATRIX)
    expected = np.zeros(MATRIX[0], np.int64)
    expected[rows] = x[rows].argmax(1)
    np.testing.assert_array_equal(jit(lambda x: x.argmax(1))(x), expected)


@shapes(LONG, MIDDLE, MATRIX, MIDDLE_MATRIX, WIDE)
def test_slices_and_gathers(shape):
    x, places, _ = marked(shape)
    places = [np.resize(at, 67) for at in places]
    corner, window = [int(at.max()) - 1 for at in places], (2,) * len(shape)

    def views(x):
        flat, ends = x.reshape(-1), [slice(-70, None)] * x.ndim
        strides = [flat[:: 1 << 20], flat[:: 1 << 28], flat[:: 1 << 31], flat[:: -(1 << 26)]]
        return [x[*ends], x.T[*ends], x[::-1].reshape(-1)[:99], x.T.reshape(-1)[-99:], flat[-99::2], *strides]

    def picks(x, places, corner):
        back = [at - size for at, size in zip(places, shape)]
        return [x[*places], x.T[*places[::-1]], x[*back], lax.dynamic_slice(x, corner, window)]

    got = jit(lambda x, *args: views(x) + picks(x, *args))(x, places, corner)
    flat, ends = x.reshape(-1), [slice(-70, None)] * x.ndim
    expected = [x[*ends], x.T[*ends], x[::-1].flat[:99], x.T.flat[-99:], flat[-99::2]]
    expected += [flat[::step] for step in (1 << 20, 1 << 28, 1 << 31, -(1 << 26))]
    expected += [x[*places]] * 3 + [x[*[slice(start, start + 2) for start in corner]]]
    for found, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_narrow_indices_reach_all_that_they_can(dtype):
    x, (places,), _ = marked(LONG)
    places = np.resize([*places[places <= np.iinfo(dtype).max], *[-1] * (dtype == np.int32)], 67).astype(
        dtype
    )
    for way in (lambda f: f, jit):
        np.testing.assert_array_equal(way(lambda x, at: x[at])(tnp.from_dlpack(x), places), x[places])


@shapes(LONG, MIDDLE)
def test_a_bad_index_is_reported_in_full(shape):
    x, (size,) = marked(shape)[0], shape
    pick = jit(lambda x, at: x[at])
    for bad in (size, -size - 1, 2**33 + 1):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size {size}"):
            pick(x, np.array([0, size - 1, bad]))


def test_an_elementwise_result_reversed():
    x, (places,), _ = marked(LONG)
    assert_sparse(
        jit(lambda x: x[::-1] * 2 + x)(x),
        [*places, *(x.size - 1 - places)],
        lambda at: 2 * x[::-1][at] + x[at],
    )


def test_a_transpose():
    x, (rows, columns), _ = marked(WIDE)
    assert_sparse(jit(lambda x: x.T)(x), 2 * columns + rows, lambda at: x[at % 2, at // 2])


def test_scatters():
    x, (places,), _ = marked(LONG)

    def update(x, at):
        x = x.at[at].set(1).at[at].add(2).at[at[-1] + 1].set(9, mode="drop")
        return lax.dynamic_update_slice(x, tnp.full(1, 3, np.int8), [at[-1]])

    at = np.array([2**31 + 77, 2**32 + 77, x.size - 1])
    assert_sparse(jit(update)(x, at), [*places, *at], lambda where: np.where(np.isin(where, at), 3, x[where]))


def test_a_cumulative_sum():
    x, (places,), values = marked(LONG)
    got = jit(lambda x, at: tnp.cumsum(x, dtype=np.int8)[at])(x, np.stack([places, places - 1])[:, 1:])
    np.testing.assert_array_equal(got, [values.cumsum()[1:], values.cumsum()[:-1]])


def test_tasks_are_joined_when_the_pool_cannot_number_them(monkeypatch):
    x = np.arange(11 * 70 * 90, dtype=np.float32).reshape(11, 70, 90) % 7
    work = lambda x: (
        x.transpose(0, 2, 1) + 1,
        x @ x.transpose(0, 2, 1),
        x.sum((0, 1)),
        x - x.max(2, keepdims=True),
    )
    monkeypatch.setattr(launcher, "_MAX_TASKS", 4)
    with tracejit.config.override(num_threads=3):
        tracejit.tree.map(np.testing.assert_array_equal, jit(work)(x), work(x))


@pytest.mark.parametrize(
    ("function", "shape"),
    [(lambda x: x.transpose(0, 2, 1), (2**27 + 1, 16, 16)), (lambda x: x @ x, (2**27 + 1, 16, 16))],
)
def test_no_launch_has_more_tasks_than_the_pool_can_number(function, shape, monkeypatch):
    counts, launch = [], launcher.Launcher._launch
    monkeypatch.setattr(launcher.Launcher, "_launch", lambda *args: counts.append(args[3]) or launch(*args))
    with tracejit.config.override(num_threads=2):
        tracejit.explain(function, ShapeDtypeStruct(shape, np.float32))
    assert 1 < max(counts) < 2**27
