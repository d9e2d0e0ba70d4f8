"""Making Programs in a pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Program
from tracejit.trace.tracing.tracer import Trace
from tracejit.trace.types import ArrayType


def stage(
    function: Callable[..., Sequence[Array]], types: Sequence[ArrayType], source: Source | None = None
) -> Program:
    """Trace a function of flat, strong arguments that captures nothing. Rewrites build Programs so."""
    with Trace("a rewrite") as trace:
        trace.source = source or trace.source
        program, captured = trace.finish(function(*[trace.add_input(type) for type in types]))
    assert not captured, f"a rewrite captured {captured}"
    return program
