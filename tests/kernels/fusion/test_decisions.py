"""Fusion alone: which kernels it makes, and the reason that it gives for each fusion refused."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.kernels.building import fused, kernels_of
from tracejit import debug, lax
from tracejit.kernels.fusion import groups, heuristics
from tracejit.kernels.fusion.reasons import Reason
from tracejit.kernels.ir import ops
from tracejit.kernels.ir.steps import Loop, Matmul, StoreMode, all_steps

INDICES = np.zeros(50, np.int32)


def refusals(block):
    return [(x.producer, x.consumer, x.reason) for kernel in kernels_of(block) for x in kernel.refusals]


def test_a_chain_through_views_and_a_row_reduction_is_one_kernel():
    block = fused(lambda x: tnp.exp(x.T[1:]) - x.T[1:].max(1, keepdims=True), (40, 30))
    (kernel,) = block.steps
    assert (kernel.operands, kernel.results) == (list(block.inputs), list(block.outputs))
    assert sorted(kernel.operations) == ["exp", "reduce_max", "sub"]
    assert not kernel.refusals


def test_a_matmul_takes_an_epilogue():
    (kernel,) = fused(lambda x, w: tnp.tanh(x @ w), (32, 32), (32, 32)).steps
    (store,) = kernel.stores
    assert store.value.op.name == "tanh" and isinstance(store.value.args[0], Matmul)


def test_siblings_share_a_kernel_only_if_they_share_an_input():
    assert len(fused(lambda x: (tnp.sin(x), tnp.cos(x)), (100,)).steps) == 1
    assert len(fused(lambda x, y: (tnp.sin(x), tnp.cos(y)), (100,), (100,)).steps) == 2


@pytest.mark.parametrize(("accumulates", "mode"), [(True, StoreMode.ACCUMULATE), (False, StoreMode.WRITE)])
def test_a_sum_down_columns_accumulates_where_the_target_can(accumulates, mode):
    (kernel,) = fused(lambda x: x.sum(0), (1000, 100), accumulates=accumulates).steps
    assert [(x.mode, x.combine) for x in kernel.stores] == [(mode, ops.ADD if accumulates else ops.SET)]


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((64, 2), {}, (True, False)),
        ((4, 5000), {}, (False, True)),
        ((4, 5000), {"shares_steps": False}, (False, False)),
    ],
)
def test_independent_steps_run_in_lanes_or_in_tasks(shape, options, expected):
    (loop,) = fused(lambda xs: lax.map(tnp.cumsum, xs), shape, **options).steps
    assert isinstance(loop, Loop) and (loop.in_lanes, loop.in_tasks) == expected


def test_every_step_has_its_source_lines():
    def function(x):
        y = lax.fori_loop(0, 3, lambda i, y: tnp.sin(y), x.T)  # loop
        debug.print("{}", y)  # print
        return lax.cond(y[0, 0] > 0, lambda: y, lambda: tnp.zeros_like(y))  # branch

    steps = list(all_steps(fused(function, (30, 20))))
    lines = {(type(step).__name__, x.text.split("# ")[1]) for step in steps for x in step.sources}
    assert lines >= {("Kernel", "loop"), ("Loop", "loop"), ("HostCall", "print"), ("Branch", "branch")}
    assert all(step.sources for step in steps if getattr(step, "operations", ()) != ("fill",))


def shifted_sum(y, count):
    return sum(y[n : n + 100] for n in range(count))


def updated(x, i):
    old = x[:4]
    return x.at[i].set(1.0, mode="clip"), tnp.sin(old)


def is_peak(x):
    sums = (x * x).sum(-1)
    return sums == sums.max(1, keepdims=True)


def shuffled(x):
    for _ in range(8):
        x = x.reshape(6, 35).T.reshape(10, 21).T
    return tnp.sin(x)


def masked_late(x):
    y = tnp.cumsum(x)
    mask, z = y > 0, y
    for _ in range(5):
        z = tnp.cumsum(z)
    return tnp.where(mask, z, 0)


def windows(x):
    return lax.reduce_window(tnp.sin(x), 0.0, lax.add, (20,), (1,), "VALID")


REFUSED = {
    Reason.STEP_OPERAND: ("sin", "scan", lambda x: lax.map(tnp.cumsum, tnp.sin(x)), (5, 7)),
    Reason.MATMUL_OPERAND: ("sin", "dot_general", lambda x: tnp.sin(x).T @ x, (32, 32)),
    Reason.VECTOR_OPERAND: ("sin", "dot_general", lambda m, v: m @ tnp.sin(v), (64, 64), (64,)),
    Reason.INDICES: ("exp", "gather", lambda x: tnp.take(x, tnp.exp(x).astype(int), mode="clip"), (50,)),
    Reason.UPDATED: ("sin", "scatter", lambda x, i: tnp.sin(x).at[i].set(1.0, mode="clip"), (99,), INDICES),
    Reason.OWN_LOOPS: ("cumulative", "sin", lambda x: tnp.sin(tnp.cumsum(x)), (50,)),
    Reason.REPEATED_SUM: ("reduce_sum", "eq", is_peak, (9, 16, 8)),
    Reason.SHARED_MATRIX: ("dot_general", "sin", lambda a, x: (tnp.sin(a @ x), x @ a), (600, 600), (600,)),
    Reason.MASK: ("lt", "select", masked_late, (1 << 17,)),
    Reason.READ_BEFORE_UPDATE: ("slice", "sin", updated, (99,), INDICES),
    Reason.DEEP_INDEX: ("transpose", "sin", shuffled, (210,)),
    Reason.MANY_PARTS: ("concatenate", "sin", lambda *xs: tnp.sin(tnp.concatenate(xs)), *[(20,)] * 5),
    Reason.SLIDING_WINDOWS: ("sin", "reduce_sum", windows, (200,)),
    Reason.MANY_COPIES: ("neg", "add", lambda x: shifted_sum(-x, 9), (5000,)),
    Reason.RECOMPUTED: ("sin", "add", lambda x: shifted_sum(tnp.sin(x), 2), (101,)),
    Reason.STORED_ANYWAY: ("sin", "neg", lambda x: (y := tnp.sin(x), -y[::2]), (50,)),
    Reason.EPILOGUE: ("dot_general", "reduce_max", lambda x: (x @ x).max(1), (32, 32)),
    Reason.NO_REDUCTIONS: ("reduce_max", "cumulative", lambda x: tnp.cumsum(x.max(1)), (30, 40)),
    Reason.LEADING_AXES: ("reduce_sum", "sin", lambda x: tnp.sin(x.sum(0)), (1000, 100)),
    Reason.SERIAL: ("reduce_max", "mul", lambda x, y: x.max() * y, (20,), (100_000,)),
    Reason.SHORT_ROWS: ("reduce_max", "sin", lambda x: tnp.exp(tnp.sin(x.max(1))), (100, 20)),
}


@pytest.mark.parametrize("reason", REFUSED, ids=lambda reason: reason.name)
def test_the_reason_for_a_refusal(reason):
    producer, consumer, function, *args = REFUSED[reason]
    assert (producer, consumer, reason) in refusals(fused(function, *args))


def test_a_full_kernel_is_a_reason(monkeypatch):
    monkeypatch.setattr(groups, "MAX_OPERATIONS", 2)
    assert refusals(fused(lambda x: tnp.exp(tnp.cos(tnp.sin(x))), (50,))) == [("sin", "cos", Reason.FULL)]


def test_every_reason_is_tested():
    assert {*REFUSED, Reason.FULL} == set(Reason)


def test_a_consumer_in_the_kernel_that_stores_a_value_is_not_listed():
    def function(x):
        y = tnp.sin(x)
        return tnp.cumsum(tnp.exp(y).reshape(-1)[::-1]), y

    assert refusals(fused(lambda x: (y := tnp.sin(x), tnp.exp(y)), (heuristics.SMALL,))) == []
    assert refusals(fused(function, (50,))) == [("sin", "exp", Reason.STORED_ANYWAY)]
