"""The simulator behind the driver interface."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import numpy as np

from tracejit.gpu_nvptx.driver.interface import DeviceError, Launch, Properties, Table
from tracejit.gpu_nvptx.simulator.execution import execute
from tracejit.gpu_nvptx.simulator.loading import LoadedKernel, load_kernels
from tracejit.gpu_nvptx.simulator.machine.costs import Cost, Meter
from tracejit.gpu_nvptx.simulator.machine.memory import Heap, Region


def _bytes_of(operation: str, array: np.ndarray) -> np.ndarray:
    if not array.flags.c_contiguous:
        raise ValueError(f"{operation}: expected a C-contiguous array, got strides {array.strides}")
    return array.reshape(-1).view(np.uint8)


def _check(launch: Launch) -> None:
    kernel = launch.kernel
    if not isinstance(kernel, LoadedKernel):
        raise DeviceError(f"launch: expected a kernel from the simulator's `load`, got {kernel!r}")
    required = kernel.directives.get("reqntid")
    most = min(required or kernel.directives.get("maxntid", 1024), 1024)
    for what, count, low, high in [
        ("threads per block", launch.threads, required or 1, most),
        ("blocks", launch.blocks, 1, 2**31 - 1),
        ("arguments", len(launch.arguments), len(kernel.parameters), len(kernel.parameters)),
    ]:
        if not low <= count <= high:
            expected = low if low == high else f"{low} to {high}"
            raise DeviceError(f"launch: kernel {kernel.name} takes {expected} {what}, got {count}")


class Simulator:
    """A `Driver` that executes PTX on the host. Work is done, and faults raised, before a call returns.

    Memory costs nothing until it is touched. These attributes steer it:
    - `only_blocks`: a range; launches run just those blocks of their grids.
    - `bounds`: (address, nbytes) pairs; in an allocation that holds any, kernels may touch nothing else.
    - `step_limit`: how many instructions a batch of blocks may run before it is taken to hang.
    - `costs`: a list; each launch counts its accesses to memory, and appends its Cost.
    - `checks_reads`: if false, kernels may read global memory that was never written, and find zeros.

    These count: `launches` (those of graphs too), `replays`, `uploads`, `downloads`, `copies`,
    `allocations`, `frees`, `loads`, `synchronizations`, and `steps`, the instructions run by batches.
    """

    def __init__(self, capability: int = 90, memory_bytes: int = 16 << 30, multiprocessors: int = 4) -> None:
        self.properties = Properties(f"gpu-sim sm_{capability}", capability, multiprocessors, memory_bytes)
        self.only_blocks: range | None = None
        self.bounds: Sequence[tuple[int, int]] = ()
        self.step_limit = 100_000_000
        self.costs: list[Cost] | None = None
        self.checks_reads = True
        self.launches = self.replays = self.uploads = self.downloads = self.copies = 0
        self.allocations = self.frees = self.loads = self.synchronizations = self.steps = 0
        self._heap = Heap(memory_bytes)
        # Reentrant, because a finalizer may free memory in the middle of any call.
        self._lock = threading.RLock()

    @property
    def allocated_bytes(self) -> int:
        """The size of all live allocations."""
        return self.properties.memory_bytes - self._heap.available

    def _region(self, operation: str, address: int, nbytes: int) -> Region:
        region = self._heap.find(address, nbytes)
        if region is None or nbytes < 0:
            raise DeviceError(
                f"{operation}: out-of-bounds access of {nbytes} bytes {self._heap.locate(address)}"
            )
        return region

    def allocate(self, nbytes: int) -> int:
        """The address of new memory. Raises MemoryError if there is not enough."""
        if nbytes <= 0:
            raise DeviceError(f"allocate: expected a positive size, got {nbytes}")
        with self._lock:
            address = self._heap.allocate(int(nbytes))
            self.allocations += 1
            return address

    def free(self, address: int) -> None:
        """Release what `allocate` returned."""
        with self._lock:
            region = self._heap.find(address, 1)
            if region is None or region.start != address:
                raise DeviceError(
                    f"free: expected the start of an allocation, got an address {self._heap.locate(address)}"
                )
            self._heap.free(region)
            self.frees += 1

    def upload(self, address: int, source: np.ndarray) -> None:
        """Copy a contiguous array to the device."""
        contents = _bytes_of("upload", source)
        with self._lock:
            self.uploads += 1
            if len(contents):
                self._region("upload", address, len(contents)).fill(address, contents)

    def download(self, destination: np.ndarray, address: int) -> None:
        """Fill a contiguous array from the device. Every byte must have been written."""
        contents = _bytes_of("download", destination)
        with self._lock:
            self.downloads += 1
            if len(contents):
                region = self._region("download", address, len(contents))
                span = region.span(address, len(contents))
                if not region.written[span].all():
                    where = self._heap.locate(address + int(region.written[span].argmin()))
                    raise DeviceError(f"download: uninitialized read {where}")
                contents[:] = region.data[span]

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Copy within the device. Bytes that were never written stay so in the copy."""
        with self._lock:
            self.copies += 1
            if nbytes:
                target, origin = (self._region("copy", address, nbytes) for address in (destination, source))
                if 0 < abs(destination - source) < nbytes:
                    raise DeviceError("copy: the source and the destination overlap")
                target.data[target.span(destination, nbytes)] = origin.data[origin.span(source, nbytes)]
                target.written[target.span(destination, nbytes)] = origin.written[origin.span(source, nbytes)]

    def forget(self, address: int, nbytes: int) -> None:
        """Count this memory as never written."""
        with self._lock:
            if nbytes:
                self._region("forget", address, nbytes).forget(address, nbytes)

    def load(self, ptx: str, names: Sequence[str]) -> list[LoadedKernel]:
        """The named kernels of a PTX module. Raises DeviceError for anything in it that is not known."""
        kernels = load_kernels(ptx, self.properties.capability)
        if missing := [name for name in names if name not in kernels]:
            raise DeviceError(
                f"load: the module has no kernel {missing[0]}; it has {', '.join(kernels) or 'none'}"
            )
        with self._lock:
            self.loads += 1
        return [kernels[name] for name in names]

    def launch(self, launch: Launch) -> None:
        """Run a kernel to its end."""
        _check(launch)
        with self._lock:
            self.launches += 1
            blocks = range(launch.blocks)
            if (chosen := self.only_blocks) is not None:
                blocks = blocks[chosen.start : chosen.stop : chosen.step]
            bounds: dict[int, list[tuple[int, int]]] = {}
            for address, nbytes in self.bounds:
                start = self._region("bounds", address, nbytes).start
                bounds.setdefault(start, []).append((address, address + nbytes))
            meter = None
            if self.costs is not None:
                meter = Meter(Cost(launch.kernel.name, launch.blocks, launch.threads, len(blocks)))
                self.costs.append(meter.cost)
            self.steps += execute(
                launch, blocks, self._heap, bounds, self.step_limit, meter, self.checks_reads
            )

    def record(self, launches: Sequence[Launch]) -> tuple[Launch, ...]:
        """A graph of these launches, one after another."""
        for launch in launches:
            _check(launch)
        return tuple(launches)

    def replay(self, graph: tuple[Launch, ...]) -> None:
        """Run a graph's launches."""
        with self._lock:
            self.replays += 1
            for launch in graph:
                self.launch(launch)

    def launcher(self, launches: Sequence[Launch], table: Table) -> Callable[[bytes], None]:
        """A function of 64-bit words that fills the table and runs the launches."""
        graph = self.record(launches) if len(launches) > 1 else None

        def queue(words: bytes) -> None:
            with self._lock:
                self.upload(table.address, np.frombuffer(words, np.int64)[table.bases] + table.offsets)
                self.replay(graph) if graph else self.launch(launches[0])

        return queue

    def replay_while(self, graphs: Sequence[tuple[Launch, ...]], predicates: Sequence[int]) -> int:
        """Replay two graphs by turns until one leaves the byte 0 at its predicate, and count the replays."""
        steps, holds = 0, np.ones(1, np.uint8)
        while holds[0]:
            self.replay(graphs[steps % 2])
            self.download(holds, predicates[steps % 2])
            steps += 1
        return steps

    def synchronize(self) -> None:
        """Wait for other threads' calls; nothing else is ever pending."""
        with self._lock:
            self.synchronizations += 1

    def synchronize_device(self) -> None:
        """The same, since the simulator has one stream."""
        self.synchronize()
