"""LLVM IR to machine code, and machine code into this process, through llvmlite."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracejit.runtime.native.target import Target, host
from tracejit.runtime.process import forks, stacks


class _CompileLock:
    """Enter it around every use of MLIR or LLVM. It is reentrant, and a fork waits for it."""

    # `with` calls the lock's own methods, so Ctrl-C cannot come between them and the block.
    @property
    def __enter__(self) -> Callable[[], bool]:
        stacks.require_room_to_compile()
        return forks.compile_lock.__enter__

    @property
    def __exit__(self) -> Callable[..., None]:
        return forks.compile_lock.__exit__


compile_lock: Any = _CompileLock()
_dropped: list[list[Any]] = []
"""Libraries that died while another thread was compiling. The next to be loaded or dropped frees them."""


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
    with compile_lock:
        llvm = _llvm()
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
        self._parts: list[Any] = []
        with compile_lock:
            llvm, target = _llvm(), host()
            _dropped.clear()
            # Each library has its own JIT, because a JIT never shrinks. The older linker maps code and
            # constants apart, and aborts the process if they land more than 2 GB from each other.
            machine = _machine(target.triple, target.cpu, target.features, 1)
            self._parts.append(llvm.create_lljit_compiler(machine, use_jit_link=True))
            builder = llvm.JITLibraryBuilder().add_current_process()
            for code in objects:
                builder.add_object_img(code)
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            # A list frees its last item first, and the code must go before the JIT that holds it.
            self._parts.append(builder.link(self._parts[0], "tracejit"))

    def __getitem__(self, name: str) -> int:
        return self._parts[1][name]

    def __del__(self, lock: Any = forks.compile_lock, dropped: list[list[Any]] = _dropped) -> None:
        # Unloading takes LLVM's locks, so a fork must wait for it. The defaults outlive the module at exit.
        dropped.append(vars(self).pop("_parts"))
        if lock.acquire(blocking=False):
            try:
                dropped.clear()
            finally:
                lock.release()
