"""Building matrices, converting them, refusing malformed ones, and passing them as pytrees."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

from tests.probes import assert_close, raises
from tests.sparse.matrices import as_format, both_formats, both_patterns, every_way, messy, normal
from tracejit import jit, lax, tree, vmap
from tracejit.errors import ConcretizationTypeError
from tracejit.sparse import COO, CSR


@both_formats
@pytest.mark.parametrize("container", ["array", "matrix"])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(kind, container, name):
    source = getattr(scipy.sparse, f"{name}_{container}")(messy(6, 8))
    source = source.tobsr((3, 2)) if name == "bsr" else source
    a, expected = kind.from_scipy(source), source.toarray()
    assert (a.shape, a.dtype, a.to_scipy().format) == ((6, 8), np.float64, kind.__name__.lower())
    assert_close([a.todense(), a.to_scipy().toarray()], [expected] * 2)


def test_entries_keep_their_order_and_are_copied():
    source = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 0, 3]), (2, 3))
    a = CSR.from_scipy(source)
    source.data[:], source.indices[:] = 0, 1
    a.to_scipy().indices[:] = 1
    assert_close([a.data, a.indices, a.indptr], [[1, 2, 4], [2, 0, 2], [0, 0, 3]])
    assert_close(a.todense(), [[0, 0, 0], [2, 0, 5]])
    assert repr(a) == "CSR(float64[2, 3], nse=3)"
    assert_close(COO(([1.0, 2.0], ([1, 1], [0, 0])), (2, 1)).todense(), [[0], [3]])
    assert_close(COO(([], [], []), shape=(1, 2)).todense(), [[0, 0]])


@every_way
@both_formats
@both_patterns
def test_transposes_and_changes_of_format(way, kind, stored):
    source = messy()
    results = way(lambda a: [a.T, a.tocsr(), a.tocoo(), a.todense()])(stored(as_format(kind, source)))
    assert list(map(type, results[:3])) == [kind, CSR, COO]
    got, dense = [a.to_scipy().toarray() for a in results[:3]], source.toarray()
    assert_close([*got, results[3]], [dense.T, dense, dense, dense])


@every_way
@both_formats
def test_from_dense(way, kind):
    dense = messy().toarray()
    dense[2, 2] = np.nan
    count = np.count_nonzero(dense)
    convert = way(
        lambda x: [kind.from_dense(x, nse=count), kind.from_dense(x, nse=70), kind.from_dense(dense)]
    )
    results = convert(dense)
    assert [a.nse for a in results] == [count, 70, count]
    assert [a.to_scipy().nnz for a in results] == [count] * 3
    assert_close([a.todense() for a in results], [dense] * 3)
    with raises(ValueError, f"room for nse={count} entries"):
        convert(dense + 1)


def test_a_traced_matrix_needs_a_capacity():
    with raises(ConcretizationTypeError, "CSR.from_dense", "Pass nse="):
        jit(CSR.from_dense)(np.eye(2))
    with raises(ValueError, "room for nse=1"):
        vmap(lambda x: COO.from_dense(x, nse=1))(np.stack([np.zeros((2, 2)), np.eye(2)]))
    with raises(ValueError, "expected a matrix"):
        CSR.from_dense(np.ones(3))
    with raises(TypeError, "integer for nse"):
        CSR.from_dense(np.eye(2), nse=2.5)


MALFORMED = [
    (CSR, [0, 3], [0, 1, 2], "indices from 0"),
    (CSR, [-1, 0], [0, 1, 2], "indices from 0"),
    (CSR, [0, 2**32], [0, 1, 2], "indices from 0"),
    (CSR, [0, 1], [0, 3, 2], "never fall"),
    (CSR, [0, 1], [1, 1, 2], "go from 0"),
    (CSR, [0, 1], [0, 1, 1], "number of values, 2"),
    (CSR, [0, 1], [0, 2], "indptr to be 3 integers"),
    (CSR, [0.0, 1.0], [0, 1, 2], "indices to be 2 integers"),
    (COO, [0, 2], [0, 0], "row from 0"),
    (COO, [0, 1], [0, -1], "col from 0"),
    (COO, [0], [0, 1], "row to be 2 integers"),
]


@every_way
@pytest.mark.parametrize(("kind", "first", "second", "phrase"), MALFORMED)
def test_a_malformed_matrix(way, kind, first, second, phrase):
    with raises(ValueError, f"{kind.__name__}: expected", phrase, "test_formats.py"):
        way(lambda *indices: kind((np.ones(2), *indices), shape=(2, 3)).sum())(
            np.array(first), np.array(second)
        )


@every_way
def test_a_matrix_built_from_traced_indices(way):
    source, x = messy(), normal(7)
    csr = source.tocsr()

    def products(coordinates, compressed):
        return [COO(coordinates, shape=(9, 7)) @ x, CSR(compressed, shape=(9, 7)) @ x]

    got = way(products)(
        (source.data, source.row.astype(np.uint8), source.col), (csr.data, csr.indices, csr.indptr)
    )
    assert_close(got, [source @ x] * 2)


@both_formats
@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("csr", lambda x: x.indices.fill(10**6)),
        ("csc", lambda x: x.indptr.put(1, 10**6)),
        ("csc", lambda x: x.indptr.put(-1, 10**6)),
        ("bsr", lambda x: x.indices.fill(-1)),
        ("coo", lambda x: x.row.fill(10**6)),
        ("lil", lambda x: x.data[1].append(1.0)),
        ("dia", lambda x: setattr(x, "offsets", x.offsets[1:])),
    ],
)
def test_a_malformed_scipy_matrix(kind, name, spoil):
    source = messy().asformat(name)
    spoil(source)
    with raises(ValueError, "from_scipy: expected"):
        kind.from_scipy(source)


def test_arguments_of_the_wrong_kind():
    for shape in ((2,), (2, -1), (2.0, 2), (2**40, 2**40)):
        with raises(ValueError, "COO: expected"):
            COO(([], [], []), shape=shape)
    with raises(TypeError, "use CSR.from_dense"):
        CSR(np.eye(3))
    with raises(TypeError, "use from_dense"):
        CSR.from_scipy(np.eye(3))
    with raises(TypeError, ".todense()"):
        np.asarray(CSR.from_dense(np.eye(3)))
    with raises(ValueError, "expected 3 values"):
        CSR.from_dense(np.eye(3)).with_data(np.ones(2))


@both_formats
def test_equal_patterns_share_a_trace_and_varying_ones_always_do(kind):
    traces, sources = [], [messy(), 2 * messy(), messy(seed=1)]
    total = jit(lambda a: traces.append(a) or a.sum())
    matrices = [as_format(kind, source) for source in sources]
    for given, count in ((matrices, 2), ([a.varying(30) for a in matrices], 3)):
        assert_close(list(map(total, given)), [source.sum() for source in sources])
        assert len(traces) == count
    assert [len(tree.leaves(a)) for a in (matrices[0], matrices[0].varying())] == [1, 3]
    for twin in (pickle.loads(pickle.dumps(matrices[0])), copy.deepcopy(matrices[0]), given[0].fixed()):
        assert_close(tree.map(lambda x, y: x + y, matrices[0], twin).todense(), sources[1].toarray())


def test_a_pattern_that_changes_in_a_loop():
    shift = CSR.from_dense(np.eye(4, k=1))
    step = lambda _, a: a.add(CSR.from_dense(a.todense() @ shift, nse=16), nse=16)
    result = lax.fori_loop(0, 3, step, CSR.from_dense(np.eye(4), nse=16))
    assert_close(result.todense(), np.linalg.matrix_power(np.eye(4) + np.eye(4, k=1), 3))
