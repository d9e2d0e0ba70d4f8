"""Calling a Program under the debugging settings, which replace the native call path."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tracejit.execution.debugging import nans
from tracejit.runtime.settings import changed, config
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Program

SETTINGS = frozenset({"debug_infs", "debug_mode", "debug_nans"})


def is_debugging() -> bool:
    return not changed.isdisjoint(SETTINGS) and any(getattr(config, name) for name in SETTINGS)


def run_program(
    program: Program, operands: Sequence[Array], run: nans.Run, donated: Sequence[int] = ()
) -> list[Array]:
    """Like `run`, which is the usual way. It overwrites no operand, though it checks code that would."""
    if config.debug_mode and not config.disable_jit:
        from tracejit.execution.debugging.verification import run_verified

        # A Program with shadows has more inputs, so the numbers of the donated ones are not its own.
        run = functools.partial(run_verified, donated=() if nans.watched() else tuple(donated))
    return nans.run_program(program, operands, run) if nans.watched() else run(program, operands)
