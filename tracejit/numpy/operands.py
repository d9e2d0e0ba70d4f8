"""Promotion and broadcasting: from what users pass to the equal types that primitives demand.

A weak dtype, such as that of a Python number, yields to the other operand's in promotion. `floating=True`
promotes integers and bools to floats. `borrow=True` reads a NumPy operand without copying it, which is safe
only if the caller's result cannot be a view of that operand.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import elementwise, views
from tracejit.primitives.checks import require_weak_fit
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import require_fit, scalar_type, to_array, users_operands
from tracejit.trace.arrays.scalars import TracedScalar
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import COMPLEX, FLOAT16, FLOAT32, FLOAT64, FLOATING, HALF, INTEGER, Weakness
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.errors.warnings import PerformanceWarning, warn
from tracejit.trace.sizes import Dim, range_length, same, same_shape, slice_indices
from tracejit.trace.tracing.tapes import refuse_taping
from tracejit.trace.tracing.tracer import full, literal_of
from tracejit.trace.types import Shape

ArrayLike = Array | np.ndarray | np.generic | bool | int | float | complex
"""What an operation takes as an operand: an Array, a NumPy array or scalar, or a Python number."""
Kind = tuple[np.dtype, Weakness]
"""A dtype, and whether it is weak."""

_LEAST_FLOAT16, _GREATEST_FLOAT16 = 2.0**-14, 65504.0
"""The range of float16's normal numbers."""
_WITHIN_FLOAT16 = frozenset({dtypes.BOOL, dtypes.INT8, dtypes.UINT8, dtypes.INT16, FLOAT16})
_FITS_EVERY_FLOAT, _FITS_EVERY_INTEGER = 60000, 128
"""Magnitudes below these are within the range of float16 and of int8, the narrowest dtypes."""


def kind_of(name: str, x: Any) -> Kind:
    """The dtype and the weakness of any operand, found without converting it if possible."""
    if isinstance(x, Array):
        return x.type.dtype, x.weakness
    if type(x) is np.ndarray or (isinstance(x, np.ndarray) and not hasattr(x, "_mask")):
        return dtypes.canonical(x.dtype, name), False
    return scalar_type(x) or kind_of(name, to_array(x, name))


def shape_of(x: Any) -> Shape:
    return getattr(x, "shape", ())


def _is_integer_array(x: Any) -> bool:
    """A weak scalar does not count: it stands for a Python int."""
    dtype, weak = kind_of("promote", x)
    return dtype in INTEGER and (weak is not True or bool(shape_of(x)))


def common_kind(name: str, operands: Collection[Any], floating: bool = False) -> Kind:
    """The promoted dtype and weakness of the operands. With `floating`, integers give a weak float."""
    dtype, weak = dtypes.promote([kind_of(name, x) for x in operands])
    if floating and dtype in dtypes.BITWISE:
        dtype, weak = FLOAT64, True
    if weak and dtype in dtypes.INEXACT and any(map(_is_integer_array, operands)):
        return dtype, dtypes.FROM_INTEGERS
    return dtype, weak


def _broadcast_together(x: int, y: int) -> bool:
    return same(x, y) or same(x, 1) or same(y, 1) or x == y or x == 1 or y == 1


def common_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    """The shape that these shapes broadcast to."""
    result: Shape = ()
    for shape in shapes:
        if not result or same_shape(shape, result):
            result = shape
        elif not same_shape(shape, result[len(result) - len(shape) :]):
            extra = len(shape) - len(result)
            pairs = list(zip((1,) * extra + result, (1,) * -extra + shape))
            if any(not _broadcast_together(first, second) for first, second in pairs):
                raise located(
                    ValueError,
                    f"{name}: cannot broadcast the shapes {' and '.join(map(str, shapes))} together. "
                    "Incompatible shapes for broadcasting: counted from the last axis, sizes must be equal "
                    "or 1, so add an axis with x[:, None].",
                )
            result = tuple([second if same(first, 1) else first for first, second in pairs])
    return result


def cast(x: Array, dtype: np.dtype, weak: Weakness = False) -> Array:
    """`x` in another dtype. Nothing is recorded if it has that dtype already, or is a literal."""
    if x.type.dtype != dtype:
        literal = literal_of(x)
        if literal is not None and x.dtype in dtypes.ARITHMETIC and dtype in dtypes.ARITHMETIC:
            with np.errstate(all="ignore"):
                (value,) = elementwise.convert.run([np.asarray(literal.value)], {"dtype": dtype})
            return full(value[()], x.shape, dtype, weak)
        x = elementwise.convert(x, dtype=dtype)
    return x if x.weakness == weak else x.with_weak_type(weak)


def cast_with_warning(name: str, x: Array, dtype: np.dtype, weak: Weakness = False) -> Array:
    """`cast` for a conversion that the user asked for.

    Like NumPy, it warns if that drops an imaginary part.
    """
    if x.type.dtype in dtypes.COMPLEX and dtype in dtypes.NUMBER:
        message = f"{name}: converting {x.type} to {dtype} discards the imaginary part. Take .real first."
        warn(message, np.exceptions.ComplexWarning)
    return cast(x, dtype, weak)


