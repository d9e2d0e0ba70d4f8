"""Shared variables under each transform, and the promises about their memory."""

import copy
import dataclasses
import pickle
import signal
import threading

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import assert_close, compiling, eager, kind_of, raises
from tracejit import (
    checkpoint,
    custom_jvp,
    custom_vjp,
    device_put,
    errors,
    eval_shape,
    explain,
    grad,
    hessian,
    jit,
    jvp,
    lax,
    make_ir,
    shared,
    tree,
    vmap,
)
from tracejit.api.jit import stateful

SIZE = 50_000
both_ways = pytest.mark.parametrize("way", [eager, jit])


def add(variable, amount):
    variable.set_value(variable.get_value() + amount)


def address(variable):
    return np.asarray(variable.get_value()).ctypes.data


def test_a_variable_holds_a_strong_copy():
    source = np.arange(3.0)
    variable = shared(source)
    source[0] = 9
    assert_close(variable.get_value(), [0, 1, 2])
    values = (1.0, 1, True, 1j, [1.0, 2], source, np.float64(1))
    kinds = ["float32", "int64", "bool", "complex64", "float32", "float64", "float64"]
    assert [kind_of(shared(x).get_value()) for x in values] == kinds
    variable.set_value([4, 5, 6])
    assert kind_of(variable.get_value()) == "float64"
    for twin in (copy.deepcopy(variable), pickle.loads(pickle.dumps(variable))):
        add(twin, 1)
        assert_close([twin.get_value(), variable.get_value()], [[5, 6, 7], [4, 5, 6]])


def test_setting_it_compiles_again_only_for_another_type():
    scale = shared(2.0)
    function = jit(lambda x: x * scale.get_value())
    function(1.0)
    with compiling(0):
        for value in range(5):
            scale.set_value(value)
            assert function(3.0) == 3 * value
    scale.set_value(np.array([1, 2]))
    for _ in range(3):
        assert_close(function(3.0), [3, 6])


def test_nested_and_cached_functions_see_each_others_writes():
    count, traces = shared(0), []

    @jit
    def bump(amount):
        traces.append(amount)
        old = count.get_value()
        add(count, amount)
        return old

    @jit
    def outer():
        first = bump(1)
        add(count, 10)
        return first, bump(100), count.get_value()

    assert bump(5) == 0
    for start in (5, 116, 227):
        assert_close(outer(), (start, start + 11, start + 111))
    assert count.get_value() == 338 and len(traces) == 1


def test_a_variable_can_be_part_of_an_argument():
    @dataclasses.dataclass
    class Layer:
        weight: tnp.ndarray
        seen: tracejit.Shared

    def apply(layer, x):
        add(layer.seen, x)
        return layer.weight * x

    first, second = Layer(tnp.asarray(2.0), shared(0.0)), Layer(tnp.asarray(3.0), shared(100.0))
    slope = jit(grad(apply))
    slope(first, 1.0)
    with compiling(0):
        for layer in [first, first, second] * 3:
            gradient = slope(layer, 1.0)
            assert gradient.weight == 1 and gradient.seen is layer.seen
    assert (first.seen.get_value(), second.seen.get_value()) == (7, 103)
    assert tree.map(tnp.negative, first).seen is first.seen


@both_ways
def test_loops_carry_it(way):
    total, step = shared(0), shared(2)

    def row(carry, x):
        add(total, x * step.get_value())
        return carry + 0.5, total.get_value()

    def turn(i, carry):
        add(total, i)
        return carry + total.get_value()

    def run(n):
        scanned = lax.scan(row, 0, tnp.arange(1, 6), unroll=2)
        mapped = lax.map(lambda x: row(0, x)[1], tnp.arange(2))
        counted = lax.fori_loop(0, 3, turn, 0), lax.fori_loop(0, n, turn, 0)
        before = step.get_value()
        turns = lax.while_loop(
            lambda k: total.get_value() < 22 * step.get_value(),
            lambda k: (add(total, step.get_value() + before), k + 1)[1],
            0,
        )
        lax.scan(row, 0, tnp.arange(0))
        return scanned, mapped, counted, turns

    assert_close(way(run)(tnp.asarray(2)), ((2.5, [2, 6, 12, 20, 30]), [30, 32], (100, 71), 2))
    assert total.get_value() == 44


@both_ways
def test_only_the_branch_that_runs_writes(way):
    a, b = shared(1), shared(10)

    @way
    def run(n):
        lax.cond(n > 0, lambda: add(a, 1), lambda: None)
        branches = [
            lambda: 0,
            lambda: (add(b, a.get_value()), 0.5)[1],
            lambda: (b.set_value(0), add(a, 5), 2)[2],
        ]
        return lax.switch(n, branches)

    for n, expected in [(0, (0, 1, 10)), (1, (0.5, 2, 12)), (2, (2, 8, 0))]:
        assert_close((run(n), a.get_value(), b.get_value()), expected)


