"""JAX's descriptions of the order of an array's elements in memory. Here that is always C order."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar

from tracejit.trace.errors import located


@dataclasses.dataclass(frozen=True)
class MemoryLayout:
    """The axes of an array from the slowest to the fastest, and how they are tiled."""

    major_to_minor: tuple[int, ...]
    tiling: tuple[tuple[int, ...], ...] | None = None
    sub_byte_element_size_in_bits: int = 0
    AUTO: ClassVar[str] = "AUTO"

    def __post_init__(self) -> None:
        vars(self).update(major_to_minor=tuple(self.major_to_minor))

    update = dataclasses.replace


@dataclasses.dataclass(frozen=True)
class Format:
    """A layout in memory and a sharding, of which either may be None."""

    layout: MemoryLayout | str | None = None
    sharding: Any = None

    def __post_init__(self) -> None:
        if self.layout in (None, MemoryLayout.AUTO):
            return
        if not isinstance(self.layout, MemoryLayout):
            raise located(TypeError, f"Format: expected a Layout or None, but got {self.layout!r}.")
        order = self.layout.major_to_minor
        if self.layout.tiling or order != tuple(range(len(order))):
            problem = f"tracejit's arrays are in C order and have no tiles, but got {self.layout}"
            raise located(NotImplementedError, f"Format: {problem}.")


@functools.singledispatch
def sharding_for(given: Any) -> Any:
    """The Sharding that a ShapeDtypeStruct keeps for its `sharding=`. `sharding` registers its classes."""
    if isinstance(given, Format):
        return given.sharding and sharding_for(given.sharding)
    raise located(TypeError, f"ShapeDtypeStruct: expected a Sharding or None, but got {given!r}.")
