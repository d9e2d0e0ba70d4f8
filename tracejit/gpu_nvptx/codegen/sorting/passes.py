"""A radix sort of rows by their first operand, from the least significant digit.

A row that fits a tile is sorted by one block, in one kernel. A longer one is divided into chunks, with a
block for each, and takes two kernels for each digit: one counts the digits of each chunk, and the other adds
up the counts and moves the elements. Blocks meet only between kernels, so they may run in any order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.sorting.tiles import (
    DIGIT_BITS,
    DIGITS,
    Tile,
    digit_of,
    ordered_bits,
    raw_dtype,
)
from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import INDEX, Constant, Expr
from tracejit.kernels.ir.index import round_up
from tracejit.kernels.ir.steps import Buffer, CustomKernel
from tracejit.lower_mlir.builder import Cell, Value
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter, delinearize
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.trace.dtypes import UINT32
from tracejit.trace.sizes import ceil_div, hint, is_dynamic

_SORT_THREADS, _ITEMS = 512, 8
"""A tile has this many threads and elements for each: 4,096 of 8 bytes fit in shared memory."""
_SORT_BLOCKS = 256
"""Enough to fill a large GPU. Each reads the counts of all the chunks of its row, so more would cost more."""
_COUNTS_IN_FLIGHT = 16
"""How many chunks' counts a thread asks for before it waits for one."""


class _Scratch(NamedTuple):
    offset: int


_Array = Buffer | Expr | _Scratch
"""Where an operand is between two passes. An Expr is a literal."""


def _pointer(code: GpuBuilder, array: _Array) -> str:
    if isinstance(array, _Scratch):
        return code.address(code.pointer("scratch"), code.constant(array.offset))
    assert isinstance(array, Buffer)
    return code.pointer(array)


def _load(code: GpuBuilder, array: _Array, dtype: np.dtype, offsets: Sequence[Value]) -> list[Value]:
    """The bits of some elements."""
    raw = raw_dtype(dtype)
    if isinstance(array, Constant):
        return [code.constant_bits(array.bits, raw)] * len(offsets)
    if isinstance(array, Expr):
        value = ExpressionWriter(code.pointer).value(Scope(code), array)
        return [code.cast(code.to_memory(value), raw, bits=True)] * len(offsets)
    pointer = _pointer(code, array)
    return [code.load(code.address(pointer, offset, raw), raw) for offset in offsets]


def _store(
    code: GpuBuilder,
    array: _Array,
    values: Sequence[Value],
    offsets: Sequence[Value],
    inside: Sequence[Value],
) -> None:
    pointer = _pointer(code, array)
    for value, offset, is_inside in zip(values, offsets, inside):
        with code.when(is_inside):
            code.store(value, code.address(pointer, offset, value.dtype))


