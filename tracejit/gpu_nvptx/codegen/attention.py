"""Attention in tiles of scores that never leave the block: one kernel forward, and two backward.

A block owns 64 queries and walks along the keys, or for the cotangents of keys and values the reverse.
Each result is thus summed by one thread in a fixed order, with no atomics. Results too wide for the
registers are divided into *parts*, whose blocks each compute the scores again.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

from tracejit.gpu_nvptx.codegen.attention_tiles import LINE, OWN, Dots, Mixture, Stack, Team
from tracejit.gpu_nvptx.codegen.builder import BLOCK, GpuCode, Grid, Pointers
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import FALSE, TRUE, Expr, apply, cast, equal, fma, select, unequal
from tracejit.kernels.ir.steps import Buffer, CustomKernel, load
from tracejit.kernels.math import OPERATIONS
from tracejit.lower_mlir.builder import INT32, Cell

_SUM_BYTES = 1024
"""Of each own row's results, a block keeps this much in registers: 64 to a thread."""
_UNDERFLOW = 750
"""exp of minus this is zero in every dtype."""
_BIAS, _MASK = 3, 4

Tile = list[list[Expr]]


def _element(source: Buffer | Expr, offset: Expr) -> Expr:
    return load(source, offset) if isinstance(source, Buffer) else source


def _any(conditions: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.or_, conditions, FALSE)


def _each(function: Callable[..., Expr], *tiles: Tile) -> Tile:
    return [list(map(function, *rows)) for rows in zip(*tiles)]


