"""Products with dense arrays: values, dtypes, accuracy, memory and safety."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import tracejit
from tests.probes import assert_close, raises
from tests.sparse.matrices import (
    as_format,
    both_formats,
    both_patterns,
    every_way,
    messy,
    normal,
    padded,
    stencil,
)
from tracejit import grad, jit, tree, vmap
from tracejit.sparse import COO, CSR, structured_dot


@every_way
@both_formats
@both_patterns
def test_dense_on_either_side(way, kind, stored):
    def products(a, v, w, stack):
        return [a @ v, w @ a, a @ stack, structured_dot(a, v)]

    source, operands = messy(), (normal(7), normal(2, 9), normal(2, 7, 3))
    dense, (v, w, stack) = source.toarray(), operands
    expected = [dense @ v, w @ dense, dense @ stack, dense @ v]
    assert_close(way(products)(stored(as_format(kind, source)), *operands), expected)


def test_a_numpy_array_on_the_left_and_a_scipy_matrix_as_a_constant():
    source, x = messy(), normal(9)
    assert isinstance(x @ CSR.from_scipy(source), tracejit.Array)
    assert_close(jit(lambda w: structured_dot(w, source))(x), x @ source)


@every_way
@pytest.mark.parametrize("offsets", [(-3, 0, 1), (2,), (-1, 0, 1, 4, 5)])
def test_diagonals_of_a_wide_matrix(way, offsets):
    source = scipy.sparse.dia_array((normal(len(offsets), 44), offsets), (40, 44))
    a, v, w = CSR.from_scipy(source), normal(44), normal(40)
    assert_close(way(lambda a: [a @ v, w @ a])(a), [source @ v, w @ source])


@pytest.mark.parametrize("width", [(), (3,), (70,)])
def test_rows_of_every_length(width):
    lengths = np.array([*range(70), 255, 256, 257, 288, 289, 1100, 0, 5])
    rng, indptr = np.random.default_rng(0), np.concatenate([[0], lengths.cumsum()])
    parts = normal(indptr[-1]), rng.integers(0, 50, indptr[-1]), indptr
    a, x = CSR(parts, shape=(len(lengths), 50)), normal(50, *width)
    expected = scipy.sparse.csr_array(parts, a.shape) @ x
    assert_close([a @ x, jit(structured_dot)(a, x)], [expected] * 2)


@every_way
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_dtypes(way, dtype):
    dense, x = ((abs(normal(*shape)) * 2).astype(int).astype(dtype) for shape in ((6, 9), (9,)))
    dense, x = (dense * (1 + 2j), x * (2 - 1j)) if dtype == np.complex64 else (dense, x)
    got = way(structured_dot)(CSR.from_dense(dense), x)
    assert got.dtype == dtype
    np.testing.assert_array_equal(np.asarray(got), (dense @ x).astype(dtype))


def test_operands_are_promoted():
    a = CSR.from_dense(np.eye(2, dtype=np.int32))
    assert (a @ np.ones(2, np.float32)).dtype == np.float32
    assert (a.astype(np.float32) @ np.ones(2)).dtype == np.float64


@every_way
@both_formats
@both_patterns
def test_nothing_to_multiply(way, kind, stored):
    shapes = [((3, 4), (4,)), ((0, 4), (4, 2)), ((3, 0), (0,))]
    pairs = [(stored(kind.from_dense(np.zeros(shape))), np.ones(other)) for shape, other in shapes]
    pairs.append((stored(kind.from_dense(np.eye(2))), np.ones((2, 0))))
    got = way(lambda pairs: [a @ x for a, x in pairs])(pairs)
    assert_close(got, [np.zeros(3), np.zeros((0, 2)), np.zeros(3), np.zeros((2, 0))])


@every_way
@both_patterns
def test_an_infinity_reaches_only_the_rows_that_use_it(way, stored):
    source, x = stencil(8), normal(64)
    x[[0, 8, 63]] = np.inf, np.nan, -np.inf
    got = way(lambda a: [a @ x, a @ np.stack([x, x], 1), x @ a])(stored(CSR.from_scipy(source)))
    assert np.isfinite(source @ x).sum() == 56
    assert_close(got, [source @ x, source @ np.stack([x, x], 1), source @ x])


@pytest.mark.parametrize("way", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 2e-14)])
def test_a_long_row_is_summed_in_blocks(way, dtype, tolerance):
    count = 300_000  # one chain of additions is off by 3e-3 in float32, and 6e-12 in float64
    a = COO((np.full(count, 0.1, dtype), np.zeros(count, int), np.arange(count) % 5), shape=(2, 5))
    x = np.ones((5, 2), dtype)
    for got in way(lambda a, b: [a @ x[:, 0], a @ x, x[:, 0] @ b])(a, a.T.varying()):
        np.testing.assert_allclose(np.asarray(got)[0], count * float(dtype(0.1)), tolerance)


def test_the_same_bits_at_every_thread_count():
    a, results = CSR.from_scipy(messy(3000, 2000, 60_000)).astype(np.float32), []
    v, x = normal(2000).astype(np.float32), normal(2000, 4).astype(np.float32)
    for threads in (1, 3):
        with tracejit.config.override(num_threads=threads):
            results.append(jit(lambda a: [a @ v, a @ x])(a))
    assert_close(*results, tolerance=0)


@both_patterns
def test_memory_follows_the_entries(stored):
    size, width = 200_000, 8
    rng = np.random.default_rng(0)
    row = np.concatenate([np.zeros(size, int), np.arange(size)])  # one full row, and the diagonal
    a = stored(COO((normal(2 * size), row, rng.integers(0, size, 2 * size)), shape=(size, size)).tocsr())
    step = grad(lambda data, x, a: ((a.with_data(data) @ x) ** 2).sum(), (0, 1))
    peak = tracejit.explain(step, a.data, np.ones((size, width)), a).peak_bytes
    assert peak < 3 * 8 * size * width + 48 * a.nse


@every_way
@both_formats
def test_bad_indices_that_bypass_the_checks_stay_in_bounds(way, kind, monkeypatch):
    """The simulator faults on any access out of bounds. Every value is 1, so any entry gives 1."""
    monkeypatch.setattr("tracejit.sparse.validation.require_padded", lambda *args: None)
    leaves, structure = tree.flatten(kind.from_dense(np.ones((5, 4)), nse=20))
    junk = np.array([2**31 - 1, -(2**31), 7, -1, 10**6, 3], np.int32)
    a = tree.unflatten(structure, [leaves[0], *(np.resize(junk, x.shape) for x in leaves[1:])])
    for got in way(lambda a: [a @ np.ones(4), a @ np.ones((4, 2)), np.ones(5) @ a])(a):
        assert set(np.asarray(got).ravel()) <= set(range(21))
    with raises(ValueError, "to_scipy: expected"):
        a.to_scipy()


@every_way
def test_vmap_over_the_operand_the_values_and_the_pattern(way):
    sources = [messy(seed=seed) for seed in range(4)]
    a, xs, values = as_format(CSR, sources[0]), normal(4, 7), normal(4, 24)
    stacked = tree.map(lambda *x: np.stack(x), *[padded(as_format(CSR, source)) for source in sources])

    def mapped(stacked):
        by_values = vmap(lambda data: a.with_data(data) @ xs[0])(values)
        return [vmap(lambda x: a @ x)(xs), by_values, vmap(structured_dot)(stacked, xs)]

    expected = [
        xs @ sources[0].T,
        np.stack([a.with_data(data).to_scipy() @ xs[0] for data in values]),
        np.stack([source @ x for source, x in zip(sources, xs)]),
    ]
    assert_close(way(mapped)(stacked), expected)
    with raises(ValueError, "through vmap"):
        stacked @ xs[0]


def test_operands_that_do_not_fit():
    a = CSR.from_scipy(messy())
    for bad in (np.ones(9), np.ones((9, 7)), 2.0, a):
        with raises(ValueError, "matmul: expected the columns", "(9, 7)"):
            a @ bad
    with raises(TypeError, "structured_dot: expected a sparse matrix"):
        structured_dot(np.eye(2), np.eye(2))
    with raises(ValueError, "nse is for a sparse result"):
        structured_dot(a, np.ones(7), nse=3)
