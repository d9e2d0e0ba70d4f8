import numpy as np
import pytest
import scipy.sparse.linalg

import tracejit
from tests.numpy.linalg.matrices import adjoint, assert_close, operands
from tracejit.scipy.sparse.linalg import bicgstab, cg, gmres


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_steps_are_scipys(dtype):
    p, v = map(operands(6, dtype).get, "pv")
    options = {"x0": v[::-1], "maxiter": 2, "M": np.diag(1 / p.diagonal())}
    assert_close(
        tracejit.jit(lambda p, v: cg(p, v, **options))(p, v), scipy.sparse.linalg.cg(p, v, **options)
    )


def test_pytrees_and_vmap():
    def solve(scale):
        return cg(lambda x: {"a": scale * x["a"], "b": 4 * x["b"]}, {"a": np.ones(2), "b": 2.0}, tol=1e-14)[0]

    expected = {"a": np.array([[0.5, 0.5], [0.2, 0.2], [np.nan] * 2]), "b": np.array([0.5, 0.5, np.nan])}
    assert_close(tracejit.vmap(solve)(np.array([2, 5, np.nan])), expected)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives(dtype):
    a, v = map(operands(3, dtype).get, "av")

    def gradient(solve):
        return tracejit.jit(tracejit.grad(lambda a, v: abs(solve(a @ adjoint(a), v)).sum(), (0, 1)))(a, v)

    expected = gradient(tracejit.numpy.linalg.solve)
    for start in (None, v):
        assert_close(gradient(lambda p, b, start=start: cg(p, b, start, tol=1e-15)[0]), expected)


def test_errors():
    with pytest.raises(ValueError, match="shapes of b"):
        cg(np.eye(2), np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match="square"):
        cg(np.ones((2, 3)), np.ones(2))
    with pytest.raises(TypeError, match="function or a matrix"):
        cg(None, np.ones(2))


@pytest.mark.parametrize("solver", [bicgstab, gmres])
def test_general_systems_and_their_transposes(solver):
    a, v = map(operands(5).get, "av")

    def solve(a, b):
        x, pull, info = tracejit.vjp(
            lambda b: solver(a, b, tol=1e-14, M=np.eye(5) + np.eye(5, k=1) / 9), b, has_aux=True
        )
        return x, *pull(v), info

    solve, expected = tracejit.jit(solve), np.linalg.solve(a.T, v)
    for scale in (1, 1e200, 0):
        x, pulled, info = solve(a, v * scale)
        assert_close((x, pulled), (np.linalg.solve(a, v * scale), expected))
        assert info == 0
    x, _, info = solve(a * np.nan, v)
    assert np.isnan(x).all() and info > 0
    assert solve(np.diag([1.0, 1, 1, 1, 0]), v)[2] > 0
