"""Aligned memory, and the pool that large results and temporaries come from."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np

ALIGNMENT = 64
POOLED_BYTES = 64 * 1024
"""Smaller blocks come straight from Python's allocator, which reuses them well."""
POOL_LIMIT = 1 << 30


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`, but all except tiny arrays start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size < 1024:
        return np.empty(shape, dtype)
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


class MemoryView:
    """Shows NumPy some read-only bytes, and keeps their owner alive for as long as any view lives."""

    def __init__(self, owner: Any, address: int, size: int) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}


class Block:
    """Memory on loan from the pool. It goes back when the last array or view of it dies."""

    __slots__ = ("address", "memory", "pool")

    def __init__(self, pool: Pool, memory: np.ndarray, address: int) -> None:
        self.pool, self.memory, self.address = pool, memory, address

    def __del__(self) -> None:
        self.pool.give_back(self.memory, self.address)


class Pool:
    """Free blocks by size class. Fresh memory costs a page fault every 4 KB, and reused memory none.

    There is no lock, because a block can be given back from anywhere, a garbage collection inside
    `take` included. Each step is atomic by itself, and `idle_bytes` only steers the trimming.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.idle_bytes = limit, 0
        self.free: dict[int, list[tuple[np.ndarray, int]]] = collections.defaultdict(list)

    def take(self, size: int) -> tuple[Block, int]:
        """A block of at least `size` bytes, and its address."""
        step = 1 << max(size.bit_length() - 4, 6)
        size = -(-size // step) * step
        try:
            memory, address = self.free[size].pop()
            self.idle_bytes -= size
        except IndexError:
            memory = self._allocate(size)
            address = memory.ctypes.data
        return Block(self, memory, address), address

    def _allocate(self, size: int) -> np.ndarray:
        try:
            return aligned_empty((size,), np.dtype(np.uint8))
        except (MemoryError, ValueError):
            if self.idle_bytes == 0:
                raise MemoryError(f"cannot allocate {size:,} bytes for a compiled function.") from None
        self.clear()
        return self._allocate(size)

    def give_back(self, memory: np.ndarray, address: int) -> None:
        if self.idle_bytes + memory.size > self.limit:
            self.clear()
        if memory.size <= self.limit:
            self.idle_bytes += memory.size
            self.free[memory.size].append((memory, address))

    def clear(self) -> None:
        self.free.clear()
        self.idle_bytes = 0


pool = Pool(POOL_LIMIT)
