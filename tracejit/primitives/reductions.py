"""Reductions over axes, and running reductions along one. Sums accumulate in float64 in the reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import elementwise, views
from tracejit.primitives.elementwise import EXACT, Operation, like, require_dtype, select
from tracejit.primitives.views import Axes, other_axes, require_axes, shifted, slice_axis
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import ArrayType, remembered

UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
OPERATIONS: dict[str, Operation] = {
    "add": elementwise.add,
    "mul": elementwise.mul,
    "max": elementwise.maximum,
    "min": elementwise.minimum,
}


def identity(combine: str, dtype: np.dtype) -> Any:
    """The value that `combine` leaves its other operand unchanged by."""
    return int(combine == "mul") if combine in ("add", "mul") else dtypes.extremes(dtype)[combine == "min"]


def combinable(combine: str) -> frozenset[np.dtype]:
    return {"set": dtypes.ANY, "max": dtypes.ORDERED, "min": dtypes.ORDERED}.get(combine, dtypes.ARITHMETIC)


def _accumulator(combine: str, dtype: np.dtype) -> np.dtype:
    if dtype in dtypes.COMPLEX:
        return dtypes.COMPLEX128
    return dtypes.FLOAT64 if dtype in dtypes.FLOATING and combine in ("add", "mul") else dtype


@remembered
def _reduce_type(name: str, x: ArrayType, axes: Axes, combine: str = "max") -> ArrayType:
    require_dtype(name, x, combinable(combine))
    require_axes(name, x, axes)
    return x.with_shape(x.shape[axis] for axis in other_axes(x.ndim, axes))


def _prepared_reduction(combine: str, x: ArrayType | np.ndarray, axes: Axes) -> Callable[[np.ndarray], Any]:
    reduce: Callable[..., Any] = UFUNCS[combine].reduce
    dtype = x.dtype
    options = axes, _accumulator(combine, dtype), None, False, identity(combine, dtype)
    return lambda values: np.asarray(reduce(values, *options), dtype)


def _reduce_reference(combine: str, x: np.ndarray, axes: Axes) -> np.ndarray:
    return _prepared_reduction(combine, x, axes)(x)


def spread(reduced: Array, shape: tuple[int, ...], axes: Axes) -> Array:
    """Broadcast the result of a reduction back over the reduced axes."""
    return views.broadcast(reduced, shape=shape, axes=other_axes(len(shape), axes))


def _reduction(name: str, combine: str, jvp: Callable[..., Array], **rules: Any) -> Operation:
    primitive: Operation = Primitive(
        name,
        functools.partial(_reduce_type, name, combine=combine),
        functools.partial(_reduce_reference, combine),
        prepare=functools.partial(_prepared_reduction, combine),
        jvp=lambda primals, result, tangents, axes: jvp(primals[0], result, tangents[0], axes),
        batch=lambda operands, mapped, axes: primitive(*operands, axes=shifted(axes)),
        family="reduction",
        **rules,
    )
    return primitive


def _extreme_tangent(x: Array, result: Array, tangent: Array, axes: Axes) -> Array:
    """The mean of the tangents of the elements that tie for the extreme."""
    hit = (x == spread(result, x.shape, axes)) | (x != x)
    counting = dtypes.FLOAT32 if x.dtype in dtypes.HALF else x.dtype
    count = reduce_sum(elementwise.convert(hit, dtype=counting), axes=axes)
    share = elementwise.convert(1 / elementwise.maximum(count, like(1, count)), dtype=x.dtype)
    return reduce_sum(select(hit, tangent, like(0, tangent)), axes=axes) * share


def delayed(x: Array, axis: int, distance: int, fill: float, reverse: bool) -> Array:
    """`x` moved `distance` places in the direction of a running reduction."""
    size = x.shape[axis]
    filler = like(fill, slice_axis(x, axis, 0, min(distance, size)))
    moved = size - filler.shape[axis]
    if reverse:
        return views.concatenate(slice_axis(x, axis, size - moved, size), filler, axis=axis)
    return views.concatenate(filler, slice_axis(x, axis, 0, moved), axis=axis)


def _product_tangent(x: Array, result: Array, tangent: Array, axes: Axes) -> Array:
    """Each tangent times the product of the other elements, found without dividing, so zeros are safe."""
    shape = (*result.shape, math.prod(x.shape[axis] for axis in axes))
    order, last = (*other_axes(x.ndim, axes), *axes), result.ndim
    x, tangent = (views.reshape(views.transpose(v, permutation=order), shape=shape) for v in (x, tangent))
    before, after = (
        cumulative(delayed(x, last, 1, 1, reverse), axis=last, combine="mul", reverse=reverse)
        for reverse in (False, True)
    )
    return reduce_sum(tangent * (before * after), axes=(last,))


reduce_sum: Operation = _reduction(
    "reduce_sum",
    "add",
    lambda x, result, tangent, axes: reduce_sum(tangent, axes=axes),
    transpose=lambda cotangent, x, axes: [spread(cotangent, x.shape, axes)],
    traits=Traits(sums=True),
)
"""On bools this is `any`, as `add` is `or`."""
reduce_prod = _reduction("reduce_prod", "mul", _product_tangent)
reduce_max = _reduction("reduce_max", "max", _extreme_tangent, traits=EXACT)
reduce_min = _reduction("reduce_min", "min", _extreme_tangent, traits=EXACT)

COMBINERS = {reduce_sum: "add", reduce_prod: "mul", reduce_max: "max", reduce_min: "min"}


def _position_of(name: str, reference: Callable[..., Any]) -> Operation:
    def infer(x: ArrayType, axis: int) -> ArrayType:
        result = _reduce_type(name, x, (axis,))
        if x.shape[axis] == 0:
            raise located(ValueError, f"{name}: axis {axis} of {x} is empty, so it has no extreme element.")
        return result.with_dtype(dtypes.INT64)

    primitive: Operation = Primitive(
        name,
        infer,
        lambda x, axis: reference(x.astype(np.float32) if x.dtype in dtypes.HALF else x, axis),
        batch=lambda operands, mapped, axis: primitive(*operands, axis=axis + 1),
        weak_from=None,
        traits=Traits(drawn_as="reduction"),
    )
    return primitive


argmax = _position_of("argmax", np.argmax)
argmin = _position_of("argmin", np.argmin)


def first_position(mask: Array, axis: int) -> Array:
    """Where `mask` first holds along an axis, or that axis's size if it never does."""
    size, positions = mask.shape[axis], views.iota(shape=mask.shape, axis=axis)
    if size < 2**31:  # twice as many to a vector
        positions = elementwise.convert(positions, dtype=dtypes.INT32)
    first = reduce_min(select(mask, positions, like(size, positions)), axes=(axis,))
    return elementwise.convert(first, dtype=dtypes.INT64)


