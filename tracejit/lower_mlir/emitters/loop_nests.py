"""Loop nests as MLIR: vector bodies with exact tails, reductions, and stores."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import TRUE, Expr, walk
from tracejit.kernels.ir.ops import Op, identity
from tracejit.kernels.ir.steps import Axes, Buffer, Reduce, Store, StoreMode
from tracejit.kernels.loops.accesses import worth_caching
from tracejit.kernels.loops.masks import live_bounds
from tracejit.kernels.loops.nests import Nest, plan_nest
from tracejit.lower_mlir.builder import FLOATS, Builder, Cell, Value
from tracejit.lower_mlir.builder.memory import CACHE_LINE
from tracejit.lower_mlir.builder.vectors import extract, interleaved, reduce_lanes
from tracejit.lower_mlir.emitters.expressions import CachedRow, ExpressionWriter, Pointers, in_32_bits
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.primitives.summation import SUM_CHAIN
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, greatest, is_dynamic

_ROW_CACHE_BYTES = 128 * 1024
"""Cached rows lie on a thread's stack, and repay their stores only while they stay in the L2 cache."""
_LONGEST_SUM = 1 << 40
"""A sum of dynamic length gets the levels of blocks that this one needs."""

Accumulators = Mapping[Reduce, Cell]


def rounding_error(x: Value, y: Value, total: Value) -> Value:
    """Exactly what `total`, the rounded x + y, lacks: Knuth's two-sum."""
    from_y = total - x
    return (x - (total - from_y)) + (y - from_y)


def roots_of(stores: Sequence[Store]) -> list[Expr]:
    return [root for store in stores for root in store.roots]


