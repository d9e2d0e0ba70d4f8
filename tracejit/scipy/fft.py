"""Discrete cosine transforms, of SciPy's types 1 to 4, each by one Fourier transform."""

from __future__ import annotations

import math

import numpy as np

from tracejit.numpy import fft
from tracejit.numpy.arguments import Axis, require_choice, several_axes, static_ints
from tracejit.numpy.elementwise.complex_numbers import from_parts
from tracejit.numpy.linalg.stacks import as_result, float_operands, is_complex
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import ArrayLike, resized
from tracejit.primitives import views
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish
from tracejit.trace.errors import located

__all__ = ["dct", "dctn", "idct", "idctn"]

_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}


def _times(x: Array, factors: np.ndarray) -> Array:
    """`x` times constants that are rounded to its precision."""
    return x * factors.astype(np.result_type(x.dtype, np.complex64) if is_complex(factors) else x.dtype)


def _phases(positions: np.ndarray, size: int) -> np.ndarray:
    return np.exp(-0.5j * np.pi * positions / size)


def _unnormalized(x: Array, type: int) -> Array:
    """The transform of real signals along the last axis. Types 2 and 3 are Makhoul's (1980)."""
    size = x.shape[-1]
    index, half = np.arange(size), size // 2 + 1
    if type == 1:
        return fft.rfft(concatenate([x, x[..., -2:0:-1]], -1)).real
    if type == 4:
        spectrum = fft.fft(_times(x, _phases(index, size)), 2 * size)[..., :size]
        return _times(spectrum, 2 * _phases(index + 0.5, size)).real
    order = np.concatenate([index[::2], index[1::2][::-1]])
    if type == 2:
        spectrum = _times(fft.rfft(x.take(order, -1, mode="clip")), 2 * _phases(index[:half], size))
        return concatenate([spectrum.real, -spectrum.imag[..., size - half : 0 : -1]], -1)
    mirrored = resized(x, -1, size + 1)[..., ::-1]
    spectrum = _times(from_parts(x[..., :half], -mirrored[..., :half]), _phases(-index[:half], size))
    return fft.irfft(spectrum, size, norm="forward").take(np.argsort(order), -1, mode="clip")


def _along_last_axis(x: Array, type: int, norm: str, inverse: bool) -> Array:
    if is_complex(x):
        return from_parts(*(_along_last_axis(part, type, norm, inverse) for part in (x.real, x.imag)))
    size = x.shape[-1]
    period = 2 * (size - 1 if type == 1 else size)
    if norm != "ortho":
        y = _unnormalized(x, type)
        return y * (1 / period) if inverse == (norm == "backward") else y
    # An end that its mirror image does not repeat counts half as much, which makes the matrix orthogonal.
    ends = np.ones(size)
    ends[[0, -1] if type == 1 else [0]] = math.sqrt(2)
    y = _unnormalized(_times(x, ends) if type in (1, 3) else x, type)
    return _times(y, period**-0.5 / ends) if type in (1, 2) else y * period**-0.5


def _transform(
    name: str, given: ArrayLike, type: int, sizes: Axis, axes: Axis, norm: str | None, inverse: bool
) -> Array:
    require_choice(name, "type", type, tuple(_INVERSE_TYPES))
    require_choice(name, "norm", norm, (None, "backward", "ortho", "forward"))
    (x,), kind = float_operands(name, given)
    sizes = None if sizes is None else static_ints(name, sizes, "a length")
    axes = several_axes(name, range(-len(sizes), 0) if axes is None and sizes is not None else axes, x.ndim)
    sizes = [x.shape[axis] for axis in axes] if sizes is None else sizes
    least = 2 if type == 1 else 1
    if len(sizes) != len(axes) or min(sizes, default=least) < least:
        raise located(
            ValueError,
            f"{name}: expected a length of at least {least} for each of the axes {axes}, but got {sizes}.",
        )
    for axis, size in zip(axes, sizes):
        signals = resized(views.move_axis(x, axis, x.ndim - 1), -1, size)
        y = _along_last_axis(signals, _INVERSE_TYPES[type] if inverse else type, norm or "backward", inverse)
        x = views.move_axis(y, x.ndim - 1, axis)
    return as_result(x, kind)


def dct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The cosine transform along an axis, which is first cut or padded with zeros to the length `n`.

    `norm` says which direction divides by the period: "backward" (the default) or "forward". With "ortho"
    the transform is orthogonal.
    """
    return _transform("dct", x, type, n, axis, norm, inverse=False)


def idct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `dct` with the same `type` and `norm`."""
    return _transform("idct", x, type, n, axis, norm, inverse=True)


def dctn(x: ArrayLike, type: int = 2, s: Axis = None, axes: Axis = None, norm: str | None = None) -> Array:
    """`dct` along several axes, with the lengths `s`. They default to the last `len(s)` axes, or to all."""
    return _transform("dctn", x, type, s, axes, norm, inverse=False)


def idctn(x: ArrayLike, type: int = 2, s: Axis = None, axes: Axis = None, norm: str | None = None) -> Array:
    """The inverse of `dctn` with the same `type` and `norm`."""
    return _transform("idctn", x, type, s, axes, norm, inverse=True)


publish(globals())
