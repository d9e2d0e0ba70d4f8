"""Resampling arrays, one axis at a time. Element `i` covers the interval from `i` to `i + 1`."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_choice, several_axes, static_shape
from tracejit.numpy.elementwise.arithmetic import floor, maximum, minimum
from tracejit.numpy.elementwise.elementary import sinc
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.linalg.stacks import iota
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    as_real,
    broadcast_in_dim,
    cast,
    cast_like,
    real_dtype,
    widened,
)
from tracejit.numpy.products.matrix_products import Precision, precision_options, tensordot
from tracejit.primitives import views
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import publish
from tracejit.trace.dtypes import FLOAT64, INT64
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


class ResizeMethod(enum.Enum):
    """A resampling filter.

    `CUBIC` is Keys' kernel with the slope -0.5. Without antialiasing, `CUBIC_PYTORCH` has the slope -0.75
    and repeats the edges. `AREA` averages what each new element covers.
    """

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        """The method with a name such as "nearest", "bilinear", "bicubic", "lanczos3" or "area"."""
        return _method("from_string", s)


_NAMES = {
    **{method.name.lower().replace("_", "-"): method for method in ResizeMethod},
    **dict.fromkeys(("bilinear", "trilinear", "triangle"), ResizeMethod.LINEAR),
    **dict.fromkeys(("bicubic", "tricubic"), ResizeMethod.CUBIC),
    "bicubic-pytorch": ResizeMethod.CUBIC_PYTORCH,
}
_RADII = {
    ResizeMethod.LINEAR: 1,
    ResizeMethod.LANCZOS3: 3,
    ResizeMethod.LANCZOS5: 5,
    ResizeMethod.CUBIC: 2,
    ResizeMethod.CUBIC_PYTORCH: 2,
}


def _method(name: str, method: Any) -> ResizeMethod:
    if isinstance(method, ResizeMethod):
        return method
    require_choice(name, "method", method, list(_NAMES))
    return _NAMES[method]


def _repeats_edges(method: ResizeMethod, antialias: bool) -> bool:
    return method is ResizeMethod.CUBIC_PYTORCH and not antialias


def _weights(method: ResizeMethod, antialias: bool, offsets: Array, step: Any) -> Array:
    """The weights, up to a factor, of inputs at these offsets from a sample. Samples are `step` apart."""
    if method is ResizeMethod.AREA:
        half = abs(step) / 2
        return maximum(minimum(offsets + 0.5, half) - maximum(offsets - 0.5, -half), 0)
    x, radius = abs(offsets) / (maximum(step, 1) if antialias else 1), _RADII[method]
    if method is ResizeMethod.LINEAR:
        return maximum(1 - x, 0)
    if radius == 2:
        slope = -0.75 if _repeats_edges(method, antialias) else -0.5
        weights = where(x < 1, ((slope + 2) * x - (slope + 3)) * x * x + 1, slope * (x - 1) * (x - 2) ** 2)
    else:
        weights = sinc(x) * sinc(x / radius)
    return where(x < radius, weights, 0)


def _normalized(weights: Array, x: Array) -> Array:
    """Rows that sum to 1, or are zero, in the precision of `x`."""
    totals = weights.sum(-1, keepdims=True)
    return cast(where(totals != 0, weights / totals, 0), real_dtype(x.dtype), x.weakness)


def _sample_centres(count: int) -> Array:
    return cast(iota((count, 1), 0), FLOAT64) + 0.5


def _nearest_places(length: int, count: int) -> np.ndarray:
    """A sample on the border of two inputs may take either. It takes JAX's, which rounding decides."""
    places, remainders = np.divmod((2 * np.arange(count) + 1) * length, 2 * count)
    rounded = (np.arange(count, dtype=np.float32) + 0.5) * (length * (1 / np.float32(count)))
    return places - ((remainders == 0) & (rounded < places))


