"""Block diagonal and Toeplitz matrices."""

from __future__ import annotations

from tracejit.numpy.creation.filled import zeros
from tracejit.numpy.elementwise.complex_numbers import conjugate
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.linalg.stacks import diagonal_distance
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.manipulation.shapes import atleast_1d, atleast_2d
from tracejit.numpy.operands import ArrayLike, broadcasted, common_shape, promoted
from tracejit.primitives import views
from tracejit.trace.array import Array


def block_diag(*arrs: ArrayLike) -> Array:
    """The blocks along a diagonal, with zeros elsewhere. A vector is a row, and leading axes broadcast."""
    if not arrs:
        return zeros((1, 0))
    blocks = [atleast_2d(x) for x in promoted("block_diag", *arrs)]
    stack = common_shape("block_diag", [x.shape[:-2] for x in blocks])
    before, after, bands = 0, sum(x.shape[-1] for x in blocks), []
    for x in blocks:
        after -= x.shape[-1]
        padding = ((0, 0, 0),) * (len(stack) + 1) + ((before, after, 0),)
        bands.append(views.pad(broadcasted("block_diag", x, stack + x.shape[-2:]), padding=padding))
        before += x.shape[-1]
    return concatenate(bands, -2)


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals, the first column `c` and the first row `r`. Leading axes broadcast.

    `r[0]` is ignored, and `r` defaults to the conjugate of `c`.
    """
    column, row = (atleast_1d(x) for x in promoted("toeplitz", c, c if r is None else r))
    stack = common_shape("toeplitz", [column.shape[:-1], row.shape[:-1]])
    shape = (column.shape[-1], row.shape[-1])
    if 0 in shape:
        return zeros(stack + shape, column.dtype)
    parts = (conjugate(row) if r is None else row)[..., :0:-1], column
    values = concatenate([broadcasted("toeplitz", x, stack + x.shape[-1:]) for x in parts], -1)
    return take(values, diagonal_distance(shape) + (shape[1] - 1), -1, mode="clip")
