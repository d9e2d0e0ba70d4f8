"""Run time and compile time grow in proportion to what a program does."""

import sys

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import explain, grad, jit, lax, vmap
from tracejit.kernels.ir import index
from tracejit.kernels.ir.steps import Kernel, Loop, blocks_of
from tracejit.lower_mlir.cpu.pipeline import lower
from tracejit.runtime.native.target import current_target

N = 403


def metropolis(i, x):
    proposed = x.at[i].multiply(-1)
    return tnp.where(proposed[i] * (proposed[i - 1] + proposed[(i + 1) % N]) > 0, proposed, x)


@jit
def accumulate(i, x):
    return x.at[i].add(x[i - 1])


def swap(i, x):
    return tnp.where(x[i] < x[i - 1], x.at[i].set(x[i - 1]).at[i - 1].set(x[i]), x)


CONDITIONAL_STEPS = {
    "where": lambda i, x: tnp.where(x[i] > 0, x.at[i].add(1), x),
    "both sides": lambda i, x: tnp.where(x[i] > 0, x.at[i].add(1), x.at[i - 1].set(x[i] * 2)),
    "select": lambda i, x: lax.select(x[i] > 0, x, x.at[i].multiply(3)),
    "cond": lambda i, x: lax.cond(x[i] > 0, lambda: x.at[i].add(1), lambda: x),
    "switch": lambda i, x: lax.switch((x[i] * 3).astype(int), [lambda: x, lambda: x.at[i].set(x[i - 1])]),
    "jitted update": lambda i, x: tnp.where(x[i] > 0, accumulate(i, x), x),
    "maximum": lambda i, x: x.at[i].max(x[i - 1] / 2),
    "reshaped": lambda i, x: x.at[i].add(x.reshape(13, 31).T[i % 31, i % 13]),
    "proposal": metropolis,
    "swap": swap,
}


def counted(step, x):
    return lax.fori_loop(1, N, step, x)


def until_done(step, x):
    more = lambda state: state[0] < N - (state[1][0] > 0)
    return lax.while_loop(more, lambda state: (state[0] + 1, step(*state)), (1, x))[1]


TRANSFORMS = {
    "plain": lambda step: lambda x: counted(step, x[0]),
    "grad": lambda step: grad(lambda x: (counted(step, x[0]) ** 2).sum()),
    "vmap": lambda step: vmap(lambda x: counted(step, x)),
    "vmap of while": lambda step: vmap(lambda x: until_done(step, x)),
}


def elements_written(block):
    """In one run, if every `while` takes N steps."""
    total = 0
    for step in block.steps:
        if isinstance(step, Kernel):
            total += sum(index.extent(store.axes) for store in step.stores)
        steps = (N if step.test else step.length) if isinstance(step, Loop) else 1
        total += steps * sum(map(elements_written, blocks_of(step)))
    return total


def assert_linear(function, x):
    assert elements_written(lower(explain(function, x).ir, current_target()).plan.block) < N * N / 3


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", CONDITIONAL_STEPS)
def test_a_conditional_update_is_in_place(name, transform):
    step, x = CONDITIONAL_STEPS[name], np.random.default_rng(0).uniform(-1, 1, (3, N))
    function = TRANSFORMS[transform](step)
    assert_linear(function, x)
    if transform == "grad":
        direction, loop = np.cos(x), jit(TRANSFORMS["plain"](step))
        ahead, behind = ((np.asarray(loop(x + h * direction)) ** 2).sum() for h in (1e-7, -1e-7))
        np.testing.assert_allclose(np.vdot(jit(function)(x), direction), (ahead - behind) / 2e-7, rtol=1e-5)
        return
    got = np.asarray(jit(function)(x)).reshape(-1, N)[-1]
    expected = tnp.asarray(x[0 if transform == "plain" else -1])
    for i in range(1, N - (transform == "vmap of while" and bool(got[0] > 0))):
        expected = step(tnp.asarray(i), expected)
    np.testing.assert_array_equal(got, expected)


