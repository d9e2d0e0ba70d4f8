"""Fused multiply-add and conversions, against rational arithmetic."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.gpu_nvptx.simulator.programs import assert_same_floats, each
from tracejit.gpu_nvptx.simulator.opcodes.rounding import fma32, fma64

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


def rounded(exact, name, mode):
    """A Fraction that is not zero, rounded to a type and given as a Python float."""
    info = ml_dtypes.finfo(FLOATS[name])
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size, sign = abs(MODES[mode](exact / unit) * unit), 1 if exact > 0 else -1
    if size > float(info.max):
        size = math.inf if mode in ("rn", "rp" if sign > 0 else "rm") else info.max
    return sign * float(size)


def hard_triples(name, count=500):
    """Operands over the whole range, sums that cancel, products near a tie, and special values."""
    dtype, rng = FLOATS[name], np.random.default_rng(0)
    info = ml_dtypes.finfo(dtype)

    def spread(low, high):
        return np.ldexp(rng.uniform(-1, 1, count), rng.integers(low, high, count)).astype(dtype)

    def sparse():
        return (1 + 2.0 ** -rng.integers(1, info.nmant + 1, count) * rng.integers(-3, 4, count)).astype(dtype)

    least = info.minexp - info.nmant
    special = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan, info.max, -info.tiny, info.smallest_subnormal]
    with np.errstate(all="ignore"):
        a, b, c = (spread(least, info.maxexp) for _ in range(3))
        x, y = spread(least // 2, info.minexp // 2 + 30), spread(least // 2, info.minexp // 2 + 30)
        u, v, ulp = sparse(), sparse(), np.full(count, float(info.eps)).astype(dtype)
        groups = [
            (a, b, c),
            (a, b, -(a * b)),
            (x, y, -(x * y)),
            (x, y, spread(least, info.minexp + 2)),
            (u, v, spread(least, -info.nmant)),
            (u * ulp, (2 - u.astype(float)) / 2, v),
            (spread(-3, 3), spread(-3, 3), spread(-3, 3)),
            np.array(list(itertools.product(special, repeat=3)), float).T,
        ]
        return [np.concatenate([np.asarray(part).astype(dtype) for part in parts]) for parts in zip(*groups)]


@pytest.mark.parametrize(
    ("name", "mode"), [*((name, "rn") for name in FLOATS), ("f32", "rz"), ("f32", "rm"), ("f32", "rp")]
)
def test_fma_rounds_once(name, mode):
    def reference(a, b, c):
        if not (math.isfinite(a) and math.isfinite(b)):
            return a * b + c
        if not math.isfinite(c):
            return c
        if exact := Fraction(a) * Fraction(b) + Fraction(c):
            return rounded(exact, name, mode)
        return -(-a * b - c) if mode == "rm" else a * b + c

    operands = hard_triples(name)
    actual = each(f"fma.{mode}.{name} %z, %x0, %x1, %x2", FLOATS[name], *operands)
    expected = [reference(*triple) for triple in zip(*(x.astype(float).tolist() for x in operands))]
    assert_same_floats(actual, np.array(expected).astype(FLOATS[name]))
    if mode == "rn" and (function := {"f32": fma32, "f64": fma64}.get(name)):
        # Operands that all threads share take a path of their own.
        with np.errstate(all="ignore"):
            singly = [function(*triple) for triple in np.stack(operands, 1)[..., None, None]]
        assert_same_floats(np.ravel(singly), actual)


@pytest.mark.parametrize("mode", MODES)
def test_conversions_to_floats_round_once(mode):
    rng = np.random.default_rng(1)
    near_ties = (
        1
        + rng.integers(0, 4, 300) * 2.0 ** -rng.choice([8, 11, 24], 300)
        + rng.integers(-1, 2, 300) * 2.0**-50
    )
    doubles = np.ldexp(
        near_ties * rng.choice([-1, 1], 300), rng.choice([-150, -140, -126, -20, 0, 15, 16, 128], 300)
    )
    whole = [
        (1 << 62) + (int(k) << int(s)) + int(e) for k, s, e in rng.integers([0, 0, -1], [4, 56, 2], (300, 3))
    ]
    sources = {
        "f64": doubles,
        "s64": np.array(whole) * rng.choice([-1, 1], 300),
        "u64": np.array(whole, np.uint64) * 2 + 1,
        "s32": (np.array(whole) >> 32).astype(np.int32),
    }
    for (source, values), target in itertools.product(sources.items(), FLOATS):
        if source != target:
            actual = each(f"cvt.{mode}.{target}.{source} %z, %x0", FLOATS[target], values)
            expected = np.array([rounded(Fraction(x), target, mode) for x in values.tolist()])
            assert_same_floats(actual, expected.astype(FLOATS[target]), f"{source} to {target}")


@pytest.mark.parametrize("mode", MODES)
def test_conversions_to_integers_saturate(mode):
    values = np.array(
        [0.5, -0.5, 1.5, -2.5, 127.6, -200, 2**31, -(2**31), 2**32, 2**63, -1e30, 1e30], np.float32
    )
    for kind, size in itertools.product("su", [1, 2, 4, 8]):
        info = np.iinfo(f"{kind.replace('s', 'i')}{size}")
        actual = each(f"cvt.{mode}i.{kind}{8 * size}.f32 %z, %x0", info.dtype, values)
        assert actual.tolist() == [max(info.min, min(info.max, MODES[mode](x))) for x in values.tolist()]
