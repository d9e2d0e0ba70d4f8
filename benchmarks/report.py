"""Write the figures of `run.py --json` into README.md, docs/performance.md and its chart.

    python benchmarks/report.py first.json second.json third.json

Of several runs, it takes the one with the middle geometric mean over the best peer. It replaces only the
text between the pages' markers: the sentences that name the machine and the peers' versions are yours.
"""

import argparse
import json
import re
import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from run import ratios
from workloads import WORKLOADS

ROOT = Path(__file__).resolve().parent.parent
NAMES = {"jax": "JAX", "torch": "PyTorch", "torch.compile": "torch.compile", "numba": "Numba"}


def means(rows):
    """The geometric mean of each of `ratios`."""
    return [statistics.geometric_mean(column) for column in zip(*map(ratios, rows.values()))]


def summary(rows):
    over_jax, over_best, compiling = (f"**{mean:.1f}x**" for mean in means(rows))
    ran = {engine: sum(engine in row for row in rows.values()) for engine in NAMES}
    return [
        f"As geometric means over {len(rows)} workloads, tracejit runs {over_jax} as fast as JAX, "
        f"and {over_best} as fast as",
        "the best peer, which is the fastest other library on each workload. "
        f"It compiles {compiling} as fast as JAX.",
        f"JAX ran {ran['jax']} of the workloads, PyTorch {ran['torch']}, "
        f"`torch.compile` {ran['torch.compile']} and Numba {ran['numba']}.",
    ]


def table(rows):
    yield "| Workload | tracejit, ms | JAX, ms | Best peer, ms | x JAX | x best | x compile |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for name, row in rows.items():
        ms = {engine: f"{1e3 * figures['steady']:.3g}" for engine, figures in row.items()}
        best = min(row.keys() & NAMES.keys(), key=lambda engine: row[engine]["steady"])
        gains = " | ".join(f"{ratio:.2f}" for ratio in ratios(row))
        yield f"| `{name}` | {ms['tracejit']} | {ms['jax']} | {NAMES[best]} {ms[best]} | {gains} |"


def replace(page, part, lines):
    """Put `lines` between the page's markers for `part`."""
    start, end = f"<!-- {part}: written by benchmarks/report.py -->", f"<!-- end of {part} -->"
    marked = "\n".join([start, *lines, end])
    text, count = re.subn(f"{start}.*?{end}", lambda _: marked, page.read_text("utf-8"), flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{page} should have one pair of markers for its {part}, but has {count}.")
    page.write_text(text, "utf-8")


def chart(rows, path):
    figure = Figure(figsize=(7, 0.26 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    over_jax, over_best, _ = zip(*map(ratios, rows.values()))
    axes.barh(list(rows), [ratio - 1 for ratio in over_best], left=1, height=0.6, label="the best peer")
    axes.plot(over_jax, list(rows), "k.", label="JAX")
    axes.axvline(1, color="black", linewidth=0.8)
    left = min(0.5, 0.9 * min(over_best))
    axes.set(xscale="log", xlim=(left, 1.3 * max(over_jax)), ylim=(len(rows) - 0.4, -0.6))
    ticks = [tick for tick in (0.5, 1, 2, 5, 10, 20, 50, 100) if tick <= axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.legend(title="tracejit's speed over", loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tracejit"}):
        figure.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", nargs="+", type=Path, help="a file for each run")
    runs = {path: json.loads(path.read_text()) for path in parser.parse_args().figures}
    for path, rows in runs.items():
        if missing := [name for name in WORKLOADS if "tracejit" not in rows.get(name, {})]:
            parser.error(f"{path} has no time for tracejit on {', '.join(missing)}.")
    middle = sorted(runs, key=lambda path: means(runs[path])[1])[(len(runs) - 1) // 2]
    rows, performance = runs[middle], ROOT / "docs" / "performance.md"
    replace(ROOT / "README.md", "summary", summary(rows))
    replace(performance, "summary", summary(rows))
    replace(performance, "table", table(rows))
    chart(rows, performance.with_suffix(".svg"))
    print(f"From {middle}:", *summary(rows), sep="\n")


if __name__ == "__main__":
    main()
