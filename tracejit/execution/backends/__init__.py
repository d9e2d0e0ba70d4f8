"""The back ends, and which of them a device, a target's name or a call means.

To add one, write a module here that implements `interface`, and name it in the functions below.
The GPU's is imported on first use, which keeps it out of the start-up time of those who have none.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit.execution.backends import cpu
from tracejit.execution.backends.interface import Compiler, DeviceBackend
from tracejit.runtime import devices
from tracejit.runtime.devices import CPU, SIMULATOR, Device, current_device
from tracejit.runtime.native.target import current_target
from tracejit.runtime.process import launcher
from tracejit.trace.arrays.placement import committed_device
from tracejit.trace.errors import located
from tracejit.trace.errors.warnings import warn

in_use: dict[str, DeviceBackend] = {CPU.name: cpu.BACKEND}
"""By the name of the device."""


def backend_of(device: Device) -> DeviceBackend:
    if device.name not in in_use:
        from tracejit.execution.backends.gpu import GpuBackend

        in_use.setdefault(device.name, GpuBackend(device))
    return in_use[device.name]


def device_backend_for(operands: Sequence[Any]) -> DeviceBackend:
    """That of the device which the operands are committed to, or else of the default one."""
    return backend_of(committed_device(operands) or current_device())


def compiler_named(operation: str, target: str) -> Compiler:
    if target in cpu.TARGETS:
        return cpu.CpuCompiler(current_target(target), target)
    from tracejit.execution.backends.gpu import COMPILERS

    if target not in tuple(COMPILERS):
        names = ", ".join(map(repr, [*cpu.TARGETS, *COMPILERS]))
        raise located(ValueError, f"{operation}: there is no target {target!r}. The targets are {names}.")
    return COMPILERS[target]


@devices.finds_devices
@functools.cache
def find_device(name: str) -> Device:
    """The device that a value of the `device` setting means. One that is absent is an error that says why."""
    if name in (CPU.name, SIMULATOR.name):
        return CPU if name == CPU.name else SIMULATOR
    from tracejit.gpu_nvptx.driver import cuda
    from tracejit.gpu_nvptx.driver.interface import UnsupportedGpu
    from tracejit.gpu_nvptx.gpus import open_gpu

    if name == "auto" and not cuda.device_count():
        return CPU
    own = launcher.local_rank() % max(cuda.device_count(), 1)  # the ranks of a machine share out its GPUs
    device = Device(f"gpu:{int(name.partition(':')[2] or own)}")
    try:
        open_gpu(device)
    except UnsupportedGpu as error:
        if name != "auto":
            raise
        warn(f"running on the CPU, since tracejit {error}")
        return CPU
    return device


@devices.lists_devices
def devices_of(kind: str | None) -> list[Device]:
    """All the devices of a kind, "cpu", "gpu" or "gpu-sim", or else of the default device's."""
    if kind in (CPU.name, SIMULATOR.name):
        return [find_device(kind)]
    default = current_device()
    if default == SIMULATOR or (kind is None and default == CPU):
        return [default]
    from tracejit.gpu_nvptx.driver import cuda

    return [Device(f"gpu:{n}") for n in range(cuda.device_count())] or [find_device("gpu")]
