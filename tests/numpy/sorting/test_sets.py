"""Functions whose result's shape depends on the data: eagerly, and under jit with a size."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, evaluate, every_way, lines, normal, refuses
from tracejit import errors, grad, jit, vmap

ARRAYS = {
    "a": np.array([7, 3, 3, 9, 1, 7, 7, 4, 12]),
    "b": np.array([4, 8, 7, 4]),
    "f": np.array([2, np.nan, -0.0, 2, np.nan, 0, -1]),
    "m": np.array([[1, 0, 1, 5, 0], [0, 2, 0, 5, 0], [1, 0, 1, 5, 0], [1, 0, 1, 4, 0]]),
    "long": np.arange(300) * 37 % 211,
    "x": normal(9),
}


def test_eager_results_have_the_size_of_the_data():
    table = """
        np.unique(a); np.unique(m, True, True, True); np.unique(f, True, True, True)
        np.unique(a[:0], True, True, True)
        np.unique(f, equal_nan=False); np.unique(a[0], True, True); np.unique(a > 5)
        np.unique(a % 2 + 1j * (a % 3))
        np.unique(m, True, True, True, 0); np.unique(m, True, True, True, 1); np.unique(m[:, :0], axis=0)
        np.unique_all(m); np.unique_counts(f); np.unique_inverse(m)
        np.unique_values(f) => np.unique(f, equal_nan=False)
        np.unique_all(a).inverse_indices; np.union1d(m, f); np.intersect1d(a, b)
        np.intersect1d(a, m, False, True)
        np.intersect1d(f, f); np.intersect1d(a, b[:0], False, True); np.setdiff1d(a, b)
        np.setdiff1d(a[:0], b)
        np.setdiff1d(a[2:6], b[1:], True); np.setxor1d(a, b); np.setxor1d(f, b); np.setxor1d(a[:0], b)
        np.compress(b > 4, m, 0); np.compress([False, True], m); m.compress(b > 4, axis=1)
        np.compress(a == 3, b)
        np.extract(m > 1, m); np.extract(m > 9, m); np.trim_zeros(m[1]); np.trim_zeros(m[1], "f")
        np.trim_zeros(m)
        np.trim_zeros(m[1], "B"); np.trim_zeros(m * 0); np.trim_zeros(m[1:2], axis=1); np.trim_zeros(a[:0])
    """
    agree(table, ARRAYS, False)


@every_way
def test_sizes_cut_or_fill(compiled):
    table = """
        np.unique(a, size=2) => [1, 3]; np.unique(a, size=0) => a[:0]
        np.unique(a[:0], size=2, fill_value=5) => [5, 5]
        np.unique(b, True, True, True, size=4) => [4, 7, 8, 4], [0, 2, 1, 0], [0, 2, 1, 0], [2, 1, 1, 0]
        np.unique_counts(a, size=2) => [1, 3], [1, 2]
        np.unique_values(b, size=4, fill_value=-1) => [4, 7, 8, -1]
        np.unique_all(long, size=211) => np.unique_all(long)
        np.unique_inverse(m, size=5) => np.unique_inverse(m)
        np.unique(m, axis=0, size=4, fill_value=m[1]) => m[[1, 3, 0, 1]]
        np.union1d(a, b, size=7) => np.union1d(a, b)
        np.intersect1d(a, b, return_indices=True, size=3) => [4, 7, 4], [7, 0, 9], [0, 2, 4]
        np.setdiff1d(b, a, size=2) => [8, 0]; np.setxor1d(a, b, size=6) => [1, 3, 8, 9, 12, 1]
        np.compress(b > 4, m, 0, size=3, fill_value=-1) => np.vstack([m[1:3], np.full(5, -1)])
        np.extract(a > 7, a, size=3) => [9, 12, 0]; np.place(b, b < 8, a[:2], inplace=False) => [7, 8, 3, 7]
        np.isin(m, b); np.isin(long, long[:99] * 2, invert=True); np.isin(f, f, method="sort") => f == f
        np.isin(a, b[:0], method="binary_search") => a < 0; np.interp(9 * x, a[2:6], x[:4], period=-5)
    """
    agree(table, ARRAYS, compiled)


def test_without_a_size_the_error_asks_for_one():
    table = """
        np.unique(a); np.unique_all(a); np.union1d(a, b); np.intersect1d(a, b); np.setdiff1d(a, b)
        np.setxor1d(a, b); np.compress(b, a); np.extract(a, a)
    """
    for expression in lines(table):
        name = expression[3 : expression.index("(")]
        with pytest.raises(errors.ConcretizationTypeError, match=rf"{name}\(\) without size="):
            evaluate([expression], ARRAYS, compiled=True)


def test_transforms():
    slope = grad(lambda x: (tnp.unique(x) ** 2).sum() + tnp.extract(x > 2, x).sum())(np.array([3.0, 1, 3]))
    np.testing.assert_array_equal(slope, [7, 2, 1])
    with tracejit.default_device("gpu-sim"):
        got = jit(vmap(lambda row: tnp.unique_counts(row, size=3)))(ARRAYS["m"][:2])
        np.testing.assert_array_equal(tnp.unique(tnp.asarray(ARRAYS["b"])), [4, 7, 8])
    np.testing.assert_array_equal(got, [[[0, 1, 5], [0, 2, 5]], [[2, 2, 1], [3, 1, 1]]])


def test_errors():
    table = """
        np.unique(a, size=-1) => ValueError unique; np.compress(m, a) => ValueError vector
        np.compress(a, b) => IndexError past the end; np.place(a, a, b) => ValueError inplace=False
        np.place(a, b, b, inplace=False) => ValueError mask of 9; np.trim_zeros(a, "x") => ValueError trim
        np.interp(x, x, x, period=0) => ValueError period; np.isin(a, b, method="x") => ValueError method
    """
    refuses(table, ARRAYS)
