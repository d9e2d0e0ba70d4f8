"""Time code for dynamic sizes beside code that is specialized, on the suite's `fusion` and `dense` groups.

    python -m benchmarks.dynamic [workloads]

The leading axis of each workload's data is dynamic, or for `attention`, whose batch is 1, the length. The two
take turns, and each one's best median counts.
"""

import statistics
import sys
import time

import numpy as np

import tracejit
from benchmarks.workloads import WORKLOADS

DATA = {
    "bias_gelu": [0],
    "option_greeks": [0, 1, 2],
    "softmax": [0],
    "layer_norm_grad": [0, 3],
    "standardize_columns": [0],
    "nbody": [0, 1],
    "embedding_grad": [-2, -1],
    "matmul": [0],
    "mlp_step": [-2, -1],
    "attention": [0, 1, 2],
    "transformer_grad": [1],
    "clipped_example_grads": [-2, -1],
}
"""The arguments that have the leading size. `convnet_grad` calls `len`, so it would specialize."""
ROUNDS, SECONDS_PER_ROUND = 5, 0.1


def median_time(call):
    times, end = [], time.perf_counter() + SECONDS_PER_ROUND
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(name):
    """The times of specialized and of dynamic code."""
    function, args = WORKLOADS[name](tracejit)
    args = tracejit.tree.map(tracejit.numpy.asarray, args)
    shapes = {n % len(args): "1, 8, n, 64" if name == "attention" else "n, ..." for n in DATA[name]}
    versions = tracejit.jit(function), tracejit.jit(function, dynamic_shapes=shapes)
    for x, y in zip(*(tracejit.tree.leaves(f(*args)) for f in versions), strict=True):
        assert np.abs(x - y).max() <= WORKLOADS[name].tolerance * np.abs(x).max(), name
    rounds = [[median_time(lambda f=f: f(*args)) for f in versions] for _ in range(ROUNDS)]
    return map(min, zip(*rounds))


def new_size_cost():
    """How much longer the first call with a size takes than the next."""
    f = tracejit.jit(lambda x: tracejit.numpy.tanh(x) - x.mean(0), dynamic_shapes={0: "n, 8"})
    extras = []
    for pair in [[tracejit.numpy.ones((n, 8)) + 1 for _ in range(2)] for n in range(2, 500)]:
        moments = [time.perf_counter()]
        for x in pair:
            f(x)
            moments.append(time.perf_counter())
        extras.append(2 * moments[1] - moments[0] - moments[2])
    return statistics.median(extras)


def main():
    print("| Workload | Specialized, ms | Dynamic, ms | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for name in sys.argv[1:] or DATA:
        fixed, dynamic = compare(name)
        ratios.append(fixed / dynamic)
        print(f"| `{name}` | {1e3 * fixed:.3g} | {1e3 * dynamic:.3g} | {ratios[-1]:.2f} |", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"Dynamic code runs at {mean:.2f}x as a geometric mean, and at {min(ratios):.2f}x at worst.")
    print(f"The first call with a new size takes {1e6 * new_size_cost():.0f} µs more than the next.")


if __name__ == "__main__":
    main()
