"""Which of JAX's modules are placeholders."""

from __future__ import annotations

import types

import numpy as np

from tracejit.compat.narrowing import narrowed_operand
from tracejit.compat.placeholders import declaration, placeholder, unavailable
from tracejit.compat.registry import provide


def _lacking(module: str, names: str, reason: str) -> None:
    """Placeholders for single names of a module that has real ones too."""
    provide(module, **{name: placeholder(f"{module}.{name}", reason) for name in names.split()})


def _below(package: str, names: str) -> list[str]:
    return [f"{package}.{name}" for name in names.split()]


_NO_XLA = "tracejit has a compiler and a runtime of its own, with none of XLA's parts."

unavailable(
    *_below("jax._src", "cudnn pallas tpu_custom_call"),
    *_below("jax.experimental", "mosaic pallas rnn"),
    "jax.extend.pallas",
    reason="tracejit does not run kernels that are written for Pallas, cuDNN or a TPU.",
)
unavailable(
    *_below("jax", "ffi interpreters.pxla lib"),
    *_below("jax._src", "compiler interpreters.pxla lib"),
    *_below("jax.experimental", "array_serialization buffer_callback compute_on"),
    *_below("jax.experimental", "custom_partitioning jax2tf roofline scheduling_groups"),
    *_below("jax.experimental", "serialize_executable topologies transfer xla_metadata"),
    *_below("jax.extend", "ifrt_programs lowering mlir sharding xla"),
    reason=_NO_XLA,
)
unavailable(
    *_below("jax._src", "earray hijax literals state"),
    "jax.experimental.hijax",
    reason="tracejit's values are arrays and pytrees of them, and it has no other types.",
)
unavailable("jax._src.test_util", reason="It is for JAX's own tests. jax.test_util has check_grads.")
_lacking("jax.lax", "rng_uniform", "tracejit has no generator with a hidden state. Use random.uniform.")
_lacking("jax.lax", "precv psend", "A send and its receive are one operation here. Use lax.ppermute.")
_lacking("jax.nn", "get_scaled_dot_general_config", "tracejit does not compute in float8 or float4.")
_lacking(
    "jax.extend.backend",
    "backend_xla_version get_compile_options ifrt_proxy register_backend_cache register_backend_factory",
    _NO_XLA,
)
_lacking(
    "jax.extend.random",
    "define_prng_impl random_seed rbg_prng_impl seed_with_impl threefry2x32_p threefry_prng_impl "
    "unsafe_rbg_prng_impl",
    "tracejit's keys have one generator, Threefry. Use random.key.",
)
_lacking(
    "jax.extend.core",
    "AbstractToken CallPrimitive Token array_types call_impl nonempty_axis_env_DO_NOT_USE "
    "unsafe_am_i_under_a_jit_DO_NOT_USE unsafe_am_i_under_a_vmap_DO_NOT_USE unsafe_get_axis_names_DO_NOT_USE",
    "tracejit has one tracer, and none of these parts of JAX's. See tracejit.extend.",
)
_lacking(
    "jax.extend.linear_util", "cache", "A wrapped function has no key here. Use jit, which caches traces."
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
