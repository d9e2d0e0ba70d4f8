"""Complex functions and their first two derivatives against mpmath. Errors are relative to the modulus."""

import zlib

import mpmath as mp
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.accuracy.points import Domain, draw_points, holds
from tests.accuracy.sweep import DENSITY, SEED
from tracejit import lax

PLANE = (Domain(marks=(-1, 0, 1)),) * 2
STRIP = (Domain(-1e3, 1e3),) * 2
"""Further out, an exponential is 0 or infinite, or its direction depends on the argument's last bits."""
ULPS = 8


def logarithm(function, unit):
    return function, PLANE, lambda z: (mp.log(z) / unit(), 1 / z / unit(), -1 / z**2 / unit())


def power(function, p):
    return function, PLANE, lambda z: (z**p, p * z ** (p - 1), p * (p - 1) * z ** (p - 2))


def root(z):
    return mp.sqrt(1 - z) * mp.sqrt(1 + z)


def gate(z):
    slope = mp.sech(z / 2) ** 2 / 4
    return 1 / (1 + mp.exp(-z)), slope, -slope * mp.tanh(z / 2)


def arccosh(z):
    slope = 1 / mp.sqrt(z - 1) / mp.sqrt(z + 1)
    return mp.acosh(z), slope, -z * slope**3


FUNCTIONS = {
    "exp": (tnp.exp, STRIP, lambda z: (mp.exp(z),) * 3),
    "exp2": (tnp.exp2, STRIP, lambda z: [2**z * mp.ln2**k for k in range(3)]),
    "expm1": (tnp.expm1, STRIP, lambda z: (mp.expm1(z), mp.exp(z), mp.exp(z))),
    "log": logarithm(tnp.log, lambda: 1),
    "log2": logarithm(tnp.log2, lambda: mp.ln2),
    "log10": logarithm(tnp.log10, lambda: mp.ln10),
    "log1p": (tnp.log1p, PLANE, lambda z: (mp.log(1 + z), 1 / (1 + z), -1 / (1 + z) ** 2)),
    "sqrt": power(tnp.sqrt, 0.5),
    "rsqrt": power(lax.rsqrt, -0.5),
    "reciprocal": power(tnp.reciprocal, -1),
    "power": power(lambda z: z**1.25, 1.25),
    "sin": (tnp.sin, STRIP, lambda z: (mp.sin(z), mp.cos(z), -mp.sin(z))),
    "cos": (tnp.cos, STRIP, lambda z: (mp.cos(z), -mp.sin(z), -mp.cos(z))),
    "sinh": (tnp.sinh, STRIP, lambda z: (mp.sinh(z), mp.cosh(z), mp.sinh(z))),
    "cosh": (tnp.cosh, STRIP, lambda z: (mp.cosh(z), mp.sinh(z), mp.cosh(z))),
    "tan": (tnp.tan, STRIP, lambda z: (mp.tan(z), mp.sec(z) ** 2, 2 * mp.tan(z) * mp.sec(z) ** 2)),
    "tanh": (tnp.tanh, STRIP, lambda z: (mp.tanh(z), mp.sech(z) ** 2, -2 * mp.tanh(z) * mp.sech(z) ** 2)),
    "logistic": (lax.logistic, STRIP, gate),
    "arcsin": (tnp.arcsin, PLANE, lambda z: (mp.asin(z), 1 / root(z), z / root(z) ** 3)),
    "arccos": (tnp.arccos, PLANE, lambda z: (mp.acos(z), -1 / root(z), -z / root(z) ** 3)),
    "arcsinh": (tnp.arcsinh, PLANE, lambda z: (mp.asinh(z), 1 / root(1j * z), -z / root(1j * z) ** 3)),
    "arccosh": (tnp.arccosh, PLANE, arccosh),
    "arctan": (tnp.arctan, PLANE, lambda z: (mp.atan(z), 1 / (1 + z * z), -2 * z / (1 + z * z) ** 2)),
    "arctanh": (tnp.arctanh, PLANE, lambda z: (mp.atanh(z), 1 / (1 - z * z), 2 * z / (1 - z * z) ** 2)),
}


def reference(name, exact, x, y):
    """The three values, and how far each moves per relative change of the arguments."""
    with mp.workprec(150 + 2 * max(abs(int(mp.mag(part))) for part in (x, y))):
        z, step = mp.mpc(x, y), mp.ldexp(1, -80)
        by_exponent = abs(mp.log(z)) if name == "power" else 0
        pairs = zip(exact(z), exact(z * (1 + step)))
        return [(a, abs(b - a) / step + abs(a) * by_exponent) for a, b in pairs]


def slope(function):
    def derivative(z):
        result, pull = tracejit.vjp(function, z)
        return pull(tnp.ones_like(result))[0]

    return derivative


def is_accurate(got, exact, sensitivity, info):
    if abs(exact) > float(info.max):
        return not abs(got) < float(info.max) / 2
    return abs(mp.mpc(got) - exact) <= ULPS * float(info.eps) * (abs(exact) + sensitivity) + float(info.tiny)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.sweep
def test_values_and_derivatives(name):
    function, domains, exact = FUNCTIONS[name]
    three = lambda z: (function(z), slope(function)(z), slope(slope(function))(z))
    random, lines = np.random.default_rng([SEED, zlib.crc32(name.encode())]), []
    for dtype in (np.complex64, np.complex128):
        info = np.finfo(dtype)
        points = draw_points(domains, info.dtype, 12 * DENSITY, random)
        points += [p for p in [(0.25, 12.0), (-12.0, 0.25), (2.0**-20, 2.0**-21)] if holds(info.dtype, p)]
        z = tnp.asarray(np.array([complex(*point) for point in points], dtype))
        expected = [reference(name, exact, *point) for point in points]
        for mode, results in (("eager", three(z)), ("jit", tracejit.jit(three)(z))):
            for order, result in enumerate(results):
                lines += [
                    f"{name} {info.dtype} {mode} d{order} at {point}: {got}, not {complex(known[order][0])}"
                    for point, got, known in zip(points, result.tolist(), expected)
                    if not is_accurate(got, *known[order], info)
                ]
    assert not lines, "\n" + "\n".join(lines)
