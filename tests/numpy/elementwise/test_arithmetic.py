"""Element-wise arithmetic and logic against NumPy, in every dtype."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import (
    BFLOAT16,
    FLOATS,
    INTEGERS,
    agree,
    evaluate,
    every_way,
    lines,
    primitives,
    refuses,
    slopes,
)

EVERY_NUMBER = """
    x + y; x - y; x * y; x // y; x % y; divmod(x, y); -x; +x; abs(x); 3 - x; x * 2; 7 // y; 7 % y; x ** 2
    x ** 0; x == y; x != y; x < y; x <= y; x > y; x >= y; 2 < x; np.add(x, y); np.subtract(x, y)
    np.multiply(x, y); np.floor_divide(x, y); np.mod(x, y); np.fmod(x, y); np.maximum(x, y); np.minimum(x, y)
    np.fmax(x, y); np.fmin(x, y); np.clip(x, 1, y); x.clip(max=2); np.sign(x); np.square(x); np.floor(x)
    np.ceil(x); np.trunc(x); np.round(x); np.real(x); np.imag(x); np.conj(x); np.logical_and(x, y)
    np.logical_or(x, y); np.logical_xor(x, y); np.logical_not(x); np.where(x, y, 1); np.isnan(x); np.isinf(x)
    np.isfinite(x); np.isposinf(x); np.isneginf(x); np.signbit(x); np.nan_to_num(x)
"""
INTEGERS_ONLY = """
    x & y; x | y; x ^ y; ~x; x << y; x >> y; 1 << y; np.bitwise_count(x); x ** 5; x ** (y & 3); 2 ** (y & 3)
    np.bitwise_and(x, y); np.bitwise_or(x, y); np.bitwise_xor(x, y); np.left_shift(x, y); np.right_shift(x, y)
    np.less(x, y); np.less_equal(x, y); np.greater(x, y); np.greater_equal(x, y); np.not_equal(x, y)
    np.positive(x); np.gcd(x, y); np.lcm(x >> 1, y >> 1); x.clip(-10**30, 10**30)
"""
FLOATS_ONLY = """
    x / y; 1 / x; np.reciprocal(x); np.fabs(x); np.copysign(x, y); np.nextafter(x, y); np.rint(x); np.modf(x)
    x ** y; 2 ** x; x ** 3; x ** -1; x ** -2; x ** 4.0; x ** 7; x ** -5; x ** 1.5; x ** 0.5 => np.sqrt(x)
    np.heaviside(x, y); np.frexp(x); np.isclose(x, y); np.isclose(x, y, 0.5, equal_nan=True)
    np.nan_to_num(x, nan=1, posinf=2, neginf=3); np.spacing(abs(x))
    np.multiply_no_nan(x, y) => np.where(y == 0, 0, x * y)
    np.divide_no_nan(x, y) => np.where(y == 0, 0, x / y)
