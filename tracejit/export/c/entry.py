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
from tracejit.export.c.weights import SECTION, EmbeddedWeights
from tracejit.lower_mlir.cpu.pipeline import CpuLowered
from tracejit.lower_mlir.toolchain import to_llvm_ir
from tracejit.runtime.buffers import ALIGNMENT
from tracejit.runtime.native import context
from tracejit.runtime.native.support import runtime_source
from tracejit.runtime.native.target import Target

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


def _host(failures: Sequence[Failure], message_bytes: int) -> Iterator[str]:
    """In place of a call into Python that raises. Checks always run in the calling thread."""
    yield from (_text(f"failure{n}", failure.format) for n, failure in enumerate(failures))
    cases = " ".join(f"i64 {n}, label %check{n}" for n in range(len(failures)))
    yield "define internal void @host(ptr %context, i64 %number, ptr %addresses) {"
    yield f"switch i64 %number, label %none [{cases}]\nnone:\nunreachable"
    for n, failure in enumerate(failures):
        yield f"check{n}:"
        arguments = f"ptr @message, i64 {message_bytes}, ptr @failure{n}"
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


def _data(name: str, parameters: Sequence[Parameter], weights: EmbeddedWeights) -> Iterator[str]:
    yield _text("null_text", f"{name}: %s is NULL.")
    yield _text("overlap_text", f"{name}: %s overlaps a later result. Give each result its own memory.")
    yield _text("no_memory_text", f"{name}: cannot allocate %llu bytes.")
    yield from (_text(f"name{n}", x.identifier) for n, x in enumerate(parameters))
    yield _table("names", "ptr", [f"@name{n}" for n in range(len(parameters))])
    yield _table("sizes", "i64", [x.type.nbytes for x in parameters])
    yield f'@weights = private constant i8 1, section "{SECTION}", align {ALIGNMENT}'
    places = [f"getelementptr (i8, ptr @weights, i64 {offset})" for offset in weights.offsets]
    yield _table("weight_table", "ptr", places)


def _public(name: str, parameters: Sequence[Parameter], first: int, own: str) -> Iterator[str]:
    types = [_scalar(x.type.dtype) if x.by_value else "ptr" for x in parameters]
    yield f"define i32 @{name}({', '.join(f'{type} %given{n}' for n, type in enumerate(types))}) uwtable {{"
    yield f"%table = alloca [{first + len(parameters) + 1} x ptr]"
    for n, type in enumerate(types):
        if type != "ptr":
            yield f"%held{n} = alloca {type}\nstore {type} %given{n}, ptr %held{n}"
        yield f"%place{n} = getelementptr ptr, ptr %table, i64 {first + n}"
        yield f"store ptr %{'given' if type == 'ptr' else 'held'}{n}, ptr %place{n}"
    yield f"%status = call i32 @{own}invoke(ptr %table)\nret i32 %status\n}}"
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


def llvm_module(
    name: str, lowered: CpuLowered, parameters: Sequence[Parameter], weights: EmbeddedWeights
) -> str:
    code, own = f"tracejit.{name}.", f"tracejit.{name}.entry."
    kernels = to_llvm_ir(lowered.mlir.replace("llvm.func @", "llvm.func internal @").replace("@", f"@{code}"))
    failures = list(map(failure_of, lowered.layout.hosts))
    lengths = [len(_bytes(x.format)) + _NUMBER_CHARACTERS * len(x.values) for x in failures]
    message_bytes = max([*lengths, 100 + len(name) + max((len(x.identifier) for x in parameters), default=0)])
    first, arguments = len(weights.offsets), sum(not x.is_result for x in parameters)
    entry = string.Template(pathlib.Path(__file__).with_name("entry.ll").read_text()).substitute(
        vars(context) | {status.name: status.value for status in Status},
        ARENA_AT=first + len(parameters),
        ARENA_BYTES=min(lowered.layout.arena_bytes + ALIGNMENT, 2**63 - 1),
        ARGUMENTS=arguments,
        ARGUMENT_TABLE_BYTES=8 * arguments,
        COMPILED_THREADS=lowered.target.threads,
        GIVEN=len(parameters),
        MAIN=f"@{code}main",
        MESSAGE_BYTES=message_bytes,
        WEIGHT_TABLE_BYTES=8 * first,
    )
    pool, state = _pool(lowered.target)
    runtime = "\n".join([pool, entry, *_host(failures, message_bytes), *_data(name, parameters, weights)])
    parts = [kernels, _renamed(runtime, own, state), *_public(name, parameters, first, own)]
    return _declared_once("\n".join(parts))
