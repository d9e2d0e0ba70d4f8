"""One rank's part of one operation: which parts of the operands it needs, and what it does with them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.primitives import elementwise, indexing, views
from tracejit.primitives.distributed import collectives, layouts
from tracejit.primitives.higher_order import control
from tracejit.primitives.views import replaced, reshaped
from tracejit.primitives.windows import windows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Equation, Literal, Program
from tracejit.trace.lists import split_list
from tracejit.trace.meshes import Box, Span, shape_of
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import Shape
from tracejit.transforms.partition.choices import Choice
from tracejit.transforms.partition.exchanges import Exchanger, Part, packed, unpacked
from tracejit.transforms.partition.labels import Counting, indexed_labels, reshape_groups
from tracejit.transforms.partition.preparation import over_grid


class Piece:
    def __init__(
        self,
        exchanger: Exchanger,
        equation: Equation,
        choice: Choice,
        parts: Sequence[Part],
        operand: Callable[[int], Array],
        counting: Counting,
    ) -> None:
        """`operand(n)` gives this rank's part of an operand, in the layout that was chosen for it."""
        self.exchanger, self.mesh, self.rank = exchanger, exchanger.mesh, exchanger.rank
        self.equation, self.choice, self.parts = equation, choice, parts
        self.operand, self.counting = operand, counting

    def results(self) -> list[Array]:
        equation, params = self.equation, self.equation.params
        if equation.primitive in collectives.ON_BATCH and params["axis"].size == 1:
            return [collectives.on_one(equation.primitive, self.operand(0), **params)]
        if equation.primitive in _RULES:
            return [_RULES[equation.primitive](self, **params)]
        if equation.primitive in (control.scan, over_grid):
            return self._steps(**params)
        return equation.primitive.bind(list(map(self.operand, range(len(equation.inputs)))), params)

    def _steps(self, body: Program, consts: int, grid: Shape = (0,), **params: Any) -> list[Array]:
        """This rank's share of some independent steps."""
        fixed, rows = split_list(list(map(self.operand, range(len(self.parts)))), consts)
        own = shape_of(self.box())[: len(grid)]
        rows = [reshaped(x, (math.prod(own), *x.shape[len(own) :])) for x in rows]
        results = control.scan(
            *fixed, *rows, body=body, consts=consts, carries=0, length=math.prod(own), reverse=False
        )
        return [reshaped(y, own + y.shape[1:]) for y in results]

    def box(self, rank: int | None = None) -> Box:
        """A rank's part of the result."""
        shape = self.equation.outputs[0].type.shape
        return self.mesh.box(shape, self.choice.results[0], self.rank if rank is None else rank)

    def _nothing(self) -> Array:
        return zeros(self.equation.outputs[0].type.with_shape(shape_of(self.box())))

    def _source(self, number: int, span: Callable[[int, int, int], Span]) -> Array:
        """The part of an operand that is `span(axis, low, high)` for each axis of the result's part."""
        ndim = len(self.parts[number].shape)

        def wanted(rank: int) -> Box:
            box = self.box(rank)
            is_empty = 0 in shape_of(box)
            return tuple((0, 0) if is_empty else span(axis, *box[axis]) for axis in range(ndim))

        return self.exchanger.fetch(self.parts[number], wanted)

    def broadcast(self, shape: Shape, axes: views.Axes) -> Array:
        return views.broadcast(self.operand(0), shape=shape_of(self.box()), axes=axes)

    def iota(self, shape: Shape, axis: int) -> Array:
        positions, low = views.iota(shape=shape_of(self.box()), axis=axis), self.box()[axis][0]
        return positions + low if low else positions

    def reshape(self, shape: Shape) -> Array:
        """Each run of axes is one long axis, along which the parts before and after may differ a little."""
        x, old, layout = self.operand(0), self.parts[0].shape, self.choice.operands[0]
        if not any(layout):
            return reshaped(x, shape)
        groups = reshape_groups(old, shape)

        def flat(side: int, sizes: Shape, box: Box) -> Box:
            runs = [group[side] for group in groups]
            scaled = [(box[run[0]], math.prod(sizes[n] for n in run[1:])) for run in runs]
            return tuple((low * inner, high * inner) for (low, high), inner in scaled)

        held = lambda rank: flat(0, old, self.mesh.box(old, layout, rank))
        part = Part(
            reshaped(x, shape_of(held(self.rank))), (), tuple(layout[run[0]] for run, _ in groups), held
        )
        moved = self.exchanger.fetch(part, lambda rank: flat(1, shape, self.box(rank)))
        return reshaped(moved, shape_of(self.box()))

    def reverse(self, axes: views.Axes) -> Array:
        sizes = self.parts[0].shape
        x = self._source(
            0, lambda n, low, high: (sizes[n] - high, sizes[n] - low) if n in axes else (low, high)
        )
        return views.reverse(x, axes=axes) if x.size else self._nothing()

    def pad(self, padding: views.Padding) -> Array:
        def inside(axis: int, *ends: int) -> Any:
            (before, _, gap), size = padding[axis], self.parts[0].shape[axis]
            return tuple(min(max(-((before - end) // (gap + 1)), 0), size) for end in ends)

        x, own = self._source(0, inside), []
        for axis, ((low, high), (before, _, gap)) in enumerate(zip(self.box(), padding)):
            first, last = (before + n * (gap + 1) for n in inside(axis, low, high))
            own.append((first - low, high - last + gap, gap))
        return views.pad(x, padding=tuple(own)) if x.size else self._nothing()

    def _placed(self, number: int, corner: Sequence[int]) -> Array:
        """What falls in this rank's part of the result, of an operand that is put there at a corner."""
        sizes = self.parts[number].shape
        clipped = lambda n, end: min(max(end - corner[n], 0), sizes[n])
        return self._source(number, lambda n, low, high: (clipped(n, low), clipped(n, high)))

    def concatenate(self, axis: int) -> Array:
        pieces, start = [], 0
        for number, part in enumerate(self.parts):
            pieces.append(self._placed(number, replaced((0,) * len(part.shape), axis, start)))
            start += part.shape[axis]
        pieces = [x for x in pieces if x.size]
        return views.concatenate(*pieces, axis=axis) if pieces else self._nothing()

    def windows(self, axis: int, size: int, stride: int, dilation: int) -> Array:
        reach = views.spread_length(size, dilation - 1)
        x = self._source(
            0, lambda n, low, high: (low * stride, (high - 1) * stride + reach) if n == axis else (low, high)
        )
        return (
            windows(x, axis=axis, size=size, stride=stride, dilation=dilation) if x.size else self._nothing()
        )

    def gather(self, axes: views.Axes, sizes: Shape) -> Array:
        """Along a divided axis each rank gives the elements that it has, and zeros for the others."""
        x, starts = self.operand(0), list(map(self.operand, range(1, len(self.parts))))
        shape, layout = self.parts[0].shape, self.choice.operands[0]
        held = self.mesh.box(shape, layout, self.rank)
        own, positions, _ = indexed_labels(self.equation, self.counting)
        owned, local = [], list(sizes)
        for number, axis in enumerate(axes):
            if layout[axis] and sizes[number] == shape[axis]:
                local[number] = x.shape[axis]
            elif layout[axis]:
                start = indexing.clamp_starts(shape, [starts[number]], (axis,), (1,))[0]
                starts[number] = start = start - held[axis][0]
                owned += [] if own[axis] in positions else [(start >= 0) & (start < x.shape[axis])]
        type = self._nothing().type
        zero = -0j if x.dtype in dtypes.COMPLEX else -0.0  # adding it keeps the sign of a zero
        absent = full(zero, type.shape, type.dtype) if x.dtype in dtypes.INEXACT else zeros(type)
        y = indexing.gather(x, *starts, axes=axes, sizes=tuple(local)) if x.size else absent
        if not owned:
            return y
        mask = views.broadcast(
            functools.reduce(elementwise.bitwise_and, owned), shape=y.shape, axes=tuple(range(len(positions)))
        )
        return elementwise.select(mask, y, absent)

    def scatter(self, axes: views.Axes, combine: str, unique: bool) -> Array:
        x, shape, layout = self.operand(0), self.parts[0].shape, self.choice.operands[0]
        if self.mesh.position(self.choice.reduced, self.rank):
            x = zeros(x.type)  # the ranks' results are added up, and one of them has what was there
        starts, held = list(map(self.operand, range(2, len(self.parts)))), self.box()
        window = self.parts[1].shape[starts[0].ndim :]
        known = {
            axis: int(start.value)
            for axis, start in zip(axes, self.equation.inputs[2:])
            if isinstance(start, Literal) and not start.type.shape and window[axis] != shape[axis]
        }
        if any(not 0 <= start <= shape[axis] - window[axis] for axis, start in known.items()):
            return x
        if known:
            sliding = [axis for axis in axes if axis not in known and window[axis] != shape[axis]]

            def span(axis: int, low: int, high: int) -> Span:
                first, size = known.get(axis, 0), window[axis]
                clipped = lambda end: min(max(end - first, 0), size)
                return (0, size) if axis in sliding else (clipped(low), clipped(high))

            updates = self._source(1, span)
        else:
            updates = self.operand(1)
        for number, axis in enumerate(axes):
            if axis in known:
                starts[number] = full(max(known[axis] - held[axis][0], 0), (), dtypes.INT64)
            elif layout[axis] and window[axis] != shape[axis]:
                starts[number] = starts[number] - held[axis][0]
        if not x.size or not updates.size:
            return x
        return indexing.scatter(x, updates, *starts, axes=axes, combine=combine, unique=unique)

    def mesh_index(self, axis: collectives.Axis) -> Array:
        return full(self.mesh.places[self.rank][str(axis.name)], (), dtypes.INT64)

    def all_gather(self, axis: collectives.Axis, dim: int) -> Array:
        x, shape = self.operand(0), self.equation.outputs[0].type.shape
        layout = tuple((str(axis.name),) if n == dim else () for n in range(x.ndim))
        return self.exchanger.laid_out(Part(x, shape, layout), self.choice.results[0])

    def all_to_all(self, axis: collectives.Axis, split: int, dim: int) -> Array:
        x = self.operand(0)
        size = x.shape[split] // axis.size
        parts = [views.slice_axis(x, split, n * size, (n + 1) * size) for n in range(axis.size)]
        counts = [parts[0].size] * axis.size
        flat = self.exchanger.transfer("all_to_all", (str(axis.name),), packed(parts), counts, counts)
        return views.concatenate(*unpacked(flat, [y.shape for y in parts]), axis=dim)

    def permute(self, axis: collectives.Axis, pairs: tuple[tuple[int, int], ...]) -> Array:
        x, me = self.operand(0), self.mesh.places[self.rank][str(axis.name)]
        sent = [x.size * ((me, other) in pairs) for other in range(axis.size)]
        received = [x.size * ((other, me) in pairs) for other in range(axis.size)]
        flat = packed([x]) if any(sent) else zeros(x.type.with_shape((0,)))
        flat = self.exchanger.transfer("exchange", (str(axis.name),), flat, sent, received)
        return reshaped(flat, x.shape) if flat.size else zeros(x.type)


_as_given: Callable[..., Array] = lambda piece, **params: piece.operand(0)
_RULES: dict[Primitive[Any], Callable[..., Array]] = {
    views.broadcast: Piece.broadcast,
    views.concatenate: Piece.concatenate,
    views.iota: Piece.iota,
    views.pad: Piece.pad,
    views.reshape: Piece.reshape,
    views.reverse: Piece.reverse,
    windows: Piece.windows,
    indexing.gather: Piece.gather,
    indexing.scatter: Piece.scatter,
    collectives.mesh_index: Piece.mesh_index,
    collectives.all_gather: Piece.all_gather,
    collectives.all_reduce: _as_given,
    collectives.all_to_all: Piece.all_to_all,
    collectives.permute: Piece.permute,
    collectives.reduce_scatter: lambda piece, axis, dim: piece.exchanger.reduce_scatter(
        piece.operand(0), (axis.name,), dim
    ),
    **dict.fromkeys(
        [layouts.relayout, layouts.relayout_like, layouts.to_local, layouts.from_local], _as_given
    ),
}
