"""The two ways in which a block multiplies slabs in shared memory: by FMA, and on tensor cores."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Iterator

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, WARP, GpuBuilder
from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr, bitcast, equal, select
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.lower_mlir.builder import FLOATS, INT32, Cell, Value
from tracejit.lower_mlir.builder.vectors import shuffle
from tracejit.lower_mlir.emitters.expressions import delinearize
from tracejit.trace import dtypes
from tracejit.trace.sizes import (
    hint,
)

Results = Iterator[tuple[Value, list[tuple[Value, Value]]]]

SMALL_SIDE, _LARGE_SIDE = 64, 128
"""With 256 threads, each holds 16 or 64 sums."""
_LARGE_TILES = 64
"""With fewer large tiles than this, a GPU is better filled by small ones."""


class AccumulatorTile(abc.ABC):
    """A `side` x `side` tile of sums, in the registers of a block's 256 threads."""

    operands: tuple[Expr, Expr]
    """What goes into the two slabs."""
    side: int
    slab_length: int
    """The steps of the contraction in one slab."""
    strides: tuple[int, int]
    """In a slab, of a row (or column) and of the contraction."""
    slab_bytes: int

    @abc.abstractmethod
    def start(self, code: GpuBuilder, thread: Value) -> None: ...

    @abc.abstractmethod
    def multiply(self, code: GpuBuilder, left: str, right: str) -> None: ...

    @abc.abstractmethod
    def results(self) -> Results:
        """Each row in which this thread has sums, with the first column of each run of them."""


class _Fma(AccumulatorTile):
    """Threads form a 16 x 16 grid, and each has a square of 4 x 4 sums in every 64 x 64 of the tile."""

    def __init__(self, view: MatmulView, side: int) -> None:
        self.operands, self.dtype = (view.left, view.right), view.dtype
        self.side = side if self.dtype.itemsize == 4 else SMALL_SIDE
        self.slab_length = 16 if self.side * self.dtype.itemsize == 256 else 8  # 4 KB at most
        self.strides = 1, self.side + 4  # padded against bank conflicts
        self.slab_bytes = self.slab_length * self.strides[1] * self.dtype.itemsize
        self.squares = range(0, self.side, SMALL_SIDE)

    def start(self, code: GpuBuilder, thread: Value) -> None:
        self.row, self.column = (n * 4 for n in delinearize(code, thread, (16, 16)))
        rows = [square + n for square in self.squares for n in range(4)]
        self.sums = {row: [Cell(code, code.constant(0, self.dtype, 4)) for _ in self.squares] for row in rows}

    def multiply(self, code: GpuBuilder, left: str, right: str) -> None:
        dtype = self.dtype
        starts = code.address(left, self.row, dtype), code.address(right, self.column, dtype)
        sums = {row: [cell.get() for cell in cells] for row, cells in self.sums.items()}
        for k in range(0, self.slab_length * self.strides[1], self.strides[1]):
            factors, vectors = (
                [
                    code.load(code.address(x, k + n, dtype), dtype, 4, alignment=ACCESS_BYTES)
                    for n in self.squares
                ]
                for x in starts
            )
            for row, totals in sums.items():
                factor = shuffle(factors[row // SMALL_SIDE], [row % 4] * 4)
                totals[:] = map(factor.multiply_add, vectors, totals)
        for row, cells in self.sums.items():
            for cell, total in zip(cells, sums[row]):
                cell.set(total)

    def results(self) -> Results:
        for row, cells in self.sums.items():
            runs = [(self.column + n, cell.get()) for n, cell in zip(self.squares, cells)]
            yield self.row + row, runs


class _TensorCores(AccumulatorTile):
    """Warps form a 2 x 4 grid. A slab's rows are 16 words of 32 bits, and 4 more against bank conflicts.

    Counted in words, the fragments of f16, bf16 and tf32 lie alike: thread 4g + t of a warp has word t, and
    word t + 4, of row g. It also has them of row g + 8 on the left.
    """

    _WORDS, _PITCH = 16, 20

    def __init__(self, operands: tuple[Expr, Expr], kind: str, side: int, capability: int) -> None:
        self.operands, self.kind, self.side = operands, kind, side
        self.per_word = 4 // operands[0].dtype.itemsize
        self.slab_length, self.strides = self._WORDS * self.per_word, (self._PITCH * self.per_word, 1)
        self.slab_bytes = 4 * side * self._PITCH
        self.words = (0, 4) if capability >= 80 else (0,)
        self.rows, self.columns = range(0, side // 2, 16), range(0, side // 4, 8)
        """Where a warp's 16 x 8 tiles start."""

    def start(self, code: GpuBuilder, thread: Value) -> None:
        warp_row, warp_column, self.group, self.word = delinearize(code, thread, (2, 4, WARP // 4, 4))
        self.row, self.column = warp_row * (self.side // 2) + self.group, warp_column * (self.side // 4)
        zero = code.constant(0, FLOATS[0])
        self.sums = {(m, n): [Cell(code, zero) for _ in range(4)] for m in self.rows for n in self.columns}

    def multiply(self, code: GpuBuilder, left: str, right: str) -> None:
        left, right = (
            code.address(slab, row * self._PITCH + self.word, INT32)
            for slab, row in ((left, self.row), (right, self.column + self.group))
        )

        def word(slab: str, row: int, position: int) -> Value:
            return code.load(code.address(slab, row * self._PITCH + position, INT32), INT32)

        step = 4 * len(self.words)
        for first in range(0, self._WORDS, step):
            columns = {n: [word(right, n, first + w) for w in self.words] for n in self.columns}
            for m in self.rows:
                rows = [word(left, m + half, first + w) for w in self.words for half in (0, 8)]
                for n, fragment in columns.items():
                    cells = self.sums[m, n]
                    sums = [cell.get() for cell in cells]
                    totals = code.mma(self.kind, step * self.per_word, rows, fragment, sums)
                    for cell, total in zip(cells, totals):
                        cell.set(total)

    def results(self) -> Results:
        first = self.column + self.word * 2
        for m, half in itertools.product(self.rows, (0, 1)):
            runs = [
                (first + (n + k), self.sums[m, n][2 * half + k].get()) for n in self.columns for k in (0, 1)
            ]
            yield self.row + (m + 8 * half), runs


def _to_tf32(x: Expr) -> Expr:
    """Rounded to nearest, where the tensor cores alone would truncate."""
    rounded = bitcast((bitcast(x, INT32) + 0x1000) & -0x2000, x.dtype)
    return select(equal(x, x), rounded, math.nan)


def choose_tile(view: MatmulView, capability: int) -> AccumulatorTile:
    sizes, left, right = (hint(view.row.size), hint(view.column.size)), view.left, view.right
    tiles = hint(view.batch.size) * math.prod(math.ceil(size / _LARGE_SIDE) for size in sizes)
    side = _LARGE_SIDE if tiles >= _LARGE_TILES and min(sizes) > SMALL_SIDE else SMALL_SIDE
    if view.dtype != dtypes.FLOAT32:
        return _Fma(view, side)
    if left.op is right.op is ops.CONVERT and (stored := left.args[0].dtype) == right.args[0].dtype:
        kind = {dtypes.FLOAT16: "f16", dtypes.BFLOAT16: "bf16" if capability >= 80 else None}.get(stored)
        if kind:
            return _TensorCores((left.args[0], right.args[0]), kind, side, capability)
    if view.matmul.tf32 and capability >= 80:
        return _TensorCores((_to_tf32(left), _to_tf32(right)), "tf32", side, capability)
    return _Fma(view, side)
