"""Convolutions, short-time Fourier transforms and estimates of spectra."""

from tracejit.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from tracejit.scipy.signal.spectral import csd, detrend, istft, stft, welch
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "istft",
    "stft",
    "welch",
]

_publish(globals())
