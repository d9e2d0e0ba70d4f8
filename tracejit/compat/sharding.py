"""JAX's options that name a placement."""

from __future__ import annotations

from typing import Any

from tracejit.runtime.devices import current_device
from tracejit.sharding.specs import NamedSharding, PartitionSpec, Sharding, as_sharding
from tracejit.trace.errors import located
from tracejit.trace.meshes import NO_MESH


def undivided(ndim: int) -> Sharding:
    return NamedSharding(NO_MESH, PartitionSpec(*[None] * ndim))


def require_one_device(operation: str, option: str, sharding: Any) -> None:
    """Admit an option that asks for the placement that the result gets anyway."""
    if sharding is None:
        return
    if isinstance(sharding, Sharding | PartitionSpec):
        given = as_sharding(operation, sharding)
        if given.is_fully_addressable and {x.name for x in given.device_set} == {current_device().name}:
            return
        if isinstance(given, NamedSharding):
            advice = "Lay out the result with jax.lax.with_sharding_constraint instead."
            raise located(NotImplementedError, f"{operation}: on several ranks it has no {option}. {advice}")
    raise located(
        NotImplementedError,
        f"{operation}: tracejit supports only None or the default device as {option}, "
        f"but got {sharding!r}. Move the operands with device_put instead.",
    )
