"""What `strict_mode` refuses in a call that the user makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import name_of
from tracejit.runtime.devices import CPU, Device
from tracejit.trace.array import Concrete
from tracejit.trace.arrays.conversion import users_operands
from tracejit.trace.arrays.placement import Placed
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

_MOVERS = frozenset(
    {"array", "asarray", "device_get", "device_put", "from_dlpack", "map", "to_device", "tree_map"}
)
_FETCHERS = {
    "__array__": "NumPy",
    **{f"__{name}__": f"{name}()" for name in ("bool", "complex", "float", "index", "int")},
}


def _on_gpu(x: Any) -> bool:
    return isinstance(x, Placed) and x.residence is not None and x.residence.device is not CPU


def _on_host(x: Any) -> bool:
    return isinstance(x, np.ndarray | Concrete) and not _on_gpu(x)


def refuse_transfers(name: str, operands: Sequence[Any], device: Device) -> None:
    """For an operation that runs on `device`. Scalars may go to a GPU, as Python's numbers do."""
    for x in operands:
        if _on_gpu(x) if device is CPU else _on_host(x) and x.ndim:
            way = "the GPU to the host" if device is CPU else "the host to the GPU"
            raise located(
                RuntimeError,
                f"{name} would copy an array of shape {x.shape} from {way}, which strict_mode refuses. "
                "Move it with device_put.",
            )


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, operands = name_of(function), pytree.flatten((args, kwargs))[0]
    if name in _FETCHERS and _on_gpu(args[0]):
        raise located(
            RuntimeError,
            f"{_FETCHERS[name]} would copy a {args[0].type} array from the GPU to the host, which "
            "strict_mode refuses. Fetch it with device_get, .item() or .tolist().",
        )
    token = users_operands.set(operands)
    try:
        result = function(*args, **kwargs)
    finally:
        users_operands.reset(token)
    kinds = (Concrete, np.ndarray, np.generic) if name.startswith("array_") else Concrete  # NumPy's protocols
    arrays = [y for y in pytree.flatten(result)[0] if isinstance(y, kinds)]
    if arrays and name not in _MOVERS and not name.endswith("_like"):
        refuse_transfers(name.strip("_"), operands, next((y.device for y in arrays if _on_gpu(y)), CPU))  # type: ignore[arg-type]
    return result
