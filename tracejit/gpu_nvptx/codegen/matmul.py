"""Matrix multiplication: a block of threads for each tile of the result.

A *slab* is the part of an operand that a tile needs for a few steps of the contraction. Slabs pass through
shared memory in *stages*, so that later ones are on their way while the present one is multiplied. From
sm_80, an operand that lies in memory as it is needed is copied asynchronously. Others go through registers.
The finished tile goes back through shared memory, a few rows at a time, to the epilogue, whose accesses are
then coalesced however the sums lay in registers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, AMPERE, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.expressions import GpuExpressions
from tracejit.gpu_nvptx.codegen.matmul_tiles import SMALL_SIDE, AccumulatorTile, FmaTile, tile_side
from tracejit.gpu_nvptx.codegen.tensor_cores.fragments import mma_kind
from tracejit.gpu_nvptx.codegen.tensor_cores.matmul_tile import TensorCoreTile
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter, elements_per_thread
from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import INDEX, TRUE, Expr, constant, walk
from tracejit.kernels.ir.index import Affine
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Matmul
from tracejit.kernels.ir.substitution import transform_kernel
from tracejit.kernels.loops.matrices import MatmulView, in_memory_order
from tracejit.kernels.loops.nests import Nest
from tracejit.lower_mlir.builder import INT32, Cell, Value
from tracejit.lower_mlir.builder.vectors import extract, splat
from tracejit.lower_mlir.emitters.expressions import delinearize, fits_int32
from tracejit.lower_mlir.emitters.loop_nests import roots_of
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.trace.dtypes import FLOAT32
from tracejit.trace.sizes import (
    ceil_div,
    divides,
    estimating,
    hint,
    known_factor,
)

THIN = 4
"""With so few rows or columns, a tile would be nearly all padding."""
_EPILOGUE_ROWS = 32
"""So many rows of sums fit in about the shared memory that the slabs took."""
_EPILOGUE_PADDING = 8
"""Added to each row, it puts what half a warp stores, 8 sums in each of 4 rows, in different banks."""
_ASYNC_STAGES = 3
"""As many stages of the largest slabs as static shared memory holds."""
_SECTOR_BYTES = 32
"""The least that a GPU reads from memory at once."""


class _SlabExpressions(GpuExpressions):
    """For operands whose offsets are worked out anew for each slab, as a convolution's are."""

    def _compute(self, scope: Scope, expr: Expr) -> Value:
        """Offsets are summed in 32 bits where they fit, which takes half the instructions and registers."""
        if not isinstance(expr, Affine) or scope.width_of(expr) or not fits_int32(expr):
            return super()._compute(scope, expr)
        code, total = scope.code, self.value(scope, constant(expr.offset, INT32))
        for x, multiple in zip(expr.args, expr.multiples):  # a term may wrap, since the sum fits
            total += code.cast(self.value(scope, x), INT32) * self.value(scope, constant(multiple, INT32))
        return code.cast(total, INDEX)

    def _alignment(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr) -> int:
        """Lanes are also consecutive in the last part of a merged axis, if they do not cross its end."""
        assert scope.vector
        (terms, shift), axis, width = index.terms_of(offset), scope.vector.axis, scope.vector.width
        others = [n for x, n in terms.items() if (index.stride_along(x, axis, width), n) != (1, 1)]
        return math.gcd(self.alignments[pointer], known_factor(width, shift, *others) * dtype.itemsize)


class _Fetched(NamedTuple):
    """Elements of a slab, in one thread's registers."""

    address: str
    stride: int
    """With `address`, where they go in shared memory."""
    values: Value


