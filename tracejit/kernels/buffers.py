"""The buffer plan: which values share memory, and where in the arena that memory is.

Updates and loop carries take over the memory of a value that dies there. A block's results are
computed straight into their destination when it is free in time, and copied when it is not.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Collection, Sequence

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import walk
from tracejit.kernels.ir.plan import BufferPlan, Memory, Storage
from tracejit.kernels.ir.steps import (
    Binder,
    Branch,
    Buffer,
    Call,
    ForeignCall,
    Kernel,
    Load,
    Loop,
    Step,
    StepBlock,
    Store,
    blocks_of,
    copy_kernel,
    load,
)
from tracejit.kernels.verifier import verify
from tracejit.kernels.verifier.memory import check_plan
from tracejit.runtime.buffers import ALIGNMENT, POOLED_BYTES
from tracejit.trace.errors import Source
from tracejit.trace.sizes import envelope, hint, is_dynamic, known_at_most, structurally

TINY_BYTES = 256
"""Inside a loop, a value up to this size is a local variable, which LLVM keeps in registers."""
_PLACED_BY_SIZE = 256
"""Placing values by size takes quadratic time, so only this many of the largest are."""


@dataclasses.dataclass(eq=False)
class _Slot:
    """A Storage while it may still be merged into another, or moved."""

    nbytes: int
    kind: Memory
    place: int = 0
    merged_into: _Slot | None = None


@dataclasses.dataclass
class _OpenBlock:
    """A block whose steps are planned, and whose outputs are not yet in their destinations."""

    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    steps: list[Step] = dataclasses.field(default_factory=list)
    born: dict[_Slot, int] = dataclasses.field(default_factory=dict)
    """The number of the step that first writes each slot that the block has made."""
    touched: dict[_Slot, float] = dataclasses.field(default_factory=dict)
    """The number of the last step that uses each slot. An output's is infinite."""


def _is_tiny(buffer: Buffer) -> bool:
    return not is_dynamic(buffer.size) and buffer.nbytes <= TINY_BYTES


@structurally
def plan_buffers(block: StepBlock, donated: Collection[int] = ()) -> BufferPlan:
    """Give memory to each buffer of a fused block. The `donated` arguments may be overwritten."""
    planner = _Planner()
    for number, buffer in enumerate(block.inputs):
        planner.slots[buffer] = _Slot(buffer.nbytes, Memory.ARGUMENT, number)
    spare = [block.inputs[number] for number in donated]
    opened = planner.plan(block, set(spare), False)
    destinations, reused = [], {}
    for number, output in enumerate(block.outputs):
        fitting = [x for x in spare if (x.size, x.dtype) == (output.size, output.dtype)]
        own = [x for x in fitting if planner.slot(x) is planner.slot(output)]
        taken = next(iter(own or [x for x in fitting if planner.can_merge(opened, output, x)]), None)
        if taken is None:
            taken = planner.fresh(output, Memory.RESULT, number)
        else:
            spare.remove(taken)
            reused[number] = planner.slot(taken).place
        destinations.append(taken)
    planned = planner.settle(opened, destinations, ())[0]
    slots = {buffer: planner.slot(buffer) for buffer in planner.slots}
    lane_bytes = {loop: _pack(loop.body, slots, loop.body.inputs[: loop.consts]) for loop in planner.parallel}
    _borrow_results(planned, slots)
    arena_bytes = _pack(planned, slots, ())
    unplaced = (Memory.LOCAL, Memory.ROW)  # numbered only so that they can be told apart in print
    for number, slot in enumerate(dict.fromkeys(x for x in slots.values() if x.kind in unplaced)):
        slot.place = number
    final = {slot: Storage(slot.nbytes, slot.kind, slot.place) for slot in set(slots.values())}
    plan = BufferPlan(
        planned,
        {x: final[slot] for x, slot in slots.items()},
        arena_bytes,
        lane_bytes,
        reused,
        {plan.block: plan for plan in planner.called.values()},
    )
    verify("plan_buffers", check_plan, plan, donated)
    return plan


