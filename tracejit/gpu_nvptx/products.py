"""The matrix product: a block of threads for each tile of the result.

Slabs of both operands pass through shared memory, double-buffered: the next slab is fetched into
registers while the present one is multiplied. The finished tile goes back through shared memory,
a few rows at a time, to the epilogue, whose accesses are then coalesced whatever the multiplier's layout.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tracejit.gpu_nvptx.groups import GroupWriter, elements_per_thread
from tracejit.gpu_nvptx.instructions import BLOCK, GpuCode, Grid, Pointers
from tracejit.gpu_nvptx.multipliers import Multiplier, choose_multiplier
from tracejit.lower_mlir import index, kernels
from tracejit.lower_mlir.expression import TRUE, walk
from tracejit.lower_mlir.instructions import Code, Value
from tracejit.lower_mlir.kernels import Buffer, Kernel
from tracejit.lower_mlir.matrices import Matrices
from tracejit.lower_mlir.nests import Nest
from tracejit.lower_mlir.values import Evaluator, Scope, digits

_EPILOGUE_ROWS = 32


class _Product(Matrices):
    def __init__(self, kernel: Kernel, capability: int) -> None:
        super().__init__(kernel)
        self.multiplier: Multiplier = choose_multiplier(self, capability)
        side = self.multiplier.side
        self.counts = self.batch.size, math.ceil(self.row.size / side), math.ceil(self.column.size / side)

    def write(self, code: GpuCode, pointer: Pointers, alignments: dict[str, int]) -> None:
        multiplier, self.pointer, self.alignments = self.multiplier, pointer, alignments
        slab = multiplier.slab_bytes
        shared = code.shared(max(4 * slab, _EPILOGUE_ROWS * multiplier.side * self.dtype.itemsize))
        self.thread = code.thread()
        self.matrix, *tile = digits(code, code.block(), self.counts)
        self.corner = {
            axis: code.apply("mul", n, multiplier.side) for axis, n in zip((self.row, self.column), tile)
        }
        multiplier.start(code, self.thread)
        self._stash(code, shared, list(self._fetch(code, code.constant(0))))
        code.barrier()
        with code.loop(0, math.ceil(self.depth.size / multiplier.depth)) as (body, step):
            assert isinstance(body, GpuCode)
            # Past the end this fetches zeros that nothing reads, which saves a branch.
            following = body.apply("add", step, 1)
            fetched = list(self._fetch(body, body.apply("mul", following, multiplier.depth)))
            present, other = (
                body.address(shared, body.apply("mul", body.apply("and", n, 1), 2 * slab))
                for n in (step, following)
            )
            multiplier.multiply(body, present, body.address(present, slab))
            self._stash(body, other, fetched)
            body.barrier()
        self._finish(code, shared)

    def _fetch(self, code: Code, first: Value) -> Iterator[tuple[int, Value, int, Value]]:
        """This thread's pieces of two slabs: (which operand, offset in its slab, stride there, values)."""
        multiplier, depth = self.multiplier, self.depth
        for side, (operand, outer) in enumerate(zip(multiplier.operands, (self.row, self.column))):
            along_depth = any(
                x.op == "load" and index.stride_along(x.args[0], depth) == 1 for x in walk([operand])
            )
            slow, fast = (outer, depth) if along_depth else (depth, outer)
            extents = {outer: multiplier.side, depth: multiplier.depth}
            starts, strides = (
                {outer: self.corner[outer], depth: first},
                dict(zip((outer, depth), multiplier.strides)),
            )
            share = multiplier.side * multiplier.depth // BLOCK
            width = min(elements_per_thread(fast, [operand], ()), share)
            for piece in range(share // width):
                number = code.apply("add", self.thread, piece * BLOCK)
                down, across = digits(code, number, (extents[slow], extents[fast] // width))
                inside = {slow: down, fast: code.apply("mul", across, width)}
                wanted = {axis: code.apply("add", starts[axis], inside[axis]) for axis in inside}
                # Rows and columns past the edge repeat the last ones, and are never stored.
                scope = (
                    Scope(code)
                    .bind(self.batch, self.matrix)
                    .bind(slow, code.apply("min", wanted[slow], slow.size - 1))
                )
                scope.bind(
                    fast, code.apply("min", wanted[fast], fast.size - width), width * (width > 1), width
                )
                evaluator = Evaluator(self.pointer)
                evaluator.alignments = self.alignments
                values = evaluator.value(scope, operand, width * (width > 1))
                real = code.splat(code.apply("lt", wanted[depth], depth.size), values.width)
                values = code.select(
                    real, values, code.constant_bits(bytes(values.dtype.itemsize), values.dtype, values.width)
                )
                offset = code.apply(
                    "add", *[code.apply("mul", inside[axis], strides[axis]) for axis in inside]
                )
                yield side, offset, strides[fast], values

    def _stash(self, code: Code, slabs: str, pieces: list[tuple[int, Value, int, Value]]) -> None:
        for side, offset, stride, values in pieces:
            address = code.address(
                code.address(slabs, side * self.multiplier.slab_bytes), offset, values.dtype
            )
            if stride == 1 or not values.width:
                code.store(values, address, alignment=values.dtype.itemsize * max(values.width, 1))
            else:
                for lane in range(values.width):
                    code.store(code.lane(values, lane), code.address(address, lane * stride, values.dtype))

    def _finish(self, code: GpuCode, shared: str) -> None:
        side, dtype = self.multiplier.side, self.dtype
        sums = Buffer(_EPILOGUE_ROWS * side, dtype)
        stores = self.epilogue(kernels.load(sums, index.affine([(self.row, side), (self.column, 1)]), TRUE))
        width = min(
            elements_per_thread(self.column, [r for s in stores for r in s.roots], stores),
            16 // dtype.itemsize,
        )
        rows = code.apply("min", code.apply("sub", code.constant(self.row.size), self.corner[self.row]), side)
        with code.loop(0, rows, _EPILOGUE_ROWS) as (part, first):
            assert isinstance(part, GpuCode)
            for row, results in self.multiplier.results(part):
                own = part.apply("sub", row, first)
                with part.when(part.apply("eq", part.apply("and", own, -_EPILOGUE_ROWS), 0)) as inside:
                    line = inside.address(shared, inside.apply("mul", own, side), dtype)
                    for column, values in results:
                        alignment = min(dtype.itemsize * max(values.width, 1), 16)
                        inside.store(values, inside.address(line, column, dtype), alignment=alignment)
            part.barrier()
            top = part.apply("add", self.corner[self.row], first)
            origin = part.address(
                shared,
                part.apply("neg", part.apply("add", part.apply("mul", top, side), self.corner[self.column])),
                dtype,
            )
            self.alignments[origin] = 16
            down, across = digits(part, self.thread, (BLOCK * width // side, side // width))
            column = part.apply("add", self.corner[self.column], part.apply("mul", across, width))
            bottom = part.apply("min", part.apply("add", top, _EPILOGUE_ROWS), self.row.size)
            with (
                part.when(part.apply("lt", column, self.column.size)) as inside,
                inside.loop(inside.apply("add", top, down), bottom, BLOCK * width // side) as (body, row),
            ):
                scope = Scope(body).bind(self.batch, self.matrix).bind(self.row, row)
                scope.bind(self.column, column, width * (width > 1), width)
                writer = GroupWriter(
                    code, lambda key: origin if key is sums else self.pointer(key), self.alignments
                )
                writer.stores(scope, Nest(()), stores)
            part.barrier()


def product_grid(kernel: Kernel, capability: int) -> Grid:
    product = _Product(kernel, capability)
    return Grid(product.write, math.prod(product.counts))
