"""Flash attention, whose tiles of scores never leave the block: one kernel forward, and two backward.

A block owns 64 queries and walks along the keys, or for the cotangents of keys and values the reverse.
Each result is thus summed by one thread in a fixed order, with no atomics. Results too wide for the
registers are divided into *parts*, whose blocks each compute the scores again.

Half precision, and float32 if TF32 is allowed, are multiplied on tensor cores where the target and the head
sizes permit. The softmax is in float32 or wider either way.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

from tracejit.gpu_nvptx.codegen.attention_tiles import OWN_ROWS, FmaBlock, MatrixBatch, ThreadBlock
from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.tensor_cores.attention_block import TensorCoreBlock, fits_tensor_cores
from tracejit.gpu_nvptx.codegen.tensor_cores.fragments import mma_kind
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import FALSE, TRUE, Expr, cast, convert, equal, fma, select
from tracejit.kernels.ir.steps import Buffer, CustomKernel, load
from tracejit.lower_mlir.builder import INT32
from tracejit.lower_mlir.builder.vectors import any_lane
from tracejit.trace.dtypes import FLOAT32, HALF
from tracejit.trace.sizes import ceil_div, hint, is_dynamic

_SUM_BYTES = 1024
"""Of each own row's results, a block keeps this much in registers: 64 to a thread."""
_UNDERFLOW = 750
"""exp of minus this is zero in every dtype."""
_BIAS, _MASK = 3, 4
"""Their places among the operands."""

Tile = list[list[Expr]]


def _element(source: Buffer | Expr, offset: Expr) -> Expr:
    x = load(source, offset) if isinstance(source, Buffer) else source
    return convert(x, FLOAT32) if x.dtype in HALF else x


def _any(conditions: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.or_, conditions, FALSE)


def _each(function: Callable[..., Expr], *tiles: Tile) -> Tile:
    return [list(map(function, *rows)) for rows in zip(*tiles)]


