"""LLVM IR to machine code, and machine code into this process, through llvmlite."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.runtime.target import Target, host

compile_lock = threading.RLock()
# A child that was forked in the middle of a compilation would find LLVM's locks held for ever.
os.register_at_fork(
    before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
)


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def _machine(triple: str, cpu: str, features: str, level: int) -> Any:
    target = _llvm().Target.from_triple(triple)
    return target.create_target_machine(cpu=cpu, features=features, opt=level, reloc="pic", codemodel="small")


@contextlib.contextmanager
def _prepared(llvm_ir: str, target: Target, level: int) -> Iterator[tuple[Any, Any]]:
    """The module and its machine. The code is already vectorized and hoisted, so one pass is enough."""
    llvm = _llvm()
    with compile_lock:
        machine = _machine(target.triple, target.cpu, target.features, level)
        # Each compilation has its own context, because a context never shrinks.
        with llvm.create_context() as context, llvm.parse_assembly(llvm_ir, context) as module:
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            with (
                llvm.create_pipeline_tuning_options(0) as options,
                llvm.create_pass_builder(machine, options) as builder,
            ):
                passes.run(module, builder)
            llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)  # `close` frees nothing
            passes.detach()
            yield module, machine


def object_code(llvm_ir: str, target: Target, level: int = 1) -> bytes:
    with _prepared(llvm_ir, target, level) as (module, machine):
        return machine.emit_object(module)


def assembly(llvm_ir: str, target: Target) -> str:
    with _prepared(llvm_ir, target, 1) as (module, machine):
        return machine.emit_assembly(module)


class Library:
    """Machine code that is loaded for as long as this object lives."""

    def __init__(
        self, objects: Sequence[bytes], exports: Sequence[str], imports: dict[str, int] | None = None
    ) -> None:
        llvm, target = _llvm(), host()
        with compile_lock:
            # Each library has its own JIT, because a JIT never shrinks. The older linker maps code and
            # constants apart, and aborts the process if they land more than 2 GB from each other.
            machine = _machine(target.triple, target.cpu, target.features, 1)
            self._jit = llvm.create_lljit_compiler(machine, use_jit_link=True)
            builder = llvm.JITLibraryBuilder().add_current_process()
            for code in objects:
                builder.add_object_img(code)
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            self._symbols = builder.link(self._jit, "tracejit")

    def __getitem__(self, name: str) -> int:
        return self._symbols[name]

    def __del__(self) -> None:
        self._symbols = None  # the code must go before the JIT that holds it
