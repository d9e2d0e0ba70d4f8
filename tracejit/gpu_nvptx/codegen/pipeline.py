"""From a Program to PTX, and to the host's steps that launch it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection

from tracejit.gpu_nvptx.codegen.division import divide
from tracejit.gpu_nvptx.codegen.host_planner import HostPlanner
from tracejit.gpu_nvptx.codegen.module import GpuModule
from tracejit.gpu_nvptx.codegen.rows.column_sums import merge_column_sums
from tracejit.gpu_nvptx.driver.host_program import HostProgram
from tracejit.kernels.buffers import plan_buffers
from tracejit.kernels.fusion.driver import fuse
from tracejit.kernels.fusion.groups import FusionOptions
from tracejit.kernels.ir.plan import BufferPlan
from tracejit.kernels.ir.steps import StepBlock
from tracejit.kernels.prepare.decompose import decompose
from tracejit.lower_mlir.toolchain import to_llvm_ir
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import Target
from tracejit.trace.ir.program import Program
from tracejit.trace.sizes import (
    structurally,
)

_FUSION_OPTIONS = FusionOptions(min_lanes=2, accumulates=False, shares_steps=False, parallel_rows=1 << 16)
"""A GPU needs tens of thousands of threads to be busy, and has no accumulator for each task."""
PASSES: dict[str, Callable[[Program], Program]] = {"decompose": decompose, "divide": divide}


@dataclasses.dataclass(frozen=True)
class GpuLowered:
    plan: BufferPlan
    mlir: str
    layout: HostProgram
    capability: int

    def llvm(self) -> str:
        return to_llvm_ir(self.mlir, gpu=True)

    def assembly(self, llvm_ir: str) -> str:
        target = Target("nvptx64-nvidia-cuda", f"sm_{self.capability}", "+ptx78", 16, 255, 0)
        return llvm_jit.assembly(llvm_ir, target)


def lower(program: Program, capability: int, donated: Collection[int] = ()) -> GpuLowered:
    """A simplified Program as MLIR. It may overwrite the `donated` arguments."""
    for rewrite in PASSES.values():
        program = rewrite(program)
    return lower_block(kernels_of(program), capability, donated)


def kernels_of(program: Program) -> StepBlock:
    return merge_column_sums(fuse(program, _FUSION_OPTIONS))


@structurally
def lower_block(block: StepBlock, capability: int, donated: Collection[int] = ()) -> GpuLowered:
    plan, module = plan_buffers(block, donated), GpuModule(capability)
    layout = HostPlanner(plan, module).program([x.nbytes for x in block.outputs])
    return GpuLowered(plan, module.text(), layout, capability)