class _Planner:
    def __init__(self) -> None:
        self.slots: dict[Buffer, _Slot] = {}
        self.in_lanes = False
        self.parallel: list[Loop] = []
        self.called: dict[StepBlock, BufferPlan] = {}

    def slot(self, buffer: Buffer) -> _Slot:
        found = self.slots[buffer]
        while found.merged_into:
            found = found.merged_into
        return found

    def fresh(self, like: Buffer, kind: Memory, place: int = 0) -> Buffer:
        buffer = Buffer(like.size, like.dtype)
        self.slots[buffer] = _Slot(buffer.nbytes, kind, place)
        return buffer

    def _temporary(self, buffer: Buffer, looping: bool) -> _Slot:
        local = looping and _is_tiny(buffer)
        self.slots[buffer] = _Slot(buffer.nbytes, Memory.LOCAL if local else Memory.ARENA)
        return self.slots[buffer]

    def plan(self, block: StepBlock, owned: set[Buffer], looping: bool) -> _OpenBlock:
        """Give memory to everything that a block computes. It may overwrite the `owned` inputs."""
        opened = _OpenBlock(block.inputs, block.outputs)
        outputs = set(block.outputs)
        last_use = {x: step for step in block.steps for x in step.operands if x not in outputs}
        for step in block.steps:
            dying = {x for x in step.operands if last_use.get(x) is step and x in owned}
            if isinstance(step, Loop):
                self._loop(opened, step, dying)
            elif isinstance(step, Branch):
                self._branch(opened, step, dying, looping)
            elif isinstance(step, Call):
                if step.body not in self.called:
                    self.called[step.body] = plan_buffers(step.body)
                self._append(opened, dataclasses.replace(step, body=self.called[step.body].block), False)
            elif isinstance(step, ForeignCall):
                self._foreign_call(opened, step, dying, looping)
            elif isinstance(step, Kernel) and step.initial:
                self._update(opened, step, step.initial in dying, looping)
            else:
                self._append(opened, step, looping)
            owned.update(step.results)
        for output in block.outputs:
            if output not in self.slots:  # empty, so nothing wrote it
                self._temporary(output, looping)
            opened.touched[self.slot(output)] = math.inf
        return opened

    def _append(self, opened: _OpenBlock, step: Step, looping: bool) -> None:
        for buffer in (*step.operands, *step.results):
            if buffer not in self.slots:
                opened.born[self._temporary(buffer, looping)] = len(opened.steps)
            opened.touched[self.slot(buffer)] = len(opened.steps)
        opened.steps.append(step)

    def _take_over(
        self, opened: _OpenBlock, step: Step, source: Buffer, target: Buffer, dies: bool, looping: bool
    ) -> None:
        """Make `target` hold what `source` does, in memory that may be overwritten."""
        if dies and source.size:
            self.slots[target] = self.slot(source)
        elif source.size:
            self._append(opened, copy_kernel(source, target, step.sources), looping)
        else:
            self._temporary(target, looping)

    def _update(self, opened: _OpenBlock, kernel: Kernel, dies: bool, looping: bool) -> None:
        (store,), initial = kernel.stores, kernel.initial
        assert initial
        if dies and initial in kernel.loaded and not kernel.reads_what_it_replaces:
            addressing = walk([store.offset, store.guard])
            reads = any(isinstance(x, Load) and x.buffer is initial for x in addressing)
            dies = not reads and hint(index.extent(store.axes)) < hint(initial.size)
            if dies:  # the new values are computed from the old ones, so they wait until all are known
                waiting = Buffer(index.extent(store.axes), store.buffer.dtype)
                position = index.flatten(store.axes, [axis.size for axis in store.axes])
                first = Store(waiting, position, store.value, store.axes)
                self._append(opened, Kernel((first,), kernel.sources, kernel.operations), looping)
                kernel = kernel.with_stores([dataclasses.replace(store, value=load(waiting, position))])
        self._take_over(opened, kernel, initial, store.buffer, dies, looping)
        self._append(opened, dataclasses.replace(kernel, initial=store.buffer), looping)

    def _foreign_call(self, opened: _OpenBlock, call: ForeignCall, dying: set[Buffer], looping: bool) -> None:
        operands = list(call.operands)
        for position, result in zip(call.written, call.results):
            given, operands[position] = operands[position], result
            dies = given in dying and sum(x is given for x in call.operands) == 1
            self._take_over(opened, call, given, result, dies, looping)
        self._append(opened, dataclasses.replace(call, operands=operands), looping)

    def _bind(self, inputs: Sequence[Buffer], operands: Sequence[Buffer]) -> None:
        for inner, outer in zip(inputs, operands):
            self.slots[inner] = self.slot(outer) if outer.size else _Slot(0, Memory.LOCAL)

    def _loop(self, opened: _OpenBlock, loop: Loop, dying: set[Buffer]) -> None:
        consts, fixed = loop.consts, loop.consts + loop.carries
        carried = loop.results[: loop.carries]
        for initial, carry in zip(loop.operands[consts:fixed], carried):
            alone = sum(x is initial for x in loop.operands) == 1
            # A tiny carry is copied into a local, which stays in registers, unless it is one already.
            is_placed = not _is_tiny(initial) or (
                initial.size != 0 and self.slot(initial).kind is Memory.LOCAL
            )
            self._take_over(opened, loop, initial, carry, initial in dying and alone and is_placed, True)
        operands = [*loop.operands[:consts], *carried, *loop.operands[fixed:]]
        outer_lanes, self.in_lanes = self.in_lanes, self.in_lanes or loop.in_lanes
        test = None
        if loop.test:
            self._bind(loop.test.inputs, operands)
            planned = self.plan(loop.test, set(), True)
            test = StepBlock(planned.inputs, planned.steps, planned.outputs)
        self._bind(loop.body.inputs, operands[:fixed])
        for row in loop.body.inputs[fixed:]:
            self.slots[row] = _Slot(row.nbytes, Memory.ROW)
        inner = self.plan(loop.body, set(loop.body.inputs[consts:fixed]), True)
        rows = [self.fresh(y, Memory.ROW) for y in loop.body.outputs[loop.carries :]]
        body, swaps = self.settle(
            inner, [*carried, *rows], loop.sources, 0 if self.in_lanes else loop.carries
        )
        self.in_lanes = outer_lanes
        planned_loop = dataclasses.replace(loop, operands=operands, body=body, test=test, swaps=swaps)
        self._append(opened, planned_loop, False)
        self.parallel += [planned_loop] * loop.is_parallel

    def _branch(self, opened: _OpenBlock, branch: Branch, dying: set[Buffer], looping: bool) -> None:
        operands = branch.operands[1:]
        free = [x for x in operands if x in dying and x.size and sum(y is x for y in branch.operands) == 1]
        branches = []
        for block in branch.blocks:
            self._bind(block.inputs, operands)
            owned = {x for x, y in zip(block.inputs, operands) if y in free}
            branches.append(self.plan(block, owned, looping))
        spare = {self.slot(x) for x in free}
        for number, result in enumerate(branch.results):
            # Where a branch leaves a result in an operand's memory, all of them do.
            shared = next((s for d in branches if (s := self.slot(d.outputs[number])) in spare), None)
            if shared:
                spare.remove(shared)
                self.slots[result] = shared
            else:
                opened.born[self._temporary(result, looping)] = len(opened.steps)
        blocks = [self.settle(inner, branch.results, branch.sources)[0] for inner in branches]
        self._append(opened, dataclasses.replace(branch, blocks=blocks), looping)

    def can_merge(self, opened: _OpenBlock, output: Buffer, destination: Buffer) -> bool:
        """Whether an output can be computed in the destination's memory from the start."""
        source, target = self.slot(output), self.slot(destination)
        if source not in opened.born or (source.kind is Memory.LOCAL and target.kind is not Memory.LOCAL):
            return False
        if self.in_lanes and target.kind is Memory.ROW:  # two vectors may overlap, and both write a row
            return False
        born, last = opened.born[source], opened.touched.get(target, -1)
        return last < born or (last == born and self._is_pointwise(opened.steps[born], source, target))

    def _is_pointwise(self, step: Step, source: _Slot, target: _Slot) -> bool:
        """Whether a step reads each element of `target` only to write the same element of `source`."""
        if not isinstance(step, Kernel) or not step.is_uniform:
            return False
        stores = [store for store in step.stores if self.slot(store.buffer) is source]
        bodies = walk(arg for x in step.nodes if isinstance(x, Binder) for arg in x.args)
        loads = [x for x in step.nodes if isinstance(x, Load) and self.slot(x.buffer) is target]
        if any(self.slot(buffer) is target for buffer in step.results) or not set(loads).isdisjoint(bodies):
            return False
        # With no loops left, every load comes before every store.
        return not stores[0].axes or (len(stores) == 1 and all(x.args[0] is stores[0].offset for x in loads))

    def settle(
        self,
        opened: _OpenBlock,
        destinations: Sequence[Buffer],
        sources: tuple[Source, ...],
        swappable: int = 0,
    ) -> tuple[StepBlock, list[tuple[Buffer, Buffer]]]:
        """Put each output in its destination. The first `swappable` may trade places with it instead."""
        moves, swaps = [], []
        for number, (output, destination) in enumerate(zip(opened.outputs, destinations)):
            source, target = self.slot(output), self.slot(destination)
            if source is target or output.size == 0:
                continue
            if self.can_merge(opened, output, destination):
                source.merged_into = target
                opened.touched[target] = math.inf
            elif number < swappable and source.kind is Memory.ARENA and source in opened.born:
                del opened.born[source]
                swaps.append((destination, output))
            else:
                moves.append((output, destination))
        # A move must not overwrite what another has yet to read.
        overwritten = {self.slot(destination) for _, destination in moves}
        for number, (output, destination) in enumerate(moves):
            if self.slot(output) in overwritten:
                saved = self.fresh(output, Memory.LOCAL if _is_tiny(output) else Memory.ARENA)
                opened.steps.append(copy_kernel(output, saved, sources))
                moves[number] = (saved, destination)
        steps = opened.steps + [copy_kernel(*move, sources) for move in moves]
        return StepBlock(opened.inputs, steps, destinations), swaps


