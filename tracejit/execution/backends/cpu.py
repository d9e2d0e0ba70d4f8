"""The CPU's back end, and the native call path that plain arrays take to it."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.execution import caches
from tracejit.execution.backends import any_size, compilation, interface
from tracejit.execution.backends.interface import Compiler, Donated, Invoke, Pass, Requirements, Run
from tracejit.execution.code_cache import CompiledCode
from tracejit.primitives.higher_order.callbacks import Raiser
from tracejit.runtime.buffers import POOLED_BYTES, MemoryView, PooledBlock, pool
from tracejit.runtime.devices import CPU, current_device
from tracejit.runtime.native.executable import Executable
from tracejit.runtime.native.target import NAMED_TARGETS, Target, current_target, host
from tracejit.runtime.settings import config
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import ROUTED_CLASSES, Placed, Residence, committed_device, pinned
from tracejit.trace.dtypes import Weakness
from tracejit.trace.ir.program import Program
from tracejit.trace.primitive import Primitive
from tracejit.trace.sizes import hint

if TYPE_CHECKING:
    from tracejit.kernels.ir.steps import StepBlock

TARGETS = ("cpu", *NAMED_TARGETS)
_BEST_FIRST = ("cpu", "avx512", "avx2", "arm64")
_AVX2 = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_NEEDED_FEATURES = {
    "avx2": _AVX2,
    "avx512": (*_AVX2, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
    "arm64": (),
}
_KEPT_PER_FUNCTION = 8
"""How many Programs' code `keep_for` holds for one function."""
_kept: weakref.WeakKeyDictionary[Any, collections.deque[Executable]] = weakref.WeakKeyDictionary()


def _pipeline() -> ModuleType:
    """Imported on first use, since a process that only runs stored code needs none of it."""
    from tracejit.lower_mlir.cpu import pipeline

    return pipeline


def _system(target: Target) -> list[str]:
    triple = target.triple
    return [triple.partition("-")[0].replace("arm64", "aarch64"), "linux" if "linux" in triple else triple]


def large_inputs(program: Program, numbers: Sequence[int]) -> Donated:
    """Those of these inputs that are large enough to have memory of their own."""
    return tuple(number for number in numbers if hint(program.inputs[number].type.nbytes) >= POOLED_BYTES)


@dataclasses.dataclass(frozen=True)
class CpuCompiler(Compiler):
    target: Target
    name: str = dataclasses.field(default="cpu", compare=False, repr=False)
    platform = "cpu"

    def overwritable(self, program: Program, donated: Sequence[int]) -> Donated:
        return large_inputs(program, donated)

    def passes(self) -> Mapping[str, Pass]:
        return _pipeline().PASSES

    def fuse(self, program: Program) -> StepBlock:
        return _pipeline().kernels_of(program, self.target)

    def lower(self, program: Program, donated: Donated) -> interface.LoweredProgram:
        return _pipeline().lower(program, self.target, donated)

    def build(self, program: Program, donated: Donated) -> CompiledCode:
        lowered, objects = _pipeline().compile_program(program, self.target, donated)
        return CompiledCode(lowered.layout, objects)

    def for_export(self, threads: int) -> tuple[Compiler, Requirements]:
        target = dataclasses.replace(NAMED_TARGETS.get(self.name, self.target), threads=threads)
        features = _NEEDED_FEATURES.get(self.name, target.enabled_features)
        requirements = {"system": _system(target), "features": features, "threads": threads}
        return CpuCompiler(target, self.name), requirements


class CpuBackend(interface.DeviceBackend):
    """Plain arrays take `bind`. This serves those that are committed to the CPU, or come from elsewhere."""

    device, has_own_memory = CPU, False

    def compiler(self) -> CpuCompiler:
        return CpuCompiler(current_target())

    def load(self, code: CompiledCode) -> Executable:
        return Executable(code.objects, code.layout)

    def compile(self, program: Program, donated: Donated) -> Run:
        invoke = _bind_any_weakness(program)
        return functools.partial(_on_host, lambda arrays: invoke(*map(pinned, arrays)))

    def shortcut(
        self, primitive: Primitive[Any], operands: Sequence[Array], params: dict[str, Any]
    ) -> list[Array]:
        return _on_host(lambda arrays: primitive.on_numpy(arrays, params), operands)

    def load_bare(self, block: StepBlock, donated: Donated) -> interface.BareCode:
        from tracejit.lower_mlir.cpu import machine_code

        with machine_code.Objects(target := current_target()) as objects:
            lowered = _pipeline().lower_block(block, target, donated)
            # Code finds its results and its arena after its arguments, so they can be passed as more.
            bare = dataclasses.replace(lowered.layout, result_bytes=[], reused={}, arena_bytes=0)
            executable = Executable(objects.finish(lowered.mlir), bare)

        def run(memories: list[np.ndarray], offset: int) -> None:
            arrays = [Concrete(memory[offset:]).pin() for memory in memories]
            executable.bind(Concrete, [(x.type, None) for x in arrays], [])(*arrays)

        return interface.BareCode(run, lowered.layout.arena_bytes, lowered.layout.reused)

    def best_target(self, stored: Mapping[str, Requirements]) -> str | None:
        system, features = _system(host()), set(host().enabled_features)
        fits = lambda needs: needs["system"] == system and features.issuperset(needs["features"])
        return next((name for name in _BEST_FIRST if name in stored and fits(stored[name])), None)

    def upload(self, x: Array) -> None:
        """It is there already."""

    def clear(self) -> None:
        pool.clear()


