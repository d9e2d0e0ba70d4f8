import numpy as np
import pytest

import tracejit
from tests.numpy.linalg.matrices import assert_close, cases, check, operands, random
from tests.numpy.tables import refuses
from tracejit.numpy import linalg


@cases(("eager", 3, "complex64", ()), ("jit", 4, "float64", ()))
def test_values(way, n, dtype, stack):
    table = """
        la.pinv(tall); la.pinv(low) => la.pinv(low, 1e-5); la.pinv(p, hermitian=True); la.pinv(wide, 0.5)
        la.pinv(a[:0])
        la.pinv(np.stack([a, low]), rcond=np.asarray([0.9, 0.01])); la.matrix_rank(low)
        la.matrix_rank(a[None] * 0)
        la.matrix_rank(wide, tol=1.5); la.matrix_rank(wide, rtol=0.5); la.matrix_rank(v) => np.int64(1)
        la.lstsq(wide.T, tall)[:2]; la.lstsq(wide, v)[::3]; la.lstsq(low, b)[0] => la.lstsq(low, b, 1e-5)[0]
        la.lstsq(wide, b, 0.5)[0]
        la.lstsq(a, v, -1)[0]; la.lstsq(low, b)[2] => np.int64(2); la.lstsq(a[:0], v[:0])[0]
    """
    arrays = operands(n, dtype)
    check(table, {**arrays, "low": arrays["b"] @ arrays["b"].T}, way)


def test_residuals_as_numpy_gives_them():
    assert linalg.lstsq(random(2, 3), random(2), numpy_resid=True)[1].shape == (0,)
    assert linalg.lstsq(random(3, 2), random(3), numpy_resid=True)[1].shape == (1,)


@pytest.mark.parametrize("a", [random(3, 2, dtype=complex), random(2, 3, dtype=complex), np.eye(3, 2)])
def test_derivatives(a):
    tracejit.check_grads(lambda a, b: (linalg.pinv(a), linalg.lstsq(a, b)[:2]), (a, random(len(a))), 2)


def test_vmap():
    a, b = random(4, 3, 2), random(3)
    assert_close(tracejit.vmap(lambda a: linalg.lstsq(a, b)[0])(a), np.linalg.pinv(a) @ b)


def test_errors():
    table = """
        np.linalg.lstsq(tall, v) => ValueError shapes; np.linalg.pinv(a, 1, rcond=1) => ValueError only rtol
        np.linalg.matrix_rank(a, 1, tol=1) => ValueError both
    """
    refuses(table, operands(3))
