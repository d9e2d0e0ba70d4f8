"""Reductions, statistics, norms and differences against NumPy."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import BFLOAT16, DTYPES, agree, every_way, normal, refuses, slopes

X = normal(3, 4, 5)
GAPS = np.array([[1, np.nan, 3], [np.nan, np.nan, np.nan], [np.nan, -np.inf, -np.inf], [4, 2, 8]])
ARRAYS = {
    "x": X,
    "w": X > 0,
    "e": normal(0, 3),
    "g": GAPS,
    "v": normal(5),
    "m": normal(4, 5),
    "t": np.array([0, 1, 3, 4, 8.0]),
}


@every_way
def test_axes(compiled):
    names = ["sum", "prod", "max", "min", "mean", "var", "std", "ptp", "any", "all", "count_nonzero"]
    options = ["", "axis=-1", "axis=(2, 0), keepdims=True", "axis=()"]
    agree([f"np.{name}(x, {option})" for name in names for option in options], ARRAYS, compiled)


@every_way
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != BFLOAT16], ids=str)
def test_dtypes(dtype, compiled):
    table = """
        x.sum(0); x.prod(1); x.max(); x.min(1); x.mean(0); x.var()
        x.any(0); x.all(1); x.argmax(1); x.cumsum(1)
    """
    agree(table, {"x": np.array([[100, 0, 3], [120, 2, 1]]).astype(dtype)}, compiled)


@every_way
def test_options(compiled):
    table = """
        x.sum(1, where=w, initial=2); x.prod(0, where=w[0]); x.max(1, where=w, initial=-9); x.min(initial=-9)
        x.mean(2, where=w); x.var(2, where=w, ddof=1); x.std((0, 1), ddof=1); np.var(x, correction=1)
        np.var(v, ddof=7); np.var(x, 0, mean=x.mean(0, keepdims=True)); w.any(0, where=x < 1)
        w.all(1, where=x > -1); w.sum(dtype='int8'); x.sum(dtype='float32'); w.mean(dtype='float32'); e.sum(0)
        e.prod(); e.max(0, initial=1); e.max(1); e.mean(0); e.all(); x.argmax(); x.argmin(1, keepdims=True)
        x.argmax(keepdims=True); g.argmax(1); g.max(1); np.amin(g, 0); x.cumsum(); x.cumprod(-1)
        w.cumsum(0, 'float32'); np.cumulative_sum(v, include_initial=True)
        np.cumulative_prod(x, axis=-2, include_initial=True); np.average(x, 1, returned=True)
        np.average(x, weights=w); np.average(x, 2, t, True); np.average(x, (2, 1), abs(m.T), keepdims=True)
        np.cov(m); np.cov(v, t, bias=True); np.cov(v); np.cov(m, rowvar=False, ddof=2)
        np.cov(m, fweights=t.astype(int), aweights=abs(v)); np.corrcoef(m); np.corrcoef(v, t)
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_passing_over_nan(compiled):
    names = [
        "nansum",
        "nanprod",
        "nanmax",
        "nanmin",
        "nanmean",
        "nanvar",
        "nanstd",
        "nancumsum",
        "nancumprod",
    ]
    rows = [f"np.{name}({given})" for name in names for given in ("g, 1", "g[::3]")]
    rows += [
        "np.nanargmax(g, 1) => np.array([2, -1, 1, 2])",
        "np.nanargmin(g)",
        "np.nanvar(g, 1, ddof=2)",
        "np.nanmax(w)",
    ]
    agree(rows, ARRAYS, compiled)


@every_way
def test_norms(compiled):
    rows = [f"np.linalg.norm(m, {order}, 1)" for order in ("None", 0, 1, 2, 3, -1, 0.5, "inf", "-inf")]
    rows += [f"np.linalg.norm(x, {order}, (2, 0), True)" for order in ("None", "'fro'", 1, -1, "inf", "-inf")]
    agree([*rows, "np.linalg.norm(x)", "np.linalg.norm(m, 1)", "np.linalg.norm(w)"], ARRAYS, compiled)


@every_way
def test_calculus(compiled):
    table = """
        np.diff(x); np.diff(x, 2, 1); np.diff(w); np.diff(v, 9); np.diff(m, prepend=0, append=m[:, :2])
        np.ediff1d(m, v, 1); np.gradient(m); np.gradient(m, 0.5, t); np.gradient(v, t, edge_order=2)
        np.gradient(x, 2, axis=1, edge_order=2); np.gradient(v[:2]); np.trapezoid(m)
        np.trapezoid(m.T, t, axis=0); np.trapezoid(m, m * m); np.trapezoid(v, dx=0.1); np.polyval(v, m)
        np.polyval(v[:0], t)
    """
    agree(table, ARRAYS, compiled)


@every_way
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=["float16", "bfloat16"])
def test_half_precision_statistics_do_not_overflow_or_stall(dtype, compiled):
    x = np.tile(np.array([0, 1024], dtype), 40_000)
    agree(
        "x.mean() => 512; x.std() => 512; np.linalg.norm(x[:8]) => 2048",
        {"x": x},
        compiled,
        dtype=False,
        roundings=0,
    )
    assert tnp.mean(x).dtype == tnp.std(x).dtype == dtype


def test_variance_does_not_cancel():
    assert tnp.var(np.array([1e4, 1e4 + 1], np.float32)) == 0.25


def test_numpy_can_call_the_methods():
    assert np.sum(tnp.ones(3)) == 3 and np.mean(tnp.ones(3)) == 1 and np.max(tnp.arange(3)) == 2


@every_way
def test_slopes_at_singular_points(compiled):
    def check(function, points, expected):
        np.testing.assert_allclose(slopes(function, points, 1, compiled), expected, rtol=1e-15)

    def normalized(x):
        norms = tnp.linalg.norm(x, axis=1, keepdims=True)
        return tnp.where(norms > 0, x / norms, 0)

    check(lambda x: x.prod(1), [[4, 0, 5], [0, 7, 0]], [[0, 20, 0], [0, 0, 0]])
    check(normalized, [[0, 0], [0, 2]], [[0, 0], [0.5, 0]])
    check(tnp.nanmean, [1, np.nan, 2], [0.5, 0, 0.5])
    check(tnp.nanvar, [1, np.nan, 3], [-1, 0, 1])
    check(lambda x: tnp.log(x).sum(where=x > 0), [0, 2], [0, 0.5])
    assert tracejit.grad(tnp.max)(tnp.ones(2)).tolist() == [0.5, 0.5]


def test_errors():
    table = """
        x.sum(3) => ValueError from -3 to 2; x.sum(1.0) => TypeError integer; e.max(0) => ValueError initial
        x.min(where=w) => ValueError initial; x.sum(where=x) => TypeError bools
        e.argmax(0) => ValueError empty; x.sum(out=x) => TypeError immutable
        x.var(ddof=1, correction=1) => ValueError both; x.var(dtype=int) => TypeError
        np.cumulative_sum(x) => ValueError axis; np.average(x, weights=v) => ValueError weights
        np.sum([1, 2]) => TypeError asarray; np.linalg.norm(m, 3) => ValueError nuc
        np.linalg.norm(x, 1) => ValueError axes; np.gradient(v[:1]) => ValueError
    """
    refuses(table, ARRAYS)
