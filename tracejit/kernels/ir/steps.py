"""The kernel IR: what fusion makes of a Program, and what a target schedules."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import TRUE, Expr, Namer, walk
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.printing import Printable, Printer
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.native.executable import HostEntry
from tracejit.trace import dtypes
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Program, Var
from tracejit.trace.types import ArrayType

Axes = tuple[Expr, ...]


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """A random key is held as a uint64."""
    return dtype if dtype in dtypes.ARITHMETIC else dtypes.UINT64


@dataclasses.dataclass(frozen=True, eq=False, repr=False, slots=True)
class Buffer:
    """The elements of one value, in row-major order. The buffer plan decides where they live."""

    size: int
    dtype: np.dtype

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", stored_dtype(self.dtype))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype}[{self.size!r}]"


class Load(Expr):
    """An element of a buffer. Its operands are an offset and a guard: where that fails, nothing is read."""

    __slots__ = ("buffer",)
    buffer: Buffer

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return f"{name(self.buffer)}[{args[0]}{'' if self.args[1] is TRUE else f' if {args[1]}'}]"


class Binder(Expr):
    """A node with loops of its own. Inside it, they hide any outer loops over the same axes."""

    __slots__ = ("over",)
    over: Axes

    def _finish(self) -> None:
        object.__setattr__(self, "axes", self.axes.difference(self.over))

    def with_loops(self, over: Axes) -> Self:
        return self.intern(self.op, self.dtype, self.args, (over, *self.fields[1:]))


class Reduce(Binder):
    __slots__ = ("combine",)
    combine: Op

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return f"reduce_{self.combine}({args[0]} for {index.spell_loops(self.over)})"


class Matmul(Binder):
    """The sum of the products of two operands, to be computed in tiles."""

    __slots__ = ("tf32",)
    tf32: bool

    def spell(self, args: Sequence[str], name: Namer) -> str:
        return f"matmul{'_tf32' * self.tf32}({', '.join(args)} for {index.spell_loops(self.over)})"


def load(buffer: Buffer, offset: Expr, guard: Expr | None = None) -> Expr:
    """An element of a buffer. Where the offset is out of bounds, nothing is read and the value is junk."""
    guard = index.within(offset, buffer.size) if guard is None else guard
    return Load.intern(ops.LOAD, buffer.dtype, (offset, guard), (buffer,))


def reduce(combine: Op, axes: Axes, body: Expr) -> Expr:
    return Reduce.intern(ops.REDUCE, body.dtype, (body,), (axes, combine)) if axes else body


def matmul(contracted: Axes, left: Expr, right: Expr, tf32: bool) -> Expr:
    return Matmul.intern(ops.MATMUL, left.dtype, (left, right), (contracted, tf32))


class StoreMode(enum.Enum):
    """Which of a store's values are combined."""

    WRITE = enum.auto()
    """None: each element is written once."""
    ACCUMULATE = enum.auto()
    """Those at one offset, over the axes that the offset does not use. Those axes are the outermost."""
    RUNNING = enum.auto()
    """Each with those before it on the last axis."""
    UPDATE = enum.auto()
    """Each with what the buffer holds: in order, along the kernel's `ordered` axes."""


