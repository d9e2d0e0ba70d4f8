"""custom_root and custom_linear_solve, whose solvers could not be differentiated themselves."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import assert_same, complex_normal, every_way, normal, refuses
from tracejit import grad, jacfwd, jacrev, lax, vmap

A, B = 0.2 * normal(3, 3) + np.eye(3), normal(3)


def maybe_jit(function, compiled):
    return tracejit.jit(function) if compiled else function


def bisect(f, high):
    def halve(_, ends):
        middle = (ends[0] + ends[1]) / 2
        return tnp.where(f(middle) < 0, middle, ends[0]), tnp.where(f(middle) < 0, ends[1], middle)

    return lax.fori_loop(0, 60, halve, (0 * high, high))[0]


def cube_root(a):
    return lax.custom_root(lambda x: x**3 - a, 10.0, bisect, lambda g, y: y / g(1.0))


def iterate(matvec, b):
    """Richardson's iteration, for a map near the identity."""
    step = lambda _, x: tracejit.tree.map(lambda x, b, y: x + b - y, x, b, matvec(x))
    return lax.stop_gradient(lax.fori_loop(0, 120, step, b))


def solved(a, b):
    return lax.custom_linear_solve(lambda x: a @ x, b, iterate, iterate)


def solved_with_aux(a, b):
    solver = lambda matvec, y: (iterate(matvec, y), {"steps": 120})
    x, aux = lax.custom_linear_solve(lambda x: a @ x, b, solver, solver, has_aux=True)
    return x * (aux["steps"] == 120)


@every_way
def test_three_derivatives_of_a_root(compiled):
    orders = lambda a: [
        cube_root(a),
        grad(cube_root)(a),
        grad(grad(cube_root))(a),
        jacfwd(jacfwd(grad(cube_root)))(a),
    ]
    a = np.array([8.0, 2.0])
    expected = [a ** (1 / 3), a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3), 10 / 27 * a ** (-8 / 3)]
    assert_same(maybe_jit(vmap(orders), compiled)(a), expected)


@every_way
@pytest.mark.parametrize("function", [solved, solved_with_aux])
def test_derivatives_of_a_linear_solution(function, compiled):
    def results(a, b):
        bend = jacrev(grad(lambda t: function(t * a, b).sum()))(1.0)
        return [function(a, b), jacfwd(function, (0, 1))(a, b), jacrev(function, (0, 1))(a, b), bend]

    inverse = np.linalg.inv(A)
    jacobians = (-inverse[:, :, None] * (inverse @ B), inverse)
    expected = [inverse @ B, jacobians, jacobians, 2 * (inverse @ B).sum()]
    assert_same(maybe_jit(results, compiled)(A, B), expected, roundings=64)


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_batched_complex_matrices(device):
    a, b = 0.1 * complex_normal(2, 3, 3) + np.eye(3), complex_normal(3)
    by_b = grad(lambda a, b: solved(a, b).sum(), 1, holomorphic=True)
    with tracejit.default_device(device):
        assert_same(tracejit.jit(vmap(by_b, (0, None)))(a, b), np.linalg.inv(a).sum(1), roundings=64)


def test_a_symmetric_map_of_a_pytree():
    def total(k):
        matvec = lambda x: {"u": x["u"] + k * x["v"], "v": x["v"] + k * x["u"].sum()}
        x = lax.custom_linear_solve(matvec, {"u": tnp.ones(1), "v": 1.0}, iterate, symmetric=True)
        return x["u"][0] + x["v"]

    np.testing.assert_allclose(tracejit.value_and_grad(total)(np.float32(0.25)), [1.6, -1.28], 1e-6)


def test_a_linear_solve_as_the_tangent_solve_of_a_root():
    def root(b):
        newton = lambda f, x: lax.fori_loop(0, 200, lambda _, x: x - f(x), x)
        tangent_solve = lambda g, y: lax.custom_linear_solve(g, y, iterate, iterate)
        return lax.custom_root(lambda x: A @ x + 0.1 * tnp.sin(x) - b, B, newton, tangent_solve)

    assert_same(jacrev(root)(B), np.linalg.inv(A + 0.1 * np.diag(np.cos(root(B)))), roundings=64)


def test_a_print_in_the_solver_runs_once(capsys):
    def halve(matvec, b):
        tracejit.debug.print("solving")
        return b / 2

    assert tracejit.jit(grad(lambda b: lax.custom_linear_solve(lambda x: 2 * x, b, halve, halve)))(1.0) == 0.5
    assert capsys.readouterr().out == "solving\n"


def test_errors():
    table = """
    lax.custom_root(lambda x: x[:1], b, lambda f, x: x, lambda g, y: y) => TypeError f to give the shapes
    lax.custom_root(lambda x: x, b, lambda f, x: x, lambda g, y: y, True) => TypeError has_aux
    lax.custom_linear_solve(lambda x: x, b, lambda f, x: [x]) => TypeError the result of solve
    """
    refuses(table, {"b": B})
    with pytest.raises(TypeError, match="needs transpose_solve"):
        grad(lambda b: lax.custom_linear_solve(lambda x: x, b, iterate))(1.0)
