"""A cache of device memory, because asking the driver is slow and giving memory back waits for the GPU."""

from __future__ import annotations

import gc
from typing import NoReturn

from tracejit.gpu_nvptx.driver.interface import Driver

SMALLEST_STEP = 256
LARGEST_STEP = 32 << 20


def size_class(nbytes: int) -> int:
    """`nbytes` rounded up by at most an eighth, and by less where that would be a lot of memory."""
    step = min(max((1 << nbytes.bit_length()) >> 4, SMALLEST_STEP), LARGEST_STEP)
    return max(-(-nbytes // step), 1) * step


class Allocation:
    """`nbytes` of device memory at `address`, on loan until this object is dropped."""

    __slots__ = ("__weakref__", "_home", "address", "nbytes")

    def __init__(self, home: list[int], address: int, nbytes: int) -> None:
        self._home, self.address, self.nbytes = home, address, nbytes

    def __del__(self) -> None:
        self._home.append(self.address)

    def __reduce__(self) -> NoReturn:
        # A copy would give the same memory back a second time.
        raise TypeError("device memory cannot be copied or pickled. Use device_get to fetch its values.")


class Allocator:
    """Idle blocks by size class.

    A block may be reused while kernels that use it are still queued: the driver has one stream, so the
    next owner's work comes after them. There is no lock, because a block can come back from anywhere, a
    garbage collection inside `take` included. Each step is one atomic operation on a list or a dict.

    With `exact`, sizes are not rounded up, so that the simulator sees an access just past an array's end.
    """

    def __init__(self, driver: Driver, *, exact: bool = False) -> None:
        self.driver, self._exact = driver, exact
        self._idle: dict[int, list[int]] = {}
        self._sizes: dict[int, int] = {}

    def take(self, nbytes: int) -> Allocation:
        """Memory with undefined contents. Even zero bytes get an address of their own."""
        if nbytes < 0:
            raise ValueError(f"take: expected a size of 0 bytes or more, but got {nbytes}.")
        size = max(nbytes, 1) if self._exact else size_class(nbytes)
        home = self._idle.setdefault(size, [])
        try:
            address = home.pop()
        except IndexError:
            return Allocation(home, self._allocate(size, nbytes), nbytes)
        allocation = Allocation(home, address, nbytes)
        self.driver.forget(address, size)
        return allocation

    def _allocate(self, size: int, wanted: int) -> int:
        address = self._try(size)
        if address is None:
            self.clear()
            address = self._try(size)
        if address is None:
            gc.collect()  # Python does not know that unreachable cycles hold device memory.
            self.clear()
            address = self._try(size)
        if address is None:
            device = self.driver.properties
            raise MemoryError(
                f"cannot allocate {wanted:,} bytes on {device.name}: arrays hold {self.bytes_in_use:,} of "
                f"its {device.memory_bytes:,} bytes. Drop arrays that are no longer needed, or use "
                "smaller ones."
            )
        self._sizes[address] = size
        return address

    def _try(self, size: int) -> int | None:
        try:
            return self.driver.allocate(size)
        except MemoryError:
            return None

    def clear(self) -> None:
        """Give every idle block back to the driver."""
        for home in self._idle.copy().values():
            while True:
                try:
                    address = home.pop()
                except IndexError:
                    break
                del self._sizes[address]
                self.driver.free(address)

    @property
    def bytes_cached(self) -> int:
        """The size of the idle blocks."""
        return sum(size * len(home) for size, home in self._idle.copy().items())

    @property
    def bytes_in_use(self) -> int:
        """The size of the blocks on loan, rounding included."""
        return sum(self._sizes.copy().values()) - self.bytes_cached