def _resized_axis(x: Array, axis: int, count: int, method: ResizeMethod, antialias: bool) -> Array:
    """Each result blends only the inputs that the filter reaches."""
    length = x.shape[axis]
    step = length / count
    if method is ResizeMethod.NEAREST:
        return x.take(_nearest_places(length, count), axis, mode="clip")
    is_area = method is ResizeMethod.AREA
    reach = (step + 1) / 2 if is_area else _RADII[method] * (max(step, 1) if antialias else 1)
    centres = _sample_centres(count) * step - 0.5
    places = floor(centres - reach) + 1 + iota((1, math.ceil(2 * reach)), 1)
    weights = _weights(method, antialias, places - centres, step)
    if not _repeats_edges(method, antialias):
        weights = where((places >= 0) & (places < length), weights, 0)
    values = x.take(cast(places.clip(0, length - 1), INT64), axis, mode="clip")
    factors = broadcast_in_dim(_normalized(weights, x), values.shape, (axis, axis + 1))
    return (where(factors == 0, 0, values) * factors).sum(axis + 1)  # an unused infinity must not give NaN


def _target_shape(name: str, x: Array, shape: Any) -> Shape:
    sizes = static_shape(name, shape)
    if len(sizes) != x.ndim:
        raise located(ValueError, f"{name}: expected a size for each axis of {x.type}, but got {sizes}.")
    return sizes


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> Array:
    """Resample to `shape`, which has a size for every axis. The outer edges of the two grids coincide.

    `antialias` widens the filter when shrinking. Except with "nearest", integers become floats. The sums
    have full precision, whatever `precision` is.
    """
    x, method = to_array(image, "resize"), _method("resize", method)
    shape = _target_shape("resize", x, shape)
    x = x if method is ResizeMethod.NEAREST else as_float("resize", x)
    precision_options("resize", precision, x)
    if 0 in shape:
        return cast_like(views.iota(shape=shape, axis=0), x)
    if not x.size:
        raise located(ValueError, f"resize: cannot fill the shape {shape} from the empty {x.type}.")
    y = x if method is ResizeMethod.NEAREST else widened(x)
    changed = [axis for axis in range(x.ndim) if shape[axis] != x.shape[axis]]
    for axis in sorted(changed, key=lambda axis: shape[axis] / x.shape[axis]):
        y = _resized_axis(y, axis, shape[axis], method, bool(antialias))
    return cast_like(y, x)


def _resampling_matrix(
    length: int, count: int, scale: Array, shift: Array, method: ResizeMethod, antialias: bool
) -> Array:
    """The weight of each input in each result, up to a factor for each row."""
    margin = _RADII[method] if _repeats_edges(method, antialias) else 0
    centres = (_sample_centres(count) - shift) / scale - 0.5
    weights = _weights(method, antialias, iota((1, length + 2 * margin), 1) - margin - centres, 1 / scale)
    if margin:
        sources = (iota((length + 2 * margin, 1), 0) - margin).clip(0, length - 1)
        return weights @ cast(sources == iota((1, length), 1), FLOAT64)
    return where((centres >= -0.5) & (centres <= length - 0.5), weights, 0)


def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> Array:
    """Resample so that position `p` along each of `spatial_dims` moves to `p * scale + translation`.

    A result whose centre comes from outside the image is 0. A method that repeats the edges fills four more
    elements first. `scale` and `translation` have an element for each of those axes, and have derivatives.
    The methods are those of `resize`, but for "nearest".
    """
    name = "scale_and_translate"
    x, method = as_float(name, image), _method(name, method)
    shape, axes = _target_shape(name, x, shape), several_axes(name, spatial_dims, x.ndim)
    scales, shifts = (cast(as_real(name, to_array(v, name)), FLOAT64) for v in (scale, translation))
    if method is ResizeMethod.NEAREST:
        raise located(
            ValueError, f"{name}: expected a method that blends, such as 'linear', but got 'nearest'."
        )
    if scales.shape != (len(axes),) or shifts.shape != scales.shape:
        raise located(
            ValueError,
            f"{name}: expected a scale and a translation of shape ({len(axes)},), "
            f"but got {scales.shape} and {shifts.shape}.",
        )
    y = widened(x)
    for number, axis in enumerate(axes):
        weights = _resampling_matrix(
            x.shape[axis], shape[axis], scales[number], shifts[number], method, bool(antialias)
        )
        y = tensordot(_normalized(weights, y), y, ((1,), (axis,)), precision=precision)
        y = views.move_axis(y, 0, axis)
    return cast_like(y, x)


publish(globals())
