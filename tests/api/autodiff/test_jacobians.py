"""Jacobians and Hessians."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import hessian, jacfwd, jacobian, jacrev, jit, lax, tree, vmap

both_modes = pytest.mark.parametrize("derivative", [jacfwd, jacrev])
MATRIX, VECTOR = np.arange(6.0).reshape(2, 3), np.array([1.0, -2, 3])


@pytest.mark.parametrize("derivative", [jacfwd, jacrev, jacobian])
@pytest.mark.parametrize("transform", [lambda f: f, jit])
def test_pytrees_and_several_arguments(derivative, transform):
    def function(layer, count, x, *, scale):
        return {"y": layer["w"] @ x * scale, "total": count * layer["b"] ** 2}

    found = transform(derivative(function, (0, -1)))({"w": MATRIX, "b": 3.0}, 2, VECTOR, scale=2)
    expected = {
        "y": ({"w": 2 * np.eye(2)[:, :, None] * VECTOR, "b": np.zeros(2)}, 2 * MATRIX),
        "total": ({"w": np.zeros((2, 3)), "b": np.array(12.0)}, np.zeros(3)),
    }
    tree.map(lambda x, y: np.testing.assert_array_equal(np.asarray(x), y, strict=True), found, expected)


@pytest.mark.parametrize(
    ("derivative", "expected"), [(jacfwd, [2, -4, 6]), (jacrev, [2, -4, 6]), (hessian, 2 * np.eye(3))]
)
def test_aux_is_passed_through(derivative, expected):
    found, aux = derivative(lambda x: (x @ x, {"double": 2 * x, "note": "text"}), has_aux=True)(VECTOR)
    np.testing.assert_array_equal(found, expected)
    assert aux["double"].tolist() == [2, -4, 6] and aux["note"] == "text"


@both_modes
@pytest.mark.parametrize(
    "loop",
    [
        lambda f, x: lax.fori_loop(0, 2, lambda _, x: f(x), x),
        lambda f, x: lax.while_loop(lambda x: x[0] < 10, f, x),
    ],
)
def test_loops_with_aux(derivative, loop):
    x = np.arange(2.0, 12)
    found, aux = derivative(lambda x: (loop(tnp.square, x),) * 2, has_aux=True)(x)
    np.testing.assert_array_equal(found, np.diag(4 * x**3))
    np.testing.assert_array_equal(aux, x**4)


@both_modes
def test_python_may_branch_on_values(derivative):
    assert derivative(lambda x: x * 2 if x[1] < 0 else x)(VECTOR).tolist() == (2 * np.eye(3)).tolist()


@both_modes
def test_dtypes_and_empty_arrays(derivative):
    assert derivative(tnp.sin)(np.ones(2, np.float32)).dtype == np.float32
    assert derivative(tnp.sin)(0.0).weak_type
    assert derivative(lambda x: x.sum() * tnp.ones(2))(np.ones(0)).shape == (2, 0)
    assert derivative(lambda x: x[:0])(VECTOR).shape == (0, 3)


def test_hessian():
    def rosenbrock(x, y):
        return (1 - x) ** 2 + 100 * (y - x**2) ** 2

    assert hessian(rosenbrock, (0, 1))(1.0, 1.0) == ((802, -400), (-400, 200))
    stacked = jit(vmap(hessian(lambda x: x**3)))(MATRIX)
    expected = np.zeros((2, 3, 3, 3))
    expected[:, range(3), range(3), range(3)] = 6 * MATRIX
    np.testing.assert_array_equal(stacked, expected)


@both_modes
def test_bad_input(derivative):
    with pytest.raises(TypeError, match=derivative.__name__ + r"\(sin\): argument 0 is int"):
        derivative(tnp.sin)(1)
    with pytest.raises(TypeError, match="must return a pair"):
        derivative(tnp.sin, has_aux=True)(1.0)


def test_jacrev_refuses_integer_results():
    with pytest.raises(TypeError, match=r"the result\[1\] is int64"):
        jacrev(lambda x: (x, x.argmax()))(VECTOR)
