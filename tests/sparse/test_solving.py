"""`spsolve` and `diagonal`."""

import numpy as np
import pytest
import scipy.sparse

import tracejit.numpy as tnp
from tests.sparse.matrices import as_format, both_formats, both_patterns, every_way, messy, normal, stencil
from tracejit import grad, jit, vmap
from tracejit.sparse import CSR, spsolve

SQUARE = scipy.sparse.coo_array(messy(7, 7) + 5 * scipy.sparse.eye_array(7))


@both_formats
@both_patterns
def test_diagonals(kind, stored):
    offsets = range(-10, 9)
    for matrix in (messy(entries=60), stencil(3).tocoo()):
        got = [stored(as_format(kind, matrix)).diagonal(k) for k in offsets]
        for k, diagonal in zip(offsets, got):
            np.testing.assert_allclose(diagonal, matrix.toarray().diagonal(k), 1e-14)


@every_way
def test_solutions(way):
    a, dense, b = CSR.from_scipy(SQUARE), SQUARE.toarray(), normal(7, 2)
    x, xs, diagonal = way(lambda a, b: (spsolve(a, b[:, 0]), spsolve(a.tocoo(), b), a.diagonal()))(a, b)
    np.testing.assert_allclose(dense @ np.asarray(xs), b)
    np.testing.assert_allclose(dense @ np.asarray(x), b[:, 0])
    np.testing.assert_array_equal(diagonal, dense.diagonal())


def test_derivatives_and_batches():
    a, bs = CSR.from_scipy(SQUARE), normal(3, 7, 2)
    slopes = lambda solve: grad(lambda a, bs: (vmap(lambda b: solve(a, b))(bs) ** 2).sum(), (0, 1))
    (by_a, by_b), expected = jit(slopes(spsolve))(a, bs), slopes(tnp.linalg.solve)(SQUARE.toarray(), bs)
    np.testing.assert_allclose(by_a.todense(), expected[0] * (SQUARE.toarray() != 0))
    np.testing.assert_allclose(by_b, expected[1])


def test_singular_and_empty_systems():
    assert np.isnan(np.asarray(spsolve(CSR.from_scipy(messy(7, 7)), np.ones(7)))).all()
    assert spsolve(CSR.from_dense(np.zeros((0, 0))), np.ones(0)).shape == (0,)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"spsolve: expected a CSR.*from_scipy"):
        spsolve(SQUARE, np.ones(7))
    with pytest.raises(ValueError, match=r"spsolve: expected a square matrix.*\(9, 7\)"):
        spsolve(CSR.from_scipy(messy()), np.ones(9))
    with pytest.raises(TypeError, match="diagonal"):
        CSR.from_scipy(SQUARE).diagonal(0.5)
