"""Time tracejit on a GPU beside JAX and PyTorch.

    python -m benchmarks.gpu                               every workload, every installed engine
    python -m benchmarks.gpu memory matmul --engines tracejit,torch
    python -m benchmarks.gpu --json figures.json --minutes 7     one part; repeat it until none is left
    TRACEJIT_DEVICE=gpu-sim python -m benchmarks.gpu --small     checks the benchmark; no GPU figures

Each engine has its own process. Engines take turns on a workload for several rounds, and each one's best
median counts. Arguments are on the device beforehand, and every sample ends by waiting for the device.
Results are compared with JAX's, or else PyTorch's, or else tracejit's own on the CPU. An engine that fails
or differs gets no time, and the run exits 1 if that engine is tracejit.

Peers compute at tracejit's precision. "jax.default" and "torch.default" keep their own, which may be
lower, and need agree only to 2%.

The JSON file is rewritten after each workload. With --minutes, the run keeps what the file holds, and starts
no workload after that long. It exits 3 if some are left.

"% copy" is a workload's arguments and results, in bytes a second, over what a large device-to-device copy
reads and writes. "% cuBLAS" is the time of PyTorch's matrix multiplication over tracejit's.
"""

import argparse
import concurrent.futures
import importlib.util
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time

import numpy as np

from benchmarks.gpu import engines as gpu_engines
from benchmarks.gpu.workloads import WORKLOADS

ENGINES = ("tracejit", "jax", "jax.default", "torch", "torch.default", "torch.compile")
DEFAULT_PRECISION_TOLERANCE = 2e-2
UNFINISHED = 3
COMPARISONS = {
    "jax": ("x jax", "speed against JAX", ".2f"),
    "copy": ("% copy", "share of copy bandwidth", ".0%"),
    "cublas": ("% cuBLAS", "share of cuBLAS", ".0%"),
    "jax.default": ("x default", "speed against JAX at its default precision", ".2f"),
    "torch.compile": ("x compile", "speed against torch.compile", ".2f"),
}
"""Each one's column, its line in the summary, and its format."""
ROUNDS, SECONDS_PER_ROUND = 3, 0.15
COPY_BYTES = 1 << 29
NOT_GPU_FIGURES = "THESE TIMES ARE NOT GPU FIGURES: {}. This run only checks results and the benchmark."


class Worker:
    """One engine's process. It is replaced after any failure, which may have ruined its CUDA context."""

    def __init__(self, engine, device):
        self.engine, self.device, self.pool, self.usable = engine, device, None, False

    def start(self):
        """Whether the engine can use the device."""
        if self.pool is None:
            self.pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.usable = self.pool.submit(gpu_engines.start, self.engine, self.device).result()
        return self.usable

    def ask(self, function, *args):
        """What the function returns in that process, or a string if it failed."""
        try:
            self.start()
            return self.pool.submit(function, *args).result()
        except Exception as error:
            self.close()
            return f"{type(error).__name__}: {error}"[:300]

    def close(self):
        if self.pool is not None:
            self.pool.shutdown()
            self.pool = None


def agrees(results, reference, tolerance):
    """Whether every array is close to its reference in norm. NaN never is."""

    def close(a, b):
        a, b = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (a, b))
        return a.shape == b.shape and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)

    return len(results) == len(reference) and all(map(close, results, reference))


