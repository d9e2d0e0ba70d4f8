"""Rows that stay in registers, so that the several loops of a softmax or a layer norm read memory once."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracejit.gpu_nvptx.codegen.builder import GpuBuilder
from tracejit.gpu_nvptx.codegen.rows.packing import PackingWriter
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter, elements_per_thread
from tracejit.kernels.ir.expression import INDEX, Expr, walk
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Axes, Kernel, Load, Reduce, Store, StoreMode, roots_of
from tracejit.kernels.loops.nests import Nest
from tracejit.lower_mlir.builder import Value
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.trace.sizes import ceil_div, is_dynamic

_MAX_BLOCK, _BLOCK_REGISTERS = 1024, 1 << 16
"""The most threads of a block, and the registers that they share."""
_HELD_WORDS = 64
"""A thread keeps at most this many 32-bit words of a row, and a third of its registers."""
_HELD_ELEMENTS, _HELD_WORK = 32, 4096
"""The most elements of a row for one thread, and instructions for them, since its loops are unrolled."""


class HeldRow(NamedTuple):
    axis: Expr
    width: int
    threads: int
    invariants: Sequence[Expr]
    """The loads that are the same for every row, if a group takes several rows and makes them once."""


def _loops_over(kernel: Kernel, rows: Axes, axis: Expr) -> list[list[Expr]]:
    """The roots of each loop over an axis, in order. Reductions that need no other's result share one."""
    levels: dict[Expr, int] = {}
    loops = collections.defaultdict(list)
    for x in kernel.nodes:
        levels[x] = max((levels[arg] for arg in x.args), default=0) + isinstance(x, Reduce)
        if isinstance(x, Reduce):
            loops[levels[x]].append(x.args[0])
    written = roots_of(store for store in kernel.stores if store.axes[len(rows) :] == (axis,))
    return [loops[level] for level in sorted(loops)] + [written] * bool(written)


def _words(values: Sequence[Expr]) -> int:
    return sum(ceil_div(x.dtype.itemsize, 4) for x in values)


def _live_words(loops: Sequence[Sequence[Expr]], axis: Expr) -> int:
    """For each element, the most registers that earlier loops leave for later ones."""
    most, known = 0, set[Expr]()
    for n in range(1, len(loops)):
        known.update(x for x in walk(loops[n - 1], lambda x: axis in x.axes) if axis in x.axes)
        later = walk([x for loop in loops[n:] for x in loop], lambda x: axis in x.axes and x not in known)
        most = max(most, _words([x for x in later if x in known and x.dtype != INDEX]))
    return most


