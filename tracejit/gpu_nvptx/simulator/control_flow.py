"""A kernel's control flow: straight runs of steps, the order that reconverges threads, and liveness."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from tracejit.gpu_nvptx.simulator.machine.batch import Gate, Step


@dataclass(slots=True)
class Decoded:
    step: Step
    line: int
    reads: list[int]
    writes: list[int]


@dataclass(eq=False, slots=True)
class Segment:
    """Steps that run one after another. Then the register `selector`, if any, picks among the successors.

    With no successor, threads exit. Threads may have to wait at the start, if there is a gate.
    """

    line: int = 0
    gate: Gate | None = None
    instructions: list[Decoded] = field(default_factory=list)
    selector: int | None = None
    successors: list[Segment] = field(default_factory=list)

    rank: int = 0
    written: set[int] = field(default_factory=set)
    live: set[int] = field(default_factory=set)
    """The registers whose values matter to a thread that is about to start."""
    steps: list[tuple[Step, int, list[int]]] = field(default_factory=list)
    """Each with its line, and the registers to drop after it so that memory use stays small."""


def _skip_empty(segment: Segment) -> Segment:
    seen = set()
    while not segment.instructions and len(segment.successors) == 1 and segment not in seen:
        seen.add(segment)
        segment = segment.successors[0]
    return segment


def _reverse_postorder(entry: Segment) -> list[Segment]:
    order, seen, stack = [], {entry}, [(entry, iter(entry.successors))]
    while stack:
        following = next((successor for successor in stack[-1][1] if successor not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(following.successors)))
    return order[::-1]


def _rank(entry: Segment) -> list[Segment]:
    """Order segments so that running the lowest rank first brings threads together as early as can be.

    The order is topological, whatever the layout of the text, and keeps each loop in one piece. Back edges
    pass through an added segment that ends the loop, where early threads wait for the rest of the iteration.
    """
    order = _reverse_postorder(entry)
    number = {segment: i for i, segment in enumerate(order)}
    predecessors: dict[Segment, list[Segment]] = {segment: [] for segment in order}
    for segment in order:
        for successor in segment.successors:
            predecessors[successor].append(segment)

    loops: dict[Segment, list[float]] = {segment: [] for segment in order}
    keys: dict[Segment, list[float]] = {}
    for header in order:
        if latches := [source for source in predecessors[header] if number[source] >= number[header]]:
            body, pending = {header}, list(latches)
            while pending:
                if (segment := pending.pop()) not in body and number[segment] > number[header]:
                    body.add(segment)
                    pending += predecessors[segment]
            for segment in body:
                loops[segment].append(number[header])
            end = Segment(header.line, successors=[header])
            keys[end] = [*loops[header], math.inf]
            for latch in latches:
                latch.successors = [
                    end if successor is header else successor for successor in latch.successors
                ]
        keys[header] = [*loops[header], number[header]]
    ranked = sorted(keys, key=keys.__getitem__)
    for rank, segment in enumerate(ranked):
        segment.rank = rank
    return ranked


def _live_after(segment: Segment) -> set[int]:
    live = set().union(*(successor.live for successor in segment.successors))
    return live if segment.selector is None else live | {segment.selector}


def _find_liveness(segments: list[Segment]) -> None:
    for segment in segments:
        for instruction in reversed(segment.instructions):
            segment.written.update(instruction.writes)
            segment.live.difference_update(instruction.writes)
            segment.live.update(instruction.reads)
    changed = True
    while changed:
        changed = False
        for segment in reversed(segments):
            count = len(segment.live)
            segment.live |= _live_after(segment) - segment.written
            changed |= len(segment.live) > count


def _list_steps(segment: Segment) -> None:
    droppable = segment.written - _live_after(segment)
    for instruction in reversed(segment.instructions):
        dead = [slot for slot in instruction.reads + instruction.writes if slot in droppable]
        droppable.difference_update(dead)
        segment.steps.append((instruction.step, instruction.line, dead))
    segment.steps.reverse()
    segment.instructions = []


def arrange(entry: Segment) -> list[Segment]:
    """Make the segments that `entry` reaches ready to run, and list them by rank. The first is `entry`."""
    for segment in _reverse_postorder(entry):
        segment.successors = [_skip_empty(successor) for successor in segment.successors]
    segments = _rank(entry)
    _find_liveness(segments)
    for segment in segments:
        _list_steps(segment)
    return segments
