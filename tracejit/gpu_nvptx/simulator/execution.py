"""Run a launch: batches of blocks, whose threads diverge at branches and reconverge.

Threads wait in groups at the starts of segments, and the group of lowest rank that can run goes next.
A step computes on every thread, active or not; afterwards the waiting threads get their registers back.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.gpu_nvptx.driver.interface import DeviceError, Launch
from tracejit.gpu_nvptx.simulator.control_flow import Segment
from tracejit.gpu_nvptx.simulator.loading import LoadedKernel
from tracejit.gpu_nvptx.simulator.machine.batch import Batch, Mask, both
from tracejit.gpu_nvptx.simulator.machine.costs import Meter
from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, U8, U32
from tracejit.gpu_nvptx.simulator.machine.faults import ThreadFault, first_thread
from tracejit.gpu_nvptx.simulator.machine.memory import AddressSpace, Heap, Region
from tracejit.gpu_nvptx.simulator.machine.races import AccessHistory

_THREADS_AT_ONCE = 1 << 15
"""Enough threads to an array that NumPy's cost per call is small, and few enough to stay in the cache."""
_PRIVATE_BYTES_AT_ONCE = 1 << 26


def _special(name: str, launch: Launch, blocks: range, width: int) -> np.ndarray:
    if name.endswith((".y", ".z")):
        return np.full((1, 1), name[1] == "n", U32)
    if name in ("%ntid.x", "%nctaid.x"):
        return np.full((1, 1), launch.threads if name == "%ntid.x" else launch.blocks, U32)
    if name == "%ctaid.x":
        return np.array(blocks, U32)[:, None]
    thread = np.arange(width, dtype=U32)[None]
    if name == "%tid.x":
        return thread
    bit = 1 << (thread & 31)
    masks = {"eq": bit, "lt": bit - 1, "le": 2 * bit - 1, "ge": ~(bit - 1), "gt": ~(2 * bit - 1)}
    return thread & 31 if name == "%laneid" else thread >> 5 if name == "%warpid" else masks[name[-2:]]


def _variables(launch: Launch, shape: tuple[int, int]) -> AddressSpace:
    kernel: LoadedKernel = launch.kernel
    regions, arguments = list(kernel.module_regions), dict(zip(kernel.parameters, launch.arguments))
    copies = {"param": (1, 1), "shared": (shape[0], 1), "local": shape}
    for (name, space, _, nbytes, _), address in kernel.variables:
        region = Region(f"`{name}`", space, address, nbytes, copies[space])
        if space == "param":
            region.fill(address, np.frombuffer((int(arguments[name]) % 2**64).to_bytes(8, "little"), U8))
        elif space == "shared":
            region.history = AccessHistory(
                f"shared `{name}`", region.stride, shape[1], kernel.uses_warp_barriers
            )
        regions.append(region)
    return AddressSpace(regions)


