"""Split PTX text into variables, kernels and statements, without interpreting any instruction."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from tracejit.gpu_nvptx.driver.interface import DeviceError
from tracejit.gpu_nvptx.simulator.machine.dtypes import DTYPES
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx


class PtxVariable(NamedTuple):
    name: str
    space: str
    alignment: int
    nbytes: int
    contents: bytes


class Statement(NamedTuple):
    """An instruction or a directive. Braces are the opcodes `{` and `}`, and a label is the opcode `:`."""

    line: int
    guard: str | None
    opcode: str
    operands: str


class PtxEntry(NamedTuple):
    name: str
    parameters: list[str]
    directives: dict[str, int]
    statements: list[Statement]


class PtxModule(NamedTuple):
    version: tuple[int, int]
    target: int
    variables: list[PtxVariable]
    entries: dict[str, PtxEntry]
    text: str

    def quote(self, line: int) -> str:
        """A line's number and text, for an error message."""
        return f"PTX line {line} `{' '.join(self.text.split(chr(10))[line - 1].split())}`"


_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_HEADER = re.compile(r"\s*\.version\s+(\d+)\.(\d+)\s+\.target\s+sm_(\d+)a?\s+\.address_size\s+64\b")
_TOP_LEVEL = re.compile(
    r"\s*(?:\.file[^\n]*|\.pragma[^;]*;"
    r"|(?:\.(?:visible|weak)\s+)?(?:\.entry\s+(?P<name>[\w$]+)\s*\((?P<parameters>[^)]*)\)(?P<tuning>[^{]*)\{"
    r"|(?P<variable>\.(?:global|const|shared)\s[^;]*);))"
)
_STATEMENT = re.compile(
    r"\s*(?:([{}])|([\w$]+)\s*:(?!:)|\.loc\s[^\n]*|(?:@(!?[%\w$]+)\s+)?([\w.:]+)\s*([^;]*);)"
)
_VARIABLE = re.compile(
    r"\.(\w+)\s+(?:\.align\s+(\d+)\s+)?\.(\w+)\s+([\w$]+)\s*((?:\[\d+\])*)\s*(?:=(.*))?", re.DOTALL
)
_PARAMETER = re.compile(r"\s*\.param\s+\.[busf]64\s+(?:\.ptr\s*(?:\.global\s*)?\.align\s+\d+\s+)?([\w$]+)\s*")
_TUNING = re.compile(r"\s*\.(maxntid|reqntid|minnctapersm|maxnreg)\s+(\d+(?:\s*,\s*\d+)*)\s*")
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")
_INTEGER = re.compile(r"(-?)(0[xX][0-9a-fA-F]+|0[bB][01]+|0|[1-9]\d*)U?")
_HEXADECIMAL_FLOAT = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_DECIMAL_FLOAT = re.compile(r"-?\d+\.\d*(?:[eE][-+]?\d+)?")


def split_operands(text: str) -> list[str]:
    """The operands between commas. A vector in braces stays whole."""
    return [operand.strip() for operand in _OPERAND.findall(text)]


def vector_parts(operand: str) -> list[str]:
    """The elements of a vector in braces, or else the operand alone."""
    return [part.strip() for part in operand.strip("{}").split(",")]


def literal_bits(text: str, dtype: np.dtype) -> int:
    """The bits of a number written in PTX, as a value of this type."""
    if match := _INTEGER.fullmatch(text):
        if dtype.kind == "f":
            raise InvalidPtx(f"expected a floating-point literal, got {text}")
        value = int(match[1] + match[2], 0)
        return int(value != 0) if dtype.kind == "b" else value % (1 << 8 * dtype.itemsize)
    if _HEXADECIMAL_FLOAT.fullmatch(text):
        if len(text) - 2 == 2 * dtype.itemsize:
            return int(text[2:], 16)
        number = float(np.frombuffer(bytes.fromhex(text[2:]), f">f{len(text) // 2 - 1}")[0])
    elif _DECIMAL_FLOAT.fullmatch(text):
        number = float(text)
    else:
        raise InvalidPtx(f"`{text}` is not a declared register, a variable or a number")
    if dtype.kind != "f":
        raise InvalidPtx(f"expected an integer of {8 * dtype.itemsize} bits, got {text}")
    return int.from_bytes(np.array(number, dtype).tobytes(), "little")


def parse_variable(text: str) -> PtxVariable:
    """A declaration in the global, const, shared or local space."""
    match = _VARIABLE.fullmatch(text.strip())
    if match is None or match[3] not in DTYPES:
        raise InvalidPtx("unknown form of variable declaration")
    space, alignment, type_name, name, extents, initializer = match.groups()
    dtype = DTYPES[type_name]
    nbytes = dtype.itemsize * math.prod(map(int, re.findall(r"\d+", extents)))
    items = re.findall(r"[^\s,{}]+", initializer or "")
    contents = b"".join(literal_bits(item, dtype).to_bytes(dtype.itemsize, "little") for item in items)
    if len(contents) > nbytes or (contents and space in ("shared", "local")):
        raise InvalidPtx(f"the initializer does not suit `{name}`")
    return PtxVariable(name, space, int(alignment or dtype.itemsize), nbytes, contents)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text).rstrip()
        self.position = 0
        self.line = 1

    def take(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        match = pattern.match(self.text, self.position)
        if match is None:
            rest = self.text[self.position :]
            self.line += rest.count("\n", 0, len(rest) - len(rest.lstrip()))
            raise InvalidPtx(f"expected {expected}")
        self.line += match[0].count("\n")
        self.position = match.end()
        return match

    def body(self) -> list[Statement]:
        statements: list[Statement] = []
        depth = 1
        while True:
            brace, label, guard, opcode, operands = self.take(_STATEMENT, "a statement").groups()
            if opcode:
                statements.append(Statement(self.line - operands.count("\n"), guard, opcode, operands))
            elif label:
                statements.append(Statement(self.line, None, ":", label))
            elif brace:
                depth += 1 if brace == "{" else -1
                if depth == 0:
                    return statements
                statements.append(Statement(self.line, None, brace, ""))

    def entry(self, head: re.Match[str]) -> PtxEntry:
        parameters = []
        for declaration in filter(str.strip, head["parameters"].split(",")):
            if not (match := _PARAMETER.fullmatch(declaration)):
                raise InvalidPtx(f"expected a 64-bit parameter, got `{declaration.strip()}`")
            parameters.append(match[1])
        if unknown := _TUNING.sub("", head["tuning"]).strip():
            raise InvalidPtx(f"unknown directive `{unknown}`")
        directives = {
            name: math.prod(map(int, values.split(","))) for name, values in _TUNING.findall(head["tuning"])
        }
        return PtxEntry(head["name"], parameters, directives, self.body())


def parse_module(text: str) -> PtxModule:
    """The structure of a PTX module. Raises DeviceError, with the line, for what it cannot read."""
    reader = _Parser(text)
    module = PtxModule((0, 0), 0, [], {}, text)
    try:
        header = reader.take(_HEADER, "`.version`, `.target sm_NN` and `.address_size 64`")
        while reader.position < len(reader.text):
            item = reader.take(_TOP_LEVEL, "a kernel or a variable (not a function, nor anything `.extern`)")
            if item["name"]:
                module.entries[item["name"]] = reader.entry(item)
            elif item["variable"]:
                module.variables.append(parse_variable(item["variable"]))
    except InvalidPtx as problem:
        raise DeviceError(f"load: {module.quote(reader.line)}: {problem}") from None
    return module._replace(version=(int(header[1]), int(header[2])), target=int(header[3]))
