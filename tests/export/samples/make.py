"""Writes the samples that are missing: `python -m tests.export.samples.make`.

Each one's name ends in its format version. A file that exists stays as it is.
"""

import pathlib
from unittest import mock

import numpy as np

import tracejit.numpy as tnp
from tests.primitives import rows
from tests.primitives.table import TABLE
from tests.primitives.trials import listed, trials_of, usual_dtype
from tracejit import checkpoint, debug, export, grad, jit, jvp, lax, nn, random, sparse
from tracejit.nn import functional
from tracejit.scipy import special
from tracejit.scipy.sparse.linalg import cg
from tracejit.trace.errors.source_lines import Source

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) / 8


def model(batch, steps):
    y = lax.fori_loop(0, steps, lambda _, v: v + 1, batch["x"] @ WEIGHTS)
    debug.check(steps < 100, "{} steps are too many", steps)
    return {"y": y, "picked": y[batch["i"]]}


def serialized():
    weights = np.float64([3, 4])
    return export.export(lambda x: (weights * x**3).sum())(weights).serialize(vjp_order=1)


@jit(dynamic_shapes={"x": "n, 2"})
def dynamic(x):
    return (x[::2] ** 2 @ np.float64([3, 4])).sum() * min(x.shape[0], 5)


def libraries(a):
    """The primitives that the table does not have."""
    positive, z, q = a @ a.T + 3 * tnp.eye(3), a + 1j * a.T, a.reshape(1, 3, 1, 3)
    attend = lambda q: nn.dot_product_attention(*[tnp.tile(q, (1, 64, 1, 1))] * 3, is_causal=True).sum()
    matrix = sparse.CSR.from_dense(positive, nse=9)
    return [
        (tnp.sort(a), lax.top_k(a, 2), tnp.fft.rfft(a), z.conj().imag, z.real, tnp.convolve(a[0], a[1])),
        (tnp.linalg.solve(positive, a), tnp.linalg.cholesky(positive), abs(tnp.linalg.qr(a)[0])),
        (tnp.linalg.eigvalsh(positive), tnp.linalg.svdvals(a), tnp.linalg.eigvals(positive).real.sum()),
        (special.gammainc(2, a * a), special.gammaincc(2, a * a), special.betainc(2, 3, nn.sigmoid(a))),
        (grad(attend)(q), jvp(attend, (q,), (q,)), grad(lambda a: checkpoint(tnp.sin)(a).sum())(a)),
        (cg(positive, a[0])[0], matrix @ a, random.uniform(random.key(1), (2,))),
        functional.cross_entropy(a, a.argmax(0)),
    ]


def operations():
    """Pairs of what a primitive computes now, and what it computed when the file was made."""
    storable = [row for row in TABLE if row.name not in ("callback", "custom_linear")]
    trials = [trial for row in storable for trial in trials_of(row, [rows.TINY], [usual_dtype(row)])[:1]]
    a = tnp.asarray(np.sin(np.arange(9, dtype=np.float32) ** 2).reshape(3, 3))
    calls = [(trial.function, [tnp.asarray(x) for x in trial.arrays]) for trial in trials]
    calls.append((libraries, [a]))
    then = [listed(function(*arrays)) for function, arrays in calls]
    return lambda: ([listed(function(*arrays)) for function, arrays in calls], then)


if __name__ == "__main__":
    folder, write = pathlib.Path(__file__).parent, export.saving.Encoder.source
    anonymous = lambda self, source: write(self, Source("model.py", source.line))
    batch, x, targets = {"x": np.ones((2, 3), np.float32), "i": 0}, np.ones((8, 2)), ["avx2", "arm64"]
    samples = {
        "model-1": lambda path: export.save(path, model, batch, 2, targets=[*targets, "sm_80"]),
        "operations-1": lambda path: export.save(path, operations(), targets=[]),
        "serialized-1": lambda path: path.write_bytes(serialized()),
        "dynamic-2": lambda path: export.save(path, dynamic, x, targets=targets),
        "serialized-dynamic-2": lambda path: path.write_bytes(export.export(dynamic)(x).serialize(1)),
    }
    with mock.patch.object(export.saving.Encoder, "source", anonymous):
        for name, make in samples.items():
            if not (path := folder / f"{name}.tracejit").exists():
                make(path)
