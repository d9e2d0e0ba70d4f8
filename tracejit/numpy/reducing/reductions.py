"""Sums, products, extrema and cumulative sums along axes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from tracejit.numpy import blocks
from tracejit.numpy.arguments import Axis, one_axis, refuse_out, several_axes
from tracejit.numpy.elementwise.complex_numbers import complex_extremum, from_parts
from tracejit.numpy.manipulation.joining import join
from tracejit.numpy.manipulation.shapes import flat_or_along
from tracejit.numpy.operands import (
    ArrayLike,
    as_bool,
    broadcasted,
    cast,
    cast_with_warning,
    conform,
    constant,
    shape_of,
)
from tracejit.primitives import elementwise, reductions
from tracejit.primitives.elementwise import Operation
from tracejit.primitives.views import Axes, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

_PRIMITIVES = {
    "add": (reductions.reduce_sum, elementwise.add),
    "mul": (reductions.reduce_prod, elementwise.mul),
    "max": (reductions.reduce_max, elementwise.maximum),
    "min": (reductions.reduce_min, elementwise.minimum),
}
_SHORTEST_IN_BLOCKS = 4
"""A shorter reduction gains nothing from blocks: its result is about as large as the converted operand."""


def operand_and_axes(name: str, a: Any, axis: Axis, out: Any = None) -> tuple[Array, Axes]:
    """The operand of a reduction, and its axes in increasing order."""
    refuse_out(name, out)
    x = to_array(a, name, borrow=True)
    axes = tuple(sorted(several_axes(name, axis, x.ndim)))
    return (x if axes else to_array(a, name)), axes


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    """The shape of a reduction's result with `keepdims`."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def mask_for(name: str, where: Any, x: Array) -> Array:
    """A `where=` argument, with the shape of `x`."""
    mask = to_array(where, name)
    if mask.dtype != dtypes.BOOL:
        raise located(TypeError, f"{name}: expected bools as where=, but got {mask.type}. Compare it with 0.")
    return broadcasted(name, mask, x.shape)


