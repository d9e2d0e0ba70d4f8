"""Devices, as names. What stands behind a name is in `execution.backends`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tracejit.runtime.mpi import ranks
from tracejit.runtime.settings import config

MEMORY_KIND = "device"
"""JAX's name for a device's own memory."""
HOST_MEMORY_KINDS = ("pinned_host", "unpinned_host")
"""Its names for the host's. On the CPU they mean the same memory, and a GPU's arrays cannot be in them."""


printed_names: Callable[[Device], str] = lambda device: device.name
"""What `str` gives. `compat` puts JAX's names here, since checkpoints record a device by that string."""


@dataclasses.dataclass(frozen=True)
class Device:
    """The CPU, a GPU, or the simulator of one. Get them from `tracejit.devices()`."""

    name: str
    """As the `device` setting spells it: "cpu", "gpu:N" or "gpu-sim"."""

    @property
    def platform(self) -> str:
        """Either "cpu" or "gpu"."""
        return self.name[:3]

    @property
    def id(self) -> int:
        return int(self.name.partition(":")[2] or 0)

    @property
    def device_kind(self) -> str:
        """The same as `platform`."""
        return self.platform

    @property
    def process_index(self) -> int:
        """The rank that has this device."""
        return ranks.process_index()

    host_id, local_hardware_id = process_index, id

    @property
    def client(self) -> Client:
        """The backend that this device belongs to."""
        return Client(self.platform)

    def addressable_memories(self) -> list[Memory]:
        """`default_memory()`, and on the CPU the same memory under the host's names."""
        return [Memory(self, kind) for kind in (MEMORY_KIND, *HOST_MEMORY_KINDS * (self.platform == "cpu"))]

    def default_memory(self) -> Memory:
        """The memory that holds this device's arrays."""
        return Memory(self)

    def memory(self, kind: str) -> Memory:
        """That one of `addressable_memories()` which is of this kind."""
        if kind not in (kinds := [memory.kind for memory in self.addressable_memories()]):
            raise ValueError(f"memory: {self} has only the memory kinds {kinds}, but got {kind!r}.")
        return Memory(self, kind)

    def memory_stats(self) -> None:
        """None, which says that the device keeps no statistics."""

    def __str__(self) -> str:
        return printed_names(self)

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


@dataclasses.dataclass(frozen=True)
class RemoteDevice(Device):
    """The default device of another rank, which runs the same program. It has the name of this rank's."""

    rank: int

    @property
    def process_index(self) -> int:
        return self.rank

    host_id = process_index


@dataclasses.dataclass(frozen=True, repr=False)
class LogicalDevice(Device):
    """Another name for a device of this process, with the same memory. JAX's programs can ask for several."""

    number: int

    @property
    def id(self) -> int:
        return self.number

    def __repr__(self) -> str:
        return f"LogicalDevice({self.name!r}, {self.number})"


@dataclasses.dataclass(frozen=True)
class Memory:
    """A memory that a device computes from."""

    device: Device
    kind: str = MEMORY_KIND

    def addressable_by_devices(self) -> list[Device]:
        return [self.device]


@dataclasses.dataclass(frozen=True)
class Client:
    """The devices of one platform."""

    platform: str
    runtime_type = platform_version = "tracejit"

    def local_devices(self) -> list[Device]:
        return _list(self.platform)

    def devices(self) -> list[Device]:
        return job_devices(self.local_devices())

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def device_count(self) -> int:
        return len(self.devices())

    def process_index(self) -> int:
        return ranks.process_index()


CPU, SIMULATOR = Device("cpu"), Device("gpu-sim")

Finder = Callable[[str], Device]
Lister = Callable[[str | None], list[Device]]
_find: Finder = Device
_list: Lister = lambda platform: [CPU]


def finds_devices(finder: Finder) -> Finder:
    """Register what turns the `device` setting into a Device. It asks drivers, which are above this layer."""
    global _find
    _find = finder
    return finder


def lists_devices(lister: Lister) -> Lister:
    """Register what gives the devices of a platform."""
    global _list
    _list = lister
    return lister


def current_device() -> Device:
    """Where new arrays go, and where operations run unless an operand is committed elsewhere."""
    return _find(config.__getattr__("device"))  # every eager operation asks, and `config.device` is slower


def device_of_rank(rank: int, own: Device) -> Device:
    """What a rank has where this one has `own`."""
    return own if rank == ranks.process_index() else RemoteDevice(own.name, rank)


def job_devices(local: list[Device]) -> list[Device]:
    """This process's devices if it runs alone. Otherwise one for each rank, since a rank uses one."""
    if (count := ranks.process_count()) == 1:
        return local
    own = current_device() if current_device() in local else local[0]
    return [device_of_rank(rank, own) for rank in range(count)]
