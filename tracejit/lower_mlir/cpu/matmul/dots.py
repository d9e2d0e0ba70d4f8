"""A matrix multiplication with too few columns to fill vectors, as tiles of dot products.

Vectors run along the contraction, so the left operand is read once and in place. The lanes of each
accumulator are added at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Load
from tracejit.kernels.ir.substitution import Substitution
from tracejit.kernels.loops.accesses import loaded_offsets, strides_of
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.kernels.loops.nests import Nest
from tracejit.lower_mlir.builder import Builder, Cell, Value
from tracejit.lower_mlir.builder.memory import CACHE_LINE
from tracejit.lower_mlir.builder.vectors import shuffle, splat, widened
from tracejit.lower_mlir.cpu.matmul.blocking import even_size
from tracejit.lower_mlir.cpu.matmul.packing import copy_cycles, is_uncached, redirected
from tracejit.lower_mlir.cpu.matmul.pairs import multiply_add_pairs
from tracejit.lower_mlir.cpu.matmul.tiling import is_one_run, most_tile_rows, step_cycles
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK, TASKS_PER_THREAD, Stage
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter, Pointers, delinearize
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, hint, is_dynamic

_MAX_DOT_SIDE = 6
"""Each row and each column of a tile needs an address in a register."""
_AHEAD_BYTES = 4096
"""How far ahead the left operand is prefetched, to cover the latency of memory."""
_FOLD_CYCLES = 2.5
"""For each accumulator: clearing it, two shuffles and an addition, and its share of the stores."""


def is_contiguous(operand: Expr, contraction: Expr) -> bool:
    return all(index.stride_along(offset, contraction) == 1 for offset in loaded_offsets(operand))


def _most_columns(view: MatmulView, target: Target) -> int:
    """Of a tile. A row's totals fit in one vector, and two rows in the registers."""
    return min(target.vector_bytes // view.dtype.itemsize, _MAX_DOT_SIDE, (target.registers - 1) // 3)


def suits_dots(view: MatmulView, target: Target) -> bool:
    """Whether the left operand lies along the contraction, and the right one is narrow and stays cached."""
    columns, length = view.column.size, view.contraction.size
    lanes = target.vector_bytes // view.dtype.itemsize
    if is_dynamic(columns, length) or not view.left.axes.isdisjoint([view.column]):
        return False
    if columns > _most_columns(view, target) and not isinstance(view.left, Load):
        return False  # each column of tiles would convert it again
    is_cached = 2 * columns * length * view.dtype.itemsize <= target.cache_bytes
    is_narrow = columns < 2 * lanes <= length
    return (
        is_narrow and is_cached and is_one_run(length // lanes) and is_contiguous(view.left, view.contraction)
    )


def _lane_sums(vectors: Sequence[Value]) -> list[Value]:
    """Vectors whose lanes are the totals of these, in order. Each total is added as the same tree."""
    lanes, vectors = vectors[0].width, list(vectors)
    for bit in (1 << level for level in range(lanes.bit_length() - 1)):
        kept = [n + lanes if n & bit else n for n in range(lanes)]
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        swapped = [(n ^ bit) + lanes if n & bit else n ^ bit for n in range(lanes)]
        vectors = [shuffle(x, kept, y) + shuffle(x, swapped, y) for x, y in pairs]
    return vectors


class DotMatmul(MatmulView):
    """A task has whole rows of the result, as many as are worth a task, whatever the number of threads."""

    def __init__(self, kernel: Kernel, target: Target, paired: bool = False) -> None:
        super().__init__(kernel)
        self.target, self.lanes = target, target.vector_bytes // self.dtype.itemsize
        self.multiply_add = multiply_add_pairs if paired else Value.multiply_add
        self.vectors = math.ceil(self.contraction.size / self.lanes)
        most = min(self.column.size, _most_columns(self, target))
        tiles = [
            (even_size(hint(self.row.size), min(most_tile_rows(self, target, n), _MAX_DOT_SIDE)), n)
            for n in range(most, 0 if isinstance(self.left, Load) else most - 1, -1)
        ]
        self.tile_rows, self.tile_columns = min(tiles, key=lambda tile: self._tile_cycles(*tile))
        rows = math.ceil(PARALLEL_WORK / TASKS_PER_THREAD / (self.vectors * self.column.size))
        self.block_rows = max(rows // self.tile_rows, 1) * self.tile_rows
        self.task_grid = self.batch.size, ceil_div(self.row.size, self.block_rows)
        self.sums = Buffer(self.block_rows * self.column.size, self.dtype)

    def _tile_cycles(self, rows: int, columns: int) -> float:
        """For all the tiles of one matrix."""
        tiles = math.ceil(hint(self.row.size) / rows) * math.ceil(self.column.size / columns)
        return tiles * (self.vectors * step_cycles(rows, columns) + rows * columns * _FOLD_CYCLES)

    def cycles(self) -> float:
        offsets, last = [store.offset for store in self.kernel.stores], self.parts[self.column][-1]
        epilogue = hint(self.row.size) * self.column.size * copy_cycles(offsets, last, self.lanes)
        return hint(self.batch.size) * (self._tile_cycles(self.tile_rows, self.tile_columns) + epilogue)

    def as_stage(self) -> Stage:
        work = index.extent((self.batch, self.row, self.column)) * self.vectors
        return Stage(math.prod(self.task_grid), work, self._write, private=(self.sums,))

    def _write(self, code: Builder, pointer: Pointers, task: Value) -> None:
        matrix, block = delinearize(code, task, self.task_grid)
        scope, pitch = Scope(code).bind(self.batch, matrix), self.column.size
        rows = Span.clipped(block * self.block_rows, self.block_rows, self.row.size)
        origin = code.address(pointer(self.sums), rows.start * -pitch, self.dtype)
        with code.loop(*rows, self.tile_rows) as top, code.loop(0, pitch, self.tile_columns) as start:
            # The last tile moves left to stay inside the matrix.
            first = start.minimum(pitch - self.tile_columns)
            totals = _lane_sums(self._multiply(scope.isolated(), pointer, top, first))
            corner = code.address(origin, top * pitch + first, self.dtype)
            for row in range(self.tile_rows):
                number, lane = divmod(row * self.tile_columns, self.lanes)
                following = totals[min(number + 1, len(totals) - 1)]
                sums = shuffle(totals[number], range(lane, lane + self.tile_columns), following)
                code.store(sums, code.address(corner, row * pitch, self.dtype))
        stores = self.epilogue(steps.load(self.sums, index.row_major((self.row, self.column)), TRUE))
        writer = LoopWriter(redirected(pointer, self.sums, origin), self.target, self.kernel.has_reduction)
        nest = Nest((self.row, self.column), self.column, self.lanes)
        writer.stores(scope.isolated(), nest, stores, {self.row: rows})

    def _prefetcher(self, scope: Scope, writer: ExpressionWriter, top: Value) -> Callable[[Value], None]:
        """Hardware follows long rows, but not several short ones at once. Each step prefetches its share."""
        left, code, length = self.left, scope.code, self.contraction.size
        is_dense = strides_of(left, self.row) == [length] and length * self.dtype.itemsize < _AHEAD_BYTES
        if not (isinstance(left, Load) and is_dense and is_uncached(left.buffer, self.target)):
            return lambda k: None
        corner = scope.isolated().bind(self.row, top).bind(self.contraction, code.constant(0))
        ahead = _AHEAD_BYTES + self.tile_rows * length * self.dtype.itemsize
        later = code.address(writer.element(corner, left.buffer, left.args[0]), ahead)

        def prefetch(k: Value) -> None:
            start = code.address(later, k * self.tile_rows, self.dtype)
            for shift in range(0, self.tile_rows * self.target.vector_bytes, CACHE_LINE):
                code.prefetch(code.address(start, shift))

        return prefetch

    def _multiply(self, scope: Scope, pointer: Pointers, top: Value, first: Value) -> list[Value]:
        """A tile's accumulators, row by row. The matrix's last row stands in for those beyond it."""
        code, writer, zeros = (
            scope.code,
            ExpressionWriter(pointer),
            scope.code.constant(0, self.dtype, self.lanes),
        )

        def line(operand: Expr, axis: Expr, number: int, position: Value) -> Expr:
            own = index.loop_axis(f"{index.name_of(axis)}{number}", axis.size)
            scope.bind(own, position)
            return Substitution({axis: own})(operand)

        def read(inner: Scope, operand: Expr) -> Value:
            x = splat(writer.value(inner, operand), inner.width)
            lanes = [n if n < x.width else self.lanes for n in range(self.lanes)]
            return x if x.width == self.lanes else shuffle(widened(x, self.lanes), lanes, zeros)

        last = self.row.size - 1
        lefts = [line(self.left, self.row, n, (top + n).minimum(last)) for n in range(self.tile_rows)]
        rights = [line(self.right, self.column, n, first + n) for n in range(self.tile_columns)]
        totals = [[Cell(code, zeros) for _ in rights] for _ in lefts]
        prefetch = self._prefetcher(scope, writer, top)
        for inner in scope.over(self.contraction, self.lanes):
            assert inner.vector
            prefetch(inner.vector.first)
            vectors = [read(inner, x) for x in rights]
            for left, cells in zip(lefts, totals):
                factor = read(inner, left)
                for vector, cell in zip(vectors, cells):
                    cell.set(self.multiply_add(factor, vector, cell.get()))
        return [cell.get() for cells in totals for cell in cells]
