"""Moving parts of arrays between ranks. Each function records one rank's side of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracejit.primitives import views
from tracejit.primitives.distributed.collectives import REDUCTIONS
from tracejit.primitives.elementwise import convert
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.views import reshaped
from tracejit.runtime.mpi.transfers import Transfer
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.meshes import Box, Layout, Mesh, Names, overlap, shape_of
from tracejit.trace.tracing.tracer import full, literal_of, zeros
from tracejit.trace.types import Shape

Boxes = Callable[[int], Box]
"""A box for each rank."""


class Part(NamedTuple):
    """This rank's part of an array."""

    local: Array
    shape: Shape
    layout: Layout
    held: Boxes | None = None
    """The box that each rank really has, if those are not the even ones of the layout."""


def _size(box: Box) -> int:
    return math.prod(shape_of(box))


def _cut(x: Array, held: Box, box: Box) -> Array:
    if not _size(box):
        return zeros(x.type.with_shape(shape_of(box)))
    starts, stops = (tuple(span[end] - low for span, (low, _) in zip(box, held)) for end in range(2))
    return x if box == held else views.static_slice(x, starts=starts, stops=stops, steps=(1,) * x.ndim)


def packed(parts: Sequence[Array]) -> Array:
    flat = [reshaped(x, (x.size,)) for x in parts]
    flat = [x for x in flat if x.size] or flat[:1]
    return flat[0] if len(flat) == 1 else views.concatenate(*flat, axis=0)


def unpacked(flat: Array, shapes: Sequence[Shape]) -> list[Array]:
    edges = itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
    return [reshaped(_cut(flat, ((0, flat.size),), (edge,)), shape) for edge, shape in zip(edges, shapes)]


def _assembled(pieces: Sequence[tuple[Box, Array]], axis: int = 0) -> Array:
    """One array from a grid of pieces, none of which is empty."""
    if len(pieces) == 1:
        return pieces[0][1]
    rows = itertools.groupby(sorted(pieces, key=lambda piece: piece[0][axis]), lambda piece: piece[0][axis])
    parts = [_assembled(list(row), axis + 1) for _, row in rows]
    return parts[0] if len(parts) == 1 else views.concatenate(*parts, axis=axis)


