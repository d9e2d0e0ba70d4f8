"""Comparing a cached trace with a fresh one, to catch a function that does not trace the same way twice."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.api.tracing import Traced
from tracejit.trace.array import Array
from tracejit.trace.errors import StaleTraceError, located
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Atom, Literal, Program
from tracejit.trace.ir.regions import map_programs

_REMADE = ("backward", "function", "rule")
"""Parameters that hold the user's functions, which each trace may define anew."""


def _shown(x: Any) -> str:
    return str(x.value) if isinstance(x, Literal) else "a variable"


def _difference(old: Program, new: Program) -> tuple[str, Source | None] | None:
    names: dict[Atom, Atom] = dict(zip(old.inputs, new.inputs))
    for before, after in zip(old.equations, new.equations):
        if (before.primitive, len(before.inputs)) != (after.primitive, len(after.inputs)):
            return f"it now does {after.primitive} where it did {before.primitive}", after.source
        for x, y in zip(before.inputs, after.inputs):
            if x.type is not y.type:
                return f"an operand of {after.primitive} was {x.type} and is now {y.type}", after.source
            if names.get(x, x) != y:
                return f"an operand of {after.primitive} was {_shown(x)} and is now {_shown(y)}", after.source
        for pair in zip(before.programs(), after.programs()):
            if found := _difference(*pair):
                return found[0], found[1] or after.source
        earlier, later = (map_programs(x, lambda program: program.output_types) for x in (before, after))
        for key, value in later.items():
            if key not in _REMADE and earlier.get(key) != value:
                return f"{key} of {after.primitive} was {earlier.get(key)} and is now {value}", after.source
        names.update(zip(before.outputs, after.outputs))
    same = len(old.equations) == len(new.equations) and old.input_types == new.input_types
    if not same or [names.get(x, x) for x in old.outputs] != list(new.outputs):
        return "it now returns something else", new.equations[-1].source if new.equations else None
    return None


def _same_bits(x: Array, y: Array) -> bool:
    return x is y or np.asarray(x.to_numpy()).tobytes() == np.asarray(y.to_numpy()).tobytes()


def require_same_trace(name: str, old: Traced, new: Traced) -> None:
    found = _difference(old.program, new.program)
    if found is None and old.structure != new.structure:
        found = "it now returns something else", None
    for x, before, after in zip(new.program.inputs, old.captured, new.captured):
        if found is None and not _same_bits(before, after):
            source = next((user.source for user in new.program.equations if x in user.inputs), None)
            found = f"a captured {x.type} array now holds other values", source
    if found:
        raise located(
            StaleTraceError,
            f"debug_mode: {name} would run its cached code, but no longer traces to it: {found[0]}. It "
            "may draw from a random generator, an iterator, a clock or a file, or use a count that it keeps. "
            "Pass what changes as an argument, keep it in tracejit.shared, or call .clear_cache().",
            found[1],
        )
