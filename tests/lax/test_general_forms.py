"""The edges of lax's general operations. `tests/peers` compares their ordinary values with JAX's."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import grad, jit, lax, linear_transpose, make_ir, vmap

X = np.arange(6, dtype=np.float32).reshape(3, 2)
ROWS = (1,), (0,), (0,)
READ, WRITE = lax.GatherDimensionNumbers(*ROWS), lax.ScatterDimensionNumbers(*ROWS)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_leading_zeros(dtype):
    x, width = np.array([0, 1, 2, 127, -1, -128]).astype(dtype), 8 * np.dtype(dtype).itemsize
    assert lax.clz(x).tolist() == [width - (int(n) % 2**width).bit_length() for n in x]


def test_round_sends_only_ties_away_from_zero():
    x = np.array([0.49999997, -0.5, 2.5, 8388609, -np.inf], np.float32)
    assert lax.round(x).tolist() == [0, -1, 3, 8388609, -np.inf]


def test_clipping_a_scatter_makes_starts_repeat():
    def total(updates):
        return lax.scatter_max(X, [[-1], [7], [2]], updates, WRITE, mode="clip", unique_indices=True).sum()

    assert grad(total)(np.float32([[9, 0.5], [9, 9], [8, 10]])).tolist() == [[1, 0], [1, 0], [0, 1]]
    assert tnp.asarray(X).at[9, 0].get(mode=lax.GatherScatterMode.CLIP) == 4


def test_negative_starts_are_allowed_axis_by_axis():
    assert lax.dynamic_slice(X, (-1, -1), (1, 1), allow_negative_indices=[True, False]) == X[-1, 0]


def test_a_scalar_can_be_scattered_into():
    numbers = lax.ScatterDimensionNumbers((), (), ())
    assert lax.scatter_add(1.0, np.zeros((3, 0), int), np.ones(3), numbers) == 4


def test_reduce_keeps_order_and_accuracy():
    x = np.full(40_001, 0.1, np.float32)
    sums = jit(lambda x, n: lax.reduce((x, n), (0, 0), lambda a, b: (a[0] + b[0], b[1]), (0,)))
    total, last = sums(x, np.arange(x.size))
    assert total.item() == pytest.approx(4000.1, rel=1e-6) and last == x.size - 1


@pytest.mark.parametrize("sizes", [[3, 0, 4], [0, 0, 7], [1, 1, 1], [0, 0, 0], [5, 5, 5]])
def test_ragged_dot(sizes):
    x, y = np.arange(14.0).reshape(7, 2), np.arange(12.0).reshape(3, 2, 2)
    groups = np.searchsorted(np.cumsum(sizes), np.arange(7), "right")
    x[groups == 3] = np.nan
    expected = [row @ y[group] if group < 3 else [0, 0] for row, group in zip(x, groups)]
    np.testing.assert_array_equal(lax.ragged_dot(x, y, np.array(sizes)), expected)


def test_the_gradient_of_ragged_dot():
    slope = grad(lambda y: lax.ragged_dot(X, y, np.array([2, 1])).sum())(tnp.ones((2, 2, 1)))
    assert slope.tolist() == [[[2], [4]], [[4], [5]]]


def test_a_barrier_keeps_a_formula_as_written():
    x = np.float32(1 + 2**-12)
    f = jit(lambda x, y: (tnp.log(lax.optimization_barrier(1 + y)), lax.optimization_barrier(x * x) - 1))
    assert [v.item() for v in f(x, np.float32(1e-10))] == [0, x * x - 1]
    assert linear_transpose(lax.optimization_barrier, 1.0)(3.0) == (3,)
    assert vmap(grad(lambda x: lax.optimization_barrier(x) ** 2))(X[1]).tolist() == [4, 6]


def test_platform_dependent_calls_one_function():
    assert lax.platform_dependent(2, cpu=lambda x: x + 1, cuda=pytest.fail, default=pytest.fail) == 3
    assert lax.platform_dependent(2, tpu=pytest.fail, default=lambda x: -x) == -2


def test_a_composite_is_its_decomposition():
    scaled = lax.composite(lambda x, *, by: by * x, "my.scale", version=1)
    assert grad(lambda x: scaled(x, by=3.0))(1.0) == 3


def test_einsum_multiplies_with_the_given_function():
    def doubled(*args, **kwargs):
        return 2 * lax.dot_general(*args, **kwargs)

    assert tnp.einsum("ij,kj->ki", X, X[:2], _dot_general=doubled).tolist() == (2 * X[:2] @ X.T).tolist()


def test_precisions_by_other_names():
    assert lax.Precision("float32") is lax.Precision.HIGHEST
    product = lambda precision: str(make_ir(lambda x: lax.dot(x, x.T, precision=precision))(X))
    assert "tf32" in product(lax.DotAlgorithmPreset.TF32_TF32_F32) and "tf32" not in product("F32_F32_F32")


def test_random_gamma_grad_where_the_tails_underflow():
    def exact(a, x):
        tail = lambda a: mpmath.gammainc(a, *((0, x) if x < a else (x, mpmath.inf)), regularized=True)
        density = mpmath.exp((a - 1) * mpmath.log(x) - x - mpmath.loggamma(a))
        return float(abs(mpmath.diff(tail, a)) / density)

    a, x = [2.5, 0.5, 200.0, 2.5], [1.0, 4.0, 1.0, 900.0]
    np.testing.assert_allclose(lax.random_gamma_grad(np.array(a), np.array(x)), list(map(exact, a, x)), 1e-12)


def test_polygamma_of_a_float_order():
    values = lax.polygamma(np.array([1.0, 1.5]), 2.0).tolist()
    assert values[0] == pytest.approx(scipy.special.polygamma(1, 2)) and math.isnan(values[1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.gather(X, [[0, 1]], READ, (1, 2)), TypeError, "last axis has size 1"),
        (lambda: lax.gather(X, [[0]], READ, (2, 2)), TypeError, "slice_sizes"),
        (lambda: lax.gather(X, [[0]], READ._replace(offset_dims=(2,)), (1, 2)), TypeError, "do not fit"),
        (lambda: lax.gather(X, [[0]], READ, (1, 2), mode="wrap"), ValueError, "'clip'"),
        (lambda: lax.gather(X, [[0.5]], READ, (1, 2)), TypeError, "integers"),
        (lambda: lax.scatter(X, [[0]], X, WRITE), TypeError, "expected updates"),
        (lambda: lax.ragged_dot(X, X[None, :2], np.array([1, 2])), TypeError, "group_sizes"),
        (lambda: lax.ragged_dot(X, X[None], np.array([1])), TypeError, "do not fit"),
        (lambda: lax.split(X, (1, 1)), ValueError, "add up"),
        (lambda: lax.fft(X, "fft", (3,)), ValueError, "ends in"),
        (lambda: lax.reduce_xor(X, (0,)), TypeError, "integers or bools"),
        (lambda: lax.reduce_precision(X, 0, 1), ValueError, "exponent bit"),
        (lambda: lax.exp(X, accuracy=1e-3), TypeError, "Tolerance"),
        (lambda: lax.platform_dependent(tpu=int), ValueError, "no default"),
        (lambda: lax.after_all(lax.create_token(), 1), TypeError, "tokens"),
        (lambda: lax.dot(X, X.T, precision="F64_F64_F64"), ValueError, "needs float64"),
        (lambda: lax.conv_general_dilated_local(X[None], X[None], (1,), "SAME", (2,)), ValueError, "kernel"),
    ],
)
def test_mistakes(call, error, message):
    with raises(error, message):
        call()
