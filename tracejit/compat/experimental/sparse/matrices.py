"""`COO`, `CSR` and `CSC`: the formats for one matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import tracejit.numpy as tnp
from tracejit import tree_util
from tracejit.compat.experimental.sparse.formats import JAXSparse, as_array, checked_parts, fitted
from tracejit.sparse.tensors import compression, shapes
from tracejit.sparse.tensors.layout import Tensor
from tracejit.sparse.validation import refuse_if
from tracejit.trace.array import Array
from tracejit.trace.boundary import public_methods
from tracejit.trace.types import Shape


class _Matrix(JAXSparse):
    """A format for one matrix, whose padding has the indices 0."""

    _static = ("_shape",)
    _shape: Shape
    shape = property(lambda self: self._shape)

    def _build(self, args: Any, shape: Any, compressed_axis: int | None) -> None:
        name = type(self).__name__
        parts, self._shape = checked_parts(name, args, 3, shape)
        refuse_if(len(self._shape) != 2, f"{name}: expected the shape (rows, columns), but got {shape}.")
        entries = (parts[0].size,)
        last = entries if compressed_axis is None else (self._shape[compressed_axis] + 1,)
        vars(self).update(zip(self._leaves, fitted(name, self._shape, (), parts, (entries, entries, last))))

    def _arrays(self) -> list[Array]:
        return [as_array(x, type(self).__name__) for x in self.tree_flatten()[0]]


@tree_util.register_pytree_node_class
class COO(_Matrix):
    """Coordinates: `COO((data, row, col), shape=...)`."""

    _leaves = ("data", "row", "col")

    def __init__(
        self, args: Any, *, shape: Any, rows_sorted: bool = False, cols_sorted: bool = False
    ) -> None:
        self._build(args, shape, None)

    def _tensor(self) -> Tensor:
        data, row, col = self._arrays()
        return Tensor(data, compression.paired(row, col), self._shape)

    @classmethod
    def _of(cls, x: Tensor) -> Self:
        coordinates, inside = x.coordinates()
        indices = [tnp.where(inside, index, 0).astype(x.indices.dtype) for index in coordinates]
        return cls.tree_unflatten((x.sizes,), (x.masked(inside), *indices))


@tree_util.register_pytree_node_class
@public_methods()
class CSR(_Matrix):
    """Compressed rows: `CSR((data, indices, indptr), shape=...)`."""

    _leaves = ("data", "indices", "indptr")

    def __init__(self, args: Any, *, shape: Any) -> None:
        self._build(args, shape, 0)

    def _tensor(self) -> Tensor:
        data, indices, indptr = self._arrays()
        return compression.expanded(data, indices, indptr, self._shape)

    @classmethod
    def _of(cls, x: Tensor) -> Self:
        data, indices, indptr = compression.compressed(x)
        return cls.tree_unflatten((x.sizes,), (data, tnp.where(indices < x.sizes[1], indices, 0), indptr))

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        return (
            CSC.tree_unflatten((self._shape[::-1],), self._arrays())
            if axes is None
            else super().transpose(axes)
        )


@tree_util.register_pytree_node_class
@public_methods()
class CSC(_Matrix):
    """Compressed columns, which are the compressed rows of the transpose."""

    _leaves = ("data", "indices", "indptr")

    def __init__(self, args: Any, *, shape: Any) -> None:
        self._build(args, shape, 1)

    def _tensor(self) -> Tensor:
        return shapes.transpose(self.transpose()._tensor(), (1, 0))

    @classmethod
    def _of(cls, x: Tensor) -> Self:
        return CSR._of(shapes.transpose(x, (1, 0))).transpose()

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        return (
            CSR.tree_unflatten((self._shape[::-1],), self._arrays())
            if axes is None
            else super().transpose(axes)
        )
