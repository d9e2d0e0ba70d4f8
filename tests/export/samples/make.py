"""Writes the samples of the current format version: `python -m tests.export.samples.make`.

Run it once for each new version. The files of earlier versions stay as they are.
"""

import pathlib
from unittest import mock

import numpy as np

import tracejit.numpy as tnp
from tests.primitives import rows
from tests.primitives.table import TABLE
from tests.primitives.trials import listed, trials_of, usual_dtype
from tracejit import checkpoint, debug, export, grad, jvp, lax, nn, random, sparse
from tracejit.export.container import VERSION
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
    with mock.patch.object(export.saving.Encoder, "source", anonymous):
        batch = {"x": np.ones((2, 3), np.float32), "i": 0}
        export.save(folder / f"model-{VERSION}.tracejit", model, batch, 2, targets=["avx2", "arm64", "sm_80"])
        export.save(folder / f"operations-{VERSION}.tracejit", operations(), targets=[])
        (folder / f"serialized-{VERSION}.tracejit").write_bytes(serialized())
