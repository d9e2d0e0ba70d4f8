"""One LLVM module of an exported function: its kernels, the thread pool, and the functions that C calls."""

from __future__ import annotations

import hashlib
import pathlib
import re
import string
from collections.abc import Iterator, Sequence

import numpy as np

from tracejit.export.c.failures import Failure, failure_of
from tracejit.export.c.interface import Parameter, Status
from tracejit.export.c.selection import select_function
from tracejit.export.c.weights import SECTION
from tracejit.export.cases import Cases
from tracejit.lower_mlir.cpu.pipeline import CpuLowered
from tracejit.lower_mlir.toolchain import to_llvm_ir
from tracejit.runtime.buffers import ALIGNMENT
from tracejit.runtime.native import context
from tracejit.runtime.native.support import runtime_source
from tracejit.runtime.native.target import Target
from tracejit.trace import dtypes
from tracejit.trace.lists import split_list

_LINUX_MONOTONIC_CLOCK = 1
_NUMBER_CHARACTERS = 24
"""Enough for any number that a message shows."""


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace") + b"\0"


def _text(symbol: str, text: str) -> str:
    """Every byte is escaped, so nothing in it looks like a symbol."""
    data = _bytes(text)
    escaped = "\\" + data.hex("\\")
    return f'@{symbol} = private constant [{len(data)} x i8] c"{escaped}"'


def _table(symbol: str, type: str, values: Sequence[object]) -> str:
    return (
        f"@{symbol} = private constant [{len(values)} x {type}] [{', '.join(f'{type} {x}' for x in values)}]"
    )


def _scalar(dtype: np.dtype) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"i{8 * dtype.itemsize}")


def _for_printf(value: str, dtype: np.dtype) -> tuple[str, str]:
    """The type that `snprintf` takes a value in, and the instruction that converts it."""
    if dtype.name in ("float16", "bfloat16"):
        return "double", f"call double @from_{dtype.name}(i16 {value})"
    wide, operation = {"f": ("double", "fpext"), "i": ("i64", "sext")}.get(dtype.kind, ("i64", "zext"))
    return wide, f"{'bitcast' if dtype.itemsize == 8 else operation} {_scalar(dtype)} {value} to {wide}"


def _host(case: int, failures: Sequence[Failure], message_bytes: int) -> Iterator[str]:
    """In place of a call into Python that raises. Checks always run in the calling thread."""
    yield from (_text(f"failure{case}_{n}", failure.format) for n, failure in enumerate(failures))
    cases = " ".join(f"i64 {n}, label %check{n}" for n in range(len(failures)))
    yield f"define internal void @host{case}(ptr %context, i64 %number, ptr %addresses) {{"
    yield f"switch i64 %number, label %none [{cases}]\nnone:\nunreachable"
    for n, failure in enumerate(failures):
        yield f"check{n}:"
        arguments = f"ptr @message, i64 {message_bytes}, ptr @failure{case}_{n}"
        for k, (operand, dtype) in enumerate(failure.values):
            value = f"%value{n}.{k}"
            wide, conversion = _for_printf(value, dtype)
            yield f"{value}.place = getelementptr ptr, ptr %addresses, i64 {operand + 1}"
            yield f"{value}.address = load ptr, ptr {value}.place"
            yield f"{value} = load {_scalar(dtype)}, ptr {value}.address, align 1"
            yield f"{value}.wide = {conversion}"
            arguments += f", {wide} {value}.wide"
        yield f"call i32 (ptr, i64, ptr, ...) @snprintf({arguments})"
        yield f"store i64 {failure.status.value}, ptr %context\nret void"
    yield "}"


def _data(name: str, parameters: Sequence[Parameter], sizes: Sequence[Parameter]) -> Iterator[str]:
    shown = ", ".join(f"{x.identifier} = %lld" for x in sizes)
    yield _text("bad_size_text", f"{name}: it has no code for {shown}.")
    yield _text("null_text", f"{name}: %s is NULL.")
    yield _text("overlap_text", f"{name}: %s overlaps a later result. Give each result its own memory.")
    yield _text("no_memory_text", f"{name}: cannot allocate %llu bytes.")
    yield from (_text(f"name{n}", x.identifier) for n, x in enumerate(parameters))
    yield _table("names", "ptr", [f"@name{n}" for n in range(len(parameters))])
    yield f'@weights = private constant i8 1, section "{SECTION}", align {ALIGNMENT}'


