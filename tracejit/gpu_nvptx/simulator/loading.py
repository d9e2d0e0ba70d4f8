"""Load the kernels of a PTX module: decode their statements, and check them against the limits."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.driver.interface import DeviceError
from tracejit.gpu_nvptx.simulator.control_flow import Decoded, Segment, arrange
from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, U8, U32
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx
from tracejit.gpu_nvptx.simulator.machine.memory import Region
from tracejit.gpu_nvptx.simulator.opcodes.collectives import GatedStep
from tracejit.gpu_nvptx.simulator.opcodes.decoding import decoder_for
from tracejit.gpu_nvptx.simulator.ptx.operands import Symbols, VariableLayout, expect
from tracejit.gpu_nvptx.simulator.ptx.syntax import (
    PtxEntry,
    PtxModule,
    PtxVariable,
    Statement,
    parse_module,
    parse_variable,
    split_operands,
)

_SHARED_LIMIT = 48 * 1024
_LOCAL_LIMIT = 512 * 1024
_CONST_LIMIT = 64 * 1024


@dataclass(eq=False, repr=False)
class LoadedKernel:
    """A kernel that is ready to launch."""

    name: str
    module: PtxModule
    parameters: list[str]
    directives: dict[str, int]
    segments: list[Segment]
    registers: list[Any]
    specials: dict[str, int]
    module_regions: list[Region]
    variables: list[tuple[PtxVariable, int]]
    """The parameters and the shared and local variables that it uses, with their generic addresses."""
    uses_warps: bool
    uses_warp_barriers: bool

    def __repr__(self) -> str:
        return f"<simulated kernel {self.name}>"

    def bytes_in(self, space: str) -> int:
        """How much of a space its variables take, with the padding that aligns them."""
        total = 0
        for variable, _ in self.variables:
            if variable.space == space:
                total += -total % variable.alignment + variable.nbytes
        return total


class _KernelDecoder:
    """Builds segments from statements. A guarded instruction becomes a branch around it."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.entry = self.current = Segment()
        self.exit = Segment()
        self.labels: defaultdict[str, Segment] = defaultdict(Segment)
        self.defined: list[str] = []
        self.tables: dict[str, list[Segment]] = {}

    def _continue_in(self, segment: Segment) -> None:
        self.current.successors = [segment]
        self.current = segment

    def _branch(self, line: int, selector: int | None, successors: list[Segment]) -> None:
        self.current.line = self.current.line or line
        self.current.selector, self.current.successors = selector, successors
        self.current = Segment()

    def _label(self, name: str, line: int) -> Segment:
        segment = self.labels[name]
        segment.line = segment.line or line
        return segment

    def _directive(self, line: int, opcode: str, text: str) -> None:
        if opcode == ".reg":
            self.symbols.declare(text)
        elif opcode in (".shared", ".local"):
            self.symbols.layout.add(parse_variable(f"{opcode} {text}"))
        elif opcode == ".branchtargets" and self.defined:
            self.tables[self.defined[-1]] = [self._label(name, line) for name in split_operands(text)]
        elif opcode != ".pragma":
            raise InvalidPtx(f"unknown directive `{opcode}`")

    def _instruction(self, line: int, opcode: str, operands: list[str]) -> None:
        symbols = self.symbols
        if opcode in ("bra", "bra.uni"):
            self._branch(line, None, [self._label(expect(operands, 1)[0], line)])
        elif opcode in ("ret", "ret.uni", "exit"):
            self._branch(line, None, [self.exit])
        elif opcode in ("brx.idx", "brx.idx.uni"):
            index, table = expect(operands, 2)
            if table not in self.tables:
                raise InvalidPtx(f"`{table}` is not a list of branch targets")
            self._branch(line, symbols.read(index, U32), self.tables[table])
        else:
            symbols.reads, symbols.writes = [], []
            step = decoder_for(opcode)(symbols, operands)
            if isinstance(step, GatedStep):
                self._continue_in(Segment(line, step.gate))
                step = step.step
            self.current.instructions.append(Decoded(step, line, symbols.reads, symbols.writes))
            symbols.reads = []

    def add(self, statement: Statement) -> None:
        line, guard, opcode, text = statement
        if opcode == "{":
            self.symbols.enter()
        elif opcode == "}":
            self.symbols.leave()
        elif opcode == ":":
            if text in self.defined:
                raise InvalidPtx(f"the label `{text}` is defined twice")
            self.defined.append(text)
            self._continue_in(self._label(text, line))
        elif opcode[0] == ".":
            self._directive(line, opcode, text)
        elif guard is None:
            self._instruction(line, opcode, split_operands(text))
        else:
            after, guarded = Segment(), Segment()
            selector = self.symbols.read(guard.removeprefix("!"), BOOL)
            self._branch(line, selector, [guarded, after] if guard[0] == "!" else [after, guarded])
            self.current = guarded
            self._instruction(line, opcode, split_operands(text))
            self._continue_in(after)


