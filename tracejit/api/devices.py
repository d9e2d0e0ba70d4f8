"""Choosing devices, and moving arrays between them."""

from __future__ import annotations

import copy
import functools
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tracejit.execution import backends, device_transfers
from tracejit.runtime.devices import Device, current_device
from tracejit.runtime.mpi import ranks
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.formats import Format
from tracejit.trace.arrays.placement import Placed, shard_of
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree


def _device(given: Any, operation: str) -> Device:
    if not isinstance(given, Device | str):
        raise located(TypeError, f"{operation}: expected a Device or its name, but got {given!r}.")
    with config.override(device=given):
        return current_device()


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a backend ("cpu", "gpu" or "gpu-sim"), or else of the default device's.

    While the simulator is the default device, it is the one "gpu".
    """
    if backend not in (None, "cpu", "gpu", "cuda", "gpu-sim"):
        raise located(
            ValueError, f"devices: the backends are 'cpu', 'gpu' and 'gpu-sim', but got {backend!r}."
        )
    return backends.devices_of(backend)


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The same as `devices(backend)`: a rank sees only its own machine's."""
    if process_index is not None and process_index != (own := ranks.process_index()):
        raise located(
            ValueError, f"local_devices: there is only process {own} here, but got {process_index!r}."
        )
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    """How many devices `devices(backend)` has."""
    return len(devices(backend))


def default_backend() -> str:
    """The platform of the default device: "cpu" or "gpu"."""
    return current_device().platform


def default_device(device: Device | str | None) -> AbstractContextManager[None]:
    """In this `with` block operations run on `device`, unless `device_put` put an operand elsewhere."""
    return config.override(device="auto" if device is None else _device(device, "default_device"))


def default_matmul_precision(precision: str | None) -> AbstractContextManager[None]:
    """In this `with` block, "tensorfloat32" lets a GPU round float32 factors to 11 bits, for speed.

    "float32" is the default. A product's own `precision=` comes first. The CPU never rounds them.
    """
    names = {None: "float32", "default": "float32", "highest": "float32", "high": "tensorfloat32"}
    return config.override(default_matmul_precision=names.get(precision, precision))


@functools.singledispatch
def put_on(place: Any, x: Any) -> Any:
    """What `device_put` does with one leaf, by the class of its place. `sharding` registers its own."""
    if isinstance(x, Concrete) and x.is_deleted():
        x.to_numpy()  # which raises
    place = getattr(place, "device", place)  # an array, or a SingleDeviceSharding, stands for its device
    device = None if place is None else _device(place, "device_put")
    return device_transfers.put(to_input(x, "device_put"), device)


@put_on.register
def _put_in_format(place: Format, x: Any) -> Any:
    return put_on(place.sharding, x)


def option_for_each_leaf(operation: str, option: str, given: Any, structure: pytree.PyTreeDef) -> list[Any]:
    """An option that is one value, or a pytree of them, as a value for each leaf of `structure`."""
    try:
        return pytree.broadcast_prefix(given, structure)
    except ValueError:
        problem = f"expected one value as {option}, or a pytree of them that is a prefix of {structure}"
        raise located(ValueError, f"{operation}: {problem}, but got {given!r}.") from None


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """The arrays of a pytree on a device. Operations on them, and on their results, then run there.

    Without a device they go to the default one, and follow the default. Under a transform nothing moves.
    With a NamedSharding this is `sharding.relayout`. `device` may be a pytree with a place for each part.
    With `may_alias=False` the result can be donated while `x` lives on. `src` and `donate` are hints that
    tracejit does not need.
    """
    leaves, structure = pytree.flatten(x)
    places = option_for_each_leaf("device_put", "device", device, structure)
    results = list(map(put_on, places, leaves))
    if may_alias is not None:
        aliases = option_for_each_leaf("device_put", "may_alias", may_alias, structure)
        if donate is True and True in aliases:
            raise located(
                ValueError, "device_put: a donated array cannot also be aliased. Leave out one option."
            )
        results = [copy.copy(y) if alias is False else y for y, alias in zip(results, aliases)]
    return pytree.unflatten(structure, results)


def copy_to_host_async(x: Any) -> Any:
    """Return `x`. It is a hint that its arrays will be read, which is when tracejit copies them.

    Another library's arrays get the hint too.
    """
    for leaf in pytree.flatten(x)[0]:
        if not isinstance(leaf, Array) and hasattr(leaf, "copy_to_host_async"):
            leaf.copy_to_host_async()
    return x


def process_indices(backend: str | None = None) -> list[int]:
    """The number of each rank of the job, in order."""
    return list(range(ranks.process_count()))


def device_get(x: Any) -> Any:
    """The Arrays of a pytree as read-only, C-contiguous NumPy arrays.

    A NumPy array among the leaves is copied if it is not in C order. Other leaves and random keys stay.
    """
    leaves, structure = pytree.flatten(x)
    return pytree.unflatten(structure, map(_on_host, leaves))


def _on_host(leaf: Any) -> Any:
    if isinstance(leaf, Array):
        return leaf if leaf.dtype == dtypes.KEY else np.asarray(leaf)
    return np.asanyarray(leaf, order="C") if isinstance(leaf, np.ndarray) else leaf


def block_until_ready(x: Any) -> Any:
    """Wait until the arrays of a pytree are computed, and return it. A GPU computes while Python goes on."""
    parts = [shard.local if (shard := shard_of(leaf)) else leaf for leaf in pytree.flatten(x)[0]]
    held = [part.residence for part in parts if isinstance(part, Placed)]
    for accelerator in {residence.accelerator for residence in held if residence and residence.accelerator}:
        accelerator.synchronize()
    return x
