"""The less common special functions against SciPy, at ordinary points and at the edges of their domains."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special

from tracejit import grad, jit, jvp
from tracejit.scipy import special

X = np.array([-40.5, -3.25, -2, -0.25, 0, 1e-9, 0.375, 1, 1.5, 3.5, 12, 50, np.nan])
Z = (X[:-1, None] + 1j * np.array([-3, -1e-3, 1e-9, 0.5, 9, 100])).ravel()
COLUMN = np.array([[-3], [-0.5], [0], [1], [2.5], [21]])
CASES = [
    *(
        (name, X)
        for name in ("dawsn", "exp1", "expi", "factorial", "fresnel", "gammasgn", "sici", "spence", "zeta")
    ),
    *((name, Z) for name in ("gamma", "loggamma", "wofz")),
    ("erfcx", Z[(Z.real > -10) & (Z.imag < 10)]),
    *((name, X, COLUMN) for name in ("boxcox", "boxcox1p", "owens_t")),
    ("loggamma", X),
    ("zeta", COLUMN + 1, X[:-1]),
    ("poch", X[:-1][X[:-1] != 1e-9], COLUMN),
    ("comb", np.arange(-1, 45), np.arange(-1, 45)[:, None]),
    ("expn", np.array([[0], [1], [2], [30]]), X),
    ("sph_harm_y", np.arange(6)[:, None], np.arange(-6, 7), 0.7, 2.0),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_values(case):
    name, *operands = case
    found, expected = (np.asarray(getattr(library, name)(*operands)) for library in (special, scipy.special))
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("order", [0, 45])
def test_bessel_functions_of_the_first_kind(order):
    z, orders = (
        np.array([*X, 2.404825557695773, 29.9, 30.1, 44.9, 45.1, -700, 1e6]),
        np.arange(order + 1)[:, None],
    )
    values, slopes = jit(lambda z: jvp(lambda z: special.bessel_jn(z, v=order), (z,), (z * 0 + 1,)))(z)
    np.testing.assert_allclose(values, scipy.special.jv(orders, z), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(values[:, 6], scipy.special.jv(orders[:, 0], z[6]), rtol=1e-12)
    np.testing.assert_allclose(slopes, scipy.special.jvp(orders, z), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("return_sign", [False, True])
def test_logsumexp_of_complex_numbers(return_sign):
    z = Z.reshape(12, 6) + 1000
    for b in None, COLUMN.T * (1 - 2j):
        found, expected = (x.logsumexp(z, 1, b, return_sign=return_sign) for x in (special, scipy.special))
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_log_softmax_of_complex_numbers():
    np.testing.assert_allclose(np.exp(special.log_softmax(Z)), np.exp(Z) / np.exp(Z).sum(), rtol=1e-12)


def test_hypergeometric_functions_where_their_series_cancel_or_diverge():
    confluent = [(0.5, 1.5, -2000), (-30.5, 2, 60), (-40, 1, 30), (2, -3.5, -8), (-2, -3, 4), (1, 2, 0)]
    gauss = [(0.5, 0.5, 1, 1 - 1e-12), (1, 1, 2, -1e6), (-20, 21, 1, 0.4), (-2, 3, 4, 7), (0.5, 0.25, 3, 1)]
    for name, rows in (("hyp1f1", confluent), ("hyp2f1", gauss)):
        expected = [float(getattr(mp, name)(*row)) for row in rows]
        np.testing.assert_allclose(getattr(special, name)(*np.array(rows, float).T), expected, 1e-12)


def test_derivatives_at_removable_singularities():
    assert grad(special.poch)(-1.0, 3.0) == -1
    assert float(grad(special.boxcox, 1)(np.e, 0.0)) == pytest.approx(0.5, rel=1e-15)
    assert float(grad(special.zeta)(-2.0)) == pytest.approx(float(mp.zeta(-2, 1, 1)), rel=1e-14)


def test_tables():
    np.testing.assert_allclose(special.bernoulli(12), [float(mp.bernoulli(n)) for n in range(13)], 1e-7)
    z = np.array([-1, 0.3, 1])
    expected = scipy.special.lpmv(np.arange(3)[:, None, None], np.arange(5)[:, None], z)
    np.testing.assert_allclose(special.lpmn_values(2, 4, z, False), expected, 1e-13, 1e-15)


def test_bad_input():
    with pytest.raises(NotImplementedError, match=r"math\.factorial"):
        special.factorial(3, exact=True)
    with pytest.raises(TypeError, match="expected integers as n and m"):
        special.sph_harm_y(1.5, 0, 0.1, 0.2)
    with pytest.raises(TypeError, match="expi: expected real"):
        special.expi(1j)
