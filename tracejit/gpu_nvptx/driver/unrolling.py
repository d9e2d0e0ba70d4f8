"""Loops whose steps are only launches, rewritten so that Python has no part in a step.

The addresses of a step's rows and swapped carries are known beforehand, so many steps make one graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tracejit.gpu_nvptx.driver.host_program import HostBranch, HostLoop, KernelLaunch, Launches, Place, Row

GRAPH_LAUNCHES = 256
"""A loop's graph has about this many launches: enough to hide the host's work, and quick to record."""

Moves = dict[int, Place]
"""Where each base that a loop moves is, in one step."""


class Copy(NamedTuple):
    destination: Place
    source: Place
    nbytes: int


class GraphLoop(NamedTuple):
    """A `while` loop, after its first test. Its graphs take turns, since a step swaps the carries."""

    predicate: Place
    steps: tuple[Launches, Launches]
    """Each is the body, and then the test."""
    predicates: tuple[Place, Place]
    after_odd: Sequence[Copy]
    """What takes the carries home after an odd number of steps."""


def _moved(place: Place, moves: Moves) -> Place:
    start = moves.get(place.base)
    return place if start is None else Place(start.base, start.offset + place.offset)


def _launches(steps: Sequence[Any], moves: Moves) -> list[KernelLaunch]:
    return [x._replace(table=[_moved(y, moves) for y in x.table]) for step in steps for x in step.kernels]


def _carries(loop: HostLoop, step: int) -> Moves:
    return {swap.bases[n]: swap.homes[(n + step) % 2] for swap in loop.swaps for n in (0, 1)}


def _run_of_steps(loop: HostLoop, count: int, first_rows: Sequence[Place]) -> Launches:
    """The steps over `count` rows in a run, of which these are the lowest."""
    kernels = []
    for step in range(count):
        position = count - 1 - step if loop.reverse else step
        rows = {x.base: Place(y.base, y.offset + position * x.nbytes) for x, y in zip(loop.rows, first_rows)}
        kernels += _launches(loop.body, _carries(loop, step) | rows)
    return Launches(kernels)


def _homewards(loop: HostLoop) -> list[Copy]:
    return [Copy(*swap.homes, swap.nbytes) for swap in loop.swaps]


def _counted(loop: HostLoop) -> list[Any]:
    """A loop over runs of steps, and the steps that are left. A run is even, so it swaps nothing."""

    def rows_from(position: int) -> list[Place]:
        return [Place(x.stacked.base, x.stacked.offset + position * x.nbytes) for x in loop.rows]

    run = max(GRAPH_LAUNCHES // max(len(_launches(loop.body, {})), 1) // 2, 1) * 2
    runs, rest = divmod(loop.length, run) if loop.length >= 2 * run else (0, loop.length)
    made: list[Any] = []
    if runs:
        body = _run_of_steps(loop, run, [Place(x.base) for x in loop.rows])
        starts = rows_from(rest if loop.reverse else 0)
        rows = [Row(x.base, start, run * x.nbytes) for x, start in zip(loop.rows, starts)]
        made.append(loop._replace(body=_joined([body]), length=runs, rows=rows, swaps=()))
    made.append(_run_of_steps(loop, rest, rows_from(0 if loop.reverse else runs * run)))
    return made + _homewards(loop) * (rest % 2)


def _conditional(loop: HostLoop, predicate: Place) -> list[Any]:
    even, odd = _carries(loop, 0), _carries(loop, 1)
    first, second = (
        Launches(_launches(loop.body, before) + _launches(loop.test, after))
        for before, after in ((even, odd), (odd, even))
    )
    predicates = _moved(predicate, odd), _moved(predicate, even)
    rest = GraphLoop(predicates[1], (first, second), predicates, _homewards(loop))
    return [Launches(_launches(loop.test, even)), rest]


def _rewritten(step: Any, failure: Place) -> list[Any]:
    if isinstance(step, HostBranch):
        return [step._replace(blocks=[unrolled(block, failure) for block in step.blocks])]
    if not isinstance(step, HostLoop):
        return [step]
    loop = step._replace(body=unrolled(step.body, failure), test=unrolled(step.test, failure))
    inside = [*loop.body, *loop.test]
    if not all(isinstance(x, Launches) for x in inside):
        return [loop]
    if loop.predicate is None:
        return _counted(loop)
    # The host must look at a failed check before it trusts a predicate.
    has_check = any(failure in launch.table for launch in _launches(inside, {}))
    return [loop] if has_check or loop.rows or not inside else _conditional(loop, loop.predicate)


def _joined(steps: Iterable[Any]) -> list[Any]:
    made: list[Any] = []
    for step in steps:
        if isinstance(step, Launches) and made and isinstance(made[-1], Launches):
            made[-1] = Launches(made[-1].kernels + step.kernels)
        elif not isinstance(step, Launches) or step.kernels:
            made.append(step)
    return made


def unrolled(steps: Sequence[Any], failure: Place) -> list[Any]:
    """A host program's steps, whose sizes must be numbers. `failure` is where its checks report."""
    return _joined(made for step in steps for made in _rewritten(step, failure))
