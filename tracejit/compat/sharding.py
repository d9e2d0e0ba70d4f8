"""As much of `jax.sharding` as describes an array that lies whole on one device."""

from __future__ import annotations

import dataclasses
from typing import Any

from tracejit.api.devices import current_device, device_of
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.runtime.devices import Device
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.types import Shape


class Sharding:
    """How an array is laid out over devices."""


@dataclasses.dataclass(frozen=True)
class _NoMesh:
    axis_names: tuple[str, ...] = ()
    empty: bool = True
    are_all_axes_explicit: bool = False


@dataclasses.dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """The whole array on one device."""

    device: Device

    is_fully_addressable = is_fully_replicated = True
    num_devices = 1
    mesh = _NoMesh()
    spec = ()

    @property
    def device_set(self) -> set[Device]:
        return {self.device}

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of each device's part."""
        return tuple(global_shape)


class ShapedArray(ShapeDtypeStruct):
    """The type of an array: its shape, its dtype and whether it is weak."""

    @property
    def sharding(self) -> Sharding:
        return SingleDeviceSharding(current_device())

    def __str__(self) -> str:
        return "~" * self.weak_type + str(self.type)

    def __repr__(self) -> str:
        weak = ", weak_type=True" if self.weak_type else ""
        return f"ShapedArray({dtypes.name(self.dtype)}[{','.join(map(str, self.shape))}]{weak})"


def sharding_of(x: Array) -> Sharding:
    return SingleDeviceSharding(device_of(x))


def require_one_device(operation: str, option: str, sharding: Any) -> None:
    """Admit an option that asks for the placement that the result gets anyway."""
    if sharding is not None and sharding != SingleDeviceSharding(current_device()):
        raise located(
            NotImplementedError,
            f"{operation}: tracejit supports only None or the default device as {option}, "
            f"but got {sharding!r}. Move the operands with device_put instead.",
        )
