"""A vector of matrices in scratch memory, and the arithmetic that the factorizations share."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable

import numpy as np

from tracejit.kernels.ir import ops
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.vectors import splat

Index = Value | int


@dataclasses.dataclass(frozen=True)
class Matrix:
    """A view of `width` matrices. Each entry is a vector, with a lane for each matrix."""

    code: Builder
    address: str
    dtype: np.dtype
    width: int
    shape: tuple[int, int]
    strides: tuple[int, int]
    """In entries."""

    def at(self, row: Index, column: Index) -> Matrix:
        """The view whose first entry is this one. It keeps the `shape`, so the caller must stay inside."""
        address = self.address
        for position, stride in zip((row, column), self.strides):
            address = self.code.address(address, position * (stride * self.width), self.dtype)
        return dataclasses.replace(self, address=address)

    @property
    def transposed(self) -> Matrix:
        return dataclasses.replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    @property
    def upside_down(self) -> Matrix:
        return dataclasses.replace(self.at(self.shape[0] - 1, 0), strides=(-self.strides[0], self.strides[1]))

    def __getitem__(self, position: tuple[Index, Index]) -> Value:
        return self.code.load(self.at(*position).address, self.dtype, self.width)

    def __setitem__(self, position: tuple[Index, Index], value: Value) -> None:
        self.code.store(value, self.at(*position).address)

    def constant(self, value: float) -> Value:
        return self.code.constant(value, self.dtype, self.width)

    def number(self, position: Value) -> Value:
        """A row's number in each lane. It is as wide as an entry, so that its masks need no conversion."""
        return splat(self.code.cast(position, integers_like(self.dtype)), self.width)


def integers_like(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def where(condition: Value, x: Value | float, y: Value | float) -> Value:
    """One of `x` and `y` may be a number."""
    model = x if isinstance(x, Value) else y
    assert isinstance(model, Value)
    return model.code.select(condition, model.operand(x), model.operand(y))


def sqrt(x: Value) -> Value:
    return x.code.apply(ops.SQRT, x)


def larger(x: Value, y: Value | float) -> Value:
    """`y` if either is NaN."""
    return where(x > y, x, y)


def smaller(x: Value, y: Value | float) -> Value:
    """`y` if either is NaN."""
    return where(x < y, x, y)


def largest_magnitude(values: Iterable[Value]) -> Value:
    return functools.reduce(larger, map(abs, values))


def power_of_two(size: Value) -> tuple[Value, Value]:
    """A power of two near a magnitude, and its inverse. Both are normal numbers, so they scale exactly."""
    code, info, integers = size.code, np.finfo(size.dtype), integers_like(size.dtype)
    size = smaller(larger(size, float(info.tiny)), 1 / float(info.tiny))
    exponent = code.cast(size, integers, bits=True) & -(1 << info.nmant)
    inverse = (2 * (info.maxexp - 1) << info.nmant) - exponent
    return code.cast(exponent, size.dtype, bits=True), code.cast(inverse, size.dtype, bits=True)


def reflection(
    head: Value, squares: Value, needed: Value, scales: tuple[Value, Value]
) -> tuple[Value, Value, Callable[[Value], Value]]:
    """A Householder reflection with LAPACK's signs, or the identity where it is not `needed`.

    `scales` is the column's `power_of_two`, and `squares` the sum of its squares after scaling. Returns the
    new `head`, the reflector's weight, and the function that gives its vector from the other entries.
    """
    power, inverse = scales
    image = -sqrt(squares).copysign(head)
    divisor = where(needed, head * inverse - image, 1)
    return (
        where(needed, image * power, head),
        where(needed, -divisor / image, 0),
        lambda x: x * inverse / divisor,
    )
