"""The special functions that are operations of the kernel IR: their errors, limits and costs."""

import functools

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import tracejit
from tests.accuracy import special_references as exact
from tests.kernels.math.test_expansions import usual_path, variable
from tracejit.kernels.ir import expression, ops
from tracejit.kernels.math import OPERATIONS, expand
from tracejit.scipy import special
from tracejit.trace.primitive import PRIMITIVES

COUNT = 60
inf, nan = np.inf, np.nan

# name: (the function in mpmath, the ulp allowed in float64, intervals, intervals of the binary exponent)
FUNCTIONS = {
    "ndtri": (
        exact.ndtri,
        4,
        [(0, 1), (0, 1e-3), (0.999, 1), (0.499, 0.501)],
        [(-1074, -1020), (-1020, -60), (-60, -1)],
    ),
    "erfcx": (exact.erfcx, 4, [(-26.6, 0), (-1, 1), (0, 10), (10, 100)], [(-60, 60), (60, 1023)]),
    "log_ndtr": (exact.log_ndtr, 6, [(-40, 0), (-1, 1), (0, 14), (14, 38.6)], [(-60, 5)]),
    "gammaln": (mp.loggamma, 8, [(0, 3), (0.99, 1.01), (1.99, 2.01), (3, 12)], [(-1074, 0), (3, 1000)]),
    "digamma": (mp.digamma, 4, [(0, 3), (1.46, 1.463), (3, 12)], [(-1020, 0), (3, 1023)]),
    "i0e": (None, None, [(-3, 3), (3, 40)], [(-60, 8), (8, 1023)]),
    "i1e": (None, None, [(-3, 3), (3, 40)], [(-60, 8), (8, 1023)]),
}
LIMITS = {
    "ndtri": {0: -inf, 1: inf, 0.5: 0, -1e-30: nan, 1.001: nan, inf: nan, -inf: nan},
    "erfcx": {0: 1, inf: 0, -inf: inf, -26.7: inf, -1e30: inf},
    "log_ndtr": {inf: 0, 40: 0, 1e30: 0, -inf: -inf},
    "gammaln": {0: inf, 1: 0, 2: 0, -1: inf, -12: inf, -1e30: inf, inf: inf, -inf: inf},
    "digamma": {0: -inf, -1: nan, -12: nan, -1e30: nan, inf: inf, -inf: nan},
    "i0e": {0: 1, inf: 0, -inf: 0},
    "i1e": {0: 0, inf: 0, -inf: 0},
}


@functools.cache
def compiled(name):
    return tracejit.jit(getattr(special, name))


def run(name, x):
    """Every call has one shape, so that each dtype compiles once."""
    return np.asarray(compiled(name)(np.resize(x, 8 * COUNT)))[: len(x)]


def sample(name):
    random, (_, _, intervals, exponents) = np.random.default_rng(0), FUNCTIONS[name]
    parts = [random.uniform(*interval, COUNT) for interval in intervals]
    return np.concatenate(parts + [np.exp2(random.uniform(*interval, COUNT)) for interval in exponents])


@pytest.mark.parametrize("name", ["ndtri", "erfcx", "log_ndtr", "gammaln", "digamma"])
def test_the_error_in_float64(name):
    x, (function, limit, *_) = sample(name), FUNCTIONS[name]
    with mp.workprec(100):
        errors = [abs(y - function(mp.mpf(at))) / np.spacing(abs(y)) for at, y in zip(x, run(name, x))]
    print(f"{name}: {float(max(errors)):.2f} ulp at {x[np.argmax(errors)]}")
    assert all(error <= limit for error in errors)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_is_rounded_once(name):
    with np.errstate(all="ignore"):
        x = np.append(sample(name), [1e-45, 1e-40]).astype(np.float32)
        wide = getattr(scipy.special, name)(x.astype(np.float64))
        rounded = wide.astype(np.float32)
    found, finite = run(name, x), np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert (abs(found[finite] - wide[finite]) <= 0.65 * np.spacing(abs(rounded[finite])).astype(float)).all()


@pytest.mark.parametrize("name", ["gammaln", "digamma"])
def test_reflection(name):
    x = -np.concatenate([np.random.default_rng(0).uniform(0, top, COUNT) for top in (1e-9, 1, 12, 1e6)])
    function = mp.digamma if name == "digamma" else lambda x: mp.loggamma(x).real
    with mp.workprec(100):
        expected = [float(function(mp.mpf(at))) for at in x]
    np.testing.assert_allclose(run(name, x), expected, rtol=2e-15, atol=4e-15)  # both have roots here


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_limits_and_that_no_lane_disturbs_another(name, dtype):
    x, expected = np.array([*LIMITS[name].items(), (nan, nan)], dtype).T
    np.testing.assert_array_equal(run(name, x), expected)
    usual = np.linspace(0.1, 0.9, len(x), dtype=dtype)
    np.testing.assert_array_equal(run(name, np.stack([usual, x], 1).ravel())[::2], run(name, usual))


@pytest.mark.parametrize(
    ("name", "most", "most_divisions"),
    [
        ("ndtri", 55, 1),
        ("erfcx", 25, 1),
        ("log_ndtr", 70, 2),
        ("lgamma", 115, 2),
        ("digamma", 100, 1),
        ("i0e", 32, 1),
    ],
)
def test_tails_and_reflections_are_off_the_usual_path(name, most, most_divisions):
    nodes = usual_path(expand(expression.apply(OPERATIONS[name], variable("f4"))))
    assert len(nodes) <= most
    assert sum(node.op is ops.DIV for node in nodes) <= most_divisions


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_on_the_simulator(dtype):
    x = np.array([-2.5, 1e-4, 0.3, 0.9, 14], dtype)
    every = tracejit.jit(lambda x: [getattr(special, name)(x) for name in FUNCTIONS])
    with tracejit.default_device("gpu-sim"):
        results = every(x)
    for y, expected in zip(results, every(x)):
        np.testing.assert_allclose(np.asarray(y), expected, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["ndtri", "erfcx", "log_ndtr", "gammaln", "digamma"])
def test_the_reference_that_folds_constants_is_accurate_too(name):
    x = np.append(sample(name), [*LIMITS[name], nan, 1 + 1e-10, 2 - 1e-10])
    with np.errstate(all="ignore"):
        found = PRIMITIVES["lgamma" if name == "gammaln" else name].reference(x)
    # SciPy's upper tail of `log_ndtr` has the error that rounding x would cause.
    np.testing.assert_allclose(found, run(name, x), rtol=4e-13 if name == "log_ndtr" else 3e-15, atol=1e-308)
