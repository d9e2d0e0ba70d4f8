"""JAX's options that name a placement."""

from __future__ import annotations

from typing import Any

from tracejit.api.named_axes import inside_shard_map
from tracejit.runtime.devices import current_device
from tracejit.sharding.arrays import relayout
from tracejit.sharding.nominal import is_nominal, nominal_of
from tracejit.sharding.specs import NamedSharding, PartitionSpec, Sharding, as_sharding, get_default_mesh
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.meshes import NO_MESH


def undivided(ndim: int) -> Sharding:
    return NamedSharding(NO_MESH, PartitionSpec(*[None] * ndim))


def explicit_sharding(x: Array) -> NamedSharding | None:
    """The part of a nominal sharding that JAX counts as the array's type: that along explicit mesh axes."""
    sharding = None if inside_shard_map() else nominal_of(x).sharding
    if not isinstance(sharding, NamedSharding):
        return None
    default = get_default_mesh()
    mesh = default if default and default.shape_tuple == sharding.mesh.shape_tuple else sharding.mesh
    entries = [
        [name for name in axes if name in mesh.explicit_axes] for axes in sharding.layout(x.ndim, "typeof")
    ]
    return NamedSharding(mesh.abstract_mesh, sharding.spec.update(entries))


def in_layout(operation: str, result: Any, sharding: Any) -> Any:
    """The result of a function under its `out_sharding=`, which `require_one_device` has admitted."""
    if sharding is None or not is_nominal(given := as_sharding(operation, sharding)):
        return result
    return relayout(result, given)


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
