"""Matrix multiplication: a block of threads for each tile of the result.

A *slab* is the part of an operand that a tile needs for a few steps of the contraction. Slabs pass through
shared memory, double-buffered: the next is fetched into registers while the present one is multiplied.
The finished tile goes back through shared memory, a few rows at a time, to the epilogue, whose accesses are
then coalesced however the sums lay in registers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, BLOCK, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.matmul_tiles import choose_tile
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter, elements_per_thread
from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import INDEX, TRUE, Expr, constant, walk
from tracejit.kernels.ir.index import Affine
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Matmul
from tracejit.kernels.ir.substitution import transform_kernel
from tracejit.kernels.loops.matrices import MatmulView, in_memory_order
from tracejit.kernels.loops.nests import Nest
from tracejit.lower_mlir.builder import INT32, Value
from tracejit.lower_mlir.builder.vectors import extract, splat
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter, delinearize, fits_int32
from tracejit.lower_mlir.emitters.loop_nests import roots_of
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.trace.sizes import (
    ceil_div,
    estimating,
    hint,
    known_factor,
)

THIN = 4
"""With so few rows or columns, a tile would be nearly all padding."""
_EPILOGUE_ROWS = 32
"""So many rows of sums fit in about the shared memory that the slabs took."""
_SECTOR_BYTES = 32
"""The least that a GPU reads from memory at once."""


class _SlabExpressions(ExpressionWriter):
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

    operand: int
    offset: Value
    stride: int
    """With `offset`, where they go in the slab."""
    values: Value


class _BlockMatmul(MatmulView):
    def __init__(self, kernel: Kernel, capability: int) -> None:
        super().__init__(kernel)
        self.tile = choose_tile(self, capability)
        self.counts = self.batch.size, *(ceil_div(x.size, self.tile.side) for x in (self.row, self.column))

    def write(self, code: GpuBuilder) -> None:
        tile, slab = self.tile, self.tile.slab_bytes
        shared = code.shared(max(4 * slab, _EPILOGUE_ROWS * tile.side * self.dtype.itemsize))
        self.thread = code.thread_id()
        self.matrix, row, column = delinearize(code, code.block_id(), self.counts)
        self.corner = {self.row: row * tile.side, self.column: column * tile.side}
        tile.start(code, self.thread)
        self._share(code, shared, list(self._fetch(code, code.constant(0))))
        code.barrier()
        with code.loop(0, ceil_div(self.contraction.size, tile.slab_length)) as step:
            # Past the end this fetches zeros that nothing reads, which saves a branch.
            following = step + 1
            fetched = list(self._fetch(code, following * tile.slab_length))
            present, other = (code.address(shared, (n & 1) * (2 * slab)) for n in (step, following))
            tile.multiply(code, present, code.address(present, slab))
            self._share(code, other, fetched)
            code.barrier()
        self._epilogue(code, shared)

    def _coalescing(self, operand: int, merged: Expr) -> float:
        """How much of each sector of memory is used, when neighbouring threads fetch along an axis."""
        ways = [(self.unmerged[operand], x) for x in self.parts[merged][-1:]]
        ways.append((self.tile.operands[operand], merged))
        shares = [
            min(hint(axis.size) * x.dtype.itemsize / _SECTOR_BYTES, 1) / abs(stride)
            for root, axis in ways
            for x in walk([root])
            if isinstance(x, Load) and (stride := hint(index.stride_along(x.args[0], axis)))
        ]
        return max(shares, default=0)

    def _fetch(self, code: GpuBuilder, first: Value) -> Iterator[_Fetched]:
        """This thread's share of the two slabs that start at step `first` of the contraction."""
        tile, k = self.tile, self.contraction
        for number, (operand, outer) in enumerate(zip(tile.operands, (self.row, self.column))):
            along_k = self._coalescing(number, k) > self._coalescing(number, outer)
            slow, fast = (outer, k) if along_k else (k, outer)
            extents, starts = {outer: tile.side, k: tile.slab_length}, {outer: self.corner[outer], k: first}
            strides, share = dict(zip((outer, k), tile.strides)), tile.side * tile.slab_length // BLOCK
            count = min(elements_per_thread(fast, [operand], (), in_groups=True), share)
            width = count if count > 1 else 0
            for piece in range(share // count):
                position = self.thread + piece * BLOCK
                down, across = delinearize(code, position, (extents[slow], extents[fast] // count))
                across *= count
                wanted = {slow: starts[slow] + down, fast: starts[fast] + across}
                # Rows and columns past the edge repeat the last ones, and are never stored.
                scope = Scope(code).bind(self.batch, self.matrix)
                scope.bind(slow, wanted[slow].minimum(slow.size - 1))
                scope.bind(fast, wanted[fast].minimum(fast.size - count), width, count)
                values = _SlabExpressions(code.pointer, code.alignments).value(scope, operand, width)
                zeros = code.constant_bits(bytes(values.dtype.itemsize), values.dtype, width)
                values = code.select(splat(wanted[k] < k.size, width), values, zeros)
                yield _Fetched(number, down * strides[slow] + across * strides[fast], strides[fast], values)

    def _share(self, code: GpuBuilder, slabs: str, fetched: list[_Fetched]) -> None:
        """From registers into shared memory."""
        for operand, offset, stride, values in fetched:
            address = code.address(code.address(slabs, operand * self.tile.slab_bytes), offset, values.dtype)
            if stride == 1 or not values.width:
                code.store(values, address, alignment=values.dtype.itemsize * max(values.width, 1))
            else:
                for lane in range(values.width):
                    code.store(extract(values, lane), code.address(address, lane * stride, values.dtype))

    def _epilogue(self, code: GpuBuilder, shared: str) -> None:
        side, dtype, left = self.tile.side, self.dtype, self.corner[self.column]
        sums = Buffer(_EPILOGUE_ROWS * side, dtype)
        stores = self.epilogue(steps.load(sums, index.affine([(self.row, side), (self.column, 1)]), TRUE))
        most = ACCESS_BYTES // dtype.itemsize
        count = min(elements_per_thread(self.column, roots_of(stores), stores), most)
        with code.loop(0, (self.row.size - self.corner[self.row]).minimum(side), _EPILOGUE_ROWS) as first:
            for row, results in self.tile.results():
                row -= first
                with code.when(row & -_EPILOGUE_ROWS == 0):  # 0 <= row < _EPILOGUE_ROWS
                    start = code.address(shared, row * side, dtype)
                    for column, values in results:
                        alignment = min(dtype.itemsize * max(values.width, 1), ACCESS_BYTES)
                        code.store(values, code.address(start, column, dtype), alignment=alignment)
            code.barrier()
            top = self.corner[self.row] + first
            origin = code.address(shared, -(top * side + left), dtype)
            code.alignments[origin], rows_at_once = ACCESS_BYTES, BLOCK * count // side
            down, across = delinearize(code, self.thread, (rows_at_once, side // count))
            column, bottom = left + across * count, (top + _EPILOGUE_ROWS).minimum(self.row.size)
            with code.when(column < self.column.size), code.loop(top + down, bottom, rows_at_once) as row:
                scope = Scope(code).bind(self.batch, self.matrix).bind(self.row, row)
                scope.bind(self.column, column, count if count > 1 else 0, count)
                GroupWriter(code, addresses={sums: origin}).stores(scope, Nest(()), stores)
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
    return Grid(matmul.write, math.prod(matmul.counts))
