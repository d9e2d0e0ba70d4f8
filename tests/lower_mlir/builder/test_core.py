"""Operators on values mean what NumPy's do, and what cannot mean that raises."""

import operator

import numpy as np
import pytest

from tests.lower_mlir.builder.functions import assert_all_equal, call, evaluate
from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.lower_mlir.builder import FLOATS, INT32, Builder, Cell, Value

INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]
SPECIAL = np.array([1.5, -2, np.nan, np.inf, 3]), np.array([-4, -2, 1, np.inf, np.nan])


def integers(dtype):
    """Negative numbers wrap to large ones in an unsigned dtype, so a wrong sign gives another result."""
    return np.array([-7, 7, -100, 3, 0]).astype(dtype), np.array([2, -2, 7, 3, 5]).astype(dtype)


def arithmetic(x, y):
    return x + y, x - y, x * y, -x, x + y * 4, 3 + x, 3 - x, 3 * x


def comparisons(x, y):
    return x < y, x <= y, x > y, x >= y, x == y, x != y, operator.lt(3, x), operator.ge(3, x), x == 3


@pytest.mark.parametrize("dtype", INTEGERS)
def test_operators_on_integers(dtype):
    def function(x, y):
        return *arithmetic(x, y), *comparisons(x, y), x & y, x | y, x ^ y, ~x, x << 2, x >> 1

    assert_all_equal(evaluate(function, *integers(dtype)), function(*integers(dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_operators_on_floats(dtype):
    def function(x, y):
        return *arithmetic(x, y), *comparisons(x, y), x / y, 1 / y, x * 0.1, abs(x)

    arrays = [x.astype(dtype) for x in SPECIAL]
    with np.errstate(invalid="ignore"):
        assert_all_equal(evaluate(function, *arrays), function(*arrays))


def test_operators_on_bools():
    def function(x, y):
        return x & y, x | y, x ^ y, ~x, x == y

    arrays = np.array([True, True, False, False]), np.array([True, False, True, False])
    assert_all_equal(evaluate(function, *arrays), function(*arrays))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_rounds_toward_zero_and_the_dtype_gives_the_sign(dtype):
    x, y = (array[:4] for array in integers(dtype))  # a whole vector: padding lanes might divide by zero
    got = evaluate(lambda x, y: (x.trunc_div(y), x.trunc_rem(y), x.minimum(y), x.maximum(y)), x, y)
    assert_all_equal(got, [(x - np.fmod(x, y)) // y, np.fmod(x, y), np.minimum(x, y), np.maximum(x, y)])


def test_multiply_add_rounds_floats_once_and_the_operators_twice():
    x = np.full(2, 1 + 2**-13, np.float32)
    fused, twice = evaluate(lambda x: (x.multiply_add(x, -1), x * x - 1), x)
    assert (fused[0], twice[0]) == (2**-12 + 2**-26, 2**-12)
    assert evaluate(lambda n: [n.multiply_add(n, 1)], np.array([3, -4]))[0].tolist() == [10, 17]


def test_a_nan_wins_a_maximum_and_a_minimum():
    got = evaluate(lambda x, y: [x.code.combine(how, x, y) for how in (ops.MAX, ops.MIN)], *SPECIAL)
    assert_all_equal(got, [np.maximum(*SPECIAL), np.minimum(*SPECIAL)])


@pytest.mark.parametrize("source", ["bool", "int8", "uint8", "uint32", "int64", "float32"])
def test_casts(source):
    x, targets = np.array([0, 1, 100, -3]).astype(source), ["int16", "int64", "float32", "float64"]
    got = evaluate(lambda x: [x.code.cast(x, np.dtype(name)) for name in targets], x)
    assert_all_equal(got, [x.astype(name) for name in targets])


MISTAKES = {
    "truth": lambda i, x: bool(i),
    "if equal": lambda i, x: 1 if i == 0 else 2,
    "chained comparison": lambda i, x: 0 <= i < 4,
    "Python's min": lambda i, x: min(i, 4),
    "membership": lambda i, x: i in [i + 1],
    "hash": lambda i, x: {i},
    "equal to None": lambda i, x: operator.eq(i, None),
    "floor division": lambda i, x: i // 2,
    "modulo": lambda i, x: i % 2,
    "true division of integers": lambda i, x: i / 2,
    "a fraction as an integer": lambda i, x: i * 0.5,
    "a string as a float": lambda i, x: x + "1",
    "mixed dtypes": lambda i, x: i + x,
    "mixed signs": lambda i, x: i < i.code.cast(i, np.dtype(np.uint64)),
    "mixed widths": lambda i, x: i + i.code.constant(1, INDEX, 4),
    "a shift of a float": lambda i, x: x << 1,
}


@pytest.mark.parametrize("name", MISTAKES)
def test_what_would_silently_mean_something_else_raises(name):
    code = Builder({})
    with pytest.raises(TypeError):
        MISTAKES[name](Value(code, "%i", INDEX), Value(code, "%x", FLOATS[0]))


def test_numpy_scalars_are_operands():
    (got,) = evaluate(lambda x: [np.int64(3) * x + np.int8(1)], np.array([1, 2], np.int32))
    assert got.tolist() == [4, 7]


def test_an_operator_emits_at_the_insertion_point_and_constants_go_once_to_the_entry():
    code = Builder({})
    x, outer = Value(code, "%x", INT32), code.lines
    with code.when(Value(code, "%c", BOOL)):
        inside = x + 4
        with code.at(outer):
            hoisted = x * 4
    after = x - 4
    assert code.text().splitlines() == [
        "%0 = arith.constant 4 : i32",
        f"{hoisted.name} = arith.muli %x, %0 : i32",
        "scf.if %c {",
        f"{inside.name} = arith.addi %x, %0 : i32",
        "}",
        f"{after.name} = arith.subi %x, %0 : i32",
    ]


def test_loops_and_branches_nest():
    def write(code, result):
        total = Cell(code, code.constant(0))
        with code.loop(1, 10, 2) as i, code.loop(0, i) as j, code.when(j & 1 == 0):
            total.set(total.get() + i * j)
        code.store(total.get(), result)

    call(write, result := np.zeros(1, np.int64))
    assert result[0] == sum(i * j for i in range(1, 10, 2) for j in range(0, i, 2))