@dataclasses.dataclass(frozen=True, eq=False)
class Store:
    """At each point of `axes` where `guard` holds: buffer[offset] = value."""

    buffer: Buffer
    offset: Expr
    value: Expr
    axes: Axes
    mode: StoreMode = StoreMode.WRITE
    combine: Op = ops.SET
    guard: Expr = TRUE

    @property
    def roots(self) -> tuple[Expr, Expr, Expr]:
        return self.offset, self.value, self.guard

    @property
    def error_offset(self) -> Expr:
        """Where a compensated update keeps its rounding errors."""
        return index.shift(self.offset, self.buffer.size // 2)

    def map(self, function: Callable[[Expr], Expr], axes: Axes | None = None) -> Store:
        offset, value, guard = map(function, self.roots)
        return Store(
            self.buffer, offset, value, self.axes if axes is None else axes, self.mode, self.combine, guard
        )


def roots_of(stores: Iterable[Store]) -> list[Expr]:
    return [root for store in stores for root in store.roots]


class Refusal(NamedTuple):
    """An operation whose result is stored, and one that loads it where it might have computed it."""

    producer: str
    type: ArrayType
    source: Source
    consumer: str
    consumer_source: Source
    reason: str

    def __str__(self) -> str:
        return (
            f"{self.producer} ({self.source.brief}) stores {self.type} "
            f"for {self.consumer} ({self.consumer_source.brief})\n  {self.reason}"
        )


class _Summarized:
    """A kernel's repr is for users, and says only what it is made from. Its `text` has the rest."""

    @property
    def summary(self: Any) -> str:
        return f"{', '.join(map(repr, self.results))} = {', '.join(self.operations) or 'copy'}"

    def __repr__(self: Any) -> str:
        return f"kernel {self.summary}" + "".join(f"\n  {source.describe()}" for source in self.sources)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Kernel(_Summarized, Printable):
    """Stores that share their outer loops. Loads see memory as it was before the kernel."""

    stores: tuple[Store, ...]
    sources: tuple[Source, ...] = ()
    """The user's lines that it computes."""
    operations: tuple[str, ...] = ()
    """The names of its primitives, for people to read."""
    initial: Buffer | None = None
    """What the buffer of an UPDATE store holds beforehand."""
    ordered: Axes = ()
    """The axes along which updates may meet, and so must be made in order."""
    row: Expr | None = None
    """Updates at different values of this expression touch different elements."""
    refusals: tuple[Refusal, ...] = ()
    """Why it was not fused with the later steps that load what it stores."""

    @functools.cached_property
    def nodes(self) -> list[Expr]:
        return walk(roots_of(self.stores))

    @property
    def is_uniform(self) -> bool:
        """Whether each store writes one element at each point of the same loops."""
        return all(s.mode is StoreMode.WRITE and s.axes == self.stores[0].axes for s in self.stores)

    @property
    def reads_what_it_replaces(self) -> bool:
        """Whether an update reads its array only at the element that it is about to write, once for each."""
        (store,), loads = self.stores, [x for x in self.nodes if isinstance(x, Load)]
        has_own_loops = any(isinstance(x, Binder) for x in self.nodes)
        aligned = all(x.args[0] is store.offset for x in loads if x.buffer is self.initial)
        is_dense = store.guard is TRUE and store.offset.axes == set(store.axes)
        return aligned and is_dense and not self.ordered and not has_own_loops

    @property
    def has_reduction(self) -> bool:
        return any(isinstance(x, Reduce) for x in self.nodes)

    @functools.cached_property
    def loaded(self) -> list[Buffer]:
        return list(dict.fromkeys(x.buffer for x in self.nodes if isinstance(x, Load)))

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
            (x.op, x.dtype, number(x.buffer) if isinstance(x, Load) else x.fields, *map(number, x.args))
            for x in self.nodes
        ]
        stores = [(number(s.buffer), s.axes, s.mode, s.combine, *map(number, s.roots)) for s in self.stores]
        sizes = [(buffer.size, buffer.dtype) for buffer in buffers]
        rest = self.initial is None, self.ordered, numbers.get(self.row, self.row)
        return (*nodes, *stores, *sizes, rest), buffers

    def with_stores(self, stores: Sequence[Store]) -> Kernel:
        return dataclasses.replace(self, stores=tuple(stores))

    def print_to(self, printer: Printer) -> None:
        heading = f"{printer.buffers(self.results)} = kernel({printer.buffers(self.operands)})"
        with printer.nested(heading, self.sources):
            texts = printer.expressions(roots_of(self.stores))
            for store in self.stores:
                offset, value, guard = (texts[root] for root in store.roots)
                is_write = store.mode is StoreMode.WRITE
                sign = "=" if is_write else f"{store.mode.name.lower()} {store.combine}="
                loops = f" for {index.spell_loops(store.axes)}" * bool(store.axes)
                condition = f" if {guard}" * (store.guard is not TRUE)
                printer.line(f"{printer.name(store.buffer)}[{offset}] {sign} {value}{loops}{condition}")
            if self.ordered:
                printer.line(f"in order along {', '.join(map(repr, self.ordered))}")


