"""`explain`: every stage of a function's compilation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracejit.api.arguments import Function
from tracejit.api.devices import committed_device, current_device
from tracejit.api.inspection import Inspected, ShapeDtypeStruct, trace_abstractly
from tracejit.execution.backends import distributed
from tracejit.execution.backends.cpu import reusable
from tracejit.execution.backends.distributed import Collective
from tracejit.execution.profiling import Profile, profile
from tracejit.runtime.devices import CPU
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import NAMED_TARGETS, current_target
from tracejit.runtime.process.forks import cached_property
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.transforms.optimize.simplify import simplify

if TYPE_CHECKING:
    from tracejit.kernels.ir.steps import CustomKernel, Kernel
    from tracejit.trace.pictures.dot import Dot
    from tracejit.transforms.stabilize.matching import Rewrite


class Explanation:
    """What the compiler makes of a function."""

    ir: Program
    """The Program, after simplification."""
    kernels: list[Kernel | CustomKernel]
    """The fused kernels in order, those inside loops included. Each has `.sources` and `.operations`."""
    mlir: str
    peak_bytes: int
    """The memory that a call allocates: its results, temporaries and scratch, but not its arguments."""
    rewrites: list[Rewrite]
    """The stability rules that fired. Each has `.rule` and `.source`."""
    collectives: list[Collective]
    """This rank's communication, in order. Each has `.kind`, `.axes`, `.bytes` and `.source`."""
    target: str

    def __init__(
        self, inspected: Inspected, target: str | None, platform: str, lower: Callable[[Program], Any]
    ) -> None:
        from tracejit.kernels.ir.steps import CustomKernel, Kernel, all_steps

        traced, program = inspected.traced, inspected.traced.program
        operands = [*traced.captured, *(x.get_value() for x in traced.reads), *inspected.leaves]
        if mesh := distributed.mesh_for(program, operands):
            program = distributed.partitioned(program, mesh, operands).program
        self.collectives, self._is_partitioned = distributed.collectives_of(program), mesh is not None
        with llvm_jit.compile_lock, outside_trace():
            self.ir = simplify(program, platform).named(inspected.names())
            self._lowered = lowered = lower(self.ir)
        self._traced, self._leaves = traced, inspected.leaves
        self.target = target or ("cpu" if platform == "cpu" else f"sm_{lowered.capability}")
        self.rewrites = list(traced.rewrites)
        self.kernels = [
            step for step in all_steps(lowered.plan.block) if isinstance(step, Kernel | CustomKernel)
        ]
        self.mlir, self.peak_bytes = lowered.mlir, lowered.layout.peak_bytes

    @cached_property
    def llvm(self) -> str:
        """The LLVM IR."""
        return self._lowered.llvm()

    @cached_property
    def assembly(self) -> str:
        """The machine code as text, or for a GPU the PTX."""
        return self._lowered.assembly(self.llvm)

    def profile(self, seconds: float = 1.0) -> Profile:
        """Run the function for about this long, and give each kernel's time, GFLOP/s, GB/s and source lines.

        Its prints and callbacks happen on every run. No argument is donated, and no shared variable changes.
        """
        if self.target != "cpu":
            raise located(
                ValueError, "profile: only code for this machine's CPU can be profiled. Pass target='cpu'."
            )
        if self._is_partitioned:
            raise located(
                ValueError, "profile: it cannot run on sharded arrays. Profile one rank's part alone."
            )
        if any(isinstance(x, ShapeDtypeStruct) for x in self._leaves):
            raise located(
                TypeError, "profile: it runs the function, so give explain arrays, not ShapeDtypeStructs."
            )
        arguments = [to_input(x, "profile") for x in self._leaves]
        operands = [*self._traced.captured, *(x.get_value() for x in self._traced.reads), *arguments]
        return profile(self.ir, operands, self._lowered.target, seconds)

    def to_dot(self, limit: int | None = None) -> Dot:
        """The graph in Graphviz's DOT language, grouped by kernel. It takes `limit` as a Program's does."""
        from tracejit.kernels.drawing import draw_plan
        from tracejit.trace.pictures.dot import Dot

        return Dot(draw_plan(self._lowered.plan, self.ir), limit)

    @property
    def summary(self) -> str:
        count = len(self.kernels)
        return f"{count} kernel{'s' * (count != 1)}, {self.peak_bytes:,} bytes at the peak"

    def __repr__(self) -> str:
        rewrites = [f"rewrite {x.rule}\n  {x.source.describe()}" for x in self.rewrites]
        return "\n".join([self.summary, *map(repr, self.kernels), *map(str, self.collectives), *rewrites])

    def _repr_html_(self) -> str:
        from tracejit.api.inspection.notebook import explanation_html

        return explanation_html(self)


def explain(fun: Function, /, *args: Any, target: str | None = None, **kwargs: Any) -> Explanation:
    """Compile `fun` for these arguments without running it, and return each stage.

    Arguments may be ShapeDtypeStructs. `target` is "cpu" (this machine's), "avx2", "avx512", "arm64",
    or a GPU from "sm_75" to "sm_90"; any of them can be explained on any machine. By default it is
    the device that the call would run on.
    """
    arrays = [x for x in pytree.flatten((args, kwargs))[0] if isinstance(x, Array)]
    platform, lower = _lowering(target, arrays)
    inspected = trace_abstractly("explain", fun, args, kwargs)
    donated = [] if hooks.has_meshes else inspected.donated
    overwritten = reusable(inspected.traced.program, donated) if platform == "cpu" else donated
    return Explanation(inspected, target, platform, functools.partial(lower, donated=overwritten))


def _lowering(target: str | None, arrays: list[Array]) -> tuple[str, Callable[..., Any]]:
    from tracejit.gpu_nvptx.codegen import pipeline as gpu
    from tracejit.gpu_nvptx.gpus import open_gpu
    from tracejit.lower_mlir.cpu import pipeline as cpu

    capabilities = {f"sm_{capability}": capability for capability in gpu.CAPABILITIES}
    if target is None and (device := committed_device(arrays) or current_device()) is not CPU:
        return "gpu", functools.partial(gpu.lower, capability=open_gpu(device).driver.properties.capability)
    if target in capabilities:
        return "gpu", functools.partial(gpu.lower, capability=capabilities[target])
    if target not in (None, "cpu", *NAMED_TARGETS):
        names = ", ".join(map(repr, ["cpu", *NAMED_TARGETS, *capabilities]))
        raise located(ValueError, f"explain: there is no target {target!r}. The targets are {names}.")
    return "cpu", functools.partial(cpu.lower, target=current_target(target))
