"""Lending a GPU's memory to another library, and borrowing theirs, with the streams kept in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.primitives import indexing, views
from tracejit.runtime.devices import CPU, SIMULATOR, Device
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import Placed, Residence
from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType

_ALIGNMENT = 16
"""The widest load that a kernel makes."""
_UNORDERED = -1
"""DLPack's stream for a consumer that keeps the order itself."""


def _open(device: Device) -> Any:
    """Imported on first use, as the rest of the GPU's back end is."""
    from tracejit.gpu_nvptx.gpus import open_gpu

    return open_gpu(device)


def gpu_of(x: Array) -> Device | None:
    """The GPU that holds `x`. The simulator's memory is of no use to another library, so it is not one."""
    return device if isinstance(x, Placed) and (device := x.device) not in (CPU, SIMULATOR) else None


def own_stream(device: Device) -> int:
    """The handle of the stream that all of tracejit's work on this GPU is queued on."""
    return int(_open(device).driver.stream)


def wait_for(device: Device, stream: int | None) -> None:
    """Make our later work follow what another stream holds now, or with None what every stream does."""
    if stream is None:
        _open(device).driver.synchronize_device()
    else:
        _open(device).driver.order_streams(stream, own_stream(device))


def exported(x: Array, device: Device, stream: int | None, copy: bool) -> Any:
    """The memory of `x` or of a copy, ready for work on a consumer's stream, or with None on any stream."""
    from tracejit.execution.backends.gpu import memory_of

    gpu, memory = _open(device), memory_of(x, device)
    memory = gpu.duplicate(memory) if copy else memory
    gpu.allocator.share(memory)
    if not stream:  # 0 may mean either of CUDA's default streams
        gpu.synchronize()
    elif stream != _UNORDERED:
        gpu.driver.order_streams(own_stream(device), stream)
    return memory


def _gathered(flat: Array, view: np.ndarray, first: int) -> Array:
    """The elements of a strided view, of which the first is at this position in `flat`."""
    with config.override(device=flat.device):
        positions: Any = sum(
            views.iota(shape=view.shape, axis=axis) * (stride // view.itemsize)
            for axis, stride in enumerate(view.strides)
        )
        return views.reshaped(indexing.gather(flat, positions + first, axes=(0,), sizes=(1,)), view.shape)


def imported(name: str, view: np.ndarray, device: Device, copy: bool | None) -> Array:
    """An Array of the device memory that `view` describes and keeps alive. Nothing may read the view.

    Memory that kernels cannot use as it is, since it is strided or not aligned, is copied within the GPU.
    """
    gpu, type = _open(device), ArrayType(view.shape, dtypes.canonical(view.dtype, name))
    if not view.dtype.isnative or any(stride % view.itemsize for stride in view.strides):
        problem = f"got the dtype {view.dtype.str} and the strides {view.strides}"
        raise located(BufferError, f"{name}: expected whole elements in native byte order, but {problem}.")
    if not view.size:
        return Placed(Residence(device, True, np.empty(view.shape, view.dtype)), type)
    start, end = np.lib.array_utils.byte_bounds(view)
    is_usable = view.flags.c_contiguous and not start % _ALIGNMENT
    if copy is False and not is_usable:
        problem = f"aligned to {_ALIGNMENT} bytes" if view.flags.c_contiguous else "contiguous"
        raise located(ValueError, f"{name}: copy=False, but the data is not {problem}. Pass copy=None.")
    memory = gpu.allocator.borrow(start, end - start, view)
    if start % _ALIGNMENT or (copy and is_usable):
        memory = gpu.duplicate(memory)
    residence = Residence(device, True, None, memory, gpu)
    result: Array = Placed(residence, type)
    if not view.flags.c_contiguous:
        flat = Placed(residence, type.with_shape(((end - start) // view.itemsize,)))
        result = _gathered(flat, view, (view.ctypes.data - start) // view.itemsize)
        del flat
    if copy or not is_usable:
        del memory, residence
        gpu.synchronize()  # The owner may write to its array as soon as this returns, on any stream.
    return result
