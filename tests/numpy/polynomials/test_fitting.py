import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.linalg.matrices import assert_close, check, random
from tests.numpy.tables import every_way, refuses

ARRAYS = {"x": random(7), "y": random(7, seed=1), "m": random(7, 2), "w": abs(random(7, seed=2))}


@every_way
def test_polyfit(compiled):
    table = """
        np.polyfit(x, y, 2); np.polyfit(x, m, 1, w=w, cov=True); np.polyfit(x, y, 2, cov='unscaled')
        np.polyfit(x, y, 0, cov=True); np.polyfit(x, m, 2, full=True)[:2]; np.polyfit(x, y, 2, full=True)[3:]
    """
    check(table, ARRAYS, "jit" if compiled else "eager")


@pytest.mark.parametrize("p", [[1, -3, 2, 5], [0, 2, -3, 0], [0, 0, 1j, 2], [0, 0, 0, 4], [0, 0, 0, 0], [3]])
def test_roots(p):
    p = np.array(p) * 1.0
    expected = np.sort(np.roots(p).astype(complex))
    assert_close(np.sort(np.asarray(tnp.roots(p))), expected)
    padded = np.asarray(tracejit.jit(lambda p: tnp.roots(p, strip_zeros=False))(p))
    assert_close(np.sort(padded[: len(expected)]), expected)
    assert len(padded) == len(p) - 1
    assert np.isnan(padded[len(expected) :]).all()


def test_derivatives():
    tracejit.check_grads(lambda x, y: (tnp.polyfit(x, y, 2), tnp.roots(x[:3])), (ARRAYS["x"], ARRAYS["y"]), 1)


def test_errors():
    table = """
        np.polyfit(x, y, -1) => ValueError degree; np.polyfit(x, y[1:], 1) => TypeError shape
        np.polyfit(x, y, 6, cov=True) => ValueError points; np.roots(m) => ValueError vector
    """
    refuses(table, ARRAYS)
    with pytest.raises(tracejit.errors.ConcretizationTypeError, match="strip_zeros=False"):
        tracejit.jit(tnp.roots)(ARRAYS["x"])
