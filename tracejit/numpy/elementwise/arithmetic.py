"""Element-wise arithmetic, powers and rounding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from tracejit.control_flow import while_loop
from tracejit.numpy.arguments import refuse_out, static_int
from tracejit.numpy.elementwise.complex_numbers import complex_extremum, complex_sign, magnitude, on_parts
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    as_float32_for_float16,
    cast,
    cast_like,
    common_kind,
    conform,
    constant,
    kind_of,
    may_exceed_float16,
    real_floats,
    unified,
    unified_pair,
    widened,
)
from tracejit.primitives import elementwise
from tracejit.primitives.checks import require_weak_exponent
from tracejit.primitives.complex_parts import imag, make_complex, real
from tracejit.primitives.elementwise import Operation, require_dtype, select
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import require_fit, to_array
from tracejit.trace.dtypes import BOOL, COMPLEX, FLOAT16, FLOAT32, FLOAT64, FLOATING, INT8, INTEGER
from tracejit.trace.errors import located

# Each multiplication rounds, so only these exponents stay within 4 ulp. Narrower floats can be
# multiplied in float64, which is still much faster than a general power.
_ACCURATE_EXPONENTS = range(-2, 5)
_ACCURATE_IN_FLOAT64 = range(-64, 65)


def number_pair(name: str, x: Any, y: Any) -> Sequence[Array]:
    """Operands of an operation that has no meaning on bools, which count as int8 as in NumPy."""
    x, y = unified_pair(name, x, y)
    return (cast(x, INT8), cast(y, INT8)) if x.type.dtype == BOOL else (x, y)


def _arithmetic(name: str, primitive: Operation, x: Any, y: Any, floating: bool = False) -> Array:
    """Add, subtract, multiply or divide. If float16 cannot hold an operand, the work is done in float32."""
    first, second = unified_pair(name, x, y, floating)
    if first.type.dtype is FLOAT16 and (may_exceed_float16(name, x) or may_exceed_float16(name, y)):
        wide = unified_pair(name, as_float32_for_float16(name, x), as_float32_for_float16(name, y))
        return cast(primitive(*wide), FLOAT16)
    return primitive(first, second)


def add(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x + y`. On bools this is `or`."""
    return _arithmetic("add", elementwise.add, x, y)


