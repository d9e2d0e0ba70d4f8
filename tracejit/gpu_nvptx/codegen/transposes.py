"""Element-wise kernels that read along one axis and write along another go through tiles of shared memory."""

from __future__ import annotations

import math

from tracejit.gpu_nvptx.codegen.builder import BLOCK, WARP, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter
from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Store
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.nests import Nest, transposed_loads
from tracejit.lower_mlir.emitters.expressions import delinearize
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.trace.sizes import (
    ceil_div,
)

_SIDE = WARP
_PITCH = _SIDE + 1
"""An odd pitch puts the elements of a column in different banks."""
_TILE_BYTES = 8 * _SIDE * _PITCH
"""Room for the widest dtype."""


def transposing_grid(kernel: Kernel) -> Grid | None:
    if (found := transposed_loads(kernel)) is None:
        return None
    (written, read, loads), axes = found, kernel.stores[0].axes
    counts = [ceil_div(axis.size, _SIDE) if axis in (written, read) else axis.size for axis in axes]
    place = index.affine([(index.modulo(written, _SIDE), _PITCH), (index.modulo(read, _SIDE), 1)])
    tiles: dict[Expr, Buffer] = {x: Buffer(_SIDE * _PITCH, x.dtype) for x in loads}
    fills = [Store(tile, place, x, axes) for x, tile in tiles.items()]
    from_tiles = transform(kernel.nodes, lambda x: steps.load(tiles[x], place, TRUE) if x in tiles else x)
    drains = [store.map(from_tiles) for store in kernel.stores]

    def write(code: GpuBuilder) -> None:
        shared = code.shared(_TILE_BYTES * len(tiles))
        addresses = {tile: code.address(shared, _TILE_BYTES * n) for n, tile in enumerate(tiles.values())}
        corner = dict(zip(axes, delinearize(code, code.block_id(), counts)))
        row, column = delinearize(code, code.thread_id(), (BLOCK // WARP, WARP))
        for stores, fast, slow in ((fills, read, written), (drains, written, read)):
            across = corner[fast] * _SIDE + column
            top, bottom = Span.clipped(corner[slow] * _SIDE, _SIDE, slow.size)
            with code.when(across < fast.size), code.loop(top + row, bottom, BLOCK // WARP) as down:
                scope = Scope(code).bind_all({**corner, fast: across, slow: down}.items())
                GroupWriter(code, addresses=addresses).stores(scope, Nest(()), stores)
            if stores is fills:
                code.barrier()

    return Grid(write, math.prod(counts))
