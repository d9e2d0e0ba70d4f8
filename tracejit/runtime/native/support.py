"""The runtime's own native code, `threads.ll` and `bridge.ll`, compiled on first use."""

from __future__ import annotations

import ctypes
import functools
import os
import pathlib
import re
import string
import time
from collections.abc import Callable
from typing import Any

from tracejit.runtime import cache
from tracejit.runtime.buffers import POOLED_BYTES
from tracejit.runtime.native import context, llvm_jit
from tracejit.runtime.native.target import host
from tracejit.runtime.settings import MAX_THREADS

_SPIN_NANOSECONDS = 2_000_000
"""How long an idle worker spins before it sleeps. Waking it then costs about 30 times a hot hand-off."""
_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def runtime_source(name: str, triple: str, clock: int) -> str:
    """One of the runtime's files of LLVM IR, for a kind of machine and its number for the monotonic clock."""
    x86 = triple.startswith("x86")
    return string.Template(pathlib.Path(__file__).with_name(name).read_text()).substitute(
        vars(context),
        CLASS_OFFSET=object.__basicsize__ - 8,
        CLOCK=clock,
        MAX_THREADS=MAX_THREADS,
        PAUSE="call void @llvm.x86.sse2.pause()" if x86 else "call void @llvm.aarch64.hint(i32 1)",
        POOLED_BYTES=POOLED_BYTES,
        RANGES_BYTES=128 * MAX_THREADS,
        SPIN_NANOSECONDS=_SPIN_NANOSECONDS,
    )


@functools.cache
def load() -> _MethodDefinition:
    source = "".join(
        runtime_source(name, host().triple, time.CLOCK_MONOTONIC) for name in ("bridge.ll", "threads.ll")
    )
    symbols = set(re.findall(r"@(_?Py\w+)", source))
    imports = {name: ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)) for name in symbols}
    key = f"{host()} {source}".encode()
    if (objects := cache.read(key)) is None:
        cache.write(key, objects := [llvm_jit.object_code(source, host(), level=0)])
    library = llvm_jit.Library(objects, ["invoke", "reset_threads"], imports)
    reset = ctypes.CFUNCTYPE(None)(library["reset_threads"])
    reset()
    os.register_at_fork(after_in_child=reset)
    definition = _MethodDefinition(b"compiled", library["invoke"], _METH_FASTCALL, None)
    # Workers run this code until the process ends, so it must outlive even the interpreter's clean-up.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, definition)))
    return definition


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def invoker() -> Callable[..., Callable[..., Any]]:
    """It makes the builtin for a call, from `(its description as bytes, *objects to keep alive), None`."""
    with llvm_jit.compile_lock:
        definition = load()
    return functools.partial(_new_builtin, ctypes.addressof(definition))
