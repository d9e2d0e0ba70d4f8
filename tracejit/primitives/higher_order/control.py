"""Loops and branches. They compile even outside `jit`.

Most passes know them by their region interface alone. Their other rules are in `transforms`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives.higher_order.callbacks import PREDICATE, Raiser, callback
from tracejit.primitives.higher_order.calls import Multiple, dispatch, require_types
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.primitives.indexing import gather, scatter
from tracejit.primitives.views import reshape, static_slice, transpose
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import TypeRule
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import RegionInterface
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import definition_of, stage
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.types import ArrayType

COUNTER = ArrayType((), dtypes.INT64)


def compile_and_run(primitive: Multiple, operands: Sequence[Array], params: dict[str, Any]) -> list[Array]:
    # With no line of its own, the Program is the same from wherever it is called.
    program = stage(lambda *args: primitive.bind(args, params), [x.type for x in operands], UNKNOWN_SOURCE)
    return dispatch(program, operands)


def _control(name: str, infer: TypeRule, reference: Callable[..., Any], regions: RegionInterface) -> Multiple:
    return Primitive(name, infer, reference, multiple=True, regions=regions, eager=compile_and_run)


def _scan_type(
    *types: ArrayType, body: Program, consts: int, carries: int, length: int, reverse: bool
) -> list[ArrayType]:
    inputs, outputs, fixed = body.input_types, body.output_types, consts + carries
    require_types("scan", inputs[:fixed] + [x.stacked(length) for x in inputs[fixed:]], types)
    require_types("scan's carry", inputs[consts:fixed], outputs[:carries])
    return outputs[:carries] + [y.stacked(length) for y in outputs[carries:]]


def _scan_reference(
    *args: np.ndarray, body: Program, consts: int, carries: int, length: int, reverse: bool
) -> list[np.ndarray]:
    carry, xs = list(args[consts : consts + carries]), args[consts + carries :]
    ys = [np.empty((length, *y.shape), y.dtype) for y in body.output_types[carries:]]
    for step in reversed(range(length)) if reverse else range(length):
        results = run_reference(body, [*args[:consts], *carry, *(x[step, ...] for x in xs)])
        carry = results[:carries]
        for stacked, y in zip(ys, results[carries:]):
            stacked[step] = y
    return carry + ys


scan = _control(
    "scan", _scan_type, _scan_reference, RegionInterface(consts="consts", carries="carries", length="length")
)
"""scan(*consts, *carries, *xs), where `body` is (consts, carries, a row of each x) -> (carries, ys).

With no carries the steps are independent, and compiled code runs several at once.
"""


def _while_type(*types: ArrayType, test: Program, body: Program, consts: int) -> list[ArrayType]:
    require_types("while_loop's condition", test.input_types + test.output_types, [*types, PREDICATE])
    require_types("while_loop's body", body.input_types + body.output_types, types + types[consts:])
    return body.output_types


def _while_reference(*args: np.ndarray, test: Program, body: Program, consts: int) -> list[np.ndarray]:
    state = list(args)
    while run_reference(test, state)[0]:
        state[consts:] = run_reference(body, state)
    return state[consts:]


while_loop = _control("while", _while_type, _while_reference, RegionInterface(consts="consts", test="test"))
"""while(*consts, *carries). `test` and `body` both take all of them."""


def _cond_type(index: ArrayType, *types: ArrayType, branches: tuple[Program, ...]) -> list[ArrayType]:
    for branch in branches:
        require_types("cond", [COUNTER, *branch.input_types], [index, *types])
        require_types("cond's results", branches[0].output_types, branch.output_types)
    return branches[0].output_types


def _cond_reference(index: np.ndarray, *args: np.ndarray, branches: tuple[Program, ...]) -> list[np.ndarray]:
    return run_reference(branches[int(index)], args)


cond = _control("cond", _cond_type, _cond_reference, RegionInterface(bodies="branches", selects=True))
"""cond(index, *operands) runs `branches[index]`. The index must be in range."""


SMALL_ARRAY = 64
"""An array of up to this many elements fills too few vectors to be worth a loop of its own."""
MIN_LANES = 4
"""The fewest independent steps that are worth running in the lanes of a vector."""


def spans_batch(equation: Equation) -> bool:
    """Whether its primitive has that trait, or is batched through a definition that uses one that has."""
    primitive = equation.primitive
    if primitive.definition and not (primitive.batch or primitive.maps_leading_axes):
        return any(map(spans_batch, definition_of(equation, "batching").all_equations()))
    return primitive.traits.spans_batch


def is_small(program: Program) -> bool:
    """Whether every step works on a few numbers, so that vectors are better filled across a batch."""
    return largest_touched(program) <= SMALL_ARRAY


def largest_touched(program: Program, skips_rare: bool = False, in_branch: bool = False) -> float:
    """The most elements that one equation touches, or infinity if one cannot run in a SIMD lane.

    `skips_rare` leaves out element-wise work inside branches, such as moving a sum into its subtotal.
    """
    largest: float = 0
    updated = [equation.inputs[0] for equation in program.equations if equation.primitive is scatter]
    stored = {*program.outputs, *updated}
    for equation in program.equations:
        if equation.primitive is callback and not isinstance(equation.params["function"], Raiser):
            return math.inf
        if (
            equation.primitive is foreign_call
            or equation.primitive.traits.collective
            or spans_batch(equation)
        ):
            return math.inf
        if skips_rare and in_branch and equation.primitive.family == "elementwise":
            continue
        if equation.primitive is scatter:
            touched = equation.inputs[1:]
        elif any(equation.programs()) or equation.effects or equation.primitive is reshape:
            rare = in_branch or equation.primitive is cond
            largest = max([largest, *(largest_touched(x, skips_rare, rare) for x in equation.programs())])
            continue
        elif equation.primitive is transpose and equation.outputs[0] not in stored:
            continue
        elif equation.primitive in (gather, static_slice):
            touched = equation.outputs
        else:
            touched = equation.inputs + equation.outputs
        largest = max(largest, *[hint(x.type.size) for x in touched])
    return largest
