"""The values that a pattern may rely on: indices, masks and matrices that are known while tracing.

Nothing is computed until a rule asks for it, because `jit` must guard every array whose values are used.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.api.devices import default_device
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.runtime.devices import CPU
from tracejit.trace import dtypes
from tracejit.trace.array import Concrete
from tracejit.trace.ir.effects import silenced
from tracejit.trace.ir.program import Equation, Literal, Program, Var
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.trace.types import ArrayType
from tracejit.transforms.dead_code import eliminate_dead_code


class Recipe(NamedTuple):
    compute: Callable[..., np.ndarray]
    operands: Sequence[Constant] = ()
    rounds: bool = False
    """Compiled code may get other bits, and so perhaps another index or mask."""


class Constant:
    """A value that does not depend on the tangents. It is unknown if it has no recipe."""

    def __init__(self, find_recipe: Callable[[], Recipe | None]) -> None:
        self._find_recipe = find_recipe
        self.value: np.ndarray | None = None
        self.is_surveyed = self.rounds = False
        self.sources: frozenset[Constant] | None = None
        """Once it is surveyed, the Operands and Residuals that it relies on. None if it is unknown."""

    @functools.cached_property
    def recipe(self) -> Recipe | None:
        return self._find_recipe()

    def survey(self) -> None:
        """Sum up its operands, which have been surveyed."""
        self.is_surveyed = True
        if self.recipe and all(x.sources is not None for x in self.recipe.operands):
            self.sources = frozenset().union(*(x.sources or () for x in self.recipe.operands))
            self.rounds = self.recipe.rounds or any(x.rounds for x in self.recipe.operands)


UNKNOWN = Constant(lambda: None)


class Operand(Constant):
    """An array that the function captured, or was given outside `argnums`."""

    def __init__(self, number: int, type: ArrayType) -> None:
        super().__init__(lambda: None)
        self.number, self.type = number, type
        self.is_surveyed, self.sources = True, frozenset([self])


class Residual(Constant):
    """An input of the linear Program. If it rounds, that Program is given the very value that was read."""

    def __init__(self, number: int, inner: Constant) -> None:
        super().__init__(lambda: Recipe(lambda x: x, [inner]))
        self.number = number

    def survey(self) -> None:
        super().survey()
        if self.sources is not None and self.rounds:
            self.sources, self.rounds = self.sources | {self}, False


def of_literal(literal: Literal) -> Constant:
    return Constant(lambda: Recipe(literal.to_numpy))


def row_of(x: Constant, step: int) -> Constant:
    return Constant(lambda: Recipe(lambda rows: rows[step, ...], [x]))


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Run primitives at once and on the CPU, whatever is being traced."""
    with outside_trace(), default_device(CPU):
        yield


def _rounds(equation: Equation) -> bool:
    primitive = equation.primitive
    if primitive.regions or primitive.traits.exact:
        return False
    # Integers become the same floats everywhere, and floats that are equal give the same integers.
    sides = equation.inputs, equation.outputs
    return all(any(x.type.dtype in dtypes.INEXACT for x in side) for side in sides)


def _recipe(equation: Equation, operands: Sequence[Any], number: int) -> Recipe | None:
    inputs = [Var(x.type) for x in equation.inputs]
    program = Program(inputs, [equation.replace(inputs)], [equation.outputs[number]])
    try:
        program = eliminate_dead_code(silenced(program))  # a loop's counter needs none of its other carries
    except TypeError:  # it takes the result of an io_callback
        return None
    equations, used = list(program.all_equations()), program.uses()
    if any(x.primitive in (callback, foreign_call) or x.primitive.traits.collective for x in equations):
        return None
    program = Program([x for x in inputs if x in used], program.equations, program.outputs)

    def compute(*values: np.ndarray) -> np.ndarray:
        with on_host():
            return evaluate(program, [Concrete(x) for x in values])[0].to_numpy()

    needed = [y if isinstance(y, Constant) else UNKNOWN for x, y in zip(inputs, operands) if x in used]
    return Recipe(compute, needed, any(map(_rounds, equations)))


def result_of(equation: Equation, operands: Sequence[Any], number: int) -> Constant:
    """One of an equation's results. It is unknown if it needs an operand that is not a Constant."""
    operands = [x if isinstance(x, Constant) else UNKNOWN for x in operands]
    return Constant(functools.partial(_recipe, equation, operands, number))


def _in_order(last: Constant, is_done: Callable[[Constant], bool]) -> Iterator[Constant]:
    """What `last` needs and then itself, each after its operands. The caller gets each one done."""
    pending = [last]
    while pending:
        x = pending[-1]
        if is_done(x):
            pending.pop()
        elif missing := [y for y in (x.recipe.operands if x.recipe else ()) if not is_done(y)]:
            pending += missing
        else:
            yield x


class Reader:
    """Gives the rules the values that are known, and notes what the pattern then relies on."""

    def __init__(self, read_operand: Callable[[int], np.ndarray | None]) -> None:
        self._read_operand = read_operand
        self.seen: dict[int, np.ndarray | None] = {}
        """The operands that were asked for. With other values, another pattern might be found."""
        self.used: set[Constant] = set()
        """The Operands and Residuals with whose other values the pattern would be wrong."""

    def _value(self, x: Any, reads_numbers: bool) -> np.ndarray | None:
        if not isinstance(x, Constant):
            return None
        for y in _in_order(x, lambda y: y.is_surveyed):
            y.survey()
        if x.sources is None or x.rounds:
            return None
        operands = sorted((y for y in x.sources if isinstance(y, Operand)), key=lambda y: y.number)
        # Coefficients, counters and keys change from call to call, and each change would compile again.
        if not reads_numbers and not all(y.type.shape and y.type.dtype in dtypes.BITWISE for y in operands):
            return None
        for operand in operands:
            if operand.number not in self.seen:
                operand.value = self.seen[operand.number] = self._read_operand(operand.number)
            if operand.value is None:
                return None
        for y in _in_order(x, lambda y: y.value is not None):
            assert y.recipe
            y.value = y.recipe.compute(*[z.value for z in y.recipe.operands])
        return x.value

    def is_known(self, x: Any) -> bool:
        return self._value(x, True) is not None

    def indices(self, x: Any) -> np.ndarray | None:
        value = self._value(x, True)
        self.used.update(() if value is None else x.sources)
        return value

    def choice(self, x: Any) -> np.ndarray | None:
        """A mask or a branch's number, if only shapes and arrays of integers or bools decide it."""
        value = self._value(x, False)
        self.used.update(() if value is None else x.sources)
        return value

    def nonzero(self, x: Any, *, is_matrix: bool) -> np.ndarray | None:
        """Where a factor is not zero. None if it may be so everywhere."""
        value = self._value(x, is_matrix)
        if value is None or value.all():
            return None
        self.used.update(x.sources)
        return value != 0
