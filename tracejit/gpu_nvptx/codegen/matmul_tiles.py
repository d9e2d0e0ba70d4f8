"""The two ways in which a block multiplies slabs in shared memory: by FMA, and on tensor cores."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator

from tracejit.gpu_nvptx.codegen.builder import WARP, GpuCode
from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr, bitcast, equal, select
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.lower_mlir.builder import FLOATS, INT32, Cell, Code, Value
from tracejit.lower_mlir.emitters.expressions import digits
from tracejit.trace import dtypes

Results = Iterator[tuple[Value, list[tuple[Value, Value]]]]

SMALL_SIDE = 64
_LARGE_TILES = 64
"""With fewer tiles of 128 than this, a GPU is better filled by tiles of 64."""


class Multiplier(abc.ABC):
    """It holds a `side` x `side` tile of sums across the block's 256 threads."""

    operands: tuple[Expr, Expr]
    """What goes into the two slabs."""
    side: int
    depth: int
    strides: tuple[int, int]
    """In a slab, of a row (or column) and of the depth."""
    slab_bytes: int

    @abc.abstractmethod
    def start(self, code: Code, thread: Value) -> None: ...

    @abc.abstractmethod
    def multiply(self, code: GpuCode, left: str, right: str) -> None: ...

    @abc.abstractmethod
    def results(self, code: Code) -> Results:
        """Each row in which this thread has sums, with the first column of each run of them."""


