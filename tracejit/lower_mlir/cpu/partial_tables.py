"""Many small updates of one table, as in a histogram, divided among copies of the table for threads to share.

The number of copies follows from the shapes alone, so the result does not depend on the number of threads.
"""

from __future__ import annotations

import functools

from tracejit.kernels.prepare.scatters import compensated_scatter
from tracejit.primitives import reductions, views
from tracejit.primitives.elementwise import convert
from tracejit.primitives.indexing import scatter
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.rewriter import rewrite
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.tracing.tracer import full

_LEAST_UPDATES = 1 << 16
"""Fewer are made sooner than a second thread would help."""
_UPDATES_PER_ELEMENT, _MOST_COPIES = 4, 16
"""Each copy is cleared and summed, so it must get this many updates for each of its elements."""
_WIDE_WINDOW = 16
"""Threads share wider windows by their rows, with no copies."""


def _combine(equation: Equation) -> str | None:
    """None unless it is a scatter of many small updates, whose order does not matter."""
    if equation.primitive is not scatter and equation.primitive is not compensated_scatter:
        return None
    (x, updates, start, *_), combine = (
        (y.type for y in equation.inputs),
        equation.params.get("combine", "add"),
    )
    if (
        is_dynamic(x.size, updates.size)
        or equation.params.get("unique")
        or combine not in ("add", "max", "min")
    ):
        return None
    is_many = _LEAST_UPDATES <= updates.size < _WIDE_WINDOW * start.size and start.shape[0] >= _MOST_COPIES
    return combine if is_many else None


def _chains(program: Program) -> dict[Equation, list[Equation]]:
    """For each such scatter, all those that update the same table in turn."""
    uses, definitions, chains = program.uses(), program.definitions(), dict[Equation, list[Equation]]()
    for equation in program.equations:  # a chain's sums were rounded after each scatter, for nobody
        if equation.primitive is convert and not uses[equation.outputs[0]]:
            uses.subtract(equation.inputs)
    for equation in filter(_combine, program.equations):
        before = definitions.get(equation.inputs[0]) if uses[equation.inputs[0]] == 1 else None
        follows = before in chains and (before.primitive, _combine(before)) == (
            equation.primitive,
            _combine(equation),
        )
        chains[equation] = chains[before] if before and follows else []
        chains[equation].append(equation)
    return chains


def _update(equation: Equation, tables: Array, copies: int, updates: Array, *starts: Array) -> Array:
    """Each copy takes an equal share of the updates, and the first also takes what is left over."""
    params = {**equation.params, "axes": (0, *views.shifted(equation.params["axes"]))}
    length, rank = starts[0].shape[0], starts[0].ndim
    whole = length - length % copies
    for first, stop, count in [(0, whole, copies)] + [(whole, length, 1)] * (whole < length):
        positions = (count, (stop - first) // count, *starts[0].shape[1:])
        shares = [views.reshape(views.slice_axis(x, 0, first, stop), shape=positions) for x in starts]
        values = views.reshape(
            views.slice_axis(updates, 0, first, stop), shape=(*positions, 1, *updates.shape[rank:])
        )
        tables = equation.primitive(tables, values, views.iota(shape=positions, axis=0), *shares, **params)
    return tables


def divide_tables(program: Program) -> Program:
    if not any(map(_combine, program.all_equations())):
        return program
    chains, divided = _chains(program), dict[Atom, Array]()

    def rule(equation: Equation, operands: list[Array]) -> list[Array] | None:
        if equation not in chains:
            return (
                equation.primitive.bind(operands, map_programs(equation, divide_tables))
                if equation.primitive.regions
                else None
            )
        (x, *rest), chain, combine = operands, chains[equation], str(_combine(equation))
        most = min(sum(y.inputs[1].type.size for y in chain) // (_UPDATES_PER_ELEMENT * x.size), _MOST_COPIES)
        if most < 2:
            return None
        copies, axis = 1 << most.bit_length() - 1, int(equation.primitive is compensated_scatter)
        if equation is chain[0]:
            neutral = (
                -0.0
                if combine == "add" and x.dtype in dtypes.FLOATING
                else reductions.identity(combine, x.dtype)
            )
            shape = lambda count: (*x.shape[:axis], count, *x.shape[axis:])
            tables = views.concatenate(
                views.reshape(x, shape=shape(1)), full(neutral, shape(copies - 1), x.dtype), axis=axis
            )
        else:
            tables = divided[equation.inputs[0]]
        tables = divided[equation.outputs[0]] = _update(equation, tables, copies, *rest)
        parts = [views.slice_axis(tables, axis, n, n + 1) for n in range(copies)]
        return [views.reshape(functools.reduce(reductions.OPERATIONS[combine], parts), shape=x.shape)]

    return rewrite(program, rule)
