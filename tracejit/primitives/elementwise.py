"""Element-wise primitives. Operands have equal shapes and dtypes: the libraries promote and broadcast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives.views import all_mapped, filled
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.dtypes import (
    ANY,
    ARITHMETIC,
    BITWISE,
    BOOL,
    COMPLEX,
    FLOATING,
    INEXACT,
    INTEGER,
    NUMBER,
    ORDERED,
)
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracer import full, zeros
from tracejit.trace.types import ArrayType

Rule = Callable[..., Any]
Operation = Primitive[Array]

_SIGNED = NUMBER | COMPLEX
_ACCEPTED = {
    FLOATING: "real floats",
    INEXACT: "floats",
    COMPLEX: "complex numbers",
    _SIGNED: "numbers",
    ORDERED: "real numbers or bools",
    INTEGER: "integers",
    NUMBER: "real numbers",
    BITWISE: "integers or bools",
}


def require_dtype(name: str, x: ArrayType, accepted: frozenset[np.dtype]) -> None:
    if x.dtype not in accepted:
        expected = _ACCEPTED.get(accepted, "numbers or bools")
        raise located(TypeError, f"{name}: expected {expected}, but got {x}. Convert it with .astype.")


def _same_type(name: str, accepted: frozenset[np.dtype], first: ArrayType, *others: ArrayType) -> ArrayType:
    require_dtype(name, first, accepted)
    for other in others:
        if other is not first:
            raise located(TypeError, f"{name}: expected operands of one type, but got {first} and {other}.")
    return first


def elementwise(name: str, infer: Rule, reference: Rule, **rules: Any) -> Operation:
    def batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
        return primitive(*all_mapped(operands, mapped), **params)

    primitive: Operation = Primitive(name, infer, reference, batch=batch, family="elementwise", **rules)
    return primitive


def operation(
    name: str,
    accepted: frozenset[np.dtype],
    reference: Rule,
    *tangents: Rule | None,
    transpose: Rule | None = None,
) -> Operation:
    """`tangents` has a rule per operand: (its tangent, *operands, result) -> its term of the result's."""

    def jvp(primals: Sequence[Array], result: Array, given: Sequence[Array | None]) -> Array | None:
        terms = [rule(t, *primals, result) for rule, t in zip(tangents, given) if rule and t is not None]
        return functools.reduce(add, terms) if terms else None

    infer = functools.partial(_same_type, name, accepted)
    return elementwise(name, infer, reference, jvp=jvp if tangents else None, transpose=transpose)


def _in_float64(reference: Rule) -> Rule:
    """Rounds once, from a result whose own error is far below that rounding."""

    def wide(*operands: np.ndarray) -> np.ndarray:
        widest = np.complex128 if operands[0].dtype in COMPLEX else np.float64
        result = reference(*[x.astype(widest, copy=False) for x in operands])
        return _convert_reference(np.asarray(result), operands[0].dtype)

    return wide


def _special(name: str) -> Rule:
    def reference(x: np.ndarray) -> np.ndarray:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return _in_float64(reference)


def smooth(
    name: str,
    reference: Rule,
    slope: Callable[[Array, Array], Array],
    accepted: frozenset[np.dtype] = INEXACT,
) -> Operation:
    """A function of one float. `slope(x, y)` is its derivative at x, where its value is y."""
    return operation(name, accepted, reference, lambda t, x, y: t * slope(x, y))


def like(value: float, x: Array) -> Array:
    return full(value, x.shape, x.dtype)


def is_linear(x: Array | ArrayType) -> bool:
    return isinstance(x, ArrayType)


def not_linear(name: str) -> TypeError:
    return located(TypeError, f"cannot transpose {name}: the function is not linear in its inputs.")


def _mul_transpose(cotangent: Array, x: Any, y: Any) -> list[Array | None]:
    if is_linear(x) and is_linear(y):
        raise not_linear("a product of two inputs")
    return [mul(cotangent, y), None] if is_linear(x) else [None, mul(x, cotangent)]


def _div_transpose(cotangent: Array, x: Any, y: Any) -> list[Array | None]:
    if is_linear(y):
        raise not_linear("a division by an input")
    return [div(cotangent, y), None]


