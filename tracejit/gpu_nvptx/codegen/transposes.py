"""Element-wise kernels that read along one axis and write along another go through tiles of shared memory."""

from __future__ import annotations

import math

from tracejit.gpu_nvptx.codegen.builder import BLOCK, WARP, GpuCode, Grid, Pointers
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter
from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE
from tracejit.kernels.ir.steps import Buffer, Kernel, Store
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.nests import Nest, transposed_loads
from tracejit.lower_mlir.emitters.expressions import Scope, digits

_SIDE = WARP
_PITCH = _SIDE + 1
"""An odd pitch puts the elements of a column in different banks."""


def transposing_grid(kernel: Kernel) -> Grid | None:
    found = transposed_loads(kernel)
    if found is None:
        return None
    written, read, loads = found
    axes = kernel.stores[0].axes
    counts = [math.ceil(axis.size / _SIDE) if axis in (written, read) else axis.size for axis in axes]
    place = index.affine([(index.modulo(written, _SIDE), _PITCH), (index.modulo(read, _SIDE), 1)])
    tiles = {x: Buffer(_SIDE * _PITCH, x.dtype) for x in loads}
    fills = [Store(tile, place, x, axes) for x, tile in tiles.items()]
    turned = transform(kernel.nodes, lambda x: steps.load(tiles[x], place, TRUE) if x in tiles else x)
    drains = [store.map(turned) for store in kernel.stores]

    def write(code: GpuCode, pointer: Pointers, alignments: dict[str, int]) -> None:
        shared = code.shared(8 * _SIDE * _PITCH * len(tiles))
        addresses = {
            tile: code.address(shared, 8 * _SIDE * _PITCH * n) for n, tile in enumerate(tiles.values())
        }
        corner = dict(zip(axes, digits(code, code.block(), counts)))
        row, column = digits(code, code.thread(), (BLOCK // WARP, WARP))
        for stores, fast, slow in ((fills, read, written), (drains, written, read)):
            across = code.apply("add", code.apply("mul", corner[fast], _SIDE), column)
            top = code.apply("mul", corner[slow], _SIDE)
            bottom = code.apply("min", code.apply("add", top, _SIDE), slow.size)
            with (
                code.when(code.apply("lt", across, fast.size)) as inside,
                inside.loop(inside.apply("add", top, row), bottom, BLOCK // WARP) as (body, down),
            ):
                scope = Scope(body)
                for axis, position in {**corner, fast: across, slow: down}.items():
                    scope.bind(axis, position)
                writer = GroupWriter(code, lambda key: addresses.get(key) or pointer(key), alignments)  # type: ignore[call-overload]
                writer.stores(scope, Nest(()), stores)
            if stores is fills:
                code.barrier()

    return Grid(write, math.prod(counts))
