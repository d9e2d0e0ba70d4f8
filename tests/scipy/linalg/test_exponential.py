import numpy as np
import pytest
import scipy.linalg

import tracejit
from tests.numpy.linalg.matrices import adjoint, assert_close, random
from tracejit.scipy.linalg import expm


@pytest.mark.parametrize(
    ("n", "dtype", "way"), [(3, "float32", tracejit.vmap), (9, "complex128", tracejit.jit)]
)
def test_values(n, dtype, way):
    a = random(n, n, dtype=dtype)
    stack = np.stack([a * 0, a / 50, a, (a - adjoint(a)) * 9])
    for got, matrix in zip(way(expm)(stack), stack):
        assert_close(got, scipy.linalg.expm(matrix.astype(np.result_type(dtype, float))).astype(dtype))


def test_too_large_gives_nan():
    result = expm(np.array([-100.0, np.nan, 1]).reshape(3, 1, 1), max_squarings=2)
    np.testing.assert_allclose(np.asarray(result).ravel(), [np.nan, np.nan, np.e], 1e-14)


def test_derivatives():
    a, direction = 4 * random(2, 2), random(2, 2, seed=1)
    # This is the oracle for the value too: against mpmath, scipy.linalg.expm is off by 7e-13 here.
    value, change = scipy.linalg.expm_frechet(a, direction)
    assert_close(tracejit.jvp(expm, (a,), (direction,)), [value, change])
    assert_close(tracejit.grad(lambda a: tracejit.numpy.trace(expm(a)))(a), value.T)
    assert_close(tracejit.grad(tracejit.grad(lambda t: expm(t * a).sum()))(1.0), (a @ a @ value).sum())
