"""Programs on JAX's libraries, unmodified, on JAX and under `python -m tracejit`.

python benchmarks/libraries.py [PROGRAM ...] [--report]

Each program has a new process for each engine in each round, with no disk cache. --report writes the figures
into the README and the manual.
"""

import argparse
import json
import os
import pathlib
import re
import statistics
import subprocess
import sys
import time

import numpy as np

ROOT = pathlib.Path(__file__).resolve().parent.parent
NAMES = re.findall(r"@program\(.*\)\ndef (\w+)", (ROOT / "benchmarks/library_programs.py").read_text())
ROUNDS, SECONDS = 3, 0.5


def measure(name):
    """Prints the seconds of the first call, the median of later ones, and a sample of the result."""
    import jax
    from library_programs import PROGRAMS

    build, tolerance, x64 = PROGRAMS[name]
    jax.config.update("jax_enable_x64", x64)
    jax.jit(lambda x: x + 1)(1.0).block_until_ready()  # each engine loads its compiler
    function, *args = build()
    jax.block_until_ready(args)

    def call():
        start = time.perf_counter()
        result = jax.block_until_ready(function(*args))
        return time.perf_counter() - start, result

    (first, result), times = call(), [call()[0] for _ in range(5)]
    while sum(times) < SECONDS:
        times.append(call()[0])
    values = [np.asarray(x, float).ravel()[:400].tolist() for x in jax.tree.leaves(result)]
    print(
        json.dumps(
            {"first": first, "run": statistics.median(times), "values": values, "tolerance": tolerance}
        )
    )


def run(name, *prefix):
    variables = {"JAX_PLATFORMS": "cpu", "TRACEJIT_DEVICE": "cpu", "TRACEJIT_CACHE_DIR": "off"}
    command = [sys.executable, *prefix, __file__, "--measure", name]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def compare(name, rounds):
    """The least seconds over the rounds: (tracejit, JAX) for a later call, and then for the first."""
    pairs = [(run(name, "-m", "tracejit"), run(name)) for _ in range(rounds)]
    ours, theirs = pairs[0]
    for x, y in zip(ours["values"], theirs["values"], strict=True):
        np.testing.assert_allclose(x, y, rtol=ours["tolerance"], atol=ours["tolerance"], err_msg=name)
    return [min(pair[side][key] for pair in pairs) for key in ("run", "first") for side in (0, 1)]


def write(page, section, text):
    start, end = f"<!-- {section}: written by benchmarks/libraries.py -->\n", f"\n<!-- end of {section} -->"
    before, rest = (ROOT / page).read_text().split(start)
    (ROOT / page).write_text(before + start + text + end + rest.split(end)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(NAMES))
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--report", action="store_true")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure)
    if set(options.programs) - set(NAMES) or (options.report and options.programs):
        parser.error(f"the programs are {', '.join(NAMES)}, and --report takes them all")
    table = [
        "| Program | tracejit, ms | JAX, ms | x JAX | First call, s | JAX's, s | x JAX |",
        "|---|" + "--:|" * 6,
    ]
    print(*table, sep="\n")
    ratios = []
    for name in options.programs or NAMES:
        ours, theirs, first, their_first = compare(name, options.rounds)
        ratios.append((theirs / ours, their_first / first))
        later = f"{ours * 1e3:.3g} | {theirs * 1e3:.3g} | {ratios[-1][0]:.1f}"
        table.append(f"| `{name}` | {later} | {first:.2f} | {their_first:.2f} | {ratios[-1][1]:.1f} |")
        print(table[-1], flush=True)
    speed, start = map(statistics.geometric_mean, zip(*ratios))
    summary = (
        f"{len(ratios)} programs in Diffrax, BlackJAX, NumPyro, Optimistix and Flax run "
        f"**{speed:.1f}x** as fast as on JAX,\n"
        f"and their first calls are **{start:.1f}x** as fast, as geometric means."
    )
    print(summary)
    if options.report:
        write("README.md", "libraries", summary)
        write("docs/performance.md", "libraries", "\n".join([summary, "", *table]))


if __name__ == "__main__":
    main()
