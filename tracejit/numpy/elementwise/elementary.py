"""Exponentials, logarithms, and trigonometric and hyperbolic functions. Integers give weak floats."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.numpy.elementwise import complex_elementary
from tracejit.numpy.elementwise.complex_elementary import ONE_IS_NEGLIGIBLE, Unary
from tracejit.numpy.elementwise.complex_numbers import on_parts, real_hypot
from tracejit.numpy.elementwise.exponents import frexp
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    cast,
    cast_like,
    common_kind,
    constant,
    real_floats,
    unified,
    widened,
)
from tracejit.primitives import elementwise
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import select
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.dtypes import COMPLEX, FLOAT32, FLOAT64, joint_weakness

LOG_2 = math.log(2)
_LOG10_2_HIGH, _LOG10_2_LOW = 0.30102999566361177, 3.6942390771589303e-13
"""log10(2) in two parts. The first has 40 bits, so its product with an exponent is exact."""
_EXP_OVERFLOWS = {FLOAT32: 88, FLOAT64: 709}
"""The largest integers whose exponentials are finite."""


def float_function(name: str, function: Unary, doc: str) -> Callable[[ArrayLike], Array]:
    """Make the public function of one float array. `function` must not return a view of its operand."""

    def apply(x: ArrayLike, /) -> Array:
        return function(as_float(name, x, borrow=True))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


def _by_dtype(name: str, on_real: Unary, on_complex: Unary, doc: str) -> Callable[[ArrayLike], Array]:
    return float_function(name, lambda x: on_complex(x) if x.type.dtype in COMPLEX else on_real(x), doc)


def rounded_once(function: Unary) -> Unary:
    """Wrap a function so that half precision is computed in float32, and rounded at the end."""
    return lambda x: cast_like(function(widened(x)), x)


def with_derivative(name: str, slope: Callable[[Array, Array], Array]) -> Callable[[Unary], Unary]:
    """Make a function of one float a composite. Its derivative at x, with value y, is `slope(x, y)`."""

    def jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
        return tangents[0] * slope(primals[0], result)

    return lambda function: rounded_once(composite(name, jvp, "elementwise")(function))


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The polynomial with these coefficients, the constant term first."""
    result = constant(coefficients[-1], x)
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


sqrt = float_function("sqrt", elementwise.sqrt, "The square root. A negative real gives NaN.")
cbrt = float_function("cbrt", elementwise.cbrt, "The cube root, which has the sign of `x`.")
exp = float_function("exp", elementwise.exp, "`e ** x`.")
exp2 = float_function("exp2", elementwise.exp2, "`2 ** x`.")
expm1 = float_function("expm1", elementwise.expm1, "`exp(x) - 1`, accurate near 0.")
log = float_function("log", elementwise.log, "The natural logarithm.")
log2 = float_function("log2", elementwise.log2, "The logarithm to base 2.")
log1p = float_function("log1p", elementwise.log1p, "`log(1 + x)`, accurate near 0.")
sin = float_function("sin", elementwise.sin, "The sine of an angle in radians.")
cos = float_function("cos", elementwise.cos, "The cosine of an angle in radians.")
tan = float_function("tan", elementwise.tan, "The tangent of an angle in radians.")
tanh = float_function("tanh", elementwise.tanh, "The hyperbolic tangent.")


