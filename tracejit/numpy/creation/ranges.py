"""Evenly spaced values, such as those of `arange` and `linspace`, and the grids that they span."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import one_axis, require_choice, static_shape
from tracejit.numpy.conversion import asarray, default_for
from tracejit.numpy.elementwise.arithmetic import power, sign
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.manipulation.shapes import ravel
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import (
    ArrayLike,
    Kind,
    broadcast_in_dim,
    broadcasted,
    cast,
    cast_with_warning,
    common_kind,
    common_shape,
    conform,
    permuted,
    promoted,
    shape_of,
)
from tracejit.primitives import elementwise, views
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import require_fit, scalar_type, to_array
from tracejit.trace.arrays.scalars import example_of
from tracejit.trace.arrays.sources import NESTING
from tracejit.trace.boundary import array_method, public_methods
from tracejit.trace.dtypes import COMPLEX, FLOAT64, FLOATING, INEXACT, INT64, INTEGER
from tracejit.trace.errors import located
from tracejit.trace.sizes import is_dynamic, range_length
from tracejit.trace.tracing import tracer


def _static_number(value: Any) -> int | float:
    x = value if isinstance(value, int | float) else to_array(value, "arange")
    if isinstance(x, Array):
        elementwise.require_dtype("arange", x.type, dtypes.ORDERED)
    if shape_of(x):
        raise located(ValueError, f"arange: expected scalar bounds and step, but got shape {shape_of(x)}.")
    return x.concretize("arange()", drops_derivative=True).item() if isinstance(x, Array) else x


def arange(
    start: Any, stop: Any = None, step: Any = None, dtype: Any = None, *, device: DeviceLike = None
) -> Array:
    """Values from `start` up to but not including `stop`. The arguments fix the size, so cannot be traced."""
    given = [x for x in (start, stop, step) if x is not None]
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(_static_number, (start, stop, 1 if step is None else step))
    if dtype is None:
        dtype, weak = common_kind("arange", given)
        dtype = INT64 if dtype not in FLOATING else dtypes.default_float() if weak else dtype
    dtype = dtypes.canonical(dtype, "arange")
    if is_dynamic(start, stop) and all(isinstance(x, int) for x in (start, stop, step)) and step:
        for end in (start, stop - 1) if step > 0 else (start, stop + 1):
            require_fit(end, dtype if dtype in INTEGER else INT64, "arange")
        return on_device(cast(positions(range_length(start, stop, step), start, step), dtype), device)
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise located(
            ValueError,
            f"arange: expected finite bounds and a step that is not 0, but got {start, stop, step}.",
        )
    if isinstance(start, float) or isinstance(stop, float) or isinstance(step, float):
        count = max(math.ceil((stop - start) / step), 0)
        return on_device(cast(cast(positions(count), FLOAT64) * step + start, dtype), device)
    values = range(start, stop, step)
    for end in (*values[:1], *values[-1:]):
        require_fit(end, dtype if dtype in INTEGER else INT64, "arange")
    wrapped = [(value + 2**63) % 2**64 - 2**63 for value in (start, step)]  # for uint64 beyond int64
    return on_device(cast(positions(len(values), *wrapped), dtype), device)


def _evenly_spaced(name: str, start: Array, stop: Array, num: Any, endpoint: bool) -> tuple[Array, Array]:
    """Evenly spaced values along a new first axis, and the step between them."""
    (num,) = static_shape(name, (num,))
    shape = (num, *common_shape(name, [start.shape, stop.shape]))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / intervals if intervals > 0 else tracer.full(np.nan, (), start.dtype)
    if num < 2:
        return broadcasted(name, start, shape), step
    count = broadcast_in_dim(positions(num), shape, (0,))
    values = cast(count, FLOAT64) * step + start
    if endpoint:
        values = elementwise.select(count == num - 1, broadcasted(name, stop, shape), values)
    return values, step


def _endpoints(name: str, start: Any, stop: Any, dtype: Any) -> tuple[Array, Array, Kind]:
    """The ends of a range in double precision, and the kind of the result."""
    examples = [asarray(x) if isinstance(x, NESTING) else example_of(x) for x in (start, stop)]
    kind = common_kind(name, examples, floating=True)
    traced_weak = any(isinstance(x, Array) and x.dtype in INEXACT for x in examples)
    wide = dtypes.COMPLEX128 if kind[0] in COMPLEX else FLOAT64, False
    if dtype is not None or (kind[1] and not traced_weak):
        kind = default_for(kind[0]) if dtype is None else dtypes.canonical(dtype, name), False
    start, stop = (asarray(x, wide[0]) if isinstance(x, NESTING) else x for x in (start, stop))
    return conform(name, start, wide), conform(name, stop, wide), kind


def _to_axis(name: str, values: Array, axis: int, kind: Kind) -> Array:
    """Move the first axis of `values` to `axis`, and convert them to the result's kind."""
    order = list(range(1, values.ndim))
    order.insert(one_axis(name, axis, values.ndim), 0)
    return cast_with_warning(name, permuted(values, order), *kind)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and their spacing too if `retstep`."""
    start, stop, kind = _endpoints("linspace", start, stop, dtype)
    values, step = _evenly_spaced("linspace", start, stop, num, endpoint)
    if kind[0] in INEXACT:
        step = cast(step, *kind)
    else:
        values = elementwise.floor(values)
    values = on_device(_to_axis("linspace", values, axis, kind), device)
    return (values, step) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """`base` raised to `num` evenly spaced exponents."""
    start, stop, kind = _endpoints("logspace", start, stop, dtype)
    start = broadcasted("logspace", start, common_shape("logspace", [start.shape, shape_of(base)]))
    return _to_axis(
        "logspace", power(base, _evenly_spaced("logspace", start, stop, num, endpoint)[0]), axis, kind
    )


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    """`num` values from `start` to `stop` with a constant ratio. Real ends must have the same sign."""
    if any(scalar_type(end) and end == 0 for end in (start, stop)):
        raise located(ValueError, "geomspace: expected ends that are not 0, which no ratio reaches.")
    start, stop, kind = _endpoints("geomspace", start, stop, dtype)
    start, stop = (cast(x, dtypes.COMPLEX128) if kind[0] in COMPLEX else x for x in (start, stop))
    side = sign(start)
    exponents, _ = _evenly_spaced(
        "geomspace", elementwise.log2(start / side), elementwise.log2(stop / side), num, endpoint
    )
    values, count = elementwise.exp2(exponents) * side, views.iota(shape=exponents.shape, axis=0)
    for position, end in [(num - 1, stop), (0, start)][not endpoint :]:
        values = elementwise.select(count == position, broadcasted("geomspace", end, values.shape), values)
    return _to_axis("geomspace", values, axis, kind)


def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Array]:
    """The coordinates of the grid that vectors span. "xy" exchanges the first two axes; "ij" does not."""
    require_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors, axes = [ravel(to_array(x, "meshgrid")) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    if sparse:
        return [
            reshaped(x, [x.size if n == axis else 1 for n in range(len(xi))])
            for x, axis in zip(vectors, axes)
        ]
    shape = tuple(vectors[axis].size for axis in axes)
    return [broadcast_in_dim(x, shape, (axis,)) for x, axis in zip(vectors, axes)]


def slice_values(bounds: slice) -> Array:
    """The values that a slice stands for. An imaginary step is a count that includes the end."""
    start = 0 if bounds.start is None else bounds.start
    if isinstance(bounds.step, complex):
        return linspace(start, bounds.stop, int(abs(bounds.step)))
    return arange(start, bounds.stop, bounds.step)


@public_methods(array_method)
class _SliceGrid:
    """Index it with slices to get their grid: stacked from `mgrid`, and as a sparse list from `ogrid`."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return slice_values(key)
        if not key:
            return [] if self.sparse else arange(0)
        grids = meshgrid(*promoted("grid", *map(slice_values, key)), sparse=self.sparse, indexing="ij")
        return grids if self.sparse else stack(grids)


mgrid, ogrid = _SliceGrid(sparse=False), _SliceGrid(sparse=True)