def reduce(
    name: str,
    combine: str,
    x: Array,
    axes: Axes,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    """Combine elements with "add", "mul", "max" or "min", in the dtype of `x`."""
    reduction, binary = _PRIMITIVES[combine]
    if where is not None:
        x = elementwise.select(
            mask_for(name, where, x), x, constant(reductions.identity(combine, x.dtype), x)
        )
    result = reduction(x, axes=axes) if axes else x
    if initial is not None:
        if shape_of(initial):
            raise located(
                ValueError, f"{name}: expected a scalar as initial=, but got shape {initial.shape}."
            )
        result = binary(result, conform(name, initial, (x.dtype, x.weakness), result.shape))
    return reshaped(result, kept_shape(x.shape, axes)) if keepdims else result


def reduce_converted(
    name: str,
    combine: str,
    convert: Callable[[Array], Array],
    x: Array,
    axes: Axes,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    """`reduce` of `convert(x)`, an element-wise conversion. A huge eager `x` is converted block by block."""
    if (
        not blocks.wants_blocks(x.size)
        or math.prod(x.shape[axis] for axis in axes) < _SHORTEST_IN_BLOCKS
        # In half precision, each block's result would be rounded.
        or convert(full(0, (), x.dtype, x.weakness)).dtype in (x.dtype, *dtypes.HALF)
    ):
        return reduce(name, combine, convert(x), axes, keepdims, initial, where)

    def of_block(part: Array, mask: Array | None = None) -> Array:
        return reduce(name, combine, convert(part), axes, keepdims=True, initial=None, where=mask)

    operands = [x] if where is None else [x, mask_for(name, where, x)]
    totals = blocks.reduced_by_blocks(of_block, _PRIMITIVES[combine][1], operands, axes)
    return reduce(name, combine, totals, axes, keepdims, initial)


def in_accumulator_dtype(name: str, x: Array, dtype: Any = None, promote_integers: bool = True) -> Array:
    """`x` in the dtype that its sum or product has."""
    if dtype is not None:
        return cast_with_warning(name, x, dtypes.canonical(dtype, name))
    if x.dtype == dtypes.BOOL or (promote_integers and x.dtype in dtypes.INTEGER):
        # A sum of an array does not stand for a Python int.
        weak = dtypes.FROM_INTEGERS if x.weakness and x.shape else x.weakness
        return cast(x, dtypes.UINT64 if x.dtype in dtypes.UNSIGNED else dtypes.INT64, weak)
    return x


def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The sum along axes, by default all. Bools and narrow integers are summed in 64 bits."""
    x, axes = operand_and_axes("sum", a, axis, out)
    convert = lambda x: in_accumulator_dtype("sum", x, dtype, promote_integers)
    return reduce_converted("sum", "add", convert, x, axes, keepdims, initial, where)


def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The product along axes, by default all. Its derivative is right where elements are zero."""
    x, axes = operand_and_axes("prod", a, axis, out)
    convert = lambda x: in_accumulator_dtype("prod", x, dtype, promote_integers)
    return reduce_converted("prod", "mul", convert, x, axes, keepdims, initial, where)


def _extreme(name: str, a: Any, axis: Axis, out: Any, keepdims: bool, initial: Any, where: Any) -> Array:
    x, axes = operand_and_axes(name, a, axis, out)
    if initial is None and (where is not None or builtins.any(x.shape[n] == 0 for n in axes)):
        cause = f"axes {axes} of {x.type} hold no element" if where is None else "where= may leave no element"
        raise located(ValueError, f"{name}: {cause}, so there is no extreme. Pass initial=.")
    if x.dtype in dtypes.COMPLEX:
        return _complex_extreme(name, x, axes, keepdims, initial, where)
    return reduce(name, name, x, axes, keepdims, initial, where)


def _complex_extreme(name: str, z: Array, axes: Axes, keepdims: bool, initial: Any, where: Any) -> Array:
    """The extreme real part, with the extreme imaginary part among the elements that have it."""
    x = elementwise.select(z == z, z.real, constant(math.nan, z.real))
    leading = reduce(name, name, x, axes, keepdims=True, initial=None, where=where)
    tied = (x == leading) | (x != x)
    tied = tied if where is None else tied & mask_for(name, where, z)
    second = reduce(name, name, z.imag, axes, keepdims, None, tied)
    result = from_parts(reshaped(leading, second.shape), second)
    if initial is None:
        return result
    return complex_extremum(
        result, conform(name, initial, (z.dtype, z.weakness), result.shape), name == "max"
    )


def max(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The greatest element along axes, or NaN if there is one. Ties share the derivative evenly."""
    return _extreme("max", a, axis, out, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The least element along axes, or NaN if there is one. Ties share the derivative evenly."""
    return _extreme("min", a, axis, out, keepdims, initial, where)


def ptp(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False) -> Array:
    """The greatest element minus the least."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def any(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether some element along the axes is nonzero."""
    x, axes = operand_and_axes("any", a, axis, out)
    return reduce_converted("any", "max", lambda x: as_bool("any", x), x, axes, keepdims, None, where)


def all(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether every element along the axes is nonzero."""
    x, axes = operand_and_axes("all", a, axis, out)
    return reduce_converted("all", "min", lambda x: as_bool("all", x), x, axes, keepdims, None, where)


def count_nonzero(a: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Array:
    """The number of nonzero elements along the axes."""
    name = "count_nonzero"
    x, axes = operand_and_axes(name, a, axis)
    return reduce_converted(name, "add", lambda x: cast(as_bool(name, x), dtypes.INT64), x, axes, keepdims)


def _arg_extreme(primitive: Operation, a: Any, axis: int | None, out: Any, keepdims: bool | None) -> Array:
    refuse_out(primitive.name, out)
    whole = to_array(a, primitive.name, borrow=True)
    x, along = flat_or_along(primitive.name, whole, axis)
    if x.dtype in dtypes.COMPLEX:
        best = _extreme(
            primitive.name.removeprefix("arg"), x, along, None, keepdims=True, initial=None, where=None
        )
        primitive, x = reductions.argmax, (x == best) | (x != x)
    result = primitive(x, axis=along)
    if keepdims:
        return reshaped(result, (1,) * whole.ndim if axis is None else kept_shape(x.shape, (along,)))
    return result


def argmax(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the first greatest element, or of the first NaN. With no axis it is a flat one."""
    return _arg_extreme(reductions.argmax, a, axis, out, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the first least element, or of the first NaN. With no axis it is a flat one."""
    return _arg_extreme(reductions.argmin, a, axis, out, keepdims)


def _cumulative(name: str, combine: str, a: Any, axis: int | None, dtype: Any, out: Any = None) -> Array:
    refuse_out(name, out)
    x, axis = flat_or_along(name, to_array(a, name, borrow=True), axis)
    return reductions.cumulative(
        in_accumulator_dtype(name, x, dtype), axis=axis, combine=combine, reverse=False
    )


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """Running sums along an axis, or over the flattened array. Narrow integers widen as in `sum`."""
    return _cumulative("cumsum", "add", a, axis, dtype, out)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """Running products along an axis, or over the flattened array."""
    return _cumulative("cumprod", "mul", a, axis, dtype, out)


def _cumulative_with_initial(
    name: str, combine: str, x: Any, axis: int | None, dtype: Any, initial: bool
) -> Array:
    if axis is None and len(shape_of(x)) > 1:
        raise located(ValueError, f"{name}: expected an axis for an array of shape {x.shape}, but got None.")
    result = _cumulative(name, combine, x, axis, dtype)
    if not initial:
        return result
    axis = one_axis(name, axis or 0, result.ndim)
    first = full(int(combine == "mul"), kept_shape(result.shape, (axis,)), result.dtype, result.weakness)
    return join([first, result], axis)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running sums, which start with a 0 if `include_initial`. Only a vector may omit the axis."""
    return _cumulative_with_initial("cumulative_sum", "add", x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running products, which start with a 1 if `include_initial`. Only a vector may omit the axis."""
    return _cumulative_with_initial("cumulative_prod", "mul", x, axis, dtype, include_initial)
