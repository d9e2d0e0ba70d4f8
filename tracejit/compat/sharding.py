"""JAX's abstract arrays, and its options that name a placement."""

from __future__ import annotations

from typing import Any

from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.runtime.devices import current_device
from tracejit.sharding import Sharding, SingleDeviceSharding
from tracejit.trace import dtypes
from tracejit.trace.errors import located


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


def require_one_device(operation: str, option: str, sharding: Any) -> None:
    """Admit an option that asks for the placement that the result gets anyway."""
    if sharding is not None and sharding != SingleDeviceSharding(current_device()):
        raise located(
            NotImplementedError,
            f"{operation}: tracejit supports only None or the default device as {option}, "
            f"but got {sharding!r}. Move the operands with device_put instead.",
        )
