"""Tapes: the NumPy calls that an eager function makes, written out as straight-line Python.

Promotion, broadcasting and type rules give the same answers for the same types, and on small arrays take ten
times as long as the arithmetic. A tape is recorded by running the function on placeholders, as an eager call
and not as a trace. So it makes the very calls that the function would, and gives the same bits.
"""

from __future__ import annotations

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tracejit.trace.array import Array, Concrete
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors.warnings import before_warning
from tracejit.trace.types import ArrayType

LARGE = 1 << 18
"""From this many elements an eager operation may run compiled code, and Python's share is negligible."""
MOST_CALLS = 2000
"""Python would take long to compile a longer tape."""

quiet = contextvars.Context()
"""Tapes run in a copy of this. It holds NumPy's error state, which `errstate` takes longer to set."""
quiet.run(np.seterr, all="ignore")

taping: dict[int, Tape] = {}
"""The tape that each thread is recording."""


class Unrepeatable(BaseException):
    """`except Exception` in the function lets it pass."""


def current_tape() -> Tape | None:
    return taping.get(threading.get_ident())


def refuse_taping() -> None:
    """The caller does something that a tape could not repeat."""
    if taping and current_tape():
        raise Unrepeatable


before_warning.call = refuse_taping


class Placeholder(Concrete):
    """An array with no data, which stands for a variable of a tape."""

    __slots__ = ("name",)

    def __init__(self, name: str, type: ArrayType, weak: Weakness = False) -> None:
        if type.size >= LARGE:
            raise Unrepeatable
        self.name, self.type, self.weakness = name, type, weak
        self.host = self.address = self.owner = None

    def to_numpy(self) -> NoReturn:
        raise Unrepeatable

    def is_deleted(self) -> bool:
        return False

    def with_weak_type(self, weak: Weakness) -> Placeholder:
        return Placeholder(self.name, self.type, weak)


@functools.lru_cache(maxsize=256)
def compiled(source: str) -> Any:
    """Most tapes differ only in their constants."""
    return compile(source, "<tracejit tape>", "exec")


class Tape:
    """A variable `v` is an Array, and `v_` is its NumPy array. Each is made from the other on demand."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.space: dict[str, Any] = {"new": Concrete.__new__, "Concrete": Concrete, "asarray": np.asarray}
        self.defined: set[str] = set()
        self.unreturned: set[str] = set()
        """The results of native calls that can be returned as they are."""

    def _constant(self, value: Any) -> str:
        if isinstance(value, Array | np.ndarray) and value.size >= LARGE:
            raise Unrepeatable
        self.space[name := f"k{len(self.space)}"] = value
        return name

    def _values(self, x: Array) -> str:
        if type(x) is not Placeholder:
            return self._constant(x.to_numpy())
        if (name := x.name + "_") not in self.defined:
            self.defined.add(name)
            self.lines.append(f"if ({name} := {x.name}.host) is None: {name} = {x.name}.to_numpy()")
        return name

    def _wrapped(self, x: Placeholder, name: str) -> str:
        type, weak = self._constant(x.type), self._constant(x.weakness)
        self.lines.append(f"{name} = new(Concrete); {name}.address = {name}.owner = None")
        self.lines.append(f"{name}.type = {type}; {name}.weakness = {weak}; {name}.host = {x.name}_")
        return name

    def _array(self, x: Array) -> str:
        if type(x) is not Placeholder:
            return self._constant(x)
        if x.name not in self.defined:
            self.defined.add(self._wrapped(x, x.name))
        return x.name

    def _results(self, types: Sequence[ArrayType], suffix: str) -> list[Placeholder]:
        if len(self.lines) > MOST_CALLS:
            raise Unrepeatable
        results = [Placeholder(f"v{len(self.lines)}x{n}", type) for n, type in enumerate(types)]
        self.defined.update(y.name + suffix for y in results)
        return results

    def call_numpy(
        self,
        function: Callable[..., Any],
        operands: Sequence[Array],
        types: Sequence[ArrayType],
        multiple: bool,
    ) -> list[Any]:
        """Record a function of NumPy arrays."""
        call = f"{self._constant(function)}({', '.join(map(self._values, operands))})"
        results = self._results(types, "_")
        if multiple:
            self.lines.append(f"[{', '.join(y.name + '_' for y in results)}] = map(asarray, {call})")
        else:  # NumPy gives a scalar for an array with no axes
            self.lines.append(f"{results[0].name}_ = {call if types[0].shape else f'asarray({call})'}")
        return results

    def call_native(
        self, function: Callable[..., Any], operands: Sequence[Array], types: Sequence[ArrayType]
    ) -> list[Any]:
        """Record a function from pinned arrays to a tuple of arrays."""
        given = [f"{x} if {x}.address else {x}.pin()" for x in map(self._array, operands)]
        results = self._results(types, "")
        self.unreturned.update(y.name for y in results)
        self.lines.append(
            f"[{', '.join(y.name for y in results)}] = {self._constant(function)}({', '.join(given)})"
        )
        return results

    def returned(self, x: Any, arguments: Sequence[Any]) -> str:
        """An expression for a result. Each call gives arrays of its own, which its caller may donate."""
        if type(x) in (tuple, list):
            parts = "".join(self.returned(y, arguments) + ", " for y in x)
            return f"({parts})" if type(x) is tuple else f"[{parts}]"
        if type(x) is not Placeholder and type(x) is not Concrete:
            raise Unrepeatable
        if any(x is argument for argument in arguments):
            return self._array(x)
        if type(x) is Placeholder and x.name not in self.defined:
            return self._wrapped(x, f"r{len(self.lines)}")
        if type(x) is Placeholder and x.name in self.unreturned and x.weakness is False:
            self.unreturned.remove(x.name)
            return x.name
        return f"{self._array(x)}.with_weak_type({self._constant(x.weakness)})"


def record(function: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any] | None:
    """What `function` does for arrays of these types and these other values. None if it cannot be repeated.

    The function must have no effect but through primitives.
    """
    tape, thread, names = Tape(), threading.get_ident(), [f"a{n}" for n in range(len(args))]
    if taping.setdefault(thread, tape) is not tape:
        return None
    tape.defined.update(names)
    try:
        given = [
            Placeholder(n, x.type, x.weakness) if type(x) is Concrete else x for n, x in zip(names, args)
        ]
        result = tape.returned(function(*given), given)
    except (Unrepeatable, Exception):  # the call itself will raise that
        return None
    finally:
        del taping[thread]
    exec(compiled("\n ".join([f"def run({', '.join(names)}):", *tape.lines, f"return {result}"])), tape.space)
    return tape.space.pop("run")
