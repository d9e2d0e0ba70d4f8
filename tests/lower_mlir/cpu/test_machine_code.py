"""Kernels that are compiled separately, on several threads, link into one function."""

import threading

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import jit
from tracejit.lower_mlir.cpu import machine_code

XS = [np.linspace(0.1, 1, 100 + n, dtype=np.float32) for n in range(12)]


def many_kernels(xs):
    return [tnp.sin(x).sum() + tnp.log(x) for x in xs]


@pytest.fixture
def modules(monkeypatch):
    started, start = [], machine_code.Objects.start
    monkeypatch.setattr(machine_code.Objects, "start", lambda *args: started.append(start(*args)))
    tracejit.clear_caches()
    return started


def test_modules_link_and_agree_with_one_module(modules):
    with tracejit.config.override(num_threads=1):
        whole = jit(many_kernels)(XS)
    assert not modules
    with tracejit.config.override(num_threads=4):
        separate = jit(many_kernels)(XS)
    assert len(modules) > 2
    tracejit.tree.map(np.testing.assert_array_equal, separate, whole)
    assert not any(thread.name == "tracejit compiler" for thread in threading.enumerate())


def test_a_process_that_can_start_no_thread_still_compiles(modules, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with tracejit.config.override(num_threads=4):
        results = jit(many_kernels)(XS)
    assert modules
    for got, expected in zip(results, many_kernels(XS)):
        np.testing.assert_allclose(got, expected, 1e-5)


def test_a_local_that_is_filled_out_of_order():
    """LLVM's SROA would merge its parts into invalid code, which aborts the process."""
    xs = np.arange(12.0).reshape(1, 2, 6)
    row = lambda x: tnp.pad(x[4:], (0, 4)) * x
    got = jit(lambda xs: tracejit.lax.map(tracejit.vmap(row), xs))(xs)
    np.testing.assert_array_equal(got, np.pad(xs[..., 4:], ((0, 0), (0, 0), (0, 4))) * xs)
