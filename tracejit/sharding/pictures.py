"""Showing which device holds which part of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.sharding.arrays import sharding_of
from tracejit.sharding.specs import Sharding, as_sharding
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree


def visualize_sharding(shape: Sequence[int], sharding: Any, **style: Any) -> None:
    """Print a grid with a box for each part of an array with one or two axes, which names its devices.

    On several ranks the numbers are ranks. It is plain text, so JAX's options of `style` change nothing.
    """
    name, shape = "visualize_sharding", tuple(shape)
    if len(shape) not in (1, 2):
        raise located(ValueError, f"{name}: expected a shape with one or two axes, but got {shape}.")
    given = as_sharding(name, sharding)
    holders: dict[tuple[int, ...], list[int]] = {}
    for device, index in given.devices_indices_map(shape).items():
        corner = (0, *(part.start or 0 for part in index))[-2:]
        holders.setdefault(corner, []).append(
            device.id if given.is_fully_addressable else device.process_index
        )
    boxes = {
        corner: f"{device.platform.upper()} {','.join(map(str, sorted(x)))}" for corner, x in holders.items()
    }
    rows, columns = (sorted(set(starts)) for starts in zip(*boxes))
    width = max(map(len, boxes.values())) + 2
    rule = "+" + ("-" * width + "+") * len(columns)
    lines = ["|" + "".join(boxes[row, column].center(width) + "|" for column in columns) for row in rows]
    print(rule, *(f"{line}\n{rule}" for line in lines), sep="\n")


def _sharding(operation: str, x: Any) -> Sharding:
    if not isinstance(x, Array):
        raise located(TypeError, f"{operation}: expected an Array, but got {type(x).__name__}.")
    return sharding_of(x)


def visualize_array_sharding(arr: Array, **style: Any) -> None:
    """`visualize_sharding` of an array's shape and sharding."""
    sharding = _sharding("visualize_array_sharding", arr)
    visualize_sharding(arr.shape, sharding, **style)


@takes_callbacks("callback")
def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], Any]) -> None:
    """Call a function now with each array's sharding. On several ranks none of them may be traced."""
    for x in pytree.flatten(value)[0]:
        callback(_sharding("inspect_array_sharding", x))
