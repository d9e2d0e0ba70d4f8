"""Damaged files for `export.load`: each must be refused with a LoadError, or else give the right values."""

import functools
import pathlib
import tempfile

import numpy as np

import tracejit.numpy as tnp
from tracejit import export, lax

X, WEIGHTS = np.arange(6, dtype=np.float32), np.linspace(-1, 1, 42, dtype=np.float32).reshape(7, 6)


def model(x, i):
    return {"y": tnp.tanh(WEIGHTS @ x)[i], "z": lax.fori_loop(0, 3, lambda _, v: tnp.sort(-v), x)}


@functools.cache
def intact():
    with tempfile.TemporaryDirectory() as folder:
        export.save(path := pathlib.Path(folder, "model"), model, X, 2)
        return path.read_bytes(), export.load(path)(X, 2)


def damaged(data, rng):
    header = 8 + int.from_bytes(data[:8], "little")
    start = int(rng.integers(rng.choice([8, 80, header, len(data)])))
    length = int(rng.choice([1, 8, 64, 4096]))
    before, hit, after = data[:start], data[start : start + length], data[start + length :]
    return [
        before,
        before + after,
        before + hit + hit + after,
        before + bytes(len(hit)) + after,
        before + rng.bytes(len(hit)) + after,
        before + bytes([hit[0] ^ 1 << int(rng.integers(8))]) + hit[1:] + after,
        data + hit,
        data[start:],
        data.replace(b"\n", b"\r\n"),
    ][rng.integers(9)]


def check(seed):
    (data, expected), rng = intact(), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(20):
            (path := pathlib.Path(folder, str(number))).write_bytes(damaged(data, rng))
            try:
                function = export.load(path)
            except export.LoadError:
                continue
            for key, y in function(X, 2).items():  # only padding, or the header's copy of the types, was hit
                np.testing.assert_array_equal(y, expected[key])