def subtract(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x - y`."""
    return _arithmetic("subtract", elementwise.sub, x, y)


def multiply(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * y`. On bools this is `and`."""
    return _arithmetic("multiply", elementwise.mul, x, y)


def divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 / x2`. Integers give a weak float."""
    return _arithmetic("divide", elementwise.div, x1, x2, floating=True)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`. An integer divided by zero is 0, with no warning."""
    return elementwise.floor_divide(*number_pair("floor_divide", x1, x2))


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 % x2`, which has the sign of `x2`."""
    return elementwise.remainder(*number_pair("remainder", x1, x2))


def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of a division that rounds toward zero. It has the sign of `x1`."""
    return elementwise.rem(*number_pair("fmod", x1, x2))


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`(x1 // x2, x1 % x2)`."""
    x, y = number_pair("divmod", x1, x2)
    return elementwise.floor_divide(x, y), elementwise.remainder(x, y)


def negative(x: ArrayLike, /) -> Array:
    """`-x`."""
    return elementwise.neg(to_array(x, "negative", borrow=True))


def positive(x: ArrayLike, /) -> Array:
    """`+x`, which is `x`."""
    return to_array(x, "positive")


def absolute(x: ArrayLike, /) -> Array:
    """`abs(x)`. Its derivative at 0 is 0."""
    x = to_array(x, "absolute")
    if x.dtype in COMPLEX:
        return magnitude(x)
    return x if x.dtype == BOOL or x.dtype in dtypes.UNSIGNED else elementwise.absolute(x)


def fabs(x: ArrayLike, /) -> Array:
    """The absolute value, as a float."""
    return elementwise.absolute(as_float("fabs", x, borrow=True))


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1. NaN gives NaN, and a complex number that is not zero gives `x / abs(x)`."""
    x = to_array(x, "sign", borrow=True)
    return complex_sign(x) if x.dtype in COMPLEX else elementwise.sign(x)


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of `x1` with the sign bit of `x2`."""
    return elementwise.copysign(*unified_pair("copysign", x1, x2, floating=True))


def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The float next to `x` in the direction of `y`."""
    return elementwise.nextafter(*unified_pair("nextafter", x, y, floating=True))


def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x` for each element, and `inf` at zero. The inverse of a matrix is `linalg.inv`.

    Unlike NumPy's, it gives a float for integers.
    """
    return 1 / as_float("reciprocal", x, borrow=True)


@composite("square", lambda primals, result, tangents: (primals[0] + primals[0]) * tangents[0])
def _complex_square(z: Array) -> Array:
    # In `a * a - b * b` a fused multiply-add rounds only one of the products, so they would not cancel.
    a, b = real(z), imag(z)
    return make_complex(select(abs(a) == abs(b), abs(a) - abs(b), (a - b) * (a + b)), a * b * 2)


def _squared(x: Array) -> Array:
    return _complex_square(x) if x.type.dtype in COMPLEX else elementwise.mul(x, x)


def square(x: ArrayLike, /) -> Array:
    """`x * x`. The real part of a complex square keeps its digits where it nearly cancels."""
    return _squared(number_pair("square", x, x)[0])


def maximum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The greater of each pair, or NaN if either is. A tie shares the derivative evenly."""
    x, y = unified_pair("maximum", x, y)
    return complex_extremum(x, y, greatest=True) if x.type.dtype in COMPLEX else elementwise.maximum(x, y)


def minimum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The lesser of each pair, or NaN if either is. A tie shares the derivative evenly."""
    x, y = unified_pair("minimum", x, y)
    return complex_extremum(x, y, greatest=False) if x.type.dtype in COMPLEX else elementwise.minimum(x, y)


def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greater of each pair, ignoring NaN."""
    x, y = unified_pair("fmax", x1, x2)
    return select((x > y) | (y != y), x, y)


def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The lesser of each pair, ignoring NaN."""
    x, y = unified_pair("fmin", x1, x2)
    return select((x < y) | (y != y), x, y)


def _is_wider_weak_integer(bound: Any, x: Array) -> TypeGuard[Array]:
    is_weak = isinstance(bound, Array | np.int64) and kind_of("clip", bound) == (dtypes.INT64, True)
    return is_weak and x.dtype != dtypes.INT64


def clip(arr: Any = None, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limit values to the range from `min` to `max`. Either may be None; if they cross, `max` wins."""
    x = to_array(arr, "clip")
    require_dtype("clip", x.type, dtypes.ORDERED)
    if x.dtype in INTEGER:
        bounds = [bound for bound in (min, max) if bound is not None]
        x = conform("clip", x, common_kind("clip", [x, *bounds]))
    if x.dtype in INTEGER:  # a weak bound beyond the dtype's range limits nothing
        low, high = dtypes.extremes(x.dtype)
        min = None if isinstance(min, int) and min < low else min
        max = None if isinstance(max, int) and max > high else max
        min = maximum(min, low) if _is_wider_weak_integer(min, x) else min
        max = minimum(max, high) if _is_wider_weak_integer(max, x) and x.itemsize < 8 else max
    if min is not None:
        x = elementwise.maximum(*unified_pair("clip", x, min))
    return x if max is None else elementwise.minimum(*unified_pair("clip", x, max))


def power_by_squaring(name: str, x: Array, exponent: int) -> Array:
    """`x ** exponent` by repeated squaring."""
    if exponent < 0:
        if x.dtype not in dtypes.INEXACT:
            raise located(
                ValueError,
                f"{name}: integers cannot be raised to a negative power, but got {x.type} ** {exponent}. "
                "Use a float base or exponent.",
            )
        x, exponent = 1 / x, -exponent
    result = x if exponent else constant(1, x)
    for bit in bin(exponent)[3:]:
        result = _squared(result)
        if bit == "1":
            result = elementwise.mul(result, x)
    return result


def _static_power(x: Array, exponent: Any) -> Array:
    if x.dtype not in dtypes.INEXACT:
        require_fit(abs(int(exponent)), x.dtype, "power")
        return power_by_squaring("power", x, int(exponent))
    if exponent == 0.5:
        return elementwise.sqrt(x)
    if float(exponent).is_integer():
        whole = int(exponent)
        if whole in _ACCURATE_EXPONENTS:
            return cast_like(power_by_squaring("power", x if 0 <= whole <= 2 else widened(x), whole), x)
        if whole in _ACCURATE_IN_FLOAT64 and x.dtype in COMPLEX:  # so that 1j ** 6 is exact, as in NumPy
            return power_by_squaring("power", x, whole)
        if whole in _ACCURATE_IN_FLOAT64 and x.dtype != FLOAT64:
            wide = cast(x, FLOAT64 if x.dtype == FLOAT32 else FLOAT32)
            return cast_like(power_by_squaring("power", wide, whole), x)
    return elementwise.power(x, constant(float(exponent), x))


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`. A small integer exponent that is a Python number is computed by multiplications."""
    if isinstance(x2, int | float | np.integer) and not isinstance(x2, bool):
        return _static_power(conform("power", x1, common_kind("power", (x1, x2))), x2)
    base, exponent = number_pair("power", x1, x2)
    if base.dtype in dtypes.SIGNED and isinstance(x2, Array):
        require_weak_exponent(x2)
    return elementwise.power(base, exponent)


def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x ** y` in floating point. Unlike NumPy's, it does not widen float32."""
    return power(conform("float_power", x, common_kind("float_power", (x, y), floating=True)), y)


def _rounded(name: str, primitive: Operation, x: Any) -> Array:
    x = to_array(x, name)
    return x if x.dtype in dtypes.BITWISE else primitive(x)


def floor(x: ArrayLike, /) -> Array:
    """Round down. Integers keep their dtype."""
    return _rounded("floor", elementwise.floor, x)


def ceil(x: ArrayLike, /) -> Array:
    """Round up. Integers keep their dtype."""
    return _rounded("ceil", elementwise.ceil, x)


def trunc(x: ArrayLike) -> Array:
    """Round toward zero. Integers keep their dtype."""
    return _rounded("trunc", elementwise.trunc, x)


def rint(x: ArrayLike, /) -> Array:
    """The nearest whole number, as a float. Ties go to the even one."""
    return on_parts(elementwise.round_even, as_float("rint", x, borrow=True))


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimal places, which may be negative. Ties go to the even digit."""
    refuse_out("round", out)
    x, decimals = to_array(a, "round"), static_int("round", decimals, "decimals")
    if x.dtype in COMPLEX:
        return on_parts(lambda part: round(part, decimals), x)
    if decimals == 0 or (decimals > 0 and x.dtype not in FLOATING):
        return _rounded("round", elementwise.round_even, x)
    wide, scale = widened(as_float("round", x)), float(f"1e{abs(decimals)}")
    if decimals < 0:
        return cast_like(rint(wide / scale) * scale, x)
    scaled = wide * scale
    return select(abs(scaled) < np.inf, cast_like(rint(scaled) / scale, x), x)


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and the integral part, both with the sign of `x`."""
    refuse_out("modf", out)
    x = as_float("modf", x, borrow=True)
    whole = elementwise.trunc(x)
    # The sign is factored out, so that a zero fraction keeps it too.
    signs = elementwise.copysign(constant(1, x), x)
    return signs * select(abs(x) == np.inf, constant(0, x), signs * x - signs * whole), whole


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x, at_zero = real_floats("heaviside", x1, x2)
    return select(x == 0, at_zero, maximum(elementwise.sign(x), 0))


def multiply_no_nan(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * y`, but 0 wherever `y` is 0, even if `x` is infinite or NaN."""
    x, y = unified_pair("multiply_no_nan", x, y)
    return select((y == 0) & ~(abs(x) < np.inf), constant(0, x), x * y)


def divide_no_nan(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x / y`, but 0 wherever `y` is 0."""
    x, y = unified_pair("divide_no_nan", x, y, floating=True)
    return select(y == 0, constant(0, x), x / y)


def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor of integers, which is never negative."""

    def unfinished(state: tuple[Array, Array]) -> Array:
        return (state[1] != 0).any()

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = state
        return select(y == 0, x, y), fmod(x, y)

    x, y = unified("gcd", x1, x2)
    require_dtype("gcd", x.type, INTEGER)
    return absolute(while_loop(unfinished, step, (x, y))[0])


def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple of integers."""
    x, y = unified("lcm", x1, x2)
    require_dtype("lcm", x.type, INTEGER)
    return absolute(x) // gcd(x, y) * absolute(y)
