"""Attention as loops over tiles of scores, with an online softmax.

A tile is [keys, queries]: vectors run across queries. So the softmax needs no sums across the lanes of a
vector, and every matrix multiplication reads keys and values where they lie.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import views
from tracejit.primitives.elementwise import absolute, convert, exp, like, maximum, minimum, select
from tracejit.primitives.higher_order import control
from tracejit.primitives.indexing import gather, scatter
from tracejit.primitives.products import dot_general
from tracejit.primitives.reductions import reduce_max, reduce_sum, spread
from tracejit.primitives.views import move_axis, reshape
from tracejit.primitives.windows import resized
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.rewriter import stage
from tracejit.trace.sizes import ceil_div, is_dynamic, same
from tracejit.trace.tracing.tracer import Trace, full, zeros

_QUERY_BYTES, _KEYS = 256, 128
"""A tile's queries fill four 512-bit vectors, and its scores 32 KB, the size of a first-level cache."""
_DYNAMIC_KEYS = 64
"""Tiles cannot be fitted to a dynamic length, so they are smaller, and the last one wastes less."""
_BACKWARD_TASKS, _MOST_PARTS, _LEAST_COLUMNS = 16, 4, 2
"""Few long heads are divided into this many tasks. Each part of a head sums the gradients of all its keys in
memory of its own, so there are few parts, and each has several tiles."""
_UNDERFLOW = 750
"""exp of minus this is zero in every dtype."""

Body = Callable[..., Sequence[Array]]


def _map(body: Body, *rows: Array) -> list[Array]:
    """The stacked results of body(number, *row), for each row."""
    rows = (views.iota(shape=rows[0].shape[:1], axis=0), *rows)
    with Trace("attention") as trace:
        program, consts = trace.finish(body(*[trace.add_input(x.type.with_shape(x.shape[1:])) for x in rows]))
    return control.scan(
        *consts, *rows, body=program, consts=len(consts), carries=0, length=rows[0].shape[0], reverse=False
    )


def _repeat(body: Body, *state: Array) -> list[Array]:
    """Run (go on, *state) = body(number, *state), at least once."""
    state = (full(0, (), dtypes.INT64), full(True, (), dtypes.BOOL), *state)
    with Trace("attention") as trace:
        number, _, *inner = [trace.add_input(x.type) for x in state]
        program, consts = trace.finish([number + 1, *body(number, *inner)])
    test = stage(lambda *args: [args[len(consts) + 1]], program.input_types)
    return control.while_loop(*consts, *state, test=test, body=program, consts=len(consts))[2:]


def _matmul(x: Array, y: Array, axis: int) -> Array:
    """An axis of `x` contracted with the first of `y`."""
    return dot_general(x, y, contract=((axis,), (0,)), batch=((), ()))


def _per_query(row: Array, tile: Array) -> Array:
    """A value for each query, repeated down a tile."""
    return spread(row, tile.shape, (0,))


