"""Devices, as names. What stands behind a GPU's name is in `gpu_nvptx`."""

from __future__ import annotations

import dataclasses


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
