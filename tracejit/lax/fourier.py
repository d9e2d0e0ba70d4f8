"""`fft`: NumPy's Fourier transforms of the last axes, chosen by a constant."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from tracejit.numpy.arguments import static_shape
from tracejit.numpy.fft import transforms
from tracejit.numpy.operands import ArrayLike
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


class FftType(enum.IntEnum):
    """The transforms of `fft`: complex, its inverse, real, and its inverse."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


_TRANSFORMS = (transforms.fftn, transforms.ifftn, transforms.rfftn, transforms.irfftn)


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """A Fourier transform of the last axes. `fft_lengths` is the signal's shape along them."""
    x, lengths = to_array(x, "fft"), static_shape("fft", fft_lengths)
    kind = FftType.__members__.get(fft_type.upper()) if isinstance(fft_type, str) else fft_type
    if kind is None or kind not in tuple(FftType):
        raise located(ValueError, f"fft: expected an FftType or its name, but got {fft_type!r}.")
    given = (*lengths[:-1], lengths[-1] // 2 + 1) if kind == FftType.IRFFT and lengths else lengths
    if x.shape[x.ndim - len(given) :] != given:
        raise located(ValueError, f"fft: expected an array whose shape ends in {given}, but got {x.type}.")
    return _TRANSFORMS[kind](x, lengths)
