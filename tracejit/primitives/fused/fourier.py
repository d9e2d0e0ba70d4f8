"""Fourier transforms of many 1-D signals at once, for which the CPU's back end has a kernel of its own."""

from __future__ import annotations

import numpy as np

from tracejit.primitives.higher_order.calls import Multiple
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import ArrayType

SIGNS = {"fftn": -1, "rfftn": -1, "ifftn": 1, "irfftn": 1}
"""The sign of each transform's exponent."""


def radices(points: int) -> list[int]:
    """The kernel's passes over a signal. There are none if a prime factor is above 13."""
    twos = (points & -points).bit_length() - 1
    count = -(-twos // 3)
    found, points = [1 << (twos + n) // count for n in reversed(range(count))], points >> twos
    for prime in (3, 5, 7, 11, 13):
        while points % prime == 0:
            found, points = [*found, prime], points // prime
    return found if points == 1 else []


def _lines_type(*parts: ArrayType, kind: str, length: int) -> list[ArrayType]:
    before, _, after = parts[0].shape
    made = ArrayType((before, length // 2 + 1 if kind == "rfftn" else length, after), parts[0].dtype)
    return [made] if kind == "irfftn" else [made, made]


def _lines_reference(*parts: np.ndarray, kind: str, length: int) -> list[np.ndarray]:
    x = parts[0] if kind == "rfftn" else np.stack(parts, -1).view(np.result_type(parts[0], 1j))[..., 0]
    y = getattr(np.fft, kind[:-1])(x, length, 1, "backward" if SIGNS[kind] < 0 else "forward")
    return [y] if kind == "irfftn" else [y.real, y.imag]


fourier_lines: Multiple = Primitive(
    "fourier_lines", _lines_type, _lines_reference, multiple=True, lowering=lambda *args, **params: None
)
"""fourier_lines(*parts, kind, length) transforms the middle one of three axes, with no normalization.

A complex array is two parts, and a real one is one. A real signal's `length` is even, and counts as half
as many points, which must have `radices`. It is for lowerings, so it is never differentiated or batched.
"""
