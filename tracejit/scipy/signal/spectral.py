"""Fourier transforms of a signal's overlapping segments."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from tracejit.numpy import fft
from tracejit.numpy.arguments import one_axis, require_choice, several_axes, static_int, static_ints
from tracejit.numpy.elementwise.complex_numbers import conjugate, from_parts
from tracejit.numpy.linalg.stacks import as_complex, as_result, float_operands, iota, is_complex, where_like
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import ArrayLike, as_real, conform, permuted, real_dtype, resized
from tracejit.numpy.padding import pad
from tracejit.numpy.statistics.quantiles import median
from tracejit.primitives import views
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.errors.warnings import warn
from tracejit.trace.tracing.tracer import full

_EXTENSIONS: dict[str, dict[str, Any]] = {
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "constant": {"mode": "edge"},
    "zeros": {"mode": "constant"},
}
_LEAST_COVER = 1e-10
"""A sample at which the windows' squares sum to less than this cannot be recovered."""


class _Segments(NamedTuple):
    window: Array
    hop: int
    nfft: int

    def places(self, count: int) -> Array:
        """The positions in the signal of each segment's samples."""
        return iota((count, 1), 0) * self.hop + iota((1, self.window.size), 1)


def _real_like(name: str, value: Any, x: Array) -> Array:
    return conform(name, as_real(name, value), (real_dtype(x.dtype), False))


def _is_named(window: Any) -> bool:
    return isinstance(window, str) or (isinstance(window, tuple) and isinstance(next(iter(window), 0), str))


def _named_window(window: Any, size: int) -> np.ndarray:
    import scipy.signal  # it is slow to load

    return scipy.signal.get_window(window, size)


def _segments(name: str, x: Array, window: Any, size: Any, noverlap: Any, nfft: Any) -> _Segments:
    """The window, in the precision of `x`. A `size` of None is that of the window's array."""
    size = None if size is None else static_int(name, size, "nperseg")
    if size is not None and size < 1:
        raise located(ValueError, f"{name}: expected a positive nperseg, but got {size}.")
    window = _real_like(
        name, _named_window(window, size or 1) if _is_named(window) else to_array(window, name), x
    )
    if window.ndim != 1 or size not in (None, window.size) or not window.size:
        raise located(ValueError, f"{name}: expected a window of shape (nperseg,), but got {window.type}.")
    size = window.size
    overlap = size // 2 if noverlap is None else static_int(name, noverlap, "noverlap")
    length = size if nfft is None else static_int(name, nfft, "nfft")
    if not overlap < size <= length:
        raise located(
            ValueError,
            f"{name}: expected noverlap < nperseg <= nfft, but got {overlap}, {size} and {length}.",
        )
    return _Segments(window, size - overlap, length)


def _segments_within(name: str, x: Array, window: Any, nperseg: Any, noverlap: Any, nfft: Any) -> _Segments:
    length = x.shape[-1]
    if not length:
        raise located(ValueError, f"{name}: expected a signal that is not empty, but got {x.type}.")
    if _is_named(window):
        nperseg = 256 if nperseg is None else static_int(name, nperseg, "nperseg")
        if nperseg > length:
            warn(f"{name}: nperseg shrinks from {nperseg} to the length of the signal, {length}.")
            nperseg = length
    segments = _segments(name, x, window, nperseg, noverlap, nfft)
    if segments.window.size > length:
        problem = f"a window of {segments.window.size} samples is longer than the signal, which has {length}"
        raise located(ValueError, f"{name}: {problem}.")
    return segments


def _last(name: str, x: Array, axis: int) -> Array:
    return views.move_axis(x, one_axis(name, axis, x.ndim), x.ndim - 1)


def _detrended(x: Array, type: str) -> Array:
    """Without the best constant or line along the last axis."""
    x, size = x - x.mean(-1, keepdims=True), x.shape[-1]
    if type == "constant" or size < 2:
        return x
    ramp = np.arange(size) - (size - 1) / 2
    unit = _real_like("detrend", ramp / np.linalg.norm(ramp), x)
    return x - unit * (x * unit).sum(-1, keepdims=True)