class _Walk(abc.ABC):
    """What the three kernels share: who owns which rows, the scores, and which tiles to skip."""

    owns_keys = False

    def __init__(self, step: CustomKernel) -> None:
        self.step, self.dtype = step, step.types[0].dtype
        self.scale, self.fill, self.causal = (step.params[name] for name in ("scale", "fill", "causal"))
        self.stacks = [Stack(x, *(1, *type.shape)[-2:]) for x, type in zip(step.inputs, step.types)]
        self.q, self.k, self.v = self.stacks[:3]
        self.batch = step.types[0].shape[:-2]
        self.own, self.other = (self.k, self.q) if self.owns_keys else (self.q, self.k)
        sizes = self.result_sizes()
        # Rows that cannot be fetched 16 bytes at a time take more registers, and leave fewer for sums.
        room = _SUM_BYTES // (2 if any(x.size * self.dtype.itemsize % 16 for x in (self.k, self.v)) else 1)
        self.parts = math.ceil(max(sizes) * len(sizes) * self.dtype.itemsize / room)
        self.counts = math.prod(self.batch), math.ceil(self.own.length / OWN), self.parts

    @abc.abstractmethod
    def result_sizes(self) -> list[int]: ...

    @abc.abstractmethod
    def run(self) -> None: ...

    def grid(self, scratch_bytes: int = 0) -> Grid:
        return Grid(self._write, math.prod(self.counts), scratch_bytes=scratch_bytes)

    def _write(self, code: GpuCode, pointer: Pointers, alignments: dict[str, int]) -> None:
        self.team = team = Team(code, pointer, alignments, self.dtype, self.counts)
        number, self.part = team.place
        if not self.owns_keys:  # the last queries see the most keys, so they start first
            number = index.shift(number, self.counts[1] - 1, -1)
        self.top = index.shift(number, 0, OWN)
        self.rows = [index.affine([(self.top, 1), (row, 1)]) for row in team.rows]
        self.dots = Dots(team, self.own, self.top, self.other)
        self.run()

    def of_query(self, query: Expr) -> Expr:
        """The offset of a query's number. Queries past the end stand for the last."""
        return index.affine([(self.team.matrix, self.q.length), (index.clamp(query, self.q.length - 1), 1)])

    def store_rows(self, pointer: str, values: Sequence[Expr]) -> None:
        team = self.team
        for row, value in zip(self.rows, values):
            with team.when((team.across < 1) & (self.part < 1) & (row < self.q.length)):
                team.code.store(team.value(value), team.address(pointer, self.of_query(row)))

    def _stretched(self, number: int, query: Expr, key: Expr) -> Expr:
        shape, at = (
            self.step.types[number].shape,
            (*index.unflatten(self.team.matrix, self.batch), query, key),
        )
        offset = index.flatten([index.clamp(n, size - 1) for n, size in zip(at, shape)], shape)
        return _element(self.step.inputs[number], offset)

    def _in_time(self, query: Expr, key: Expr) -> Expr:
        if self.causal is None:
            return TRUE
        last = index.shift(query, min(max(self.causal, -query.high - 1), key.high))
        is_narrow = max(-last.low, last.high, key.high) < 2**31
        return cast(key, INT32) <= cast(last, INT32) if is_narrow else key <= last

    def is_faint(self, peak: Expr) -> Expr:
        """Whether hidden keys count for a query: its peak is no higher than `fill`, or is not finite."""
        return ~((peak > self.fill + _UNDERFLOW) & (peak < math.inf))

    def _is_spoiled(self, factors: Sequence[Stack]) -> Expr:
        """Whether this block's matrix of some factor holds NaN or infinity, if any tile may be hidden."""
        if self.causal is None and self.step.inputs[_MASK] is TRUE:
            return FALSE
        team = self.team
        zero = Cell(team.code, team.code.constant(0, self.dtype))
        for stack in factors:
            size = stack.length * stack.size
            with team.loop(math.ceil(size / BLOCK)) as step:
                place = index.clamp(index.affine([(step, BLOCK), (team.thread, 1)]), size - 1)
                x = _element(stack.source, stack.offset(team.matrix, index.ZERO, place))
                zero.set(team.code, team.value(fma(x, 0, team.read(zero))))
        return team.anywhere(unequal(team.read(zero), 0))

    @contextlib.contextmanager
    def tiles(self, factors: Sequence[Stack], faint: Callable[[], Sequence[Expr]] = list) -> Iterator[None]:
        """A loop over the tiles in which something is visible, or for which a thread's `faint()` holds.

        No tile is skipped if one of the `factors` is not finite, since a weight of zero times that is NaN.
        """
        team, spoiled = self.team, self._is_spoiled(factors)
        with team.loop(math.ceil(self.other.length / team.other)) as number:
            self.first = first = index.shift(number, 0, team.other)
            columns = [index.affine([(first, 1), (column, 1)]) for column in team.columns]
            self.queries = [[column if self.owns_keys else row for column in columns] for row in self.rows]
            self.keys = [[row if self.owns_keys else column for column in columns] for row in self.rows]
            self.real = [[column < self.other.length for column in columns] for _ in self.rows]
            self.visible = _each(
                lambda query, key: self._in_time(query, key) & self._stretched(_MASK, query, key),
                self.queries,
                self.keys,
            )
            if self.owns_keys:
                needed = self._in_time(index.shift(first, team.other - 1), self.top)
            else:
                needed = self._in_time(index.shift(self.top, OWN - 1), first)
            if self.step.inputs[_MASK] is not TRUE:
                needed = team.anywhere(_any([*faint(), *(x for row in self.visible for x in row)]))
            elif needed is not TRUE and (reasons := faint()):
                needed = team.anywhere(_any([*reasons, needed]))
            with team.when(needed | spoiled, number):
                self.dots.start(first)
                yield

    def scores(self) -> Tile:
        def score(dot: Expr, query: Expr, key: Expr, visible: Expr) -> Expr:
            return select(visible, fma(dot, self.scale, self._stretched(_BIAS, query, key)), self.fill)

        return _each(score, self.dots.finish(), self.queries, self.keys, self.visible)


class _Forward(_Walk):
    def result_sizes(self) -> list[int]:
        return [self.v.size]

    def run(self) -> None:
        team, (result, *by_row) = self.team, self.step.results
        mixed = Mixture(team, self.v, self.part, self.parts)
        # The threads of a line agree on the peak, and each has the total of its own columns.
        peaks, totals = (
            [Cell(team.code, team.code.constant(x, self.dtype)) for _ in self.rows] for x in (-math.inf, 0)
        )
        with self.tiles(
            [self.v], lambda: [self.is_faint(team.read(x)) for x in peaks if self.fill != -math.inf]
        ):
            scores = _each(lambda real, x: select(real, x, -math.inf), self.real, self.scores())
            mixed.start(self.first)
            powers, decays = [], []
            for row, peak, total in zip(scores, peaks, totals):
                before = team.read(peak)
                higher = team.across_line(ops.MAX, [before, *row])
                shift = select(equal(higher, -math.inf), 0, higher)
                powers.append([apply(OPERATIONS["exp"], x - shift) for x in row])
                decays.append(apply(OPERATIONS["exp"], before - shift))
                added = functools.reduce(operator.add, powers[-1])
                total.set(team.code, team.value(fma(team.read(total), decays[-1], added)))
                peak.set(team.code, team.value(higher))
            mixed.scale("mul", decays)
            mixed.add(powers)
        highest = list(map(team.read, peaks))
        sums = [
            select(equal(peak, -math.inf), math.nan, team.across_line(ops.ADD, [team.read(total)]))
            for peak, total in zip(highest, totals)
        ]
        mixed.scale("div", sums)
        mixed.store(result, self.q.length, self.top)
        for buffer, values in zip(by_row, (highest, sums)):
            self.store_rows(team.pointer(buffer), values)