def _tiled(x: Array, axis: int, count: int, size: int) -> Array:
    """An axis as `count` tiles of `size`, filled up with zeros."""
    x = resized(x, axis, 0, count * size - x.shape[axis])
    return reshape(x, shape=(*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


def _pick(x: Array, *positions: Array) -> Array:
    """x[positions]."""
    count = len(positions)
    picked = gather(x, *positions, axes=tuple(range(count)), sizes=(1,) * count)
    return reshape(picked, shape=x.shape[count:])


class _Tiles:
    def __init__(
        self, q: Array, k: Array, bias: Array, mask: Array, scale: float, causal: int | None, fill: float
    ) -> None:
        self.batch, self.queries, self.keys = q.shape[:-2], q.shape[-2], k.shape[-2]
        self.scale, self.causal, self.fill = scale, causal, fill
        self.tile_queries = _QUERY_BYTES // q.dtype.itemsize
        self.tile_keys = (
            _DYNAMIC_KEYS if is_dynamic(self.keys) else ceil_div(self.keys, ceil_div(self.keys, _KEYS))
        )
        self.columns, self.rows = (
            ceil_div(self.queries, self.tile_queries),
            ceil_div(self.keys, self.tile_keys),
        )
        self.hides = causal is not None or bias.size > 1 or mask.size > 1
        self.bias, self.mask = self._transposed(bias), self._transposed(mask)

    @property
    def parts(self) -> int:
        """Among how many tasks the backward pass divides each matrix's tiles of queries."""
        matrices = math.prod(self.batch)
        if is_dynamic(matrices, self.columns):
            return 1
        most = max(min(_BACKWARD_TASKS // matrices, _MOST_PARTS, self.columns // _LEAST_COLUMNS), 1)
        return next(n for n in range(most, 0, -1) if self.columns % n == 0)

    def _transposed(self, x: Array) -> Array:
        """A bias or a mask as [*batch, tiles of queries, tiles of keys, keys, queries], where it varies."""
        rank = len(self.batch)
        x = _tiled(x, rank + 1, *((self.rows, self.tile_keys) if x.shape[rank + 1] > 1 else (1, 1)))
        x = _tiled(x, rank, *((self.columns, self.tile_queries) if x.shape[rank] > 1 else (1, 1)))
        return move_axis(x, rank + 1, rank + 3)

    def split(self, x: Array, by_keys: bool = False) -> Array:
        """[*batch, length, ...] as [matrices, tiles, length of a tile, ...]."""
        x = reshape(x, shape=(math.prod(self.batch), *x.shape[len(self.batch) :]))
        return _tiled(x, 1, *((self.rows, self.tile_keys) if by_keys else (self.columns, self.tile_queries)))

    def joined(self, x: Array, length: int, *rest: int) -> Array:
        x = reshape(x, shape=(*self.batch, x.size // math.prod(self.batch + rest), *rest))
        return views.slice_axis(x, len(self.batch), 0, length)

    def _place(self, matrix: Array) -> list[Array]:
        return [matrix // math.prod(self.batch[n + 1 :]) % size for n, size in enumerate(self.batch)]

    def last_rows(self, *operands: Array) -> Array:
        """For each matrix and tile of queries, the last tile of keys in which something is visible.

        A hidden key has no weight, but zero times NaN or infinity is NaN. So no tile is skipped in a matrix
        whose `operands` hold those, or numbers whose products may overflow.
        """
        shape, rank = (*self.batch, self.columns, self.rows), len(self.batch)
        row = views.iota(shape=shape, axis=rank + 1)
        seen = full(True, shape, dtypes.BOOL)
        for shown in (self.mask, self.bias != -math.inf):
            shown = reduce_max(shown, axes=(rank + 2, rank + 3))
            seen &= views.broadcast(shown, shape=shape, axes=tuple(range(rank + 2)))
        if self.causal is not None:
            seen &= (
                row * self.tile_keys
                < (views.iota(shape=shape, axis=rank) + 1) * self.tile_queries + self.causal
            )
        for x in operands if self.hides else ():
            limit = math.sqrt(np.finfo(x.dtype).max / (x.shape[-1] * max(abs(self.scale), 1)))
            may_overflow = reduce_max(~(absolute(x) < limit), axes=(rank, rank + 1))
            seen |= spread(may_overflow, shape, (rank, rank + 1))
        last = reduce_max(select(seen, row, like(0, row)), axes=(rank + 1,))
        return reshape(last, shape=(math.prod(self.batch), self.columns))

    def goes_on(self, row: Array, last_row: Array, peak: Array) -> Array:
        """Hidden keys still count for a query whose visible scores are no higher than `fill`, or NaN."""
        needs_hidden = reduce_max(~(peak > like(self.fill + _UNDERFLOW, peak)), axes=(0,))
        return (row < last_row) | (needs_hidden & (row < self.rows - 1))

    def scores(self, products: Array, matrix: Array, column: Array, row: Array) -> tuple[Array, Array]:
        """A tile's scores, and which of them are visible."""
        shape = products.shape
        bias, visible = (
            views.broadcast(_pick(x, *self._place(matrix), column, row), shape=shape, axes=(0, 1))
            for x in (self.bias, self.mask)
        )
        key = views.iota(shape=shape[:1], axis=0) + row * self.tile_keys
        if self.causal is not None:  # in 32 bits, for twice as many to a vector
            first = minimum(
                maximum(key - column * self.tile_queries - self.causal, like(0, key)),
                like(self.tile_queries, key),
            )
            query = convert(views.iota(shape=shape, axis=1), dtype=dtypes.INT32)
            visible &= spread(convert(first, dtype=dtypes.INT32), shape, (1,)) <= query
        scores = select(visible, products + bias, like(self.fill, products))
        if not same(self.rows * self.tile_keys, self.keys):
            scores = select(spread(key < self.keys, shape, (1,)), scores, like(-math.inf, scores))
        return scores, visible


def _flat_tiles(x: Array) -> Array:
    return reshape(x, shape=(x.shape[0] * x.shape[1], *x.shape[2:]))


def forward(q: Array, k: Array, v: Array, bias: Array, mask: Array, **params: Any) -> list[Array]:
    tiles = _Tiles(q, k, bias, mask, **params)
    keys, values = tiles.split(k, True), tiles.split(v, True)

    def attend(number: Array, queries: Array, last_row: Array) -> list[Array]:
        matrix, column = number // tiles.columns, number % tiles.columns
        queries = move_axis(queries, 0, 1) * tiles.scale

        def step(row: Array, peak: Array, total: Array, mixed: Array) -> list[Array]:
            scores = tiles.scores(_matmul(_pick(keys, matrix, row), queries, 1), matrix, column, row)[0]
            higher = maximum(peak, reduce_max(scores, axes=(0,)))
            shift = select(higher == -math.inf, like(0, higher), higher)
            powers, decay = exp(scores - _per_query(shift, scores)), exp(peak - shift)
            return [
                tiles.goes_on(row, last_row, higher),
                higher,
                total * decay + reduce_sum(powers, axes=(0,)),
                mixed * _per_query(decay, mixed) + _matmul(_pick(values, matrix, row), powers, 0),
            ]

        empty = full(0, (tiles.tile_queries,), q.dtype)
        peak, total, mixed = _repeat(
            step, like(-math.inf, empty), empty, full(0, (v.shape[-1], tiles.tile_queries), q.dtype)
        )
        return [move_axis(mixed / _per_query(total, mixed), 0, 1), peak, total]

    result, *rows = _map(attend, _flat_tiles(tiles.split(q)), _flat_tiles(tiles.last_rows(q, k, v)))
    return [tiles.joined(result, tiles.queries, v.shape[-1]), *(tiles.joined(x, tiles.queries) for x in rows)]


def backward(
    q: Array,
    k: Array,
    v: Array,
    bias: Array,
    mask: Array,
    result: Array,
    peak: Array,
    total: Array,
    cotangent: Array,
    **params: Any,
) -> list[Array]:
    tiles = _Tiles(q, k, bias, mask, **params)
    peaks = tiles.split(peak)
    shares, overlaps = tiles.split(1 / total), tiles.split(reduce_sum(result * cotangent, axes=(q.ndim - 1,)))

    def add_to(sums: Array, row: Array, term: Array, combine: str = "add") -> Array:
        return scatter(
            sums, reshape(term, shape=(1, *term.shape)), row, axes=(0,), combine=combine, unique=True
        )

    keys, values, last_rows = tiles.split(k, True), tiles.split(v, True), tiles.last_rows(q, k, v, cotangent)
    by_column = tiles.split(q), tiles.split(cotangent), peaks, shares, overlaps, last_rows
    matrices, parts = keys.shape[0], tiles.parts
    count = tiles.columns // parts

    def one_part(number: Array, _: Array) -> list[Array]:
        matrix = number // parts

        def one_column(position: Array, by_q: Array, by_k: Array, by_v: Array) -> list[Array]:
            column = position * parts + number % parts  # so that causal parts have equal work
            queries, change, peak, share, overlap, last_row = (_pick(x, matrix, column) for x in by_column)
            queries = queries * tiles.scale
            transposed_queries, transposed_change = move_axis(queries, 0, 1), move_axis(change, 0, 1)

            def step(row: Array, by_q: Array, by_k: Array, by_v: Array) -> list[Array]:
                scores, visible = tiles.scores(
                    _matmul(_pick(keys, matrix, row), transposed_queries, 1), matrix, column, row
                )
                weights = exp(scores - _per_query(peak, scores)) * _per_query(share, scores)
                # Those that fill up a tile have no weight.
                if not same(tiles.columns * tiles.tile_queries, tiles.queries):
                    real = _per_query(
                        views.iota(shape=peak.shape, axis=0) < tiles.queries - column * tiles.tile_queries,
                        scores,
                    )
                    weights, visible = select(real, weights, like(0, weights)), visible & real
                slopes = weights * (
                    _matmul(_pick(values, matrix, row), transposed_change, 1) - _per_query(overlap, scores)
                )
                slopes = select(visible, slopes, like(0, slopes))
                return [
                    tiles.goes_on(row, last_row, peak),
                    by_q + _matmul(_pick(keys, matrix, row), slopes, 0),
                    add_to(by_k, row, _matmul(slopes, queries, 1)),
                    add_to(by_v, row, _matmul(weights, change, 1)),
                ]

            own, by_k, by_v = _repeat(step, zeros(transposed_queries.type), by_k, by_v)
            by_q = add_to(by_q, position, move_axis(own, 0, 1) * tiles.scale, "set")
            return [position < count - 1, by_q, by_k, by_v]

        shapes = (count, *by_column[0].shape[2:]), keys.shape[1:], values.shape[1:]
        return _repeat(one_column, *[full(0, shape, q.dtype) for shape in shapes])

    numbers = views.iota(shape=(matrices * parts,), axis=0)
    by_q, *sums = (reshape(y, shape=(matrices, parts, *y.shape[1:])) for y in _map(one_part, numbers))
    results = [move_axis(by_q, 1, 2), *(reduce_sum(y, axes=(1,)) for y in sums)]
    return [tiles.joined(y, *x.shape[-2:]) for x, y in zip((q, k, v), results)]