def _run(cases: Cases, offsets: Sequence[Sequence[int]], code: str) -> Iterator[str]:
    """A case's table holds its weights, the arguments, its symbols if any, the results and the arena."""
    yield "define internal void @run(i64 %case, ptr %given, ptr %symbols, ptr %arena, ptr %context) {"
    longest = max(len(case.program.inputs) + len(case.program.outputs) for case in cases.all)
    yield f"%table = alloca [{longest + 2} x ptr]"
    yield from (f"%held_{x} = alloca ptr\nstore ptr %{x}, ptr %held_{x}" for x in ("symbols", "arena"))
    yield f"%host = getelementptr ptr, ptr %context, i64 {context.HOST}"
    labels = " ".join(f"i64 {n}, label %case{n}" for n in range(len(cases.all)))
    yield f"switch i64 %case, label %none [{labels}]\nnone:\nunreachable"
    for n, (case, places) in enumerate(zip(cases.all, offsets)):
        arguments, results = 8 * len(case.types), 8 * len(case.program.outputs)
        yield f"case{n}:\nstore ptr @host{n}, ptr %host"
        parts = [(f"@weight_table{n}", 0, 8 * len(places)), ("%given", 0, arguments)]
        parts += [("%held_symbols", 0, 8)] * bool(case.scope.symbols)
        parts += [("%given", arguments, results), ("%held_arena", 0, 8)]
        at = 0
        for k, (source, start, size) in enumerate(parts):
            to, start_at = f"%to{n}.{k}", f"%from{n}.{k}"
            yield f"{to} = getelementptr i8, ptr %table, i64 {at}"
            yield f"{start_at} = getelementptr i8, ptr {source}, i64 {start}"
            yield f"call void @llvm.memcpy.p0.p0.i64(ptr {to}, ptr {start_at}, i64 {size}, i1 false)"
            at += size
        yield f"call void @{code}{n}.main(ptr %table, ptr %context)\nret void"
    yield "}"
    for n, places in enumerate(offsets):
        yield _table(
            f"weight_table{n}", "ptr", [f"getelementptr (i8, ptr @weights, i64 {x})" for x in places]
        )


def _public(
    name: str, sizes: int, parameters: Sequence[Parameter], own: str, message_bytes: int
) -> Iterator[str]:
    declared = [f"i64 %size{n}" for n in range(sizes)]
    selecting = f"""%symbols = alloca [{sizes + 1} x i64]
%bytes = alloca [{len(parameters) + 1} x i64]
%case = call i64 @{own}select({", ".join([*declared, "ptr %symbols", "ptr %bytes"])})
%is_none = icmp slt i64 %case, 0"""
    types = [_scalar(x.type.dtype) if x.by_value else "ptr" for x in parameters]
    given = [f"{type} %given{n}" for n, type in enumerate(types)]
    yield f"define i32 @{name}({', '.join(declared + given)}) uwtable {{"
    yield f"%table = alloca [{len(parameters) + 1} x ptr]"
    for n, type in enumerate(types):
        if type != "ptr":
            yield f"%held{n} = alloca {type}\nstore {type} %given{n}, ptr %held{n}"
        yield f"%place{n} = getelementptr ptr, ptr %table, i64 {n}"
        yield f"store ptr %{'given' if type == 'ptr' else 'held'}{n}, ptr %place{n}"
    yield f"{selecting}\nbr i1 %is_none, label %refuse, label %run\nrefuse:"
    text = ", ".join([f"ptr @{own}message, i64 {message_bytes}, ptr @{own}bad_size_text", *declared])
    yield f"call i32 (ptr, i64, ptr, ...) @snprintf({text})\nret i32 {Status.BAD_SIZE.value}\nrun:"
    yield f"%status = call i32 @{own}invoke(i64 %case, ptr %table, ptr %bytes, ptr %symbols)"
    yield "ret i32 %status\n}"
    for n, x in enumerate(parameters):
        if x.dynamic_shape:
            yield f"define i64 @{name}_length_of_{x.identifier}({', '.join(declared)}) {{\n{selecting}"
            yield f"%place = getelementptr i64, ptr %bytes, i64 {n}\n%size = load i64, ptr %place"
            yield f"%length = sdiv i64 %size, {dtypes.PART.get(x.type.dtype, x.type.dtype).itemsize}"
            yield "%answer = select i1 %is_none, i64 -1, i64 %length\nret i64 %answer\n}"
    yield f"@{name}_error = alias ptr (), ptr @{own}last_message"
    yield f"@{name}_set_threads = alias i32 (i32), ptr @{own}set_threads"
    yield f"@{name}_release = alias void (), ptr @{own}release_memory"


