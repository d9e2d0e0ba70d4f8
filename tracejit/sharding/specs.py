"""Saying how an array is laid out on a mesh."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from tracejit.api.arguments import argument_numbers
from tracejit.runtime.devices import MEMORY_KIND, Device, current_device, device_of_rank
from tracejit.runtime.mpi.ranks import process_count, process_index
from tracejit.runtime.settings import config, overrides
from tracejit.trace.arrays.formats import Format, sharding_for
from tracejit.trace.errors import located
from tracejit.trace.meshes import NO_MESH, AbstractMesh, AxisType, Box, Layout, Mesh, shape_of
from tracejit.trace.types import Shape


def make_mesh(
    axis_shapes: int | Sequence[int],
    axis_names: str | Sequence[str],
    axis_types: Sequence[AxisType] | None = None,
    *,
    devices: Sequence[Device | int] | None = None,
) -> Mesh:
    """A mesh of all the ranks, in order, so that neighbours on the last axis share a machine.

    One size may be -1, which stands for what the number of ranks leaves. `devices` gives another order.
    """
    sizes = argument_numbers(axis_shapes, "make_mesh", "axis_shapes")
    if sizes.count(-1) > 1 or any(size < 1 and size != -1 for size in sizes):
        raise located(ValueError, f"make_mesh: expected positive sizes and at most one -1, but got {sizes}.")
    rest = max(process_count() // abs(math.prod(sizes)), 1)
    sizes = tuple(rest if size == -1 else size for size in sizes)
    count = math.prod(sizes)
    if devices is not None and len(devices) < count:
        problem = f"the shape {sizes} needs {count} devices, but there are {len(devices)}"
        advice = f"Each is an MPI rank: start the job with `mpiexec -n {count}`."
        raise located(ValueError, f"make_mesh: {problem}. {advice}")
    grid = np.arange(count) if devices is None else np.array(devices[:count])
    return Mesh(grid.reshape(sizes), axis_names, axis_types)


@contextlib.contextmanager
def default_mesh(mesh: Mesh) -> Iterator[Mesh]:
    """In this `with` block a PartitionSpec alone, and a `shard_map` with no mesh, mean this mesh."""
    if not isinstance(mesh, Mesh):
        raise located(TypeError, f"default_mesh: expected a Mesh, but got {mesh!r}.")
    with config.override(mesh=mesh):
        yield mesh


class set_mesh:
    """Make a mesh, or None, the default for this thread from now on, or until the end of a `with` block."""

    def __init__(self, mesh: Mesh | None) -> None:
        if mesh is not None and mesh != NO_MESH and not isinstance(mesh, Mesh):
            raise located(TypeError, f"set_mesh: expected a Mesh or None, but got {mesh!r}.")
        self._previous = get_default_mesh()
        self._set(mesh)

    @staticmethod
    def _set(mesh: Mesh | None) -> None:
        others = [item for item in overrides.get() if item[0] != "mesh"]
        chosen = mesh if isinstance(mesh, Mesh) else False
        overrides.set(tuple(others if chosen is config.base["mesh"] else [*others, ("mesh", chosen)]))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: Any) -> None:
        self._set(self._previous)


def get_default_mesh() -> Mesh | None:
    """The mesh of the innermost `default_mesh` block, or None."""
    return config.mesh or None


def required_mesh(operation: str, mesh: Any = None) -> Mesh:
    """The mesh that is meant by a Mesh, an AbstractMesh or None."""
    default = get_default_mesh()
    if isinstance(mesh, AbstractMesh) and not mesh.empty:
        if default and default.shape_tuple == mesh.shape_tuple:
            return default
        devices = default.local_devices if default and default.is_logical else None
        return make_mesh(mesh.axis_sizes, mesh.axis_names, mesh.axis_types, devices=devices)
    mesh = default if mesh is None else mesh
    if not isinstance(mesh, Mesh):
        advice = "Name one, as in NamedSharding(mesh, spec), or use `with default_mesh(mesh):`."
        raise located(ValueError, f"{operation}: expected a Mesh, but there is {mesh!r}. {advice}")
    return mesh


class _Choice(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


class PartitionSpec:
    """For each axis of an array, the mesh axes that divide it: None, a name or a tuple of names.

    Axes past the last entry are whole. Along a mesh axis that is not named, the ranks hold copies.
    `UNCONSTRAINED` leaves an axis to tracejit, which keeps it whole. Only arrays on JAX's logical devices can
    have `unreduced` mesh axes, along which the parts add up to the array, or `reduced` ones.
    """

    UNCONSTRAINED = _Choice.UNCONSTRAINED
    reduced = unreduced = frozenset[str]()

    def __init__(self, *partitions: Any, unreduced: Iterable[str] = (), reduced: Iterable[str] = ()) -> None:
        self.unreduced, self.reduced = frozenset(unreduced), frozenset(reduced)
        self._axes = tuple(
            tuple(entry) if isinstance(entry, tuple | list) else () if entry is None else (entry,)
            for entry in partitions
        )
        if not all(isinstance(name, str | _Choice) for axes in self._axes for name in axes):
            problem = f"expected None or names of mesh axes, but got {partitions}"
            raise located(ValueError, f"PartitionSpec: {problem}.")

    @property
    def partitions(self) -> tuple[Any, ...]:
        """The entries, as a tuple."""
        return tuple(axes[0] if len(axes) == 1 else axes or None for axes in self._axes)

    def mesh_axes(self) -> Layout:
        return tuple(tuple(name for name in axes if isinstance(name, str)) for axes in self._axes)

    def _sums(self) -> dict[str, Any]:
        return {key: set(x) for key, x in (("unreduced", self.unreduced), ("reduced", self.reduced)) if x}

    def update(self, partitions: Sequence[Any] | None = None, **sums: Iterable[str]) -> PartitionSpec:
        """A copy, with other entries, or other `unreduced` or `reduced` axes, if they are given."""
        return PartitionSpec(*(self if partitions is None else partitions), **self._sums() | sums)

    def count(self, value: Any) -> int:
        """How many entries equal `value`."""
        return self.partitions.count(value)

    def index(self, value: Any) -> int:
        """The position of the first entry that equals `value`."""
        return self.partitions.index(value)

    def _key(self) -> Any:
        return tuple((n, axes) for n, axes in enumerate(self._axes) if axes), self.unreduced, self.reduced

    def __eq__(self, other: object) -> bool:
        other = PartitionSpec(*other) if isinstance(other, tuple) else other
        return isinstance(other, PartitionSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __len__(self) -> int:
        return len(self._axes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.partitions)

    def __getitem__(self, position: int | slice) -> Any:
        return self.partitions[position]

    def __add__(self, other: Sequence[Any]) -> PartitionSpec:
        return PartitionSpec(*self, *other)

    def __radd__(self, other: Sequence[Any]) -> PartitionSpec:
        return PartitionSpec(*other, *self)

    def __repr__(self) -> str:
        entries = [*map(repr, self), *(f"{key}={names}" for key, names in self._sums().items())]
        return f"PartitionSpec({', '.join(entries)})"


Index = tuple[slice, ...]


class Sharding:
    """How an array is laid out."""

    memory_kind: str | None = MEMORY_KIND

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """For each device, the slices of the array that it holds."""
        raise NotImplementedError(f"{type(self).__name__} does not say which device holds which part.")

    def addressable_devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """The part of `devices_indices_map` that is on this rank."""
        own = self.addressable_devices
        return {
            device: index for device, index in self.devices_indices_map(global_shape).items() if device in own
        }

    @property
    def device_set(self) -> set[Device]:
        """The devices that hold a part or a copy."""
        return set(self._device_assignment)

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        """The devices in order. JAX's libraries read this and the next by these names."""
        raise NotImplementedError(f"{type(self).__name__} does not name its devices.")

    @property
    def _addressable_device_assignment(self) -> tuple[Device, ...]:
        return tuple(device for device in self._device_assignment if device.process_index == process_index())

    @property
    def addressable_devices(self) -> set[Device]:
        """Those of `device_set` that are this rank's."""
        return set(self._addressable_device_assignment)

    @property
    def has_addressable_devices(self) -> bool:
        return bool(self.addressable_devices)

    @property
    def is_fully_addressable(self) -> bool:
        """Whether no other rank has a device in it."""
        return self.addressable_devices == self.device_set

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether both put the same parts of an array with `ndim` axes on the same devices."""
        shape = (len(self.device_set),) * ndim
        return self.devices_indices_map(shape) == other.devices_indices_map(shape)

    def with_memory_kind(self, kind: str) -> Self:
        """A copy for another kind of memory. Only the CPU has several, which are names for the same."""
        require_memory_kind("with_memory_kind", kind, getattr(self, "device", None) or current_device())
        made = copy.copy(self)
        vars(made).update(memory_kind=kind or MEMORY_KIND)
        return made

    def _shown_memory_kind(self) -> str:
        return "" if self.memory_kind == MEMORY_KIND else f", memory_kind={self.memory_kind}"


def require_memory_kind(operation: str, kind: str | None, device: Device) -> None:
    if kind is not None and kind not in (kinds := [x.kind for x in device.addressable_memories()]):
        raise located(
            ValueError, f"{operation}: {device} has only the memory kinds {kinds}, but got {kind!r}."
        )


@dataclasses.dataclass(frozen=True, init=False)
class NamedSharding(Sharding):
    """A PartitionSpec on a mesh. Sizes need not divide evenly: parts then differ in length by one."""

    mesh: Mesh
    spec: PartitionSpec
    memory_kind: str | None = MEMORY_KIND

    def __init__(
        self, mesh: Mesh | AbstractMesh, spec: PartitionSpec, *, memory_kind: str | None = None
    ) -> None:
        if not isinstance(mesh, Mesh | AbstractMesh) or not isinstance(spec, PartitionSpec):
            got = f"{mesh!r} and {spec!r}"
            raise located(TypeError, f"NamedSharding: expected a Mesh and a PartitionSpec, but got {got}.")
        names = [name for axes in (*spec.mesh_axes(), spec.unreduced, spec.reduced) for name in axes]
        for name in (name for name in names if name not in mesh.shape):
            raise located(ValueError, f"NamedSharding: {mesh} has no axis {name!r}.")
        if len(set(names)) != len(names):
            raise located(
                ValueError, f"NamedSharding: expected names of mesh axes, each once, but got {spec}."
            )
        if memory_kind not in (None, MEMORY_KIND):
            require_memory_kind("NamedSharding", memory_kind, current_device())
        vars(self).update(mesh=mesh, spec=spec, memory_kind=memory_kind or MEMORY_KIND)

    def __repr__(self) -> str:
        return f"NamedSharding(mesh={self.mesh!r}, spec={self.spec!r}{self._shown_memory_kind()})"

    @property
    def is_fully_replicated(self) -> bool:
        """Whether every rank holds the whole array."""
        return all(self.mesh.parts(axes) == 1 for axes in (*self.spec.mesh_axes(), self.spec.unreduced))

    @property
    def num_devices(self) -> int:
        return self.mesh.size

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        mesh = required_mesh("NamedSharding", self.mesh)
        if mesh.is_logical:
            return tuple(mesh.local_devices)
        return tuple(device_of_rank(rank, *mesh.local_devices) for rank in mesh.places)

    def update(self, **changes: Any) -> NamedSharding:
        """A copy with another `mesh`, `spec` or `memory_kind`."""
        parts = {"mesh": self.mesh, "spec": self.spec, "memory_kind": self.memory_kind, **changes}
        if isinstance(parts["spec"], tuple | list):
            parts["spec"] = PartitionSpec(*parts["spec"])
        return NamedSharding(**parts)

    def layout(self, ndim: int, operation: str) -> Layout:
        """The mesh axes of each of an array's axes."""
        if len(self.spec) > ndim and any(self.spec.mesh_axes()[ndim:]):
            problem = f"{self.spec} has {len(self.spec)} entries, but the array has {ndim} axes"
            raise located(ValueError, f"{operation}: {problem}.")
        return (self.spec.mesh_axes() + ((),) * ndim)[:ndim]

    def _box(self, operation: str, shape: Shape, rank: int) -> Box:
        mesh = required_mesh(operation, self.mesh)
        return mesh.box(shape, mesh.normal(shape, self.layout(len(shape), operation)), rank)

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of this rank's part. On an AbstractMesh, that of the largest part."""
        if isinstance(self.mesh, Mesh):
            return shape_of(self._box("shard_shape", global_shape, process_index()))
        parts = map(self.mesh.parts, self.layout(len(global_shape), "shard_shape"))
        return tuple(-(-size // count) for size, count in zip(global_shape, parts))

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """For each device of the mesh, the slices of the array that it holds."""
        return {
            device: tuple(
                slice(None) if span == (0, size) else slice(*span)
                for size, span in zip(global_shape, self._box("devices_indices_map", global_shape, rank))
            )
            for device, rank in zip(self._device_assignment, required_mesh("NamedSharding", self.mesh).places)
        }


@dataclasses.dataclass(frozen=True, init=False)
class SingleDeviceSharding(Sharding):
    """An ordinary array: whole, on one device of each rank."""

    device: Device
    memory_kind: str | None = MEMORY_KIND

    is_fully_replicated = True
    num_devices = 1
    mesh = NO_MESH
    spec = PartitionSpec()

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        if not isinstance(device, Device):
            raise located(TypeError, f"SingleDeviceSharding: expected a Device, but got {device!r}.")
        require_memory_kind("SingleDeviceSharding", memory_kind, device)
        vars(self).update(device=device, memory_kind=memory_kind or MEMORY_KIND)

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self.device!r}{self._shown_memory_kind()})"

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        return (self.device,)

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of each rank's part, which is the whole."""
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, Index]:
        """The one device, with slices that cover the whole array."""
        return {self.device: (slice(None),) * len(global_shape)}


def as_sharding(operation: str, given: Any) -> NamedSharding | SingleDeviceSharding:
    """A sharding with real devices, from anything that names one."""
    given = given.sharding if isinstance(given, Format) else given
    if isinstance(given, PartitionSpec):
        return NamedSharding(required_mesh(operation), given)
    if not isinstance(given, NamedSharding | SingleDeviceSharding):
        raise located(
            TypeError, f"{operation}: expected a NamedSharding or a PartitionSpec, but got {given!r}."
        )
    if isinstance(given, NamedSharding) and isinstance(given.mesh, AbstractMesh):
        if given.mesh.empty:
            return SingleDeviceSharding(current_device())
        return given.update(mesh=required_mesh(operation, given.mesh))
    return given


sharding_for.register(Sharding, lambda sharding: sharding)
sharding_for.register(PartitionSpec, lambda spec: as_sharding("ShapeDtypeStruct", spec))
