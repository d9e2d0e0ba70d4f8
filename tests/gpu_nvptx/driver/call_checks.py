"""The native call path and loops as graphs. These run inside a stand-in process, from `test_cuda.py`."""

import collections
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import device_put, jit, lax
from tracejit.gpu_nvptx.codegen import control_flow
from tracejit.gpu_nvptx.driver import cuda, unrolling

CHECKS = {}
X = np.arange(48, dtype=np.float32).reshape(6, 8)


def check(function):
    CHECKS[function.__name__] = function
    return function


def on_the_host(function):
    """No loop fits in one block, so that small arrays take the path of large ones."""
    return mock.patch.object(control_flow, "_BLOCK_POINTS", 0)(function)


def watched(gpu, function, *args):
    """The result, the driver's calls, and the names of the package's Python functions that ran."""
    before, names = len(gpu.calls), collections.Counter()

    def note(frame, event, _):
        if (
            event == "call"
            and frame.f_globals.get("__name__", "").startswith("tracejit.")
            and not gpu.is_busy
        ):
            names[frame.f_code.co_name] += 1

    sys.setprofile(note)
    try:
        result = function(*args)
    finally:
        sys.setprofile(None)
    return result, collections.Counter(gpu.calls[before:]), names


@check
def a_steady_call_is_one_native_call_with_its_numbers_in_the_table(gpu, _):
    function, x = jit(lambda x, scale, n: (x - x.mean(0)) * scale + n), device_put(X)
    results = [function(x, 0.5 * n, n) for n in range(4)]
    results[0] = None
    results[0], calls, names = watched(gpu, function, x, 0.0, 0)
    assert "_call" not in names and names.total() <= 20, names
    assert calls["cuMemcpyHtoDAsync"] == calls["cuGraphLaunch"] + calls["cuLaunchKernel"] == 1
    for n, result in enumerate(results):
        assert np.array_equal(result, (X - X.mean(0)) * 0.5 * n + n) and not result.committed


@check
def other_arguments_leave_the_native_path(gpu, _):
    function, (first, second) = jit(lambda x: x + 1), tracejit.devices()
    for x in [device_put(X)] * 4 + [
        X,
        device_put(X, first),
        *[device_put(X, second)] * 3,
        device_put(X, "cpu"),
    ]:
        y = function(x)
        assert np.array_equal(y, X + 1) and y.committed == getattr(x, "committed", False)
        assert y.device == (first if x is X else x.device)
    x = device_put(X)
    x.delete()
    with pytest.raises(RuntimeError, match="donated"):
        function(x)


@check
def donation_on_the_native_path(gpu, _):
    step, x, one = jit(lambda x, y: x + y[::-1], donate_argnums=0), device_put(X), tnp.ones_like(X) + 0
    for _ in range(4):
        old, x = x, step(x, one)
    address, (y, _, names) = x.residence.memory.address, watched(gpu, step, x, one)
    assert (
        old.is_deleted() and x.is_deleted() and y.residence.memory.address == address and "_call" not in names
    )
    view = y.reshape(-1)
    z = step(y, one)
    assert np.array_equal(step(z, z), X + X[::-1] + 12) and np.array_equal(view, X.ravel() + 5)


@check
def an_eager_operation_replays_a_tape_with_the_same_bits(gpu, _):
    x, row = device_put(X / 7), device_put(X[0] + 1)
    operations = [lambda: x * x, lambda: x / 3.0, lambda: x / row, lambda: x.mean(0), lambda: x.reshape(-1)]
    for operation in [*operations, lambda: divmod(x, row)[1]]:
        first, *_ = [np.asarray(operation()) for _ in range(5)]
        last, _, names = watched(gpu, operation)
        assert "bind" not in names and np.array_equal(first, last), names
    for n in range(6):
        y, index = device_put(X + n), device_put(np.array([n]))
        assert np.array_equal(y * y, (X + n) ** 2) and np.array_equal(y * x, (X + n) * (X / 7))
        assert np.array_equal(y[y > 45], np.arange(46, 48 + n)) and np.array_equal(y[index], X[[n]] + n)
    with pytest.raises(IndexError, match="6"):
        y[index + 1]


@check
def threads_share_the_native_path_and_its_staging_memory(gpu, _):
    function, x, results = jit(lambda x, n: x.sum(0) + n), device_put(X), {}
    state = x.residence.accelerator.driver._state

    def work(start):
        results.update({n: function(x, n) for n in range(start, start + 8)})

    state.staging_bytes = 1024
    threads = [threading.Thread(target=work, args=(8 * n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    state.staging_bytes = cuda.STAGING_BYTES
    assert len(results) == 24 and all(np.array_equal(y, X.sum(0) + n) for n, y in results.items())


@check
def native_code_checks_every_return_code(gpu, _):
    lone, several, x = (
        jit(lambda x, n: x + n),
        jit(lambda x, n: x.sum(0) @ x.T * n),
        device_put(np.tile(X, 200)),
    )
    for n in range(3):
        lone(x, n), several(x, n)
    for n, name in enumerate(
        ["cuCtxPushCurrent", "cuMemcpyHtoDAsync", "cuLaunchKernel", "cuCtxPopCurrent"], 5
    ):
        gpu.fail(name)
        with pytest.raises(cuda.DeviceError, match=f"^{name} failed with CUDA_ERROR_UNKNOWN"):
            lone(x, n)
        assert np.array_equal(lone(x, n), np.tile(X, 200) + n)
    gpu.fail("cuGraphLaunch")
    with pytest.raises(cuda.DeviceError, match=r"^cuGraphLaunch failed"):
        several(x, 1)


@check
@on_the_host
def a_counted_loop_has_no_python_in_a_step(gpu, _):
    start, step = np.zeros((3, 200), np.float32), lambda x, row: (x[::-1] + row[:, None], x[:, 0])
    for length, reverse, most in [(4, False, 1), (15, False, 4), (14, True, 4)]:
        rows = np.arange(3.0 * length, dtype=np.float32).reshape(length, 3)
        function = jit(lambda x, rows, reverse=reverse: lax.scan(step, x, rows, reverse=reverse))
        with mock.patch.object(unrolling, "GRAPH_LAUNCHES", 12):
            function(start, rows)
        results, calls, _ = watched(gpu, function, start, rows)
        assert (length > 4) < calls["cuGraphLaunch"] <= most + 1 and calls["cuLaunchKernel"] <= 2, calls
        with tracejit.default_device("cpu"):
            assert all(map(np.array_equal, results, function(start, rows)))


@check
@on_the_host
def a_while_loop_has_no_python_in_a_step(gpu, _):
    body = lambda state: (state[0] + 1, state[1][::-1] + 1)
    function = jit(lambda n, x: lax.while_loop(lambda state: state[0] < n, body, (0, x))[1])
    x = np.arange(600, dtype=np.float32)
    for n in (0, 1, 2, 3, 15):
        with mock.patch.object(cuda, "_NATIVE_SECONDS", 60):
            result, calls, names = watched(gpu, function, n, x)
        assert np.array_equal(result, x[:: (-1) ** n] + n)
    assert calls["cuGraphLaunch"] >= 15 and names["download"] == 1 and names["replay"] <= 2, (calls, names)
    gpu.fail("cuStreamSynchronize")
    with pytest.raises(cuda.DeviceError, match="cuStreamSynchronize failed"):
        function(3, x)
