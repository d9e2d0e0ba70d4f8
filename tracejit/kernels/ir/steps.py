"""The kernel IR: what fusion makes of a Program, and what a target schedules."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import TRUE, Expr, node, walk
from tracejit.runtime.host_functions import HostFunction
from tracejit.trace import dtypes
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Program, Var
from tracejit.trace.types import ArrayType

Axes = tuple[Expr, ...]

COMPENSATED = "compensated"
"""An update that adds to the first half of a buffer, and adds its rounding error to the second half."""


def stored_dtype(dtype: np.dtype) -> np.dtype:
    return dtypes.UINT64 if dtype == dtypes.KEY else dtype


class Buffer:
    """The elements of one value, in row-major order. The buffer plan decides where they live."""

    __slots__ = ("dtype", "size")

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self.size, self.dtype = size, stored_dtype(dtype)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype}[{self.size}]"


def load(buffer: Buffer, offset: Expr, guard: Expr | None = None) -> Expr:
    """An element of a buffer. Where the offset is out of bounds, nothing is read and the value is junk."""
    guard = index.within(offset, buffer.size) if guard is None else guard
    return node("load", buffer.dtype, (offset, guard), buffer)


def reduce(combine: str, axes: Axes, body: Expr) -> Expr:
    """`body` combined over `axes`. Inside it, they hide any outer loops over the same axes."""
    return node("reduce", body.dtype, (body,), (combine, axes)) if axes else body


def matmul(depth: Axes, left: Expr, right: Expr, tf32: bool) -> Expr:
    """The sum of left * right over `depth`, to be computed by a tiled matrix product."""
    return node("product", left.dtype, (left, right), ("tf32" if tf32 else "add", depth))


@dataclasses.dataclass(frozen=True, eq=False)
class Store:
    """At each point of `axes` where `guard` holds: buffer[offset] = value."""

    buffer: Buffer
    offset: Expr
    value: Expr
    axes: Axes
    mode: str = "write"
    """How values meet. With "write" they do not: each element is written once. Otherwise they `combine`:

    "accumulate": the values at one offset, over the axes that the offset does not use, which lead.
    "running": each value with those before it on the last axis.
    "update": each value with what the buffer holds, in order if the axis is among the kernel's `ordered`.
    """
    combine: str = "set"
    guard: Expr = TRUE

    @property
    def roots(self) -> tuple[Expr, Expr, Expr]:
        return self.offset, self.value, self.guard

    def map(self, function: Callable[[Expr], Expr], axes: Axes | None = None) -> Store:
        offset, value, guard = map(function, self.roots)
        return Store(
            self.buffer, offset, value, self.axes if axes is None else axes, self.mode, self.combine, guard
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """Stores that share their outer loops. Loads see memory as it was before the kernel."""

    stores: tuple[Store, ...]
    sources: tuple[Source, ...] = ()
    """The user's lines that it computes."""
    operations: tuple[str, ...] = ()
    initial: Buffer | None = None
    """What the buffer of an "update" store holds beforehand."""
    ordered: Axes = ()
    row: Expr | None = None
    """Updates at different values of this expression touch different elements."""

    @functools.cached_property
    def nodes(self) -> list[Expr]:
        return walk(root for store in self.stores for root in store.roots)

    @functools.cached_property
    def loaded(self) -> list[Buffer]:
        return list(dict.fromkeys(x.attribute for x in self.nodes if x.op == "load"))

    @property
    def operands(self) -> list[Buffer]:
        return self.loaded if self.initial is None else [*self.loaded, self.initial]

    @property
    def results(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores))

    def structure(self) -> tuple[Hashable, list[Buffer]]:
        """A key that kernels share if they do the same to other buffers, and the buffers in its order."""
        buffers = list(dict.fromkeys([*self.operands, *self.results]))
        numbers: dict[object, int] = {x: n for n, x in enumerate([*buffers, *self.nodes])}
        number = numbers.__getitem__
        nodes = [
            (x.op, x.dtype, number(x.attribute) if x.op == "load" else x.attribute, *map(number, x.args))
            for x in self.nodes
        ]
        stores = [(number(s.buffer), s.axes, s.mode, s.combine, *map(number, s.roots)) for s in self.stores]
        sizes = [(buffer.size, buffer.dtype) for buffer in buffers]
        rest = self.initial is None, self.ordered, numbers.get(self.row, self.row)
        return (*nodes, *stores, *sizes, rest), buffers

    def with_stores(self, stores: Sequence[Store]) -> Kernel:
        return dataclasses.replace(self, stores=tuple(stores))

    @property
    def summary(self) -> str:
        return _summary(self)

    def __repr__(self) -> str:
        return _description(self)


