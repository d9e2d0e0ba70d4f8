"""A Tensor of two sparse axes as compressed rows, and back."""

from __future__ import annotations

import tracejit.numpy as tnp
from tracejit.sparse import grouping
from tracejit.sparse.patterns import Varying
from tracejit.sparse.tensors.layout import Tensor, now_if_known, over_batch, sorted_entries
from tracejit.trace.array import Array
from tracejit.trace.types import Shape


def paired(row: Array, col: Array) -> Array:
    with now_if_known(row, col):
        return tnp.stack([row, col], -1)


def expanded(data: Array, col: Array, indptr: Array, sizes: Shape) -> Tensor:
    with now_if_known(col, indptr):
        coordinates = over_batch(lambda *indices: Varying(True, sizes, *indices).coordinates(), col.ndim - 1)
        return Tensor(data, paired(*coordinates(col, indptr)), sizes)


def compressed(x: Tensor) -> tuple[Array, Array, Array]:
    """The values, their columns, and where each row starts. Padding comes last."""
    tidy = sorted_entries(x.at(*x.coordinates(), x.sizes))
    bounds = over_batch(lambda row: grouping.row_bounds(row, x.sizes[0]), x.n_batch)
    return tidy.data, tidy.indices[..., 1], bounds(tidy.indices[..., 0])