BACKEND = CpuBackend()


def _on_host(run: Callable[[list[Array]], Any], operands: Sequence[Array]) -> list[Array]:
    """Run a function of plain arrays. Its results stay on the CPU, whatever the default device is."""
    committed = committed_device(operands) is CPU
    results = run([Concrete(x.to_numpy(), x.type) if type(x) in ROUTED_CLASSES else x for x in operands])
    if not committed and current_device() is CPU:
        return list(results)
    return [Placed(Residence(CPU, committed, y.to_numpy()), y.type) for y in results]


def bind(
    program: Program,
    weak_inputs: Sequence[Weakness | None],
    weak_outputs: Sequence[Weakness],
    donated: Sequence[int] = (),
    lent: Sequence[int] = (),
) -> Invoke:
    """The compiled Program, as a native function of pinned, plain arrays. See `dispatch.bind`."""
    overwritten = large_inputs(program, [*donated, *lent])
    invoke: Invoke
    if (scope := any_size.scope_of(program)) is not None:
        program = any_size.taking_sizes(program, scope)
        executable = compilation.executable_for(program, BACKEND, overwritten)
        invoke = any_size.AnySize(executable, program, scope, weak_inputs, weak_outputs)
    else:
        arguments, results = zip(program.input_types, weak_inputs), zip(program.output_types, weak_outputs)
        executable = compilation.executable_for(program, BACKEND, overwritten)
        invoke = executable.bind(Concrete, list(arguments), list(results))
    invoke = compilation.releasing_on_failure(program, invoke)
    return functools.partial(_donating, invoke, donated, overwritten) if donated or lent else invoke


def _donating(
    invoke: Invoke, donated: Sequence[int], overwritten: Sequence[int], *args: Any
) -> tuple[Array, ...] | None:
    if not all(isinstance(x, Concrete) and x.address is not None for x in args):
        return None
    given = list(args)
    for number in overwritten:
        if not is_exclusive(args[number]) or sum(x is args[number] for x in args) > 1:
            given[number] = pooled_copy(args[number])
    results: tuple[Array, ...] | None = ()
    try:
        results = invoke(*given)
        return results
    finally:  # even after an error, since they may be half overwritten
        for number in donated if results is not None else ():
            args[number].delete()


def is_exclusive(x: Concrete) -> bool:
    """Whether no other array and no NumPy view can see this array's memory."""
    if not isinstance(x.owner, PooledBlock):
        return False
    x.host = None
    return sys.getrefcount(x.owner) == 2


def pooled_copy(x: Concrete) -> Concrete:
    copy = x.with_weak_type(x.weakness)
    copy.host, (copy.owner, copy.address) = None, pool.take(x.nbytes)
    source = np.asarray(MemoryView(x.owner, x.address or 0, x.nbytes))
    copy.owner.memory[: x.nbytes] = source
    return copy


def _bind_any_weakness(program: Program) -> Invoke:
    return bind(program, [None] * len(program.inputs), [False] * len(program.outputs))


@functools.lru_cache(maxsize=256)
def _recent(program: Program, settings: tuple[Any, ...]) -> Invoke:
    """A loop or a branch outside `jit` has no function to keep its code, so the latest ones are kept here."""
    return _bind_any_weakness(program)


caches.on_clear(_recent.cache_clear, _kept.clear)


def run_plain(program: Program, operands: Sequence[Array]) -> list[Array]:
    results = _recent(program, config.codegen())(*map(pinned, operands))
    assert results is not None
    return list(results)


def keep_for(function: Any, program: Program) -> None:
    """Keep a Program's code while the user's function lives, so that `jit(f)` finds it again.

    Code that calls back is not kept: the callback may refer to the function, which would then never die.
    """
    found = compilation.loaded(program, BACKEND)
    if found is not None and all(isinstance(entry.function, Raiser) for entry in found.layout.hosts):
        with contextlib.suppress(TypeError):  # it takes no weak references
            _kept.setdefault(function, collections.deque(maxlen=_KEPT_PER_FUNCTION)).append(found)
