"""The `cvt` instruction."""

from __future__ import annotations

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import DTYPES, F32, F64, U32
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx
from tracejit.gpu_nvptx.simulator.opcodes.floats import saturate
from tracejit.gpu_nvptx.simulator.opcodes.operations import Computation, OpcodePattern, join_pair
from tracejit.gpu_nvptx.simulator.opcodes.rounding import (
    FORMATS,
    TO_INTEGER,
    flush,
    narrow,
    sum_to_odd,
    two_sum,
    widen,
)


def _capability(target: str, source: str) -> int:
    if "bf16" in (target, source):
        return 80 if "f32" in (target, source) else 90
    return 80 if target == "tf32" else 0


def _between_integers(clamps: str | None, target: str, source: str) -> Computation:
    result, operand = DTYPES[target], DTYPES[source]
    low = max(np.iinfo(result).min, np.iinfo(operand).min)
    high = min(np.iinfo(result).max, np.iinfo(operand).max)
    return Computation(
        lambda x: (np.clip(x, low, high) if clamps else x).astype(result), (result,), (operand,)
    )


def _integer_to_float(mode: str, target: str, source: str) -> Computation:
    def function(x: np.ndarray) -> np.ndarray:
        if mode == "rn" and target in ("f32", "f64"):
            return x.astype(DTYPES[target])
        if x.itemsize < 8:
            return narrow(x.astype(F64), target, mode)
        high, low = (x >> 32 << 32).astype(F64), (x & 0xFFFFFFFF).astype(F64)
        if target != "f64":
            return narrow(sum_to_odd(high, low), target, mode)
        nearest, error = two_sum(high, low)
        direction = {"rz": -np.sign(nearest), "rm": -1, "rp": 1}[mode]
        return np.where(error * direction > 0, np.nextafter(nearest, direction * np.inf), nearest)

    return Computation(function, (DTYPES[target],), (DTYPES[source],), _capability(target, source))


def _float_to_integer(mode: str, flushes: str | None, target: str, source: str) -> Computation:
    dtype = DTYPES[target]
    limits = np.iinfo(dtype)
    # NaN gives zero, except that it gives the top bit alone wherever 64 bits are involved.
    top_bit = limits.min or limits.max // 2 + 1
    from_nan = top_bit if source == "f64" or dtype.itemsize == 8 else 0

    def function(x: np.ndarray) -> np.ndarray:
        x = widen(x, source)
        whole = TO_INTEGER[mode](flush(x) if flushes else x)
        result = np.maximum(whole, limits.min).astype(dtype)
        result[whole >= float(limits.max + 1)] = limits.max
        result[np.isnan(whole)] = from_nan
        return result

    return Computation(function, (dtype,), (DTYPES[source],), _capability(target, source))


def _between_floats(
    mode: str | None, whole: str | None, flushes: str | None, clamp: str | None, target: str, source: str
) -> Computation:
    if whole and target != source:
        raise InvalidPtx("rounding to a whole number needs equal types")
    if not mode and DTYPES[target].itemsize < DTYPES[source].itemsize:
        raise InvalidPtx("a narrowing conversion needs a rounding mode")

    def function(x: np.ndarray) -> np.ndarray:
        x = widen(x, source)
        if flushes and source == "f32":
            x = flush(x)
        if whole:
            x = TO_INTEGER[mode or "rn"](x)
        if clamp == "sat":
            x = saturate(x)
        elif clamp == "relu":
            x = np.where(x <= 0, 0, x)
        elif clamp == "satfinite":
            x = np.clip(x, -FORMATS[target].largest, FORMATS[target].largest)
        result = narrow(x, target, "rn" if whole else mode or "rn")
        return flush(result) if flushes and target == "f32" else result

    capability = max(_capability(target, source), 80 if clamp == "relu" else 0)
    if target == "tf32" and mode != "rna":
        capability = 90
    return Computation(function, (DTYPES[target],), (DTYPES[source],), capability)


def _to_pair(mode: str, clamp: str | None, target: str) -> Computation:
    single = _between_floats(mode, None, None, clamp, target, "f32").function
    return Computation(lambda high, low: join_pair(single(low), single(high)), (U32,), (F32, F32), 80)


_INTEGER = "([su](?:8|16|32|64))"
_FLOAT = "(bf16|f16|f32|f64)"
OPCODES: list[OpcodePattern] = [
    (rf"cvt(\.sat)?\.{_INTEGER}\.{_INTEGER}", _between_integers),
    (rf"cvt\.(r[nzmp])\.{_FLOAT}\.{_INTEGER}", _integer_to_float),
    (rf"cvt\.(r[nzmp])i(\.ftz)?(?:\.sat)?\.{_INTEGER}\.{_FLOAT}", _float_to_integer),
    (rf"cvt(?:\.(r[nzmp])(i)?)?(\.ftz)?(?:\.(sat))?\.{_FLOAT}\.{_FLOAT}", _between_floats),
    (r"cvt\.(rn|rz)()()(?:\.(relu|satfinite))?\.(f16|bf16|tf32)\.(f32)", _between_floats),
    (r"cvt\.(rna)()()(?:\.(satfinite))?\.(tf32)\.(f32)", _between_floats),
    (r"cvt\.(rn|rz)(?:\.(relu|satfinite))?\.(f16|bf16)x2\.f32", _to_pair),
]
