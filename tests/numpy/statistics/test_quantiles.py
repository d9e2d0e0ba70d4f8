"""Medians and quantiles agree with NumPy's."""

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, every_way, lines, normal, refuses
from tracejit import check_grads, jit, vmap

ARRAYS = {
    "x": normal(12),
    "m": normal(3, 4, 5),
    "holes": np.where(np.arange(12).reshape(3, 4) % 11 < 5, np.nan, normal(3, 4)),
    "q": np.array([0, 0.1, 0.125, 0.25, 0.375, 0.5, 0.77, 1]),
    "w": np.arange(12.0) % 4,
}
METHODS = lines("""
    linear; lower; higher; midpoint; nearest; inverted_cdf; averaged_inverted_cdf; closest_observation
    interpolated_inverted_cdf; hazen; weibull; median_unbiased; normal_unbiased
""")


@every_way
def test_methods(compiled):
    agree([f"np.quantile(x, q, method={method!r})" for method in METHODS], ARRAYS, compiled)


@every_way
def test_axes_nans_and_weights(compiled):
    table = """
        np.median(x); np.median(m, (2, 0), keepdims=True); np.median(holes, 1); np.nanmedian(holes, 1)
        np.median(x.astype(np.float16)); np.median(m[:, :0], 1); np.median(m[:0], 1); np.median(x[0])
        np.median(w.astype(np.int8)); np.median(w > 1) => np.float64(0.5); np.quantile(m, q.reshape(2, 4), 1)
        np.percentile(m, [5, 30.1], -1, keepdims=True); np.nanquantile(holes, q, 1, method="nearest")
        np.nanpercentile(holes, 100 * q); np.quantile(x, q, method="inverted_cdf", weights=w)
        np.percentile(m, 40, (0, 1), method="inverted_cdf", weights=w.reshape(3, 4))
        np.nanquantile(holes[1:], q, 1, method="inverted_cdf", weights=w.reshape(3, 4)[1:])
        np.median(np.where(w > 0, inf, x)) => inf; np.median(np.where(w[:3] > 1, inf, w[:3])) => 1.0
    """
    agree(table, ARRAYS, compiled)


def test_equal_values_give_that_value_exactly():
    np.testing.assert_array_equal(jit(tnp.quantile)(np.full(3, 0.1), np.linspace(0, 1, 99)), 0.1)


def test_transforms():
    m = ARRAYS["m"]
    check_grads(lambda x, q: tnp.quantile(x, q, 1), (m[0], np.array([0.3, 0.6])), 2)
    slope = tracejit.grad(tnp.nanmedian)(np.array([4, np.nan, 1, 2]))
    np.testing.assert_array_equal(slope, [0, 0, 0, 1])
    with tracejit.default_device("gpu-sim"):
        np.testing.assert_allclose(jit(vmap(tnp.median))(m), np.median(m, (1, 2)), 1e-14)


def test_errors():
    table = """
        np.quantile(x, 1.5) => ValueError 0 to 1; np.percentile(x, [5, -1]) => ValueError 0 to 100
        np.quantile(x, 0.5, method="best") => ValueError method; np.median(x * 1j) => TypeError median
        np.quantile(x, 0.5, weights=w) => ValueError inverted_cdf; np.median(x, out=x) => TypeError out
        np.quantile(x, 0.5, method="inverted_cdf", weights=q) => ValueError weights shaped
    """
    refuses(table, ARRAYS)
    assert np.isnan(jit(tnp.quantile)(ARRAYS["x"], 1.5))
