"""Arrays that belong to a device or to a mesh, and the hooks through which eager operations reach them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tracejit.runtime.devices import CPU, Device, current_device
from tracejit.runtime.mpi import ranks
from tracejit.trace.array import Array, Concrete
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.meshes import Layout, Mesh
from tracejit.trace.observation import tell
from tracejit.trace.types import ArrayType


class Accelerator(Protocol):
    def download(self, memory: Any, type: ArrayType) -> np.ndarray: ...

    def synchronize(self) -> None: ...


@dataclasses.dataclass(eq=False, slots=True, weakref_slot=True)
class Residence:
    """Where an array's data is. It moves from `host` to `memory` when the device first needs it."""

    device: Device
    committed: bool
    """It was put there by `device_put`, or computed from such an array, so operations follow it."""
    host: np.ndarray | None = None
    memory: Any = None
    accelerator: Accelerator | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Shard:
    """One rank's part of an array."""

    mesh: Mesh
    layout: Layout
    local: Array
    serial: ranks.Serial = dataclasses.field(default_factory=ranks.next_serial)


class RoutedArray(Concrete):
    """An array that chooses its back end. The CPU's native call path refuses it."""

    __slots__ = ("holder",)

    def __init__(self, holder: Any, type: ArrayType, weak: Weakness = False) -> None:
        """The `holder` has the data, and is None once the array is donated."""
        self.holder, self.type, self.weakness = holder, type, weak
        self.host = self.address = self.owner = None

    def pin(self) -> Concrete:
        return self

    def is_deleted(self) -> bool:
        return self.holder is None

    def delete(self) -> None:
        self.holder = self.owner = None

    def with_weak_type(self, weak: Weakness) -> RoutedArray:
        twin = type(self)(self.holder, self.type, weak)
        tell("note_variant", self, twin)
        return twin


class Placed(RoutedArray):
    """An array on a GPU, or one that is committed to the CPU."""

    __slots__ = ()
    residence: Residence | None = vars(RoutedArray)["holder"]

    @property
    def device(self) -> Device:
        return self.residence.device if self.residence else current_device()

    def to_numpy(self) -> np.ndarray:
        tell("depend_on_values", self)
        residence = self.residence
        if residence is None:
            return super().to_numpy()  # which explains that it was donated
        host = residence.host
        if host is None:
            assert residence.accelerator
            return residence.accelerator.download(residence.memory, self.type)
        return host

    def block_until_ready(self) -> Array:
        if self.residence and self.residence.accelerator:
            self.residence.accelerator.synchronize()
        return self


class Sharded(RoutedArray):
    """An array that is divided among the ranks of a mesh."""

    __slots__ = ()
    shard: Shard | None = vars(RoutedArray)["holder"]

    @property
    def device(self) -> Device:
        return self.shard.local.device if self.shard else current_device()

    def to_numpy(self) -> np.ndarray:
        """The whole array. Every rank must ask for it."""
        tell("depend_on_values", self)
        return hooks.gather(self.shard, self.type) if self.shard else super().to_numpy()

    def block_until_ready(self) -> Array:
        if self.shard:
            self.shard.local.block_until_ready()
        return self


@dataclasses.dataclass(frozen=True)
class Nominal:
    """A sharding, or None, that an array has in name only. See `sharding/nominal.py`."""

    sharding: Any
    is_certain: bool = True
    """Whether it follows from what the program asked for, and from no choice of tracejit's."""


class NominalArray(RoutedArray):
    """An array that is whole on the CPU, and has a nominal sharding. It holds (its data, a Nominal)."""

    __slots__ = ()

    @property
    def device(self) -> Device:
        return getattr(self.holder[1].sharding, "device", CPU) if self.holder else CPU

    def devices(self) -> set[Device]:
        return self.holder[1].sharding.device_set if self.holder else super().devices()

    def to_numpy(self) -> np.ndarray:
        tell("depend_on_values", self)
        return self.holder[0] if self.holder else super().to_numpy()


