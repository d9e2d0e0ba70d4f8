"""The kernel IR as text. Each class writes itself to a Printer, which names buffers and shared values."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tracejit.kernels.ir.expression import Expr, walk
from tracejit.trace.errors import Source

_INLINE_CHARACTERS = 48
"""A longer operand gets a line of its own."""


class Printable:
    @property
    def text(self) -> str:
        """All of it, with every expression."""
        printer = Printer()
        self.print_to(printer)
        return "\n".join(printer.lines)

    def print_to(self, printer: Printer) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.text


class Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.places: Mapping[Any, object] = {}
        """Where each buffer is, once that has been planned."""
        self._names: dict[object, str] = {}
        self._indent = ""
        self._printed: set[object] = set()

    def is_new(self, block: object) -> bool:
        """True only the first time that it is asked about a block."""
        is_new = block not in self._printed
        self._printed.add(block)
        return is_new

    def line(self, text: str, sources: Sequence[Source] = ()) -> None:
        comment = f"  # {', '.join(source.brief for source in sources)}" if sources else ""
        self.lines.append(self._indent + text + comment)

    @contextlib.contextmanager
    def nested(self, heading: str, sources: Sequence[Source] = ()) -> Iterator[None]:
        self.line(heading + ":", sources)
        self._indent += "  "
        yield
        self._indent = self._indent[:-2]

    def name(self, buffer: object) -> str:
        return self._names.setdefault(buffer, f"b{len(self._names)}")

    def buffers(self, buffers: Iterable[object]) -> str:
        """Their names. The first mention of each gives its type and its place too."""
        texts = []
        for x in buffers:
            place = f" in {self.places[x]}" if x in self.places else ""
            texts.append(self._names.get(x) or f"{self.name(x)}: {x!r}{place}")
        return ", ".join(texts)

    def expressions(self, roots: Sequence[Expr]) -> dict[Expr, str]:
        """The text of each node. One that is long, or shared and not simple, is defined on a line first.

        A definition is a function of its axes, since a reduction may use it inside loops of its own.
        """
        nodes, first_line = walk(roots), len(self.lines)
        uses = collections.Counter([*roots, *(arg for x in nodes for arg in x.args)])
        texts: dict[Expr, str] = {}
        operands: dict[Expr, str] = {}
        """The same, with parentheses for use beside an operator."""
        for x in nodes:
            text = x.spell([(operands if x.op.symbol else texts)[arg] for arg in x.args], self.name)
            if len(text) > _INLINE_CHARACTERS or (uses[x] > 1 and x.depth > 1):
                name = f"t{len(self.lines) - first_line}({', '.join(sorted(map(repr, x.axes)))})"
                self.line(f"{name} = {text}")
                texts[x] = operands[x] = name
            else:
                texts[x], operands[x] = text, f"({text})" if x.op.symbol else text
        return texts
