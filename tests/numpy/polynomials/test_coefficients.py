"""Arithmetic on polynomials."""

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, every_way, normal, refuses

ARRAYS = {"p": normal(6), "q": normal(3) + 2, "i": np.array([0, 0, 3, 1])}


@every_way
def test_values(compiled):
    table = """
    np.poly(p); np.poly(i); np.poly(p[:0]); np.polyadd(p, q); np.polysub(q, p); np.polyadd(i, 1)
    np.polymul(p, q)
    np.polymul(i, i) => np.convolve(i, i); np.polyder(p); np.polyder(p, 3); np.polyder(p, 0); np.polyder(q, 4)
    np.polyint(p); np.polyint(p, 3, 2.0); np.polyint(p, 3, q); np.polyint(p, 0); np.polyint(i, 2, [1, 2])
    np.polydiv(p, q)[0]; np.polydiv(p, q)[1] => np.r_[0, 0, 0, 0, np.polydiv(p, q)[1]]; np.polydiv(q, p)
    np.polydiv(p, 2.0)[0]
    """
    agree(table, ARRAYS, compiled, roundings=64)


@every_way
def test_characteristic_polynomial(compiled):
    agree("np.poly(m) => np.poly(m) + 0j", {"m": normal(3, 3)}, compiled, roundings=64)


def test_trimming():
    table = """
    np.polymul(i, i, trim_leading_zeros=True) => np.polymul(i, i)
    np.polymul(i[:2], i, trim_leading_zeros=True) => np.polymul(i[:2], i)
    np.polydiv(p, q, trim_leading_zeros=True) => np.polydiv(p, q)
    np.polydiv(np.polymul(p, q), q, trim_leading_zeros=True)[1] => np.zeros(1)
    """
    agree(table, ARRAYS, False, roundings=256)


def test_polyder_is_the_derivative_of_polyval():
    p = ARRAYS["p"]
    np.testing.assert_allclose(tracejit.grad(tnp.polyval, 1)(p, 0.7), tnp.polyval(tnp.polyder(p), 0.7))


def test_errors():
    table = """
    np.poly(p.reshape(2, 3)) => ValueError square; np.polyder(p, -1) => ValueError negative
    np.polyint(p, 2, q) => ValueError 1 or 2 constants; np.polydiv(p, p[:0]) => ValueError coefficients
    np.polymul(p[None], q) => ValueError vector
    """
    refuses(table, ARRAYS)
