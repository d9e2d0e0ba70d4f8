"""The MLIR module under construction: its functions, each kept once, and its scratch memory."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tracejit.kernels.ir.steps import Buffer, HostCall
from tracejit.lower_mlir.builder import POINTER, Code, Function, table_definitions
from tracejit.lower_mlir.cpu.probes import Probes
from tracejit.runtime.buffers import ALIGNMENT
from tracejit.runtime.native.target import Target

MAIN_SIGNATURE = f"(%table: {POINTER}, %context: {POINTER})"
TASK_SIGNATURE = f"(%arguments: {POINTER}, %task: i64, %worker: i64)"
_BATCH_CHARACTERS = 8000
"""Less code than this is not worth the set-up of a module."""


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def side_by_side(buffers: Sequence[Buffer]) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer, and the total size."""
    offsets, total = {}, 0
    for buffer in buffers:
        offsets[buffer], total = total, total + aligned(buffer.nbytes)
    return offsets, total


class Launch(NamedTuple):
    """One pass of a kernel, as a task function."""

    function: str
    arguments: Sequence[tuple[bool, int]]
    """Each is (True, an offset in the scratch) or (False, the number of one of the kernel's buffers)."""
    tasks: int
    work: float
    shared_bytes: int
    private_bytes: int


@dataclasses.dataclass
class Module:
    target: Target
    probes: Probes | None = None
    functions: dict[str, str] = dataclasses.field(default_factory=dict)
    """The name of each task function, by its body. Equal kernels compile once."""
    tables: dict[tuple[np.dtype, bytes], str] = dataclasses.field(default_factory=dict)
    host_calls: list[HostCall] = dataclasses.field(default_factory=list)
    routines: dict[str, str] = dataclasses.field(default_factory=dict)
    """The parameters of each LAPACK routine that is called."""
    scratch_bytes: int = 0
    """Memory past the arena's planned values, which each kernel may use while it runs."""
    work: float = 0
    launches: dict[Hashable, list[Launch]] = dataclasses.field(default_factory=dict)
    """How each kernel is run, by its structure. Equal kernels are scheduled and written once."""
    send: Callable[[str], None] | None = None
    """Takes finished functions away as modules of their own, to be compiled meanwhile."""
    unsent: dict[str, str] = dataclasses.field(default_factory=dict)

    def new_code(self) -> Code:
        return Code(Function(self.tables))

    def add_task(self, code: Code) -> str:
        body = code.function.text(code.lines)
        if body not in self.functions:
            name = self.functions[body] = f"kernel{len(self.functions)}"
            self.unsent[name] = f"llvm.func @{name}{TASK_SIGNATURE} {{\n{body}\n}}"
            if self.send and sum(map(len, self.unsent.values())) > _BATCH_CHARACTERS:
                self.send(self._take_unsent())
        return self.functions[body]

    def _take_unsent(self) -> str:
        defined, self.unsent = self.unsent, {}
        text = "\n".join(defined.values())
        names = dict.fromkeys(name for name in re.findall(r"@(\w+)", text) if name not in defined)
        parts = table_definitions({key: name for key, name in self.tables.items() if name in names})
        parts += [self.probes.declaration()] if self.probes else []
        parts += [f"llvm.func @lapack_{name}({types})" for name, types in self.routines.items()]
        parts += [f"llvm.func @{name}({POINTER}, i64, i64)" for name in names if name.startswith("kernel")]
        return "\n".join([*parts, text, ""])

    def text(self, main: Code) -> str:
        """The module of the entry point, and of every function that was not sent."""
        self.unsent["main"] = f"llvm.func @main{MAIN_SIGNATURE} {{\n{main.function.text(main.lines)}\n}}"
        return self._take_unsent()


class Arguments:
    """The pointers that a task function needs, numbered as it first asks for them."""

    def __init__(self, code: Code) -> None:
        self.entry = code.function.entry
        self.names: dict[object, str] = {}

    def __call__(self, key: object) -> str:
        if key not in self.names:
            self.names[key] = self.entry.load_pointer("%arguments", len(self.names))
        return self.names[key]
