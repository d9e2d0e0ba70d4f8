"""`run_steps` gives what a Python loop over the jitted step gives."""

import weakref

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, compiling, kind_of, raises
from tracejit import default_device, device_put, grad, jit, random, run_steps, shared, steps, tree


def descend(state, batch):
    weights, key = state
    key, own = random.split(key)
    loss = lambda w: tnp.mean((tnp.tanh(batch["x"] @ w) - batch["y"] + 0.01 * random.normal(own)) ** 2)
    return (weights - batch["rate"] * grad(loss)(weights), key), {"loss": loss(weights), "w": weights[:2]}


def data(sizes):
    rng = np.random.default_rng(0)
    for n, size in enumerate(sizes):
        yield {"x": rng.random((size, 5), np.float32), "y": rng.random(size, np.float32), "rate": 1 / (n + 2)}


def one_at_a_time(step, state, batches):
    step, rows = jit(step), []
    for batch in batches:
        state, metrics = step(state, batch)
        rows.append(metrics)
    return state, tree.map(lambda *column: tnp.stack(column), *rows)


def total(state, x):
    return state + x, state


@pytest.fixture
def counts(monkeypatch):
    """The number of steps in each call of the compiled loop."""
    seen, add_rows = [], steps._Metrics.add_rows
    monkeypatch.setattr(steps._Metrics, "add_rows", lambda *args: (seen.append(args[-1]), add_rows(*args)))
    return seen


@pytest.mark.parametrize("each", ["auto", 1, 7])
def test_the_results_are_those_of_single_steps(each):
    start, sizes = (tnp.zeros(5), random.key(0)), [8] * 30 + [3] + [8] * 9 + [3]
    (weights, key), metrics = run_steps(descend, start, data(sizes), each, progress=False)
    (expected, last_key), rows = one_at_a_time(descend, start, data(sizes))
    assert_close([weights, random.key_data(key), metrics], [expected, random.key_data(last_key), rows], 0)
    assert kind_of(weights) == kind_of(metrics["loss"]) == "float32"


@pytest.mark.parametrize("size", [1, 2, 4, 5, 9, 16, 33, 100, 1000])
def test_a_step_rounds_as_it_does_alone_at_any_size(size):
    start = tnp.zeros(5), random.key(0)
    (weights, _), metrics = run_steps(descend, start, data([size] * 9), 4, progress=False)
    (expected, _), rows = one_at_a_time(descend, start, data([size] * 9))
    assert_close([weights, metrics], [expected, rows], 0)


