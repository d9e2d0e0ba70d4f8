"""Programs, and the values in them, as JSON data. Exported files hold this, so its names never change.

Besides plain data, only primitives and what `runtime.storable` lists can be rebuilt.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives.higher_order.held import Held
from tracejit.runtime import storable
from tracejit.trace import dtypes
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.primitive import PRIMITIVES, Primitive
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.sizes import Dim, is_dynamic
from tracejit.trace.sizes.scopes import SizeScope, as_data, from_data
from tracejit.trace.types import ArrayType

_DTYPES = {dtypes.name(dtype): dtype for dtype in dtypes.ANY}
_SEVERAL = "*"
"""What follows the stored name of a primitive that has several results."""


class Unstorable(Exception):
    """Its argument is the value that has no encoding."""


class Unregistered(LookupError):
    """No module that is loaded has registered a name. That may be a library which is loaded on demand."""


def _registered(name: str) -> Callable[..., Any]:
    if name not in storable.by_name:
        raise Unregistered(name)
    return storable.by_name[name]


@functools.lru_cache(maxsize=1024)
def type_from(text: str) -> ArrayType:
    """The inverse of `str` on a type."""
    name, _, sizes = text.removesuffix("]").partition("[")
    shape = tuple(map(int, sizes.split(","))) if sizes else ()
    if min(shape, default=0) < 0:
        raise ValueError(f"{text} is no type")
    return ArrayType(shape, _DTYPES[name])


class Encoder:
    """Each Program and each source line is written once, in a table, and then referred to by its number."""

    def __init__(self) -> None:
        self.programs: list[Any] = []
        self.sources: dict[Source, int] = {}
        self._numbers: dict[Program, int] = {}
        self.scopes: dict[SizeScope, int] = {}
        self._types: Callable[[ArrayType], Any] = functools.cache(self._type)

    def _type(self, type: ArrayType) -> Any:
        return [dtypes.name(type.dtype), *self.value(type.shape)] if is_dynamic(*type.shape) else str(type)

    def scope(self, scope: SizeScope) -> int:
        return self.scopes.setdefault(scope, len(self.scopes))

    def source(self, source: Source) -> int:
        return self.sources.setdefault(source, len(self.sources))

    def params(self, equation: Equation) -> dict[str, Any]:
        return {key: self.value(x) for key, x in equation.params.items()}

    def primitive(self, primitive: Primitive[Any]) -> str:
        if not primitive.registered:
            raise Unstorable(primitive)
        return primitive.name + _SEVERAL * primitive.multiple

    def program(self, program: Program) -> int:
        if program not in self._numbers:
            numbers: dict[Atom, int] = {x: n for n, x in enumerate(program.inputs)}

            def atom(x: Atom) -> Any:
                return (
                    [self._types(x.type), x.value.tobytes().hex()] if isinstance(x, Literal) else numbers[x]
                )

            inputs, equations = list(map(self._types, program.input_types)), []
            for equation in program.equations:
                operands = list(map(atom, equation.inputs))
                name, params = self.primitive(equation.primitive), self.params(equation)
                equations.append([name, operands, params, self.source(equation.source)])
                if self.scopes:  # working out a dynamic type may compare sizes, which have no values here
                    equations[-1].append([self._types(y.type) for y in equation.outputs])
                for y in equation.outputs:
                    numbers[y] = len(numbers)
            outputs = list(map(atom, program.outputs))
            self._numbers[program] = len(self.programs)
            self.programs.append({"inputs": inputs, "equations": equations, "outputs": outputs})
        return self._numbers[program]

    def value(self, x: Any) -> Any:
        """None, bools, ints and strings stay, a tuple is a list, and the rest is {kind: content}."""
        kind = type(x)
        if x is None or kind in (bool, int, str):
            return x
        if kind is tuple:
            return list(map(self.value, x))
        if kind is list:
            return {"list": list(map(self.value, x))}
        if kind is dict:
            return {"dict": list(map(self.value, x.items()))}
        if kind is float:
            return {"float": x.hex()}
        if kind is ArrayType:
            return {"type": self._types(x)}
        if kind is Dim:
            return {"size": [self.scope(x.scope), as_data(x)]}
        if kind is Program:
            return {"program": self.program(x)}
        if kind is Primitive:
            return {"primitive": self.primitive(x)}
        if kind is bytes:
            return {"bytes": x.hex()}
        if isinstance(x, Source):
            return {"source": self.source(x)}
        if isinstance(x, np.dtype) and x in dtypes.ANY:
            return {"dtype": dtypes.name(x)}
        if isinstance(x, np.generic) and x.dtype in dtypes.ANY:
            return {"scalar": [dtypes.name(x.dtype), x.tobytes().hex()]}
        return self._object(x)

    def _object(self, x: Any) -> Any:
        if isinstance(x, Held):
            return {"held": self.value(x.value)}
        if isinstance(x, PyTreeDef):
            return {"structure": self.value(pytree.unflatten(x, range(x.num_leaves)))}
        if isinstance(x, type) and issubclass(x, Exception) and x in vars(builtins).values():
            return {"exception": x.__name__}
        if name := isinstance(x, type | types.FunctionType) and storable.names.get(x):
            return {"function": name}
        if name := storable.names.get(type(x)):
            fields = getattr(x, "_fields", None) or [field.name for field in dataclasses.fields(x)]
            return {"record": [name, {field: self.value(getattr(x, field)) for field in fields}]}
        raise Unstorable(x)


class Decoder:
    """Malformed data raises one of `MALFORMED`."""

    def __init__(
        self, sources: Sequence[Source], programs: list[Any] | None = None, scopes: Sequence[SizeScope] = ()
    ) -> None:
        self.sources, self.scopes = sources, scopes
        self.programs: list[Program] = []
        for data in programs or ():
            self.programs.append(self._program(data))

    def _primitive(self, name: str) -> Primitive[Any]:
        if (primitive := PRIMITIVES.get(name.removesuffix(_SEVERAL))) is None:
            raise Unregistered(name)
        return primitive

    def _type(self, data: Any) -> ArrayType:
        return type_from(data) if isinstance(data, str) else ArrayType(self.value(data[1:]), _DTYPES[data[0]])

    def _program(self, data: Any) -> Program:
        inputs = [Var(self._type(x)) for x in data["inputs"]]
        variables, equations = list(inputs), []

        def atom(x: Any) -> Atom:
            if isinstance(x, int):
                return variables[x]
            return Literal(np.frombuffer(bytes.fromhex(x[1]), self._type(x[0]).dtype)[0], self._type(x[0]))

        for name, given, encoded, source, *stated in data["equations"]:
            primitive, operands = self._primitive(name), list(map(atom, given))
            params = {key: self.value(x) for key, x in encoded.items()}
            types = (
                map(self._type, *stated)
                if stated
                else primitive.result_types([x.type for x in operands], params)
            )
            outputs = list(map(Var, types))
            equations.append(Equation(primitive, operands, params, outputs, self.sources[source]))
            variables += outputs
        return Program(inputs, equations, map(atom, data["outputs"]))

    def value(self, data: Any) -> Any:
        if isinstance(data, list):
            return tuple(map(self.value, data))
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        return self.tagged(kind, content)

    def tagged(self, kind: str, content: Any) -> Any:
        if kind == "exception" and not issubclass(getattr(builtins, content), Exception):
            raise ValueError(f"{content} is no exception")
        readers: dict[str, Callable[[], Any]] = {
            "list": lambda: list(map(self.value, content)),
            "dict": lambda: dict(map(self.value, content)),
            "float": lambda: float.fromhex(content),
            "bytes": lambda: bytes.fromhex(content),
            "type": lambda: self._type(content),
            "size": lambda: from_data(content[1], self.scopes[content[0]]),
            "program": lambda: self.programs[content],
            "primitive": lambda: self._primitive(content),
            "source": lambda: self.sources[content],
            "dtype": lambda: _DTYPES[content],
            "scalar": lambda: np.frombuffer(bytes.fromhex(content[1]), _DTYPES[content[0]])[0],
            "held": lambda: Held.of(self.value(content)),
            "structure": lambda: pytree.flatten(self.value(content))[1],
            "exception": lambda: getattr(builtins, content),
            "function": lambda: _registered(content),
            "record": lambda: _registered(content[0])(
                **{key: self.value(x) for key, x in content[1].items()}
            ),
        }
        return readers[kind]()


MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
