"""Machine code for kernels, made by other threads while later kernels are still being written.

It comes from the LLVM inside MLIR. llvmlite's makes one module at a time, and shares its options with Numba.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import re
import threading
from typing import Any

from tracejit.lower_mlir.toolchain import LlvmModule, Pointer, call, translate
from tracejit.runtime.native.target import Target, host

_OPTIONS = (b"tracejit", b"-disable-lsr")
"""Addresses are hoisted already, and strength reduction would take a third of the time."""
_X86_OPTIONS = (b"-x86-cmov-converter=false",)
"""LLVM would turn a select on a loop's critical path into a branch, which data makes unpredictable."""
_LESS_OPTIMIZED, _POSITION_INDEPENDENT, _SMALL_CODE = 1, 2, 3
_ASSEMBLY, _OBJECT = 0, 1
_ALLOCA = re.compile(r"(%\S+) = llvm\.alloca .*")
_MAX_THREADS = 8
"""One thread writes all the MLIR, and could not keep more than these busy."""

_idle_machines: dict[tuple[str, str, str], list[Pointer]] = collections.defaultdict(list)


@functools.cache
def _set_options() -> None:
    options = _OPTIONS + _X86_OPTIONS * host().triple.startswith("x86")
    call("LLVMParseCommandLineOptions", len(options), (ctypes.c_char_p * len(options))(*options), None)


def _new_machine(triple: str, cpu: str, features: str) -> Pointer:
    _set_options()
    for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter"):
        call(f"LLVMInitialize{'X86' if triple.startswith('x86') else 'AArch64'}{part}")
    kind, error = Pointer(), ctypes.c_char_p()
    call("LLVMGetTargetFromTriple", triple.encode(), ctypes.byref(kind), ctypes.byref(error))
    if not kind:
        raise RuntimeError(f"tracejit makes code for x86-64 and arm64, but this machine is {triple}.")
    names = triple.encode(), cpu.encode(), features.encode()
    return call("LLVMCreateTargetMachine", kind, *names, _LESS_OPTIMIZED, _POSITION_INDEPENDENT, _SMALL_CODE)


class _Compilation:
    """One module on its way to machine code. A machine serves one job at a time."""

    def __init__(self, mlir: str, target: Target) -> None:
        self.kind = target.triple, target.cpu, target.features
        self.output = b""
        idle = _idle_machines[self.kind]
        self.machine = idle.pop() if idle else _new_machine(*self.kind)
        self.module = self._optimized(mlir, target)
        if not self.module.is_valid():
            # Where SROA merges vectors that were stored out of order, it uses one before it is defined. It
            # merges none in a stack slot that has any other use.
            with self.module:
                marked = _ALLOCA.sub(r"\g<0>\nllvm.intr.lifetime.start \1 : !llvm.ptr", mlir)
            self.module = self._optimized(marked, target)

    def _optimized(self, mlir: str, target: Target) -> LlvmModule:
        module = translate(mlir)
        layout = call("LLVMCreateTargetDataLayout", self.machine)
        options = call("LLVMCreatePassBuilderOptions")
        call("LLVMSetTarget", module.pointer, target.triple.encode())
        call("LLVMSetModuleDataLayout", module.pointer, layout)
        # The code is already vectorized and hoisted, so one pass is enough.
        call("LLVMRunPasses", module.pointer, b"sroa", self.machine, options)
        call("LLVMDisposeTargetData", layout)
        call("LLVMDisposePassBuilderOptions", options)
        return module

    def emit(self, form: int = _OBJECT) -> bytes:
        with self.module:
            buffer, error = Pointer(), ctypes.c_char_p()
            outputs = ctypes.byref(error), ctypes.byref(buffer)
            inputs = self.machine, self.module.pointer, form
            call("LLVMTargetMachineEmitToMemoryBuffer", *inputs, *outputs, holds_gil=False)
            _idle_machines[self.kind].append(self.machine)
        if buffer:
            start, size = call("LLVMGetBufferStart", buffer), call("LLVMGetBufferSize", buffer)
            self.output = ctypes.string_at(start, size.value or 0)
            call("LLVMDisposeMemoryBuffer", buffer)
        return self.output


def assembly(mlir: str, target: Target) -> str:
    return _Compilation(mlir, target).emit(_ASSEMBLY).decode()


class Objects:
    """Object files that are linked together. Use it in a `with` block, under the compile lock."""

    def __init__(self, target: Target) -> None:
        self.target, self.is_parallel = target, target.threads > 1
        self.jobs: list[_Compilation] = []
        self.threads: list[threading.Thread] = []
        self.vacancies = threading.Semaphore(min(target.threads, _MAX_THREADS))

    def __enter__(self) -> Objects:
        return self

    def __exit__(self, *exception: Any) -> None:
        while self.threads:
            self.threads.pop().join()

    def _emit(self, job: _Compilation) -> None:
        try:
            job.emit()
        finally:
            self.vacancies.release()

    def start(self, mlir: str) -> None:
        job = _Compilation(mlir, self.target)
        self.jobs.append(job)
        self.vacancies.acquire()
        thread = threading.Thread(target=self._emit, args=(job,), name="tracejit compiler")
        try:
            thread.start()
            self.threads.append(thread)
        except RuntimeError:  # the process may have no more threads, as while it exits
            self._emit(job)

    def finish(self, mlir: str) -> list[bytes]:
        self.jobs.append(_Compilation(mlir, self.target))
        self.jobs[-1].emit()
        self.__exit__()
        if not all(job.output for job in self.jobs):
            raise RuntimeError(f"LLVM could not make machine code for {self.target.triple}.")
        return [job.output for job in self.jobs]
