"""Correct rounding that NumPy lacks: fused multiply-add, directed modes and narrow formats.

Most of it rests on rounding to odd: an inexact result takes the neighbour whose last bit is set. Rounding
that again, to a format at least two bits narrower, gives what one rounding of the exact value would.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import F32, F64, U16, U32


class NarrowFormat(NamedTuple):
    precision: int
    least_exponent: int
    """As `frexp` gives it for the smallest normal number."""
    largest: float


FORMATS = {
    "f16": NarrowFormat(11, -13, 65504.0),
    "bf16": NarrowFormat(8, -125, (2 - 2.0**-7) * 2.0**127),
    "tf32": NarrowFormat(11, -125, (2 - 2.0**-10) * 2.0**127),
    "f32": NarrowFormat(24, -125, (2 - 2.0**-23) * 2.0**127),
}

TO_INTEGER: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def widen(x: np.ndarray, name: str) -> np.ndarray:
    """The float64 equal to a value of the named type."""
    if name == "f16":
        x = x.view(np.float16)
    elif name == "bf16":
        x = (x.astype(U32) << 16).view(F32)
    elif name == "tf32":
        x = (x & 0xFFFFE000).view(F32)
    return x.astype(F64, copy=False)


def narrow(x: np.ndarray, name: str, mode: str = "rn") -> np.ndarray:
    """A float64 rounded once to the named type."""
    if name == "f64":
        return x
    if mode != "rn" or name in ("bf16", "tf32"):
        precision, least_exponent, largest = FORMATS[name]
        shift = precision - np.maximum(np.frexp(x)[1], least_exponent)
        rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(x, shift)), -shift)
        low, high = -largest if mode in ("rz", "rp") else -np.inf, largest if mode in ("rz", "rm") else np.inf
        x = np.where(np.isinf(x), x, np.clip(rounded, low, high))
    if name == "f32":
        return x.astype(F32)
    if name == "tf32":
        return x.astype(F32).view(U32) & 0xFFFFE000
    bits = x.astype(np.float16).view(U16) if name == "f16" else (x.astype(F32).view(U32) >> 16).astype(U16)
    return np.where(np.isnan(x), 0x7FFF, bits)


def flush(x: np.ndarray, name: str = "f32") -> np.ndarray:
    """Floats that are subnormal in the named type become zeros of the same sign."""
    tiny = 2.0 ** (FORMATS[name].least_exponent - 1) if name != "f64" else 2.0**-1022
    return np.where(np.abs(x) < tiny, x * 0, x)


def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum, and what the rounding left out."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def sum_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sum of float64 arrays, rounded to odd."""
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0
    overshot = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(np.int64) - overshot) | inexact).view(F64)


def fma32(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """`a * b + c` in float32, rounded once."""
    # Rounding twice differs only if the first rounding lands halfway between two float32 values,
    # and such a float64 has at most 25 significant bits.
    if a.size == b.size == c.size == 1:
        number = a.item() * b.item() + c.item()
        if math.frexp(number)[0] * 2**25 % 1:
            return np.array([[number]], F32)
    product = np.multiply(a, b, dtype=F64)
    total = product + c
    suspect = total.view(np.int64).astype(U32) << 4 == 0
    if suspect.any() and (suspect & (total != total.astype(F32))).any():
        total = sum_to_odd(product, c.astype(F64))
    return total.astype(F32)


def _split(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _fma_in_range(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boldo and Melquiond's emulation, and the rounded product. Nothing may overflow or underflow."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product_error = (a_high * b_high - product + a_high * b_low + a_low * b_high) + a_low * b_low
    total, sum_error = two_sum(c, product)
    return total + sum_to_odd(sum_error, product_error), product


def _fma_in_integers(a: float, b: float, c: float) -> float:
    """For finite operands and a finite result. Python's division of integers rounds correctly."""
    (a_top, a_bottom), (b_top, b_bottom), (c_top, c_bottom) = (x.as_integer_ratio() for x in (a, b, c))
    return (a_top * b_top * c_bottom + c_top * a_bottom * b_bottom) / (a_bottom * b_bottom * c_bottom)


def _fma_scaled(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """For vectors of finite operands that are not zero."""
    (a_fraction, a_exponent), (b_fraction, b_exponent), (c_fraction, c_exponent) = map(np.frexp, (a, b, c))
    exponent = a_exponent + b_exponent
    # An addend far below the product's last bit counts only by its sign.
    gap = np.clip(c_exponent - exponent, -200, 200)
    scaled, _ = _fma_in_range(a_fraction, b_fraction, np.ldexp(c_fraction, gap))
    result = np.where(gap == 200, c, np.ldexp(scaled, exponent))
    for i in np.flatnonzero((np.abs(result) <= 2.0**-1022) & (gap < 200)):
        result[i] = _fma_in_integers(a[i], b[i], c[i])
    return result


def fma64(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """`a * b + c` in float64, rounded once."""
    if a.size == b.size == c.size == 1 and 0 < abs(a.item() * b.item()) + abs(c.item()) < 2.0**1023:
        return np.array([[_fma_in_integers(a.item(), b.item(), c.item())]])
    result, product = _fma_in_range(a, b, c)
    sound = np.isfinite(result) & (np.abs(product) > 2.0**-900)
    if sound.all():
        return result
    ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(sound, result, np.where(ordinary, np.where(c == 0, product, c), product + c))
    hard = ~sound & ordinary & np.isfinite(c) & (c != 0)
    if hard.any():
        result[hard] = _fma_scaled(*(np.broadcast_to(x, hard.shape)[hard] for x in (a, b, c)))
    return result