class _Scheduler:
    def __init__(self, kernel: LoadedKernel, registers: list[Any], batch: Batch) -> None:
        self.segments = kernel.segments
        self.registers = registers
        self.batch = batch
        self.waiting: dict[int, np.ndarray] = {}
        self.line = 1

    def _park(self, segment: Segment, mask: np.ndarray) -> None:
        if not segment.steps and not segment.successors:
            self.batch.alive = both(self.batch.alive, ~mask)
        else:
            earlier = self.waiting.get(segment.rank)
            self.waiting[segment.rank] = mask if earlier is None else earlier | mask

    def _resume(self) -> tuple[Segment, Mask]:
        """Take the next group that can run."""
        for rank in sorted(self.waiting):
            segment, arrived = self.segments[rank], self.waiting[rank]
            ready = arrived if segment.gate is None else segment.gate(self.registers, self.batch, arrived)
            if ready is arrived or not (held := arrived & ~ready).any():
                del self.waiting[rank]
                return segment, None if not self.waiting and arrived.all() else arrived
            if ready.any():
                self.waiting[rank] = held
                return segment, ready
        raise self._deadlock()

    def _deadlock(self) -> ThreadFault:
        rank = min(self.waiting)
        block, thread = first_thread(self.waiting[rank])
        self.line = self.segments[rank].line
        places = [
            f"{self.batch.spread(mask)[block].sum()} at line {self.segments[other].line}"
            for other, mask in sorted(self.waiting.items())
            if self.batch.spread(mask)[block].any()
        ]
        return ThreadFault(
            "divergent barrier or deadlock: the threads it waits for never arrive "
            f"(this block's threads wait {', '.join(places)}; any others have exited)",
            block,
            thread,
        )

    def _choose(self, segment: Segment, mask: Mask) -> Segment | None:
        """The successor that all the active threads take. If they diverge, they are parked instead."""
        successors = segment.successors
        if segment.selector is None:
            if not successors:
                self.batch.alive = both(self.batch.alive, np.zeros((1, 1), bool) if mask is None else ~mask)
            return successors[0] if successors else None
        choice = self.registers[segment.selector]
        if choice.dtype != BOOL:
            if (wild := both(mask, choice >= len(successors))).any():
                self.line = segment.line
                raise ThreadFault("the index is past the end of the branch targets", *first_thread(wild))
            for index in np.unique(self.batch.active(choice, mask)):
                self._park(successors[index], both(mask, choice == index))
            return None
        if choice.size == 1:
            return successors[choice.item()]
        if not (taken := both(mask, choice)).any():
            return successors[0]
        if not (others := both(mask, ~choice)).any():
            return successors[1]
        self._park(successors[0], others)
        self._park(successors[1], taken)
        return None

    def run(self, limit: int) -> int:
        """Run until every thread has exited, and return the number of steps taken."""
        registers, batch, waiting = self.registers, self.batch, self.waiting
        segment, mask, count = self.segments[0], batch.alive, 0
        while True:
            batch.mask = mask
            saved = waiting and {
                slot: registers[slot]
                for rank in waiting
                for slot in segment.written & self.segments[rank].live
            }
            try:
                for step, line, dead in segment.steps:  # noqa: B007
                    step(registers, batch)
                    for slot in dead:
                        registers[slot] = None
            except ThreadFault:
                self.line = line
                raise
            if saved and mask is not None:
                for slot, old in saved.items():
                    registers[slot] = old if registers[slot] is None else np.where(mask, registers[slot], old)
            count += len(segment.steps) + 1
            if count > limit:
                self.line = segment.line or self.line
                raise ThreadFault(f"still running after {limit} steps (`step_limit`)", *first_thread(mask))

            following = self._choose(segment, mask)
            if following is not None:
                if mask is None or not (following.gate or (waiting and following.rank >= min(waiting))):
                    segment = following
                    continue
                self._park(following, mask)
            if not waiting:
                return count
            segment, mask = self._resume()


def execute(
    launch: Launch,
    blocks: range,
    heap: Heap,
    bounds: dict[int, list[tuple[int, int]]],
    step_limit: int,
    meter: Meter | None,
    checks_reads: bool,
) -> int:
    """Run these blocks of a launch, and return the number of steps taken."""
    kernel: LoadedKernel = launch.kernel
    # Warp instructions need whole warps. The threads that fill up the last one are never alive.
    width = -(-launch.threads // 32) * 32 if kernel.uses_warps else launch.threads
    private_bytes = kernel.bytes_in("shared") + width * kernel.bytes_in("local") + 1
    at_once = max(1, min(_THREADS_AT_ONCE // width, _PRIVATE_BYTES_AT_ONCE // private_bytes))
    steps = 0
    for first in range(0, len(blocks), at_once):
        chosen = blocks[first : first + at_once]
        shape = len(chosen), width
        batch = Batch(shape, heap, _variables(launch, shape), bounds)
        batch.meter, batch.checks_reads = meter, checks_reads
        if width > launch.threads:
            batch.alive = batch.launched = np.arange(width)[None] < launch.threads
        registers = list(kernel.registers)
        for name, slot in kernel.specials.items():
            registers[slot] = _special(name, launch, chosen, width)
        scheduler = _Scheduler(kernel, registers, batch)
        try:
            with np.errstate(all="ignore"):
                steps += scheduler.run(step_limit)
        except ThreadFault as fault:
            raise DeviceError(
                f"kernel {kernel.name}, {kernel.module.quote(scheduler.line)}, "
                f"block {chosen[fault.block]}, thread {fault.thread}: {fault}"
            ) from None
    return steps
