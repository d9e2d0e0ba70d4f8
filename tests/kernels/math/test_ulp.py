"""The error of each compiled elementary function, in units in the last place, over its whole range.

Run with `-s` to see the measured errors. float32 is judged by float64 NumPy and SciPy, float64 by mpmath.
"""

import functools
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import tracejit
from tracejit.kernels.math import power
from tracejit.lower_mlir.cpu import pipeline
from tracejit.primitives import elementwise

LIMIT = 4
DTYPES = [np.float32, np.float64]
SAMPLES = {np.float32: 20_000, np.float64: 250}


def exact_erfc(x):
    return mp.erfc(max(min(x, 40), -40))


def exact_power(x, y):
    return mp.power(x, y).real


# name: (the function in float64, the function in mpmath, intervals to sample densely)
FUNCTIONS = {
    "exp": (np.exp, mp.exp, [(-1, 1), (-105, 89), (-746, 710), (-105, -87), (-746, -708)]),
    "exp2": (np.exp2, lambda x: 2**x, [(-1, 1), (-151, 129), (-1076, 1025), (-1076, -1021)]),
    "expm1": (np.expm1, mp.expm1, [(-1, 1), (-40, 40), (88, 89), (709, 710)]),
    "tanh": (np.tanh, mp.tanh, [(-1, 1), (-20, 20)]),
    "logistic": (scipy.special.expit, mp.sigmoid, [(-1, 1), (-40, 40), (-105, -87), (-746, -708)]),
    "sech_squared": (
        lambda x: (1 / np.cosh(x)) ** 2,
        lambda x: mp.sech(x) ** 2,
        [(-1, 1), (-54, 54), (350, 375)],
    ),
    "logistic_slope": (
        lambda x: (0.5 / np.cosh(x / 2)) ** 2,
        lambda x: mp.sech(x / 2) ** 2 / 4,
        [(-1, 1), (-105, 105), (700, 750)],
    ),
    "log": (np.log, mp.log, [(0, 4), (0.99, 1.01)]),
    "log2": (np.log2, lambda x: mp.log(x, 2), [(0, 4), (0.99, 1.01)]),
    "log1p": (np.log1p, mp.log1p, [(-1, 3), (-0.01, 0.01)]),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), [(1, 4)]),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), [(-8, 8)]),
    "sin": (np.sin, mp.sin, [(-7, 7), (-3e5, 3e5), (-2e12, 2e12)]),
    "cos": (np.cos, mp.cos, [(-7, 7), (-3e5, 3e5), (-2e12, 2e12)]),
    "tan": (np.tan, mp.tan, [(-7, 7), (-3e5, 3e5), (-2e12, 2e12)]),
    "erf": (scipy.special.erf, mp.erf, [(-1, 1), (-6.5, 6.5)]),
    "erfc": (scipy.special.erfc, exact_erfc, [(-6, 6), (0, 11), (9, 28)]),
    "erf_inv": (lambda x: np.copysign(scipy.special.erfinv(x), x), mp.erfinv, [(-1, 1), (0.998, 1)]),
    "atan2": (np.arctan2, mp.atan2, [(-1, 1)]),
    "pow": (np.power, exact_power, [(0, 30), (0.7, 1.42)]),
}
BINARY = {"atan2": elementwise.atan2, "pow": elementwise.power}
CASES = list(itertools.product(FUNCTIONS, DTYPES))


@functools.cache
def compiled(name):
    primitive = BINARY.get(name) or getattr(elementwise, name)
    return tracejit.jit(lambda *operands: primitive(*operands))


def run(name, *operands):
    return np.asarray(compiled(name)(*operands))


def in_float64(name, operands):
    with np.errstate(all="ignore"):
        return FUNCTIONS[name][0](*[x.astype(np.float64) for x in operands])


def with_neighbours(x, dtype):
    x = np.asarray(x, dtype)
    return np.concatenate([x, np.nextafter(x, dtype(0)), np.nextafter(x, np.finfo(dtype).max)])


@functools.cache
def near_quarter_turns(dtype):
    """In every binade, the floats closest to a multiple of pi / 2, from its continued fraction."""
    info = np.finfo(dtype)
    found = [math.ldexp(6381956970095103, 797)] if dtype == np.float64 else []
    with mp.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, previous, best = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while (following := int(1 / rest) * best + previous) < 2 ** (info.nmant + 1):
                rest, previous, best = mp.frac(1 / rest), best, following
            found.append(math.ldexp(best, exponent))
    return np.array(found, dtype)


def sample(name, dtype, random):
    """Every exponent with equal chance, the intervals that matter, and the edges of the format."""
    info, count = np.finfo(dtype), SAMPLES[dtype]
    signs = random.choice([-1, 1], count)
    parts = [
        signs * np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, count)),
        signs * np.exp2(random.uniform(-info.nmant - 8, info.nmant + 8, count)),
        signs * (1 - np.exp2(random.uniform(-info.nmant - 1, 0, count))),
        random.uniform(0, info.tiny, count // 5),
        *(random.uniform(low, high, count) for low, high in FUNCTIONS[name][2]),
        with_neighbours([info.smallest_subnormal, info.tiny, info.max, 1, -1, 0.5**0.5, 2**0.5], dtype),
        with_neighbours([math.log(info.max), math.log(info.smallest_subnormal), info.maxexp], dtype),
    ]
    if name in ("sin", "cos", "tan"):
        parts += [near_quarter_turns(dtype), with_neighbours([2**17, 2**40], dtype)]
    return np.concatenate(parts).astype(dtype)


