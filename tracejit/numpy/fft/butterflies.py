"""Arranging a transform for the CPU's kernel, which needs several lines, each short enough for a cache.

Arrays have three axes, and the middle one is transformed.
"""

from __future__ import annotations

import math

from tracejit.numpy.fft.mixed_radix import twiddles
from tracejit.numpy.operands import permuted
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.fused.fourier import SIGNS, fourier_lines, radices
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array

_FEWEST_LINES = 4
_MOST_POINTS = 4096
_FEWEST_DIVIDED = 64
"""A shorter line would not fill vectors with its pieces."""


def takes(points: int, lines: int) -> bool:
    """Whether the kernel can take these complex lines as they are."""
    return (
        bool(radices(points))
        and points <= _MOST_POINTS
        and (lines >= _FEWEST_LINES or points < _FEWEST_DIVIDED)
    )


def whole_lines(x: Array, kind: str, length: int) -> Array:
    before, size, after = x.shape
    if 1 < after < min(before, 2 * _FEWEST_LINES):  # the lines that lie side by side are too few
        turned = whole_lines(reshaped(permuted(x, (0, 2, 1)), (before * after, size, 1)), kind, length)
        return permuted(reshaped(turned, (before, after, turned.shape[1])), (0, 2, 1))
    parts = fourier_lines(*([x] if kind == "rfftn" else [x.real, x.imag]), kind=kind, length=length)
    return parts[0] if kind == "irfftn" else make_complex(*parts)


def transform(z: Array, sign: int) -> Array:
    """Complex lines of any smooth length. A long or lone one is a matrix, transformed along each axis."""
    before, length, after = z.shape
    kind = "fftn" if sign == SIGNS["fftn"] else "ifftn"
    if length == 1 or takes(length, before * after):
        return z if length == 1 else whole_lines(z, kind, length)
    rows = max(n for n in range(2, min(math.isqrt(length), _MOST_POINTS) + 1) if length % n == 0)
    columns = length // rows
    z = reshaped(
        whole_lines(reshaped(z, (before, rows, columns * after)), kind, rows), (before, rows, columns, after)
    )
    z = permuted(z, (0, 2, 1, 3)) * twiddles(columns, rows, length, sign, z.dtype)[:, :, None]
    return reshaped(transform(reshaped(z, (before, columns, rows * after)), sign), (before, length, after))
