"""Choosing the sizes of a matrix multiplication's register tile, and of its blocks for caches and threads."""

from __future__ import annotations

import dataclasses
import math

from tracejit.kernels.ir import index
from tracejit.kernels.loops.accesses import loaded_offsets, needs_no_gather, strides_of
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.lower_mlir.cpu.matmul.blocking import Blocking, even_size
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK, TASKS_PER_THREAD
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, estimating, hint, is_dynamic, known_at_most, maximum, minimum

_MAX_TILE_ROWS, _MAX_TILE_VECTORS = 12, 4
"""Each row of a tile needs an address, and each vector a register that could have held sums."""
_MAX_CONTRACTION = 1024
"""The longest run of additions into one accumulator, which bounds its rounding error."""
_STREAMED_CONTRACTION = 16
"""The rows of an uncached right operand that are read in place at once, which hardware can prefetch."""
_DISTANT_BYTES = 16 << 20
"""A larger operand comes from memory, which would be idle while a second strip reads it from the cache."""
_STRIP_BYTES = 24 * 1024
"""A packed strip of the left operand leaves some of the L1 cache free."""
_PITCH_BYTES = 1792
"""Hardware prefetches along strides of up to 2 KB."""
_SMALL_RESULT, _MAX_PARTS = 32 * 1024, 64
"""Split-K keeps a copy of the result for each part, so both must be small."""
_SMALL_RESULT_PARTS = 8
"""The parts of the largest result that is split. A smaller one has fewer tiles to share, and more parts."""
_OWN_ROWS = 128
"""With fewer rows to a thread, packing the right operand once for each would cost more than it saves."""
_LEAST_SHARED_TILES = 2
"""For dynamic sizes, a block keeps this many tiles' columns, so that a strip of rows is used twice."""
_BLOCK_SHARE = 4
"""A packed block of the right operand takes one part in this many of the L2 cache."""
_BLOCK_ROW_BYTES = 256
"""Each block reads the left operand again. If that is not cached, blocks are this wide, in half the cache."""
_WINDOW_ROW_BYTES = 1024
"""Overlapping windows pack best in long rows, so a block's contraction leaves each row this much cache."""
_MAX_BLOCK_SIDE, _MAX_SUMMED_ROWS = 4096, 512
"""A block that keeps its sums between blocks of the contraction has fewer rows, so that they stay cached."""
_MANY_BLOCK_ROWS, _UNEVEN = 256, 0.55
"""A block of this many rows is halved by rows, if halving its columns would leave more than this share."""
_LONG_CONTRACTION, _FULL_REGISTERS_COST = 256, 1.05
"""On long contractions, AVX2's tile of 4 by 3 vectors, which takes every register, is slower than 6 by 2."""
_FMA_PORTS, _FMA_LATENCY, _LOAD_COST, _LOAD_OVERHEAD = 2, 4, 1.2, 1 / 8
"""A core's FMAs per cycle and their latency; a load's cost in FMAs; and the cycles that it adds even so."""


def step_cycles(rows: int, vectors: int) -> float:
    """For one step of a tile's contraction. FMAs, loads or the FMAs' latency bound it."""
    loads = rows + vectors
    slots = max(rows * vectors, _LOAD_COST * loads, _FMA_PORTS * _FMA_LATENCY)
    return slots / _FMA_PORTS + loads * _LOAD_OVERHEAD if vectors else 0


