"""Matrix multiplications whose results stay in a block's registers, so that attention can chain them.

A block *owns* 64 rows of one operand, and streams the rows of the *other* past them. The threads of one *row
group* share some of the own rows. Without tensor cores, a group is 16 threads and 4 rows, and operands pass
through shared memory in slabs, laid out as in global memory, so no size is too large.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, BLOCK, WARP, GpuBuilder
from tracejit.gpu_nvptx.codegen.expressions import GpuExpressions
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import TRUE, Expr, apply, convert
from tracejit.kernels.ir.index import LoopAxis
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Buffer
from tracejit.kernels.math import OPERATIONS
from tracejit.lower_mlir.builder import INT32, Cell, Value, padded
from tracejit.lower_mlir.builder.vectors import extract, reduce_lanes, shuffle, splat
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.trace.sizes import ceil_div

GROUP_THREADS, _GROUP_ROWS = 16, 4
OWN_ROWS = _GROUP_ROWS * BLOCK // GROUP_THREADS
_TILE_ROW_BYTES, _SLAB_ROW_BYTES = 256, 128
"""A tile of scores, and two slabs, have `OWN_ROWS` rows of these lengths. Together they fit shared memory."""
_TILE_BYTES = OWN_ROWS * (_TILE_ROW_BYTES + ACCESS_BYTES)
_SLABS_BYTES = 2 * OWN_ROWS * (_SLAB_ROW_BYTES + ACCESS_BYTES)


def below(x: Expr, limit: int) -> Expr:
    """x < limit, written so that positions which differ by constants share a register."""
    shift = index.terms_of(x)[1]
    return index.shift(x, -shift) < limit - shift


class MatrixBatch(NamedTuple):
    """Row-major matrices, in a buffer or all of one constant."""

    source: Buffer | Expr
    rows: int
    columns: int

    def offset(self, matrix: Expr, row: Expr, column: Expr) -> Expr:
        return index.affine([(matrix, self.rows * self.columns), (row, self.columns), (column, 1)])

    def holds(self, row: Expr, column: Expr) -> Expr:
        return below(row, self.rows) & below(column, self.columns)


class TileDots(Protocol):
    """The dot products of a block's own rows with a tile of other rows."""

    def start(self, first: Expr) -> None:
        """Begin to fetch the other rows from `first` on. Work before `finish` hides the wait."""

    def finish(self) -> list[list[Expr]]: ...


class TileSums(Protocol):
    """For each own row, a running sum of weighted other rows, in one part of their columns."""

    def start(self, first: Expr) -> None: ...

    def add(self, weights: Sequence[Sequence[Expr]]) -> None: ...

    def scale(self, operator: Callable[[Value, Value], Value], factors: Sequence[Expr]) -> None:
        """Multiply or divide each row by its factor."""

    def store(self, buffer: Buffer, rows: int, top: Expr) -> None: ...


