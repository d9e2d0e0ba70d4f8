"""Linear interpolation between samples."""

from __future__ import annotations

from typing import Any

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise import logic
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import ArrayLike, cast, cast_like, shape_of, widened_floats
from tracejit.numpy.sort_primitives.declarations import sort_together
from tracejit.numpy.sorting.searching import searchsorted
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import Tracer


def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """Interpolate linearly between the points (xp, fp), whose xp increase.

    Outside them the result is `left` or `right`: the end value by default, or "extrapolate". With a
    `period`, the xp may come in any order, and repeat at that distance, so that nothing is outside.
    """
    (x, xp, fp), kind = widened_floats("interp", x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise located(
            ValueError, f"interp: expected two vectors of one length, but got {xp.type} and {fp.type}."
        )
    if period is not None:
        if shape_of(period) or (not isinstance(period, Tracer) and period == 0):
            raise located(ValueError, f"interp: expected a scalar period that is not 0, but got {period}.")
        cycle, left, right = abs(cast_like(to_array(period, "interp"), xp)), None, None
        x, (xp, fp) = x % cycle, sort_together("interp", [xp % cycle, fp], 0)
        xp, fp = concatenate([xp[-1:] - cycle, xp, xp[:1] + cycle]), concatenate([fp[-1:], fp, fp[:1]])
    upper = searchsorted(xp, x, "right").clip(1, xp.size - 1)
    x0, x1, y0, y1 = (take(table, index, mode="clip") for table in (xp, fp) for index in (upper - 1, upper))
    result = logic.where(x1 == x0, y1, y0 + (y1 - y0) / (x1 - x0) * (x - x0))
    for outside, value, end in ((x < xp[0], left, 0), (x > xp[-1], right, -1)):
        if isinstance(value, str):
            require_choice("interp", "left and right", value, ("extrapolate",))
        else:
            result = logic.where(outside, fp[end] if value is None else value, result)
    return cast(result, *kind) if kind[0] in dtypes.HALF else result
