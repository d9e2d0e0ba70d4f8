"""What the table of workloads leaves out: threads, peak memory, long programs and start-up.

    python benchmarks/scaling.py [threads] [memory] [length] [start]
"""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from run import prepare
from workloads import WORKLOADS

ROUNDS = 5


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def in_new_process(*arguments, **environment):
    with tempfile.TemporaryDirectory() as cache:
        environment |= {"TRACEJIT_CACHE_DIR": cache, "TRACEJIT_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"}
        return subprocess.check_output([sys.executable, *arguments], env=os.environ | environment)


def threads():
    """The speed-up from a second thread. The two settings alternate, and each one's best median counts."""
    import tracejit

    for name, build in WORKLOADS.items():
        call, best = prepare("tracejit", build)[0], {1: np.inf, 2: np.inf}
        for count in list(best) * ROUNDS:
            with tracejit.config.override(num_threads=count):
                call()
                repeats = max(3, min(int(0.1 / seconds(call)), 1000))
                best[count] = min(best[count], statistics.median(seconds(call) for _ in range(repeats)))
        print(f"{name:22} {best[1] / best[2]:5.2f}x with two threads", flush=True)


def status_bytes(field):
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith(field))


def one_peak(engine, name):
    """How far one call raises the resident memory, once it is compiled and its buffers are given back."""
    call, wait = prepare(engine, WORKLOADS[name])
    call(), wait()
    if engine == "tracejit":
        importlib.import_module("tracejit.runtime.buffers").pool.clear()
    time.sleep(0.5)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = status_bytes("VmRSS")
    call(), wait()
    print(status_bytes("VmHWM") - before)


def memory():
    for name in ("transformer_grad", "convnet_grad"):
        for engine in ("tracejit", "jax", "torch"):
            # glibc then maps each large block by itself, and unmaps it when it is freed.
            peak = int(in_new_process(__file__, "one_peak", engine, name, MALLOC_MMAP_THRESHOLD_="65536"))
            print(f"{name:22} {engine:9} {peak / 1e6:6.1f} MB", flush=True)


def length():
    """The time to trace and compile 10,000 equations over that for 1,000."""
    import tracejit
    import tracejit.numpy as tnp

    steps = {
        "element-wise chain": lambda x, n: tnp.sin(x) * (1 + n / 7) + x,
        "layers": lambda x, n: tnp.tanh(x @ x.T) + x,
        "sums": lambda x, n: x - x.sum(n % 2) / 40,
        "updates": lambda x, n: x.at[n % 40, n % 37].add(x[n % 11, 3]),
    }
    x = np.zeros((40, 40), np.float32)
    for name, step in steps.items():

        def program(count, step=step):
            def run(x):
                for n in range(count):
                    x = step(x, n)
                return x

            return run

        def compile_time(count):
            tracejit.clear_caches()
            return seconds(tracejit.jit(program(count)), x)

        count = round(100_000 / len(tracejit.make_ir(program(100))(x).equations))
        short, long = map(min, zip(*[(compile_time(count), compile_time(10 * count)) for _ in range(3)]))
        print(f"{name:22} {short:5.2f} s, {long:5.2f} s: {long / short:4.1f}x", flush=True)


def start():
    """From the start of Python to a first compiled result, with an empty cache."""
    code = "import {0}, {0}.numpy as np; print({0}.jit(lambda x: np.tanh(x).sum())(np.ones(1000)))"
    scripts = [code.format(name) for name in ("tracejit", "jax")]
    rounds = [[seconds(in_new_process, "-c", script) for script in scripts] for _ in range(ROUNDS)]
    print("first result: tracejit {:.2f} s, JAX {:.2f} s".format(*map(statistics.median, zip(*rounds))))


if __name__ == "__main__":
    if sys.argv[1:2] == ["one_peak"]:
        one_peak(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as os.environ["TRACEJIT_CACHE_DIR"]:
            for part in (threads, memory, length, start):
                if part.__name__ in sys.argv or len(sys.argv) == 1:
                    part()
