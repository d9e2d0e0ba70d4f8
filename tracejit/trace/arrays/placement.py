"""Arrays that belong to a device, and the hook through which eager operations reach it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tracejit.runtime.devices import CPU, Device
from tracejit.trace.array import Array, Concrete
from tracejit.trace.dtypes import Weakness
from tracejit.trace.observation import tell
from tracejit.trace.types import ArrayType


class Accelerator(Protocol):
    def download(self, memory: Any, type: ArrayType) -> np.ndarray: ...

    def synchronize(self) -> None: ...


@dataclasses.dataclass(eq=False)
class Residence:
    """Where an array's data is. It moves from `host` to `memory` when the device first needs it."""

    device: Device
    committed: bool
    """It was put there by `device_put`, or computed from such an array, so operations follow it."""
    host: np.ndarray | None = None
    memory: Any = None
    accelerator: Accelerator | None = None


class Placed(Concrete):
    """An array on a GPU, or one that is committed to the CPU. The native call path refuses this class."""

    __slots__ = ("residence",)

    def __init__(self, residence: Residence | None, type: ArrayType, weak: Weakness = False) -> None:
        self.residence, self.type, self.weakness = residence, type, weak
        self.host = self.address = self.owner = None

    def to_numpy(self) -> np.ndarray:
        tell("depend_on_values", self)
        residence = self.residence
        if residence is None:
            return super().to_numpy()  # which explains that it was donated
        host = residence.host
        if host is None:
            assert residence.accelerator
            return residence.accelerator.download(residence.memory, self.type)
        return host

    def pin(self) -> Concrete:
        return self

    def is_deleted(self) -> bool:
        return self.residence is None

    def delete(self) -> None:
        self.residence = self.owner = None

    def with_weak_type(self, weak: Weakness) -> Placed:
        twin = Placed(self.residence, self.type, weak)
        tell("note_variant", self, twin)
        return twin

    def block_until_ready(self) -> Array:
        if self.residence and self.residence.accelerator:
            self.residence.accelerator.synchronize()
        return self


@dataclasses.dataclass
class Hooks:
    """Filled in by the layer that knows the devices."""

    has_meshes: bool = False
    """Whether a mesh of several ranks has been made, so that arrays may be sharded."""
    default_device: Callable[[], Device] = lambda: CPU
    run_primitive: Callable[..., list[Array]] | None = None
    """(primitive, operands, params), on the device that the operands call for."""
    watch_primitive: Callable[..., list[Array] | None] = lambda *args: None
    """(primitive, operands, params, source), under `debug_nans`. None if nothing is being watched."""


hooks = Hooks()


def is_plain(operands: Sequence[Any]) -> bool:
    """Whether an operation runs on the CPU, and no device has a claim on its results."""
    return hooks.default_device() is CPU and Placed not in map(type, operands)


def adopt(host: np.ndarray) -> Concrete:
    """An array of the default device, which takes over a NumPy array that nothing else will change."""
    device = hooks.default_device()
    if device is CPU:
        return Concrete(host)
    return Placed(Residence(device, False, host), ArrayType(host.shape, host.dtype))
