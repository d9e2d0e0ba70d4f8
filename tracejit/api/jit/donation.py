"""Donation under JAX's rules, where an array that no result can take over stays alive."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit.trace import dtypes
from tracejit.trace.errors.warnings import warn
from tracejit.trace.ir.program import Program, Var
from tracejit.transforms.dead_code import eliminate_dead_code


def usable_donations(program: Program, donated: Sequence[int]) -> list[int]:
    """Those of the donated inputs that are read, and have a result of their type or else of their bytes."""
    program = eliminate_dead_code(program)
    uses, results = program.uses(), collections.Counter(program.output_types)
    usable, unmatched = [], []
    for number in donated:
        x: Var = program.inputs[number]
        if uses[x] and results[x.type]:
            results[x.type] -= 1
            usable.append(number)
        elif uses[x]:
            unmatched.append(number)
    left, wasted = list(results.elements()), []
    for number in unmatched:
        type = program.inputs[number].type
        result = next((y for y in left if y.size == type.size), None)
        if result is None:
            wasted.append(f"{dtypes.name(type.dtype)}[{','.join(map(str, type.shape))}]")
            continue
        left.remove(result)
        usable += [number] if result.nbytes == type.nbytes else []
    if wasted:  # libraries filter this warning by JAX's first words
        warn(f"Some donated buffers were not usable: {', '.join(wasted)}. No result has their size.")
    return sorted(usable)
