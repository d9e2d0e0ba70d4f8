"""Compiling and running a Program on a GPU."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

from tracejit.execution.code_cache import Code, cached_code
from tracejit.gpu_nvptx.driver.allocator import Allocation
from tracejit.gpu_nvptx.driver.executable import GpuExecutable
from tracejit.gpu_nvptx.gpus import open_gpu, opened
from tracejit.runtime.devices import Device
from tracejit.runtime.native import llvm_jit
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import Placed, Residence
from tracejit.trace.ir.program import Program
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.transforms.optimize.simplify import simplify

_loaded: weakref.WeakValueDictionary[Any, GpuExecutable] = weakref.WeakValueDictionary()


def code_for(program: Program, capability: int, donated: tuple[int, ...]) -> Code:
    """PTX, from the disk cache if it is there."""

    def build() -> Code:
        from tracejit.gpu_nvptx.codegen.pipeline import lower

        lowered = lower(simplify(program, "gpu"), capability, donated)
        return Code(lowered.layout, [lowered.assembly(lowered.llvm()).encode()])

    with llvm_jit.compile_lock, outside_trace():
        return cached_code(program, ("gpu", capability, donated), build)


def adopt(program: Program, code: Code, device: Device, donated: tuple[int, ...] = ()) -> GpuExecutable:
    """Use this code for a Program, for as long as the result is kept."""
    made = GpuExecutable(code.objects[0].decode(), code.layout, open_gpu(device).allocator)
    _loaded[program, device, donated] = made
    return made


def _executable(program: Program, device: Device, donated: tuple[int, ...]) -> GpuExecutable:
    capability = open_gpu(device).driver.properties.capability
    with llvm_jit.compile_lock:
        found = _loaded.get((program, device, donated))
        return found or adopt(program, code_for(program, capability, donated), device, donated)


def memory_of(x: Array, device: Device) -> Allocation:
    """An array's data on a GPU. If the array belongs there, it stays."""
    gpu, residence = open_gpu(device), x.residence if isinstance(x, Placed) else None
    if residence is None or residence.device != device:
        return gpu.upload(x.to_numpy())
    host = residence.host
    if host is not None:
        residence.memory, residence.accelerator, residence.host = gpu.upload(host), gpu, None
    return residence.memory


def _is_exclusive(x: Array) -> bool:
    """Whether no other array shares this one's memory. Each count includes the reference that takes it."""
    if not isinstance(x, Placed) or x.residence is None or type(x.residence.memory) is not Allocation:
        return False  # it may be borrowed through DLPack
    return sys.getrefcount(x.residence) == 2 and sys.getrefcount(x.residence.memory) == 2


def _is_timed() -> bool:
    """Whether IPython's %timeit or %time is running. They would otherwise time the queueing alone."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename not in ("<magic-timeit>", "<timed exec>", "<timed eval>"):
        frame = frame.f_back
    return frame is not None


class GpuFunction:
    """A Program on one GPU. It may overwrite the `donated` arguments."""

    def __init__(self, program: Program, device: Device, donated: tuple[int, ...] = ()) -> None:
        self.device, self.donated, self.types = device, donated, program.output_types
        self.executable = _executable(program, device, donated)

    def __call__(self, operands: Sequence[Array], committed: bool) -> list[Array]:
        gpu = open_gpu(self.device)
        shared = [
            n
            for n in self.donated
            if not _is_exclusive(operands[n]) or sum(x is operands[n] for x in operands) > 1
        ]
        arguments = [memory_of(x, self.device) for x in operands]
        for number in shared:
            arguments[number] = gpu.duplicate(arguments[number])
        results = zip(self.executable(arguments), self.types)
        if "IPython" in sys.modules and _is_timed():
            gpu.synchronize()
        return [
            Placed(Residence(self.device, committed, None, memory, gpu), type) for memory, type in results
        ]


def clear() -> None:
    _loaded.clear()
    for gpu in list(opened.values()):
        gpu.allocator.clear()
