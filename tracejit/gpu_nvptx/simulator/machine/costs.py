"""Count what a launch asks of memory: wavefronts of shared memory, and sectors of global memory."""

from __future__ import annotations

import dataclasses

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.memory import Region

_LANES, _BANKS, _BANK_BYTES, _SECTOR_BYTES = 32, 32, 4, 32
_INACTIVE = -1


@dataclasses.dataclass
class Cost:
    """The accesses of the `simulated_blocks` of one launch."""

    kernel: str
    blocks: int
    threads: int
    simulated_blocks: int
    wavefronts: int = 0
    """The passes through shared memory. A bank gives one 32-bit word in each."""
    ideal_wavefronts: int = 0
    """How many there would be without bank conflicts."""
    requests: int = 0
    """The accesses to global memory, one for each warp that executes one."""
    sectors: int = 0
    """The aligned pieces of 32 bytes that each request touches, summed."""
    bytes_read: int = 0
    bytes_written: int = 0
    """Whole sectors, as if there were no cache. An atomic operation counts as both."""
    distinct_bytes: int = 0
    """The sectors that were read and those that were written, each once, as if the cache held everything."""

    @property
    def wavefronts_per_ideal(self) -> float:
        """1 if there are no bank conflicts."""
        return self.wavefronts / self.ideal_wavefronts if self.ideal_wavefronts else 1.0

    @property
    def sectors_per_request(self) -> float:
        """4 if a warp's threads take consecutive 32-bit values, 16 if 128-bit ones, and 32 at worst."""
        return self.sectors / self.requests if self.requests else 0.0

    @property
    def bytes_moved(self) -> int:
        """The bytes read and written by the whole grid, if its other blocks are like the simulated ones."""
        return (self.bytes_read + self.bytes_written) * self.blocks // max(self.simulated_blocks, 1)


def _first_of_each(groups: np.ndarray) -> np.ndarray:
    """Sort the rows in place, and flag each row's distinct active values."""
    groups.sort(axis=1)
    return np.diff(groups, axis=1, prepend=_INACTIVE) != 0


class Meter:
    """Adds each access to a Cost."""

    def __init__(self, cost: Cost) -> None:
        self.cost = cost
        self._touched: dict[str, set[int]] = {"read": set(), "write": set()}

    def record(
        self, kind: str, region: Region, offsets: np.ndarray, width: int, mask: np.ndarray | None
    ) -> None:
        """A read, a write or an atomic of `width` bytes, at an offset for each thread of each block."""
        if region.space not in ("shared", "global"):
            return
        addresses = offsets + region.origin
        addresses = addresses if mask is None else np.where(mask, addresses, _INACTIVE)
        warps = np.pad(addresses, ((0, 0), (0, -addresses.shape[1] % _LANES)), constant_values=_INACTIVE)
        if region.space == "shared":
            self._shared(kind, warps, max(width, _BANK_BYTES))
        else:
            self._global(kind, warps.reshape(-1, _LANES) // _SECTOR_BYTES)

    def _shared(self, kind: str, warps: np.ndarray, width: int) -> None:
        """Accesses of 8 bytes are served by half warps, and those of 16 (`ldmatrix` too) by quarters."""
        units = _BANKS * _BANK_BYTES // width
        phases = warps.reshape(-1, units) // width
        # Threads that want the same word share it, unless each must update it in turn.
        served = phases != _INACTIVE if kind == "atomic" else _first_of_each(phases)
        banks = (np.arange(len(phases))[:, None] * units + phases % units)[served]
        passes = np.bincount(banks, minlength=phases.size).reshape(phases.shape).max(axis=1)
        self.cost.wavefronts += int(passes.sum())
        self.cost.ideal_wavefronts += int(np.count_nonzero(passes))

    def _global(self, kind: str, sectors: np.ndarray) -> None:
        cost, distinct = self.cost, _first_of_each(sectors)
        touched = sectors[distinct].tolist()
        cost.requests += int(distinct.any(axis=1).sum())
        cost.sectors += len(touched)
        cost.bytes_read += _SECTOR_BYTES * len(touched) * (kind != "write")
        cost.bytes_written += _SECTOR_BYTES * len(touched) * (kind != "read")
        for direction in self._touched if kind == "atomic" else (kind,):
            self._touched[direction].update(touched)
        cost.distinct_bytes = _SECTOR_BYTES * sum(map(len, self._touched.values()))
