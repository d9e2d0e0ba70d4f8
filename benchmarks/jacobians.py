"""Time the sparse Jacobian of a five-point stencil, in evaluations of the stencil itself.

    python -m benchmarks.jacobians [--side 1000] [--rounds 20] [--threads 1]

The stencil is the residual of Bratu's problem, written in several ways. The jitted function and its jitted
Jacobian take turns, and each figure is the best of all calls. The first call finds and colours the pattern,
and compiles. Every Jacobian is checked against `jvp`.
"""

from __future__ import annotations

import argparse
import math
import time

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tracejit import sparse

STRENGTH, CALLS_PER_TURN = 6e-6, 5


def laplacian(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def with_slices(u):
    """An equation for each inner point."""
    return laplacian(u) + STRENGTH * tnp.exp(u[1:-1, 1:-1])


def with_pad(u):
    return laplacian(tnp.pad(u, 1)) + STRENGTH * tnp.exp(u)


def with_roll(u):
    """Periodic."""
    return (
        sum(tnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u + STRENGTH * tnp.exp(u)
    )


def with_set(u):
    """The equation of a point on the boundary is `u = 0`."""
    return u.at[1:-1, 1:-1].set(with_slices(u))


def as_vector(u):
    side = math.isqrt(len(u))
    return with_pad(u.reshape(side, side)).ravel()


STENCILS = (with_slices, with_pad, with_roll, with_set, as_vector)


def seconds(function, u):
    start = time.perf_counter()
    tracejit.block_until_ready(function(u))
    return time.perf_counter() - start


def measure(stencil, side, rounds):
    shape = (side * side,) if stencil is as_vector else (side, side)
    u, direction = (tnp.asarray(x) for x in np.random.default_rng(0).random((2, *shape)))
    function, jacobian = tracejit.jit(stencil), tracejit.jit(sparse.jacobian(stencil))
    first, matrix = seconds(jacobian, u), jacobian(u).to_scipy()
    expected = np.ravel(np.asarray(tracejit.jvp(stencil, (u,), (direction,))[1]))
    np.testing.assert_allclose(matrix @ np.asarray(direction).ravel(), expected, atol=1e-12)
    turns = [
        [min(seconds(f, u) for _ in range(CALLS_PER_TURN)) for f in (function, jacobian)]
        for _ in range(rounds)
    ]
    return matrix.nnz, first, *np.min(turns, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if options.threads:
        tracejit.config.update("num_threads", options.threads)
    print(f"{'float64':12}{'entries':>11}{'first call':>12}{'function':>12}{'Jacobian':>12}{'ratio':>7}")
    for stencil in STENCILS:
        entries, first, function, jacobian = measure(stencil, options.side, options.rounds)
        times = f"{first:10.2f} s{function * 1e3:9.2f} ms{jacobian * 1e3:9.2f} ms"
        print(f"{stencil.__name__:12}{entries:11,}{times}{jacobian / function:7.1f}", flush=True)


if __name__ == "__main__":
    main()
