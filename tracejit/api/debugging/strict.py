"""What `strict_mode` refuses in a call that the user makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.api.arguments import name_of
from tracejit.execution.device_transfers import is_off_host, refuse_transfers
from tracejit.runtime.devices import CPU
from tracejit.trace.array import Concrete
from tracejit.trace.arrays.conversion import users_operands
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

_EXPLICIT_TRANSFERS = frozenset(
    {"array", "asarray", "device_get", "device_put", "from_dlpack", "map", "to_device", "tree_map"}
)
"""Functions that may move data between devices: the user asked for that, or a callback decides."""
_CONVERSIONS = {
    "__array__": "NumPy",
    **{f"__{name}__": f"{name}()" for name in ("bool", "complex", "float", "index", "int")},
}


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make the call, refusing implicit transfers. The libraries refuse rank promotion of `users_operands`."""
    name, operands = name_of(function), pytree.flatten((args, kwargs))[0]
    if name in _CONVERSIONS and is_off_host(args[0]):
        raise located(
            RuntimeError,
            f"{_CONVERSIONS[name]} would copy a {args[0].type} array from the GPU to the host, which "
            "strict_mode refuses. Fetch it with device_get, .item() or .tolist().",
        )
    token = users_operands.set(operands)
    try:
        result = function(*args, **kwargs)
    finally:
        users_operands.reset(token)
    kinds = (Concrete, np.ndarray, np.generic) if name.startswith("array_") else Concrete  # NumPy's protocols
    arrays = [y for y in pytree.flatten(result)[0] if isinstance(y, kinds)]
    if arrays and name.strip("_") not in _EXPLICIT_TRANSFERS and not name.endswith("_like"):
        refuse_transfers(name.strip("_"), operands, next((y.device for y in arrays if is_off_host(y)), CPU))  # type: ignore[arg-type]
    return result
