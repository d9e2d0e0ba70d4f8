"""JAX's several CPU devices in one process. They are names for one CPU, and `pmap` over them is a batch."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tracejit
from tracejit.api.arguments import Function, argument_numbers, name_of, wraps
from tracejit.api.devices import option_for_each_leaf
from tracejit.compat.options import Options
from tracejit.lax import axis_size as size_of_axis
from tracejit.numpy import moveaxis
from tracejit.runtime.devices import CPU, Device, LogicalDevice
from tracejit.runtime.mpi.ranks import process_count
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

_XLA_FLAG = re.compile(r"--xla_force_host_platform_device_count=(\d+)")
_UNNAMED = "<pmap>"


def cpu_devices() -> list[Device]:
    """As many as `jax_num_cpu_devices` or else XLA_FLAGS asks for. A rank of an MPI job has one."""
    flags = _XLA_FLAG.findall(os.environ.get("XLA_FLAGS", ""))
    count = Options().read("jax_num_cpu_devices")
    count = count if count > 0 else int(flags[-1]) if flags else 1
    return [CPU, *(LogicalDevice(CPU.name, n) for n in range(1, count if process_count() == 1 else 1))]


def pmap(
    fun: Function,
    axis_name: Any = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Function:
    """`fun` mapped over logical devices, to be jitted. A result whose axis is None is the first device's."""
    name, axis = f"pmap({name_of(fun)})", _UNNAMED if axis_name is None else axis_name
    static = argument_numbers(static_broadcasted_argnums, "pmap", "static_broadcasted_argnums")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def on_device(*args: Any, **kwargs: Any) -> Any:
        size, count = size_of_axis(axis), len(devices or cpu_devices())
        if size > count or (devices and size != count):
            raise located(ValueError, f"{name}: the mapped axis has the size {size}, for {count} devices.")
        return fun(*args, **kwargs)

    @wraps(fun, "pmap")
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = in_axes if type(in_axes) is tuple else (in_axes,) * len(args)
        given = tuple(None if n in static else axes for n, axes in enumerate(given))
        stacked = tracejit.vmap(wraps(fun, "pmap")(on_device), given, 0, axis, axis_size)(*args, **kwargs)
        results, structure = pytree.flatten(stacked)
        places = option_for_each_leaf(name, "out_axes", out_axes, structure)
        moved = [y[0] if place is None else moveaxis(y, 0, place) for y, place in zip(results, places)]
        return pytree.unflatten(structure, moved)

    return mapped