def _summary(kernel: Kernel | CustomKernel) -> str:
    return f"{', '.join(map(repr, kernel.results))} = {', '.join(kernel.operations) or 'copy'}"


def _description(kernel: Kernel | CustomKernel) -> str:
    return f"kernel {_summary(kernel)}" + "".join(f"\n  {source.describe()}" for source in kernel.sources)


def copy_kernel(source: Buffer, destination: Buffer) -> Kernel:
    position = index.axis(0, source.size)
    return Kernel((Store(destination, position, load(source, position), tuple(position.axes)),))


@dataclasses.dataclass(frozen=True, eq=False)
class StepBlock:
    inputs: Sequence[Buffer]
    steps: Sequence[Step]
    outputs: Sequence[Buffer]
    program: Program | None = None
    buffers: Mapping[Var, Buffer] = dataclasses.field(default_factory=dict)
    """From fusion: the Program that this computes, and where its stored variables are."""


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """A `scan`, which has a `length`, or a `while`, which has a `test`."""

    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    body: StepBlock
    consts: int
    carries: int
    test: StepBlock | None = None
    length: int = 0
    reverse: bool = False
    in_lanes: bool = False
    """The steps are independent and small, and run side by side in the lanes of a vector."""
    in_tasks: bool = False
    """The steps are independent and fit a cache, and each thread takes some through the whole body."""
    swaps: Sequence[tuple[Buffer, Buffer]] = ()
    """From the buffer plan: a carry and its next value, which trade places after each step."""

    @property
    def is_parallel(self) -> bool:
        return self.in_lanes or self.in_tasks

    @property
    def rows(self) -> list[tuple[Buffer, Buffer]]:
        """Each input and output of the body that is one row of an array, with that array."""
        fixed = self.consts + self.carries
        inner = [*self.body.inputs[fixed:], *self.body.outputs[self.carries :]]
        return list(zip(inner, [*self.operands[fixed:], *self.results[self.carries :]]))


@dataclasses.dataclass(frozen=True, eq=False)
class Branch:
    """Runs the block that the first operand picks, on the other operands."""

    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    blocks: Sequence[StepBlock]


@dataclasses.dataclass(frozen=True, eq=False)
class HostCall:
    """Calls Python with the other operands, if the first holds."""

    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    function: HostFunction
    argument_types: Sequence[ArrayType]
    result_types: Sequence[ArrayType]


@dataclasses.dataclass(frozen=True, eq=False)
class ForeignCall:
    """Calls a routine with the operands' addresses. Each result is what it leaves in a `written` one."""

    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    routine: str
    written: Sequence[int]


@dataclasses.dataclass(frozen=True, eq=False)
class CustomKernel(ForeignCall):
    """Its `routine` is a primitive that is not lowered: the back end has kernels of its own for it."""

    inputs: Sequence[Buffer | Expr]
    """The primitive's operands. A literal stays a constant, and the others are the `operands`."""
    types: Sequence[ArrayType]
    params: Mapping[str, Any]
    sources: tuple[Source, ...]

    @property
    def operations(self) -> tuple[str, ...]:
        return (self.routine,)

    def structure(self) -> tuple[Hashable, list[Buffer]]:
        """As for a Kernel."""
        buffers = list(dict.fromkeys([*self.operands, *self.results]))
        inputs = [buffers.index(x) if isinstance(x, Buffer) else x for x in self.inputs]
        return (self.routine, *inputs, *self.types, *self.params.items()), buffers

    @property
    def summary(self) -> str:
        return _summary(self)

    def __repr__(self) -> str:
        return _description(self)


Step = Kernel | Loop | Branch | HostCall | ForeignCall


def blocks_of(step: Step) -> Sequence[StepBlock]:
    if isinstance(step, Loop):
        return [step.body] if step.test is None else [step.test, step.body]
    return step.blocks if isinstance(step, Branch) else ()


def all_steps(block: StepBlock) -> Iterator[Step]:
    for step in block.steps:
        yield step
        for inner in blocks_of(step):
            yield from all_steps(inner)