class ThreadBlock(abc.ABC):
    """Writes a block's code. Arithmetic is built as kernel IR, which folds bounds and expands `exp`."""

    threads: int
    group_threads: int
    member: Expr
    """This thread's place in its row group."""
    other_rows: int
    """Of a tile."""
    rows: list[Expr]
    columns: list[Expr]
    """With `rows`, this thread's places in a tile."""
    flags: str
    """Shared memory with a word for each warp, which is free between tiles."""

    def __init__(self, code: GpuBuilder, dtype: np.dtype, counts: Sequence[int]) -> None:
        """`dtype` is that of the arithmetic. Operands and results may be narrower."""
        self.code, self.dtype = code, dtype
        self.thread = index.loop_axis("thread", self.threads)
        block = index.loop_axis("block", math.prod(counts))
        self.scope = Scope(code).bind(self.thread, code.thread_id()).bind(block, code.block_id())
        self.matrix, *self.coordinates = index.unflatten(block, counts)
        self._expressions, self._names = GpuExpressions(code.pointer), itertools.count()

    @abc.abstractmethod
    def row_dots(self, own: MatrixBatch, top: Expr, other: MatrixBatch) -> TileDots:
        """For the own rows from `top` on."""

    @abc.abstractmethod
    def weighted_sum(self, other: MatrixBatch, part: Expr, parts: int, any_scale: bool = False) -> TileSums:
        """Unless the weights have `any_scale`, the largest in a row is about 1."""

    def tiles(self, rows: int) -> contextlib.AbstractContextManager[Expr]:
        """A loop over the tiles of so many other rows."""
        return self.loop(ceil_div(rows, self.other_rows))

    @abc.abstractmethod
    def enter_tile(self, number: Expr) -> None:
        """Called by all threads, in each tile that is not skipped."""

    def exp(self, x: Expr) -> Expr:
        return apply(OPERATIONS["exp"], x)

    def reciprocal(self, x: Expr) -> Expr:
        return 1 / x

    def combine(self, how: Op, x: Value, y: Value) -> Value:
        return self.code.combine(how, x, y)

    def value(self, x: Expr) -> Value:
        return self._expressions.value(self.scope, x)

    def as_expr(self, x: Value) -> Expr:
        """A scalar as a leaf. It is bound as an axis is, so that none of its uses is hoisted above it."""
        leaf = LoopAxis.intern(ops.AXIS, x.dtype, (), (f"given{next(self._names)}", 0))
        self.scope.bind(leaf, x)
        return leaf

    def cell(self, initial: float = 0, width: int = 0) -> Cell:
        return Cell(self.code, self.code.constant(initial, self.dtype, width))

    def read(self, cell: Cell) -> Expr:
        return self.as_expr(cell.get())

    def address(self, pointer: str, offset: Expr, shift: int = 0) -> str:
        return self._expressions.address(self.scope, pointer, self.dtype, offset, shift)

    @contextlib.contextmanager
    def _nested(self) -> Iterator[Scope]:
        outer, self.scope = self.scope, self.scope.nested()
        yield self.scope
        self.scope = outer

    @contextlib.contextmanager
    def strided_loop(self, start: Value | int, stop: Value | int, step: int, size: int) -> Iterator[Expr]:
        """Over some of the positions below `size`."""
        axis = index.loop_axis(f"step{next(self._names)}", size)
        with self.code.loop(start, stop, step) as position, self._nested() as scope:
            scope.bind(axis, position)
            yield axis

    def loop(self, count: int) -> contextlib.AbstractContextManager[Expr]:
        return self.strided_loop(0, self.code.constant(count), 1, count)

    @contextlib.contextmanager
    def when(self, condition: Expr, *axes: Expr) -> Iterator[None]:
        """What depends on `axes` is computed inside the branch. All else is hoisted out of it."""
        positions = list(map(self.value, axes))
        branch = contextlib.nullcontext() if condition is TRUE else self.code.when(self.value(condition))
        with branch, self._nested() as scope:
            scope.bind_all(zip(axes, positions))
            yield

    def reduce_group(self, how: Op, terms: Sequence[Expr]) -> Expr:
        """The terms of all threads in a row group, combined."""
        total, *others = map(self.value, terms)
        for other in others:
            total = self.combine(how, total, other)
        for level in reversed(range(self.group_threads.bit_length() - 1)):
            total = self.combine(how, total, self.code.shuffle_xor(total, 1 << level))
        return self.as_expr(total)

    def any_thread(self, condition: Expr) -> Expr:
        """Whether a condition holds in any thread of the block."""
        code, warps = self.code, self.threads // WARP
        warp, lane = index.unflatten(self.thread, (warps, WARP))
        found = code.reduce_threads(ops.OR, code.cast(self.value(condition), INT32), WARP)
        with self.when(lane < 1):
            code.store(found, code.address(self.flags, self.value(warp), INT32))
        code.barrier()
        found = reduce_lanes(ops.OR, code.load(self.flags, INT32, warps, alignment=ACCESS_BYTES))
        code.barrier()
        return self.as_expr(found != 0)

    def element(self, matrices: MatrixBatch, row: Expr, column: Expr, width: int) -> tuple[str, int]:
        """The address and the alignment of a vector in this block's matrix, in global memory."""
        assert isinstance(matrices.source, Buffer)
        pointer, dtype = self.code.pointer(matrices.source), matrices.source.dtype
        alignment = math.gcd(self.code.alignments[pointer], width * dtype.itemsize)
        offset = matrices.offset(self.matrix, row, column)
        return self._expressions.address(self.scope, pointer, dtype, offset), alignment

    def fetch(self, matrices: MatrixBatch, row: Expr, column: Expr, width: int) -> Value:
        """That vector, in the dtype of the arithmetic."""
        if not isinstance(matrices.source, Buffer):
            return splat(self.value(convert(matrices.source, self.dtype)), width)
        address, alignment = self.element(matrices, row, column, width)
        values = self.code.load(address, matrices.source.dtype, width, alignment=alignment)
        return self.code.convert_float(values, self.dtype)


