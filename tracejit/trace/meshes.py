"""Meshes of ranks, and which part of an array each rank holds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracejit.runtime.mpi import ranks
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

Names = tuple[str, ...]
Layout = tuple[Names, ...]
"""For each axis of an array, the mesh axes that divide it, the slowest first."""
Span = tuple[int, int]
Box = tuple[Span, ...]

in_use = False
"""Whether a mesh of several ranks has been made. Until then nothing need look for sharded arrays."""


class Mesh:
    """The ranks of a job, arranged along named axes. `make_mesh` makes the usual one.

    `devices` is an array that holds each rank's number once. It has an axis for each name.
    A mesh has the attributes `devices`, `axis_names`, `size`, and `shape`, a dict of each axis's size.
    """

    def __init__(self, devices: Any, axis_names: str | Sequence[str]) -> None:
        grid, count = np.asarray(devices), ranks.process_count()
        names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if len(set(names)) != len(names) or len(names) != grid.ndim or not all(type(n) is str for n in names):
            raise located(
                ValueError, f"Mesh: expected a distinct name for each axis of {grid.shape}, but got {names}."
            )
        if grid.size != count:
            raise located(
                ValueError,
                f"Mesh: the shape {grid.shape} needs {grid.size} ranks, but the job has {count}. Start it "
                f"with `mpiexec -n {grid.size}`, or use make_mesh with -1 or process_count() as a size.",
            )
        grid = np.arange(count).reshape(grid.shape) if grid.dtype == object else grid
        if grid.dtype.kind not in "iu" or sorted(grid.ravel().tolist()) != list(range(count)):
            raise located(ValueError, f"Mesh: expected each rank once, but got {grid.tolist()}.")
        self.devices, self.axis_names, self.size = np.array(grid), names, count
        self.devices.flags.writeable = False
        self.shape: dict[str, int] = dict(zip(names, grid.shape))
        self.places = {int(rank): dict(zip(names, place)) for place, rank in np.ndenumerate(grid)}
        """Each rank's position along each axis."""
        self._key = (names, grid.shape, tuple(self.places))
        global in_use
        in_use |= count > 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        order = "" if list(self.places) == sorted(self.places) else f", ranks={list(self.places)}"
        return f"Mesh({', '.join(f'{name!r}: {size}' for name, size in self.shape.items())}{order})"

    def parts(self, axes: Iterable[str]) -> int:
        """Into how many parts these mesh axes together divide an axis of an array."""
        return math.prod(self.shape[name] for name in axes)

    def position(self, axes: Names, rank: int) -> int:
        """Which of those `parts` a rank holds, counting with the last of the mesh axes fastest."""
        position = 0
        for name in axes:
            position = position * self.shape[name] + self.places[rank][name]
        return position

    def group(self, axes: Names, rank: int) -> tuple[int, ...]:
        """The ranks that differ from this one only along these axes, in the order of their `position`."""
        others = tuple(name for name in self.axis_names if name not in axes)
        members = [x for x in self.places if self.position(others, x) == self.position(others, rank)]
        return tuple(sorted(members, key=lambda x: self.position(axes, x)))

    def box(self, shape: Shape, layout: Layout, rank: int) -> Box:
        """The part of an array that a rank holds. The parts of an axis differ in length by at most 1."""
        shares = [(self.position(axes, rank), self.parts(axes)) for axes in layout]
        return tuple((size * k // parts, size * (k + 1) // parts) for size, (k, parts) in zip(shape, shares))

    def normal(self, shape: Shape, layout: Layout) -> Layout:
        """The same layout, without what divides nothing."""
        return tuple(
            tuple(name for name in axes if self.shape[name] > 1 and size > 1)
            for size, axes in zip(shape, layout)
        )


def replicated(ndim: int) -> Layout:
    return ((),) * ndim


def shape_of(box: Box) -> Shape:
    return tuple(high - low for low, high in box)


def overlap(first: Box, second: Box) -> Box:
    return tuple((max(a, c), max(a, c, min(b, d))) for (a, b), (c, d) in zip(first, second))
