"""The matrix product: packed panels, a register tile, and the kernel's stores as its epilogue.

A task owns a block of the result. It packs the right operand into panels one tile wide, which
stay in the L2 cache, and sweeps strips of rows across them. Each finished strip is still in the
L1 cache when the epilogue reads it. The left operand is read where it lies, if strides describe it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from tracejit.lower_mlir import index, kernels
from tracejit.lower_mlir.cpu.passes import Pass, Pointers
from tracejit.lower_mlir.cpu.schedule import PARALLEL_WORK
from tracejit.lower_mlir.cpu.transposes import turn
from tracejit.lower_mlir.expression import TRUE, Expr, walk
from tracejit.lower_mlir.instructions import FLOATS, Cell, Code, Value
from tracejit.lower_mlir.kernels import Buffer, Kernel, Store
from tracejit.lower_mlir.loops import LoopWriter, Span, over
from tracejit.lower_mlir.matrices import Matrices
from tracejit.lower_mlir.nests import Nest
from tracejit.lower_mlir.values import Evaluator, Scope
from tracejit.runtime.target import Target

_MAX_DEPTH = 1024
"""The longest run of additions into one accumulator."""


@dataclasses.dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    """With `rows`, the register tile."""
    depth: int
    block_rows: int
    block_columns: int


def _even(size: int, limit: int, unit: int = 1) -> int:
    """The size of equal pieces of at most about `limit` that cover `size`, as a multiple of `unit`."""
    units = math.ceil(size / unit)
    return math.ceil(units / math.ceil(units / max(limit // unit, 1))) * unit


def choose_tiling(batch: int, rows: int, columns: int, depth: int, itemsize: int, target: Target) -> Tiling:
    lanes = target.vector_bytes // itemsize

    def tile(vectors: int) -> tuple[int, int]:
        # Beside the accumulators, a step needs a row of the right operand and one element of the left.
        return _even(rows, min((target.registers - vectors - 1) // vectors, 12)), vectors

    def cycles(shape: tuple[int, int]) -> float:
        tall, wide = shape
        step = max(tall * wide, 1.2 * (tall + wide), 8) + 0.25 * (tall + wide)
        return math.ceil(rows / tall) * math.ceil(columns / (wide * lanes)) * step

    tall, wide = min(map(tile, range(min(target.registers // 5, 4), 0, -1)), key=cycles)
    width = wide * lanes
    # Only the depth of a block affects rounding, so only the others may depend on the number of threads.
    block_depth = _even(depth, min(_MAX_DEPTH, target.cache_bytes // (4 * width * itemsize)), 16)
    block_depth = min(block_depth, depth)
    block_columns = _even(columns, target.cache_bytes // (2 * block_depth * itemsize), width)
    block_rows = _even(rows, 4096 if block_depth == depth else 512, tall)

    def tasks() -> int:
        return batch * math.ceil(rows / block_rows) * math.ceil(columns / block_columns)

    threads = target.threads if batch * rows * columns * depth > lanes * PARALLEL_WORK else 1
    # More blocks of columns cost a second reading of the left operand; of rows, a second packing.
    while threads > 1 and (tasks() < threads or (tasks() % threads and tasks() < 4 * threads)):
        if block_columns > width and block_columns * 4 >= block_rows:
            block_columns = _even(columns, block_columns - width, width)
        elif block_rows > 4 * tall:
            block_rows = _even(rows, block_rows - tall, tall)
        else:
            break
    return Tiling(tall, width, block_depth, block_rows, block_columns)


def _strides(operand: Expr, *axes: Expr) -> list[int] | None:
    """The strides of an operand that can be read in place."""
    if operand.op != "load" or operand.args[1] is not TRUE:
        return None
    strides = [index.stride_along(operand.args[0], axis) for axis in axes]
    return None if None in strides else strides  # type: ignore[return-value]


class _Product(Matrices):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel)
        self.target, dtype = target, self.dtype
        sizes = self.batch.size, self.row.size, self.column.size, self.depth.size
        self.tiling = tiling = choose_tiling(*sizes, dtype.itemsize, target)
        self.blocks = (
            math.ceil(self.row.size / tiling.block_rows),
            math.ceil(self.column.size / tiling.block_columns),
        )

        self.left_strides = _strides(self.left, self.row, self.depth)
        self.right_strides = _strides(self.right, self.depth, self.column)
        # Packing pays when a panel is used by several strips.
        whole_panels = (
            self.column.size % tiling.columns == 0 and self.right_strides and self.right_strides[1] == 1
        )
        if not (whole_panels and self.row.size <= 2 * tiling.rows):
            self.right_strides = None
        self.one_depth_block = tiling.depth == self.depth.size
        held_rows = tiling.rows if self.one_depth_block else tiling.block_rows
        self.sums = Buffer(held_rows * tiling.block_columns, dtype)
        place = index.affine([(self.row, tiling.block_columns), (self.column, 1)])
        self.stores = self.epilogue(kernels.load(self.sums, place, TRUE))
        self.panels = Buffer(0 if self.right_strides else tiling.depth * tiling.block_columns, dtype)
        self.strip = Buffer(0 if self.left_strides else tiling.rows * tiling.depth, dtype)

    def write(self, code: Code, pointer: Pointers, task: Value) -> None:
        tiling, (row_blocks, column_blocks) = self.tiling, self.blocks
        scope = Scope(code).bind(self.batch, code.apply("raw_div", task, row_blocks * column_blocks))
        row_block = code.apply("raw_rem", code.apply("raw_div", task, column_blocks), row_blocks)
        rows = _span(code, code.apply("mul", row_block, tiling.block_rows), tiling.block_rows, self.row)
        first_column = code.apply("mul", code.apply("raw_rem", task, column_blocks), tiling.block_columns)
        columns = _span(code, first_column, tiling.block_columns, self.column)
        for block, depths in _blocks(
            scope, (code.constant(0), code.constant(self.depth.size)), tiling.depth, self.depth
        ):
            if not self.right_strides:
                self._pack_right(block, pointer, depths, columns)
            for strip, strip_rows in _blocks(block, rows, tiling.rows, self.row):
                self._sweep(strip, pointer, rows[0], strip_rows, depths, columns)

    def _origin(self, scope: Scope, base: str, *terms: tuple[Value, int]) -> str:
        """An address such that indexing it by whole-matrix positions lands in a block's scratch."""
        for position, stride in terms:
            base = scope.code.address(base, scope.code.apply("mul", position, -stride), self.dtype)
        return base

    def _copy(
        self, scope: Scope, pointer: Pointers, store: Store, origin: str, nest: Nest, spans: dict[Expr, Span]
    ) -> None:
        writer = LoopWriter(
            lambda buffer: origin if buffer is store.buffer else pointer(buffer), self.target, False
        )
        writer.stores(scope.isolated(), nest, [store], spans)

    def _pack_right(self, scope: Scope, pointer: Pointers, depths: Span, columns: Span) -> None:
        code, tiling, width = scope.code, self.tiling, self.tiling.columns
        origin = self._origin(scope, pointer(self.panels), (columns[0], tiling.depth), (depths[0], width))
        if self.column.size % width:  # the lanes past the edge must not hold subnormals, which are slow
            with (
                code.when(code.apply("eq", columns[1], self.column.size)) as edge,
                edge.loop(*depths) as (body, step),
            ):
                last = code.address(origin, self.column.size // width * width * tiling.depth, self.dtype)
                body.store(
                    body.constant(0, self.dtype, width),
                    body.address(last, body.apply("mul", step, width), self.dtype),
                )
        strides = _strides(self.right, self.depth, self.column)
        if strides and strides[0] == 1 and strides[1] > 4:

            def place(code: Code, column: Value) -> str:
                panel = code.apply("mul", code.apply("raw_div", column, width), tiling.depth * width)
                return code.address(
                    origin, code.apply("add", panel, code.apply("raw_rem", column, width)), self.dtype
                )

            return turn(
                scope,
                pointer,
                self.right,
                {self.column: columns, self.depth: depths},
                place,
                width,
                self.target,
            )
        parts = index.floor_div(self.column, width), self.depth, index.modulo(self.column, width)
        offset = index.affine(zip(parts, (tiling.depth * width, width, 1)))
        nest = Nest((self.depth, self.column), self.column, width)
        store = Store(self.panels, offset, self.right, nest.axes)
        self._copy(scope, pointer, store, origin, nest, {self.depth: depths, self.column: columns})

    def _corner(self, scope: Scope, pointer: Pointers, operand: Expr, *axes: Expr) -> str:
        """The address of an operand's element at which these axes are zero."""
        inner = scope.isolated()
        for axis in axes:
            inner.bind(axis, scope.code.constant(0))
        return Evaluator(pointer).address(inner, pointer(operand.attribute), self.dtype, operand.args[0])

    def _sweep(
        self, scope: Scope, pointer: Pointers, first_row: Value, rows: Span, depths: Span, columns: Span
    ) -> None:
        """One strip of rows, across the block's panels, and then its epilogue."""
        code, tiling, dtype = scope.code, self.tiling, self.dtype
        # The last strip moves up to stay inside the matrix, and computes some rows a second time.
        top = code.apply("min", rows[0], self.row.size - tiling.rows)
        if self.left_strides:
            left_strides, left = (
                self.left_strides,
                self._corner(scope, pointer, self.left, self.row, self.depth),
            )
            left = self._origin(scope, left, (top, -left_strides[0]), (depths[0], -left_strides[1]))
        else:
            left_strides, left = [tiling.depth, 1], pointer(self.strip)
            nest = Nest((self.row, self.depth), self.depth, 16)
            store = Store(self.strip, index.affine(zip(nest.axes, left_strides)), self.left, nest.axes)
            spans = {self.row: (top, code.apply("add", top, tiling.rows)), self.depth: depths}
            self._copy(
                scope,
                pointer,
                store,
                self._origin(scope, left, (top, tiling.depth), (depths[0], 1)),
                nest,
                spans,
            )
        if self.right_strides:
            depth_stride, column_stride = self.right_strides
            right = self._origin(
                scope,
                self._corner(scope, pointer, self.right, self.depth, self.column),
                (depths[0], -depth_stride),
            )
        else:
            depth_stride, column_stride = tiling.columns, tiling.depth
            right = self._origin(scope, pointer(self.panels), (columns[0], column_stride))
        sums = self._origin(scope, pointer(self.sums), (columns[0], 1))
        if not self.one_depth_block:
            sums = self._origin(scope, sums, (code.apply("sub", rows[0], first_row), -tiling.block_columns))
        with code.loop(*columns, tiling.columns) as (body, column):
            self._prefetch(Scope(body, scope), pointer, rows, column)
            panel = body.address(right, body.apply("mul", column, column_stride), dtype)
            self._tile(
                body, left, left_strides, panel, depth_stride, body.address(sums, column, dtype), depths
            )
        with code.when(code.apply("eq", depths[1], self.depth.size)) as body:
            inner = Scope(body, scope)
            self._epilogue(
                inner, pointer, self._origin(inner, sums, (top, tiling.block_columns)), rows, columns
            )

    def _tile(
        self,
        code: Code,
        left: str,
        left_strides: list[int],
        right: str,
        right_stride: int,
        sums: str,
        depths: Span,
    ) -> None:
        dtype, lanes = self.dtype, self.target.vector_bytes // self.dtype.itemsize
        rows, starts = range(self.tiling.rows), range(0, self.tiling.columns, lanes)
        totals = {(row, n): Cell(code, code.constant(0, dtype, lanes)) for row in rows for n in starts}
        with code.loop(0, code.apply("sub", depths[1], depths[0])) as (body, step):
            line = body.address(right, body.apply("mul", step, right_stride), dtype)
            vectors = {n: body.load(body.address(line, n, dtype), dtype, lanes) for n in starts}
            column = body.address(left, body.apply("mul", step, left_strides[1]), dtype)
            for row in rows:
                factor = body.splat(
                    body.load(body.address(column, row * left_strides[0], dtype), dtype), lanes
                )
                for n, vector in vectors.items():
                    total = totals[row, n].get(body)
                    if dtype in FLOATS:
                        totals[row, n].set(body, body.apply("fma", factor, vector, total))
                    else:
                        totals[row, n].set(body, body.apply("add", body.apply("mul", factor, vector), total))
        places = [code.address(sums, row * self.tiling.block_columns + n, dtype) for row, n in totals]
        if not self.one_depth_block:
            with code.when(code.apply("ne", depths[0], 0)) as body:
                for cell, place in zip(totals.values(), places):
                    cell.set(body, body.apply("add", cell.get(body), body.load(place, dtype, lanes)))
        for cell, place in zip(totals.values(), places):
            code.store(cell.get(code), place)

    def _prefetch(self, scope: Scope, pointer: Pointers, rows: Span, column: Value) -> None:
        """Ask for the memory that the epilogue will touch for one tile, so that it arrives meanwhile."""
        roots = [store.value for store in self.stores]
        reads = [
            (x.attribute, x.args[0]) for x in walk(roots) if x.op == "load" and x.attribute is not self.sums
        ]
        accesses = [
            (buffer, offset)
            for buffer, offset in reads + [(store.buffer, store.offset) for store in self.stores]
            if offset.axes - {self.batch} == {self.row, self.column}
            and index.stride_along(offset, self.column) == 1
            and buffer.nbytes > self.target.cache_bytes // 4
        ]
        for inner in over(scope.isolated().bind(self.column, column), self.row, 0, rows) if accesses else ():
            for buffer, offset in accesses:
                start = Evaluator(pointer).address(inner, pointer(buffer), buffer.dtype, offset)
                for line in range(0, self.tiling.columns * buffer.dtype.itemsize, 64):
                    inner.code.prefetch(inner.code.address(start, line))

    def _epilogue(self, scope: Scope, pointer: Pointers, origin: str, rows: Span, columns: Span) -> None:
        lanes = self.target.vector_bytes // self.dtype.itemsize
        nest = Nest(
            (self.row, self.column),
            self.column,
            2 * lanes if self.tiling.columns % (2 * lanes) == 0 else lanes,
        )
        reduces = any(x.op == "reduce" for x in self.kernel.nodes)
        writer = LoopWriter(
            lambda buffer: origin if buffer is self.sums else pointer(buffer), self.target, reduces
        )
        writer.stores(scope.isolated(), nest, self.stores, {self.row: rows, self.column: columns})


def _span(code: Code, start: Value, length: int, axis: Expr) -> Span:
    return start, code.apply("min", code.apply("add", start, length), axis.size)


def _blocks(scope: Scope, span: Span, length: int, axis: Expr) -> Iterator[tuple[Scope, Span]]:
    if length >= axis.size:
        yield scope, (scope.code.constant(0), scope.code.constant(axis.size))
        return
    with scope.code.loop(*span, length) as (body, start):
        yield Scope(body, scope), _span(body, start, length, axis)


def product_pass(kernel: Kernel, target: Target) -> Pass:
    product = _Product(kernel, target)
    volume = index.extent((product.batch, product.row, product.column, product.depth))
    work = volume * product.dtype.itemsize / target.vector_bytes
    tasks = product.batch.size * math.prod(product.blocks)
    return Pass(tasks, work, product.write, 1000, private=(product.sums, product.panels, product.strip))