class _Attention(abc.ABC):
    """What the three kernels share: who owns which rows, the scores, and which tiles to skip."""

    owns_keys = False

    def __init__(self, step: CustomKernel, capability: int) -> None:
        stored, self.step, self.capability = step.types[0].dtype, step, capability
        self.dtype = FLOAT32 if stored in HALF else stored
        self.scale, self.fill, self.causal = (step.params[name] for name in ("scale", "fill", "causal"))
        self.operands = [MatrixBatch(x, *(1, *type.shape)[-2:]) for x, type in zip(step.inputs, step.types)]
        self.q, self.k, self.v = self.operands[:3]
        self.batch = step.types[0].shape[:-2]
        self.own, self.other = (self.k, self.q) if self.owns_keys else (self.q, self.k)
        if self.causal is not None and not is_dynamic(self.causal):
            self.causal = min(max(self.causal, -(2**62)), 2**62)
        sizes, fits = self.result_sizes(), all(map(fits_tensor_cores, (self.k, self.v)))
        self.kind = mma_kind(stored, step.params.get("tf32", False), capability) if fits else None
        # Rows that cannot be fetched 16 bytes at a time take more registers, and leave fewer for sums.
        is_ragged = any(x.columns * self.dtype.itemsize % ACCESS_BYTES for x in (self.k, self.v))
        room = _SUM_BYTES // 2 if is_ragged or self.kind else _SUM_BYTES  # tensor cores take half the threads
        self.parts = math.ceil(max(sizes) * len(sizes) * self.dtype.itemsize / room)
        self.counts = math.prod(self.batch), ceil_div(self.own.rows, OWN_ROWS), self.parts

    @abc.abstractmethod
    def result_sizes(self) -> list[int]: ...

    @abc.abstractmethod
    def run(self) -> None: ...

    def grid(self, scratch_bytes: int = 0) -> Grid:
        threads = (TensorCoreBlock if self.kind else FmaBlock).threads
        return Grid(self._write, math.prod(self.counts), threads, scratch_bytes)

    def _thread_block(self, code: GpuBuilder) -> ThreadBlock:
        if not self.kind:
            return FmaBlock(code, self.dtype, self.counts)
        others = (self.q, self.operands[-1]) if self.owns_keys else (self.k, self.v)
        # Three numbers for each query of a tile take registers, and so do a bias or a mask for each score.
        by_score = any(
            isinstance(x.source, Buffer) and hint(x.rows) > 1 for x in self.operands[_BIAS : _MASK + 1]
        )
        return TensorCoreBlock(
            code, self.counts, self.kind, self.capability, others, self.owns_keys + by_score
        )

    def _write(self, code: GpuBuilder) -> None:
        self.block = block = self._thread_block(code)
        number, self.part = block.coordinates
        if not self.owns_keys:  # the last queries see the most keys, so they start first
            number = index.shift(number, self.counts[1] - 1, -1)
        self.top = index.shift(number, 0, OWN_ROWS)
        self.rows = [index.affine([(self.top, 1), (row, 1)]) for row in block.rows]
        self.dots = block.row_dots(self.own, self.top, self.other)
        self.run()

    def query_offset(self, query: Expr) -> Expr:
        """A query's place in an array with one number for each. Queries past the end stand for the last."""
        return index.affine([(self.block.matrix, self.q.rows), (index.clamp(query, self.q.rows - 1), 1)])

    def store_rows(self, pointer: str, values: Sequence[Expr]) -> None:
        block = self.block
        for row, value in zip(self.rows, values):
            with block.when((block.member < 1) & (self.part < 1) & (row < self.q.rows)):
                block.code.store(block.value(value), block.address(pointer, self.query_offset(row)))

    def _broadcast(self, number: int, query: Expr, key: Expr) -> Expr:
        """An element of the bias or the mask, whose axes of size 1 are broadcast."""
        shape = self.step.types[number].shape
        at = *index.unflatten(self.block.matrix, self.batch), query, key
        offset = index.flatten([index.clamp(n, size - 1) for n, size in zip(at, shape)], shape)
        return _element(self.step.inputs[number], offset)

    def _is_past(self, query: Expr, key: Expr) -> Expr:
        """Whether the causal mask lets a query see a key."""
        if self.causal is None:
            return TRUE
        is_fixed = not is_dynamic(self.causal, query.high, key.high)
        last = index.shift(
            query, min(max(self.causal, -query.high - 1), key.high) if is_fixed else self.causal
        )
        is_narrow = index.fits_int32(last) and index.fits_int32(key)
        return cast(key, INT32) <= cast(last, INT32) if is_narrow else key <= last

    def _is_visible(self, query: Expr, key: Expr) -> Expr:
        return self._is_past(query, key) & self._broadcast(_MASK, query, key)

    def weighs_masked(self, row_max: Expr) -> Expr:
        """Whether masked keys get weight: a query's maximum is close to `fill`, or is not finite."""
        return ~((row_max > self.fill + _UNDERFLOW) & (row_max < math.inf))

    def _hidden_rows(self) -> tuple[Expr, Expr]:
        """A range of the other rows that holds every tile that this block might skip."""
        rows = self.other.rows
        end = index.shift(index.ZERO, rows)
        if self.step.inputs[_MASK] is not TRUE:
            return index.ZERO, end
        if self.owns_keys:
            return index.ZERO, index.clamp(index.shift(self.top, -self.causal), rows)
        return index.clamp(index.shift(self.top, OWN_ROWS + self.causal), rows), end

    def _has_nonfinite(self, factors: Sequence[MatrixBatch]) -> Expr:
        """Whether some factor holds NaN or infinity in a tile that may be masked."""
        if self.causal is None and self.step.inputs[_MASK] is TRUE:
            return FALSE
        block, found = self.block, []
        for matrices in factors:
            width = math.gcd(matrices.columns, ACCESS_BYTES // matrices.source.dtype.itemsize)
            start, stop = (block.value(row) * matrices.columns for row in self._hidden_rows())
            zeros = block.cell(0, width)  # 0 * x is NaN unless x is finite
            first, step = start + block.value(block.thread) * width, block.threads * width
            with block.strided_loop(first, stop, step, matrices.rows * matrices.columns) as place:
                zeros.set(block.fetch(matrices, index.ZERO, place, width).multiply_add(0, zeros.get()))
            found.append(block.as_expr(any_lane(zeros.get() != 0)))
        return block.any_thread(_any(found))

    @contextlib.contextmanager
    def tiles(
        self, factors: Sequence[MatrixBatch], weighs_masked: Callable[[], Sequence[Expr]] = list
    ) -> Iterator[None]:
        """A loop over the tiles in which something is visible, or for which `weighs_masked()` holds.

        No tile is skipped if one of the `factors` is not finite, since a weight of zero times that is NaN.
        """
        block, nonfinite = self.block, self._has_nonfinite(factors)
        with block.tiles(self.other.rows) as number:
            self.first = first = index.shift(number, 0, block.other_rows)
            columns = [index.affine([(first, 1), (column, 1)]) for column in block.columns]
            self.queries = [[column if self.owns_keys else row for column in columns] for row in self.rows]
            self.keys = [[row if self.owns_keys else column for column in columns] for row in self.rows]
            self.in_range = [[column < self.other.rows for column in columns] for _ in self.rows]
            self.visible = _each(self._is_visible, self.queries, self.keys)
            if self.owns_keys:
                needed = self._is_past(index.shift(first, block.other_rows - 1), self.top)
            else:
                needed = self._is_past(index.shift(self.top, OWN_ROWS - 1), first)
            if self.step.inputs[_MASK] is not TRUE:
                needed = block.any_thread(_any([*weighs_masked(), *(x for row in self.visible for x in row)]))
            elif needed is not TRUE and (reasons := weighs_masked()):
                needed = block.any_thread(_any([*reasons, needed]))
            with block.when(needed | nonfinite, number):
                block.enter_tile(number)
                self.dots.start(first)
                yield

    def scores(self) -> Tile:
        def score(dot: Expr, query: Expr, key: Expr, visible: Expr) -> Expr:
            return select(visible, fma(dot, self.scale, self._broadcast(_BIAS, query, key)), self.fill)

        return _each(score, self.dots.finish(), self.queries, self.keys, self.visible)


class _Forward(_Attention):
    def result_sizes(self) -> list[int]:
        return [self.v.columns]

    def run(self) -> None:
        block, (result, *by_row) = self.block, self.step.results
        output = block.weighted_sum(self.v, self.part, self.parts)
        # The threads of a row group agree on a row's maximum, and each has the total of its own columns.
        maxima, totals = ([block.cell(x) for _ in self.rows] for x in (-math.inf, 0))
        with self.tiles(
            [self.v], lambda: [self.weighs_masked(block.read(x)) for x in maxima if self.fill != -math.inf]
        ):
            scores = _each(lambda in_range, x: select(in_range, x, -math.inf), self.in_range, self.scores())
            output.start(self.first)
            weights, rescalings = [], []
            for row, row_max, total in zip(scores, maxima, totals):
                before = block.read(row_max)
                new_max = block.reduce_group(ops.MAX, [before, *row])
                shift = select(equal(new_max, -math.inf), 0, new_max)
                weights.append([block.exp(x - shift) for x in row])
                rescalings.append(block.exp(before - shift))
                added = functools.reduce(operator.add, weights[-1])
                total.set(block.value(fma(block.read(total), rescalings[-1], added)))
                row_max.set(block.value(new_max))
            output.scale(operator.mul, rescalings)
            output.add(weights)
        final_maxima = list(map(block.read, maxima))
        sums = [
            select(equal(row_max, -math.inf), math.nan, block.reduce_group(ops.ADD, [block.read(total)]))
            for row_max, total in zip(final_maxima, totals)
        ]
        output.scale(operator.truediv, sums)
        output.store(result, self.q.rows, self.top)
        for buffer, values in zip(by_row, (final_maxima, sums)):
            self.store_rows(block.code.pointer(buffer), values)


class _Backward(_Attention):
    """A query's *delta* is the dot product of its result and that result's cotangent.

    `dp` and `ds` are the cotangents of the weights and of the scores.
    """

    def __init__(self, step: CustomKernel, capability: int) -> None:
        super().__init__(step, capability)
        self.result, self.cotangent, (self.row_max, self.total) = *self.operands[5::3], step.inputs[6:8]

    def weights(self) -> Tile:
        def weight(score: Expr, query: Expr, in_range: Expr) -> Expr:
            row_max, total = (_element(x, self.query_offset(query)) for x in (self.row_max, self.total))
            return select(in_range, self.block.exp(score - row_max) * self.block.reciprocal(total), 0)

        return _each(weight, self.scores(), self.queries, self.in_range)

    def score_cotangents(self, weights: Tile, weight_cotangents: Tile, deltas: Tile) -> Tile:
        def cotangent(weight: Expr, dp: Expr, delta: Expr, in_range: Expr, visible: Expr) -> Expr:
            return select(in_range & visible, weight * (dp - delta), 0) * self.scale

        return _each(cotangent, weights, weight_cotangents, deltas, self.in_range, self.visible)

    def computed(self, tile: Tile) -> Tile:
        """A tile that is computed here, and not where it is first used."""
        return _each(lambda x: self.block.as_expr(self.block.value(x)), tile)


class _QueryCotangents(_Backward):
    """It also leaves the deltas in the scratch, for the next kernel."""

    def result_sizes(self) -> list[int]:
        return [self.k.columns]

    def _deltas(self) -> list[Expr]:
        block, size = self.block, self.v.columns
        sums = [block.cell(0) for _ in self.rows]
        with block.loop(math.ceil(size / block.group_threads)) as number:
            column = index.affine([(number, block.group_threads), (block.member, 1)])
            with block.when(column < size, number):
                for row, cell in zip(self.rows, sums):
                    start = self.query_offset(row)
                    offset = index.affine([(start, size), (index.clamp(column, size - 1), 1)])
                    x, y = (_element(matrices.source, offset) for matrices in (self.result, self.cotangent))
                    cell.set(block.value(fma(x, y, block.read(cell))))
        return [block.reduce_group(ops.ADD, [block.read(cell)]) for cell in sums]

    def run(self) -> None:
        block, deltas = self.block, self._deltas()
        self.store_rows(block.code.pointer("scratch"), deltas)
        dp = block.row_dots(self.cotangent, self.top, self.v)
        dq = block.weighted_sum(self.k, self.part, self.parts, any_scale=True)
        with self.tiles([self.k]):
            weights = self.weights()
            dp.start(self.first)
            weights = self.computed(weights)
            ds = self.score_cotangents(weights, dp.finish(), [[x] * len(block.columns) for x in deltas])
            dq.start(self.first)
            dq.add(ds)
        dq.store(self.step.results[0], self.q.rows, self.top)


class _KeyValueCotangents(_Backward):
    owns_keys = True

    def result_sizes(self) -> list[int]:
        return [self.k.columns, self.v.columns]

    def _delta(self, query: Expr) -> Expr:
        address = self.block.address(self.block.code.pointer("scratch"), self.query_offset(query))
        return self.block.as_expr(self.block.code.load(address, self.dtype))

    def _weighing_masked(self) -> list[Expr]:
        return [self.weighs_masked(_element(self.row_max, self.query_offset(n))) for n in self.queries[0]]

    def run(self) -> None:
        block = self.block
        dp = block.row_dots(self.v, self.top, self.cotangent)
        dk, dv = (
            block.weighted_sum(x, self.part, self.parts, any_scale=True) for x in (self.q, self.cotangent)
        )
        with self.tiles([self.q, self.cotangent], self._weighing_masked):
            weights = self.weights()
            dv.start(self.first)
            weights = self.computed(weights)
            dp.start(self.first)
            dv.add(weights)
            deltas = [list(map(self._delta, self.queries[0]))] * len(self.rows)
            ds = self.score_cotangents(weights, dp.finish(), deltas)
            dk.start(self.first)
            dk.add(ds)
        for sums, buffer in zip((dk, dv), self.step.results[1:]):
            sums.store(buffer, self.k.rows, self.top)


def forward_grids(step: CustomKernel, capability: int) -> list[Grid]:
    return [_Forward(step, capability).grid()]


def backward_grids(step: CustomKernel, capability: int) -> list[Grid]:
    by_queries = _QueryCotangents(step, capability).grid(step.types[6].nbytes)
    return [by_queries, _KeyValueCotangents(step, capability).grid()]
