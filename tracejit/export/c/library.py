"""`save_c` itself: tracing, compiling, and writing the two files."""

from __future__ import annotations

import dataclasses
import errno
import os
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit.api.arguments import Function, as_count, name_of
from tracejit.api.inspection import Inspected
from tracejit.api.tracing import Traced
from tracejit.execution.backends.any_size import scope_of, taking_sizes
from tracejit.execution.backends.cpu import TARGETS
from tracejit.export import covering
from tracejit.export.c import interface
from tracejit.export.c.header import header
from tracejit.export.c.standalone import standalone
from tracejit.export.c.weights import EmbeddedWeights
from tracejit.export.cases import Cases, named
from tracejit.export.saving import WeightTable
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import Target, current_target
from tracejit.runtime.process.files import replacing
from tracejit.runtime.settings import MAX_THREADS
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.trace.types import ArrayType, Shape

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


def _weights(cases: Cases) -> tuple[EmbeddedWeights, list[list[int]]]:
    """Those that any case reads, and the offsets of each case's."""
    table, used = WeightTable(), set()
    numbers = [table.numbers(case.weights) for case in cases.all]
    for case, own in zip(cases.all, numbers):
        uses = case.program.uses()
        used |= {n for n, x in zip(own, case.program.inputs) if x in uses}
    weights = EmbeddedWeights([x if n in used else None for n, x in enumerate(table.arrays)])
    return weights, [[weights.offsets[n] for n in own] for own in numbers]


def _parameters(inspected: Inspected, cases: Cases, results: Sequence[Shape]) -> list[interface.Parameter]:
    """The dynamic sizes, the arguments and the results."""
    names, program, first = inspected.names(), inspected.traced.program, len(cases.all[0].weights)
    sizes = [x.name for x in cases.declared.scope.symbols] if cases.declared else []
    parameters = interface.parameters(
        [*sizes, *names.inputs[first:], *names.outputs],
        [*[ArrayType((), dtypes.INT64)] * len(sizes), *program.input_types[first:], *program.output_types],
        len(sizes) + len(program.inputs) - first,
    )
    shapes = [*map(named, cases.declared.shapes), *results] if cases.declared else []
    for n, shape in enumerate(shapes, len(sizes)):
        if not all(type(size) is int for size in shape):
            parameters[n] = dataclasses.replace(parameters[n], dynamic_shape=shape)
    return parameters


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

    If `f` was jitted with `dynamic_shapes`, the C function first takes an `int64_t` for each of their names.

    `name` defaults to the function's. `target` is "cpu", for processors like this one, "avx2", "avx512" or
    "arm64". Work is divided for up to `max_threads` threads, by default `config.num_threads`.

    Failed checks become status codes. What needs Python or LAPACK raises a ValueError that names it:
    callbacks, prints, progress bars, writes to shared variables, `eig`, `eigh` and `svd`.
    """
    from tracejit.export.c.entry import llvm_module
    from tracejit.lower_mlir.cpu.pipeline import CpuLowered, lower

    if not isinstance(folder, str | os.PathLike):
        problem = f"expected the path of a folder first, but got {type(folder).__name__}."
        raise located(TypeError, f"{_OPERATION}: {problem} Call it as save_c(folder, f, *example_args).")
    machine = _target(target, max_threads)
    declared, trace = (
        covering.declared_sizes(_OPERATION, f, example_args, {}),
        covering.Tracing(_OPERATION, f, example_args, {}),
    )

    def finish(traced: Traced) -> tuple[Program, list[Array], CpuLowered]:
        with llvm_jit.compile_lock, outside_trace():
            program = standalone(traced)
            whole = taking_sizes(program, scope) if (scope := scope_of(program)) else program
            return program, traced.held_values(), lower(whole, machine)

    cases, lowered, results = covering.cover(f"{_OPERATION}: {name_of(f)}", declared, trace, finish)
    python_name, parameters = trace.first.names().function, _parameters(trace.first, cases, results)
    name, (weights, offsets) = interface.function_name(name, python_name), _weights(cases)
    with llvm_jit.compile_lock, outside_trace():
        code = llvm_jit.object_code(llvm_module(name, cases, lowered, parameters, offsets), machine)
    sizes, arena_bytes = len(declared.values) if declared else 0, lowered[0].layout.arena_bytes
    text = header(name, python_name, parameters, machine, weights.nbytes, arena_bytes, sizes)
    files = CFiles(pathlib.Path(folder, f"{name}.h"), pathlib.Path(folder, f"{name}.o"))
    _write(files, text, code, weights)
    return files
