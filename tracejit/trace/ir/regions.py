"""The region interface: how a call, a branch or a loop feeds the Programs that it holds.

Its operands are (selector, consts, carries, xs), and its results (carries, ys). Each of its Programs takes
(consts, carries, a row of each x), and a body returns (carries, a row of each y). A call has only consts and
ys, which are not stacked, and a branch is a call whose selector picks the body.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.lists import split_list


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegionInterface:
    """The names of the parameters that play each part."""

    bodies: str = "body"
    """A Program, or the tuple of them that the first operand indexes if it `selects`."""
    selects: bool = False
    consts: str | None = None
    """How many operands are the same at every step. Only a loop has this."""
    carries: str | None = None
    """How many follow those and are carried. Without it, a loop carries all the rest."""
    length: str | None = None
    """A loop's number of steps, if that is known."""
    test: str | None = None
    """A Program that says whether a loop goes on."""
    is_fixed: bool = False
    """Another parameter depends on its operands and results, so a pass may not add or remove any."""

    @property
    def is_call(self) -> bool:
        """Whether it runs its body once, so that a pass may inline it."""
        return not self.selects and self.consts is None


class Regions:
    """An equation, read through its primitive's region interface."""

    def __init__(self, equation: Equation) -> None:
        interface, params = equation.primitive.regions, equation.params
        assert interface, f"{equation.primitive} has no region interface"
        self.interface, self.params = interface, params
        held = params[interface.bodies]
        self.bodies: tuple[Program, ...] = held if interface.selects else (held,)
        self.test: Program | None = params[interface.test] if interface.test else None
        self.selectors, self.is_loop = int(interface.selects), interface.consts is not None
        self.length: int | None = params[interface.length] if interface.length else None
        self.consts: int = len(equation.inputs) - self.selectors
        self.carries = 0
        if interface.consts:
            self.consts = params[interface.consts]
            self.carries = params[interface.carries] if interface.carries else len(equation.outputs)

    def split(self, operands: Sequence[Any]) -> list[Any]:
        """Something for each operand, as those of the selector, the consts, the carries and the xs."""
        return split_list(operands, self.selectors, self.consts, self.carries)

    def rebuilt(
        self,
        bodies: Sequence[Program],
        test: Program | None = None,
        consts: int | None = None,
        carries: int | None = None,
    ) -> dict[str, Any]:
        """The equation's parameters with other Programs, and with other counts where those are given."""
        interface, params = self.interface, dict(self.params)
        params[interface.bodies] = tuple(bodies) if interface.selects else bodies[0]
        for name, value in ((interface.test, test), (interface.consts, consts), (interface.carries, carries)):
            if name and value is not None:
                params[name] = value
        return params

    def expanded(self, function: Callable[[Program], Program], widths: Sequence[int]) -> dict[str, Any]:
        """The parameters once each operand is `widths` operands, and `function` has adapted the Programs."""
        _, consts, carries, _ = map(sum, self.split(widths))
        return self.rebuilt(
            list(map(function, self.bodies)), self.test and function(self.test), consts, carries
        )


def called_body(equation: Equation) -> Program | None:
    """The body of a call. None for any other equation."""
    interface = equation.primitive.regions
    return equation.params[interface.bodies] if interface and interface.is_call else None


def trip_count(equation: Equation) -> float:
    """How many times an equation may run the Programs that it holds."""
    interface = equation.primitive.regions
    if not interface or not interface.consts:
        return 1
    return equation.params[interface.length] if interface.length else math.inf


def map_programs(equation: Equation, function: Callable[[Program], Any]) -> dict[str, Any]:
    """An equation's parameters, with `function` applied to each Program among them."""

    def mapped(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Program):
            return tuple(map(function, value))
        return function(value) if isinstance(value, Program) else value

    return {key: mapped(value) for key, value in equation.params.items()}
