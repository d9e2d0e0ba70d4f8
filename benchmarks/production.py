"""What the disk cache saves a new process, and whether memory stays flat. Linux only.

    python benchmarks/production.py [cache] [calls] [cycles]
"""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

ROUNDS = 7
FIRST_RESULT = """
import time, tracejit, workloads
function, args = workloads.WORKLOADS["transformer_grad"](tracejit)
ready = time.perf_counter()
tracejit.jit(function)(*args)
print(time.perf_counter() - ready, time.time())
"""


def first_result(folder):
    """The seconds of the first call, and those from the start of Python to its end."""
    environment = os.environ | {"TRACEJIT_CACHE_DIR": folder, "TRACEJIT_DEVICE": "cpu"}
    start, here = time.time(), os.path.dirname(os.path.abspath(__file__))
    printed = subprocess.check_output([sys.executable, "-c", FIRST_RESULT], env=environment, cwd=here)
    call, end = map(float, printed.split())
    return call, end - start


def cache():
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append([*first_result(folder), *first_result(folder)])
    cold_call, cold, warm_call, warm = map(statistics.median, zip(*rounds))
    for what, slow, fast in [("the first call", cold_call, warm_call), ("from Python's start", cold, warm)]:
        print(f"transformer_grad, {what}: {slow:.2f} s cold, {fast:.2f} s warm: {slow / fast:.1f}x")


def resident_megabytes():
    gc.collect()
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def watch(what, count, step):
    """Resident memory after each quarter."""
    sizes = []
    for number in range(count):
        step(number)
        if (number + 1) % (count // 4) == 0:
            sizes.append(resident_megabytes())
    print(f"{count:,} {what}: " + ", ".join(f"{size:.1f}" for size in sizes) + " MB")


def calls():
    import tracejit

    tnp = tracejit.numpy
    f = tracejit.jit(lambda p, x, rate: ({"w": p["w"] * rate}, (p["w"] * x).sum(), tnp.tile(x, 200)))
    p, x = {"w": tnp.ones(100)}, np.ones(100, np.float32)
    watch("calls", 1_000_000, lambda number: f(p, x, number / 2))


def cycles():
    import tracejit

    tnp, x = tracejit.numpy, np.ones((16, 16), np.float32)

    def cycle(number):
        tracejit.jit(tracejit.grad(lambda x: tnp.tanh(x @ x + number).sum()))(x)

    watch("functions compiled and dropped", 2000, cycle)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TRACEJIT_CACHE_DIR"]:
        for part in (cache, calls, cycles):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part()
