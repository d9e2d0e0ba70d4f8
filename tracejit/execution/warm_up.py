"""Loading the compiler in another thread, ahead of the first compilation."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import glob
import importlib.util
import os
import sys
import threading
from collections.abc import Callable

from tracejit.runtime.native import support
from tracejit.runtime.native.llvm_jit import Library, compile_lock
from tracejit.runtime.native.target import current_target
from tracejit.runtime.process.forks import uninterrupted
from tracejit.trace.dtypes import FLOAT32
from tracejit.trace.rewriter import stage
from tracejit.trace.types import ArrayType


def _in_background(work: Callable[[], object]) -> None:
    """Whatever goes wrong here goes wrong again in the first compilation, which reports it."""

    def run() -> None:
        with contextlib.suppress(Exception):
            work()

    with contextlib.suppress(RuntimeError):  # the process may have no more threads
        threading.Thread(target=run, name="tracejit loader").start()


def _open_mlir() -> None:
    """Most of the time of importing MLIR is the system's loader, which an import runs under the GIL."""
    spec = importlib.util.find_spec("mlir")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in glob.glob(os.path.join(folder, "_mlir_libs", "*MLIRPythonCAPI*")):
            ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)


@functools.cache
def expect_compilation() -> None:
    """Open MLIR's library while Python does the passes that come before it."""
    _in_background(functools.partial(uninterrupted, _open_mlir))


def _rehearse() -> None:
    with compile_lock:
        _open_mlir()
        from tracejit.lower_mlir.cpu.pipeline import compile_program

        program = stage(lambda x: [x], [ArrayType((2,), FLOAT32)])
        Library(compile_program(program, current_target())[1], ["main"])
        support.load()


def warm_up_if_interactive() -> None:
    """At a prompt or in a notebook, the time until the user's next line is free."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None or hasattr(sys, "ps1"):
        _in_background(_rehearse)
