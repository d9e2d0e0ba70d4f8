"""DLPack: sharing an array's memory with another library, in either direction.

NumPy makes and consumes the capsules, and so keeps the memory alive. It knows neither bfloat16 nor a GPU,
so it is shown uint16 on the CPU, at an address that it never reads, and the capsule is then relabelled.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tracejit.numpy.conversion import array
from tracejit.numpy.interop import gpu_memory
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.runtime.devices import CPU, Device
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import conversion_advice
from tracejit.trace.arrays.placement import Placed
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.trace.types import ArrayType

_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13  # DLDeviceType
_UNSIGNED_CODE, _BFLOAT_CODE = 1, 4  # DLDataTypeCode
_VERSIONED_PREFIX = 32
"""The bytes of version, context, deleter and flags that precede the tensor in a versioned capsule."""
_FLAGS_OFFSET, _IS_COPIED = 24, 2
"""Where a versioned capsule has its flags, and the one which says that the consumer has its own copy."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHeader(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def _header_of(capsule: Any) -> _TensorHeader:
    name = _capsule_name(capsule)
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise located(BufferError, f"from_dlpack: expected an unused DLPack capsule, but got {capsule!r}.")
    return _TensorHeader.from_address(
        _capsule_pointer(capsule, name) + _VERSIONED_PREFIX * (name != b"dltensor")
    )


def dlpack_device(self: Array, /) -> tuple[int, int]:
    """`Array.__dlpack_device__`: DLPack's number for the kind of device, and which one of that kind."""
    gpu = gpu_memory.gpu_of(self)
    return (_CPU, 0) if gpu is None else (_CUDA, gpu.id)


def _exported_memory(x: Array, gpu: Device | None, copy: bool | None, stream: Any) -> tuple[Any, int]:
    """An object that keeps the contiguous data of `x` alive, on that GPU or on the host, and its address."""
    if gpu is not None:
        memory = gpu_memory.exported(x, gpu, stream, bool(copy))
        return memory, memory.address
    if copy is False and isinstance(x, Placed) and x.device != CPU:
        raise located(
            BufferError, f"__dlpack__: copy=False, but the data must be copied from {x.device}. Pass None."
        )
    if isinstance(x, Concrete) and not copy:
        x.pin()
    host = np.array(x.concretize("__dlpack__()", drops_derivative=True), order="C", copy=copy or None)
    return host, host.ctypes.data


def dlpack(
    self: Array,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """`Array.__dlpack__`: a capsule that shares this array's memory. The consumer must not write to it."""
    if self.dtype == dtypes.KEY:
        raise located(BufferError, "__dlpack__: a random key has no DLPack dtype. Use random.key_data(key).")
    own = dlpack_device(self)
    target = own if dl_device is None else (int(getattr(dl_device[0], "value", dl_device[0])), dl_device[1])
    if target not in (own, (_CPU, 0)):
        raise located(
            BufferError, f"__dlpack__: expected the DLPack device {own} or the CPU, but got {dl_device}."
        )
    if target[0] == _CPU and stream not in (None, -1):
        raise located(ValueError, f"__dlpack__: expected stream=None for the CPU, but got {stream!r}.")
    if stream is not None and (type(stream) is bool or not isinstance(stream, int) or stream < -1):
        raise located(ValueError, f"__dlpack__: expected a stream's handle, -1 or None, but got {stream!r}.")
    gpu = gpu_memory.gpu_of(self) if target[0] == _CUDA else None
    owner, address = _exported_memory(self, gpu, copy, stream)
    is_bfloat = self.dtype == dtypes.BFLOAT16
    # Before version 1 a capsule cannot say that it is read-only, and NumPy would refuse to make one.
    read_only = not copy and max_version is not None and max_version[0] >= 1
    interface = {
        "version": 3,
        "data": (address, read_only),
        "shape": self.shape,
        "typestr": (dtypes.UINT16 if is_bfloat else self.dtype).str,
    }
    view = np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface))
    capsule = view.__dlpack__(max_version=max_version)
    header = _header_of(capsule)
    header.device_type, header.device_id = target
    if is_bfloat:
        header.code = _BFLOAT_CODE
    is_copied = copy or (gpu is None and isinstance(self, Placed) and self.device != CPU)
    if is_copied and (name := _capsule_name(capsule)) == b"dltensor_versioned":
        ctypes.c_uint64.from_address(_capsule_pointer(capsule, name) + _FLAGS_OFFSET).value |= _IS_COPIED
    return capsule


def _request(x: Any, gpu: Device | None) -> Any:
    """A capsule from `x`. On a GPU, its library makes our stream wait until the data is ready."""
    options = {} if gpu is None else {"stream": gpu_memory.own_stream(gpu)}
    try:
        return x.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before version 1
        return x.__dlpack__(**options)


def _consume(capsule: Any) -> np.ndarray:
    """A view that owns the capsule's tensor. If that is on a GPU, nothing may read the view."""
    header = _header_of(capsule)
    original = header.device_type, header.device_id, header.code
    is_bfloat = header.code == _BFLOAT_CODE
    header.device_type, header.device_id, header.code = _CPU, 0, _UNSIGNED_CODE if is_bfloat else header.code
    try:
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    except RuntimeError as error:
        raise located(BufferError, f"from_dlpack: {error} Convert to a supported dtype first.") from None
    finally:
        header.device_type, header.device_id, header.code = original
    return view.view(dtypes.BFLOAT16) if is_bfloat else view


def borrow(name: str, x: Any, copy: bool | None) -> tuple[Array, Device]:
    """The data of another library's array, and the device that it is on."""
    if not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        problem = f"expected an array with __dlpack__, but got {type(x).__name__}"
        raise located(TypeError, f"from_dlpack: {problem}. {conversion_advice(x) or 'Use asarray.'}")
    kind, number = x.__dlpack_device__()
    if kind not in (_CPU, _PINNED, _CUDA, _MANAGED):
        raise located(
            BufferError, f"from_dlpack: expected an array on the CPU or a CUDA GPU, but got device {kind!r}."
        )
    gpu = Device(f"gpu:{number}") if kind in (_CUDA, _MANAGED) else None
    view = _consume(_request(x, gpu))
    if gpu is not None:
        return gpu_memory.imported(name, view, gpu, copy), gpu
    host = view.copy() if copy else view
    return Concrete(host, ArrayType(host.shape, dtypes.canonical(host.dtype, "from_dlpack"))), CPU


def is_on_gpu(x: Any) -> bool:
    """Whether another library's array offers a GPU's memory through DLPack."""
    try:
        return hasattr(x, "__dlpack__") and x.__dlpack_device__()[0] in (_CUDA, _MANAGED)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):  # it has no one device
        return False


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Array:
    """An Array that borrows the memory of another library's array, on the CPU or a GPU.

    Do not change that array while this one is in use, or else pass `copy=True`.
    """
    if isinstance(x, Array):
        home = x.device
        result = on_device(array(x), home if isinstance(x, Placed) else None) if copy else x
    elif isinstance(x, np.ndarray) and hasattr(x, "_mask"):
        raise located(TypeError, "from_dlpack: a masked array would lose its mask. Use .filled(value).")
    else:
        with outside_trace():
            result, home = borrow("from_dlpack", x, copy)
    result = on_device(result, device)
    if copy is False and device is not None and result.device != home:
        raise located(ValueError, f"from_dlpack: copy=False, but the array is on {home}, not on {device}.")
    return result
