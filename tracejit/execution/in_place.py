"""Which inputs a call may update in place, if they must keep their values when it fails.

Memory that is overwritten cannot be restored, so only code that cannot stop halfway may do that.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracejit.execution.backends.cpu import is_exclusive, large_inputs, pooled_copy
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.trace.array import Concrete
from tracejit.trace.ir.program import Program
from tracejit.trace.ir.regions import trip_count
from tracejit.transforms.dead_code import keep_outputs

_UNINTERRUPTED_STEPS = 1024
"""The most steps of loops that Ctrl-C has to wait for."""
_CHECKS_SHARE = 0.25
"""Checks run ahead of the call only if they write at most this share of the bytes that a copy would."""


def _steps(program: Program) -> float:
    """How many steps its loops may take."""
    total = 0.0
    for equation in program.equations:
        inner = sum(map(_steps, equation.programs()))
        is_loop = equation.primitive.regions and equation.primitive.regions.consts
        total += max(trip_count(equation), 1) * (1 + inner) if is_loop else inner
    return total


def calls_back(program: Program) -> bool:
    """Whether it runs Python, which may raise even if it is pure, other than to report a failed check."""
    return any(
        equation.primitive is callback
        and not (equation.effects and isinstance(equation.params["function"], Raiser))
        for equation in program.all_equations()
    )


def checks_alone(program: Program) -> Program:
    """A Program with the same inputs, which only raises what this one would."""
    return keep_outputs(program, (False,) * len(program.outputs))[0]


def safe_to_overwrite(program: Program, candidates: Sequence[int]) -> tuple[int, ...]:
    """If there are any and the Program has effects, the caller must run `checks_alone` first."""
    large = large_inputs(program, candidates)
    if not large or calls_back(program) or _steps(program) > _UNINTERRUPTED_STEPS:
        return ()
    if program.effects:
        checks = checks_alone(program)
        work = sum(x.type.nbytes for equation in checks.all_equations() for x in equation.outputs)
        if work * (1 + _steps(checks)) > _CHECKS_SHARE * sum(program.inputs[n].type.nbytes for n in large):
            return ()
    return large


def exclusive_view(x: Concrete) -> tuple[Concrete, np.ndarray]:
    """A new Array for a pinned one that the caller drops, and a view through which it can be changed.

    The data is copied only if something else can see it.
    """
    own = x.with_weak_type(x.weakness) if is_exclusive(x) else pooled_copy(x)
    return own, own.owner.memory[: x.nbytes].view(x.dtype).reshape(x.shape)
