"""Sums, scaling, and products of two sparse matrices."""

import gc
import weakref

import numpy as np
import pytest

from tests.probes import assert_close, raises
from tests.sparse.matrices import as_format, both_formats, both_patterns, every_way, messy, normal, padded
from tracejit import jit
from tracejit.errors import ConcretizationTypeError
from tracejit.sparse import COO, CSR, structured_dot


def written_out(results):
    return [x.to_scipy().toarray() if isinstance(x, CSR | COO) else x for x in results]


@every_way
@both_patterns
def test_sums_and_scaling(way, stored):
    def results(a, b, x):
        sums = [a.sum(), a.sum(0), b.sum(-1, keepdims=True), a.sum((0, 1))]
        return [*sums, a + b, b - a, a + a, x - a, -a * 2, x[0, 0] * b / 4, x * a, b * x[0], a / x[:, :1]]

    first, second, x = messy(), messy(seed=1), normal(9, 7)
    got = way(results)(stored(as_format(CSR, first)), stored(as_format(COO, second)), x)
    assert [type(y) for y in got[4:7]] == [CSR, COO, CSR]
    assert_close(written_out(got), results(first.toarray(), second.toarray(), x))


def test_dtypes_of_sums():
    small, wide = (CSR.from_dense(np.full((3, 1), 200, dtype)) for dtype in (np.uint8, np.float32))
    assert_close(
        [small.sum(0), (wide - small).data, (np.zeros((3, 1)) - small)[0]], [[600], [0, 0, 0], [-200]]
    )
    assert (wide * 0.5).dtype == sum([wide, wide]).dtype == np.float32
    assert np.asarray(COO.from_dense(np.array([[np.inf + 0j]])).sum(1)) == np.inf


def test_arithmetic_that_is_refused():
    a = CSR.from_scipy(messy())
    with raises(ValueError, "expected equal shapes"):
        a + a.T
    with raises(TypeError, "would fill it"):
        a + 1
    with raises(TypeError, "use @"):
        a * a
    with raises(ValueError, "cannot broadcast"):
        a * np.ones(9)
    with raises(ValueError, "expected the axis"):
        a.sum(2)


@every_way
@both_formats
def test_a_product_takes_its_pattern_from_fixed_operands(way, kind):
    first, second = messy(), messy(7, 8, seed=1)
    got = way(structured_dot)(as_format(kind, first), as_format(CSR, second))
    assert (type(got), got.nse) == (kind, (first @ second).nnz)
    assert_close(got.todense(), (first @ second).toarray())


@every_way
def test_a_product_of_varying_patterns_takes_a_capacity(way):
    first, second = messy(), messy(7, 8, seed=1)
    a, b, count = padded(as_format(CSR, first)), padded(as_format(COO, second)), (first @ second).nnz
    got = way(lambda a, b: structured_dot(a, b, nse=count))(a, b)
    assert (got.nse, got.to_scipy().nnz) == (count, count)
    assert_close(got.todense(), (first @ second).toarray())
    with raises(ValueError, f"structured_dot: the result has room for nse={count - 1} entries"):
        way(lambda a, b: structured_dot(a, b, nse=count - 1))(a, b)


def test_a_capacity_is_needed_only_for_traced_patterns():
    a = COO.from_dense(np.tri(3), nse=8)
    assert_close([(a @ a).todense(), jit(lambda: a @ a)().todense()], [np.tri(3) @ np.tri(3)] * 2)
    with raises(ConcretizationTypeError, "matmul", "Pass nse="):
        jit(lambda a: a @ a)(a)
    with raises(ValueError, "room for nse=5 entries, but needs 6"):
        structured_dot(a.fixed(), a.fixed(), nse=5)


@pytest.mark.parametrize("nse", [None, 4900])
def test_a_product_with_many_more_terms_than_entries(nse):
    x = normal(70, 70)
    a = CSR.from_dense(x, nse=nse)
    assert_close(jit(lambda a: structured_dot(a, a, nse=nse))(a).todense(), x @ x)


@pytest.mark.parametrize("nse", [None, 4])
def test_empty_products(nse):
    empty, full = (CSR.from_dense(x, nse=nse) for x in (np.zeros((2, 2)), np.ones((2, 2))))
    got = [structured_dot(empty, full, nse=nse), structured_dot(full, empty, nse=nse), empty + empty.T]
    assert_close(written_out(got), [np.zeros((2, 2))] * 3)


def test_a_shape_far_too_large_to_write_out():
    size = 3 * 10**9
    a = COO(([2.0, 3.0], [0, size - 1], [size - 1, 5]), shape=(size, size))
    total = jit(lambda a: a @ a + 2 * a.T)(a)
    assert_close([total.row, total.col, total.data], [[0, 5, size - 1], [5, size - 1, 0], [6, 6, 4]], 0)


def test_a_sum_does_not_keep_the_pattern_of_an_operand():
    eye, other = CSR.from_dense(np.eye(37)), CSR.from_dense(np.eye(37) + np.eye(37, k=5))
    assert (eye + other).nse == (eye @ other).nse == other.nse
    pattern = weakref.ref(other._pattern)
    del other
    gc.collect()
    assert pattern() is None