def held_row(kernel: Kernel, rows: Axes, threads: int, repeats: bool, spare_words: int = 0) -> HeldRow | None:
    """The axis that several loops go over, with the fewest threads from `threads` up that can hold it.

    With `repeats`, a group takes several rows. Each element needs `spare_words` more registers.
    """
    reductions = [x for x in kernel.nodes if isinstance(x, Reduce)]
    axes = {axis for x in reductions for axis in x.over}
    is_flat = all(x.axes.issubset(rows) for x in reductions)
    if len(axes) != 1 or not is_flat or is_dynamic((axis := axes.pop()).size):
        return None
    loops = _loops_over(kernel, rows, axis)
    if not (words := _live_words(loops, axis) + spare_words):
        return None
    roots = [x for loop in loops for x in loop]
    invariants = [x for x in walk(roots) if repeats and isinstance(x, Load) and x.axes == {axis}]
    invariants = [x for x in invariants if not any(isinstance(y, Reduce) for y in walk([x]))]
    stores = [store for store in kernel.stores if axis in store.axes]
    widest = elements_per_thread(axis, roots, stores, packs_bytes=True)
    work = sum(x.op.cost for x in walk(roots) if axis in x.axes)
    sizes = [threads << n for n in range((_MAX_BLOCK // threads).bit_length())]
    for kept, size in itertools.product((invariants, []), sizes):  # the cache has those that are not kept
        width = widest if axis.size >= 2 * size else 1
        elements = ceil_div(axis.size, width * size) * width
        fits = elements * (words + _words(kept)) <= min(_HELD_WORDS, _BLOCK_REGISTERS // (3 * size))
        if fits and elements <= _HELD_ELEMENTS and elements * work <= _HELD_WORK:
            return HeldRow(axis, width, size, kept)
    return None


class RowWriter(GroupWriter):
    """It packs bytes into words, and unrolls the loops over a held row.

    Each step of those has one scope for all the loops, so a value that one computes is there for the next.
    """

    packs_bytes = True

    def __init__(
        self, code: GpuBuilder, size: int, atomic: bool = False, held: HeldRow | None = None
    ) -> None:
        super().__init__(code, size, atomic)
        self.expressions = self.packing = PackingWriter(self.expressions.pointer, code.alignments)
        self.held, self._steps = held, dict[Scope, list[tuple[Scope, Value | None]]]()
        self._invariants: list[dict[object, Value]] = []

    def _is_held(self, scope: Scope, axes: Axes) -> bool:
        return self.held is not None and axes == (self.held.axis,) and not scope.vector

    def plan(self, scope: Scope, axes: Axes, roots: Sequence[Expr], stores: Sequence[Store]) -> Nest:
        if self.held and self._is_held(scope, axes):
            return Nest(axes, self.held.axis, self.held.width)
        return super().plan(scope, axes, roots, stores)

    def live_span(self, scope: Scope, nest: Nest, terms: Sequence[tuple[Op, Expr]]) -> Span | None:
        return None if self._is_held(scope, nest.axes) else super().live_span(scope, nest, terms)

    def positions(self) -> Iterator[tuple[Value, Value | None]]:
        """Where each of this thread's vectors starts, and whether it is in the row, if that is in doubt."""
        assert self.held
        size, width = self.held.axis.size, self.held.width
        for start in range(0, size, self.step(width)):
            position = self.member * width + start
            if start + self.step(width) <= size:
                yield position, None
            else:  # a thread past the end repeats the last vector, and drops its results
                yield position.minimum(size - width), position < size

    def steps(self, scope: Scope) -> list[tuple[Scope, Value | None]]:
        """A scope for each of the `positions`."""
        assert self.held
        if scope not in self._steps:
            axis, width, *_ = self.held
            with self.code.at(scope.lines):
                self._steps[scope] = [
                    (scope.nested().bind(axis, position, width, width), inside)
                    for position, inside in self.positions()
                ]
            for (step, _), values in zip(self._steps[scope], self._invariants):
                step.values.update(values)
        return self._steps[scope]

    def load_invariants(self, scope: Scope) -> None:
        """In a scope around the loop over a group's rows."""
        if self.held and self.held.invariants:
            loads = self.held.invariants
            self._invariants = [
                {x: self.packing.value(step, x) for x in loads} for step, _ in self.steps(scope)
            ]

    def over(self, scope: Scope, axis: Expr, width: int, span: Span | None) -> Iterator[Scope]:
        if span or not (self.held and self._is_held(scope, (axis,)) and width == self.held.width):
            yield from super().over(scope, axis, width, span)
            return
        for step, inside in self.steps(scope):
            with contextlib.nullcontext() if inside is None else self.code.when(inside):
                yield step.nested()

    def row(self, scope: Scope, stores: Sequence[Store], others: Sequence[Expr]) -> None:
        """Make one row's stores, and the reductions that they and some other values need."""
        self._reduce_ready(scope, [*roots_of(stores), *others])
        self._body(scope, stores)

    def _put(self, scope: Scope, store: Store, pointer: str, offset: Expr, value: Value) -> None:
        if store.buffer.dtype.itemsize == 1 and value.width > 1:
            assert store.mode is StoreMode.WRITE
            return self.packing.store_bytes(scope, pointer, offset, value)
        super()._put(scope, store, pointer, offset, value)