def _within(span: Span, places: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The offsets of places that count from a span's start, clamped to it, and which are inside it."""
    code = span.start.code
    last = code.cast(span.length().minimum(_SORT_THREADS * _ITEMS), UINT32) - 1
    return [span.start + code.cast(x.minimum(last), INDEX) for x in places], [x <= last for x in places]


class _Sort:
    def __init__(self, step: CustomKernel) -> None:
        assert step.params["keys"] == 1
        self.step, self.dtypes = step, [x.dtype for x in step.results]
        self.key_dtype, shape = self.dtypes[0], step.types[0].shape
        self.rows, self.length = math.prod(shape[:-1]), shape[-1]
        self.itemsize = max(UINT32.itemsize, *(x.itemsize for x in self.dtypes))
        self.shifts = range(0, 8 * self.key_dtype.itemsize, DIGIT_BITS)


class _SortInBlock(_Sort):
    """The keys and their first places go through all the passes. Each operand then moves once."""

    def grids(self) -> list[Grid]:
        self.threads = DIGITS if self.length <= DIGITS * _ITEMS else _SORT_THREADS
        return [Grid(self._write, self.rows, self.threads)]

    def _write(self, code: GpuBuilder) -> None:
        tile = Tile(code, self.threads, ceil_div(self.length, self.threads), self.itemsize)
        first = code.block_id() * self.length
        offsets, inside = _within(Span(first, first + self.length), tile.places)
        raw_keys = _load(code, self.step.inputs[0], self.key_dtype, offsets)
        keys = [Cell(code, ordered_bits(x, self.key_dtype)) for x in raw_keys]
        origins = [Cell(code, place) for place in tile.places]
        with code.loop(0, self.shifts.stop, DIGIT_BITS) as shift:
            digits = [digit_of(key.get(), code.cast(shift, key.dtype)) for key in keys]
            ranks = tile.rank(digits, inside)[0]
            for cells in (keys, origins):
                for cell, value in zip(cells, tile.exchange([x.get() for x in cells], ranks, tile.places)):
                    cell.set(value)
        for n, (source, result) in enumerate(zip(self.step.inputs, self.step.results)):
            values = _load(code, source, result.dtype, offsets) if n else raw_keys
            _store(
                code, result, tile.exchange(values, tile.places, [x.get() for x in origins]), offsets, inside
            )


class _SortInChunks(_Sort):
    """The passes write to the scratch and to the results in turn, so that the last writes the results."""

    def grids(self) -> list[Grid]:
        self.tile_length = _SORT_THREADS * _ITEMS
        # The counts that all blocks read grow as the square of the chunks, and stay below the keys' bytes.
        most = max(math.isqrt(hint(self.length) // DIGITS), 2)
        most = min(most, _SORT_BLOCKS if is_dynamic(self.rows) else ceil_div(_SORT_BLOCKS, self.rows))
        self.chunk_length = ceil_div(self.length, most * self.tile_length) * self.tile_length
        self.chunks = ceil_div(self.length, self.chunk_length)
        self.in_flight = min(most, _COUNTS_IN_FLIGHT)
        blocks, spares = self.rows * self.chunks, list[_Array]()
        nbytes = blocks * DIGITS * UINT32.itemsize
        for result in self.step.results if len(self.shifts) > 1 else ():
            spares.append(_Scratch(nbytes))
            nbytes += round_up(result.nbytes, ACCESS_BYTES)
        sources: Sequence[_Array] = self.step.inputs
        writers = []
        for n, shift in enumerate(self.shifts):
            targets: Sequence[_Array] = self.step.results if (len(self.shifts) - n) % 2 else spares
            writers.append(functools.partial(self._count, sources[0], shift))
            writers.append(functools.partial(self._move, sources, targets, shift))
            sources = targets
        return [Grid(write, blocks, _SORT_THREADS, nbytes) for write in writers]

    def _chunk(self, code: GpuBuilder) -> tuple[Value, Value, Span]:
        """The block's row, its chunk's number in that, and the chunk's elements."""
        row, chunk = delinearize(code, code.block_id(), (self.rows, self.chunks))
        first = row * code.constant(self.length)
        start = first + chunk * code.constant(self.chunk_length)
        stop = (start + code.constant(self.chunk_length)).minimum(first + code.constant(self.length))
        return row, chunk, Span(start, stop)

    def _count_address(self, code: GpuBuilder, block: Value, digit: Value) -> str:
        return code.address(code.pointer("scratch"), block * DIGITS + code.cast(digit, INDEX), UINT32)

    def _count(self, source: _Array, shift: int, code: GpuBuilder) -> None:
        span, thread, counts = self._chunk(code)[2], code.thread_id(), code.shared(DIGITS * UINT32.itemsize)
        with code.when(thread < DIGITS):
            code.store(code.constant(0, UINT32), code.address(counts, thread, UINT32))
        code.barrier()
        places = [code.cast(thread, UINT32) + n * _SORT_THREADS for n in range(_ITEMS)]
        with code.loop(span.start, span.stop, self.tile_length) as start:
            offsets, inside = _within(Span(start, span.stop), places)
            for raw, is_inside in zip(_load(code, source, self.key_dtype, offsets), inside):
                digit = code.cast(digit_of(ordered_bits(raw, self.key_dtype), shift), INDEX)
                with code.when(is_inside):
                    code.atomically(ops.ADD, code.address(counts, digit, UINT32), code.constant(1, UINT32))
        code.barrier()
        with code.when(thread < DIGITS):
            count = code.load(code.address(counts, thread, UINT32), UINT32)
            code.store(count, self._count_address(code, code.block_id(), thread))

    def _first_place(self, tile: Tile, row: Value, chunk: Value) -> Value:
        """Where the chunk's first element with the thread's own digit goes."""
        code = tile.code
        zero, chunks = code.constant(0), code.constant(self.chunks)
        total, earlier = Cell(code, zero), Cell(code, zero)
        with code.when(tile.owns_digit), code.loop(0, chunks, self.in_flight) as first:
            for other in (first + n for n in range(self.in_flight)):
                address = self._count_address(code, row * chunks + other.minimum(chunks - 1), tile.own_digit)
                count = code.cast(code.load(address, UINT32), INDEX)
                total.set(total.get() + code.select(other < chunks, count, zero))
                earlier.set(earlier.get() + code.select(other < chunk, count, zero))
        return row * code.constant(self.length) + tile.sum_below(total.get()) + earlier.get()

    def _move(
        self, sources: Sequence[_Array], targets: Sequence[_Array], shift: int, code: GpuBuilder
    ) -> None:
        """A tile is sorted in shared memory first, so that elements with one digit are stored together."""
        tile, (row, chunk, span) = Tile(code, _SORT_THREADS, _ITEMS, self.itemsize), self._chunk(code)
        following = Cell(code, self._first_place(tile, row, chunk))

        def digits(raw_keys: Sequence[Value]) -> list[Value]:
            return [digit_of(ordered_bits(x, self.key_dtype), shift) for x in raw_keys]

        with code.loop(span.start, span.stop, self.tile_length) as start:
            offsets, inside = _within(Span(start, span.stop), tile.places)
            raw_keys = _load(code, sources[0], self.key_dtype, offsets)
            ranks, first, count = tile.rank(digits(raw_keys), inside)
            with code.when(tile.owns_digit):
                distance = following.get() - code.cast(first, INDEX)
                code.store(distance, tile.element(tile.digit_table, tile.own_digit, INDEX))
                following.set(following.get() + code.cast(count, INDEX))
            raw_keys = tile.exchange(raw_keys, ranks, tile.places)
            destinations = [
                code.load(tile.element(tile.digit_table, digit, INDEX), INDEX) + code.cast(place, INDEX)
                for digit, place in zip(digits(raw_keys), tile.places)
            ]
            _store(code, targets[0], raw_keys, destinations, inside)
            for source, target, dtype in zip(sources[1:], targets[1:], self.dtypes[1:]):
                values = tile.exchange(_load(code, source, dtype, offsets), ranks, tile.places)
                _store(code, target, values, destinations, inside)


def sort_grids(step: CustomKernel, capability: int) -> list[Grid]:
    length = step.types[0].shape[-1]
    fits_tile = not is_dynamic(length) and length <= _SORT_THREADS * _ITEMS
    return (_SortInBlock(step) if fits_tile else _SortInChunks(step)).grids()
