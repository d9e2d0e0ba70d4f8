"""Reverse mode through while_loop."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, compiling, eager
from tracejit import debug, explain, grad, jit, jvp, lax, value_and_grad, vmap

COUNTS = [0, 1, 2, 7, 8, 9, 1023, 1024, 1025, 2048, 2049, 4097, 20_000]


def recurrence(a, x, steps):
    """Each step differs, so one that is reversed out of order changes the result."""
    return lax.fori_loop(0, steps, lambda i, x: x + a * tnp.sin(x + i), x)


def by_hand(a, x, steps):
    """The value, the derivatives by a and by x, and the second derivative by a."""
    da, dx, daa = 0.0, 1.0, 0.0
    for i in range(steps):
        s, c = np.sin(x + i), np.cos(x + i)
        x, da, dx, daa = (
            x + a * s,
            da + s + a * c * da,
            dx + a * c * dx,
            daa + 2 * c * da + a * (c * daa - s * da**2),
        )
    return x, da, dx, daa


def test_first_order_for_any_trip_count_with_one_compilation():
    function = jit(value_and_grad(recurrence, (0, 1)))
    with compiling(1):
        for steps in COUNTS:
            value, gradient = function(0.01, 0.5, steps)
            assert_close((value, *gradient), by_hand(0.01, 0.5, steps)[:3], 1e-9)


def test_eager_grad_does_not_compile_for_another_trip_count():
    grad(recurrence)(0.01, 0.5, tnp.asarray(3))
    with compiling(0):
        assert_close(grad(recurrence)(0.02, 0.5, tnp.asarray(3000)), by_hand(0.02, 0.5, 3000)[1], 1e-9)


@pytest.mark.parametrize("order", ["reverse over reverse", "forward over reverse", "reverse over forward"])
def test_second_order(order):
    forward = lambda f: lambda a, *rest: jvp(lambda a: f(a, *rest), (a,), (1.0,))[1]
    outer, inner = ({"reverse": grad, "forward": forward}[word] for word in order.split(" over "))
    function = jit(outer(inner(recurrence)))
    for steps in (0, 1, 9, 2049, 5000):
        assert_close(function(0.01, 0.5, steps), by_hand(0.01, 0.5, steps)[3], 1e-8)


@pytest.mark.parametrize("width", [1, 100], ids=["small", "large"])
def test_lanes_with_different_trip_counts(width):
    def function(a, steps):
        return recurrence(a, np.full(width, 0.5), steps).mean()

    counts = np.array([0, 1, 3000, 9, 0, 20, 1100, 2, 5])
    expected = [by_hand(0.01, 0.5, steps)[1] for steps in counts]
    assert_close(jit(vmap(grad(function), (None, 0)))(0.01, counts), expected, 1e-9)
    summed = jit(grad(lambda a, counts: vmap(function)(a, counts).sum()))
    assert_close(summed(np.full(9, 0.01), counts), expected, 1e-9)
    shared = jit(grad(lambda a, counts: vmap(function, (None, 0))(a, counts).sum()))
    assert_close(shared(0.01, counts), sum(expected), 1e-9)


@pytest.mark.parametrize("mode", [eager, jit])
def test_a_condition_on_the_differentiated_value(mode):
    def root(a):
        return lax.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)

    assert_close(mode(value_and_grad(root))(9.0), (3, 1 / 6))


def test_the_first_cubes():
    def cubes(x, n):
        return lax.fori_loop(0, n, lambda i, total: total + x[i] ** 3, 0.0)

    assert_close(jit(grad(cubes))(np.arange(1.0, 6), 2), [3, 12, 0, 0, 0])
    x = np.linspace(0, 1, 5000)
    assert_close(jit(grad(cubes))(x, 4000), 3 * x**2 * (np.arange(5000) < 4000))


def test_a_carry_that_is_updated_in_place():
    def running_products(x, n):
        return lax.fori_loop(1, n, lambda i, y: y.at[i].set(y[i] * y[i - 1]), x).sum()

    x = 1 + np.sin(np.arange(3000)) / 100
    expected = np.cumsum(np.cumprod(x)[::-1])[::-1] / x
    assert_close(jit(grad(running_products))(x, 3000), expected, 1e-9)


def test_nested_loops_and_branches():
    def power(x, n):
        def outer(i, y):
            inner = lambda y: lax.fori_loop(0, i, lambda j, y: y * x, y)
            return lax.cond(i % 2 == 1, inner, lambda y: lax.fori_loop(0, 2, lambda j, y: y * x, y), y)

        return lax.fori_loop(0, n, outer, 1.0)

    def in_scan(x):
        return lax.scan(lambda y, n: (lax.fori_loop(0, n, lambda j, y: y * x, y), y), 1.0, np.arange(4))[
            1
        ].sum()

    assert_close(jit(grad(power))(1.1, 6), 15 * 1.1**14)
    assert_close(jit(grad(in_scan))(2.0), 1 + 3 * 4)


def test_carries_that_the_derivative_reaches_late_or_never():
    def function(x, n):
        def step(i, c):
            return {"a": c["b"], "b": c["c"] * c["b"], "c": x, "flag": ~c["flag"], "reset": 1.0}

        return lax.fori_loop(0, n, step, {"a": 1.0, "b": 1.0, "c": 1.0, "flag": True, "reset": x})

    gradient = jit(grad(lambda x, n: (c := function(x, n))["a"] + 100 * c["reset"]))
    assert_close([gradient(3.0, n) for n in range(6)], [100, 0, 0, 1, 6, 27])


def test_effects_run_once():
    log = []

    def function(x, n):
        step = lambda i, x: (debug.callback(lambda i: log.append(int(i)), i), x * x)[1]
        return lax.fori_loop(0, n, step, x)

    assert_close(jit(grad(function))(1.0, 3), 8)
    assert log == [0, 1, 2]


def test_an_array_bound_is_never_taken_for_a_constant():
    function = grad(lambda x: recurrence(0.1, x, tnp.asarray(10**12)))
    assert explain(function, 1.0).peak_bytes < 100_000


def test_memory_is_a_fixed_number_of_states():
    x = np.ones(10_000)
    assert explain(grad(lambda x, n: recurrence(0.1, x, n).sum()), x, 10**9).peak_bytes < 80 * x.nbytes
