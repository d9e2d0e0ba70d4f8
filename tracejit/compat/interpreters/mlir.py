"""`jax.interpreters.mlir`: lowering a primitive to other primitives, or to a call of Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tracejit
from tracejit.compat.interpreters.primitives import LoweringContext, Primitive, Rule, lowerings
from tracejit.compat.registry import provide


def register_lowering(
    prim: Primitive, rule: Rule, platform: str | None = None, inline: bool = True, cacheable: bool = True
) -> Rule:
    """Set how a primitive is compiled. The rule works on arrays: there is no StableHLO to write."""
    lowerings[prim, platform] = rule
    return rule


def lower_fun(fun: Rule, multiple_results: bool = True) -> Rule:
    """A lowering rule that compiles a function of arrays."""

    def lower(context: LoweringContext, /, *args: Any, **params: Any) -> Sequence[Any]:
        results = fun(*args, **params)
        return results if multiple_results else [results]

    return lower


def emit_python_callback(
    ctx: LoweringContext,
    callback: Rule,
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    **placement: Any,
) -> tuple[Sequence[Any], Any, None]:
    """In a lowering rule: call Python. Returns (results, the token, nothing to keep alive)."""
    call = tracejit.io_callback if has_side_effect else tracejit.pure_callback
    return call(lambda *arrays: list(callback(*arrays)), list(result_avals), *operands), token, None


provide(
    "jax.interpreters.mlir",
    "jax._src.interpreters.mlir",
    LoweringRuleContext=LoweringContext,
    emit_python_callback=emit_python_callback,
    lower_fun=lower_fun,
    register_lowering=register_lowering,
)
