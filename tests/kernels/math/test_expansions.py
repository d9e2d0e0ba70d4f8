"""The expansions whose results are exact, compiled and compared with NumPy and Python's integers."""

import ml_dtypes
import numpy as np
import pytest

import tracejit
from tracejit.kernels.ir import expression, ops
from tracejit.kernels.ir.expression import Lookup
from tracejit.kernels.ir.steps import Buffer, load
from tracejit.kernels.math import OPERATIONS, expand
from tracejit.primitives import elementwise

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]


def run(function, *operands):
    return [np.asarray(result) for result in tracejit.jit(function)(*operands)]


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def assert_same(result, expected, label, signed_zeros=True):
    assert result.dtype == expected.dtype, label
    if result.dtype in HALVES + FLOATS:
        with np.errstate(invalid="ignore"):
            result, expected = result.astype(np.float64), expected.astype(np.float64)
        zeros = (expected == 0) & signed_zeros
        np.testing.assert_array_equal(np.signbit(result[zeros]), np.signbit(expected[zeros]), err_msg=label)
    np.testing.assert_array_equal(result, expected, err_msg=label)


def integer_values(dtype):
    info = np.iinfo(dtype)
    if info.bits == 8:
        return np.arange(256).astype(dtype)
    edges = [info.min, info.min + 1, info.max - 1, info.max, info.max // 2, info.max // 2 + 1, 1000, -1000]
    edges += [*range(-10, 11), 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 256, 2**15, 2**31, 2**32 + 1]
    random = np.random.default_rng(0)
    drawn = random.integers(info.min, info.max, 60, dtype) >> random.integers(0, info.bits // 2, 60, dtype)
    return np.concatenate([np.array([x for x in edges if info.min <= x <= info.max], dtype), drawn])


def float_values(dtype):
    info = ml_dtypes.finfo(dtype)
    random = np.random.default_rng(0)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.3, 0.5, 1, 2, 3, 7, info.max, np.inf, np.nan]
    sizes += [*np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1, 30))]
    sizes += [*np.exp2(random.uniform(-info.nmant / 2 - 2, info.nmant / 2 + 2, 50))]
    sizes = np.array(sizes, np.float64)
    return np.concatenate([sizes, -sizes]).astype(dtype)


def truncated(x, y):
    return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def integer_power(x, y):
    return pow(x, y, 2**64) if y >= 0 or abs(x) == 1 else 0


INTEGER_OPERATIONS = {
    "div": truncated,
    "rem": lambda x, y: x - truncated(x, y) * y if y else 0,
    "floor_divide": lambda x, y: x // y if y else 0,
    "remainder": lambda x, y: x % y if y else 0,
    "shift_left": lambda x, y: x << y if 0 <= y < 64 else 0,
    "shift_right": lambda x, y: x >> (y if 0 <= y < 64 else 64),
    "power": integer_power,
}


def in_python(operation, x, y):
    return np.array([operation(a, b) % 2**64 for a, b in zip(x.tolist(), y.tolist())], "u8").astype(x.dtype)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations(dtype):
    x, y = pairs(integer_values(dtype))
    primitives = [getattr(elementwise, name) for name in INTEGER_OPERATIONS]
    *results, size, sign = run(
        lambda x, y: [*(f(x, y) for f in primitives), elementwise.absolute(x), elementwise.sign(x)], x, y
    )
    for result, (name, operation) in zip(results, INTEGER_OPERATIONS.items()):
        assert_same(result, in_python(operation, x, y), name)
    assert_same(size, np.abs(x), "abs")
    assert_same(sign, np.sign(x), "sign")


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations_by_a_constant(dtype):
    x, info = integer_values(dtype), np.iinfo(dtype)
    constants = {0, 1, 2, 7, 64, 67, info.max, info.min, max(-1, info.min), max(-4, info.min)}
    cases = [(name, value) for name in INTEGER_OPERATIONS for value in sorted(constants)]
    results = run(lambda x: [getattr(elementwise, name)(x, elementwise.like(y, x)) for name, y in cases], x)
    for result, (name, y) in zip(results, cases):
        assert_same(result, in_python(INTEGER_OPERATIONS[name], x, np.full_like(x, y)), f"{name} by {y}")


FLOAT_OPERATIONS = {
    "maximum": np.maximum,
    "minimum": np.minimum,
    "rem": np.fmod,
    "remainder": np.remainder,
    "floor_divide": np.floor_divide,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "copysign": np.copysign,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}


@pytest.mark.parametrize("dtype", HALVES + FLOATS, ids=str)
def test_binary_float_operations(dtype):
    x, y = pairs(float_values(dtype))
    results = run(lambda x, y: [getattr(elementwise, name)(x, y) for name in FLOAT_OPERATIONS], x, y)
    wide = np.float32 if dtype in HALVES else dtype
    for result, (name, operation) in zip(results, FLOAT_OPERATIONS.items()):
        with np.errstate(all="ignore"):
            expected = operation(x.astype(wide), y.astype(wide))
            expected = expected if expected.dtype == bool else expected.astype(dtype)
        # Which of two zeros is NumPy's maximum depends on the machine.
        assert_same(result, expected, name, signed_zeros=name not in ("maximum", "minimum"))