def most_tile_rows(view: MatmulView, target: Target, vectors: int) -> int:
    """Beside its sums a step holds the right operand's vectors, one of the left, and an integer product."""
    spare = target.registers - vectors - 1 - (view.dtype.kind != "f")
    return min(spare // vectors, _MAX_TILE_ROWS)


def is_one_run(additions: int) -> bool:
    """Whether one accumulator may take them all."""
    return additions <= _MAX_CONTRACTION


@dataclasses.dataclass(frozen=True)
class Tiling:
    tile_rows: int
    tile_columns: int
    lanes: int
    contraction: Blocking
    columns: Blocking
    block_rows: int
    in_place: bool
    """Whether the right operand is read where it lies, and not packed."""
    streams_right: bool
    """Whether each of its blocks then prefetches the next."""

    def cycles(self, rows: int) -> float:
        """For one step of the contraction, over all tiles."""
        vectors = self.tile_columns // self.lanes
        shapes = [divmod(math.ceil(size / self.lanes), vectors) for size in self.columns.sizes[-2:]]
        costs = [
            whole * step_cycles(self.tile_rows, vectors) + step_cycles(self.tile_rows, tail)
            for whole, tail in shapes
        ]
        strip = costs[-1] + costs[0] * (len(self.columns.sizes) - 1)
        return math.ceil(rows / self.tile_rows) * hint(index.extent(self.columns.outer)) * strip


def split_k_parts(view: MatmulView, tiling: Tiling) -> int:
    """A small result of long sums has too few blocks for the threads, so it is summed in parts."""
    size, blocks = index.extent((view.batch, view.row, view.column)), tiling.contraction.count
    if is_dynamic(size) or size > _SMALL_RESULT:
        return 1
    most = min(_SMALL_RESULT_PARTS * _SMALL_RESULT // size, _MAX_PARTS)
    if is_dynamic(blocks):  # short sums pay for the extra stage too, so only the smallest results take it
        return minimum(blocks, most) if most == _MAX_PARTS else 1
    if view.contraction.size < 4 * _MAX_CONTRACTION or blocks < 4:
        return 1
    return min(blocks // 2 * 2, 1 << most.bit_length() - 1)


@estimating
def choose_tiling(view: MatmulView, target: Target) -> Tiling:
    """The tiling for one thread. Only the contraction's blocks affect rounding: `for_threads` keeps them."""
    itemsize, rows, column_parts = view.dtype.itemsize, hint(view.row.size), view.parts[view.column]
    lanes, cache = target.vector_bytes // itemsize, target.cache_bytes
    strides, offsets = strides_of(view.right, view.contraction, view.column), loaded_offsets(view.right)
    packs_left = strides_of(view.left, view.row, view.contraction) is None

    def with_vectors(vectors: int) -> Tiling:
        tile_rows = even_size(rows, most_tile_rows(view, target, vectors))
        tile_columns = vectors * lanes
        length = min(_MAX_CONTRACTION, cache // (4 * tile_columns * itemsize))  # four panels fit the cache
        length = min(length, _STRIP_BYTES // (tile_rows * itemsize)) if packs_left else length
        is_windows = len(column_parts) > 1 and not needs_no_gather(offsets, view.column, tile_columns)
        length = min(length, cache // _WINDOW_ROW_BYTES) if is_windows and not packs_left else length
        # Packing pays when several strips use a panel, unless the operand is nearly one already.
        in_place = streams = False
        if (
            strides
            and strides[1] == 1
            and len(column_parts) == 1
            and not is_dynamic(view.column.size, *strides)
        ):
            narrow = 0 < strides[0] <= 2 * tile_columns and (strides[0] % lanes == 0 or strides[0] < lanes)
            in_place = narrow or rows <= 2 * tile_rows
            nbytes = view.contraction.size * view.column.size * itemsize
            if in_place and not narrow and nbytes > cache:
                length, streams = _STREAMED_CONTRACTION, rows > tile_rows and nbytes > _DISTANT_BYTES
        contraction = Blocking.of(view.parts[view.contraction], length, 16)  # whole vectors on every target
        # Smaller blocks leave room in the cache, but a left operand that is packed is packed for each.
        limit = cache // ((2 if packs_left else _BLOCK_SHARE) * contraction.size * itemsize)
        if rows * contraction.size * itemsize > cache:
            limit = max(limit, min(_BLOCK_ROW_BYTES, cache // (2 * contraction.size)) // itemsize)
        limit = min(limit, _PITCH_BYTES // itemsize if is_windows else _MAX_BLOCK_SIDE)
        columns = Blocking.of(column_parts, max(limit, tile_columns), tile_columns, lanes)
        most_rows = _MAX_BLOCK_SIDE if contraction.count == 1 else _MAX_SUMMED_ROWS
        block_rows = even_size(rows, most_rows, tile_rows)
        return Tiling(tile_rows, tile_columns, lanes, contraction, columns, block_rows, in_place, streams)

    def cost(tiling: Tiling) -> float:
        is_full = (tiling.tile_rows + 1) * (tiling.tile_columns // lanes) + 1 == target.registers
        is_slowed = is_full and tiling.contraction.size >= _LONG_CONTRACTION
        return tiling.cycles(rows) * (_FULL_REGISTERS_COST if is_slowed else 1)

    # Five registers to a vector leave room for at least three rows.
    return min(map(with_vectors, range(min(target.registers // 5, _MAX_TILE_VECTORS), 0, -1)), key=cost)


def for_threads(view: MatmulView, tiling: Tiling, threads: int) -> Tiling:
    """The tiling with blocks enough for the threads.

    More blocks of columns cost a second reading of the left operand; more of rows, a second packing.
    """
    if is_dynamic(view.batch.size, view.row.size, view.column.size, view.contraction.size):
        return _for_any_size(view, tiling, threads)
    rows, tile_rows, outer = view.row.size, tiling.tile_rows, view.batch.size * split_k_parts(view, tiling)
    if index.extent((view.batch, view.row, view.column, view.contraction)) <= tiling.lanes * PARALLEL_WORK:
        return tiling
    # With rows of its own, a thread reads what it wrote itself in the kernels before, from its own cache.
    if threads > 1 and outer == 1 and rows >= threads * _OWN_ROWS:
        count = index.round_up(math.ceil(rows / tiling.block_rows), threads)
        tiling = dataclasses.replace(tiling, block_rows=index.round_up(math.ceil(rows / count), tile_rows))
    while True:
        columns, block_rows = tiling.columns, tiling.block_rows
        tasks = outer * math.ceil(rows / block_rows) * columns.count
        if tasks >= TASKS_PER_THREAD * threads or tasks % threads == 0:
            return tiling
        options = []
        if columns.size > tiling.tile_columns:
            finer = Blocking.of(view.parts[view.column], columns.size - 1, tiling.tile_columns, tiling.lanes)
            options += [dataclasses.replace(tiling, columns=finer)] if finer.count > columns.count else []
        if block_rows > 4 * tile_rows:  # a packed block still serves several strips
            fewer = even_size(rows, block_rows - tile_rows, tile_rows)
            shorter = dataclasses.replace(tiling, block_rows=fewer)
            uneven = options and columns.count == 1 and options[0].columns.size > _UNEVEN * columns.size
            is_better = columns.size * 4 < block_rows or (tiling.in_place and columns.size < block_rows)
            options.insert(0 if is_better or (uneven and block_rows >= _MANY_BLOCK_ROWS) else 1, shorter)
        if not options:
            return tiling
        tiling = options[0]


def _for_any_size(view: MatmulView, tiling: Tiling, threads: int) -> Tiling:
    """Rows are divided as far as the call's sizes leave too few other blocks."""
    rows, tile_rows, columns = view.row.size, tiling.tile_rows, tiling.columns
    outer, enough = view.batch.size * split_k_parts(view, tiling), TASKS_PER_THREAD * threads
    if threads == 1 or known_at_most(enough, outer):
        return tiling
    # Narrow blocks would slow every call, so a dynamic batch is counted on for a few tasks.
    least = TASKS_PER_THREAD if is_dynamic(outer) else outer
    if not is_dynamic(columns.count) and least * columns.count < threads:
        limit = ceil_div(view.column.size, ceil_div(threads, least))
        limit = min(max(limit, _LEAST_SHARED_TILES * tiling.tile_columns), columns.size)
        columns = Blocking.of(view.parts[view.column], limit, tiling.tile_columns, tiling.lanes)
    others = outer * columns.count
    wanted = ceil_div(enough, others)
    wanted = minimum(wanted, threads if is_dynamic(others) else threads // math.gcd(threads, others))
    if known_at_most(outer, 1):  # rows of its own for each thread, if there are enough
        wanted = maximum(wanted, minimum(rows // (threads * _OWN_ROWS), 1) * threads)
    count = index.round_up(ceil_div(rows, tiling.block_rows), wanted)
    strips = ceil_div(rows, count * tile_rows)
    return dataclasses.replace(tiling, columns=columns, block_rows=strips * tile_rows)
