"""Attention's matrix multiplications on tensor cores.

Each of four warps owns 16 rows, whose fragments stay in its registers. Tiles of the two other operands pass
through shared memory in two stages, and serve both for dot products and for weighted sums. Sums lie in a
warp's registers as a left fragment does, so weights go from one multiplication to the next in place.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from tracejit.gpu_nvptx.codegen.attention_tiles import OWN_ROWS, MatrixBatch, ThreadBlock, below
from tracejit.gpu_nvptx.codegen.builder import (
    ACCESS_BYTES,
    AMPERE,
    SHARED_BYTES,
    WARP,
    GpuBuilder,
    vector_of,
)
from tracejit.gpu_nvptx.codegen.tensor_cores.fragments import (
    FRAGMENT_BYTES,
    FRAGMENT_ROWS,
    Fragments,
    SharedLayout,
)
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Buffer
from tracejit.lower_mlir.builder import INT32, Cell, Value
from tracejit.lower_mlir.builder.vectors import splat
from tracejit.trace.dtypes import FLOAT32
from tracejit.trace.sizes import ceil_div

_LONGEST_ROW_BYTES = 512
"""The fragments of two longer own rows would take more than half of a thread's registers."""
_SCALE_RANGE = 2.0**-100, 2.0**100
"""Where the scale of a row of float16 weights stays, so that it and its reciprocal are normal numbers."""


def fits_tensor_cores(matrices: MatrixBatch) -> bool:
    """Whether its rows can be copied 16 bytes at a time, and kept in registers."""
    nbytes = matrices.columns * matrices.source.dtype.itemsize
    return nbytes % ACCESS_BYTES == 0 and nbytes <= _LONGEST_ROW_BYTES