def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: None = None
) -> Array:
    """Subtract the mean ("constant") or the least-squares line ("linear") along an axis.

    Each stretch between the breakpoints `bp` gets a line of its own. `overwrite_data` changes nothing.
    """
    require_choice("detrend", "type", type, ("linear", "constant"))
    (x,), kind = float_operands("detrend", data)
    x = _last("detrend", x, axis)
    breaks = static_ints("detrend", bp, "a breakpoint") if type == "linear" else ()
    if not all(0 <= point <= x.shape[-1] for point in breaks):
        raise located(ValueError, f"detrend: expected breakpoints from 0 to {x.shape[-1]}, but got {breaks}.")
    stretches = itertools.pairwise(sorted({0, *breaks, x.shape[-1]}))
    x = concatenate([_detrended(x[..., start:stop], type) for start, stop in stretches] or [x], -1)
    return as_result(views.move_axis(x, x.ndim - 1, one_axis("detrend", axis, x.ndim)), kind)


def _spectra(name: str, x: Array, segments: _Segments, trend: Any, onesided: bool) -> Array:
    """The transform of each segment, with the shape (..., segments, frequencies)."""
    count = (x.shape[-1] - segments.window.size) // segments.hop + 1
    parts = x.take(segments.places(count), -1, mode="clip")
    if callable(trend):
        parts = to_array(trend(parts), name)
    elif trend:
        require_choice(name, "detrend", trend, (False, "linear", "constant"))
        parts = _detrended(parts, trend)
    return (fft.rfft if onesided else fft.fft)(parts * segments.window, segments.nfft)


def _is_onesided(name: str, wanted: bool, x: Array) -> bool:
    if wanted and is_complex(x):
        warn(f"{name}: a complex signal has a two-sided spectrum. Pass return_onesided=False.")
    return bool(wanted) and not is_complex(x)


def _frequencies(nfft: int, rate: Array, onesided: bool) -> Array:
    return _real_like("fftfreq", (np.fft.rfftfreq if onesided else np.fft.fftfreq)(nfft), rate) * rate


@takes_callbacks("detrend")
def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The frequencies, the times and the short-time Fourier transform of a signal sampled at the rate `fs`.

    Frequencies replace `axis`, and times come last. `window` is an array, or what `scipy.signal.get_window`
    takes. Segments overlap by half unless `noverlap` is given. `boundary` ("even", "odd", "constant",
    "zeros" or None) extends the signal by half a segment at each end, and `padded` completes the last segment
    with zeros. `detrend` is False, a type that `detrend` takes, or a function along the last axis.
    """
    require_choice("stft", "boundary", boundary, (*_EXTENSIONS, None))
    x = _last("stft", float_operands("stft", x)[0][0], axis)
    segments = _segments_within("stft", x, window, nperseg, noverlap, nfft)
    size, rate, onesided = (
        segments.window.size,
        _real_like("stft", fs, x),
        _is_onesided("stft", return_onesided, x),
    )
    if boundary is not None:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(size // 2, size // 2)], **_EXTENSIONS[boundary])
    if padded:
        x = resized(x, -1, x.shape[-1] + (size - x.shape[-1]) % segments.hop % size)
    spectra = _spectra("stft", x, segments, detrend, onesided) / abs(segments.window.sum())
    centres = np.arange(spectra.shape[-2]) * segments.hop + (size / 2 if boundary is None else 0)
    return (
        _frequencies(segments.nfft, rate, onesided),
        _real_like("stft", centres, x) / rate,
        views.move_axis(spectra, x.ndim, one_axis("stft", axis, x.ndim)),
    )


def _overlap_add(parts: Array, segments: _Segments) -> Array:
    *stack, count, size = parts.shape
    start = full(0, (*stack, size + (count - 1) * segments.hop), parts.dtype)
    return start.at[..., segments.places(count)].add(parts, mode="clip")


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times, and the signal whose `stft` is nearest to `Zxx`. Pass the same window and sizes.

    `nperseg` and `nfft` default to the even length that has as many frequencies as `Zxx`. `boundary` says
    whether the signal was extended. Every sample must lie under a part of some window that is not zero.
    """
    (z,), _ = float_operands("istft", Zxx)
    axes = several_axes("istft", (time_axis, freq_axis), z.ndim)
    z = as_complex(permuted(z, views.other_axes(z.ndim, axes) + axes))
    if 0 in z.shape[-2:]:
        raise located(ValueError, f"istft: expected some segments and frequencies, but got {z.type}.")
    length = 2 * (z.shape[-1] - 1) if input_onesided else z.shape[-1]
    nperseg = length if nperseg is None else nperseg
    nfft = length + bool(input_onesided and nperseg == length + 1) if nfft is None else nfft
    segments = _segments("istft", z, window, nperseg, noverlap, nfft)
    taper, size = segments.window, segments.window.size
    if _is_named(window):
        squares = np.bincount(np.arange(size) % segments.hop, _named_window(window, size) ** 2, segments.hop)
        if squares.min() <= _LEAST_COVER:
            raise located(ValueError, "istft: the windows leave some samples out. Pass a larger noverlap.")
    parts = (fft.irfft if input_onesided else fft.ifft)(z, segments.nfft)[..., :size]
    total = _overlap_add(parts * (taper * taper.sum()), segments)
    cover = _overlap_add(views.repeat_first(taper * taper, z.shape[-2]), segments)
    x, margin = total / where_like(cover > _LEAST_COVER, cover, 1), size // 2 if boundary else 0
    x = x[..., margin : x.shape[-1] - margin]
    times = _real_like("istft", np.arange(x.shape[-1]), x) / _real_like("istft", fs, x)
    return times, views.move_axis(x, x.ndim - 1, axes[0] - (axes[1] < axes[0]))


