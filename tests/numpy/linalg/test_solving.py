import re

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.linalg.matrices import assert_close, check, every_lowering, operands, random
from tests.numpy.tables import every_way, refuses
from tracejit.numpy import linalg


@every_lowering
def test_values(way, n, dtype, stack):
    check(
        "la.solve(a, b); la.solve(a, v); la.inv(a); la.det(a / 4); tuple(la.slogdet(a))",
        operands(n, dtype, stack),
        way,
    )


def test_the_largest_inline_size():
    check("la.solve(a, v)", operands(8))


def test_a_long_stack_runs_eagerly_on_entries():
    check("la.solve(a, b); la.cholesky(p)", operands(2, stack=(300,)), "eager")


@every_way
def test_broadcasting_and_tensors(compiled):
    arrays = {
        **operands(4),
        "s": operands(2, stack=(3, 1))["a"],
        "c": random(5, 2, 3),
        "i": np.arange(4).reshape(2, 2),
    }
    table = """
        la.solve(s, c); la.solve(s[0, 0], c); la.tensorinv(a.reshape(2, 2, 4)); la.matrix_power(i, 5)
        la.tensorsolve(a.reshape(2, 4, 2), v, (0, 2)); la.matrix_power(s, -2); la.matrix_power(i, 0)
        la.inv(i)
        la.inv(a[:0, :0]); la.det(s[..., :0, :0]); tuple(la.slogdet(a[:0, :0])); la.solve(a, b[:, :0])
        la.inv(s[:0])
    """
    check(table, arrays, "jit" if compiled else "eager")


def test_dtypes():
    assert linalg.inv(tnp.eye(2, dtype=tnp.bfloat16)).dtype == tnp.bfloat16
    assert linalg.inv(tnp.eye(2, dtype=int)).weak_type
    assert linalg.solve(tnp.eye(2, dtype=int), tnp.ones(2)).dtype == np.float32


@pytest.mark.parametrize("n", [2, 9])
@every_way
def test_singular_and_nan(n, compiled):
    def run(a):
        return linalg.inv(a), linalg.cholesky(a), linalg.det(a), linalg.slogdet(a)

    stack = np.stack([np.ones((n, n)), np.zeros((n, n)), np.full((n, n), np.nan), np.eye(n)])
    inverse, factor, det, (sign, log) = (tracejit.jit(run) if compiled else run)(stack)
    assert not np.isfinite(np.asarray(inverse[:3])).all((1, 2)).any()
    np.testing.assert_array_equal(factor[:3], [np.tril(stack[2])] * 3)
    assert_close([inverse[3], factor[3]], [stack[3]] * 2)
    np.testing.assert_array_equal([det, sign, log], [[0, 0, np.nan, 1]] * 2 + [[-np.inf, -np.inf, np.nan, 0]])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("function", [linalg.solve, lambda a, b: (linalg.det(a / 4), linalg.slogdet(a))])
def test_derivatives(function, dtype):
    arrays = operands(4, dtype, (2,))
    tracejit.check_grads(function, (arrays["a"], arrays["b"]), 2)


@pytest.mark.parametrize("n", [3, 9])
def test_compiled_gradient(n):
    arrays, gradient = operands(n), tracejit.grad(lambda a, b: (linalg.solve(a, b) ** 2).sum(), (0, 1))
    assert_close(tracejit.jit(gradient)(arrays["a"], arrays["b"]), gradient(arrays["a"], arrays["b"]))


def test_gradient_of_a_singular_determinant():
    for diagonal, slopes in [([2, 0, 3, 4], [0, 24, 0, 0]), ([0, 0, 3, 4], [0] * 4), ([0] * 4, [0] * 4)]:
        gradient = tracejit.grad(linalg.det)(np.diag(diagonal) * 1.0)
        assert_close(gradient, np.diag(slopes) * 1.0)


@pytest.mark.parametrize("axes", [(0, 0), (None, 0), (0, None)])
def test_vmap(axes):
    arrays = operands(3, stack=(4,))
    a, b = (x if axis == 0 else x[0] for x, axis in zip((arrays["a"], arrays["b"]), axes))
    assert_close(tracejit.vmap(linalg.solve, axes)(a, b), np.linalg.solve(a, b))


def test_small_systems_are_one_vectorized_kernel():
    arrays = operands(3, np.float32, (256,))
    report = tracejit.explain(tracejit.vmap(linalg.solve), arrays["a"], arrays["b"])
    assert len(report.kernels) == 1
    assert re.search(r"arith.divf.*vector<", report.mlir)


def test_errors():
    table = """
        np.linalg.inv(tall) => ValueError square; np.linalg.solve(a, tall) => ValueError expected b
        np.linalg.det(v) => ValueError square; np.linalg.matrix_power(a, 0.5) => TypeError integer
        np.linalg.tensorinv(tall, 1) => ValueError as many; np.linalg.tensorsolve(tall, v) => ValueError start
        np.linalg.slogdet(a, method='x') => ValueError method
    """
    refuses(table, operands(3))