class Exchanger:
    def __init__(self, mesh: Mesh, rank: int) -> None:
        self.mesh, self.rank = mesh, rank
        self.communicates = False
        """Whether any rank does. All of them get the same answer."""

    def transfer(
        self, kind: str, axes: Names, flat: Array, sent: Sequence[int], received: Sequence[int]
    ) -> Array:
        self.communicates, type = True, flat.type.with_shape((sum(received),))
        if kind == "exchange" and not any(sent) and not any(received):
            return zeros(type)
        function = Transfer(kind, axes, self.mesh.group(axes, self.rank), tuple(sent), tuple(received))
        # It is an effect, so that no pass drops or moves one that another rank is waiting for.
        return callback(full(True, (), dtypes.BOOL), flat, function=function, results=(type,), pure=False)[0]

    def boxes(self, shape: Shape, layout: Layout) -> Boxes:
        return lambda rank: self.mesh.box(shape, layout, rank)

    def laid_out(self, part: Part, layout: Layout) -> Array:
        if layout == part.layout and part.held is None:
            return part.local
        return self.fetch(part, self.boxes(part.shape, layout), "exchange" if part.held else "all_to_all")

    def sliced(self, part: Part, shape: Shape, starts: Shape, steps: Shape) -> Part:
        """A slice that stays where its elements are. Its users then fetch it in one move, not two."""
        before = part.held or self.boxes(part.shape, part.layout)
        count = lambda end, n: min(max(-((starts[n] - end) // steps[n]), 0), shape[n])
        after = {
            rank: tuple((count(low, n), count(high, n)) for n, (low, high) in enumerate(before(rank)))
            for rank in self.mesh.places
        }
        mine, x = after[self.rank], part.local
        if not _size(mine):
            return Part(zeros(x.type.with_shape(shape_of(mine))), shape, part.layout, after.__getitem__)
        corner = [low for low, _ in before(self.rank)]
        first, stops = (
            tuple(starts[n] + (span[end] - end) * steps[n] + end - corner[n] for n, span in enumerate(mine))
            for end in range(2)
        )
        local = views.static_slice(x, starts=first, stops=stops, steps=steps)
        return Part(local, shape, part.layout, after.__getitem__)

    def fetch(self, part: Part, wanted: Boxes, kind: str = "exchange") -> Array:
        """The box that this rank wants. Ranks talk only along the mesh axes where one lacks something."""
        x, ranks = part.local, list(self.mesh.places)
        wants = dict(zip(ranks, map(wanted, ranks)))
        mine = wants[self.rank]
        holds = dict(zip(ranks, map(part.held or self.boxes(part.shape, part.layout), ranks)))
        lacking = {
            axis
            for rank in ranks
            for axis, (want, hold) in enumerate(zip(wants[rank], holds[rank]))
            if _size(wants[rank]) and not hold[0] <= want[0] <= want[1] <= hold[1]
        }
        if not lacking:
            if (literal := literal_of(x)) is not None:
                return full(literal.value, shape_of(mine), x.dtype)
            return _cut(x, holds[self.rank], mine)
        axes = tuple(name for axis in sorted(lacking) for name in part.layout[axis])
        group, others = self.mesh.group(axes, self.rank), tuple(set(self.mesh.axis_names) - set(axes))
        arriving = [overlap(mine, holds[rank]) for rank in group]
        leaving = [_cut(x, holds[self.rank], overlap(wants[rank], holds[self.rank])) for rank in group]
        own = group.index(self.rank)
        requests = {(self.mesh.position(others, rank), wants[rank]) for rank in ranks}
        if len(requests) == self.mesh.parts(others):  # all the ranks of a group want the same box
            sent = leaving[own]
            flat = self.transfer("all_gather", axes, packed([sent]), [sent.size], [*map(_size, arriving)])
            if lacking == {0}:
                return reshaped(flat, shape_of(mine))
            pieces = unpacked(flat, list(map(shape_of, arriving)))
        else:
            kept, leaving[own] = leaving[own], zeros(x.type.with_shape((0,)))
            shapes = [(0,) if n == own else shape_of(box) for n, box in enumerate(arriving)]
            flat = self.transfer(
                kind, axes, packed(leaving), [y.size for y in leaving], [*map(math.prod, shapes)]
            )
            pieces = unpacked(flat, shapes)
            pieces[own] = kept
        found = [(box, piece) for box, piece in zip(arriving, pieces) if piece.size]
        return _assembled(found) if found else zeros(x.type.with_shape(shape_of(mine)))

    def all_reduce(self, parts: Sequence[Array], axes: Names, combine: str) -> list[Array]:
        """Several arrays of one dtype, in one collective."""
        flat, count = packed(parts), self.mesh.parts(axes)
        if combine == "add" and flat.dtype != dtypes.BOOL:
            total = self._summed("all_reduce", axes, flat, [flat.size], flat.size)
        else:  # MPI's maximum may lose a NaN
            each = self.transfer("all_gather", axes, flat, [flat.size], [flat.size] * count)
            total = REDUCTIONS[combine](reshaped(each, (count, flat.size)), axes=(0,))
        return unpacked(total, [x.shape for x in parts])

    def reduce_scatter(self, x: Array, axes: Names, axis: int) -> Array:
        layout = tuple(axes if n == axis else () for n in range(x.ndim))
        whole = tuple((0, n) for n in x.shape)
        mine = self.mesh.box(x.shape, layout, self.rank)
        if x.dtype == dtypes.BOOL:
            return _cut(self.all_reduce([x], axes, "add")[0], whole, mine)
        boxes = [self.mesh.box(x.shape, layout, rank) for rank in self.mesh.group(axes, self.rank)]
        flat = packed([x] if axis == 0 else [_cut(x, whole, box) for box in boxes])
        total = self._summed("reduce_scatter", axes, flat, [*map(_size, boxes)], _size(mine))
        return reshaped(total, shape_of(mine))

    def _summed(self, kind: str, axes: Names, flat: Array, sent: Sequence[int], received: int) -> Array:
        if flat.dtype not in dtypes.HALF:
            return self.transfer(kind, axes, flat, sent, [received])
        wide = convert(flat, dtype=dtypes.FLOAT32)
        return convert(self.transfer(kind, axes, wide, sent, [received]), dtype=flat.dtype)
