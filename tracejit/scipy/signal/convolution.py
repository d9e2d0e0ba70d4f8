"""Convolution and correlation of arrays with any number of axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.numpy import fft
from tracejit.numpy.arguments import Axis, require_choice, several_axes
from tracejit.numpy.elementwise.arithmetic import rint
from tracejit.numpy.manipulation.shapes import flip
from tracejit.numpy.operands import ArrayLike, as_float, cast, cast_like, promoted, sliced
from tracejit.numpy.padding import pad
from tracejit.numpy.products.precision import precision_options
from tracejit.primitives.fused.convolution import convolution
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _signals(name: str, in1: ArrayLike, in2: ArrayLike, rank: int | None = None) -> list[Array]:
    x, y = promoted(name, in1, in2, borrow=True)
    if x.ndim != y.ndim or rank not in (None, x.ndim) or not x.size or not y.size:
        axes = "the same number of axes" if rank is None else f"{rank} axes"
        raise located(
            ValueError, f"{name}: expected arrays with {axes}, not empty, but got {x.type} and {y.type}."
        )
    return [x, y]


def _kept(name: str, mode: str, first: Sequence[int], second: Sequence[int]) -> list[range]:
    """Along each axis, the part of the full convolution that `mode` keeps."""
    require_choice(name, "mode", mode, ("full", "same", "valid"))
    sizes = list(zip(first, second))
    if mode == "full":
        return [range(n + k - 1) for n, k in sizes]
    if mode == "same":
        return [range((k - 1) // 2, (k - 1) // 2 + n) for n, k in sizes]
    if any(n < k for n, k in sizes) and any(n > k for n, k in sizes):
        raise located(
            ValueError,
            f"{name}: in mode 'valid' one array must be at least as large as the other along every axis, "
            f"but got the sizes {tuple(first)} and {tuple(second)}.",
        )
    return [range(min(n, k) - 1, max(n, k)) for n, k in sizes]


def _direct(name: str, x: Array, y: Array, kept: Sequence[range], precision: Any) -> Array:
    x, y = (x, y) if x.size >= y.size else (y, x)
    ones = (1,) * x.ndim
    result = convolution(
        reshaped(x, (1, 1, 1, *x.shape)),
        reshaped(flip(y), (1, 1, 1, *y.shape)),
        strides=ones,
        padding=tuple((k - 1 - part.start, part.stop - n) for n, k, part in zip(x.shape, y.shape, kept)),
        input_dilation=ones,
        kernel_dilation=ones,
        **precision_options(name, precision, x),
    )
    return reshaped(result, result.shape[3:])


def _fast_fft_length(least: int) -> int:
    """The first length from `least` that has no prime factor above 5."""
    powers = range(least.bit_length())
    odd_parts = [3**threes * 5**fives for threes in powers for fives in powers]
    return min(odd << ((least - 1) // odd).bit_length() for odd in odd_parts)


def _by_fft(name: str, x: Array, y: Array, mode: str, axes: Sequence[int]) -> Array:
    if any(
        n != k and 1 not in (n, k) for axis, (n, k) in enumerate(zip(x.shape, y.shape)) if axis not in axes
    ):
        raise located(
            ValueError,
            f"{name}: expected sizes that broadcast outside the axes {axes}, but got {x.type} and {y.type}.",
        )
    axes = [axis for axis in axes if 1 not in (x.shape[axis], y.shape[axis])]  # the others only broadcast
    first, second = ([v.shape[axis] for axis in axes] for v in (x, y))
    kept = _kept(name, mode, first, second)
    if axes:
        lengths = [_fast_fft_length(n + k - 1) for n, k in zip(first, second)]
        forward, back = (fft.fftn, fft.ifftn) if x.dtype in dtypes.COMPLEX else (fft.rfftn, fft.irfftn)
        result = cast_like(back(forward(x, lengths, axes) * forward(y, lengths, axes), lengths, axes), x)
    else:
        result = x * y
    for axis, part in zip(axes, kept):
        result = sliced(result, axis, part.start, part.stop)
    for axis, size in enumerate(x.shape if mode == "same" else ()):
        start = (result.shape[axis] - size) // 2
        result = sliced(result, axis, start, start + size)
    return result


def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axis = None) -> Array:
    """`convolve` along `axes` by Fourier transforms, in floats. The other axes broadcast."""
    name = "fftconvolve"
    x, y = _signals(name, as_float(name, in1), as_float(name, in2))
    return _by_fft(name, x, y, mode, several_axes(name, axes, x.ndim))


def _convolve(name: str, x: Array, y: Array, mode: str, method: str, precision: Any) -> Array:
    require_choice(name, "method", method, ("auto", "direct", "fft"))
    kept = _kept(name, mode, x.shape, y.shape)
    if method != "fft":
        return _direct(name, x, y, kept, precision)
    if x.dtype in dtypes.INEXACT:
        return _by_fft(name, x, y, mode, range(x.ndim))
    result = _by_fft(name, cast(x, dtypes.FLOAT64), cast(y, dtypes.FLOAT64), mode, range(x.ndim))
    return cast_like(cast(rint(result), dtypes.INT64), x)


def convolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """The convolution at every overlap ("full"), in the shape of `in1` ("same"), or at whole ones ("valid").

    The methods "auto" and "direct" sum the products, and "fft" is `fftconvolve`. Integers stay integers,
    though "fft" computes them in float64, and is exact only while every sum is below about 1e14.
    """
    x, y = _signals("convolve", in1, in2)
    return _convolve("convolve", x, y, mode, method, precision)


def correlate(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """`convolve` with `in2` reversed and conjugated."""
    x, y = _signals("correlate", in1, in2)
    return _convolve("correlate", x, flip(y.conj()), mode, method, precision)


def _with_boundary(
    name: str, x: Array, y: Array, kept: list[range], boundary: str, fillvalue: Any, precision: Any
) -> Array:
    require_choice(name, "boundary", boundary, list(_BOUNDARIES))
    zero_filled = boundary == "fill" and isinstance(fillvalue, int | float) and fillvalue == 0
    if zero_filled:
        return _direct(name, x, y, kept, precision)
    widths = [(k - 1 - part.start, part.stop - n) for n, k, part in zip(x.shape, y.shape, kept)]
    x = pad(
        x, widths, _BOUNDARIES[boundary], **({"constant_values": fillvalue} if boundary == "fill" else {})
    )
    return _direct(name, x, y, _kept(name, "valid", x.shape, y.shape), precision)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
    precision: Any = None,
) -> Array:
    """`convolve` of matrices. Past its edges `in1` is `fillvalue`, repeats ("wrap") or mirrors ("symm")."""
    x, y = _signals("convolve2d", in1, in2, 2)
    x, y = (y, x) if mode == "valid" and x.size < y.size else (x, y)
    kept = _kept("convolve2d", mode, x.shape, y.shape)
    return _with_boundary("convolve2d", x, y, kept, boundary, fillvalue, precision)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
    precision: Any = None,
) -> Array:
    """`convolve2d` with `in2` reversed and conjugated. As in SciPy, "same" centres an even size one later."""
    x, y = _signals("correlate2d", in1, in2, 2)
    y = flip(y.conj())
    x, y = (y, x) if mode == "valid" and x.size < y.size else (x, y)
    kept = _kept("correlate2d", mode, x.shape, y.shape)
    if mode == "same":
        kept = [range(k // 2, k // 2 + n) for n, k in zip(x.shape, y.shape)]
    return _with_boundary("correlate2d", x, y, kept, boundary, fillvalue, precision)
