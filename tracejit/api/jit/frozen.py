"""A jitted function as it is now, for a caller that runs it later and must know when it would differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import Function, as_arrays, name_of
from tracejit.api.jit.jitted import jitted_functions
from tracejit.api.tracing import note_call
from tracejit.guards.borrowing import Borrowed
from tracejit.guards.checks import FAILURES, Guards
from tracejit.primitives.higher_order import calls
from tracejit.trace.pytrees import pytree


def _change_test(guards: Guards, roots: Sequence[Any], borrowed: dict[int, Any]) -> Callable[[], bool]:
    """Whether a guard fails, or reads another array than before. It is written out, as it runs often."""
    space: dict[str, Any] = {}

    def constant(value: Any) -> str:
        space[name := f"k{len(space)}"] = value
        return name

    conditions, names = guards.write(list(map(constant, roots)), constant, {})
    conditions += [f"{names[guard]} is not {constant(value)}" for guard, value in borrowed.items()]
    test = " or ".join(conditions) or "False"
    source = f"def changed():\n try: return {test}\n except {constant(FAILURES)}: return True"
    exec(compile(source, "<tracejit change test>", "exec"), space)
    return space.pop("changed")


class Frozen:
    """The trace of a jitted function for arguments like `args`. It has no static arguments."""

    def __init__(self, function: Function, args: tuple[Any, ...]) -> None:
        state = jitted_functions[function]()
        assert state is not None and not state.static
        self.name, arguments = name_of(function), state.flatten(args, {})
        entry, self.captured = state.entry_for(arguments, state.arrays(arguments, borrow=True))
        self.traced, values = entry.traced, entry.guards.check(arguments.roots)
        sources = [x.guard for x in entry.captured if isinstance(x, Borrowed)]
        borrowed = {} if values is None else {guard: values[guard] for guard in sources}
        self.changed = _change_test(entry.guards, arguments.roots, borrowed)
        """Whether a call would now compute something else."""
        is_writable = any(isinstance(x, np.ndarray) and x.flags.writeable for x in borrowed.values())
        self.is_watched = values is not None and not is_writable and not self.traced.reads
        """False if `changed` could miss a change: to a NumPy array's elements, or to a shared variable."""

    def __call__(self, *args: Any) -> Any:
        """Record the call in the current trace."""
        traced, operands = self.traced, as_arrays(pytree.flatten(args)[0], self.name, str)
        note_call(traced, traced.length)
        return traced.results(
            calls.call(*self.captured, *operands, name=self.name, body=traced.program, compiled=True)
        )
