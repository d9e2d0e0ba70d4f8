"""`save_c` itself: tracing, compiling, and writing the two files."""

from __future__ import annotations

import dataclasses
import errno
import os
import pathlib
from typing import Any, NamedTuple

from tracejit.api.arguments import Function, as_count
from tracejit.api.inspection import trace_abstractly
from tracejit.execution.backends.cpu import TARGETS
from tracejit.export.c import interface
from tracejit.export.c.header import header
from tracejit.export.c.standalone import standalone
from tracejit.export.c.weights import EmbeddedWeights
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import Target, current_target
from tracejit.runtime.process.files import replacing
from tracejit.runtime.settings import MAX_THREADS
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.tracing.tracer import outside_trace

_OPERATION = "export.save_c"


class CFiles(NamedTuple):
    """What `save_c` wrote."""

    header: pathlib.Path
    object: pathlib.Path


def _target(name: Any, max_threads: Any) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise located(ValueError, f"{_OPERATION}: expected a target among {TARGETS}, but got {name!r}.")
    target = current_target(name)
    if "linux" not in target.triple:
        problem = f"objects are for Linux, but this machine is {target.triple}."
        raise located(ValueError, f"{_OPERATION}: {problem} Choose a target among {TARGETS[1:]}.")
    threads = target.threads if max_threads is None else as_count(max_threads, _OPERATION, "max_threads")
    if not 1 <= threads <= MAX_THREADS:
        problem = f"expected max_threads from 1 to {MAX_THREADS}, but got {threads}."
        raise located(ValueError, f"{_OPERATION}: {problem}")
    return dataclasses.replace(target, threads=threads)


def _weights(arrays: list[Array], program: Program) -> EmbeddedWeights:
    used = program.uses()
    return EmbeddedWeights([array if x in used else None for array, x in zip(arrays, program.inputs)])


def _write(files: CFiles, text: str, code: bytes, weights: EmbeddedWeights) -> None:
    """Neither file is replaced until both are written."""
    files.header.parent.mkdir(parents=True, exist_ok=True)
    if files.header.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(files.header))
    with replacing(files.header) as header_file, replacing(files.object) as object_file:
        header_file.write(text.encode())
        header_file.flush()
        weights.write_object(object_file, code)


def save_c(
    folder: str | os.PathLike[str],
    f: Function,
    *example_args: Any,
    name: str | None = None,
    target: str = "cpu",
    max_threads: int | None = None,
) -> CFiles:
    """Write `name.h` and `name.o` in a folder, for a C or C++ program on Linux, and return their paths.

    The C function takes the leaves of the arguments, and then a pointer for each leaf of the result. Only
    the examples' shapes and dtypes matter, so they may be ShapeDtypeStructs. Captured arrays, and the
    present values of shared variables, go into the object. Saving needs no C compiler.

    `name` defaults to the function's. `target` is "cpu", for processors like this one, "avx2", "avx512" or
    "arm64". Work is divided for up to `max_threads` threads, by default `config.num_threads`.

    Failed checks become status codes. What needs Python or LAPACK raises a ValueError that names it:
    callbacks, prints, progress bars, writes to shared variables, `eig`, `eigh` and `svd`.
    """
    from tracejit.export.c.entry import llvm_module
    from tracejit.lower_mlir.cpu.pipeline import lower

    if not isinstance(folder, str | os.PathLike):
        problem = f"expected the path of a folder first, but got {type(folder).__name__}."
        raise located(TypeError, f"{_OPERATION}: {problem} Call it as save_c(folder, f, *example_args).")
    machine = _target(target, max_threads)
    inspected = trace_abstractly(_OPERATION, f, example_args, {})
    traced, names = inspected.traced, inspected.names()
    name = interface.function_name(name, names.function)
    with llvm_jit.compile_lock, outside_trace():
        program = standalone(traced)
    weights = _weights(traced.held_values(), program)
    first = len(weights.offsets)
    parameters = interface.parameters(
        [*names.inputs[first:], *names.outputs],
        [*traced.program.input_types[first:], *traced.program.output_types],
        len(program.inputs) - first,
    )
    with llvm_jit.compile_lock, outside_trace():
        lowered = lower(program, machine)
        code = llvm_jit.object_code(llvm_module(name, lowered, parameters, weights), machine)
    text = header(name, names.function, parameters, machine, weights.nbytes, lowered.layout.arena_bytes)
    files = CFiles(pathlib.Path(folder, f"{name}.h"), pathlib.Path(folder, f"{name}.o"))
    _write(files, text, code, weights)
    return files