def _truncating_div(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.divide(x, y) if x.dtype in INEXACT else np.floor_divide(x - np.fmod(x, y), y)


def _integer_power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    inverse = np.where((x == 1) | (x + 1 == 0), np.power(x, y & 1), 0).astype(x.dtype)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


def _power_reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype in INTEGER:
        return _integer_power(x, y)
    if x.dtype in COMPLEX:
        return np.power(x, y)
    # With an exponent that does not vary, NumPy takes 0.5 as sqrt, which differs at -0 and -inf.
    result = np.power(x, y)
    return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), result)


def _power_by_base(t: Array, x: Array, y: Array, result: Array) -> Array:
    # 0 ** -1 is infinite, and would turn the zero slope of x ** 0 into NaN.
    return t * (y * power(select((y == 0) & (x == 0), like(1, x), x), y - 1))


def _power_by_exponent(t: Array, x: Array, y: Array, result: Array) -> Array:
    return t * (result * log(select(x == 0, like(1, x), x)))


def _share(t: Array, x: Array, other: Array, result: Array) -> Array:
    """The part of a maximum's or minimum's tangent that comes from `x`. A tie splits it evenly."""
    return select((x == result) | (x != x), t * select(x == other, like(0.5, t), like(1, t)), like(0, t))


def _log1p_reference(x: np.ndarray) -> np.ndarray:
    """NumPy's complex log1p adds the 1 first, and so loses a small argument."""
    if x.dtype not in COMPLEX:
        return np.log1p(x)
    result = np.array(np.log1p(x))
    result.real = np.where(np.abs(x) < 0.4, 0.5 * np.log1p(x.real * (2 + x.real) + x.imag**2), result.real)
    return result


def _expm1_reference(x: np.ndarray) -> np.ndarray:
    """NumPy's complex expm1 makes NaNs where exp has a zero or an infinite part."""
    return np.where(np.abs(x.real) < 1, np.expm1(x), np.exp(x) - 1) if x.dtype in COMPLEX else np.expm1(x)


def _logistic_reference(x: np.ndarray) -> np.ndarray:
    if x.dtype in dtypes.HALF:
        return _in_float64(_logistic_reference)(x)
    small = np.exp(np.where(x.real < 0, x, -x))
    return np.where(x.real < 0, small, 1) / (1 + small)


def _sign_reference(x: np.ndarray) -> np.ndarray:
    # ml_dtypes keeps the sign of a zero, which NumPy drops.
    return np.sign(x.astype(np.float32)).astype(x.dtype) if x.dtype == dtypes.BFLOAT16 else np.sign(x)


def _nextafter_reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(x == y, y, np.nextafter(x, y))  # for float16 NumPy picks the wrong one of two zeros


