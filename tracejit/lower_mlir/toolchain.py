"""From MLIR text to an LLVM module, through MLIR's own parser, verifier and passes."""

from __future__ import annotations

import ctypes
import functools
import glob
import os
from typing import Any

from tracejit.lower_mlir.builder.locations import lines_named_by
from tracejit.runtime.native.llvm_jit import compile_lock

_CPU_PASSES = "convert-scf-to-cf, convert-to-llvm, reconcile-unrealized-casts"
_GPU_PASSES = "gpu.module(convert-scf-to-cf, convert-gpu-to-nvvm, reconcile-unrealized-casts)"
_MODULES_PER_CONTEXT = 200
"""A context never frees the types and constants that it has seen."""
_RETURN_STATUS = 2
"""The verifier neither prints nor aborts."""

Pointer = ctypes.c_void_p


@functools.cache
def _library(holds_gil: bool) -> ctypes.CDLL:
    import mlir._mlir_libs

    (path,) = glob.glob(os.path.join(os.path.dirname(mlir._mlir_libs.__file__), "*MLIRPythonCAPI*"))
    return (ctypes.PyDLL if holds_gil else ctypes.CDLL)(path)


def call(name: str, *arguments: Any, holds_gil: bool = True) -> Pointer:
    """A function of the C API of MLIR, or of the LLVM that it is linked with."""
    function = getattr(_library(holds_gil), name)
    function.restype = Pointer
    return Pointer(function(*arguments))


class LlvmModule:
    """A module in a context of its own, which is freed when its `with` block ends."""

    def __init__(self, operation: Pointer) -> None:
        self.context = call("LLVMContextCreate")
        # The bindings' own translation crashes where this returns null, and leaks its text.
        self.pointer = call("mlirTranslateModuleToLLVMIR", operation, self.context)

    def __enter__(self) -> LlvmModule:
        return self

    def __exit__(self, *exception: Any) -> None:
        call("LLVMContextDispose", self.context)

    def is_valid(self) -> bool:
        status = call("LLVMVerifyModule", self.pointer, _RETURN_STATUS, None).value or 0
        return not ctypes.c_int(status).value

    def text(self) -> str:
        printed = call("LLVMPrintModuleToString", self.pointer)
        text = ctypes.string_at(printed).decode()
        call("LLVMDisposeMessage", printed)
        return text


class _Translator:
    def __init__(self) -> None:
        import mlir.ir
        import mlir.passmanager

        self.ir, self.passmanager = mlir.ir, mlir.passmanager
        self.context: Any = None
        self.passes: dict[bool, Any] = {}
        self.uses = 0
        self.operation_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )

    def translate(self, text: str, gpu: bool) -> LlvmModule:
        if self.uses % _MODULES_PER_CONTEXT == 0:
            self.context, self.passes = self.ir.Context(load_on_create_dialects=[]), {}
            self.context.enable_multithreading(False)  # its threads would hang a forked child
        self.uses += 1
        module = self.ir.Module.parse(text, self.context)
        if gpu not in self.passes:
            pipeline = f"builtin.module({_GPU_PASSES if gpu else _CPU_PASSES})"
            self.passes[gpu] = self.passmanager.PassManager.parse(pipeline, self.context)
            self.passes[gpu].enable_verifier(False)
        self.passes[gpu].run(module.operation)
        root = module.body.operations[0].operation if gpu else module.operation
        messages: list[str] = []

        def record(diagnostic: Any) -> bool:
            messages.append(f"{diagnostic.location}: {diagnostic}")
            return True

        with self.context.attach_diagnostic_handler(record):
            made = LlvmModule(Pointer(self.operation_of(root._CAPIPtr, b"mlir.ir.Operation._CAPIPtr")))
        if not made.pointer:
            with made:
                raise self.ir.MLIRError("\n".join(messages), [])
        return made


_translator = functools.cache(_Translator)


def translate(text: str, gpu: bool = False) -> LlvmModule:
    """A module, or with `gpu` the `gpu.module` inside it, in LLVM's form."""
    with compile_lock:
        translator = _translator()
        try:
            return translator.translate(text, gpu)
        except translator.ir.MLIRError as error:
            where = "".join(f"\n  at {line}" for line in lines_named_by(str(error), text))
            raise RuntimeError(
                "tracejit generated invalid code for this function. That is a fault in tracejit: please "
                f"report it. Meanwhile, `with tracejit.disable_jit():` runs the function on NumPy.{where}"
            ) from error


def to_llvm_ir(text: str, gpu: bool = False) -> str:
    with translate(text, gpu) as module:
        return module.text()
