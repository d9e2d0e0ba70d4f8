"""Loop nests as MLIR: vector bodies with exact tails, reductions, and stores."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from tracejit.kernels.costs import CHEAP
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import TRUE, Expr, walk
from tracejit.kernels.ir.ops import Op, identity
from tracejit.kernels.ir.steps import Axes, Buffer, Reduce, Store, StoreMode
from tracejit.kernels.loops.nests import Nest, plan_nest
from tracejit.lower_mlir.builder import FLOATS, Cell, Code, Value, update_lanes
from tracejit.lower_mlir.emitters.expressions import Evaluator, Kept, Scope
from tracejit.primitives.summation import SUM_CHAIN
from tracejit.runtime.native.target import Target

Span = tuple[Value, Value]

_KEPT_BYTES = 128 * 1024


def over(scope: Scope, axis: Expr, width: int = 0, span: Span | None = None) -> Iterator[Scope]:
    """Yield the body of a loop, and then that of its tail, which is one narrower vector.

    A `span` starts at a multiple of the width, and stops at one or at the end of the axis.
    """
    code, step = scope.code, max(width, 1)
    whole = axis.size - axis.size % step
    if span is None and whole == step:
        yield Scope(code, scope).bind(axis, code.constant(0), width, step)
    elif whole:
        start, stop = span or (code.constant(0), code.constant(whole))
        with code.loop(
            start, code.apply("min", stop, whole) if span and whole < axis.size else stop, step
        ) as (body, counter):
            yield Scope(body, scope).bind(axis, counter, width, step)
    if whole == axis.size:
        return
    if span is None:
        yield Scope(code, scope).bind(axis, code.constant(whole), axis.size - whole, step)
    else:
        with code.when(code.apply("eq", span[1], axis.size)) as body:
            yield Scope(body, scope).bind(axis, code.constant(whole), axis.size - whole, step)


def error_offset(store: Store) -> Expr:
    """Where a compensated update keeps its rounding errors."""
    return index.shift(store.offset, store.buffer.size // 2)


def rounding_error(code: Code, x: Value, y: Value, total: Value) -> Value:
    """Exactly what `total`, the rounded x + y, lacks: Knuth's two-sum."""
    from_y = code.apply("sub", total, x)
    return code.apply(
        "add", code.apply("sub", x, code.apply("sub", total, from_y)), code.apply("sub", y, from_y)
    )


def _roots(stores: Sequence[Store]) -> list[Expr]:
    return [root for store in stores for root in store.roots]


