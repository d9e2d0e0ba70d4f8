"""Products whose results stay in a block's registers, for kernels that chain several of them.

The block's threads form a 16 x 16 grid, and the 16 of one line share 4 of the block's 64 *own* rows.
Operands pass through shared memory in slabs, laid out as in global memory, so no size is too large.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import BLOCK, WARP, GpuCode, Pointers
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.index import LoopAxis
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Buffer
from tracejit.lower_mlir.builder import INT32, Cell, Code, Value, padded
from tracejit.lower_mlir.emitters.expressions import Evaluator, Scope

LINE, ROWS = 16, 4
OWN = ROWS * BLOCK // LINE
OTHER_BYTES = 256
"""A tile is `OWN` rows of this many bytes."""

_ACCESS, _DEPTH_BYTES = 16, 128
_SLAB_BYTES, _TILE_BYTES = 2 * OWN * (_DEPTH_BYTES + _ACCESS), OWN * (OTHER_BYTES + _ACCESS)


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _below(x: Expr, limit: int) -> Expr:
    """x < limit, written so that positions which differ by constants share a register."""
    shift = index.terms_of(x)[1]
    return index.shift(x, -shift) < limit - shift


class Stack(NamedTuple):
    """Row-major matrices of `length` x `size`, in a buffer or all of one constant."""

    source: Buffer | Expr
    length: int
    size: int

    def offset(self, matrix: Expr, row: Expr, column: Expr) -> Expr:
        return index.affine([(matrix, self.length * self.size), (row, self.size), (column, 1)])

    def holds(self, row: Expr, column: Expr) -> Expr:
        return _below(row, self.length) & _below(column, self.size)


class Team:
    """The threads of a block, and the place in their code that is being written."""

    def __init__(
        self,
        code: GpuCode,
        pointer: Pointers,
        alignments: dict[str, int],
        dtype: np.dtype,
        counts: Sequence[int],
    ) -> None:
        self.pointer, self.alignments, self.dtype = pointer, alignments, dtype
        self.unit, self.other = _ACCESS // dtype.itemsize, OTHER_BYTES // dtype.itemsize
        self.thread, block = index.loop_axis("thread", BLOCK), index.loop_axis("block", math.prod(counts))
        self.scope = Scope(code).bind(self.thread, code.thread()).bind(block, code.block())
        self.matrix, *self.place = index.unflatten(block, counts)
        line, self.across = index.unflatten(self.thread, (BLOCK // LINE, LINE))
        self.rows = [index.shift(line, n, ROWS) for n in range(ROWS)]
        self.columns = [index.shift(self.across, n) for n in range(0, self.other, LINE)]
        """With `rows`, this thread's places in a tile."""
        self.slabs = code.shared(_SLAB_BYTES + _TILE_BYTES)
        self.tile = code.address(self.slabs, _SLAB_BYTES)
        self._evaluator, self._names = Evaluator(pointer), itertools.count()

    @property
    def code(self) -> GpuCode:
        assert isinstance(self.scope.code, GpuCode)
        return self.scope.code

    def value(self, x: Expr) -> Value:
        return self._evaluator.value(self.scope, x)

    def given(self, x: Value) -> Expr:
        """A scalar, for use in expressions."""
        leaf = LoopAxis.intern(ops.AXIS, x.dtype, (), (f"given{next(self._names)}", 0))
        self.scope.bind(leaf, x)
        return leaf

    def read(self, cell: Cell) -> Expr:
        return self.given(cell.get(self.code))

    def address(self, pointer: str, offset: Expr, shift: int = 0) -> str:
        return self._evaluator.address(self.scope, pointer, self.dtype, offset, shift)

    @contextlib.contextmanager
    def _inside(self, code: Code) -> Iterator[Scope]:
        outer, self.scope = self.scope, Scope(code, self.scope)
        yield self.scope
        self.scope = outer

    @contextlib.contextmanager
    def loop(self, count: int) -> Iterator[Expr]:
        axis = index.loop_axis(f"step{next(self._names)}", count)
        with self.code.loop(0, count) as (body, step), self._inside(body) as scope:
            scope.bind(axis, step)
            yield axis

    @contextlib.contextmanager
    def when(self, condition: Expr, *axes: Expr) -> Iterator[None]:
        """What depends on `axes` is computed inside the branch. All else is hoisted out of it."""
        positions = list(map(self.value, axes))
        with (
            contextlib.nullcontext(self.code)
            if condition is TRUE
            else self.code.when(self.value(condition)) as body,
            self._inside(body) as scope,
        ):
            for axis, position in zip(axes, positions):
                scope.bind(axis, position)
            yield

    def _combined(self, how: Op, x: Value, threads: int) -> Value:
        while threads > 1:
            threads //= 2
            x = self.code.combine(how, x, self.code.exchange(x, threads))
        return x

    def across_line(self, how: Op, terms: Sequence[Expr]) -> Expr:
        """The terms of all threads in a line, combined."""
        total, *others = map(self.value, terms)
        for other in others:
            total = self.code.combine(how, total, other)
        return self.given(self._combined(how, total, LINE))

    def anywhere(self, condition: Expr) -> Expr:
        """Whether a condition holds in any thread of the block."""
        code, warps = self.code, BLOCK // WARP
        warp, lane = index.unflatten(self.thread, (warps, WARP))
        found = self._combined(ops.OR, code.cast(self.value(condition), INT32), WARP)
        with self.when(lane < 1):
            self.code.store(found, self.code.address(self.slabs, self.value(warp), INT32))
        code.barrier()
        found = code.across_lanes(ops.OR, code.load(self.slabs, INT32, warps, alignment=_ACCESS), 0)
        code.barrier()
        return self.given(code.apply("ne", found, 0))

    def load_shared(self, pointer: str, offset: Expr, shift: int, width: int) -> Value:
        address = self.address(pointer, offset, shift)
        return self.code.load(address, self.dtype, width, alignment=width * self.dtype.itemsize)

    def alignment(self, buffer: Buffer, width: int) -> int:
        return math.gcd(self.alignments[self.pointer(buffer)], width * self.dtype.itemsize)


