"""`launch.ll` from Python: its structures, and its functions, which are compiled on first use."""

from __future__ import annotations

import ctypes
import functools
import pathlib
from ctypes import c_char_p, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from tracejit.runtime import cache
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import host

ENTRY_POINTS = (
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuStreamSynchronize",
    "cuGraphLaunch",
    "cuMemcpyHtoDAsync",
    "cuLaunchKernel",
    "cuMemcpyDtoHAsync",
)
"""In the order in which `launch.ll` numbers them."""


class Stream(ctypes.Structure):
    _fields_ = (
        ("entry_points", c_void_p * len(ENTRY_POINTS)),
        *[(name, c_void_p) for name in ("context", "stream", "staging")],
        *[(name, c_int64) for name in ("staging_bytes", "staged_bytes")],
        ("flag", c_void_p),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("count", c_int64),
        *[(name, c_void_p) for name in ("bases", "offsets", "table")],
        *[(name, c_int64) for name in ("is_sent", "address")],
        *[(name, c_void_p) for name in ("graph", "kernel")],
        *[(name, c_int64) for name in ("blocks", "threads")],
    )


class Functions(NamedTuple):
    """They release the GIL, since the driver blocks when its queue is full."""

    queue: Any
    replay_while: Any


@functools.cache
def functions() -> Functions:
    source = pathlib.Path(__file__).with_name("launch.ll").read_text()
    with llvm_jit.compile_lock:
        key = f"{host()} {source}".encode()
        if (objects := cache.read(key)) is None:
            cache.write(key, objects := [llvm_jit.object_code(source, host())])
        library = llvm_jit.Library(objects, Functions._fields)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # exit handlers may still make calls
    return Functions(
        ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p)(library["queue"]),
        ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int64, c_void_p)(library["replay_while"]),
    )