class _Stream:
    """An operand whose tiles pass through shared memory. Past its edges they hold zeros."""

    def __init__(self, matrices: MatrixBatch) -> None:
        self.matrices, self.dtype = matrices, matrices.source.dtype
        self.columns = index.round_up(matrices.columns, FRAGMENT_ROWS)
        self.layout = SharedLayout.padded(self.columns * self.dtype.itemsize)
        self.tile = ""
        """The address of the tile that is being multiplied."""

    def copy(self, block: TensorCoreBlock, first: Expr, tile: str) -> None:
        code, matrices, width = block.code, self.matrices, ACCESS_BYTES // self.dtype.itemsize
        # Each 8 threads store at once. They go along a row if they can, and otherwise down the padded rows.
        wide = math.gcd(self.columns // width, 8)
        deep = 1 if wide == 8 else 8
        high, piece, low = index.unflatten(block.thread, (block.threads // (wide * deep), wide, deep))
        down, across = index.affine([(high, deep), (low, 1)]), index.shift(piece, 0, width)
        place = block.value32(down), block.value32(across) * self.dtype.itemsize
        for n in range(0, block.other_rows, block.threads // wide):
            with block.when(below(index.shift(down, n), block.other_rows)):
                for m in range(0, self.columns, wide * width):
                    row, column = index.affine([(first, 1), (down, 1)], n), index.shift(across, m)
                    address = self.layout.address(tile, *place, n, m * self.dtype.itemsize)
                    inside = block.value(matrices.holds(row, column))
                    if block.is_async and isinstance(matrices.source, Buffer):
                        source = block.nearest(matrices, row, column, width)
                        code.copy_async(address, source, ACCESS_BYTES, inside)
                    else:
                        values = block.fetch_or_zeros(matrices, row, column, width, inside)
                        code.store(values, address, alignment=ACCESS_BYTES)


class TensorCoreBlock(ThreadBlock):
    threads, group_threads = OWN_ROWS // FRAGMENT_ROWS * WARP, 4

    def __init__(
        self,
        code: GpuBuilder,
        counts: Sequence[int],
        kind: str,
        capability: int,
        others: Sequence[MatrixBatch],
        halvings: int,
    ) -> None:
        """Tiles of the `others` are as long as fits shared memory, but halved so many times."""
        super().__init__(code, FLOAT32, counts)
        self.fragments, self.is_async = Fragments(code, kind, capability), capability >= AMPERE
        self.streams, self.other_rows = list(map(_Stream, others)), OWN_ROWS
        pitches = sum(x.layout.pitch for x in self.streams)
        while 2 * self.other_rows * pitches + ACCESS_BYTES > SHARED_BYTES:
            self.other_rows //= 2
        self.other_rows = max(self.other_rows >> halvings, FRAGMENT_ROWS)
        self.stage_bytes = self.other_rows * pitches
        self.flags = code.shared(2 * self.stage_bytes + ACCESS_BYTES)
        warp, group, self.member = index.unflatten(self.thread, (self.threads // WARP, WARP // 4, 4))
        self.rows = [index.affine([(warp, FRAGMENT_ROWS), (group, 1)], n) for n in (0, 8)]
        self.columns = [
            index.shift(self.member, n + k, 2) for n in range(0, self.other_rows, 8) for k in (0, 1)
        ]

    def value32(self, position: Expr) -> Value:
        return self.code.cast(self.value(position), INT32)

    def nearest(self, matrices: MatrixBatch, row: Expr, column: Expr, width: int) -> str:
        """The address of a vector in global memory, or past the edges of the last one."""
        inside = index.clamp(row, matrices.rows - 1), index.clamp(column, matrices.columns - width)
        return self.element(matrices, *inside, width)[0]

    def fetch_or_zeros(
        self, matrices: MatrixBatch, row: Expr, column: Expr, width: int, inside: Value
    ) -> Value:
        code, dtype = self.code, matrices.source.dtype
        if isinstance(matrices.source, Buffer):
            address = self.nearest(matrices, row, column, width)
            values = code.load(address, dtype, width, alignment=width * dtype.itemsize)
        else:
            values = splat(self.value(matrices.source), width)
        return code.select(inside, values, code.constant_bits(bytes(dtype.itemsize), dtype, width))

    def exp(self, x: Expr) -> Expr:
        """The hardware's, whose error is far below that of the weights' rounding."""
        return self.as_expr(self.code.intrinsic("nvvm.ex2.approx.ftz.f", self.value(x * math.log2(math.e))))

    def reciprocal(self, x: Expr) -> Expr:
        return self.as_expr(self.code.intrinsic("nvvm.rcp.approx.ftz.f", self.value(x)))

    def combine(self, how: Op, x: Value, y: Value) -> Value:
        if how is ops.MAX and self.is_async:  # sm_80 also brought a maximum that NaN wins
            return self.code.intrinsic("maximum", x, y)
        return super().combine(how, x, y)

    def _tiles_of(self, number: Expr) -> list[str]:
        stage = self.code.address(self.flags, (self.value32(number) & 1) * self.stage_bytes)
        sizes = [self.other_rows * x.layout.pitch for x in self.streams[:-1]]
        return [self.code.address(stage, n) for n in itertools.accumulate(sizes, initial=ACCESS_BYTES)]

    def _copy(self, number: Expr) -> None:
        for stream, tile in zip(self.streams, self._tiles_of(number)):
            stream.copy(self, index.shift(number, 0, self.other_rows), tile)
        if self.is_async:
            self.code.commit_copies()

    def _arrive(self) -> None:
        """Afterwards every copy has landed, and no thread still reads an earlier tile."""
        if self.is_async:
            self.code.await_copies()
        self.code.barrier()

    @contextlib.contextmanager
    def tiles(self, rows: int) -> Iterator[Expr]:
        self._count, self._fetched = ceil_div(rows, self.other_rows), Cell(self.code, self.code.constant(-1))
        with self.loop(self._count) as number:
            yield number
        if self.is_async:
            self.code.await_copies()

    def enter_tile(self, number: Expr) -> None:
        # A tile is on its way already, unless the one before it was skipped.
        with self.when(self.as_expr(self._fetched.get() != self.value(number)), number):
            self._arrive()
            self._copy(number)
        self._arrive()
        following = index.shift(number, 1)
        with self.when(following < self._count, number):
            self._copy(following)
        self._fetched.set(self.value(following))
        for stream, tile in zip(self.streams, self._tiles_of(number)):
            stream.tile = tile

    def _stream(self, other: MatrixBatch) -> _Stream:
        return next(x for x in self.streams if x.matrices is other)

    def row_dots(self, own: MatrixBatch, top: Expr, other: MatrixBatch) -> _RowDots:
        return _RowDots(self, own, top, self._stream(other))

    def weighted_sum(
        self, other: MatrixBatch, part: Expr, parts: int, any_scale: bool = False
    ) -> _WeightedSum:
        return _WeightedSum(
            self, self._stream(other), part, parts, any_scale and self.fragments.kind == "f16"
        )


def _by_row(sums: Sequence[Sequence[Cell]], row: int) -> list[Cell]:
    """One of a thread's two rows, from left to right, in 16 x 16 sums that lie side by side."""
    return [cells[4 * tile + 2 * row + k] for cells in sums for tile in (0, 1) for k in (0, 1)]


def _multiply_add(
    fragments: Fragments, left: Sequence[Value], right: Sequence[Value], sums: Sequence[Cell]
) -> None:
    for cell, total in zip(sums, fragments.multiply_add(left, right, [cell.get() for cell in sums])):
        cell.set(total)


class _RowDots:
    def __init__(self, block: TensorCoreBlock, own: MatrixBatch, top: Expr, other: _Stream) -> None:
        self.block, self.other, fragments = block, other, block.fragments
        per_word = 4 // fragments.itemsize

        def word(down: Expr, left: int) -> Value:
            row, column = index.affine([(top, 1), (down, 1)]), index.shift(block.member, left, per_word)
            inside = block.value(own.holds(row, column))
            return block.code.as_word(block.fetch_or_zeros(own, row, column, per_word, inside))

        halves = 0, FRAGMENT_BYTES // 2 // fragments.itemsize
        self.own = {
            k: fragments.rounded([word(row, k + half) for half in halves for row in block.rows])
            for k in range(0, own.columns, fragments.length)
        }

    def start(self, first: Expr) -> None:
        """The block has fetched the tile."""

    def finish(self) -> list[list[Expr]]:
        block, other, zero = self.block, self.other, self.block.code.constant(0, INT32)
        sums = {n: [block.cell() for _ in range(8)] for n in range(0, block.other_rows, FRAGMENT_ROWS)}
        for (k, left), (n, cells) in itertools.product(self.own.items(), sums.items()):
            right = block.fragments.load(other.tile, other.layout, zero, n, k, is_left=False)
            _multiply_add(block.fragments, left, right, cells)
        return [list(map(block.read, _by_row(list(sums.values()), row))) for row in (0, 1)]


class _WeightedSum:
    """If it `normalizes`, each row is summed in units of a power of two near its largest weight so far.

    float16 has so little range that cotangents would otherwise overflow, or vanish.
    """

    def __init__(
        self, block: TensorCoreBlock, other: _Stream, part: Expr, parts: int, normalizes: bool
    ) -> None:
        self.block, self.other = block, other
        columns = index.round_up(ceil_div(other.columns, parts), FRAGMENT_ROWS)
        # The last parts may overlap. They then store the same bits.
        self.left = index.clamp(index.shift(part, 0, columns), other.columns - columns)
        self.sums = {n: [block.cell() for _ in range(8)] for n in range(0, columns, FRAGMENT_ROWS)}
        self.rows = [_by_row(list(self.sums.values()), row) for row in (0, 1)]
        self.units = [block.cell(_SCALE_RANGE[0]) for _ in self.rows] if normalizes else []

    def start(self, first: Expr) -> None:
        """The block has fetched the tile."""

    def _normalized(self, weights: list[Value], unit: Cell, sums: list[Cell]) -> list[Value]:
        code, before = self.block.code, unit.get()
        one, infinity, highest = (code.as_word(before.operand(x)) for x in (1, math.inf, _SCALE_RANGE[1]))
        # Without its sign and its mantissa a float is a power of two, and those compare as integers do.
        power = functools.reduce(
            Value.maximum, [code.as_word(x) & infinity for x in weights], code.as_word(before)
        )
        power = code.reduce_threads(ops.MAX, power, self.block.group_threads).minimum(highest)
        reciprocal = code.cast(one - power + one, FLOAT32, bits=True)
        unit.set(code.cast(power, FLOAT32, bits=True))
        rescaling = before * reciprocal
        for cell in sums:
            cell.set(cell.get() * rescaling)
        return [x * reciprocal for x in weights]

    def _fragment(self, rows: Sequence[Sequence[Value]], k: int) -> list[Value]:
        """The weights of the other rows from `k` on. A thread has 2 of every 8."""
        code, fragments, first = self.block.code, self.block.fragments, k // 4
        if fragments.kind == "tf32":
            return fragments.rounded([code.as_word(row[first + n]) for n in (0, 1) for row in rows])
        pairs = [vector_of(row[n : n + 2]) for n in (first, first + 2) for row in rows]
        return [code.as_word(code.convert_float(pair, self.other.dtype)) for pair in pairs]

    def add(self, weights: Sequence[Sequence[Expr]]) -> None:
        block, other, fragments = self.block, self.other, self.block.fragments
        rows, first = [list(map(block.value, row)) for row in weights], block.value32(self.left)
        if self.units:
            rows = list(map(self._normalized, rows, self.units, self.rows))
        for k in range(0, block.other_rows, fragments.length):
            left = self._fragment(rows, k)
            for n, cells in self.sums.items():
                right = fragments.load_transposed(
                    other.tile, other.layout, first, n, k, is_left=False, paired=True
                )
                _multiply_add(fragments, left, right, cells)

    def scale(self, operator: Callable[[Value, Value], Value], factors: Sequence[Expr]) -> None:
        for cells, factor in zip(self.rows, factors):
            for cell in cells:
                cell.set(operator(cell.get(), self.block.value(factor)))

    def store(self, buffer: Buffer, rows: int, top: Expr) -> None:
        block, result = self.block, MatrixBatch(buffer, rows, self.other.matrices.columns)
        self.scale(Value.__mul__, list(map(block.read, self.units)))
        for down, cells in zip(block.rows, self.rows):
            row = index.affine([(top, 1), (down, 1)])
            for n in range(0, len(cells), 2):
                column = index.affine([(self.left, 1), (block.member, 2)], 4 * n)
                with block.when(result.holds(row, column)):
                    pair = block.code.convert_float(
                        vector_of([x.get() for x in cells[n : n + 2]]), buffer.dtype
                    )
                    address, alignment = block.element(result, row, column, 2)
                    block.code.store(pair, address, alignment=alignment)
