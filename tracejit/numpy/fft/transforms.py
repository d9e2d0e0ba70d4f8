"""NumPy's Fourier transforms, and the frequency that each element of a spectrum stands for.

Half precision is computed and returned in single precision.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import Axis, require_choice, several_axes, static_int, static_ints
from tracejit.numpy.conversion import chosen_dtype
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.fft.operation import fourier
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import roll
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import ArrayLike, as_float, cast, conform, resized, widened
from tracejit.primitives.elementwise import require_dtype
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located

Sizes = Sequence[int] | None


def _lengths_by_axis(name: str, x: Array, s: Any, axes: Any, from_half: bool) -> dict[int, int]:
    """The length of the signal along each transformed axis, counted from the end."""
    given = None if s is None else static_ints(name, s, "a length")
    if axes is None and given is not None:
        axes = range(-len(given), 0)
    axes = [axis - x.ndim for axis in several_axes(name, axes, x.ndim)]
    if given is not None and len(given) != len(axes):
        raise located(ValueError, f"{name}: expected a length for each of {len(axes)} axes, but got {s}.")
    lengths = {axis: x.shape[axis] for axis in axes}
    if given is not None:
        lengths |= {axis: n for axis, n in zip(axes, given) if n != -1 or not name.endswith(("n", "2"))}
    elif from_half and axes:
        lengths[axes[-1]] = 2 * (lengths[axes[-1]] - 1)
    if min(lengths.values(), default=1) < 1:
        raise located(
            ValueError, f"{name}: expected at least one point on each axis, but got {list(lengths.values())}."
        )
    return lengths


def _transform(name: str, kind: str, a: Any, s: Any, axes: Any, norm: str | None) -> Array:
    require_choice(name, "norm", norm, (None, "backward", "ortho", "forward"))
    x = widened(as_float(name, a))
    if kind != "rfftn":
        x = cast(x, dtypes.WHOLE.get(x.dtype, x.dtype), x.weakness)
    elif x.dtype in dtypes.COMPLEX:
        raise located(TypeError, f"{name}: expected a real array, but got {x.type}. Use fft, or take .real.")
    lengths = _lengths_by_axis(name, x, s, axes, kind == "irfftn")
    if not lengths:
        if kind in ("rfftn", "irfftn"):
            raise located(ValueError, f"{name}: expected at least one axis to transform, but got none.")
        return x
    *_, last = lengths
    for axis, length in lengths.items():
        x = resized(x, axis, length // 2 + 1 if kind == "irfftn" and axis == last else length)
    result = fourier(x, kind=kind, axes=tuple(lengths), length=lengths[last])
    count, is_inverse = math.prod(lengths.values()), name.startswith("i")
    if norm == "ortho":
        return result * count**-0.5
    return result * (1 / count) if is_inverse != (norm == "forward") else result


def _along_one(name: str, kind: str, a: Any, n: int | None, axis: int, norm: str | None) -> Array:
    return _transform(name, kind, a, None if n is None else (n,), (axis,), norm)


def _along_two(name: str, kind: str, a: Any, s: Sizes, axes: Sequence[int], norm: str | None) -> Array:
    if len(static_ints(name, axes, "an axis")) != 2:
        raise located(ValueError, f"{name}: expected two axes, but got {axes}. Use {kind} for any number.")
    return _transform(name, kind, a, s, axes, norm)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform along an axis, which is first truncated or zero-padded to `n`.

    `norm` says which direction divides by `n`: "backward" (the default), "forward", or with "ortho"
    both, by its square root.
    """
    return _along_one("fft", "fftn", a, n, axis, norm)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `fft`."""
    return _along_one("ifft", "ifftn", a, n, axis, norm)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first `n // 2 + 1` frequencies of the `fft` of a real array. The others are their conjugates."""
    return _along_one("rfft", "rfftn", a, n, axis, norm)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `rfft`: a real signal of `n` points. Pass `n` if it is odd."""
    return _along_one("irfft", "irfftn", a, n, axis, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum, of `n` points, of a signal with Hermitian symmetry whose first half is `a`."""
    return _along_one("hfft", "irfftn", as_float("hfft", a).conj(), n, axis, norm)


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `hfft`."""
    return _along_one("ihfft", "rfftn", a, n, axis, norm).conj()


def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """`fft` along several axes, with the lengths `s`. By default they are all, or the last `len(s)`."""
    return _transform("fftn", "fftn", a, s, axes, norm)


def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse of `fftn`."""
    return _transform("ifftn", "ifftn", a, s, axes, norm)


def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _transform("rfftn", "rfftn", a, s, axes, norm)


def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse of `rfftn`. `s` is the shape of the result along `axes`."""
    return _transform("irfftn", "irfftn", a, s, axes, norm)


def fft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`fftn` along two axes."""
    return _along_two("fft2", "fftn", a, s, axes, norm)


def ifft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`ifftn` along two axes."""
    return _along_two("ifft2", "ifftn", a, s, axes, norm)


def rfft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`rfftn` along two axes."""
    return _along_two("rfft2", "rfftn", a, s, axes, norm)


def irfft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`irfftn` along two axes."""
    return _along_two("irfft2", "irfftn", a, s, axes, norm)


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
