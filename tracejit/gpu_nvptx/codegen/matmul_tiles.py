"""How a block multiplies slabs in shared memory, and the way that needs no tensor cores."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, BLOCK, GpuBuilder
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.lower_mlir.builder import Cell, Value
from tracejit.lower_mlir.builder.vectors import shuffle
from tracejit.lower_mlir.emitters.expressions import delinearize
from tracejit.trace.sizes import (
    hint,
)

Results = Iterator[tuple[Value, list[tuple[Value, Value]]]]

SMALL_SIDE, _LARGE_SIDE = 64, 128
"""The sums of a large tile take a quarter of a multiprocessor's registers."""
_LARGE_TILES = 64
"""With fewer large tiles than this, a GPU is better filled by small ones."""


class AccumulatorTile(abc.ABC):
    """A `side` x `side` tile of sums, in the registers of a block's threads."""

    threads: int
    operands: tuple[Expr, Expr]
    """What goes into the two slabs."""
    along_k: tuple[bool, ...]
    """For each, whether its *fast* axis, along which threads fetch it, is the contraction."""
    side: int
    slab_length: int
    """The steps of the contraction in one slab."""
    slab_bytes: int

    @abc.abstractmethod
    def lane_stride(self, operand: int) -> int:
        """How far apart neighbours along the fast axis lie in a slab, within 16 bytes of the operand."""

    @abc.abstractmethod
    def address(self, code: GpuBuilder, operand: int, slab: str, slow: Value, fast: Value, down: int) -> str:
        """Of the element at (`slow + down`, `fast`) in a slab."""

    @abc.abstractmethod
    def start(self, code: GpuBuilder, thread: Value) -> None: ...

    @abc.abstractmethod
    def multiply(self, code: GpuBuilder, left: str, right: str) -> None: ...

    @abc.abstractmethod
    def results(self) -> Results:
        """Each row in which this thread has sums, with the first column of each run of them."""


class FmaTile(AccumulatorTile):
    """Threads form a grid with 16 columns, which repeats over the tile. Each has squares of 4 x 4 sums."""

    def __init__(self, view: MatmulView, along_k: tuple[bool, ...], side: int) -> None:
        self.operands, self.along_k, self.dtype = (view.left, view.right), along_k, view.dtype
        self.side = side if self.dtype.itemsize == 4 else SMALL_SIDE
        self.slab_length = 16 if self.side * self.dtype.itemsize == 256 else 8  # 4 KB at most
        self.pitch = self.side + 4  # padded against bank conflicts
        self.slab_bytes = self.slab_length * self.pitch * self.dtype.itemsize
        # A large tile takes over 128 registers in each thread, so only with few threads do two blocks fit.
        self.threads = BLOCK if self.side == SMALL_SIDE else BLOCK // 2
        self.bands, self.squares = range(0, self.side, self.threads // 4), range(0, self.side, SMALL_SIDE)
        """Where the grid starts, down and across."""

    def lane_stride(self, operand: int) -> int:
        return self.pitch if self.along_k[operand] else 1

    def address(self, code: GpuBuilder, operand: int, slab: str, slow: Value, fast: Value, down: int) -> str:
        stride = 1 if self.along_k[operand] else self.pitch
        start = code.address(slab, slow * stride + fast * self.lane_stride(operand), self.dtype)
        return code.address(start, down * stride, self.dtype)

    def start(self, code: GpuBuilder, thread: Value) -> None:
        self.row, self.column = (n * 4 for n in delinearize(code, thread, (self.threads // 16, 16)))
        rows = [band + n for band in self.bands for n in range(4)]
        self.sums = {row: [Cell(code, code.constant(0, self.dtype, 4)) for _ in self.squares] for row in rows}

    def multiply(self, code: GpuBuilder, left: str, right: str) -> None:
        dtype = self.dtype
        starts = code.address(left, self.row, dtype), code.address(right, self.column, dtype)
        sums = {row: [cell.get() for cell in cells] for row, cells in self.sums.items()}
        for k in range(0, self.slab_length * self.pitch, self.pitch):
            factors, vectors = (
                [code.load(code.address(x, k + n, dtype), dtype, 4, alignment=ACCESS_BYTES) for n in places]
                for x, places in zip(starts, (self.bands, self.squares))
            )
            for row, totals in sums.items():
                factor = shuffle(factors[row // self.bands.step], [row % 4] * 4)
                totals[:] = map(factor.multiply_add, vectors, totals)
        for row, cells in self.sums.items():
            for cell, total in zip(cells, sums[row]):
                cell.set(total)

    def results(self) -> Results:
        for row, cells in self.sums.items():
            runs = [(self.column + n, cell.get()) for n, cell in zip(self.squares, cells)]
            yield self.row + row, runs


def tile_side(view: MatmulView) -> int:
    sizes = hint(view.row.size), hint(view.column.size)
    tiles = hint(view.batch.size) * math.prod(math.ceil(size / _LARGE_SIDE) for size in sizes)
    return _LARGE_SIDE if tiles >= _LARGE_TILES and min(sizes) > SMALL_SIDE else SMALL_SIDE
