"""Comparisons, logical and bitwise operations, and choosing between values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import refuse_out
from tracejit.numpy.conversion import converted
from tracejit.numpy.elementwise.arithmetic import absolute, number_pair
from tracejit.numpy.elementwise.complex_numbers import on_parts, precedes
from tracejit.numpy.operands import (
    ArrayLike,
    as_bool,
    broadcasted,
    cast,
    common_kind,
    common_shape,
    conform,
    kind_of,
    refuse_rank_promotion,
    shape_of,
    unified,
    unified_pair,
)
from tracejit.primitives import elementwise
from tracejit.primitives.elementwise import Operation
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.arrays.sources import NESTING
from tracejit.trace.dtypes import BITWISE, BOOL, COMPLEX, FLOATING, SIGNED, UINT64
from tracejit.trace.errors import located
from tracejit.trace.sizes import as_size
from tracejit.trace.tracing.tracer import full

_PYTHON_OPERATORS: dict[Operation, Callable[[int, int], bool]] = {
    elementwise.eq: operator.eq,
    elementwise.ne: operator.ne,
    elementwise.lt: operator.lt,
    elementwise.le: operator.le,
}


def _compare_integers(name: str, primitive: Operation, x: Any, y: Any) -> Array:
    """Compare by true values, even where no dtype holds both operands, as with int64 and uint64."""
    compare = _PYTHON_OPERATORS[primitive]
    if isinstance(x, int | np.int64) and isinstance(y, int | np.int64):
        return full(compare(as_size(x), as_size(y)), (), BOOL)
    if isinstance(x, int | np.int64) or isinstance(y, int | np.int64):
        low, high = dtypes.extremes(common_kind(name, (x, y))[0])
        # A number outside the dtype's range compares with every element as it does with 0.
        values = [as_size(v) if isinstance(v, int | np.int64) else 0 for v in (x, y)]
        if all(low <= value <= high for value in values):
            return primitive(*unified_pair(name, x, y))
        return full(compare(*values), shape_of(x) or shape_of(y), BOOL)
    x, y = (to_array(v, name, borrow=True).with_weak_type(False) for v in (x, y))
    if common_kind(name, (x, y))[0] not in FLOATING:
        return primitive(*unified_pair(name, x, y))
    signed, if_negative = (x, compare(-1, 0)) if x.dtype in SIGNED else (y, compare(0, -1))
    as_unsigned = primitive(*unified_pair(name, cast(x, UINT64), cast(y, UINT64)))
    return where(signed < 0, if_negative, as_unsigned)


def _compare_same_type(primitive: Operation, x: Array, y: Array) -> Array:
    if x.type.dtype in COMPLEX and primitive in (elementwise.lt, elementwise.le):
        return precedes(x, y, or_equal=primitive is elementwise.le)
    return primitive(x, y)


def _compare(name: str, primitive: Operation, x: Any, y: Any) -> Array:
    if isinstance(x, Array) and (
        x.type.dtype in FLOATING or (type(y) is int and 0 <= y < 128 and x.dtype in BITWISE)
    ):
        return _compare_same_type(primitive, *unified_pair(name, x, y))
    if kind_of(name, x)[0] in BITWISE and kind_of(name, y)[0] in BITWISE:
        return _compare_integers(name, primitive, x, y)
    return _compare_same_type(primitive, *unified_pair(name, x, y))


def equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x == y`. Integers of any two types compare by their true values."""
    return _compare("equal", elementwise.eq, x, y)


def not_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x != y`."""
    return _compare("not_equal", elementwise.ne, x, y)


def less(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x < y`. Complex numbers are ordered by their real parts, and then by their imaginary ones."""
    return _compare("less", elementwise.lt, x, y)


def less_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x <= y`."""
    return _compare("less_equal", elementwise.le, x, y)


