"""`__cuda_array_interface__` in both directions, and how `asarray` takes another library's GPU array."""

from __future__ import annotations

import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from tracejit.numpy.interop import dlpack, gpu_memory
from tracejit.runtime.devices import Device, current_device
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import current_trace

_viewed: dict[int, Any] = {}
"""The memory of each Array that has shown its address, by its id. A consumer holds only the Array, which
would let go of its memory if it were donated."""


def interface_of(self: Array) -> dict[str, Any]:
    """`Array.__cuda_array_interface__`, which only an array on a GPU has. The consumer must not write."""
    device = None if getattr(self, "holder", None) is None else gpu_memory.gpu_of(self)
    if device is None:
        raise AttributeError("__cuda_array_interface__: only an array that holds data on a GPU has it.")
    if self.dtype in (dtypes.BFLOAT16, dtypes.KEY):
        raise AttributeError(f"__cuda_array_interface__: it has no name for the dtype of {self.type}.")
    # The host waits, since consumers of version 2 ignore a stream.
    memory = gpu_memory.exported(self, device, None, copy=False)
    if id(self) not in _viewed:
        _viewed[id(self)] = memory
        weakref.finalize(self, _viewed.pop, id(self), None).atexit = False
    return {
        "version": 3,
        "shape": self.shape,
        "typestr": self.dtype.str,
        "data": (memory.address if self.size else 0, True),
        "strides": None,
        "stream": None,
    }


def _from_interface(name: str, x: Any, interface: dict[str, Any], copy: bool) -> Array:
    from tracejit.gpu_nvptx.driver.cuda import ordinal_of

    if interface.get("mask") is not None:
        raise located(TypeError, f"{name}: a masked array would lose its mask. Fill it first.")
    if (stream := interface.get("stream")) == 0:
        raise located(ValueError, f"{name}: __cuda_array_interface__ does not allow 0 as a stream.")
    shape, (address, _) = tuple(interface["shape"]), interface["data"]
    if 0 in shape:
        return gpu_memory.imported(name, np.empty(shape, interface["typestr"]), _any_gpu(), copy)
    device = Device(f"gpu:{ordinal_of(address)}")
    if stream is not None or interface.get("version", 0) < 3:  # before that, the stream is not known
        gpu_memory.wait_for(device, stream)
    described = {key: interface.get(key) for key in ("typestr", "strides")}
    described |= {"version": 3, "shape": shape, "data": (address, True)}
    view = np.asarray(SimpleNamespace(owner=x, __array_interface__=described))
    return gpu_memory.imported(name, view, device, copy)


def _any_gpu() -> Device:
    """For an empty array, which has no address to tell its device by."""
    return current_device() if current_device().name.startswith("gpu:") else Device("gpu:0")


def from_gpu(name: str, x: Any, copy: bool) -> Array | None:
    """Another library's array as an Array on the same GPU. None if it is to be read through NumPy."""
    has_capsules = dlpack.is_on_gpu(x)
    interface = None if has_capsules else getattr(x, "__cuda_array_interface__", None)
    if not has_capsules and interface is None:
        return None
    from tracejit.gpu_nvptx.driver.cuda import device_count

    if not device_count() and hasattr(x, "__array__"):  # its own library may still copy it to the host
        return None
    if current_trace.get() is not None:
        raise located(
            TypeError,
            f"{name}: a trace would not see later changes to this {type(x).__name__} on a GPU. "
            "Convert it outside the transformed function, and pass the result as an argument.",
        )
    return _from_interface(name, x, interface, copy) if interface else dlpack.borrow(name, x, copy)[0]


hooks.from_gpu = from_gpu
