"""The buffer plan: updates in place, and memory that is reused."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import explain, grad, jit, lax, vmap
from tracejit.kernels.ir import index
from tracejit.kernels.ir.steps import Kernel, Loop, blocks_of
from tracejit.lower_mlir.cpu.pipeline import lower
from tracejit.runtime.native.target import current_target

N = 1003


def each(step, start, count=N):
    return lax.fori_loop(1, count, step, start)


ONE_ELEMENT_A_STEP = {
    "set": lambda u: each(lambda i, u: u.at[i].set(tnp.sin(u[i - 1]) + u[i]), u),
    "read": lambda u: each(lambda i, total: total + tnp.sin(u[i]), 0.0),
    "swap": lambda u: each(lambda i, u: u.at[i].set(u[i - 1]).at[i - 1].set(u[i]), u),
    "add": lambda u: each(lambda i, v: v.at[i // 2].add(u[i] ** 2), tnp.zeros_like(u)),
    "static read": lambda u: each(lambda i, u: u.at[i].set(u[0] * u[i]), u),
    "window": lambda u: each(
        lambda i, u: lax.dynamic_update_slice(u, lax.dynamic_slice(u, [i], [4]) / 2, [4 * i]), u, N // 4
    ),
    "in a branch": lambda u: each(
        lambda i, u: lax.cond(u[i] > 0, lambda: u.at[i].set(tnp.cos(u[i - 1])), lambda: u), u
    ),
    "in a call": lambda u: each(jit(lambda i, u: u.at[i].set(tnp.sin(u[i - 1]))), u),
    "nested": lambda u: each(
        lambda i, u: each(lambda j, u: u.at[i * 10 + j].multiply(u[j]), u, 10), u, N // 10
    ),
    "mapped": lambda u: vmap(lambda u: each(lambda i, u: u.at[i].set(tnp.cos(u[i - 1])), u))(
        tnp.stack([u, -u])
    ),
}


def largest_pass_in_loops(block, inside=False):
    sizes = [0]
    for step in block.steps:
        if inside and isinstance(step, Kernel):
            sizes += [index.extent(store.axes) for store in step.stores]
        sizes += [largest_pass_in_loops(inner, inside or isinstance(step, Loop)) for inner in blocks_of(step)]
    return max(sizes)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("name", ONE_ELEMENT_A_STEP)
def test_a_loop_that_touches_one_element_is_linear(name, order):
    loop = ONE_ELEMENT_A_STEP[name]
    function = grad(lambda u: (loop(u) ** 2).sum()) if order else loop
    u = np.random.default_rng(0).uniform(-1, 1, N)
    assert largest_pass_in_loops(lower(explain(function, u).ir, current_target()).plan.block) <= 10
    with tracejit.disable_jit():
        expected = function(tnp.asarray(u))
    np.testing.assert_allclose(jit(function)(u), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("steps", [0, 1, 4, 5])
def test_a_stencil_alternates_between_two_buffers(steps):
    def relax(u, count):
        return lax.fori_loop(0, count, lambda _, u: u.at[1:-1].set((u[:-2] + u[2:]) / 2), u)

    u = expected = np.random.default_rng(0).random(5000)
    for _ in range(steps):
        expected = np.concatenate([expected[:1], (expected[:-2] + expected[2:]) / 2, expected[-1:]])
    np.testing.assert_array_equal(jit(relax)(u, steps), expected)
    assert explain(relax, u, steps).peak_bytes < 2.1 * u.nbytes


@pytest.mark.parametrize("size", [2, 500])
def test_carries_that_trade_places(size):
    x, y, z = np.arange(3 * size).reshape(3, size)
    rotated = jit(lambda *s: lax.fori_loop(0, 4, lambda _, s: (s[1], s[2], s[0] + 1), s))(x, y, z)
    np.testing.assert_array_equal(rotated, [y + 1, z + 1, x + 2])


def test_temporaries_share_memory():
    def layers(x, w):
        for _ in range(20):
            x = tnp.tanh(x @ w)
        return x

    x = np.ones((4096, 64), np.float32)
    assert explain(layers, x, x[:64]).peak_bytes < 3.2 * x.nbytes


def test_a_backward_pass_computes_activations_again_and_borrows_its_results():
    def loss(weights, x):
        for w in weights:
            x = tracejit.nn.gelu(x @ w)
        return (x**2).sum()

    rng = np.random.default_rng(0)
    x, *weights = rng.standard_normal((13, 512, 512), np.float32) / 16
    # Each layer keeps its product alone, and many keep that in a gradient that is still to be written.
    assert explain(tracejit.grad(loss), weights, x).peak_bytes < (12 + 12 + 1) * x.nbytes
    for got, expected in zip(*(f(weights, 16 * x) for f in (jit(tracejit.grad(loss)), tracejit.grad(loss)))):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * abs(expected).max())


def test_a_relu_keeps_its_mask_for_the_backward_pass_and_not_its_values():
    def loss(weights, x):
        for w in weights:
            x = tracejit.nn.relu(x @ w).reshape(len(x), -1, 16).mean(-1)
        return x.sum()

    weights, x = [np.ones((32, 512), np.float32)] * 12, np.ones((1024, 32), np.float32)
    activation = 4 * 1024 * 512
    assert explain(tracejit.grad(loss), weights, x).peak_bytes < 7 * activation
