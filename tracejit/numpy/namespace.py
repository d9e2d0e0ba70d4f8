"""The parts of the Python array API standard that describe the library: its version, devices and dtypes."""

from __future__ import annotations

from collections.abc import Collection
from types import ModuleType
from typing import Any

import numpy as np

from tracejit.api.devices import device_put, devices
from tracejit.runtime.devices import CPU, Device, current_device
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located

API_VERSION = "2024.12"
_VERSIONS = ("2021.12", "2022.12", "2023.12", API_VERSION)
_STANDARD_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)
DTYPE_KINDS: dict[str, Collection[np.dtype]] = {
    "bool": {dtypes.BOOL},
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGER,
    "real floating": dtypes.FLOATING,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.NUMBER | dtypes.COMPLEX,
}

DeviceLike = Device | str | None

counterparts: dict[str, ModuleType] = {}
"""Our modules that have the functions of NumPy or SciPy, by that library's name. Each registers itself."""


def on_device(x: Array, device: DeviceLike) -> Array:
    """A constructor's result, committed to the device that its `device=` names, if it names one."""
    return x if device is None else device_put(x, device)


def to_device(self: Array, device: Device | str, /, *, stream: Any = None) -> Array:
    """This array on a device, as `device_put` gives it."""
    if stream is not None:
        raise located(
            ValueError,
            f"to_device: expected stream=None, since a device has only one stream, but got {stream!r}.",
        )
    return device_put(self, device)


def array_namespace(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    """`Array.__array_namespace__`: the module `tracejit.numpy`."""
    if api_version is not None and api_version not in _VERSIONS:
        raise located(
            ValueError, f"__array_namespace__: expected one of {list(_VERSIONS)}, but got {api_version!r}."
        )
    return counterparts["numpy"]


class NamespaceInfo:
    """What `tracejit.numpy` supports. The dtypes are the same on every device."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features. Shapes that depend on data work eagerly; under `jit` they need `size=`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Where new arrays go."""
        return current_device()

    def devices(self) -> list[Device]:
        """The devices of the default backend, and the CPU."""
        return list(dict.fromkeys([*devices(), CPU]))

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, np.dtype]:
        """What constructors give when they are not told a dtype."""
        real = dtypes.default_float()
        return {
            "real floating": real,
            "complex floating": np.result_type(real, np.complex64),
            "integral": dtypes.INT64,
            "indexing": dtypes.INT64,
        }

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, Any]:
        """The standard's dtypes by name, which leaves out half precision: all, or those of some kinds."""
        kinds = ("bool", "numeric") if kind is None else kind if isinstance(kind, tuple) else (kind,)
        if any(one not in DTYPE_KINDS for one in kinds):
            raise located(ValueError, f"dtypes: expected kinds among {list(DTYPE_KINDS)}, but got {kind!r}.")
        standard = list(map(np.dtype, _STANDARD_DTYPES))
        return {dtype.name: dtype for one in kinds for dtype in standard if dtype in DTYPE_KINDS[one]}


def namespace_info() -> NamespaceInfo:
    """An object that says which devices, dtypes and optional features this library has."""
    return NamespaceInfo()
