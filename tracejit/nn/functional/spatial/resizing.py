"""`interpolate`: one axis at a time, by tables of positions and weights that are made while tracing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.nn.functional.spatial import pooling
from tracejit.numpy.arguments import is_sequence, require_choice, static_ints
from tracejit.numpy.elementwise.arithmetic import clip, floor
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, cast, cast_like, conform, sliced, widened
from tracejit.numpy.reducing.reductions import reduce
from tracejit.primitives.views import other_axes, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

_COPYING = ("nearest", "nearest-exact")
_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}
"""The number of spatial axes for each mode that blends neighbours."""
BICUBIC_SLOPE, _ANTIALIASED_SLOPE = -0.75, -0.5
"""The parameter of Keys' kernel that PyTorch uses without antialiasing, and with it."""


def cubic_weights(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' cubic kernel with the slope `a` at 1: its piece for distances to 1, and that from 1 to 2."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1, a * (distance - 1) * (distance - 2) ** 2


def _filter(mode: str, antialias: bool) -> tuple[int, Callable[[np.ndarray], np.ndarray]]:
    """A radius, and the weight at each distance within it."""
    if mode == "lanczos":
        return 3, lambda distance: np.sinc(distance) * np.sinc(distance / 3)
    if mode == "bicubic":
        return 2, lambda distance: np.where(
            distance < 1, *cubic_weights(distance, _ANTIALIASED_SLOPE if antialias else BICUBIC_SLOPE)
        )
    return 1, lambda distance: 1 - distance


def _nearest(x: Array, axis: int, count: int, step: float, exact: bool) -> Array:
    # The roundings are PyTorch's, because they decide which element is copied.
    real = np.float64 if x.dtype == dtypes.FLOAT64 else np.float32
    sources = ((np.arange(count) + 0.5 * exact) * float(real(step))).astype(np.float32)
    length = x.shape[axis]
    places = np.minimum(sources.astype(np.int64), length - 1)
    if count % length == 0 and np.array_equal(places, np.arange(count) // (count // length)):
        shape = (*x.shape[: axis + 1], count // length, *x.shape[axis + 1 :])
        repeated = broadcast_in_dim(x, shape, other_axes(x.ndim + 1, [axis + 1]))
        return reshaped(repeated, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if length % count == 0 and np.array_equal(np.diff(places), [length // count] * (count - 1)):
        return sliced(x, axis, int(places[0]), int(places[-1]) + 1, length // count)
    return x.take(places, axis, mode="clip")


def _taps(
    mode: str, length: int, count: int, step: float, align_corners: bool, antialias: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` results, the positions that it blends and their weights."""
    radius, weight = _filter(mode, antialias)
    if align_corners:
        step = (length - 1) / (count - 1) if count > 1 else 0
    numbers = np.arange(count)[:, None]
    centres = numbers * step if align_corners and not antialias else (numbers + 0.5) * step - 0.5
    if not antialias:
        places = np.floor(centres).astype(np.int64) + np.arange(1 - radius, 1 + radius)
        return places.clip(0, length - 1), weight(abs(places - centres))
    # The filter widens to cover all the inputs of one output, and taps outside the input are dropped.
    stretch = max(step, 1)
    starts = np.maximum(np.floor(centres - radius * stretch).astype(np.int64) + 1, 0)
    stops = np.minimum(np.floor(centres + radius * stretch).astype(np.int64) + 1, length)
    places = starts + np.arange((stops - starts).max())
    weights = np.where(places < stops, weight(abs(places - centres) / stretch), 0)
    return places.clip(0, length - 1), weights / weights.sum(1, keepdims=True)


def _blend(x: Array, axis: int, places: np.ndarray, weights: np.ndarray) -> Array:
    values = x.take(places, axis, mode="clip")
    factors = broadcast_in_dim(
        conform("interpolate", weights, (x.dtype, x.weakness)), values.shape, (axis, axis + 1)
    )
    if not weights.all():  # an infinity that has no weight must not show as NaN
        values = where(factors == 0, 0, values)
    return reduce("interpolate", "add", values * factors, (axis + 1,))


def _sizes_and_steps(
    name: str, lengths: Shape, size: Any, scale_factor: Any, recompute: bool | None
) -> tuple[Shape, list[float]]:
    """The size of the result, and for each axis the distance in the input between its elements."""
    if (size is None) == (scale_factor is None):
        raise located(ValueError, f"{name}: expected exactly one of size and scale_factor.")
    if recompute and size is not None:
        raise located(ValueError, f"{name}: recompute_scale_factor needs a scale_factor, but got a size.")
    role, given = ("scale_factor", scale_factor) if size is None else ("size", size)
    values = list(given) if is_sequence(given) else [given] * len(lengths)
    if len(values) != len(lengths):
        raise located(
            ValueError,
            f"{name}: expected {role} for {len(lengths)} spatial axes {lengths}, but got {given}.",
        )
    if size is None:
        values = [float(factor) for factor in values]
        counts = tuple(
            math.floor(n * factor) if math.isfinite(factor) else 0 for n, factor in zip(lengths, values)
        )
    else:
        counts = static_ints(name, values, "a size")
    if min(*counts, *lengths) < 1:
        raise located(ValueError, f"{name}: expected sizes above 0, but got from {lengths} to {counts}.")
    if size is None and not recompute:
        return counts, [1 / factor for factor in values]
    return counts, [length / count for length, count in zip(lengths, counts)]


def _require_options(name: str, x: Array, mode: str, align_corners: bool | None, antialias: bool) -> None:
    require_choice(name, "mode", mode, (*_COPYING, "area", *_RANKS))
    if x.ndim not in (3, 4, 5):
        problem = f"expected an input of shape (N, C, ...) with 1 to 3 spatial axes, but got {x.shape}"
    elif _RANKS.get(mode, x.ndim - 2) != x.ndim - 2:
        problem = f"mode {mode!r} needs an input with {_RANKS[mode] + 2} axes, but got the shape {x.shape}"
    elif align_corners is not None and mode not in _RANKS:
        problem = f"mode {mode!r} takes no align_corners, but got {align_corners}"
    elif antialias and _RANKS.get(mode) != 2:
        problem = f"antialias needs the mode 'bilinear', 'bicubic' or 'lanczos', but got {mode!r}"
    elif mode == "lanczos" and (align_corners or not antialias):
        problem = "mode 'lanczos' needs antialias=True, and cannot align corners"
    else:
        return
    raise located(ValueError, f"{name}: {problem}.")


def _rounded_if_integer(x: Array, dtype: np.dtype) -> Array:
    """Interpolated values, rounded and clipped if `dtype` is an integer's."""
    return clip(floor(x + 0.5), *map(float, dtypes.extremes(dtype))) if dtype in dtypes.BITWISE else x


def interpolate(
    input: ArrayLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize the spatial axes of [N, C, *spatial] to `size`, or by `scale_factor`.

    "nearest" and "nearest-exact" copy elements, and "area" is adaptive average pooling. "linear",
    "bilinear", "trilinear", "bicubic" and "lanczos" blend neighbours; `antialias` widens their filter
    when shrinking. `align_corners` maps the first and last elements, not their outer edges, to each other.
    """
    return _resized(
        "interpolate", input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )


def _resized(
    name: str,
    input: Any,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    x = to_array(input, name)
    _require_options(name, x, mode, align_corners, antialias)
    counts, steps = _sizes_and_steps(name, x.shape[2:], size, scale_factor, recompute_scale_factor)
    axes = list(zip(range(2, x.ndim), counts, steps))
    if mode in _COPYING:
        for axis, count, step in axes:
            x = _nearest(x, axis, count, step, mode == "nearest-exact")
        return x
    if x.dtype in dtypes.BITWISE:
        y = cast(x, dtypes.FLOAT32 if x.dtype.itemsize < 4 else dtypes.FLOAT64)
    else:
        y = widened(x)
    if mode == "area":
        pools = pooling.adaptive_avg_pool1d, pooling.adaptive_avg_pool2d, pooling.adaptive_avg_pool3d
        return cast_like(_rounded_if_integer(pools[x.ndim - 3](y, counts), x.dtype), x)
    for axis, count, step in reversed(axes):
        if count != x.shape[axis] or (mode == "bicubic" and not antialias and step != 1):
            taps = _taps(mode, x.shape[axis], count, step, bool(align_corners), antialias)
            y = _rounded_if_integer(_blend(y, axis, *taps), x.dtype)
    return cast_like(y, x)


def upsample(
    input: ArrayLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Array:
    """An older name of `interpolate`."""
    return _resized("upsample", input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: ArrayLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
) -> Array:
    """`interpolate` in the mode "nearest"."""
    return _resized("upsample_nearest", input, size, scale_factor, "nearest", None)


def upsample_bilinear(
    input: ArrayLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
) -> Array:
    """`interpolate` in the mode "bilinear", with `align_corners=True`."""
    return _resized("upsample_bilinear", input, size, scale_factor, "bilinear", True)
