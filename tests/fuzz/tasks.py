"""What the long run does for a seed."""

from typing import NamedTuple

from tests.fuzz import checks, sizes

DAMAGE_EVERY = 20


class Task(NamedTuple):
    kind: str
    seed: int


def tasks_for(seeds, dynamic=False):
    """A program for every seed, and damaged files as well for some."""
    for seed in seeds:
        yield Task("dynamic program" if dynamic else "program", seed)
        if not dynamic and seed % DAMAGE_EVERY == 0:
            yield Task("damaged file", seed)


def perform(device, shrink, task):
    """Raise on a fault, or return the names of the primitives and dtypes that were compiled."""
    if task.kind == "program":
        return checks.check(task.seed, device, shrink)
    if task.kind == "dynamic program":
        return sizes.check(task.seed, shrink, device)
    from tests.fuzz import damage

    damage.check(task.seed)
    return set()
