"""Which entries each mode computes, and where each entry lies among the directional derivatives."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tracejit.runtime.buffers import aligned_empty
from tracejit.runtime.devices import current_device
from tracejit.sparse.jacobians.colouring import colour_columns
from tracejit.sparse.patterns import Fixed
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import adopt

_BOTH_MODES = 2
"""What it costs to use both modes, in colours."""
_MAX_ATTEMPTS = 3
"""Only so many divisions between the modes are coloured, the most promising first."""


class Held:
    """A NumPy array that becomes one Array on each device, so that it is captured and uploaded once."""

    def __init__(self, values: np.ndarray, dtype: Any = None) -> None:
        self.host = aligned_empty(values.shape, np.dtype(dtype or values.dtype))
        self.host[...] = values
        self._arrays: dict[Any, Array] = {}

    def array(self) -> Array:
        if (device := current_device()) not in self._arrays:
            self._arrays[device] = adopt(self.host)
        return self._arrays[device]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The derivatives of one mode: one along the sum of the columns of each colour, or of the rows."""

    reverse: bool
    count: int
    colours: Held
    """Of each column, or of each row in reverse mode. One that takes no part has -1."""
    places: Held
    """Each entry's position in the stacked derivatives. One that the other mode gives has -1."""


class _Division(NamedTuple):
    fewest: int
    """It needs at least this many colours."""
    in_reverse: np.ndarray
    """For each entry."""


def _longest(lines: np.ndarray) -> int:
    return int(np.bincount(lines).max(initial=0))


def _divisions(row: np.ndarray, col: np.ndarray, forward: bool, reverse: bool) -> Iterator[_Division]:
    """One mode for all entries; reverse mode for only the long rows; forward mode for only long columns."""
    if forward:
        yield _Division(_longest(row), np.zeros(len(row), bool))
    if reverse:
        yield _Division(_longest(col), np.ones(len(row), bool))
    for own, other in ((row, col), (col, row)) if forward and reverse else ():
        lengths = np.bincount(own)
        present = np.flatnonzero(np.bincount(lengths)[1:]) + 1
        # The greatest length below each power of two, if the longest line is much longer.
        for length in present[:-1][np.diff(np.frexp(present)[1]) > 0].tolist():
            if length + _BOTH_MODES + 1 < present[-1]:
                is_long = lengths[own] > length
                fewest = length + _longest(other[is_long]) + _BOTH_MODES
                yield _Division(fewest, is_long if own is row else ~is_long)


def _sweep(pattern: Fixed, entries: np.ndarray, reverse: bool) -> Sweep:
    step = -1 if reverse else 1
    (line, seeded), shape = pattern.host_coordinates[::step], pattern.shape[::step]
    matrix = csr_array((entries.copy(), *pattern.host), pattern.shape, copy=True)
    matrix.eliminate_zeros()
    colours = colour_columns(matrix.T.tocsr() if reverse else matrix)
    count = int(colours.max()) + 1
    wide = np.int32 if 2 * count * shape[0] < 2**31 else np.int64
    places = np.where(entries, colours.astype(wide)[seeded] * shape[0] + line, -1)
    return Sweep(reverse, count, Held(colours, np.int8 if count < 2**7 else np.int32), Held(places, wide))


def plan_sweeps(pattern: Fixed, forward: bool, reverse: bool) -> list[Sweep]:
    """The sweeps that give every entry with the fewest colours, in the modes that are allowed."""
    if not pattern.nse:
        return []
    best: list[Sweep] = []
    least = np.inf
    divisions = sorted(_divisions(*pattern.host_coordinates, forward, reverse), key=lambda x: x.fewest)
    for fewest, in_reverse in divisions[:_MAX_ATTEMPTS]:
        if fewest < least:
            parts = (~in_reverse, False), (in_reverse, True)
            sweeps = [_sweep(pattern, entries, mode) for entries, mode in parts if entries.any()]
            if (cost := sum(x.count for x in sweeps) + _BOTH_MODES * (len(sweeps) - 1)) < least:
                best, least = sweeps, cost
    return best
