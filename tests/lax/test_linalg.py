"""lax.linalg against SciPy, and against the equations that define its results."""

import numpy as np
import pytest
import scipy.linalg

import tracejit
from tests.numpy.linalg.matrices import adjoint, assert_close, operands, random
from tests.numpy.tables import refuses
from tracejit.lax import linalg


def reflections(a):
    packed, weights = np.linalg.qr(a, "raw")
    return packed.mT, weights


def dense(below, diagonal, above):
    return np.diag(below[1:], -1) + np.diag(diagonal) + np.diag(above[:-1], 1)


@pytest.mark.parametrize("n", [3, 35])  # one block of reflections, and several
def test_products_with_reflections(n):
    a, c = random(n + 1, n, dtype=complex), random(n + 1, 2, dtype=complex)
    q, factored = np.linalg.qr(a, "complete").Q, reflections(a)
    assert_close(linalg.householder_product(*factored), q[:, :n])
    assert_close(linalg.ormqr(*factored, c, transpose=True), adjoint(q) @ c)
    assert_close(linalg.ormqr(*factored, c.T, left=False), c.T @ q)


def test_tridiagonal_systems_pivot_and_ignore_the_corners():
    below, diagonal, above, b = *random(3, 5), random(2, 5, 2)
    below[0], diagonal[0], above[-1] = np.nan, 0, np.nan
    found = tracejit.vmap(linalg.tridiagonal_solve, (None, None, None, 0))(below, diagonal, above, b)
    assert_close(found, np.linalg.solve(dense(below, diagonal, above), b))


def test_a_perturbed_singular_system_gives_its_null_vector():
    ones = np.ones(2)
    x = np.asarray(linalg.tridiagonal_solve(ones, ones, ones, np.array([[1.0], [0]]), perturb_singular=True))
    assert_close(x / x[0], np.array([[1.0], [-1]]))


def test_a_tridiagonal_solve_has_a_transpose_and_second_derivatives():
    bands, b = random(3, 4), random(4, 1)
    (pulled,) = tracejit.linear_transpose(lambda b: linalg.tridiagonal_solve(*bands, b), b)(b)
    assert_close(pulled, np.linalg.solve(dense(*bands).T, b))

    def hessian(solve):
        return tracejit.jit(tracejit.hessian(lambda bands: solve(bands).sum()))(bands)

    def through_matrix(x):
        diag = tracejit.numpy.diag
        return tracejit.numpy.linalg.solve(diag(x[0, 1:], -1) + diag(x[1]) + diag(x[2, :-1], 1), b)

    assert_close(hessian(lambda x: linalg.tridiagonal_solve(*x, b)), hessian(through_matrix))


def test_triangular_solves_from_either_side():
    a, wide, v = map(operands(3, complex).get, ("p", "wide", "v"))
    assert_close(linalg.triangular_solve(a, wide.T, conjugate_a=True) @ np.triu(a).conj(), wide.T)
    assert_close(
        np.tril(a).T @ linalg.triangular_solve(a, v, left_side=True, lower=True, transpose_a=True), v
    )


@pytest.mark.parametrize(("way", "dtype"), [(lambda f: f, "complex128"), (tracejit.jit, "float64")])
def test_left_eigenvectors_and_schur_forms(way, dtype):
    a = operands(4, dtype)["a"]
    found = way(lambda a: (linalg.eig(a), linalg.schur(a)))(a)
    assert_close(found, (scipy.linalg.eig(a, left=True), scipy.linalg.schur(a)))
    assert np.isnan(way(linalg.schur)(a * np.nan)[0]).all()


def test_left_eigenvectors_have_derivatives():
    a, da = random(2, 3, 3)
    left = lambda a: linalg.eig(a, compute_right_eigenvectors=False)[1]
    expected = (left(a + 1e-6 * da) - left(a - 1e-6 * da)) / 2e-6
    np.testing.assert_allclose(tracejit.jvp(left, (a,), (da,))[1], expected, atol=1e-6)


def test_tridiagonal_form_is_lapacks():
    a = operands(4)["a"]
    for lower in (True, False):
        assert_close(linalg.tridiagonal(a, lower=lower), scipy.linalg.lapack.dsytrd(a, lower)[:4])


def test_updates_and_permutations():
    a, p, v = map(operands(3, complex).get, "apv")
    updated = linalg.cholesky_update(scipy.linalg.cholesky(p), v)
    assert_close(updated, scipy.linalg.cholesky(p + np.outer(v, v.conj())))
    assert_close(linalg.symmetric_product(a, p, alpha=2.0, beta=3.0), 2 * a @ a.T + 3 * p)
    factors, pivots, order = map(np.asarray, linalg.lu(a))
    assert_close((np.tril(factors, -1) + np.eye(3)) @ np.triu(factors), a[order])
    assert_close(linalg.lu_pivots_to_permutation(pivots, 3), order)


def test_errors():
    table = """
    lax.linalg.tridiagonal_solve(v, v, v[1:], b) => ValueError shapes
    lax.linalg.ormqr(a, v, b.T) => ValueError shapes
    lax.linalg.householder_product(wide, v) => ValueError m >= n
    lax.linalg.triangular_solve(a, b) => ValueError n, m
    lax.linalg.eigh(p, subset_by_index=(1, 4)) => ValueError within
    lax.linalg.cholesky_update(a, v[1:]) => ValueError shapes
    lax.linalg.schur(a, sort_eig_vals=True) => NotImplementedError sorted
    """
    refuses(table, operands(3))
    with pytest.raises(NotImplementedError, match="no derivative"):
        tracejit.grad(lambda a: linalg.schur(a)[0].sum())(np.eye(2))