class LoopWriter:
    def __init__(self, pointer: Pointers, target: Target, reduces: bool = True) -> None:
        """Without `reduces`, the stores hold no reduction, and no time is spent looking for one."""
        self.expressions = ExpressionWriter(pointer, target=target)
        self.target, self.reduces = target, reduces
        self.masks: Callable[[Buffer], Value | None] = lambda buffer: None
        """Inside a vectorized `scan`: the lanes in which a buffer may be written."""
        self.accumulators: dict[Buffer, tuple[str, int]] = {}
        """For each accumulated buffer: where this task sums it, and how many lanes each element has."""
        self.row_cache_bytes = _ROW_CACHE_BYTES
        self.prefetches: dict[Expr, list[tuple[Buffer, Expr]]] = {}
        """The elements to prefetch while each reduction is computed."""
        self.ordered: Axes = ()
        """The axes along which updates may meet."""
        self.cached_lanes: Expr | None = None
        """If rows are side by side in the lanes of a vector: each one's lane, so that they are cached too."""
        self._cache_scope: Scope | None = None

    # A target whose threads share a loop overrides these.

    def over(self, scope: Scope, axis: Expr, width: int, span: Span | None) -> Iterator[Scope]:
        return scope.over(axis, width, span)

    def step(self, width: int) -> int:
        """How far a loop of this vector width moves in one iteration."""
        return width or 1

    def reduce_lanes(self, how: Op, partial: Value) -> Value:
        return reduce_lanes(how, partial)

    def plan(self, scope: Scope, axes: Axes, roots: Sequence[Expr], stores: Sequence[Store]) -> Nest:
        if scope.vector or not axes:
            return Nest(axes)
        # An accumulator has lanes only for the vector axis of the kernel's rows.
        summed = {a for s in stores if s.mode is StoreMode.ACCUMULATE for a in axes if a not in s.offset.axes}
        return plan_nest(axes, roots, stores, self.target, summed)[0]

    # Stores.

    def stores(
        self, scope: Scope, nest: Nest, stores: Sequence[Store], spans: Mapping[Expr, Span] = {}
    ) -> None:
        """Loop over the axes of `nest`, and make the stores inside."""
        guard = stores[0].guard
        if guard is not TRUE and scope.binders.keys() >= guard.axes and not scope.width_of(guard):
            with scope.code.when(self.expressions.value(scope, guard)):
                unguarded = [dataclasses.replace(store, guard=TRUE) for store in stores]
                self.stores(scope.nested(), nest, unguarded, spans)
            return
        if not nest.axes:
            return self._body(scope, stores)
        self._reduce_ready(scope, roots_of(stores))
        axis = nest.axes[0]
        for inner in self.over(scope, axis, nest.width_of(axis), spans.get(axis)):
            self.stores(inner, nest.inside(1), stores, spans)

    def _body(self, scope: Scope, stores: Sequence[Store]) -> None:
        """Inside the loops that all stores share. Those with equal further axes share further loops."""
        groups: dict[Axes, list[Store]] = collections.defaultdict(list)
        for store in stores:
            groups[tuple(axis for axis in store.axes if axis not in scope.binders)].append(store)
        caches = self.reduces and (not scope.vector or self.cached_lanes is not None)
        caches = caches and not self.expressions.cached
        if caches:
            self._start_caching(scope, groups)
        self._reduce_ready(scope, roots_of(stores))
        for axes, group in groups.items():
            if not axes:
                self.write(scope, group)
            elif group[0].mode is StoreMode.RUNNING:
                self._cumulative(scope, group[0])
            else:
                self.stores(scope, self.plan(scope, axes, roots_of(group), group), group)
                self._end_loop(scope)
        if caches:
            self.expressions.cached = {}

    def write(self, scope: Scope, stores: Sequence[Store]) -> None:
        """Make stores whose axes are all bound."""
        expressions, code = self.expressions, scope.code
        if scope.vector and scope.vector.axis in self.ordered:
            return self._update_in_order(scope, *stores)
        values = {store: expressions.value(scope, store.value, scope.width) for store in stores}
        for first, *others in self._interleaving(scope, stores):
            vector = interleaved([code.to_memory(values.pop(store)) for store in (first, *others)])
            code.store(vector, expressions.element(scope, first.buffer, first.offset))
        for store, value in values.items():
            pointer, dtype, offset = expressions.pointer(store.buffer), store.buffer.dtype, store.offset
            if store.mode is StoreMode.ACCUMULATE:
                pointer, lanes = self.accumulators[store.buffer]
                if lanes:
                    address = expressions.address(scope, pointer, dtype, index.shift(offset, 0, lanes))
                    accumulate = functools.partial(code.combine, store.combine, y=value)
                    code.update_lanes(address, dtype, scope.width, accumulate, scope.masked())
                    continue
            if store.combine is ops.COMPENSATED_ADD:
                old = expressions.load(scope, pointer, dtype, offset)
                value, term = old + value, value
                errors = expressions.load(scope, pointer, dtype, store.error_offset)
                errors += rounding_error(old, term, value)
                self._put(scope, store, pointer, store.error_offset, errors)
            elif store.combine is not ops.SET:
                value = code.combine(store.combine, expressions.load(scope, pointer, dtype, offset), value)
            self._put(scope, store, pointer, offset, value)

    def _update_in_order(self, scope: Scope, store: Store) -> None:
        """Offsets and values are computed as vectors. Lanes may meet, so they are then applied one by one."""
        code, width, dtype = scope.code, scope.width, store.buffer.dtype
        place = in_32_bits(store.offset) if index.fits_int32(store.offset) else store.offset
        offsets, values = (self.expressions.value(scope, x, width) for x in (place, store.value))
        mask = scope.masked(
            None if store.guard is TRUE else self.expressions.value(scope, store.guard, width)
        )
        offsets = offsets if mask is None else code.select(mask, offsets, offsets.operand(-1))
        for lane in range(width):
            offset, value = extract(offsets, lane), extract(values, lane)
            with contextlib.nullcontext() if mask is None else code.when(offset >= 0):
                address = code.address(self.expressions.pointer(store.buffer), offset, dtype)
                if store.combine is ops.COMPENSATED_ADD:
                    old, errors = (
                        code.load(address, dtype),
                        code.address(address, store.buffer.size // 2, dtype),
                    )
                    value, term = old + value, value
                    code.store(code.load(errors, dtype) + rounding_error(old, term, value), errors)
                elif store.combine is not ops.SET:
                    value = code.combine(store.combine, code.load(address, dtype), value)
                code.store(value, address)

    def _put(self, scope: Scope, store: Store, pointer: str, offset: Expr, value: Value) -> None:
        expressions = self.expressions
        if (active := self.masks(store.buffer)) is not None:  # a masked store keeps a carry out of registers
            value = scope.code.select(active, value, expressions.load(scope, pointer, value.dtype, offset))
        mask = None if store.guard is TRUE else expressions.value(scope, store.guard, scope.width)
        expressions.store(scope, pointer, offset, value, mask)

    def _interleaving(self, scope: Scope, stores: Sequence[Store]) -> list[list[Store]]:
        """Groups of strided stores that together fill consecutive memory, as a short last axis gives."""
        writes = [
            s
            for s in stores
            if s.mode is StoreMode.WRITE and s.guard is TRUE and self.masks(s.buffer) is None
        ]
        plain, groups = {(s.buffer, s.offset): s for s in writes}, list[list[Store]]()
        if not scope.vector or len(plain) <= 1 or scope.masked() is not None:
            return []
        for buffer, offset in list(plain):
            stride = index.stride_along(offset, scope.vector.axis)
            if stride is not None and not is_dynamic(stride) and 1 < stride <= scope.code.max_shuffled_stride:
                places = [(buffer, index.shift(offset, n)) for n in range(stride)]
                groups += [list(map(plain.pop, places))] if all(place in plain for place in places) else []
        return groups

    def _cumulative(self, scope: Scope, store: Store) -> None:
        """Floats accumulate in float64, since a running sum cannot be blocked. -0.0 keeps a zero's sign."""
        code, dtype, how, width = scope.code, store.buffer.dtype, store.combine, scope.width
        summed_in = FLOATS[1] if dtype in FLOATS and how in (ops.ADD, ops.MUL) else dtype
        start = -0.0 if dtype in FLOATS and how is ops.ADD else identity(how, summed_in)
        total = Cell(code, code.constant(start, summed_in, width))
        for inner in scope.over(store.axes[-1]):
            self._reduce_ready(inner, store.roots)
            pointer, before = self.expressions.pointer(store.buffer), total.get()
            term = code.cast(self.expressions.value(inner, store.value, width), summed_in)
            total.set(value := code.combine(how, before, term))
            self._put(inner, store, pointer, store.offset, code.cast(value, dtype))

    # Values that several loops over one row need.

    def _start_caching(self, scope: Scope, groups: Mapping[Axes, Sequence[Store]]) -> None:
        ready = self._ready(scope, roots_of([store for group in groups.values() for store in group]))
        loops = [(axes, [x.args[0] for x in group]) for (_, axes, _), group in ready.items()]
        loops += [(axes, roots_of(group)) for axes, group in groups.items() if axes]
        for x, axes in worth_caching(loops, self.row_cache_bytes).items():
            lanes = [self.cached_lanes] if self.cached_lanes is not None and scope.width_of(x) else []
            address = scope.code.alloca(index.extent([*axes, *lanes]) * x.dtype.itemsize)
            self.expressions.cached[x] = CachedRow(address, index.row_major([*axes, *lanes]))
        self._cache_scope = scope

    def _end_loop(self, scope: Scope) -> None:
        for row in self.expressions.cached.values() if scope is self._cache_scope else ():
            row.ready = row.written

    # Reductions.

    def _ready(self, scope: Scope, roots: Sequence[Expr]) -> dict[tuple[int, Axes, Scope], list[Reduce]]:
        """The reductions that can start in this scope, in groups that can share a loop, operands first."""
        levels: dict[Reduce, int] = {}

        def visit(roots: Sequence[Expr], bound: frozenset[Expr]) -> int:
            deepest = 0
            for x in walk(roots, lambda x: not isinstance(x, Reduce)):
                if not isinstance(x, Reduce) or (x.axes <= bound and scope.find(x, x) is not None):
                    continue
                if x.axes <= bound and x not in levels:
                    levels[x] = 1 + visit(x.args, bound.difference(x.over))
                level = levels[x] if x.axes <= bound else visit(x.args, bound.difference(x.over))
                deepest = max(deepest, level)
            return deepest

        visit(roots, frozenset(scope.binders))
        groups = collections.defaultdict(list)
        for x in sorted(levels, key=levels.__getitem__):
            groups[levels[x], x.over, scope.outermost(x)].append(x)
        return groups

    def _reduce_ready(self, scope: Scope, roots: Sequence[Expr]) -> None:
        """Compute the reductions under `roots` whose axes are bound, each as far out as it can be."""
        for (_, axes, home), group in self._ready(scope, roots).items() if self.reduces else ():
            nest = self.plan(home, axes, [x.args[0] for x in group], ())
            with home.code.at(home.lines):
                cells = {x: _accumulator(home.code, x, nest.width or home.width_of(x)) for x in group}
                terms = [(x.combine, x.args[0]) for x in group]
                self._fold(home, nest, cells, self.live_span(home, nest, terms))
                for x, cell in cells.items():
                    home.values[x] = self.reduce_lanes(x.combine, cell.get()) if nest.width else cell.get()
            self._end_loop(home)

    def live_span(self, scope: Scope, nest: Nest, terms: Sequence[tuple[Op, Expr]]) -> Span | None:
        """The whole vectors of a nest's first axis that a mask leaves, if it leaves fewer than all."""
        axis, vector = nest.axes[0], scope.vector and scope.vector.axis
        known = scope.binders.keys() - {vector, *nest.axes}
        if self.expressions.cached or (bounds := live_bounds(terms, axis, known)) is None:
            return None
        self._reduce_ready(scope, bounds)
        start, stop = (self.expressions.value(scope, x) for x in bounds)
        width = nest.width_of(axis) or 1
        stop = ((stop + (width - 1)).trunc_div(width) * width).minimum(axis.size)
        return Span(start.trunc_div(width) * width, stop)

    def _fold(
        self, scope: Scope, nest: Nest, cells: Accumulators, span: Span | None = None, length: int = 0
    ) -> None:
        """Combine the bodies into their cells, over a `span` of at most `length` or else the whole axis.

        Long float sums go by blocks, and blocks of blocks, which keeps them accurate.
        """
        if not nest.axes:
            for x, cell in cells.items():
                self._combine(scope, x, cell)
            return
        axis, code = nest.axes[0], scope.code
        trips = [ceil_div(greatest(a.size), self.step(nest.width_of(a))) for a in nest.axes]
        rounds = any(x.combine is ops.ADD and x.dtype in FLOATS for x in cells)
        block = self.step(nest.width_of(axis))
        length = length or (min(greatest(axis.size), _LONGEST_SUM) if is_dynamic(axis.size) else axis.size)
        if rounds and length > SUM_CHAIN * block:
            while length > SUM_CHAIN * block:
                block *= SUM_CHAIN // 2
            first, stop = span or Span.whole(code, axis.size)
            with code.loop(first, stop, block) as start:
                part = Span.clipped(start, block, stop)
                with _subtotals(code, cells) as subtotals:
                    self._fold(scope.nested(), nest, subtotals, part, block)
            return
        for inner in self.over(scope, axis, nest.width_of(axis), span):
            self._reduce_ready(inner, [x.args[0] for x in cells])
            if rounds and len(trips) > 1 and math.prod(trips) > SUM_CHAIN:
                with _subtotals(code, cells) as subtotals:
                    self._fold(inner, nest.inside(1), subtotals)
            else:
                self._fold(inner, nest.inside(1), cells)

    def _prefetch(self, scope: Scope, buffer: Buffer, offset: Expr, width: int) -> None:
        vector, code = scope.vector, scope.code
        is_whole = vector and vector.width == vector.alignment and scope.binders.keys() >= offset.axes
        if vector and is_whole and index.stride_along(offset, vector.axis) == 1:
            start = self.expressions.element(scope, buffer, offset)
            for shift in range(0, width * buffer.dtype.itemsize, CACHE_LINE):
                code.prefetch(code.address(start, shift))

    def _combine(self, scope: Scope, reduction: Reduce, cell: Cell) -> None:
        code, how, (body,) = scope.code, reduction.combine, reduction.args
        expressions, width = self.expressions, scope.width if cell.width else 0
        for buffer, offset in self.prefetches.get(reduction, ()):
            self._prefetch(scope, buffer, offset, width)
        if how is ops.ADD and body.op is ops.MUL and body.dtype in FLOATS and body not in expressions.cached:
            x, y = (expressions.value(scope, factor, width) for factor in body.args)
            step = functools.partial(x.multiply_add, y)
        else:
            step = functools.partial(code.combine, how, y=expressions.value(scope, body, width))
        code.update_lanes(cell.address, cell.dtype, width, step, scope.masked() if width else None)


def _accumulator(code: Builder, x: Reduce, width: int) -> Cell:
    return Cell(code, code.constant(identity(x.combine, x.dtype), x.dtype, width))


@contextlib.contextmanager
def _subtotals(code: Builder, totals: Accumulators) -> Iterator[Accumulators]:
    """Fresh accumulators, which are combined into the totals at the end."""
    yield (parts := {x: _accumulator(code, x, total.width) for x, total in totals.items()})
    for x, total in totals.items():
        total.set(code.combine(x.combine, total.get(), parts[x].get()))
