"""Which of JAX's modules are placeholders."""

from __future__ import annotations

import types

import numpy as np

from tracejit.compat.narrowing import narrowed_operand
from tracejit.compat.placeholders import declaration, unavailable
from tracejit.compat.registry import provide


def _below(package: str, names: str) -> list[str]:
    return [f"{package}.{name}" for name in names.split()]


_NO_XLA = "tracejit has a compiler and a runtime of its own, with none of XLA's parts."

unavailable(
    *_below("jax._src", "cudnn pallas tpu_custom_call"),
    *_below("jax.experimental", "mosaic pallas rnn"),
    reason="tracejit does not run kernels that are written for Pallas, cuDNN or a TPU.",
)
unavailable(
    *_below("jax", "ffi interpreters.pxla lib"),
    *_below("jax._src", "compiler interpreters.pxla lib"),
    *_below("jax.experimental", "array_serialization buffer_callback compute_on"),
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
unavailable("jax._src.test_util", reason="It is for JAX's own tests. jax.test_util has check_grads.")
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
