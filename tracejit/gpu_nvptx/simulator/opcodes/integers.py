"""Integer, bit and predicate instructions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, DTYPES, SIGNED, U8, U32, U64, storage
from tracejit.gpu_nvptx.simulator.opcodes.operations import Computation, OpcodePattern, closed, paired

LOGIC: dict[str, Any] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
COMPARISONS: dict[str, Any] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(["lt", "lo"], np.less),
    **dict.fromkeys(["le", "ls"], np.less_equal),
    **dict.fromkeys(["gt", "hi"], np.greater),
    **dict.fromkeys(["ge", "hs"], np.greater_equal),
}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], U8)


def _doubled(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


# PTX leaves division by zero unspecified. All ones is not the zero that tracejit promises, so code that
# leans on it gives a wrong answer here.
def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    quotient = a // b
    if a.dtype.kind == "i":
        quotient += (quotient < 0) & (quotient * b != a)
    return quotient if b.all() else np.where(b == 0, ~a.dtype.type(0), quotient)


def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    remainder = np.fmod(a, b)
    return remainder if b.all() else np.where(b == 0, ~a.dtype.type(0), remainder)


def _multiply_high(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.itemsize < 8:
        return (np.multiply(a, b, dtype=_doubled(a.dtype)) >> 8 * a.itemsize).astype(a.dtype)
    x, y = a.view(U64), b.view(U64)
    x_low, x_high, y_low, y_high = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)
    return high if a.dtype.kind == "u" else high.view(a.dtype) - (a >> 63 & b) - (b >> 63 & a)


_SIGN_BLIND: dict[str, Any] = {"add": np.add, "sub": np.subtract, **LOGIC}
_SIGN_AWARE: dict[str, Any] = {"min": np.minimum, "max": np.maximum, "div": _divide, "rem": _remainder}
_UNARY: dict[str, Any] = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "cnot": lambda a: (a == 0) * a.dtype.type(1),
}


def _binary(name: str, type_name: str) -> Computation:
    if type_name.endswith("x2"):
        return paired(_binary(name, type_name[:-2]), 90)
    if name in _SIGN_BLIND:
        return closed(_SIGN_BLIND[name], storage(DTYPES[type_name]), 2)
    return closed(_SIGN_AWARE[name], DTYPES[type_name], 2)


def _unary(name: str, type_name: str) -> Computation:
    return closed(_UNARY[name], DTYPES[type_name], 1)


def _saturating(name: str) -> Computation:
    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.clip(_SIGN_BLIND[name](a, b, dtype=np.int64), -(2**31), 2**31 - 1).astype(np.int32)

    return closed(function, SIGNED[4], 2)


def _multiply(name: str, part: str, type_name: str) -> Computation:
    dtype = storage(DTYPES[type_name]) if part == "lo" else DTYPES[type_name]
    result = _doubled(dtype) if part == "wide" else dtype
    products: dict[str, Callable[..., Any]] = {
        "lo": np.multiply,
        "hi": _multiply_high,
        "wide": lambda a, b: a.astype(result) * b.astype(result),
    }
    product = products[part]
    if name == "mul":
        return Computation(product, (result,), (dtype, dtype))
    return Computation(lambda a, b, c: product(a, b) + c, (result,), (dtype, dtype, result))


def with_carry(name: str, type_name: str) -> Computation:
    """`add` or `sub` of two operands and a carry flag, giving the result and the next flag."""
    dtype = storage(DTYPES[type_name])

    def function(a: np.ndarray, b: np.ndarray, carry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if name == "add":
            return a + b + carry, (a + b < a) | (a + b + carry < a + b)
        return a - b - carry, (a < b) | (a - b < carry)

    return Computation(function, (dtype, BOOL), (dtype, dtype, BOOL))


def _shift(name: str, type_name: str) -> Computation:
    dtype = DTYPES[type_name]
    shift = operator.lshift if name == "shl" else operator.rshift
    # NumPy, like PTX, shifts everything out when the amount reaches the width.
    return Computation(lambda a, b: shift(a, np.minimum(b, 64).astype(dtype)), (dtype,), (dtype, U32))


def _funnel_shift(direction: str, mode: str) -> Computation:
    def function(low: np.ndarray, high: np.ndarray, amount: np.ndarray) -> np.ndarray:
        amount = amount & 31 if mode == "wrap" else np.minimum(amount, 32)
        if direction == "l":
            return high << amount | low >> 32 - amount
        return low >> amount | high << 32 - amount

    return closed(function, U32, 3)


def _bit_length(a: np.ndarray) -> np.ndarray:
    for step in range(a.itemsize.bit_length() + 2):
        a = a | a >> (1 << step)
    return np.bitwise_count(a).astype(U32)


def _count(name: str, type_name: str) -> Computation:
    functions: dict[str, Callable[..., Any]] = {
        "popc": lambda a: np.bitwise_count(a).astype(U32),
        "clz": lambda a: 8 * a.itemsize - _bit_length(a),
    }
    return Computation(functions[name], (U32,), (DTYPES[type_name],))


def _find_bit(as_shift: str | None, type_name: str) -> Computation:
    def function(a: np.ndarray) -> np.ndarray:
        length = _bit_length(np.where(a < 0, ~a, a).view(storage(a.dtype)))
        return np.where(length == 0, 0xFFFFFFFF, 8 * a.itemsize - length if as_shift else length - 1)

    return Computation(function, (U32,), (DTYPES[type_name],))


def _reverse_bits(a: np.ndarray) -> np.ndarray:
    return _REVERSED_BYTES.take(np.ascontiguousarray(a).view(U8)).view(a.dtype).byteswap()


def _extract_field(type_name: str) -> Computation:
    dtype = DTYPES[type_name]

    def function(a: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
        width = 8 * dtype.itemsize
        spare = width - np.minimum(length & 255, width).astype(dtype)
        return a >> (start & 255).astype(dtype) << spare >> spare

    return Computation(function, (dtype,), (dtype, U32, U32))


def _insert_field(type_name: str) -> Computation:
    dtype = DTYPES[type_name]

    def function(field: np.ndarray, base: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
        start = (start & 255).astype(dtype)
        mask = (1 << (length & 255).astype(dtype)) - 1 << start
        return base & ~mask | field << start & mask

    return Computation(function, (dtype,), (dtype, dtype, U32, U32))


def _permute(a: np.ndarray, b: np.ndarray, selectors: np.ndarray) -> np.ndarray:
    source = b.astype(U64) << 32 | a
    result = np.zeros((1, 1), U32)
    for position in range(4):
        selector = selectors >> 4 * position
        byte = (source >> 8 * (selector & 7)).astype(U32) & 255
        if (selector & 8).any():
            byte = np.where(selector & 8, (byte >> 7) * 255, byte)
        result = result | byte << 8 * position
    return result


def _lookup_logic(a: np.ndarray, b: np.ndarray, c: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = np.zeros((1, 1), U32)
    for row in range(8):
        matches = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result = result | matches * (table >> row & 1)
    return result


def _compare(name: str, type_name: str) -> Computation:
    return Computation(COMPARISONS[name], (BOOL,), (DTYPES[type_name],) * 2)


def _select(type_name: str) -> Computation:
    dtype = DTYPES[type_name]
    return Computation(lambda a, b, chosen: np.where(chosen, a, b), (dtype,), (dtype, dtype, BOOL))


_WIDTH = "(?:16|32|64)"
OPCODES: list[OpcodePattern] = [
    (rf"(add|sub|min|max|div|rem)\.([su]{_WIDTH})", _binary),
    (r"(add|min|max)\.([su]16x2)", _binary),
    (rf"(and|or|xor)\.(pred|b{_WIDTH})", _binary),
    (r"(add|sub)\.sat\.s32", _saturating),
    (rf"(neg|abs)\.(s{_WIDTH})", _unary),
    (rf"(not|cnot)\.(b{_WIDTH})", _unary),
    (r"(not)\.(pred)", _unary),
    (rf"(mul|mad)\.(lo|hi)\.([su]{_WIDTH})", _multiply),
    (r"(mul|mad)\.(wide)\.([su](?:16|32))", _multiply),
    (rf"(shl)\.(b{_WIDTH})", _shift),
    (rf"(shr)\.([bsu]{_WIDTH})", _shift),
    (r"shf\.([lr])\.(wrap|clamp)\.b32", _funnel_shift),
    (r"(popc|clz)\.(b32|b64)", _count),
    (r"bfind(\.shiftamt)?\.([su](?:32|64))", _find_bit),
    (r"brev\.(b32|b64)", lambda type_name: closed(_reverse_bits, DTYPES[type_name], 1)),
    (r"bfe\.([su](?:32|64))", _extract_field),
    (r"bfi\.(b32|b64)", _insert_field),
    (r"prmt\.b32", lambda: closed(_permute, U32, 3)),
    (r"lop3\.b32", lambda: closed(_lookup_logic, U32, 4)),
    (rf"setp\.(eq|ne)\.(b{_WIDTH})", _compare),
    (rf"setp\.(eq|ne|lt|le|gt|ge)\.([su]{_WIDTH})", _compare),
    (rf"setp\.(lo|ls|hi|hs)\.(u{_WIDTH})", _compare),
    (rf"selp\.([bsu]{_WIDTH}|f32|f64)", _select),
]
