"""Compiled conversions between every pair of dtypes, compared with exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tracejit
from tracejit.primitives import elementwise

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
WIDE = [np.dtype(np.float32), np.dtype(np.float64)]
DTYPES = [np.dtype(bool), *INTEGERS, *HALVES, *WIDE]


def convert(x, dtypes):
    results = tracejit.jit(lambda x: [elementwise.convert(x, dtype=dtype) for dtype in dtypes])(x)
    assert [result.dtype for result in results] == dtypes
    return [np.asarray(result) for result in results]


def as_float64(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64)


def assert_same_floats(result, expected, label=""):
    result, expected = as_float64(result), as_float64(expected)
    np.testing.assert_array_equal(result, expected, err_msg=label)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]), err_msg=label)


def nearest_float(value, dtype):
    if value == 0 or not math.isfinite(value):
        return float(value)
    info = ml_dtypes.finfo(dtype)
    exponent = abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]
    step = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
    size = round(abs(Fraction(value)) / step) * step
    return math.copysign(math.inf if size > float(info.max) else size, value)


def nearest_integer(value, source, dtype):
    info = np.iinfo(dtype)
    if source.kind in "biu":
        return (value - info.min) % 2**info.bits + info.min
    return 0 if math.isnan(value) else int(min(max(value, info.min), info.max))


def hard_values(dtype):
    """Powers of two, and the numbers just around each narrower format's ties."""
    if dtype.kind == "b":
        return np.array([False, True] * 19)
    ties = [
        2**exponent + (odd << exponent >> precision) + nudge
        for exponent in (0, 7, 8, 15, 16, 24, 25, 31, 32, 52, 53, 54, 62, 63, 64)
        for precision in (8, 11, 24, 53)
        for odd in (-1, 0, 1, 3)
        for nudge in (-1, 0, 1)
    ]
    values = sorted({sign * tie for tie in ties for sign in (1, -1)})
    if dtype.kind in "iu":
        return np.array([x for x in values if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 0.99, 1.5, 127.5, 255.5, info.max, np.inf, np.nan]
    sizes = np.array(sizes, np.float64)
    with np.errstate(over="ignore"):
        return np.concatenate([np.array(values, np.float64), sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_pair_of_dtypes(source):
    x = hard_values(source)
    values = (x if source.kind in "biu" else as_float64(x)).tolist()
    for result, dtype in zip(convert(x, DTYPES), DTYPES):
        if dtype.kind == "b":
            assert result.tolist() == [value != 0 for value in values]
        elif dtype.kind in "iu":
            assert result.tolist() == [nearest_integer(value, source, dtype) for value in values], dtype
        else:
            assert_same_floats(
                result, np.array([nearest_float(value, dtype) for value in values]), str(dtype)
            )


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_widens_exactly(half):
    x = np.arange(2**16, dtype=np.uint16).view(half)
    for result in convert(x, WIDE):
        assert_same_floats(result, x)


@pytest.mark.parametrize("source", WIDE, ids=str)
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_rounding_boundary_of_a_half(half, source):
    bits = np.arange(np.array(np.inf, half).view(np.uint16), dtype=np.uint16)
    below = bits.view(half).astype(np.float64)
    above = np.append(below[1:], 2.0 ** ml_dtypes.finfo(half).maxexp)
    ties = ((below + above) / 2).astype(source)
    x = np.concatenate([below.astype(source), np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([bits, bits, bits + (bits & 1), bits + 1])
    (result,) = convert(np.concatenate([x, -x]), [half])
    np.testing.assert_array_equal(result.view(np.uint16), np.concatenate([expected, expected | 0x8000]))


@pytest.mark.parametrize("source", WIDE, ids=str)
def test_a_nan_with_any_payload_stays_one(source):
    unsigned = np.dtype(f"u{source.itemsize}")
    infinity = int(np.array(np.inf, source).view(unsigned))
    payloads = [infinity + 1, np.iinfo(unsigned).max // 2, np.iinfo(unsigned).max]
    for result in convert(np.array(payloads * 7, unsigned).view(source), HALVES):
        assert np.isnan(as_float64(result)).all()
