"""Saying how an array is laid out on a mesh."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import argument_numbers
from tracejit.runtime.devices import Device
from tracejit.runtime.mpi.ranks import process_count, process_index
from tracejit.runtime.settings import config
from tracejit.trace.errors import located
from tracejit.trace.meshes import Layout, Mesh, shape_of
from tracejit.trace.types import Shape


def make_mesh(axis_shapes: int | Sequence[int], axis_names: str | Sequence[str]) -> Mesh:
    """A mesh of all the ranks, in order, so that neighbours on the last axis share a machine.

    One size may be -1, which stands for what the number of ranks leaves.
    """
    sizes = argument_numbers(axis_shapes, "make_mesh", "axis_shapes")
    if sizes.count(-1) > 1 or any(size < 1 and size != -1 for size in sizes):
        raise located(ValueError, f"make_mesh: expected positive sizes and at most one -1, but got {sizes}.")
    rest = max(process_count() // abs(math.prod(sizes)), 1)
    sizes = tuple(rest if size == -1 else size for size in sizes)
    return Mesh(np.arange(math.prod(sizes)).reshape(sizes), axis_names)


@contextlib.contextmanager
def default_mesh(mesh: Mesh) -> Iterator[Mesh]:
    """In this `with` block a PartitionSpec alone, and a `shard_map` with no mesh, mean this mesh."""
    if not isinstance(mesh, Mesh):
        raise located(TypeError, f"default_mesh: expected a Mesh, but got {mesh!r}.")
    with config.override(mesh=mesh):
        yield mesh


def get_default_mesh() -> Mesh | None:
    """The mesh of the innermost `default_mesh` block, or None."""
    return config.mesh or None


def required_mesh(operation: str, mesh: Any = None) -> Mesh:
    mesh = get_default_mesh() if mesh is None else mesh
    if not isinstance(mesh, Mesh):
        advice = "Name one, as in NamedSharding(mesh, spec), or use `with default_mesh(mesh):`."
        raise located(ValueError, f"{operation}: expected a Mesh, but there is {mesh!r}. {advice}")
    return mesh


class PartitionSpec:
    """For each axis of an array, the mesh axes that divide it: None, a name or a tuple of names.

    Axes past the last entry are whole. Along a mesh axis that is not named, the ranks hold copies.
    """

    __slots__ = ("_axes",)

    def __init__(self, *partitions: str | Sequence[str] | None) -> None:
        self._axes = tuple(
            tuple(entry) if isinstance(entry, tuple | list) else () if entry is None else (entry,)
            for entry in partitions
        )
        names = [name for axes in self._axes for name in axes]
        if not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
            problem = f"expected None or names of mesh axes, each once, but got {partitions}"
            raise located(ValueError, f"PartitionSpec: {problem}.")

    def _key(self) -> Any:
        return tuple((n, axes) for n, axes in enumerate(self._axes) if axes)

    def __eq__(self, other: object) -> bool:
        other = PartitionSpec(*other) if isinstance(other, tuple) else other
        return isinstance(other, PartitionSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __len__(self) -> int:
        return len(self._axes)

    def __getitem__(self, position: int) -> Any:
        return [axes[0] if len(axes) == 1 else axes or None for axes in self._axes][position]

    def __repr__(self) -> str:
        return f"PartitionSpec({', '.join(map(repr, self[:]))})"  # type: ignore[index]


class Sharding:
    """How an array is laid out."""


@dataclasses.dataclass(frozen=True)
class NamedSharding(Sharding):
    """A PartitionSpec on a mesh. Sizes need not divide evenly: parts then differ in length by one."""

    mesh: Mesh
    spec: PartitionSpec

    def __post_init__(self) -> None:
        if not isinstance(self.mesh, Mesh) or not isinstance(self.spec, PartitionSpec):
            got = f"{self.mesh!r} and {self.spec!r}"
            raise located(TypeError, f"NamedSharding: expected a Mesh and a PartitionSpec, but got {got}.")
        for name in (name for axes in self.spec._axes for name in axes if name not in self.mesh.shape):
            raise located(ValueError, f"NamedSharding: {self.mesh} has no axis {name!r}.")

    @property
    def is_fully_replicated(self) -> bool:
        """Whether every rank holds the whole array."""
        return all(self.mesh.parts(axes) == 1 for axes in self.spec._axes)

    def layout(self, ndim: int, operation: str) -> Layout:
        """The mesh axes of each of an array's axes."""
        if len(self.spec) > ndim:
            problem = f"{self.spec} has {len(self.spec)} entries, but the array has {ndim} axes"
            raise located(ValueError, f"{operation}: {problem}.")
        return self.spec._axes + ((),) * (ndim - len(self.spec))

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of this rank's part."""
        layout = self.mesh.normal(global_shape, self.layout(len(global_shape), "shard_shape"))
        return shape_of(self.mesh.box(global_shape, layout, process_index()))


@dataclasses.dataclass(frozen=True)
class _NoMesh:
    axis_names: tuple[str, ...] = ()
    empty: bool = True
    are_all_axes_explicit: bool = False


@dataclasses.dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """An ordinary array: whole, on one device of each rank."""

    device: Device

    is_fully_addressable = is_fully_replicated = True
    num_devices = 1
    mesh = _NoMesh()
    spec = PartitionSpec()

    @property
    def device_set(self) -> set[Device]:
        """The one device."""
        return {self.device}

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of each rank's part, which is the whole."""
        return tuple(global_shape)


def as_sharding(operation: str, given: Any) -> NamedSharding | SingleDeviceSharding:
    if isinstance(given, PartitionSpec):
        return NamedSharding(required_mesh(operation), given)
    if not isinstance(given, NamedSharding | SingleDeviceSharding):
        raise located(
            TypeError, f"{operation}: expected a NamedSharding or a PartitionSpec, but got {given!r}."
        )
    return given
