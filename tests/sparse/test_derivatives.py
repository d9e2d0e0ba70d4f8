"""Derivatives agree with those of the dense matrix at the stored entries, and keep the pattern."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tests.sparse.matrices import as_format, both_formats, both_patterns, every_way, messy, normal, stencil
from tracejit import grad, hessian, jacfwd, jacrev, jit, jvp, lax, optim, tree
from tracejit.scipy.sparse.linalg import cg
from tracejit.sparse import COO, CSR, structured_dot


def at_entries(dense, a):
    coo = a.fixed().tocoo()
    return np.pad(np.asarray(dense)[np.asarray(coo.row), np.asarray(coo.col)], (0, a.nse - coo.nse))


def loss(a, x, w):
    return tnp.sin(a @ x).sum() + tnp.sin(w @ (a * w[:, None])).sum() + (a.T.sum(0) ** 2).sum()


@every_way
@both_formats
@both_patterns
def test_the_gradient_by_a_matrix_has_its_pattern(way, kind, stored):
    a, others = stored(as_format(kind, messy())), (normal(7, 2), normal(9))
    got, expected = way(grad(loss, (0, 1, 2)))(a, *others), grad(loss, (0, 1, 2))(a.todense(), *others)
    assert tree.structure(got[0]) == tree.structure(a)
    assert_close(tree.leaves(got[0])[1:], tree.leaves(a)[1:])
    assert_close([got[0].data, *got[1:]], [at_entries(expected[0], a), *expected[1:]])


@every_way
def test_padding_has_no_gradient_and_spoils_none(way):
    a, x, w = as_format(CSR, messy()).varying(27), normal(7, 2), normal(9)
    expected = grad(loss, (0, 1, 2))(a.todense(), x, w)
    x[-1] = np.inf  # in the empty column
    by_values = grad(lambda data, x, w, a: loss(a.with_data(data), x, w), (0, 1, 2))
    got = way(by_values)(a.data.at[24:].set(np.nan), x, w, a)
    assert_close(got, [at_entries(expected[0], a), *expected[1:]])


@every_way
@both_patterns
def test_second_derivatives(way, stored):
    a, x = stored(as_format(COO, messy())), normal(7)
    point, direction = (a.data, x), (normal(a.nse), normal(7) + 1)

    def curvatures(form):
        slope = grad(lambda data, x: tnp.sin(form(a.with_data(data)) @ x).sum(), (0, 1))
        along = lambda *point: sum((g * d).sum() for g, d in zip(slope(*point), direction))
        return [jvp(slope, point, direction)[1], grad(along, (0, 1))(*point)]

    assert_close(way(lambda: curvatures(lambda a: a))(), curvatures(COO.todense))


def test_the_hessian_of_a_quadratic_form():
    a = CSR.from_scipy(messy(7, 7))
    assert_close(jit(hessian(lambda x: x @ a @ x))(normal(7)), (a + a.T).todense())


@every_way
@pytest.mark.parametrize("nse", [None, 60])
def test_the_gradient_of_a_product_of_two(way, nse):
    a, b = as_format(CSR, messy()), as_format(COO, messy(7, 8, seed=1))

    def total(a, b):
        a, b = (a, b) if nse is None else (a.varying(30), b.varying(30))
        return tnp.sin(structured_dot(a, b, nse=nse).todense()).sum()

    expected = grad(lambda a, b: tnp.sin(a @ b).sum(), (0, 1))(a.todense(), b.todense())
    got = way(grad(total, (0, 1)))(a, b)
    assert_close([x.data for x in got], list(map(at_entries, expected, (a, b))))


def test_the_gradient_through_from_dense_and_a_sum():
    x, b = messy().toarray(), CSR.from_scipy(messy(seed=1))
    total = lambda x, nse: ((COO.from_dense(x, nse=nse) + b).data ** 2).sum()
    expected = 2 * (x + b.todense()) * (x != 0)
    assert_close([grad(total)(x, None), jit(grad(lambda x: total(x, 30)))(x)], [expected] * 2)


def test_an_optimizer_changes_only_the_values():
    a, optimizer = CSR.from_dense(np.tri(3)), optim.sgd(0.5)
    updates, _ = optimizer.update(grad(lambda a: a.sum())(a), optimizer.init(a), a)
    assert_close(optim.apply_updates(a, updates).todense(), np.tri(3) / 2)


@every_way
def test_cg_and_its_gradient(way):
    a, b = CSR.from_scipy(stencil(5)), normal(25)
    jacobi = CSR.from_dense(np.eye(25) / 4)
    got = way(grad(lambda a, b: (cg(a, b, tol=1e-12, M=jacobi)[0] ** 2).sum(), (0, 1)))(a, b)
    expected = grad(lambda a, b: (tnp.linalg.solve(a, b) ** 2).sum(), (0, 1))(a.todense(), b)
    assert_close([got[0].data, got[1]], [at_entries(expected[0], a), expected[1]], 1e-9)


def test_cg_promotes_to_the_matrix_and_refuses_scipy():
    a, b = COO.from_scipy(stencil(4)).varying(70), np.ones(16, np.float32)
    x = jit(lambda a: cg(a, b, x0=b, tol=1e-12)[0])(a)
    assert_close(a @ x, b, 1e-10)
    with raises(TypeError, "CSR.from_scipy"):
        cg(stencil(4), b)


SMALL = np.array([[4.0, 1, 0], [1, 3, 0], [0, 0, 2]])


@pytest.mark.parametrize("kind", [CSR, COO])
def test_padding_adds_nothing_where_its_slope_is_infinite(kind):
    a = kind.from_dense(SMALL, nse=7)
    assert_close(grad(lambda s: a.with_data(tnp.sqrt(s * a.data)).sum())(1.0), np.sqrt(SMALL).sum() / 2)


@pytest.mark.parametrize("kind", [CSR, COO])
@pytest.mark.parametrize("way", [jit, lambda f: f])
def test_a_map_over_the_indices_is_refused_at_the_next_use(kind, way):
    gradient = grad(lambda a: a.sum())(kind.from_dense(SMALL, nse=7))
    with raises(ValueError, "malformed indices", "with_data"):
        way(lambda g: tree.map(tnp.add, g, g) @ np.ones(3))(gradient)


@pytest.mark.parametrize("jacobian", [jacfwd, jacrev])
def test_the_jacobian_by_a_varying_matrix(jacobian):
    f, a = lambda a: (a * 3) @ np.arange(3.0), CSR.from_dense(SMALL, nse=7)
    assert_close(jacobian(f)(a).data, np.pad(np.asarray(jacobian(f)(a.fixed()).data), ((0, 0), (0, 2))))


def test_a_check_that_never_runs_does_not_excuse_the_next():
    def product(a, flag):
        return lax.cond(flag, lambda: a @ np.ones(3), lambda: -(a @ np.ones(3)))

    doubled = tree.map(lambda x: 2 * x, CSR.from_dense(SMALL, nse=7))
    for flag in (True, False):
        with raises(ValueError, "malformed indices"):
            jit(product)(doubled, flag)


def test_the_hessian_by_a_varying_matrix():
    f, a = lambda a: ((a @ np.arange(3.0)) ** 2).sum(), CSR.from_dense(SMALL, nse=7)
    assert_close(hessian(f)(a).data.data, np.pad(np.asarray(hessian(f)(a.fixed()).data.data), (0, 2)))