@pytest.mark.parametrize("dtype", HALVES + FLOATS, ids=str)
def test_signs_and_neighbours(dtype):
    x, y = pairs(float_values(dtype))
    unary = {elementwise.sign: np.sign, elementwise.neg: np.negative, elementwise.absolute: np.abs}
    neighbour, *results = run(lambda x, y: [elementwise.nextafter(x, y), *(f(x) for f in unary)], x, y)
    with np.errstate(all="ignore"):
        assert_same(neighbour, np.where(x == y, y, np.nextafter(x, y)), "nextafter")
        for result, operation in zip(results, unary.values()):
            assert_same(result, operation(x.astype(np.float64)).astype(dtype), operation.__name__)


@pytest.mark.parametrize("dtype", [HALVES[0], FLOATS[0]], ids=str)
@pytest.mark.parametrize("value", [0.0, -0.0, 1.0, -np.inf, np.nan])
def test_an_extreme_with_a_constant_is_that_with_a_variable(dtype, value):
    def extremes(x, y):
        return [f(*order) for f in (elementwise.maximum, elementwise.minimum) for order in ((x, y), (y, x))]

    x = float_values(dtype)
    results = run(
        lambda x, y: extremes(x, elementwise.like(value, x)) + extremes(x, y), x, np.full_like(x, value)
    )
    for special, general in zip(results[:4], results[4:]):
        assert_same(special, general, str(value))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_elementary_functions_of_every_half(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    names = ["exp", "log", "tanh", "sin", "sqrt", "floor"]
    results = run(lambda x: [getattr(elementwise, name)(x) for name in names], x)
    info = ml_dtypes.finfo(dtype)
    for result, name in zip(results, names):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x.astype(np.float64)).astype(dtype).astype(np.float64)
            result = result.astype(np.float64)
        np.testing.assert_allclose(
            result, expected, float(info.eps), float(info.smallest_subnormal), err_msg=name
        )


def test_bool_operations():
    x, y = pairs(np.array([False, True] * 3))
    names = ["add", "mul", "maximum", "minimum", "lt", "le"]
    results = run(lambda x, y: [getattr(elementwise, name)(x, y) for name in names], x, y)
    for result, name in zip(results, names):
        assert_same(result, FLOAT_OPERATIONS[name](x, y), name)


def variable(dtype):
    return load(Buffer(1, np.dtype(dtype)), expression.constant(0, np.int64))


def test_basic_and_structural_nodes_are_left_alone():
    x, i, half = variable("f4"), variable("i4"), variable("f2")
    nodes = [x, half, x + x, x / x, abs(x), x < x, expression.fma(x, x, x), expression.apply(ops.MAX, i, i)]
    nodes += [expression.constant(1, "f2"), expression.select(x < x, half, 0), expression.bitcast(half, "u2")]
    assert [expand(node) for node in nodes] == [None] * len(nodes)


def test_constants_make_guards_vanish():
    x, i = variable("f4"), variable("i4")
    assert expand(expression.apply(ops.MAX, x, 0)) is expression.select(x < 0, 0, x)
    assert expand(expression.apply(ops.SHIFT_LEFT, i, 3)) is i << 3
    assert expand(expression.apply(ops.SHIFT_RIGHT, i, 3)) is i >> 3
    assert expand(expression.apply(ops.FLOOR_DIVIDE, i, 8)) is i >> 3
    assert expand(expression.apply(ops.DIV, i, 7)) is expression.apply(ops.RAW_DIV, i, 7)
    assert expand(expression.apply(ops.POW, i, 3)) is i * (i * i)


def usual_path(expr):
    """The nodes that run when no lane takes a rare branch."""
    seen, pending = set(), [expr]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += node.args[::2] if node.op is ops.UNLIKELY else node.args
    return [node for node in seen if node.op not in (ops.CONSTANT, ops.LOAD, ops.BITCAST)]


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "expm1",
        "tanh",
        "logistic",
        "sech_squared",
        "logistic_slope",
        "log",
        "log1p",
        "sin",
        "erf",
        "erf_inv",
    ],
)
def test_the_usual_path_costs_what_fusion_is_told(name):
    nodes = usual_path(expand(expression.apply(OPERATIONS[name], variable("f4"))))
    assert not any(isinstance(node, Lookup) for node in nodes)
    # A comparison and its select are one instruction when they make a minimum or a maximum.
    assert len([node for node in nodes if node.op is not ops.SELECT]) <= OPERATIONS[name].cost + 2


@pytest.mark.parametrize(("name", "slope"), [("tanh", "sech_squared"), ("logistic", "logistic_slope")])
def test_a_slope_shares_the_exponential_of_its_function(name, slope):
    x = variable("f4")
    value, both = (set(usual_path(expand(expression.apply(OPERATIONS[op], x)))) for op in (name, slope))
    assert len(both - value) <= 12


@pytest.mark.parametrize("count", [1, 2, 37, 70, 300])
def test_integer_operations_with_known_bounds(count):
    """A loop index is the one operand whose bounds are neither a point nor the whole dtype."""

    def both_orders(x):
        index = tracejit.lax.iota(np.int64, count)
        orders = ((x, index), (index, x), (index, index))
        return [getattr(elementwise, name)(*order) for name in INTEGER_OPERATIONS for order in orders]

    x, index = np.resize(integer_values(np.dtype(np.int64)), count), np.arange(count)
    results = iter(run(both_orders, x))
    for name, operation in INTEGER_OPERATIONS.items():
        for order in ((x, index), (index, x), (index, index)):
            assert_same(next(results), in_python(operation, *order), name)
