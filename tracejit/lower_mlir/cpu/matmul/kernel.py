"""Matrix multiplication: packed blocks, a register tile, and the kernel's stores as its epilogue.

A task owns a block of the result. It packs a block of the right operand, which stays in the L2 cache,
and sweeps strips of rows across it. Each finished strip is still in the L1 cache when the epilogue reads it.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr, walk
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Store
from tracejit.kernels.loops.accesses import loaded_offsets, needs_no_gather
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.kernels.loops.nests import Nest
from tracejit.lower_mlir.builder import Builder, Cell, Value
from tracejit.lower_mlir.builder.memory import CACHE_LINE
from tracejit.lower_mlir.builder.vectors import splat, widened
from tracejit.lower_mlir.cpu.matmul import packing
from tracejit.lower_mlir.cpu.matmul.blocking import BlockBounds
from tracejit.lower_mlir.cpu.matmul.packing import OperandBlock, Packer, redirected, write_block
from tracejit.lower_mlir.cpu.matmul.pairs import multiply_add_pairs
from tracejit.lower_mlir.cpu.matmul.tiling import choose_tiling, for_threads, split_k_parts
from tracejit.lower_mlir.cpu.scheduling.tasks import TASKS_PER_THREAD, Stage
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter, Pointers, delinearize
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, hint, is_dynamic, known_at_most, minimum

_PREFETCHED_LINES = 8
"""The most cache lines of one row to prefetch at once. More would fill the core's queue of misses."""
_AHEAD_BYTES = 4096
"""How far ahead the left operand is prefetched, to cover the latency of memory."""


class _Strip(NamedTuple):
    """The rows of the left operand from `top` on, over `length` steps of the contraction."""

    scope: Scope
    top: Value
    left: OperandBlock
    length: Value