def measure(name, workers, cpu, small):
    """{engine: {"first": seconds, "steady": seconds, "bytes": count}} for the engines that got it right."""
    answers = {engine: worker.ask(gpu_engines.prepare, name, small) for engine, worker in workers.items()}
    for engine, answer in answers.items():
        if isinstance(answer, str):
            print(f"  {name}: {engine} failed: {answer}")
    answers = {engine: answer for engine, answer in answers.items() if isinstance(answer, tuple)}
    reference = answers.get("jax") or answers.get("torch") or cpu.ask(gpu_engines.prepare, name, small)
    if isinstance(reference, str):
        print(f"  {name}: the reference failed: {reference}")
        return {}
    row = {}
    for engine, (first, results, nbytes) in answers.items():
        least = DEFAULT_PRECISION_TOLERANCE if engine.endswith(".default") else 0
        if agrees(results, reference[1], max(WORKLOADS[name].tolerance, least)):
            row[engine] = {"first": first, "steady": float("inf"), "bytes": nbytes}
        else:
            print(f"  {name}: {engine} gave a different result")
    for _ in range(1 if small else ROUNDS):
        for engine in list(row):
            seconds = workers[engine].ask(gpu_engines.time_prepared, 0 if small else SECONDS_PER_ROUND)
            if isinstance(seconds, str):
                print(f"  {name}: {engine} failed: {seconds}")
                del row[engine]
            else:
                row[engine]["steady"] = min(row[engine]["steady"], seconds)
    return row


def comparisons(name, row, bandwidth):
    """tracejit's speed relative to peers, to copy bandwidth and to cuBLAS, where this row has them."""
    if "tracejit" not in row:
        return {}
    ours, ceiling, found = row["tracejit"]["steady"], WORKLOADS[name].ceiling, {}
    for peer in (key for key in COMPARISONS if key in row):
        found[peer] = row[peer]["steady"] / ours
    if ceiling == "copy":
        found["copy"] = row["tracejit"]["bytes"] / ours / bandwidth
    if ceiling == "cublas" and "torch" in row:
        found["cublas"] = row["torch"]["steady"] / ours
    return found


def table_row(name, row, engines, found):
    times = [f"{1e3 * row[engine]['steady']:.4f}" if engine in row else "-" for engine in engines]
    shares = [format(found[key], spec) if key in found else "" for key, (*_, spec) in COMPARISONS.items()]
    return table_line(name, times, shares)


def table_line(name, times, shares):
    return (f"{name:22}" + "".join(f"{x:>14}" for x in times) + "".join(f"{x:>10}" for x in shares)).rstrip()


def summary(found):
    """A line for each kind of comparison, with its geometric mean and its worst workload."""
    for key, (_, title, spec) in COMPARISONS.items():
        values = {name: row[key] for name, row in found.items() if key in row}
        if not values:
            yield f"{title}: not measured"
            continue
        mean, worst = statistics.geometric_mean(values.values()), min(values, key=values.get)
        yield (
            f"{title}: geometric mean {mean:{spec}} over {len(values)}; "
            f"worst {values[worst]:{spec}}, {worst}"
        )


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads or groups")
    parser.add_argument("--engines", default=",".join(ENGINES), help=f"any of {','.join(ENGINES)}")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check results anywhere")
    parser.add_argument("--json", help="also write the figures to this file")
    parser.add_argument("--minutes", type=float, help="go on from the JSON file, for about this long")
    options = parser.parse_args()
    if options.minutes is not None and not (options.json and options.minutes >= 0):
        parser.error("--minutes takes a time that is not negative, and needs --json to keep the figures in.")
    options.engines = list(dict.fromkeys(["tracejit", *options.engines.split(",")]))
    known = [*dict.fromkeys(build.group for build in WORKLOADS.values()), *WORKLOADS]
    for kind, given, valid in (("workload", options.names, known), ("engine", options.engines, ENGINES)):
        if unknown := [name for name in given if name not in valid]:
            parser.error(f"there is no {kind} {unknown[0]!r}. Choose from: {', '.join(valid)}.")
    options.device = os.environ.get("TRACEJIT_DEVICE") or "gpu"
    if not re.fullmatch(r"cpu|gpu-sim|gpu(:\d+)?", options.device):
        parser.error(f"TRACEJIT_DEVICE must be cpu, gpu, gpu:N or gpu-sim, but is {options.device!r}.")
    if options.device == "gpu-sim" and not options.small:
        parser.error("the full sizes are far too large for the simulator. Add --small.")
    return options


def save(report, path):
    """A run that is killed leaves the last whole report."""
    if path:
        with open(f"{path}.partial", "w") as file:
            json.dump(report, file, indent=1)
        os.replace(file.name, path)