@both_ways
@pytest.mark.parametrize("inner", [eager, jit, checkpoint])
def test_a_write_under_a_derivative_happens_once_and_stores_the_primal(way, inner):
    last, calls = shared(np.float64(0)), shared(0)

    @inner
    def cube(x):
        last.set_value(x * x)
        add(calls, 1)
        return last.get_value() * x

    def looped(x):
        return lax.scan(lambda total, k: (total + cube(x * k), None), 0.0, np.array([2.0, 1.0]))[0]

    def run(x):
        return grad(cube)(x), jvp(cube, (x,), (1.0,))[1], hessian(cube)(x), grad(looped)(x)

    assert_close(way(run)(3.0), (27, 27, 18, 243))
    assert not tracejit.is_tracer(last.get_value())
    assert (last.get_value(), calls.get_value()) == (9, 5)


def test_the_gradient_of_a_while_loop_does_not_repeat_its_writes():
    steps = shared(0)
    doubled = lambda x: lax.while_loop(lambda y: y < 20, lambda y: (add(steps, 1), 2 * y)[1], x)
    assert grad(doubled)(3.0) == 8 and steps.get_value() == 3


def test_python_can_branch_on_it_only_where_the_trace_runs_once():
    flag = shared(True)
    function = lambda x: 2 * x if flag.get_value() else x
    assert grad(function)(1.0) == 2
    for traced in (
        jit(function),
        jit(grad(function)),
        lambda x: lax.fori_loop(0, 2, lambda i, y: function(y), x),
    ):
        with raises(errors.TracerBoolConversionError, "a shared variable"):
            traced(1.0)


@both_ways
def test_custom_rules_read_and_write(way):
    calls, gain = shared(0.0), shared(np.float64(3))

    @custom_jvp
    def forward(x):
        add(calls, 1)
        return gain.get_value() * x * x

    forward.defjvp(lambda x, t: (forward(*x), 10 * forward(*x) * t[0]))

    @custom_vjp
    def backward(x):
        add(calls, 100)
        return x

    backward.defvjp(lambda x: (backward(x), None), lambda _, g: (g * gain.get_value(),))
    function = way(lambda x: (forward(x), grad(forward)(x), grad(backward)(x)))
    assert_close(function(2.0), (12, 120, 3))
    gain.set_value(1)
    assert_close(function(2.0), (4, 40, 1))
    assert calls.get_value() == 2 * (1 + 2 + 100)  # the rule calls the function twice
    assert_close(way(grad(grad(forward)))(2.0), 400)

    backward.defvjp(lambda x: (backward(x), None), lambda _, g: (gain.set_value(g) or g,))
    with raises(TypeError, "can be read inside the backward rule", "not set"):
        way(grad(backward))(1.0)
    backward.defvjp(lambda x: (gain.set_value(x) or x, None), lambda _, g: (g,))
    with raises(TypeError, "that the function itself does not set"):
        way(grad(backward))(1.0)


@both_ways
def test_the_whole_batch_shares_it(way):
    count = shared(1.0)

    def example(x):
        add(count, 1)
        return x * count.get_value()

    assert_close(way(vmap(example))(tnp.arange(3.0)), [0, 2, 4])
    for batched in (count.set_value, jit(count.set_value), lambda x: lax.cond(x > 0, example, tnp.abs, x)):
        with raises(ValueError, "vmap", "differs across the batch"):
            way(vmap(batched))(tnp.arange(3.0))
    assert count.get_value() == 2


def test_looking_at_a_function_changes_nothing():
    total = shared(np.ones(SIZE, np.float32))
    function = lambda x: (add(total, x), x)[1]
    program = make_ir(function)(1.0)
    assert [x.shape for x in program.input_types] == [(SIZE,), ()]
    assert [x.shape for x in program.output_types] == [(), (SIZE,)]
    assert eval_shape(function, 1.0).shape == ()
    assert explain(function, 1.0).peak_bytes < 1000
    assert_close(total.get_value(), np.ones(SIZE))


def test_writes_with_no_meaning_are_refused():
    variable = shared(np.zeros(2, np.float32))
    for value in (np.zeros(3, np.float32), np.zeros(2), 1.0):
        with raises(TypeError, "holds float32[2]", "cannot change inside jit("):
            jit(variable.set_value)(value)
    with raises(TypeError, "cannot be made inside jit("):
        jit(lambda x: shared(x).get_value())(1.0)
    with raises(TypeError, "the condition of while_loop", "not set"):
        lax.while_loop(lambda x: (add(variable, 1), x < 3)[1], lambda x: x + 1, 0)
    with raises(TypeError, "expected an array", "str"):
        shared("one")
    for misuse in (np.asarray, bool, tnp.sin):
        with raises(TypeError, "get_value()"):
            misuse(variable)
    leaked = []
    jit(leaked.append)(variable.get_value())
    with raises(errors.UnexpectedTracerError):
        variable.set_value(leaked[0])
    assert_close(variable.get_value(), [0, 0])