class _Fma(Multiplier):
    """Threads form a 16 x 16 grid, and each has squares of 4 x 4 sums that lie 64 apart."""

    def __init__(self, product: MatmulView, side: int) -> None:
        self.operands, self.dtype = (product.left, product.right), product.dtype
        self.side = side if self.dtype.itemsize == 4 else 64
        self.depth = 16 if self.side * self.dtype.itemsize == 256 else 8
        self.strides = 1, self.side + 4
        self.slab_bytes = self.depth * self.strides[1] * self.dtype.itemsize
        self.squares = range(0, self.side, 64)

    def start(self, code: Code, thread: Value) -> None:
        self.row, self.column = (code.apply("mul", n, 4) for n in digits(code, thread, (16, 16)))
        rows = [square + n for square in self.squares for n in range(4)]
        self.sums = {row: [Cell(code, code.constant(0, self.dtype, 4)) for _ in self.squares] for row in rows}

    def multiply(self, code: GpuCode, left: str, right: str) -> None:
        dtype, starts = (
            self.dtype,
            (code.address(left, self.row, self.dtype), code.address(right, self.column, self.dtype)),
        )
        sums = {row: [cell.get(code) for cell in cells] for row, cells in self.sums.items()}
        for step in range(self.depth):
            factors, lines = (
                [
                    code.load(code.address(start, step * self.strides[1] + n, dtype), dtype, 4, alignment=16)
                    for n in self.squares
                ]
                for start in starts
            )
            for row, totals in sums.items():
                factor = code.shuffle(factors[row // 64], factors[row // 64], [row % 4] * 4)
                if dtype in FLOATS:
                    totals[:] = [code.apply("fma", factor, line, total) for line, total in zip(lines, totals)]
                else:
                    totals[:] = [
                        code.apply("add", code.apply("mul", factor, line), total)
                        for line, total in zip(lines, totals)
                    ]
        for row, cells in self.sums.items():
            for cell, total in zip(cells, sums[row]):
                cell.set(code, total)

    def results(self, code: Code) -> Results:
        for row, cells in self.sums.items():
            runs = [
                (code.apply("add", self.column, n), cell.get(code)) for n, cell in zip(self.squares, cells)
            ]
            yield code.apply("add", self.row, row), runs


class _TensorCores(Multiplier):
    """Warps form a 2 x 4 grid. A slab's rows are 16 words of 32 bits, and 4 more against bank conflicts.

    In words, the fragments of all three kinds lie alike: thread 4g + t of a warp has word t, and
    word t + 4, of row g. It also has them of row g + 8 on the left.
    """

    _WORDS, _PITCH = 16, 20

    def __init__(self, operands: tuple[Expr, Expr], kind: str, side: int, capability: int) -> None:
        self.operands, self.kind, self.side = operands, kind, side
        self.per_word = 4 // operands[0].dtype.itemsize
        self.depth, self.strides = self._WORDS * self.per_word, (self._PITCH * self.per_word, 1)
        self.slab_bytes = 4 * side * self._PITCH
        self.words = (0, 4) if capability >= 80 else (0,)
        self.tiles = range(0, side // 2, 16), range(0, side // 4, 8)

    def start(self, code: Code, thread: Value) -> None:
        warp_row, warp_column, self.group, self.word = digits(code, thread, (2, 4, WARP // 4, 4))
        self.row = code.apply("add", code.apply("mul", warp_row, self.side // 2), self.group)
        self.column = code.apply("mul", warp_column, self.side // 4)
        zero = code.constant(0, FLOATS[0])
        self.sums = {
            (m, n): [Cell(code, zero) for _ in range(4)] for m in self.tiles[0] for n in self.tiles[1]
        }

    def multiply(self, code: GpuCode, left: str, right: str) -> None:
        left, right = (
            code.address(slab, code.apply("add", code.apply("mul", line, self._PITCH), self.word), INT32)
            for slab, line in ((left, self.row), (right, code.apply("add", self.column, self.group)))
        )

        def word(slab: str, line: int, position: int) -> Value:
            return code.load(code.address(slab, line * self._PITCH + position, INT32), INT32)

        for first in range(0, self._WORDS, 4 * len(self.words)):
            columns = {n: [word(right, n, first + w) for w in self.words] for n in self.tiles[1]}
            for m in self.tiles[0]:
                rows = [word(left, m + half, first + w) for w in self.words for half in (0, 8)]
                for n, fragment in columns.items():
                    cells, depth = self.sums[m, n], 4 * len(self.words) * self.per_word
                    totals = code.multiply_tiles(
                        self.kind, depth, rows, fragment, [cell.get(code) for cell in cells]
                    )
                    for cell, total in zip(cells, totals):
                        cell.set(code, total)

    def results(self, code: Code) -> Results:
        first = code.apply("add", self.column, code.apply("mul", self.word, 2))
        for m in self.tiles[0]:
            for half in (0, 1):
                runs = [
                    (code.apply("add", first, n + k), self.sums[m, n][2 * half + k].get(code))
                    for n in self.tiles[1]
                    for k in (0, 1)
                ]
                yield code.apply("add", self.row, m + 8 * half), runs


def _to_tf32(x: Expr) -> Expr:
    """Rounded to nearest, where the tensor cores alone would truncate."""
    rounded = bitcast((bitcast(x, INT32) + 0x1000) & -0x2000, x.dtype)
    return select(equal(x, x), rounded, math.nan)


def choose_multiplier(product: MatmulView, capability: int) -> Multiplier:
    tiles = product.batch.size * math.ceil(product.row.size / 128) * math.ceil(product.column.size / 128)
    side = (
        128
        if tiles >= _LARGE_TILES and min(product.row.size, product.column.size) > SMALL_SIDE
        else SMALL_SIDE
    )
    left, right = product.left, product.right
    if product.dtype != dtypes.FLOAT32:
        return _Fma(product, side)
    if left.op is right.op is ops.CONVERT and (stored := left.args[0].dtype) == right.args[0].dtype:
        kind = (
            "f16"
            if stored == dtypes.FLOAT16
            else "bf16"
            if stored == dtypes.BFLOAT16 and capability >= 80
            else None
        )
        if kind:
            return _TensorCores((left.args[0], right.args[0]), kind, side, capability)
    if product.matmul.tf32 and capability >= 80:
        return _TensorCores((_to_tf32(left), _to_tf32(right)), "tf32", side, capability)
    return _Fma(product, side)
