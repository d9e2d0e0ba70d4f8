"""Where a compiled function's time goes. A thread samples which kernel is running, so none is slowed."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracejit.kernels.costs import traffic
from tracejit.kernels.ir.steps import CustomKernel, ForeignCall, Kernel, Step
from tracejit.lower_mlir.cpu.pipeline import compile_program
from tracejit.lower_mlir.cpu.probes import SYMBOL
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.executable import Executable
from tracejit.runtime.native.target import Target
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import pinned
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Program
from tracejit.trace.tracing.tracer import outside_trace

_INTERVAL = 2e-4
"""The seconds between samples."""
_SHOWN_SHARE = 0.002
"""Kernels with less of the time than this are summed in one line."""


@dataclasses.dataclass(frozen=True)
class ProfileEntry:
    """One kernel, or one call to Python or LAPACK. The figures are for one call of the function."""

    name: str
    sources: tuple[Source, ...]
    runs: float
    seconds: float
    flops: float
    """Operations on floats. An elementary function counts as one. NaN for a Fourier transform."""
    bytes: float
    """Those of the elements that it reads and writes, each counted once a run."""

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else float("nan")

    @property
    def gigabytes(self) -> float:
        """Each second."""
        return self.bytes / self.seconds / 1e9 if self.seconds else float("nan")


@dataclasses.dataclass(frozen=True, repr=False)
class Profile:
    entries: Sequence[ProfileEntry]
    """In the program's order."""
    seconds: float
    """The mean time of a call."""

    def __iter__(self) -> Iterator[ProfileEntry]:
        return iter(self.entries)

    def __repr__(self) -> str:
        ranked = sorted(self.entries, key=lambda entry: -entry.seconds)
        shown = [entry for entry in ranked if entry.seconds >= _SHOWN_SHARE * self.seconds]
        lines = [f"{'ms':>10} {'share':>6} {'runs':>8} {'GFLOP/s':>8} {'GB/s':>7}  kernel"]
        for x in shown:
            figures = f"{x.seconds / self.seconds:6.1%} {x.runs:8.0f} {x.gflops:8.1f} {x.gigabytes:7.1f}"
            lines.append(f"{1e3 * x.seconds:10.4f} {figures}  {x.name}")
            lines += [f"{'':47}{source.describe().splitlines()[0]}" for source in x.sources]
        rest = self.seconds - sum(entry.seconds for entry in shown)
        hidden = len(ranked) - len(shown)
        others = "the call itself" + f" and {hidden} other kernel{'s' * (hidden > 1)}" * (hidden > 0)
        lines.append(f"{1e3 * rest:10.4f} {rest / self.seconds:6.1%} {'':25}  {others}")
        return "\n".join([*lines, f"{1e3 * self.seconds:10.4f} in all"])


def _entry(step: Step, runs: float, seconds: float) -> ProfileEntry:

    if isinstance(step, CustomKernel):
        nbytes = sum(x.nbytes for x in (*step.operands, *step.results))
        return ProfileEntry(step.summary, step.sources, runs, seconds, float("nan"), runs * nbytes)
    if not isinstance(step, Kernel):
        name = step.title if isinstance(step, ForeignCall) else "Python"
        return ProfileEntry(name, (), runs, seconds, 0, 0)
    return ProfileEntry(step.summary, step.sources, runs, seconds, *(runs * count for count in traffic(step)))


def _sampled(call: Callable[[], object], marker: np.ndarray, seconds: float) -> tuple[list[int], int, float]:
    """The values that `marker` was seen to hold, the number of calls, and the time that they took."""
    seen: list[int] = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_INTERVAL):
            seen.append(marker.item())

    watcher, calls, start = threading.Thread(target=watch), 0, time.perf_counter()
    watcher.start()
    try:
        while not calls or time.perf_counter() - start < seconds:
            call()
            calls += 1
        return seen, calls, time.perf_counter() - start
    finally:
        done.set()
        watcher.join()


def profile(program: Program, operands: Sequence[Array], target: Target, seconds: float) -> Profile:
    """Run a simplified Program again and again for about this long."""

    with outside_trace():
        lowered, objects = compile_program(program, target, probed=True)
        probes, arguments = lowered.probes, list(map(pinned, operands))
        assert probes
        with llvm_jit.compile_lock:
            executable = Executable(objects, lowered.layout, {SYMBOL: probes.table.ctypes.data})
        invoke = executable.bind(
            Concrete, [(x.type, None) for x in arguments], [(x, False) for x in program.output_types]
        )
        results = invoke(*arguments)
        assert results is not None
        probes.table[...] = 0
        seen, calls, elapsed = _sampled(lambda: invoke(*arguments), probes.table[0, :1], seconds)
    shares = np.bincount(np.array(seen, np.int64), minlength=probes.table.shape[1]) / max(len(seen), 1)
    runs, each = probes.table.sum(0) / calls, elapsed / calls
    return Profile([_entry(step, runs[n], shares[n] * each) for step, n in probes.numbers.items()], each)