def copy_kernel(source: Buffer, destination: Buffer, sources: tuple[Source, ...] = ()) -> Kernel:
    position = index.axis(0, source.size)
    return Kernel((Store(destination, position, load(source, position), tuple(position.axes)),), sources)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StepBlock(Printable):
    inputs: Sequence[Buffer]
    steps: Sequence[Step]
    outputs: Sequence[Buffer]
    program: Program | None = None
    buffers: Mapping[Var, Buffer] = dataclasses.field(default_factory=dict)
    """From fusion: the Program that this computes, and where its stored variables are."""

    def print_to(self, printer: Printer) -> None:
        with printer.nested(f"block({printer.buffers(self.inputs)})"):
            for step in self.steps:
                step.print_to(printer)
            printer.line(f"return {printer.buffers(self.outputs)}")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EquationStep(Printable):
    """A step that stands for one equation, which is not fused with any other."""

    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    sources: tuple[Source, ...]
    """The user's line that it comes from. It is a tuple, as a Kernel's is."""

    @property
    def heading(self) -> str:
        return type(self).__name__

    def print_to(self, printer: Printer) -> None:
        results, operands = printer.buffers(self.results), printer.buffers(self.operands)
        text = f"{results} = " * bool(results) + f"{self.heading}({operands})"
        if not (blocks := [x for x in blocks_of(self) if printer.is_new(x)]):
            return printer.line(text, self.sources)
        with printer.nested(text, self.sources):
            for block in blocks:
                block.print_to(printer)
            for pair in self.swaps if isinstance(self, Loop) else ():
                printer.line(f"swap {printer.buffers(pair)}")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Loop(EquationStep):
    """A `scan`, which has a `length`, or a `while`, which has a `test`.

    Its operands are `consts` constants, then `carries` initial values, then the arrays that it takes rows of.
    """

    body: StepBlock
    consts: int
    carries: int
    test: StepBlock | None = None
    length: int = 0
    reverse: bool = False
    in_lanes: bool = False
    """The steps are independent and small, and run in the lanes of a vector."""
    in_tasks: bool = False
    """The steps are independent and fit a cache, and each thread takes some through the whole body."""
    swaps: Sequence[tuple[Buffer, Buffer]] = ()
    """From the buffer plan: a carry and its next value, which trade places after each step."""

    @property
    def heading(self) -> str:
        flags = [name for name in ("reverse", "in_lanes", "in_tasks") if getattr(self, name)]
        names = ("consts", "carries") if self.test else ("length", "consts", "carries")
        counts = [f"{name}={getattr(self, name)!r}" for name in names]
        return f"{'while' if self.test else 'scan'}[{', '.join(counts + flags)}]"

    @property
    def is_parallel(self) -> bool:
        return self.in_lanes or self.in_tasks

    @property
    def rows(self) -> list[tuple[Buffer, Buffer]]:
        """Each input and output of the body that is one row of an array, with that array."""
        fixed = self.consts + self.carries
        inner = [*self.body.inputs[fixed:], *self.body.outputs[self.carries :]]
        return list(zip(inner, [*self.operands[fixed:], *self.results[self.carries :]]))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Branch(EquationStep):
    """Runs the block that the first operand picks, on the other operands."""

    blocks: Sequence[StepBlock]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Call(EquationStep):
    """Runs a block that other calls share. It has a buffer plan of its own, and a frame in the scratch."""

    name: str
    body: StepBlock

    @property
    def heading(self) -> str:
        return f"call[{self.name}]"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class HostCall(EquationStep):
    """Calls Python with the other operands, if the first holds."""

    function: HostFunction
    argument_types: Sequence[ArrayType]
    result_types: Sequence[ArrayType]

    @property
    def entry(self) -> HostEntry:
        """What the runtime needs to make the call."""
        arguments = [(tuple(map(int, x.shape)), x.dtype) for x in self.argument_types]
        results = [(tuple(map(int, x.shape)), x.dtype) for x in self.result_types]
        return HostEntry(self.function, arguments, results)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ForeignCall(EquationStep):
    """Calls a routine of LAPACK's, or a C function. Each result is what it leaves in a `written` one."""

    routine: str | CFunction
    written: Sequence[int]

    @property
    def title(self) -> str:
        return f"{'LAPACK' if isinstance(self.routine, str) else 'C'} {self.routine}"

    @property
    def heading(self) -> str:
        return str(self.routine)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CustomKernel(_Summarized, ForeignCall):
    """Its `routine` is a primitive that is not lowered: the back end has kernels of its own for it."""

    routine: str
    inputs: Sequence[Buffer | Expr]
    """The primitive's operands. A literal stays a constant, and the others are the `operands`."""
    types: Sequence[ArrayType]
    params: Mapping[str, Any]

    @property
    def operations(self) -> tuple[str, ...]:
        return (self.routine,)

    def structure(self) -> tuple[Hashable, list[Buffer]]:
        """As for a Kernel."""
        buffers = list(dict.fromkeys([*self.operands, *self.results]))
        inputs = [buffers.index(x) if isinstance(x, Buffer) else x for x in self.inputs]
        return (self.routine, *inputs, *self.types, *self.params.items()), buffers


Step = Kernel | Loop | Branch | Call | HostCall | ForeignCall


def blocks_of(step: Step | EquationStep) -> Sequence[StepBlock]:
    if isinstance(step, Loop):
        return [step.body] if step.test is None else [step.test, step.body]
    return step.blocks if isinstance(step, Branch) else [step.body] if isinstance(step, Call) else ()


def all_steps(block: StepBlock, seen: set[StepBlock] | None = None) -> Iterator[Step]:
    """Those of a block that several calls share come once."""
    seen = set() if seen is None else seen
    for step in block.steps:
        yield step
        for inner in blocks_of(step):
            if inner not in seen:
                seen.add(inner)
                yield from all_steps(inner, seen)
