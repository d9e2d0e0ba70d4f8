"""The rows for the element-wise functions of `numpy` and `lax`. Each name starts with the function's own."""

from math import e, inf, log, nan, pi, sqrt

import mpmath as mp

import tracejit.numpy as tnp
from tests.accuracy.points import POSITIVE, REAL, Domain
from tests.accuracy.sweep import Row
from tracejit import lax

INSIDE_ONE = Domain(-1, 1)
ANGLES = Domain(-1e4, 1e4, marks=(0, pi / 2, -pi))
"""Further out, the condition number allows anything. tests/kernels/math/test_ulp.py covers that."""
PAIR = (REAL, REAL)


def odd(limits):
    """The limits of an odd function on both sides."""
    mirrored = {-x: tuple(y and sign * y for y, sign in zip(ys, (-1, 1, -1))) for x, ys in limits.items()}
    return {**mirrored, **limits}


def even(limits):
    mirrored = {-x: tuple(y and sign * y for y, sign in zip(ys, (1, -1, 1))) for x, ys in limits.items()}
    return {**mirrored, **limits}


def capped(x):
    """Far beyond where an exponential leaves every dtype's range, and near enough for mpmath to be quick."""
    return max(min(x, 10_000), -10_000)


def exp(x):
    return mp.exp(capped(x))


def erfc(x):
    return mp.erfc(max(min(x, 50), -50))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def tanh(x):
    return mp.tanh(capped(x))


def softplus(x):
    return max(x, 0) + mp.log1p(exp(-abs(x)))


def logaddexp(x, y):
    return max(x, y) + mp.log1p(exp(-abs(x - y)))


def within(limit):
    return Domain(-limit, limit)


def power_by(exponent, domain=REAL, **limits):
    return Row(f"tnp.power {exponent}", lambda x: x**exponent, lambda x: x**exponent, (domain,), **limits)


def curvature_factor_fits(x, y):
    """A second derivative overflows where its factor `x ** (y - 2)` does, however small y is."""
    return abs(y) > 1e-2 or x > 1e-19


LOGARITHM = {0: (-inf, inf, -inf), inf: (inf, 0, 0), -1: (nan,)}
EXPONENTIAL = {-inf: (0, 0, 0), inf: (inf, inf, inf)}
SIGMOID = {-inf: (0, 0, 0), 0: (0.5, 0.25, 0), inf: (1, 0, 0)}

