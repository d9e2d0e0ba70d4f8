"""Meshes of ranks, and which part of an array each rank holds."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracejit.runtime.devices import Device, LogicalDevice, current_device
from tracejit.runtime.mpi import ranks
from tracejit.runtime.settings import config
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

Names = tuple[str, ...]
Layout = tuple[Names, ...]
"""For each axis of an array, the mesh axes that divide it, the slowest first."""
Span = tuple[int, int]
Box = tuple[Span, ...]

in_use = False
"""Whether a mesh of several ranks has been made. Until then nothing need look for sharded arrays."""


class AxisType(enum.Enum):
    """How JAX treats a mesh axis. A mesh records it, but layouts propagate the same way along any axis."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


class _MeshAxes:
    """The names, sizes and types of a mesh's axes."""

    def __init__(self, sizes: Sequence[int], axis_names: str | Sequence[str], axis_types: Any) -> None:
        name, sizes = type(self).__name__, tuple(sizes)
        names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if (
            len(set(names)) != len(names)
            or len(names) != len(sizes)
            or not all(type(n) is str for n in names)
        ):
            problem = f"expected a distinct name for each axis of {sizes}, but got {names}"
            raise located(ValueError, f"{name}: {problem}.")
        types = (AxisType.Auto,) * len(names) if axis_types is None else axis_types
        types = tuple(types) if isinstance(types, tuple | list) else (types,)
        if len(types) != len(names) or not all(isinstance(x, AxisType) for x in types):
            problem = f"expected an AxisType for each of the axes {names}, but got {axis_types!r}"
            raise located(ValueError, f"{name}: {problem}.")
        self.axis_names, self.axis_sizes, self.axis_types = names, sizes, types
        self.shape: dict[str, int] = dict(zip(names, sizes))
        self.shape_tuple = tuple(self.shape.items())
        self.auto_axes, self.explicit_axes, self.manual_axes = (
            tuple(n for n, x in zip(names, types) if x is kind) for kind in AxisType
        )
        self.are_all_axes_auto, self.are_all_axes_explicit, self.are_all_axes_manual = (
            set(types) == {kind} for kind in AxisType
        )

    @property
    def abstract_mesh(self) -> AbstractMesh:
        """The same axes, without their ranks."""
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types)

    def parts(self, axes: Iterable[str]) -> int:
        """Into how many parts these mesh axes together divide an axis of an array."""
        return math.prod(self.shape[name] for name in axes)


class AbstractMesh(_MeshAxes):
    """A mesh's axes without its ranks. Where ranks are needed, it means the default mesh with those axes."""

    def __init__(
        self, axis_sizes: Sequence[int], axis_names: str | Sequence[str], axis_types: Any = None
    ) -> None:
        super().__init__(axis_sizes, axis_names, axis_types)
        self.empty = not self.axis_names
        self.size = 0 if self.empty else math.prod(self.axis_sizes)

    def update(self, axis_sizes: Any = None, axis_names: Any = None, axis_types: Any = None) -> AbstractMesh:
        """A copy with some parts replaced."""
        return AbstractMesh(
            axis_sizes or self.axis_sizes, axis_names or self.axis_names, axis_types or self.axis_types
        )

    def update_axis_types(self, name_to_type: Mapping[str, AxisType]) -> AbstractMesh:
        """A copy in which the named axes have other types."""
        return self.update(axis_types=tuple(map(name_to_type.get, self.axis_names, self.axis_types)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractMesh) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.shape_tuple)

    def __repr__(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape.items())
        return f"AbstractMesh({axes or '()'}, axis_types={self.axis_types})"


NO_MESH = AbstractMesh((), ())

_entered: ContextVar[tuple[Any, ...]] = ContextVar("tracejit_meshes", default=())
"""The overrides of the `mesh` setting that `with mesh:` blocks have begun."""


