"""Element-wise primitives. Operands have equal shapes and dtypes: the libraries promote and broadcast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import references
from tracejit.primitives.views import instantiate_zeros
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits, TypeRule, zero_tangent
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
from tracejit.trace.tracing.tracer import full, literal_of, zeros
from tracejit.trace.types import ArrayType

NumpyFunction = Callable[..., Any]
TangentTerm = Callable[..., Array]
"""(an operand's tangent, *operands, result) -> its term of the result's tangent."""
Operation = Primitive[Array]

EXACT, _COMMUTATIVE = Traits(exact=True), Traits(commutative=True)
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


def elementwise(name: str, infer: TypeRule, reference: NumpyFunction | None, **rules: Any) -> Operation:
    return Primitive(name, infer, reference, family="elementwise", **rules)


def operation(
    name: str,
    accepted: frozenset[np.dtype],
    reference: NumpyFunction,
    *terms: TangentTerm | None,
    **rules: Any,
) -> Operation:
    """A function of operands of one type. `terms` has a rule for each, or None where its slope is zero."""

    def jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array | None]) -> Array | None:
        parts = [rule(t, *primals, result) for rule, t in zip(terms, tangents) if rule and t is not None]
        return functools.reduce(add, parts) if parts else None

    infer = functools.partial(_same_type, name, accepted)
    return elementwise(name, infer, reference, **{"jvp": jvp if terms else None, **rules})


def smooth(
    name: str,
    reference: NumpyFunction,
    slope: Callable[[Array, Array], Array],
    accepted: frozenset[np.dtype] = INEXACT,
    **rules: Any,
) -> Operation:
    """A function of one float. `slope(x, y)` is its derivative at x, where its value is y."""
    return operation(name, accepted, reference, lambda t, x, y: t * slope(x, y), **rules)


def _flat(name: str, accepted: frozenset[np.dtype], reference: NumpyFunction) -> Operation:
    """An exact function whose derivative counts as zero."""
    return operation(name, accepted, reference, jvp=zero_tangent, traits=EXACT)


def like(value: complex, x: Array) -> Array:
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


def _in_float32(slope: Callable[..., Array]) -> Callable[..., Array]:
    """For a slope whose steps would overflow in half precision, or magnify its rounding."""

    def wide(*operands: Array) -> Array:
        dtype = operands[0].dtype
        if dtype not in dtypes.HALF:
            return slope(*operands)
        return convert(slope(*[convert(x, dtype=dtypes.FLOAT32) for x in operands]), dtype=dtype)

    return wide


@_in_float32
def _div_by_divisor(x: Array, y: Array) -> Array:
    return -(x / y / y)


@_in_float32
def _power_by_base(x: Array, y: Array) -> Array:
    # 0 ** -1 is infinite, and would turn the zero slope of x ** 0 into NaN.
    slope = y * power(select((y == 0) & (x == 0), like(1, x), x), y - 1)
    known = literal_of(y)
    if x.dtype in COMPLEX or (known is not None and abs(known.value) >= 0.5):
        return slope
    # y - 1 loses the low bits of a small y, and log(x) magnifies that. The range covers y - 1 too.
    corrects = (absolute(y + 0.5) < 1) & (x > 0) & (x < math.inf)
    base, small = stop_gradient(x), stop_gradient(y)
    return slope * select(corrects, 1 + (small - ((small - 1) + 1)) * log(base), like(1, x))


@_in_float32
def _power_by_exponent(x: Array, y: Array) -> Array:
    flat = x == 0 if x.dtype in COMPLEX else (x == 0) | ((x == math.inf) & (y < 0))
    return power(x, y) * log(select(flat, like(1, x), x))


@_in_float32
def _over_squared_length(x: Array, y: Array) -> Array:
    """`x / (x * x + y * y)`, scaled so that the squares neither overflow nor vanish."""
    size = stop_gradient(maximum(absolute(x), absolute(y)))
    u, v = (select(absolute(part) == math.inf, sign(part), part / size) for part in (x, y))
    return u / (u * u + v * v) / size


@_in_float32
def _erf_slope(x: Array) -> Array:
    return select(absolute(x) > _ERF_IS_FLAT, like(0, x), _TWO_OVER_ROOT_PI * exp(-(x * x)))


@_in_float32
def _erf_inv_slope(x: Array) -> Array:
    y = erf_inv(x)
    return exp(y * y) * (1 / _TWO_OVER_ROOT_PI)


def _tan_slope(x: Array, y: Array) -> Array:
    # Away from the real axis the tangent nears i, and the sum would cancel.
    return sech_squared(x * like(1j, x)) if x.dtype in COMPLEX else 1 + y * y


def _share(t: Array, x: Array, other: Array, result: Array) -> Array:
    """The part of a maximum's or minimum's tangent that comes from `x`. A tie splits it evenly."""
    return select((x == result) | (x != x), t * select(x == other, like(0.5, t), like(1, t)), like(0, t))


_identity: TangentTerm = lambda t, *values: t
_ERF_IS_FLAT = 28
"""Past this the slope of `erf` is 0 in float64, and an overflowing `2 * x` would make the next one NaN."""
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)

neg: Operation = operation(
    "neg", _SIGNED, np.negative, lambda t, x, y: neg(t), transpose=lambda c, x: [neg(c)], traits=EXACT
)
add: Operation = operation(
    "add", ARITHMETIC, np.add, _identity, _identity, transpose=lambda c, x, y: [c, c], traits=_COMMUTATIVE
)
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
    traits=_COMMUTATIVE,
)
div: Operation = operation(
    "div",
    _SIGNED,
    references.truncating_div,
    lambda t, x, y, z: t / y,
    lambda t, x, y, z: t * (_div_by_divisor(x, y) if z.dtype in dtypes.HALF else -(z / y)),
    transpose=_div_transpose,
)
"""True division of floats. Integers round toward zero."""
rem: Operation = operation("rem", NUMBER, np.fmod, _identity, lambda t, x, y, z: t * round_even((z - x) / y))
"""The remainder with the sign of the dividend."""
floor_divide: Operation = operation("floor_divide", NUMBER, np.floor_divide, jvp=zero_tangent)
remainder: Operation = operation(
    "remainder", NUMBER, np.remainder, _identity, lambda t, x, y, z: t * -floor_divide(x, y)
)
"""The remainder with the sign of the divisor."""
power: Operation = operation(
    "pow",
    _SIGNED,
    references.power,
    lambda t, x, y, z: t * _power_by_base(x, y),
    lambda t, x, y, z: t * _power_by_exponent(x, y),
)
_SHARES = _share, lambda t, x, y, z: _share(t, y, x, z)
maximum: Operation = operation("max", ORDERED, np.maximum, *_SHARES, traits=EXACT)
minimum: Operation = operation("min", ORDERED, np.minimum, *_SHARES, traits=EXACT)
absolute: Operation = operation("abs", NUMBER, np.abs, lambda t, x, y: t * sign(x), traits=EXACT)
copysign: Operation = operation(
    "copysign",
    FLOATING,
    np.copysign,
    lambda t, x, y, z: t * (sign(x) * copysign(like(1, y), y)),
    None,
    traits=EXACT,
)
nextafter: Operation = operation("nextafter", FLOATING, references.nextafter, _identity, None, traits=EXACT)
sign: Operation = _flat("sign", NUMBER, references.sign)
floor: Operation = _flat("floor", FLOATING, np.floor)
ceil: Operation = _flat("ceil", FLOATING, np.ceil)
trunc: Operation = _flat("trunc", FLOATING, np.trunc)
round_even: Operation = _flat("round", FLOATING, np.rint)
stop_gradient: Operation = _flat("stop_gradient", ANY, lambda x: x)

sqrt: Operation = smooth("sqrt", np.sqrt, lambda x, y: 0.5 / y)
rsqrt: Operation = smooth(
    "rsqrt", references.in_float64(lambda x: 1 / np.sqrt(x)), lambda x, y: -0.5 * y * (y * y)
)
cbrt: Operation = smooth("cbrt", np.cbrt, lambda x, y: 1 / y / (3 * y), FLOATING)
exp: Operation = smooth("exp", np.exp, lambda x, y: y)
exp2: Operation = smooth("exp2", np.exp2, lambda x, y: math.log(2) * y)
expm1: Operation = smooth("expm1", references.expm1, lambda x, y: exp(x))
log: Operation = operation("log", INEXACT, np.log, lambda t, x, y: t / x)
log2: Operation = operation("log2", INEXACT, np.log2, lambda t, x, y: t / (math.log(2) * x))
log1p: Operation = operation("log1p", INEXACT, references.log1p, lambda t, x, y: t / (1 + x))
tanh: Operation = smooth("tanh", np.tanh, lambda x, y: sech_squared(x))
logistic: Operation = smooth("logistic", references.logistic, lambda x, y: logistic_slope(x))
sech_squared: Operation = smooth(
    "sech_squared", references.in_float64(references.sech_squared), lambda x, y: -2 * tanh(x) * y
)
"""`1 - tanh(x) ** 2`, which that formula loses where `tanh` rounds to 1."""
logistic_slope: Operation = smooth(
    "logistic_slope", references.in_float64(references.logistic_slope), lambda x, y: -tanh(0.5 * x) * y
)
"""`logistic(x) * (1 - logistic(x))`, likewise."""
sin: Operation = smooth("sin", np.sin, lambda x, y: cos(x))
cos: Operation = smooth("cos", np.cos, lambda x, y: -sin(x))
tan: Operation = smooth("tan", np.tan, _tan_slope)
atan2: Operation = operation(
    "atan2",
    FLOATING,
    np.arctan2,
    lambda t, y, x, angle: t * _over_squared_length(x, y),
    lambda t, y, x, angle: t * -_over_squared_length(y, x),
)
erf: Operation = smooth("erf", references.from_scipy("erf"), lambda x, y: _erf_slope(x), FLOATING)
erfc: Operation = smooth("erfc", references.erfc, lambda x, y: -_erf_slope(x), FLOATING)
erf_inv: Operation = smooth("erf_inv", references.erf_inv, lambda x, y: _erf_inv_slope(x), FLOATING)

bitwise_not: Operation = operation("not", BITWISE, np.invert)
bitwise_and: Operation = operation("and", BITWISE, np.bitwise_and)
bitwise_or: Operation = operation("or", BITWISE, np.bitwise_or)
bitwise_xor: Operation = operation("xor", BITWISE, np.bitwise_xor)
shift_left: Operation = operation("shift_left", INTEGER, np.left_shift)
shift_right: Operation = operation("shift_right", INTEGER, np.right_shift)
popcount: Operation = operation(
    "popcount", INTEGER, lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")).astype(x.dtype)
)


def _comparison(name: str, accepted: frozenset[np.dtype], reference: NumpyFunction) -> Operation:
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
    jvp=lambda primals, result, tangents: select(primals[0], *instantiate_zeros(primals[1:], tangents[1:])),
    transpose=lambda c, condition, x, y: [
        None,
        select(condition, c, zeros(c.type)),
        select(condition, zeros(c.type), c),
    ],
    weak_from=slice(1, None),
    traits=EXACT,
)


def _convert_type(x: ArrayType, dtype: np.dtype) -> ArrayType:
    require_dtype("convert", x, ARITHMETIC)
    require_dtype("convert", x.with_dtype(dtype), ARITHMETIC)
    return x.with_dtype(dtype)


convert: Operation = elementwise(
    "convert",
    _convert_type,
    references.convert,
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


bitcast: Operation = elementwise(
    "bitcast", _bitcast_type, lambda x, dtype: x.view(dtype), jvp=zero_tangent, weak_from=None, traits=EXACT
)
