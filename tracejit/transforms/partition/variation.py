"""Which values of a `shard_map`'s body may differ along a mesh axis, and what that means for gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from tracejit.primitives.distributed import collectives, layouts
from tracejit.primitives.distributed.settling import applies, converted, settle
from tracejit.primitives.higher_order import calls
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.ir.regions import Regions, map_programs
from tracejit.trace.lists import Flags, carry_fixpoint, either, keep_where
from tracejit.trace.meshes import Mesh
from tracejit.trace.rewriter import rewrite
from tracejit.transforms.caching import cached

_ON_A_MESH = (layouts.relayout, layouts.to_local, layouts.from_local)


@cached
def meshes_of(program: Program) -> frozenset[Mesh]:
    """The meshes of several ranks that a Program names."""
    found = set()
    for equation in program.all_equations():
        axis = equation.params.get("axis")
        if equation.primitive in _ON_A_MESH:
            found.add(equation.params["mesh"])
        elif isinstance(axis, collectives.Axis) and axis.mesh and axis.mesh.size > 1:
            found.add(axis.mesh)
    return frozenset(found)


def communicates_along(program: Program) -> set[collectives.Axis]:
    equations = program.all_equations()
    return {equation.params["axis"] for equation in equations if equation.primitive in collectives.ON_BATCH}


def refuse_divergent_collectives(equation: Equation, name: Hashable = None) -> None:
    """For a branch or a loop that some take and others do not. Without a name, every axis counts."""
    for inner in (inner for program in equation.programs() for inner in program.all_equations()):
        axis = inner.params["axis"] if inner.primitive in collectives.ON_BATCH else None
        if axis and (axis.size > 1 if name is None else axis.name == name):
            raise located(
                ValueError,
                f"a collective over {axis.name!r} is inside a {equation.primitive} whose "
                "condition differs across the batch or the ranks, so not all of them would reach it. Move it "
                "outside, or make the condition the same for all with pmax.",
                inner.source,
            )


def _walk(program: Program, inputs: Flags, name: str) -> set[Atom]:
    found: set[Atom] = set(keep_where(program.inputs, inputs))
    for equation in program.equations:
        flags = tuple(x in found for x in equation.inputs)
        found.update(keep_where(equation.outputs, _results(equation, flags, name)))
    return found


@cached
def varying(program: Program, inputs: Flags, name: str) -> Flags:
    """Which outputs may differ, if these inputs do."""
    found = _walk(program, inputs, name)
    return tuple(x in found for x in program.outputs)


def _entering(regions: Regions, flags: Flags, name: str) -> Flags:
    """Which inputs of an equation's Programs may differ, at any step of a loop."""
    _, consts, start, xs = regions.split(flags)
    carried = carry_fixpoint(start, lambda carry: varying(regions.bodies[0], consts + carry + xs, name))
    return consts + carried + xs


def _diverges(regions: Regions, flags: Flags, inner: Flags, name: str) -> bool:
    """Whether the ranks may take different branches, or different numbers of steps."""
    return any(flags[: regions.selectors]) or bool(regions.test and varying(regions.test, inner, name)[0])


def _results(equation: Equation, flags: Flags, name: str) -> Flags:
    primitive, params, count = equation.primitive, equation.params, len(equation.outputs)
    if primitive is settle:
        if not _is_settle(equation, name) or params["to"] == "share":
            return flags[:1]
        return (not _applies(equation, flags) and any(flags[:2]),)  # a cotangent differs if its primal does
    if primitive is collectives.mesh_index or primitive in collectives.ON_BATCH:
        if params["axis"].mesh is None or params["axis"].name != name:
            return (any(flags[:1]),)
        return (primitive not in (collectives.all_reduce, collectives.all_gather),)
    if not primitive.regions:
        return (any(flags),) * count
    regions = Regions(equation)
    inner = _entering(regions, flags, name)
    results = either(*[varying(body, inner, name) for body in regions.bodies])
    results = inner[regions.consts :][: regions.carries] + results[regions.carries :]
    diverges = _diverges(regions, flags, inner, name)
    if diverges:
        refuse_divergent_collectives(equation, name)
    return (True,) * count if diverges else results


def _is_settle(equation: Equation, name: str) -> bool:
    return equation.primitive is settle and equation.params["axis"].name == name


def _applies(equation: Equation, flags: Flags) -> bool:
    return applies(flags[1:], equation.params["replicated"], equation.params["one_differs"])


def _may_settle(equation: Equation, name: str, everywhere: bool) -> bool:
    """Whether this is a `settle` along that axis, or has a rule that may hold one."""
    if equation.primitive is calls.custom_jvp:
        return everywhere or any(axis.name == name for axis in communicates_along(equation.params["body"]))
    return equation.primitive is calls.custom_linear or _is_settle(equation, name)


@dataclasses.dataclass(frozen=True, repr=False)
class _SettledRule(calls.TransformedRule):
    operands: Flags
    name: str
    everywhere: bool

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        inner = self.rule.specialize(nonzero)
        differ = self.operands + (True,) * sum(inner.takes)
        return inner._replace(program=settled(inner.program, differ, self.name, self.everywhere))


@cached
def settled(program: Program, inputs: Flags, name: str, everywhere: bool) -> Program:
    """The Program with each `settle` along this axis decided, if these inputs may differ.

    With `everywhere`, the rules of functions that do not communicate may hold one too.
    """
    if not any(_may_settle(equation, name, everywhere) for equation in program.all_equations()):
        return program
    found = _walk(program, inputs, name)

    def rewritten(equation: Equation, operands: list[Array]) -> list[Array] | None:
        primitive, params = equation.primitive, dict(equation.params)
        flags = tuple(x in found for x in equation.inputs)
        if _is_settle(equation, name):
            x = operands[0]
            return [converted(x, params["axis"], params["to"]) if _applies(equation, flags) else x]
        if primitive is calls.custom_linear:
            params["backward"] = _SettledRule(
                params["backward"], flags[: params["residuals"]], name, everywhere
            )
        elif primitive.regions:
            regions = Regions(equation)
            inner = _entering(regions, flags, name)
            # Where the ranks take different paths they cannot communicate, so each keeps its own cotangents.
            inner = (True,) * len(inner) if _diverges(regions, flags, inner, name) else inner
            params = map_programs(equation, lambda body: settled(body, inner, name, everywhere))
            if _may_settle(equation, name, everywhere):
                params["rule"] = _SettledRule(params["rule"], flags, name, everywhere)
        elif len(set(flags)) == 1 and any(
            equation.programs()
        ):  # any input of theirs is then like the operands
            alike = lambda body: settled(body, flags[:1] * len(body.inputs), name, everywhere)
            params = map_programs(equation, alike)
        else:
            return None
        return primitive.bind(operands, params)

    return rewrite(program, rewritten)
