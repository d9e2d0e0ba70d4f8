"""The thread pool on a crowded machine: more threads than cores, busy neighbours, and narrowed affinity.

    python benchmarks/hosts.py

Each figure is the time of a run of parallel kernels over its time on one thread in the same
conditions, so 1.0 means that the extra threads cost nothing. Linux only.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time

import numpy as np

import tracejit
import tracejit.numpy as tnp

ROUNDS, SECONDS = 5, 0.06
CORES = sorted(os.sched_getaffinity(0))


def seconds_a_call(function, x):
    calls, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < SECONDS:
        function(x)
        calls += 1
    return spent / calls


def ratio(threads, size, cores):
    """Runs in a process of its own, because workers stay once they are started."""
    os.sched_setaffinity(0, CORES[:cores])
    x, times = tnp.asarray(np.ones(size, np.float32)), {1: [], threads: []}
    functions = {count: tracejit.jit(lambda x: tnp.tanh(x) * 2) for count in times}
    for count in list(times) * ROUNDS:
        with tracejit.config.override(num_threads=count):
            functions[count](x)
            times[count].append(seconds_a_call(functions[count], x))
        time.sleep(0.01)
    return statistics.median(times[threads]) / statistics.median(times[1])


@contextlib.contextmanager
def neighbours(count):
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


def main():
    cores = len(CORES)
    cases = [
        ("a thread for each core", cores, cores, 0),
        ("8 threads for each core", min(8 * cores, 256), cores, 0),
        ("a busy process on each core", cores, cores, cores),
        ("32 threads, narrowed to one core", 32, 1, 0),
    ]
    sizes = 200_000, 4_000_000
    print(f"{f'{cores} cores':34}" + "".join(f"{size:>12,}" for size in sizes))
    for name, threads, allowed, busy in cases:
        with neighbours(busy):
            command = [sys.executable, __file__, str(threads), str(allowed), *map(str, sizes)]
            ratios = subprocess.check_output(command, env=os.environ | {"TRACEJIT_DEVICE": "cpu"}).split()
        print(f"{name:34}" + "".join(f"{float(x):12.2f}" for x in ratios), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        threads, cores, *sizes = map(int, sys.argv[1:])
        print(*(ratio(threads, size, cores) for size in sizes))
    else:
        main()
