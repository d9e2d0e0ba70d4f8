"""Giving several traces, such as the branches of a `cond`, the same captured inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tracejit.api.tracing import Traced
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Program, Var
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import capture_key


def _distinct_captures(traced: Traced) -> Traced:
    """A value can be there twice: from a closure, and as what a variable holds."""
    keys = list(map(capture_key, traced.captured))
    distinct = dict(zip(keys, traced.captured))
    if len(distinct) == len(keys):
        return traced

    def run(*args: Array) -> list[Array]:
        given = dict(zip(distinct, args))
        return evaluate(traced.program, [*map(given.__getitem__, keys), *args[len(distinct) :]])

    types = [x.type for x in distinct.values()] + traced.program.input_types[len(keys) :]
    return dataclasses.replace(traced, program=stage(run, types), captured=list(distinct.values()))


def share_captures(traces: Sequence[Traced]) -> tuple[list[Array], list[Program]]:
    """Everything that these traces captured, and their Programs rewritten to take all of it."""
    captured = {capture_key(x): x for traced in traces for x in traced.captured}
    programs = []
    for traced in map(_distinct_captures, traces):
        program, own = traced.program, dict(zip(map(capture_key, traced.captured), traced.program.inputs))
        inputs = [own.get(key) or Var(x.type) for key, x in captured.items()]
        programs.append(
            Program([*inputs, *program.inputs[len(traced.captured) :]], program.equations, program.outputs)
        )
    return list(captured.values()), programs
