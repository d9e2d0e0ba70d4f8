"""Threads, forks and exits. A fault here hangs or crashes, so most tests have a process of their own."""

import concurrent.futures
import os
import pathlib
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import compiling
from tracejit import grad, jit, lax
from tracejit.runtime.native import llvm_jit

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and affinity")

PRELUDE = """
import os, signal, threading, time, warnings, numpy as np, tracejit, tracejit.numpy as tnp
from tracejit import jit, lax
warnings.filterwarnings("ignore", ".*fork")

def background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()

def in_child(function):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        print(function(), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def run_python(code, threads=4, prelude=PRELUDE):
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        env=os.environ | {"TRACEJIT_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"},
        cwd=pathlib.Path(tracejit.__file__).parent.parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def together(function, count=8):
    """`function(n)` on that many threads, which start at once and take turns often."""
    barrier, interval = threading.Barrier(count), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(count) as threads:
            return list(threads.map(lambda n: (barrier.wait(), function(n))[1], range(count)))
    finally:
        sys.setswitchinterval(interval)


def test_threads_that_arrive_together_compile_once():
    f = jit(lambda x: tnp.sum(x * 3 + 0.25))
    with compiling(1):
        assert together(lambda n: float(f(np.full(4, float(n))))) == [12 * n + 1 for n in range(8)]


def test_threads_trace_compile_and_evict_at_once(monkeypatch):
    monkeypatch.setattr(sys.modules["tracejit.api.jit.jitted"], "_SIGNATURES", 2)
    monkeypatch.setattr(sys.modules["tracejit.api.jit.recompiles"], "TOO_OFTEN", 10**6)
    cube = jit(grad(lambda x: lax.fori_loop(0, 2, lambda i, y: y * x, x).sum()))
    total = tracejit.shared(0)
    count = jit(lambda: total.set_value(total.get_value() + 1))

    def work(n):
        for step in range(6):
            x = np.full(1 + (n + step) % 4, float(n))
            np.testing.assert_array_equal(cube(x), 3 * x * x)
            count()

    together(work)
    assert total.get_value() == 48


def test_code_that_is_dropped_during_a_compilation_is_freed_after_it():
    code = llvm_jit.object_code("define i64 @one() { ret i64 1 }", llvm_jit.host())
    libraries = [llvm_jit.Library([code], ["one"]) for _ in range(2)]
    with llvm_jit.compile_lock:
        together(lambda n: libraries.pop() and None, 1)
        assert llvm_jit._dropped
    libraries.pop()
    assert not llvm_jit._dropped


def test_fork_while_another_thread_holds_a_lock():
    code = """
        import dataclasses
        from tracejit.runtime.process import forks
        from tracejit.trace.ir.program import Program
        variable, Pair = tracejit.shared(1.0), dataclasses.make_dataclass("Pair", "ab")
        work = lambda: jit(lambda p: p.a.sum() + variable.get_value())(Pair(np.ones((3, 7)), None))
        jit(tnp.sin)(1.0)
        held = threading.Event()

        def hold(lock):
            with lock:
                held.set()
                time.sleep(0.1)

        def slowly():
            held.set()
            time.sleep(0.1)
            yield from ()

        def hash_slowly():
            program = Program([], [], [])
            program.equations = slowly()
            hash(program)

        locks = forks.compile_lock, forks.registry_lock, variable.lock
        for job in [*[(hold, lock) for lock in locks], (hash_slowly,)]:
            held.clear()
            background(*job)
            held.wait()
            in_child(work)
    """
    assert run_python(code) == ["22.0"] * 4


def test_fork_while_a_compilation_is_about_to_log():
    code = """
        import logging
        from tracejit.runtime.process.forks import compile_lock
        holding, forking = threading.Event(), threading.Event()
        os.register_at_fork(before=forking.set)

        def compile():
            with compile_lock:
                holding.set(), forking.wait(), time.sleep(0.1)
                logging.getLogger("mlir")

        background(compile)
        holding.wait()
        in_child(lambda: "forked")
    """
    assert run_python(code) == ["forked"]


def test_fork_during_the_first_compilation_and_inside_kernels():
    """The child sees all of an update in place, or none."""
    code = """
        import multiprocessing, sys
        variable = tracejit.shared(np.zeros(2_000_000))
        step = jit(lambda: variable.set_value(variable.get_value() + 1))

        def look():
            step()
            return np.ptp(np.asarray(variable.get_value()))

        def train():
            while True:
                step()

        background(train)
        while "llvmlite" not in sys.modules:
            time.sleep(0.001)
        for _ in range(5):
            in_child(look)

        @jit
        def load(x):
            return tnp.tanh(x).sum()

        with multiprocessing.get_context("fork").Pool(2) as workers:
            print(*workers.map(load, [tnp.full(500_000, 99.0)] * 2))
    """
    assert run_python(code) == ["0.0"] * 5 + ["500000.0"] * 2


def test_fork_while_another_thread_imports_llvm_for_a_loop():
    code = """
        import sys
        count = lambda: lax.fori_loop(0, 3, lambda i, x: x + 1, 0)
        background(count)
        while "llvmlite" not in sys.modules:
            time.sleep(0.001)
        in_child(count)
    """
    assert run_python(code) == ["3"]


def test_every_call_into_llvmlite_holds_the_lock_that_a_fork_waits_for(tmp_path):
    code = f"""
        import gc, llvmlite.binding
        from tracejit import export
        from tracejit.runtime.process.forks import compile_lock
        held = set()
        llvmlite.binding.ffi.register_lock_callback(lambda: held.add(compile_lock._is_owned()), lambda: None)

        lax.fori_loop(0, 3, lambda i, x: x + 1, 0)
        f, x, path = jit(lambda x: tnp.tanh(x).sum()), np.ones(1_000_000), {str(tmp_path / "f")!r}
        f(x)
        tracejit.explain(f, x).assembly
        export.save(path, f, x, targets=["cpu", "arm64"])
        export.load(path)(x)
        del f
        tracejit.clear_caches()
        gc.collect()
        print(held)
    """
    assert run_python(code) == ["{True}"]


@on_linux
def test_workers_sleep_when_idle_or_beyond_the_limit_and_keep_to_a_narrowed_affinity():
    code = """
        f, x = jit(lambda x: tnp.tanh(x).sum()), tnp.asarray(np.full(1_000_000, 99.0))
        workers = lambda: sorted(int(n) for n in os.listdir("/proc/self/task") if int(n) != os.getpid())

        def activity():
            time.sleep(0.1)
            while any(open(f"/proc/self/task/{n}/stat").read().split()[-50] != "S" for n in workers()):
                time.sleep(0.01)
            return [open(f"/proc/self/task/{n}/status").read().split("voluntary", 1)[1] for n in workers()]

        def woken_by(action):
            action()
            before = activity()
            action()
            return sum(a != b for a, b in zip(before, activity()))

        f(x)
        print(len(workers()), woken_by(lambda: time.sleep(0.1)))
        with tracejit.config.override(num_threads=2):
            print(woken_by(lambda: f(x)))
        print(woken_by(lambda: f(x)), flush=True)

        def narrowed():
            os.sched_setaffinity(0, core := {min(os.sched_getaffinity(0))})
            return float(f(x)) == 1e6 and all(os.sched_getaffinity(n) == core for n in workers())

        in_child(narrowed)
    """
    assert run_python(code, threads=6) == ["5", "0", "1", "5", "True"]


def test_exit_while_daemon_threads_run_and_compile():
    code = """
        f, x = jit(lambda x, n: lax.fori_loop(0, n, lambda i, x: tnp.sin(x), x)), np.ones(300_000)
        f(x, 1)
        compiled = threading.Event()

        def compile_for_ever():
            for n in range(1, 10**6):
                jit(lambda x: tnp.sin(x @ x))(np.ones((n, n)))
                compiled.set()

        background(compile_for_ever)
        compiled.wait()
        for _ in range(3):
            background(f, x, 10**15)
        time.sleep(0.05)
        print("done")
    """
    assert run_python(code) == ["done"]


def test_exit_waits_for_a_daemon_thread_that_is_inside_the_toolchain():
    code = """
        from tracejit.runtime.process.forks import compile_lock
        holding = threading.Event()

        def compile():
            with compile_lock:
                holding.set(), time.sleep(0.3), print("compiled", flush=True)

        background(compile)
        holding.wait()
    """
    assert run_python(code) == ["compiled"]


def test_exit_while_a_daemon_thread_flattens_trees():
    code = """
        def flatten_for_ever():
            while True:
                tracejit.tree.map(max, [1] * 50, [2] * 50)

        background(flatten_for_ever)
        time.sleep(0.05)
        print("done")
    """
    assert run_python(code) == ["done"]


def test_an_older_exit_hook_may_wait_for_a_thread_that_compiles():
    code = """
        import atexit, threading
        import optree  # its own exit hook forgets the containers, so it must be older still
        leaving = threading.Event()
        atexit.register(lambda: (leaving.set(), worker.join()))
        import tracejit

        work = lambda: (leaving.wait(), print(tracejit.jit(lambda x: x * 3 + 1)(2)))
        (worker := threading.Thread(target=work, daemon=True)).start()
    """
    assert run_python(code, prelude="") == ["7"]


def test_a_small_stack_runs_compiled_code_and_refuses_to_compile():
    code = """
        f, x = jit(lambda x: (x @ x.T).sum()), np.ones((300, 300))

        def attempt(function):
            try:
                print(function(x))
            except RuntimeError as error:
                print("needs a stack of 512 KB" in str(error))

        def on_stack(kilobytes, function):
            threading.stack_size(1024 * kilobytes)
            thread = threading.Thread(target=attempt, args=(function,))
            thread.start()
            thread.join()

        on_stack(128, f)
        on_stack(128, lambda x: lax.fori_loop(0, 3, lambda i, x: x + 1, x))
        on_stack(512, f)
        on_stack(128, f)
    """
    assert run_python(code) == ["True", "True", "27000000.0", "27000000.0"]
