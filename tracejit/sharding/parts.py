"""One rank's part of an array: looking at it, and making an array from each rank's."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.devices import device_put, option_for_each_leaf
from tracejit.runtime.devices import CPU, Device
from tracejit.runtime.mpi.ranks import process_index
from tracejit.sharding.arrays import sharding_of
from tracejit.sharding.nominal import with_sharding
from tracejit.sharding.specs import Index, NamedSharding, SingleDeviceSharding, as_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.formats import Format, MemoryLayout
from tracejit.trace.arrays.placement import NominalArray, Placed, committed_device, pinned, shard_of, sharded
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.meshes import replicated, shape_of
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import is_tracer, outside_trace
from tracejit.trace.types import Shape


def _is_logical(sharding: Any) -> bool:
    return isinstance(sharding, NamedSharding) and sharding.mesh.is_logical


def _from_logical_parts(
    operation: str, shape: Shape, sharding: Any, parts: Sequence[Any], dtype: Any
) -> Array:
    """The whole array, from a part for each logical device."""
    places, expected = sharding.devices_indices_map(shape).values(), sharding.shard_shape(shape)
    if len(parts) != len(places) or any(np.shape(part) != expected for part in parts):
        problem = (
            f"expected {len(places)} parts of the shape {expected}, but got {list(map(np.shape, parts))}"
        )
        raise located(ValueError, f"{operation}: {problem}.")
    whole = np.empty(shape, np.asarray(parts[0]).dtype)
    for index, part in zip(places, parts):
        whole[index] = part
    return _from_part(operation, shape, sharding, whole, dtype)


def _in_order(operation: str, sharding: Any, parts: Sequence[Any]) -> Sequence[Any]:
    """The parts in the order of their devices in a mesh. If none was put on one, they are in order."""
    owners, devices = [x.device if isinstance(x, Array) else CPU for x in parts], sharding.mesh.local_devices
    if set(owners) <= {CPU}:
        return parts
    if len(owners) != len(devices) or set(owners) != set(devices):
        problem = f"expected one array on each of {devices}, but they are on {owners}"
        raise located(ValueError, f"{operation}: {problem}.")
    return [parts[owners.index(device)] for device in devices]


def _own_box(operation: str, shape: Shape, given: Any) -> tuple[Any, Any, Any]:
    sharding = as_sharding(operation, given)
    if isinstance(sharding, SingleDeviceSharding) or _is_logical(sharding):
        return None, replicated(len(shape)), tuple((0, size) for size in shape)
    layout = sharding.mesh.normal(shape, sharding.layout(len(shape), operation))
    return sharding.mesh, layout, sharding.mesh.box(shape, layout, process_index())


def _from_part(operation: str, shape: Shape, given: Any, part: Any, dtype: Any = None) -> Array:
    sharding = as_sharding(operation, given)
    mesh, layout, box = _own_box(operation, shape, sharding)
    local = to_input(part if isinstance(part, Array) else np.asarray(part), operation)
    if local.shape != shape_of(box):
        problem = f"expected this rank's part to have the shape {shape_of(box)}, but got {local.type}"
        raise located(ValueError, f"{operation}: {problem}.")
    if dtype is not None and local.dtype != dtypes.canonical(dtype, operation):
        raise located(ValueError, f"{operation}: expected the dtype {dtype}, but got {local.type}.")
    if isinstance(sharding, SingleDeviceSharding) and local.device.name != sharding.device.name:
        local = device_put(local, sharding.device)
    return (
        sharded(local, local.type.with_shape(shape), mesh, layout)
        if mesh and mesh.size > 1
        else with_sharding(local, sharding)
    )


@takes_callbacks("data_callback")
def make_array_from_callback(
    shape: Sequence[int], sharding: Any, data_callback: Callable[[Index], Any], dtype: Any = None
) -> Array:
    """A sharded array of which each rank loads only its part, as `data_callback(slices)`."""
    name, shape = "make_array_from_callback", tuple(shape)
    if _is_logical(named := as_sharding(name, sharding)):
        parts = list(map(data_callback, named.devices_indices_map(shape).values()))
        return _from_logical_parts(name, shape, named, parts, dtype)
    slices = tuple(slice(*span) for span in _own_box(name, shape, sharding)[2])
    return _from_part(name, shape, sharding, data_callback(slices), dtype)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Any, arrays: Sequence[Array], *, dtype: Any = None
) -> Array:
    """A sharded array from this rank's part, which is the one element of `arrays`."""
    name = "make_array_from_single_device_arrays"
    if _is_logical(named := as_sharding(name, sharding)):
        return _from_logical_parts(name, tuple(shape), named, _in_order(name, named, arrays), dtype)
    if not isinstance(arrays, list | tuple) or len(arrays) != 1:
        got = len(arrays) if isinstance(arrays, list | tuple) else f"a {type(arrays).__name__}"
        raise located(
            ValueError, f"{name}: expected a list of one array, for this rank's device, but got {got}."
        )
    return _from_part(name, tuple(shape), sharding, arrays[0], dtype)


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Sharded arrays from a pytree of this rank's parts, which without `global_shape` are equal in size.

    Along an axis where the data has the size in `global_shape`, it is whole, and this rank keeps its share.
    """
    name = "make_array_from_process_local_data"

    def make(given: Any, data: Any, whole: Sequence[int] | None) -> Array:
        own, sizes = as_sharding(name, given), np.shape(data)
        if whole is None and _is_logical(own):
            whole = sizes
        elif whole is None:
            axes = own.layout(len(sizes), name) if isinstance(own, NamedSharding) else replicated(len(sizes))
            whole = [size * own.mesh.parts(names) for size, names in zip(sizes, axes)]
        spans = zip(sizes, whole, _own_box(name, tuple(whole), own)[2])
        share = tuple(slice(*span) if size == total else slice(None) for size, total, span in spans)
        return _from_part(
            name, tuple(whole), own, (data if isinstance(data, Array) else np.asarray(data))[share]
        )

    leaves, structure = pytree.flatten(local_data)
    shapes: list[Any] = (
        [None] * len(leaves) if global_shape is None else structure.flatten_up_to(global_shape)
    )
    shardings = option_for_each_leaf(name, "sharding", sharding, structure)
    return pytree.unflatten(structure, map(make, shardings, leaves, shapes))


def local_part(x: Array) -> Array:
    """This rank's part of an array, with no communication. It differs between ranks, so only look or save."""
    shard = shard_of(x)
    return shard.local.with_weak_type(x.weakness) if shard else x