class _BlockMatmul(MatmulView):
    def __init__(self, kernel: Kernel, capability: int) -> None:
        super().__init__(kernel)
        self.capability, self.outers = capability, (self.row, self.column)
        along_k = tuple(
            self._coalescing(n, self.contraction) > self._coalescing(n, x) for n, x in enumerate(self.outers)
        )
        self.fast = [self.contraction if x else outer for x, outer in zip(along_k, self.outers)]
        self.tile = self._choose_tile(along_k)
        self.counts = self.batch.size, *(ceil_div(x.size, self.tile.side) for x in self.outers)

    def _choose_tile(self, along_k: tuple[bool, ...]) -> AccumulatorTile:
        left, right, side = self.left, self.right, tile_side(self)
        choices = [(left, right)] if self.dtype == FLOAT32 else []
        if choices and left.op is right.op is ops.CONVERT and left.args[0].dtype == right.args[0].dtype:
            choices.insert(0, (left.args[0], right.args[0]))
        for operands in choices:
            if kind := mma_kind(operands[0].dtype, self.matmul.tf32, self.capability):
                # Beside a large tile's sums, there are too few registers to fetch elements one by one.
                is_narrow = any(self._lanes(x, fast) == 1 for x, fast in zip(operands, self.fast))
                return TensorCoreTile(
                    operands, along_k, kind, SMALL_SIDE if is_narrow else side, self.capability
                )
        return FmaTile(self, along_k, side)

    @staticmethod
    def _lanes(operand: Expr, fast: Expr) -> int:
        most = ACCESS_BYTES // operand.dtype.itemsize
        return min(elements_per_thread(fast, [operand], (), in_groups=True), most)

    def _count(self, number: int) -> int:
        """How many elements of an operand a thread fetches at once."""
        tile = self.tile
        return min(
            self._lanes(tile.operands[number], self.fast[number]),
            tile.side * tile.slab_length // tile.threads,
        )

    def _is_copied(self, code: GpuBuilder, number: int) -> bool:
        """Whether an operand can go from global to shared memory asynchronously."""
        operand, count = self.tile.operands[number], self._count(number)
        if self.capability < AMPERE or not isinstance(operand, Load) or operand.args[1] is not TRUE:
            return False
        nbytes, fast, pointer = (
            count * operand.dtype.itemsize,
            self.fast[number],
            code.pointer(operand.buffer),
        )
        if count == 1:
            return nbytes >= 4
        is_run = self.tile.lane_stride(number) == 1 and index.stride_along(operand.args[0], fast, count) == 1
        scope, writer = (
            Scope(code).bind(fast, self.thread, count, count),
            _SlabExpressions(code.pointer, code.alignments),
        )
        return is_run and writer._alignment(scope, pointer, operand.dtype, operand.args[0]) == nbytes

    def write(self, code: GpuBuilder) -> None:
        tile, slab = self.tile, self.tile.slab_bytes
        self.thread = code.thread_id()
        self.copied = [self._is_copied(code, number) for number in range(2)]
        is_async = any(self.copied)
        stages = _ASYNC_STAGES if is_async else 2
        epilogue_bytes = _EPILOGUE_ROWS * (tile.side + _EPILOGUE_PADDING) * self.dtype.itemsize
        shared = code.shared(max(stages * 2 * slab, epilogue_bytes))
        self.matrix, row, column = delinearize(code, code.block_id(), self.counts)
        self.corner = {self.row: row * tile.side, self.column: column * tile.side}
        tile.start(code, self.thread)

        def fetch(step: Value, stage: Value) -> list[_Fetched]:
            first, start = step * tile.slab_length, code.address(shared, stage * (2 * slab))
            fetched = [
                x for n in range(2) for x in self._fetch(code, n, first, code.address(start, n * slab))
            ]
            if is_async:
                code.commit_copies()
            return fetched

        with code.loop(0, stages - 1) as step:
            self._share(code, fetch(step, step))
        present = Cell(code, code.constant(0, INT32))
        with code.loop(0, ceil_div(self.contraction.size, tile.slab_length)) as step:
            if is_async:
                code.await_copies(stages - 2)
            code.barrier()
            # The stage that was multiplied last is free. Past the end it gets zeros, which saves a branch.
            stage = present.get()
            fetched = fetch(step + (stages - 1), code.select(stage == 0, stage + stages, stage) - 1)
            start = code.address(shared, stage * (2 * slab))
            tile.multiply(code, start, code.address(start, slab))
            self._share(code, fetched)
            present.set(code.select(stage == stages - 1, stage.operand(0), stage + 1))
        if is_async:
            code.await_copies()
        code.barrier()
        self._epilogue(code, shared)

    def _coalescing(self, operand: int, merged: Expr) -> float:
        """How much of each sector of memory is used, when neighbouring threads fetch along an axis."""
        ways = [(self.unmerged[operand], x) for x in self.parts[merged][-1:]]
        ways.append(((self.left, self.right)[operand], merged))
        shares = [
            min(hint(axis.size) * x.dtype.itemsize / _SECTOR_BYTES, 1) / abs(stride)
            for root, axis in ways
            for x in walk([root])
            if isinstance(x, Load) and (stride := hint(index.stride_along(x.args[0], axis)))
        ]
        return max(shares, default=0)

    def _fetch(self, code: GpuBuilder, number: int, first: Value, slab: str) -> Iterator[_Fetched]:
        """This thread's share of an operand's slab, from step `first` of the contraction on.

        It starts the asynchronous copies, and yields what must go through registers.
        """
        tile, k, outer, fast = self.tile, self.contraction, self.outers[number], self.fast[number]
        operand, slow, count = tile.operands[number], outer if fast is k else k, self._count(number)
        extents, starts = {outer: tile.side, k: tile.slab_length}, {outer: self.corner[outer], k: first}
        width, rows_at_once = count if count > 1 else 0, tile.threads * count // extents[fast]
        down, across = delinearize(code, self.thread, (rows_at_once, extents[fast] // count))
        across, is_whole = across * count, divides(tile.side, outer.size)
        for piece in range(0, extents[slow], rows_at_once):
            wanted = {slow: starts[slow] + down + piece, fast: starts[fast] + across}
            # Rows and columns past the edge repeat the last ones, and are never stored.
            inside = {
                axis: x
                if axis is outer and is_whole
                else x.minimum(axis.size - (count if axis is fast else 1))
                for axis, x in wanted.items()
            }
            scope = Scope(code).bind(self.batch, self.matrix).bind(slow, inside[slow])
            scope.bind(fast, inside[fast], width, count)
            writer, is_inside = _SlabExpressions(code.pointer, code.alignments), wanted[k] < k.size
            address = tile.address(
                code, number, slab, code.cast(down, INT32), code.cast(across, INT32), piece
            )
            if self.copied[number]:
                assert isinstance(operand, Load)
                source = writer.element(scope, operand.buffer, operand.args[0])
                code.copy_async(address, source, count * operand.dtype.itemsize, is_inside)
            else:
                values = writer.value(scope, operand, width)
                zeros = code.constant_bits(bytes(values.dtype.itemsize), values.dtype, width)
                values = code.select(splat(is_inside, width), values, zeros)
                yield _Fetched(address, tile.lane_stride(number), values)

    def _share(self, code: GpuBuilder, fetched: list[_Fetched]) -> None:
        """From registers into shared memory."""
        for address, stride, values in fetched:
            if stride == 1 or not values.width:
                code.store(values, address, alignment=values.dtype.itemsize * max(values.width, 1))
            else:
                for lane in range(values.width):
                    code.store(extract(values, lane), code.address(address, lane * stride, values.dtype))

    def _epilogue(self, code: GpuBuilder, shared: str) -> None:
        side, dtype, left = self.tile.side, self.dtype, self.corner[self.column]
        pitch = side + _EPILOGUE_PADDING
        sums = Buffer(_EPILOGUE_ROWS * pitch, dtype)
        stores = self.epilogue(steps.load(sums, index.affine([(self.row, pitch), (self.column, 1)]), TRUE))
        most = ACCESS_BYTES // dtype.itemsize
        count = min(elements_per_thread(self.column, roots_of(stores), stores), most)
        with code.loop(0, (self.row.size - self.corner[self.row]).minimum(side), _EPILOGUE_ROWS) as first:
            for row, results in self.tile.results():
                row -= first
                with code.when(row & -_EPILOGUE_ROWS == 0):  # 0 <= row < _EPILOGUE_ROWS
                    start = code.address(shared, row * pitch, dtype)
                    for column, values in results:
                        alignment = min(dtype.itemsize * max(values.width, 1), ACCESS_BYTES)
                        code.store(values, code.address(start, column, dtype), alignment=alignment)
            code.barrier()
            top = self.corner[self.row] + first
            origin = code.address(shared, -(top * pitch + left), dtype)
            code.alignments[origin], rows_at_once = ACCESS_BYTES, self.tile.threads * count // side
            down, across = delinearize(code, self.thread, (rows_at_once, side // count))
            column, bottom = left + across * count, (top + _EPILOGUE_ROWS).minimum(self.row.size)
            with code.when(column < self.column.size), code.loop(top + down, bottom, rows_at_once) as row:
                scope = Scope(code).bind(self.batch, self.matrix).bind(self.row, row)
                scope.bind(self.column, column, count if count > 1 else 0, count)
                writer = GroupWriter(code, addresses={sums: origin})
                writer.stores(scope, Nest(()), stores)
            code.barrier()


@estimating
def untiled_if_thin(kernel: Kernel) -> Kernel:
    """A convolution with a few channels to a group, as a plain sum for each result."""
    matmul = next(x for x in kernel.nodes if isinstance(x, Matmul))
    left, right = matmul.args
    rows, columns = index.extent(left.axes - right.axes), index.extent(right.axes - left.axes)
    if len(matmul.over) < 2 or min(rows, columns) > THIN:
        return kernel
    larger = max(left, right, key=lambda x: index.extent(x.axes))
    total = steps.reduce(ops.ADD, in_memory_order(matmul.over, larger), left * right)
    return transform_kernel(kernel, lambda x: total if x is matmul else x)


def matmul_grid(kernel: Kernel, capability: int) -> Grid:
    matmul = _BlockMatmul(kernel, capability)
    return Grid(matmul.write, math.prod(matmul.counts), matmul.tile.threads)
