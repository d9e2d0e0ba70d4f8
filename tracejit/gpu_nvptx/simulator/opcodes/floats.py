"""Floating-point arithmetic and comparisons."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, DTYPES, storage
from tracejit.gpu_nvptx.simulator.opcodes.integers import COMPARISONS
from tracejit.gpu_nvptx.simulator.opcodes.operations import Computation, OpcodePattern, closed, paired
from tracejit.gpu_nvptx.simulator.opcodes.rounding import flush, fma32, fma64, narrow, sum_to_odd, widen

Function = Callable[..., Any]

_FUNCTIONS: dict[str, tuple[Function, int]] = {
    "add": (np.add, 2),
    "sub": (np.subtract, 2),
    "mul": (np.multiply, 2),
    "div": (np.divide, 2),
    "rcp": (np.reciprocal, 1),
    "sqrt": (np.sqrt, 1),
    "neg": (np.negative, 1),
    "abs": (np.abs, 1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1),
    "ex2": (np.exp2, 1),
    "lg2": (np.log2, 1),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
    "tanh": (np.tanh, 1),
}


def saturate(x: np.ndarray) -> np.ndarray:
    """What `.sat` does to a float: clamp it to [0, 1], with zero for NaN."""
    return np.where(x > 0, np.minimum(x, 1), 0)


def _in_float64(
    function: Function, arity: int, type_name: str, mode: str, flushes: str | None, capability: int = 0
) -> Computation:
    """Compute in float64, and round the result to the type, unless it is a predicate (no `mode`)."""
    name = type_name.removesuffix("x2")

    def wrapped(*operands: np.ndarray) -> np.ndarray:
        wide = [widen(operand, name) for operand in operands]
        result = function(*([flush(x, name) for x in wide] if flushes else wide))
        if not mode:
            return result
        result = narrow(result, name, mode)
        return narrow(flush(widen(result, name), name), name) if flushes else result

    single = Computation(wrapped, (DTYPES[name] if mode else BOOL,), (DTYPES[name],) * arity, capability)
    return single if name == type_name else paired(single, capability)


def _arithmetic(
    name: str, mode: str | None, flushes: str | None, clamps: str | None, type_name: str
) -> Computation:
    fused = name in ("fma", "mad")
    function, arity = (fma32 if type_name == "f32" else fma64, 3) if fused else _FUNCTIONS[name]
    mode = mode or "rn"
    if type_name in ("f32", "f64") and mode == "rn" and not flushes and not clamps:
        return closed(function, DTYPES[type_name], arity)

    def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        # An exact zero is negative when rounding down.
        return -sum_to_odd(-a, -b) if mode == "rm" else sum_to_odd(a, b)

    # Float64 holds products of narrower floats exactly, and their quotients and roots closely enough.
    sums: dict[str, Function] = {"add": add, "sub": lambda a, b: add(a, -b)}
    wide = (lambda a, b, c: add(a * b, c)) if fused else sums.get(name, function)
    capability = (80 if fused else 90) if type_name.startswith("bf16") else 0
    clamped = (lambda *operands: saturate(wide(*operands))) if clamps else wide
    return _in_float64(clamped, arity, type_name, mode, flushes, capability)


def _approximation(name: str, flushes: str | None, type_name: str) -> Computation:
    return _in_float64(*_FUNCTIONS[name], type_name, "rn", flushes, 90 if type_name.startswith("bf16") else 0)


def _divide_approximately(flushes: str | None) -> Computation:
    # It multiplies by a reciprocal, which is zero for the largest divisors.
    return _in_float64(lambda a, b: a * flush(1 / b), 2, "f32", "rn", flushes)


def _unrounded(
    function: Function, arity: int, flushes: str | None, type_name: str, capability: int
) -> Computation:
    if type_name in ("f32", "f64") and not flushes:
        return closed(function, DTYPES[type_name], arity, capability)
    return _in_float64(function, arity, type_name, "rn", flushes, capability)


def _sign(name: str, flushes: str | None, type_name: str) -> Computation:
    return _unrounded(*_FUNCTIONS[name], flushes, type_name, 80 if type_name.startswith("bf16") else 0)


def _extremum(name: str, flushes: str | None, keeps_nan: str | None, type_name: str) -> Computation:
    choose = np.minimum if name == "min" else np.maximum
    # Equal values differ only if they are zeros, and -0 counts as the smaller.
    break_tie = np.bitwise_or if name == "min" else np.bitwise_and

    def function(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        bits = storage(a.dtype)
        result = np.where(a == b, break_tie(a.view(bits), b.view(bits)).view(a.dtype), choose(a, b))
        if keeps_nan or not np.isnan(result).any():
            return result
        return np.where(np.isnan(a), b, np.where(np.isnan(b), a, result))

    return _unrounded(function, 2, flushes, type_name, 80 if keeps_nan or "16" in type_name else 0)


_ORDERED: dict[str, Function] = {
    **{name: COMPARISONS[name] for name in ("eq", "lt", "le", "gt", "ge")},
    "ne": lambda a, b: (a < b) | (a > b),
    "num": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}


def _compare(name: str, flushes: str | None, type_name: str) -> Computation:
    function = _ORDERED.get(name) or (lambda a, b: ~_ORDERED[_OPPOSITES[name]](a, b))
    if type_name in ("f32", "f64") and not flushes:
        return Computation(function, (BOOL,), (DTYPES[type_name],) * 2)
    return _in_float64(function, 2, type_name, "", flushes, 90 if type_name.startswith("bf16") else 0)


_CLASSES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
    "subnormal": lambda x: (x != 0) & (np.abs(x) < np.finfo(x.dtype).tiny),
    "normal": lambda x: np.isfinite(x) & ~_CLASSES["subnormal"](x),
}

_FTZ = r"(\.ftz)?"
_ANY = r"(f32|f64|b?f16(?:x2)?)"
_RELATION = "|".join([*_ORDERED, *_OPPOSITES])
OPCODES: list[OpcodePattern] = [
    (rf"(add|sub|mul)(?:\.(r[nzmp]))?{_FTZ}(\.sat)?\.(f32)", _arithmetic),
    (rf"(fma|mad)\.(r[nzmp]){_FTZ}(\.sat)?\.(f32)", _arithmetic),
    (rf"(div|rcp|sqrt)\.(r[nzmp]){_FTZ}()\.(f32)", _arithmetic),
    (r"(add|sub|mul)(?:\.(rn))?()()\.(f64|bf16|bf16x2)", _arithmetic),
    (r"(fma|mad|div|rcp|sqrt)\.(rn)()()\.(f64)", _arithmetic),
    (rf"(add|sub|mul)(?:\.(rn))?{_FTZ}(\.sat)?\.(f16|f16x2)", _arithmetic),
    (rf"(fma)\.(rn){_FTZ}(\.sat)?\.(f16|f16x2)", _arithmetic),
    (r"(fma)\.(rn)()()\.(bf16|bf16x2)", _arithmetic),
    (rf"(rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh)\.approx{_FTZ}\.(f32)", _approximation),
    (rf"(rcp|rsqrt)\.approx{_FTZ}\.(f64)", _approximation),
    (rf"(ex2|tanh)\.approx{_FTZ}\.(b?f16(?:x2)?)", _approximation),
    (rf"(div)\.full{_FTZ}\.(f32)", _approximation),
    (rf"div\.approx{_FTZ}\.f32", _divide_approximately),
    (rf"(neg|abs){_FTZ}\.{_ANY}", _sign),
    (rf"(min|max){_FTZ}(\.NaN)?\.(f32|b?f16(?:x2)?)", _extremum),
    (r"(min|max)()()\.(f64)", _extremum),
    (r"copysign\.(f32|f64)", lambda name: closed(lambda a, b: np.copysign(b, a), DTYPES[name], 2)),
    (rf"setp\.({_RELATION}){_FTZ}\.{_ANY}", _compare),
    (
        rf"testp\.({'|'.join(_CLASSES)})\.(f32|f64)",
        lambda kind, name: Computation(_CLASSES[kind], (BOOL,), (DTYPES[name],)),
    ),
]
