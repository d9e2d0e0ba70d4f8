"""What libraries use of `jax._src.dtypes`, and the small dtypes that can be named but not computed in."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tracejit.numpy import scalar_types

SMALL_TYPES = {
    name: scalar_types.ScalarType(np.dtype(getattr(ml_dtypes, name)))
    for name in dir(ml_dtypes)
    if name.startswith(("float4", "float6", "float8", "int", "uint"))
}


class ExtendedDType:
    """The base of a library's own dtypes. No array can have one."""


def supports_inf(dtype: Any) -> bool:
    """Whether a dtype has infinities."""
    with np.errstate(all="ignore"):
        is_float = scalar_types.issubdtype(dtype, np.inexact)
        return is_float and bool(np.isinf(np.array(np.inf).astype(np.dtype(dtype))))
