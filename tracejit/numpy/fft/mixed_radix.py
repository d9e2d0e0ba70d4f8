"""The discrete Fourier transform as small matrix multiplications, for any target and any length.

Arrays have three axes, and the middle one is transformed. `sign` is that of the exponent.
"""

from __future__ import annotations

import math

import numpy as np

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import cast, permuted
from tracejit.primitives import elementwise, views
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.products import dot_general
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array

_PREFERRED_RADIX = 16
"""Small primes are merged into radices up to this, which saves passes over the data."""
_LARGEST_RADIX = 127
"""A larger prime factor goes through Bluestein's convolution, whose cost does not grow as its square."""


def radices(length: int) -> list[int]:
    """Factors of `length`: its primes, with small ones multiplied together."""
    primes, divisor = [], 2
    while length > 1:
        divisor = divisor if divisor * divisor <= length else length
        if length % divisor:
            divisor += 1
        else:
            primes.append(divisor)
            length //= divisor
    groups: list[int] = []
    for prime in reversed(primes):
        room = next((n for n, group in enumerate(groups) if group * prime <= _PREFERRED_RADIX), None)
        if room is None:
            groups.append(prime)
        else:
            groups[room] *= prime
    return groups


def _roots_of_unity(powers: Array, order: int, sign: int, dtype: np.dtype) -> Array:
    """`exp(sign * 2 pi i * powers / order)`.

    Multiples of pi / 2 are removed in integers, so they are exact.
    """
    quarters = (8 * powers + order) // (2 * order)
    rest = cast(4 * powers - quarters * order, dtypes.FLOAT64) * (math.pi / (2 * order))
    rest = cast(rest, dtypes.PART[dtype])
    x, y = elementwise.cos(rest), elementwise.sin(rest)
    odd, opposite = (quarters & 1) != 0, (quarters & 2) != 0
    x, y = where(odd, -y, x), where(odd, x, y)
    return make_complex(where(opposite, -x, x), sign * where(opposite, -y, y))


def twiddles(rows: int, columns: int, order: int, sign: int, dtype: np.dtype) -> Array:
    """The matrix whose element (j, k) is a root of unity to the power jk."""
    return _roots_of_unity(positions(rows)[:, None] * positions(columns), order, sign, dtype)


def _bluestein(z: Array, sign: int) -> Array:
    """Since 2jk = j² + k² - (k - j)², the transform is a convolution, which any longer length can compute."""
    length = z.shape[1]
    longer = 1 << (2 * length - 2).bit_length()
    distance = positions(longer)
    distance = elementwise.minimum(distance, longer - distance)
    chirp = _roots_of_unity(distance * distance, 2 * length, sign, z.dtype)[None, :, None]
    response = transform(where((distance < length)[:, None], chirp.conj(), 0), -1)
    padded = views.pad(z * chirp[:, :length], padding=((0, 0, 0), (0, longer - length, 0), (0, 0, 0)))
    return transform(transform(padded, -1) * response, 1)[:, :length] * (chirp[:, :length] * (1 / longer))


def _one_factor(z: Array, sign: int) -> Array:
    radix = z.shape[1]
    if radix > _LARGEST_RADIX:
        return _bluestein(z, sign)
    matrix = twiddles(radix, radix, radix, sign, z.dtype)
    if z.shape[2] == 1:
        return dot_general(z[:, :, 0], matrix, contract=((1,), (0,)), batch=((), ()))[:, :, None]
    return permuted(dot_general(matrix, z, contract=((1,), (1,)), batch=((), ())), (1, 0, 2))


def transform(z: Array, sign: int) -> Array:
    """Stockham's algorithm: a pass for each radix, with a transpose that leaves the result in order."""
    shape = before, remaining, after = z.shape
    for radix in radices(remaining):
        remaining //= radix
        z = _one_factor(reshaped(z, (before, radix, remaining * after)), sign)
        z = reshaped(z, (before, radix, remaining, after))
        if remaining > 1:
            z = z * twiddles(radix, remaining, radix * remaining, sign, z.dtype)[:, :, None]
        z, after = permuted(z, (0, 2, 1, 3)), radix * after
    return reshaped(z, shape)