def operands_of(name, dtype):
    random = np.random.default_rng(0)
    x = sample(name, dtype, random)
    if name not in BINARY:
        return [x]
    y = sample(name, dtype, random)
    if name == "atan2":
        return [np.tile(x, 2), np.concatenate([y, random.permutation(y)])]
    # The hardest exponents are those that take the result to the ends of the range.
    with np.errstate(all="ignore"):
        wide = random.uniform(-1.2, 1, len(x)) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
    return [np.tile(x, 3), np.concatenate([y, wide, np.round(wide)]).astype(dtype)]


def ulp_errors(name, operands, result, near):
    info = np.finfo(result.dtype)
    exponents = np.where(near == 0, info.minexp, np.maximum(np.frexp(near)[1] - 1, info.minexp)) - info.nmant
    if result.dtype == np.float32:
        return np.ldexp(np.abs(result - near), -exponents)
    errors = []
    with mp.workprec(120):
        for got, exponent, *values in zip(result, exponents, *operands):
            exact = FUNCTIONS[name][1](*map(mp.mpf, values))
            errors.append(float(mp.ldexp(abs(mp.mpf(got) - exact), -int(exponent))))
    return np.array(errors)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_error_over_the_whole_range(name, dtype):
    operands = operands_of(name, dtype)
    result, near = run(name, *operands), in_float64(name, operands)
    assert result.dtype == dtype
    with np.errstate(all="ignore"):
        rounded = near.astype(dtype)
    # mpmath has no signed zero, so zero operands are left to the test of special values.
    finite = np.isfinite(rounded)
    measured = finite & np.all([np.isfinite(x) & (x != 0) for x in operands], axis=0)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    operands = [x[measured] for x in operands]
    errors = ulp_errors(name, operands, result[measured], near[measured])
    worst = errors.argmax()
    print(f"{name} {np.dtype(dtype)}: {errors[worst]:.2f} ulp over {len(errors)} points")
    assert errors[worst] <= LIMIT, [x[worst] for x in operands]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_special_values(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 0.5, 1, 2, 2.5, 3, 2 / info.eps - 1, 1e30, info.max, np.inf, np.nan]
    values = np.array(sizes + [-size for size in sizes], dtype)
    operands = [grid.ravel() for grid in np.meshgrid(*[values] * (2 if name in BINARY else 1))]
    result = run(name, *operands)
    with np.errstate(all="ignore"):
        expected = in_float64(name, operands).astype(dtype)
    exact = ~np.isfinite(expected) | np.isin(expected, [0, 1, -1, 2])
    np.testing.assert_array_equal(result[exact], expected[exact])
    np.testing.assert_allclose(result, expected, rtol=LIMIT * info.eps, atol=info.smallest_subnormal)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_that_the_dtype_can_hold_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), exponents)
    np.testing.assert_array_equal(run("exp2", exponents.astype(dtype)), powers)
    np.testing.assert_array_equal(run("log2", powers), exponents)
    roots = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(run("cbrt", roots * roots * roots), roots)
    triples = [(x, y, x**y) for x in range(-99, 100) for y in range(54) if abs(x**y) <= 2 / float(info.eps)]
    triples += [(x * x, 0.5, x) for x in range(1000)] + [(x, 1, x) for x in np.geomspace(1e-38, 1e38, 1000)]
    x, y, expected = np.array(triples, dtype).T.copy()
    np.testing.assert_array_equal(run("pow", x, y), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_bounded_functions_reach_their_bounds_and_stay_within_them(dtype):
    offsets = np.linspace(-30, 30, 20_001) * np.sqrt(np.finfo(dtype).eps)
    rising = np.linspace(0, 40, len(offsets))
    for name, x in [("cos", offsets), ("sin", offsets + np.pi / 2), ("tanh", rising), ("erf", rising)]:
        assert run(name, x.astype(dtype)).max() == 1, name
    assert run("cos", (offsets + np.pi).astype(dtype)).min() == -1
    assert run("logistic", rising.astype(dtype)).max() == 1
    assert run("sin", np.full(len(offsets), np.pi / 2, dtype))[0] == 1


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_a_lane_does_not_depend_on_its_neighbours(name, dtype):
    operands = operands_of(name, dtype)
    order = np.random.default_rng(1).permutation(len(operands[0]))
    np.testing.assert_array_equal(run(name, *[x[order] for x in operands]), run(name, *operands)[order])


def test_known_hard_values():
    assert run("exp", np.full(19, 300.0)) == pytest.approx(1.9424263952412558e130, rel=4 * 2.0**-53)
    assert run("erf", np.full(19, 3e-8, np.float32)) == pytest.approx(3.3851375e-8, rel=4 * 2.0**-24, abs=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", [power.rsqrt, power.rsqrt_by_division])
def test_the_inverse_roots_of_other_machines(method, dtype, monkeypatch, request):
    request.addfinalizer(tracejit.clear_caches)
    tracejit.clear_caches()
    monkeypatch.setattr(pipeline, "rsqrt_for", lambda target: method)
    test_error_over_the_whole_range("rsqrt", dtype)
    test_special_values("rsqrt", dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 2, 3, 7, 13, 27, 50])
@pytest.mark.filterwarnings("ignore:.* has compiled 10 times")
def test_an_inverse_root_has_the_same_bits_in_vectors_of_any_width(length, dtype):
    x = np.random.default_rng(0).uniform(0, 9, 256).astype(dtype)
    np.testing.assert_array_equal(run("rsqrt", x[:length]), run("rsqrt", x)[:length])
    assembly = tracejit.explain(compiled("rsqrt"), x[:length], target="avx512").assembly
    assert "vrsqrt14" in assembly
    assert "vdiv" not in assembly
