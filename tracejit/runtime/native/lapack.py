"""The addresses of SciPy's LAPACK and BLAS routines."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
import sys
from importlib.machinery import PathFinder
from types import ModuleType

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


_INT32_OR_NO_INTEGER = re.compile(r"(char|int|int32_t|float|double|\w*_([sdcz]|complex|[sdcz]select\d)) \*")
"""The types of parameters that compiled code can pass. Cython mangles the names of the float types."""


def _require_32_bit_integers(routine: str, signature: str) -> None:
    """A capsule's name is its C signature. Given 32-bit integers, a 64-bit build would corrupt memory."""
    for parameter in signature.partition("(")[2].removesuffix(")").split(", "):
        if not _INT32_OR_NO_INTEGER.fullmatch(parameter):
            raise RuntimeError(
                f"compiled code calls LAPACK and BLAS with 32-bit integers, but this SciPy's {routine} takes "
                f"`{parameter}`, as a build with 64-bit integers (ILP64) does. Install SciPy from PyPI or "
                "conda-forge, or build it with -Dcython-blas-abi=lp64."
            )


@functools.cache
def _table(name: str) -> ModuleType:
    """One of SciPy's modules of function pointers. Importing `scipy.linalg` would take 20 times as long."""
    import scipy

    if (module := sys.modules.get(name)) is None:
        spec = PathFinder.find_spec(name, [os.path.join(folder, "linalg") for folder in scipy.__path__])
        if spec is None or spec.loader is None:
            raise RuntimeError(f"compiled code calls LAPACK through {name}, which this SciPy lacks.")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        sys.modules.pop(name, None)  # so that importing it later makes it an attribute of its package
    return module


@functools.cache
def routine_address(routine: str) -> int:
    for name in ("scipy.linalg.cython_lapack", "scipy.linalg.cython_blas"):
        capsule = _table(name).__pyx_capi__.get(routine)
        if capsule is not None:
            _require_32_bit_integers(routine, _name_of(capsule).decode())
            return _pointer_of(capsule, _name_of(capsule))
    raise ValueError(f"SciPy has no LAPACK or BLAS routine {routine!r}.")
