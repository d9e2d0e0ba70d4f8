"""Moving an array to a device, and refusing to move one unasked."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.execution.backends import backend_of
from tracejit.runtime.devices import Device, current_device
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import (
    ROUTED_CLASSES,
    NominalArray,
    Placed,
    Residence,
    Sharded,
    is_plain,
    shard_of,
)
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import current_trace, is_tracer


def put(x: Array, device: Device | None) -> Array:
    """`x`, committed to a device. With None it stays on its own, or if it has none goes to the default."""
    if shard := shard_of(x):
        return Sharded(dataclasses.replace(shard, local=put(shard.local, device)), x.type, x.weakness)
    if is_tracer(x) or current_trace.get() or (device is None and (is_plain([x]) or type(x) is NominalArray)):
        return x
    residence = x.residence if isinstance(x, Placed) else None
    if residence and residence.device == device:
        x = Placed(dataclasses.replace(residence, committed=True), x.type, x.weakness)
    elif device or not residence:
        moved = Residence(device or current_device(), device is not None, x.to_numpy())
        x = Placed(moved, x.type, x.weakness)
    backend_of(x.device).upload(x)
    return x


def is_off_host(x: Any) -> bool:
    """Whether `x` is an array in a device's own memory."""
    return type(x) in ROUTED_CLASSES and not x.is_deleted() and backend_of(x.device).has_own_memory


def refuse_transfers(name: str, operands: Sequence[Any], device: Device) -> None:
    """For `strict_mode`, in an operation that runs on `device`. Scalars may go to a GPU, as numbers do."""
    if backend_of(device).has_own_memory:
        way = "the host to the GPU"
        moved = [
            x for x in operands if isinstance(x, np.ndarray | Concrete) and x.ndim and not is_off_host(x)
        ]
    else:
        way, moved = "the GPU to the host", list(filter(is_off_host, operands))
    if moved:
        raise located(
            RuntimeError,
            f"{name} would copy an array of shape {moved[0].shape} from {way}, which strict_mode refuses. "
            "Move it with device_put.",
        )
