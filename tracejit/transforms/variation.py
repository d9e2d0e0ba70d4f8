"""Which values of a `shard_map`'s body may differ along an axis of its mesh."""

from __future__ import annotations

from collections.abc import Hashable

from tracejit.primitives import collectives, control
from tracejit.trace.errors import located
from tracejit.trace.program import Atom, Equation, Program
from tracejit.transforms.flags import Flags, cached, carry_fixpoint, cut, either, flagged


def refuse_divergent_collectives(step: Equation, name: Hashable = None) -> None:
    """For a branch or a loop that some take and others do not. Without a name, every axis counts."""
    for inner in (inner for program in step.programs() for inner in program.all_equations()):
        axis = inner.params["axis"] if inner.primitive in collectives.ACROSS_LANES else None
        if axis and (axis.size > 1 if name is None else axis.name == name):
            raise located(
                ValueError,
                f"a collective over {axis.name!r} is inside a {step.primitive} whose "
                "condition differs between lanes or ranks, so not all of them would reach it. Move it "
                "outside, or make the condition the same for all with pmax.",
                inner.source,
            )


@cached
def varying(program: Program, inputs: Flags, name: str) -> Flags:
    """Which outputs may differ, if these inputs do."""
    found: set[Atom] = set(flagged(program.inputs, inputs))
    for step in program.equations:
        found.update(flagged(step.outputs, _results(step, tuple(x in found for x in step.inputs), name)))
    return tuple(x in found for x in program.outputs)


def _results(step: Equation, flags: Flags, name: str) -> Flags:
    primitive, params, count = step.primitive, step.params, len(step.outputs)
    if primitive is collectives.mesh_index or primitive in collectives.ACROSS_LANES:
        if params["axis"].mesh is None or params["axis"].name != name:
            return (any(flags[:1]),)
        return (primitive not in (collectives.all_reduce, collectives.all_gather),)
    if primitive is control.scan:
        fixed, start, rows = cut(flags, params["consts"], params["carries"])
        carried = carry_fixpoint(start, lambda carry: varying(params["body"], fixed + carry + rows, name))
        return carried + varying(params["body"], fixed + carried + rows, name)[len(carried) :]
    if primitive is control.while_loop:
        fixed, start = cut(flags, params["consts"])
        results = carry_fixpoint(start, lambda carry: varying(params["body"], fixed + carry, name))
        (diverges,) = varying(params["test"], fixed + results, name)
    elif primitive is control.cond:
        results, diverges = either(*[varying(x, flags[1:], name) for x in params["branches"]]), flags[0]
    else:
        return varying(params["body"], flags, name) if "body" in params else (any(flags),) * count
    if diverges:
        refuse_divergent_collectives(step, name)
    return (True,) * count if diverges else results
