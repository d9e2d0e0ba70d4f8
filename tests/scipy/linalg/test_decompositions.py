import numpy as np
import pytest
import scipy.linalg

import tracejit
from tests.numpy.linalg.matrices import SCIPY, adjoint, assert_close, cases, check, operands, random
from tests.numpy.tables import refuses
from tracejit.scipy import linalg


@cases(("eager", 4, "complex64", ()), ("jit", 3, "complex128", ()), ("jit", 9, "float32", ()))
def test_values(way, n, dtype, stack):
    table = """
        sl.solve_triangular(p, b); sl.solve_triangular(p, v, 'C', True)
        sl.solve_triangular(a / 9, wide, 1, False, True)
        sl.cholesky(np.triu(p)); sl.cho_solve(sl.cho_factor(p), b); sl.cho_solve(sl.cho_factor(p, True), v)
        sl.solve(a, v); sl.solve(np.triu(p), b, assume_a='pos'); sl.inv(a); sl.det(a) => la.det(a)
        sl.lu(tall); sl.lu(wide, True)
        sl.lu_factor(a); sl.lu_solve(sl.lu_factor(a), b); sl.lu_solve(sl.lu_factor(a), v, 2)
        sl.qr(tall); sl.qr(tall, mode='r'); sl.qr(wide, mode='economic', pivoting=True); sl.svd(tall)[1]
        sl.eigh(a, lower=False, eigvals_only=True); abs(sl.eigh(a, p)[1]); abs(sl.eigh(a, p, type=2)[1])
        abs(sl.eigh(a, p, type=3)[1]); sl.eigh(a, p, eigvals=(1, 2))[0] => sl.eigh(a, p)[0][1:3]
    """
    check(table, operands(n, dtype), way, sl=scipy.linalg)


@cases(("gpu", 9, "float64", ()))
def test_loops_on_a_gpu(way, n, dtype, stack):
    check("sl.lu_factor(wide); sl.solve_triangular(p, v, 'T')", operands(n), way, sl=scipy.linalg)


def test_stacks():
    a, p, b = map(operands(3, stack=(4,)).get, "apb")
    vectors = np.linalg.solve(p, b)[..., 0]
    assert_close(
        [linalg.cho_solve(linalg.cho_factor(p), b[..., 0]), linalg.solve(p, b[..., 0], assume_a="pos")],
        [vectors] * 2,
    )
    assert_close(linalg.lu_solve(linalg.lu_factor(a), b[0, :, 0]), np.linalg.solve(a, b[0, :, 0]))
    assert_close(tracejit.vmap(linalg.lu)(a), scipy.linalg.lu(a))
    assert_close(
        tracejit.vmap(lambda x: linalg.solve_triangular(p[0], x))(b), np.linalg.solve(np.triu(p[0]), b)
    )


def test_empty_and_singular():
    assert_close(linalg.lu(np.ones((2, 0))), [np.eye(2), np.ones((2, 0)), np.ones((0, 0))])
    for n in (2, 9):
        for solve in (linalg.solve_triangular, tracejit.jit(linalg.solve_triangular)):
            assert not np.isfinite(np.asarray(solve(np.zeros((n, n)), np.ones(n)))).any()


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: [
            linalg.solve_triangular(a, b, 2, True),
            linalg.solve_triangular(a, b, unit_diagonal=True),
        ],
        lambda a, b: [linalg.lu(b), linalg.lu(b.T), linalg.lu_solve(linalg.lu_factor(a), b, 1)],
        lambda a, b: [linalg.solve(a @ adjoint(a), b, assume_a="pos"), linalg.eigh(a, a @ adjoint(a))[0]],
    ],
)
def test_derivatives(function):
    tracejit.check_grads(
        function, (random(3, 3, dtype=complex) + 4 * np.eye(3), random(3, 2, dtype=complex)), 2
    )


def test_errors():
    table = """
        sl.solve_triangular(a, b, 3) => ValueError trans; sl.solve(a, b, assume_a='x') => ValueError assume_a
        sl.lu_solve((a, np.arange(2)), b) => ValueError pivots; sl.eigh(a, a[:2, :2]) => ValueError one size
        sl.eigh(a, eigvals=(0, 3)) => ValueError eigvals; sl.qr(a, mode='reduced') => ValueError mode
    """
    refuses(table.replace("sl.", SCIPY), operands(3))
