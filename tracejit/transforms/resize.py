"""A Program with dynamic sizes, at given values of them: ints, or the sizes of the trace that calls it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from tracejit.primitives.higher_order import calls
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.lists import Flags
from tracejit.trace.sizes.dims import Dim, evaluate
from tracejit.trace.sizes.scopes import SizeScope, Specialization
from tracejit.trace.types import ArrayType


def resized(program: Program, scope: SizeScope, values: Sequence[int]) -> Program:
    """The values are those of the scope's symbols, and must meet its guards."""
    return _Resizing(scope, values).program(program) if values else program


class _Resizing:
    def __init__(self, scope: SizeScope, values: Sequence[int]) -> None:
        self.scope, self.values = scope, values
        self.sizes: dict[Any, Any] = {}
        """Each is worked out once, since a guard that is added meanwhile could change its form."""
        self.programs: dict[int, tuple[Program, Program]] = {}

    def program(self, program: Program) -> Program:
        if id(program) not in self.programs:
            renamed: dict[Atom, Var] = {}

            def atom(x: Atom) -> Any:
                if isinstance(x, Literal):
                    return Literal(x.value, self.value(x.type))
                return renamed.get(x) or renamed.setdefault(x, Var(self.value(x.type)))

            inputs, equations = list(map(atom, program.inputs)), []
            for old in program.equations:
                params = {key: self.value(x) for key, x in old.params.items()}
                operands, results = list(map(atom, old.inputs)), list(map(atom, old.outputs))
                equations.append(Equation(old.primitive, operands, params, results, old.source))
            self.programs[id(program)] = program, Program(inputs, equations, map(atom, program.outputs))
        return self.programs[id(program)][1]

    def value(self, x: Any) -> Any:
        """It is the same object if it holds no dynamic size."""
        if type(x) is Dim:
            if x.key not in self.sizes:
                self.sizes[x.key] = evaluate(x, lambda symbol: self.values[symbol.number])
            return self.sizes[x.key]
        if isinstance(x, ArrayType):
            return x.with_shape(self.value(x.shape))
        if isinstance(x, Program):
            return self.program(x)
        if isinstance(x, tuple | list):
            parts = list(map(self.value, x))
            is_same = all(new is old for new, old in zip(parts, x))
            return x if is_same else getattr(type(x), "_make", type(x))(parts)
        if dataclasses.is_dataclass(x) and not isinstance(x, type | _ResizedRule):
            fields = {f.name: getattr(x, f.name) for f in dataclasses.fields(x) if f.init and f.compare}
            changed = {name: new for name, old in fields.items() if (new := self.value(old)) is not old}
            return dataclasses.replace(x, **changed) if changed else x
        return _ResizedRule(x, self) if isinstance(x, calls.CustomRule) else x


@dataclasses.dataclass(frozen=True, repr=False)
class _ResizedRule(calls.TransformedRule):
    resizing: _Resizing

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        """The user's rule may be traced only now, and may then ask more about the sizes."""
        scope, size = self.resizing.scope, self.resizing.value
        advice = "Export the function's gradient, or export it for fixed sizes."
        try:
            with scope.claim, scope.opened(scope.values):
                inner = self.rule.specialize(nonzero)
        except Specialization as found:
            raise located(ValueError, f"A derivative rule needs {found}. {advice}", found.source) from None
        for guard in scope.guards:
            if size(guard.size) == 0 if guard.differs else size(guard.size) < 0:
                raise located(ValueError, f"A derivative rule needs {guard}. {advice}", guard.source)
        return inner._replace(program=self.resizing.program(inner.program))