def resumed(report, options):
    """The report, with the workloads that earlier parts of the same run measured."""
    if options.minutes is None or not os.path.exists(options.json):
        return report | {"workloads": {}, "comparisons": {}}
    try:
        with open(options.json) as file:
            earlier = json.load(file)
        settings = {key: (earlier[key], report[key]) for key in ("device", "small", "engines")}
    except (ValueError, KeyError, TypeError):
        sys.exit(f"{options.json} is not a report of this benchmark. Name another file.")
    settings["card"] = tuple(x.get("card", {}).get("name") for x in (earlier, report))
    for key, (theirs, ours) in settings.items():
        if theirs != ours:
            sys.exit(f"{options.json} was measured with {key} {theirs}, and not {ours}. Name another file.")
    return earlier


def run(options, workers, cpu):
    """Print the table. Return everything measured, and the workloads that there was no time for."""
    on_gpu, began = options.device not in ("cpu", "gpu-sim"), time.monotonic()
    report = {"device": options.device, "small": options.small, "engines": options.engines}
    report["gpu_figures"] = on_gpu and not options.small
    if on_gpu:
        ordinal = int(options.device.partition(":")[2] or 0)
        card = workers["tracejit"].ask(gpu_engines.measure_card, ordinal, COPY_BYTES, 0.5)
        if isinstance(card, str):
            sys.exit(f"{card}\nWithout a GPU, try: TRACEJIT_DEVICE=gpu-sim python -m benchmarks.gpu --small")
        report |= {"card": card[0]._asdict(), "copy_bytes_per_second": card[1]}
        print(f"{card[0].name}, sm_{card[0].capability}; a copy moves {card[1] / 1e9:,.0f} GB/s")
    report = resumed(report, options)
    save(report, options.json)
    real = report["gpu_figures"]
    cause = "the sizes are tiny" if on_gpu else f"the device is {options.device}, and peers run on the CPU"
    if not real:
        print(NOT_GPU_FIGURES.format(cause))
    for engine in options.engines[1:]:
        if not importlib.util.find_spec(engine.partition(".")[0]):
            print(f"{engine} is left out: it is not installed")
            continue
        workers[engine] = Worker(engine, options.device)
        if not workers[engine].start():
            print(f"{engine} is left out: it cannot use the GPU; install its CUDA build")
            workers.pop(engine).close()

    print(table_line("ms", workers, [column for column, *_ in COMPARISONS.values()] if real else ()))
    rows, found, left, is_late = report["workloads"], report["comparisons"], [], False
    for name, build in WORKLOADS.items():
        if options.names and not {name, build.group} & set(options.names):
            continue
        if name not in rows and is_late:
            left.append(name)
            continue
        if name not in rows:
            rows[name] = measure(name, workers, cpu, options.small)
            found[name] = comparisons(name, rows[name], report["copy_bytes_per_second"]) if real else {}
            save(report, options.json)
            is_late = options.minutes is not None and time.monotonic() - began >= 60 * options.minutes
        print(table_row(name, rows[name], workers, found[name]), flush=True)
    print(f"{sum('tracejit' in row for row in rows.values())}/{len(rows)} right")
    print(*summary(found) if real else [NOT_GPU_FIGURES.format(cause)], sep="\n")
    if left:
        print(f"{len(left)} left. Run the same command again to go on.")
    return report, left


def main():
    options = parse_options()
    workers, cpu = {"tracejit": Worker("tracejit", options.device)}, Worker("tracejit", "cpu")
    with tempfile.TemporaryDirectory() as cache:
        # Empty, so that first calls really compile.
        os.environ.update(TRACEJIT_CACHE_DIR=cache, CUDA_CACHE_PATH=cache)
        try:
            report, left = run(options, workers, cpu)
        finally:
            for worker in (*workers.values(), cpu):
                worker.close()
    sys.exit(UNFINISHED if left else any("tracejit" not in row for row in report["workloads"].values()))


if __name__ == "__main__":
    main()
