"""Where a matrix's entries are. A `Fixed` pattern is known while tracing, and a `Varying` one is data."""

from __future__ import annotations

import abc
import hashlib
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import cast
from tracejit.runtime.buffers import aligned_empty
from tracejit.runtime.devices import CPU, current_device
from tracejit.runtime.process.forks import cached_property
from tracejit.sparse import grouping
from tracejit.sparse.primitives import SortedEntries, sparse_product
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import adopt
from tracejit.trace.errors import ConcretizationTypeError
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

_interned: weakref.WeakValueDictionary[Any, Fixed] = weakref.WeakValueDictionary()


def index_dtype(shape: Shape, nse: int) -> np.dtype:
    return dtypes.INT32 if max(*shape, nse) < 2**31 - 1 else dtypes.INT64


def known_value(x: Array) -> np.ndarray | None:
    """The value of `x`, unless it depends on a traced argument."""
    try:
        return x.concretize("a sparse pattern")
    except ConcretizationTypeError:
        return None


def _nothing() -> Array:
    return full(0, (0,), dtypes.INT32)


class Pattern(abc.ABC):
    """`indices` are (indices, indptr) if it is `compressed`, as in CSR, and otherwise (row, col)."""

    compressed: bool
    shape: Shape

    @property
    @abc.abstractmethod
    def indices(self) -> Sequence[Array]: ...

    @property
    def nse(self) -> int:
        return self.indices[0].shape[-1]

    @abc.abstractmethod
    def coordinates(self) -> Sequence[Array]:
        """The row and the column of each entry. Those of padding are the shape."""

    @abc.abstractmethod
    def sorted_entries(self, by_columns: bool) -> tuple[SortedEntries, tuple[int, ...]]:
        """The entries in order of rows, or of columns; and the offsets of the diagonals, if it is banded."""

    def without_padding(self, data: Array) -> Array:
        """`data` with zeros for the padding."""
        return data

    def keys(self) -> Array:
        """The row-major position of each entry. That of padding is the number of positions."""
        row, col = (cast(x, dtypes.INT64) for x in self.coordinates())
        return where(row < self.shape[0], row * self.shape[1] + col, self.shape[0] * self.shape[1])

    def layout(self, transposed: bool = False) -> tuple[list[Array], dict[str, Any]]:
        """The operands and the parameters by which the primitives know this pattern, or its transpose."""
        step = -1 if transposed else 1
        first, offsets = self.sorted_entries(transposed)
        second, other_offsets = self.sorted_entries(not transposed)
        params = {"shape": self.shape[::step], "offsets": (offsets, other_offsets)}
        return [*self.coordinates()[::step], *first, *second], params

    def times(self, data: Array, x: Array, transposed: bool = False) -> Array:
        """The matrix with these values, or its transpose, times the matrix `x`."""
        layout, params = self.layout(transposed)
        return sparse_product(data, x, *layout, **params)


