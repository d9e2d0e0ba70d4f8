"""Memory, threads and signals."""

import concurrent.futures
import gc
import os
import pathlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import jit
from tracejit.runtime.buffers import Pool

double = jit(lambda x: 2 * x)


def run_python(code, **environment):
    prelude = "import os, numpy as np, tracejit, tracejit.numpy as tnp\nfrom tracejit import jit, lax, vmap\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    root = pathlib.Path(tracejit.__file__).parent.parent
    done = subprocess.run(
        command, env=os.environ | environment, cwd=root, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("size", [1, 300, 100_000])
def test_results_are_aligned_and_read_only(size):
    view = np.asarray(double(np.ones(size)))
    assert view.ctypes.data % 64 == 0
    assert not view.flags.writeable


def test_a_dropped_result_is_reused_but_one_with_a_live_view_is_not():
    x = np.ones(123_456)
    address = np.asarray(double(x)).ctypes.data
    view = np.asarray(double(x))[5:]
    assert view.ctypes.data == address + 40
    gc.collect()
    for _ in range(3):
        double(-x)
    assert (view == 2).all()


def test_the_pool_is_bounded():
    pool = Pool(limit=1 << 20)
    for size in range(100_000, 900_000, 50_000):
        pool.take(size)
        assert pool.idle_bytes == sum(size * len(blocks) for size, blocks in pool.free.items()) <= 1 << 20


def test_an_impossible_allocation_raises():
    with pytest.raises(MemoryError, match="bytes"):
        jit(lambda x: tnp.full((1 << 25, 1 << 25), x))(1.0)
    assert double(2.0) == 4


def test_calls_leak_no_references():
    x, pair = tnp.ones(8), jit(lambda x: (x + 1, x * 2))
    pair(x), pair(x)
    before = sys.getrefcount(x), sys.getrefcount(x.type), sys.getallocatedblocks()
    for _ in range(5000):
        pair(x)
    assert (sys.getrefcount(x), sys.getrefcount(x.type)) == before[:2]
    assert sys.getallocatedblocks() < before[2] + 100


def test_many_python_threads_share_the_pool():
    def work(seed):
        x = np.random.default_rng(seed).integers(-3, 4, (200 + seed % 3, 200)).astype(np.float32)
        return all(np.array_equal(gram(x), x @ x.T) for _ in range(20))

    gram = jit(lambda x: x @ x.T)
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(12)))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_the_pool_has_the_threads_asked_for_and_survives_a_fork():
    code = """
        import time, warnings
        warnings.simplefilter("ignore")
        def count():
            time.sleep(0.2)  # a compiling thread is listed for a moment after it is joined
            return len(os.listdir("/proc/self/task"))
        f, x = jit(lambda x: tnp.tanh(x).sum()), np.zeros(1_000_000)
        before = count()
        f(x[:10]); print(count() - before)
        f(x); print(count() - before, flush=True)
        if os.fork() == 0:
            print(float(f(x + 100)), count(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, TRACEJIT_NUM_THREADS="5") == ["0", "4", "1000000.0", "5"]


def test_ctrl_c_stops_endless_loops():
    """Without it these would never end, and the child would be killed at its time limit."""
    code = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        spin = lambda x: lax.while_loop(lambda x: x > 0, lambda x: x + 1, x)
        inner = lambda i, x: lax.fori_loop(0, 9, lambda j, y: tnp.sin(y), x)
        nested = lambda x: lax.fori_loop(0, 10**15, inner, x)
        last = np.r_[np.zeros(4095), 1.0]
        for f, x in [(spin, 1.0), (nested, np.ones(999)), (vmap(spin), last), (vmap(spin), last + 1)]:
            f = jit(f)
            timer = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT))
            try:
                timer.start()
                f(x)
            except KeyboardInterrupt:
                print("stopped")
        print(jit(lambda x: x.sum())(np.ones(10**6)))
    """
    assert run_python(code) == ["stopped"] * 4 + ["1000000.0"]


def test_code_loads_where_free_pages_are_gigabytes_apart():
    code = """
        import mmap
        from tracejit.runtime.native import llvm_jit
        load, kept = llvm_jit.Library.__init__, []
        address = lambda memory: np.frombuffer(memory, np.uint8).ctypes.data

        def with_one_page_beyond_a_gap(*args):
            gap, above = mmap.mmap(-1, 1 << 33, mmap.MAP_PRIVATE, mmap.PROT_READ), []
            while address(page := mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)) > address(gap):
                above.append(page)
            kept.extend([gap, *above[1:]])
            del above
            load(*args)

        jit(tnp.sin)(np.zeros(100))
        llvm_jit.Library.__init__ = with_one_page_beyond_a_gap
        print(jit(tnp.exp)(np.zeros(100)).sum())
    """
    assert run_python(code) == ["100.0"]