@pytest.mark.parametrize("checked", [False, True])
def test_it_is_updated_in_place(checked):
    cache = shared(np.zeros(SIZE, np.float32))

    @jit
    def put(n):
        old = cache.get_value()
        cache.set_value(old.at[n].add(1) if checked else lax.dynamic_update_slice(old, tnp.ones(1), (n,)))

    put(0)
    start = address(cache)
    for n in range(1, 5):
        put(n)
        assert address(cache) == start
    if checked:
        with raises(IndexError, str(SIZE)):
            put(SIZE)
    assert_close(cache.get_value(), np.arange(SIZE) < 5)


@pytest.mark.parametrize("look", [eager, np.asarray, lambda x: x[1:], shared])
def test_a_value_that_was_read_or_given_never_changes(look):
    given = jit(lambda: tnp.zeros(SIZE))()
    variable = shared(given)
    bump = jit(lambda: (variable.get_value(), add(variable, 1))[0])
    seen = []
    for _ in range(3):
        seen.append((look(variable.get_value()), bump()))
    jit(lambda x: x * 0, donate_argnums=0)(variable.get_value())
    for n, (before, returned) in enumerate(seen):
        before = before.get_value() if look is shared else before
        assert (np.asarray(before) == n).all() and (np.asarray(returned) == n).all()
    assert not np.asarray(given).any() and (np.asarray(variable.get_value()) == 3).all()


def test_variables_can_swap_and_be_arguments_too():
    a, b = shared(np.arange(SIZE)), shared(np.zeros(SIZE, np.int64))

    @jit
    def swap(x):
        old = a.get_value()
        a.set_value(b.get_value() + x[::-1])
        b.set_value(old)

    first, second = np.arange(SIZE), np.zeros(SIZE, np.int64)
    for _ in range(4):
        swap(a.get_value())
        first, second = second + first[::-1], first
    assert_close([a.get_value(), b.get_value()], [first, second])


@pytest.mark.parametrize("fault", ["index", "late index", "callback", "pure", "check", "memory"])
def test_a_call_that_raises_sets_nothing(fault):
    big, small = shared(np.zeros(SIZE, np.float32)), shared(0)

    def fail(n):
        if n > 2:
            raise KeyError(n)
        return n

    @jit
    def run(n, table):
        add(big, 1)
        add(small, 1)
        if fault == "callback":
            return tracejit.debug.callback(fail, n + 0 * big.get_value()[0])
        if fault == "pure":
            return tracejit.pure_callback(fail, tracejit.typeof(big.get_value()[0]), big.get_value()[0] - 1)
        if fault == "check":
            return tracejit.debug.check(n < 3, "too many")
        if fault == "memory":
            return tnp.full(2**57, n) if len(table) > 3 else None
        return table[n if fault == "index" else big.get_value().mean().astype(int) - 1]

    for n in range(3):
        run(n, np.zeros(3))
    kinds = {"callback": KeyError, "pure": KeyError, "check": ValueError, "memory": MemoryError}
    with raises(kinds.get(fault, IndexError)):
        run(3, np.zeros(4 if fault == "memory" else 3))
    assert_close([big.get_value(), small.get_value()], [np.full(SIZE, 3), 3])


def test_a_write_from_a_callback_is_not_lost():
    own, other = shared(0), shared(0)
    run = jit(lambda target: (add(own, 1), tracejit.debug.callback(lambda: add(target, 10))))
    run(other)
    with raises(RuntimeError, "a callback set a shared variable"):
        run(own)
    assert_close([own.get_value(), other.get_value()], [11, 10])


def test_an_interrupt_waits_for_an_update_in_place(monkeypatch):
    big, small = shared(np.zeros(SIZE, np.float32)), shared(0)
    run = jit(lambda: (add(big, 1), add(small, 1)))
    run()
    store, handler = stateful._Stateful._store, signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(
        stateful._Stateful, "_store", lambda *args: (signal.raise_signal(signal.SIGINT), store(*args))[1]
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            run()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert_close([big.get_value(), small.get_value()], [np.full(SIZE, 2), 2])


def test_calls_from_threads_lose_no_update():
    total = shared(np.zeros(SIZE, np.float32))
    bump = jit(lambda: add(total, 1))
    threads = [threading.Thread(target=lambda: [bump() for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(total.get_value(), np.full(SIZE, 200))


def test_it_stays_on_its_device():
    total = shared(device_put(np.zeros(20_000, np.float32), "gpu-sim"))
    bump = jit(lambda x: add(total, x))
    bump(1.0)
    before = total.get_value()
    bump(1.0)
    start = total.held.residence.memory.address
    bump(1.0)
    assert total.held.residence.memory.address == start
    assert_close([before, total.get_value()], [np.full(20_000, 1), np.full(20_000, 3)])
    total.set_value(np.arange(3.0))
    assert str(total.device) == "gpu-sim"
    lax.fori_loop(0, 2, lambda i, _: bump(1.0), None)
    assert str(total.device) == "gpu-sim"
    assert_close(total.get_value(), [2, 3, 4])


def test_a_function_follows_a_variable_to_another_device():
    total = shared(1.0)
    bump = jit(lambda: add(total, 1))
    for _ in range(3):
        bump()
    total.set_value(device_put(total.get_value(), "gpu-sim"))
    bump()
    assert total.get_value() == 5 and str(total.device) == "gpu-sim"
