"""The state of blocks that run together, and their checked access to memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.costs import Meter
from tracejit.gpu_nvptx.simulator.machine.dtypes import U64, UNSIGNED
from tracejit.gpu_nvptx.simulator.machine.faults import ThreadFault, first_thread, value_at
from tracejit.gpu_nvptx.simulator.machine.memory import HEAP_START, WINDOWS, AddressSpace, Heap, Region

Mask = np.ndarray | None
"""Flags that broadcast to (blocks, threads), with None for all true."""

_ALL_WRITTEN = {size: int.from_bytes(b"\1" * size, "little") for size in UNSIGNED}


def both(a: Mask, b: np.ndarray) -> np.ndarray:
    """The threads in both masks."""
    return b if a is None else a & b


class Access(NamedTuple):
    """Where the threads in `mask` access one region. Other threads are given some harmless offset."""

    region: Region
    offsets: np.ndarray
    mask: Mask


class Batch:
    """Some blocks of one launch. `mask` holds the threads that execute the current instruction."""

    def __init__(
        self,
        shape: tuple[int, int],
        heap: Heap,
        variables: AddressSpace,
        bounds: dict[int, list[tuple[int, int]]],
    ) -> None:
        self.shape = shape
        self.heap = heap
        self.variables = variables
        self.bounds = bounds
        self.histories = [region.history for region in variables.regions if region.history]
        self.mask: Mask = None
        self.alive: Mask = None
        self.launched: Mask = None
        self.copies_in_flight: list[Any] = []
        self.meter: Meter | None = None
        self.checks_reads = True

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The values with an element for every thread."""
        return values if values.shape == self.shape else np.broadcast_to(values, self.shape)

    def active(self, values: np.ndarray, mask: Mask) -> np.ndarray:
        """The values of the threads in the mask, as a vector."""
        return self.spread(values).reshape(-1) if mask is None else self.spread(values)[self.spread(mask)]

    def _find(self, space: str, address: int, nbytes: int) -> Region | None:
        region = (self.heap if address >= HEAP_START else self.variables).find(address, nbytes)
        return region if region and space in ("generic", region.space) else None

    def _fault(self, what: str, space: str, addresses: np.ndarray, width: int, culprits: Mask) -> ThreadFault:
        block, thread = first_thread(culprits)
        address = value_at(addresses, block, thread) + WINDOWS[space]
        where = (self.heap if address >= HEAP_START else self.variables).locate(address)
        return ThreadFault(f"{what} of {width} bytes ({space}) {where}", block, thread)

    def places(
        self, kind: str, space: str, addresses: np.ndarray, width: int, mask: Mask
    ) -> Iterator[Access]:
        """Check an access of the given kind (read, write or atomic), and split it by region."""
        window = WINDOWS[space]
        if addresses.size == 1:
            low = high = union = addresses.item()
        else:
            if mask is not None:
                addresses = np.where(
                    mask, addresses, addresses.dtype.type(value_at(addresses, *first_thread(mask)))
                )
            low, high = int(addresses.min()), int(addresses.max())
            union = int(np.bitwise_or.reduce(addresses, None))
        region = self._find(space, low + window, high - low + width)
        if region is None:
            region = self._find(space, low + window, width)
            if region is None:
                raise self._fault(
                    f"out-of-bounds {kind}", space, addresses, width, both(mask, addresses == low)
                )
            inside = addresses <= region.end - window - width
            yield from self.places(kind, space, addresses, width, both(mask, inside))
            yield from self.places(kind, space, addresses, width, both(mask, ~inside))
            return
        if union & width - 1:
            raise self._fault(
                f"misaligned {kind}", space, addresses, width, both(mask, addresses % width != 0)
            )
        if kind != "read" and region.space in ("const", "param"):
            raise self._fault(f"forbidden {kind}", space, addresses, width, mask)
        if region.start in self.bounds:
            outside = both(mask, np.ones((1, 1), bool))
            for start, end in self.bounds[region.start]:
                outside = outside & ((addresses < start) | (addresses > end - width))
            if outside.any():
                raise self._fault(
                    f"out-of-bounds (outside `bounds`) {kind}", space, addresses, width, outside
                )
        offsets = addresses.astype(U64, copy=False).view(np.int64) - (region.origin - window)
        if self.meter:
            self.meter.record(kind, region, self.spread(offsets), width, mask)
        if region.history:
            region.history.record(kind, offsets, width, mask)
        if region.copy_offsets is not None:
            offsets = offsets + region.copy_offsets
        yield Access(region, offsets, mask)

    def require_written(self, place: Access, width: int) -> None:
        """Raise a Fault if any byte that is about to be read has never been written."""
        region, offsets, mask = place
        if not self.checks_reads and region.space == "global":
            return
        size = min(width, 8)
        flags = region.written.view(UNSIGNED[size]).reshape(-1, width // size)
        unwritten = flags.take(offsets >> width.bit_length() - 1, 0) != _ALL_WRITTEN[size]
        if unwritten.any() and (culprits := both(mask, unwritten.any(axis=2))).any():
            addresses = offsets % region.stride + region.origin - WINDOWS[region.space]
            raise self._fault("uninitialized read", region.space, addresses, width, culprits)

    def load(self, space: str, addresses: np.ndarray, dtype: np.dtype, count: int, mask: Mask) -> np.ndarray:
        """Read `count` elements for each thread. They lie along a third axis."""
        width = dtype.itemsize * count
        if addresses.size == 1 and not self.meter:
            # Parameters, tables of addresses and one-thread loops make this case worth a short cut.
            address = addresses.item() + WINDOWS[space]
            region = self._find(space, address, width)
            if region and region.copy_offsets is region.history is None and not self.bounds:
                span = region.span(address, width)
                if address % width == 0 and 0 not in region.written[span].tobytes():
                    return np.ndarray((1, 1, count), dtype, region.data[span].tobytes())
        result = None
        for place in self.places("read", space, addresses, width, mask):
            self.require_written(place, width)
            elements = place.region.data.view(dtype).reshape(-1, count)
            values = elements.take(place.offsets >> width.bit_length() - 1, 0)
            result = (
                values
                if result is None or place.mask is None
                else np.where(place.mask[..., None], values, result)
            )
        assert result is not None
        return result

    def store(self, space: str, addresses: np.ndarray, values: Sequence[np.ndarray], mask: Mask) -> None:
        """Write consecutive elements for each thread."""
        dtype = values[0].dtype
        for place in self.places("write", space, addresses, dtype.itemsize * len(values), mask):
            indices = self.active(place.offsets >> dtype.itemsize.bit_length() - 1, place.mask)
            data, written = place.region.data.view(dtype), place.region.written.view(dtype)
            for position, value in enumerate(values):
                data[position:][indices] = self.active(value, place.mask)
                written[position:][indices] = _ALL_WRITTEN[dtype.itemsize]


Step = Callable[[list[Any], Batch], None]
"""An instruction, ready to run on a batch and its registers."""
Gate = Callable[[list[Any], Batch, np.ndarray], np.ndarray]
"""Of the threads that have reached an instruction, those that need wait for no other."""
