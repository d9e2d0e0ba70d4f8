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


def _rows_of(length: int, is_real: bool) -> int:
    """The rows of the squarest matrix whose sides the kernel accepts, or 0. Two real rows count as one."""
    pair = 2 if is_real else 1
    points = length // pair
    if length % pair or not radices(points):
        return 0
    columns = max(n for n in range(1, math.isqrt(points) + 1) if points % n == 0)
    return length // columns if columns > 1 and points // columns <= _MOST_POINTS else 0


def _in_four_steps(x: Array, kind: str, length: int, rows: int) -> Array:
    """Transform contiguous signals as matrices, in one kernel for the columns and one for the rows."""
    before, columns = x.shape[0], length // rows

    def along_rows(z: Array) -> Array:
        return make_complex(*fourier_lines(z.real, z.imag, kind=kind, length=length, rows=rows))

    if kind == "irfftn":
        return reshaped(call_kernel(along_rows(x), kind, rows), (before, length, 1))
    return along_rows(call_kernel(reshaped(x, (before, rows, columns)), kind, rows))


def takes_real(length: int, signals: int, is_contiguous: bool) -> bool:
    """Whether `transform_real` can take these signals, which otherwise must be made complex."""
    is_divisible = is_contiguous and length >= 2 * _FEWEST_DIVIDED and _rows_of(length, True) > 0
    return length % 2 == 0 and (kernel_accepts(length // 2, signals) or is_divisible)


def transform_real(x: Array, kind: str, length: int) -> Array:
    """Between real signals and half of their spectra, for half the work of complex ones."""
    if kernel_accepts(length // 2, x.shape[0] * x.shape[2]):
        return call_kernel(x, kind, length)
    return _in_four_steps(x, kind, length, _rows_of(length, True))


def transform(z: Array, sign: int) -> Array:
    """Transform complex signals of any length whose prime factors the kernel has.

    A signal that is too long, or one of too few, is viewed as a matrix, which is transformed along each axis
    (the four-step algorithm). If it is not contiguous, or is too long for two kernels, the multiplication by
    twiddle factors and the transpose are a pass of their own.
    """
    before, length, after = z.shape
    kind = "fftn" if sign == SIGNS["fftn"] else "ifftn"
    if length == 1 or kernel_accepts(length, before * after):
        return z if length == 1 else call_kernel(z, kind, length)
    if after == 1 and (rows := _rows_of(length, False)):
        return _in_four_steps(z, kind, length, rows)
    rows = max(n for n in range(2, min(math.isqrt(length), _MOST_POINTS) + 1) if length % n == 0)
    columns = length // rows
    z = reshaped(
        call_kernel(reshaped(z, (before, rows, columns * after)), kind, rows), (before, rows, columns, after)
    )
    z = permuted(z, (0, 2, 1, 3)) * twiddles(columns, rows, length, sign, z.dtype)[:, :, None]
    return reshaped(transform(reshaped(z, (before, columns, rows * after)), sign), (before, length, after))
