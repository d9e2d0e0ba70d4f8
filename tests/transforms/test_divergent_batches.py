"""Under vmap, a lane that a branch or a loop leaves out cannot hang, raise, print or spoil a gradient.

Small bodies run lane by lane and large ones stay batched, so each test runs at both widths.
"""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import debug, grad, jit, lax, vmap

pytestmark = pytest.mark.parametrize("width", [2, 100], ids=["small", "large"])

SIGNS = [[3, -1, 0, 6, -2, 1, 1, -1, 20], [-1] * 9, [3] * 9]


def rows(values, width):
    return np.array(values, float)[:, None] * np.ones(width)


def test_it_cannot_hang(width):
    def double(x):
        return lax.while_loop(lambda x: x.mean() < 10, lambda x: x * 2, x)

    function = lambda x: lax.cond(x[0] > 0, double, lambda x: x, x)
    both = jit(lambda x: (vmap(function)(x), grad(lambda x: vmap(function)(x).sum())(x)))
    factors = {3: 4, 6: 2, 1: 16}
    for values in SIGNS:
        slopes = rows([factors.get(value, 1) for value in values], width)
        assert_close(both(rows(values, width)), (rows(values, width) * slopes, slopes))


def test_a_finished_lane_cannot_hang_an_inner_loop(width):
    def step(x):
        return lax.while_loop(lambda y: y.mean() < 10, lambda y: y * 2, x)[0] * 0 + x - 1

    function = jit(vmap(lambda x: lax.while_loop(lambda x: x.mean() > 0, step, x)))
    assert_close(function(rows(SIGNS[0], width)), rows(np.minimum(SIGNS[0], 0), width))


def test_it_cannot_hang_on_a_shared_operand(width):
    def function(x, stuck):
        spin = lambda: x + lax.while_loop(lambda y: y.mean() < 10, lambda y: y * 2, stuck)
        return lax.cond(x[0] > 0, spin, lambda: x)

    x = rows(SIGNS[1], width)
    assert_close(vmap(function, (0, None))(x, np.zeros(width)), x)


def test_it_cannot_raise(width):
    table = tnp.asarray(rows([10, 20, 30], width))
    guarded = jit(vmap(lambda i, limit: lax.cond(i < limit, lambda: table[i], lambda: -table[0]), (0, None)))
    indices = np.array([0, 7, 2, 3, 1, 99, 0, 0, 5])
    assert_close(guarded(indices, 3), rows([10, -10, 30, -10, 20, -10, 10, 10, -10], width))
    assert_close(guarded(indices + 3, 3), rows([-10] * 9, width))
    with raises(IndexError, "index 3 "):
        guarded(indices, 4)
    total = vmap(lambda start: lax.fori_loop(start, 3, lambda i, x: x + table[i], 0 * table[0]))
    assert_close(total(indices), rows([60, 0, 30, 0, 50, 0, 60, 60, 0], width))


def test_it_cannot_fail_a_check(width):
    def root(x):
        debug.check((x > 0).all(), "negative")
        return tnp.sqrt(x)

    x = rows(SIGNS[0], width)
    assert_close(vmap(lambda x: lax.cond(x[0] > 0, root, tnp.abs, x))(x), np.where(x > 0, abs(x) ** 0.5, -x))


def test_it_cannot_print(width):
    log = []

    def note(x):
        debug.callback(lambda x: log.append(float(x)), x.mean())
        return x - 1

    vmap(lambda x: lax.cond(x[0] > 0, note, lambda x: x, x))(rows([3, -1, 5], width))
    assert log == [3, 5]
    log.clear()
    vmap(lambda x: lax.while_loop(lambda x: x[0] > 0, note, x))(rows([2, -1, 1], width))
    assert sorted(log) == [1, 1, 2]


def test_it_cannot_spoil_a_shared_gradient(width):
    def lane(w, x):
        return lax.cond(x[0] > 0, lambda: (tnp.log(x) @ w) ** 2, lambda: 0.0)

    first = grad(lambda w, x: vmap(lane, (None, 0))(w, x).sum(), (0, 1))
    both = jit(lambda w, x: (first(w, x), grad(lambda w: first(w, x)[0].sum())(w)))
    w = np.full(width, 1 / width)
    for values in SIGNS:
        x = rows(values, width)
        logs = np.log(np.where(x > 0, x, 1))
        by_x = 2 * logs * w / np.where(x > 0, x, 1)
        assert_close(both(w, x), ((2 * (logs**2).sum(0), by_x), 2 * width * (logs**2).sum(0)))


def test_a_finished_lane_cannot_spoil_a_gradient(width):
    def lane(w, x):
        return lax.while_loop(lambda x: x.mean() > 0, lambda x: w * tnp.sqrt(x) - 3, x).mean()

    gradient = jit(grad(lambda w, x: vmap(lane, (None, 0))(w, x).sum(), (0, 1)))
    by_w, by_x = gradient(1.0, rows([4, -1, 0, 49], width))
    assert_close(by_w, 2 + (2 + 7 / 4))
    assert_close(by_x, rows([1 / 4, 1, 1, 1 / 56], width) / width)


def test_switch_and_nested_vmaps(width):
    table = tnp.asarray(rows([10, 20], width))
    branches = [lambda i, x: x + table[i], lambda i, x: tnp.log(x), lambda i, x: tnp.cumsum(x) * 0 + i]
    function = vmap(vmap(lambda i, x: lax.switch(i, branches, i, x), (None, 0)), (0, None))
    x = rows([1, 2], width)
    assert_close(function(np.array([2, 0, 1, 9]), x), np.stack([0 * x + 2, x + 10, np.log(x), 0 * x + 9]))
    assert function(np.zeros(0, int), x).shape == (0, 2, width)