ROWS = [
    Row("tnp.sqrt", tnp.sqrt, mp.sqrt, (POSITIVE,), {0: (0, inf, -inf), inf: (inf, 0, 0), -1: (nan, nan)}),
    Row("lax.rsqrt", lax.rsqrt, lambda x: 1 / mp.sqrt(x), (POSITIVE,), {0: (inf, -inf, inf), inf: (0, 0, 0)}),
    Row(
        "tnp.cbrt",
        tnp.cbrt,
        lambda x: mp.sign(x) * mp.cbrt(abs(x)),
        limits=odd({0: (0, inf), inf: (inf, 0, 0)}),
    ),
    Row("tnp.exp", tnp.exp, mp.exp, (within(1e3),), EXPONENTIAL),
    Row("tnp.exp2", tnp.exp2, lambda x: 2**x, (within(2e3),), EXPONENTIAL),
    Row("tnp.expm1", tnp.expm1, mp.expm1, (within(1e3),), {**EXPONENTIAL, -inf: (-1, 0, 0)}, (0, -30)),
    Row("tnp.log", tnp.log, mp.log, (POSITIVE,), LOGARITHM),
    Row("tnp.log2", tnp.log2, lambda x: mp.log(x, 2), (POSITIVE,), LOGARITHM),
    Row("tnp.log10", tnp.log10, mp.log10, (POSITIVE,), LOGARITHM),
    Row("tnp.log1p", tnp.log1p, mp.log1p, (Domain(-1),), {-1: (-inf, inf, -inf), inf: (inf, 0, 0)}, (0,)),
    Row("tnp.sin", tnp.sin, mp.sin, (ANGLES,), {0: (0, 1, 0), inf: (nan, nan, nan)}),
    Row("tnp.cos", tnp.cos, mp.cos, (ANGLES,), {0: (1, 0, -1), inf: (nan, nan, nan)}),
    Row("tnp.tan", tnp.tan, mp.tan, (ANGLES,), {0: (0, 1, 0), inf: (nan, nan, nan)}),
    Row("tnp.tanh", tnp.tanh, tanh, limits=odd({0: (0, 1, 0), inf: (1, 0, 0)}), points=(10, -20, 40, 350)),
    Row("lax.logistic", lax.logistic, sigmoid, limits=SIGMOID, points=(20, 80, -80, 700)),
    Row("tnp.sinh", tnp.sinh, mp.sinh, (within(1e3),), odd({0: (0, 1, 0), inf: (inf, inf, inf)}), (89, 710)),
    Row("tnp.cosh", tnp.cosh, mp.cosh, (within(1e3),), even({0: (1, 0, 1), inf: (inf, inf, inf)}), (89, 710)),
    Row(
        "tnp.arcsin",
        tnp.arcsin,
        mp.asin,
        (INSIDE_ONE,),
        odd({0: (0, 1, 0), 1: (pi / 2, inf, inf), 2: (nan,)}),
    ),
    Row("tnp.arccos", tnp.arccos, mp.acos, (INSIDE_ONE,), {1: (0, -inf, -inf), -1: (pi, -inf, inf)}, (0,)),
    Row("tnp.arctan", tnp.arctan, mp.atan, limits=odd({0: (0, 1, 0), inf: (pi / 2, 0, 0)})),
    Row("tnp.arcsinh", tnp.arcsinh, mp.asinh, limits=odd({0: (0, 1, 0), inf: (inf, 0, 0)})),
    Row("tnp.arccosh", tnp.arccosh, mp.acosh, (Domain(1),), {1: (0, inf, -inf), inf: (inf, 0, 0), 0: (nan,)}),
    Row(
        "tnp.arctanh",
        tnp.arctanh,
        mp.atanh,
        (INSIDE_ONE,),
        odd({0: (0, 1, 0), 1: (inf, inf, inf), 2: (nan,)}),
    ),
    Row(
        "tnp.sinc", tnp.sinc, mp.sincpi, (Domain(marks=(0, 1)),), even({0: (1, 0, -pi * pi / 3), inf: (nan,)})
    ),
    Row("tnp.deg2rad", tnp.deg2rad, mp.radians, order=1, count=4),
    Row("tnp.rad2deg", tnp.rad2deg, mp.degrees, order=1, count=4),
    Row(
        "lax.erf",
        lax.erf,
        lambda x: mp.erf(max(min(x, 50), -50)),
        limits=odd({0: (0, 2 / sqrt(pi), 0), inf: (1, 0, 0)}),
    ),
    Row("lax.erfc", lax.erfc, erfc, limits={-inf: (2, 0, 0), inf: (0, 0, 0)}, points=(0, 9, 26)),
    Row(
        "lax.erf_inv",
        lax.erf_inv,
        mp.erfinv,
        (INSIDE_ONE,),
        odd({0: (0, sqrt(pi) / 2, 0), 1: (inf, inf, inf)}),
        count=8,
    ),
    Row("tnp.reciprocal", tnp.reciprocal, lambda x: 1 / x, limits={0: (inf, -inf, inf), inf: (0, 0, 0)}),
    Row("tnp.square", tnp.square, lambda x: x * x, limits=even({0: (0, 0, 2), inf: (inf, inf, 2)}), count=4),
    power_by(3, limits=odd({0: (0, 0, 0), inf: (inf, inf, inf)})),
    power_by(-2, limits={0: (inf, -inf, inf), inf: (0, 0, 0)}),
    power_by(9, limits=odd({0: (0, 0, 0), inf: (inf, inf, inf)})),
    power_by(1.5, POSITIVE, limits={0: (0, 0, inf), inf: (inf, inf, 0)}),
    power_by(-0.25, POSITIVE, limits={0: (inf, -inf, inf), inf: (0, 0, 0)}),
    Row("lax.integer_pow", lambda x: lax.integer_pow(x, -7), lambda x: x**-7),
    Row(
        "tnp.power",
        tnp.power,
        lambda x, y: x**y,
        (POSITIVE, Domain(-2e3, 2e3, marks=(0, 1))),
        {(0, 2): (0, 0, 0, 2, 0, 0), (0, 1): (0, 1, 0, 0), (0, 0): (1, 0), (inf, -1): (0, 0, 0, 0, 0, 0)},
        where=curvature_factor_fits,
    ),
    Row(
        "tnp.divide",
        tnp.divide,
        lambda x, y: x / y,
        PAIR,
        {(1, inf): (0, 0, 0, 0, 0, 0), (1, 0): (inf, inf, -inf)},
    ),
    Row(
        "tnp.arctan2",
        tnp.arctan2,
        mp.atan2,
        PAIR,
        {(1, inf): (0, 0, 0, 0, 0, 0), (inf, 1): (pi / 2, 0, 0, 0, 0, 0)},
        ((0, 1), (1, 0)),
    ),
    Row(
        "tnp.hypot",
        tnp.hypot,
        mp.hypot,
        PAIR,
        {(0, 0): (0, 0, 0), (-inf, 1): (inf, -1, 0, 0, 0, 0)},
        ((0, 1), (3, 4)),
    ),
    Row(
        "tnp.logaddexp",
        tnp.logaddexp,
        logaddexp,
        PAIR,
        {
            (-inf, 1): (1, 0, 1, 0, 0, 0),
            (inf, 1): (inf, 1, 0, 0, 0, 0),
            (-inf, -inf): (-inf, 0.5, 0.5),
            (1, 1): (log(2 * e), 0.5, 0.5, 0.25, -0.25, 0.25),
        },
    ),
    Row(
        "tnp.logaddexp2",
        tnp.logaddexp2,
        lambda x, y: logaddexp(x * mp.ln2, y * mp.ln2) / mp.ln2,
        PAIR,
        {(-inf, 1): (1, 0, 1, 0, 0, 0)},
    ),
    Row(
        "tnp.ldexp",
        lambda x, n: tnp.ldexp(x, n.astype("int32")),
        lambda x, n: x * 2**n,
        (REAL, Domain(-2500, 2500, whole=True)),
        {(0, 3): (0, 8), (inf, -3): (inf, 0.125)},
        order=1,
    ),
]
