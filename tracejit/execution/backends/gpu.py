"""The back end of an NVIDIA GPU, or of the simulator."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.execution.backends import any_size, compilation, gpu_calls, interface
from tracejit.execution.backends.interface import Compiler, Donated, Invoke, Pass, Requirements, Run
from tracejit.execution.code_cache import CompiledCode
from tracejit.gpu_nvptx.driver.allocator import Allocation
from tracejit.gpu_nvptx.driver.executable import GpuExecutable
from tracejit.gpu_nvptx.driver.interface import CAPABILITIES
from tracejit.gpu_nvptx.gpus import open_gpu, opened
from tracejit.gpu_nvptx.libraries import session
from tracejit.gpu_nvptx.libraries.products import use_cublas
from tracejit.primitives import views
from tracejit.runtime.devices import SIMULATOR, Device
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import Placed, Residence, committed_device
from tracejit.trace.dtypes import INT64, Weakness
from tracejit.trace.ir.program import Program
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import GPU_WITH_LIBRARIES
from tracejit.trace.sizes.patterns import sizes_function
from tracejit.trace.sizes.scopes import SizeScope
from tracejit.trace.tracing.tapes import current_tape, taping
from tracejit.trace.types import ArrayType

if TYPE_CHECKING:
    from tracejit.kernels.ir.steps import StepBlock


_KEPT_SIZES = 256
"""For how many combinations of dynamic sizes one function keeps its launches and graphs."""


def _pipeline() -> ModuleType:
    """Imported on first use, since a process that only runs stored code needs none of it."""
    from tracejit.gpu_nvptx.codegen import pipeline

    return pipeline


@dataclasses.dataclass(frozen=True)
class GpuCompiler(Compiler):
    capability: int
    has_libraries: bool = False
    """Whether its code may call cuBLAS, cuSOLVER and cuFFT. Code for a named target never does."""

    @property
    def platform(self) -> str:
        return GPU_WITH_LIBRARIES if self.has_libraries else "gpu"

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    def overwritable(self, program: Program, donated: Sequence[int]) -> Donated:
        return tuple(donated)

    def passes(self) -> Mapping[str, Pass]:
        return ({"use_cublas": use_cublas} if self.has_libraries else {}) | _pipeline().PASSES

    def fuse(self, program: Program) -> StepBlock:
        return _pipeline().kernels_of(program)

    def lower(self, program: Program, donated: Donated) -> interface.LoweredProgram:
        program = use_cublas(program) if self.has_libraries else program
        return _pipeline().lower(program, self.capability, donated)

    def build(self, program: Program, donated: Donated) -> CompiledCode:
        return _code(self.lower(program, donated))

    def for_export(self, threads: int) -> tuple[Compiler, Requirements]:
        return GpuCompiler(self.capability), {"capability": self.capability}


COMPILERS = {compiler.name: compiler for compiler in map(GpuCompiler, CAPABILITIES)}


def _code(lowered: interface.LoweredProgram) -> CompiledCode:
    return CompiledCode(lowered.layout, [lowered.assembly(lowered.llvm()).encode()])


def memory_of(x: Array, device: Device) -> Allocation:
    """An array's data on a GPU. If the array belongs there, it stays."""
    gpu, residence = open_gpu(device), x.residence if isinstance(x, Placed) else None
    if residence is None or residence.device != device:
        return gpu.upload(x.to_numpy())
    host = residence.host
    if host is not None:
        residence.memory, residence.accelerator, residence.host = gpu.upload(host), gpu, None
    return residence.memory


