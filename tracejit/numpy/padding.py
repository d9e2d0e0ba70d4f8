"""`pad`, in each of its modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.numpy.arguments import is_sequence, require_choice, static_shape
from tracejit.numpy.creation.ranges import linspace
from tracejit.numpy.manipulation.joining import join
from tracejit.numpy.manipulation.shapes import flip
from tracejit.numpy.operands import ArrayLike, as_float, broadcasted, cast_like, conform, shape_of, sliced
from tracejit.numpy.reducing import reductions
from tracejit.numpy.statistics.moments import mean
from tracejit.numpy.statistics.quantiles import median
from tracejit.numpy.vectorizing import apply_along_axis
from tracejit.primitives import elementwise, views
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.sizes import same_shape
from tracejit.trace.tracing.tracer import full, literal_of
from tracejit.trace.types import Shape

_OPTION = {
    "constant": "constant_values",
    "edge": None,
    "empty": None,
    "linear_ramp": "end_values",
    "maximum": "stat_length",
    "mean": "stat_length",
    "median": "stat_length",
    "minimum": "stat_length",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    "wrap": None,
}
"""The keyword that each mode takes, if any."""
_STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": reductions.max,
    "mean": mean,
    "median": lambda x, axis, keepdims: median(as_float("pad", x), axis, keepdims=keepdims),
    "minimum": reductions.min,
}


def pad_with(name: str, x: Array, value: Any, padding: views.Padding) -> Array:
    """The `pad` primitive, with any scalar in place of its zeros."""
    if shape_of(value):
        raise located(ValueError, f"{name}: expected a scalar to pad with, but got shape {shape_of(value)}.")
    if all(same_shape(tuple(amounts), (0, 0, 0)) for amounts in padding):
        return x
    padded = views.pad(x, padding=padding)
    filler = conform(name, value, (x.dtype, x.weakness), padded.shape)
    literal = literal_of(filler)
    if (type(value) is int and value == 0) or (literal is not None and not any(literal.value.tobytes())):
        return padded
    return elementwise.select(views.pad(full(True, x.shape, dtypes.BOOL), padding=padding), padded, filler)


def _pairs(role: str, given: Any, ndim: int) -> list[list[Any]]:
    """A (before, after) for each axis, from one value, one pair, or a pair for each axis."""
    rows = list(given) if is_sequence(given) and any(map(is_sequence, given)) else [given]
    pairs = [list(row) if is_sequence(row) else [row] for row in rows]
    if ndim and (len(pairs) not in (1, ndim) or any(len(pair) not in (1, 2) for pair in pairs)):
        raise located(
            ValueError,
            f"pad: expected {role} to be a value, a (before, after), or {ndim} of those, but got {given}.",
        )
    return [pair * (2 // len(pair)) for pair in pairs if ndim] * (ndim if len(pairs) == 1 else 1)


def _periodic(x: Array, axis: int, before: int, after: int, mode: str, odd: bool) -> Array:
    """Extend by wrapping or mirroring. Padding longer than the axis takes several rounds."""
    skip = int(mode == "reflect")
    period = x.shape[axis] - skip
    while before or after:
        size = x.shape[axis]
        available = (size - skip) // period * period
        low, high = min(before, available), min(after, available)
        if mode == "wrap":
            first = sliced(x, axis, available - low, available)
            last = sliced(x, axis, size - available, size - available + high)
        else:
            first = flip(sliced(x, axis, skip, skip + low), axis)
            last = flip(sliced(x, axis, size - skip - high, size - skip), axis)
        if odd:
            first, last = 2 * sliced(x, axis, 0, 1) - first, 2 * sliced(x, axis, -1, None) - last
        x, before, after = join([first, x, last], axis), before - low, after - high
    return x


def _border(x: Array, axis: int, width: int, mode: str, option: Any) -> Array:
    """The padding before `x`, in a mode that computes it from the first elements."""
    shape, edge = (*x.shape[:axis], width, *x.shape[axis + 1 :]), sliced(x, axis, 0, 1)
    if mode == "linear_ramp":
        return cast_like(
            linspace(option, edge.squeeze(axis), width, endpoint=False, dtype=x.dtype, axis=axis), x
        )
    if mode in _STATISTICS:
        part = sliced(x, axis, 0, None if option is None else static_shape("pad", option)[0])
        edge = _STATISTICS[mode](part, axis, keepdims=True)
        edge = cast_like(edge.round() if x.dtype in dtypes.INTEGER else edge, x)
    return broadcasted("pad", edge, shape)


def _by_function(
    x: Array, widths: list[Shape], function: Callable[..., Any], options: dict[str, Any]
) -> Array:
    def filled(vector: Array, axis: int) -> Array:
        result = function(vector, widths[axis], axis, options)
        if shape_of(result) != vector.shape:
            raise located(
                ValueError,
                f"pad: expected the function to return a vector like {vector.type}, but got {result!r}. "
                "Arrays are immutable, so return vector.at[...].set(...).",
            )
        return conform("pad", result, (vector.dtype, vector.weakness))

    x = pad_with("pad", x, 0, tuple((before, after, 0) for before, after in widths))
    for axis in range(x.ndim):
        x = apply_along_axis(filled, axis, x, axis)
    return x


@takes_callbacks("mode")
def pad(
    array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any
) -> Array:
    """Add elements before and after each axis.

    The modes and their keywords are NumPy's, and "empty" gives zeros. A function as `mode` gets
    `(vector, (before, after), axis, kwargs)` for each vector padded with zeros, and returns it filled.
    """
    x = to_array(array, "pad")
    widths = [static_shape("pad", pair) for pair in _pairs("pad_width", pad_width, x.ndim)]
    if callable(mode):
        return _by_function(x, widths, mode, kwargs)
    require_choice("pad", "mode", mode, list(_OPTION))
    role = _OPTION[mode] or ""
    if set(kwargs) - {role}:
        raise located(ValueError, f"pad: mode {mode!r} takes {role or 'no keyword'}, but got {list(kwargs)}.")
    option = kwargs.get(role, {"reflect_type": "even", "stat_length": None}.get(role, 0))
    if role == "reflect_type":
        require_choice("pad", role, option, ("even", "odd"))
    if mode in ("constant", "empty") and not is_sequence(option):
        return pad_with("pad", x, option, tuple((before, after, 0) for before, after in widths))
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, _pairs(role, option, x.ndim))):
        if mode == "constant":
            for value, amounts in ((first, (before, 0, 0)), (last, (0, after, 0))):
                x = pad_with(
                    "pad", x, value, tuple(amounts if n == axis else (0, 0, 0) for n in range(x.ndim))
                )
        elif not before and not after:
            continue
        elif x.shape[axis] == 0:
            raise located(ValueError, f"pad: mode {mode!r} cannot extend the empty axis {axis} of {x.type}.")
        elif mode in ("reflect", "symmetric", "wrap") and x.shape[axis] > 1:
            x = _periodic(x, axis, before, after, mode, option == "odd")
        else:
            ending = flip(_border(flip(x, axis), axis, after, mode, last), axis)
            x = join([_border(x, axis, before, mode, first), x, ending], axis)
    return x
