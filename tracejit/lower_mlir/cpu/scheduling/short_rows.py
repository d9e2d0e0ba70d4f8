"""Reductions of many short rows, as in a softmax over ten classes.

One such row would leave vectors half empty, and spend its time combining their lanes. So a block of rows is
transposed in registers, and each lane takes a row of its own.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Reduce, Store, StoreMode
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.nests import Nest, row_axes
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.vectors import shuffle, transposed, widened
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK, TASKS_PER_THREAD, Stage
from tracejit.lower_mlir.emitters.expressions import Pointers
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, is_dynamic

_LONGEST_ROW_BYTES = 96
"""A longer row fills enough vectors by itself."""
_LEAST_ROWS = 512
"""With fewer, the code for the transpositions would not repay its compilation."""
_SQUARE_BYTES = 32
"""The longest row of a square that is transposed in registers."""


def _inner_axis(offset: Expr, row: Expr) -> Expr | None:
    """The inner axis, if this is an offset in a dense matrix with a short row for each value of `row`."""
    inner = next(iter(offset.axes - {row}), None)
    return inner if inner is not None and offset is index.row_major((row, inner)) else None


def _transpose_block(code: Builder, rows: str, tile: str, like: Buffer, width: int, into_tile: bool) -> None:
    """Copy `width` rows into a tile that has them side by side, or back. Squares may overlap."""
    dtype, length = like.dtype, like.size // width
    side = min(_SQUARE_BYTES // dtype.itemsize, width)
    count = min(side, length)
    with code.loop(0, width, side) as first:
        at_rows, at_tile = code.address(rows, first * length, dtype), code.address(tile, first, dtype)
        for column in sorted({min(n, length - count) for n in range(0, length, side)}):
            in_rows = [code.address(at_rows, n * length + column, dtype) for n in range(side)]
            in_tile = [code.address(at_tile, (column + n) * width, dtype) for n in range(count)]
            sources, places = (in_rows, in_tile) if into_tile else (in_tile, in_rows)
            vectors = [widened(code.load(x, dtype, len(places)), side) for x in sources]
            for vector, place in zip(transposed(vectors + vectors[-1:] * (side - len(vectors))), places):
                code.store(vector if len(sources) == side else shuffle(vector, range(len(sources))), place)


def _is_suited(kernel: Kernel, row: Expr, accesses: Sequence[tuple[Buffer, Expr]], width: int) -> bool:
    inner = [x.over for x in kernel.nodes if isinstance(x, Reduce)] + [x.axes[1:] for x in kernel.stores]
    itemsize = max(buffer.dtype.itemsize for buffer, _ in accesses)
    lengths = [index.extent(axes) for axes in inner]
    if (
        is_dynamic(row.size, *lengths)
        or row.size < max(_LEAST_ROWS, width)
        or max(lengths) * itemsize > _LONGEST_ROW_BYTES
    ):
        return False
    return all(
        index.stride_along(offset, row) in (0, 1)
        or (buffer.dtype.itemsize >= 4 and _inner_axis(offset, row) is not None)
        for buffer, offset in accesses
    )


def short_rows_stage(kernel: Kernel, target: Target) -> Stage | None:
    if not kernel.has_reduction or len(rows := row_axes(kernel)) != 1:
        return None
    (row,), loads = rows, [x for x in kernel.nodes if isinstance(x, Load)]
    accesses = [(x.buffer, x.args[0]) for x in loads] + [(x.buffer, x.offset) for x in kernel.stores]
    width = 2 * target.vector_bytes // max(4, *(buffer.dtype.itemsize for buffer, _ in accesses))
    is_plain = all(x.mode is StoreMode.WRITE for x in kernel.stores) and all(x.args[1] is TRUE for x in loads)
    if not is_plain or not _is_suited(kernel, row, accesses, width):
        return None
    lengths = {x: inner.size for x, offset in accesses if (inner := _inner_axis(offset, row)) is not None}
    tiles = {x: Buffer(length * width, x.dtype) for x, length in lengths.items()}
    if not tiles or any(
        lengths[x] != inner.size for x, at in accesses if (inner := _inner_axis(at, row)) is not None
    ):
        return None
    lane = index.modulo(row, width)

    def in_tile(buffer: Buffer, offset: Expr) -> tuple[Buffer, Expr]:
        inner = _inner_axis(offset, row)
        return (
            (buffer, offset) if inner is None else (tiles[buffer], index.affine([(inner, width), (lane, 1)]))
        )

    from_tiles = transform(
        kernel.nodes, lambda x: steps.load(*in_tile(x.buffer, x.args[0]), TRUE) if isinstance(x, Load) else x
    )
    stores = [Store(*in_tile(x.buffer, x.offset), from_tiles(x.value), x.axes) for x in kernel.stores]
    whole, results = row.size // width, set(kernel.results)
    work = sum(x.op.cost * index.extent(x.axes) for x in kernel.nodes) * 2 // width
    tasks = (
        1
        if work < PARALLEL_WORK or target.threads == 1
        else min(whole, 2 * TASKS_PER_THREAD * target.threads)
    )
    share = ceil_div(whole, tasks)

    def write(code: Builder, pointer: Pointers, task: Value) -> None:
        addresses = {tile: code.alloca(tile.nbytes) for tile in tiles.values()}
        writer = LoopWriter(lambda buffer: addresses.get(buffer) or pointer(buffer), target)
        writer.cached_lanes = lane
        with code.loop(*Span.clipped(task * (share * width), share * width, whole * width), width) as first:
            rows = {x: code.address(pointer(x), first * length, x.dtype) for x, length in lengths.items()}
            for x in (x for x in tiles if x not in results):
                _transpose_block(code, rows[x], addresses[tiles[x]], tiles[x], width, into_tile=True)
            writer.stores(Scope(code).bind(row, first, width, width), Nest(()), stores)
            for x in (x for x in tiles if x in results):
                _transpose_block(code, rows[x], addresses[tiles[x]], tiles[x], width, into_tile=False)
        if whole * width < row.size:  # in the same order of additions, so that equal rows give equal bits
            with code.when(task == 0):
                tail = Scope(code).bind(row, code.constant(whole * width), row.size - whole * width, width)
                LoopWriter(pointer, target).stores(tail, Nest(()), kernel.stores)

    return Stage(tasks, work, write)
