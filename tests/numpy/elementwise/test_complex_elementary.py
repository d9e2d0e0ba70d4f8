"""Hyperbolic and inverse trigonometric functions of complex numbers, on and off their branch cuts."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import complex_normal, every_way

NAMES = ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "sinh", "cosh", "log10"]


def every_function(z):
    return [getattr(tnp, name)(z) for name in NAMES]


def grid(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 1e-30, 1e-9, 0.3, 1 - limits.eps, 1, 1 + limits.eps, 2, 40, 1e9, 1e30, limits.max, np.inf]
    values = [np.nan, *sizes, *(-float(size) for size in sizes)]
    return np.array([complex(x, y) for x in values for y in values], dtype)


def check(z, results):
    """Each part is right by itself, and so is the sign of a zero, which says what side of a cut it is on."""
    for name, found in zip(NAMES, map(np.asarray, results)):
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(z.astype(np.clongdouble)).astype(z.dtype)
        assert found.dtype == z.dtype
        finite, limits = np.isfinite(z), np.finfo(z.dtype)
        for got, expected in ((found.real, exact.real), (found.imag, exact.imag)):
            close = np.isclose(abs(got), abs(expected), 16 * limits.eps, limits.tiny, equal_nan=True)
            right = close & ((np.signbit(got) == np.signbit(expected)) | ~finite)
            assert right.all(), (name, z[~right], found[~right], exact[~right])


@every_way
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_values(dtype, compiled):
    z = grid(dtype)
    check(z, (tracejit.jit(every_function) if compiled else every_function)(z))


def test_on_the_simulator():
    z = grid(np.complex64)[::23]
    with tracejit.default_device("gpu-sim"):
        check(z, tracejit.jit(every_function)(z))


@pytest.mark.parametrize("name", NAMES)
def test_first_and_second_derivatives(name):
    z, step, exact = 2 * complex_normal(12), 1e-4, getattr(np, name)
    first = tracejit.grad(getattr(tnp, name), holomorphic=True)
    second = tracejit.grad(first, holomorphic=True)
    np.testing.assert_allclose(
        tracejit.vmap(first)(z), (exact(z + step) - exact(z - step)) / (2 * step), 1e-6
    )
    bend = (exact(z + step) - 2 * exact(z) + exact(z - step)) / step**2
    np.testing.assert_allclose(tracejit.vmap(second)(z), bend, 1e-4)
