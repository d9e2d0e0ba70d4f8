"""A tile of a matrix multiplication on tensor cores."""

from __future__ import annotations

import itertools

from tracejit.gpu_nvptx.codegen.builder import WARP, GpuBuilder, vector_of
from tracejit.gpu_nvptx.codegen.matmul_tiles import AccumulatorTile, Results
from tracejit.gpu_nvptx.codegen.tensor_cores.fragments import (
    FRAGMENT_BYTES,
    FRAGMENT_ROWS,
    Fragments,
    SharedLayout,
)
from tracejit.kernels.ir.expression import Expr
from tracejit.lower_mlir.builder import FLOATS, INT32, Cell, Value
from tracejit.lower_mlir.emitters.expressions import delinearize


class TensorCoreTile(AccumulatorTile):
    """Four warps each have a quarter of the tile. A slab's rows run as the operand's do in global memory.

    Fewer and larger shares than with eight warps take a third less from shared memory, and two such blocks
    fit a multiprocessor however many registers a thread has.
    """

    threads = 4 * WARP

    def __init__(
        self, operands: tuple[Expr, Expr], along_k: tuple[bool, ...], kind: str, side: int, capability: int
    ) -> None:
        self.operands, self.along_k, self.side = operands, along_k, side
        self.kind, self.capability, self.itemsize = kind, capability, operands[0].dtype.itemsize
        row_bytes = 2 * FRAGMENT_BYTES  # three stages of large slabs then fill static shared memory
        self.slab_length, self.slab_bytes = row_bytes // self.itemsize, side * row_bytes
        across = SharedLayout.swizzled_words if kind == "tf32" else SharedLayout.swizzled
        self.layouts = [
            SharedLayout.swizzled(row_bytes) if x else across(side * self.itemsize) for x in along_k
        ]
        self.starts = range(0, side // 2, FRAGMENT_ROWS)

    def lane_stride(self, operand: int) -> int:
        return 1

    def address(self, code: GpuBuilder, operand: int, slab: str, slow: Value, fast: Value, down: int) -> str:
        return self.layouts[operand].address(slab, slow, fast * self.itemsize, down)

    def start(self, code: GpuBuilder, thread: Value) -> None:
        self.fragments = Fragments(code, self.kind, self.capability)
        *warp, self.group, self.member = delinearize(code, thread, (2, 2, WARP // 4, 4))
        self.corner = [n * (self.side // 2) for n in warp]
        zero = code.constant(0, FLOATS[0])
        self.sums = {(m, n): [Cell(code, zero) for _ in range(8)] for m in self.starts for n in self.starts}

    def multiply(self, code: GpuBuilder, left: str, right: str) -> None:
        fragments = self.fragments

        def load(operand: int, outer: int, k: int) -> list[Value]:
            how = fragments.load if self.along_k[operand] else fragments.load_transposed
            first = code.cast(self.corner[operand], INT32)
            return how((left, right)[operand], self.layouts[operand], first, outer, k, operand == 0)

        for k in range(0, self.slab_length, fragments.length):
            rows, columns = ({n: load(operand, n, k) for n in self.starts} for operand in (0, 1))
            for (m, n), cells in self.sums.items():
                totals = fragments.multiply_add(rows[m], columns[n], [cell.get() for cell in cells])
                for cell, total in zip(cells, totals):
                    cell.set(total)

    def results(self) -> Results:
        top, first = self.corner[0] + self.group, self.corner[1] + self.member * 2
        for m, half in itertools.product(self.starts, (0, 1)):
            runs = [
                (
                    first + (n + 8 * tile),
                    vector_of([self.sums[m, n][4 * tile + 2 * half + k].get() for k in (0, 1)]),
                )
                for n in self.starts
                for tile in (0, 1)
            ]
            yield top + (m + 8 * half), runs
