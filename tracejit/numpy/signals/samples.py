"""Sampled functions: differences, derivatives, integrals, interpolation and phase unwrapping."""

from __future__ import annotations

import math
from typing import Any

from tracejit.numpy.arguments import Axis, one_axis, require_choice, require_rank, several_axes, static_shape
from tracejit.numpy.elementwise.arithmetic import divide
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.manipulation.joining import concatenate, join
from tracejit.numpy.manipulation.shapes import moveaxis, ravel
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    broadcasted,
    cast,
    cast_like,
    conform,
    kind_of,
    promoted,
    refuse_complex,
    shape_of,
    sliced,
    widened,
    widened_floats,
)
from tracejit.numpy.reducing.reductions import kept_shape
from tracejit.numpy.sort_primitives.declarations import sort_together
from tracejit.numpy.sorting.searching import searchsorted
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import Tracer


def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Each element minus the one before it, `n` times over. For bools, whether the two differ."""
    x = to_array(a, "diff")
    axis, (n,) = one_axis("diff", axis, x.ndim), static_shape("diff", (n,))
    if n:
        parts = promoted("diff", *[part for part in (prepend, x, append) if part is not None])
        x = join([v if v.ndim else broadcasted("diff", v, kept_shape(x.shape, (axis,))) for v in parts], axis)
    for _ in range(n):
        later, earlier = sliced(x, axis, 1, None), sliced(x, axis, 0, -1)
        x = later != earlier if x.dtype == dtypes.BOOL else later - earlier
    return x


def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    """The differences of the flattened array, between `to_begin` and `to_end`."""
    steps = diff(ravel(ary))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return concatenate([conform("ediff1d", part, kind_of("ediff1d", steps)) for part in parts], None)


def _gradient_last_axis(f: Array, spacing: Any, edge_order: int) -> Array:
    """`gradient` along the last axis."""
    count = f.shape[-1]
    if count <= edge_order or shape_of(spacing) not in ((), (count,)):
        raise located(
            ValueError,
            f"gradient: expected more than {edge_order} points on an axis, and a step or a coordinate for "
            f"each, but got {count} points and a spacing of shape {shape_of(spacing)}.",
        )
    steps = diff(widened(as_float("gradient", spacing))) if shape_of(spacing) else spacing
    steps = conform("gradient", steps, kind_of("gradient", f), (count - 1,))
    slopes = diff(f) / steps
    curvatures = diff(slopes) / (steps[:-1] + steps[1:])
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - steps[0] * curvatures[..., :1], last + steps[-1] * curvatures[..., -1:]
    if shape_of(spacing):
        inner = slopes[..., :-1] + steps[:-1] * curvatures
    else:
        inner = (f[..., 2:] - f[..., :-2]) / (2 * steps[0])
    return join([first, inner, last], f.ndim - 1)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axis = None, edge_order: int | None = None) -> Any:
    """Estimate derivatives by central differences. Several axes give a list.

    `varargs` is one step for all axes, or a step or a vector of coordinates for each.
    """
    x = as_float("gradient", f)
    require_choice("gradient", "edge_order", edge_order, (None, 1, 2))
    axes = several_axes("gradient", axis, x.ndim)
    spacings = (varargs or (1,)) * (len(axes) if len(varargs) < 2 else 1)
    if len(spacings) != len(axes):
        raise located(TypeError, f"gradient: expected 0, 1 or {len(axes)} spacings, but got {len(varargs)}.")
    results = [
        cast_like(moveaxis(_gradient_last_axis(moveaxis(widened(x), n, -1), step, edge_order or 1), -1, n), x)
        for n, step in zip(axes, spacings)
    ]
    return results[0] if len(results) == 1 else results


def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """Integrate samples by the trapezoid rule. They are at the coordinates `x`, or `dx` apart."""
    (heights, spacing), kind = widened_floats("trapezoid", y, dx if x is None else x)
    axis = one_axis("trapezoid", axis, heights.ndim)
    if x is not None:  # in their own precision, so that large integers keep their differences
        points = widened(as_float("trapezoid", x))
        if points.ndim == 1:
            points = reshaped(points, points.shape + (1,) * (heights.ndim - axis - 1))
        spacing = cast_like(diff(points, axis=axis - heights.ndim), heights)
    areas = spacing * (sliced(heights, axis, 1, None) + sliced(heights, axis, 0, -1))
    return cast(0.5 * areas.sum(axis - heights.ndim), *kind)


def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    """Add whole periods so that no step along `axis` exceeds `discont`, or half a period if that is more."""
    phases = as_float("unwrap", p)
    require_dtype("unwrap", phases.type, dtypes.FLOATING)
    require_rank("unwrap", phases, 1)
    axis, x, half = one_axis("unwrap", axis, phases.ndim), widened(phases), divide(period, 2)
    steps = sliced(x, axis, 1, None) - sliced(x, axis, 0, -1)
    nearest = (steps + half) % period - half
    nearest = where((nearest == -half) & (steps > 0), half, nearest)
    corrections = where(abs(steps) < (half if discont is None else discont), 0, nearest - steps)
    later = sliced(x, axis, 1, None) + cast_like(corrections, x).cumsum(axis)
    return cast_like(join([sliced(x, axis, 0, 1), later], axis), phases)


def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """Interpolate linearly between the points (xp, fp), whose xp increase.

    Outside them the result is `left` or `right`: the end value by default, or "extrapolate". With a
    `period`, the xp may come in any order, and repeat at that distance, so that nothing is outside.
    """
    refuse_complex("interp", x, xp)
    (x, xp, fp), kind = widened_floats("interp", x, xp, fp)
    x, xp = x.real, xp.real
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise located(
            ValueError, f"interp: expected two vectors of one length, but got {xp.type} and {fp.type}."
        )
    if period is not None:
        if shape_of(period) or (not isinstance(period, Tracer) and period == 0):
            raise located(ValueError, f"interp: expected a scalar period that is not 0, but got {period}.")
        cycle, left, right = abs(cast_like(to_array(period, "interp"), xp)), None, None
        x, (xp, order) = x % cycle, sort_together("interp", [xp % cycle, positions(xp.size)], 0)
        fp = take(fp, order, mode="clip")
        xp, fp = concatenate([xp[-1:] - cycle, xp, xp[:1] + cycle]), concatenate([fp[-1:], fp, fp[:1]])
    upper = searchsorted(xp, x, "right").clip(1, xp.size - 1)
    x0, x1, y0, y1 = (take(table, index, mode="clip") for table in (xp, fp) for index in (upper - 1, upper))
    result = where(x1 == x0, y1, y0 + (y1 - y0) / (x1 - x0) * (x - x0))
    for outside, value, end in ((x < xp[0], left, 0), (x > xp[-1], right, -1)):
        if isinstance(value, str):
            require_choice("interp", "left and right", value, ("extrapolate",))
        else:
            result = where(outside, fp[end] if value is None else value, result)
    return cast(result, *kind) if kind[0] in dtypes.HALF else result
