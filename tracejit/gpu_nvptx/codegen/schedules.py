"""GPU schedules: which threads compute which points of a kernel."""

from __future__ import annotations

import math

from tracejit.gpu_nvptx.codegen.attention import backward_grids, forward_grids
from tracejit.gpu_nvptx.codegen.builder import BLOCK, WARP, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.matmul import matmul_grid, untiled_if_thin
from tracejit.gpu_nvptx.codegen.rows.column_sums import column_sums_grid
from tracejit.gpu_nvptx.codegen.rows.held import RowWriter, held_row
from tracejit.gpu_nvptx.codegen.rows.packing import with_wide_reductions
from tracejit.gpu_nvptx.codegen.sorting.passes import sort_grids
from tracejit.gpu_nvptx.codegen.thread_groups import WARP_AS_VECTOR, GroupWriter, elements_per_thread
from tracejit.gpu_nvptx.codegen.transposes import transposing_grid
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.steps import Axes, CustomKernel, Kernel, Load, Reduce, StoreMode
from tracejit.kernels.loops.nests import Nest, plan_nest, row_axes
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import FLOATS, Value
from tracejit.lower_mlir.emitters.expressions import delinearize
from tracejit.lower_mlir.emitters.loop_nests import roots_of
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.trace.sizes import (
    ceil_div,
    divides,
    estimating,
    hint,
    is_dynamic,
    known_at_most,
)

_LONG_ROW = 2048
"""A row of this length gives every thread of a block several elements."""
_SHORT_ROW = 8
"""A shorter row is one thread's work."""
_MANY_ROWS = 2048
"""With this many rows, a warp for each fills the GPU."""
_MANY_ELEMENTS = 1 << 18
"""With this many, the GPU stays full although each thread takes several."""
_REPEATS = 8
"""A group takes up to this many rows, if that saves loading a bias or a gain for each."""
_CUSTOM_GRIDS = {"attention": forward_grids, "attention_backward": backward_grids, "sort": sort_grids}


def grids(kernel: Kernel | CustomKernel, capability: int) -> list[Grid]:
    if isinstance(kernel, CustomKernel):
        return _CUSTOM_GRIDS[kernel.routine](kernel, capability)
    if merged := column_sums_grid(kernel):
        return [merged]
    parts = normalize(untiled_if_thin(kernel) if has_matmul(kernel) else kernel)
    if has_matmul(parts[0]):
        return [matmul_grid(parts[0], capability)]
    return [transposing_grid(part) or _row_grid(part) for part in parts]


def _is_atomic(kernel: Kernel) -> bool:
    """Whether updates that may collide can be made in any order."""
    combine, dtype = kernel.stores[0].combine, kernel.stores[0].buffer.dtype
    commutes = combine in (ops.ADD, ops.MAX, ops.MIN, ops.COMPENSATED_ADD)
    has_atomics = dtype in FLOATS or (dtype.kind in "iu" and dtype.itemsize >= 4)
    return bool(kernel.ordered) and commutes and has_atomics


def _independent(kernel: Kernel, rows: Axes) -> Axes:
    """The axes along which no two updates collide: those of a scatter's window that no index shifts."""
    terms = index.terms_of(kernel.stores[0].offset)[0]
    index_strides = [multiple for x, multiple in terms.items() if not x.axes.isdisjoint(kernel.ordered)]
    return tuple(
        axis
        for axis in rows
        if axis not in kernel.ordered
        and axis in terms
        and all(
            known_at_most(n + 1, terms[axis]) or known_at_most(terms[axis] * axis.size, n)
            for n in index_strides
        )
    )


@estimating
def _group_size(kernel: Kernel, rows: Axes) -> int:
    inner = [index.extent(x.over) for x in kernel.nodes if isinstance(x, Reduce)]
    longest = max(inner + [index.extent(store.axes[len(rows) :]) for store in kernel.stores])
    if longest < _SHORT_ROW or kernel.stores[0].mode is not StoreMode.WRITE:
        return 1
    return BLOCK if longest >= _LONG_ROW or (longest >= BLOCK and index.extent(rows) < _MANY_ROWS) else WARP


def _with_scalar_tail(writer: GroupWriter, scope: Scope, kernel: Kernel, nest: Nest, first: Value) -> None:
    """A thread's elements of a dynamic axis. A GPU has no masked vector accesses for the last few."""
    (axis,), code = nest.axes, writer.code
    is_whole = first + nest.width <= axis.size
    with code.when(is_whole):
        writer.stores(scope.isolated().bind(axis, first, nest.width, nest.width), Nest(()), kernel.stores)
    with code.when(~is_whole):
        writer.stores(
            scope.isolated(), Nest((axis,)), kernel.stores, {axis: Span(first, code.constant(axis.size))}
        )


