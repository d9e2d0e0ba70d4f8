"""Changing the Programs that an equation holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.trace.ir.program import Equation, Program


def map_programs(equation: Equation, function: Callable[[Program], Any]) -> dict[str, Any]:
    """An equation's parameters, with `function` applied to each Program among them."""

    def mapped(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Program):
            return tuple(map(function, value))
        return function(value) if isinstance(value, Program) else value

    return {key: mapped(value) for key, value in equation.params.items()}
