"""From a Program to loaded code, on any device. Each is compiled once, and looked for on the disk first."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from tracejit.execution import caches
from tracejit.execution.backends.interface import Compiler, DeviceBackend, Donated
from tracejit.execution.code_cache import CompiledCode, cached_code
from tracejit.execution.warm_up import expect_compilation
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.runtime import cache, timeline
from tracejit.runtime.native.llvm_jit import compile_lock
from tracejit.runtime.process.collector import collector_paused
from tracejit.runtime.settings import config
from tracejit.trace.ir.program import CALLS_PYTHON, Program
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.extensions import lower_extensions
from tracejit.transforms.optimize.simplify import simplify

_loaded: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
"""Code is loaded for as long as something can call it."""
caches.on_clear(lambda: _loaded.clear())


def code_for(program: Program, compiler: Compiler, donated: Donated) -> CompiledCode:
    def build() -> CompiledCode:
        expect_compilation()
        return compiler.build(simplify(program, compiler.platform), donated)

    with compile_lock, outside_trace(), collector_paused(), timeline.span("compile"):
        if cache.is_enabled() and not all(x.primitive.registered for x in program.all_equations()):
            program = lower_extensions(eliminate_dead_code(program), compiler.platform)
        return cached_code(program, (compiler, donated), build)


def _key(program: Program, backend: DeviceBackend, donated: Donated) -> Any:
    return program, backend.device, backend.compiler(), donated, config.codegen()


def loaded(program: Program, backend: DeviceBackend, donated: Donated = ()) -> Any:
    """The Program's executable under the settings in force, or None if there is none yet."""
    return _loaded.get(_key(program, backend, donated))


def adopt(program: Program, backend: DeviceBackend, code: CompiledCode, donated: Donated = ()) -> Any:
    """Use this code for a Program, under the settings in force, for as long as the result is kept."""
    executable = _loaded[_key(program, backend, donated)] = backend.load(code)
    return executable


def executable_for(program: Program, backend: DeviceBackend, donated: Donated) -> Any:
    if (found := loaded(program, backend, donated)) is not None:
        return found
    with compile_lock:  # another thread may be compiling the same
        found = loaded(program, backend, donated)
        return found or adopt(program, backend, code_for(program, backend.compiler(), donated), donated)


def releasing_on_failure(program: Program, function: Callable[..., Any]) -> Callable[..., Any]:
    """If a call fails, tell the host functions that keep something open, such as a progress bar."""
    equations = program.all_equations() if program.effects & CALLS_PYTHON else ()
    hosts = [equation.params["function"] for equation in equations if equation.primitive is callback]
    hosts = [host for host in hosts if host.holds_resources]

    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except BaseException:
            for host in hosts:
                host.release()
            raise

    return call if hosts else function
