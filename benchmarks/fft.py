"""Time the three ways to compile a Fourier transform for the CPU, beside JAX if it is installed."""

import functools
import importlib.util
import timeit

import numpy as np

import tracejit
from tracejit.numpy.fft.operation import by_butterflies, by_matmuls, by_scipy

SHAPES = [(1, 64), (1, 128), (1, 256), (1, 1024), (1, 4096), (1, 1 << 16), (1, 1 << 20), (16, 128), (64, 64)]
SHAPES += [(1024, 8), (1024, 16), (1024, 64), (256, 1000), (256, 1024), (64, 4096), (16, 1 << 15)]
CASES = [(shape, (-1,)) for shape in SHAPES] + [((n, n), (-2, -1)) for n in (128, 256, 1024)]
CASES += [((64, 64, 64), (-3, -2, -1))]


def microseconds(function, x):
    calls = max(1, min(50, 100_000 // x.size))
    seconds = min(timeit.repeat(lambda: function(x).block_until_ready(), number=calls, repeat=12))
    return 1e6 * seconds / calls


def main():
    jax = importlib.import_module("jax") if importlib.util.find_spec("jax") else None
    if jax:
        jax.config.update("jax_enable_x64", True)
    print(f"{'µs':<38}{'butterflies':>12}{'matmuls':>12}{'SciPy':>12}{'JAX':>12}")
    for kind, dtype in (("fftn", np.complex64), ("rfftn", np.float64)):
        for shape, axes in CASES:
            values = np.random.default_rng(0).random(shape).astype(dtype)
            x, options = tracejit.numpy.asarray(values), {"kind": kind, "axes": axes, "length": shape[-1]}
            ways = (by_butterflies, by_matmuls, by_scipy)
            times = [microseconds(tracejit.jit(functools.partial(way, **options)), x) for way in ways]
            if jax:
                theirs = jax.jit(functools.partial(getattr(jax.numpy.fft, kind), axes=axes))
                times.append(microseconds(theirs, jax.numpy.asarray(values)))
            print(f"{kind} {len(axes)}-D {x.type}".ljust(37), *(f"{t:11.1f}" for t in times), flush=True)


if __name__ == "__main__":
    main()
