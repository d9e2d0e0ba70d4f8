"""Gives this package's functions their places in `jax`."""

from __future__ import annotations

import gc
import importlib
import platform
import typing
from typing import Any

import numpy as np

import tracejit
from tracejit import errors
from tracejit.compat import options, spellings
from tracejit.compat.devices import backends
from tracejit.compat.interpreters import linear_util
from tracejit.compat.interpreters.avals import typeof
from tracejit.compat.promotion import TypePromotionError
from tracejit.compat.registry import provide, provider, public_members
from tracejit.compat.support import (  # noqa: F401
    absent,
    api_util,
    dtype_names,
    keywords,
    monitoring,
    profiler,
    tracebacks,
    util,
    window_shapes,
)
from tracejit.compat.support.callbacks import JaxRuntimeError


def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions and the devices, for a bug report, or else return that text."""
    lines = [
        f"jax:      tracejit {tracejit.__version__}, with the interface of JAX {spellings.VERSION_TEXT}",
        f"numpy:    {np.__version__}",
        f"python:   {platform.python_version()}",
        f"devices:  {', '.join(map(str, tracejit.devices()))}",
        f"platform: {platform.platform()}",
    ]
    if return_string:
        return "\n".join(lines)
    print("\n".join(lines))
    return None


def live_arrays(platform: str | None = None) -> list[tracejit.Array]:
    """The arrays on a platform's devices that Python still holds, found by a walk of its heap."""
    wanted = backends.devices(platform)[0].platform
    arrays = [
        x for x in gc.get_objects() if issubclass(type(x), tracejit.Array) and not tracejit.is_tracer(x)
    ]
    return [x for x in arrays if not x.is_deleted() and x.device.platform == wanted]


def _mirror(module: str, original: str, **more: Any) -> None:
    """Let a private module of JAX show all the names of a public one."""
    provider(module)(lambda: public_members(importlib.import_module(original)) | more)


def set_cache_dir(path: str | None) -> None:
    """Set `jax_compilation_cache_dir`."""
    options.OPTIONS.update("jax_compilation_cache_dir", path)


def reset_cache() -> None:
    """There is nothing to reset: the cache's folder is looked up at each use."""


provide(
    "jax", live_arrays=live_arrays, print_environment_info=print_environment_info, **options.CONTEXT_MANAGERS
)
provide("jax.api_util", "jax._src.api_util", shaped_abstractify=typeof, **public_members(api_util))
provide("jax.extend.core", "jax._src.core", DebugInfo=api_util.DebugInfo)
provide("jax.extend.linear_util", "jax._src.linear_util", **public_members(linear_util))
provide("jax.extend.source_info_util", "jax._src.source_info_util", **tracebacks.SOURCE_INFO_UTIL)
provide("jax.monitoring", "jax._src.monitoring", **monitoring.NAMES)
provide("jax._src.traceback_util", **tracebacks.TRACEBACK_UTIL)
provide("jax._src.dispatch", wait_for_tokens=tracejit.effects_barrier)
provide("jax._src.config", config=options.OPTIONS, enable_x64=options.enable_x64, **options.CONTEXT_MANAGERS)
provide("jax.lib", __version__=spellings.VERSION_TEXT)
provide("jax.version", __version__=spellings.VERSION_TEXT, __version_info__=spellings.VERSION)
provide(
    "jax.experimental.compilation_cache.compilation_cache",
    reset_cache=reset_cache,
    set_cache_dir=set_cache_dir,
)
provide(
    "jax.errors",
    JAXIndexError=errors.NonConcreteBooleanIndexError,
    JAXTypeError=errors.ConcretizationTypeError,
    JaxRuntimeError=JaxRuntimeError,
    TracerIntegerConversionError=errors.ConcretizationTypeError,
)
provide("jax.dtypes", TypePromotionError=TypePromotionError)
provide("jax.numpy", **dtype_names.SMALL_TYPES)
provide(
    "jax.typing",  # as a `typing.Union`, which has a name, and to which libraries may add a string
    ArrayLike=typing.Union[tracejit.Array, np.ndarray, np.bool_, np.number, bool, int, float, complex],  # noqa: UP007
)
provide("jax._src.util", **public_members(util))
_mirror("jax._src.ad_checkpoint", "jax.ad_checkpoint")
_mirror("jax._src.api", "jax")
_mirror("jax._src.lax.lax", "jax.lax")
_mirror("jax._src.flatten_util", "jax.flatten_util")
_mirror("jax._src.typing", "jax.typing", Array=tracejit.Array, DType=np.dtype)
_mirror(
    "jax._src.dtypes",
    "jax.dtypes",
    DType=np.dtype,
    ExtendedDType=dtype_names.ExtendedDType,
    supports_inf=dtype_names.supports_inf,
)
