"""A small debugger over the values that a traced function's variables have when it runs."""

from __future__ import annotations

import cmd
import dataclasses
import linecache
import pprint
import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

from tracejit.primitives.elementwise import stop_gradient
from tracejit.trace.errors import UnexpectedTracerError
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.errors.tracebacks import excluded
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import is_tracer

_LISTED_LINES = 5
"""How many lines `list` shows on each side."""


@dataclasses.dataclass(eq=False)
class Frame:
    file: str
    line: int
    function: str
    globals: dict[str, Any]
    constants: dict[str, Any]
    """The local variables that hold no traced value."""


def _is_traced(value: Any) -> bool:
    return any(map(is_tracer, pytree.flatten(value)[0]))


def _is_alive(value: Any) -> bool:
    try:
        for leaf in filter(is_tracer, pytree.flatten(value)[0]):
            stop_gradient(leaf)
    except UnexpectedTracerError:
        return False
    return True


def capture(filtered: bool, most: int | None) -> tuple[list[Frame], list[dict[str, Any]]]:
    """The user's frames from the innermost out, and the variables of each that hold traced values."""
    hidden = (*PACKAGE_FILES, *(excluded if filtered else ()))
    frames: list[Frame] = []
    traced = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and (most is None or len(frames) < most):
        code = frame.f_code
        if not code.co_filename.startswith(hidden):
            variables = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
            constants = {name: x for name, x in variables.items() if not _is_traced(x)}
            frames.append(Frame(code.co_filename, frame.f_lineno, code.co_name, frame.f_globals, constants))
            traced.append(
                {name: x for name, x in variables.items() if name not in constants and _is_alive(x)}
            )
        frame = frame.f_back
    return frames, traced


class Debugger(cmd.Cmd):
    prompt = "(tdb) "

    def __init__(
        self, frames: Sequence[Frame], values: Sequence[dict[str, Any]], stdin: Any, stdout: Any
    ) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput = stdin is None and stdout is None
        self.frames, self.values, self.level = frames, values, 0

    def _say(self, text: str) -> None:
        print(text, file=self.stdout)

    def _show(self, expression: str, style: Any) -> None:
        try:
            frame = self.frames[self.level]
            self._say(style(eval(expression, frame.globals | frame.constants | self.values[self.level])))
        except Exception as error:
            self._say(f"*** {traceback.format_exception_only(error)[-1].strip()}")

    def do_p(self, expression: str) -> None:
        """p expression: print its value."""
        self._show(expression, repr)

    def do_pp(self, expression: str) -> None:
        """pp expression: print its value over several lines."""
        self._show(expression, pprint.pformat)

    def do_up(self, _: str) -> None:
        """Go to the caller's frame."""
        self.level = min(self.level + 1, len(self.frames) - 1)

    def do_down(self, _: str) -> None:
        """Go to the callee's frame."""
        self.level = max(self.level - 1, 0)

    def do_where(self, _: str) -> None:
        """List the frames."""
        for level, frame in reversed(list(enumerate(self.frames))):
            self._say(f"{'>' if level == self.level else ' '} {frame.file}:{frame.line} in {frame.function}")

    def do_list(self, _: str) -> None:
        """Show the source around this frame's line."""
        for frame in self.frames[self.level :][:1]:
            for line in range(frame.line - _LISTED_LINES, frame.line + _LISTED_LINES + 1):
                if text := linecache.getline(frame.file, line):
                    self._say(f"{'->' if line == frame.line else '  '} {text.rstrip()}")

    def do_continue(self, _: str) -> bool:
        """Let the program go on."""
        return True

    def do_quit(self, _: str) -> None:
        """End the program."""
        sys.exit(0)

    default = do_p  # type: ignore[assignment]
    do_u, do_d, do_w, do_bt, do_l, do_q = do_up, do_down, do_where, do_where, do_list, do_quit
    do_c = do_cont = do_EOF = do_continue
