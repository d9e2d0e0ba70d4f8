"""The MLIR module under construction: its functions, each kept once, and its scratch memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tracejit.lower_mlir.cpu.probes import Probes
from tracejit.lower_mlir.instructions import POINTER, Code, Function, table_definitions
from tracejit.lower_mlir.kernels import Buffer, HostCall
from tracejit.runtime.buffers import ALIGNMENT
from tracejit.runtime.target import Target

MAIN_SIGNATURE = f"(%table: {POINTER}, %context: {POINTER})"
TASK_SIGNATURE = f"(%arguments: {POINTER}, %task: i64, %worker: i64)"


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def side_by_side(buffers: Sequence[Buffer]) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer, and the total size."""
    offsets, total = {}, 0
    for buffer in buffers:
        offsets[buffer], total = total, total + aligned(buffer.nbytes)
    return offsets, total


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

    def new_code(self) -> Code:
        return Code(Function(self.tables))

    def add_task(self, code: Code) -> str:
        return self.functions.setdefault(code.function.text(code.lines), f"kernel{len(self.functions)}")

    def text(self, main: Code) -> str:
        parts = table_definitions(self.tables) + ([self.probes.declaration()] if self.probes else [])
        parts += [f"llvm.func @lapack_{name}({types})" for name, types in self.routines.items()]
        parts += [
            f"llvm.func internal @{name}{TASK_SIGNATURE} {{\n{body}\n}}"
            for body, name in self.functions.items()
        ]
        parts.append(f"llvm.func @main{MAIN_SIGNATURE} {{\n{main.function.text(main.lines)}\n}}")
        return "\n".join(parts) + "\n"


class Arguments:
    """The pointers that a task function needs, numbered as it first asks for them."""

    def __init__(self, code: Code) -> None:
        self.entry = code.function.entry
        self.names: dict[object, str] = {}

    def __call__(self, key: object) -> str:
        if key not in self.names:
            self.names[key] = self.entry.load_pointer("%arguments", len(self.names))
        return self.names[key]

    def pack(self, code: Code, table: str, pointer: Callable[[object], str]) -> None:
        for position, key in enumerate(self.names):
            code.store_pointer(pointer(key), table, position)