def _lifetimes(
    block: StepBlock, slots: dict[Buffer, _Slot], kind: Memory = Memory.ARENA
) -> dict[_Slot, list[int]]:
    """The first and last step that uses each slot of a kind. What a loop uses is live throughout it."""
    spans: dict[_Slot, list[int]] = {}
    clock = 0

    def touch(buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            if buffer.size and slots[buffer].kind is kind:
                spans.setdefault(slots[buffer], [clock, clock])[1] = clock

    def visit(steps: Sequence[Step]) -> None:
        nonlocal clock
        for step in steps:
            clock += 1
            used = [*step.operands, *step.results]
            if isinstance(step, Loop):
                used += [buffer for pair in step.swaps for buffer in pair]
            touch(used)
            has_own_memory = isinstance(step, Call) or (isinstance(step, Loop) and step.is_parallel)
            for inner in () if has_own_memory else blocks_of(step):
                visit(inner.steps)
                touch([*inner.outputs, *used])

    visit(block.steps)
    return spans


def _borrow_results(block: StepBlock, slots: dict[Buffer, _Slot]) -> None:
    """Until a large result is written, its memory holds a temporary: the longest-lived of those that fit."""
    if not any(hint(x.nbytes) >= POOLED_BYTES for x in block.outputs):
        return
    temporaries = [item for item in _lifetimes(block, slots).items() if hint(item[0].nbytes) >= POOLED_BYTES]
    for result, (written, _) in _lifetimes(block, slots, Memory.RESULT).items():
        fitting = [
            (hint(x.nbytes) * (end - start), number)
            for number, (x, (start, end)) in enumerate(temporaries)
            if end < written and known_at_most(x.nbytes, result.nbytes)
        ]
        if fitting:
            guest = temporaries.pop(max(fitting)[1])[0]
            guest.kind, guest.place = Memory.RESULT, result.place


def _pack(block: StepBlock, slots: dict[Buffer, _Slot], outside: Sequence[Buffer]) -> int:
    """Give each arena value of a block an offset, in the smallest gap that holds it. Returns the total."""
    spans = _lifetimes(block, slots)
    for buffer in outside:
        spans.pop(slots[buffer], None)
    # The largest go first, since they leave gaps that the others fit in. The rest go in order of birth.
    by_size = sorted(spans, key=lambda slot: -hint(slot.nbytes))
    first, rest = by_size[:_PLACED_BY_SIZE], sorted(by_size[_PLACED_BY_SIZE:], key=lambda x: spans[x][0])
    placed: list[tuple[int, int, int, int]] = []
    total = now = 0
    for number, slot in enumerate(first + rest):
        size, (start, end) = index.round_up(hint(slot.nbytes), ALIGNMENT), spans[slot]
        if number >= len(first) and start > now:
            now, placed = start, [entry for entry in placed if entry[3] >= start]
        gaps, free = [], 0
        for low, high, born, dies in placed:
            if high > free and born <= end and start <= dies:
                if low - free >= size:
                    gaps.append((low - free, free))
                free = high
        slot.place = min(gaps)[1] if gaps else free
        bisect.insort(placed, (slot.place, slot.place + size, start, end))
        total = max(total, slot.place + size)
    return _stack(spans) if is_dynamic(*(slot.nbytes for slot in spans)) else total


def _stack(spans: dict[_Slot, list[int]]) -> int:
    """Offsets for every size: each slot stays above those that it was packed above, and lives beside."""
    ends: dict[_Slot, int] = {}
    for slot in sorted(spans, key=lambda slot: slot.place):
        start, end = spans[slot]
        slot.place = envelope({top for x, top in ends.items() if spans[x][0] <= end and start <= spans[x][1]})
        ends[slot] = slot.place + index.round_up(slot.nbytes, ALIGNMENT)
    return envelope(set(ends.values()))
