"""Which columns of a Jacobian each element of an array may depend on."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from tracejit.trace.types import Shape

_MIN_LIMIT, _MAX_LIMIT, _LIMIT_PER_LINE = 1 << 26, 1 << 30, 64
"""A pattern may have so many entries for each row and column, within these bounds. See `entry_limit`."""
_MAX_TERMS = 8
"""More terms than this are merged, since every later operation works on each."""
_SHARING = 4
"""A term that would grow by more than this factor if each element had its own row is merged last."""


class TooDense(Exception):
    """A pattern would exhaust memory. Its argument describes the operation that joined the most columns."""


def entry_limit(shape: Shape) -> int:
    """The most entries in a pattern of this shape."""
    return min(max(_MIN_LIMIT, _LIMIT_PER_LINE * sum(shape)), _MAX_LIMIT)


def require_room(entries: int, shape: Shape, cause: str) -> None:
    if entries > entry_limit(shape):
        raise TooDense(cause)


def numbered(shape: Shape, first: int = 0) -> np.ndarray:
    """Consecutive numbers, in C order."""
    return np.arange(first, first + math.prod(shape), dtype=np.int32).reshape(shape)


def empty(rows: int, columns: int) -> csr_array:
    return csr_array((rows, columns), dtype=bool)


def relation(rows: np.ndarray, columns: np.ndarray, shape: Shape) -> csr_array:
    """The boolean matrix with these entries, which may repeat."""
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def stacked(matrices: Sequence[csr_array], cause: str) -> csr_array:
    shape = sum(x.shape[0] for x in matrices), matrices[0].shape[1]
    require_room(sum(x.nnz for x in matrices), shape, cause)
    return scipy.sparse.vstack(matrices, "csr", bool)


def united(matrices: Iterable[csr_array], cause: str) -> csr_array:
    def add(total: csr_array, matrix: csr_array) -> csr_array:
        total = total + matrix
        require_room(total.nnz, total.shape, cause)
        return total

    return functools.reduce(add, matrices)


def product(left: csr_array, right: csr_array, cause: str) -> csr_array:
    """`left @ right`, which raises TooDense before it takes much more memory than a pattern may."""
    shape = left.shape[0], right.shape[1]
    lengths, limit = right.indptr[left.indices + 1] - right.indptr[left.indices], entry_limit(shape)
    if lengths.sum(dtype=np.int64) <= limit:
        return left @ right
    filled = np.flatnonzero(np.diff(left.indptr))
    require_room(np.maximum.reduceat(lengths, left.indptr[filled]).sum(dtype=np.int64), shape, cause)
    # The rows that are joined may overlap, so only the product itself tells its size.
    most = np.minimum(np.add.reduceat(lengths, left.indptr[filled], dtype=np.int64), shape[1]).cumsum()
    cuts, parts = [0, *filled[1:][np.diff(most // (limit // 4)) > 0], shape[0]], []
    for start, stop in itertools.pairwise(cuts):
        parts.append(left[start:stop] @ right)
        require_room(sum(x.nnz for x in parts), shape, cause)
    return stacked(parts, cause)


class Term(NamedTuple):
    """Each element depends on the columns in one row of a table.

    A view only moves `rows`, and a sum that is broadcast is still one row of the table.
    """

    rows: np.ndarray
    table: csr_array
    """Its first row is empty."""
    cause: str
    """The operation that made the table."""

    def entries(self) -> int:
        bounds = self.table.indptr
        return int((bounds[self.rows + 1] - bounds[self.rows]).sum(dtype=np.int64))

    def is_shared(self) -> bool:
        return self.entries() > _SHARING * (self.table.nnz + self.rows.size)

    def matrix(self) -> csr_array:
        require_room(self.entries(), (self.rows.size, self.table.shape[1]), self.cause)
        return self.table[self.rows.ravel()]


@dataclasses.dataclass(frozen=True, eq=False)
class Dependence:
    """An array that is computed from tangents. An element depends on what any of the terms gives it."""

    shape: Shape
    terms: Sequence[Term] = ()

    @staticmethod
    def of(matrix: csr_array, shape: Shape, cause: str = "") -> Dependence:
        """From a matrix with a row for each element."""
        if not matrix.nnz:
            return Dependence(shape)
        parts = matrix.data, matrix.indices, np.concatenate([matrix.indptr[:1], matrix.indptr])
        table = csr_array(parts, (matrix.shape[0] + 1, matrix.shape[1]))
        return Dependence(shape, [Term(numbered(shape, 1), table, cause)])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def cause(self) -> str:
        """That of the term with the longest rows."""
        return max(self.terms, key=lambda x: x.table.nnz / x.table.shape[0]).cause if self.terms else ""

    def matrix(self, columns: int) -> csr_array:
        """A row for each element."""
        return united(map(Term.matrix, self.terms), self.cause) if self.terms else empty(self.size, columns)

    def moved(self, move: Callable[[np.ndarray], np.ndarray], shape: Shape) -> Dependence:
        """After a function that copies elements, and puts zeros where it copies none."""
        terms = self.terms if math.prod(shape) else ()
        return Dependence(shape, [term._replace(rows=np.asarray(move(term.rows))) for term in terms])

    def masked(self, mask: np.ndarray) -> Dependence:
        return self.moved(lambda rows: rows * mask, self.shape)

    def reshaped(self, shape: Shape) -> Dependence:
        return self.moved(lambda rows: rows.reshape(shape), shape)

    def transposed(self, order: Sequence[int]) -> Dependence:
        return self.moved(lambda rows: rows.transpose(order), tuple(self.shape[axis] for axis in order))

    def stretched(self, shape: Shape) -> Dependence:
        return self.moved(lambda rows: np.broadcast_to(rows, shape), shape)

    def sent(self, sources: np.ndarray | slice, targets: np.ndarray, shape: Shape, cause: str) -> Dependence:
        """An array in which each of the `targets` gets one of the `sources`. Both count in C order."""
        size = math.prod(shape)
        if not (self.terms and targets.size):
            return Dependence(shape)

        def placed(rows: np.ndarray) -> np.ndarray:
            result = np.zeros(size, np.int32)
            result[targets] = rows.ravel()[sources]
            return result.reshape(shape)

        def joined(term: Term) -> csr_array:
            picks = relation(targets, term.rows.ravel()[sources], (size, term.table.shape[0]))
            return product(picks, term.table, term.cause or cause)

        if len(targets) <= size and np.bincount(targets).max() == 1:
            return self.moved(placed, shape)
        return Dependence.of(united(map(joined, self.terms), cause), shape, cause)

    def reduced(self, axes: Iterable[int], cause: str) -> Dependence:
        """The union along these axes, which keep a size of 1."""
        axes = set(axes)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        if shape == self.shape:
            return self
        return self.sent(slice(None), np.broadcast_to(numbered(shape), self.shape).ravel(), shape, cause)


def seeds(shapes: Sequence[Shape]) -> list[Dependence]:
    """Arrays whose elements are the columns, in order."""
    starts = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    whole = Dependence.of(scipy.sparse.eye_array(starts[-1], dtype=bool, format="csr"), (starts[-1],))
    return [
        whole.moved(lambda rows: rows[start:stop].reshape(shape), shape)  # noqa: B023
        for shape, start, stop in zip(shapes, starts, starts[1:])
    ]


def _merged(terms: Sequence[Term], shape: Shape) -> Sequence[Term]:
    if len(terms) < 2:
        return terms
    whole = Dependence(shape, terms)
    return Dependence.of(whole.matrix(terms[0].table.shape[1]), shape, whole.cause).terms


def union(parts: Iterable[Dependence], shape: Shape) -> Dependence:
    terms: list[Term] = []
    for term in (term for part in parts for term in part.terms):
        if not any(
            x.table is term.table and (x.rows is term.rows or np.array_equal(x.rows, term.rows))
            for x in terms
        ):
            terms.append(term)
    if len(terms) > _MAX_TERMS:
        flags = [term.is_shared() for term in terms]
        shared, own = ([x for x, flag in zip(terms, flags) if flag == kind] for kind in (True, False))
        terms = [*_merged(own, shape), *(shared if len(shared) < _MAX_TERMS else _merged(shared, shape))]
    return Dependence(shape, terms)


def concatenated(parts: Sequence[Dependence], axis: int, shape: Shape, cause: str) -> Dependence:
    # Terms of different parts that share a table become one, as the two halves of a roll do.
    groups: dict[tuple[int, int], dict[int, Term]] = {}
    for number, part in enumerate(parts):
        seen: collections.Counter[int] = collections.Counter()
        for term in part.terms:
            seen[id(term.table)] += 1
            groups.setdefault((id(term.table), seen[id(term.table)]), {})[number] = term
    if len(groups) > 2 * _MAX_TERMS:
        columns = next(term.table.shape[1] for part in parts for term in part.terms)
        matrix = stacked([part.matrix(columns) for part in parts], cause)
        starts = np.cumsum([1, *(part.size for part in parts)]).tolist()
        order = np.concatenate([numbered(part.shape, start) for part, start in zip(parts, starts)], axis)
        return Dependence.of(matrix, (matrix.shape[0],), cause).moved(lambda _: order, shape)
    terms = []
    for group in groups.values():
        rows = [group[n].rows if n in group else np.zeros(x.shape, np.int32) for n, x in enumerate(parts)]
        terms.append(next(iter(group.values()))._replace(rows=np.concatenate(rows, axis)))
    return union([Dependence(shape, terms)], shape)