ROUTED_CLASSES = frozenset({NominalArray, Placed, Sharded})
"""The subclasses of RoutedArray. Every eager operation looks for them, and a set is the quickest way."""


_PINNABLE = ROUTED_CLASSES | {Concrete}


def sharded(local: Array, type: ArrayType, mesh: Mesh, layout: Layout) -> Array:
    """The array of which this rank has a part. One that every rank holds whole is an ordinary array."""
    return Sharded(Shard(mesh, layout, local), type) if any(layout) else local


def shard_of(x: Any) -> Shard | None:
    return x.shard if type(x) is Sharded else None


def pinned(x: Array) -> Concrete:
    """An array that compiled code can take: on the CPU, one with an address."""
    if isinstance(x, Concrete) and type(x) in _PINNABLE:
        return x.pin()
    return Concrete(x.to_numpy(), x.type, x.weakness).pin()


def committed_device(operands: Sequence[Any]) -> Device | None:
    """The device that these arrays are committed to, if any is."""
    home = None
    for x in operands:
        if type(x) is Placed and x.residence and x.residence.committed and x.residence.device is not home:
            if home is not None and x.residence.device != home:
                names = " and ".join(sorted(map(str, [home, x.residence.device])))
                problem = f"the operands are on different devices, {names}"
                raise located(ValueError, f"{problem}. Move one with device_put.")
            home = x.residence.device
    return home


class NominalAnalysis(Protocol):
    """Gives results their nominal shardings."""

    def of(self, arrays: Sequence[Any]) -> tuple[Nominal, ...]:
        """That of each array, traced or not. It is empty if none has a sharding."""

    def note_inputs(self, inputs: Sequence[Array], arguments: Sequence[Any]) -> None:
        """The inputs of a trace stand for these arguments, or for their rows."""

    def concerns(self, program: Program, operands: Sequence[Array]) -> bool:
        """Whether a result may have one."""

    def of_outputs(self, program: Program, operands: Sequence[Array]) -> tuple[Nominal, ...]: ...

    def after_program(self, program: Program, operands: Sequence[Array], results: list[Array]) -> list[Array]:
        """The results, with theirs."""

    def after_vmap(self, mapped: Sequence[Array], result: Array) -> Array:
        """A result, whose batch axis is divided as that of the arguments is. It comes first in all."""

    def after_primitive(
        self, primitive: Any, params: Any, operands: Sequence[Array], results: list[Array]
    ) -> list[Array]: ...


class Hooks:
    """How this layer runs what needs a compiler. `execution` sets them as it is imported."""

    run_primitive: Callable[..., list[Array]]
    """(primitive, operands, params), on the back end that the operands call for."""
    run_program: Callable[..., list[Array]]
    """(program, operands), likewise."""
    run_large: Callable[..., list[Array] | None]
    """(primitive, operands, params), as code for any size. None if NumPy is to run it."""
    run_composite: Callable[..., list[Array] | None]
    """(function, operands, params, form), likewise."""
    run_generator: Callable[..., list[Array] | None]
    """(function, key, shape, params), likewise."""
    from_gpu: Callable[[str, Any, bool], Array | None]
    """(operation, another library's array, copy). None unless that is on a GPU. `numpy` sets this one."""
    gather: Callable[[Shard, ArrayType], np.ndarray]
    watch_primitive: Callable[..., list[Array] | None]
    """(primitive, operands, params, source), under `debug_nans`. None if nothing is being watched."""
    nominal: NominalAnalysis | None = None
    """None until an array is given a nominal sharding, so that no other program pays for them."""


hooks = Hooks()


def is_plain(operands: Sequence[Any]) -> bool:
    """Whether an operation runs on the CPU, and no device has a claim on its results."""
    return current_device() is CPU and ROUTED_CLASSES.isdisjoint(map(type, operands))


def adopt(host: np.ndarray) -> Concrete:
    """An array of the default device, which takes over a NumPy array that nothing else will change."""
    device = current_device()
    if device is CPU:
        return Concrete(host)
    return Placed(Residence(device, False, host), ArrayType(host.shape, host.dtype))
