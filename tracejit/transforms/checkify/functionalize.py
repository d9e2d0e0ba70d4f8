"""The rewrite: each check adds to a record, which calls and branches return, and loops carry."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from tracejit.primitives.checks import check_index
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.higher_order.composite import is_composite
from tracejit.trace.array import Array
from tracejit.trace.ir.effects import silenced
from tracejit.trace.ir.program import Equation, Program, Var
from tracejit.trace.ir.regions import Regions, map_programs
from tracejit.trace.lists import Flags, split_list
from tracejit.trace.rewriter import definition_of, rewrite, stage
from tracejit.trace.tracing.interpreter import evaluate, interpret, replay
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.caching import cached
from tracejit.transforms.checkify import automatic
from tracejit.transforms.checkify.failures import Catalog, Dormant, Failure, Kind, Record
from tracejit.transforms.dead_code import eliminate_dead_code

Kinds = frozenset[Kind]


@cached
def functionalize(program: Program, kinds: Kinds) -> tuple[Program, Catalog]:
    """inputs -> (outputs, the record of the first failure of these kinds), and the record's catalog.

    The Program runs on after a failure. Written checks of other kinds are removed.
    """
    record = Record()

    def run(*args: Array) -> list[Array]:
        outputs = interpret(program, args, lambda equation, xs: _apply(record, kinds, equation, xs))
        return outputs + record.arrays()

    checked = stage(run, program.input_types)
    return checked, record.catalog


def _failure_of(equation: Equation) -> Failure | None:
    function = equation.params["function"] if equation.primitive is callback else None
    return (
        function.make
        if isinstance(function, Raiser | Dormant) and isinstance(function.make, Failure)
        else None
    )


def _is_taken(equation: Equation, kinds: Kinds) -> bool:
    """Whether it is a check that the rewritten Program no longer makes by raising."""
    return _failure_of(equation) is not None or (equation.primitive is check_index and "index" in kinds)


def _apply(
    record: Record, kinds: Kinds, equation: Equation, operands: list[Array]
) -> Sequence[Array] | Program:
    primitive, params = equation.primitive, equation.params
    if _is_taken(equation, kinds):
        if (failure := _failure_of(equation)) is None:
            size = params["size"]
            out_of_bounds = automatic.OutOfBounds(None, params["axis"], size)
            automatic.check_range(record, operands[0], -size, size - 1, out_of_bounds)
        elif failure.category() in kinds:
            record.add(operands[0], failure, operands[1:])
        return []
    if primitive.regions and not _is_library_function(equation):
        return _through_regions(record, kinds, equation, operands)
    if equation.effects and primitive.definition:
        return definition_of(equation, "checkify")
    if "index" in kinds:
        automatic.check_indices(record, equation, operands)
    if "division" in kinds:
        automatic.check_divisor(record, equation, operands)
    results = replay(equation, operands)
    if "nan" in kinds:
        automatic.check_nans(record, equation, results)
    return results


def _is_library_function(equation: Equation) -> bool:
    """A composite counts as one operation: it may well make a NaN inside that it then discards."""
    if equation.effects or "name" not in equation.params:
        return False
    is_call = equation.primitive is calls.call and calls.names_a_function(equation.params)
    return is_call or is_composite(equation, equation.params["name"])


def _through_regions(record: Record, kinds: Kinds, equation: Equation, operands: list[Array]) -> list[Array]:
    regions, count = Regions(equation), len(equation.outputs)
    inner = Record()
    for program in (*([regions.test] if regions.test else []), *regions.bodies):
        inner.place(functionalize(program, kinds)[1].sites)
    catalog = inner.catalog
    if not catalog.sites:
        return replay(_without_checks(equation, _checks_in(equation, kinds)), operands)
    if regions.is_loop:
        results, arrays = _loop(equation, regions, kinds, catalog, operands)
    elif equation.primitive is calls.custom_jvp:
        rule = _CheckedRule(equation.params["rule"], regions.bodies[0], kinds)
        params = {**equation.params, "body": functionalize(regions.bodies[0], kinds)[0], "rule": rule}
        results, arrays = split_list(equation.primitive.bind(operands, params), count)
    elif regions.interface.is_fixed:  # it can take no more results, so the record is computed beside it
        results = replay(_without_checks(equation, _checks_in(equation, kinds)), operands)
        arrays = _record_only(regions.bodies[0], kinds, operands)
    else:
        bodies = [_in_catalog(body, kinds, catalog) for body in regions.bodies]
        results, arrays = split_list(equation.primitive.bind(operands, regions.rebuilt(bodies)), count)
    record.merge(catalog, arrays)
    return results


def _run(record: Record, program: Program, kinds: Kinds, args: Sequence[Array]) -> list[Array]:
    checked, catalog = functionalize(program, kinds)
    outputs, arrays = split_list(evaluate(checked, args), len(program.outputs))
    if catalog.sites:
        record.merge(catalog, arrays)
    return outputs


def _record_only(program: Program, kinds: Kinds, args: Sequence[Array]) -> list[Array]:
    """The record of a Program that also runs elsewhere, so with no effects and no derivatives."""
    checked = functionalize(program, kinds)[0]
    only = eliminate_dead_code(checked, checked.outputs[len(program.outputs) :])
    return evaluate(silenced(only), list(map(stop_gradient, args)))


def _in_catalog(body: Program, kinds: Kinds, catalog: Catalog) -> Program:
    """A branch, with a record of the form that all the branches share."""

    def run(*args: Array) -> list[Array]:
        record = Record(catalog)
        return _run(record, body, kinds, args) + record.arrays()

    return stage(run, body.input_types)


def _loop(
    equation: Equation, regions: Regions, kinds: Kinds, catalog: Catalog, operands: list[Array]
) -> tuple[list[Array], list[Array]]:
    """The record is carried. A test cannot add to it, so its checks are made before each time it runs."""
    (body,), test, width = regions.bodies, regions.test, len(catalog.types)
    fixed = regions.consts + regions.carries

    def check_test(record: Record, args: Sequence[Array]) -> None:
        if test and (own := functionalize(test, kinds)[1]).sites:
            record.merge(own, _record_only(test, kinds, args))

    def step(*args: Array) -> list[Array]:
        state, arrays, rows = split_list(args, fixed, width)
        record = Record(catalog, arrays)
        carries, ys = split_list(_run(record, body, kinds, [*state, *rows]), regions.carries)
        check_test(record, [*state[: regions.consts], *carries])
        return [*carries, *record.arrays(), *ys]

    start = Record(catalog)
    check_test(start, operands)
    quiet = test and _stripped(test, _checks_in(equation, kinds)).ignoring(
        list(map(Var, catalog.types)), fixed
    )
    checked = stage(step, [*body.input_types[:fixed], *catalog.types, *body.input_types[fixed:]])
    params = regions.rebuilt([checked], quiet, carries=regions.carries + width)
    results = equation.primitive.bind([*operands[:fixed], *start.arrays(), *operands[fixed:]], params)
    carries, arrays, ys = split_list(results, regions.carries, width)
    return carries + ys, arrays


def _check_key(equation: Equation) -> Any:
    return equation.primitive, *equation.params.items()


def _checks_in(holder: Equation | Program, kinds: Kinds) -> frozenset[Any]:
    programs = [holder] if isinstance(holder, Program) else holder.programs()
    return frozenset(
        _check_key(x) for inner in programs for x in inner.all_equations() if _is_taken(x, kinds)
    )


@cached
def _stripped(program: Program, checks: frozenset[Any]) -> Program:
    """The Program without these checks."""

    def rule(equation: Equation, operands: list[Array]) -> Sequence[Array] | None:
        if equation.primitive.regions:
            return replay(_without_checks(equation, checks), operands)
        return [] if equation.effects and _check_key(equation) in checks else None

    return rewrite(program, rule) if checks else program


def _without_checks(equation: Equation, checks: frozenset[Any]) -> Equation:
    if not checks:
        return equation
    params = map_programs(equation, lambda program: _stripped(program, checks))
    if equation.primitive is calls.custom_jvp:
        params["rule"] = _StrippedRule(params["rule"], checks)
    return equation.replace(params=params)


@dataclasses.dataclass(frozen=True, repr=False)
class _StrippedRule(calls.TransformedRule):
    checks: frozenset[Any]

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        inner = self.rule.specialize(nonzero)
        return inner._replace(program=_stripped(inner.program, self.checks))


@dataclasses.dataclass(frozen=True, repr=False)
class _CheckedRule(calls.TransformedRule):
    """The record is that of the function. A check that only its rule makes has no place there, and raises."""

    body: Program
    kinds: Kinds

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        inner, body = self.rule.specialize(nonzero), self.body
        program = _stripped(inner.program, _checks_in(body, self.kinds))

        def run(*args: Array) -> list[Array]:
            results, tangents = split_list(evaluate(program, args), len(body.outputs))
            return [*results, *_record_only(body, self.kinds, args[: len(body.inputs)]), *tangents]

        gives = (True,) * sum(map(is_float, body.output_types)) if inner.gives is None else inner.gives
        recorded = sum(map(is_float, functionalize(body, self.kinds)[1].types))
        return inner._replace(program=stage(run, program.input_types), gives=(*gives, *[False] * recorded))
