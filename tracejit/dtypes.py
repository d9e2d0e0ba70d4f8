"""Questions about dtypes."""

from __future__ import annotations

from typing import Any

from tracejit.numpy import scalar_types
from tracejit.numpy.scalar_types import canonicalize_dtype
from tracejit.trace.boundary import publish
from tracejit.trace.dtypes import extended, prng_key

__all__ = ["canonicalize_dtype", "extended", "issubdtype", "prng_key", "result_type"]


def issubdtype(a: Any, b: Any) -> bool:
    """Whether a dtype is, or belongs to, another or a category such as `floating` or `prng_key`."""
    return scalar_types.issubdtype(a, b)


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The promoted dtype of arrays, numbers and dtypes, and on request whether it is weak."""
    dtype, weak = scalar_types.result_kind("result_type", args)
    return (dtype, bool(weak)) if return_weak_type_flag else dtype


publish(globals())
