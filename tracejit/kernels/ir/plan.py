"""A buffer plan: steps, and the memory that each of their buffers has. `kernels.buffers` makes it."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping

from tracejit.kernels.ir.printing import Printable, Printer
from tracejit.kernels.ir.steps import Buffer, Loop, StepBlock


class Memory(enum.Enum):
    ARGUMENT = enum.auto()
    RESULT = enum.auto()
    ARENA = enum.auto()
    """The one allocation that a call's temporaries share."""
    LOCAL = enum.auto()
    """A variable on the stack."""
    ROW = enum.auto()
    """One row of an array that a scan reads or stacks. It moves with each step."""


@dataclasses.dataclass(frozen=True, eq=False)
class Storage:
    """A piece of memory. Buffers share one when one of them takes over from another."""

    nbytes: int
    kind: Memory
    place: int = 0
    """The offset in the arena, or else the number of the argument, the result or the variable."""

    def __repr__(self) -> str:
        if self.kind is Memory.ARENA:
            return f"arena[{self.place!r}:{self.place + self.nbytes!r}]"
        return f"{self.kind.name.lower()} {self.place}"


@dataclasses.dataclass(frozen=True, repr=False)
class BufferPlan(Printable):
    block: StepBlock
    """Each of its outputs is already where it belongs, and so is each of its inner blocks'."""
    storages: Mapping[Buffer, Storage]
    arena_bytes: int
    lane_bytes: Mapping[Loop, int]
    """The arena that one step of each parallel loop needs. The offsets of its values are in that."""
    reused: dict[int, int]
    """For each result that takes over the memory of a donated argument, the argument's number."""
    called: Mapping[StepBlock, BufferPlan] = dataclasses.field(default_factory=dict)
    """The plan of each block that its calls run."""

    def all_storages(self) -> dict[Buffer, Storage]:
        """Its own, and those of the blocks that it calls, each in its own frame."""
        inner = {x: place for plan in self.called.values() for x, place in plan.all_storages().items()}
        return {**inner, **self.storages}

    def print_to(self, printer: Printer) -> None:
        printer.places = self.all_storages()
        printer.line(f"arena of {self.arena_bytes:,} bytes")
        self.block.print_to(printer)
