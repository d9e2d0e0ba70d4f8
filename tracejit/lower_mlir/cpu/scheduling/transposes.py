"""Reading across the rows of an array at speed: squares are loaded along them, and turned in registers."""

from __future__ import annotations

import math
from collections.abc import Callable

from tracejit.kernels.ir import index
from tracejit.kernels.ir import steps as kernels
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Load
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.nests import Nest, transposed_loads
from tracejit.lower_mlir.builder import Code, Value
from tracejit.lower_mlir.cpu.scheduling.stage import Pass, Pointers
from tracejit.lower_mlir.emitters.expressions import Evaluator, Scope, digits
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter, Span, over
from tracejit.runtime.native.target import Target

_TILE_ROWS, _TILE_COLUMNS = 32, 64


def turn(
    scope: Scope,
    pointer: Pointers,
    load: Load,
    spans: dict[Expr, Span],
    destination: Callable[[Code, Value], str],
    pitch: int,
    target: Target,
) -> None:
    """Copy a block of a load, whose `spans` are of an axis with a large stride and then of a consecutive one.

    An element goes to `destination(code, first position)` + second position * pitch. Consecutive
    first positions must go to consecutive places within each aligned group of 8, which has room
    for the whole group.
    """
    (apart, columns), (along, steps) = spans.items()
    dtype, stride = load.dtype, index.stride_along(load.args[0], apart) or 0
    side = min(target.vector_bytes, 32) // dtype.itemsize
    zero = scope.code.constant(0)
    origin = scope.isolated().bind(apart, zero).bind(along, zero)
    corner = Evaluator(pointer).address(origin, pointer(load.buffer), dtype, load.args[0])
    for across in over(scope.isolated(), apart, side, columns):
        assert across.lanes
        code, column, count = across.code, across.lanes.first, across.lanes.width
        source, place = (
            code.address(corner, code.apply("mul", column, stride), dtype),
            destination(code, column),
        )
        for down in over(across, along, side, steps):
            assert down.lanes
            code, step, length = down.code, down.lanes.first, down.lanes.width
            start, end = (
                code.address(source, step, dtype),
                code.address(place, code.apply("mul", step, pitch), dtype),
            )
            square = [code.load(code.address(start, n * stride, dtype), dtype, length) for n in range(count)]
            if length < side:
                square = [code.shuffle(x, x, [min(n, length - 1) for n in range(side)]) for x in square]
            square += [code.constant(0, dtype, side)] * (side - count)
            for n, line in enumerate(code.transposed(square)[:length]):
                code.store(line, code.address(end, n * pitch, dtype))


def transposing_pass(kernel: Kernel, target: Target) -> Pass | None:
    """An element-wise kernel that reads along one axis and writes along another, a tile at a time."""
    found = transposed_loads(kernel)
    if found is None or any(x.dtype.itemsize < 4 for x in found[2]):
        return None
    written, read, loads = found
    others = [axis for axis in kernel.stores[0].axes if axis not in (written, read)]
    counts = [*(axis.size for axis in others), math.ceil(read.size / _TILE_ROWS)]
    tiles = {x: Buffer(_TILE_ROWS * _TILE_COLUMNS, x.dtype) for x in loads}
    place = index.affine([(read, _TILE_COLUMNS), (written, 1)])
    turned = transform(kernel.nodes, lambda x: kernels.load(tiles[x], place, TRUE) if x in tiles else x)
    nest = Nest((read, written), written, target.vector_bytes // loads[0].dtype.itemsize)
    stores = [store.map(turned, nest.axes) for store in kernel.stores]

    def write(code: Code, pointer: Pointers, task: Value) -> None:
        scope, (*positions, strip) = Scope(code), digits(code, task, counts)
        for axis, position in zip(others, positions):
            scope.bind(axis, position)
        top = code.apply("mul", strip, _TILE_ROWS)
        with code.loop(0, written.size, _TILE_COLUMNS) as (body, left):
            inner = Scope(body, scope)
            spans = {
                axis: (start, body.apply("min", body.apply("add", start, length), axis.size))
                for axis, start, length in ((written, left, _TILE_COLUMNS), (read, top, _TILE_ROWS))
            }
            first = body.apply("neg", body.apply("add", body.apply("mul", top, _TILE_COLUMNS), left))
            origins = {
                tile: body.address(code.local(tile.nbytes), first, tile.dtype) for tile in tiles.values()
            }
            for x, tile in tiles.items():

                def column(code: Code, position: Value, tile: Buffer = tile) -> str:
                    return code.address(origins[tile], position, tile.dtype)

                turn(inner, pointer, x, spans, column, _TILE_COLUMNS, target)
            writer = LoopWriter(lambda buffer: origins.get(buffer) or pointer(buffer), target, False)
            writer.stores(inner.isolated(), nest, stores, spans)

    work = index.extent(kernel.stores[0].axes) * (len(kernel.nodes) + 4) / nest.width
    return Pass(math.prod(counts), work, write, 1000)
