"""Loops and branches with middling bodies, which run in one block."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import default_device, grad, jit, lax


def whole(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.fixture
def grids(gpu, monkeypatch):
    """The blocks and threads of each launch."""
    found, launch = [], gpu.driver.launch
    monkeypatch.setattr(
        gpu.driver, "launch", lambda one: (found.append((one.blocks, one.threads)), launch(one))
    )
    return found


def test_a_factorization_written_as_a_loop_is_one_block(gpu, grids):
    def cholesky(a):
        rows = tnp.arange(len(a))

        def step(k, a):
            column = tnp.where(rows >= k, a[:, k] / tnp.sqrt(a[k, k]), 0)
            return (a - tnp.where(rows > k, column, 0) * column[:, None]).at[:, k].set(column)

        return lax.fori_loop(0, len(a), step, a)

    a = whole(24, 24) @ whole(24, 24).T + 24 * np.eye(24, dtype=np.float32)
    np.testing.assert_allclose(np.tril(np.asarray(jit(cholesky)(a))), np.linalg.cholesky(a), atol=1e-5)
    assert len(grids) <= 8 and (1, 512) in grids


@pytest.mark.parametrize("steps", [0, 3, 4])
def test_a_while_with_reductions_a_branch_and_a_carry_that_moves(gpu, grids, steps):
    def step(numpy, choose, state):
        count, total, x = state
        x = choose(count % 2 == 0, lambda: numpy.roll(x, 1) + x, lambda: x - x.max())
        return count + 1, total + x.sum(), x

    def run(x, steps):
        start = 0, np.float32(0), x
        return lax.while_loop(lambda s: s[0] < steps, lambda s: step(tnp, lax.cond, s), start)

    expected = 0, np.float32(0), whole(700)
    results = jit(run)(expected[2], steps)
    assert gpu.calls["download"] == 0 and (1, 512) in grids
    for _ in range(steps):
        expected = step(np, lambda which, f, g: f() if which else g(), expected)
    for got, value in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, value)


def test_a_small_recurrent_network_and_its_gradient(gpu, grids):
    def loss(w, xs):
        cell = lambda h, x: (tnp.tanh(h @ w + x), h.sum(1))
        return (lax.scan(cell, tnp.zeros(xs.shape[1:], xs.dtype), xs)[1] ** 2).sum()

    w, xs = whole(16, 16) / 8, whole(6, 8, 16) / 4
    got = np.asarray(jit(grad(loss))(w, xs))
    assert len(grids) <= 12
    with default_device("cpu"):
        np.testing.assert_allclose(got, jit(grad(loss))(w, xs), rtol=1e-4, atol=1e-4)


def test_a_failed_check_stops_the_whole_block(gpu, grids):
    run = jit(lambda x, picks: lax.scan(lambda x, i: (x + x[i], None), x, picks)[0])
    x = whole(100)
    np.testing.assert_array_equal(run(x, np.array([5, 5, 7])), x + 3 * x[5] + (x[7] + 3 * x[5]))
    assert (1, 128) in grids
    with pytest.raises(IndexError, match="123"):
        run(x, np.array([5, 123, 456])).block_until_ready()


@pytest.mark.parametrize(("how", "ufunc"), [("min", np.minimum), ("max", np.maximum), ("add", np.add)])
def test_float_updates_that_collide_in_a_small_table(gpu, how, ufunc):
    xs, places = whole(3, 100), np.arange(100) % 4

    def run(xs, places):
        return lax.scan(lambda c, x: (getattr((c * 2).at[places], how)(x), c.sum()), tnp.zeros(4), xs)[0]

    expected = np.zeros(4, np.float32)
    for x in xs:
        ufunc.at(expected := expected * 2, places, x)
    np.testing.assert_array_equal(jit(run)(xs, places), expected)