def _erfc_reference(x: np.ndarray) -> np.ndarray:
    if x.dtype != dtypes.FLOAT64:
        return _special("erfc")(x)
    # SciPy's is faster, but hundreds of ulp off in the tail.
    return np.fromiter(map(math.erfc, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _erf_inv_reference(x: np.ndarray) -> np.ndarray:
    return np.copysign(_special("erfinv")(x), x)  # SciPy drops the sign of a zero


def _convert_reference(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if x.dtype in COMPLEX and dtype in NUMBER:
        x = x.real.copy()
    if x.dtype in FLOATING and dtype in INTEGER:
        low, high = dtypes.extremes(dtype)
        wide = x.astype(np.float64)
        inside = np.where((wide > low) & (wide < high), wide, 0).astype(dtype)
        return np.where(wide <= low, dtype.type(low), np.where(wide >= high, dtype.type(high), inside))
    if dtype == dtypes.BFLOAT16 and x.itemsize >= 4 and x.dtype != dtypes.FLOAT32:
        return _round_to_odd(x).astype(dtype)
    return (x.astype(np.float32) if x.dtype in dtypes.HALF else x).astype(dtype, copy=False)


def _round_to_odd(x: np.ndarray) -> np.ndarray:
    """To float32, in such a way that a second rounding to a narrower type gives the nearest value."""
    if x.dtype in (dtypes.INT64, dtypes.UINT64):
        sticky = np.where((x & 0x7FF) != 0, (x >> 11 << 11) | 0x800, x)
        x = np.where(np.abs(x.astype(np.float64)) >= 2.0**53, sticky, x)
    wide = x.astype(np.float64)
    near = wide.astype(np.float32)
    toward_zero = np.where(np.abs(near) > np.abs(wide), np.nextafter(near, np.float32(0)), near)
    return (toward_zero.view(np.uint32) | (toward_zero != wide)).view(np.float32)


_identity: Rule = lambda t, *values: t
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)

neg: Operation = operation(
    "neg", _SIGNED, np.negative, lambda t, x, y: neg(t), transpose=lambda c, x: [neg(c)]
)
add: Operation = operation("add", ARITHMETIC, np.add, _identity, _identity, transpose=lambda c, x, y: [c, c])
sub: Operation = elementwise(
    "sub",
    functools.partial(_same_type, "sub", _SIGNED),
    np.subtract,
    jvp=lambda primals, result, t: t[0] if t[1] is None else neg(t[1]) if t[0] is None else sub(*t),
    transpose=lambda c, x, y: [c, neg(c) if is_linear(y) else None],
)
mul: Operation = operation(
    "mul",
    ARITHMETIC,
    np.multiply,
    lambda t, x, y, z: t * y,
    lambda t, x, y, z: x * t,
    transpose=_mul_transpose,
)
div: Operation = operation(
    "div",
    _SIGNED,
    _truncating_div,
    lambda t, x, y, z: t / y,
    lambda t, x, y, z: t * -(z / y),
    transpose=_div_transpose,
)
"""True division of floats. Integers round toward zero."""
rem: Operation = operation("rem", NUMBER, np.fmod, _identity, lambda t, x, y, z: t * round_even((z - x) / y))
"""The remainder with the sign of the dividend."""
floor_divide: Operation = operation("floor_divide", NUMBER, np.floor_divide)
remainder: Operation = operation(
    "remainder", NUMBER, np.remainder, _identity, lambda t, x, y, z: t * -floor_divide(x, y)
)
"""The remainder with the sign of the divisor."""
power: Operation = operation("pow", _SIGNED, _power_reference, _power_by_base, _power_by_exponent)
maximum: Operation = operation("max", ORDERED, np.maximum, _share, lambda t, x, y, z: _share(t, y, x, z))
minimum: Operation = operation("min", ORDERED, np.minimum, _share, lambda t, x, y, z: _share(t, y, x, z))
absolute: Operation = operation("abs", NUMBER, np.abs, lambda t, x, y: t * sign(x))
copysign: Operation = operation(
    "copysign", FLOATING, np.copysign, lambda t, x, y, z: t * (sign(x) * copysign(like(1, y), y)), None
)
nextafter: Operation = operation("nextafter", FLOATING, _nextafter_reference, _identity, None)
sign: Operation = operation("sign", NUMBER, _sign_reference)
floor: Operation = operation("floor", FLOATING, np.floor)
ceil: Operation = operation("ceil", FLOATING, np.ceil)
trunc: Operation = operation("trunc", FLOATING, np.trunc)
round_even: Operation = operation("round", FLOATING, np.rint)
stop_gradient: Operation = operation("stop_gradient", ANY, lambda x: x)

sqrt: Operation = smooth("sqrt", np.sqrt, lambda x, y: 0.5 / y)
rsqrt: Operation = smooth("rsqrt", _in_float64(lambda x: 1 / np.sqrt(x)), lambda x, y: -0.5 * y * (y * y))
cbrt: Operation = smooth("cbrt", np.cbrt, lambda x, y: 1 / (3 * (y * y)), FLOATING)
exp: Operation = smooth("exp", np.exp, lambda x, y: y)
exp2: Operation = smooth("exp2", np.exp2, lambda x, y: math.log(2) * y)
expm1: Operation = smooth("expm1", _expm1_reference, lambda x, y: exp(x))
log: Operation = operation("log", INEXACT, np.log, lambda t, x, y: t / x)
log2: Operation = operation("log2", INEXACT, np.log2, lambda t, x, y: t / (math.log(2) * x))
log1p: Operation = operation("log1p", INEXACT, _log1p_reference, lambda t, x, y: t / (1 + x))
tanh: Operation = smooth("tanh", np.tanh, lambda x, y: (1 - y) * (1 + y))
# Not y * (1 - y), which the stability rules would take for the user's formula, at the cost of another exp.
logistic: Operation = smooth("logistic", _logistic_reference, lambda x, y: y - y * y)
sin: Operation = smooth("sin", np.sin, lambda x, y: cos(x))
cos: Operation = smooth("cos", np.cos, lambda x, y: -sin(x))
tan: Operation = smooth("tan", np.tan, lambda x, y: 1 + y * y)
atan2: Operation = operation(
    "atan2",
    FLOATING,
    np.arctan2,
    lambda t, y, x, angle: t * (x / (x * x + y * y)),
    lambda t, y, x, angle: t * (-y / (x * x + y * y)),
)
erf: Operation = smooth("erf", _special("erf"), lambda x, y: _TWO_OVER_ROOT_PI * exp(-(x * x)), FLOATING)
erfc: Operation = smooth("erfc", _erfc_reference, lambda x, y: -_TWO_OVER_ROOT_PI * exp(-(x * x)), FLOATING)
erf_inv: Operation = smooth(
    "erf_inv", _erf_inv_reference, lambda x, y: exp(y * y) * (1 / _TWO_OVER_ROOT_PI), FLOATING
)

bitwise_not: Operation = operation("not", BITWISE, np.invert)
bitwise_and: Operation = operation("and", BITWISE, np.bitwise_and)
bitwise_or: Operation = operation("or", BITWISE, np.bitwise_or)
bitwise_xor: Operation = operation("xor", BITWISE, np.bitwise_xor)
shift_left: Operation = operation("shift_left", INTEGER, np.left_shift)
shift_right: Operation = operation("shift_right", INTEGER, np.right_shift)
popcount: Operation = operation(
    "popcount", INTEGER, lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")).astype(x.dtype)
)


def _comparison(name: str, accepted: frozenset[np.dtype], reference: Rule) -> Operation:
    return elementwise(name, lambda x, y: _same_type(name, accepted, x, y).with_dtype(BOOL), reference)


eq = _comparison("eq", ANY, lambda x, y: x == y)
ne = _comparison("ne", ANY, lambda x, y: x != y)
lt = _comparison("lt", ORDERED, np.less)
le = _comparison("le", ORDERED, np.less_equal)


def _select_type(condition: ArrayType, picked: ArrayType, other: ArrayType) -> ArrayType:
    result = _same_type("select", ANY, picked, other)
    if condition is not result.with_dtype(BOOL):
        raise located(
            TypeError, f"select: expected a {result.with_dtype(BOOL)} condition, but got {condition}."
        )
    return result


select: Operation = elementwise(
    "select",
    _select_type,
    np.where,
    jvp=lambda primals, result, tangents: select(primals[0], *filled(primals[1:], tangents[1:])),
    transpose=lambda c, condition, x, y: [
        None,
        select(condition, c, zeros(c.type)),
        select(condition, zeros(c.type), c),
    ],
    weak_from=slice(1, None),
)


def _convert_type(x: ArrayType, dtype: np.dtype) -> ArrayType:
    require_dtype("convert", x, ARITHMETIC)
    require_dtype("convert", x.with_dtype(dtype), ARITHMETIC)
    return x.with_dtype(dtype)


convert: Operation = elementwise(
    "convert",
    _convert_type,
    _convert_reference,
    jvp=lambda primals, result, tangents, dtype: convert(tangents[0], dtype=dtype),
    transpose=lambda cotangent, x, dtype: [convert(cotangent, dtype=x.dtype)],
    weak_from=None,
)
"""A float becomes an integer by rounding toward zero; it saturates, and NaN gives 0.

A complex number becomes a real one by losing its imaginary part.
"""


def _bitcast_type(x: ArrayType, dtype: np.dtype) -> ArrayType:
    if x.dtype.itemsize != dtype.itemsize or {x.dtype, dtype} & (COMPLEX | {BOOL}):
        raise located(
            TypeError, f"bitcast: expected numbers of one width, but got {x} and {dtypes.name(dtype)}."
        )
    return x.with_dtype(dtype)


bitcast: Operation = elementwise("bitcast", _bitcast_type, lambda x, dtype: x.view(dtype), weak_from=None)
