"""Writes a pickle of what users keep in checkpoints: `python -m tests.export.samples.make_pickle NAME`.

The files that releases wrote stay as they are.
"""

import pathlib
import pickle
import sys

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tracejit import optim, random, sparse, tree_util


def checkpoint():
    dense = np.array([[1, 0, 2], [0, 0, 3]], np.float32)
    params = {"w": tnp.asarray(dense), "b": tnp.arange(3, dtype=tnp.float32)}
    schedule = optim.cosine_decay_schedule(0.5, 10)
    optimizer = optim.chain(optim.clip_by_global_norm(100.0), optim.adam(schedule), optim.sgd(1.0, 0.5))
    dtypes = (tnp.bool_, tnp.uint8, tnp.int64, tnp.bfloat16, tnp.float16, tnp.float64, tnp.complex64)
    matrices = [sparse.CSR.from_dense(dense), sparse.COO.from_dense(dense)]
    return {
        "arrays": [tnp.arange(4).astype(dtype) for dtype in dtypes] + [tnp.asarray(1.5), tnp.asarray(2)],
        "keys": [random.key(7), random.split(random.key(8), 3), random.PRNGKey(9)],
        "matrices": matrices + [matrix.fixed() for matrix in matrices],
        "optimizer": optimizer.update(params, optimizer.init(params), params)[1],
        "shared": tracejit.shared(dense),
        "descriptions": [
            tracejit.ShapeDtypeStruct((2, 3), tnp.float32),
            tnp.bfloat16,
            tracejit.devices("cpu")[0],
            tracejit.sharding.PartitionSpec("x", None),
            tree_util.tree_structure(params),
            [path for path, _ in tree_util.tree_leaves_with_path([params])],
        ],
    }


if __name__ == "__main__":
    (pathlib.Path(__file__).parent / f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(checkpoint()))
