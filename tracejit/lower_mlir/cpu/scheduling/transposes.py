"""Fast reading across an array's rows: squares are loaded along them, and transposed in registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Load
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.nests import Nest, transposed_loads
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.vectors import transposed, widened
from tracejit.lower_mlir.cpu.scheduling.tasks import Stage
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter, Pointers, delinearize
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div

_TILE_ROWS, _TILE_COLUMNS = 32, 64
"""A tile covers whole cache lines both ways, and several fit the L1 cache."""
_TRANSPOSE_WORK = 4
"""The shuffles and extra accesses that transposing costs each vector."""
_SQUARE_BYTES = 32
"""The longest row of a square. With 32-bit elements, its 8 rows and their shuffles fit the registers."""


def copy_transposed(
    scope: Scope,
    pointer: Pointers,
    load: Load,
    spans: dict[Expr, Span],
    destination: Callable[[Value], str],
    pitch: int,
    target: Target,
) -> None:
    """Copy a block of a load, whose `spans` are of a strided axis and then of a contiguous one.

    The element at (i, j) goes to `destination(i)` + j * pitch. Within each aligned group of 8 values of i,
    the destinations must be consecutive, with room for the whole group. If the axis of j is dynamic, each
    group of its values needs room too.
    """
    (strided, strided_span), (contiguous, contiguous_span) = spans.items()
    code, dtype, stride = scope.code, load.dtype, index.stride_along(load.args[0], strided)
    assert stride is not None
    side = min(target.vector_bytes, _SQUARE_BYTES) // dtype.itemsize
    origin = scope.isolated().bind(strided, code.constant(0)).bind(contiguous, code.constant(0))
    corner = ExpressionWriter(pointer).element(origin, load.buffer, load.args[0])
    for outer in scope.isolated().over(strided, side, strided_span):
        assert outer.vector
        i = outer.vector.first
        source, place = code.address(corner, i * stride, dtype), destination(i)
        count = outer.vector.inside  # past the end of a dynamic axis, its last line stands in
        lines: list[Any] = [n if count is None else (count - 1).minimum(n) for n in range(outer.width)]
        for inner in outer.over(contiguous, side, contiguous_span):
            assert inner.vector
            j = inner.vector.first
            start, end = code.address(source, j, dtype), code.address(place, j * pitch, dtype)
            starts = (code.address(start, line * stride, dtype) for line in lines)
            rows = [code.load(x, dtype, inner.width, inner.masked()) for x in starts]
            square = [widened(x, side) for x in rows] + [code.constant(0, dtype, side)] * (side - len(rows))
            for n, column in enumerate(transposed(square)[: inner.width]):
                code.store(column, code.address(end, n * pitch, dtype))


def transposing_stage(kernel: Kernel, target: Target) -> Stage | None:
    """An element-wise kernel that reads along one axis and writes along another, a tile at a time."""
    found = transposed_loads(kernel)
    if found is None or any(x.dtype.itemsize < 4 for x in found[2]):
        return None
    written, read, loads = found
    others = [axis for axis in kernel.stores[0].axes if axis not in (written, read)]
    counts = [*(axis.size for axis in others), ceil_div(read.size, _TILE_ROWS)]
    tiles = {x: Buffer(_TILE_ROWS * _TILE_COLUMNS, x.dtype) for x in loads}
    place = index.affine([(read, _TILE_COLUMNS), (written, 1)])
    tiled: dict[Expr, Expr] = {x: steps.load(tile, place, TRUE) for x, tile in tiles.items()}
    from_tiles = transform(kernel.nodes, lambda x: tiled.get(x, x))
    nest = Nest((read, written), written, target.vector_bytes // loads[0].dtype.itemsize)
    stores = [store.map(from_tiles, nest.axes) for store in kernel.stores]

    def write(code: Builder, pointer: Pointers, task: Value) -> None:
        *positions, strip = delinearize(code, task, counts)
        scope = Scope(code).bind_all(zip(others, positions))
        top = strip * _TILE_ROWS
        with code.loop(0, written.size, _TILE_COLUMNS) as left:
            spans = {
                written: Span.clipped(left, _TILE_COLUMNS, written.size),
                read: Span.clipped(top, _TILE_ROWS, read.size),
            }
            # A tile is addressed by positions in the whole array, so its origin lies before it.
            first = -(top * _TILE_COLUMNS + left)
            origins = {x: code.address(code.alloca(x.nbytes), first, x.dtype) for x in tiles.values()}
            for x, tile in tiles.items():
                column = functools.partial(code.address, origins[tile], dtype=tile.dtype)
                copy_transposed(scope, pointer, x, spans, column, _TILE_COLUMNS, target)
            writer = LoopWriter(lambda buffer: origins.get(buffer) or pointer(buffer), target, reduces=False)
            writer.stores(scope.isolated(), nest, stores, spans)

    work = index.extent(kernel.stores[0].axes) * (len(kernel.nodes) + _TRANSPOSE_WORK) // nest.width
    return Stage(math.prod(counts), work, write)
