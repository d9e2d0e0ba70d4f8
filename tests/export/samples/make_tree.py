"""Writes the checkpoint of the current format version: `python -m tests.export.samples.make_tree`.

Run it once for each new version. The files of earlier versions stay as they are.
"""

import collections
import dataclasses
import enum
import pathlib
from typing import Any, NamedTuple

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tracejit import export, optim, random, sparse
from tracejit.export.checkpoints.nodes import VERSION
from tracejit.trace import dtypes


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass
class Layer:
    weight: Any
    activation: Any
    width: int = dataclasses.field(default=3, metadata={"static": True})


class Phase(enum.Enum):
    WARM_UP, DECAY = 1, 2


def plain():
    """What comes back as it was, with no `like`."""
    table, params = np.arange(6).reshape(2, 3), {"w": tnp.arange(3.0)}
    dense = np.float32([[0, 1, 0], [2, 0, 3]])
    fixed = [cls.from_dense(dense) for cls in (sparse.CSR, sparse.COO)]
    varying = tracejit.jit(lambda x: [cls.from_dense(x, nse=4) for cls in (sparse.CSR, sparse.COO)])(dense)
    optimizer = optim.chain(optim.adam(lambda step: 0.5), optim.sgd(1.0, momentum=0.5))
    every_dtype = {x.name: table.astype(x) for x in sorted(dtypes.ARITHMETIC, key=str)}
    return {
        "arrays": {name: tnp.asarray(x) for name, x in every_dtype.items()},
        "numpy": [
            every_dtype["bfloat16"],
            table.T * 1j,
            np.array(2.5),
            np.float32(3),
            np.float64(4),
            np.True_,
        ],
        "keys": (random.key(7), random.split(random.key(8), 3), random.PRNGKey(9)),
        "shapes": [
            tnp.zeros((0, 3)),
            tnp.asarray(table).T,
            tnp.arange(9)[::-2],
            tnp.ones((4, 2)),
            tnp.int8(1),
        ],
        "weak": [tnp.asarray(table) / 2, *tracejit.jit(lambda *x: x)(1.5, 2, 1j)],
        "values": [
            None,
            True,
            3,
            -(2**70),
            0.1,
            -0.0,
            float("inf"),
            1 - 2j,
            "é\udc80",
            b"\0",
            np.dtype("i2"),
        ],
        "a.b": tnp.ones(1),
        "a": {"b": tnp.ones(2), "b~2": tnp.ones(3), "/": {1: tnp.ones(4), "1": tnp.ones(5), "": {}}},
        "__metadata__": tnp.ones(6),
        (1, "\udc80"): {None: tnp.ones(7), 2.5: (), False: []},
        "ordered": collections.OrderedDict(z=1, a=collections.deque([2], 5)),
        "matrices": [*fixed, *varying],
        "shared": tracejit.shared(dense),
        "optimizer": optimizer.init(params),
    }


def state():
    return {"plain": plain(), "own": Pair(Layer(tnp.arange(3.0), tnp.tanh), Phase.DECAY)}


if __name__ == "__main__":
    export.save_tree(pathlib.Path(__file__).with_name(f"tree-{VERSION}.safetensors"), state())
