"""From a Program to MLIR and machine code for the CPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection

from tracejit.kernels.buffers import plan_buffers
from tracejit.kernels.fusion.driver import fuse
from tracejit.kernels.fusion.groups import FusionOptions
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.plan import BufferPlan
from tracejit.kernels.ir.steps import Loop, StepBlock, all_steps
from tracejit.kernels.math import power
from tracejit.kernels.prepare.decompose import decompose
from tracejit.lower_mlir.cpu import machine_code
from tracejit.lower_mlir.cpu.entry_point import write_main
from tracejit.lower_mlir.cpu.module import CpuModule
from tracejit.lower_mlir.cpu.partial_tables import divide_tables
from tracejit.lower_mlir.cpu.probes import Probes
from tracejit.lower_mlir.toolchain import to_llvm_ir
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.native.executable import CallLayout
from tracejit.runtime.native.target import Target
from tracejit.trace.ir.program import Program
from tracejit.trace.sizes import structurally

_BRIEF_WORK = 2000
"""A call with fewer instructions keeps the GIL, since releasing it would be much of the time."""


@dataclasses.dataclass(frozen=True)
class CpuLowered:
    plan: BufferPlan
    mlir: str
    layout: CallLayout
    target: Target
    probes: Probes | None

    def llvm(self) -> str:
        return to_llvm_ir(self.mlir)

    def assembly(self, llvm_ir: str) -> str:
        with llvm_jit.compile_lock:
            return machine_code.assembly(self.mlir, self.target)


def rsqrt_for(target: Target) -> Callable[[Expr], Expr]:
    if target.vector_bytes <= 32:  # the width of a divider
        return power.rsqrt_by_division
    return power.rsqrt_from_estimate if target.has_avx512 else power.rsqrt


PASSES: dict[str, Callable[[Program], Program]] = {"decompose": decompose, "divide": divide_tables}
"""From a simplified Program to the one that is fused."""


def kernels_of(program: Program, target: Target) -> StepBlock:
    return fuse(program, FusionOptions(rsqrt=rsqrt_for(target)))


def lower(
    program: Program,
    target: Target,
    donated: Collection[int] = (),
    probed: bool = False,
    send: Callable[[str], None] | None = None,
) -> CpuLowered:
    """A simplified Program as MLIR. It may overwrite the `donated` arguments.

    With `send`, kernels go there in modules of their own, and the result has only the rest.
    """
    for rewrite in PASSES.values():
        program = rewrite(program)
    return lower_block(kernels_of(program, target), target, donated, probed, send)


@structurally
def lower_block(
    block: StepBlock,
    target: Target,
    donated: Collection[int] = (),
    probed: bool = False,
    send: Callable[[str], None] | None = None,
) -> CpuLowered:
    plan = plan_buffers(block, donated)
    module = CpuModule(target, Probes(plan.block, target.threads) if probed else None, send=send)
    text = module.text(write_main(plan, module))
    loops = any(isinstance(step, Loop) for step in all_steps(plan.block))
    calls_c = any(isinstance(routine, CFunction) for routine in module.routines)  # for who knows how long
    layout = CallLayout(
        result_bytes=[x.nbytes for x in block.outputs],
        reused=plan.reused,
        arena_bytes=plan.arena_bytes + module.scratch_bytes,
        brief=module.work < _BRIEF_WORK and not (loops or probed or calls_c),
        routines=list(module.routines),
        hosts=[call.entry for call in module.host_calls],
    )
    return CpuLowered(plan, text, layout, target, module.probes)


def compile_program(
    program: Program, target: Target, donated: Collection[int] = (), probed: bool = False
) -> tuple[CpuLowered, list[bytes]]:
    """A simplified Program as object files."""
    with llvm_jit.compile_lock, machine_code.Objects(target) as objects:
        lowered = lower(program, target, donated, probed, objects.start if objects.is_parallel else None)
        return lowered, objects.finish(lowered.mlir)
