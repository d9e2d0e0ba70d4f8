"""A jitted layer that is called many times is compiled once, and gives what inlining it gives."""

import numpy as np
import pytest

import tracejit as tj
import tracejit.numpy as tnp
from tracejit import lax
from tracejit.kernels.ir.steps import Call, Loop, all_steps


def layer(w, x):
    h = (x - x.mean(-1, keepdims=True)) / tnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x + tj.nn.gelu(h @ w[0]) @ w[1]


def network(layer):
    def loss(ws, x):
        for w in ws:
            x = layer(w, x)
        return (x**2).mean()

    return loss


def inputs(layers, rows=40):
    rng = np.random.default_rng(layers)
    return list(rng.normal(size=(layers, 2, 32, 32)) / 8), rng.normal(size=(rows, 32))


def assert_close(found, expected):
    for x, y in zip(tj.tree.leaves(found), tj.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-12)


def steps_of(function, *args, kind):
    return [x for x in all_steps(tj.explain(function, *args).plan.block) if isinstance(x, kind)]


@pytest.mark.parametrize("wrap", [tj.jit, tj.checkpoint, lambda f: tj.jit(tj.checkpoint(f))])
def test_a_gradient_has_as_many_kernels_at_any_depth(wrap):
    gradient = tj.jit(tj.grad(network(wrap(layer))))
    assert_close(gradient(*inputs(8)), tj.grad(network(layer))(*inputs(8)))
    shallow, deep = (tj.explain(gradient, *inputs(n)) for n in (8, 24))
    assert len(deep.kernels) - len(shallow.kernels) <= 16 * 3  # at most the joining of each gradient


def test_a_few_layers_are_inlined():
    assert not steps_of(network(tj.jit(layer)), *inputs(2), kind=Call)
    assert len(steps_of(network(tj.jit(layer)), *inputs(6), kind=Call)) == 6


def test_results_that_repeat_or_are_arguments():
    @tj.jit
    def several(w, x, scale):
        y = layer(w, x) * scale
        return y, y, x, y.T, 1.0

    def f(ws, x):
        kept = []
        for n, w in enumerate(ws):
            x, *others = several(w, x, 0.5 if n % 2 else x[0, 0])
            kept.append(others)
        return x, kept

    with tj.disable_jit():
        expected = f(*inputs(8))
    assert steps_of(f, *inputs(8), kind=Call)
    assert_close(tj.jit(f, donate_argnums=1)(*inputs(8)), expected)


def test_calls_in_a_loop_and_a_branch():
    def f(layer, ws, x):
        def step(x, n):
            return x * lax.cond(n % 2 == 0, network(layer), lambda ws, x: 1.0, ws, x) ** -0.5, x.sum()

        return lax.scan(step, x, tnp.arange(3))

    called = tj.jit(lambda *args: f(tj.jit(layer), *args))
    assert steps_of(called, *inputs(5), kind=Call)
    assert_close(called(*inputs(5)), f(layer, *inputs(5)))


def test_independent_steps_still_run_side_by_side():
    def f(layer):
        return lambda ws, x: lax.map(lambda x: network(layer)(ws, x), tnp.stack([x, 2 * x, 3 * x]))

    called, plain = (steps_of(f(x), *inputs(5), kind=Loop) for x in (tj.jit(layer), layer))
    assert [x.is_parallel for x in called] == [x.is_parallel for x in plain]


def test_a_check_that_fails_in_a_call_stops_the_caller():
    seen = []

    @tj.jit
    def picking(w, x, n):
        tj.debug.callback(lambda n: seen.append(int(n)), n)
        return layer(w, x) + x[n]

    @tj.jit
    def f(ws, x, first):
        for n, w in enumerate(ws):
            x = picking(w, x, first + n)
        return x

    assert steps_of(f, *inputs(6), 0, kind=Call)
    with pytest.raises(IndexError):
        f(*inputs(6), 38)
    assert seen == [38, 39, 40]


def test_dynamic_sizes():
    gradient = tj.jit(tj.grad(network(tj.jit(layer))), dynamic_shapes={1: "rows, 32"})
    for rows in 40, 3, 77:
        assert_close(gradient(*inputs(6, rows)), tj.grad(network(layer))(*inputs(6, rows)))


def test_the_tools_that_look_at_a_plan():
    f = tj.jit(network(tj.jit(layer)))
    explained = tj.explain(f, *inputs(6))
    assert str(explained.plan).count("call[layer]") == 6
    assert "call layer" in str(explained.to_dot())
    assert "test_subroutines.py" in str(explained.profile(0.01))
    with tj.debug_mode():
        assert_close(f(*inputs(6)), network(layer)(*inputs(6)))


def test_launches_are_a_table_so_code_does_not_grow_with_depth():
    gradient = tj.grad(network(layer))
    lines = [tj.explain(gradient, *inputs(n)).mlir.partition("func @main")[2].count("\n") for n in (4, 12)]
    assert lines[1] <= 1.2 * lines[0]


def test_a_failure_stops_a_table_of_calls():
    seen = []

    @tj.jit
    def checked(w, x, i):
        tj.debug.callback(seen.append, i)
        return layer(w, x) + x[i]

    def f(ws, x, first):
        for n, w in enumerate(ws):
            x = checked(w, x, first + n)
        return x

    with pytest.raises(IndexError, match="40"):
        tj.jit(f)(*inputs(20), 30)
    assert seen == list(range(30, 41))
