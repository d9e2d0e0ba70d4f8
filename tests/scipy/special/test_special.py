"""The special functions against SciPy."""

import numpy as np
import pytest
import scipy.special

from tests.numpy.tables import agree, evaluate, every_way, normal, oracle, slopes
from tracejit.scipy import special

REALS = [-np.inf, -1e5, -40, -20.5, -19.5, -3, -1e-9, 0, 0.5, 4, 9, np.inf, np.nan]
PROBABILITIES = [-1, 0, 1e-300, 1e-30, 1e-13, 1e-11, 1e-3, 0.2, 0.3, 0.5, 0.5001, 0.9, 1 - 1e-6, 1, 2, np.nan]


@every_way
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 2e-14)])
def test_relative_accuracy(dtype, tolerance, compiled):
    amounts = np.array([-1, 0, 1e-20, 0.5, 0.6, 3, 1e20, np.nan], dtype)
    arrays = {
        "x": np.array(REALS, dtype),
        "p": np.array(PROBABILITIES, dtype),
        "a": amounts,
        "b": amounts[:, None],
    }
    rows = [f"special.{name}(x)" for name in ("erf", "erfc", "expit", "log_ndtr")]
    rows += [f"special.{name}(p)" for name in ("erfinv", "logit", "ndtri", "entr", "ndtr")]
    rows += [f"special.{name}(a, b)" for name in ("xlogy", "xlog1py", "rel_entr")]
    wide = {name: x.astype(np.float64) for name, x in arrays.items()}
    for row, got in zip(rows, evaluate(rows, arrays, compiled)):
        assert got.dtype == dtype, row
        expected = oracle(row, wide, special=scipy.special)
        np.testing.assert_allclose(got, expected, tolerance, np.finfo(dtype).tiny, err_msg=row)


@every_way
def test_values(compiled):
    table = """
        special.softmax(x); special.log_softmax(x, axis=0); special.logsumexp(x, 1); special.ndtr(x)
        special.gammaln(x); special.digamma(abs(x)); special.multigammaln(abs(x) + 1, 3)
        special.kl_div(a, a[:, None]); special.erf(n); special.xlogy(n, n)
    """
    arrays = {"x": normal(3, 4), "a": np.array([-1, 0, 0.5, 3]), "n": np.arange(3)}
    agree(table, arrays, compiled, special=scipy.special)


@every_way
def test_slopes(compiled):
    def check(function, points, expected, order=1):
        np.testing.assert_allclose(slopes(function, points, order, compiled), expected, rtol=1e-12)

    x = np.array([-50, -19, 0, 3.0])
    ratio = np.exp(-x * x / 2 - scipy.special.log_ndtr(x)) / np.sqrt(2 * np.pi)
    check(special.log_ndtr, x, ratio)
    check(special.log_ndtr, [0], [-2 / np.pi], order=2)
    check(lambda x: special.ndtri(special.ndtr(x)), [-9, 0, 1], [1, 1, 1])
    check(special.logit, [0.1, 0.5], [1 / 0.09, 4])
    check(lambda y: special.xlogy(0, y), [0, 2], [0, 0])
    check(lambda x: special.xlogy(x, 2), [0], [np.log(2)])
    check(lambda y: special.xlog1py(3, y), [0.5], [2])
    check(lambda p: special.rel_entr(p, 0.5), [0.5, 4], [1, 1 + np.log(8)])
    check(special.entr, [1], [-1])
