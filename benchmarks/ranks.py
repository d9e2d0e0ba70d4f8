"""Data-parallel training of an MLP on 2 ranks of one thread each, beside 1 rank of one thread.

python benchmarks/ranks.py
"""

import os
import pathlib
import statistics
import subprocess
import sys
import time

import numpy as np

BATCH, WIDTHS, ROUNDS, STEPS = 8192, (784, 512, 512, 10), 5, 15


def train():
    """Prints the median seconds of a step, and the last loss."""
    import tracejit
    from tracejit import nn, sharding, tree
    from tracejit.nn import functional

    def loss(layers, x, y):
        for w, b in layers[:-1]:
            x = nn.relu(x @ w + b)
        return functional.cross_entropy(x @ layers[-1][0] + layers[-1][1], y)

    @tracejit.jit
    def step(layers, x, y):
        value, gradients = tracejit.value_and_grad(loss)(layers, x, y)
        return tree.map(lambda w, g: w - 0.1 * g, layers, gradients), value

    rng = np.random.default_rng(0)
    normal = lambda *shape: rng.standard_normal(shape, np.float32)
    layers = [(normal(m, n) / m**0.5, np.zeros(n, np.float32)) for m, n in zip(WIDTHS, WIDTHS[1:])]  # noqa: RUF007
    by_row = sharding.NamedSharding(sharding.make_mesh(-1, "data"), sharding.PartitionSpec("data"))
    x, y = sharding.relayout((normal(BATCH, WIDTHS[0]), rng.integers(0, WIDTHS[-1], BATCH)), by_row)
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        layers, value = step(layers, x, y)
        times.append(time.perf_counter() - start)
    if tracejit.process_index() == 0:
        print(statistics.median(times[3:]), float(value))


def job(ranks):
    mpiexec = pathlib.Path(sys.executable).with_name("mpiexec")
    variables = {"TRACEJIT_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TRACEJIT_DEVICE": "cpu"}
    command = [
        mpiexec if mpiexec.exists() else "mpiexec",
        "-n",
        str(ranks),
        sys.executable,
        __file__,
        "train",
    ]
    printed = subprocess.check_output(command, env=os.environ | variables, stdin=subprocess.DEVNULL)
    return tuple(map(float, printed.split()))


if __name__ == "__main__":
    if sys.argv[1:] == ["train"]:
        train()
    else:
        ratios = []
        for _ in range(ROUNDS):
            (one, expected), (two, got) = job(1), job(2)
            assert abs(got - expected) < 1e-4, (got, expected)
            ratios.append(one / two)
            print(f"1 rank {1e3 * one:.1f} ms, 2 ranks {1e3 * two:.1f} ms: {one / two:.2f}x", flush=True)
        print(f"median {statistics.median(ratios):.2f}x")
