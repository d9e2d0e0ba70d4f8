"""GPU schedules: which threads compute which points of a kernel."""

from __future__ import annotations

import math

from tracejit.gpu_nvptx.codegen.attention import backward_grids, forward_grids
from tracejit.gpu_nvptx.codegen.builder import BLOCK, WARP, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.matmul import matmul_grid, untiled_if_thin
from tracejit.gpu_nvptx.codegen.thread_groups import WARP_AS_VECTOR, GroupWriter, elements_per_thread
from tracejit.gpu_nvptx.codegen.transposes import transposing_grid
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.steps import Axes, CustomKernel, Kernel, Reduce, StoreMode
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
_CUSTOM_GRIDS = {"attention": forward_grids, "attention_backward": backward_grids}


def grids(kernel: Kernel | CustomKernel, capability: int) -> list[Grid]:
    if isinstance(kernel, CustomKernel):
        return _CUSTOM_GRIDS[kernel.routine](kernel)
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


def _row_grid(kernel: Kernel) -> Grid:
    """A group of threads for each point of the rows axes. Other loops run inside the group."""
    atomic, rows = _is_atomic(kernel), row_axes(kernel)
    parallel = _independent(kernel, rows) if kernel.ordered and not atomic else rows
    serial = tuple(axis for axis in rows if axis not in parallel)
    roots = roots_of(kernel.stores)
    fastest = plan_nest(parallel, roots, kernel.stores, WARP_AS_VECTOR)[0].vector
    size, width = (_group_size(kernel, rows), 1) if fastest is None else (1, 1)
    if fastest is not None:
        parallel = (*(axis for axis in parallel if axis is not fastest), fastest)
        is_light = not kernel.ordered and not kernel.has_reduction
        if is_light or (hint(index.extent(parallel)) >= _MANY_ELEMENTS and not kernel.ordered):
            width = elements_per_thread(fastest, roots, kernel.stores, ragged=len(parallel) == 1)
    counts = [ceil_div(axis.size, width if axis is fastest else 1) for axis in parallel]
    groups = math.prod(counts)
    threads = min(index.round_up(hint(groups) * size, WARP), BLOCK)

    def write(code: GpuBuilder) -> None:
        writer = GroupWriter(code, size, atomic)
        group = code.global_id(threads).trunc_div(size)
        with code.when(group < groups):
            scope, nest, spans = Scope(code), Nest(serial), {}
            for axis, place in zip(parallel, delinearize(code, group, counts)):
                if width == 1 or axis is not fastest:
                    scope.bind(axis, place)
                elif is_dynamic(axis.size) and not divides(width, axis.size):
                    return _with_scalar_tail(writer, scope, kernel, Nest((axis,), axis, width), place * width)
                elif divides(width, axis.size):
                    scope = scope.nested().bind(axis, place * width, width, width)
                else:  # the last thread has a tail
                    nest = Nest((axis,), axis, width)
                    spans[axis] = Span.clipped(place * width, width, axis.size)
            writer.stores(scope, nest, kernel.stores, spans)

    return Grid(write, ceil_div(groups * size, threads), threads)
