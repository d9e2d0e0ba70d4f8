"""The last transform before the back end: inline calls and lowerings, fold, merge, and lighten loops.

It removes custom derivatives and `stop_gradient`, so its result must not be differentiated.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tracejit.primitives import checks, elementwise
from tracejit.primitives.higher_order import calls, control
from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE, Source
from tracejit.trace.ir.program import CALLS_PYTHON, Atom, Equation, Literal, Program, Var
from tracejit.trace.lists import drop_where, keep_where, merge_lists, split_list
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.types import ArrayType
from tracejit.transforms.caching import cached
from tracejit.transforms.complex.real_form import has_complex, real_form
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.optimize import algebra
from tracejit.transforms.optimize.conditional_updates import predicate_updates
from tracejit.transforms.optimize.invariants import as_consts, invariant_carries
from tracejit.transforms.optimize.recognition import recognize_attention
from tracejit.transforms.partial_eval import hoist

_COMMUTATIVE = (elementwise.add, elementwise.mul)


@cached
def simplify(program: Program, platform: str = "cpu") -> Program:
    """The Program as the back end of a platform, "cpu" or "gpu", takes it."""
    program = _specialized(program, program.inputs, platform)
    if not has_complex(program):
        return program
    program = real_form(program)
    return _specialized(program, program.inputs, platform)


def _specialized(program: Program, operands: Sequence[Atom], platform: str) -> Program:
    """The Program simplified for operands of which some are literals, or equal. It keeps all its inputs."""
    builder = _Simplifier(platform)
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
    def run(*args: Array) -> list[Array]:
        assert primitive.lowering
        results = primitive.lowering(platform, *args, **dict(params))
        if results is None:
            return []
        return list(results) if primitive.multiple else [results]

    program = stage(run, types, source)
    if not program.outputs:
        return None
    assert program.output_types == primitive.result_types(types, dict(params)), (
        f"{primitive} lowers to {program.output_types}"
    )
    return program


class _Simplifier:
    def __init__(self, platform: str) -> None:
        self.platform = platform
        self.equations: list[Equation] = []
        self.definitions: dict[Atom, Equation] = {}
        self.seen: dict[Hashable, Sequence[Atom]] = {}
        self.source = UNKNOWN_SOURCE

    def run(self, program: Program, operands: Sequence[Atom]) -> list[Atom]:
        program = recognize_attention(program)
        return self._run(program.equations, dict(zip(program.inputs, operands)), program.outputs)

    def _run(
        self, equations: Sequence[Equation], names: dict[Atom, Atom], outputs: Sequence[Atom]
    ) -> list[Atom]:
        for equation in equations:
            self.source, inputs = equation.source, [names.get(x, x) for x in equation.inputs]
            rule = _RULES.get(equation.primitive)
            types = [x.type for x in equation.outputs]
            results = (
                rule(self, *inputs, **equation.params)
                if rule
                else self._add(equation.primitive, inputs, equation.params, types)
            )
            names.update(zip(equation.outputs, results))
        return [names.get(x, x) for x in outputs]

    def made_by(self, x: Atom, primitive: Primitive[Any]) -> Equation | None:
        equation = self.definitions.get(x)
        return equation if equation is not None and equation.primitive is primitive else None

    def emit(self, primitive: Primitive[Any], *inputs: Atom, **params: Any) -> Atom:
        return self.emit_all(primitive, *inputs, **params)[0]

    def emit_all(self, primitive: Primitive[Any], *inputs: Atom, **params: Any) -> Sequence[Atom]:
        return self._add(primitive, inputs, params, primitive.result_types([x.type for x in inputs], params))

    def _add(
        self,
        primitive: Primitive[Any],
        inputs: Sequence[Atom],
        params: dict[str, Any],
        types: list[ArrayType],
    ) -> Sequence[Atom]:
        key = (primitive, frozenset(inputs) if primitive in _COMMUTATIVE else tuple(inputs), *params.items())
        if key in self.seen:
            return self.seen[key]
        if primitive.lowering:
            lowered = lowered_program(
                primitive, tuple(x.type for x in inputs), tuple(params.items()), self.platform, self.source
            )
            if lowered is not None:
                self.seen[key] = self.run(lowered, inputs)
                return self.seen[key]
        simpler = None if primitive.multiple else algebra.rewrite(self, primitive, inputs, params, types[0])
        if simpler is not None:
            return [simpler]
        step = Equation(primitive, inputs, params, [Var(type) for type in types], self.source)
        self.equations.append(step)
        self.definitions.update(dict.fromkeys(step.outputs, step))
        if not step.effects & CALLS_PYTHON:
            self.seen[key] = step.outputs
        return step.outputs

    def inline(self, *operands: Atom, body: Program, **params: Any) -> Sequence[Atom]:
        if params.get("repeated"):  # kept whole, or it would merge with the first computation
            return self.emit_all(
                calls.checkpoint, *operands, body=_specialized(body, operands, self.platform), **params
            )
        return self.run(body, operands)

    def check(self, x: Atom, check: checks.Check, **params: Any) -> Sequence[Atom]:
        (low, high), (least, greatest) = checks.RANGES[check](**params), algebra.integer_bounds(self, x)
        return [] if low <= least and greatest <= high else self.emit_all(check, x, **params)

    def cond(self, index: Atom, *operands: Atom, branches: tuple[Program, ...]) -> Sequence[Atom]:
        if isinstance(index, Literal):
            return self.run(branches[int(index.value)], operands)
        return self.emit_all(
            control.cond,
            index,
            *operands,
            branches=tuple(_specialized(b, operands, self.platform) for b in branches),
        )

    def _lightened(self, body: Program, consts: Sequence[Atom]) -> tuple[list[Atom], Program]:
        """The consts and the body of a loop, after what does not change has moved out."""
        source = self.source
        before, invariants, body = hoist(
            _specialized(body, [*consts, *body.inputs[len(consts) :]], self.platform), consts
        )
        invariants, self.source = self._run(before, {}, invariants), source
        return invariants, body

    def scan(
        self, *operands: Atom, body: Program, consts: int, carries: int, **params: Any
    ) -> Sequence[Atom]:
        fixed, start, rows = split_list(operands, consts, carries)
        still = invariant_carries(body, consts, carries)
        body = as_consts(body, consts, still)
        fixed, body = self._lightened(body, [*fixed, *keep_where(start, still)])
        count = still.count(False)
        results = self.emit_all(
            control.scan,
            *fixed,
            *drop_where(start, still),
            *rows,
            body=body,
            consts=len(fixed),
            carries=count,
            **params,
        )
        return [*merge_lists(still, keep_where(start, still), results[:count]), *results[count:]]

    def while_loop(self, *operands: Atom, test: Program, body: Program, consts: int) -> Sequence[Atom]:
        fixed, start = split_list(operands, consts)
        still = invariant_carries(body, consts, len(start))
        (test_consts, test), (body_consts, body) = (
            self._lightened(as_consts(program, consts, still, is_body), [*fixed, *keep_where(start, still)])
            for program, is_body in ((test, False), (body, True))
        )
        # Both take the consts of both, and each ignores the other's.
        own, carried = split_list(test.inputs, len(test_consts))
        test = Program([*own, *(Var(x.type) for x in body_consts), *carried], test.equations, test.outputs)
        body = Program([*(Var(x.type) for x in test_consts), *body.inputs], body.equations, body.outputs)
        fixed = test_consts + body_consts
        results = self.emit_all(
            control.while_loop, *fixed, *drop_where(start, still), test=test, body=body, consts=len(fixed)
        )
        return merge_lists(still, keep_where(start, still), results)


_RULES: dict[Any, Callable[..., Sequence[Atom]]] = {
    elementwise.stop_gradient: lambda builder, x: [x],
    calls.call: _Simplifier.inline,
    calls.checkpoint: _Simplifier.inline,
    calls.custom_jvp: _Simplifier.inline,
    **{check: functools.partial(_Simplifier.check, check=check) for check in checks.RANGES},
    control.cond: _Simplifier.cond,
    control.scan: _Simplifier.scan,
    control.while_loop: _Simplifier.while_loop,
}
