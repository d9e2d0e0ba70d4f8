"""The MLIR module under construction: its functions, each kept once, and its scratch memory."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from tracejit.kernels.ir.expression import INDEX
from tracejit.kernels.ir.steps import HostCall
from tracejit.lower_mlir.builder import POINTER, Builder, Value
from tracejit.lower_mlir.builder.locations import Locations
from tracejit.lower_mlir.builder.memory import Tables, table_definitions
from tracejit.lower_mlir.cpu.probes import Probes
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.native.executable import routine_symbol
from tracejit.runtime.native.target import Target

MAIN_SIGNATURE = f"(%table: {POINTER}, %context: {POINTER})"
TASK_SIGNATURE = f"(%arguments: {POINTER}, %task: i64, %worker: i64)"
_BATCH_CHARACTERS = 9000
"""Less code than this is not worth the set-up of a module. Each batch is this much longer."""
_MOST_BATCHES = 8
"""It stops growing at this multiple, since the last batch is compiled while nothing else happens."""

_LAST_SHARE = 0.6
"""At the end, another thread takes up to this much of what is left. It starts first."""


class StageCall(NamedTuple):
    """How to run one stage of a kernel, whose code is a task function."""

    function: str
    arguments: Sequence[tuple[bool, int]]
    """Each is (True, an offset in the scratch) or (False, the number of one of the kernel's buffers).

    The number after theirs stands for the dynamic sizes.
    """
    tasks: int
    work: float
    shared_bytes: int
    private_bytes: int


class Subroutine(NamedTuple):
    """A function like the entry point, which calls share."""

    function: str
    frame_bytes: int
    work: float
    uses_sizes: bool


@dataclasses.dataclass
class CpuModule:
    target: Target
    probes: Probes | None = None
    functions: dict[str, str] = dataclasses.field(default_factory=dict)
    """The name of each task function, by its body. Equal kernels compile once."""
    locations: Locations = dataclasses.field(default_factory=Locations)
    tables: Tables = dataclasses.field(default_factory=dict)
    host_calls: list[HostCall] = dataclasses.field(default_factory=list)
    routines: dict[str | CFunction, tuple[str, str]] = dataclasses.field(default_factory=dict)
    """The symbol and the declared type of each LAPACK routine or C function that is called."""
    scratch_bytes: int = 0
    """Memory past the arena's planned values, which each kernel may use while it runs."""
    work: float = 0
    calls: dict[Hashable, list[StageCall]] = dataclasses.field(default_factory=dict)
    """How each kernel is run, by its structure. Equal kernels are scheduled and written once."""
    subroutines: dict[Hashable, Subroutine] = dataclasses.field(default_factory=dict)
    """By the block that each runs."""
    helpers: dict[str, str] = dataclasses.field(default_factory=dict)
    """The text of small functions, of which each module that calls one has its own copy."""
    send: Callable[[str], None] | None = None
    """Takes finished functions away as modules of their own, to be compiled meanwhile."""
    sent: int = 0
    unsent: dict[str, str] = dataclasses.field(default_factory=dict)

    def declare(self, routine: str | CFunction, type: str) -> str:
        """The symbol by which to call a routine of this type."""
        return self.routines.setdefault(routine, (routine_symbol(routine, len(self.routines)), type))[0]

    def add_task(self, code: Builder) -> str:
        body, count = code.text(), len(self.functions)
        name = self.functions.setdefault(body, f"kernel{count}")
        self.locations.add(name, code.sources)
        if len(self.functions) > count:
            self.unsent[name] = f"llvm.func @{name}{TASK_SIGNATURE} {{\n{body}\n}}"
            least = _BATCH_CHARACTERS * min(self.sent + 1, _MOST_BATCHES)
            if self.send and sum(map(len, self.unsent.values())) > least:
                self.sent += 1
                self.send(self._take_unsent())
        return name

    def add_subroutine(self, code: Builder) -> str:
        name = f"subroutine{len(self.subroutines)}"
        self.locations.add(name, code.sources)
        self.unsent[name] = f"llvm.func @{name}{MAIN_SIGNATURE} {{\n{code.text()}\n}}"
        return name

    def _take_unsent(self, count: int | None = None) -> str:
        defined = {name: self.unsent.pop(name) for name in list(self.unsent)[:count]}
        text = "\n".join(self.locations.resolve(name, function) for name, function in defined.items())
        names = dict.fromkeys(name for name in re.findall(r"@(\w+)", text) if name not in defined)
        parts = self.locations.aliases(defined)
        parts += table_definitions({key: name for key, name in self.tables.items() if name in names})
        parts += [self.probes.declaration()] if self.probes else []
        parts += [f"llvm.func @{symbol}{type}" for symbol, type in self.routines.values()]
        parts += [f"llvm.func @{name}({POINTER}, i64, i64)" for name in names if name.startswith("kernel")]
        parts += [
            f"llvm.func @{name}({POINTER}, {POINTER})" for name in names if name.startswith("subroutine")
        ]
        parts += [helper for name, helper in self.helpers.items() if name in names]
        return "\n".join([*parts, text, ""])

    def text(self, main: Builder) -> str:
        """The module of the entry point, and of every function that was not sent."""
        self.locations.add("main", main.sources)
        self.unsent["main"] = f"llvm.func @main{MAIN_SIGNATURE} {{\n{main.text()}\n}}"
        *ends, total = itertools.accumulate(map(len, self.unsent.values()))
        half = bisect.bisect(ends, _LAST_SHARE * total)
        if self.send and half and ends[half - 1] > _BATCH_CHARACTERS:
            self.send(self._take_unsent(half))
        return self._take_unsent()


class TaskArguments:
    """The pointers that a task function needs, numbered as it first asks for them.

    A key is a Buffer, "context", "sizes", or "private" for the scratch of which each thread has a part.
    """

    def __init__(self, code: Builder) -> None:
        self.code = code
        self.names: dict[object, str] = {}
        code.sizes = lambda: self("sizes")

    def __call__(self, key: object) -> str:
        if key not in self.names:
            with self.code.at(self.code.entry):
                self.names[key] = self.code.load_pointer("%arguments", len(self.names))
        return self.names[key]

    def private(self, nbytes: int) -> str:
        """The running thread's own scratch, if each has `nbytes`."""
        with self.code.at(self.code.entry):
            return self.code.address(self("private"), Value(self.code, "%worker", INDEX) * nbytes)
