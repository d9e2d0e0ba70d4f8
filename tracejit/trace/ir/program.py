"""The IR: a Program is a list of equations over typed variables, each assigned once."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from tracejit.runtime.process.forks import cached_property
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.types import ArrayType

if TYPE_CHECKING:
    from tracejit.trace.pictures.dot import Dot
    from tracejit.trace.primitive import Primitive

# Effects are bit flags. An equation that has one is kept even if its results are unused.
CHECKS = 1
"""May raise an index error."""
CALLS_PYTHON = 2
"""Prints or calls back, in program order."""


class Var:
    """A value that is assigned once: an input of a Program, or a result of an equation."""

    __slots__ = ("type",)

    def __init__(self, type: ArrayType) -> None:
        self.type = type


class Literal:
    """An array of any shape whose elements all equal `value`, a NumPy scalar."""

    __slots__ = ("_key", "type", "value")

    def __init__(self, value: Any, type: ArrayType) -> None:
        if value.__class__ is not type.dtype.type:
            with np.errstate(all="ignore"):
                value = np.asarray(value, type.dtype)[()]
        self.value, self.type = value, type
        self._key = (value.tobytes(), type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def to_numpy(self) -> np.ndarray:
        """The whole array, as a read-only view of one element."""
        return np.ndarray(self.type.shape, self.type.dtype, self._key[0], 0, (0,) * self.type.ndim)


Atom = Var | Literal


class Equation:
    """One use of a `primitive`, with its `params`. The `inputs` are Vars or Literals, and the `outputs` Vars.

    `source` is the line that made it. `effects` is nonzero if it may raise or call Python.
    """

    __slots__ = ("effects", "inputs", "outputs", "params", "primitive", "source")

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Atom],
        params: dict[str, Any],
        outputs: Sequence[Var],
        source: Source,
    ) -> None:
        self.primitive, self.params, self.source = primitive, params, source
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.effects: int = primitive.effects(**params) if primitive.effects else 0
        for program in self.programs() if primitive.regions else ():
            self.effects |= program.effects

    def replace(
        self,
        inputs: Sequence[Atom] | None = None,
        params: dict[str, Any] | None = None,
        outputs: Sequence[Var] | None = None,
    ) -> Equation:
        """A copy with these parts changed."""
        return Equation(
            self.primitive,
            self.inputs if inputs is None else inputs,
            self.params if params is None else params,
            self.outputs if outputs is None else outputs,
            self.source,
        )

    def programs(self) -> Iterator[Program]:
        """The Programs that this equation holds."""
        for value in self.params.values():
            if isinstance(value, Program):
                yield value
            elif isinstance(value, tuple) and value and isinstance(value[0], Program):
                yield from value


def new_equation(primitive: Primitive, inputs: Sequence[Atom], source: Source, /, **params: Any) -> Equation:
    """A new equation, with new variables for its results."""
    types = primitive.result_types([x.type for x in inputs], params)
    return Equation(primitive, inputs, params, [Var(type) for type in types], source)


class Names(NamedTuple):
    """What a picture calls a Program, its inputs and its outputs."""

    function: str = "program"
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


class Program:
    """A closed function. Programs that differ only in the identity of their variables are equal."""

    names = Names()
    short_path: Any = None
    """Set by `evaluate`, when the Program first runs eagerly."""

    def __init__(self, inputs: Iterable[Var], equations: Iterable[Equation], outputs: Iterable[Atom]) -> None:
        self.inputs, self.equations, self.outputs = tuple(inputs), tuple(equations), tuple(outputs)

    @property
    def input_types(self) -> list[ArrayType]:
        return [x.type for x in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [x.type for x in self.outputs]

    @cached_property
    def effects(self) -> int:
        effects = 0
        for equation in self.equations:
            effects |= equation.effects
        return effects

    @cached_property
    def length(self) -> int:
        """How many equations it has, with those of every Program inside it."""
        return len(self.equations) + sum(
            inner.length for equation in self.equations for inner in equation.programs()
        )

    def uses(self) -> collections.Counter[Atom]:
        """How many times each value is an operand or an output."""
        operands = [x for equation in self.equations for x in equation.inputs]
        return collections.Counter([*self.outputs, *operands])

    def definitions(self) -> dict[Atom, Equation]:
        return {x: equation for equation in self.equations for x in equation.outputs}

    def source_of(self, x: Atom | None) -> Source | None:
        """The line that computes a variable, if an equation of this Program does."""
        return next((equation.source for equation in self.equations if x in equation.outputs), None)

    def all_equations(self) -> Iterator[Equation]:
        """The equations of this Program and of every Program inside it."""
        for equation in self.equations:
            yield equation
            for inner in equation.programs():
                yield from inner.all_equations()

    @cached_property
    def _structure(self) -> tuple[Hashable, ...]:
        numbers: dict[Atom, Any] = {x: n for n, x in enumerate(self.inputs)}
        parts: list[Hashable] = [tuple(self.input_types)]
        for equation in self.equations:
            operands = [numbers.get(x, x) for x in equation.inputs]
            parts.append((equation.primitive, equation.source, *operands, *equation.params.items()))
            for x in equation.outputs:
                numbers[x] = len(numbers)
        return (*parts, tuple([numbers.get(x, x) for x in self.outputs]))

    @cached_property
    def _hash(self) -> int:
        return hash(self._structure)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return (
            isinstance(other, Program) and self._hash == other._hash and self._structure == other._structure
        )

    def __repr__(self) -> str:
        from tracejit.trace.ir.printer import format_program

        return format_program(self)

    def ignoring(self, operands: Sequence[Any], position: int = 0) -> Program:
        """The Program with unused inputs, of these atoms' or arrays' types, before that position."""
        before, after = self.inputs[:position], self.inputs[position:]
        return Program([*before, *(Var(x.type) for x in operands), *after], self.equations, self.outputs)

    def named(self, names: Names) -> Program:
        """An equal Program that is drawn with these names. This one may be in a cache, and stays as it is."""
        program = Program(self.inputs, self.equations, self.outputs)
        program.names = names
        return program

    def to_dot(self, limit: int | None = None) -> Dot:
        """The graph as a string in Graphviz's DOT language, coloured by kind of operation.

        With a `limit`, parts are folded away until at most that many nodes remain. A notebook draws
        the result, and its `to_svg()` gives SVG.
        """
        from tracejit.trace.ir.drawing import draw_program
        from tracejit.trace.pictures.dot import Dot

        return Dot(draw_program(self), limit)

    def _repr_html_(self) -> str:
        from tracejit.trace.ir.drawing import program_html

        return program_html(self)


def check_program(program: Program) -> None:
    """Raise AssertionError unless every variable is assigned once, before use, at its inferred type."""
    defined: set[Var] = set()

    def refuse(problem: str) -> NoReturn:
        raise AssertionError(f"malformed Program: {problem}\n{program}")

    def define(variables: Iterable[Var]) -> None:
        for x in variables:
            if x in defined:
                refuse(f"a {x.type} variable is assigned twice")
            defined.add(x)

    are_defined = lambda atoms: all(x in defined or isinstance(x, Literal) for x in atoms)
    define(program.inputs)
    for equation in program.equations:
        if not are_defined(equation.inputs):
            refuse(f"an operand of {equation.primitive} at {equation.source} is not defined")
        try:
            inferred = equation.primitive.result_types([x.type for x in equation.inputs], equation.params)
        except (TypeError, ValueError) as error:
            refuse(f"{equation.primitive} at {equation.source} refuses its operands: {error}")
        if inferred != (recorded := [x.type for x in equation.outputs]):
            refuse(f"{equation.primitive} at {equation.source} gives {inferred}, not {recorded}")
        for inner in equation.programs():
            check_program(inner)
        define(equation.outputs)
    if not are_defined(program.outputs):
        refuse("an output is not defined")
