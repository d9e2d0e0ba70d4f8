"""Rough costs, in vector instructions, for fusion and the schedules to weigh choices by."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.index import extent
from tracejit.kernels.ir.steps import Binder, Buffer, Kernel, Load
from tracejit.kernels.math import OPERATIONS
from tracejit.primitives import indexing, views
from tracejit.primitives.products import dot_general
from tracejit.trace.dtypes import FLOATING
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.primitive import Primitive

SHORT_AXIS = 4
"""Loops of up to this many steps are unrolled."""
CHEAP = 10

_NOT_ARITHMETIC = frozenset({ops.CONSTANT, ops.AXIS, ops.BITCAST, ops.SELECT, ops.CONVERT})


def primitive_cost(primitive: Primitive[Any]) -> int:
    """The instructions for one element of an element-wise primitive. Any other counts as one."""
    op = OPERATIONS.get(primitive.name)
    return op.cost if op else 1


def traffic(kernel: Kernel) -> tuple[int, int]:
    """The operations on floats in one run of a kernel, and the bytes of the elements that it touches."""
    flops = 0
    touched: collections.Counter[Buffer] = collections.Counter()
    for x in kernel.nodes:
        if isinstance(x, Load):
            touched[x.buffer] += extent(x.axes)
        elif x.dtype in FLOATING and isinstance(x, Binder):
            flops += extent(x.axes.union(x.over)) * len(x.args)
        elif x.dtype in FLOATING and x.op not in _NOT_ARITHMETIC:
            flops += extent(x.axes) * (2 if x.op is ops.FMA else 1)
    for store in kernel.stores:
        touched[store.buffer] += extent(store.axes)
        flops += extent(store.axes) * (store.buffer.dtype in FLOATING and store.combine is not ops.SET)
    return flops, sum(min(count, buffer.size) * buffer.dtype.itemsize for buffer, count in touched.items())


@dataclasses.dataclass
class ProducerCost:
    """What fusion needs to know of a value's past, which it has not reached yet as it walks backward."""

    cost: int
    """Instructions to compute one element, from values that would be stored rather than computed twice."""
    reads: dict[Atom, int]
    """The sizes in bytes of those values."""
    lineage: int
    """A bit for each value of at least this size that it derives from. Sharing one is a reason to fuse."""
    replaces: int = 0
    """The bytes of those that nothing else needs, which would not be stored if this value were."""


def survey(program: Program) -> dict[Atom, ProducerCost]:
    surveys: dict[Atom, ProducerCost] = {}

    uses = collections.Counter(
        [*program.outputs, *(x for equation in program.equations for x in set(equation.inputs))]
    )
    fusible: set[Atom] = set()

    def origin(x: Var) -> ProducerCost:
        return ProducerCost(0, {x: x.type.nbytes}, 1 << len(surveys) % 1021)

    for x in program.inputs:
        surveys[x] = origin(x)
    for equation in program.equations:
        if equation.primitive.family == "other" and equation.primitive is not indexing.gather:
            for x in equation.outputs:
                surveys[x] = origin(x)
            fusible.update(equation.outputs if equation.primitive is dot_general else ())
            continue
        (result,) = equation.outputs
        made = surveys[result] = origin(result)
        made.cost, made.reads = _own_cost(equation), {}
        fusible.add(result)
        for operand in equation.inputs:
            if not isinstance(operand, Literal):
                past = surveys[operand]
                recomputed = past.cost <= CHEAP
                made.cost += past.cost if recomputed else 0
                made.reads.update(past.reads if recomputed else {operand: operand.type.nbytes})
                if uses[operand] == 1 and operand in fusible and operand.type.size == result.type.size:
                    made.replaces += (
                        past.replaces
                        if recomputed and past.reads.keys() != {operand}
                        else operand.type.nbytes
                    )
                made.lineage |= past.lineage if operand.type.size >= result.type.size else 0
    return surveys


def _own_cost(equation: Equation) -> int:
    family = equation.primitive.family
    if family == "reduction":
        return CHEAP + 1
    if equation.primitive in (views.concatenate, views.pad, indexing.gather):
        return len(equation.inputs)
    return 0 if family == "view" else max(primitive_cost(equation.primitive), 1)
