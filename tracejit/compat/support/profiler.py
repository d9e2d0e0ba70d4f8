"""`jax.profiler`: a timeline of operations, jitted calls and compilations, in a file that Perfetto opens."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gzip
import json
import os
import pathlib
import platform
import time
from collections.abc import Callable, Iterator
from typing import Any

from tracejit.api.jit.jitted import jitted_functions
from tracejit.compat.narrowing import function_rules
from tracejit.compat.placeholders import placeholder
from tracejit.compat.registry import provide
from tracejit.runtime import timeline
from tracejit.runtime.mpi.ranks import process_index
from tracejit.trace.boundary import array_rules, public
from tracejit.trace.errors import located
from tracejit.trace.errors.warnings import warn
from tracejit.trace.tracing.tracer import current_trace

_undo = contextlib.ExitStack()
"""What `stop_trace` has to do."""


class TraceAnnotation:
    """A `with` block that appears in the timeline under a name, with the details."""

    def __init__(self, name: str, /, **details: Any) -> None:
        self._span = functools.partial(timeline.span, name, **details)
        self._open: list[Any] = []

    def __enter__(self) -> None:
        self._open.append(self._span())
        self._open[-1].__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._open.pop().__exit__(None, None, None)


def annotate_function(func: Callable[..., Any], name: str | None = None, **details: Any) -> Any:
    """`func`, each of whose calls appears in the timeline."""
    return timeline.span(name or getattr(func, "__qualname__", None) or repr(func), **details)(func)


@dataclasses.dataclass
class ProfileOptions:
    """With a `host_tracer_level` of 0 only annotations, jitted calls and compilations are recorded.

    The other levels are for tracers of Python's calls and of devices, which tracejit does not have.
    """

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 0
    advanced_configuration: dict[str, Any] = dataclasses.field(default_factory=dict)


def _timed(intercept: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if current_trace.get() is not None:  # it is only being traced
        return intercept(function, args, kwargs)
    with timeline.span(function.__name__):
        return intercept(function, args, kwargs)


def _write(path: pathlib.Path, start: int) -> None:
    """End the recording, and save it in the Trace Event format, whose unit is the microsecond."""
    events, timeline.events = timeline.events or [], None
    rows = [
        {"name": x.name, "ph": "X", "pid": process_index(), "tid": x.thread, "args": x.details}
        | {"ts": (x.start - start) / 1000, "dur": (x.end - x.start) / 1000}
        for x in events
    ]
    with gzip.open(path, "wt", encoding="utf-8") as file:
        json.dump({"traceEvents": rows}, file, default=str)


@public
def start_trace(
    log_dir: str | os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: ProfileOptions | None = None,
) -> None:
    """Record until `stop_trace`, which writes a file `*.trace.json.gz` under `log_dir/plugins/profile`."""
    options = profiler_options or ProfileOptions()
    if timeline.events is not None:
        raise located(
            RuntimeError, "start_trace: a profile is already being recorded. Call stop_trace first."
        )
    if "://" in os.fspath(log_dir):
        raise located(ValueError, f"start_trace: expected a local folder, but got {log_dir!r}.")
    if create_perfetto_link:
        problem = "tracejit serves no link. Leave out create_perfetto_link, and open the file in Perfetto"
        raise located(NotImplementedError, f"start_trace: {problem}.")
    if options.python_tracer_level or options.device_tracer_level or options.advanced_configuration:
        warn("start_trace: of the profiler's options, only host_tracer_level has an effect.")
    folder = pathlib.Path(log_dir, "plugins", "profile", time.strftime("%Y_%m_%d_%H_%M_%S")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter_ns()
    _undo.callback(_write, folder / f"{platform.node()}.{os.getpid()}.{start}.trace.json.gz", start)
    for hook in (array_rules, function_rules) if options.host_tracer_level else ():
        _undo.callback(setattr, hook, "intercept", hook.intercept)
        hook.intercept = functools.partial(_timed, hook.intercept)
    timeline.events = []
    for reference in list(jitted_functions.values()):
        if (state := reference()) is not None:
            state.forget_fast_paths()  # which record nothing


@public
def stop_trace() -> None:
    """End the recording, and write its file."""
    if timeline.events is None:
        raise located(RuntimeError, "stop_trace: no profile is being recorded. Call start_trace first.")
    _undo.close()


@contextlib.contextmanager
def trace(log_dir: str | os.PathLike[str], *args: Any, **options: Any) -> Iterator[None]:
    """`start_trace` and `stop_trace` around a `with` block."""
    start_trace(log_dir, *args, **options)
    try:
        yield
    finally:
        stop_trace()


_NO_SERVER = "tracejit has no profiler server. Record with jax.profiler.trace."
_NO_ALLOCATIONS = (
    "tracejit does not record where arrays are made. memory_analysis() gives a function's needs."
)

provide(
    "jax.profiler",
    ProfileOptions=ProfileOptions,
    StepTraceAnnotation=TraceAnnotation,
    TraceAnnotation=TraceAnnotation,
    annotate_function=annotate_function,
    start_trace=start_trace,
    stop_trace=stop_trace,
    trace=trace,
    **{
        name: placeholder(f"jax.profiler.{name}", _NO_SERVER)
        for name in ("register_subprocess", "start_server", "stop_server")
    },
    **{
        name: placeholder(f"jax.profiler.{name}", _NO_ALLOCATIONS)
        for name in ("device_memory_profile", "save_device_memory_profile")
    },
)
