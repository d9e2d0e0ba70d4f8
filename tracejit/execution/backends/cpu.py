"""From a Program to a CPU function that Python can call, compiling each Program once."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.execution.code_cache import Code, cached_code
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.runtime.buffers import POOLED_BYTES, Block, MemoryView, pool
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.executable import Executable
from tracejit.runtime.native.target import Target, current_target
from tracejit.trace.array import Array, Concrete
from tracejit.trace.dtypes import Weakness
from tracejit.trace.ir.program import CALLS_PYTHON, Program
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.transforms.caching import clear_rewrites
from tracejit.transforms.optimize.simplify import simplify

Invoke = Callable[..., tuple[Array, ...] | None]

caches: weakref.WeakSet[Any] = weakref.WeakSet()
"""Objects with a `clear` method, for `clear_caches`."""

_KEPT = 8
_loaded: weakref.WeakValueDictionary[Any, Executable] = weakref.WeakValueDictionary()
"""Code is loaded for as long as something can call it."""
_kept: weakref.WeakKeyDictionary[Any, collections.deque[Executable]] = weakref.WeakKeyDictionary()


def reusable(program: Program, donated: Sequence[int]) -> tuple[int, ...]:
    """The donated arguments that are large enough to have memory of their own."""
    return tuple(number for number in donated if program.inputs[number].type.nbytes >= POOLED_BYTES)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A compilation makes many objects and frees few, so collections would only walk the whole heap again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def code_for(program: Program, target: Target, donated: tuple[int, ...]) -> Code:
    """Machine code, from the disk cache if it is there."""

    def build() -> Code:
        from tracejit.lower_mlir.cpu.pipeline import compile_program

        lowered, objects = compile_program(simplify(program), target, donated)
        return Code(lowered.layout, objects)

    with llvm_jit.compile_lock, outside_trace(), _collector_paused():
        return cached_code(program, (target, donated), build)


def _executable(program: Program, target: Target, donated: tuple[int, ...]) -> Executable:
    key = program, target, donated
    if (found := _loaded.get(key)) is not None:
        return found
    with llvm_jit.compile_lock:  # another thread may be compiling the same
        if (found := _loaded.get(key)) is None:
            code = code_for(*key)
            found = _loaded[key] = Executable(code.objects, code.layout)
    return found


def adopt(program: Program, code: Code) -> Executable:
    """Use this code for a Program, under the settings in force, for as long as the result is kept."""
    made = _loaded[program, current_target(), ()] = Executable(code.objects, code.layout)
    return made


def keep_for(function: Any, program: Program, invoke: Invoke) -> None:
    """Keep a Program's code while the user's function lives, so that `jit(f)` finds it again.

    Code that calls back is not kept: the callback may refer to the function, which would then never die.
    """
    found = _loaded.get((program, current_target(), ()))
    if found is not None and all(isinstance(host.function, Raiser) for host in found.layout.hosts):
        with contextlib.suppress(TypeError):  # it takes no weak references
            _kept.setdefault(function, collections.deque(maxlen=_KEPT)).append(found)


def pinned(x: Array) -> Concrete:
    return (x if isinstance(x, Concrete) else Concrete(x.to_numpy(), x.type, x.weakness)).pin()


def bind(
    program: Program,
    weak_inputs: Sequence[Weakness | None],
    weak_outputs: Sequence[Weakness],
    donated: Sequence[int] = (),
    lent: Sequence[int] = (),
) -> Invoke:
    """The compiled Program, as a function of pinned arrays. It returns None for arguments of other types.

    A `lent` array is overwritten as a donated one is, but is never marked as deleted.
    """
    overwritten = reusable(program, [*donated, *lent])
    executable = _executable(program, current_target(), overwritten)
    invoke = executable.bind(
        Concrete, list(zip(program.input_types, weak_inputs)), list(zip(program.output_types, weak_outputs))
    )
    invoke = abandoning(program, invoke)
    return functools.partial(_donating, invoke, donated, overwritten) if donated or lent else invoke


def abandoning(program: Program, function: Callable[..., Any]) -> Callable[..., Any]:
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


def _donating(
    invoke: Invoke, donated: Sequence[int], overwritten: Sequence[int], *args: Any
) -> tuple[Array, ...] | None:
    if not all(isinstance(x, Concrete) and x.address is not None for x in args):
        return None
    given = list(args)
    for number in overwritten:
        if not _is_exclusive(args[number]) or sum(x is args[number] for x in args) > 1:
            given[number] = _pooled_copy(args[number])
    results: tuple[Array, ...] | None = ()
    try:
        results = invoke(*given)
        return results
    finally:  # even after an error, since they may be half overwritten
        for number in donated if results is not None else ():
            args[number].delete()


def _is_exclusive(x: Concrete) -> bool:
    """Whether no other array and no NumPy view can see this array's memory."""
    if not isinstance(x.owner, Block):
        return False
    x.host = None
    return sys.getrefcount(x.owner) == 2


def _pooled_copy(x: Concrete) -> Concrete:
    copy = x.with_weak_type(x.weakness)
    copy.host, (copy.owner, copy.address) = None, pool.take(x.nbytes)
    source = np.asarray(MemoryView(x.owner, x.address or 0, x.nbytes))
    copy.owner.memory[: x.nbytes] = source
    return copy


@functools.lru_cache(maxsize=256)
def _bound(program: Program, target: Target) -> Invoke:
    """A loop or a branch outside `jit` has no function to keep its code, so the latest ones are kept here."""
    return bind(program, [None] * len(program.inputs), [False] * len(program.outputs))


def run_compiled(program: Program, operands: Sequence[Array]) -> list[Array]:
    results = _bound(program, current_target())(*map(pinned, operands))
    assert results is not None
    return list(results)


def clear() -> None:
    for cache in list(caches):
        cache.clear()
    _bound.cache_clear()
    _loaded.clear()
    _kept.clear()
    clear_rewrites()
    pool.clear()
