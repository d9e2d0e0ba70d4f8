"""Choosing devices, and moving arrays between them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tracejit.runtime.devices import CPU, SIMULATOR, Device
from tracejit.runtime.mpi import ranks
from tracejit.runtime.process import launcher
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.placement import Placed, Residence
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import current_trace, is_tracer


@functools.cache
def _named(name: str) -> Device:
    """The device that a value of the `device` setting means. One that is absent is an error that says why."""
    if name in ("cpu", "gpu-sim"):
        return CPU if name == "cpu" else SIMULATOR
    from tracejit.gpu_nvptx.driver import cuda
    from tracejit.gpu_nvptx.gpus import open_gpu

    if name == "auto" and not cuda.device_count():
        return CPU
    own = launcher.local_rank() % max(cuda.device_count(), 1)  # the ranks of a machine share out its GPUs
    device = Device(f"gpu:{int(name.partition(':')[2] or own)}")
    open_gpu(device)
    return device


def current_device() -> Device:
    return _named(config.device)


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
    if backend in ("cpu", "gpu-sim"):
        return [_named(backend)]
    default = current_device()
    if default == SIMULATOR or (backend is None and default is CPU):
        return [default]
    from tracejit.gpu_nvptx.driver import cuda

    return [Device(f"gpu:{n}") for n in range(cuda.device_count())] or [_named("gpu")]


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


def committed_device(operands: Sequence[Array]) -> Device | None:
    """The device that these arrays are committed to, if any is."""
    homes = {
        x.residence.device
        for x in operands
        if isinstance(x, Placed) and x.residence and x.residence.committed
    }
    if len(homes) > 1:
        names = " and ".join(sorted(map(str, homes)))
        raise located(
            ValueError, f"the operands are on different devices, {names}. Move one with device_put."
        )
    return homes.pop() if homes else None


def device_of(x: Array) -> Device:
    """The device that holds this array."""
    return x.residence.device if isinstance(x, Placed) and x.residence else current_device()


def device_put(x: Any, device: Any = None) -> Any:
    """The arrays of a pytree on a device. Operations on them, and on their results, then run there.

    Without a device they go to the default one, and follow the default. Under a transform nothing moves.
    With a NamedSharding this is `sharding.relayout`.
    """
    if hasattr(device, "place"):
        return device.place(x)
    device = getattr(device, "device", device)
    target = current_device() if device is None else _device(device, "device_put")

    def put(leaf: Any) -> Array:
        array = to_input(leaf, "device_put")
        held = array.residence if isinstance(array, Placed) else None
        if held and hasattr(held.memory, "local"):  # sharded
            shard = held.memory
            moved = dataclasses.replace(shard, local=put(shard.local))
            return Placed(
                Residence(device_of(moved.local), False, None, moved, moved), array.type, array.weakness
            )
        if is_tracer(array) or current_trace.get() or (device is None and target is CPU and not held):
            return array
        if device is not None or not held:
            stays = held and held.device == target
            residence = (
                dataclasses.replace(held, committed=True)
                if held and stays
                else Residence(target, device is not None, array.to_numpy())
            )
            array, held = Placed(residence, array.type, array.weakness), residence
        if held.device is not CPU:
            from tracejit.execution.backends.gpu import memory_of

            memory_of(array, held.device)
        return array

    leaves, structure = pytree.flatten(x)
    return pytree.unflatten(structure, map(put, leaves))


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
    held = [leaf.residence for leaf in pytree.flatten(x)[0] if isinstance(leaf, Placed)]
    for accelerator in {residence.accelerator for residence in held if residence and residence.accelerator}:
        accelerator.synchronize()
    return x
