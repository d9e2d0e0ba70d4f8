"""An update changes only the elements that it picks, and says when it loses a fraction."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.numpy.tables import agree, evaluate, lines
from tracejit import grad, make_ir

both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])

ARRAYS = {
    "k": np.int32([2**24 + 1, 0]),
    "wide": np.int64([2**62 + 1, 2**62 + 1]),
    "h": np.float16([1e-3, 2048]),
    "f": np.float32([0.5, 0.5]),
    "ones": np.int32([1, 1]),
    "one": np.float32(1),
}


@both_ways
def test_whole_floats_update_integers_exactly(compiled):
    table = """
        k.at[1].add(np.float32(1)) => k + np.int32([0, 1]); k.at[0].add(2.0) => k + np.int32([2, 0])
        k.at[1].subtract(1.0) => k - np.int32([0, 1]); k.at[1].multiply(np.float32(3)) => k
        k.at[1].max(np.float32(1)) => k + np.int32([0, 1]); k.at[ones].add(1.0) => k + np.int32([0, 2])
        k.at[k == 0].add(np.float32(1)) => k + np.int32([0, 1]); wide.at[1].add(1.0) => wide + [0, 1]
        k.at[1].divide(one) => k / 1; h.at[0].multiply(1e5) => np.float16([100.04, 2048])
    """
    agree(table, ARRAYS, compiled, roundings=1)


@both_ways
@pytest.mark.parametrize(
    "expression",
    lines("""
        k.at[1].add(0.5); k.at[1].add(f[0]); k.at[1].set(f[0]); k.at[1].multiply(f[0]); k.at[1].max(f[0])
        k.at[1].apply(lambda x: x + f[0]); np.put(k, [1], [0.5], inplace=False)
        np.place(k, k == 0, f, inplace=False)
    """),
)
def test_an_update_that_loses_a_fraction_warns(expression, compiled):
    with pytest.warns(UserWarning, match="loses any fraction"):
        (result,) = evaluate([expression], ARRAYS, compiled)
    assert (result.dtype, result[:2].tolist()) == (np.int32, [2**24 + 1, 0])


@both_ways
def test_no_values_change_nothing(compiled):
    table = """
        np.put(k, [0], [], inplace=False) => k; np.put(k, ones, k[:0], inplace=False) => k
        np.fill_diagonal(np.diag(k), k[:0], inplace=False) => np.diag(k)
    """
    agree(table, ARRAYS, compiled)


@both_ways
@pytest.mark.parametrize("count, rows", [(6, 1000), (300, 10), (300, 50000)])
def test_wider_values_are_summed_before_they_are_rounded(count, rows, compiled):
    rng = np.random.default_rng(count)
    i, j = rng.integers(-2, 3, count), rng.integers(0, 3, count)
    x, values = np.full((rows, 2), 1024, np.float16), rng.integers(1, 8, count).astype(np.float32) / 16
    expected = x.astype(float)
    np.add.at(expected, (i[j < 2], j[j < 2]), values[j < 2])
    arrays = {"x": x, "i": i, "j": j, "values": values}
    (result,) = evaluate(["x.at[i, j].add(values, mode='drop')"], arrays, compiled)
    np.testing.assert_array_equal(result, expected.astype(np.float16), strict=True)


@pytest.mark.parametrize("method", ["set", "add", "subtract", "multiply", "divide", "power", "min", "max"])
@pytest.mark.parametrize("shape", [(), (5,), (1000,)])
def test_only_the_scatter_touches_the_whole_operand(method, shape):
    x, index = tnp.zeros(500000, "float16"), tnp.zeros(shape, int)
    program = make_ir(lambda x, i, y: getattr(x.at[i], method)(y))(x, index, np.float32(1))
    large = [e.primitive.name for e in program.equations if any(y.type.size >= x.size for y in e.outputs)]
    assert large == ["scatter"]


def test_the_gradient_of_an_update_with_wider_values():
    x, index = tnp.ones(4, "float16"), tnp.array([1, 1, 2])
    by_x, by_values = grad(lambda x, y: (x.at[index].add(y) * tnp.arange(4)).sum(), (0, 1))(x, tnp.ones(3))
    assert (by_x.tolist(), by_values.tolist()) == ([0, 1, 2, 3], [1, 1, 2])
