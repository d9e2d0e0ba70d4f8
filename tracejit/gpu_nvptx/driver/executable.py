"""Running a compiled GPU function: the host walks its steps, and launches its kernels."""

from __future__ import annotations

import copy
import itertools
import threading
from collections.abc import Sequence

import numpy as np

from tracejit.gpu_nvptx.driver import host_program as host
from tracejit.gpu_nvptx.driver.allocator import Allocation, Allocator
from tracejit.gpu_nvptx.driver.host_program import NO_FAILURE, HostProgram, HostStep, Place
from tracejit.gpu_nvptx.driver.interface import Launch
from tracejit.runtime.native.executable import Described


class _LaunchGraph:
    """Launches whose table of addresses has a fixed place, so that their graph never changes."""

    def __init__(self, launches: host.Launches, kernels: dict[str, object], allocator: Allocator) -> None:
        places = np.array(
            [place for launch in launches.kernels for place in launch.table] or [Place(0)], np.int64
        )
        self.bases, self.offsets = places.T.copy()
        self.driver, self.table = allocator.driver, allocator.take(self.bases.nbytes)
        starts = itertools.accumulate(
            (8 * len(launch.table) for launch in launches.kernels), initial=self.table.address
        )
        self.launches = [
            Launch(kernels[k.name], k.blocks, k.threads, (start,))
            for k, start in zip(launches.kernels, starts)
        ]
        self.uploaded, self.graph, self.runs = b"", None, 0
        self.lock = threading.Lock()

    def run(self, bases: np.ndarray) -> None:
        addresses = bases[self.bases] + self.offsets
        with self.lock:  # the stream keeps the order, so another thread's table cannot come in between
            if addresses.tobytes() != self.uploaded:
                self.uploaded = b""
                self.driver.upload(self.table.address, addresses)
                self.uploaded = addresses.tobytes()
            self.runs += 1
            if self.runs == 1 or len(self.launches) == 1:
                for launch in self.launches:
                    self.driver.launch(launch)
            else:
                self.graph = self.graph or self.driver.record(self.launches)
                self.driver.replay(self.graph)


class GpuExecutable:
    def __init__(self, ptx: str, program: HostProgram, allocator: Allocator) -> None:
        self.program, self.allocator = program, allocator
        names = program.kernel_names
        self.kernels = dict(zip(names, allocator.driver.load(ptx, names))) if names else {}
        self.sequences: dict[host.Launches, _LaunchGraph] = {}

    def at_sizes(self, values: Sequence[int]) -> GpuExecutable:
        """The same kernels, with the grids and the memory for these values of the dynamic sizes."""
        sized = copy.copy(self)
        sized.program, sized.sequences = host.at_sizes(self.program, values), {}
        return sized

    def __call__(self, arguments: Sequence[Allocation]) -> list[Allocation]:
        """Queue the work, and return the results' memory. It waits only to decide, call back or check."""
        program, take = self.program, self.allocator.take
        results = [
            arguments[program.reused[n]] if n in program.reused else take(size)
            for n, size in enumerate(program.result_bytes)
        ]
        # The arena may go back to the cache while kernels are queued: its next user queues after them.
        arena = take(program.arena_bytes)
        self.run([memory.address for memory in (*arguments, *results, arena)])
        return results

    def run(self, addresses: Sequence[int]) -> None:
        """Queue the work on the memory of the arguments, the results and the arena."""
        program = self.program
        bases = np.zeros(program.bases, np.int64)
        fixed = [*addresses, *(addresses[-1] + place.offset for place in (program.scratch, program.records))]
        bases[: len(fixed)] = fixed
        call = _HostRun(self, bases)
        if program.checks:
            call.driver.upload(call.address(program.failure), np.array([NO_FAILURE]))
        call.run(program.steps)


class _HostRun:
    def __init__(self, executable: GpuExecutable, bases: np.ndarray) -> None:
        self.executable, self.program, self.bases = executable, executable.program, bases
        self.driver = executable.allocator.driver
        self.checked = True

    def address(self, place: Place) -> int:
        return int(self.bases[place.base]) + place.offset

    def fetch(self, place: Place, described: Described) -> np.ndarray:
        values = np.empty(*described)
        if values.size:
            self.driver.download(values, self.address(place))
        return values

    def decide(self, place: Place, dtype: type) -> int:
        """A value that steers the host. After a failed check it would mean nothing."""
        self.raise_failure(host.RaiseFailure())
        return int(self.fetch(place, ((), np.dtype(dtype))))

    def run(self, sequence: Sequence[HostStep]) -> None:
        for step in sequence:
            if isinstance(step, host.Launches):
                known = self.executable.sequences
                if step not in known:
                    known[step] = _LaunchGraph(step, self.executable.kernels, self.executable.allocator)
                known[step].run(self.bases)
                self.checked = not self.program.checks
            elif isinstance(step, host.HostLoop):
                self.loop(step)
            elif isinstance(step, host.HostBranch):
                self.run(step.blocks[self.decide(step.choice, np.int64)])
            elif isinstance(step, host.Callback):
                self.call_back(step)
            else:
                self.raise_failure(step)

    def loop(self, loop: host.HostLoop) -> None:
        bases = self.bases
        for swap in loop.swaps:
            bases[list(swap.bases)] = list(map(self.address, swap.homes))
        for step in range(loop.length) if loop.predicate is None else itertools.count():
            self.run(loop.test)
            if loop.predicate is not None and not self.decide(loop.predicate, np.bool_):
                break
            position = loop.length - 1 - step if loop.reverse else step
            for row in loop.rows:
                bases[row.base] = self.address(row.stacked) + row.nbytes * position
            self.run(loop.body)
            for first, second in (swap.bases for swap in loop.swaps):
                bases[first], bases[second] = bases[second], bases[first]
        for swap in loop.swaps:
            current, home = int(bases[swap.bases[0]]), self.address(swap.homes[0])
            if current != home:
                self.driver.copy(home, current, swap.nbytes)

    def call_back(self, step: host.Callback) -> None:
        entry, (predicate, *places) = step.entry, step.places
        if self.decide(predicate, np.bool_):
            results = entry.function(*map(self.fetch, places, entry.arguments))
        else:
            results = [np.zeros(*described) for described in entry.results]
        for place, values in zip(places[len(entry.arguments) :], results):
            if values.size:
                self.driver.upload(self.address(place), np.ascontiguousarray(values))

    def raise_failure(self, step: host.RaiseFailure) -> None:
        if self.checked:
            return
        number = ((), np.dtype(np.int64))
        iteration, self.checked = int(self.fetch(self.program.failure, number)), True
        if iteration != NO_FAILURE:
            base, start = self.program.records
            start += iteration % step.records * step.record_bytes
            entry = self.program.checks[int(self.fetch(Place(base, start), number))]
            sizes = [int(np.prod(shape)) * dtype.itemsize for shape, dtype in entry.arguments]
            places = [Place(base, start + offset) for offset in host.record_offsets(sizes)]
            entry.function(*map(self.fetch, places, entry.arguments))