class RowSchedule:
    """A group of `size` threads for each point of the parallel axes. Other loops run inside the group."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.atomic, self.rows = kernel, _is_atomic(kernel), row_axes(kernel)
        parallel = _independent(kernel, self.rows) if kernel.ordered and not self.atomic else self.rows
        self.serial = tuple(axis for axis in self.rows if axis not in parallel)
        self.fastest = plan_nest(parallel, roots_of(kernel.stores), kernel.stores, WARP_AS_VECTOR)[0].vector
        self.parallel = tuple(sorted(parallel, key=lambda axis: axis is self.fastest))
        self.size = _group_size(kernel, self.rows) if self.fastest is None else 1
        self.width = 1
        """How many consecutive steps of the `fastest` axis a thread takes."""
        self.repeated: Expr | None = None
        self.repeats = 1
        """How many steps of the `repeated` axis a group takes, one after another."""

    def widen(self) -> None:
        kernel = self.kernel
        is_full = not kernel.has_reduction or hint(index.extent(self.parallel)) >= _MANY_ELEMENTS
        if self.fastest is not None and is_full and not kernel.ordered:
            roots, ragged = roots_of(kernel.stores), len(self.parallel) == 1
            self.width = elements_per_thread(self.fastest, roots, kernel.stores, ragged, packs_bytes=True)

    def repeat(self) -> None:
        """Give each group several rows, if the kernel loads something that varies only along them."""
        kernel, rows = self.kernel, [axis for axis in self.parallel if axis is not self.fastest]
        if not rows or kernel.ordered or (self.size == 1 and (self.fastest is None or kernel.has_reduction)):
            return
        spare = hint(self.groups) // (_MANY_ELEMENTS if self.size == 1 else _MANY_ROWS)
        loads = [x for x in kernel.nodes if isinstance(x, Load) and rows[-1] not in x.axes]
        is_shared = any(self.fastest in x.axes if self.size == 1 else x.axes - set(rows) for x in loads)
        if is_shared and (repeats := min(spare, _REPEATS, hint(rows[-1].size))) > 1:
            self.repeated, self.repeats = rows[-1], repeats

    @property
    def counts(self) -> list[int]:
        shares = {self.fastest: self.width, self.repeated: self.repeats}
        return [ceil_div(axis.size, shares.get(axis, 1)) for axis in self.parallel]

    @property
    def groups(self) -> int:
        return math.prod(self.counts)

    def write(self, writer: GroupWriter, group: Value) -> None:
        code, kernel, width = writer.code, self.kernel, self.width
        scope, nest, spans = Scope(code), Nest(self.serial), {}
        for axis, place in zip(self.parallel, delinearize(code, group, self.counts)):
            if axis is self.repeated:
                nest = Nest((axis,))
                spans[axis] = Span.clipped(place * self.repeats, self.repeats, code.constant(axis.size))
            elif width == 1 or axis is not self.fastest:
                scope.bind(axis, place)
            elif is_dynamic(axis.size) and not divides(width, axis.size):
                return _with_scalar_tail(writer, scope, kernel, Nest((axis,), axis, width), place * width)
            elif divides(width, axis.size):
                scope = scope.nested().bind(axis, place * width, width, width)
            else:  # the last thread has a tail
                nest = Nest((axis,), axis, width)
                spans[axis] = Span.clipped(place * width, width, axis.size)
        if isinstance(writer, RowWriter):
            writer.load_invariants(scope)
        writer.stores(scope, nest, kernel.stores, spans)


def _row_grid(kernel: Kernel) -> Grid:
    schedule = RowSchedule(with_wide_reductions(kernel))
    schedule.widen()
    schedule.repeat()
    held = None
    if schedule.size > 1:
        held = held_row(schedule.kernel, schedule.rows, schedule.size, schedule.repeats > 1)
    size, groups = held.threads if held else schedule.size, schedule.groups
    # A group of several warps has barriers, and so is a whole block.
    threads = size if size > WARP else min(index.round_up(hint(groups) * size, WARP), BLOCK)

    def write(code: GpuBuilder) -> None:
        writer, group = RowWriter(code, size, schedule.atomic, held), code.global_id(threads).trunc_div(size)
        with code.when(group < groups):
            schedule.write(writer, group)

    return Grid(write, ceil_div(groups * size, threads), threads)
