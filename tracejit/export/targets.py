"""Building code for a named target, and choosing the stored code that this machine can run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tracejit.execution import backends
from tracejit.execution.backends import compilation
from tracejit.execution.backends.interface import Compiler, Requirements
from tracejit.execution.code_cache import CompiledCode
from tracejit.runtime.devices import Device
from tracejit.trace.ir.program import Program

ABI = 1
"""How code and runtime meet: the table, the context and the layouts. Code for another is not run."""


def compilers_for(targets: str | Iterable[str] | None, operands: Sequence[Any]) -> dict[str, Compiler]:
    """By name. With no targets, that of the device where a call with these operands would run."""
    if targets is None:
        compiler = backends.device_backend_for(operands).compiler()
        return {compiler.name: compiler}
    names = [targets] if isinstance(targets, str) else targets
    return {name: backends.compiler_named("export.save", name) for name in names}


def build(program: Program, compiler: Compiler, threads: int) -> tuple[Requirements, CompiledCode]:
    portable, requirements = compiler.for_export(threads)
    return {"abi": ABI, **requirements}, compilation.code_for(program, portable, ())


def best_for(device: Device, stored: Mapping[str, Requirements]) -> str | None:
    usable = {name: requirements for name, requirements in stored.items() if requirements["abi"] == ABI}
    return backends.backend_of(device).best_target(usable)
