"""Calling code that serves arrays of any size."""

from __future__ import annotations

import array
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.runtime.native.executable import Executable
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.dtypes import Weakness
from tracejit.trace.ir.program import Program, Var
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.sizes.patterns import ShapePattern, sizes_function
from tracejit.trace.sizes.scopes import SizeScope
from tracejit.trace.types import ArrayType

_KEPT_SIZES = 1024
"""For how many combinations of sizes the prepared calls are kept."""


def scope_of(program: Program) -> SizeScope | None:
    """That of the dynamic sizes among a Program's inputs, if there are any."""
    return next((n.scope for x in program.inputs for n in x.type.shape if is_dynamic(n)), None)  # type: ignore[attr-defined]


def taking_sizes(program: Program, scope: SizeScope) -> Program:
    """The Program with a last input, in which compiled code finds the values of the symbols."""
    return program.ignoring([Var(_table_type(len(scope.symbols)))], len(program.inputs))


def size_table(values: Sequence[int]) -> Concrete:
    """The value of that input."""
    table = Concrete.__new__(Concrete)
    table.type, table.weakness, table.host = _table_type(len(values)), False, None
    table.owner = array.array("q", values)
    table.address = table.owner.buffer_info()[0]
    return table


@functools.cache
def _table_type(count: int) -> ArrayType:
    return ArrayType((count,), dtypes.INT64)


def solver_for(inputs: Sequence[ArrayType], scope: SizeScope) -> Callable[..., tuple[int, ...] | None]:
    """From a call's types to the symbols' values, or to None. The scope must have all its guards."""
    solve, kinds = ShapePattern(scope, [x.shape for x in inputs]).solver(), [x.dtype for x in inputs]
    return lambda types: solve(*[x.shape for x in types]) if [x.dtype for x in types] == kinds else None


class AnySize:
    """The CPU's `Invoke`. It prepares a native call once for each combination of sizes."""

    def __init__(
        self,
        executable: Executable,
        program: Program,
        scope: SizeScope,
        weak_inputs: Sequence[Weakness | None],
        weak_outputs: Sequence[Weakness],
    ) -> None:
        """`program` is from `taking_sizes`, and has been compiled, so the scope has all its guards."""
        self.inputs, self.outputs = list(program.input_types), list(program.output_types)
        self.dynamic = [n for n, x in enumerate(self.inputs) if is_dynamic(*x.shape)]
        self.changing = [(n, x.dtype) for n, x in enumerate(self.outputs) if is_dynamic(*x.shape)]
        self.bind = executable.binder(Concrete, [*weak_inputs, None], weak_outputs)
        self.kinds = [self.inputs[n].dtype for n in self.dynamic]
        self.solve = ShapePattern(scope, [self.inputs[n].shape for n in self.dynamic]).solver()
        shapes = tuple(self.outputs[n].shape for n, _ in self.changing)
        self.measure = sizes_function(scope, (executable.sized_bytes, shapes))
        self.calls: dict[tuple[ArrayType, ...], tuple[Callable[..., Any], Concrete]] = {}

    def __call__(self, *args: Any) -> tuple[Array, ...] | None:
        try:
            types = tuple([args[n].type for n in self.dynamic])
            call = self.calls.get(types) or self._prepare(types)
        except (AttributeError, TypeError):  # not an array
            return None
        return call and call[0](*args, call[1])

    def _prepare(self, types: tuple[ArrayType, ...]) -> Any:
        inputs, outputs, given = self.inputs.copy(), self.outputs.copy(), []
        for n, type, dtype in zip(self.dynamic, types, self.kinds):
            if type.dtype is not dtype and type.dtype != dtype:
                return None
            inputs[n] = type
            given.append(type.shape)
        if (values := self.solve(*given)) is None:
            return None
        nbytes, shapes = self.measure(*values)
        for (n, dtype), shape in zip(self.changing, shapes):
            outputs[n] = ArrayType(shape, dtype)
        if len(self.calls) >= _KEPT_SIZES:
            self.calls.clear()
        call = self.calls[types] = self.bind(inputs, outputs, nbytes), size_table(values)
        return call
