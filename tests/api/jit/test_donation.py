"""Donated arguments."""

import copy

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import explain, grad, jit

SIZE = 50_000
increment = jit(lambda x: x + 1, donate_argnums=0)
computed = jit(lambda size: tnp.zeros(size), static_argnums=0)


def address(x):
    return np.asarray(x).ctypes.data


@pytest.mark.parametrize("size", [3, SIZE])
def test_a_donated_array_cannot_be_used(size):
    for make in (computed, tnp.zeros, computed, lambda size: tnp.asarray(np.zeros(size, np.float32))):
        x = make(size)
        assert_close(increment(x), np.ones(size))
        assert x.is_deleted()
        assert "donated" in repr(x)
        assert "donated" in str(x)
        for use in (increment, np.asarray, tnp.sin, jit(tnp.sin), grad(lambda x: (x * x).sum())):
            with raises(RuntimeError, "was donated", "donate_argnums"):
                use(x)


def test_the_result_takes_over_the_memory():
    x = computed(SIZE)
    start = address(x)
    for _ in range(5):
        x = increment(x)
        assert address(x) == start
    assert_close(x, np.full(SIZE, 5))
    assert explain(increment, x).peak_bytes == 0


@pytest.mark.parametrize("share", [np.asarray, lambda x: x[1:], lambda x: x.reshape(2, -1), copy.copy])
def test_memory_that_something_else_sees_is_not_overwritten(share):
    for _ in range(3):
        x = computed(SIZE)
        other = share(x)
        assert_close(increment(x), np.ones(SIZE))
        assert not np.asarray(other).any()


def test_a_numpy_argument_is_never_overwritten():
    x = np.zeros(SIZE, np.float32)
    results = [increment(x) for _ in range(3)]
    assert not x.any()
    assert_close(results, np.ones((3, SIZE)))


def test_an_array_that_is_passed_twice_is_read_before_it_is_written():
    for donated in (0, (0, 1)):
        function = jit(lambda x, y: (x + 1, x + y[::-1]), donate_argnums=donated)
        for _ in range(3):
            x = jit(lambda: tnp.arange(float(SIZE)))()
            assert_close(function(x, x), (np.arange(SIZE) + 1, np.full(SIZE, SIZE - 1)))


def test_a_result_that_reads_its_donor_out_of_order_is_right():
    x = np.arange(256.0 * 256).reshape(256, 256) % 7
    function = jit(lambda a, b, c: (a.T, b[::-1], c @ c), donate_argnums=(0, 1, 2))
    assert_close(function(*jit(lambda x: (x + 0, x * 1, abs(x)))(x)), (x.T, x[::-1], x @ x))


def test_only_the_chosen_pytrees_are_donated():
    def step(state, batch):
        return {name: x + batch for name, x in state.items()}

    for options in ({"donate_argnums": 0}, {"donate_argnames": "state"}, {"donate_argnums": -2}):
        function, batch = jit(step, **options), tnp.ones(3)
        state = {"a": tnp.zeros(3), "b": tnp.ones(3)}
        for call in [function] * 3 + [lambda s, b, f=function: f(batch=b, state=s)] * 3:
            old, state = state, call(state, batch)
            assert all(x.is_deleted() for x in old.values())
        assert_close([state["a"], state["b"], batch], [[6] * 3, [7] * 3, [1] * 3])


def test_a_call_that_is_refused_donates_nothing():
    function, x = jit(lambda x, y: x + y, donate_argnums=0), computed(SIZE)
    for _ in range(3):
        x = function(x, tnp.ones(SIZE))
    with pytest.raises((TypeError, ValueError)):
        function(x, tnp.ones(7))
    assert_close(x, np.full(SIZE, 3))


def test_donation_is_ignored_under_a_transform():
    x = computed(SIZE)
    assert_close(grad(lambda x: (increment(x) * x).sum())(x), np.ones(SIZE))
    assert not np.asarray(x).any()