class FmaBlock(ThreadBlock):
    threads, group_threads = BLOCK, GROUP_THREADS

    def __init__(self, code: GpuBuilder, dtype: np.dtype, counts: Sequence[int]) -> None:
        super().__init__(code, dtype, counts)
        self.per_access, self.other_rows = ACCESS_BYTES // dtype.itemsize, _TILE_ROW_BYTES // dtype.itemsize
        group, self.member = index.unflatten(self.thread, (BLOCK // GROUP_THREADS, GROUP_THREADS))
        self.rows = [index.shift(group, n, _GROUP_ROWS) for n in range(_GROUP_ROWS)]
        self.columns = [index.shift(self.member, n) for n in range(0, self.other_rows, GROUP_THREADS)]
        self.flags = self.slabs = code.shared(_SLABS_BYTES + _TILE_BYTES)
        self.tile = code.address(self.slabs, _SLABS_BYTES)

    def row_dots(self, own: MatrixBatch, top: Expr, other: MatrixBatch) -> TileDots:
        return _RowDots(self, own, top, other)

    def weighted_sum(self, other: MatrixBatch, part: Expr, parts: int, any_scale: bool = False) -> TileSums:
        return _WeightedSum(self, other, part, parts)

    def enter_tile(self, number: Expr) -> None:
        """Each multiplication fetches its own slabs."""

    def load_shared(self, pointer: str, offset: Expr, shift: int, width: int) -> Value:
        address = self.address(pointer, offset, shift)
        return self.code.load(address, self.dtype, width, alignment=width * self.dtype.itemsize)


class _Slab:
    """A window of a matrix on its way to shared memory. Past the matrix's edges it holds zeros."""

    def __init__(
        self, block: FmaBlock, matrices: MatrixBatch, shared: str, rows: int, columns: int, pitch: int
    ) -> None:
        self.block, self.matrices, self.shared, self.pitch = block, matrices, shared, pitch
        self.rows, self.columns, self.width = rows, columns, math.gcd(matrices.columns, block.per_access)
        vectors = columns // self.width
        # A power of two of threads to a row, so that a thread's pieces lie at constant offsets.
        threads = min(padded(vectors), BLOCK)
        down, first = index.unflatten(block.thread, (BLOCK // threads, threads))
        self.pieces = [
            (index.shift(down, n), index.shift(first, m * self.width, self.width), block.cell(0, self.width))
            for n, m in itertools.product(range(0, rows, BLOCK // threads), range(0, vectors, threads))
        ]

    def _holds(self, down: Expr, across: Expr) -> Expr:
        return below(down, self.rows) & below(across, self.columns)

    def fetch(self, top: Expr, left: Expr) -> None:
        """From global memory into registers."""
        block, code = self.block, self.block.code
        for down, across, cell in self.pieces:
            row, column = index.affine([(top, 1), (down, 1)]), index.affine([(left, 1), (across, 1)])
            cell.set(code.constant(0, block.dtype, self.width))
            with block.when(self._holds(down, across) & self.matrices.holds(row, column)):
                cell.set(block.fetch(self.matrices, row, column, self.width))

    def share(self) -> None:
        """From registers into shared memory."""
        block = self.block
        for down, across, cell in self.pieces:
            with block.when(self._holds(down, across)):
                address = block.address(self.shared, index.affine([(down, self.pitch), (across, 1)]))
                block.code.store(cell.get(), address, alignment=self.width * block.dtype.itemsize)


class _Pipelined(abc.ABC):
    """A multiplication in `count` rounds. Each one's slabs are fetched while those before are multiplied."""

    block: FmaBlock
    slabs: list[_Slab]
    count: int
    sums: list[list[Cell]]

    @abc.abstractmethod
    def _fetch(self, number: Expr) -> None: ...

    @abc.abstractmethod
    def _multiply(self, number: Expr, sums: list[list[Value]]) -> None:
        """Add one round to `sums`, in place."""

    def start(self, first: Expr) -> None:
        self.first = first
        self._fetch(index.ZERO)

    def _run(self) -> None:
        block = self.block
        with block.loop(self.count) as number:
            for slab in self.slabs:
                slab.share()
            block.code.barrier()
            if self.count > 1:
                with block.when(number < self.count - 1, number):
                    self._fetch(index.shift(number, 1))
            self._multiply(number, sums := [[cell.get() for cell in cells] for cells in self.sums])
            for cell, total in zip(itertools.chain(*self.sums), itertools.chain(*sums)):
                cell.set(total)
            block.code.barrier()


class _RowDots(_Pipelined):
    """A tile of the dot products of own rows, from `top` on, with other rows."""

    def __init__(self, block: FmaBlock, own: MatrixBatch, top: Expr, other: MatrixBatch) -> None:
        self.block, self.top = block, top
        self.count = math.ceil(own.columns * block.dtype.itemsize / _SLAB_ROW_BYTES)
        self.length = index.round_up(math.ceil(own.columns / self.count), block.per_access)
        # An odd number of accesses to a row, so that neighbours use other banks.
        pitch, second = self.length | block.per_access, _SLABS_BYTES // 2
        self.slabs = [
            _Slab(block, x, block.code.address(block.slabs, offset), rows, self.length, pitch)
            for x, offset, rows in ((own, 0, OWN_ROWS), (other, second, block.other_rows))
        ]

    def _fetch(self, number: Expr) -> None:
        for slab, top in zip(self.slabs, (self.top, self.first)):
            slab.fetch(top, index.shift(number, 0, self.length))

    def _multiply(self, number: Expr, sums: list[list[Value]]) -> None:
        block, width = self.block, self.block.per_access
        for k in range(0, self.length, width):
            own, other = (
                [block.load_shared(slab.shared, index.shift(n, 0, slab.pitch), k, width) for n in places]
                for slab, places in zip(self.slabs, (block.rows, block.columns))
            )
            for lane in range(width):
                factors = [extract(y, lane) for y in other]
                for row, x in zip(sums, [extract(x, lane) for x in own]):
                    row[:] = map(x.multiply_add, factors, row)

    def finish(self) -> list[list[Expr]]:
        block = self.block
        self.sums = [[block.cell() for _ in block.columns] for _ in block.rows]
        self._run()
        return [list(map(block.read, cells)) for cells in self.sums]


class _WeightedSum(_Pipelined):
    """For each own row, a running sum of weighted other rows: number `part` of `parts` ranges of columns."""

    def __init__(self, block: FmaBlock, other: MatrixBatch, part: Expr, parts: int) -> None:
        self.block, share = block, math.ceil(other.columns / parts / GROUP_THREADS)
        # A thread's columns come in runs. Wide runs take fewer loads, and narrow ones leave less padding.
        self.width = min((block.per_access, 2, 1), key=lambda width: math.ceil(share / width) * (width + 1))
        columns = GROUP_THREADS * index.round_up(share, self.width)
        self.left, self.runs = index.shift(part, 0, columns), range(0, columns, GROUP_THREADS * self.width)
        fitting = min(_SLABS_BYTES // (columns * block.dtype.itemsize), block.other_rows // 2)
        self.length = 1 << (fitting.bit_length() - 1)
        self.count = block.other_rows // self.length
        self.slabs = [_Slab(block, other, block.slabs, self.length, columns, columns)]
        self.sums = [[block.cell(0, self.width) for _ in self.runs] for _ in block.rows]

    def _fetch(self, number: Expr) -> None:
        self.slabs[0].fetch(index.affine([(self.first, 1), (number, self.length)]), self.left)

    def _in_tile(self, row: Expr, column: Expr) -> Expr:
        return index.affine([(row, self.block.other_rows + self.block.per_access), (column, 1)])

    def _multiply(self, number: Expr, sums: list[list[Value]]) -> None:
        block, (slab,), width = self.block, self.slabs, self.block.per_access
        first, column = index.shift(number, 0, self.length), index.shift(block.member, 0, self.width)
        for k in range(0, self.length, width):
            weights = [block.load_shared(block.tile, self._in_tile(n, first), k, width) for n in block.rows]
            for lane in range(width):
                start = (k + lane) * slab.pitch
                runs = [block.load_shared(slab.shared, column, start + n, self.width) for n in self.runs]
                for row, x in zip(sums, [shuffle(x, [lane] * self.width) for x in weights]):
                    row[:] = map(x.multiply_add, runs, row)

    def add(self, weights: Sequence[Sequence[Expr]]) -> None:
        block = self.block
        for row, own in zip(block.rows, weights):
            for column, weight in zip(block.columns, own):
                block.code.store(block.value(weight), block.address(block.tile, self._in_tile(row, column)))
        self._run()

    def scale(self, operator: Callable[[Value, Value], Value], factors: Sequence[Expr]) -> None:
        for cells, factor in zip(self.sums, factors):
            for cell in cells:
                cell.set(operator(cell.get(), splat(self.block.value(factor), self.width)))

    def store(self, buffer: Buffer, rows: int, top: Expr) -> None:
        block, result = self.block, MatrixBatch(buffer, rows, self.slabs[0].matrices.columns)
        width = math.gcd(result.columns, self.width)
        for down, cells in zip(block.rows, self.sums):
            row = index.affine([(top, 1), (down, 1)])
            for (run, cell), lane in itertools.product(zip(self.runs, cells), range(0, self.width, width)):
                column = index.affine([(self.left, 1), (block.member, self.width)], run + lane)
                with block.when(result.holds(row, column)):
                    sums = shuffle(cell.get(), range(lane, lane + width))
                    address, alignment = block.element(result, row, column, width)
                    block.code.store(
                        block.code.convert_float(sums, buffer.dtype), address, alignment=alignment
                    )
