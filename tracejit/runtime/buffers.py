"""Aligned memory, and the pool that large results and temporaries come from."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np

from tracejit.runtime.process import cgroups

ALIGNMENT = 64
"""A cache line, and the widest vector."""
_ALIGNED_BYTES = 1024
"""Aligning a smaller array would take longer than its unaligned loads do."""
POOLED_BYTES = 64 * 1024
"""Smaller blocks come straight from Python's allocator, which reuses them well."""
_MEMORY_LIMIT = cgroups.memory_limit()
POOL_LIMIT = int(min(1 << 30, _MEMORY_LIMIT / 8))
"""The most idle memory that the pool keeps."""
CEILING = _MEMORY_LIMIT + cgroups.swap_bytes()
"""The system grants a larger block than this, and then kills the process that fills it."""


def require_room(size: int, purpose: str) -> None:
    if size > CEILING:
        raise MemoryError(
            f"cannot allocate {size:,} bytes for {purpose}: the process's cgroup allows {CEILING:,}."
        )


def _allocate(size: int, purpose: str) -> np.ndarray:
    """Bytes that start on a cache line. The pool gives up its idle blocks before this fails."""
    require_room(size, purpose)
    while True:
        try:
            raw = np.empty(size + ALIGNMENT, np.uint8)
            start = -raw.ctypes.data % ALIGNMENT
            return raw[start : start + size]
        except (MemoryError, ValueError):
            if not pool.clear():
                raise MemoryError(f"cannot allocate {size:,} bytes for {purpose}.") from None


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`, but all except tiny arrays start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGNED_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _allocate(size, "an array"))


class MemoryView:
    """Shows NumPy some read-only bytes, and keeps their owner alive for as long as any view lives."""

    def __init__(self, owner: Any, address: int, size: int) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}


class PooledBlock:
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

    def take(self, size: int) -> tuple[PooledBlock, int]:
        """A block of at least `size` bytes, and its address."""
        step = 1 << max(size.bit_length() - 4, 6)  # eight size classes to each power of two
        size = -(-size // step) * step
        try:
            memory, address = self.free[size].pop()
            self.idle_bytes -= size
        except IndexError:
            memory = _allocate(size, "a compiled function")
            address = memory.ctypes.data
        return PooledBlock(self, memory, address), address

    def give_back(self, memory: np.ndarray, address: int) -> None:
        if self.idle_bytes + memory.size > self.limit:
            self.clear()
        if memory.size <= self.limit:
            self.idle_bytes += memory.size
            self.free[memory.size].append((memory, address))

    def clear(self) -> bool:
        """Free the idle blocks, and say whether there were any."""
        had_any, self.idle_bytes = self.idle_bytes > 0, 0
        self.free.clear()
        return had_any


pool = Pool(POOL_LIMIT)


def bytes_of(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8)
