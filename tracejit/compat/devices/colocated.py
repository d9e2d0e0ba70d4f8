"""`jax.experimental.colocated_python`. Every rank runs the whole program, so Python is beside its data."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tracejit
from tracejit.compat.devices.backends import devices
from tracejit.compat.placeholders import unavailable
from tracejit.compat.registry import provide
from tracejit.runtime.devices import Device
from tracejit.runtime.mpi.ranks import process_index
from tracejit.trace.errors import located
from tracejit.trace.meshes import Mesh


def colocated_cpu_devices(devices_or_mesh: Sequence[Device] | Mesh) -> Any:
    """For each device, a CPU device of its process. A mesh gives a mesh."""
    if isinstance(devices_or_mesh, Mesh):
        grid = devices_or_mesh.devices
        return devices_or_mesh.update(np.reshape(colocated_cpu_devices(list(grid.flat)), grid.shape))
    cpus = {x.process_index: x for x in reversed(devices("cpu"))}
    return [x if x.platform == "cpu" else cpus[x.process_index] for x in devices_or_mesh]


def _require_types(role: str, values: Any, specs: Any) -> None:
    got, expected = (tracejit.tree.map(lambda x: str(tracejit.typeof(x).type), x) for x in (values, specs))
    if got != expected:
        raise located(ValueError, f"colocated_python: expected {expected} as {role}, but got {got}.")


def _spec(x: Any) -> tracejit.ShapeDtypeStruct:
    return tracejit.ShapeDtypeStruct.like(x).update(sharding=getattr(x, "sharding", None))


@dataclasses.dataclass(eq=False)
class _Colocated:
    function: Callable[..., Any]
    in_specs: Any = None
    out_specs_fn: Callable[..., Any] | None = None
    devices: Sequence[Device] | None = None

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.function, updated=())

    def specialize(self, in_specs: Any = None, out_specs_fn: Any = None, devices: Any = None) -> _Colocated:
        """A copy that checks shapes and dtypes, and that this process has one of the devices."""
        given = {"in_specs": in_specs, "out_specs_fn": out_specs_fn, "devices": devices}
        return dataclasses.replace(self, **{key: x for key, x in given.items() if x is not None})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.in_specs is not None:
            _require_types("the arguments", (args, kwargs), self.in_specs)
        if self.devices is not None and process_index() not in {x.process_index for x in self.devices}:
            raise located(
                ValueError, "colocated_python: it runs in this process, which has none of its devices."
            )
        result = self.function(*args, **kwargs)
        if self.out_specs_fn is not None:
            specs, named = tracejit.tree.map(_spec, (args, kwargs))
            _require_types("the result", result, self.out_specs_fn(*specs, **named))
        return result


def colocated_python(fun: Callable[..., Any]) -> _Colocated:
    """`fun`, which runs at once in this process, with the method `specialize`."""
    return _Colocated(fun)


def colocated_python_class(cls: type) -> type:
    """The class itself: its instances live in the process that makes them."""
    return cls


unavailable("jax.experimental.colocated_python", reason="tracejit sends no Python code to other processes.")
provide(
    "jax.experimental.colocated_python",
    colocated_cpu_devices=colocated_cpu_devices,
    colocated_python=colocated_python,
    colocated_python_class=colocated_python_class,
)