def position_of_extreme(primitive: Operation, x: Array, axis: int) -> Array:
    """`argmax` or `argmin` as two plain reductions, which the back ends and sharding know."""
    x = elementwise.convert(x, dtype=dtypes.FLOAT32) if x.dtype in dtypes.HALF else x
    best = spread((reduce_max if primitive is argmax else reduce_min)(x, axes=(axis,)), x.shape, (axis,))
    return first_position(elementwise.bitwise_or(elementwise.eq(x, best), elementwise.ne(x, x)), axis)


def _cumulative_type(x: ArrayType, axis: int, combine: str, reverse: bool) -> ArrayType:
    _reduce_type("cumulative", x, (axis,), combine)
    return x


def _cumulative_reference(x: np.ndarray, axis: int, combine: str, reverse: bool) -> np.ndarray:
    flip = (lambda v: np.flip(v, axis)) if reverse else (lambda v: v)
    return flip(UFUNCS[combine].accumulate(flip(x), axis, _accumulator(combine, x.dtype))).astype(x.dtype)


def _cumulative_jvp(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axis: int, combine: str, reverse: bool
) -> Array:
    (x,), (tangent,) = primals, tangents
    if combine == "add":
        return cumulative(tangent, axis=axis, combine=combine, reverse=reverse)
    if combine == "mul":
        # The same product by doubling distances, which differentiates without a division.
        for distance in (1 << level for level in range(max(x.shape[axis] - 1, 0).bit_length())):
            earlier = delayed(x, axis, distance, 1, reverse)
            tangent = tangent * earlier + x * delayed(tangent, axis, distance, 0, reverse)
            x = x * earlier
        return tangent
    from tracejit.primitives.indexing import gather

    # Each result is a copy of the latest element that equals the running extreme.
    positions = [views.iota(shape=x.shape, axis=n) for n in range(x.ndim)]
    records = select(
        (x == result) | (x != x), positions[axis], like(x.shape[axis] * reverse, positions[axis])
    )
    positions[axis] = cumulative(records, axis=axis, combine="min" if reverse else "max", reverse=reverse)
    if x.size == 0:
        return tangent
    picked = gather(tangent, *positions, axes=tuple(range(x.ndim)), sizes=(1,) * x.ndim)
    return views.reshape(picked, shape=x.shape)


def _cumulative_transpose(
    cotangent: Array, x: ArrayType, axis: int, combine: str, reverse: bool
) -> list[Array]:
    if combine != "add":
        raise elementwise.not_linear(f"a running {combine}")
    return [cumulative(cotangent, axis=axis, combine=combine, reverse=not reverse)]


cumulative: Operation = Primitive(
    "cumulative",
    _cumulative_type,
    _cumulative_reference,
    jvp=_cumulative_jvp,
    transpose=_cumulative_transpose,
    batch=lambda operands, mapped, axis, **params: cumulative(*operands, axis=axis + 1, **params),
    traits=Traits(sums=True, drawn_as="reduction"),
)
"""A running "add", "mul", "max" or "min" along an axis, from its end if `reverse`."""
