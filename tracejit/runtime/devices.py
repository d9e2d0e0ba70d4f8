"""Devices, as names. What stands behind a name is in `execution.backends`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tracejit.runtime.settings import config


@dataclasses.dataclass(frozen=True)
class Device:
    """The CPU, a GPU, or the simulator of one. Get them from `tracejit.devices()`."""

    name: str
    """As the `device` setting spells it: "cpu", "gpu:N" or "gpu-sim"."""

    @property
    def platform(self) -> str:
        """Either "cpu" or "gpu"."""
        return self.name[:3]

    @property
    def id(self) -> int:
        return int(self.name.partition(":")[2] or 0)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


CPU, SIMULATOR = Device("cpu"), Device("gpu-sim")

Finder = Callable[[str], Device]
_find: Finder = Device


def finds_devices(finder: Finder) -> Finder:
    """Register what turns the `device` setting into a Device. It asks drivers, which are above this layer."""
    global _find
    _find = finder
    return finder


def current_device() -> Device:
    """Where new arrays go, and where operations run unless an operand is committed elsewhere."""
    return _find(config.__getattr__("device"))  # every eager operation asks, and `config.device` is slower
