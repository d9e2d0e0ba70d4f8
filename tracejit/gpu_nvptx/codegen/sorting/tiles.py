"""One block's part in a radix sort: ordering a tile of elements by a digit, stably."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, WARP, GpuBuilder
from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import INDEX
from tracejit.lower_mlir.builder import Value
from tracejit.trace import dtypes
from tracejit.trace.dtypes import UINT16, UINT32

DIGIT_BITS = 8
"""With this many, a block has a thread for each value of a digit."""
DIGITS = 1 << DIGIT_BITS


def raw_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def ordered_bits(raw: Value, dtype: np.dtype) -> Value:
    """From a key's bits, an unsigned integer that sorts as it does, in as many bits of 32 or 64.

    Zeros are equal, and NaNs equal and greatest.
    """
    code, sign = raw.code, 1 << 8 * dtype.itemsize - 1
    bits = code.cast(raw, UINT32) if dtype.itemsize < UINT32.itemsize else raw
    if dtype not in dtypes.FLOATING:
        return bits ^ sign if dtype.kind == "i" else bits
    magnitude, infinity = bits & (sign - 1), np.array(np.inf, dtype).view(raw.dtype).item()
    number = code.select(bits < sign, magnitude + sign, sign - magnitude)
    return code.select(magnitude > infinity, bits.operand(2 * sign - 1), number)


def digit_of(key: Value, shift: Value | int) -> Value:
    return key.code.cast(key >> shift, UINT32) & (DIGITS - 1)


class Tile:
    """Each thread holds `items` elements. A warp's are consecutive, and it takes them 32 at a time."""

    def __init__(self, code: GpuBuilder, threads: int, items: int, itemsize: int) -> None:
        """`itemsize` is that of the widest values that will be exchanged."""
        assert threads % DIGITS == 0
        self.code, self.warps = code, threads // WARP
        thread = code.cast(code.thread_id(), UINT32)
        self.lane, self.warp = thread & (WARP - 1), thread.trunc_div(WARP)
        self.own_digit, self.owns_digit = thread & (DIGITS - 1), thread < DIGITS
        self.places = [self.warp * (items * WARP) + self.lane + n * WARP for n in range(items)]
        """Where this thread's elements are in the tile."""
        sizes = [self.warps * DIGITS * UINT16.itemsize, 8 * DIGITS, 8 * DIGITS // WARP]
        shared = code.shared(sum(sizes) + threads * items * itemsize)
        self._counters, self.digit_table, self._warp_totals, self._staging = (
            code.address(shared, sum(sizes[:n])) for n in range(len(sizes) + 1)
        )
        """The `digit_table` has an index for each digit, and is the caller's to use."""

    def element(self, pointer: str, place: Value, dtype: np.dtype) -> str:
        return self.code.address(pointer, self.code.cast(place, INDEX), dtype)

    def _counter(self, warp: Value | int, digit: Value) -> str:
        return self.element(self._counters, digit + warp * DIGITS, UINT16)

    def _warp_barrier(self) -> None:
        every_lane = self.code.constant(2**WARP - 1, UINT32).name
        self.code.emit(f'llvm.call_intrinsic "llvm.nvvm.bar.warp.sync"({every_lane}) : (i32) -> ()')

    def _peers(self, digit: Value) -> Value:
        """A bit for each lane with the same digit. `match.any` takes a step for each different one."""
        code = self.code
        peers = every_lane = code.constant(2**WARP - 1, UINT32)
        for bit in range(DIGIT_BITS):
            is_set = digit & (1 << bit) != 0
            call = f'"llvm.nvvm.vote.ballot.sync"({every_lane.name}, {is_set.name}) : (i32, i1) -> i32'
            votes = code.define(f"llvm.call_intrinsic {call}", UINT32)
            peers &= code.select(is_set, votes, ~votes)
        return peers

    def _ranks_in_warp(self, digits: Sequence[Value]) -> list[Value]:
        """How many earlier elements of its warp have each one's digit. The counters get the totals."""
        code, ranks, width = self.code, [], DIGITS // WARP
        zeros = code.constant(0, UINT32, width // 2)
        code.store(zeros, self._counter(self.warp, self.lane * width), alignment=ACCESS_BYTES)
        lower_lanes = (self.lane.operand(1) << self.lane) - 1
        for digit in digits:
            peers, counter = self._peers(digit), self._counter(self.warp, digit)
            self._warp_barrier()
            earlier = code.cast(code.load(counter, UINT16), UINT32)
            ranks.append(earlier + code.apply(ops.POPCOUNT, peers & lower_lanes))
            self._warp_barrier()
            with code.when(peers >> self.lane == 1):  # the last of them
                code.store(code.cast(ranks[-1] + 1, UINT16), counter)
        return ranks

    def sum_below(self, count: Value) -> Value:
        """Given a count for this thread's own digit, the sum of those of the lower digits.

        It has a barrier, and there must be another before it is called again.
        """
        code, total = self.code, count
        below = zero = count.operand(0)
        for distance in (1 << level for level in range(WARP.bit_length() - 1)):
            other = code.shuffle_xor(total, distance)
            below, total = below + code.select(self.lane & distance != 0, other, zero), total + other
        with code.when(self.owns_digit & (self.lane == 0)):
            code.store(total, self.element(self._warp_totals, self.warp, count.dtype))
        code.barrier()
        for warp in range(DIGITS // WARP - 1):
            total = code.load(code.address(self._warp_totals, warp, count.dtype), count.dtype)
            below += code.select(self.warp > warp, total, zero)
        return below

    def rank(self, digits: Sequence[Value], inside: Sequence[Value]) -> tuple[list[Value], Value, Value]:
        """Each element's place in the sorted tile, and the start and the count of the thread's own digit.

        The elements that are not `inside` must be the tile's last, and stay so.
        """
        code = self.code
        digits = [code.select(x, digit, digit.operand(DIGITS - 1)) for x, digit in zip(inside, digits)]
        ranks = self._ranks_in_warp(digits)
        code.barrier()
        counters = [self._counter(warp, self.own_digit) for warp in range(self.warps)]
        sums = [self.lane.operand(0)]
        for counter in counters:
            sums.append(sums[-1] + code.cast(code.load(counter, UINT16), UINT32))
        start = self.sum_below(sums[-1])
        with code.when(self.owns_digit):
            for counter, earlier in zip(counters, sums):
                code.store(code.cast(start + earlier, UINT16), counter)
        code.barrier()
        firsts = [code.cast(code.load(self._counter(self.warp, digit), UINT16), UINT32) for digit in digits]
        return [first + rank for first, rank in zip(firsts, ranks)], start, sums[-1]

    def exchange(self, values: Sequence[Value], to: Sequence[Value], wanted: Sequence[Value]) -> list[Value]:
        """Put each value at a place in the tile, and take those at the `wanted` places."""
        code, dtype = self.code, values[0].dtype
        for value, place in zip(values, to):
            code.store(value, self.element(self._staging, place, dtype))
        code.barrier()
        taken = [code.load(self.element(self._staging, place, dtype), dtype) for place in wanted]
        code.barrier()
        return taken
