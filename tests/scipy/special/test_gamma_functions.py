"""The gamma, beta, polygamma, Bessel and scaled error functions against mpmath and SciPy."""

import mpmath
import numpy as np
import pytest
import scipy.special

import tracejit
from tests.numpy.tables import agree, evaluate, every_way, refuses, slopes
from tracejit.scipy import special

SIZES = np.concatenate([np.geomspace(1e-9, 160, 41), np.linspace(0.3, 26.3, 40)])
EXACT = {
    "gamma": mpmath.gamma,
    "erfcx": lambda x: mpmath.exp(x * x) * mpmath.erfc(x),
    "i0": lambda x: mpmath.besseli(0, x),
    "i1": lambda x: mpmath.besseli(1, x),
    "i0e": lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)),
    "i1e": lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)),
}


def exactly(function, *arrays):
    with mpmath.workdps(40), np.errstate(all="ignore"):
        return np.vectorize(lambda *x: float(function(*[mpmath.mpf(float(v)) for v in x])))(*arrays)


@every_way
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1.2e-7), (np.float64, 4e-15)])
def test_relative_accuracy(dtype, tolerance, compiled):
    x = np.concatenate([SIZES, -0.999 * SIZES]).astype(dtype)
    for name, got in zip(EXACT, evaluate([f"special.{name}(x)" for name in EXACT], {"x": x}, compiled)):
        with np.errstate(over="ignore"):
            expected = exactly(EXACT[name], x).astype(dtype)
        assert got.dtype == dtype
        np.testing.assert_allclose(got, expected, tolerance, np.finfo(dtype).tiny, err_msg=name)


@every_way
def test_values_and_edges(compiled):
    table = """
        special.gamma(e); special.erfcx(e); special.i0e(e); special.i1e(e); special.gamma(n)
        special.beta(a, a[:, None]); special.betaln(a, a[:, None]); special.beta(-3, n[1:])
        special.polygamma(n[:, None], p); np.i0(a); np.kaiser(9, a[3]); np.kaiser(1, a[3]); np.kaiser(0, a[3])
    """
    arrays = {
        "e": np.array([-np.inf, -200.5, -3, -0.0, 0, 1e-300, 171.5, 172, 1e300, np.inf, np.nan]),
        "a": np.array([-12.3, -0.6, 1e-4, 2.25, 11, 30, np.nan]),
        "p": np.array([-7.3, -2, -1e-20, 0, 0.01, 1, 9.5, 1e8, np.inf, np.nan]),
        "n": np.arange(5),
    }
    agree(table, arrays, compiled, roundings=256, special=scipy.special)


def test_where_scipy_is_no_oracle():
    assert special.gamma(np.arange(1.0, 20)).tolist() == np.cumprod([1.0, *range(1, 19)]).tolist()
    assert special.i1(np.array([-np.inf, np.inf])).tolist() == [-np.inf, np.inf]
    np.testing.assert_allclose(special.i0(712.0), float(mpmath.besseli(0, 712)), 1e-14)
    a, b = np.array([1e-8, 0.5, 3, 1e6])[:, None], np.array([10, 1e5, 1e15])
    expected = exactly(lambda a, b: mpmath.log(mpmath.beta(a, b)), a, b)
    np.testing.assert_allclose(special.betaln(a, b), expected, 2e-14)
    n, x = np.array([1, 7, 40, 100])[:, None], np.geomspace(0.1, 300, 12)
    np.testing.assert_allclose(special.polygamma(n, x), exactly(mpmath.psi, n, x), 1e-14)
    assert special.betaln(-3.0, 1e-300) == np.inf and np.isnan(special.polygamma(-1, 2.0))
    window = tracejit.numpy.kaiser(5, 800.0)
    assert window.dtype == np.float32 and window[2] == 1 and window[0] == 0


@pytest.mark.parametrize("order", [1, 2])
def test_slopes(order):
    x = [-21.5, -2.5, 0.3, 4, 19, 23]
    pairs = [(getattr(special, name), exact, x) for name, exact in EXACT.items()]
    pairs += [(special.i0, EXACT["i0"], [0]), (special.i1, EXACT["i1"], [0])]
    pairs += [(lambda x: special.polygamma(2, x), lambda x: mpmath.psi(2, x), x[1:])]
    pairs += [(lambda x: special.beta(x, 4.0), lambda x: mpmath.beta(x, 4), x)]
    pairs += [(lambda x: special.betaln(x, x), lambda x: mpmath.log(mpmath.beta(x, x)), x[2:])]
    for function, exact, points in pairs:
        expected = exactly(lambda x, exact=exact: mpmath.diff(exact, x, order), points)
        np.testing.assert_allclose(slopes(function, points, order), expected, 1e-9)


def test_vmap_on_the_simulated_gpu():
    def several(n, x):
        return special.gamma(x), special.erfcx(x), special.i1e(x), special.polygamma(n, x)

    n, x = np.arange(3), np.array([-1.5, 3, 30])
    with tracejit.default_device("gpu-sim"):
        found = tracejit.jit(tracejit.vmap(several))(n, x)
    np.testing.assert_allclose(found, several(n, x), 1e-14)


def test_bad_input():
    table = """
        special.polygamma(1.5, x) => ValueError integers as n; special.beta(x, x[:2]) => ValueError broadcast
        np.kaiser(4, x) => ValueError scalar as beta; np.kaiser(2.5, 1) => TypeError number of points
    """
    refuses(table, {"x": np.ones(3)})


def test_complex_numbers_are_refused():
    calls = [
        f"{name}(z)"
        for name in (
            *set(EXACT) - {"erfcx", "gamma"},
            "gammaln",
            "digamma",
            "log_ndtr",
            "ndtri",
            "logit",
            "erf",
        )
    ]
    calls += [f"{name}(1, z)" for name in ("beta", "betaln", "gammainc", "gammaincc", "polygamma")]
    refuses(";".join(f"special.{call} => TypeError expected real" for call in calls), {"z": np.array(1j)})