class LoopWriter:
    def __init__(self, pointer: Callable[[Buffer], str], target: Target, reduces: bool = True) -> None:
        self.evaluator, self.target, self.reduces = Evaluator(pointer), target, reduces
        self.masks: Callable[[Buffer], Value | None] = lambda buffer: None
        """The lanes in which a buffer may be written, inside a loop in lanes."""
        self.accumulators: dict[Buffer, tuple[str, int]] = {}
        """For each accumulated buffer: where this task sums it, and how many lanes each element has."""
        self.kept_bytes = _KEPT_BYTES
        self.prefetches: dict[Expr, list[tuple[Buffer, Expr]]] = {}
        """What to ask the cache for while a reduction is computed."""
        self._keeper: Scope | None = None

    # A target whose threads share a loop overrides these.

    def over(self, scope: Scope, axis: Expr, width: int, span: Span | None) -> Iterator[Scope]:
        return over(scope, axis, width, span)

    def step(self, width: int) -> int:
        """How far a loop of this vector width moves in one trip."""
        return width or 1

    def across_lanes(self, code: Code, how: Op, partial: Value) -> Value:
        return code.across_lanes(how, partial, identity(how, partial.dtype))

    def plan(self, scope: Scope, axes: Axes, roots: Sequence[Expr], stores: Sequence[Store]) -> Nest:
        if scope.lanes or not axes:
            return Nest(axes)
        # An accumulator has lanes only for the vector axis of the kernel's rows.
        summed = {a for s in stores if s.mode is StoreMode.ACCUMULATE for a in axes if a not in s.offset.axes}
        return plan_nest(axes, roots, stores, self.target, summed)[0]

    # Stores.

    def stores(
        self,
        scope: Scope,
        nest: Nest,
        stores: Sequence[Store],
        spans: Mapping[Expr, Span] = {},
        level: int = 0,
    ) -> None:
        """Loop over the axes of `nest` from `level` on, and make the stores inside."""
        guard = stores[0].guard
        if guard is not TRUE and scope.binders.keys() >= guard.axes and not scope.width_of(guard):
            with scope.code.when(self.evaluator.value(scope, guard)) as code:
                inner = Scope(code, scope)
                unguarded = [Store(s.buffer, s.offset, s.value, s.axes, s.mode, s.combine) for s in stores]
                self.stores(inner, nest, unguarded, spans, level)
            return
        if level == len(nest.axes):
            return self._body(scope, stores)
        self._prepare(scope, _roots(stores))
        axis = nest.axes[level]
        for inner in self.over(scope, axis, nest.width_of(axis), spans.get(axis)):
            self.stores(inner, nest, stores, spans, level + 1)

    def _body(self, scope: Scope, stores: Sequence[Store]) -> None:
        groups: dict[Axes, list[Store]] = collections.defaultdict(list)
        for store in stores:
            groups[tuple(axis for axis in store.axes if axis not in scope.binders)].append(store)
        keeps = self.reduces and not scope.lanes and not self.evaluator.kept
        if keeps:
            self.evaluator.kept = self._worth_keeping(scope, groups)
        self._prepare(scope, _roots(stores))
        for axes, group in groups.items():
            if not axes:
                self.write(scope, group)
            elif group[0].mode is StoreMode.RUNNING:
                self._running(scope, group[0])
            else:
                self.stores(scope, self.plan(scope, axes, _roots(group), group), group)
                self._finish_keeping(scope)
        if keeps:
            self.evaluator.kept = {}

    def write(self, scope: Scope, stores: Sequence[Store]) -> None:
        evaluator, code, width = self.evaluator, scope.code, scope.lanes.width if scope.lanes else 0
        values = {store: evaluator.value(scope, store.value, width) for store in stores}
        for first, *others in self._interleaving(scope, stores):
            vector = code.interleaved([code.to_memory(values.pop(store)) for store in (first, *others)])
            code.store(
                vector, evaluator.address(scope, evaluator.pointer(first.buffer), vector.dtype, first.offset)
            )
        for store, value in values.items():
            pointer, dtype, offset = evaluator.pointer(store.buffer), store.buffer.dtype, store.offset
            if store.mode is StoreMode.ACCUMULATE:
                pointer, lanes = self.accumulators[store.buffer]
                if lanes:
                    address = evaluator.address(scope, pointer, dtype, index.shift(offset, 0, lanes))
                    update_lanes(
                        code, address, dtype, width, functools.partial(code.combine, store.combine, y=value)
                    )
                    continue
            if store.combine is ops.COMPENSATED_ADD:
                old, second = evaluator.load(scope, pointer, dtype, offset), error_offset(store)
                value, term = code.apply("add", old, value), value
                errors = evaluator.load(scope, pointer, dtype, second)
                errors = code.apply("add", errors, rounding_error(code, old, term, value))
                self._put(scope, store, pointer, second, errors)
            elif store.combine is not ops.SET:
                value = code.combine(store.combine, evaluator.load(scope, pointer, dtype, offset), value)
            self._put(scope, store, pointer, offset, value)

    def _put(self, scope: Scope, store: Store, pointer: str, offset: Expr, value: Value) -> None:
        evaluator = self.evaluator
        if active := self.masks(store.buffer):  # a masked store would keep a carry out of registers
            value = scope.code.select(
                active, value, evaluator.load(scope, pointer, store.buffer.dtype, offset)
            )
        width = scope.lanes.width if scope.lanes else 0
        mask = None if store.guard is TRUE else evaluator.value(scope, store.guard, width)
        evaluator.store(scope, pointer, offset, value, mask)

    def _interleaving(self, scope: Scope, stores: Sequence[Store]) -> list[list[Store]]:
        """Groups of strided stores that together fill consecutive memory, as a short last axis gives."""
        plain = {
            (s.buffer, s.offset): s for s in stores if s.mode is StoreMode.WRITE and not self.masks(s.buffer)
        }
        groups = []
        for buffer, offset in list(plain) if scope.lanes and len(plain) > 1 else ():
            stride = index.stride_along(offset, scope.lanes.axis) or 0  # type: ignore[union-attr]
            if 1 < stride <= scope.code.max_shuffled_stride:
                places = [(buffer, index.shift(offset, n)) for n in range(stride)]
                groups += [list(map(plain.pop, places))] if all(place in plain for place in places) else []
        return groups

    def _running(self, scope: Scope, store: Store) -> None:
        dtype, width = store.buffer.dtype, scope.lanes.width if scope.lanes else 0
        wide = FLOATS[1] if dtype in FLOATS and store.combine in (ops.ADD, ops.MUL) else dtype
        start = -0.0 if dtype in FLOATS and store.combine is ops.ADD else identity(store.combine, wide)
        total = Cell(scope.code, scope.code.constant(start, wide, width))
        for inner in over(scope, store.axes[-1]):
            self._prepare(inner, store.roots)
            code, pointer = inner.code, self.evaluator.pointer(store.buffer)
            value = code.combine(
                store.combine,
                total.get(code),
                code.cast(self.evaluator.value(inner, store.value, width), wide),
            )
            total.set(code, value)
            value = code.cast(value, dtype)
            if active := self.masks(store.buffer):
                value = code.select(active, value, self.evaluator.load(inner, pointer, dtype, store.offset))
            self.evaluator.store(inner, pointer, store.offset, value)

    # Values that several loops over one row need.

    def _worth_keeping(self, scope: Scope, groups: Mapping[Axes, Sequence[Store]]) -> dict[Expr, Kept]:
        ready = self._ready(scope, _roots([store for group in groups.values() for store in group]))
        passes = [(axes, [x.args[0] for x in group]) for (_, axes, _), group in ready.items()]
        passes += [(axes, _roots(group)) for axes, group in groups.items() if axes]
        seen: dict[Axes, set[Expr]] = collections.defaultdict(set)
        kept: dict[Expr, Kept] = {}
        room = self.kept_bytes
        for axes, roots in passes:
            earlier = seen[axes]

            def varies(x: Expr, axes: Axes = axes) -> bool:
                return not isinstance(x, Reduce) and x.axes.issuperset(axes)

            for x in walk(roots, lambda x, earlier=earlier: varies(x) and x not in earlier):  # type: ignore[misc]
                nbytes = index.extent(axes) * x.dtype.itemsize
                if x in earlier and x not in kept and nbytes <= room:
                    cone = walk([x], lambda y: varies(y) and y not in kept)
                    if sum(y.op.cost for y in cone if varies(y) and y not in kept) > CHEAP:
                        room -= nbytes
                        kept[x] = Kept(scope.code.local(nbytes), index.flatten(axes, [a.size for a in axes]))
            earlier.update(x for x in walk(roots, varies) if varies(x))
        self._keeper = scope
        return kept

    def _finish_keeping(self, scope: Scope) -> None:
        if self.evaluator.kept and scope is self._keeper:
            for kept in self.evaluator.kept.values():
                kept.ready = kept.written

    # Reductions.

    def _ready(self, scope: Scope, roots: Sequence[Expr]) -> dict[tuple[int, Axes, Scope], list[Reduce]]:
        """The reductions that can start in this scope, in groups that can share a loop, in order."""
        levels: dict[Reduce, int] = {}

        def visit(roots: Sequence[Expr], bound: frozenset[Expr]) -> int:
            deepest = 0
            for x in walk(roots, lambda x: not isinstance(x, Reduce)):
                if not isinstance(x, Reduce) or (x.axes <= bound and scope.find(x, x)):
                    continue
                if x.axes <= bound and x not in levels:
                    levels[x] = 1 + visit(x.args, bound.difference(x.over))
                deepest = max(
                    deepest, levels[x] if x.axes <= bound else visit(x.args, bound.difference(x.over))
                )
            return deepest

        visit(roots, frozenset(scope.binders))
        groups = collections.defaultdict(list)
        for x in sorted(levels, key=levels.__getitem__):
            groups[levels[x], x.over, scope.home(x)].append(x)
        return groups

    def _prepare(self, scope: Scope, roots: Sequence[Expr]) -> None:
        if not self.reduces:
            return
        for (_, axes, home), group in self._ready(scope, roots).items():
            nest = self.plan(home, axes, [x.args[0] for x in group], ())
            cells = self._cells(home, group, [nest.width or home.width_of(x) for x in group])
            self._fold(home, nest, 0, group, cells)
            for x, cell in zip(group, cells):
                value = cell.get(home.code)
                home.values[x] = self.across_lanes(home.code, x.combine, value) if nest.width else value
            self._finish_keeping(home)

    def _cells(self, scope: Scope, group: Sequence[Reduce], widths: Sequence[int]) -> list[Cell]:
        code = scope.code
        return [
            Cell(code, code.constant(identity(x.combine, x.dtype), x.dtype, w)) for x, w in zip(group, widths)
        ]

    def _subtotal(
        self, scope: Scope, group: Sequence[Reduce], cells: Sequence[Cell], fill: Callable[[list[Cell]], None]
    ) -> None:
        parts = self._cells(scope, group, [cell.width for cell in cells])
        fill(parts)
        for x, cell, part in zip(group, cells, parts):
            cell.set(scope.code, scope.code.combine(x.combine, cell.get(scope.code), part.get(scope.code)))

    def _fold(
        self,
        scope: Scope,
        nest: Nest,
        level: int,
        group: Sequence[Reduce],
        cells: Sequence[Cell],
        span: Span | None = None,
        length: int = 0,
    ) -> None:
        """Combine the bodies into their cells, over a `span` of at most `length` or else the whole axis.

        Long sums go by blocks, and blocks of blocks, which keeps them accurate.
        """
        if level == len(nest.axes):
            for x, cell in zip(group, cells):
                self._combine(scope, x, cell)
            return
        axis, code = nest.axes[level], scope.code
        trips = [math.ceil(a.size / self.step(nest.width_of(a))) for a in nest.axes[level:]]
        rounds = any(x.combine is ops.ADD and x.dtype in FLOATS for x in group)
        block = self.step(nest.width_of(axis))
        if rounds and (length or axis.size) > SUM_CHAIN * block:
            while (length or axis.size) > SUM_CHAIN * block:
                block *= SUM_CHAIN // 2
            first, stop = span or (code.constant(0), code.constant(axis.size))
            with code.loop(first, stop, block) as (body, start):
                inner, part = (
                    Scope(body, scope),
                    (start, body.apply("min", body.apply("add", start, block), stop)),
                )
                fill = functools.partial(self._fold, inner, nest, level, group, span=part, length=block)
                self._subtotal(inner, group, cells, fill)
            return
        for inner in self.over(scope, axis, nest.width_of(axis), span):
            self._prepare(inner, [x.args[0] for x in group])
            if rounds and len(trips) > 1 and math.prod(trips) > SUM_CHAIN:
                self._subtotal(
                    inner, group, cells, functools.partial(self._fold, inner, nest, level + 1, group)
                )
            else:
                self._fold(inner, nest, level + 1, group, cells)

    def _combine(self, scope: Scope, reduction: Reduce, cell: Cell) -> None:
        code, how, (body,) = scope.code, reduction.combine, reduction.args
        width = scope.lanes.width if scope.lanes and cell.width else 0
        for buffer, offset in self.prefetches.get(reduction, ()):
            if (
                scope.lanes
                and scope.lanes.width == scope.lanes.alignment
                and scope.binders.keys() >= offset.axes
            ) and index.stride_along(offset, scope.lanes.axis) == 1:
                start = self.evaluator.address(scope, self.evaluator.pointer(buffer), buffer.dtype, offset)
                for line in range(0, width * buffer.dtype.itemsize, 64):
                    code.prefetch(code.address(start, line))
        if how is ops.ADD and body.op is ops.MUL and body.dtype in FLOATS and body not in self.evaluator.kept:
            step = functools.partial(
                code.apply, "fma", *[self.evaluator.value(scope, x, width) for x in body.args]
            )
        else:
            step = functools.partial(code.combine, how, y=self.evaluator.value(scope, body, width))
        update_lanes(code, cell.address, cell.dtype, width, step)
