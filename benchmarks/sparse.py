"""Time sparse-by-dense matrix multiplications with a million non-zeros, beside SciPy, JAX and PyTorch.

    python -m benchmarks.sparse [--rounds 20] [--threads 1]

The engines take turns in one process, and each figure is the best of all its calls. The matrix and the
dense operand are arguments of the compiled functions. Every result is checked against SciPy's in float64.
"""

from __future__ import annotations

import argparse
import importlib.util
import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

import tracejit
import tracejit.numpy as tnp
from tracejit.sparse import CSR

ENTRIES, SIZE, GRID, WIDTH = 1_000_000, 100_000, 448, 32
TURN_SECONDS, REST_SECONDS = 0.02, 0.02
"""After its turn an engine's threads spin for a while, which would slow the next engine."""

Call = Callable[[], Any]


def matrices() -> Iterator[tuple[str, Any]]:
    rng = np.random.default_rng(0)
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(GRID, GRID))
    yield "Poisson", scipy.sparse.kronsum(line, line, "csr")
    zipf = rng.permutation(np.arange(1, SIZE + 1) ** -0.9)
    for name, chances in (("random", None), ("skewed", zipf / zipf.sum())):
        keys = rng.choice(SIZE, 2 * ENTRIES, p=chances) * SIZE + rng.integers(0, SIZE, 2 * ENTRIES)
        row, col = np.divmod(rng.choice(np.unique(keys), ENTRIES, replace=False), SIZE)
        coordinates = row.astype(np.int32), col.astype(np.int32)
        yield name, scipy.sparse.csr_array((rng.normal(size=ENTRIES), coordinates), (SIZE, SIZE))


def in_scipy(a: Any, x: np.ndarray, backward: bool) -> Call:
    a = a.T if backward else a
    return lambda: a @ x


def in_tracejit(a: Any, x: np.ndarray, backward: bool) -> Call:
    forward = lambda a, x: a @ x
    pulled_back = lambda a, y: tracejit.vjp(lambda x: a @ x, y)[1](y)[0]
    compiled, arguments = (
        tracejit.jit(pulled_back if backward else forward),
        (CSR.from_scipy(a), tnp.asarray(x)),
    )
    return lambda: compiled(*arguments)


def in_jax(a: Any, x: np.ndarray, backward: bool) -> Call:
    import jax
    from jax.experimental import sparse

    jax.config.update("jax_enable_x64", True)
    forward = lambda a, x: a @ x
    pulled_back = lambda a, y: jax.vjp(lambda x: a @ x, y)[1](y)[0]
    compiled = jax.jit(pulled_back if backward else forward)
    arguments = sparse.BCSR.from_scipy_sparse(a), jax.numpy.asarray(x)
    return lambda: compiled(*arguments).block_until_ready()


def in_torch(a: Any, x: np.ndarray, backward: bool) -> Call:
    import torch

    torch.set_num_threads(tracejit.config.num_threads)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # PyTorch warns that CSR is in beta
        matrix = torch.sparse_csr_tensor(*map(torch.from_numpy, (a.indptr, a.indices, a.data)), a.shape)
    matrix, dense = matrix.t() if backward else matrix, torch.from_numpy(x)
    return lambda: matrix @ dense


ENGINES = {"tracejit": in_tracejit, "scipy": in_scipy, "jax": in_jax, "torch": in_torch}


def best_seconds(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(REST_SECONDS)
            end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def measure(
    engines: list[str], a: Any, width: tuple[int, ...], backward: bool, rounds: int
) -> dict[str, float]:
    x = np.random.default_rng(1).normal(size=(a.shape[1], *width)).astype(a.dtype)
    exact = (a.T if backward else a).astype(np.float64)
    expected, allowed = exact @ x, 100 * np.finfo(a.dtype).eps * (abs(exact) @ abs(x))
    calls = {name: ENGINES[name](a, x, backward) for name in engines}
    for name, call in calls.items():
        got = np.asarray(call())
        if got.dtype != a.dtype or not (abs(got - expected) <= allowed).all():
            raise SystemExit(f"{name} gave a wrong result")
    return best_seconds(calls, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=10, help="turns that each engine gets")
    parser.add_argument("--threads", type=int, help="for tracejit and PyTorch; SciPy has one, and JAX all")
    parser.add_argument("--engines", default="jax,torch", help="the peers besides SciPy, if installed")
    options = parser.parse_args()
    if options.threads:
        tracejit.config.update("num_threads", options.threads)
    peers = ["scipy", *(n for n in ("jax", "torch") if n in options.engines and importlib.util.find_spec(n))]
    print(f"Threads: {tracejit.config.num_threads}. A ratio is the peer's time over tracejit's.")
    print(f"{'matrix':9}{'dtype':9}{'operand':18}{'tracejit, ms':>13}" + "".join(f"{n:>9}" for n in peers))
    forward_ratios = []
    for name, matrix in matrices():
        for dtype in ("float32", "float64"):
            for backward in (False, True):
                for width, label in (((), "vector"), ((WIDTH,), f"{WIDTH} columns")):
                    best = measure(
                        ["tracejit", *peers], matrix.astype(dtype), width, backward, options.rounds
                    )
                    ratios = [best[peer] / best["tracejit"] for peer in peers]
                    forward_ratios += [] if backward else ratios[:1]
                    row = f"{name:9}{dtype:9}{label + ', vjp' * backward:18}{1e3 * best['tracejit']:13.2f}"
                    print(row + "".join(f"{ratio:8.2f}x" for ratio in ratios), flush=True)
    print(f"Forward, tracejit is {min(forward_ratios):.2f}x to {max(forward_ratios):.2f}x as fast as SciPy.")


if __name__ == "__main__":
    main()
