"""From MLIR text to LLVM IR, through MLIR's own parser, verifier and passes."""

from __future__ import annotations

import ctypes
import functools
import glob
import os
from typing import Any

from tracejit.runtime.native import compile_lock

_CPU_PASSES = "convert-scf-to-cf, convert-to-llvm, reconcile-unrealized-casts"
_GPU_PASSES = "gpu.module(convert-scf-to-cf, convert-gpu-to-nvvm, reconcile-unrealized-casts)"
_MODULES_PER_CONTEXT = 50
"""A context never frees the types and constants that it has seen."""


class _Translator:
    def __init__(self) -> None:
        import mlir._mlir_libs
        import mlir.ir
        import mlir.passmanager

        self.ir, self.passmanager = mlir.ir, mlir.passmanager
        self.context: Any = None
        self.uses = 0
        # The bindings' own translation crashes where this returns null, and leaks its text.
        (path,) = glob.glob(os.path.join(os.path.dirname(mlir._mlir_libs.__file__), "*MLIRPythonCAPI*"))
        self.library = ctypes.PyDLL(path)
        self.operation_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )

    def _call(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        function = getattr(self.library, name)
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def translate(self, text: str, gpu: bool) -> str:
        if self.uses % _MODULES_PER_CONTEXT == 0:
            self.context = self.ir.Context(load_on_create_dialects=[])
            self.context.enable_multithreading(False)  # its threads would hang a forked child
        self.uses += 1
        module = self.ir.Module.parse(text, self.context)
        pipeline = f"builtin.module({_GPU_PASSES if gpu else _CPU_PASSES})"
        passes = self.passmanager.PassManager.parse(pipeline, self.context)
        passes.enable_verifier(False)
        passes.run(module.operation)
        root = module.body.operations[0].operation if gpu else module.operation
        operation = self.operation_of(root._CAPIPtr, b"mlir.ir.Operation._CAPIPtr")
        context = self._call("LLVMContextCreate")
        try:
            messages: list[str] = []
            with self.context.attach_diagnostic_handler(lambda found: not messages.append(str(found))):  # type: ignore[func-returns-value]
                translated = self._call("mlirTranslateModuleToLLVMIR", ctypes.c_void_p(operation), context)
            if not translated:
                raise self.ir.MLIRError("\n".join(messages), [])
            printed = self._call("LLVMPrintModuleToString", translated)
            result = ctypes.string_at(printed).decode()
            self._call("LLVMDisposeMessage", printed)
            self._call("LLVMDisposeModule", translated)
            return result
        finally:
            self._call("LLVMContextDispose", context)


_translator = functools.cache(_Translator)


def to_llvm_ir(text: str, gpu: bool = False) -> str:
    """The LLVM IR of a module, or with `gpu` that of the `gpu.module` inside it."""
    with compile_lock:
        translator = _translator()
        try:
            return translator.translate(text, gpu)
        except translator.ir.MLIRError as error:
            raise RuntimeError(
                "tracejit generated invalid code for this function. That is a fault in tracejit: please "
                "report it. Meanwhile, `with tracejit.disable_jit():` runs the function on NumPy."
            ) from error