class TiledMatmul(MatmulView):
    """With several `split_k` parts, each sums some of the contraction into its own copy of the one result.

    If `paired`, each element of an operand holds two int16. If `upper`, its lower triangle is junk.
    """

    def __init__(
        self, kernel: Kernel, target: Target, threads: int = 1, paired: bool = False, upper: bool = False
    ) -> None:
        super().__init__(kernel)
        self.target, self.upper = target, upper
        self.multiply_add = multiply_add_pairs if paired else Value.multiply_add
        if upper and threads > 1:  # the tasks of a triangle are unequal
            threads *= TASKS_PER_THREAD
        self.tiling = tiling = for_threads(self, choose_tiling(self, target), threads)
        self.packer, self.split_k = Packer(self, tiling, target), split_k_parts(self, tiling)
        self.row_blocks = ceil_div(self.row.size, tiling.block_rows)
        self.task_grid = self.split_k, self.batch.size, self.row_blocks, tiling.columns.count
        self.accumulates = not known_at_most(tiling.contraction.count, self.split_k)
        """Whether a task has several blocks of the contraction, and so keeps the sums of all its rows."""
        self.pitch = index.round_up(tiling.columns.size, tiling.tile_columns)
        self.sums = Buffer((tiling.tile_rows + tiling.block_rows * self.accumulates) * self.pitch, self.dtype)

    def _stores(self, column: Expr, *axes: Expr) -> list[Store]:
        place = index.affine([(self.row, self.pitch), (column, 1)])
        return self.epilogue(steps.load(self.sums, place, TRUE), *axes)

    @functools.cached_property
    def stores(self) -> list[Store]:
        return self._stores(self.column)

    def cycles(self) -> float:
        """An estimate of the tiles, the packing and the epilogue, to choose among plans."""
        tiling, (rows, columns, length) = (
            self.tiling,
            (hint(x.size) for x in (self.row, self.column, self.contraction)),
        )
        offsets = [store.offset for store in self.kernel.stores]
        total = length * (tiling.cycles(rows) + rows * hint(tiling.columns.count) * self.packer.left_cycles())
        total += length * columns * hint(self.row_blocks) * self.packer.right_cycles()
        total += rows * columns * packing.copy_cycles(offsets, self.parts[self.column][-1], tiling.lanes)
        return hint(self.batch.size) * total

    def as_stage(self) -> Stage:
        work = index.extent((self.batch, self.row, self.column, self.contraction)) // self.tiling.lanes
        private = self.sums, self.packer.panels, self.packer.strip
        return Stage(math.prod(self.task_grid), work, self._write, private=private)

    def _write(self, code: Builder, pointer: Pointers, task: Value) -> None:
        tiling, packer = self.tiling, self.packer
        part, matrix, row_block, column_block = delinearize(code, task, self.task_grid)
        scope = Scope(code).bind(self.batch, matrix)
        columns = tiling.columns.enter(scope, column_block)
        block_rows = Span.clipped(row_block * tiling.block_rows, tiling.block_rows, self.row.size)
        numbers = Span(*[((part + n) * tiling.contraction.count).trunc_div(self.split_k) for n in (0, 1)])
        if self.upper:
            block_rows = Span(block_rows.start, block_rows.stop.minimum(columns.merged.stop))
        if not known_at_most(self.split_k, 1):
            (result,) = self.kernel.results
            own = packer.offset(
                code, pointer(result), (part, index.extent((self.batch, self.row, self.column)))
            )
            pointer = redirected(pointer, result, own)
        with (
            code.when(block_rows.start < block_rows.stop) if self.upper else contextlib.nullcontext(),
            _loop(scope, numbers, 1, once=tiling.contraction.count == 1) as (block, number),
        ):
            contraction = tiling.contraction.enter(block, number)
            right = packer.right(block, pointer, contraction, columns)
            is_later, is_last = number != numbers.start, number + 1 == numbers.stop
            with self._strips(block, pointer, block_rows, contraction) as (inner, row, in_group):
                rows = Span.clipped(row, tiling.tile_rows, self.row.size)
                # The last strip moves up to stay inside the matrix, and computes some rows a second time.
                top = row.minimum(self.row.size - tiling.tile_rows)
                top = top.maximum(0) if packer.may_lack_rows else top
                left, sums = packer.left(inner, pointer, top, in_group, contraction), pointer(self.sums)
                if self.accumulates:
                    sums = packer.offset(code, sums, (row - block_rows.start, self.pitch))
                strip = _Strip(inner, top, left, contraction.merged.length())
                for column, width in self._tiles(code, columns, row):
                    prefetch = functools.partial(self._prefetch, strip, pointer, columns.merged, column)
                    panel = right._replace(address=packer.offset(code, right.address, (column, right.stride)))
                    tile = code.address(sums, column, self.dtype)
                    totals = self._multiply(strip, panel, width, prefetch)
                    self._save(code, totals, tile, is_later)
                with code.when(is_last):
                    origin = packer.offset(code, sums, (top, -self.pitch))
                    self._epilogue(inner, pointer, origin, rows, columns)

    @contextlib.contextmanager
    def _strips(
        self, scope: Scope, pointer: Pointers, rows: Span, contraction: BlockBounds
    ) -> Iterator[tuple[Scope, Value, Value]]:
        """A loop over strips, which gives each one's first row, and that row's place in its packed group."""
        tile_rows, size = self.tiling.tile_rows, self.packer.group_rows
        with _loop(scope, rows, size, once=not size) as (group, first):
            if size:
                rows = Span.clipped(first, size, rows.stop)
                self.packer.group(group, pointer, rows, contraction)
            with _loop(group, rows, tile_rows, once=tile_rows == self.row.size) as (strip, row):
                yield strip, row, row - first

    def _tiles(self, code: Builder, columns: BlockBounds, row: Value) -> Iterator[tuple[Value, int]]:
        """The first column and the width of a strip's whole tiles, and then perhaps of a narrower one."""
        tiling, width, count = self.tiling, self.tiling.tile_columns, columns.merged.length()
        tail = max(size % width for size in tiling.columns.sizes[-2:])
        tail = 0 if is_dynamic(tiling.columns.split.size) else tail
        tail = tail if tiling.in_place else index.round_up(tail, tiling.lanes) % width
        whole = count - count.trunc_rem(width) if tail else count
        if tiling.columns.size >= width or not tail:
            skipped = (row - columns.merged.start).maximum(0).trunc_div(width) * width if self.upper else 0
            with code.loop(skipped, whole, width) as column:
                yield column, width
        if tail:
            with code.when(whole != count):
                yield whole, tail

    def _multiply(
        self, strip: _Strip, right: OperandBlock, width: int, prefetch: Callable[[Value], None]
    ) -> dict[tuple[int, int], Cell]:
        """The micro-kernel: a tile's sums, as a vector at each (row, column)."""
        code, left, dtype, lanes = strip.scope.code, strip.left, self.dtype, self.tiling.lanes
        rows, starts = range(self.tiling.tile_rows), range(0, width, lanes)
        totals = {(row, n): Cell(code, code.constant(0, dtype, lanes)) for row in rows for n in starts}
        lines: Sequence[Any] = rows
        if self.packer.may_lack_rows:  # the last row stands in for those that a small matrix lacks
            lines = [code.constant(minimum(self.row.size - 1, row)) for row in rows]
        with self._contraction_loop(code, strip.length, prefetch) as k:
            factors = self.packer.offset(code, right.address, (k, right.contraction_stride))
            vectors = [
                code.load(code.address(factors, n, dtype), dtype, min(lanes, width - n)) for n in starts
            ]
            if self.tiling.streams_right:
                later = code.address(factors, self.tiling.contraction.size * right.contraction_stride, dtype)
                for shift in range(0, width * dtype.itemsize, CACHE_LINE):
                    code.prefetch(code.address(later, shift))
            vectors = [widened(x, lanes) for x in vectors]
            factors = self.packer.offset(code, left.address, (k, left.contraction_stride))
            for row, line in zip(rows, lines):
                factor = splat(code.load(code.address(factors, line * left.stride, dtype), dtype), lanes)
                for n, vector in zip(starts, vectors):
                    totals[row, n].set(self.multiply_add(factor, vector, totals[row, n].get()))
        return totals

    def _save(self, code: Builder, totals: dict[tuple[int, int], Cell], sums: str, adds: Value) -> None:
        """Store a tile, after adding what earlier blocks of the contraction left there if `adds` holds."""
        places = {x: code.address(sums, row * self.pitch + n, self.dtype) for (row, n), x in totals.items()}
        if self.accumulates:
            with code.when(adds):
                for cell, place in places.items():
                    cell.set(cell.get() + code.load(place, self.dtype, cell.width))
        for cell, place in places.items():
            code.store(cell.get(), place)

    @contextlib.contextmanager
    def _contraction_loop(
        self, code: Builder, length: Value, prefetch: Callable[[Value], None]
    ) -> Iterator[Value]:
        """With prefetches it runs in pieces, one after each row's, since all at once would stall it."""
        if not self._streams and not self.packer.left_streams:
            with code.loop(0, length) as k:
                yield k
            return
        piece = math.ceil(self.tiling.contraction.size / self.tiling.tile_rows)
        with code.loop(0, self.tiling.tile_rows) as row:
            prefetch(row)
            with code.loop(*Span.clipped(row * piece, piece, length)) as k:
                yield k

    @functools.cached_property
    def _streams(self) -> list[tuple[Buffer, Expr]]:
        """What the epilogue reads and writes that is too large to be in the cache."""
        nodes = walk([store.value for store in self.stores])
        reads = [(x.buffer, x.args[0]) for x in nodes if isinstance(x, Load) and x.buffer is not self.sums]
        return [
            (buffer, offset)
            for buffer, offset in reads + [(store.buffer, store.offset) for store in self.stores]
            if offset.axes - {self.batch} == {self.row, self.column}
            and index.stride_along(offset, self.column, self.tiling.lanes) == 1
            and packing.is_uncached(buffer, self.target)
            and not self.accumulates
        ]

    def _prefetch(self, strip: _Strip, pointer: Pointers, columns: Span, column: Value, row: Value) -> None:
        """Prefetch one row of what this tile's epilogue will touch, and part of one of a later strip."""
        code, left, tiling, itemsize = strip.scope.code, strip.left, self.tiling, self.dtype.itemsize
        inner = (
            strip.scope.isolated().bind(self.row, strip.top + row).bind(self.column, columns.start + column)
        )
        writer, width = ExpressionWriter(pointer), tiling.tile_columns
        runs = [(writer.element(inner, x, at), width * x.dtype.itemsize) for x, at in self._streams]
        if self.packer.left_streams:  # each tile of the strip takes a share of the row
            tiles = math.ceil(tiling.columns.size / width)
            lines = math.ceil(tiling.contraction.size * itemsize / CACHE_LINE / tiles)
            share = CACHE_LINE * min(lines, _PREFETCHED_LINES)
            ahead = max(tiling.tile_rows, _AHEAD_BYTES // (hint(left.stride) * itemsize))
            start = self.packer.offset(code, left.address, (row + ahead, left.stride))
            runs.append((code.address(start, column.trunc_div(width) * share), share))
        for start, nbytes in runs:
            for shift in range(0, nbytes, CACHE_LINE):
                code.prefetch(code.address(start, shift))

    def _epilogue(self, scope: Scope, pointer: Pointers, sums: str, rows: Span, columns: BlockBounds) -> None:
        """Vectors run along the merged column axis, or along its parts if that saves a gather."""
        lanes, blocking = self.tiling.lanes, self.tiling.columns
        offsets = [store.offset for store in self.stores] + loaded_offsets(*(x.value for x in self.stores))
        widths = [
            n
            for n in (2 * lanes, lanes)
            if blocking.is_aligned(n) and needs_no_gather(offsets, self.column, n)
        ]
        start = (columns.merged.start, -1) if widths else (columns.split.start, -blocking.stride)
        pointer = redirected(pointer, self.sums, self.packer.offset(scope.code, sums, start))
        writer = LoopWriter(pointer, self.target, self.kernel.has_reduction)
        if widths:
            nest = Nest((self.row, self.column), self.column, widths[0])
            writer.stores(scope.isolated(), nest, self.stores, {self.row: rows, self.column: columns.merged})
        else:
            stores = self._stores(blocking.position, self.batch, self.row)
            write_block(writer, scope, stores, {self.row: rows}, [(blocking, columns)], lanes)


@contextlib.contextmanager
def _loop(scope: Scope, span: Span, step: int, once: bool) -> Iterator[tuple[Scope, Value]]:
    """A loop, or just its body if it is known to run `once`."""
    with contextlib.nullcontext(span.start) if once else scope.code.loop(*span, step) as counter:
        yield scope if once else scope.nested(), counter
