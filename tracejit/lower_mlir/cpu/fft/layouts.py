"""How a Fourier transform's signals lie in an array, and copying them to and from its kernel's scratch.

In the scratch each lane has one signal, and a point's real and imaginary vectors are adjacent.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.vectors import shuffle, transposed

Part = str | Value
"""The real or the imaginary parts of an array: their address, or the constant that they all equal."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """An array as groups of signals. A vector takes its lanes from one group."""

    length: int
    """The elements of a signal."""
    pitch: int
    """From one element of a signal to the next. If it is not 1, the signals lie side by side."""
    group_size: int
    is_folded: bool = False
    """Whether a group is half of a real signal's spectrum, so that later elements mirror earlier ones."""

    @property
    def is_contiguous(self) -> bool:
        return self.pitch == 1


@dataclasses.dataclass(frozen=True)
class Panel:
    """Adjacent vectors of signals, each with its place in the scratch."""

    code: Builder
    dtype: np.dtype
    width: int
    count: Value | int
    first: Callable[[Value], Value]
    """The signal in a vector's first lane."""
    scratch: Callable[[Value], str]

    def transpose(self, parts: Sequence[Part], layout: Layout, vector: Value, inward: bool) -> None:
        """Copy one vector of contiguous signals, in squares. The last may overlap. Constants are left out."""
        code, dtype, side, pitch = self.code, self.dtype, self.width, len(parts) * self.width
        length, scratch = layout.length, self.scratch(vector)
        for number, part in enumerate(parts):
            if isinstance(part, Value):
                continue
            signals = code.address(part, self.first(vector) * length, dtype)
            with code.loop(0, length, side) as position:
                position = position.minimum(length - side)
                across = code.address(signals, position, dtype)
                down = code.address(scratch, position * pitch, dtype)
                in_array = [code.address(across, n * length, dtype) for n in range(side)]
                in_scratch = [code.address(down, n * pitch + number * side, dtype) for n in range(side)]
                read, written = (in_array, in_scratch) if inward else (in_scratch, in_array)
                for value, address in zip(transposed([code.load(x, dtype, side) for x in read]), written):
                    code.store(value, address)

    def copy(self, parts: Sequence[Part], layout: Layout, inward: bool) -> None:
        """Copy all the vectors of signals that lie side by side, so that each cache line is fetched once."""
        kept = (layout.length + 1) // 2 if layout.is_folded else layout.length
        self._copy_range(parts, layout, range(kept), inward, is_mirrored=False)
        if layout.is_folded:
            self._copy_range(parts, layout, range(kept, layout.length), inward, is_mirrored=True)

    def _copy_range(
        self, parts: Sequence[Part], layout: Layout, positions: range, inward: bool, is_mirrored: bool
    ) -> None:
        code, dtype, width = self.code, self.dtype, self.width
        with code.loop(positions.start, positions.stop) as position, code.loop(0, self.count) as vector:
            offset = position * layout.pitch + self.first(vector)
            if is_mirrored:
                offset = code.constant(layout.length * layout.pitch - (width - 1)) - offset
            point = code.address(self.scratch(vector), position * (len(parts) * width), dtype)
            for number, part in enumerate(parts):
                in_array = part if isinstance(part, Value) else code.address(part, offset, dtype)
                in_scratch = code.address(point, number * width, dtype)
                read, written = (in_array, in_scratch) if inward else (in_scratch, in_array)
                value = read if isinstance(read, Value) else code.load(read, dtype, width)
                if is_mirrored:
                    value = shuffle(value, range(width)[::-1])
                    value = value.operand(0) - value if number else value  # a real frequency keeps +0
                code.store(value, str(written))
