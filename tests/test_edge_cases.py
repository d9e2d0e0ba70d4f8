"""Faults that array compilers are known to have, each as a small input with its right value.

Every case runs eagerly and under `jit`, with its inputs as arguments. Element-wise inputs are
repeated until they fill whole vectors and a tail.
"""

import math

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import custom_jvp, custom_vjp, errors, grad, jit, lax, nn, vmap
from tracejit.scipy import special

REPEATS = 139


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """`run(f, *args)` calls f on Arrays, and returns a NumPy array."""
    transform = jit if request.param == "jit" else lambda f: f
    return lambda function, *args: np.asarray(transform(function)(*map(tnp.asarray, args)))


def repeated(values, dtype=np.float64):
    return np.tile(np.array(values, dtype), REPEATS)


def assert_equal(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def assert_close(got, expected, ulps=4):
    """Zeros must be exact."""
    expected = np.asarray(expected)
    tolerance = ulps * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(got, expected, tolerance, equal_nan=False, strict=True)


def test_integer_division_rounds_down(run):
    x, y = repeated([-9, 9], np.int32), repeated([4, -4], np.int32)
    assert_equal(run(lambda x, y: x // y, x, y), repeated([-3, -3], np.int32))
    assert_equal(run(lambda x, y: x % y, x, y), repeated([3, -3], np.int32))


def test_shifts_past_the_width_saturate(run):
    x = repeated([1000, -1000], np.int64)
    right, left = repeated([0, -1], np.int64), repeated([0, 0], np.int64)
    for distance in (np.array(64), np.full_like(x, 64)):
        assert_equal(run(lambda x, n: x >> n, x, distance), right)
        assert_equal(run(lambda x, n: x << n, x, distance), left)
    assert_equal(run(lambda x: x >> 64, x), right)
    assert_equal(run(lambda x: x << 64, x), left)


def test_a_product_over_nothing_is_zero(run):
    assert_equal(run(lambda x, y: x @ y, np.ones((2, 0)), np.ones((0, 3))), np.zeros((2, 3)))


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_the_slope_of_a_polynomial_at_zero(run, dtype):
    slope = grad(lambda x, coefficients, powers: tnp.sum(coefficients * x**powers))
    coefficients, powers = np.array([5.0, 3, 2]), np.array([0, 1, 2], dtype)
    assert run(slope, np.array(0.0), coefficients, powers) == 3
    assert run(slope, np.array(0.0), repeated(coefficients), repeated(powers, dtype)) == 3 * REPEATS
    assert run(lambda x: slope(x, coefficients, powers), np.array(0.0)) == 3


def test_the_gradient_of_a_product_with_zeros(run):
    assert_equal(run(grad(tnp.prod), np.array([4.0, 0, 5])), np.array([0.0, 20, 0]))
    assert_equal(run(grad(tnp.prod), np.array([0.0, 7, 0])), np.zeros(3))


def test_a_masked_square_root(run):
    gradient = grad(lambda x: tnp.sum(tnp.where(x > 0, tnp.sqrt(x), 0)))
    assert_close(run(gradient, repeated([-4, 0, 9])), repeated([0, 0, 1 / 6]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_masked_softmax(run, dtype):
    gradient = grad(lambda x, mask: nn.softmax(x, where=mask)[0])
    got = run(gradient, np.array([0, math.log(3), 500], dtype), np.array([True, True, False]))
    assert_close(got, np.array([0.1875, -0.1875, 0], dtype))


@pytest.mark.parametrize("norm", [tnp.linalg.norm, lambda x, **axes: tnp.sqrt(tnp.sum(x * x, **axes))])
def test_normalizing_a_row_of_zeros(run, norm):
    def total(x):
        n = norm(x, axis=1, keepdims=True)
        return tnp.sum(tnp.where(n > 0, x / n, 0))

    got = run(grad(total), np.tile([[3.0, 4.0], [0.0, 0.0]], (REPEATS, 1)))
    # The slopes are differences of terms 8 times their size, which scales the rounding error.
    assert_close(got, np.tile([[4 / 125, -3 / 125], [0, 0]], (REPEATS, 1)), ulps=32)


def test_exp_of_a_large_argument(run):
    assert_close(run(tnp.exp, repeated([300])), repeated([1.9424263952412558e130]))


def test_erf_of_a_tiny_argument(run):
    assert_close(run(special.erf, repeated([3e-8], np.float32)), repeated([3.3851375e-8], np.float32))


def test_repeated_indices_add_their_gradients(run):
    gradient = grad(lambda x, indices, weights: tnp.sum(x[indices] * weights))
    indices, weights, expected = np.array([2, 0, 2]), np.array([1.0, 10, 100]), np.array([10.0, 0, 101])
    assert_equal(run(gradient, np.ones(3), indices, weights), expected)
    assert_equal(run(gradient, np.ones(3), repeated(indices, int), repeated(weights)), REPEATS * expected)


@pytest.mark.parametrize("repeats", [1, REPEATS])
def test_an_inactive_example_does_not_hang(run, repeats):
    def grown(x):
        return lax.cond(x > 0, lambda: lax.while_loop(lambda x: x < 10, lambda x: 2 * x, x), lambda: x)

    assert_equal(run(vmap(grown), np.tile([3.0, -1.0], repeats)), np.tile([12.0, -1.0], repeats))


def test_the_gradient_of_a_loop_with_a_traced_bound(run):
    gradient = grad(lambda x, n: lax.fori_loop(0, n, lambda i, total: total + x[i] ** 3, 0.0))
    assert_equal(run(gradient, np.arange(1.0, 6), np.array(2)), np.array([3.0, 12, 0, 0, 0]))


@pytest.mark.parametrize("repeats", [1, REPEATS])
def test_an_inactive_example_does_not_spoil_a_shared_gradient(run, repeats):
    def total(w, xs):
        return tnp.sum(vmap(lambda x: lax.cond(x[0] > 0, lambda: tnp.log(x) @ w, lambda: 0.0))(xs))

    xs = np.tile([[2.0, 3.0], [-1.0, -5.0], [4.0, 7.0]], (repeats, 1))
    assert_close(run(grad(total), np.array([0.5, -2.0]), xs), repeats * np.log([8.0, 21.0]), ulps=32)


def test_a_derivative_is_not_dropped_silently(run):
    with pytest.raises(errors.ConcretizationTypeError, match=r"float\(\)"):
        run(grad(lambda x: x + math.sin(x)), 1.0)


def with_jvp(slope):
    function = custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (primals[0], slope(*primals, *tangents)))
    return function


def with_vjp(slope):
    function = custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, x), lambda x, cotangent: (slope(x, cotangent),))
    return function


@pytest.mark.parametrize("with_rule", [with_jvp, with_vjp])
def test_a_custom_rule_sees_a_loop_variable_as_it_was_at_the_call(run, with_rule):
    def total(x):
        terms = []
        for n in range(3):
            terms.append(with_rule(lambda x, t: 10.0**n * t)(x[n]))  # noqa: B023 (the late binding is the point)
        return sum(terms)

    assert_equal(run(grad(total), np.ones(3)), np.array([1.0, 10, 100]))


@pytest.mark.parametrize("repeats", [1, REPEATS])
@pytest.mark.parametrize("with_rule", [with_jvp, with_vjp])
def test_a_custom_rule_with_a_branch_under_vmap(run, with_rule, repeats):
    function = with_rule(lambda x, t: lax.cond(x > 0, lambda: 2 * t, lambda: 5 * t))
    gradient = grad(lambda x: tnp.sum(vmap(function)(x)))
    assert_equal(run(gradient, np.tile([1.0, -1.0], repeats)), np.tile([2.0, 5.0], repeats))


VIEWS = {
    "reversed": lambda x: x[::-1, ::-1],
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1::2, ::3],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("transform", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_numpy_views_as_arguments(view, transform):
    x = view(np.arange(37 * 37, dtype=np.float32).reshape(37, 37) % 11)
    function = transform(lambda x: (tnp.multiply(x, 2), tnp.sum(x, 0), tnp.matmul(x, x.T), tnp.ravel(x)))
    # A function that has been called a few times takes a shorter path, which must also look at strides.
    for given in (x, x.copy(), x.copy(), x.copy(), x):
        for got, expected in zip(function(given), (2 * x, x.sum(0), x @ x.T, x.ravel()), strict=True):
            assert_equal(np.asarray(got), expected)


@pytest.mark.parametrize("repeats", [1, 5, REPEATS])
def test_nan_sorts_last_and_zeros_are_equal(run, repeats):
    assert_equal(
        run(tnp.sort, np.tile([4, -np.nan, -np.inf], repeats)), np.repeat([-np.inf, 4, np.nan], repeats)
    )
    zeros = np.tile([0.0, -0.0, 0.0], repeats)
    assert_equal(run(tnp.argsort, zeros), np.arange(3 * repeats))
    assert_equal(np.signbit(run(tnp.sort, zeros)), np.signbit(zeros))
