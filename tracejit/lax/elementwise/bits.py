"""Operations on the bits of integers and of floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracejit.numpy.operands import ArrayLike, cast_like, constant, unified_pair
from tracejit.primitives import elementwise
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array, to_input


def _integer(name: str, x: ArrayLike) -> Array:
    """The width matters here, so a Python int gets the one that it would have as an argument of `jit`."""
    x = to_input(x, name) if isinstance(x, int) else to_array(x, name, borrow=True)
    elementwise.require_dtype(name, x.type, dtypes.INTEGER)
    return x


def _integers(name: str, x: ArrayLike, y: ArrayLike) -> Sequence[Array]:
    if isinstance(x, int) and isinstance(y, int):
        x = _integer(name, x)
    operands = unified_pair(name, x, y)
    elementwise.require_dtype(name, operands[0].type, dtypes.INTEGER)
    return operands


def _viewed(x: Array, kind: str) -> Array:
    """The same bits as signed ("i") or unsigned ("u") integers."""
    dtype = np.dtype(f"{kind}{x.itemsize}")
    return x if x.dtype == dtype else elementwise.bitcast(x, dtype=dtype)


def _shifted_right(name: str, kind: str, x: ArrayLike, y: ArrayLike) -> Array:
    value, count = _integers(name, x, y)
    shifted = elementwise.shift_right(_viewed(value, kind), _viewed(count, kind))
    return _viewed(shifted, value.dtype.kind).with_weak_type(
        dtypes.joint_weakness([value.weakness, count.weakness])
    )


def shift_left(x: ArrayLike, y: ArrayLike) -> Array:
    """`x << y`. A shift by the width or more gives 0."""
    return elementwise.shift_left(*_integers("shift_left", x, y))


def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filled with copies of the top bit, even if `x` is unsigned."""
    return _shifted_right("shift_right_arithmetic", "i", x, y)


def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filled with zeros, even if `x` is negative."""
    return _shifted_right("shift_right_logical", "u", x, y)


def population_count(x: ArrayLike) -> Array:
    """The number of bits that are set, in the dtype of `x`. A negative number counts as two's complement."""
    x = _integer("population_count", x)
    return cast_like(elementwise.popcount(_viewed(x, "u")), x)


def clz(x: ArrayLike) -> Array:
    """The number of zeros before the highest bit that is set, in the dtype of `x`."""
    x = _integer("clz", x)
    smeared = _viewed(x, "u")
    for level in range((8 * x.itemsize - 1).bit_length()):
        smeared = smeared | elementwise.shift_right(smeared, constant(1 << level, smeared))
    return cast_like(elementwise.popcount(~smeared), x)
