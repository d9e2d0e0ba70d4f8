"""The pattern of a whole loop, from that of one step. All matrices are boolean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tracejit.sparse.jacobians.dependence import (
    empty,
    entry_limit,
    numbered,
    product,
    relation,
    require_room,
    stacked,
    united,
)

_MAX_POWERS = 1024
"""So many steps are followed one by one. What is still spreading then is taken to reach all that it can."""
_CLOSURE_STEPS = 16
"""After so many steps of a search for a fixed point, it stops telling which way dependence flows."""
_WORK = 4
"""Nor are steps followed once their patterns have had this many times the entries that one may have."""


class Step(NamedTuple):
    """What one step's results depend on. Its state is the consts, which it passes on, and the carries."""

    state_by_state: csr_array
    state_by_row: csr_array
    result_by_state: csr_array
    result_by_row: csr_array


def closure(step: csr_array, start: csr_array, cause: str) -> csr_array:
    """What the state may depend on after any number of steps."""
    reached = start
    for _ in range(_CLOSURE_STEPS):
        before, reached = reached.nnz, united([reached, product(step, reached, cause)], cause)
        if reached.nnz == before:
            return reached
    # Elements that no step changes, such as consts, feed the others but do not connect them.
    rows, columns = step.nonzero()
    changes = np.zeros(step.shape[0], bool)
    changes[rows[rows != columns]] = True
    links = relation(rows[changes[columns]], columns[changes[columns]], step.shape)
    count, labels = connected_components(links, directed=False)
    members = relation(numbered(labels.shape), labels, (len(labels), count))
    reached = united([reached, product(step, reached, cause)], cause)
    return product(members, product(members.T.tocsr(), reached, cause), cause)


def _powers(step: csr_array, start: csr_array, count: int, cause: str) -> Iterator[tuple[range, csr_array]]:
    """Ranges of the numbers of steps below `count`, each with what the state may depend on after those."""
    state, seen, work = start, empty(*start.shape), 0
    for number in range(count):
        if not state.nnz:
            return
        before, seen, work = seen.nnz, seen + state, work + seen.nnz
        if seen.nnz == before or number == _MAX_POWERS or work > _WORK * entry_limit(start.shape):
            yield range(number, count), state if number == count - 1 else closure(step, state, cause)
            return
        yield range(number, number + 1), state
        if number < count - 1:
            state = product(step, state, cause)


class _Blocks:
    """A matrix that is put together from copies of blocks of one shape."""

    def __init__(self, counts: tuple[int, int], block: tuple[int, int], cause: str) -> None:
        self.shape, self.cause = (counts[0] * block[0], counts[1] * block[1]), cause
        self.parts: list[tuple[np.ndarray, np.ndarray]] = []
        self.entries = 0

    def reserve(self, entries: int) -> None:
        self.entries += entries
        require_room(self.entries, self.shape, self.cause)

    def place(self, block: csr_array, rows: range, columns: range) -> None:
        """Put a copy at each pair of a row and a column. A range of one goes with all of the other."""
        if block.nnz and rows and columns:
            self.reserve(block.nnz * max(len(rows), len(columns)))
            places = np.broadcast_arrays(*(np.arange(x.start, x.stop, x.step) for x in (rows, columns)))
            row, column = (
                np.add.outer(at * size, inner).ravel()
                for at, size, inner in zip(places, block.shape, block.nonzero())
            )
            self.parts.append((row, column))

    def matrix(self) -> csr_array:
        if not self.parts:
            return empty(*self.shape)
        rows, columns = map(np.concatenate, zip(*self.parts))
        return relation(rows, columns, self.shape)


def scanned(
    step: Step, start: csr_array, rows: csr_array, length: int, cause: str
) -> tuple[csr_array, csr_array]:
    """The final state, and each step's results in turn, from the first state and each step's row in turn."""
    (states, width), results, only = step.state_by_row.shape, step.result_by_row.shape[0], range(1)
    final, early = empty(*start.shape), []
    for numbers, state in _powers(step.state_by_state, start, length + 1, cause):
        final = state if length in numbers else final
        result, repeats = product(step.result_by_state, state, cause), len(numbers) - (length in numbers)
        require_room(result.nnz * repeats, (results * length, start.shape[1]), cause)
        early.append(result[np.tile(numbered((results,)), repeats)])
    early.append(empty(length * results - sum(x.shape[0] for x in early), start.shape[1]))

    final_by_rows = _Blocks((1, length), (states, width), cause)
    results_by_rows = _Blocks((length, length), (results, width), cause)
    results_by_rows.place(step.result_by_row, range(length), range(length))
    for lags, state in _powers(step.state_by_state, step.state_by_row, length, cause):
        final_by_rows.place(state, only, range(length - lags.stop, length - lags.start))
        result = product(step.result_by_state, state, cause)
        require_room(result.nnz * len(lags) * (len(lags) - 1) // 2, results_by_rows.shape, cause)
        for lag in lags if result.nnz else ():
            results_by_rows.place(result, range(lag + 1, length), range(length - lag - 1))
    return (
        united([final, product(final_by_rows.matrix(), rows, cause)], cause),
        united([stacked(early, cause), product(results_by_rows.matrix(), rows, cause)], cause),
    )
