"""Fourier transforms as calls of cuFFT."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.complex_numbers import from_parts
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import permuted, resized
from tracejit.primitives import views
from tracejit.primitives.fused.fourier import SIGNS
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.types import ArrayType

_LEAST_POINTS, _LEAST_SIZE = 32, 4096
"""Of one transform, and of all together. Below either, equations that fuse and stay in a graph are better."""
_MOST_AXES = 3
"""cuFFT's limit."""


def _along(x: Array, kind: str, axes: views.Axes, length: int) -> Array:
    """One call, with its axes moved to the end."""
    from tracejit.gpu_nvptx.libraries.calls import call

    order = [
        *(axis for axis in range(x.ndim) if axis - x.ndim not in axes),
        *(x.ndim + axis for axis in axes),
    ]
    x, rank = permuted(x, order), len(axes)
    dtype = {"rfftn": dtypes.WHOLE, "irfftn": dtypes.PART}.get(kind, {}).get(x.dtype, x.dtype)
    result = ArrayType((*x.shape[:-1], length // 2 + 1 if kind == "rfftn" else length), dtype)
    given, made = ((y.shape[-rank:], y.dtype.name) for y in (x.type, result))
    count, lengths = math.prod(x.shape[:-rank]), (*x.shape[-rank:-1], length)
    (y,) = call("fft", [x], [result], count=count, lengths=lengths, given=given, made=made, sign=SIGNS[kind])
    return permuted(y, [order.index(axis) for axis in range(x.ndim)])


def _complex(x: Array, kind: str, axes: views.Axes) -> Array:
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] > 1))
    for start in range(0, len(axes), _MOST_AXES):
        group = axes[start : start + _MOST_AXES]
        x = _along(x, kind, group, x.shape[group[-1]])
    return x


def by_cufft(x: Array, kind: str, axes: views.Axes, length: int) -> Array | None:
    """None for a transform that is better left as equations."""
    if is_dynamic(*x.shape, length) or not x.size or length < 2 or len(set(axes)) < len(axes):
        return None
    others = tuple(axis for axis in axes[:-1] if x.shape[axis] > 1)
    if math.prod(x.shape[axis] for axis in others) * length < _LEAST_POINTS:
        return None
    if x.size // x.shape[axes[-1]] * length < _LEAST_SIZE:
        return None
    if kind == "rfftn":
        first = _along(x, kind, (*others[1 - _MOST_AXES :], axes[-1]), length)
        return _complex(first, "fftn", others[: 1 - _MOST_AXES])
    if kind != "irfftn":
        return _complex(x, kind, axes)
    # NumPy ignores imaginary parts that a real signal's spectrum cannot have. In cuFFT they are undefined.
    x = _complex(resized(x, axes[-1], length // 2 + 1), "ifftn", others)
    frequency = views.iota(shape=x.shape, axis=x.ndim + axes[-1])
    x = from_parts(x.real, where((frequency == 0) | (2 * frequency == length), 0, x.imag))
    return _along(x, kind, axes[-1:], length)
