"""Jaxprs as text, in JAX's notation."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.trace.ir.printer import format_param

_WIDTH = 80
_SHORT = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}


def short_type(aval: Any) -> str:
    """Such as `f32[2,3]`."""
    name, _, sizes = aval.str_short().partition("[")
    family = name.rstrip(string.digits)
    return f"{name if name == 'float0' else _SHORT.get(family, family) + name[len(family) :]}[{sizes}"


def _fresh_names() -> Iterator[str]:
    """Numbers in base 26, with `a` for 0."""
    for length in itertools.count(1):
        names = map("".join, itertools.product(string.ascii_lowercase, repeat=length))
        yield from (name for name in names if length == 1 or name[0] != "a")


def _indented(lines: Sequence[str], by: int = 2) -> list[str]:
    return [" " * by + line for line in lines]


class _Printer:
    """Each method gives lines. `room` is the width that is left for them."""

    def __init__(self) -> None:
        self.fresh = _fresh_names()
        self.names: dict[Any, str] = {}

    def declare(self, variables: Sequence[Any]) -> str:
        self.names.update((x, next(self.fresh)) for x in variables)
        return " ".join(f"{self.names[x]}:{short_type(x.aval)}" for x in variables)

    def use(self, x: Any) -> str:
        if not hasattr(x, "val"):
            return self.names.get(x, "<undefined>")
        return f"{'[...]' if x.aval.shape else x.val}:{short_type(x.aval)}"

    def param(self, key: str, value: Any, room: int) -> list[str]:
        if hasattr(value, "eqns"):
            first, *rest = self.jaxpr(value, room - len(key) - 1)
            return [f"{key}={first}", *rest]
        if isinstance(value, tuple) and value and hasattr(value[0], "eqns"):
            return [f"{key}=(", *_indented([line for x in value for line in self.jaxpr(x, room - 2)]), ")"]
        return [f"{key}={format_param(value)}"]

    def equation(self, eqn: Any, room: int) -> list[str]:
        start = f"{self.declare(eqn.outvars)} = {eqn.primitive.name}".removeprefix(" = ")
        operands = "".join(f" {self.use(x)}" for x in eqn.invars)
        keys = sorted((key for key, x in eqn.params.items() if x is not None), key=lambda x: (x != "name", x))
        params = [self.param(key, eqn.params[key], room - 2) for key in keys]
        lines = [line for param in params for line in param]
        flat = f"{start}[{' '.join(lines)}]{operands}" if lines else start + operands
        if not lines or (len(lines) == len(params) and len(flat) <= room):
            return [flat]
        return [f"{start}[", *_indented(lines), f"]{operands}"]

    def jaxpr(self, jaxpr: Any, room: int) -> list[str]:
        start = f"{{ lambda {self.declare(jaxpr.constvars)}; {self.declare(jaxpr.invars)}. let"
        body = [line for eqn in jaxpr.eqns for line in self.equation(eqn, room - 4)]
        end = f"in ({', '.join(map(self.use, jaxpr.outvars))}{',' * (len(jaxpr.outvars) == 1)}) }}"
        flat = f"{start} {'; '.join(body)} {end}"
        if len(body) <= 1 and len(flat) <= room:
            return [flat]
        return [start, *_indented(body, 4), f"  {end}"]


def format_jaxpr(jaxpr: Any) -> str:
    """Parameters that are None are left out."""
    return "\n".join(_Printer().jaxpr(jaxpr, _WIDTH))


def format_equation(eqn: Any) -> str:
    printer = _Printer()
    printer.declare(list(dict.fromkeys(x for x in eqn.invars if not hasattr(x, "val"))))
    return "\n".join(printer.equation(eqn, _WIDTH))
