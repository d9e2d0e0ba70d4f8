"""Captured arrays: borrowed where they are operands, and checked where Python computed with them."""

import gc
import types
import warnings
import weakref

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, compiling
from tracejit import config, device_put, devices, grad, jit, vjp
from tracejit.api.jit import recompiles
from tracejit.api.jit.jitted import jitted_functions
from tracejit.errors import PerformanceWarning
from tracejit.guards import readers

LAYOUTS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: np.asfortranarray(a),
    "strided": lambda a: np.repeat(a, 2, 1)[:, ::2],
    "byte-swapped": lambda a: a.astype(">f8"),
}


def compared_bytes(function):
    (entries,) = jitted_functions[function]().entries.values()
    return sum(len(x.key) for x in entries[0].guards.guards if x.reader is readers.BYTES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_operand_is_borrowed(layout):
    w, traces = LAYOUTS[layout](np.arange(6.0).reshape(2, 3)), []
    function = jit(lambda x: (traces.append(1), x @ w)[1])
    for _ in range(4):
        assert_close(function(np.ones(2)), w.sum(0))
        w *= 2
    if layout != "byte-swapped":
        assert (len(traces), compared_bytes(function)) == (1, 0)


def test_a_transposed_operand_is_not_copied():
    w = np.asfortranarray(np.ones((2, 3)))
    function = jit(lambda x: x @ w)
    function(np.ones(2))
    ((entry,),) = jitted_functions[function]().entries.values()
    assert entry.captured[0].take(w).address == w.ctypes.data


def test_indices_are_borrowed_and_still_checked():
    index, traces = np.array([0, 1]), []
    function = jit(lambda x: (traces.append(1), x[index])[1])
    for last in (1, 2, -1):
        index[1] = last
        assert_close(function(np.arange(4.0)), [0, last % 4])
    index[1] = 4
    with pytest.raises(IndexError):
        function(np.arange(4.0))
    assert len(traces) == 1


def test_an_operand_that_is_narrowed_is_borrowed():
    w, traces = np.ones(3), []
    function = jit(lambda: (traces.append(1), grad(lambda v: (v * v).sum())(w))[1])
    with config.override(narrow_inputs=True):
        for value in (1, 2, 3):
            w[:] = value
            assert_close(function(), [2 * value] * 3)
            assert function().dtype == np.float32
    assert len(traces) == 1


def test_an_array_on_a_device_may_be_rebound():
    w, traces = None, []
    function = jit(lambda x: (traces.append(1), x * w)[1])
    for value in (1.0, 2.0, 3.0):
        w = device_put(np.full(2, value), devices("cpu")[0])
        assert_close(function(1.0), [value] * 2)
    assert len(traces) == 1


@pytest.mark.parametrize("make", [np.asarray, tnp.asarray])
def test_rebinding_neither_traces_nor_compiles(make):
    model, traces, shift = types.SimpleNamespace(), [], 17.25 if make is np.asarray else 18.25
    inner = jit(lambda x: x * model.params["w"])
    function = jit(lambda x: (traces.append(1), inner(x) + model.params["b"][0] + shift)[1])
    with compiling(1):
        for value in range(12):
            model.params = {"w": make(np.full(3, value * 1.0)), "b": [make(np.full(3, value * 2.0))]}
            assert_close(function(1.0), [3 * value + shift] * 3)
    assert len(traces) == 1


def test_an_array_that_was_replaced_is_freed():
    box = [tnp.arange(3.0)]
    function = jit(lambda x: x * box[0])
    for _ in range(3):
        function(1.0)
    old, box[0] = weakref.ref(box[0]), tnp.arange(3.0)
    gc.collect()
    assert old() is None


@pytest.mark.parametrize("make", [np.array, tnp.array])
def test_two_names_of_one_array_may_part(make):
    first = second = make([1.0, 2.0])
    function = jit(lambda: tnp.add(first, 0) * second)
    assert_close([function() for _ in range(3)][-1], [1, 4])
    second = make([3.0, 3.0])
    assert_close(function(), [3, 6])


def test_another_type_or_device_traces_again():
    w = tnp.ones(2)
    function = jit(lambda x: x * w)
    for w in (tnp.ones(2), tnp.ones(3), np.ones(3), np.ones(3, np.int8), device_put(tnp.ones(3)), 2):
        for _ in range(3):
            result, expected = function(np.int8(3)), tnp.asarray(np.int8(3)) * w
            assert result.type is expected.type and (result == expected).all()


def test_no_result_shares_a_borrowed_arrays_memory():
    w = np.ones(3)
    function = jit(lambda x: (w, tnp.asarray(w), x * w))
    results = [function(1.0) for _ in range(3)]
    pullback = vjp(lambda x: function(x)[2], np.ones(3))[1]
    w[:] = 7
    assert_close(results, [[[1] * 3] * 3] * 3)
    assert_close(pullback(np.ones(3)), [[1] * 3])


def test_an_array_that_the_function_writes_between_uses():
    scratch = np.zeros(2)

    @jit
    def function(x):
        scratch[0] = 1
        y = x * scratch
        scratch[0] = 2
        return y + scratch

    assert_close([function(1.0) for _ in range(3)], [[3, 0]] * 3)
    scratch[1] = 5
    assert_close(function(1.0), [3, 10])


def test_a_read_only_array_is_not_compared():
    w = np.arange(6.0).reshape(2, 3)
    w.flags.writeable = False
    function = jit(lambda x: x * w.sum())
    assert_close([function(1.0) for _ in range(3)], [15] * 3)
    assert compared_bytes(function) == 0
    w.flags.writeable = True
    w[0, 0] = 1
    assert_close(function(1.0), 16)
    assert compared_bytes(function) == w.nbytes


@pytest.mark.parametrize(("checking", "count"), [(2.0, 1), (0.5, 0)])
def test_a_check_that_costs_more_than_the_call_warns_once(checking, count, monkeypatch):
    ticks = iter(range(100))
    clock = types.SimpleNamespace(
        thread_time=lambda: checking * next(ticks), perf_counter=lambda: next(ticks)
    )
    monkeypatch.setattr(recompiles, "time", clock)
    table = np.ones(100_000)
    function = jit(lambda x: x * table.mean())
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in [1.0, np.ones(2)] * 4:
            function(x)
    assert [x.category for x in caught] == [PerformanceWarning] * count
    assert all("table.flags.writeable = False" in str(x.message) for x in caught)


def test_a_read_only_view_of_a_writable_buffer_is_fresh():
    memory = bytearray(16)
    w = np.frombuffer(memoryview(memory).toreadonly())
    function = jit(lambda x: (x * w.sum(), (x * w)[0]))
    assert_close([function(1.0) for _ in range(3)], [(0, 0)] * 3)
    memory[:8] = np.float64(3).tobytes()
    assert_close(function(1.0), (3, 3))
