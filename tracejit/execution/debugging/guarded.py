"""Running kernels on memory that shows what they did: guards at each end, and poison in their results."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.codegen import pipeline as gpu_pipeline
from tracejit.gpu_nvptx.driver.executable import GpuExecutable
from tracejit.gpu_nvptx.gpus import open_gpu
from tracejit.kernels.ir.steps import StepBlock
from tracejit.lower_mlir.cpu import machine_code
from tracejit.lower_mlir.cpu import pipeline as cpu_pipeline
from tracejit.runtime.buffers import aligned_empty, bytes_of
from tracejit.runtime.devices import CPU, Device
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.executable import Executable
from tracejit.runtime.native.target import Target
from tracejit.trace import dtypes
from tracejit.trace.array import Concrete
from tracejit.trace.types import ArrayType

_GUARD_BYTES, _GUARD = 4096, 0xA5


def poison_for(dtype: np.dtype) -> int:
    """A byte. In a float it makes a NaN, which spoils any sum that starts from unwritten memory."""
    return 0xFF if dtype in dtypes.INEXACT else 0xA5


class Outcome(NamedTuple):
    results: list[np.ndarray]
    damage: str | None
    """What the code did to memory that is not its own."""


class Guarded:
    """A Block, compiled for a device."""

    def __init__(self, block: StepBlock, device: Device, target: Target, donated: Sequence[int] = ()) -> None:
        self.donated, self.launch = donated, self._on_cpu if device is CPU else self._on_gpu
        with llvm_jit.compile_lock:
            if device is CPU:
                with machine_code.Objects(target) as objects:
                    lowered = cpu_pipeline.lower_block(block, target, donated)
                    # All its memory is passed as arguments, which land where it looks for results and arena.
                    bare = dataclasses.replace(lowered.layout, result_bytes=[], reused={}, arena_bytes=0)
                    self.executable = Executable(objects.finish(lowered.mlir), bare)
                self.arena_bytes, self.reused = lowered.layout.arena_bytes, lowered.layout.reused
            else:
                self.gpu = open_gpu(device)
                code = gpu_pipeline.lower_block(block, self.gpu.driver.properties.capability, donated)
                self.kernels = GpuExecutable(code.assembly(code.llvm()), code.layout, self.gpu.allocator)
                self.arena_bytes, self.reused = code.layout.arena_bytes, code.layout.reused

    def _on_cpu(self, memories: list[np.ndarray]) -> None:
        arrays = [Concrete(memory[_GUARD_BYTES:]).pin() for memory in memories]
        self.executable.bind(Concrete, [(x.type, None) for x in arrays], [])(*arrays)

    def _on_gpu(self, memories: list[np.ndarray]) -> None:
        copies = list(map(self.gpu.upload, memories))
        self.kernels.run([copy.address + _GUARD_BYTES for copy in copies])
        for memory, copy in zip(memories, copies):
            self.gpu.driver.download(memory, copy.address)

    def __call__(self, arguments: Sequence[np.ndarray], types: Sequence[ArrayType]) -> Outcome:
        contents: list[tuple[str, int, np.ndarray | int]] = [
            *((f"a {ArrayType(x.shape, x.dtype)} operand", x.nbytes, bytes_of(x)) for x in arguments),
            *((f"a {type} result", type.nbytes, poison_for(type.dtype)) for type in types),
            ("its temporary memory", self.arena_bytes, 0xFF),
        ]
        memories = [aligned_empty((size + 2 * _GUARD_BYTES,), dtypes.UINT8) for _, size, _ in contents]
        insides = [memory[_GUARD_BYTES:-_GUARD_BYTES] for memory in memories]
        for memory, inside, (_, _, content) in zip(memories, insides, contents):
            memory[:], inside[:] = _GUARD, content
        self.launch(memories)
        damage = None
        for number, (memory, inside, (name, _, content)) in enumerate(zip(memories, insides, contents)):
            if (memory[:_GUARD_BYTES] != _GUARD).any():
                damage = f"wrote before the start of {name}"
            elif (memory[-_GUARD_BYTES:] != _GUARD).any():
                damage = f"wrote past the end of {name}"
            elif number < len(arguments) and number not in self.donated and (inside != content).any():
                damage = f"overwrote {name}"
        places = [self.reused.get(n, len(arguments) + n) for n in range(len(types))]
        results = [insides[n].view(type.dtype).reshape(type.shape) for n, type in zip(places, types)]
        return Outcome(results, damage)
