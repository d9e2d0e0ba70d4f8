"""The accuracy, special values and derivatives of the elementary functions."""

import mpmath
import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.numpy.tables import agree, evaluate, every_way, oracle, slopes, ulps

COMPOSED = "arcsin arccos arctan sinh cosh arcsinh arccosh arctanh log10 deg2rad rad2deg".split()  # noqa: SIM905
PRIMITIVE = "sqrt cbrt exp exp2 expm1 log log2 log1p sin cos tan tanh".split()  # noqa: SIM905


def whole_range(dtype, count=3000):
    """Floats of every magnitude, more of them near 1 and where exp overflows, and the special values."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    overflow = np.log(float(limits.max))
    parts = [
        2.0 ** rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 0.01, count),
        rng.uniform(0, 3, count),
        1 + rng.uniform(-1, 1, count) ** 9,
        rng.uniform(overflow - 2, overflow + 1, count // 10),
        [0, 1, np.inf, np.nan],
    ]
    sizes = np.concatenate(parts).astype(dtype)
    return np.concatenate([sizes, -sizes])


@every_way
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_within_four_ulp(dtype, compiled):
    x = whole_range(dtype)
    arrays = {"x": x, "y": np.roll(x, 1), "z": np.random.default_rng(1).permutation(x)}
    rows = [f"np.{name}(x)" for name in COMPOSED] + ["np.hypot(x, y)", "np.hypot(x, z)", "np.arctan2(x, z)"]
    rows += [f"x ** {k}" for k in (-9, -2, -1, 3, 4, 5, 12)] + [
        "np.logaddexp(abs(x), y)",
        "np.logaddexp2(abs(x), y)",
    ]
    wide = {name: values.astype(np.longdouble) for name, values in arrays.items()}
    worst = {}
    for row, got in zip(rows, evaluate(rows, arrays, compiled)):
        exact = oracle(row, wide)
        worst[row] = float(ulps(got, exact).max())
        if "log" not in row and "arccosh" not in row:
            np.testing.assert_array_equal(
                np.signbit(np.asarray(got))[exact == 0], np.signbit(exact[exact == 0]), row
            )
    assert {row: error for row, error in worst.items() if error > 4} == {}


@every_way
def test_values(compiled):
    arrays = {
        "x": np.array([-2, -0.5, 0, 1e-3, 0.07, 0.9, 30]),
        "n": np.arange(4),
        "e": np.array([-np.inf, np.inf, np.nan]),
    }
    rows = [f"np.{name}({x})" for name in [*PRIMITIVE, "sinc"] for x in "xn"]
    agree(
        [*rows, "np.logaddexp(e, e[:, None])", "np.logaddexp2(x, x[:, None])", "np.hypot(e, e[:, None])"],
        arrays,
        compiled,
    )


@every_way
def test_exact_results_are_exact(compiled):
    arrays = {
        "x": 10.0 ** np.arange(23),
        "y": (10.0 ** np.arange(11)).astype(np.float32),
        "side": np.array([3.0, 5, 8]),
    }
    table = (
        "np.log10(x); np.log10(y) => np.arange(11, dtype='float32'); np.hypot(side, np.array([4, 12, 15]))"
    )
    agree(table, arrays, compiled, roundings=0)


@pytest.mark.parametrize("name", [*COMPOSED[:-2], "sinc"])
def test_derivatives(name):
    exact = {"sinc": mpmath.sincpi}.get(name) or getattr(mpmath, name.replace("arc", "a"))
    points = [1.5, 4, 1e10] if name == "arccosh" else [0.1, 3] if name == "log10" else [-0.7, 0, 1e-5, 0.3]
    for order in (1, 2):
        with mpmath.workdps(40):
            expected = [float(mpmath.diff(exact, x, order)) for x in points]
        np.testing.assert_allclose(
            slopes(getattr(tnp, name), points, order), expected, rtol=1e-13, atol=1e-30
        )


@every_way
def test_slopes_at_singular_points(compiled):
    def check(function, points, expected, order=1):
        np.testing.assert_allclose(slopes(function, points, order, compiled), expected, rtol=1e-15)

    check(lambda x: tnp.hypot(x, 0), [0, -2, 1e300], [0, -1, 1])
    check(lambda x: tnp.logaddexp(x, 0), [-np.inf, 0, 1000, np.inf], [0, 0.5, 1, 1])
    check(lambda x: tnp.logaddexp(x, -np.inf), [-np.inf, 0], [0.5, 1])
    check(lambda x: tnp.logaddexp(x, 0), [0], [0.25], order=2)
    check(lambda x: tnp.logaddexp2(x, 0), [1], [2 / 3])
    check(tnp.arcsinh, [1e300], [1e-300])
