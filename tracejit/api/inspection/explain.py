"""`explain`: every stage of a function's compilation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracejit.api.arguments import Function
from tracejit.api.inspection import Inspected, ShapeDtypeStruct, trace_abstractly
from tracejit.api.refs import with_values
from tracejit.execution import backends, dispatch
from tracejit.execution.backends.cpu import CpuCompiler
from tracejit.execution.backends.distributed import Collective, collectives_of
from tracejit.execution.backends.interface import Compiler
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.process.forks import cached_property
from tracejit.trace import meshes
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.pytrees import pytree
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.transforms.optimize.simplify import simplify

if TYPE_CHECKING:
    from tracejit.execution.profiling import Profile
    from tracejit.gpu_nvptx.simulator.sampling import KernelCosts
    from tracejit.kernels.ir.plan import BufferPlan
    from tracejit.kernels.ir.steps import CustomKernel, Kernel, Refusal
    from tracejit.trace.pictures.dot import Dot
    from tracejit.transforms.stabilize.matching import Rewrite


class Explanation:
    """What the compiler makes of a function."""

    ir: Program
    """The Program, after simplification."""
    kernels: list[Kernel | CustomKernel]
    """The fused kernels in order, those inside loops included. Each has `.sources` and `.operations`."""
    unfused: list[Refusal]
    """Why pairs of operations were not fused. Each has `.producer`, `.consumer`, `.source` and `.reason`."""
    plan: BufferPlan
    """It prints every kernel's loops and expressions, and where each buffer is."""
    mlir: str
    peak_bytes: int
    """The memory that a call allocates: its results, temporaries and scratch, but not its arguments."""
    temporary_bytes: int
    """The part of `peak_bytes` that is not results."""
    reused_bytes: int
    """The results that take over the memory of donated arguments, which `peak_bytes` leaves out."""
    rewrites: list[Rewrite]
    """The stability rules that fired. Each has `.rule` and `.source`."""
    collectives: list[Collective]
    """This rank's communication, in order. Each has `.kind`, `.axes`, `.bytes` and `.source`."""
    routines: list[str]
    """The routines of cuBLAS, cuSOLVER and cuFFT that it calls, in order."""
    target: str

    def __init__(self, inspected: Inspected, compiler: Compiler) -> None:
        from tracejit.gpu_nvptx.libraries.calls import LibraryRoutine
        from tracejit.kernels.ir.steps import CustomKernel, HostCall, Kernel, all_steps

        traced, program = inspected.traced, inspected.traced.program
        ranks = dispatch.ranks_for(program, [*traced.held_values(), *inspected.leaves])
        donated = () if meshes.in_use else compiler.overwritable(program, inspected.donated)
        program = ranks.partition(program).program if ranks else program
        self.collectives, self._is_partitioned = collectives_of(program), ranks is not None
        with llvm_jit.compile_lock, outside_trace():
            self.ir = simplify(program, compiler.platform).named(inspected.names())
            self._lowered = lowered = compiler.lower(self.ir, donated)
        self._traced, self._leaves, self._compiler = traced, inspected.leaves, compiler
        self.target = compiler.name
        self.rewrites = list(traced.rewrites)
        self.kernels = [
            step for step in all_steps(lowered.plan.block) if isinstance(step, Kernel | CustomKernel)
        ]
        calls = [step for step in all_steps(lowered.plan.block) if isinstance(step, HostCall)]
        calls = [step for step in calls if isinstance(step.function, LibraryRoutine)]
        self.routines = [step.function.describe() for step in calls]
        if predicates := {
            step.operands[0] for step in calls
        }:  # the kernels that store them are never launched
            self.kernels = [x for x in self.kernels if not predicates.issuperset(x.results)]
        self.unfused = [refusal for x in self.kernels if isinstance(x, Kernel) for refusal in x.refusals]
        self.plan, self.mlir, layout = lowered.plan, lowered.mlir, lowered.layout
        allocated = (size for n, size in enumerate(layout.result_bytes) if n not in layout.reused)
        self.temporary_bytes = layout.arena_bytes
        self.reused_bytes = sum(layout.result_bytes[n] for n in layout.reused)
        self.peak_bytes = layout.arena_bytes + sum(allocated)

    @cached_property
    def llvm(self) -> str:
        """The LLVM IR."""
        return self._lowered.llvm()

    @cached_property
    def assembly(self) -> str:
        """The machine code as text, or for a GPU the PTX."""
        return self._lowered.assembly(self.llvm)

    def speedup(self, threads: int) -> float:
        """An estimate of how much faster the CPU's code runs on this many threads than on one.

        It is what the kernels' tasks allow. Memory bandwidth may allow less, and LAPACK counts as serial.
        """
        from tracejit.lower_mlir.cpu.speedup import estimated_speedup

        if not isinstance(self._compiler, CpuCompiler):
            raise located(ValueError, "speedup: it is for the CPU's threads. Pass target='cpu'.")
        if not isinstance(threads, int) or threads < 1:
            raise located(ValueError, f"speedup: expected a positive number of threads, but got {threads!r}.")
        return estimated_speedup(self.plan.block, self._compiler.target, threads)

    def profile(self, seconds: float = 1.0) -> Profile:
        """Run the function for about this long, and give each kernel's time, GFLOP/s, GB/s and source lines.

        Its prints and callbacks happen on every run. No argument is donated, and no shared variable changes.
        """
        from tracejit.execution.profiling import profile

        if not isinstance(self._compiler, CpuCompiler) or self.target != "cpu":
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
        arguments = [to_input(x, "profile") for x in with_values(self._leaves)]
        return profile(self.ir, self._traced.held_values() + arguments, self._compiler.target, seconds)

    def costs(self, blocks: int = 2) -> KernelCosts:
        """For each launch on a GPU, its bytes moved, sectors a request, bank conflicts and occupancy.

        The simulator runs this many blocks of each kernel, on zeros, so no GPU is needed and nothing is
        timed. A launch in a loop is listed once. Occupancy needs NVIDIA's assembler `ptxas`.
        """
        from tracejit.execution.backends.gpu import GpuCompiler
        from tracejit.gpu_nvptx.simulator.sampling import sampled_costs

        if not isinstance(self._compiler, GpuCompiler):
            raise located(ValueError, "costs: they are counted for a GPU. Pass a target such as 'sm_90'.")
        if not isinstance(blocks, int) or blocks < 1:
            raise located(ValueError, f"costs: expected a positive number of blocks, but got {blocks!r}.")
        sizes = [x.nbytes for x in self.plan.block.inputs]
        if is_dynamic(*sizes):
            raise located(ValueError, "costs: they are counted for fixed sizes, but some here are dynamic.")
        return sampled_costs(self.assembly, self._lowered.layout, self._compiler.capability, sizes, blocks)

    def to_dot(self, limit: int | None = None) -> Dot:
        """The graph in Graphviz's DOT language, grouped by kernel. It takes `limit` as a Program's does."""
        from tracejit.kernels.drawing import draw_plan
        from tracejit.trace.pictures.dot import Dot

        return Dot(draw_plan(self.plan, self.ir), limit)

    @property
    def summary(self) -> str:
        count = len(self.kernels)
        return f"{count} kernel{'s' * (count != 1)}, {self.peak_bytes:,} bytes at the peak"

    def __repr__(self) -> str:
        rewrites = [f"rewrite {x.rule}\n  {x.source.describe()}" for x in self.rewrites]
        kernels, unfused = map(repr, self.kernels), [f"not fused: {x}" for x in self.unfused]
        lines = [self.summary, *kernels, *unfused, *map(str, self.collectives), *rewrites]
        lines += [f"calls {name}" for name in self.routines]
        if isinstance(self._compiler, CpuCompiler) and (gain := self.speedup(16)) > 1:
            lines.append(f"estimated speed-up: {gain:.1f}x on 16 threads, {self.speedup(64):.1f}x on 64")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from tracejit.api.inspection.notebook import explanation_html

        return explanation_html(self)


def explain(fun: Function, /, *args: Any, target: str | None = None, **kwargs: Any) -> Explanation:
    """Compile `fun` for these arguments without running it, and return each stage.

    Arguments may be ShapeDtypeStructs. `target` is "cpu" (this machine's), "avx2", "avx512", "arm64",
    or a GPU from "sm_75" to "sm_90"; any of them can be explained on any machine. By default it is
    the device that the call would run on.
    """
    if target is None:
        compiler = backends.device_backend_for(pytree.flatten((args, kwargs))[0]).compiler()
    else:
        compiler = backends.compiler_named("explain", target)
    return Explanation(trace_abstractly("explain", fun, args, kwargs), compiler)