class Fixed(Pattern):
    """A pattern that is part of a pytree's structure, and reaches compiled code as hidden arguments.

    It has no padding.
    """

    def __init__(self, compressed: bool, shape: Shape, first: np.ndarray, second: np.ndarray) -> None:
        self.compressed, self.shape, self.dtype = compressed, shape, index_dtype(shape, len(first))
        self.host = self._kept(first), self._kept(second)
        self._arrays: dict[Any, Array] = {}
        self._sorted: dict[bool, tuple[list[np.ndarray | None], tuple[int, ...]]] = {}
        self._diagonals: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}
        self.derived: weakref.WeakKeyDictionary[Fixed, dict[str, Any]] = weakref.WeakKeyDictionary()
        """What operations have worked out about this pattern and another."""

    def _kept(self, index: np.ndarray) -> np.ndarray:
        copy = aligned_empty(index.shape, self.dtype)
        copy[...] = index
        return copy

    def _array(self, host: np.ndarray | None) -> Array:
        """One Array for each device, so that an index is captured once and uploaded once."""
        if host is None:
            return _nothing()
        key = id(host), current_device()
        if key not in self._arrays:
            self._arrays[key] = Concrete(host) if key[1] is CPU else adopt(host)
        return self._arrays[key]

    @property
    def indices(self) -> Sequence[Array]:
        return [self._array(x) for x in self.host]

    @cached_property
    def host_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.compressed:
            return self.host
        return self._kept(np.repeat(np.arange(self.shape[0]), np.diff(self.host[1]))), self.host[0]

    def host_keys(self) -> np.ndarray:
        row, col = self.host_coordinates
        return row.astype(np.int64) * self.shape[1] + col

    def coordinates(self) -> Sequence[Array]:
        return [self._array(x) for x in self.host_coordinates]

    def host_sorted_entries(self, by_columns: bool) -> tuple[list[np.ndarray | None], tuple[int, ...]]:
        if by_columns not in self._sorted:
            (row, col), rows = self.host_coordinates[:: -1 if by_columns else 1], self.shape[by_columns]
            bounds, order = grouping.host_grouping(row, rows)
            offsets, table = grouping.diagonal_table(row, col, rows) or ((), None)
            self._sorted.setdefault(
                by_columns, ([bounds, col if order is None else col[order], order, table], offsets)
            )
        return self._sorted[by_columns]

    def sorted_entries(self, by_columns: bool) -> tuple[SortedEntries, tuple[int, ...]]:
        parts, offsets = self.host_sorted_entries(by_columns)
        return SortedEntries(*map(self._array, parts)), offsets

    def diagonal(self, k: int) -> tuple[Array, Array | None]:
        """The entries on a diagonal; and their places along it, unless it has one in each place, in order."""
        if k not in self._diagonals:
            row, col = self.host_coordinates
            entries = np.flatnonzero(col - row == k)
            places = (row if k >= 0 else col)[entries]
            size = min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))
            is_whole = np.array_equal(places, np.arange(size))
            self._diagonals.setdefault(k, (self._kept(entries), None if is_whole else self._kept(places)))
        first, second = self._diagonals[k]
        return self._array(first), None if second is None else self._array(second)

    def __reduce__(self) -> tuple[Any, ...]:
        return fixed, (self.compressed, self.shape, *self.host)

    def __repr__(self) -> str:
        return f"<fixed pattern {id(self):#x}: shape={self.shape}, nse={self.nse}>"


def fixed(compressed: bool, shape: Shape, first: np.ndarray, second: np.ndarray) -> Fixed:
    """The one pattern with these valid indices, so that equal matrices have equal structures."""
    pattern, digest = Fixed(compressed, shape, first, second), hashlib.sha256()
    for index in pattern.host:
        digest.update(index.data)
    return _interned.setdefault((compressed, shape, digest.digest()), pattern)


class Varying(Pattern):
    """A pattern whose indices are leaves. Padding lies past `indptr[-1]`, or has the shape as coordinates."""

    def __init__(self, compressed: bool, shape: Shape, first: Array, second: Array) -> None:
        self.compressed, self.shape, self._indices = compressed, shape, (first, second)
        self.is_valid = True
        """False after unflattening, until the indices are checked: `tree.map` may have changed them."""

    @property
    def indices(self) -> Sequence[Array]:
        return self._indices

    def coordinates(self) -> Sequence[Array]:
        if not self.compressed:
            return self._indices
        col, indptr = self._indices
        row = cast(grouping.histogram(indptr[1:], self.nse).cumsum(), indptr.dtype)
        return row, where(row < self.shape[0], col, self.shape[1])

    def sorted_entries(self, by_columns: bool) -> tuple[SortedEntries, tuple[int, ...]]:
        given = self._indices[::-1] if self.compressed and not by_columns else (_nothing(), _nothing())
        return SortedEntries(given[0], given[1], _nothing(), _nothing()), ()

    def without_padding(self, data: Array) -> Array:
        first, second = self._indices
        is_entry = positions(self.nse) < second[-1] if self.compressed else first < self.shape[0]
        return where(is_entry, data, full(0, (), data.dtype))


def from_sorted(compressed: bool, shape: Shape, row: Any, col: Any) -> Pattern:
    """The pattern of NumPy or traced coordinates, which must be in order of rows if it is `compressed`."""
    if isinstance(row, np.ndarray):
        indices = (col, np.searchsorted(row, np.arange(shape[0] + 1))) if compressed else (row, col)
        return fixed(compressed, shape, *indices)
    row, col = (cast(x, index_dtype(shape, len(row))) for x in (row, col))
    return Varying(
        compressed, shape, *((col, grouping.row_bounds(row, shape[0])) if compressed else (row, col))
    )


def from_keys(compressed: bool, shape: Shape, keys: Any) -> Pattern:
    """The pattern of increasing row-major positions. Traced ones may end with padding."""
    row, col = divmod(keys, max(shape[1], 1))
    if isinstance(keys, Array):
        row, col = (where(keys < shape[0] * shape[1], x, size) for x, size in zip((row, col), shape))
    return from_sorted(compressed, shape, row, col)
