"""Computing an element-wise value again, in place of keeping it from a forward pass for the backward one."""

from __future__ import annotations

from tracejit.kernels.costs import primitive_cost
from tracejit.primitives import views
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.sizes import estimating, hint

_LARGE_BYTES = 128 * 1024
"""A smaller value costs too little to load again for recomputing to pay."""
_FAR_BYTES = 2 << 20
"""After so much other output, a value has left the caches."""
_MAX_COST = 48
"""The vector instructions that cost about as much as one load from memory."""
_MAX_CHAIN = 16
"""How many equations back the search for what to recompute goes."""
_VIEWS = (views.reshape, views.transpose, views.broadcast, views.static_slice, views.reverse, views.iota)


@estimating
def recompute(program: Program) -> Program:
    """The Program with copies of some equations. They need only large values that are alive anyway."""
    if sum(map(_bytes_written, program.equations)) <= _FAR_BYTES:
        return program
    return _Recomputer(program).run()


def _is_inlined(equation: Equation) -> bool:
    return equation.primitive.family == "elementwise" or equation.primitive in _VIEWS


def _bytes_written(equation: Equation) -> int:
    return 0 if _is_inlined(equation) else sum(hint(x.type.nbytes) for x in equation.outputs)


class _Recomputer:
    def __init__(self, program: Program) -> None:
        self.program, self.position, self.clock = program, 0, 0
        self.last_use: dict[Atom, int] = dict.fromkeys(
            (*program.inputs, *program.outputs), len(program.equations)
        )
        self.live: list[tuple[int, Equation]] = []
        self.kept = set(program.outputs)
        first_use = dict(self.last_use)
        for position, equation in reversed(list(enumerate(program.equations))):
            if equation.primitive.multiple or equation.outputs[0] in self.last_use:
                self.live.append((position, equation))
                runs = first_use[equation.outputs[0]] if self._is_deferred(equation) else position
                until = self.last_use[equation.outputs[0]] if equation.primitive in _VIEWS else runs
                self.last_use.update([(x, max(until, self.last_use.get(x, 0))) for x in equation.inputs])
                first_use.update([(x, min(runs, first_use.get(x, runs))) for x in equation.inputs])
        self.definitions: dict[Atom, Equation] = {}
        self.touched: dict[Atom, int] = {}
        self.copies: dict[Atom, Var] = {}
        self.equations: list[Equation] = []

    def _is_deferred(self, equation: Equation) -> bool:
        """Whether fusion moves an equation to its first user, as it moves a slope to the backward pass."""
        if not _is_inlined(equation) or equation.outputs[0] in self.kept:
            return False
        return all(x.type.nbytes <= equation.outputs[0].type.nbytes for x in equation.inputs)

    def run(self) -> Program:
        for position, equation in reversed(self.live):
            self.position = position
            for x in equation.inputs:
                plan: dict[Atom, Equation] = {}
                if self._is_far(x) and self._plan(x, plan):
                    for original in plan.values():
                        self._emit(original, [Var(original.outputs[0].type)])
            self._emit(equation, list(equation.outputs))
            if _is_inlined(equation) and equation.outputs[0] not in self.kept:
                self.definitions[equation.outputs[0]] = equation
            self.clock += _bytes_written(equation)
        return Program(self.program.inputs, self.equations, self.program.outputs)

    def _emit(self, equation: Equation, outputs: list[Var]) -> None:
        inputs = [self.copies.get(x, x) for x in equation.inputs]
        self.equations.append(equation.replace(inputs, outputs=outputs))
        self.copies.update(zip(equation.outputs, outputs))
        self.touched.update(dict.fromkeys((*equation.inputs, *equation.outputs), self.clock))

    def _is_far(self, x: Atom) -> bool:
        return (
            x in self.definitions
            and x.type.nbytes >= _LARGE_BYTES
            and self.clock - self.touched[x] > _FAR_BYTES
        )

    def _plan(self, x: Atom, plan: dict[Atom, Equation], depth: int = _MAX_CHAIN) -> bool:
        """Add the equations that make `x` again, in order, or return False and add none."""
        equation, before = self.definitions[x], len(plan)
        found = depth > 0 and all(
            y in plan
            or not isinstance(y, Var)
            or (self._is_far(y) and self._plan(y, plan, depth - 1))
            or self.last_use[y] >= self.position
            or self.clock - self.touched[y] <= _FAR_BYTES
            or y.type.nbytes < _LARGE_BYTES
            for y in equation.inputs
        )
        plan[x] = equation
        if found and sum(primitive_cost(other.primitive) for other in plan.values()) <= _MAX_COST:
            return True
        while len(plan) > before:
            plan.popitem()
        return False
