"""What a trace knows of shared variables. They never enter the IR: only their values do."""

from __future__ import annotations

import dataclasses
from typing import Protocol

from tracejit.trace.array import Array
from tracejit.trace.ir.program import Var
from tracejit.trace.types import ArrayType


class Variable(Protocol):
    @property
    def type(self) -> ArrayType: ...

    def snapshot(self) -> Array:
        """The value outside every trace."""


@dataclasses.dataclass
class State:
    """The shared variables that one trace has met."""

    writable: bool = False
    """Whoever runs the Program stores what it sets."""
    repeated: bool = False
    """The Program runs again when the values have changed, so each is an input of its own."""
    values: dict[Variable, Array] = dataclasses.field(default_factory=dict)
    """What each variable holds at this point of the trace."""
    inputs: dict[Variable, Var] = dataclasses.field(default_factory=dict)
    written: dict[Variable, None] = dataclasses.field(default_factory=dict)
