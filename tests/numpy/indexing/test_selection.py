"""take, put, searching, counting and segments."""

import numpy as np

from tests.numpy.tables import agree, every_way, normal, refuses

ARRAYS = {
    "x": normal(3, 4),
    "v": np.array([0, 1, 1, 2.5, 7, np.nan]),
    "q": np.array([-1, 1, 2, 7, 9, np.nan]),
    "k": np.array([2, 0, -1], np.int32),
    "bad": np.array([-5, -1, 1, 4]),
    "n": np.array([3, 0, 3, 1]),
}


@every_way
def test_take_and_put(compiled):
    table = """
        np.take(x, k); x.take(k[None], 1); np.take(x, 1, 0); np.take(x, [0, 2], -1)
        np.take(x, bad, 1, mode='clip'); np.take(x, bad, 1, mode='wrap'); np.take(x, k, 0, mode='raise')
        np.take(x, bad, 1) => x[:, [0, 3, 1, 0]] * [nan, 1, 1, nan]; np.take_along_axis(x, k[:, None], 1)
        np.take_along_axis(x, k[None], 1); np.take_along_axis(x[:1], k[:, None], 1)
        np.take_along_axis(x, k, None); np.take_along_axis(x, k[:0, None], 0)
        np.take_along_axis(x[0], bad, fill_value=0) => x[0, [0, 3, 1, 0]] * [0, 1, 1, 0]
        np.take_along_axis(x[0], bad, mode='clip') => x[0, [0, 3, 1, 3]]
        np.take_along_axis(x[0], bad, mode='one_hot') => x[0, [0, 3, 1, 0]] * [0, 1, 1, 0]
        np.ravel_multi_index((bad, n), (2, 3), 'ignore') => 3 * bad + n
        np.put_along_axis(x, k[:, None], 0, 1, False) => x * (np.arange(4) != k[:, None] % 4)
        np.put(n, bad, [7, 8], inplace=False) => np.array([3, 7, 3, 8])
        np.put(n, bad, 9, 'clip', inplace=False) => np.array([9, 9, 3, 9])
        np.put(n, bad[-1], 9, 'wrap', inplace=False) => np.array([9, 0, 3, 1])
        np.fill_diagonal(x, 0, inplace=False) => x * (1 - np.eye(3, 4))
        np.choose(bad, [x[0], 1.0], mode='clip'); np.choose(bad, x, mode='wrap')
        np.unravel_index(n, (2, 1, 2)); np.ravel_multi_index((bad, n), (2, 3), 'wrap', 'F')
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_searching(compiled):
    table = """
        np.searchsorted(v, q); np.searchsorted(v, q, 'right'); np.searchsorted(v[:0], q)
        v[:4].searchsorted(1); np.searchsorted(n, bad, sorter=np.array([1, 3, 0, 2])); np.digitize(q, v[:5])
        np.digitize(q[:5], v[4::-1], True); np.isin(x > 0, n); np.isin(bad, n, invert=True)
        np.interp(q, v[:5], v[:5] ** 2); np.interp(x, q[:3], k, -9, 9); np.interp(q[:5], v[:1], v[4:5])
        np.interp(q[:5], v[:2], v[:2], 'extrapolate', 'extrapolate') => q[:5]
        np.bincount(n, length=5) => np.bincount(n, minlength=5)
        np.bincount(bad, x[0], length=2) => np.array([0, x[0, 2]])
        np.nonzero(n, size=2) => (np.array([0, 2]),)
        np.flatnonzero(n, size=5, fill_value=-1) => np.array([0, 2, 3, -1, -1])
        np.argwhere(n.reshape(2, 2), size=4) => np.array([[0, 0], [1, 0], [1, 1], [0, 0]])
    """
    agree(table, ARRAYS, compiled)


def test_sizes_that_depend_on_values():
    table = """
        np.nonzero(x > 0); np.where(x > 0); np.argwhere(x > 0); np.argwhere(n[0]); np.flatnonzero(x > 0)
        np.bincount(n); np.bincount(n, x[0], 6); np.repeat(x, n, 1); np.choose(n % 3, x)
        np.ravel_multi_index((n, n), (4, 5)); ops.segment_sum(n, n) => np.array([0, 1, 0, 6])
    """
    agree(table, ARRAYS, compiled=False)


@every_way
def test_segments(compiled):
    table = """
        ops.segment_sum(x.T, n, 4) => np.stack([x[:, 1], x[:, 3], 0 * x[:, 0], x[:, 0] + x[:, 2]])
        ops.segment_prod(bad, n, 4) => np.array([-1, 4, 1, -5])
        ops.segment_sum(n, bad, 2) => np.array([0, 3])
        ops.segment_max(bad * 1.0, n, 4) => np.array([-1, 4, -inf, 1])
        ops.segment_min(bad, n, 3) => np.array([-1, 4, 2**63 - 1])
        ops.segment_sum(n, bad, 2, mode='clip') => np.array([3, 4])
    """
    agree(table, ARRAYS, compiled)


def test_errors():
    table = """
        np.take(x, v) => TypeError integers; np.take(x, bad, 1, mode='raise') => IndexError index -5
        np.take_along_axis(x, k, 1) => ValueError axes; np.put(n, 0, 1) => ValueError inplace=False
        np.choose(k, x[:, :3]) => ValueError got -1; np.searchsorted(x, 0) => ValueError vector
        np.bincount(v) => TypeError integers; ops.segment_sum(x, n, 4) => ValueError each row
        np.nonzero(n[0]) => ValueError
    """
    refuses(table, ARRAYS)


def test_an_empty_mask_fits_any_axis():
    table = """
        x[n[:0] > 0]; x[x[:, :0] > 0]; x[:, n[:0] > 0]
        x.at[n[:0] > 0].set(1) => x; x.at[x[:0] > 0].add(x[0, :0]) => x
    """
    agree(table, ARRAYS, False)
