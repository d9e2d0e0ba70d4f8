"""Matrices in shared memory without bank conflicts, and the fragments that a warp takes from them.

A *fragment* here is 16 rows (or columns) by 32 bytes of the contraction: four words in each thread. Counted
in words, those of f16, bf16 and tf32 lie alike. Thread 4g + t of a warp has words t and t + 4 of rows g and
g + 8. Of each 16 x 8 tile of sums, it has columns 2t and 2t + 1 in the same rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, AMPERE, WARP, GpuBuilder
from tracejit.lower_mlir.builder import INT32, Value
from tracejit.trace import dtypes

FRAGMENT_ROWS, FRAGMENT_BYTES = 16, 32
_BANKS_BYTES = 128
"""One word from each bank of shared memory."""
_TILE_ROWS = _BANKS_BYTES // ACCESS_BYTES
"""`ldmatrix` reads 16 bytes from each of this many rows at once."""


def mma_kind(dtype: np.dtype, tf32: bool, capability: int) -> str | None:
    """PTX's name for the type in which tensor cores take such operands, if they do."""
    if dtype == dtypes.FLOAT16:
        return "f16"
    if capability < AMPERE:
        return None
    return "bf16" if dtype == dtypes.BFLOAT16 else "tf32" if tf32 and dtype == dtypes.FLOAT32 else None


class SharedLayout(NamedTuple):
    """Rows that lie `pitch` bytes apart. A byte's place in its row is XORed with `(row << shift) & mask`."""

    pitch: int
    shift: int = 0
    mask: int = 0

    @staticmethod
    def swizzled(row_bytes: int) -> SharedLayout:
        """For `ldmatrix`, with no padding. A row has a power of two of bytes."""
        span = min(row_bytes, _BANKS_BYTES)
        return SharedLayout(row_bytes, (span // _TILE_ROWS).bit_length() - 1, span - ACCESS_BYTES)

    @staticmethod
    def swizzled_words(row_bytes: int) -> SharedLayout:
        """For a warp that reads 8 words from each of 4 rows."""
        return SharedLayout(row_bytes, FRAGMENT_BYTES.bit_length() - 1, _BANKS_BYTES - FRAGMENT_BYTES)

    @staticmethod
    def padded(row_bytes: int) -> SharedLayout:
        """For rows of any length: an odd number of 16-byte pieces puts 8 neighbours in different banks."""
        return SharedLayout(row_bytes | ACCESS_BYTES)

    def address(self, base: str, row: Value, byte: Value, down: int = 0, across: int = 0) -> str:
        """Of `byte + across` in `row + down`. Most of the constants go into the instruction."""
        code, low_down, low_across = row.code, 0, 0
        assert isinstance(code, GpuBuilder)
        if self.mask:
            low_down, low_across = down % _TILE_ROWS, across % _BANKS_BYTES
            row = row + low_down
            byte = (byte + low_across) ^ (row << self.shift & self.mask)
        start = code.address(base, row * self.pitch + byte)
        return code.address(start, (down - low_down) * self.pitch + across - low_across)


class Fragments:
    """One warp's loads and multiplications. Positions are 32-bit Values, each with a constant to add."""

    def __init__(self, code: GpuBuilder, kind: str, capability: int) -> None:
        self.code, self.kind, self.capability = code, kind, capability
        self.itemsize = 4 if kind == "tf32" else 2
        self.length = FRAGMENT_BYTES // self.itemsize
        """A fragment's steps of the contraction."""
        lane = code.cast(code.thread_id(), INT32) & WARP - 1
        self.group, self.member = lane >> 2, lane & 3
        self._tile_row, self._tile = lane & _TILE_ROWS - 1, (lane >> 3 & 1, lane >> 4)

    def rounded(self, words: Sequence[Value]) -> list[Value]:
        """Tensor cores alone would truncate float32."""
        return list(map(self.code.to_tf32, words) if self.kind == "tf32" else words)

    def _halves(self, is_left: bool) -> tuple[Value, Value]:
        """Which half of the rows, and of the contraction, this thread addresses for `ldmatrix`."""
        return self._tile if is_left else self._tile[::-1]

    def load(
        self, base: str, layout: SharedLayout, first: Value, outer: int, k: int, is_left: bool
    ) -> list[Value]:
        """The fragment at (`first + outer`, `k`), of a matrix whose rows run along the contraction."""
        down, across = self._halves(is_left)
        row = first + down * _TILE_ROWS + self._tile_row
        address = layout.address(base, row, across * ACCESS_BYTES, outer, k * self.itemsize)
        return self.rounded(self.code.load_matrices(address, transposed=False))

    def load_transposed(
        self,
        base: str,
        layout: SharedLayout,
        first: Value,
        outer: int,
        k: int,
        is_left: bool,
        paired: bool = False,
    ) -> list[Value]:
        """The same, of a matrix with a row for each step of the contraction.

        If `paired`, tf32's words t and t + 4 are steps 2t and 2t + 1, which is how sums lie in a thread.
        """
        code, size = self.code, self.itemsize
        if self.kind != "tf32":
            across, down = self._halves(is_left)
            row, byte = down * _TILE_ROWS + self._tile_row, first * size + across * ACCESS_BYTES
            return code.load_matrices(layout.address(base, row, byte, k, outer * size), transposed=True)
        # `ldmatrix` transposes only 16-bit elements.
        row, second = (self.member * 2, 1) if paired else (self.member, 4)
        halves = [(n % 2, n // 2) if is_left else (n // 2, n % 2) for n in range(4)]
        addresses = [
            layout.address(
                base, row, (first + self.group) * size, k + down * second, (outer + across * 8) * size
            )
            for across, down in halves
        ]
        return self.rounded([code.load(address, INT32) for address in addresses])

    def multiply_add(
        self, left: Sequence[Value], right: Sequence[Value], sums: Sequence[Value]
    ) -> list[Value]:
        """Add to 16 x 16 sums: two tiles side by side, each with 2 in row g and then 2 in row g + 8."""
        results: list[Value] = []
        words = 2 if self.capability >= AMPERE else 1
        for tile in range(2):
            totals, column = sums[4 * tile : 4 * tile + 4], right[2 * tile : 2 * tile + 2]
            for n in range(0, 2, words):
                factors = left[2 * n : 2 * (n + words)], column[n : n + words]
                totals = self.code.mma(self.kind, self.length * words // 2, *factors, totals)
            results += totals
        return results