class GpuBackend(interface.DeviceBackend):
    has_own_memory = True

    def __init__(self, device: Device) -> None:
        self.device = device

    def _runnable(self) -> list[GpuCompiler]:
        """The newest first. The driver compiles PTX for any later GPU."""
        capability = open_gpu(self.device).driver.properties.capability
        return [compiler for compiler in reversed(COMPILERS.values()) if compiler.capability <= capability]

    def compiler(self) -> GpuCompiler:
        newest = self._runnable()[0]
        return (
            newest if self.device == SIMULATOR or session.missing() else GpuCompiler(newest.capability, True)
        )

    def best_target(self, stored: Mapping[str, Requirements]) -> str | None:
        return next((compiler.name for compiler in self._runnable() if compiler.name in stored), None)

    def load(self, code: CompiledCode) -> GpuExecutable:
        return GpuExecutable.loaded(code.objects[0].decode(), code.layout, open_gpu(self.device).allocator)

    def compile(self, program: Program, donated: Donated) -> Run:
        if (scope := any_size.scope_of(program)) is not None:
            run = self._for_any_size(program, scope, donated)
        else:
            executable = compilation.executable_for(program, self, donated)
            run = functools.partial(self._launch, executable, program.output_types, donated)
        return compilation.releasing_on_failure(program, run)

    def direct(
        self,
        program: Program,
        example: Sequence[Array],
        weak_outputs: Sequence[Weakness],
        donated: Sequence[int],
        overwritten: Donated,
    ) -> Invoke | None:
        if any_size.scope_of(program) is not None:
            return None
        executable = compilation.executable_for(program, self, overwritten)
        results = list(zip(program.output_types, weak_outputs))
        call = gpu_calls.direct_call(executable, self.device, example, results, donated, overwritten)
        return call and compilation.releasing_on_failure(program, call)

    def _for_any_size(self, program: Program, scope: SizeScope, donated: Donated) -> Run:
        executable = compilation.executable_for(any_size.taking_sizes(program, scope), self, donated)
        solve = any_size.solver_for(program.input_types, scope)
        measure = sizes_function(scope, tuple(x.shape for x in program.output_types))

        @functools.lru_cache(maxsize=_KEPT_SIZES)
        def prepared(*types: ArrayType) -> tuple[Run, Array]:
            values, gpu = solve(types), open_gpu(self.device)
            assert values is not None
            results = [x.with_shape(shape) for x, shape in zip(program.output_types, measure(*values))]
            memory = gpu.upload(np.array(values, np.int64))
            sizes = Placed(Residence(self.device, False, None, memory, gpu), ArrayType((len(values),), INT64))
            return functools.partial(self._launch, executable.at_sizes(values), results, donated), sizes

        def run(operands: Sequence[Array]) -> list[Array]:
            launch, sizes = prepared(*[x.type for x in operands])
            return launch([*operands, sizes])

        return run

    def _launch(
        self,
        executable: GpuExecutable,
        types: Sequence[ArrayType],
        donated: Donated,
        operands: Sequence[Array],
    ) -> list[Array]:
        gpu, committed = open_gpu(self.device), committed_device(operands) is not None
        shared = [
            n
            for n in donated
            if not gpu_calls.is_exclusive(operands[n], gpu) or sum(x is operands[n] for x in operands) > 1
        ]
        arguments = [memory_of(x, self.device) for x in operands]
        for number in shared:
            arguments[number] = gpu.duplicate(arguments[number])
        tape = current_tape() if taping else None
        if isinstance(tape, gpu_calls.DeviceTape) and (taped := tape.call(executable, arguments)) is not None:
            return [tape.placeholder(memory, committed, type) for memory, type in zip(taped, types)]
        results = zip(executable(arguments), types)
        if "IPython" in sys.modules:
            gpu_calls.wait_if_timed(gpu)
        return [
            Placed(Residence(self.device, committed, None, memory, gpu), type) for memory, type in results
        ]

    def shortcut(
        self, primitive: Primitive[Any], operands: Sequence[Array], params: dict[str, Any]
    ) -> list[Array] | None:
        """Arrays on a GPU are contiguous, so a reshape shares its operand's memory."""
        x = operands[0] if primitive is views.reshape else None
        if isinstance(x, Placed) and x.residence and x.residence.host is None:
            return [Placed(x.residence, x.type.with_shape(params["shape"]))]
        return None

    def load_bare(self, block: StepBlock, donated: Donated) -> interface.BareCode:
        lowered = _pipeline().lower_block(block, self.compiler().capability, donated)
        gpu, executable = open_gpu(self.device), self.load(_code(lowered))

        def run(memories: list[np.ndarray], offset: int) -> None:
            copies = list(map(gpu.upload, memories))
            executable.run([copy.address + offset for copy in copies])
            for memory, copy in zip(memories, copies):
                gpu.driver.download(memory, copy.address)

        return interface.BareCode(run, lowered.layout.arena_bytes, lowered.layout.reused)

    def upload(self, x: Array) -> None:
        memory_of(x, self.device)

    def clear(self) -> None:
        if self.device in opened:
            opened[self.device].allocator.clear()
