"""Turn one instruction into a closure over its operands' slots. An unknown opcode is refused."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.batch import Batch, Step
from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, DTYPES, UNSIGNED, storage
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx, ThreadFault, first_thread
from tracejit.gpu_nvptx.simulator.opcodes import (
    accesses,
    atomics,
    collectives,
    conversions,
    floats,
    integers,
    matrices,
)
from tracejit.gpu_nvptx.simulator.opcodes.collectives import GatedStep
from tracejit.gpu_nvptx.simulator.opcodes.operations import Computation
from tracejit.gpu_nvptx.simulator.ptx.operands import Symbols, expect
from tracejit.gpu_nvptx.simulator.ptx.syntax import vector_parts

Decode = Callable[[Symbols, list[str]], Step | GatedStep]


def _bind(operation: Computation, results: list[int], sources: list[int]) -> Step:
    """The common shapes are spelled out, because a loop over operands would double the cost of a step."""
    function, result, held = operation.function, results[0], storage(operation.results[0])

    def general(registers: list[Any], batch: Batch) -> None:
        values = function(*[registers[slot].view(dtype) for slot, dtype in zip(sources, operation.operands)])
        for slot, value in zip(results, values if len(operation.results) > 1 else [values]):
            registers[slot] = value.view(storage(value.dtype))

    if len(operation.results) > 1 or len(sources) not in (2, 3):
        return general
    if len(sources) == 3:
        (a, b, c), (a_type, b_type, c_type) = sources, operation.operands

        def ternary(registers: list[Any], batch: Batch) -> None:
            value = function(registers[a].view(a_type), registers[b].view(b_type), registers[c].view(c_type))
            registers[result] = value.view(held)

        return ternary
    (a, b), (a_type, b_type) = sources, operation.operands

    def on_bits(registers: list[Any], batch: Batch) -> None:
        registers[result] = function(registers[a], registers[b])

    def binary(registers: list[Any], batch: Batch) -> None:
        registers[result] = function(registers[a].view(a_type), registers[b].view(b_type)).view(held)

    return on_bits if a_type.kind in "ub" and operation.results[0].kind in "ub" else binary


def _compute(operation: Computation, symbols: Symbols, operands: list[str]) -> Step:
    symbols.require(operation.capability)
    destination, *sources = expect(operands, 1 + len(operation.operands))
    slots = [symbols.read(source, dtype) for source, dtype in zip(sources, operation.operands)]
    destinations = expect(destination.split("|"), len(operation.results))
    results = [symbols.write(name.strip(), dtype) for name, dtype in zip(destinations, operation.results)]
    return _bind(operation, results, slots)


def _convert(operation: Computation, symbols: Symbols, operands: list[str]) -> Step:
    """`cvt` alone among computations may name registers wider than its types."""
    if len(operation.operands) > 1:
        return _compute(operation, symbols, operands)
    symbols.require(operation.capability)
    destination, source = expect(operands, 2)
    function, (result_type,), (operand_type,), _ = operation
    operand = symbols.read(source, operand_type, may_be_wider=True)
    result = symbols.write(destination, result_type, may_be_wider=True)
    operand_bits, held = storage(operand_type), symbols.dtypes[result]
    # Sign extension needs the signed type, and only when the register is wider.
    is_extended = result_type.kind == "i" and held.itemsize > result_type.itemsize
    extended = result_type if is_extended else storage(result_type)

    def step(registers: list[Any], batch: Batch) -> None:
        value = function(registers[operand].astype(operand_bits, copy=False).view(operand_type))
        registers[result] = value.view(extended).astype(held, copy=False)

    return step


def _move(symbols: Symbols, operands: list[str], type_name: str) -> Step:
    destination, source = expect(operands, 2)
    dtype = DTYPES[type_name]
    if "{" not in (destination[0], source[0]):
        operand, result = symbols.read(source, dtype), symbols.write(destination, dtype)

        def step(registers: list[Any], batch: Batch) -> None:
            registers[result] = registers[operand]

        return step

    parts = expect(vector_parts(source if source[0] == "{" else destination), 2, 4)
    if type_name[0] != "b" or len(parts) > dtype.itemsize:
        raise InvalidPtx(f"a .{type_name} cannot be made of {len(parts)} parts")
    piece = UNSIGNED[dtype.itemsize // len(parts)]
    shifts = range(0, 8 * dtype.itemsize, 8 * piece.itemsize)

    def pack(*values: np.ndarray) -> np.ndarray:
        return functools.reduce(np.bitwise_or, (x.astype(dtype) << shift for x, shift in zip(values, shifts)))

    def unpack(value: np.ndarray) -> list[np.ndarray]:
        return [(value >> shift).astype(piece) for shift in shifts]

    if source[0] == "{":
        return _compute(Computation(pack, (dtype,), (piece,) * len(parts)), symbols, [destination, *parts])
    return _compute(Computation(unpack, (piece,) * len(parts), (dtype,)), symbols, ["|".join(parts), source])


def _carry(
    symbols: Symbols, operands: list[str], name: str, takes: str | None, gives: str | None, type_name: str
) -> Step:
    destination, *sources = expect(operands, 3)
    dtype = DTYPES[type_name]
    slots = [
        *(symbols.read(source, dtype) for source in sources),
        symbols.carry if takes else symbols.read("0", BOOL),
    ]
    results = [symbols.write(destination, dtype), symbols.carry if gives else symbols.write("_", BOOL)]
    symbols.reads += [symbols.carry] if takes else []
    symbols.writes += [symbols.carry] if gives else []
    return _bind(integers.with_carry(name, type_name), results, slots)


def _trap(symbols: Symbols, operands: list[str]) -> Step:
    expect(operands, 0)

    def step(registers: list[Any], batch: Batch) -> None:
        raise ThreadFault("the kernel executed `trap`", *first_thread(batch.mask))

    return step


_OPERATIONS = [*integers.OPCODES, *floats.OPCODES, *conversions.OPCODES]
_DECODERS: list[tuple[str, Callable[..., Step | GatedStep]]] = [
    (r"mov\.(pred|[bsu](?:16|32|64)|f32|f64)", _move),
    (r"(add|sub)(?=c|\.cc)(c)?(\.cc)?\.([su](?:32|64))", _carry),
    (r"trap", _trap),
    *accesses.OPCODES,
    *atomics.OPCODES,
    *collectives.OPCODES,
    *matrices.OPCODES,
]


@functools.cache
def decoder_for(opcode: str) -> Decode:
    """What makes a step from an instruction with this opcode."""
    plain = opcode.replace(".shared::cta", ".shared")
    for pattern, make in _OPERATIONS:
        if match := re.fullmatch(pattern, plain):
            return functools.partial(
                _convert if opcode.startswith("cvt") else _compute, make(*match.groups())
            )
    for pattern, build in _DECODERS:
        if match := re.fullmatch(pattern, plain):
            groups = match.groups()
            return lambda symbols, operands: build(symbols, operands, *groups)
    raise InvalidPtx(f"unknown instruction or modifier in `{opcode}`")
