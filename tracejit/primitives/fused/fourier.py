"""Fourier transforms of many 1-D signals at once, for which the CPU's back end has a kernel of its own."""

from __future__ import annotations

import numpy as np

from tracejit.primitives.higher_order.calls import Multiple
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import ArrayType

SIGNS = {"fftn": -1, "rfftn": -1, "ifftn": 1, "irfftn": 1}
"""The sign of each transform's exponent."""
REAL_KINDS = ("rfftn", "irfftn")


def radices(points: int) -> list[int]:
    """The kernel's passes over a signal. There are none if a prime factor is above 13."""
    twos = (points & -points).bit_length() - 1
    count = -(-twos // 3)
    found, points = [1 << (twos + n) // count for n in reversed(range(count))], points >> twos
    for prime in (3, 5, 7, 11, 13):
        while points % prime == 0:
            found, points = [*found, prime], points // prime
    return found if points == 1 else []


def _lines_type(*parts: ArrayType, kind: str, length: int, rows: int = 0) -> list[ArrayType]:
    before, _, after = parts[0].shape
    points = length // 2 + 1 if kind == "rfftn" else length
    if rows:
        shape = (before, rows // 2 + 1, length // rows) if kind == "irfftn" else (before, points, 1)
        return [ArrayType(shape, parts[0].dtype)] * 2
    made = ArrayType((before, points, after), parts[0].dtype)
    return [made] if kind == "irfftn" else [made, made]


def _joined(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    return np.stack([real, imag], -1).view(np.result_type(real, 1j))[..., 0]


def _rows_reference(z: np.ndarray, kind: str, length: int, rows: int) -> np.ndarray:
    columns, kept = length // rows, rows // 2 + 1 if kind in REAL_KINDS else rows
    powers = np.outer(np.arange(kept), np.arange(columns))
    twiddles = np.exp(SIGNS[kind] * 2j * np.pi / length * powers).astype(z.dtype)
    if kind == "irfftn":
        whole = np.concatenate([z, z[:, -2:0:-1].conj()], 1)
        whole.imag[:, [0, length // 2]] = 0
        matrix = whole.reshape(-1, columns, rows).transpose(0, 2, 1)[:, :kept]
        return np.fft.ifft(matrix, norm="forward") * twiddles
    z = np.fft.ifft(z * twiddles, norm="forward") if SIGNS[kind] > 0 else np.fft.fft(z * twiddles)
    if kind == "rfftn":
        z = np.concatenate([z, z[:, -2:0:-1, ::-1].conj()], 1)
    return z.transpose(0, 2, 1).reshape(-1, length, 1)[:, : length // 2 + 1 if kind == "rfftn" else length]


def _lines_reference(*parts: np.ndarray, kind: str, length: int, rows: int = 0) -> list[np.ndarray]:
    if rows:
        y = _rows_reference(_joined(*parts), kind, length, rows)
        return [y.real, y.imag]
    x = parts[0] if kind == "rfftn" else _joined(*parts)
    y = getattr(np.fft, kind[:-1])(x, length, 1, "backward" if SIGNS[kind] < 0 else "forward")
    return [y] if kind == "irfftn" else [y.real, y.imag]


fourier_lines: Multiple = Primitive(
    "fourier_lines", _lines_type, _lines_reference, multiple=True, lowering=lambda *args, **params: None
)
"""fourier_lines(*parts, kind, length) transforms the middle one of three axes, with no normalization.

A complex array is two parts, and a real one is one. A real signal's `length` is even, and counts as half
as many points, which must have `radices`. It is for lowerings, so it is never differentiated or batched.

With `rows`, it is the other half of the four-step algorithm, for signals that are viewed as matrices of
that many rows. It takes the matrices, whose columns have been transformed, multiplies them by twiddle
factors, transforms their rows, and gives spectra of shape (before, frequencies, 1). For "irfftn" it goes the
other way, from spectra to matrices. A real signal's matrix has only the first `rows // 2 + 1` rows.
"""