def local_slices(x: Array) -> Index:
    """Where `local_part(x)` lies in the whole array."""
    return tuple(slice(*span) for span in _own_box("local_slices", x.shape, sharding_of(x))[2])


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceShard:
    """What one device holds of an array."""

    device: Device
    index: Index
    replica_id: int
    """How many earlier devices hold the same part."""
    data: Array | None
    """None on another rank."""


def _require_data(x: Array, name: str) -> None:
    if is_tracer(x):
        raise located(
            AttributeError, f"{name}: a traced array is on no device yet. Ask outside the transform."
        )


def global_shards(self: Array) -> list[DeviceShard]:
    """Each device's part, with its `device`, `index` and `replica_id`, and on this rank its `data`."""
    _require_data(self, "global_shards")
    shards: list[DeviceShard] = []
    for number, (device, index) in enumerate(sharding_of(self).devices_indices_map(self.shape).items()):
        is_own = device.process_index == process_index()
        data = addressable_data(self, 0 if shard_of(self) else number) if is_own else None
        shards.append(DeviceShard(device, index, sum(x.index == index for x in shards), data))
    return shards


def addressable_shards(self: Array) -> list[DeviceShard]:
    """This rank's elements of `global_shards`."""
    _require_data(self, "addressable_shards")
    return [shard for shard in global_shards(self) if shard.data is not None]


def _logical_part(x: Array, sharding: Any, number: int) -> Array:
    """Along an unreduced mesh axis the first device has the values, and the others have zeros."""
    mesh = sharding.mesh
    if not -mesh.size <= number < mesh.size:
        raise located(
            IndexError, f"addressable_data: there are {mesh.size} parts, but got the index {number}."
        )
    part = x.to_numpy()[(*list(sharding.devices_indices_map(x.shape).values())[number], ...)]
    is_zero = any(mesh.places[number % mesh.size][name] for name in sharding.spec.unreduced)
    made = Concrete(np.zeros_like(part) if is_zero else part, None, x.weakness)
    with outside_trace():
        return with_sharding(
            made, SingleDeviceSharding(mesh.local_devices[number], memory_kind=sharding.memory_kind)
        )


def addressable_data(self: Array, index: int) -> Array:
    """The part on one of this rank's devices. A rank has one, unless they are logical."""
    _require_data(self, "addressable_data")
    if _is_logical(sharding := sharding_of(self)):
        return _logical_part(self, sharding, index)
    if index not in (0, -1):
        raise located(IndexError, f"addressable_data: a rank holds one part, but got the index {index}.")
    return copy.copy(local_part(self))  # which outlives a donation of the array


def is_fully_addressable(self: Array) -> bool:
    """Whether this rank holds the whole array."""
    _require_data(self, "is_fully_addressable")
    return shard_of(self) is None


def is_fully_replicated(self: Array) -> bool:
    """Whether every rank holds the whole array."""
    _require_data(self, "is_fully_replicated")
    return shard_of(self) is None and (type(self) is not NominalArray or self.sharding.is_fully_replicated)


def is_committed(self: Array) -> bool:
    """Whether operations follow this array to its device or its mesh."""
    _require_data(self, "committed")
    return (
        isinstance(self, NominalArray) or shard_of(self) is not None or committed_device([self]) is not None
    )


def format_of(self: Array) -> Format:
    """The sharding, with the order of the elements in memory, which is C order."""
    _require_data(self, "format")
    return Format(MemoryLayout(tuple(range(self.ndim)), ()), sharding_of(self))


def copy_to_host_async(self: Array) -> None:
    """A hint that the array will be read. tracejit copies it from a GPU only then."""
    _require_data(self, "copy_to_host_async")


def is_ready(self: Array) -> bool:
    """Wait until the array is computed, and return True."""
    _require_data(self, "is_ready")
    self.block_until_ready()
    return True


def local_bytes(self: Array) -> int:
    """The size of this rank's part, in bytes."""
    return local_part(self).nbytes


def buffer_pointer(self: Array) -> int:
    """The address of the elements in the CPU's memory, in C order. Nothing may write there."""
    name = "unsafe_buffer_pointer"
    _require_data(self, name)
    if shard_of(self) or self.device.platform != "cpu":
        raise located(ValueError, f"{name}: the array must be whole and on the CPU. On a GPU use __dlpack__.")
    return (
        np.asarray(self).ctypes.data if isinstance(self, Placed | NominalArray) else pinned(self).address or 0
    )