def conditional_sum(x):
    step = lambda i, total: lax.cond(total > 0, lambda: total + x[i] ** 2, lambda: total + 1)
    return lax.fori_loop(1, N, step, x[0])


@pytest.mark.parametrize(
    "function",
    [vmap(grad(conditional_sum)), grad(lambda x: vmap(conditional_sum)(x).sum())],
    ids=["vmap of grad", "grad of vmap"],
)
def test_the_batched_gradient_of_a_conditional_read_is_in_place(function):
    x = np.random.default_rng(0).uniform(-1, 1, (3, N)).astype(np.float32)
    assert_linear(function, x)
    expected = 2 * x
    expected[:, 0], expected[x[:, 0] <= 0, 1] = 1, 0
    np.testing.assert_array_equal(jit(function)(x), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("offsets", [0, np.array([0, -1, 0])], ids=["one", "repeated"])
def test_an_update_in_half_precision_is_in_place(dtype, offsets):
    function = lambda x: counted(lambda i, x: x.at[i + offsets].add(1), x)
    x, expected = tnp.zeros(N, dtype), np.zeros(N)
    assert_linear(function, x)
    np.add.at(expected, np.add.outer(np.arange(1, N), offsets), 1)
    np.testing.assert_array_equal(np.asarray(jit(function)(x), float), expected)


CHAINS = {
    "transposes": lambda np, x, order: x.reshape(30, 50).T.reshape(-1),
    "gathers": lambda np, x, order: x[order],
    "indices": lambda np, x, order: order[x],
    "rolls": lambda np, x, order: np.roll(x.reshape(30, 50), (3, 7), (0, 1)).reshape(-1),
    "shuffles": lambda np, x, order: np.stack([x[:750], x[750:]], 1).reshape(-1),
    "two views": lambda np, x, order: (x[::-1] + x.reshape(30, 50).T.reshape(-1)) % 1500,
}


def with_calls_counted(function, *args):
    calls, previous = 0, sys.getprofile()

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        return function(*args), calls
    finally:
        sys.setprofile(previous)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_compiles_in_linear_time(name):
    def chain(np, count, x, order):
        for _ in range(count):
            x = CHAINS[name](np, x, order)
        return x

    arguments, work = (np.arange(1500), np.random.default_rng(0).permutation(1500)), []
    for count in (1, 20, 60):
        program = explain(lambda *args, count=count: chain(tnp, count, *args), *arguments).ir
        work.append(with_calls_counted(lower, program, current_target())[1])
    assert work[2] < 5 * work[1]
    count = 200 if name == "gathers" else 20
    got = jit(lambda *args: chain(tnp, count, *args))(*arguments)
    np.testing.assert_array_equal(got, chain(np, count, *arguments))


def test_no_pass_recurses_along_a_program():
    def chain(x, order):
        for _ in range(1100):  # Python's own limit is 1,000 frames
            x, order = -x[::-1], 8 - order
        return x[order] @ x

    x, order = np.arange(9.0), np.arange(9) // 2
    np.testing.assert_array_equal(jit(grad(chain))(x, order), np.bincount(order, x, 9) + x[order])


def test_nested_loops_are_traced_a_few_times():
    traces = []

    def nest(depth, x):
        if depth == 0:
            traces.append(None)
            return x
        return lax.fori_loop(0, 2, lambda _, total: total + nest(depth - 1, x), 0.0)

    got = jit(lambda x: nest(10, x))(np.float32(1))
    assert (got, got.dtype) == (1024, np.float32)
    assert len(traces) <= 11


def test_nested_unrolling_is_refused_before_it_is_done():
    def inner(_, x):
        return lax.fori_loop(0, 2000, lambda _, x: tnp.sin(x), x, unroll=True)

    with pytest.raises(ValueError, match="at most 1,000,000 operations"):
        jit(lambda x: lax.fori_loop(0, 2000, inner, x, unroll=True))(1.0)
