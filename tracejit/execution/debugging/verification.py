"""`debug_mode`: checking each pass, each kernel and the whole compiled function against the interpreter."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.execution import caches
from tracejit.execution.backends import device_backend_for
from tracejit.execution.backends.compilation import releasing_on_failure
from tracejit.execution.backends.interface import Compiler, DeviceBackend, Donated, Pass
from tracejit.execution.debugging import tape
from tracejit.execution.debugging.guarded import Guarded, poison_for
from tracejit.execution.debugging.tape import interpreted, retyped
from tracejit.execution.debugging.tolerance import Arrays, Case, unexplained
from tracejit.kernels.ir.steps import Buffer, CustomKernel, Kernel, StepBlock, all_steps, blocks_of
from tracejit.runtime.buffers import bytes_of
from tracejit.runtime.native import llvm_jit
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import Placed, Residence, committed_device, is_plain
from tracejit.trace.errors import CompilerError, located
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.transforms.caching import require_valid
from tracejit.transforms.optimize.simplify import simplify

_REPORT = "This is a fault in tracejit, not in your program. Please report it; disable_jit() avoids it."


def _error(culprit: str, problem: str, source: Source | None) -> CompilerError:
    space = "" if culprit.endswith("\n") else " "
    return located(CompilerError, f"debug_mode: {culprit}{space}{problem}. {_REPORT}", source)


def _mismatch(got: Arrays, expected: Arrays, *cases: Case) -> tuple[int, str] | None:
    """The first wrong result, and what is wrong with it."""
    if (found := unexplained(got, expected, lambda: cases)) is None:
        return None
    number, wrong = found
    x, where = got[number], tuple(map(int, np.argwhere(wrong)[0]))
    amount = f"{int(wrong.sum()):,} of {x.size:,} elements"
    if (bytes_of(x[wrong]) == poison_for(x.dtype)).all():
        return number, f"left {amount} unwritten, the first at {list(where)}"
    values = f"{x[where]!s} at {list(where)}, where the interpreter gives {expected[number][where]!s}"
    return number, f"is wrong in {amount}: it gives {values}"


def _observed(program: Program, observers: dict[int, tuple[Sequence[Var], Callable[..., None]]]) -> Program:
    """The Program, in which those with these identities show some values to a function as they end."""
    observe = lambda inner: _observed(inner, observers)
    equations = [equation.replace(params=map_programs(equation, observe)) for equation in program.equations]
    if id(program) in observers:
        variables, observer = observers[id(program)]

        def show(*values: np.ndarray) -> list[np.ndarray]:
            observer(dict(zip(variables, values)))
            return []

        hook: Primitive[Any] = Primitive("observe", lambda *types: [], show, multiple=True, registered=False)
        equations.append(Equation(hook, variables, {}, [], Source("", 0)))
    return Program(program.inputs, equations, program.outputs)


def _pass_mismatch(program: Program, rewritten: Program, args: Arrays) -> tuple[int, str] | None:
    expected, got = interpreted(program, args), retyped(interpreted(rewritten, args), program.output_types)
    return _mismatch(got, expected, (program, args), (rewritten, args))


def _first_miscompiled(program: Program, rewrite: Pass, args: Arrays) -> Source | None:
    """The line of the equation that a faulty pass gets wrong, by bisecting the Program."""

    def is_wrong(count: int) -> bool:
        made = [y for equation in program.equations[:count] for y in equation.outputs]
        used = {x for equation in program.equations[count:] for x in equation.inputs}.union(program.outputs)
        start = Program(program.inputs, program.equations[:count], [y for y in made if y in used])
        return _pass_mismatch(start, rewrite(start), args) is not None

    right, wrong = 0, len(program.equations)
    while wrong - right > 1:
        middle = (right + wrong) // 2
        right, wrong = (right, middle) if is_wrong(middle) else (middle, wrong)
    if not wrong:
        return None
    equation = program.equations[wrong - 1]
    for inner in equation.programs():
        seen: list[dict[Var, np.ndarray]] = []
        note = lambda values, seen=seen: None if seen else seen.append(values)
        interpreted(_observed(program, {id(inner): (inner.inputs, note)}), args)
        if seen and _pass_mismatch(inner, rewrite(inner), operands := list(seen[0].values())):
            return _first_miscompiled(inner, rewrite, operands) or equation.source
    return equation.source


@dataclasses.dataclass
class _KernelCheck:
    """A kernel, or the few that fill one array, and the equations that it stands for."""

    kernels: Sequence[Kernel | CustomKernel]
    program: Program
    code: Guarded

    def check(self, values: dict[Var, np.ndarray]) -> None:
        args, expected = ([values[x] for x in xs] for xs in (self.program.inputs, self.program.outputs))  # type: ignore[index]
        results, damage = self.code(args, self.program.output_types)
        found = None if damage else _mismatch(results, expected, (self.program, args))
        if damage or found:
            source = self.program.source_of(self.program.outputs[found[0] if found else 0])
            culprit = "the " + "\nand the ".join(map(repr, self.kernels)) + "\n"
            raise _error(culprit, damage or found[1], source)  # type: ignore[index]


def _kernel_checks(block: StepBlock, backend: DeviceBackend) -> list[_KernelCheck]:
    assert block.program
    variables = {buffer: x for x, buffer in block.buffers.items()}
    definitions = {
        y: (n, equation) for n, equation in enumerate(block.program.equations) for y in equation.outputs
    }
    groups: dict[Any, list[Kernel | CustomKernel]] = {}
    """By each buffer that they write."""
    for step in block.steps:
        if isinstance(step, Kernel | CustomKernel):
            # A constant has no variable, so it is filled by each group of kernels that needs it.
            earlier = [x for x in step.operands if x not in variables] + list(step.results)
            group = list(dict.fromkeys([*(k for x in earlier for k in groups.get(x, ())), step]))
            groups.update({x: group for kernel in group for x in kernel.results})
    checks = []
    for group in {id(group): group for group in groups.values()}.values():
        written = list(dict.fromkeys(x for kernel in group for x in kernel.results))
        read = list(dict.fromkeys(x for kernel in group for x in kernel.operands if x not in written))
        results = [x for x in written if x in variables]
        inputs, outputs = ([variables[x] for x in buffers] for buffers in (read, results))
        needed: dict[int, Equation] = {}
        pending: list[Atom] = list(outputs)
        while pending:
            x = pending.pop()
            if isinstance(x, Var) and x not in inputs:
                if x not in definitions or (definitions[x][1].primitive.multiple and x not in outputs):
                    inputs.append(x)  # the kernel has no need of it, as with a part that a slice leaves out
                elif definitions[x][0] not in needed:
                    needed[definitions[x][0]] = definitions[x][1]
                    pending += definitions[x][1].inputs
        if results:
            unread = [Buffer(x.type.size, x.type.dtype) for x in inputs[len(read) :]]
            program = Program(inputs, [needed[n] for n in sorted(needed)], outputs)
            ordered = [step for step in block.steps if step in group]
            code = Guarded(StepBlock([*read, *unread], ordered, results), backend)
            checks.append(_KernelCheck(ordered, program, code))
    return checks


class _Verified:
    """A Program at each stage of its compilation."""

    def __init__(
        self, program: Program, backend: DeviceBackend, compiler: Compiler, donated: Donated
    ) -> None:
        self.passes = {"simplify": lambda p: simplify(p, compiler.platform), **compiler.passes()}
        self.stages = [tape.taped(program)]
        require_valid(self.stages[0], "tracing")
        with llvm_jit.compile_lock, outside_trace():
            for name, rewrite in self.passes.items():
                self.stages.append(require_valid(rewrite(self.stages[-1]), name))
            block = compiler.fuse(self.stages[-1])
            self.whole = Guarded(block, backend, compiler.overwritable(program, donated))
        self.blocks = {block, *(inner for step in all_steps(block) for inner in blocks_of(step))}
        self.checks = functools.cache(lambda block: _kernel_checks(block, backend))

    def __call__(self, args: Arrays) -> list[np.ndarray]:
        last = self.stages[-1]
        with tape.recording():
            results, damage = self.whole(args, last.output_types)
            self._check_passes(args)
            expected = self._check_kernels(args)
            found = None if damage else _mismatch(results, expected, (last, args))
        if damage or found:
            source = last.source_of(last.outputs[found[0]]) if found else None
            culprit = "each kernel is right alone, but with its buffer plan and control flow the function"
            raise _error(culprit, damage or found[1], source)  # type: ignore[index]
        return retyped(results, self.stages[0].output_types)

    def _check_passes(self, args: Arrays) -> None:
        for (name, rewrite), before, after in zip(self.passes.items(), self.stages, self.stages[1:]):
            if found := _pass_mismatch(before, after, args):
                source = _first_miscompiled(before, rewrite, args)
                raise _error(f"after the pass {name}, result {found[0]}", found[1], source)

    def _check_kernels(self, args: Arrays) -> list[np.ndarray]:
        """Interpret the last stage, and try each kernel on its values: in a loop, at steps 1, 2, 4..."""
        runs: collections.Counter[StepBlock] = collections.Counter()

        def check(block: StepBlock, values: dict[Var, np.ndarray]) -> None:
            runs[block] += 1
            for kernel_check in self.checks(block) if runs[block].bit_count() == 1 else ():
                kernel_check.check(values)

        observers: dict[int, Any] = {}
        for block in self.blocks:
            assert block.program
            made = [y for equation in block.program.equations for y in equation.outputs]
            observers[id(block.program)] = [*block.program.inputs, *made], functools.partial(check, block)
        return interpreted(_observed(self.stages[-1], observers), args)


_verified = functools.lru_cache(maxsize=64)(_Verified)
caches.on_clear(_verified.cache_clear)


def run_verified(program: Program, operands: Sequence[Array], donated: tuple[int, ...]) -> list[Array]:
    backend, committed = device_backend_for(operands), committed_device(operands) is not None
    verified = _verified(program, backend, backend.compiler(), donated)  # type: ignore[arg-type]
    results = releasing_on_failure(program, verified)([x.to_numpy() for x in operands])
    if is_plain(operands):
        return [Concrete(y).pin() for y in results]
    types = program.output_types
    return [Placed(Residence(backend.device, committed, y), type) for y, type in zip(results, types)]
