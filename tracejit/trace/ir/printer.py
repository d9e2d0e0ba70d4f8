"""Programs as text."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.ir.program import Atom, Literal, Program, Var


def _fresh_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def format_param(value: Any) -> str:
    if isinstance(value, np.dtype):
        return dtypes.name(value)
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, str) and value.isprintable():
        return value
    return getattr(value, "__name__", None) or repr(value)


def _lines(program: Program, title: str, fresh: Iterator[str]) -> list[str]:
    names: dict[Var, str] = {}

    def declare(variables: tuple[Var, ...]) -> str:
        names.update((x, next(fresh)) for x in variables)
        return ", ".join(f"{names[x]}: {x.type}" for x in variables)

    def use(x: Atom) -> str:
        return str(x.value) if isinstance(x, Literal) else names.get(x, "<undefined>")

    lines = [f"{title}({declare(program.inputs)}):"]
    for equation in program.equations:
        arguments = [use(x) for x in equation.inputs]
        nested = []
        for key, value in equation.params.items():
            if isinstance(value, Program):
                nested.append((key, value))
            elif isinstance(value, tuple) and value and isinstance(value[0], Program):
                nested += [(f"{key}[{n}]", inner) for n, inner in enumerate(value)]
            else:
                arguments.append(f"{key}={format_param(value)}")
        results = f"{declare(equation.outputs)} = " if equation.outputs else ""
        lines.append(f"  {results}{equation.primitive}({', '.join(arguments)})")
        for key, inner in nested:
            lines += ["    " + line for line in _lines(inner, key, fresh)]
    # An operand's type shows in its equation's result, but nothing else would show a returned literal's.
    returned = [f"{use(x)}: {x.type}" if isinstance(x, Literal) else use(x) for x in program.outputs]
    return [*lines, f"  return {', '.join(returned)}".rstrip()]


def format_program(program: Program) -> str:
    return "\n".join(_lines(program, "program", _fresh_names()))
