"""`sparse.jacobian` and `sparse.hessian` as users call them."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.sparse.matrices import every_way, normal
from tracejit import grad, jit, lax, sparse, vmap
from tracejit.sparse.jacobians import functions, planning


def chain(x, weight=2.0):
    return weight * tnp.sin(x[1:]) * x[:-1]


def arrow(x):
    return (x[0] * x[1:] ** 3).sum() + chain(x).sum()


def assert_equals(matrix, dense):
    np.testing.assert_allclose(matrix.to_scipy().toarray(), np.asarray(dense), 1e-12, 1e-12)


@pytest.fixture
def plans(monkeypatch):
    """Those that are made during the test."""
    made, make = [], planning._new_plan
    planning._plans.cache_clear()
    monkeypatch.setattr(planning, "_new_plan", lambda *args: made.append(make(*args)) or made[-1])
    return made


@every_way
def test_a_jacobian_and_a_hessian_that_needs_both_modes(way):
    x = normal(20)
    jacobian, hessian = way(lambda x: (sparse.jacobian(chain)(x), sparse.hessian(arrow)(x)))(x)
    assert (type(jacobian), jacobian.nse, hessian.nse) == (sparse.CSR, 38, 93)
    assert_equals(jacobian, tracejit.jacfwd(chain)(x))
    assert_equals(hessian, tracejit.hessian(arrow)(x))


def test_pytrees_argnums_keywords_and_aux():
    def function(tree, count, y, *, scale):
        return {"b": scale * tree["u"] * y[:2], "a": count * tree["t"] * y}, ("note", y.sum())

    u, y = normal(2), normal(3).astype(np.float32)
    matrix, aux = sparse.jacobian(function, (2, 0), has_aux=True)({"u": u, "t": 0.5}, 3, y, scale=2)
    top = np.hstack([1.5 * np.eye(3), 3 * y[:, None], np.zeros((3, 2))])
    bottom = np.hstack([2 * np.diag(u), np.zeros((2, 2)), 2 * np.diag(y[:2])])
    np.testing.assert_allclose(matrix.todense(), np.vstack([top, bottom]), 1e-6)
    assert matrix.dtype == np.float64 and aux[0] == "note" and np.isclose(aux[1], y.sum())
    hessian, aux = sparse.hessian(lambda a, b: ((a * b**2).sum(), 7), (0, 1), has_aux=True)(2.0, u)
    assert aux == 7 and hessian.nse == 6
    assert_equals(hessian, [[0, *2 * u], [2 * u[0], 4, 0], [2 * u[1], 0, 4]])


def test_under_vmap_and_grad():
    xs = normal(3, 7)
    size = lambda jacobian: lambda x, w: tnp.sin(jacobian(chain)(x, w) @ x).sum()
    both = lambda jacobian: vmap(grad(size(jacobian), (0, 1)), (0, None))(xs, 1.5)
    for got, expected in zip(jit(lambda: both(sparse.jacobian))(), both(tracejit.jacfwd)):
        np.testing.assert_allclose(got, expected, 1e-6)
    batch = vmap(sparse.jacobian(chain))(xs)
    assert_equals(tracejit.tree.map(lambda data: data[1], batch), tracejit.jacfwd(chain)(xs[1]))


def test_the_zeros_of_a_matrix_that_is_differentiated_are_entries():
    total = lambda a: sparse.jacobian(lambda x: a @ x)(np.ones(3)).sum()
    np.testing.assert_array_equal(grad(total)(np.eye(3)), np.ones((3, 3)))


@pytest.mark.parametrize("way", [jit, lambda function: function], ids=["jit", "eager"])
def test_a_captured_array_that_changes_leaves_no_stale_pattern(way):
    held = {"index": np.array([0, 1, 2]), "mask": np.array([True, False, True]), "matrix": np.eye(3)}
    function = lambda x: held["matrix"] @ tnp.where(held["mask"], x[held["index"]] ** 2, x[3])
    jacobian, x = way(sparse.jacobian(function)), normal(5)
    assert jacobian(x).nse == 3
    for name, place, value in (("index", 0, 4), ("mask", 1, True), ("matrix", (0, 2), 5.0)):
        held[name][place] = value
        assert_equals(jacobian(x), tracejit.jacfwd(function)(x))
    for index in ([3, 3, 0], [1, 2, 3]):
        held["index"] = tnp.array(index)
        assert_equals(jacobian(x), tracejit.jacfwd(function)(x))


def test_changed_coefficients_neither_trace_again_nor_lose_an_entry():
    factor, weights, traces = np.array([0.0, 1, 2]), 1 + normal(3, 3) ** 2, []
    function = lambda x: tnp.concatenate([tnp.where(tnp.greater(factor, 0), factor * x, 0), weights @ x])
    jacobian, x = jit(lambda x: traces.append(1) or sparse.jacobian(function)(x)), normal(3)
    jacobian(x)
    factor[0], weights[1, 1] = 4, 0
    assert_equals(jacobian(x), np.vstack([np.diag(factor), weights]))
    assert len(traces) == 1


def test_an_index_that_is_rounded_is_the_one_that_the_pattern_has(plans):
    """Compiled code fuses the product into the sum, and so finds another index than NumPy does."""
    near_one = np.full(1, 1 + 2.0**-30)
    index = lambda: ((tnp.asarray(near_one) * (2 - near_one) - 1) < 0).astype(int)
    inside = lambda x: x[index()]
    outside = lambda x: sparse.jacobian(lambda x, index: x[index])(x, index())
    for function in (sparse.jacobian(inside), outside):
        assert np.asarray(jit(function)(np.ones(2)).data).tolist() == [1]


def test_the_pattern_is_found_once(plans):
    for x in normal(3, 6):
        sparse.jacobian(chain)(x)
    assert len(plans) == 1


@pytest.mark.parametrize(
    ("function", "sweeps"),
    [
        (lambda x: x * x[0], [(False, 2)]),
        (lambda x: tnp.append(x, x.sum()), [(True, 2)]),
        (lambda x: tnp.append(x * x[0], (x**2).sum()), [(False, 2), (True, 1)]),
        (grad(arrow), [(False, 4), (True, 1)]),
    ],
)
def test_dense_rows_and_columns_take_few_colours(function, sweeps, plans):
    x, direction = normal(2, 5000)
    got = sparse.jacobian(function)(x) @ direction
    np.testing.assert_allclose(got, tracejit.jvp(function, (x,), (direction,))[1], 1e-9, 1e-12)
    assert [(sweep.reverse, sweep.count) for sweep in plans[0].sweeps] == sweeps


def test_many_colours_are_taken_a_batch_at_a_time(monkeypatch):
    monkeypatch.setattr(functions, "_BATCH_ELEMENTS", 1)
    function, x = lambda x: tnp.append(x, tnp.sin(x[:21].sum() * x[:21])), normal(400)
    assert_equals(jit(sparse.jacobian(function))(x), tracejit.jacfwd(function)(x))
    assert "scan[length=3" in str(tracejit.explain(sparse.jacobian(function), x).plan)


def test_a_solver_with_no_transpose_takes_forward_mode():
    halved = lambda x: lax.custom_linear_solve(lambda y: 2 * y, x, lambda _, y: y / 2).sum()
    assert_equals(sparse.jacobian(halved)(normal(4)), np.full((1, 4), 0.5))


def test_complex_numbers():
    x, z = normal(4), normal(4) + 1j
    assert_equals(sparse.jacobian(lambda x: (1j * x**2).sum())(x), 2j * x[None])
    assert_equals(sparse.jacobian(lambda z: (z**2).sum(), holomorphic=True)(z), 2 * z[None])
    assert_equals(sparse.hessian(lambda z: (z**3).sum(), holomorphic=True)(z), np.diag(6 * z))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sparse.jacobian(chain)(np.arange(3)), r"sparse.jacobian\(chain\): argument 0 is int64"),
        (lambda: sparse.jacobian(chain, 2)(np.ones(3)), "argnums=2"),
        (lambda: sparse.jacobian(tnp.argmax)(np.ones(3)), "the result is int64.*has_aux"),
        (lambda: sparse.jacobian(chain)(np.ones(3, complex)), "holomorphic=True"),
        (lambda: sparse.hessian(chain)(np.ones(3)), "scalar"),
        (lambda: sparse.hessian(3), "sparse.hessian: expected a function"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(TypeError, match=message):
        call()
