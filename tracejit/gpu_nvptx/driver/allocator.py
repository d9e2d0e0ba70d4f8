"""A cache of device memory, because asking the driver is slow and giving memory back waits for the GPU."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tracejit.gpu_nvptx.driver.interface import Driver

SMALLEST_STEP = 256
LARGEST_STEP = 32 << 20
WAITING_BLOCKS, WAITING_SHARE = 64, 32
"""Shared memory that was dropped is released by one wait for the GPU, which stalls the host. That wait is put
off until there are this many blocks, or they take one part in this many of the device's memory."""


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


class Borrowed:
    """Another library's memory. Its `owner` knows nothing of our queued kernels, so it outlives them."""

    __slots__ = ("_home", "address", "nbytes", "owner")

    def __init__(self, home: list[Any], address: int, nbytes: int, owner: Any) -> None:
        self._home, self.address, self.nbytes, self.owner = home, address, nbytes, owner

    def __del__(self) -> None:
        self._home.append((self.nbytes, self.owner))

    __reduce__ = Allocation.__reduce__


@contextlib.contextmanager
def _taking(notes: list[Any]) -> Iterator[list[Any]]:
    """The notes that are there now, which go back if the block fails. Any thread may be adding others."""
    taken = []
    with contextlib.suppress(IndexError):
        while True:
            taken.append(notes.pop())
    try:
        yield taken
    except BaseException:
        notes += taken
        raise


class Allocator:
    """Idle blocks by size class.

    A block may be reused while kernels that use it are still queued: the driver has one stream, so the
    next owner's work comes after them. There is no lock, because a block can come back from anywhere, a
    garbage collection inside `take` included. Each step is one atomic operation on a list or a dict.

    Another library may queue work on a block that was shared with it, on any stream, until it lets go. Such a
    block then waits, and is reused only after the whole device has been waited for.

    With `exact`, sizes are not rounded up, so that the simulator sees an access just past an array's end.
    """

    def __init__(self, driver: Driver, *, exact: bool = False) -> None:
        self.driver, self._exact = driver, exact
        self._idle: dict[int, list[int]] = {}
        self._sizes: dict[int, int] = {}
        self._shared: list[Any] = []
        """What was dropped, and waits for every stream: our addresses, and the notes of `Borrowed`."""
        self._returned: list[Any] = []
        """The notes of `Borrowed` that wait only for our stream."""

    def take(self, nbytes: int) -> Allocation:
        """Memory with undefined contents. Even zero bytes get an address of their own."""
        if nbytes < 0:
            raise ValueError(f"take: expected a size of 0 bytes or more, but got {nbytes}.")
        size = max(nbytes, 1) if self._exact else size_class(nbytes)
        home = self._idle.setdefault(size, [])
        if not home:
            self._limit_waiting()
        try:
            address = home.pop()
        except IndexError:
            return Allocation(home, self._allocate(size, nbytes), nbytes)
        allocation = Allocation(home, address, nbytes)
        self.driver.forget(address, size)
        return allocation

    def idle_blocks(self, nbytes: int) -> list[int] | None:
        """The addresses that `take` would pop, for generated code to do so itself. None if it must not."""
        return None if self._exact else self._idle.setdefault(size_class(nbytes), [])

    def borrow(self, address: int, nbytes: int, owner: Any) -> Borrowed:
        """Memory that `owner` keeps alive, to stand where an allocation would."""
        self._limit_waiting()
        return Borrowed(self._returned, address, nbytes, owner)

    def share(self, memory: Allocation | Borrowed) -> None:
        """Note that another library has this memory's address."""
        memory._home = self._shared

    def is_private(self, memory: Any) -> bool:
        """Whether no other library has ever seen this memory, so that only our stream can be using it."""
        return type(memory) is Allocation and memory._home is not self._shared

    def after_waiting(self, wait: Callable[..., None], *args: Any) -> None:
        """Call something that waits for our stream, and let go of what was borrowed and dropped before."""
        if not self._returned:
            return wait(*args)
        with _taking(self._returned):
            wait(*args)

    def _limit_waiting(self) -> None:
        notes = self._shared + self._returned
        nbytes = sum(note[0] if type(note) is tuple else self._sizes.get(note, 0) for note in notes)
        if len(notes) >= WAITING_BLOCKS or nbytes * WAITING_SHARE > self.driver.properties.memory_bytes:
            self._release_waiting()

    def _release_waiting(self) -> None:
        if self._returned:
            self.after_waiting(self.driver.synchronize)
        if self._shared:
            with _taking(self._shared) as notes:
                self.driver.synchronize_device()
            for address in notes:
                if type(address) is not tuple:
                    self._idle[self._sizes[address]].append(address)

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
        """Give every idle block back to the driver, and what was borrowed to its owner."""
        self._release_waiting()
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
