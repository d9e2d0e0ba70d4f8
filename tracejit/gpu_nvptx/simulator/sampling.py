"""The cost of each launch of a compiled function, from a few of its blocks, which run on zeros."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.driver.host_program import HostProgram, KernelLaunch
from tracejit.gpu_nvptx.driver.interface import Launch
from tracejit.gpu_nvptx.simulator.device import Simulator
from tracejit.gpu_nvptx.simulator.machine.costs import Cost
from tracejit.gpu_nvptx.simulator.occupancy import Resources, find_ptxas, kernel_resources

_SAMPLED_STEPS = 3_000_000
"""About a minute of simulation. On zeros, a loop that waits for its data to converge may never end."""


@dataclasses.dataclass(repr=False)
class KernelCost(Cost):
    """A Cost, with what `ptxas` gives the kernel. Without `ptxas`, `resources` is None."""

    resources: Resources | None = None

    @property
    def resident_blocks(self) -> int | None:
        """How many of its blocks a multiprocessor holds at once."""
        return self.resources.resident_blocks(self.threads) if self.resources else None

    def __repr__(self) -> str:
        lines = [
            f"{self.kernel}: {self.blocks:,} x {self.threads} threads, "
            f"counted on {self.simulated_blocks:,} of the blocks",
            f"global memory: {self.bytes_moved:,} bytes, {self.sectors_per_request:.1f} sectors a request",
        ]
        if self.wavefronts:
            lines.append(f"shared memory: {self.wavefronts_per_ideal:.2f} wavefronts for each ideal one")
        if (used := self.resources) is None:
            return "\n  ".join([*lines, "occupancy: unknown, since ptxas is not installed"])
        lines.append(
            f"occupancy: {used.occupancy(self.threads):.0%}, {self.resident_blocks} blocks a multiprocessor "
            f"({used.registers} registers, {used.shared_bytes:,} shared bytes, {used.spilled_bytes} spilled)"
        )
        return "\n  ".join(lines)


class KernelCosts(list[KernelCost]):
    def __repr__(self) -> str:
        return "\n".join(map(repr, self))


def _launches(part: Any) -> Iterator[KernelLaunch]:
    if isinstance(part, KernelLaunch):
        yield part
    elif dataclasses.is_dataclass(part):
        yield from _launches(list(vars(part).values()))
    elif isinstance(part, list | tuple):
        for inner in part:
            yield from _launches(inner)


def sampled_costs(
    ptx: str, program: HostProgram, capability: int, argument_bytes: Sequence[int], blocks: int
) -> KernelCosts:
    """Each launch once, in order, on up to `blocks` blocks that are spread evenly over its grid."""
    launches, costs = list(_launches(program.steps)), KernelCosts()
    if not launches:
        return costs
    ptxas = find_ptxas()
    resources = kernel_resources(ptx, ptxas) if ptxas else {}
    device = Simulator(capability, memory_bytes=1 << 62)
    device.checks_reads, device.step_limit = False, _SAMPLED_STEPS
    kernels = dict(zip(program.kernel_names, device.load(ptx, program.kernel_names)))
    sizes, largest = (
        [*argument_bytes, *program.result_bytes],
        max([0, *argument_bytes, *program.result_bytes]),
    )
    # The other bases are the arena, and places in it or in the arrays that loops go through.
    sizes += [max(largest, program.arena_bytes)] * (program.bases - len(sizes))
    for launch in launches:
        bases = {n: device.allocate(max(sizes[n], 1)) for n in {place.base for place in launch.table}}
        addresses = np.array([bases[place.base] + place.offset for place in launch.table] or [0], np.int64)
        device.upload(table := device.allocate(addresses.nbytes), addresses)
        stride = -(-launch.blocks // blocks)
        device.only_blocks, device.costs = range((stride - 1) // 2, launch.blocks, max(stride, 1)), []
        device.launch(Launch(kernels[launch.name], launch.blocks, launch.threads, (table,)))
        costs.append(KernelCost(**vars(device.costs[0]), resources=resources.get(launch.name)))
        for address in (table, *bases.values()):
            device.free(address)
    return costs
