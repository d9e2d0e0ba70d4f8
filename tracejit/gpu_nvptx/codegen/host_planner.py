"""A plan's steps as those of the host: launches, and the control flow that cannot run on the GPU."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tracejit.gpu_nvptx.codegen import control_flow
from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.module import GpuModule
from tracejit.gpu_nvptx.codegen.schedules import grids
from tracejit.gpu_nvptx.driver import host_program as host
from tracejit.gpu_nvptx.driver.host_program import HostProgram, HostStep, Place, RaiseFailure
from tracejit.gpu_nvptx.libraries.calls import LibraryRoutine
from tracejit.kernels.ir import steps
from tracejit.kernels.ir.index import round_up
from tracejit.kernels.ir.plan import BufferPlan, Memory, Storage
from tracejit.kernels.ir.steps import Branch, Buffer, HostCall, Kernel, Loop, Step, StepBlock
from tracejit.trace.sizes import (
    envelope,
    is_dynamic,
    known_factor,
)


class _Written(NamedTuple):
    """A kernel of the module, and the keys of the addresses in its table."""

    name: str
    grid: Grid
    arguments: Sequence[Any]


class HostPlanner:
    """After the planned values, the arena holds the failure key, the locals, records and scratch."""

    def __init__(self, plan: BufferPlan, module: GpuModule) -> None:
        self.plan, self.module = plan, module
        self.arena = len(plan.block.inputs) + len(plan.block.outputs)
        self.scratch, self.bases = self.arena + 1, self.arena + 3
        self.failure, self.arena_bytes = Place(self.arena, plan.arena_bytes), plan.arena_bytes + ACCESS_BYTES
        self.scratch_bytes = 0
        self.places: dict[Storage, Place] = {}
        self.checks: list[HostCall] = []
        self.has_checks = any(map(control_flow.is_check, steps.all_steps(plan.block)))
        self.record_bytes = 0
        self.sizes = Place(len(plan.block.inputs) - 1)
        self.frame, self.frames = 0, dict[StepBlock, int]()
        """Where the plan's arena starts, and where that of each called block does."""
        self.alignments: dict[Storage, int] = {}
        """Those of a called block's arguments and results."""
        self.written: dict[Hashable, list[_Written]] = {}
        """By a kernel's structure. Its buffers are given by their numbers."""

    def program(self, result_bytes: Sequence[int]) -> HostProgram:
        body = self.block(self.plan.block) + [RaiseFailure()] * bool(self.checks)
        records = Place(self.arena, self.arena_bytes)
        scratch = round_up(self.arena_bytes + self.record_bytes, 256)  # aligned as an allocation is
        return HostProgram(
            steps=body,
            kernel_names=list(self.module.kernels.values()),
            bases=self.bases,
            result_bytes=result_bytes,
            reused=self.plan.reused,
            arena_bytes=scratch + self.scratch_bytes,
            checks=[call.entry for call in self.checks],
            failure=self.failure,
            records=records,
            scratch=Place(self.arena, scratch),
        )

    def place(self, key: Buffer | str) -> Place:
        if not isinstance(key, Buffer):
            scratch, records = Place(self.scratch), Place(self.scratch + 1)
            return {"failure": self.failure, "records": records, "scratch": scratch, "sizes": self.sizes}[key]
        storage = self.plan.storages[key]
        if storage.kind is Memory.LOCAL and storage not in self.places:
            self.places[storage] = Place(self.arena, self.arena_bytes)
            self.arena_bytes += round_up(storage.nbytes, ACCESS_BYTES)
        if storage in self.places:
            return self.places[storage]
        if storage.kind is Memory.ARENA:
            return Place(self.arena, self.frame + storage.place)
        return Place(storage.place + len(self.plan.block.inputs) * (storage.kind is Memory.RESULT))

    def _new_base(self, buffer: Buffer) -> int:
        """For a buffer whose address a loop changes."""
        self.places[self.plan.storages[buffer]] = Place(self.bases)
        self.bases += 1
        return self.bases - 1

    def _number_check(self, call: HostCall) -> int:
        self.checks.append(call)
        return len(self.checks) - 1

    def _alignment(self, buffer: Buffer) -> int:
        storage = self.plan.storages[buffer]
        if storage in self.alignments:
            return self.alignments[storage]
        return known_factor(buffer.nbytes if storage.kind is Memory.ROW else 0, ACCESS_BYTES)

    def _write(self, step: Step, grid: Grid) -> _Written:
        if not is_dynamic(grid.blocks):
            host.require_grid(grid.blocks)
        code = GpuBuilder(self.module.tables, self._alignment)
        with code.located(step.sources):
            grid.write(code)
        self.scratch_bytes = envelope([self.scratch_bytes, grid.scratch_bytes])
        return _Written(self.module.add(code, grid.threads), grid, list(code.arguments))

    def _launch(self, made: list[HostStep], written: _Written) -> None:
        name, grid, arguments = written
        launch = host.KernelLaunch(name, grid.blocks, grid.threads, list(map(self.place, arguments)))
        if made and isinstance(made[-1], host.Launches):
            made[-1].kernels.append(launch)
        else:
            made.append(host.Launches([launch]))

    def _kernel(self, made: list[HostStep], kernel: Kernel | steps.CustomKernel) -> None:
        """Equal kernels are scheduled and written once."""
        structure, buffers = kernel.structure()
        key = structure, *map(self._alignment, buffers)
        if key not in self.written:
            numbers: dict[Any, int] = {x: n for n, x in enumerate(buffers)}
            parts = [self._write(kernel, grid) for grid in grids(kernel, self.module.capability)]
            self.written[key] = [
                x._replace(arguments=[numbers.get(y, y) for y in x.arguments]) for x in parts
            ]
        for part in self.written[key]:
            self.module.locations.add(part.name, [kernel.sources])
            arguments = [buffers[x] if isinstance(x, int) else x for x in part.arguments]
            self._launch(made, part._replace(arguments=arguments))

    def _call(self, made: list[HostStep], call: steps.Call) -> None:
        """The called block's launches, on its caller's buffers and in a frame that all its calls share."""
        plan = self.plan.called[call.body]
        for inner, outer in zip((*plan.block.inputs, *plan.block.outputs), (*call.operands, *call.results)):
            if outer.size:
                self.places[plan.storages[inner]] = self.place(outer)
                self.alignments[plan.storages[inner]] = self._alignment(outer)
        for storage in plan.storages.values():  # a temporary may borrow the memory of a result
            if storage.kind is Memory.RESULT and (outer := call.results[storage.place]).size:
                self.places[storage], self.alignments[storage] = self.place(outer), self._alignment(outer)
        if call.body not in self.frames:
            self.frames[call.body] = self.arena_bytes
            self.arena_bytes += round_up(plan.arena_bytes, ACCESS_BYTES)
        caller = self.plan, self.frame
        self.plan, self.frame = plan, self.frames[call.body]
        self._extend(made, plan.block)
        self.plan, self.frame = caller

    def block(self, block: StepBlock) -> list[HostStep]:
        made: list[HostStep] = []
        self._extend(made, block)
        return made

    def _extend(self, made: list[HostStep], block: StepBlock) -> None:
        unread = _library_predicates(block)
        for step in block.steps:
            if isinstance(step, Kernel) and unread and unread.issuperset(step.results):
                continue
            if isinstance(step, Kernel | steps.CustomKernel):
                self._kernel(made, step)
            elif isinstance(step, steps.Call):
                self._call(made, step)
            elif isinstance(step, steps.ForeignCall):
                raise AssertionError(f"{step.heading} is a step that only the CPU takes")
            elif (isinstance(step, Loop) and step.in_lanes) or control_flow.fits_one_thread(step):
                self._on_threads(made, step)
            elif isinstance(step, Loop):
                made.append(self._loop(step))
            elif isinstance(step, Branch):
                made.append(host.HostBranch(self.place(step.operands[0]), list(map(self.block, step.blocks))))
            elif isinstance(step.function, LibraryRoutine):
                places = list(map(self.place, [*step.operands[1:], *step.results]))
                made.append(host.LibraryCall(step.function, places))
            else:
                made.append(host.Callback(step.entry, list(map(self.place, [*step.operands, *step.results]))))

    def _on_threads(self, made: list[HostStep], step: Loop | Branch | HostCall) -> None:
        if isinstance(step, Loop) and step.in_lanes:
            grid = control_flow.parallel_loop_grid(self.plan, step, self._number_check)
        else:
            grid = control_flow.single_thread_grid(self.plan, step, self._number_check)
        count, size = grid.blocks * grid.threads, control_flow.record_bytes(step)
        self.record_bytes = envelope([self.record_bytes, count * size])
        # After a check outside a loop the host need not wait, since every access clamps. It must wait after a
        # loop that holds a check, which stops early, and before a `while`, which might never end on junk.
        is_lone = isinstance(step, HostCall)
        made += [RaiseFailure()] * (not is_lone and (size > 0 or (self.has_checks and _may_not_end(step))))
        self._launch(made, self._write(step, grid))
        made += [RaiseFailure(count, size)] * (size > 0 and not is_lone)

    def _loop(self, loop: Loop) -> host.HostLoop:
        outer, swaps = dict(self.places), []
        for carry, following in loop.swaps:
            homes = self.place(carry), self.place(following)
            swaps.append(host.Swap((self._new_base(carry), self._new_base(following)), homes, carry.nbytes))
        rows = [host.Row(self._new_base(row), self.place(stacked), row.nbytes) for row, stacked in loop.rows]
        test, predicate = (
            (self.block(loop.test), self.place(loop.test.outputs[0])) if loop.test else ([], None)
        )
        made = host.HostLoop(self.block(loop.body), test, predicate, loop.length, loop.reverse, rows, swaps)
        for storage in (self.plan.storages[buffer] for pair in loop.swaps for buffer in pair):
            del self.places[storage]
            self.places.update({storage: outer[storage]} if storage in outer else {})
        return made


def _library_predicates(block: StepBlock) -> set[Buffer]:
    """A library's routine is a callback that is always made, so no kernel need store that it is."""
    calls = [x for x in block.steps if isinstance(x, HostCall) and isinstance(x.function, LibraryRoutine)]
    unread = {call.operands[0] for call in calls}.difference(block.outputs)
    for step in block.steps if calls else ():
        unread.difference_update(step.loaded if isinstance(step, Kernel) else step.operands[step in calls :])
    return unread


def _may_not_end(step: Step) -> bool:
    return any(isinstance(inner, Loop) and inner.test for inner in control_flow.steps_inside(step))
