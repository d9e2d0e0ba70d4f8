"""The cases of the sparse primitives, with their oracles, which use no tracejit."""

import math

import numpy as np

from tests.primitives import oracles
from tests.primitives.rows import Case, Operand, eighths
from tracejit.sparse.patterns import fixed
from tracejit.sparse.primitives import sampled_product


def _pattern(shape):
    """Unsorted entries with duplicates, about three to a row, for a dense operand of this shape."""
    columns, width = math.prod(shape[:-1]), math.prod(shape[-1:])
    columns, width = (width, 1) if len(shape) == 1 else (columns, width)
    rng, rows = np.random.default_rng(0), columns + 1
    row, col = (rng.integers(0, max(size, 1), 3 * columns) for size in (rows, columns))
    return fixed(False, (rows, columns), row, col), row, col, width


def product(shape, dtype):
    pattern, row, col, width = _pattern(shape)

    def expected(data, x):
        total = np.zeros((pattern.shape[0], width), x.dtype)
        np.add.at(total, row, data[:, None] * x[col])
        return total

    operands = [Operand(size, dtype, eighths) for size in (row.shape, (pattern.shape[1], width))]
    yield Case(pattern.times, oracles.rounded(expected), operands)


def sampled(shape, dtype):
    pattern, row, col, width = _pattern(shape)

    def apply(y, x):
        layout, params = pattern.layout()
        return sampled_product(y, x, *layout, **params)

    operands = [Operand((size, width), dtype, eighths) for size in pattern.shape]
    yield Case(apply, oracles.rounded(lambda y, x: (y[row] * x[col]).sum(1, x.dtype)), operands)
