"""Allocations and variables: where they lie, what they hold, and which of their bytes have been written."""

from __future__ import annotations

import bisect
import mmap
import sys
from collections.abc import Iterable

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import U8
from tracejit.gpu_nvptx.simulator.machine.races import AccessHistory

WINDOWS = {"generic": 0, "global": 0, "shared": 1 << 40, "local": 2 << 40, "const": 3 << 40, "param": 4 << 40}
"""What turns an address in each space into a generic address."""
VARIABLE_AREAS = {**WINDOWS, "global": 5 << 40}
HEAP_START = 16 << 40

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def _lazy_zeros(nbytes: int) -> np.ndarray:
    if nbytes < 1 << 24:
        return np.zeros(nbytes, U8)
    return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE), U8)


class Region:
    """One allocation or variable, at generic addresses from `start` up to `end`.

    A shared variable has a copy for each block, and a local one for each thread: `copies` is their shape.
    """

    def __init__(self, name: str, space: str, start: int, nbytes: int, copies: tuple[int, int] = (1, 1)):
        self.name = name
        self.space = space
        self.start = start
        self.end = start + nbytes
        # Padding to the widest access lets any aligned address index a view of the bytes.
        self.origin = start & -16
        self.stride = (self.end + 15 & -16) - self.origin
        count = copies[0] * copies[1]
        self.copy_offsets = None if count == 1 else (np.arange(count) * self.stride).reshape(copies)
        self.data = _lazy_zeros(count * self.stride)
        self.written = _lazy_zeros(count * self.stride)
        self.history: AccessHistory | None = None

    def span(self, address: int, nbytes: int) -> slice:
        """Where these addresses lie in `data` and `written`."""
        return slice(address - self.origin, address - self.origin + nbytes)

    def fill(self, address: int, contents: np.ndarray) -> None:
        """Write bytes from the host."""
        span = self.span(address, len(contents))
        self.data[span] = contents
        self.written[span] = 1

    def forget(self, address: int, nbytes: int) -> None:
        """Count these bytes as never written."""
        span = self.span(address, nbytes)
        if 2 * nbytes <= self.stride:
            self.written[span] = 0
            return
        # Starting afresh leaves the pages of a huge allocation untouched.
        old, self.written = self.written, _lazy_zeros(self.stride)
        self.written[: span.start] = old[: span.start]
        self.written[span.stop :] = old[span.stop :]


class AddressSpace:
    """Regions in order of address."""

    def __init__(self, regions: Iterable[Region] = ()) -> None:
        self.regions = sorted(regions, key=lambda region: region.start)
        self.starts = [region.start for region in self.regions]

    def append(self, region: Region) -> None:
        """Add a region that lies above all the others."""
        self.regions.append(region)
        self.starts.append(region.start)

    def remove(self, region: Region) -> None:
        """Take a region away."""
        index = bisect.bisect_left(self.starts, region.start)
        del self.regions[index], self.starts[index]

    def find(self, address: int, nbytes: int) -> Region | None:
        """The region that holds all these bytes."""
        index = bisect.bisect_right(self.starts, address) - 1
        return self.regions[index] if index >= 0 and address + nbytes <= self.regions[index].end else None

    def locate(self, address: int) -> str:
        """Say where a stray address lies."""
        index = bisect.bisect_right(self.starts, address)
        for region in self.regions[max(index - 1, 0) : index + 1]:
            if region.start - (1 << 19) <= address < region.end + (1 << 19):
                size = region.end - region.start
                return f"at offset {address - region.start} of {region.name}, which has {size} bytes"
        return f"at {address:#x}, which is in no live allocation or variable"


class Heap(AddressSpace):
    """The device's allocations. They lie far apart, and an address is never given out twice."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.available = capacity
        self._next = HEAP_START

    def allocate(self, nbytes: int) -> int:
        """The address of a new allocation."""
        if nbytes > self.available:
            raise MemoryError(f"allocate: asked for {nbytes} bytes, but the device has {self.available} free")
        # An odd multiple of 256, since no more than that is promised.
        address = self._next + 256
        self.append(Region(f"the allocation at {address:#x}", "global", address, nbytes))
        self.available -= nbytes
        self._next += ((nbytes >> 37) + 1) << 37
        return address

    def free(self, region: Region) -> None:
        """End an allocation's life."""
        self.remove(region)
        self.available += region.end - region.start

    def locate(self, address: int) -> str:
        """Say where a stray address lies, which may be in a freed allocation."""
        first = (address & -(1 << 36)) + 256
        if HEAP_START <= address < self._next and not first & 1 << 36 and self.find(first, 0) is None:
            return f"at {address:#x}, in an allocation that has been freed"
        return super().locate(address)
