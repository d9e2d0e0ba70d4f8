"""Gradients that are summed over a batch, a loop's steps or many uses are as accurate as other sums."""

import ml_dtypes
import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import checkpoint, grad, hessian, jit, lax, vmap

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
STEPS = {
    BFLOAT16: 1000,
    np.dtype("float16"): 5000,
    np.dtype("float32"): 300_000,
    np.dtype("float64"): 300_000,
}
TENTH = 0.1


def wide(x):
    return x.astype("float64")


def whole(w, i):
    return wide(w * TENTH).sum()


def indexed(w, i):
    return wide(w[i] * TENTH)


def in_branch(w, i):
    return lax.cond(i >= 0, lambda: jit(indexed)(w, i), lambda: wide(tnp.zeros(())))


def scanned(term, w, zeros):
    return lax.scan(lambda total, i: (total + term(w, i), None), 0.0, zeros)[0]


def mapped(term, w, zeros):
    return vmap(lambda i: term(w, i))(zeros).sum()


def looped(term, w, zeros):
    zeros = tnp.asarray(zeros)
    return lax.fori_loop(zeros[0], len(zeros), lambda n, total: total + term(w, zeros[n]), 0.0)


def carried(term, w, zeros):
    step = jit(lambda w, total, i: (w, total + term(w, i)))
    return lax.scan(lambda carry, i: (step(*carry, i), None), (w, 0.0), zeros)[0][1]


def nested(term, w, zeros):
    inner = checkpoint(lambda row: scanned(term, w, row))
    return lax.scan(lambda total, row: (total + inner(row), None), 0.0, zeros.reshape(-1, 20))[0]


def assert_summed(got, count, dtype):
    """To a few roundings in half precision, and otherwise to those of one block of a blocked sum."""
    roundings = 1 if dtype.itemsize == 2 else 64
    assert got.dtype == dtype
    np.testing.assert_allclose(
        float(got), count * float(dtype.type(TENTH)), rtol=roundings * float(ml_dtypes.finfo(dtype).eps)
    )


@pytest.mark.parametrize("dtype", STEPS, ids=str)
@pytest.mark.parametrize(
    ("loop", "term", "size"),
    [
        (scanned, whole, 3),
        (scanned, indexed, 1000),
        (mapped, in_branch, 10_000),
        (looped, whole, 3),
        (looped, indexed, 1000),
        (carried, whole, 70),
        (nested, whole, 3),
        (nested, in_branch, 1000),
    ],
)
def test_a_gradient_over_steps(loop, term, size, dtype):
    zeros = np.zeros(STEPS[dtype], np.int32)
    got = jit(grad(lambda w, zeros: loop(term, w, zeros)))(np.ones(size, dtype), zeros)
    assert_summed(got[0], len(zeros), dtype)


@pytest.mark.parametrize("count", [400, 1000])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_bfloat16_table_under_a_batched_branch(count, compiled):
    def loss(table, indices):
        return vmap(lambda i: lax.cond(i >= 0, lambda: table[i], lambda: 0))(indices).sum()

    slope = jit(grad(loss)) if compiled else grad(loss)
    assert slope(tnp.ones(10_000, BFLOAT16), np.zeros(count, int))[0] == count


@pytest.mark.parametrize(("term", "size"), [(whole, 3), (indexed, 1000)])
@pytest.mark.parametrize(("dtype", "count"), [(BFLOAT16, 600), (np.dtype("float32"), 1200)])
def test_a_gradient_over_a_python_loop(term, size, dtype, count):
    got = grad(lambda w: sum(term(w, 0) for _ in range(count)))(np.ones(size, dtype))
    assert_summed(got[0], count, dtype)


@pytest.mark.parametrize("loop", [scanned, looped])
def test_a_blocked_gradient_has_derivatives_and_keeps_infinity(loop):
    zeros = np.zeros(700, np.int32)
    loss = lambda w: loop(lambda w, i: (w**3).sum() + tnp.sqrt(w[0]), w, zeros)
    np.testing.assert_allclose(jit(hessian(loss))(np.ones(2)), np.diag([700 * 5.75, 700 * 6]), rtol=1e-13)
    np.testing.assert_allclose(jit(grad(lambda w: grad(loss)(w)[1]))(np.ones(2)), [0, 700 * 6], rtol=1e-13)
    np.testing.assert_array_equal(jit(vmap(grad(loss)))(np.array([[0.0, 1.0]] * 9)), [[np.inf, 2100]] * 9)


@pytest.mark.parametrize("columns", [1, 40])
def test_a_weight_gradient_over_a_long_batch(columns):
    x = np.full((1 << 19, 8), TENTH, np.float32)
    got = jit(grad(lambda w, x: (x @ w).sum()))(np.ones((8, columns), np.float32), x)
    np.testing.assert_allclose(got, len(x) * TENTH, rtol=2e-5)  # a tile adds up to 1,024 terms in a row


ADVANCES = {
    "plain": lambda h: h + 0.25,
    "jitted": jit(lambda h: h[::-1] * 1),
    "in a branch": lambda h: lax.cond(h[0] >= 0, lambda: h.at[0].add(0.25), lambda: -h),
}


@pytest.mark.parametrize("dtype", [BFLOAT16, np.dtype("float16")], ids=str)
@pytest.mark.parametrize("advance", ADVANCES)
@pytest.mark.parametrize("is_counted", [True, False], ids=["scan", "while"])
def test_a_carry_in_half_precision_gathers_a_term_at_each_step(is_counted, advance, dtype):
    def loss(h, count):
        step = lambda i, state: (ADVANCES[advance](state[0]), state[1] + whole(state[0], i))
        return lax.fori_loop(0, STEPS[dtype] if is_counted else count, step, (h, 0.0))[1]

    assert_summed(jit(grad(loss))(np.ones(70, dtype), STEPS[dtype])[0], STEPS[dtype], dtype)


def test_a_chain_in_half_precision_gathers_a_term_at_each_link():
    def loss(h):
        return sum(whole(h := h + 0.25, 0) for _ in range(600))

    assert_summed(grad(loss)(np.ones(3, BFLOAT16))[0], 600, BFLOAT16)


def test_reads_in_half_precision_of_which_one_is_used_twice():
    def loss(x):
        once, twice = x[np.array([0, 1])], x[np.array([1, 2])]
        return (once + twice * twice).sum()

    np.testing.assert_array_equal(grad(loss)(np.arange(4, dtype="float16")), [1, 3, 4, 0])
