"""The table and the chart of docs/performance.md, from the figures of `run.py --json`.

    python benchmarks/report.py figures.json docs/performance.svg
"""

import argparse
import json

import matplotlib
from matplotlib.figure import Figure
from run import ratios

NAMES = {"jax": "JAX", "torch": "PyTorch", "torch.compile": "torch.compile", "numba": "Numba"}


def table(rows):
    print("| Workload | tracejit, ms | JAX, ms | Best peer, ms | x JAX | x best | x compile |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, row in rows.items():
        ms = {engine: f"{1e3 * figures['steady']:.3g}" for engine, figures in row.items()}
        best = min(row.keys() & NAMES.keys(), key=lambda engine: row[engine]["steady"])
        gains = " | ".join(f"{ratio:.2f}" for ratio in ratios(row))
        print(f"| `{name}` | {ms['tracejit']} | {ms['jax']} | {NAMES[best]} {ms[best]} | {gains} |")


def chart(rows, path):
    figure = Figure(figsize=(7, 0.26 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    over_jax, over_best, _ = zip(*map(ratios, rows.values()))
    axes.barh(list(rows), [ratio - 1 for ratio in over_best], left=1, height=0.6, label="the best peer")
    axes.plot(over_jax, list(rows), "k.", label="JAX")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.5, 1.3 * max(over_jax)), ylim=(len(rows) - 0.4, -0.6))
    ticks = [tick for tick in (0.5, 1, 2, 5, 10, 20, 50, 100) if tick <= axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.legend(title="tracejit's speed over", loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tracejit"}):
        figure.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures")
    parser.add_argument("chart")
    options = parser.parse_args()
    with open(options.figures) as file:
        rows = json.load(file)
    table(rows)
    chart(rows, options.chart)
