"""The narrow interface to a GPU, which the CUDA driver and the simulator both implement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

CAPABILITIES = (75, 80, 86, 89, 90)
"""The compute capabilities that code is generated for, the oldest first."""


class Properties(NamedTuple):
    name: str
    capability: int
    """The compute capability as one number: 90 for sm_90."""
    multiprocessors: int
    memory_bytes: int


class Launch(NamedTuple):
    """One run of a kernel, on a one-dimensional grid. Its shared memory is declared in its PTX."""

    kernel: Any
    blocks: int
    threads: int
    arguments: tuple[int, ...]
    """Each parameter is 64 bits wide."""


class Table(NamedTuple):
    """Words on the device that a call fills in: each is one of the call's own words, plus an offset."""

    address: int
    bases: np.ndarray
    """For each entry, which of the call's words it takes. There is at least one entry."""
    offsets: np.ndarray


class DeviceError(RuntimeError):
    """The driver reported a failure, or the simulator caught a kernel misbehaving."""


class UnsupportedGpu(DeviceError):
    """The GPU is older than any that code is generated for."""


class Driver(Protocol):
    """One device and one stream. Work runs in the order given; only `download` and `synchronize` wait.

    Any thread may call it. What `load` and `record` return is released when it is dropped.
    """

    properties: Properties

    def allocate(self, nbytes: int) -> int:
        """The address of new memory, a multiple of 256. Raises MemoryError if there is not enough."""

    def free(self, address: int) -> None: ...

    def upload(self, address: int, source: np.ndarray) -> None:
        """Copy a contiguous array to the device. It may be changed as soon as this returns."""

    def download(self, destination: np.ndarray, address: int) -> None:
        """Fill a contiguous array from the device."""

    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    def forget(self, address: int, nbytes: int) -> None:
        """Say that this memory is about to be reused, so its contents count as never written."""

    def load(self, ptx: str, names: Sequence[str]) -> list[Any]:
        """The named kernels of a PTX module."""

    def launch(self, launch: Launch) -> None: ...

    def record(self, launches: Sequence[Launch]) -> Any:
        """A graph of these launches, one after another. Nothing runs yet."""

    def replay(self, graph: Any) -> None: ...

    def launcher(self, launches: Sequence[Launch], table: Table) -> Callable[[bytes], None]:
        """A function of 64-bit words that fills the table and queues the launches, with nothing between.

        The first launch's only argument is the table's address.
        """

    def replay_while(self, graphs: Sequence[Any], predicates: Sequence[int]) -> int:
        """Replay two graphs by turns until one leaves the byte 0 at its predicate, and count the replays."""

    def synchronize(self) -> None: ...

    def synchronize_device(self) -> None:
        """Wait for other libraries' streams too."""
