"""`explain`: every stage of a function's compilation."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from tracejit.api.compilation import reusable
from tracejit.api.inspection import trace_abstractly
from tracejit.api.tracing import Function
from tracejit.runtime import native
from tracejit.runtime.target import Target, current_target
from tracejit.trace.program import Program
from tracejit.trace.tracer import outside_trace
from tracejit.transforms.simplify import simplify

if TYPE_CHECKING:
    from tracejit.lower_mlir.kernels import Kernel


class Explanation:
    """What the compiler makes of a function."""

    ir: Program
    """The Program, after simplification."""
    kernels: list[Kernel]
    """The fused kernels in order, those inside loops included. Each has `.sources` and `.operations`."""
    mlir: str
    peak_bytes: int
    """The memory that a call allocates: its results, temporaries and scratch, but not its arguments."""

    def __init__(self, program: Program, target: Target, donated: tuple[int, ...]) -> None:
        from tracejit.lower_mlir.kernels import Kernel, all_steps
        from tracejit.lower_mlir.pipeline import lower

        with native.compile_lock, outside_trace():
            self.ir, self._target = simplify(program), target
            lowered = lower(self.ir, target, donated)
        self.kernels = [step for step in all_steps(lowered.plan.block) if isinstance(step, Kernel)]
        self.mlir, self.peak_bytes = lowered.mlir, lowered.layout.peak_bytes

    @functools.cached_property
    def llvm(self) -> str:
        """The LLVM IR."""
        from tracejit.lower_mlir.toolchain import to_llvm_ir

        return to_llvm_ir(self.mlir)

    @functools.cached_property
    def assembly(self) -> str:
        """The machine code, as text."""
        return native.assembly(self.llvm, self._target)

    def __repr__(self) -> str:
        count = len(self.kernels)
        summary = f"{count} kernel{'s' * (count != 1)}, {self.peak_bytes:,} bytes at the peak"
        return "\n".join([summary, *map(repr, self.kernels)])


def explain(fun: Function, /, *args: Any, target: str | None = None, **kwargs: Any) -> Explanation:
    """Compile `fun` for these arguments without running it, and return each stage.

    Arguments may be ShapeDtypeStructs. `target` is "cpu" (this machine, the default), "avx2",
    "avx512" or "arm64"; any of them can be explained on any machine.
    """
    chosen = current_target(target)
    traced, donated = trace_abstractly(fun, args, kwargs)
    return Explanation(traced.program, chosen, reusable(traced.program, donated))
