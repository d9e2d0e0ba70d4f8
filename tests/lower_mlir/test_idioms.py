"""Idioms of JAX programs that have schedules of their own: each gives NumPy's values, by that schedule."""

import numpy as np
import pytest

import tracejit as tj
import tracejit.numpy as tnp
from tracejit import lax, nn
from tracejit.kernels.ir.steps import Loop, Reduce, StoreMode, all_steps
from tracejit.kernels.loops.masks import live_bounds
from tracejit.kernels.loops.normalize import normalize
from tracejit.lower_mlir.cpu.kernel_stages import stages_of
from tracejit.lower_mlir.cpu.scheduling.short_rows import short_rows_stage
from tracejit.runtime.native.target import current_target
from tracejit.scipy import signal

rng = np.random.default_rng(0)


def agree(function, *args, tolerance=1e-12):
    with tj.disable_jit():
        expected = function(*tj.tree.map(tnp.asarray, args))
    for found, wanted in zip(tj.tree.leaves(tj.jit(function)(*args)), tj.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    return tj.explain(function, *args)


def inner(x):
    return x[1:-1, 1:-1]


STENCILS = {
    "two arrays": lambda a, b: (a.at[1:-1, 1:-1].set(b[2:, 1:-1] - b[1:-1, :-2]), b),
    "its own element": lambda a, b: (a.at[1:-1, 1:-1].set(inner(a) * 0.5 + b[2:, 2:]), b),
    "its neighbours": lambda a, b: (a.at[1:-1, 1:-1].set(a[2:, 1:-1] / 2 - a[1:-1, :-2] / 2), b),
    "the old array too": lambda a, b: (c := a.at[1:-1, 1:-1].set(inner(b)), c - a),
}


@pytest.mark.parametrize("name", STENCILS)
def test_a_stencil_is_written_in_place_unless_the_old_values_are_needed(name):
    explained = agree(
        lambda *xs: lax.fori_loop(0, 5, lambda _, xs: STENCILS[name](*xs), xs), *rng.normal(size=(2, 20, 23))
    )
    (loop,) = (x for x in all_steps(explained.plan.block) if isinstance(x, Loop))
    updates = [x for x in loop.body.steps if x.stores[0].mode is StoreMode.UPDATE]
    in_place = name in ("two arrays", "its own element")
    assert len(updates) == in_place and (not in_place or (len(loop.body.steps), len(loop.swaps)) == (1, 0))


MASKED = {
    "below": lambda x, n, i: tnp.where(n < i, x, 0).sum(),
    "between": lambda x, n, i: tnp.where((n >= i) & (n <= 2 * i - 9), x, -np.inf).max(),
    "inverted": lambda x, n, i: tnp.where(n + 3 > i, 1, 1 + x / 99).prod(),
    "a product": lambda x, n, i: tnp.where(n < i, x, 0) @ x[tnp.where(n < i, n // 2, 0)],
}


def is_bounded(explained):
    sums = [x for kernel in explained.kernels for x in kernel.nodes if isinstance(x, Reduce)]
    return any(live_bounds([(x.combine, x.args[0])], x.over[0], set()) for x in sums)


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_on_positions_bounds_the_loop(name):
    function, x = lambda x, i: MASKED[name](x, tnp.arange(len(x)), i), rng.normal(size=203)
    compiled = tj.jit(function)
    for x[0] in 1, np.inf:
        for i in -(2**40), -1, 0, 1, 15, 16, 17, 100, 202, 203, 204, 2**40:
            np.testing.assert_allclose(compiled(x, i), function(tnp.asarray(x), i), rtol=1e-12, atol=1e-12)
    assert is_bounded(tj.explain(function, x, 3))


def test_a_mask_may_depend_on_the_row():
    below = lambda x, i: tnp.where(tnp.arange(70)[:, None] + tnp.arange(90) <= i, x, 0).sum(1)
    for i in -1, 40, 120:
        agree(below, rng.normal(size=(70, 90)), i)


def test_a_mask_on_one_factor_keeps_the_nan_of_the_other():
    x = np.r_[np.ones(200), np.inf]
    explained = agree(lambda x, i: tnp.where(tnp.arange(201) < i, x, 0) @ x, x, 3)
    assert not is_bounded(explained)


def test_indices_from_a_table_are_checked_where_they_are_used():
    table, rows = np.array([0, 1, 7, 2]), rng.choice([0, 1, 3], 50_000)
    f = tj.jit(lambda x, table, rows: x[table[rows]].sum())
    assert f(np.arange(3), table, rows) == table[rows].sum()
    rows[41_234] = 2
    with pytest.raises(IndexError, match="index 7"):
        f(np.arange(3), table, rows)


def test_reflection_is_stored_before_a_convolution():
    blur = lambda x, h: signal.convolve2d(tnp.pad(x, 3, mode="reflect"), h, "valid")
    explained = agree(blur, rng.normal(size=(40, 40)), rng.normal(size=(7, 7)))
    assert "concatenate" not in explained.kernels[-1].operations


@pytest.mark.parametrize("order", [1, -1])
def test_two_products_with_vectors_read_their_matrix_once(order):
    def both(a, x, y):
        return [product() + 1 for product in (lambda: a @ x, lambda: y @ a)[::order]]

    explained = agree(both, rng.normal(size=(400, 400)), *rng.normal(size=(2, 400)), tolerance=1e-11)
    assert sum("dot_general" in kernel.operations for kernel in explained.kernels) == 1


@pytest.mark.parametrize(("length", "dtype"), [(5, "f4"), (10, "f4"), (16, "f4"), (23, "f4"), (7, "f8")])
def test_short_rows_lie_side_by_side(length, dtype):
    x, w = rng.normal(size=(517, length)).astype(dtype), rng.normal(size=length).astype(dtype)
    x[-1] = x[0]
    function = lambda x, w: (nn.softmax(x * w), x.max(-1))
    explained = agree(function, x, w, tolerance=2e-6)
    assert any(short_rows_stage(part, current_target()) for x in explained.kernels for part in normalize(x))
    first, *_, last = np.asarray(tj.jit(function)(x, w)[0])
    np.testing.assert_array_equal(first, last)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("how", ["add", "max"])
def test_threads_share_a_histogram(dtype, how):
    def deposit(table, places, values):
        for shift in 0, 1:
            table = getattr(table.at[places + shift], how)(values, mode="drop")
        return table

    args = np.full(50, -0.0, dtype), rng.integers(3, 60, 70_001), rng.integers(-9, 9, 70_001).astype(dtype)
    explained = agree(deposit, *args, tolerance=1e-6)
    results = []
    for threads in 1, 16:
        with tj.config.override(num_threads=threads):
            results.append(tj.jit(deposit)(*args).tobytes())
            stages = [
                x
                for kernel in explained.kernels
                if kernel.ordered
                for x in stages_of(kernel, current_target())
            ]
    assert results[0] == results[1] and results[0][:8] == args[0].tobytes()[:8]
    assert max(stage.tasks for stage in stages) == 16


def test_the_gradient_of_four_long_heads_has_tasks_for_many_threads():
    gradient = tj.grad(lambda q, k, v: (nn.softmax(q @ k.mT / 4) @ v).var(), (0, 1, 2))
    agree(gradient, *rng.normal(size=(3, 500, 8)))
    long = tj.ShapeDtypeStruct((4, 4096, 64), np.float32)
    assert tj.explain(gradient, long, long, long).speedup(16) >= 12


def test_a_serial_loop_allows_no_speed_up():
    explained = tj.explain(lambda x: lax.scan(lambda c, y: (c * y + 1, c), 0.0, x), np.ones(100_000))
    assert explained.speedup(16) == 1 and "speed-up" not in repr(explained)
    assert "16.0x on 16 threads" in repr(tj.explain(tnp.sin, tj.ShapeDtypeStruct((1 << 24,), np.float32)))


@pytest.mark.parametrize("steps", [4, 5])
@pytest.mark.parametrize("products", [0, 20])
def test_a_swapped_carry_is_copied_back_only_after_an_odd_number_of_steps(steps, products):
    def smooth(a):
        for _ in range(products):  # so many that launches are a table
            a = tnp.tanh(a @ a)
        return lax.fori_loop(0, steps, lambda _, a: STENCILS["its neighbours"](a, a)[0], a)

    agree(smooth, rng.normal(size=(40, 40)) / 9, tolerance=1e-9)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32, np.float64])
def test_a_column_is_read_and_written_without_gathers(dtype):
    def f(x, j):
        return x.at[:, j].set(tnp.maximum(x[:, j + 1], x[:, j + 2]))

    x = (rng.normal(size=(13, 11)) * 2).astype(np.int16).astype(dtype)
    agree(f, x, 3)
    assert "masked.gather" not in tj.explain(f, x, 3, target="avx2").mlir


def test_a_read_that_ends_before_an_update_is_not_copied():
    def f(x):
        return lax.fori_loop(1, 20, lambda i, x: x.at[i, 0].set(tnp.tanh(x[i] @ x[i - 1])), x)

    (loop,) = (x for x in all_steps(agree(f, rng.normal(size=(20, 40))).plan.block) if isinstance(x, Loop))
    assert not any(y.size == 40 for x in loop.body.steps for y in x.results)
    assert not loop.swaps


def test_a_masked_integer_needs_no_index_check():
    plan = agree(lambda x, n: x[n & 7], rng.normal(size=8), np.arange(-20, 20)).plan
    assert "HostCall" not in str(plan)


def test_a_long_chain_runs_two_vectors_at_once_on_large_arrays():
    def width(size):
        chain = lambda x: tnp.exp(tnp.tanh(tnp.log(tnp.exp(tnp.tanh(tnp.log(x))))))
        return "<16 x float>" in tj.explain(chain, np.ones(size, np.float32), target="avx2").llvm

    assert width(100_000) and not width(1000)


def test_a_few_rows_prefetch_a_matrix_that_comes_from_memory():
    def prefetches(length):
        x, w = (tj.ShapeDtypeStruct(shape, np.float32) for shape in [(8, length), (length, 2000)])
        return tj.explain(tnp.matmul, x, w, target="avx2").mlir.count("prefetch")

    assert prefetches(30_000) > prefetches(1000) + 1