def greater(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x > y`."""
    return _compare("greater", elementwise.lt, y, x)


def greater_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x >= y`."""
    return _compare("greater_equal", elementwise.le, y, x)


def _as_bools(name: str, x: Any, y: Any) -> Sequence[Array]:
    return unified_pair(name, as_bool(name, x), as_bool(name, y))


def logical_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether both are nonzero."""
    return elementwise.bitwise_and(*_as_bools("logical_and", x, y))


def logical_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether either is nonzero."""
    return elementwise.bitwise_or(*_as_bools("logical_or", x, y))


def logical_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether exactly one is nonzero."""
    return elementwise.bitwise_xor(*_as_bools("logical_xor", x, y))


def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element is zero."""
    return elementwise.bitwise_not(as_bool("logical_not", x))


def bitwise_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x & y`."""
    return elementwise.bitwise_and(*unified_pair("bitwise_and", x, y))


def bitwise_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x | y`."""
    return elementwise.bitwise_or(*unified_pair("bitwise_or", x, y))


def bitwise_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x ^ y`."""
    return elementwise.bitwise_xor(*unified_pair("bitwise_xor", x, y))


def invert(x: ArrayLike, /) -> Array:
    """`~x`."""
    return elementwise.bitwise_not(to_array(x, "invert", borrow=True))


def left_shift(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x << y`. A shift by the width or more gives 0."""
    return elementwise.shift_left(*number_pair("left_shift", x, y))


def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`, which keeps the sign. A shift by the width or more gives 0 or -1."""
    return elementwise.shift_right(*number_pair("right_shift", x1, x2))


def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of ones in the absolute value of each integer, as uint8."""
    x = absolute(x)
    return cast(x if x.dtype == BOOL else elementwise.popcount(x), dtypes.UINT8)


def _test_floats(name: str, x: Any, test: Callable[[Array], Array], for_integers: bool = False) -> Array:
    x = to_array(x, name, borrow=True)
    return full(for_integers, x.shape, BOOL) if x.dtype in BITWISE else test(x)


def _as_real(name: str, x: Any) -> Array:
    x = to_array(x, name, borrow=True)
    elementwise.require_dtype(name, x.type, dtypes.ORDERED)
    return x


def isnan(x: ArrayLike, /) -> Array:
    """Whether each element is NaN."""
    return _test_floats("isnan", x, lambda x: x != x)


def isinf(x: ArrayLike, /) -> Array:
    """Whether each element is infinite, in either part if it is complex."""
    x = to_array(x, "isinf", borrow=True)
    if x.dtype in COMPLEX:
        return isinf(x.real) | isinf(x.imag)
    return _test_floats("isinf", x, lambda x: abs(x) == np.inf)


def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element is neither infinite nor NaN."""
    x = to_array(x, "isfinite", borrow=True)
    if x.dtype in COMPLEX:
        return isfinite(x.real) & isfinite(x.imag)
    return _test_floats("isfinite", x, lambda x: abs(x) < np.inf, for_integers=True)


def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is plus infinity."""
    refuse_out("isposinf", out)
    return _test_floats("isposinf", _as_real("isposinf", x), lambda x: x == np.inf)


def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is minus infinity."""
    refuse_out("isneginf", out)
    return _test_floats("isneginf", _as_real("isneginf", x), lambda x: x == -np.inf)


def signbit(x: ArrayLike, /) -> Array:
    """Whether the sign bit is set, as it is for -0.0."""
    x = _as_real("signbit", x)
    if x.dtype in FLOATING:
        x = elementwise.bitcast(x, dtype=np.dtype(f"int{8 * x.itemsize}"))
    return x < 0


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array:
    """`where` with three arguments. The public one, in `sorting/searching.py`, can also be `nonzero`."""
    mask, kind = as_bool("where", condition), common_kind("where", (x, y))
    shape = common_shape("where", [mask.shape, shape_of(x), shape_of(y)])
    refuse_rank_promotion("where", (condition, x, y))
    picked = conform("where", x, kind, shape, borrow=True)
    other = conform("where", y, kind, shape, borrow=True)
    return elementwise.select(broadcasted("where", mask, shape), picked, other)


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """For each element, the choice that goes with the first condition that holds, or `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise located(
            ValueError,
            f"select: expected one choice for each of at least one condition, "
            f"but got {len(choicelist)} for {len(condlist)}.",
        )
    *choices, result = unified("select", *choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replace NaN and the infinities. By default the infinities become the extreme finite values."""
    x = result = to_array(x, "nan_to_num")
    if x.dtype in COMPLEX:
        return on_parts(lambda part: nan_to_num(part, copy, nan, posinf, neginf), x)
    if x.dtype not in FLOATING:
        return x
    largest = float(np.nextafter(x.dtype.type(np.inf), x.dtype.type(0)))
    for found, given, default in (
        (x != x, nan, 0),
        (x == np.inf, posinf, largest),
        (x == -np.inf, neginf, -largest),
    ):
        value = conform("nan_to_num", default if given is None else given, (x.dtype, x.weakness), x.shape)
        result = elementwise.select(found, value, result)
    return result


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether `|a - b| <= atol + rtol * |b|`. An infinity is close only to itself."""
    if isinstance(a, Array) and a.dtype == dtypes.KEY:
        return a == b
    x, y = unified_pair("isclose", a, b, floating=True)
    close = ((abs(x - y) <= atol + rtol * abs(y)) & isfinite(x) & isfinite(y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def _unnested(name: str, x: Any) -> Any:
    return converted(name, x, None) if isinstance(x, NESTING) else x


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    """Whether two arrays, or nested sequences, have the same shape and elements."""
    x, y = (to_array(_unnested("array_equal", a), "array_equal", borrow=True) for a in (a1, a2))
    if x.shape != y.shape:
        return full(False, (), BOOL)
    return ((x == y) | (isnan(x) & isnan(y)) if equal_nan else x == y).all()


def array_equiv(a1: Any, a2: Any) -> Array:
    """Whether two arrays, or nested sequences, broadcast together and are then equal."""
    a1, a2 = _unnested("array_equiv", a1), _unnested("array_equiv", a2)
    try:
        common_shape("array_equiv", [shape_of(a1), shape_of(a2)])
    except ValueError:
        return full(False, (), BOOL)
    return equal(a1, a2).all()
