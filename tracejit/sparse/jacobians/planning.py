"""From a linearized Program to its pattern and colours, which are kept while its constants stay the same."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.execution.caches import on_clear
from tracejit.primitives.higher_order.calls import custom_linear
from tracejit.runtime.buffers import bytes_of
from tracejit.sparse.jacobians.analysis import Analysis
from tracejit.sparse.jacobians.compression import Held, Sweep, plan_sweeps
from tracejit.sparse.jacobians.constants import UNKNOWN, Constant, Operand, Reader, Residual
from tracejit.sparse.jacobians.dependence import TooDense, entry_limit
from tracejit.sparse.patterns import Fixed, fixed
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import ConcretizationTypeError, located
from tracejit.trace.ir.program import Literal, Program
from tracejit.trace.lists import keep_where, merge_lists
from tracejit.trace.observation import tell, unguarded, unobserved
from tracejit.trace.tracing.tracer import is_tracer
from tracejit.transforms.autodiff.cotangents import DENSE, ZERO
from tracejit.transforms.autodiff.transpose import transpose_program
from tracejit.transforms.partial_eval import PartialEval

_CACHED_PROGRAMS, _CACHED_PLANS = 16, 4
"""The Programs whose plans are kept, and the plans of each. A plan takes about as much memory as a matrix."""

_sweeps: weakref.WeakKeyDictionary[Fixed, dict[tuple[bool, bool], list[Sweep]]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Plan:
    pattern: Fixed
    sweeps: list[Sweep]
    digests: dict[int, bytes | None]
    """Of the operands that the analysis asked for. None for one that was not known."""
    operands: list[int]
    """Those on whose values the pattern relies."""
    residuals: dict[int, Held]
    """The values of those that the pattern relies on, and that compiled code might round otherwise."""


def transposed(linear: Program, residuals: int) -> Program:
    """(Residuals, each result's cotangent) -> each argument's cotangent."""
    flags = tuple(n >= residuals for n in range(len(linear.inputs)))
    program, kinds = transpose_program(linear, flags, (DENSE,) * len(linear.outputs))
    given = merge_lists([kind != ZERO for kind in kinds], program.outputs)
    outputs = [y or Literal(0, x) for x, y in zip(linear.input_types[residuals:], given)]
    return Program(program.inputs, program.equations, outputs)


def _peek(x: Array) -> np.ndarray | None:
    """The value of `x`, unless it is traced or has a derivative. Reading plain data adds no guard."""
    if not is_tracer(x):
        return unguarded(x.to_numpy)
    try:
        return x.concretize("a sparsity pattern", drops_derivative=True)
    except ConcretizationTypeError:
        return None


def _digest(x: np.ndarray | None) -> bytes | None:
    return None if x is None else hashlib.sha256(bytes_of(x).data).digest()


def _coloured(pattern: Fixed, linear: Program, residuals: int) -> list[Sweep]:
    def plan(*modes: bool) -> list[Sweep]:
        known = _sweeps.setdefault(pattern, {})
        if modes not in known:
            known[modes[0], modes[1]] = plan_sweeps(pattern, *modes)
        return known[modes[0], modes[1]]

    if any(x.primitive is custom_linear for x in linear.all_equations()):
        return plan(False, True)
    # A pullback to real arguments would lose the imaginary parts.
    is_real = any(x.dtype not in dtypes.COMPLEX for x in linear.input_types[residuals:])
    sweeps = plan(True, not (is_real and any(y.dtype in dtypes.COMPLEX for y in linear.output_types)))
    if any(x.reverse for x in sweeps):
        try:
            transposed(linear, residuals)
        except (TypeError, NotImplementedError):  # it has only forward mode, as a solver with no transpose
            return plan(True, False)
    return sweeps


def _new_plan(parts: PartialEval, captured: int, read: Callable[[int], np.ndarray | None]) -> Plan:
    reader, types = Reader(read), parts.known.input_types
    analysis = Analysis(reader)
    operands: list[Constant] = [Operand(n, x) if n < captured else UNKNOWN for n, x in enumerate(types)]
    computed = analysis.run(parts.known, operands)[parts.unknown.count(False) :]
    inner: list[Any] = [*keep_where(operands, parts.forwarded), *computed]
    matrix = analysis.pattern(parts.rest, [Residual(n, x) for n, x in enumerate(inner)])
    matrix.sum_duplicates()
    pattern = fixed(True, (int(matrix.shape[0]), int(matrix.shape[1])), matrix.indices, matrix.indptr)
    return Plan(
        pattern,
        _coloured(pattern, parts.rest, len(inner)),
        {number: _digest(value) for number, value in reader.seen.items()},
        sorted(x.number for x in reader.used if isinstance(x, Operand)),
        {x.number: Held(x.value) for x in reader.used if isinstance(x, Residual) and x.value is not None},
    )


@functools.lru_cache(maxsize=_CACHED_PROGRAMS)
def _plans(parts: PartialEval, captured: int) -> list[Plan]:
    return []


on_clear(_plans.cache_clear, _sweeps.clear)


@unobserved
def find_plan(name: str, parts: PartialEval, captured: Sequence[Array]) -> tuple[Plan, dict[int, np.ndarray]]:
    """The plan for these captured values, and the values that it relies on, which are now guarded."""
    read = functools.cache(lambda number: _peek(captured[number]))
    digest = functools.cache(lambda number: _digest(read(number)))
    plans = _plans(parts, len(captured))
    plan = next((x for x in tuple(plans) if all(digest(n) == own for n, own in x.digests.items())), None)
    if plan is None:
        try:
            plan = _new_plan(parts, len(captured), read)
        except TooDense as error:
            cause = f" Its rows grow at {error.args[0]}." if error.args[0] else ""
            raise located(
                ValueError,
                f"{name}: the sparsity pattern is too dense, with over {entry_limit(()):,} entries.{cause} "
                "Let the function capture its index arrays and matrices, and pass none of them through jit "
                "or vmap. If the derivative is dense, multiply by it with jvp or vjp instead.",
            ) from None
        plans[:] = [plan, *plans[: _CACHED_PLANS - 1]]
    for number in plan.operands:
        tell("depend_on_values", captured[number])
    return plan, {n: value for n in plan.operands if (value := read(n)) is not None}
