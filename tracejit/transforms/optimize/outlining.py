"""Finding the layers of a deep model that a Python loop has unrolled, and making them calls of one body.

Every later pass then treats that body once, as it does a jitted layer.
"""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence

from tracejit.primitives.higher_order import calls
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.sizes import hint
from tracejit.transforms.optimize.subroutines import LEAST_CALLS, LEAST_LENGTH, PRODUCTS, is_worth_a_call

_LEAST_RUN = 800
"""Fewer equations compile in well under a second, which does not repay the fusion that calls prevent."""
_PERIODS_TRIED = 32
"""A layer may run one line this many times."""


def outline_layers(program: Program) -> Program:
    equations = program.equations
    if len(equations) < _LEAST_RUN:
        return program
    last_uses = {x: n for n, equation in enumerate(equations) for x in equation.inputs}
    last_uses.update(dict.fromkeys(program.outputs, len(equations)))
    outlined, done = list[Equation](), 0
    for first, stop, period in _runs(equations):
        first += _narrowest_cut(equations[first : first + 3 * period], period)
        starts = range(first, stop - period + 1, period)
        outlined += [*equations[done:first], *_as_calls(equations, starts, last_uses)]
        done = starts[-1] + period
    outlined += equations[done:]
    return Program(program.inputs, outlined, program.outputs) if len(outlined) < len(equations) else program


def _kind(equation: Equation) -> Hashable:
    operands = [x if type(x) is Literal else x.type for x in equation.inputs]
    return equation.primitive, equation.source, *operands, *equation.params.items()


def _runs(equations: Sequence[Equation]) -> Iterator[tuple[int, int, int]]:
    """The start, stop and period of each long stretch that repeats around a product, in order."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(_kind(x), len(numbers)) for x in equations]
    places = collections.defaultdict(list)
    products = [n for n, x in enumerate(equations) if x.primitive in PRODUCTS or x.primitive is calls.call]
    for n in products:
        places[kinds[n]].append(n)
    done, searched = 0, dict[int, int]()
    for n in products:
        others = places[kinds[n]]
        later = bisect.bisect_left(others, n + LEAST_LENGTH)
        for period in (other - n for other in others[later : later + _PERIODS_TRIED]):
            if n < max(done, searched.get(period, 0)):
                continue
            first = last = n
            while first > done and kinds[first - 1] == kinds[first - 1 + period]:
                first -= 1
            while last + period < len(kinds) and kinds[last] == kinds[last + period]:
                last += 1
            searched[period] = last
            if last + period - first >= max(_LEAST_RUN, (LEAST_CALLS + 1) * period):
                yield first, (done := last + period), period


def _narrowest_cut(equations: Sequence[Equation], period: int) -> int:
    """Where in a period the fewest bytes pass from one layer to the next. It is given three periods."""
    last_uses = {x: n for n, equation in enumerate(equations) for x in equation.inputs}
    changes = [0] * (len(equations) + 1)
    for n, equation in enumerate(equations):
        for x in (x for x in equation.outputs if x in last_uses):
            changes[n + 1] += hint(x.type.nbytes)
            changes[last_uses[x] + 1] -= hint(x.type.nbytes)
    live = list(itertools.accumulate(changes))[period : 2 * period]
    return live.index(min(live))


def _wiring(layer: Sequence[Equation]) -> tuple[tuple[int, ...], list[Var]]:
    """Where each operand comes from, and the values that the layer takes."""
    numbers: dict[Atom, int] = {y: n for n, y in enumerate(y for x in layer for y in x.outputs)}
    operands = [y for x in layer for y in x.inputs if type(y) is Var]
    inputs = list(dict.fromkeys(x for x in operands if x not in numbers))
    numbers.update(zip(inputs, itertools.count(len(numbers))))
    return tuple(map(numbers.__getitem__, operands)), inputs


def _as_calls(equations: Sequence[Equation], starts: range, last_uses: dict[Atom, int]) -> list[Equation]:
    """The layers at these positions. Those that are wired as enough others are become calls."""
    layers = {start: equations[start : start + starts.step] for start in starts}
    results = {start: [y for x in layer for y in x.outputs] for start, layer in layers.items()}
    inputs, alike = {}, collections.defaultdict(list)
    for start, layer in layers.items():
        wiring, inputs[start] = _wiring(layer)
        alike[wiring].append(start)
    for group in (group for group in alike.values() if len(group) >= LEAST_CALLS):
        escapes = lambda start, x: last_uses.get(x, 0) >= start + starts.step
        given = sorted({n for start in group for n, x in enumerate(results[start]) if escapes(start, x)})
        body = Program(inputs[group[0]], layers[group[0]], [results[group[0]][n] for n in given])
        params = {"name": calls.LAYER, "body": body, "compiled": False}
        for start in group if is_worth_a_call(body) else ():
            outputs = [results[start][n] for n in given]
            layers[start] = [Equation(calls.call, inputs[start], params, outputs, layers[start][0].source)]
    return [x for layer in layers.values() for x in layer]
