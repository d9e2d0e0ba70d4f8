"""Which of JAX's modules are placeholders."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.compat.narrowing import narrowed_operand
from tracejit.compat.placeholders import declaration, placeholder, unavailable
from tracejit.compat.registry import provide


def _below(package: str, names: str) -> list[str]:
    return [f"{package}.{name}" for name in names.split()]


_NO_XLA = "tracejit has a compiler and a runtime of its own, with none of XLA's parts."
_NO_PROFILER = "tracejit has no XLA profiler. tracejit.explain shows a function's kernels."

unavailable(
    *_below("jax._src", "cudnn pallas tpu_custom_call"),
    *_below("jax.experimental", "mosaic pallas rnn"),
    reason="tracejit does not run kernels that are written for Pallas, cuDNN or a TPU.",
)
unavailable(
    *_below("jax", "ffi interpreters.pxla lib"),
    *_below("jax._src", "compiler interpreters.pxla lib"),
    *_below("jax.experimental", "array_serialization buffer_callback colocated_python compute_on"),
    *_below("jax.experimental", "custom_partitioning jax2tf roofline scheduling_groups"),
    *_below("jax.experimental", "serialize_executable topologies transfer xla_metadata"),
    *_below("jax.extend", "ifrt_programs mlir sharding xla"),
    reason=_NO_XLA,
)
unavailable(
    *_below("jax._src", "earray hijax literals state"),
    "jax.experimental.hijax",
    reason="tracejit's values are arrays and pytrees of them, and it has no other types.",
)
unavailable("jax.experimental.jet", reason="tracejit has no Taylor mode. Nest jvp instead.")

provide(
    "jax.experimental.hijax",
    **{
        name: declaration(f"jax.experimental.hijax.{name}")
        for name in ("aval_method", "aval_property", "register_hitype")
    },
    control_flow_allowed_effects=types.SimpleNamespace(
        add_type=declaration("jax.experimental.hijax.control_flow_allowed_effects.add_type")
    ),
)
provide("jax.interpreters.xla", canonicalize_dtype_handlers={np.ndarray: narrowed_operand})


class TraceAnnotation(contextlib.nullcontext[None]):
    """A label for a profile. None is ever being recorded, and then it does nothing in JAX either."""

    def __init__(self, name: str, **details: Any) -> None:
        super().__init__()


def annotate_function(func: Callable[..., Any], name: str | None = None, **details: Any) -> Any:
    """The function itself: see `TraceAnnotation`."""
    return func


provide(
    "jax.profiler",
    StepTraceAnnotation=TraceAnnotation,
    TraceAnnotation=TraceAnnotation,
    annotate_function=annotate_function,
    **{
        name: placeholder(f"jax.profiler.{name}", _NO_PROFILER)
        for name in ("ProfileOptions", "save_device_memory_profile", "start_server", "start_trace")
        + ("device_memory_profile", "stop_server", "stop_trace", "trace")
    },
)
