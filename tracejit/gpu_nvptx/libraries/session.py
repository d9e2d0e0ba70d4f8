"""Finding NVIDIA's libraries, and their handles and workspaces on one GPU."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import threading
from typing import Any, cast

import numpy as np

from tracejit.gpu_nvptx.driver.allocator import Allocation, Allocator
from tracejit.gpu_nvptx.driver.cuda import CudaDriver

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
"""`cudaDataType`, by the name of a dtype."""
PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_BLAS_WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for Hopper, which needs the most."""
_FULL_PRECISION_REDUCTIONS = 16
"""CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, or partial sums could be added in half precision."""


def bindings(name: str) -> Any:
    return importlib.import_module(f"nvmath.bindings.{name}")


@functools.cache
def missing() -> str | None:
    """What keeps this process from using the libraries, or None. CUDA must have been started."""
    advice = "In tracejit's clone, run: pip install '.[cuda]'"
    if importlib.util.find_spec("nvmath") is None:
        return f"nvmath-python is not installed. {advice}"
    for title, name in (("cuBLAS", "cublas"), ("cuSOLVER", "cusolver"), ("cuFFT", "cufft")):
        try:
            bindings(name).get_property(0)  # its major version
        except Exception as error:  # the bindings' errors have no common class
            return f"{title} does not load ({str(error).strip().partition(chr(10))[0]}). {advice}"
    return None


class Session:
    """Hold `lock` and the driver's context around every use, since no handle is safe between threads.

    Handles are made on first use, are bound to the driver's stream, and last as long as the process.
    """

    def __init__(self, allocator: Allocator) -> None:
        self.allocator, self.lock = allocator, threading.RLock()
        self.driver = cast(CudaDriver, allocator.driver)
        self.stream = int(self.driver.stream)
        self.plans: dict[Any, tuple[int, int]] = {}
        """cuFFT's, each with the size of its workspace. The latest is last."""
        self._blas_workspace: Allocation | None = None

    @functools.cached_property
    def blas(self) -> int:
        cublas, self._blas_workspace = bindings("cublas"), self.allocator.take(_BLAS_WORKSPACE_BYTES)
        cublas.set_stream(handle := cublas.create(), self.stream)
        # Setting the stream resets the workspace, so it comes first.
        cublas.set_workspace(handle, self._blas_workspace.address, _BLAS_WORKSPACE_BYTES)
        cublas.set_math_mode(handle, _FULL_PRECISION_REDUCTIONS)
        return handle

    @functools.cached_property
    def solver(self) -> tuple[int, int]:
        """cuSOLVER's handle, and its default options."""
        cusolver = bindings("cusolverDn")
        cusolver.set_stream(handle := cusolver.create(), self.stream)
        return handle, cusolver.create_params()

    def host_workspace(self, nbytes: int) -> Any:
        """Host memory that outlives the work which is queued before it is dropped."""
        memory = np.empty(nbytes, np.uint8)
        return self.allocator.borrow(memory.ctypes.data, nbytes, memory) if nbytes else None


_sessions: dict[Allocator, Session] = {}


def session_of(allocator: Allocator) -> Session:
    return _sessions.get(allocator) or _sessions.setdefault(allocator, Session(allocator))
