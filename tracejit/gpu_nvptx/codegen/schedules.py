"""GPU schedules: which threads compute which points of a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracejit.gpu_nvptx.codegen.attention import backward_grids, forward_grids
from tracejit.gpu_nvptx.codegen.builder import BLOCK, WARP, GpuCode, Grid, Pointers
from tracejit.gpu_nvptx.codegen.matmul import product_grid, untiled_if_thin
from tracejit.gpu_nvptx.codegen.thread_groups import WARP_AS_VECTOR, GroupWriter, elements_per_thread
from tracejit.gpu_nvptx.codegen.transposes import transposing_grid
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.steps import Axes, CustomKernel, Kernel, Reduce, StoreMode
from tracejit.kernels.loops.nests import Nest, plan_nest, row_axes
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import FLOATS, Value
from tracejit.lower_mlir.emitters.expressions import Scope, digits

_LONG_ROW = 2048
_SHORT_ROW = 8
"""A shorter row is one thread's work."""
_MANY_ROWS = 2048
"""With this many rows, a warp for each fills the GPU."""
_MANY_ELEMENTS = 1 << 18
"""With this many, the GPU stays full although each thread takes several."""
_OWN_GRIDS = {"attention": forward_grids, "attention_backward": backward_grids}


def grids(kernel: Kernel | CustomKernel, capability: int) -> list[Grid]:
    if isinstance(kernel, CustomKernel):
        return _OWN_GRIDS[kernel.routine](kernel)
    parts = normalize(untiled_if_thin(kernel) if has_matmul(kernel) else kernel)
    if has_matmul(parts[0]):
        return [product_grid(parts[0], capability)]
    return [transposing_grid(part) or _row_grid(part) for part in parts]


def _is_atomic(kernel: Kernel) -> bool:
    """Whether updates that may meet can be made in any order."""
    store = kernel.stores[0]
    commutes = (
        store.combine in (ops.ADD, ops.MAX, ops.MIN, ops.COMPENSATED_ADD) and store.buffer.dtype.itemsize >= 4
    )
    return (
        bool(kernel.ordered)
        and commutes
        and (store.buffer.dtype in FLOATS or store.buffer.dtype.kind in "iu")
    )


def _independent(kernel: Kernel, rows: Axes) -> Axes:
    """The axes along which no two updates meet: those of the window that no index moves it along."""
    terms = index.terms_of(kernel.stores[0].offset)[0]
    moving = [multiple for x, multiple in terms.items() if not x.axes.isdisjoint(kernel.ordered)]
    return tuple(
        axis
        for axis in rows
        if axis not in kernel.ordered
        and axis in terms
        and not any(terms[axis] <= n < terms[axis] * axis.size for n in moving)
    )


def _group_size(kernel: Kernel, rows: Axes) -> int:
    inner = [index.extent(x.over) for x in kernel.nodes if isinstance(x, Reduce)]
    longest = max(inner + [index.extent(store.axes[len(rows) :]) for store in kernel.stores])
    if longest < _SHORT_ROW or kernel.stores[0].mode is not StoreMode.WRITE:
        return 1
    return BLOCK if longest >= _LONG_ROW or (longest >= BLOCK and index.extent(rows) < _MANY_ROWS) else WARP


def _row_grid(kernel: Kernel) -> Grid:
    """A group of threads for each point of the rows axes. Other loops run inside the group."""
    atomic, rows = _is_atomic(kernel), row_axes(kernel)
    spread = _independent(kernel, rows) if kernel.ordered and not atomic else rows
    serial = tuple(axis for axis in rows if axis not in spread)
    roots = [root for store in kernel.stores for root in store.roots]
    fastest = plan_nest(spread, roots, kernel.stores, WARP_AS_VECTOR)[0].vector
    size, width = (_group_size(kernel, rows), 1) if fastest is None else (1, 1)
    if fastest is not None:
        spread = (*(axis for axis in spread if axis is not fastest), fastest)
        is_light = not kernel.ordered and not any(isinstance(x, Reduce) for x in kernel.nodes)
        if is_light or (index.extent(spread) >= _MANY_ELEMENTS and not kernel.ordered):
            width = elements_per_thread(fastest, roots, kernel.stores, ragged=len(spread) == 1)
    counts = [math.ceil(axis.size / (width if axis is fastest else 1)) for axis in spread]
    groups = math.prod(counts)
    threads = min(math.ceil(groups * size / WARP) * WARP, BLOCK)

    def write(code: GpuCode, pointer: Pointers, alignments: dict[str, int]) -> None:
        writer = GroupWriter(code, pointer, alignments, size, atomic)
        number = code.apply("raw_div", code.position(threads), size)
        with code.when(code.apply("lt", number, groups)) as body:
            scope = Scope(body)
            places = dict(zip(spread, digits(body, number, counts)))
            _run(writer, scope, kernel, places, serial, width)

    return Grid(write, math.ceil(groups * size / threads), threads)


def _run(
    writer: GroupWriter,
    scope: Scope,
    kernel: Kernel,
    places: dict[Expr, Value],
    serial: Sequence[Expr],
    width: int,
) -> None:
    code, nest, spans = scope.code, Nest(tuple(serial)), {}
    for axis, place in places.items():
        if width == 1 or axis is not list(places)[-1]:
            scope.bind(axis, place)
        elif axis.size % width == 0:
            scope = Scope(code, scope).bind(axis, code.apply("mul", place, width), width, width)
        else:
            start = code.apply("mul", place, width)
            nest, spans = (
                Nest((axis,), axis, width),
                {axis: (start, code.apply("min", code.apply("add", start, width), axis.size))},
            )
    writer.stores(scope, nest, kernel.stores, spans)
