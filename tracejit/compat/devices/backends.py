"""JAX's lists of devices, its backends, and the functions that put arrays on devices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tracejit
from tracejit.api import devices as native
from tracejit.compat.devices.logical import cpu_devices
from tracejit.compat.registry import provide
from tracejit.execution.backends import find_device
from tracejit.numpy import stack
from tracejit.runtime.devices import CPU, Client, Device, current_device, job_devices
from tracejit.runtime.mpi.ranks import process_count, process_index
from tracejit.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding
from tracejit.sharding.nominal import with_sharding
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.formats import Format, MemoryLayout
from tracejit.trace.arrays.placement import NominalArray, is_plain
from tracejit.trace.boundary import public
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree


def name_in_jax(device: Device) -> str:
    """How JAX prints a device."""
    return f"cpu:{device.id}" if device.name == CPU.name else device.name.replace("gpu:", "cuda:")


@public
def devices(backend: str | Client | None = None) -> list[Device]:
    """The devices of a backend. In a job of several ranks, one for each rank."""
    try:
        own = native.devices(backend.platform if isinstance(backend, Client) else backend)
    except ValueError:  # programs look for a TPU by catching JAX's RuntimeError
        known = "'cpu', 'gpu' and 'gpu-sim'"
        raise located(RuntimeError, f"devices: Unknown backend {backend!r}. tracejit has {known}.") from None
    return job_devices(cpu_devices() if own == [CPU] else own)


@public
def local_devices(
    process_index: int | None = None, backend: str | Client | None = None, host_id: int | None = None
) -> list[Device]:
    """Those of `devices(backend)` that a rank has, by default this one. `host_id` is an older keyword."""
    process_index = process_index if host_id is None else host_id
    rank = tracejit.process_index() if process_index is None else process_index
    if not 0 <= rank < process_count():
        problem = f"expected a process from 0 to {process_count() - 1}, but got {rank}"
        raise located(ValueError, f"local_devices: {problem}.")
    return [device for device in devices(backend) if device.process_index == rank]


def device_count(backend: str | Client | None = None) -> int:
    """How many devices `devices(backend)` has."""
    return len(devices(backend))


def local_device_count(backend: str | Client | None = None) -> int:
    """How many devices `local_devices(backend=backend)` has."""
    return len(local_devices(backend=backend))


def _for_any_backend(function: Callable[[], int]) -> Callable[..., int]:
    def call(backend: str | Client | None = None) -> int:
        return function()

    call.__name__, call.__doc__ = function.__name__, function.__doc__
    return call


def get_backend(platform: str | Client | None = None) -> Client:
    """The backend of a platform, or else that of the default device."""
    return devices(platform)[0].client


def backends() -> dict[str, Client]:
    """The CPU's backend and the default one, by name."""
    return {device.platform: device.client for device in (CPU, current_device())}


def is_only_device(device: Any) -> bool:
    """Whether this is the CPU, which is the default device, on a machine with no GPU."""
    is_cpu = isinstance(device, Device) and device.name == CPU.name
    return is_cpu and current_device() is CPU and find_device("auto") is CPU


def _without_needless_commitment(x: Any, place: Any) -> tuple[Any, Any]:
    """With no GPU an array cannot leave the CPU. Committed, it would lose the native call path of `jit`."""
    sharding = place.sharding if isinstance(place, Format) else place
    sharding = SingleDeviceSharding(sharding) if isinstance(sharding, Device) else sharding
    if not isinstance(sharding, SingleDeviceSharding) or not is_only_device(sharding.device):
        return x, place
    if not is_plain([x]) and type(x) is not NominalArray:
        return x, place
    return with_sharding(to_input(x, "device_put"), sharding), None


@public
@functools.wraps(native.device_put)
def device_put(x: Any, device: Any = None, **options: Any) -> Any:
    if device is not None:
        leaves, structure = pytree.flatten(x)
        places = native.option_for_each_leaf("device_put", "device", device, structure)
        pairs = list(map(_without_needless_commitment, leaves, places))
        leaves, places = [x for x, _ in pairs], [place for _, place in pairs]
        if (aliases := options.get("may_alias")) is not None:
            options["may_alias"] = native.option_for_each_leaf("device_put", "may_alias", aliases, structure)
        return pytree.unflatten(structure, native.device_put(leaves, places, **options))
    return native.device_put(x, **options)


@public
def device_put_sharded(shards: Sequence[Any], devices: Sequence[Device]) -> Any:
    """A pytree for each device, stacked along a new first axis for `pmap`. Several must be logical."""
    if len(shards) == len(devices) > 1 and set(devices) <= set(cpu_devices()):
        sharding = NamedSharding(Mesh(devices, "shards"), PartitionSpec("shards"))
        return device_put(
            tracejit.tree.map(lambda *xs: stack([to_input(x, "device_put_sharded") for x in xs]), *shards),
            sharding,
        )
    if len(shards) != 1 or len(devices) != 1:
        problem = f"a rank uses one device, but got {len(shards)} pytrees for {len(devices)} devices"
        raise located(ValueError, f"device_put_sharded: {problem}.")
    return tracejit.tree.map(lambda x: x[None], device_put(shards[0], devices[0]))


@public
def device_put_replicated(x: Any, devices: Sequence[Device]) -> Any:
    """`device_put_sharded`, with `x` for each device."""
    return device_put_sharded([x] * len(devices), devices)


def with_layout_constraint(x: Any, layouts: Any) -> Any:
    """Return `x`, after checking that the layouts are C order, which every array has."""
    for layout in pytree.flatten(layouts)[0]:
        Format(layout)
    return x


provide(
    "jax",
    device_count=device_count,
    device_put=device_put,
    device_put_replicated=device_put_replicated,
    device_put_sharded=device_put_sharded,
    devices=devices,
    host_count=_for_any_backend(process_count),
    host_id=_for_any_backend(process_index),
    local_device_count=local_device_count,
    local_devices=local_devices,
    process_count=_for_any_backend(process_count),
    process_index=_for_any_backend(process_index),
)
provide(
    "jax.experimental.layout",
    Format=Format,
    Layout=MemoryLayout,
    with_layout_constraint=with_layout_constraint,
)
provide(
    "jax.extend.backend",
    backends=backends,
    clear_backends=tracejit.clear_caches,
    get_backend=get_backend,
    get_default_device=current_device,
)
# `_backends` lists the XLA backends that have started, after which their flags are fixed. None ever does.
provide("jax._src.xla_bridge", _backends={}, backends=backends, get_backend=get_backend)
