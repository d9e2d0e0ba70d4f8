"""The matrices that the tests share, and the ways to run a function on them."""

import numpy as np
import pytest
import scipy.sparse

from tracejit import default_device, jit
from tracejit.sparse import COO, CSR


def messy(rows=9, columns=7, entries=24, seed=0):
    """A SciPy matrix with unsorted entries, duplicates, and an empty first row and last column."""
    rng = np.random.default_rng(seed)
    row, col = rng.integers(1, rows, entries), rng.integers(0, columns - 1, entries)
    row[-1], col[-1] = row[0], col[0]
    return scipy.sparse.coo_array((rng.normal(size=entries), (row, col)), (rows, columns))


def as_format(kind, matrix):
    """With the duplicates and the order within rows that SciPy's `tocsr` would lose."""
    coo = COO.from_scipy(matrix)
    return coo.tocsr() if kind is CSR else coo


def stencil(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, "csr")


def normal(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).normal(size=shape)


def padded(matrix):
    """With a varying pattern and padding, which holds NaNs that must never show."""
    wider = matrix.varying(matrix.nse + 3)
    return wider.with_data(wider.data.at[matrix.nse :].set(np.nan))


def on_simulator(function):
    def run(*args):
        with default_device("gpu-sim"):
            return jit(function)(*args)

    return run


WAYS = {"eager": lambda function: function, "jit": jit, "gpu-sim": on_simulator}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
both_formats = pytest.mark.parametrize("kind", [CSR, COO])
both_patterns = pytest.mark.parametrize("stored", [lambda matrix: matrix, padded], ids=["fixed", "varying"])
