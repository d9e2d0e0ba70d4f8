"""How a matrix product is cut into blocks for the caches and threads, and into tiles for the registers."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import TRUE, Expr, walk
from tracejit.kernels.ir.steps import Axes, Load
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.lower_mlir.builder import Value
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK
from tracejit.lower_mlir.emitters.expressions import Scope, digits
from tracejit.lower_mlir.emitters.loop_nests import Span
from tracejit.runtime.native.target import Target

_MAX_DEPTH = 1024
"""The longest run of additions into one accumulator."""
_STREAMED_DEPTH = 16
_STRIP_BYTES = 24 * 1024
_PITCH_BYTES = 1792
"""Hardware prefetches along strides of up to 2 KB."""
_SMALL_RESULT = 32 * 1024
_MAX_PARTS = 8
_OWN_ROWS = 128
_BLOCK_SHARE = 4
_CACHE_PER_STEP = 1024
_DEEP = 256
_TALL_BLOCK = 256
"""A block of this many rows is cut by rows where its columns would divide unevenly."""
_CROWDED = 1.05
"""On deep blocks, AVX2's tile of 4 by 3 vectors, which takes every register, measures slower than 6 by 2."""


def even(size: int, limit: int, unit: int = 1) -> int:
    """The size of equal pieces of at most about `limit` that cover `size`, as a multiple of `unit`."""
    units = math.ceil(size / unit)
    return math.ceil(units / math.ceil(units / max(limit // unit, 1))) * unit


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Block(NamedTuple):
    span: Span
    """In the merged axis."""
    steps: Span
    """In the axis that is cut."""


@dataclasses.dataclass(frozen=True)
class Blocks:
    """A division of a merged axis that respects its parts, so that a block is a box of plain loops.

    A block has one value of each `outer` part, `length` values of the `cut` one, and all of each `inner` one.
    """

    outer: Axes
    cut: Expr
    inner: Axes
    length: int

    @staticmethod
    def of(parts: Axes, limit: int, *units: int) -> Blocks:
        """Blocks of at most about `limit`, that are multiples of the first of the `units` that allows it."""
        level = next(n for n in range(len(parts)) if index.extent(parts[n + 1 :]) <= limit)
        cut, grain = parts[level], index.extent(parts[level + 1 :])
        multiples = [unit // math.gcd(unit, grain) for unit in units]
        unit = next((n for n in multiples if grain == 1 or n * grain <= limit), 1)
        return Blocks(
            parts[:level], cut, parts[level + 1 :], min(even(cut.size, limit // grain, unit), cut.size)
        )

    @property
    def grain(self) -> int:
        return index.extent(self.inner)

    @property
    def size(self) -> int:
        return self.length * self.grain

    @property
    def sizes(self) -> list[int]:
        """Those of the blocks along the cut part."""
        whole, rest = divmod(self.cut.size, self.length)
        return [self.size] * whole + [rest * self.grain] * bool(rest)

    @property
    def count(self) -> int:
        return index.extent(self.outer) * math.ceil(self.cut.size / self.length)

    @property
    def position(self) -> Expr:
        """An element's place in its block, plus `grain` times the block's first step."""
        parts = (self.cut, *self.inner)
        return index.flatten(parts, [axis.size for axis in parts])

    def is_aligned(self, unit: int) -> bool:
        """Whether every block starts at a multiple of `unit` in the merged axis."""
        period = self.cut.size * self.grain
        return (not self.outer or period % unit == 0) and (self.size == period or self.size % unit == 0)

    def enter(self, scope: Scope, number: Value) -> Block:
        """One block. It binds the outer parts."""
        code, pieces = scope.code, math.ceil(self.cut.size / self.length)
        if self.count == 1:
            return Block(*[(code.constant(0), code.constant(n)) for n in (self.size, self.length)])
        *positions, piece = digits(code, number, [*(axis.size for axis in self.outer), pieces])
        for axis, position in zip(self.outer, positions):
            scope.bind(axis, position)
        first = code.apply("mul", piece, self.length)
        steps = first, code.apply("min", code.apply("add", first, self.length), self.cut.size)
        before = code.apply("mul", code.apply("raw_div", number, pieces), self.cut.size)
        start, stop = (code.apply("mul", code.apply("add", before, n), self.grain) for n in steps)
        return Block((start, stop), steps)


def strides_of(operand: Expr, *axes: Expr) -> list[int] | None:
    """The strides of an operand that can be read in place."""
    if not isinstance(operand, Load) or operand.args[1] is not TRUE:
        return None
    strides = [index.stride_along(operand.args[0], axis) for axis in axes]
    return None if None in strides else strides  # type: ignore[return-value]


def loaded_offsets(*roots: Expr) -> list[Expr]:
    return [x.args[0] for x in walk(roots) if isinstance(x, Load)]


def has_runs(offsets: list[Expr], axis: Expr, alignment: int = 1) -> bool:
    """Whether vectors along an axis reach these offsets without gathering."""
    return all(index.stride_along(offset, axis, alignment) in (-1, 0, 1, 2, 3, 4) for offset in offsets)


@dataclasses.dataclass(frozen=True)
class Tiling:
    tall: int
    wide: int
    """With `tall`, the register tile."""
    lanes: int
    depths: Blocks
    columns: Blocks
    block_rows: int
    in_place: bool
    """Whether the right operand is read where it lies."""

    def cycles(self, rows: int) -> float:
        """For one step of the depth."""

        def step(vectors: int) -> float:
            loads = self.tall + vectors
            return max(self.tall * vectors, 1.2 * loads, 8) / 2 + loads / 8 if vectors else 0

        shapes = [
            divmod(math.ceil(size / self.lanes), self.wide // self.lanes) for size in self.columns.sizes[-2:]
        ]
        costs = [whole * step(self.wide // self.lanes) + step(tail) for whole, tail in shapes]
        along = costs[-1] + costs[0] * (len(self.columns.sizes) - 1)
        return math.ceil(rows / self.tall) * index.extent(self.columns.outer) * along


def depth_parts(product: MatmulView, tiling: Tiling) -> int:
    """A small result of long sums has too few blocks for the threads, so it is summed in parts."""
    small = index.extent((product.batch, product.row, product.column)) <= _SMALL_RESULT
    long = product.contraction.size >= 4 * _MAX_DEPTH and tiling.depths.count >= 4
    return min(tiling.depths.count // 2 * 2, _MAX_PARTS) if small and long else 1


def choose_tiling(product: MatmulView, target: Target) -> Tiling:
    """The tiling for one thread. Only the depth of a block affects rounding, and `shared_out` keeps it."""
    itemsize, rows, columns = product.dtype.itemsize, product.row.size, product.column.size
    lanes = target.vector_bytes // itemsize
    strides = strides_of(product.right, product.contraction, product.column)
    packs_left = strides_of(product.left, product.row, product.contraction) is None
    offsets = loaded_offsets(product.right)

    def with_vectors(vectors: int) -> Tiling:
        # Beside the accumulators, a step needs a row of the right operand and one element of the left.
        tall, wide = even(rows, min((target.registers - vectors - 1) // vectors, 12)), vectors * lanes
        depth = min(_MAX_DEPTH, target.cache_bytes // (4 * wide * itemsize))
        depth = min(depth, _STRIP_BYTES // (tall * itemsize)) if packs_left else depth
        by_rows = len(product.parts[product.column]) > 1 and not has_runs(offsets, product.column, wide)
        if by_rows and not packs_left:  # such as a convolution's windows, which pack best in wide blocks
            depth = min(depth, target.cache_bytes // _CACHE_PER_STEP)
        # Packing pays when several strips use a panel, unless the operand is nearly one already.
        in_place = False
        if strides and strides[1] == 1 and len(product.parts[product.column]) == 1:
            narrow = 0 < strides[0] <= 2 * wide and (strides[0] % lanes == 0 or strides[0] < lanes)
            in_place = narrow or rows <= 2 * tall
            if in_place and not narrow and product.contraction.size * columns * itemsize > target.cache_bytes:
                depth = _STREAMED_DEPTH
        depths = Blocks.of(product.parts[product.contraction], depth, 16)
        # Smaller blocks leave room in the cache, but a left operand that is packed is packed for each.
        limit = target.cache_bytes // ((2 if packs_left else _BLOCK_SHARE) * depths.size * itemsize)
        limit = min(limit, _PITCH_BYTES // itemsize) if by_rows else limit
        blocks = Blocks.of(product.parts[product.column], max(min(limit, 4096), wide), wide, lanes)
        return Tiling(
            tall, wide, lanes, depths, blocks, even(rows, 4096 if depths.count == 1 else 512, tall), in_place
        )

    def cost(tiling: Tiling) -> float:
        is_crowded = (tiling.tall + 1) * (tiling.wide // lanes) + 1 == target.registers
        return tiling.cycles(rows) * (_CROWDED if is_crowded and tiling.depths.size >= _DEEP else 1)

    return min(map(with_vectors, range(min(target.registers // 5, 4), 0, -1)), key=cost)


def shared_out(product: MatmulView, tiling: Tiling, threads: int) -> Tiling:
    """The tiling with blocks enough for the threads.

    More blocks of columns cost a second reading of the left operand; more of rows, a second packing.
    """
    rows, outer = product.row.size, product.batch.size * depth_parts(product, tiling)
    if (
        index.extent((product.batch, product.row, product.column, product.contraction))
        <= tiling.lanes * PARALLEL_WORK
    ):
        return tiling
    # With rows of its own, a thread reads what it wrote itself in the kernels before, from its own cache.
    if threads > 1 and outer == 1 and rows >= threads * _OWN_ROWS:
        count = round_up(math.ceil(rows / tiling.block_rows), threads)
        tiling = dataclasses.replace(tiling, block_rows=round_up(math.ceil(rows / count), tiling.tall))
    while True:
        columns, block_rows = tiling.columns, tiling.block_rows
        tasks = outer * math.ceil(rows / block_rows) * columns.count
        if tasks >= 4 * threads or tasks % threads == 0:
            return tiling
        options = []
        if columns.size > tiling.wide:
            blocks = Blocks.of(product.parts[product.column], columns.size - 1, tiling.wide, tiling.lanes)
            options += [dataclasses.replace(tiling, columns=blocks)] if blocks.count > columns.count else []
        if block_rows > 4 * tiling.tall:
            shorter = dataclasses.replace(
                tiling, block_rows=even(rows, block_rows - tiling.tall, tiling.tall)
            )
            uneven = options and columns.count == 1 and options[0].columns.size > 0.55 * columns.size
            is_better = columns.size * 4 < block_rows or (tiling.in_place and columns.size < block_rows)
            options.insert(0 if is_better or (uneven and block_rows >= _TALL_BLOCK) else 1, shorter)
        if not options:
            return tiling
        tiling = options[0]
