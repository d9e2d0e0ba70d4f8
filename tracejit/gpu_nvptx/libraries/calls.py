"""A library's routine as an equation: a pure callback, which the GPU's host program queues on its stream."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.driver.allocator import Allocator
from tracejit.gpu_nvptx.driver.interface import DeviceError
from tracejit.gpu_nvptx.gpus import opened
from tracejit.gpu_nvptx.libraries import cublas, cufft, cusolver
from tracejit.gpu_nvptx.libraries.session import PREFIXES, session_of
from tracejit.primitives import complex_parts, views
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.runtime.devices import SIMULATOR
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import ArrayType

_ROUTINES: dict[str, Callable[..., None]] = {
    "gemm": cublas.gemm,
    "trsm": cublas.trsm,
    "fft": cufft.transform,
    **{name: getattr(cusolver, name) for name in ("geqrf", "gesvd", "getrf", "orgqr", "potrf", "syevd")},
}


@stored_as("gpu library routine")
@dataclasses.dataclass(frozen=True, repr=False)
class LibraryRoutine(HostFunction):
    name: str
    params: tuple[tuple[str, Any], ...]
    results: tuple[tuple[tuple[int, ...], str], ...]
    """The shape and the dtype of each."""

    def describe(self) -> str:
        """The name in NVIDIA's documentation."""
        dtype = dict(self.params).get("dtype", "")
        if self.name == "trsm":
            return f"cublas{PREFIXES[dtype].upper()}trsm"
        if self.name == "orgqr":
            return f"cusolverDn{cusolver.orgqr_name(dtype).capitalize()}"
        return {"gemm": "cublasGemmStridedBatchedEx", "fft": "cufftXtExec"}.get(
            self.name, f"cusolverDnX{self.name}"
        )

    __repr__ = describe

    def queue(self, allocator: Allocator, addresses: Sequence[int]) -> None:
        """Queue it on the memory of its operands and results."""
        session = session_of(allocator)
        with session.driver.context, session.lock:
            try:
                _ROUTINES[self.name](session, *addresses, **dict(self.params))
            except (DeviceError, MemoryError):
                raise
            except Exception as error:
                kind = MemoryError if "ALLOC_FAILED" in str(error) else DeviceError
                raise kind(f"{self.describe()} failed with {error}") from error

    def __call__(self, *operands: np.ndarray) -> list[np.ndarray]:
        """For the interpreter. A Program holds a routine only if it was made for a GPU that is open."""
        gpu = next(gpu for device, gpu in list(opened.items()) if device != SIMULATOR)
        types = [ArrayType(shape, dtypes.canonical(dtype)) for shape, dtype in self.results]
        given, made = list(map(gpu.upload, operands)), [gpu.allocator.take(x.nbytes) for x in types]
        self.queue(gpu.allocator, [memory.address for memory in given + made])
        return list(map(gpu.download, made, types))


def _in_pairs(x: Array) -> Array:
    if x.dtype not in dtypes.COMPLEX:
        return x
    parts = (views.reshaped(part(x), (*x.shape, 1)) for part in (complex_parts.real, complex_parts.imag))
    return views.concatenate(*parts, axis=x.ndim)


def _from_pairs(x: Array, type: ArrayType) -> Array:
    if type.dtype not in dtypes.COMPLEX:
        return x
    parts = (views.reshaped(views.slice_axis(x, type.ndim, n, n + 1), type.shape) for n in (0, 1))
    return complex_parts.make_complex(*parts)


def call(name: str, operands: Sequence[Array], results: Sequence[ArrayType], **params: Any) -> list[Array]:
    """Record a routine. Complex arrays come and go interleaved, as the libraries have them."""
    stored = tuple(
        ArrayType((*x.shape, 2), dtypes.PART[x.dtype]) if x.dtype in dtypes.COMPLEX else x for x in results
    )
    routine = LibraryRoutine(name, tuple(params.items()), tuple((x.shape, x.dtype.name) for x in stored))
    always = full(True, (), dtypes.BOOL)
    made = callback(always, *map(_in_pairs, operands), function=routine, results=stored, pure=True)
    return list(map(_from_pairs, made, results))
