"""The NumPy references of the element-wise primitives for which no NumPy function serves as it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.dtypes import COMPLEX, FLOATING, INEXACT, INTEGER, NUMBER

NumpyFunction = Callable[..., Any]


def in_float64(reference: NumpyFunction) -> NumpyFunction:
    """Rounds once, from a result whose own error is far below that rounding."""

    def wide(*operands: np.ndarray) -> np.ndarray:
        widest = np.complex128 if operands[0].dtype in COMPLEX else np.float64
        result = reference(*[x.astype(widest, copy=False) for x in operands])
        return convert(np.asarray(result), operands[0].dtype)

    return wide


def from_scipy(name: str) -> NumpyFunction:
    def reference(x: np.ndarray) -> np.ndarray:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return in_float64(reference)


def truncating_div(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.divide(x, y) if x.dtype in INEXACT else np.floor_divide(x - np.fmod(x, y), y)


def _integer_power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    inverse = np.where((x == 1) | (x + 1 == 0), np.power(x, y & 1), 0).astype(x.dtype)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


def power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype in INTEGER:
        return _integer_power(x, y)
    if x.dtype in COMPLEX:
        return np.power(x, y)
    # With an exponent that does not vary, NumPy takes 0.5 as sqrt, which differs at -0 and -inf.
    result = np.power(x, y)
    return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), result)


def log1p(x: np.ndarray) -> np.ndarray:
    """NumPy's complex log1p adds the 1 first, and so loses a small argument. A large one overflows."""
    if x.dtype not in COMPLEX:
        return np.log1p(x)
    result = np.array(np.log1p(x))
    result.real = np.where(
        np.abs(x) < 0.4, 0.5 * np.log1p(x.real * (2 + x.real) + x.imag**2), np.log(1 + x).real
    )
    return result


def expm1(x: np.ndarray) -> np.ndarray:
    """NumPy's complex expm1 makes NaNs where exp has a zero or an infinite part."""
    return np.where(np.abs(x.real) < 1, np.expm1(x), np.exp(x) - 1) if x.dtype in COMPLEX else np.expm1(x)


def logistic(x: np.ndarray) -> np.ndarray:
    if x.dtype in dtypes.HALF:
        return in_float64(logistic)(x)
    small = np.exp(np.where(x.real < 0, x, -x))
    return np.where(x.real < 0, small, 1) / (1 + small)


def logistic_slope(x: np.ndarray) -> np.ndarray:
    if x.dtype in COMPLEX:
        return _scaled(sech_squared(_scaled(x, 0.5)), 0.25)
    small = np.exp(-np.abs(x))
    return small / (1 + small * (2 + small))


def sech_squared(x: np.ndarray) -> np.ndarray:
    if x.dtype not in COMPLEX:
        return 4 * logistic_slope(2 * x)
    sech = 1 / np.cosh(x)
    return np.where(np.isinf(np.exp(np.abs(x.real))), 0, sech * sech)


def _scaled(z: np.ndarray, factor: float) -> np.ndarray:
    """NumPy would make the factor complex, and its zero part would turn an infinity into NaN."""
    result = np.array(z)
    result.real *= factor
    result.imag *= factor
    return result


def sign(x: np.ndarray) -> np.ndarray:
    # ml_dtypes keeps the sign of a zero, which NumPy drops.
    return np.sign(x.astype(np.float32)).astype(x.dtype) if x.dtype == dtypes.BFLOAT16 else np.sign(x)


def nextafter(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(x == y, y, np.nextafter(x, y))  # for float16 NumPy picks the wrong one of two zeros


def erfc(x: np.ndarray) -> np.ndarray:
    if x.dtype != dtypes.FLOAT64:
        return from_scipy("erfc")(x)
    # SciPy's is faster, but hundreds of ulp off in the tail.
    return np.fromiter(map(math.erfc, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def erf_inv(x: np.ndarray) -> np.ndarray:
    return np.copysign(from_scipy("erfinv")(x), x)  # SciPy drops the sign of a zero


def convert(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if x.dtype in COMPLEX and dtype in NUMBER:
        x = x.real.copy()
    if x.dtype in FLOATING and dtype in INTEGER:
        low, high = dtypes.extremes(dtype)
        wide = x.astype(np.float64)
        inside = np.where((wide > low) & (wide < high), wide, 0).astype(dtype)
        return np.where(wide <= low, dtype.type(low), np.where(wide >= high, dtype.type(high), inside))
    if dtype == dtypes.BFLOAT16 and x.itemsize >= 4 and x.dtype != dtypes.FLOAT32:
        return _round_to_odd(x).astype(dtype)
    return (x.astype(np.float32) if x.dtype in dtypes.HALF else x).astype(dtype, copy=False)


def _round_to_odd(x: np.ndarray) -> np.ndarray:
    """To float32, in such a way that a second rounding to a narrower type gives the nearest value."""
    if x.dtype in (dtypes.INT64, dtypes.UINT64):
        sticky = np.where((x & 0x7FF) != 0, (x >> 11 << 11) | 0x800, x)
        x = np.where(np.abs(x.astype(np.float64)) >= 2.0**53, sticky, x)
    wide = x.astype(np.float64)
    near = wide.astype(np.float32)
    toward_zero = np.where(np.abs(near) > np.abs(wide), np.nextafter(near, np.float32(0)), near)
    return (toward_zero.view(np.uint32) | (toward_zero != wide)).view(np.float32)