class _Backward(_Walk):
    """A query's *overlap* is the dot product of its result and that result's cotangent."""

    def __init__(self, step: CustomKernel) -> None:
        super().__init__(step)
        self.result, self.cotangent, (self.peak, self.total) = *self.stacks[5::3], step.inputs[6:8]

    def weights(self) -> Tile:
        def weight(score: Expr, query: Expr, real: Expr) -> Expr:
            peak, total = (_element(x, self.of_query(query)) for x in (self.peak, self.total))
            return select(real, apply(OPERATIONS["exp"], score - peak) * (1 / total), 0)

        return _each(weight, self.scores(), self.queries, self.real)

    def slopes(self, weights: Tile, changes: Tile, overlaps: Tile) -> Tile:
        def slope(weight: Expr, change: Expr, overlap: Expr, real: Expr, visible: Expr) -> Expr:
            return select(real & visible, weight * (change - overlap), 0) * self.scale

        return _each(slope, weights, changes, overlaps, self.real, self.visible)

    def computed(self, tile: Tile) -> Tile:
        """A tile that is computed here, and not where it is first used."""
        return _each(lambda x: self.team.given(self.team.value(x)), tile)


class _ByQueries(_Backward):
    """It also leaves the overlaps in the scratch, for the next kernel."""

    def result_sizes(self) -> list[int]:
        return [self.k.size]

    def _overlaps(self) -> list[Expr]:
        team, size = self.team, self.v.size
        sums = [Cell(team.code, team.code.constant(0, self.dtype)) for _ in self.rows]
        with team.loop(math.ceil(size / LINE)) as number:
            column = index.affine([(number, LINE), (team.across, 1)])
            with team.when(column < size, number):
                for row, cell in zip(self.rows, sums):
                    offset = index.affine([(self.of_query(row), size), (index.clamp(column, size - 1), 1)])
                    x, y = (_element(stack.source, offset) for stack in (self.result, self.cotangent))
                    cell.set(team.code, team.value(fma(x, y, team.read(cell))))
        return [team.across_line(ops.ADD, [team.read(cell)]) for cell in sums]

    def run(self) -> None:
        team, overlaps = self.team, self._overlaps()
        self.store_rows(team.pointer("scratch"), overlaps)
        changes, by_q = (
            Dots(team, self.cotangent, self.top, self.v),
            Mixture(team, self.k, self.part, self.parts),
        )
        with self.tiles([self.k]):
            weights = self.weights()
            changes.start(self.first)
            weights = self.computed(weights)
            slopes = self.slopes(weights, changes.finish(), [[x] * len(team.columns) for x in overlaps])
            by_q.start(self.first)
            by_q.add(slopes)
        by_q.store(self.step.results[0], self.q.length, self.top)


class _ByKeys(_Backward):
    owns_keys = True

    def result_sizes(self) -> list[int]:
        return [self.k.size, self.v.size]

    def _overlap(self, query: Expr) -> Expr:
        team = self.team
        return team.given(
            team.code.load(team.address(team.pointer("scratch"), self.of_query(query)), self.dtype)
        )

    def run(self) -> None:
        team = self.team
        changes = Dots(team, self.v, self.top, self.cotangent)
        by_k, by_v = (Mixture(team, x, self.part, self.parts) for x in (self.q, self.cotangent))
        with self.tiles(
            [self.q, self.cotangent],
            lambda: [self.is_faint(_element(self.peak, self.of_query(n))) for n in self.queries[0]],
        ):
            weights = self.weights()
            by_v.start(self.first)
            weights = self.computed(weights)
            changes.start(self.first)
            by_v.add(weights)
            overlaps = [list(map(self._overlap, self.queries[0]))] * len(self.rows)
            slopes = self.slopes(weights, changes.finish(), overlaps)
            by_k.start(self.first)
            by_k.add(slopes)
        for sums, buffer in zip((by_k, by_v), self.step.results[1:]):
            sums.store(buffer, self.k.length, self.top)


def forward_grids(step: CustomKernel) -> list[Grid]:
    return [_Forward(step).grid()]


def backward_grids(step: CustomKernel) -> list[Grid]:
    return [_ByQueries(step).grid(step.types[6].nbytes), _ByKeys(step).grid()]
