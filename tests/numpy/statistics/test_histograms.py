"""Histograms agree with NumPy's."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, every_way, normal, refuses
from tracejit import grad, jit, vmap

ARRAYS = {
    "x": normal(50),
    "p": normal(50, 3),
    "w": normal(50) ** 2,
    "e": np.array([-1, -0.5, 0, 0, 2]),
    "i": np.arange(11),
}


@every_way
def test_values(compiled):
    table = """
        np.histogram(x); np.histogram(p, e); np.histogram(x, 4, (-1, 0.3), weights=w); np.histogram(i, 5)
        np.histogram(x[:0], 2)
        np.histogram(x, [-1, 0.1, 3], density=True); np.histogram(i / 10); np.histogram(x * 0, 3)
        np.histogram(e, e)
        np.histogram(np.where(x > 0, nan, x), 2, (-1, 1)); np.histogram(x.astype(np.float32), 1)
        np.histogram_bin_edges(x, 3); np.histogram2d(x, w, 3, weights=w)
        np.histogram2d(x, w, [2, e], weights=w)
        np.histogram2d(x, w, [-1.0, 0, 2], density=True); np.histogramdd(p, (2, 3, 1), density=True)
        np.histogramdd([x, w], 2, [None, (0, 1)], weights=w); np.histogramdd(x, 3)[0] => np.histogram(x, 3)[0]
    """
    agree(table, ARRAYS, compiled)


def test_rules_choose_bins_for_known_data():
    agree("np.histogram(x, 'auto'); np.histogram_bin_edges(x, 'sqrt', (0, 1))", ARRAYS, False)


def test_transforms():
    x, e, p = ARRAYS["x"], ARRAYS["e"], ARRAYS["p"]
    slope = grad(lambda w: tnp.histogram(x, e, weights=w)[0][0])(ARRAYS["w"])
    np.testing.assert_array_equal(slope, (x >= -1) & (x < -0.5))
    with tracejit.default_device("gpu-sim"):
        got = jit(vmap(lambda x: tnp.histogram(x, 4)[0], 1))(p)
    np.testing.assert_array_equal(got, [np.histogram(column, 4)[0] for column in p.T])


def test_errors():
    table = """
        np.histogram(x, 0) => ValueError one bin; np.histogram(x, 2.5) => TypeError integer
        np.histogram(x, [1, 0]) => ValueError increase; np.histogram(x, 2, (1, 0)) => ValueError increases
        np.histogram(x * inf) => ValueError finite; np.histogram(x, 2, 1) => ValueError two numbers
        np.histogram(x, weights=e) => ValueError weights; np.histogram(x, "best") => ValueError best
        np.histogram2d(x, e) => ValueError one length; np.histogramdd(p, (1, 2)) => ValueError 3 dimensions
    """
    refuses(table, ARRAYS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("low", "high"),
    [(0, 1), (-3.3, 7.1), (-1e-3, 0), (1e6, 1e6 + 1), (1e4, 1e4 + 40), (1, 1 + 1e-14), (-3e38, 3e38)],
)
def test_many_equal_bins_hold_what_their_edges_say(dtype, low, high):
    """Values lie on and beside each edge. The narrowest bins have edges that coincide."""
    count = lambda x: tnp.histogram(x, 100, (low, high) if dtype(low) < dtype(high) else (0, 2))
    edges = np.asarray(count(np.zeros(1, dtype))[1])
    near = [edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf), [np.nan, np.inf, -np.inf]]
    x = np.resize(np.concatenate(near).astype(dtype), 30_000)
    for counts, edges in count(x), jit(count)(x), [y[1] for y in vmap(count)(np.stack([x, x]))]:
        np.testing.assert_array_equal(counts, np.histogram(x[np.isfinite(x)], np.asarray(edges))[0])


def test_two_histograms_of_one_array_find_its_bins_once():
    both = lambda x: [tnp.histogram(x, 1000)[0], tnp.histogram(x, 1000, weights=x)[0]]
    assert str(tracejit.explain(both, np.ones(50_000)).plan).count("Branch") == 1