class Mesh(_MeshAxes):
    """The ranks of a job, arranged along named axes. `make_mesh` makes the usual one.

    `devices` is an array that holds each rank's number, or its Device, once. It has an axis for each name.
    A mesh has the attributes `devices`, `axis_names`, `size`, and `shape`, a dict of each axis's size.
    `with mesh:` is short for `with default_mesh(mesh):`.
    """

    empty = False

    def __init__(self, devices: Any, axis_names: str | Sequence[str], axis_types: Any = None) -> None:
        grid, count = np.array(devices), ranks.process_count()
        super().__init__(grid.shape, axis_names, axis_types)
        self.is_logical = grid.size > 1 and any(isinstance(x, LogicalDevice) for x in grid.flat)
        """Its devices share this process's memory, so arrays stay whole. They stand for ranks, in order."""
        if self.is_logical and len(set(grid.flat)) != grid.size:
            raise located(ValueError, f"Mesh: expected each device once, but got {grid.tolist()}.")
        if grid.size != count and not self.is_logical:
            raise located(
                ValueError,
                f"Mesh: the shape {grid.shape} needs {grid.size} ranks, but the job has {count}. Start it "
                f"with `mpiexec -n {grid.size}`, or use make_mesh with -1 or process_count() as a size.",
            )
        numbers = _ranks_of(grid) if grid.dtype == object else grid
        if numbers.dtype.kind not in "iu" or sorted(numbers.ravel().tolist()) != list(range(grid.size)):
            raise located(ValueError, f"Mesh: expected each rank once, but got {grid.tolist()}.")
        self.devices, self.device_ids, self.size, self.is_multi_process = grid, numbers, grid.size, count > 1
        grid.flags.writeable = numbers.flags.writeable = False
        self.places = {int(rank): dict(zip(self.shape, place)) for place, rank in np.ndenumerate(numbers)}
        """Each rank's position along each axis."""
        logical = (tuple(grid.flat), self.axis_types) if self.is_logical else ()  # which arrays report
        self._key = (self.axis_names, grid.shape, tuple(self.places), *logical)
        global in_use
        in_use |= count > 1

    @property
    def local_devices(self) -> list[Device]:
        """A list that holds this rank's device, or else the logical ones."""
        if self.is_logical:
            return list(self.devices.flat)
        own = self.devices[self.device_ids == ranks.process_index()].item()
        return [own if type(own) is Device else current_device()]

    def update(self, devices: Any = None, axis_names: Any = None, axis_types: Any = None) -> Mesh:
        """A copy with some parts replaced."""
        grid = self.devices if devices is None else devices
        return Mesh(grid, axis_names or self.axis_names, axis_types or self.axis_types)

    def __enter__(self) -> Mesh:
        override = config.override(mesh=self)
        override.__enter__()
        _entered.set((*_entered.get(), override))
        return self

    def __exit__(self, *exception: Any) -> None:
        *outer, override = _entered.get()
        _entered.set(tuple(outer))
        override.__exit__(None, None, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, (self.devices, self.axis_names, self.axis_types)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles hold the attributes themselves."""
        Mesh.__init__(self, state["devices"], state["axis_names"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        order = "" if list(self.places) == sorted(self.places) else f", ranks={list(self.places)}"
        return f"Mesh({', '.join(f'{name!r}: {size}' for name, size in self.shape.items())}{order})"

    def position(self, axes: Names, rank: int) -> int:
        """Which of those `parts` a rank holds, counting with the last of the mesh axes fastest."""
        position = 0
        for name in axes:
            position = position * self.shape[name] + self.places[rank][name]
        return position

    def group(self, axes: Names, rank: int) -> tuple[int, ...]:
        """The ranks that differ from this one only along these axes, in the order of their `position`."""
        others = tuple(name for name in self.axis_names if name not in axes)
        members = [x for x in self.places if self.position(others, x) == self.position(others, rank)]
        return tuple(sorted(members, key=lambda x: self.position(axes, x)))

    def box(self, shape: Shape, layout: Layout, rank: int) -> Box:
        """The part of an array that a rank holds. The parts of an axis differ in length by at most 1."""
        shares = [(self.position(axes, rank), self.parts(axes)) for axes in layout]
        return tuple((size * k // parts, size * (k + 1) // parts) for size, (k, parts) in zip(shape, shares))

    def normal(self, shape: Shape, layout: Layout) -> Layout:
        """The same layout, without what divides nothing."""
        return tuple(
            tuple(name for name in axes if self.shape[name] > 1 and size > 1)
            for size, axes in zip(shape, layout)
        )


def _ranks_of(devices: np.ndarray) -> np.ndarray:
    """Devices that do not name each rank once, such as those of one machine, stand for the ranks in order."""
    owners = [getattr(device, "process_index", 0) for device in devices.flat]
    return np.array(owners if len(set(owners)) == len(owners) else range(len(owners))).reshape(devices.shape)


def replicated(ndim: int) -> Layout:
    return ((),) * ndim


def shape_of(box: Box) -> Shape:
    return tuple(high - low for low, high in box)


def overlap(first: Box, second: Box) -> Box:
    return tuple((max(a, c), max(a, c, min(b, d))) for (a, b), (c, d) in zip(first, second))
