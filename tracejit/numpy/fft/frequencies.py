"""The frequency that each element of a spectrum stands for, and putting them in order."""

from __future__ import annotations

from typing import Any

from tracejit.numpy.arguments import Axis, several_axes, static_int
from tracejit.numpy.conversion import chosen_dtype
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import roll
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import ArrayLike, cast, conform
from tracejit.primitives.elementwise import require_dtype
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _frequencies(name: str, n: Any, d: Any, dtype: Any, half: bool) -> Array:
    count, spacing = static_int(name, n, "n"), conform(name, d, (dtypes.FLOAT64, False))
    if count < 1 or spacing.ndim:
        raise located(
            ValueError, f"{name}: expected a positive n and a scalar d, but got {count} and {spacing.type}."
        )
    cycles = positions(count // 2 + 1 if half else count)
    cycles = cycles if half else where(2 * cycles < count, cycles, cycles - count)
    result = cast(cycles / (count * spacing), chosen_dtype(name, dtype))
    require_dtype(name, result.type, dtypes.INEXACT)
    return result


def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """The frequencies in the `fft` of `n` samples that are `d` apart: 0, the positive, then the negative."""
    return on_device(_frequencies("fftfreq", n, d, dtype, half=False), device)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """The frequencies in the `rfft` of `n` samples that are `d` apart."""
    return on_device(_frequencies("rfftfreq", n, d, dtype, half=True), device)


def _shifted(name: str, a: Any, axes: Axis, direction: int) -> Array:
    x = to_array(a, name)
    for axis in several_axes(name, axes, x.ndim):
        x = roll(x, direction * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: ArrayLike, axes: Axis = None) -> Array:
    """Roll a spectrum so that frequency 0 is in the middle of these axes, by default all."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: Axis = None) -> Array:
    """The inverse of `fftshift`, from which it differs for odd lengths."""
    return _shifted("ifftshift", x, axes, -1)