def cast_like(x: Array, model: Array) -> Array:
    return cast(x, model.dtype, model.weakness)


def real_dtype(dtype: np.dtype) -> np.dtype:
    return dtypes.PART.get(dtype, dtype)


def widened(x: Array) -> Array:
    """Half precision as float32, for a computation of several steps that should round once."""
    return cast(x, FLOAT32) if x.type.dtype in HALF else x


def broadcast_in_dim(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """Broadcast `x` to `shape`. Its axes become the result's `axes`, which must increase."""
    if same_shape(x.type.shape, shape):
        return x
    literal = literal_of(x)
    if literal is not None:
        return full(literal.value, shape, x.dtype, x.weakness)
    return views.broadcast(x, shape=shape, axes=tuple(axes))


def broadcasted(name: str, x: Array, shape: Shape) -> Array:
    """Broadcast `x` to `shape` by NumPy's rule."""
    own = x.type.shape
    if same_shape(own, shape):
        return x
    extra = len(shape) - len(own)
    if extra < 0 or (
        not same_shape(own, shape[extra:])
        and any(not same(size, 1) and size not in (n, 1) for size, n in zip(own, shape[extra:]))
    ):
        raise located(
            ValueError,
            f"{name}: cannot broadcast the shape {own} to {shape}. "
            "Counted from the last axis, each size must be the same or 1.",
        )
    return broadcast_in_dim(x, shape, range(extra, len(shape)))


def permuted(x: Array, order: Iterable[int]) -> Array:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else views.transpose(x, permutation=order)


def sliced(x: Array, axis: int, start: int | None, stop: int | None, step: int = 1) -> Array:
    """`x[start:stop:step]` along one axis, for a positive step."""
    size = x.shape[axis]
    start, stop, step = slice_indices(slice(start, stop, step), size)
    if same(range_length(start, stop, step), size):
        return x
    return views.slice_axis(x, axis, start, max(start, stop), step)


def zero_padded(x: Array, axis: int, before: int, after: int) -> Array:
    """`x` with zeros added at the ends of one axis."""
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = before, after, 0
    return views.pad(x, padding=tuple(padding))


def resized(x: Array, axis: int, length: int) -> Array:
    """One axis truncated or padded with zeros to `length`."""
    axis %= x.ndim
    if length <= x.shape[axis]:
        return sliced(x, axis, 0, length)
    return zero_padded(x, axis, 0, length - x.shape[axis]).with_weak_type(x.weakness)


def constant(value: Any, model: Array) -> Array:
    """`value` with the shape, the dtype and the weakness of `model`."""
    return full(value, model.type.shape, model.type.dtype, model.weakness)


def conform(name: str, x: Any, kind: Kind, shape: Shape | None = None, borrow: bool = False) -> Array:
    """Convert an operand to an Array of this kind, and broadcast it to `shape` if one is given."""
    dtype, weak = kind
    if not isinstance(x, Array) and type(x) is not Dim:
        scalar = scalar_type(x)
        if scalar is not None and scalar[0] in dtypes.COMPLEX and dtype in dtypes.NUMBER:
            raise located(
                TypeError, f"{name}: expected a real number for {dtype}, but got {x}. Use its .real."
            )
        if scalar is not None and scalar[1] and dtype in FLOATING:
            return full(float(x), shape or (), dtype, weak)
        if scalar == (dtypes.INT64, True) and dtype in INTEGER:
            require_fit(int(x), dtype, name)
            return full(int(x), shape or (), dtype, weak)
    x = to_array(x, name, borrow=borrow)
    require_weak_fit(x, dtype)
    x = cast_with_warning(name, x, dtype, weak)
    return x if shape is None else broadcasted(name, x, shape)


def promoted(name: str, *operands: Any, floating: bool = False, borrow: bool = False) -> list[Array]:
    """The operands promoted to one dtype, and not broadcast."""
    kind = common_kind(name, operands, floating)
    return [conform(name, x, kind, None, borrow) for x in operands]


def widened_floats(name: str, *operands: Any, borrow: bool = False) -> tuple[list[Array], Kind]:
    """The operands as floats of at least single precision, and the kind that the result should have."""
    kind = common_kind(name, operands, floating=True)
    working = (FLOAT32, False) if kind[0] in HALF else kind
    return [conform(name, x, working, None, borrow) for x in operands], kind


_widened_at: set[Source] = set()
_REMEMBERED_LINES = 4096
"""How many source lines `_widened_at` holds before it is emptied."""


def promoted_for_matmul(
    name: str, *operands: Any, floating: bool = False, borrow: bool = False
) -> list[Array]:
    """`promoted`, with a warning, once for each source line, if a float32 operand becomes float64."""
    arrays = promoted(name, *operands, floating=floating, borrow=borrow)
    widens = arrays[0].dtype == FLOAT64 and any(kind_of(name, x) == (FLOAT32, False) for x in operands)
    if widens:
        refuse_taping()  # each line gets its warning
    if widens and not follows_jax() and (config.strict_mode or user_source() not in _widened_at):
        if len(_widened_at) >= _REMEMBERED_LINES:  # generated code can have any number of lines
            _widened_at.clear()
        _widened_at.add(user_source())
        warn(
            f"{name}: a float64 operand widens a float32 one, so the multiplication takes at least twice as "
            "long. NumPy makes float64 by default. Convert one of them with .astype, so that they agree.",
            PerformanceWarning,
        )
    return arrays


def refuse_rank_promotion(name: str, operands: Sequence[Any]) -> None:
    """Under `strict_mode`, refuse to broadcast the user's own operands if their ranks differ."""
    given = users_operands.get()
    shapes = [shape_of(x) for x in operands if shape_of(x) and any(x is y for y in given)] if given else ()
    if len(set(map(len, shapes))) > 1:
        raise located(
            ValueError,
            f"{name}: strict_mode refuses to broadcast the shapes {' and '.join(map(str, shapes))}, whose "
            "ranks differ. Add the missing axes yourself, as in x[None, :] or x[:, None].",
        )


def unified(name: str, *operands: Any, floating: bool = False, borrow: bool = False) -> list[Array]:
    """The operands promoted to one dtype and broadcast to one shape."""
    kind = common_kind(name, operands, floating)
    shape = common_shape(name, [shape_of(x) for x in operands])
    refuse_rank_promotion(name, operands)
    return [conform(name, x, kind, shape, borrow) for x in operands]


def _scalar_like(number: int | float, x: Array, floating: bool) -> Array | None:
    """The fast path for a Python number: a constant like `x`, or None if the general rules must decide."""
    dtype = x.type.dtype
    if dtype in FLOATING:
        return constant(dtype.type(number), x) if -_FITS_EVERY_FLOAT < number < _FITS_EVERY_FLOAT else None
    if not floating and type(number) is int and 0 <= number < _FITS_EVERY_INTEGER and dtype in INTEGER:
        return constant(dtype.type(number), x)
    return None


def unified_pair(name: str, x: Any, y: Any, floating: bool = False) -> Sequence[Array]:
    """`unified` with `borrow=True` for two operands, with fast paths for the usual cases."""
    if isinstance(x, Array):
        if isinstance(y, Array):
            first, second = x.type, y.type
            if first.dtype is second.dtype and (not floating or first.dtype in FLOATING):
                if first is second:
                    return x, y
                shape = common_shape(name, (first.shape, second.shape))
                refuse_rank_promotion(name, (x, y))
                return broadcasted(name, x, shape), broadcasted(name, y, shape)
        elif type(y) in (float, int) and (number := _scalar_like(y, x, floating)) is not None:
            return x, number
    elif (
        type(x) in (float, int)
        and isinstance(y, Array)
        and (number := _scalar_like(x, y, floating)) is not None
    ):
        return number, y
    return unified(name, x, y, floating=floating, borrow=True)


def may_exceed_float16(name: str, x: Any) -> bool:
    """Whether converting an operand to float16 could overflow or underflow."""
    if isinstance(x, int | float | np.integer | np.floating):
        return x != 0 and not _LEAST_FLOAT16 <= abs(float(x)) <= _GREATEST_FLOAT16
    return kind_of(name, x)[0] not in _WITHIN_FLOAT16


def as_float32_for_float16(name: str, x: Any) -> Array:
    """An operand of float16 arithmetic, as float32. A weak one is rounded to float16 where it is in range."""
    wide = conform(name, x, (FLOAT32, False), borrow=True)
    if kind_of(name, x)[1] is not True:
        return wide
    fits = (abs(wide) >= _LEAST_FLOAT16) & (abs(wide) <= _GREATEST_FLOAT16)
    return elementwise.select(fits, cast(conform(name, x, (FLOAT16, False)), FLOAT32), wide)


def real_floats(name: str, x: Any, y: Any) -> Sequence[Array]:
    """`unified_pair` for a function of floats that is not defined on complex numbers."""
    operands = unified_pair(name, x, y, floating=True)
    elementwise.require_dtype(name, operands[0].type, FLOATING)
    return operands


def as_float(name: str, x: Any, borrow: bool = False) -> Array:
    """An operand of a function of floats. Integers and bools become weak floats; complex numbers stay."""
    if isinstance(x, Array) and x.type.dtype in FLOATING and type(x) is not TracedScalar:
        return x
    return conform(name, x, common_kind(name, (x,), floating=True), None, borrow)


def as_bool(name: str, x: Any) -> Array:
    """Whether each element is not zero."""
    return cast(to_array(x, name), dtypes.BOOL)


def refuse_complex(name: str, *operands: Any) -> None:
    for x in operands:
        dtype = kind_of(name, x)[0]
        if dtype in COMPLEX:
            raise located(TypeError, f"{name}: expected real numbers, but got {dtype}. Take .real first.")


def as_real(name: str, x: Any, borrow: bool = False) -> Array:
    """`as_float`, for an operand that may not be complex."""
    refuse_complex(name, x)
    return as_float(name, x, borrow)
