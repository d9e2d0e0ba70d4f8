"""Running a compiled GPU function: the host walks its steps, and launches its kernels."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.driver import host_program as host
from tracejit.gpu_nvptx.driver.allocator import Allocation, Allocator
from tracejit.gpu_nvptx.driver.host_program import NO_FAILURE, HostProgram, Place
from tracejit.gpu_nvptx.driver.interface import Launch, Table
from tracejit.gpu_nvptx.driver.unrolling import Copy, GraphLoop, unrolled
from tracejit.runtime.native.executable import Described

_NATIVE_ENTRIES = 1 << 16
"""The most addresses that one native call sends, which its staging memory must hold."""


def _entries(launches: host.Launches) -> list[Place]:
    return [place for launch in launches.kernels for place in launch.table] or [Place(0)]


def _at_table(launches: host.Launches, kernels: dict[str, object], address: int) -> list[Launch]:
    """Each kernel gets its part of a table at this address."""
    starts = itertools.accumulate((8 * len(launch.table) for launch in launches.kernels), initial=address)
    return [
        Launch(kernels[k.name], k.blocks, k.threads, (start,)) for k, start in zip(launches.kernels, starts)
    ]


class _LaunchGraph:
    """Launches whose table of addresses has a fixed place, so that their graph never changes."""

    def __init__(self, launches: host.Launches, kernels: dict[str, object], allocator: Allocator) -> None:
        self.bases, self.offsets = np.array(_entries(launches), np.int64).T.copy()
        self.driver, self.table = allocator.driver, allocator.take(self.bases.nbytes)
        self.launches = _at_table(launches, kernels, self.table.address)
        self.uploaded, self.runs = b"", 0
        self.lock = threading.Lock()
        """Held from `send` to the last launch, so that another thread's table cannot come in between."""

    @functools.cached_property
    def graph(self) -> Any:
        return self.driver.record(self.launches)

    def send(self, bases: np.ndarray) -> None:
        addresses = bases[self.bases] + self.offsets
        if addresses.tobytes() != self.uploaded:
            self.uploaded = b""
            self.driver.upload(self.table.address, addresses)
            self.uploaded = addresses.tobytes()

    def run(self, bases: np.ndarray) -> None:
        with self.lock:
            self.send(bases)
            self.runs += 1
            if self.runs == 1 or len(self.launches) == 1:
                for launch in self.launches:
                    self.driver.launch(launch)
            else:
                self.driver.replay(self.graph)


class GpuExecutable:
    def __init__(self, kernels: dict[str, object], program: HostProgram, allocator: Allocator) -> None:
        self.kernels, self.program, self.allocator = kernels, program, allocator
        self.sequences: dict[host.Launches, _LaunchGraph] = {}
        self._launchers: dict[tuple[int, ...], tuple[Callable[[bytes], None], Allocation]] = {}

    @classmethod
    def loaded(cls, ptx: str, program: HostProgram, allocator: Allocator) -> GpuExecutable:
        names = program.kernel_names
        return cls(dict(zip(names, allocator.driver.load(ptx, names))) if names else {}, program, allocator)

    def at_sizes(self, values: Sequence[int]) -> GpuExecutable:
        """The same kernels, with the grids and the memory for these values of the dynamic sizes."""
        return GpuExecutable(self.kernels, host.at_sizes(self.program, values), self.allocator)

    @functools.cached_property
    def steps(self) -> list[Any]:
        return unrolled(self.program.steps, self.program.failure)

    @functools.cached_property
    def is_straight(self) -> bool:
        """Whether it is one sequence of launches, which `launcher` can queue."""
        is_one = len(self.steps) == 1 and isinstance(self.steps[0], host.Launches) and not self.program.checks
        return is_one and len(_entries(self.steps[0])) <= _NATIVE_ENTRIES

    @functools.cached_property
    def uses_arena(self) -> bool:
        """Whether a straight program has any temporary."""
        return any(place.base >= self.program.failure.base for place in _entries(self.steps[0]))

    def launcher(self, inline: tuple[int, ...]) -> Callable[[bytes], None]:
        """What queues a straight program, for as long as this executable lives. It takes 64-bit words.

        They are the addresses of the arguments, the results and the arena if it is used, and then a 0. For an
        `inline` argument the word is its value, which the table holds after the addresses.
        """
        if inline not in self._launchers:
            program, entries = self.program, _entries(self.steps[0])
            arena, first = program.failure.base, len(entries) + len(entries) % 2
            zero, table = arena + self.uses_arena, self.allocator.take(8 * first + 16 * len(inline))
            starts = {arena + 1: program.scratch, arena + 2: program.records}
            starts |= {n: Place(zero, table.address + 8 * first + 16 * k) for k, n in enumerate(inline)}
            places = [
                (x.base, x.offset + y.offset) for y in entries for x in [starts.get(y.base, Place(y.base))]
            ]
            # Each value is aligned to 16 bytes, as kernels expect of any array.
            places += [(zero, 0)] * (first - len(entries)) + [(x, 0) for n in inline for x in (n, zero)]
            launches = _at_table(self.steps[0], self.kernels, table.address)
            queue = self.allocator.driver.launcher(
                launches, Table(table.address, *np.array(places, np.int64).T)
            )
            self._launchers.setdefault(inline, (queue, table))
        return self._launchers[inline][0]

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
        call.run(self.steps)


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

    def graph_of(self, launches: host.Launches) -> _LaunchGraph:
        executable = self.executable
        if (known := executable.sequences.get(launches)) is None:
            made = _LaunchGraph(launches, executable.kernels, executable.allocator)
            known = executable.sequences.setdefault(launches, made)
        return known

    def run(self, sequence: Sequence[Any]) -> None:
        for step in sequence:
            if isinstance(step, host.Launches):
                self.graph_of(step).run(self.bases)
                self.checked = not self.program.checks
            elif isinstance(step, host.LibraryCall):
                step.routine.queue(self.executable.allocator, list(map(self.address, step.places)))
            elif isinstance(step, Copy):
                self.driver.copy(self.address(step.destination), self.address(step.source), step.nbytes)
            elif isinstance(step, GraphLoop):
                self.graph_loop(step)
            elif isinstance(step, host.HostLoop):
                self.loop(step)
            elif isinstance(step, host.HostBranch):
                self.run(step.blocks[self.decide(step.choice, np.int64)])
            elif isinstance(step, host.Callback):
                self.call_back(step)
            else:
                self.raise_failure(step)

    def graph_loop(self, loop: GraphLoop) -> None:
        if not self.decide(loop.predicate, np.bool_):
            return
        first, second = map(self.graph_of, loop.steps)
        with first.lock:
            first.send(self.bases)
            second.send(self.bases)
            count = self.driver.replay_while(
                [first.graph, second.graph], [*map(self.address, loop.predicates)]
            )
        self.run(loop.after_odd if count % 2 else ())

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
