"""The last transform before the back end: inline lowerings and most calls, fold, merge, and hoist.

It removes custom derivatives and `stop_gradient`, so its result must not be differentiated.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tracejit.primitives import checks, elementwise, views
from tracejit.primitives.constants import constant_lowering
from tracejit.primitives.higher_order import calls
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE, Source
from tracejit.trace.ir.program import CALLS_PYTHON, Atom, Equation, Literal, Program, Var, new_equation
from tracejit.trace.ir.regions import Regions
from tracejit.trace.lists import keep_where
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import constant, expansion, lowering_of
from tracejit.trace.sizes import known_at_most
from tracejit.trace.tracing.interpreter import interpret
from tracejit.trace.types import ArrayType
from tracejit.transforms.caching import cached
from tracejit.transforms.complex.real_form import has_complex, real_form
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.optimize import algebra
from tracejit.transforms.optimize.conditional_updates import predicate_updates
from tracejit.transforms.optimize.invariants import without_invariant_carries
from tracejit.transforms.optimize.outlining import outline_layers
from tracejit.transforms.optimize.recognition import recognize_attention
from tracejit.transforms.optimize.subroutines import repeated_bodies
from tracejit.transforms.partial_eval import hoist


@cached
def simplify(program: Program, platform: str = "cpu") -> Program:
    """The Program as the back end of a platform, "cpu" or "gpu", takes it."""
    program = _specialized(program, program.inputs, platform, True)
    if not has_complex(program):
        return program
    program = real_form(program)
    return _specialized(program, program.inputs, platform, True)


def _specialized(program: Program, operands: Sequence[Atom], platform: str, keeps_calls: bool) -> Program:
    """The Program simplified for operands of which some are literals, or equal. It keeps all its inputs."""
    program = outline_layers(program) if keeps_calls else program
    builder = _Simplifier(platform, keeps_calls, repeated_bodies(program) if keeps_calls else frozenset())
    first: dict[Atom, Atom] = {}
    inputs = [
        x if isinstance(x, Literal) else first.setdefault(x, own) for x, own in zip(operands, program.inputs)
    ]
    outputs = builder.run(program, inputs)
    return predicate_updates(eliminate_dead_code(Program(program.inputs, builder.equations, outputs)))


@cached
def lowered_program(
    primitive: Primitive[Any],
    types: tuple[ArrayType, ...],
    params: tuple[tuple[str, Any], ...],
    platform: str,
    source: Source,
) -> Program | None:
    equation = new_equation(primitive, list(map(Var, types)), source, **dict(params))
    if primitive is constant:
        return expansion(equation, constant_lowering, "lowering")
    return lowering_of(equation, platform)


class _Simplifier:
    def __init__(self, platform: str, keeps_calls: bool, subroutines: frozenset[Program]) -> None:
        self.platform, self.keeps_calls, self.subroutines = platform, keeps_calls, subroutines
        self.specialized: dict[Hashable, tuple[Program, Program]] = {}
        self.equations: list[Equation] = []
        self.definitions: dict[Atom, Equation] = {}
        self.seen: dict[Hashable, Sequence[Atom]] = {}
        self.source = UNKNOWN_SOURCE

    def run(self, program: Program, operands: Sequence[Atom]) -> list[Atom]:
        source = self.source
        outputs = interpret(recognize_attention(program), operands, self._simplified, lambda x: x)
        self.source = source
        return outputs

    def _simplified(self, equation: Equation, inputs: list[Atom]) -> Sequence[Atom] | Program:
        self.source, primitive, params = equation.source, equation.primitive, equation.params
        if primitive is elementwise.stop_gradient:
            return inputs
        if primitive.regions and not (primitive.lowering or primitive.definition):
            regions = Regions(equation)
            if not regions.is_loop:
                return self._call_or_branch(equation, regions, inputs)
            return without_invariant_carries(equation) or self._loop(equation, regions, inputs)
        if primitive in checks.RANGES:
            low, high = checks.RANGES[primitive](**params)
            least, greatest = algebra.integer_bounds(self, inputs[0])
            if known_at_most(low, least) and known_at_most(greatest, high):
                return []
            inputs = [algebra.unless_table_fits(self, inputs[0], low, high)]
        return self._add(primitive, inputs, params, [x.type for x in equation.outputs])

    def made_by(self, x: Atom, primitive: Primitive[Any] | None = None) -> Equation | None:
        equation = self.definitions.get(x)
        return equation if equation is None or primitive in (None, equation.primitive) else None

    def emit(self, primitive: Primitive[Any], *inputs: Atom, **params: Any) -> Atom:
        return self._emit_all(primitive, inputs, params)[0]

    def _emit_all(self, primitive: Primitive[Any], inputs: Sequence[Atom], params: Any) -> Sequence[Atom]:
        return self._add(primitive, inputs, params, primitive.result_types([x.type for x in inputs], params))

    def _add(
        self,
        primitive: Primitive[Any],
        inputs: Sequence[Atom],
        params: dict[str, Any],
        types: list[ArrayType],
    ) -> Sequence[Atom]:
        # A set would take f(x, x, y) for f(x, y, y).
        operands = frozenset(inputs) if primitive.traits.commutative and len(inputs) == 2 else tuple(inputs)
        key = (primitive, operands, *params.items())
        if key in self.seen:
            return self.seen[key]
        if primitive.lowering or primitive.definition or primitive is constant:
            lowered = lowered_program(
                primitive, tuple(x.type for x in inputs), tuple(params.items()), self.platform, self.source
            )
            if lowered is not None:
                results = self.run(lowered, inputs)
                return results if lowered.effects & CALLS_PYTHON else self.seen.setdefault(key, results)
        simpler = None if primitive.multiple else algebra.rewrite(self, primitive, inputs, params, types[0])
        if simpler is not None:
            return [simpler]
        equation = Equation(primitive, inputs, params, [Var(type) for type in types], self.source)
        self.equations.append(equation)
        self.definitions.update(dict.fromkeys(equation.outputs, equation))
        if not equation.effects & CALLS_PYTHON:
            self.seen[key] = equation.outputs
        return equation.outputs

    def _call_or_branch(self, equation: Equation, regions: Regions, inputs: list[Atom]) -> Sequence[Atom]:
        selector, operands, _, _ = regions.split(inputs)
        if selector and isinstance(selector[0], Literal):
            return self.run(regions.bodies[int(selector[0].value)], operands)
        if not selector and self.subroutines and regions.bodies[0] in self.subroutines:
            return self._kept_call(equation, regions.bodies[0], operands)
        # A checkpoint's second computation is kept whole, or it would merge with the first.
        if not selector and not equation.params.get("repeated"):
            return self.run(regions.bodies[0], operands)
        bodies = [self._broadcasting(body, operands) for body in regions.bodies]
        operands = self._before_broadcasts(operands)
        bodies = [_specialized(body, operands, self.platform, self.keeps_calls) for body in bodies]
        return self._emit_all(equation.primitive, [*selector, *operands], regions.rebuilt(bodies))

    def _kept_call(self, equation: Equation, body: Program, operands: Sequence[Atom]) -> Sequence[Atom]:
        """A call that the back end makes. Its results are only what the body computes, each once."""
        body, operands = self._broadcasting(body, operands), self._before_broadcasts(operands)
        key = body, *(x if isinstance(x, Literal) else operands.index(x) for x in operands)
        if key not in self.specialized:
            self.specialized[key] = self._subroutine(_specialized(body, operands, self.platform, True))
        inner, outer = self.specialized[key]
        params = {"name": equation.params.get("name", "checkpoint"), "body": inner}
        params["repeated"] = bool(equation.params.get("repeated"))
        return self.run(outer, [*operands, *self._emit_all(calls.call, operands, params)])

    @staticmethod
    def _subroutine(body: Program) -> tuple[Program, Program]:
        """The body without the views at its end, and those views, of (its inputs, its results)."""
        needed, last = set(body.outputs), []
        for equation in reversed(body.equations):
            if equation.primitive.traits.copies and equation.outputs[0] in needed:
                needed = needed - {equation.outputs[0]} | set(equation.inputs)
                last.append(equation)
        results = [x for equation in body.equations for x in equation.outputs if x in needed]
        inner = eliminate_dead_code(body, results)
        return inner, Program([*body.inputs, *results], reversed(last), body.outputs)

    def _before_broadcasts(self, operands: Sequence[Atom]) -> list[Atom]:
        """A region takes a broadcast's operand in its place, since a region's operands are all stored."""
        return [view.inputs[0] if (view := self.made_by(x, views.broadcast)) else x for x in operands]

    def _broadcasting(self, body: Program, operands: Sequence[Atom]) -> Program:
        """The body for `_before_broadcasts(operands)`, which are its first inputs."""
        inputs, equations = list(body.inputs), []
        for n, x in enumerate(operands):
            if view := self.made_by(x, views.broadcast):
                inputs[n] = Var(view.inputs[0].type)
                equations.append(view.replace([inputs[n]], outputs=[body.inputs[n]]))
        return Program(inputs, [*equations, *body.equations], body.outputs) if equations else body

    def _loop(self, equation: Equation, loop: Regions, inputs: list[Atom]) -> Sequence[Atom]:
        _, consts, carries, xs = loop.split(inputs)
        keeps_calls = self.keeps_calls and bool(carries)  # steps that make calls cannot run side by side
        test_consts, test = self._hoisted(loop.test, consts, keeps_calls) if loop.test else ([], None)
        body_consts, body = self._hoisted(loop.bodies[0], consts, keeps_calls)
        if test:  # both take the consts of both, and each ignores the other's
            test, body = test.ignoring(body_consts, len(test_consts)), body.ignoring(test_consts)
        consts = test_consts + body_consts
        params = loop.rebuilt([body], test, len(consts))
        return self._emit_all(equation.primitive, [*consts, *carries, *xs], params)

    def _hoisted(
        self, body: Program, consts: Sequence[Atom], keeps_calls: bool
    ) -> tuple[list[Atom], Program]:
        """The consts and the body of a loop, after what does not change has moved out."""
        body, consts = self._broadcasting(body, consts), self._before_broadcasts(consts)
        body = _specialized(body, [*consts, *body.inputs[len(consts) :]], self.platform, keeps_calls)
        parts = hoist(body, len(consts))
        return keep_where(consts, parts.forwarded) + self.run(parts.known, consts), parts.rest