def test_the_number_of_steps_follows_the_clock_without_compiling(monkeypatch, counts):
    clock = [0.0]
    monkeypatch.setattr(steps, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def batches():
        for n in range(1000):
            clock[0] += steps._CALL_SECONDS / (100.5 if n < 485 else 10.5)
            yield n

    with compiling(1):
        assert run_steps(lambda state, n: (state + 3 * n, None), 0, batches(), progress=False) == (
            1498500,
            None,
        )
    assert counts[:10] == [1, 4, 16, 64, 100, 100, 100, 100, 100, 10]


def test_a_given_number_is_kept_and_memory_is_bounded(counts):
    run_steps(total, 0, range(10), 4, progress=False)
    assert counts == [4, 4, 2]
    drawn = []

    def batches():
        for _ in range(40):
            assert sum(ref() is not None for ref in drawn) <= 1
            batch = np.ones(2**18, np.float32)
            drawn.append(weakref.ref(batch))
            yield batch

    assert run_steps(lambda state, x: (state + x[0], ()), np.float32(0), batches(), progress=False) == (
        40,
        (),
    )
    assert max(counts) * 2**20 <= steps._AUTO_BYTES


def test_an_iterator_may_reuse_its_buffer():
    def batches(buffer):
        for n in range(20):
            buffer[:] = n
            yield buffer

    for each in (1, 8):
        last, seen = run_steps(
            lambda state, x: (x, x), np.zeros(2), batches(np.zeros(2)), each, progress=False
        )
        assert_close([last, seen[:, 0]], [[19, 19], np.arange(20)])


def test_the_callers_state_survives():
    start = jit(lambda: tnp.zeros(50_000))()
    for each in (1, 2):
        last, _ = run_steps(lambda state, n: (state + n, None), start, range(5), each, progress=False)
        assert_close([start, last], [np.zeros(50_000), np.full(50_000, 10)])
    state, metrics = run_steps(total, start, [], progress=False)
    assert metrics is None and not state.any()


def test_a_state_whose_type_changes_is_not_promoted_early():
    batches = [np.float32(n) for n in range(6)]
    step = lambda state, x: ((state[0] * 0.1 + x, x), state[0])
    got = run_steps(step, (1e39, None), batches, 4, progress=False)
    assert_close(got, one_at_a_time(step, (1e39, None), batches), 0)
    grown, sizes = run_steps(
        lambda state, n: (tnp.append(state, n), len(state)), tnp.arange(1), [5, 6], progress=False
    )
    assert_close([grown, sizes], [[0, 5, 6], [1, 2]])


def test_shared_variables_are_set_up_to_a_failure_of_the_iterator():
    seen = shared(0)

    def step(state, n):
        seen.set_value(seen.get_value() + n)
        return state, seen.get_value()

    def failing():
        yield from range(6)
        raise OSError("no more")

    assert_close(run_steps(step, None, tnp.arange(5), 3, progress=False)[1], [0, 1, 3, 6, 10])
    with raises(OSError, "no more"):
        run_steps(step, None, failing(), 4, progress=False)
    assert seen.get_value() == 25


def test_it_runs_on_a_gpu():
    rows = np.arange(12, dtype=np.float32).reshape(6, 2)
    expected = one_at_a_time(total, rows[0], rows)
    for batches in (rows, [device_put(row, "gpu-sim") for row in rows]):
        got = run_steps(total, device_put(rows[0], "gpu-sim"), batches, 4, progress=False)
        assert_close(got, expected)
        assert {str(x.device) for x in got} == {"gpu-sim"}
    with default_device("gpu-sim"):
        assert_close(run_steps(total, rows[0], rows, 4, progress=False), expected)


def test_the_bar_counts_steps(capsys):
    run_steps(total, 0, range(23))
    assert "23/23" in capsys.readouterr().err
    run_steps(total, 0, range(23), progress=False)
    assert not capsys.readouterr().err


def test_bad_input_is_named():
    for each in (0, 1.5, "fast", True):
        with raises(ValueError, "steps_per_execution must be"):
            run_steps(total, 0, [1], each)
    with raises(TypeError, "batches must be iterable"):
        run_steps(total, 0, 5)
    with raises(TypeError, "batch['name'] is a str"):
        run_steps(total, 0, [{"name": "a"}])
    with raises(TypeError, "a pair (state, metrics)"):
        run_steps(lambda state, x: state, 0, [1])
    with raises(TypeError, "metrics should be float64[2], but is float64[1]"):
        run_steps(lambda state, x: (state, x), 0, [np.ones(2), np.ones(1)])
    with raises(TypeError, "under a transform"):
        jit(lambda x: run_steps(total, x, [1]))(0)
    with raises(IndexError, "3"):
        run_steps(lambda state, n: (state, state[n]), np.ones(3), range(5))


def test_an_iterator_may_use_the_variables_of_its_step():
    rate, done = shared(0.0), shared(0)

    def step(state, x):
        done.set_value(done.get_value() + 1)
        return state, rate.get_value() * x

    def batches():
        for n in range(20):
            assert done.get_value() == n
            rate.set_value(float(n))
            yield np.float32(1)

    assert run_steps(step, None, batches(), progress=False)[1].tolist() == list(range(20))


@pytest.mark.parametrize("kind", [float, tnp.float32, np.array])
@pytest.mark.parametrize("in_place", [False, True])
def test_an_iterator_may_change_what_its_step_reads(kind, in_place, counts):
    options = {"rate": kind(1.0)}

    def batches():
        for n in range(30):
            if n % 10 == 9 and in_place:
                options["rate"] += 1
            elif n % 10 == 9:
                options["rate"] = kind(options["rate"] + 1)
            yield np.float32(1)

    _, rates = run_steps(lambda state, x: (state, x * options["rate"]), None, batches(), progress=False)
    assert rates.tolist() == [1 + (n + 1) // 10 for n in range(30)]
    assert sum(counts) == (0 if kind is np.array else 9)
