"""The long run of random programs and damaged files: `python -m tests.fuzz --first 500 --programs 100`."""

import argparse
import collections
import functools
import os
import sys
import textwrap
import time

from tqdm import tqdm

from tests.fuzz import coverage
from tests.fuzz.tasks import perform, tasks_for
from tests.fuzz.workers import outcomes
from tracejit.runtime.settings import usable_cpus

FULL_RUN = 20_000
"""A run of this many programs on the CPU fails unless it covers everything."""


def report(kind, names, counts):
    """Print how many programs compiled each name, and return the names that none did."""
    missing = sorted(name for name in names if not counts[name])
    listed = ", ".join(f"{name}:{counts[name]}" for name in sorted(names, key=lambda x: (counts[x], x)))
    print(f"{len(names) - len(missing)} of {len(names)} {kind} were compiled, in this many programs each:")
    print(textwrap.fill(listed, 110, initial_indent="  ", subsequent_indent="  "))
    return missing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=FULL_RUN, help="the number of seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=usable_cpus())
    parser.add_argument("--device", default="cpu", help="cpu, gpu or gpu-sim")
    parser.add_argument(
        "--shrink", action="store_true", help="let small programs take the paths of large ones"
    )
    parser.add_argument(
        "--dynamic", action="store_true", help="compile for dynamic sizes, and run at several"
    )
    options = parser.parse_args()
    if options.programs < 1 or options.processes < 1 or options.first < 0:
        parser.error("--programs and --processes must be positive, and --first cannot be negative")
    # Cached code would skip the compiler under test, and idle BLAS threads would spin.
    os.environ.update(TRACEJIT_CACHE_DIR="off", OPENBLAS_NUM_THREADS="1")
    tasks = list(tasks_for(range(options.first, options.first + options.programs), options.dynamic))
    counts, failed, start = collections.Counter(), [], time.monotonic()
    running = outcomes(functools.partial(perform, options.device, options.shrink), tasks, options.processes)
    for task, covered, failure in tqdm(running, total=len(tasks), disable=None):
        counts.update(covered or ())
        if failure:
            failed.append(task)
            tqdm.write(f"{task.kind}, seed {task.seed}: {failure}")
            sys.stdout.flush()
    missing = []
    if options.dynamic:
        print(f"{counts['dynamic']} of {len(tasks)} programs served several sizes with one compilation")
    elif options.device == "cpu":
        missing += report("dtypes", coverage.every_dtype(), counts)
        missing += report("primitives", coverage.every_primitive() - coverage.BETWEEN_RANKS, counts)
        print("not fuzzed, since they need several ranks:", *sorted(coverage.BETWEEN_RANKS))
    if missing:
        print("never compiled:", *missing)
    for kind, total in collections.Counter(task.kind for task in tasks).items():
        seeds = sorted(task.seed for task in failed if task.kind == kind)
        print(f"{kind}s: {total - len(seeds)} passed, {len(seeds)} failed", *seeds)
    again = "--first SEED --programs 1" + " --shrink" * options.shrink + " --dynamic" * options.dynamic
    print(f"{time.monotonic() - start:.0f} s. To repeat a seed: make fuzz ARGS='{again}'")
    sys.exit(bool(failed or (missing and options.programs >= FULL_RUN)))


if __name__ == "__main__":
    main()
