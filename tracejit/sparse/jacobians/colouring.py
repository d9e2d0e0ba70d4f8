"""Colouring the columns of a pattern, so that no row has two entries of one colour."""

from __future__ import annotations

import functools
import itertools

import numpy as np
from scipy.sparse import csr_array

from tracejit.control_flow import fori_loop, scan
from tracejit.primitives.higher_order.calls import dispatch
from tracejit.sparse.grouping import added_at
from tracejit.sparse.jacobians.constants import on_host
from tracejit.sparse.kernels import take_rows
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.ir.program import Program
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import ArrayType

_INTERPRETED_ENTRIES = 200_000
"""Python colours a pattern of up to this size in less time than it takes to compile the loop."""
_WORD = 64
"""The colours that one compiled sweep gives out: a bit for each."""
_SAMPLED_ROWS = 64
"""The rows from which a grid and its stencil are guessed."""
_MAX_STENCIL = 32
"""The longest row for which that is tried."""
_MIN_SIDE = 5
"""A smaller ratio between two distances in a stencil is taken for its reach, and not for a grid's side."""
_SPARE_COLOURS, _MAX_LATTICES, _MAX_CHECKS = 3, 1 << 15, 6
"""The search's bounds: colours above the fewest possible, lattices for each count, checks of every row."""


def _greedy_in_python(columns: csr_array) -> np.ndarray:
    used, colours, rows = [0] * columns.shape[1], [], columns.indices.tolist()
    for start, stop in itertools.pairwise(columns.indptr.tolist()):
        taken = 0
        for row in rows[start:stop]:
            taken |= used[row]
        free = ~taken & (taken + 1)
        for row in rows[start:stop]:
            used[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.int32)


@functools.lru_cache(maxsize=8)
def _sweep(columns: int, entries: int, height: int) -> Program:
    """(Each column's bounds, each entry's row) -> each column's colour as a bit, or 0 if all are taken."""

    def run(bounds: Array, rows: Array) -> list[Array]:
        def colour(used: Array, span: tuple[Array, Array]) -> tuple[Array, Array]:
            gather = lambda entry, taken: taken | take_rows(used, take_rows(rows, entry))
            taken = fori_loop(*span, gather, full(0, (), dtypes.UINT64))
            free = ~taken & (taken + 1)
            return fori_loop(*span, lambda n, used: added_at(used, free, take_rows(rows, n)), used), free

        return [scan(colour, full(0, (height,), dtypes.UINT64), (bounds[:-1], bounds[1:]))[1]]

    return stage(run, [ArrayType((size,), dtypes.INT32) for size in (columns + 1, entries)], UNKNOWN_SOURCE)


def _greedy_compiled(columns: csr_array) -> np.ndarray:
    # Sizes are rounded up, so that patterns of about one size share the code.
    count, entries, height = (
        1 << size.bit_length() for size in (columns.shape[0], columns.nnz, columns.shape[1])
    )
    colours, left, first = np.zeros(columns.shape[0], np.int32), np.arange(columns.shape[0]), 0
    while len(left):
        bounds = np.pad(columns.indptr.astype(np.int32), (0, count - len(left)), "edge")
        rows = np.pad(columns.indices.astype(np.int32), (0, entries - columns.nnz))
        with on_host():
            (bits,) = dispatch(_sweep(count, entries, height), [Concrete(bounds), Concrete(rows)])
        free = bits.to_numpy()[: len(left)]
        colours[left] = first + np.bitwise_count(free - np.uint64(1)).astype(np.int32)
        columns, left, first = columns[free == 0], left[free == 0], first + _WORD
    return colours


def greedy(pattern: csr_array) -> np.ndarray:
    """Each column in turn takes the first colour that none of its rows has."""
    return (_greedy_in_python if pattern.nnz <= _INTERPRETED_ENTRIES else _greedy_compiled)(pattern.T.tocsr())


def _pairs(pattern: csr_array, rows: np.ndarray) -> np.ndarray:
    """Every two columns that share one of these rows, the smaller first."""
    groups = (sorted(pattern.indices[pattern.indptr[row] : pattern.indptr[row + 1]].tolist()) for row in rows)
    return np.array([pair for group in groups for pair in itertools.combinations(group, 2)]).reshape(-1, 2).T


def _grid(pairs: np.ndarray, sampled: int, columns: int) -> tuple[int, ...]:
    """The shape of a grid whose strides are distances that many of the sampled rows have."""
    distances, counts = np.unique(pairs[1] - pairs[0], return_counts=True)
    strides = [1]
    for distance in distances[2 * counts >= sampled].tolist():
        if distance >= _MIN_SIDE * strides[-1] and distance % strides[-1] == columns % distance == 0:
            strides.append(distance)
    return tuple(outer // inner for inner, outer in itertools.pairwise([*strides, columns]))[::-1]


def lattice(pattern: csr_array, fewest: int) -> np.ndarray | None:
    """A colouring by a linear function of a grid's coordinates, if the pattern is a stencil that has one.

    A five-point stencil takes the 5 colours `(i + 2 * j) % 5`, where the greedy choice needs 7.
    """
    lengths = np.diff(pattern.indptr)
    if not 1 < fewest <= _MAX_STENCIL:
        return None
    sample = np.random.default_rng(0).choice(np.flatnonzero(2 * lengths > fewest), _SAMPLED_ROWS)
    pairs, checks = _pairs(pattern, sample), 0
    grid = _grid(pairs, len(sample), pattern.shape[1])
    for count in range(fewest, fewest + _SPARE_COLOURS + 1):
        if count ** len(grid) > _MAX_LATTICES:
            break
        weights = np.indices((count,) * len(grid)).reshape(len(grid), -1).T
        while checks < _MAX_CHECKS:
            ends = np.array(np.unravel_index(pairs, grid))
            for difference in np.unique((ends[:, 1] - ends[:, 0]) % count, axis=1).T:
                weights = weights[weights @ difference % count != 0]
            if not len(weights):
                break
            colours = np.ravel(sum(w * x for w, x in zip(weights[0], np.indices(grid, sparse=True)))) % count
            # The bits of a row's colours add up without a carry only if they differ.
            clashes = np.flatnonzero(np.bitwise_count(pattern @ (1 << colours)) != lengths)
            if not len(clashes):
                return colours
            more = _pairs(pattern, clashes[:: -(-len(clashes) // _SAMPLED_ROWS)])
            pairs, checks = np.hstack([pairs, more]), checks + 1
    return None


def colour_columns(pattern: csr_array) -> np.ndarray:
    """Each column's colour, counted from 0. An empty column has -1."""
    fewest = int(np.diff(pattern.indptr).max(initial=0))
    colours = lattice(pattern, fewest) if fewest > 1 else np.zeros(pattern.shape[1], np.int32)
    if colours is None or colours.max(initial=-1) >= max(fewest, 1):
        other = greedy(pattern)
        colours = other if colours is None or other.max() <= colours.max() else colours
    result = np.full(pattern.shape[1], -1, np.int32)
    result[pattern.indices] = colours[pattern.indices]
    return result
