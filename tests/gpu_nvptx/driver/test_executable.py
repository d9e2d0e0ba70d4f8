"""What the host does in a compiled call: graphs, loops, branches, checks and callbacks."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import debug, grad, jit, lax, vmap
from tracejit.gpu_nvptx.codegen import control_flow
from tracejit.gpu_nvptx.driver import unrolling

X = np.linspace(1, 2, 6000, dtype=np.float32).reshape(60, 100)


@pytest.fixture
def host_loops(monkeypatch):
    """No loop fits in one block, and a graph holds only a few steps."""
    monkeypatch.setattr(control_flow, "_BLOCK_POINTS", 0)
    monkeypatch.setattr(unrolling, "GRAPH_LAUNCHES", 4)


def close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-5, atol=1e-5)


def test_the_second_call_replays_a_graph_with_new_arguments(gpu):
    def spread(x):
        return (x - x.mean(0)).max(1) + x.min()

    function = jit(spread)
    first = function(X)
    launches = gpu.calls["launch"]
    assert launches > 1 and gpu.calls["record"] == 0
    results = [first, function(2 * X), function(3 * X)]
    assert [gpu.calls[name] for name in ("load", "launch", "record", "replay")] == [1, launches, 1, 2]
    for scale, result in enumerate(results, 1):
        close(result, spread(scale * X))


def test_steady_calls_allocate_nothing(gpu):
    step, x = jit(lambda x: x - x.mean(0) + 1), tnp.asarray(X)
    x = step(step(step(x)))
    gpu.calls.clear()
    close(step(step(x)), X - X.mean(0) + 1)
    assert gpu.calls["allocate"] <= 1 and gpu.calls["load"] == 0


@pytest.mark.parametrize("length", [0, 1, 4, 5])
def test_a_scan_of_large_steps_never_waits(gpu, host_loops, length):
    rows, carry, sums = X[:length], X, np.zeros((length, 100))
    step = lambda carry, row: (carry[::-1] + row, carry.sum(0))
    last, stacked = jit(lambda x, rows: lax.scan(step, x, rows, reverse=True))(X, rows)
    assert gpu.calls["download"] == 0
    for n in reversed(range(length)):
        carry, sums[n] = step(carry, rows[n])
    close(last, carry)
    close(stacked, sums)


def test_a_while_loop_and_its_gradient(gpu, host_loops):
    halve = lambda x: lax.while_loop(lambda x: x.sum() > 1000, lambda x: x / 2, x)
    value, gradient = jit(lambda x: (halve(x), grad(lambda x: halve(x).sum())(x)))(X)
    close(value, X / 16)
    close(gradient, np.full(X.shape, 1 / 16))


def test_nested_loops_of_graphs_swap_their_carries_and_move_their_rows(gpu, host_loops):
    def inner(x, rows):
        x = lax.scan(lambda x, row: (x[::-1] + row, None), x, rows)[0]
        return lax.while_loop(lambda x: x.max() > 3, lambda x: x[:, ::-1] / 1.5, x), x[0]

    def even(x, rows):
        return lax.scan(lambda x, row: (x[::-1] + row, x[1]), x, rows[:2], reverse=True)

    function = jit(lambda x, rows: [lax.scan(step, x, rows) for step in (inner, even)])
    operands = X[:3, :20], X[:15, :20].reshape(5, 3, 20)
    with tracejit.default_device("cpu"):
        expected = tracejit.device_get(function(*operands))
    tracejit.tree.map(close, function(*operands), expected)
    assert gpu.calls["replay"]


def test_only_the_chosen_branch_runs(gpu):
    branches = [lambda x: x + 1, lambda x: x - x.mean(0) + x.max(), lambda x: -x]
    function, launches = jit(lambda n, x: lax.switch(n, branches, x)), []
    for choice, branch in zip([-4, 1, 9], branches):
        gpu.calls.clear()
        close(function(choice, X), branch(X))
        launches.append(gpu.calls["launch"])
    assert launches[0] == launches[2] < launches[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x.at[i].add(1),
        lambda x, i: (x[i], x)[1],
        lambda x, i: lax.scan(lambda total, n: (total + x[n], None), x[0], i)[0],
        lambda x, i: vmap(lambda n: lax.fori_loop(0, 3, lambda _, total: total + x[n, 0], x[0, 0]))(i),
    ],
    ids=["gather", "scatter", "discarded", "loop", "lanes"],
)
def test_the_first_bad_index_is_reported(gpu, function):
    compiled, positions = jit(function), np.arange(40)
    bad = np.where(positions == 17, 77, np.where(positions == 35, -99, positions))
    with pytest.raises(IndexError, match=r"77 .* 60") as caught:
        compiled(X, bad)
    assert __file__ in str(caught.value) + "".join(getattr(caught.value, "__notes__", []))
    with tracejit.default_device("cpu"):
        expected = np.asarray(compiled(X, positions))
    close(compiled(X, positions), expected)


def test_a_failed_check_shows_its_value_and_stops_later_effects(gpu, capsys):
    @jit
    def root(x):
        debug.check(x >= 0, "got {}", x)
        debug.print("passed")
        return tnp.sqrt(x)

    with pytest.raises(ValueError, match=r"got -1.0 \(at index 2, 3\)"):
        root(np.where(np.arange(6000).reshape(X.shape) == 203, -1, X))
    close(root(X), np.sqrt(X))
    assert capsys.readouterr().out == "passed\n"


def test_prints_keep_their_order(gpu, capsys):
    def step(n, total):
        lax.cond(n % 2 == 0, lambda: debug.print("{} {}", n, total), lambda: None)
        return total + n

    jit(lambda n: debug.print("end {}", lax.fori_loop(0, n, step, 10)))(5)
    assert capsys.readouterr().out == "0 10\n2 11\n4 16\nend 20\n"


def test_callbacks_pass_arrays_every_way_and_may_raise(gpu):
    def on_host(x):
        if x[0, 0] < 0:
            raise KeyError("negative")
        return x[::-1].T

    function = jit(
        lambda x: tracejit.pure_callback(on_host, tracejit.ShapeDtypeStruct((100, 60), x.dtype), 2 * x) + 1
    )
    with pytest.raises(KeyError, match="negative"):
        function(-X)
    close(function(X), 2 * X[::-1].T + 1)