def _median_of_segments(powers: Array) -> Array:
    """Corrected by the median's expected ratio to the mean, for noise (Allen and others, 2012)."""
    if is_complex(powers):
        return from_parts(_median_of_segments(powers.real), _median_of_segments(powers.imag))
    terms = powers.shape[-2] - 1 + powers.shape[-2] % 2
    return median(powers, -2) / sum((-1) ** k / (k + 1) for k in range(terms))


def _welch(
    name: str,
    signals: list[Any],
    fs: Any,
    sizes: tuple[Any, ...],
    trend: Any,
    onesided: bool,
    scaling: str,
    axis: int,
    average: str,
) -> tuple[Array, Array]:
    require_choice(name, "scaling", scaling, ("density", "spectrum"))
    require_choice(name, "average", average, ("mean", "median"))
    signals = [_last(name, x, axis) for x in float_operands(name, *signals)[0]]
    signals = [resized(x, -1, max(y.shape[-1] for y in signals)) for x in signals]
    segments, rate = _segments_within(name, signals[0], *sizes), _real_like(name, fs, signals[0])
    onesided, window = _is_onesided(name, onesided, signals[0]), segments.window
    spectra = [_spectra(name, x, segments, trend, onesided) for x in signals]
    powers = conjugate(spectra[0]) * spectra[-1]
    powers = powers.real if len(signals) == 1 else powers
    power = powers.mean(-2) if average == "mean" else _median_of_segments(powers)
    power = power / (rate * (window * window).sum() if scaling == "density" else window.sum() ** 2)
    if onesided:  # each frequency that has a negative twin takes its power too
        power = where_like(2 * iota(power.shape, -1) % segments.nfft == 0, power, power * 2)
    frequencies = _frequencies(segments.nfft, rate, onesided)
    return frequencies, views.move_axis(power, power.ndim - 1, one_axis(name, axis, power.ndim))


@takes_callbacks("detrend")
def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the cross spectrum `conj(X) * Y`, estimated as in `welch`.

    The shorter signal is padded with zeros, and the other axes broadcast. A `y` of None gives `welch(x)`.
    """
    signals, sizes = [x] if y is None else [x, y], (window, nperseg, noverlap, nfft)
    return _welch("csd", signals, fs, sizes, detrend, return_onesided, scaling, axis, average)


@takes_callbacks("detrend")
def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the power at each, as the "mean" or the "median" over the segments of `stft`.

    `scaling` gives the power for each unit of frequency ("density") or in each bin ("spectrum").
    """
    sizes = window, nperseg, noverlap, nfft
    return _welch("welch", [x], fs, sizes, detrend, return_onesided, scaling, axis, average)
