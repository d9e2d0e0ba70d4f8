"""`explain`: every stage of a function's compilation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracejit.api.compilation import reusable
from tracejit.api.devices import committed_device, current_device
from tracejit.api.inspection import ShapeDtypeStruct, trace_abstractly
from tracejit.api.profiles import Profile, profile
from tracejit.api.tracing import Function, Traced
from tracejit.runtime import native
from tracejit.runtime.devices import CPU
from tracejit.runtime.target import NAMED_TARGETS, current_target
from tracejit.trace import pytree
from tracejit.trace.array import Array
from tracejit.trace.conversion import to_input
from tracejit.trace.errors import located
from tracejit.trace.program import Program
from tracejit.trace.tracer import outside_trace
from tracejit.transforms.simplify import simplify

if TYPE_CHECKING:
    from tracejit.lower_mlir.kernels import Kernel, OwnKernel


class Explanation:
    """What the compiler makes of a function."""

    ir: Program
    """The Program, after simplification."""
    kernels: list[Kernel | OwnKernel]
    """The fused kernels in order, those inside loops included. Each has `.sources` and `.operations`."""
    mlir: str
    peak_bytes: int
    """The memory that a call allocates: its results, temporaries and scratch, but not its arguments."""

    def __init__(
        self,
        traced: Traced,
        leaves: list[Any],
        target: str | None,
        platform: str,
        lower: Callable[[Program], Any],
    ) -> None:
        from tracejit.lower_mlir.kernels import Kernel, OwnKernel, all_steps

        with native.compile_lock, outside_trace():
            self.ir = simplify(traced.program, platform)
            self._lowered = lowered = lower(self.ir)
        self._traced, self._leaves, self._runs_here = (
            traced,
            leaves,
            platform == "cpu" and target in (None, "cpu"),
        )
        self.kernels = [
            step for step in all_steps(lowered.plan.block) if isinstance(step, Kernel | OwnKernel)
        ]
        self.mlir, self.peak_bytes = lowered.mlir, lowered.layout.peak_bytes

    @functools.cached_property
    def llvm(self) -> str:
        """The LLVM IR."""
        return self._lowered.llvm()

    @functools.cached_property
    def assembly(self) -> str:
        """The machine code as text, or for a GPU the PTX."""
        return self._lowered.assembly(self.llvm)

    def profile(self, seconds: float = 1.0) -> Profile:
        """Run the function for about this long, and give each kernel's time, GFLOP/s, GB/s and source lines.

        Its prints and callbacks happen on every run. No argument is donated, and no shared variable changes.
        """
        if not self._runs_here:
            raise located(
                ValueError, "profile: only code for this machine's CPU can be profiled. Pass target='cpu'."
            )
        if any(isinstance(x, ShapeDtypeStruct) for x in self._leaves):
            raise located(
                TypeError, "profile: it runs the function, so give explain arrays, not ShapeDtypeStructs."
            )
        arguments = [to_input(x, "profile") for x in self._leaves]
        operands = [*self._traced.captured, *(x.get_value() for x in self._traced.reads), *arguments]
        return profile(self.ir, operands, self._lowered.target, seconds)

    def __repr__(self) -> str:
        count = len(self.kernels)
        summary = f"{count} kernel{'s' * (count != 1)}, {self.peak_bytes:,} bytes at the peak"
        return "\n".join([summary, *map(repr, self.kernels)])


def explain(fun: Function, /, *args: Any, target: str | None = None, **kwargs: Any) -> Explanation:
    """Compile `fun` for these arguments without running it, and return each stage.

    Arguments may be ShapeDtypeStructs. `target` is "cpu" (this machine's), "avx2", "avx512", "arm64",
    or a GPU from "sm_75" to "sm_90"; any of them can be explained on any machine. By default it is
    the device that the call would run on.
    """
    arrays = [x for x in pytree.flatten((args, kwargs))[0] if isinstance(x, Array)]
    platform, lower = _lowering(target, arrays)
    traced, donated, leaves = trace_abstractly("explain", fun, args, kwargs)
    overwritten = reusable(traced.program, donated) if platform == "cpu" else donated
    return Explanation(traced, leaves, target, platform, functools.partial(lower, donated=overwritten))


def _lowering(target: str | None, arrays: list[Array]) -> tuple[str, Callable[..., Any]]:
    from tracejit.gpu_nvptx import pipeline as gpu
    from tracejit.gpu_nvptx.gpus import open_gpu
    from tracejit.lower_mlir import pipeline as cpu

    capabilities = {f"sm_{capability}": capability for capability in gpu.CAPABILITIES}
    if target is None and (device := committed_device(arrays) or current_device()) is not CPU:
        return "gpu", functools.partial(gpu.lower, capability=open_gpu(device).driver.properties.capability)
    if target in capabilities:
        return "gpu", functools.partial(gpu.lower, capability=capabilities[target])
    if target not in (None, "cpu", *NAMED_TARGETS):
        names = ", ".join(map(repr, ["cpu", *NAMED_TARGETS, *capabilities]))
        raise located(ValueError, f"explain: there is no target {target!r}. The targets are {names}.")
    return "cpu", functools.partial(cpu.lower, target=current_target(target))
