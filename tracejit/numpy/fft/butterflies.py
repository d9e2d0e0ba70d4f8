"""Arranging a transform for the CPU's FFT kernel.

The kernel puts one 1-D signal in each SIMD lane, so it needs several, each short enough for the cache. Arrays
here have three axes, and the middle one is transformed.
"""

from __future__ import annotations

import math

from tracejit.numpy.fft.mixed_radix import twiddles
from tracejit.numpy.operands import permuted
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.fused.fourier import SIGNS, fourier_lines, radices
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array

_FEWEST_SIGNALS = 4
"""With fewer signals, too many SIMD lanes would be idle."""
_MOST_POINTS = 4096
"""A SIMD vector of longer signals would not stay in the cache."""
_FEWEST_DIVIDED = 64
"""A shorter signal is not worth dividing, since its pieces would not fill SIMD vectors."""


def kernel_accepts(points: int, signals: int) -> bool:
    """Whether the kernel can take this many complex signals without dividing them."""
    return (
        bool(radices(points))
        and points <= _MOST_POINTS
        and (signals >= _FEWEST_SIGNALS or points < _FEWEST_DIVIDED)
    )


def call_kernel(x: Array, kind: str, length: int) -> Array:
    """Transform signals that the kernel accepts."""
    before, size, after = x.shape
    if 1 < after < min(before, 2 * _FEWEST_SIGNALS):  # too few signals are adjacent in memory
        transposed = call_kernel(reshaped(permuted(x, (0, 2, 1)), (before * after, size, 1)), kind, length)
        return permuted(reshaped(transposed, (before, after, transposed.shape[1])), (0, 2, 1))
    parts = fourier_lines(*([x] if kind == "rfftn" else [x.real, x.imag]), kind=kind, length=length)
    return parts[0] if kind == "irfftn" else make_complex(*parts)


def transform(z: Array, sign: int) -> Array:
    """Transform complex signals of any length whose prime factors the kernel has.

    A signal that is too long, or one of too few, is viewed as a matrix, which is transformed along each axis
    (the four-step algorithm).
    """
    before, length, after = z.shape
    kind = "fftn" if sign == SIGNS["fftn"] else "ifftn"
    if length == 1 or kernel_accepts(length, before * after):
        return z if length == 1 else call_kernel(z, kind, length)
    rows = max(n for n in range(2, min(math.isqrt(length), _MOST_POINTS) + 1) if length % n == 0)
    columns = length // rows
    z = reshaped(
        call_kernel(reshaped(z, (before, rows, columns * after)), kind, rows), (before, rows, columns, after)
    )
    z = permuted(z, (0, 2, 1, 3)) * twiddles(columns, rows, length, sign, z.dtype)[:, :, None]
    return reshaped(transform(reshaped(z, (before, columns, rows * after)), sign), (before, length, after))
