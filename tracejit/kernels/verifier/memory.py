"""Whether a buffer plan is safe. It is run in the abstract, tracking which values memory still holds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tracejit.kernels.ir.index import round_up
from tracejit.kernels.ir.plan import BufferPlan, Memory, Storage
from tracejit.kernels.ir.printing import Printable
from tracejit.kernels.ir.steps import Branch, Buffer, Kernel, Load, Loop, Step, StepBlock, StoreMode
from tracejit.kernels.verifier.structure import MalformedError, check_step
from tracejit.runtime.buffers import ALIGNMENT
from tracejit.trace.sizes import divides, known_at_most


def _ends_by(storage: Storage, offset: int) -> bool:
    """With dynamic sizes, it may be provable only for the end that the planner rounded up."""
    ends = storage.nbytes, round_up(storage.nbytes, ALIGNMENT)
    return any(known_at_most(storage.place + nbytes, offset) for nbytes in ends)


def check_plan(plan: BufferPlan, donated: Collection[int] = ()) -> None:
    run, block = _AbstractRun(plan, donated), plan.block
    run.held = {plan.storages[x]: frozenset([x]) for x in block.inputs}
    run.block(block)
    for number, output in enumerate(block.outputs):
        storage = plan.storages[output]
        home = (Memory.ARGUMENT, plan.reused[number]) if number in plan.reused else (Memory.RESULT, number)
        if (storage.kind, storage.place) != home:
            raise MalformedError(plan, f"result {number} is left in {storage}")


class _AbstractRun:
    def __init__(self, plan: BufferPlan, donated: Collection[int]) -> None:
        self.plan, self.donated = plan, donated
        self.held: dict[Storage, frozenset[Buffer]] = {}
        """Each storage whose contents are intact, with the buffers that are names for those contents."""
        self.pinned: frozenset[Storage] = frozenset()
        """What the enclosing loops need on their next steps."""
        self.parallel: Loop | None = None
        self.arenas: dict[Storage, Loop | None] = {}
        """Each step of a parallel loop has an arena of its own, for what is first written in it."""
        self.step: Printable = plan

    def fail(self, buffer: Buffer, problem: str) -> MalformedError:
        return MalformedError(
            self.step, f"{buffer} in {self.plan.storages.get(buffer, 'no storage')} {problem}"
        )

    def storage(self, buffer: Buffer) -> Storage:
        if buffer not in self.plan.storages or not known_at_most(
            buffer.nbytes, self.plan.storages[buffer].nbytes
        ):
            raise self.fail(buffer, "does not fit")
        return self.plan.storages[buffer]

    def read(self, buffers: Iterable[Buffer], taken_over: Collection[Buffer] = ()) -> None:
        """A buffer that has `taken_over` the memory of another is a new name for whatever is there."""
        for x in buffers:
            if x.size and not (
                (names := self.held.get(self.storage(x))) is not None and (x in names or x in taken_over)
            ):
                raise self.fail(x, "is read, but has been overwritten, or was never written")

    def write(self, buffers: Iterable[Buffer]) -> None:
        for x in buffers:
            if not x.size:
                continue
            storage = self.storage(x)
            if storage.kind is Memory.ARGUMENT and storage.place not in self.donated:
                raise self.fail(x, "is written, but was not donated")
            if storage not in self.held and storage.kind in (Memory.ARENA, Memory.RESULT):
                self._claim(x, storage)
            self.held[storage] = frozenset([x])

    def _claim(self, buffer: Buffer, storage: Storage) -> None:
        """Forget whatever shared bytes with a storage that is now written."""
        start, arena = storage.place, self.arenas.setdefault(storage, self.parallel)
        lost = [other for other in self.held if other.kind is storage.kind]
        if storage.kind is Memory.RESULT:
            end, room = storage.nbytes, self.plan.block.outputs[start].nbytes
            lost = [x for x in lost if x.place == start]
        else:
            end = start + storage.nbytes
            room = self.plan.lane_bytes[arena] if arena else self.plan.arena_bytes
            lost = [
                x
                for x in lost
                if not (_ends_by(storage, x.place) or _ends_by(x, start)) and self.arenas[x] is arena
            ]
            if not divides(ALIGNMENT, start):
                raise self.fail(buffer, f"is not aligned to {ALIGNMENT} bytes")
        if not (
            known_at_most(0, start)
            and (known_at_most(end, room) or (storage.kind is Memory.ARENA and _ends_by(storage, room)))
        ):
            raise self.fail(buffer, f"is outside the {room} bytes that are allocated")
        for other in lost:
            if other in self.pinned:
                raise self.fail(buffer, f"overlaps {other}, which is live")
            del self.held[other]

    def block(self, block: StepBlock, operands: Sequence[Buffer] = ()) -> None:
        for inner, outer in zip(block.inputs, operands):
            if inner.size and (storage := self.storage(inner)) is self.storage(outer):
                self.held[storage] |= {inner}
            elif inner.size and storage.kind is Memory.ROW:
                self.held[storage] = frozenset([inner])
        for step in block.steps:
            self.run(step)
        self.step = block

    def run(self, step: Step) -> None:
        check_step(step)
        self.step, outer = step, self.pinned
        self.read(step.operands, step.results)
        if isinstance(step, Branch):
            return self._branch(step)
        swapped = [following for _, following in step.swaps] if isinstance(step, Loop) else []
        self.pinned = outer.union(
            self.storage(x) for x in (*step.operands, *step.results, *swapped) if x.size
        )
        if isinstance(step, Kernel):
            self._check_in_place(step)
        elif isinstance(step, Loop):
            self.write([*step.results, *swapped])
            self._loop(step)
        self.write(step.results)
        self.pinned = outer

    def _branch(self, branch: Branch) -> None:
        """Afterwards, memory holds only what every block leaves in it."""
        before, common = self.held, None
        for block in branch.blocks:
            self.held = dict(before)
            self.block(block, branch.operands[1:])
            self.read(branch.results, branch.results)
            if common is not None:
                self.held = {x: names & common[x] for x, names in self.held.items() if x in common}
            common = self.held
        self.write(branch.results)

    def _loop(self, loop: Loop) -> None:
        outer, self.parallel = self.parallel, loop if loop.is_parallel else self.parallel
        if loop.test:
            self.block(loop.test, loop.operands)
            self.read(loop.test.outputs)
        self.block(loop.body, loop.operands)
        self.read(loop.body.outputs, loop.body.outputs)
        self.read(following for _, following in loop.swaps)
        self.step, self.parallel = loop, outer
        self.read(loop.operands, loop.results)  # as the next step does

    def _check_in_place(self, kernel: Kernel) -> None:
        """In loops, a kernel may overwrite what it loads only element by element."""
        stored = {self.storage(store.buffer): store for store in kernel.stores if store.axes}
        for x in kernel.nodes:
            store = stored.get(self.storage(x.buffer)) if isinstance(x, Load) and x.buffer.size else None
            is_once = store and (store.mode is StoreMode.WRITE or (kernel.initial and not kernel.ordered))
            if store and not (is_once and x.args[0] is store.offset):
                raise self.fail(store.buffer, "is written while its other elements are still to be loaded")
