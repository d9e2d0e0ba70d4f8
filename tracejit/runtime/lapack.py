"""The addresses of SciPy's LAPACK and BLAS routines."""

from __future__ import annotations

import ctypes
import functools
import importlib

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def routine_address(routine: str) -> int:
    for library in ("cython_lapack", "cython_blas"):
        capsule = importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__.get(routine)
        if capsule is not None:
            return _pointer_of(capsule, _name_of(capsule))
    raise ValueError(f"SciPy has no LAPACK or BLAS routine {routine!r}.")
