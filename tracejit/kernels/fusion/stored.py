"""Which values are in memory, and by when they must be."""

from __future__ import annotations

from tracejit.kernels.fusion.analysis import Analysis
from tracejit.kernels.fusion.groups import nest
from tracejit.kernels.fusion.reasons import Reason
from tracejit.kernels.ir.steps import Buffer, Kernel, Store
from tracejit.kernels.lowering import literal_value
from tracejit.trace.ir.program import Atom, Equation, Var

END = -1
"""The deadline of a result. Steps are numbered from the last, which is 0."""


class StoredValues:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self.buffers: dict[Atom, Buffer] = {}
        self.deadlines: dict[Atom, int] = {}
        """For each value that must be stored: the number of the earliest step that loads it."""
        self.readers: dict[Atom, dict[Equation, Reason]] = {}
        """For each of those: the equations that need it in memory, and why they do."""
        self.fills: list[tuple[int, Kernel]] = []
        """Kernels that write out literals, each with its deadline."""

    def buffer(self, x: Atom) -> Buffer:
        x = self._analysis.base(x)
        if x not in self.buffers:
            self.buffers[x] = Buffer(x.type.size, x.type.dtype)
        return self.buffers[x]

    def require(
        self, x: Atom, deadline: int, reader: Equation | None = None, reason: Reason = Reason.STEP_OPERAND
    ) -> Buffer:
        """The buffer of `x`, which must be full before step `deadline` starts."""
        x = self._analysis.base(x)
        if isinstance(x, Var):
            self.deadlines[x] = max(self.deadlines.get(x, END), deadline)
            if reader:
                self.readers.setdefault(x, {})[reader] = reason
            return self.buffer(x)
        buffer = Buffer(x.type.size, x.type.dtype)
        if buffer.size:
            loops, (position,) = nest((buffer.size,))
            store = Store(buffer, position, literal_value(x), loops)
            self.fills.append((deadline, Kernel((store,), (reader.source,) if reader else (), ("fill",))))
        return buffer
