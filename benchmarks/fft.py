"""Time the two ways to compile a Fourier transform for the CPU: generated code, and a callback to SciPy."""

from __future__ import annotations

import functools
import timeit

import numpy as np

import tracejit
from tracejit.numpy.fft.operation import in_products, in_scipy

SHAPES = [(1, 8), (1, 61), (1, 127), (1, 1009), (1, 1024), (1, 2048), (1, 4096), (1, 1 << 20)]
SHAPES += [(16, 128), (64, 64), (1024, 16), (1024, 31), (1024, 64), (256, 1024)]


def main() -> None:
    print(f"{'transform':<28}{'generated, µs':>16}{'callback, µs':>16}")
    for kind, dtype in (("fftn", np.complex64), ("rfftn", np.float64)):
        for shape in SHAPES:
            x = tracejit.numpy.asarray(np.random.default_rng(0).random(shape), dtype)
            row, calls = f"{kind} {x.type}".ljust(28), max(1, min(50, 20_000 // x.size))
            for way in (in_products, in_scipy):
                compiled = tracejit.jit(functools.partial(way, kind=kind, axes=(-1,), length=shape[-1]))
                seconds = min(timeit.repeat(functools.partial(compiled, x), number=calls, repeat=12))
                row += f"{1e6 * seconds / calls:16.1f}"
            print(row, flush=True)


if __name__ == "__main__":
    main()