def _check_limits(kernel: LoadedKernel) -> None:
    parameter_limit = 32764 if kernel.module.version >= (8, 1) else 4096
    for what, size, limit in [
        ("parameters", 8 * len(kernel.parameters), parameter_limit),
        ("static shared memory", kernel.bytes_in("shared"), _SHARED_LIMIT),
        ("local memory", kernel.bytes_in("local"), _LOCAL_LIMIT),
        (
            "constant memory",
            sum(v.nbytes for v in kernel.module.variables if v.space == "const"),
            _CONST_LIMIT,
        ),
    ]:
        if size > limit:
            raise DeviceError(f"load: kernel {kernel.name} has {size} bytes of {what}; the limit is {limit}")


def _decode(
    module: PtxModule, entry: PtxEntry, layout: VariableLayout, regions: list[Region]
) -> LoadedKernel:
    symbols = Symbols(layout, module.target)
    for name in entry.parameters:
        symbols.layout.add(PtxVariable(name, "param", 8, 8, b""))
    decoder, line = _KernelDecoder(symbols), 1
    try:
        for statement in entry.statements:
            line = statement.line
            decoder.add(statement)
        for name in decoder.labels.keys() - decoder.defined:
            line = decoder.labels[name].line
            raise InvalidPtx(f"the label `{name}` is not defined")
    except InvalidPtx as problem:
        raise DeviceError(f"load: kernel {entry.name}, {module.quote(line)}: {problem}") from None
    segments = arrange(decoder.entry)
    # Compilers leave undefined values in registers that are never written, so reading one is no fault.
    for slot in segments[0].live:
        if symbols.initial[slot] is None:
            symbols.initial[slot] = np.full((1, 1), 0x7FFDEAD17FFD7FFD).astype(symbols.dtypes[slot])
    variables = [
        (variable, address)
        for name, (variable, address) in symbols.layout.variables.items()
        if name in symbols.used_variables and variable.space not in ("global", "const")
    ]
    kernel = LoadedKernel(
        entry.name,
        module._replace(entries={}),
        entry.parameters,
        entry.directives,
        segments,
        symbols.initial,
        symbols.specials,
        regions,
        variables,
        symbols.uses_warps,
        symbols.uses_warp_barriers,
    )
    _check_limits(kernel)
    return kernel


def load_kernels(ptx: str, capability: int) -> dict[str, LoadedKernel]:
    """Every kernel of a module, by name."""
    module = parse_module(ptx)
    if module.target > capability:
        raise DeviceError(f"load: the PTX targets sm_{module.target}, but the device is sm_{capability}")
    layout, regions = VariableLayout(), []
    for variable in module.variables:
        layout.add(variable)
        if variable.space != "shared":
            address = layout.variables[variable.name][1]
            region = Region(f"`{variable.name}`", variable.space, address, variable.nbytes)
            region.fill(address, np.frombuffer(variable.contents.ljust(variable.nbytes, b"\0"), U8))
            regions.append(region)
    return {name: _decode(module, entry, layout, regions) for name, entry in module.entries.items()}