def _pool(target: Target) -> tuple[str, dict[str, str]]:
    """The thread pool, and the symbols of its state.

    The linker merges the state of equal pools, so that a program with many functions has one set of workers.
    """
    text = runtime_source("threads.ll", target.triple, _LINUX_MONOTONIC_CLOCK)
    text += "\n@pool_started = internal global i32 0\n"
    version = hashlib.sha256(text.encode()).hexdigest()[:12]
    state = {x: f"tracejit.pool.{version}.{x}" for x in re.findall(r"(?m)^@(\w+) = internal global", text)}
    text = text.replace("= internal global", "= weak_odr hidden global")
    return re.sub(r"(?m)^define (?!internal)", "define internal ", text), state


def _renamed(text: str, prefix: str, chosen: dict[str, str]) -> str:
    """Everything that `text` defines gets a name that no C identifier can equal."""
    defined = re.findall(r"(?m)^(?:define [^@]*)?@(\w+)", text)
    names = {symbol: prefix + symbol for symbol in defined} | chosen
    return re.sub(r"@([\w.]+)", lambda found: "@" + names.get(found[1], found[1]), text)


def _declared_once(text: str) -> str:
    pattern = re.compile(r"(?m)^declare [^@]*@([\w.]+).*$")
    declarations = {found[1]: found[0] for found in pattern.finditer(text)}
    return "\n".join([pattern.sub("", text), *declarations.values()])


def _internal(mlir: str, prefix: str, case: int) -> str:
    """A case's functions and the aliases of their locations, under names that no other case has."""
    aliases = set(re.findall(r"(?m)^#(\w+) =", mlir))
    mlir = re.sub(r"#(\w+)", lambda found: found[0] + f"_case{case}" * (found[1] in aliases), mlir)
    return mlir.replace("llvm.func @", "llvm.func internal @").replace("@", f"@{prefix}{case}.")


def llvm_module(
    name: str,
    cases: Cases,
    lowered: Sequence[CpuLowered],
    every: Sequence[Parameter],
    offsets: Sequence[Sequence[int]],
) -> str:
    """`every` starts with the dynamic sizes. `offsets` are those of each case's weights in their section."""
    code, own = f"tracejit.{name}.", f"tracejit.{name}.entry."
    sizes, parameters = split_list(every, len(cases.declared.scope.symbols) if cases.declared else 0)
    kernels = to_llvm_ir("\n".join(_internal(x.mlir, code, n) for n, x in enumerate(lowered)))
    failures = [list(map(failure_of, x.layout.hosts)) for x in lowered]
    lengths = [
        len(_bytes(x.format)) + _NUMBER_CHARACTERS * len(x.values) for found in failures for x in found
    ]
    lengths += [100 + len(name) + len(x.identifier) for x in parameters]
    message_bytes = max(
        [*lengths, 100 + len(name) + sum(len(x.identifier) + _NUMBER_CHARACTERS for x in sizes)]
    )
    arguments = sum(not x.is_result for x in parameters)
    entry = string.Template(pathlib.Path(__file__).with_name("entry.ll").read_text()).substitute(
        vars(context) | {status.name: status.value for status in Status},
        ARGUMENTS=arguments,
        ARGUMENT_TABLE_BYTES=8 * arguments,
        COMPILED_THREADS=lowered[0].target.threads,
        GIVEN=len(parameters),
        MESSAGE_BYTES=message_bytes,
    )
    pool, state = _pool(lowered[0].target)
    runtime = [pool, entry, *_data(name, parameters, sizes), *_run(cases, offsets, code)]
    runtime += select_function(cases, [x.layout.arena_bytes for x in lowered])
    runtime += [line for n, x in enumerate(failures) for line in _host(n, x, message_bytes)]
    public = _public(name, len(sizes), parameters, own, message_bytes)
    return _declared_once("\n".join([kernels, _renamed("\n".join(runtime), own, state), *public]))