def arctan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle, from -pi to pi, of the point whose y coordinate is `x1` and whose x coordinate is `x2`."""
    return elementwise.atan2(*real_floats("arctan2", x1, x2))


@with_derivative("one_less_square", lambda x, y: -2 * x)
def _one_minus_square(x: Array) -> Array:
    """`1 - x * x`, factored so that it does not cancel near 1. The declared derivative does not near 0."""
    return (1 - x) * (1 + x)


@with_derivative("arcsin", lambda x, y: elementwise.rsqrt(_one_minus_square(x)))
def _arcsin(x: Array) -> Array:
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@with_derivative("arccos", lambda x, y: -elementwise.rsqrt(_one_minus_square(x)))
def _arccos(x: Array) -> Array:
    return arctan2(sqrt((1 - x) * (1 + x)), x)


def _halved_near_overflow(x: Array) -> tuple[Array, Array]:
    """`abs(x)`, halved where its `exp` would overflow; and where that is.

    `sinh` and `cosh` overflow a little later than `exp`, so there they square the exponential of the half.
    """
    size = abs(x)
    large = size > _EXP_OVERFLOWS[x.dtype]
    return select(large, 0.5 * size, size), large


@with_derivative("sinh", lambda x, y: cosh(x))
def _sinh(x: Array) -> Array:
    size, large = _halved_near_overflow(x)
    grown = expm1(size)
    return elementwise.copysign(select(large, 0.5 * grown * grown, 0.5 * (grown + grown / (grown + 1))), x)


@with_derivative("cosh", lambda x, y: sinh(x))
def _cosh(x: Array) -> Array:
    size, large = _halved_near_overflow(x)
    grown = exp(size)
    return select(large, 0.5 * grown * grown, 0.5 * grown + 0.5 / grown)


@with_derivative("arcsinh", lambda x, y: 1 / hypot(x, 1))
def _arcsinh(x: Array) -> Array:
    size, square = abs(x), x * x
    large = size > ONE_IS_NEGLIGIBLE
    logarithm = log1p(select(large, size - 1, size + square / (1 + sqrt(1 + square))))
    return elementwise.copysign(select(large, logarithm + LOG_2, logarithm), x)


@with_derivative("arccosh", lambda x, y: elementwise.rsqrt(x - 1) * elementwise.rsqrt(x + 1))
def _arccosh(x: Array) -> Array:
    excess, large = select(x < 1, constant(math.nan, x), x - 1), x > ONE_IS_NEGLIGIBLE
    logarithm = log1p(select(large, excess, excess + sqrt(2 * excess + excess * excess)))
    return select(large, logarithm + LOG_2, logarithm)


@with_derivative("arctanh", lambda x, y: 1 / _one_minus_square(x))
def _arctanh(x: Array) -> Array:
    size = abs(x)
    return elementwise.copysign(0.5 * log1p(2 * size / (1 - size)), x)


@with_derivative("log10", lambda x, y: (1 / math.log(10)) / x)
def _log10(x: Array) -> Array:
    # Powers of ten must give exact integers, which log(x) times a rounded constant does not.
    if x.dtype == FLOAT32:
        return cast(log(cast(x, FLOAT64)) * (1 / math.log(10)), FLOAT32)
    fraction, exponent = frexp(x)
    low, twos = fraction < math.sqrt(0.5), cast(exponent, FLOAT64)
    fraction, twos = select(low, 2 * fraction, fraction), select(low, twos - 1, twos)
    return twos * _LOG10_2_HIGH + (twos * _LOG10_2_LOW + log(fraction) * math.log10(math.e))


def _sinc(x: Array) -> Array:
    # Near 0 the quotient's derivatives cancel badly, and a series takes over.
    angle = math.pi * x
    series = polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)])
    is_small = abs(angle) < 1
    divisor = select(is_small, elementwise.like(1, x), x)  # or checkify would report a division by zero
    if x.dtype in COMPLEX:
        return select(is_small, series, sin(angle) / (math.pi * divisor))
    # Multiples of the period are removed exactly, before the multiplication by pi rounds or overflows.
    rest = x - 2 * elementwise.round_even(0.5 * x)
    return select(is_small, series, sin(math.pi * rest) / math.pi / divisor)


arcsin = _by_dtype("arcsin", _arcsin, complex_elementary.arcsin, "The inverse sine, from -pi/2 to pi/2.")
arccos = _by_dtype("arccos", _arccos, complex_elementary.arccos, "The inverse cosine, from 0 to pi.")
arctan = _by_dtype(
    "arctan", lambda x: arctan2(x, 1), complex_elementary.arctan, "The inverse tangent, from -pi/2 to pi/2."
)
sinh: Callable[[ArrayLike], Array] = _by_dtype("sinh", _sinh, complex_elementary.sinh, "The hyperbolic sine.")
cosh: Callable[[ArrayLike], Array] = _by_dtype(
    "cosh", _cosh, complex_elementary.cosh, "The hyperbolic cosine."
)
arcsinh = _by_dtype("arcsinh", _arcsinh, complex_elementary.arcsinh, "The inverse hyperbolic sine.")
arccosh = _by_dtype(
    "arccosh",
    _arccosh,
    complex_elementary.arccosh,
    "The inverse hyperbolic cosine. A real below 1 gives NaN.",
)
arctanh = _by_dtype("arctanh", _arctanh, complex_elementary.arctanh, "The inverse hyperbolic tangent.")
log10 = _by_dtype("log10", _log10, complex_elementary.log10, "The logarithm to base 10.")
sinc = float_function("sinc", rounded_once(_sinc), "`sin(pi x) / (pi x)`, which is 1 at 0.")
deg2rad = float_function("deg2rad", rounded_once(lambda x: x * (math.pi / 180)), "Degrees as radians.")
rad2deg = float_function("rad2deg", rounded_once(lambda x: x * (180 / math.pi)), "Radians as degrees.")


def _of_two_reals(name: str, function: Callable[..., Array], x1: Any, x2: Any, **params: Any) -> Array:
    x, y = real_floats(name, x1, x2)
    return cast(function(widened(x), widened(y), **params), x.dtype, joint_weakness([x.weakness, y.weakness]))


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, with no overflow on the way. Its derivative at the origin is 0."""
    return _of_two_reals("hypot", real_hypot, x1, x2)


def _difference(x: Array, y: Array) -> Array:
    """`x - y`, but 0 between equal infinities."""
    gap = x - y
    return select((x == y) & (gap != gap), constant(0, gap), gap)


def _log_add_tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], binary: bool
) -> Array:
    gap = _difference(*primals) * LOG_2 if binary else _difference(*primals)
    return tangents[0] * elementwise.logistic(gap) + tangents[1] * elementwise.logistic(-gap)


@composite("logaddexp", _log_add_tangent)
def _log_add(x: Array, y: Array, binary: bool) -> Array:
    below = -abs(_difference(x, y))
    return elementwise.maximum(x, y) + (log1p(exp2(below)) / LOG_2 if binary else log1p(exp(below)))


def _complex_log_add(x: Array, y: Array, binary: bool) -> Array:
    """The principal value, whose imaginary part is within half a turn of 0."""
    scale, is_first = LOG_2 if binary else 1.0, x.real > y.real
    greater, lesser = select(is_first, x, y), select(is_first, y, x)
    rest = log1p(exp(on_parts(lambda part: part * scale, _difference(lesser, greater))))
    total, turn = greater + on_parts(lambda part: part / scale, rest), 2 * math.pi / scale
    return make_complex(total.real, total.imag - turn * elementwise.round_even(total.imag / turn))


def _logaddexp(name: str, x1: Any, x2: Any, binary: bool) -> Array:
    if common_kind(name, (x1, x2))[0] in COMPLEX:
        x, y = unified(name, x1, x2)
        return cast_like(_complex_log_add(x, y, binary), x)
    return _of_two_reals(name, _log_add, x1, x2, binary=binary)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, with no overflow on the way."""
    return _logaddexp("logaddexp", x1, x2, binary=False)


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, with no overflow on the way."""
    return _logaddexp("logaddexp2", x1, x2, binary=True)