class _Slab:
    """A window of a matrix on its way to shared memory. Past the matrix's edges it holds zeros."""

    def __init__(self, team: Team, stack: Stack, home: str, height: int, breadth: int, pitch: int) -> None:
        self.team, self.stack, self.home, self.pitch, self.height = team, stack, home, pitch, height
        self.breadth, self.width = breadth, math.gcd(stack.size, team.unit)
        self.zero, across = team.code.constant(0, team.dtype, self.width), breadth // self.width
        # A power of two of threads to a row, so that a thread's pieces lie constant distances apart.
        threads = min(padded(across), BLOCK)
        down, first = index.unflatten(team.thread, (BLOCK // threads, threads))
        self.pieces = [
            (index.shift(down, n), index.shift(first, m * self.width, self.width), Cell(team.code, self.zero))
            for n, m in itertools.product(range(0, height, BLOCK // threads), range(0, across, threads))
        ]

    def _holds(self, down: Expr, across: Expr) -> Expr:
        return _below(down, self.height) & _below(across, self.breadth)

    def fetch(self, top: Expr, left: Expr) -> None:
        team, source = self.team, self.stack.source
        for down, across, cell in self.pieces:
            row, column = index.affine([(top, 1), (down, 1)]), index.affine([(left, 1), (across, 1)])
            cell.set(team.code, self.zero)
            with team.when(self._holds(down, across) & self.stack.holds(row, column)):
                if isinstance(source, Buffer):
                    address = team.address(team.pointer(source), self.stack.offset(team.matrix, row, column))
                    alignment = team.alignment(source, self.width)
                    cell.set(team.code, team.code.load(address, team.dtype, self.width, alignment=alignment))
                else:
                    cell.set(team.code, team.code.splat(team.value(source), self.width))

    def stash(self) -> None:
        team = self.team
        for down, across, cell in self.pieces:
            with team.when(self._holds(down, across)):
                address = team.address(self.home, index.affine([(down, self.pitch), (across, 1)]))
                team.code.store(cell.get(team.code), address, alignment=self.width * team.dtype.itemsize)


class _Streamed(abc.ABC):
    """A product of `count` slabs. Each is fetched into registers while the one before it is multiplied."""

    team: Team
    slabs: list[_Slab]
    count: int

    @abc.abstractmethod
    def _fetch(self, number: Expr) -> None: ...

    @abc.abstractmethod
    def _multiply(self, number: Expr) -> None: ...

    def start(self, first: Expr) -> None:
        """Begin to fetch the other rows from `first` on. Work between this and the product hides the wait."""
        self.first = first
        self._fetch(index.ZERO)

    def _run(self) -> None:
        team = self.team
        with team.loop(self.count) as number:
            for slab in self.slabs:
                slab.stash()
            team.code.barrier()
            if self.count > 1:
                with team.when(number < self.count - 1, number):
                    self._fetch(index.shift(number, 1))
            self._multiply(number)
            team.code.barrier()


class Dots(_Streamed):
    """A tile of the dot products of own rows, from `top` on, with other rows."""

    def __init__(self, team: Team, own: Stack, top: Expr, other: Stack) -> None:
        self.team, self.top, self.count = team, top, math.ceil(own.size * team.dtype.itemsize / _DEPTH_BYTES)
        self.depth = _rounded_up(math.ceil(own.size / self.count), team.unit)
        pitch = self.depth | team.unit  # an odd number of accesses, so that neighbours use other banks
        self.slabs = [
            _Slab(team, own, team.slabs, OWN, self.depth, pitch),
            _Slab(
                team, other, team.code.address(team.slabs, _SLAB_BYTES // 2), team.other, self.depth, pitch
            ),
        ]

    def _fetch(self, number: Expr) -> None:
        for slab, top in zip(self.slabs, (self.top, self.first)):
            slab.fetch(top, index.shift(number, 0, self.depth))

    def _multiply(self, number: Expr) -> None:
        team, code = self.team, self.team.code
        sums = [[cell.get(code) for cell in cells] for cells in self.sums]
        for step in range(0, self.depth, team.unit):
            own, other = (
                [team.load_shared(slab.home, index.shift(n, 0, slab.pitch), step, team.unit) for n in places]
                for slab, places in zip(self.slabs, (team.rows, team.columns))
            )
            for lane in range(team.unit):
                factors = [code.lane(y, lane) for y in other]
                for row, x in zip(sums, [code.lane(x, lane) for x in own]):
                    row[:] = [code.apply("fma", x, y, total) for y, total in zip(factors, row)]
        for cell, total in zip(itertools.chain(*self.sums), itertools.chain(*sums)):
            cell.set(code, total)

    def finish(self) -> list[list[Expr]]:
        team = self.team
        zero = team.code.constant(0, team.dtype)
        self.sums = [[Cell(team.code, zero) for _ in team.columns] for _ in team.rows]
        self._run()
        return [list(map(team.read, cells)) for cells in self.sums]


class Mixture(_Streamed):
    """For each own row, a running sum of weighted other rows: number `part` of `parts` runs of columns."""

    def __init__(self, team: Team, other: Stack, part: Expr, parts: int) -> None:
        self.team, share = team, math.ceil(other.size / parts / LINE)
        # A thread's columns come in runs. Wide runs take fewer loads, and narrow ones leave less padding.
        self.width = min((team.unit, 2, 1), key=lambda width: math.ceil(share / width) * (width + 1))
        breadth = LINE * _rounded_up(share, self.width)
        self.left, self.runs = index.shift(part, 0, breadth), range(0, breadth, LINE * self.width)
        fitting = min(_SLAB_BYTES // (breadth * team.dtype.itemsize), team.other // 2)
        self.height = 1 << (fitting.bit_length() - 1)
        self.count = team.other // self.height
        self.slabs = [_Slab(team, other, team.slabs, self.height, breadth, breadth)]
        zero = team.code.constant(0, team.dtype, self.width)
        self.sums = [[Cell(team.code, zero) for _ in self.runs] for _ in team.rows]

    def _fetch(self, number: Expr) -> None:
        self.slabs[0].fetch(index.affine([(self.first, 1), (number, self.height)]), self.left)

    def _in_tile(self, row: Expr, column: Expr) -> Expr:
        return index.affine([(row, self.team.other + self.team.unit), (column, 1)])

    def _multiply(self, number: Expr) -> None:
        team, code, (slab,) = self.team, self.team.code, self.slabs
        sums = [[cell.get(code) for cell in cells] for cells in self.sums]
        first, across = index.shift(number, 0, self.height), index.shift(team.across, 0, self.width)
        for step in range(0, self.height, team.unit):
            weights = [
                team.load_shared(team.tile, self._in_tile(n, first), step, team.unit) for n in team.rows
            ]
            for lane in range(team.unit):
                start = (step + lane) * slab.pitch
                runs = [team.load_shared(slab.home, across, start + n, self.width) for n in self.runs]
                for row, x in zip(sums, [code.shuffle(x, x, [lane] * self.width) for x in weights]):
                    row[:] = [code.apply("fma", x, y, total) for y, total in zip(runs, row)]
        for cell, total in zip(itertools.chain(*self.sums), itertools.chain(*sums)):
            cell.set(code, total)

    def add(self, weights: Sequence[Sequence[Expr]]) -> None:
        team = self.team
        for row, own in zip(team.rows, weights):
            for column, weight in zip(team.columns, own):
                team.code.store(team.value(weight), team.address(team.tile, self._in_tile(row, column)))
        self._run()

    def scale(self, how: str, factors: Sequence[Expr]) -> None:
        """Multiply ("mul") or divide ("div") each row."""
        code = self.team.code
        for cells, factor in zip(self.sums, factors):
            for cell in cells:
                cell.set(
                    code, code.apply(how, cell.get(code), code.splat(self.team.value(factor), self.width))
                )

    def store(self, buffer: Buffer, length: int, top: Expr) -> None:
        team, stack = self.team, Stack(buffer, length, self.slabs[0].stack.size)
        width = math.gcd(stack.size, self.width)
        for down, cells in zip(team.rows, self.sums):
            row = index.affine([(top, 1), (down, 1)])
            for (run, cell), lane in itertools.product(zip(self.runs, cells), range(0, self.width, width)):
                column = index.affine([(self.left, 1), (team.across, self.width)], run + lane)
                with team.when(stack.holds(row, column)):
                    sums = cell.get(team.code)
                    team.code.store(
                        team.code.shuffle(sums, sums, range(lane, lane + width)),
                        team.address(team.pointer(buffer), stack.offset(team.matrix, row, column)),
                        alignment=team.alignment(buffer, width),
                    )
