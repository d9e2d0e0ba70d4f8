"""The matrix product: packed blocks, a register tile, and the kernel's stores as its epilogue.

A task owns a block of the result. It packs a block of the right operand, which stays in the L2 cache,
and sweeps strips of rows across it. Each finished strip is still in the L1 cache when the epilogue reads it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr, walk
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Reduce, Store
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.kernels.loops.nests import Nest
from tracejit.lower_mlir.builder import FLOATS, Cell, Code, Value
from tracejit.lower_mlir.cpu.matmul.packing import Packer, Placed, run_cycles, write_box
from tracejit.lower_mlir.cpu.matmul.tiling import (
    Block,
    choose_tiling,
    depth_parts,
    has_runs,
    loaded_offsets,
    round_up,
    shared_out,
)
from tracejit.lower_mlir.cpu.scheduling.stage import Pass, Pointers
from tracejit.lower_mlir.emitters.expressions import Evaluator, Scope, digits
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter, Span
from tracejit.runtime.native.target import Target

_LINES = 8
"""How many lines of the cache are asked for at once, of one row."""
_AHEAD_BYTES = 4096


class Product(MatmulView):
    """With several `parts`, each sums some of the depth into its own copy of the kernel's one buffer."""

    def __init__(self, kernel: Kernel, target: Target, threads: int = 1) -> None:
        super().__init__(kernel)
        self.target, self.tiling = target, shared_out(self, choose_tiling(self, target), threads)
        tiling = self.tiling
        self.packer, self.depth_parts = Packer(self, tiling, target), depth_parts(self, tiling)
        self.row_blocks = math.ceil(self.row.size / tiling.block_rows)
        self.adds_up = tiling.depths.count > self.depth_parts
        self.pitch = round_up(tiling.columns.size, tiling.wide)
        self.sums = Buffer(
            (tiling.block_rows + tiling.tall if self.adds_up else tiling.tall) * self.pitch, self.dtype
        )

    def _stores(self, column: Expr, *axes: Expr) -> list[Store]:
        place = index.affine([(self.row, self.pitch), (column, 1)])
        return self.epilogue(steps.load(self.sums, place, TRUE), *axes)

    @functools.cached_property
    def stores(self) -> list[Store]:
        return self._stores(self.column)

    def cycles(self) -> float:
        """An estimate, to choose among ways of computing one product."""
        tiling, rows, columns, depth = self.tiling, self.row.size, self.column.size, self.contraction.size
        offsets = [store.offset for store in self.kernel.stores]
        total = depth * tiling.cycles(rows) + depth * rows * tiling.columns.count * self.packer.left_cycles()
        total += depth * columns * self.row_blocks * self.packer.right_cycles()
        total += rows * columns * run_cycles(offsets, self.parts[self.column][-1], tiling.lanes)
        return self.batch.size * total

    def as_pass(self) -> Pass:
        work = index.extent((self.batch, self.row, self.column, self.contraction)) / self.tiling.lanes
        private = self.sums, self.packer.panels, self.packer.strip
        return Pass(math.prod(self._counts), work, self._write, 1000, private=private)

    @property
    def _counts(self) -> tuple[int, ...]:
        return self.depth_parts, self.batch.size, self.row_blocks, self.tiling.columns.count

    def _write(self, code: Code, pointer: Pointers, task: Value) -> None:
        tiling, (part, matrix, row_block, column_block) = self.tiling, digits(code, task, self._counts)
        scope = Scope(code).bind(self.batch, matrix)
        columns = tiling.columns.enter(scope, column_block)
        first_row = code.apply("mul", row_block, tiling.block_rows)
        last_row = code.apply("min", code.apply("add", first_row, tiling.block_rows), self.row.size)
        first, stop = (
            code.apply(
                "raw_div",
                code.apply("mul", code.apply("add", part, n), tiling.depths.count),
                self.depth_parts,
            )
            for n in (0, 1)
        )
        if self.depth_parts > 1:
            (result,) = self.kernel.results
            own = self.packer.moved(code, pointer(result), (part, result.size // self.depth_parts))
            pointer = functools.partial(_except, pointer, result, own)
        for block, number in _steps(scope, (first, stop), 1, tiling.depths.count == 1):
            depths = tiling.depths.enter(block, number)
            right = self.packer.right(block, pointer, depths, columns)
            is_later = block.code.apply("ne", number, first)
            is_last = block.code.apply("eq", block.code.apply("add", number, 1), stop)
            for strip, row, in_group in self._strips(block, pointer, (first_row, last_row), depths):
                inner = strip.code
                rows = row, inner.apply("min", inner.apply("add", row, tiling.tall), self.row.size)
                # The last strip moves up to stay inside the matrix, and computes some rows a second time.
                top = inner.apply("min", row, self.row.size - tiling.tall)
                left, sums = self.packer.left(strip, pointer, top, in_group, depths), pointer(self.sums)
                if self.adds_up:
                    sums = self.packer.moved(inner, sums, (inner.apply("sub", row, first_row), self.pitch))
                depth = inner.apply("sub", *depths.span[::-1])
                ahead = functools.partial(self._prefetch, strip, pointer, left, top, columns)
                self._sweep(
                    inner, functools.partial(self._tile, left, right, sums, depth, is_later, ahead), columns
                )
                with inner.when(is_last) as body:
                    origin = self.packer.moved(body, sums, (top, -self.pitch))
                    self._epilogue(Scope(body, strip), pointer, origin, rows, columns)

    def _strips(
        self, scope: Scope, pointer: Pointers, rows: Span, depths: Block
    ) -> Iterator[tuple[Scope, Value, Value]]:
        tall, size = self.tiling.tall, self.packer.group_rows
        for group, first in _steps(scope, rows, size, not size):
            span = (
                (first, group.code.apply("min", group.code.apply("add", first, size), rows[1]))
                if size
                else rows
            )
            if size:
                self.packer.group(group, pointer, span, depths)
            for strip, row in _steps(group, span, tall, tall == self.row.size):
                yield strip, row, strip.code.apply("sub", row, first)

    def _sweep(self, code: Code, tile: Callable[[Code, Value, int], None], columns: Block) -> None:
        """One strip of rows across a block: whole tiles, and then perhaps a narrower one."""
        tiling = self.tiling
        count = code.apply("sub", *columns.span[::-1])
        tail = max(size % tiling.wide for size in tiling.columns.sizes[-2:])
        tail = tail if tiling.in_place else round_up(tail, tiling.lanes) % tiling.wide
        whole = code.apply("sub", count, code.apply("raw_rem", count, tiling.wide)) if tail else count
        if tiling.columns.size >= tiling.wide or not tail:
            with code.loop(0, whole, tiling.wide) as (body, column):
                tile(body, column, tiling.wide)
        if tail:
            with code.when(code.apply("ne", whole, count)) as body:
                tile(body, whole, tail)

    def _tile(
        self,
        left: Placed,
        right: Placed,
        sums: str,
        depth: Value,
        adds: Value,
        prefetch: Callable[..., None],
        code: Code,
        column: Value,
        width: int,
    ) -> None:
        dtype, lanes, moved = self.dtype, self.tiling.lanes, self.packer.moved
        rows, starts = range(self.tiling.tall), range(0, width, lanes)
        panel, sums = moved(code, right.address, (column, right.stride)), code.address(sums, column, dtype)
        totals = {(row, n): Cell(code, code.constant(0, dtype, lanes)) for row in rows for n in starts}
        for body, step in self._depth_steps(code, depth, functools.partial(prefetch, column=column)):
            line = moved(body, panel, (step, right.depth_stride))
            vectors = {
                n: body.load(body.address(line, n, dtype), dtype, min(lanes, width - n)) for n in starts
            }
            vectors = {
                n: x if x.width == lanes else body.shuffle(x, x, [min(k, x.width - 1) for k in range(lanes)])
                for n, x in vectors.items()
            }
            factors = moved(body, left.address, (step, left.depth_stride))
            for row in rows:
                factor = body.splat(body.load(body.address(factors, row * left.stride, dtype), dtype), lanes)
                for n, vector in vectors.items():
                    total = totals[row, n].get(body)
                    if dtype in FLOATS:
                        totals[row, n].set(body, body.apply("fma", factor, vector, total))
                    else:
                        totals[row, n].set(body, body.apply("add", body.apply("mul", factor, vector), total))
        places = [code.address(sums, row * self.pitch + n, dtype) for row, n in totals]
        if self.adds_up:
            with code.when(adds) as body:
                for cell, place in zip(totals.values(), places):
                    cell.set(body, body.apply("add", cell.get(body), body.load(place, dtype, lanes)))
        for cell, place in zip(totals.values(), places):
            code.store(cell.get(code), place)

    def _depth_steps(
        self, code: Code, depth: Value, prefetch: Callable[..., None]
    ) -> Iterator[tuple[Code, Value]]:
        """A tile's inner loop. Prefetches go between its pieces, since too many at once would stall it."""
        if not self._streams and not self.packer.left_streams:
            with code.loop(0, depth) as inside:
                yield inside
            return
        length = math.ceil(self.tiling.depths.size / self.tiling.tall)
        with code.loop(0, self.tiling.tall) as (piece, row):
            prefetch(piece, row=row)
            first = piece.apply("mul", row, length)
            with piece.loop(first, piece.apply("min", piece.apply("add", first, length), depth)) as inside:
                yield inside

    @functools.cached_property
    def _streams(self) -> list[tuple[Buffer, Expr]]:
        """What the epilogue reads and writes that is too large to be in the cache."""
        roots = [store.value for store in self.stores]
        reads = [
            (x.buffer, x.args[0]) for x in walk(roots) if isinstance(x, Load) and x.buffer is not self.sums
        ]
        return [
            (buffer, offset)
            for buffer, offset in reads + [(store.buffer, store.offset) for store in self.stores]
            if offset.axes - {self.batch} == {self.row, self.column}
            and index.stride_along(offset, self.column, self.tiling.lanes) == 1
            and buffer.nbytes >= self.target.cache_bytes // 8
            and not self.adds_up
        ]

    def _prefetch(
        self,
        scope: Scope,
        pointer: Pointers,
        left: Placed,
        top: Value,
        columns: Block,
        code: Code,
        row: Value,
        column: Value,
    ) -> None:
        """Ask for one row of what this tile's epilogue will touch, and for part of one of the next strip."""
        inner = Scope(code, scope).isolated().bind(self.row, code.apply("add", top, row))
        inner.bind(self.column, code.apply("add", columns.span[0], column))
        starts = [
            (Evaluator(pointer).address(inner, pointer(x), x.dtype, at), x.dtype) for x, at in self._streams
        ]
        lines = [
            (start, n) for start, dtype in starts for n in range(0, self.tiling.wide * dtype.itemsize, 64)
        ]
        if self.packer.left_streams:
            tiles = math.ceil(self.tiling.columns.size / self.tiling.wide)
            share = min(math.ceil(self.tiling.depths.size * self.dtype.itemsize / 64 / tiles), _LINES)
            ahead = max(self.tiling.tall, _AHEAD_BYTES // (left.stride * self.dtype.itemsize))
            start = self.packer.moved(code, left.address, (code.apply("add", row, ahead), left.stride))
            start = code.address(
                start, code.apply("mul", code.apply("raw_div", column, self.tiling.wide), 64 * share)
            )
            lines += [(start, 64 * n) for n in range(share)]
        for start, offset in lines:
            code.prefetch(code.address(start, offset))

    def _epilogue(self, scope: Scope, pointer: Pointers, origin: str, rows: Span, columns: Block) -> None:
        lanes, blocks = self.tiling.lanes, self.tiling.columns
        offsets = [store.offset for store in self.stores] + loaded_offsets(
            *(store.value for store in self.stores)
        )
        widths = [n for n in (2 * lanes, lanes) if blocks.is_aligned(n) and has_runs(offsets, self.column, n)]
        start = (columns.span[0], -1) if widths else (columns.steps[0], -blocks.grain)
        writer = LoopWriter(
            functools.partial(_except, pointer, self.sums, self.packer.moved(scope.code, origin, start)),
            self.target,
            any(isinstance(x, Reduce) for x in self.kernel.nodes),
        )
        if widths:
            nest = Nest((self.row, self.column), self.column, widths[0])
            writer.stores(scope.isolated(), nest, self.stores, {self.row: rows, self.column: columns.span})
        else:
            stores = self._stores(blocks.position, self.batch, self.row)
            write_box(writer, scope, stores, {self.row: rows}, [(blocks, columns)], lanes)


def _except(pointer: Pointers, special: Buffer, address: str, buffer: Buffer) -> str:
    return address if buffer is special else pointer(buffer)


def _steps(scope: Scope, span: Span, step: int, once: bool) -> Iterator[tuple[Scope, Value]]:
    if once:
        yield scope, span[0]
        return
    with scope.code.loop(*span, step) as (body, counter):
        yield Scope(body, scope), counter