"""


def all_pairs(values, dtype):
    x, y = np.meshgrid(np.array(values, dtype), np.array(values, dtype))
    return {"x": x.ravel(), "y": y.ravel()}


@every_way
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(dtype, compiled):
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 4, 9, 64, limits.max, limits.min] + ([-1, -4, -9] if limits.min else [])
    agree(EVERY_NUMBER + INTEGERS_ONLY, all_pairs(values, dtype), compiled)


@every_way
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats(dtype, compiled):
    arrays = all_pairs([0.0, -0.0, 0.5, -1.5, 2.5, 1, -3, np.inf, -np.inf, np.nan], dtype)
    rows = lines(EVERY_NUMBER + FLOATS_ONLY)
    if dtype == BFLOAT16:  # NumPy does not know its limits, and widens it beside a Python float
        rows = [row for row in rows if row != "np.nan_to_num(x)" and "nan=1" not in row]
    agree(rows, arrays, compiled, roundings=4, dtype=dtype != BFLOAT16)


@every_way
def test_bools(compiled):
    table = (
        "x + y; x * y; x & y; x | y; x ^ y; ~x; abs(x); x < y; x // y; x << y; x ** y; x / y; x + 1; x == 2"
    )
    agree(table, all_pairs([False, True], bool), compiled)


@every_way
def test_other_functions(compiled):
    arrays = {"x": np.array([1234.5678, -0.125, 2.5, 1e300, np.nan]), "n": np.array([1234, -15, 25, 0, 7])}
    table = """
        np.round(x, 2); np.round(x, -2); np.round(n, -1); np.round(n, 1); round(x[2]) => np.int64(2); n / 2
        np.float_power(n, -1); np.ldexp(x, n); np.ldexp(x, -1080); np.ldexp(x * 0 + 5e-324, 2000)
        np.frexp(x * 1e-320); np.select([n > 20, n > 0], [x, n], -1); np.allclose(x[:4], x[:4] + 1e-9)
        np.array_equal(x, x) => np.False_; np.array_equal(x, x, True); np.array_equal(n, n[:2])
        np.array_equiv(n, n[None]); np.array_equiv(n, n[:2])
        np.array_equal([1, 2], (1, 2)); np.array_equiv([1, 2], [[1, 2], [1, 3]])
    """
    agree(table, arrays, compiled)


@every_way
def test_integers_compare_by_their_true_values(compiled):
    arrays = {
        "u": np.array([0, 2**63, 2**64 - 1, 2**53 + 1], np.uint64),
        "s": np.array([-1, 2**63 - 1, -1, 2**53], np.int64),
        "b": np.array([-128, 0, 44, 127], np.int8),
    }
    pairs = [("u", "s"), ("s", "u"), ("b", "u"), ("u", "-1"), ("300", "b"), ("s", "2**70"), ("u", "2**63")]
    rows = [f"{x} {op} {y}" for x, y in pairs for op in ("==", "!=", "<", "<=", ">", ">=")]
    agree([*rows, "b == np.where(b > 0, 300, 0)"], arrays, compiled)


@every_way
def test_weak_values(compiled):
    arrays = {
        "h": np.ones(2, np.float16),
        "f": np.ones(2, np.float32),
        "i": np.ones(2, np.int8),
        "m": np.ones(2, bool),
    }
    expected = {
        "f + 1.0": ("float32", False),
        "h * 2": ("float16", False),
        "i + 1": ("int8", False),
        "i * 0.5": ("float64", True),
        "i / i": ("float64", True),
        "np.exp(i)": ("float64", True),
        "m + 1": ("int64", True),
        "i * 0.5 + h": ("float32", False),
        "f * np.where(m, 0.1, 0)": ("float32", False),
        "np.add(1, 2)": ("int64", True),
        "np.sqrt(2.0)": ("float64", True),
        "np.mean(i)": ("float64", True),
        "np.sum(m)": ("int64", False),
        "np.zeros_like(i * 0.5)": ("float64", True),
        "i ** 2.0": ("float64", True),
        "(i * 0.5).astype('float64')": ("float64", False),
        "(i * 0.5)[0]": ("float64", True),
        "np.stack([i * 0.5, f])": ("float32", False),
        "np.hypot(i * 0.5, f.astype('float64'))": ("float64", False),
        "np.array([np.sqrt(2), 1])": ("float64", True),
        "(i * 0.5).at[0].set(f[0])": ("float64", True),
        "nn.softmax(i)": ("float64", True),
        "np.sinh(i)": ("float64", True),
        "(i * 0.5) @ i": ("float64", True),
    }
    results = evaluate(list(expected), arrays, compiled)
    assert {text: (x.dtype.name, x.weak_type) for text, x in zip(expected, results)} == expected


def test_numpy_operands():
    x = tnp.ones(2, np.float32)
    for result in (
        x / np.sqrt(2),
        np.sqrt(2) * x,
        np.int64(2) - x,
        np.ones(2, np.float32) + x,
        np.ones((2, 2), np.int8) @ x,
    ):
        assert isinstance(result, tracejit.Array) and result.dtype == np.float32
    assert (x + np.ones(2)).dtype == np.float64
    assert isinstance(np.ones(2) < x, tracejit.Array)


def test_foreign_operands_get_their_turn():
    class Foreign:
        def __radd__(self, other):
            return "reflected"

    x = tnp.ones(2)
    assert x + Foreign() == "reflected"
    assert (x == None) is False  # noqa: E711
    assert 1 in x and 2 not in x


def test_errors():
    table = """
        i + 300 => OverflowError 300 does not fit; np.where(m, i, -200) => OverflowError
        np.add(2**70, 1) => OverflowError; f + np.ones(3) => ValueError cannot broadcast
        f + [1, 2] => TypeError asarray; f == (1, 2) => TypeError asarray; f & f => TypeError integers
        m - m => TypeError numbers; i ** -1 => ValueError negative
        np.exp('a') => TypeError exp; np.where(m, f) => ValueError both
        np.round(f, out=f) => TypeError immutable; np.ldexp(f, f) => TypeError integers
        np.gcd(f, f) => TypeError integers; np.select([m], []) => ValueError
    """
    refuses(table, {"f": np.ones(2, np.float32), "i": np.ones(2, np.int8), "m": np.ones(2, bool)})


def test_no_idle_equations():
    x = np.ones((2, 3), np.float32)
    assert primitives(lambda x: 2 * x + x, x) == ["mul", "add"]
    assert primitives(lambda x: x * tnp.ones(3, np.float16), x) == ["mul"]
    assert primitives(lambda x: x**3 + x**2.0, x) == ["mul", "mul", "mul", "add"]
    assert primitives(lambda x: x.reshape(2, 3).astype(np.float32)[:, :].transpose(0, 1), x) == []


@every_way
def test_slopes_at_singular_points(compiled):
    def check(function, points, expected, order=1):
        np.testing.assert_allclose(slopes(function, points, order, compiled), expected, rtol=1e-15)

    check(lambda x: tnp.array([5, 3, 2]) * x ** tnp.arange(3), 0.0, 3)
    check(lambda x: x**0 + x**1 + x**2 + x**7, [0.0], [1])
    check(lambda x: x**2 + x**3, [0.0], [2], order=2)
    check(lambda x: tnp.where(x > 0, tnp.sqrt(x), 0), [-4, 0, 9], [0, 0, 1 / 6])
    check(lambda x: tnp.divide_no_nan(1, x), [0, 2], [0, -0.25])
    check(lambda x: tnp.ldexp(x, 3), [0, 5], [8, 8])
    check(lambda x: tnp.modf(x)[0], [2, -2.5], [1, 1])


def test_a_tuple_with_arithmetic_of_its_own_gets_its_turn():
    class Pair(tuple):
        def __rmul__(self, scale):
            return [float(scale * x) for x in self]

    assert tnp.asarray(2) * Pair((1, 3)) == [2, 6]
    with pytest.raises(TypeError, match="asarray"):
        tnp.asarray(2) * (1, 3)
