"""What a back end provides.

A `Backend` runs Programs. A `DeviceBackend` does so on one device, with code from a `Compiler`. They are
apart because code can be made, for `explain` or `export.save`, for a machine that is not present.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tracejit.execution.code_cache import CompiledCode
from tracejit.runtime.devices import Device
from tracejit.trace.array import Array
from tracejit.trace.dtypes import Weakness
from tracejit.trace.ir.program import Program
from tracejit.trace.primitive import Primitive

if TYPE_CHECKING:
    from tracejit.kernels.ir.plan import BufferPlan
    from tracejit.kernels.ir.steps import StepBlock

Pass = Callable[[Program], Program]
Run = Callable[[Sequence[Array]], list[Array]]
"""A compiled Program. Its operands must have the Program's input types."""
Invoke = Callable[..., tuple[Array, ...] | None]
"""A compiled Program that checks its arguments. It returns None, and does nothing, for other types."""
Donated = tuple[int, ...]
"""The numbers of the inputs that code may overwrite."""
Requirements = Mapping[str, Any]
"""What a machine needs in order to run some code, as JSON data. Exported files hold it."""


class LoweredProgram(Protocol):
    """A Program as MLIR, and what follows from that."""

    plan: BufferPlan
    mlir: str
    layout: Any

    def llvm(self) -> str: ...

    def assembly(self, llvm_ir: str) -> str: ...


class Compiler(Protocol):
    """Code generation for one kind of machine. It is hashable, and its `repr` keys the disk cache."""

    @property
    def platform(self) -> str:
        """Which of a primitive's lowerings `simplify` picks."""

    @property
    def name(self) -> str:
        """As the `target` of `explain` and `export.save` spells it."""

    def overwritable(self, program: Program, donated: Sequence[int]) -> Donated:
        """Those of the donated inputs whose memory its code can use."""

    def passes(self) -> Mapping[str, Pass]:
        """The rewrites between `simplify` and `fuse`, in order."""

    def fuse(self, program: Program) -> StepBlock: ...

    def lower(self, program: Program, donated: Donated) -> LoweredProgram:
        """Apply `passes` to a simplified Program, fuse it, plan its buffers and write MLIR."""

    def build(self, program: Program, donated: Donated) -> CompiledCode:
        """The same, on to code that `DeviceBackend.load` takes."""

    def for_export(self, threads: int) -> tuple[Compiler, Requirements]:
        """A compiler of code for other machines that uses this many threads, and what they will need."""


class Backend(Protocol):
    """A place where Programs run. It is hashable, and equal back ends share compiled code."""

    def compile(self, program: Program, donated: Donated) -> Run: ...

    def direct(
        self,
        program: Program,
        example: Sequence[Array],
        weak_outputs: Sequence[Weakness],
        donated: Sequence[int],
        overwritten: Donated,
    ) -> Invoke | None:
        """A quicker call of a compiled Program, for arrays like the example's, if it has one.

        It deletes the `donated` arguments, and returns None wherever another back end might be chosen.
        """
        return None

    def shortcut(
        self, primitive: Primitive[Any], operands: Sequence[Array], params: dict[str, Any]
    ) -> list[Array] | None:
        """The results of an eager operation that needs no compiled code. None if it does."""


class BareCode(NamedTuple):
    """Compiled kernels that allocate nothing, so that `debug_mode` can give them memory that it watches."""

    run: Callable[[list[np.ndarray], int], None]
    """(the bytes of each argument, of each result and of the arena, the offset at which all data starts)."""
    arena_bytes: int
    reused: Mapping[int, int]
    """Results that take over the memory of a donated argument."""


class DeviceBackend(Backend, Protocol):
    """The back end of one device."""

    device: Device
    has_own_memory: bool
    """Whether NumPy can only see its arrays through a copy."""

    def compiler(self) -> Compiler:
        """For this device, under the settings in force."""

    def load(self, code: CompiledCode) -> Any:
        """An executable, in the form that `compile` expects from `compilation.executable_for`."""

    def load_bare(self, block: StepBlock, donated: Donated) -> BareCode: ...

    def best_target(self, stored: Mapping[str, Requirements]) -> str | None:
        """Of the targets that a file has code for, the best that this device can run."""

    def upload(self, x: Array) -> None:
        """Copy an array that belongs to this device into its memory now, and not on its first use."""

    def clear(self) -> None:
        """Free pooled memory."""
