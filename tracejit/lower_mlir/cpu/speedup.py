"""The speed-up that a plan's tasks allow on many threads.

It counts instructions and hand-offs, and knows nothing of memory bandwidth, so it is an upper estimate.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from tracejit.kernels.ir.steps import Branch, Call, CustomKernel, ForeignCall, Kernel, Loop, Step, StepBlock
from tracejit.lower_mlir.cpu import launcher, vectorized_loop
from tracejit.lower_mlir.cpu.kernel_stages import stages_of
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, hint

_HAND_OFF_WORK = 2000
"""The instructions that one thread gets through while a stage is shared out and waited for."""
_WHILE_STEPS = 16
"""The steps that a `while` is taken to make."""


class Cost(NamedTuple):
    """Of one stage of a step, in all its runs."""

    step: Step
    work: float
    tasks: int
    time: float


def _shared(step: Step, work: float, tasks: int, threads: int, least: float) -> Cost:
    if work < least or min(tasks, threads) < 2:
        return Cost(step, work, 1, work)
    return Cost(step, work, tasks, work * ceil_div(tasks, threads) / tasks + _HAND_OFF_WORK)


def costs(block: StepBlock, target: Target, in_loop: bool = False) -> Iterator[Cost]:
    """A branch counts as its first side, which is where lowerings put what is usual."""
    for step in block.steps:
        if isinstance(step, Kernel | CustomKernel):
            least = launcher.PARALLEL_IN_LOOP if in_loop else PARALLEL_WORK
            for stage in stages_of(step, target):
                yield _shared(step, hint(stage.work), hint(stage.tasks), target.threads, least)
        elif isinstance(step, Loop) and step.is_parallel:
            alone, lanes = (
                dataclasses.replace(target, threads=1),
                target.vector_bytes // 4 if step.in_lanes else 1,
            )
            rounds = ceil_div(hint(step.length), lanes)
            tasks = min(rounds, vectorized_loop.LANE_TASKS if step.in_lanes else launcher.LOOP_TASKS)
            work = rounds * sum(x.work for x in costs(step.body, alone, True))
            yield _shared(step, work, tasks, target.threads, PARALLEL_WORK)
        elif isinstance(step, Loop):
            runs = _WHILE_STEPS if step.test else hint(step.length)
            for x in costs(step.body, target, True):
                yield x._replace(work=runs * x.work, time=runs * x.time)
        elif isinstance(step, Branch | Call):
            yield from costs(step.body if isinstance(step, Call) else step.blocks[0], target, in_loop)
        elif isinstance(step, ForeignCall):
            yield _shared(step, max(hint(x.size) for x in step.operands) ** 1.5, 1, 1, 0)


def estimated_speedup(block: StepBlock, target: Target, threads: int) -> float:
    alone, together = (
        sum(x.time for x in costs(block, dataclasses.replace(target, threads=n))) for n in (1, threads)
    )
    return min(alone / together, threads) if together else 1.0
