"""convolve, correlate, windows and unwrap."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, assert_same, every_way, normal, refuses
from tracejit import check_grads, jit

ARRAYS = {"x": normal(45), "y": normal(20), "m": normal(3, 9), "i": np.arange(7, dtype=np.int32) - 2}


@every_way
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_every_mode_and_order(name, compiled):
    pairs = ["x, y", "y, x", "x[:5], y[:4]", "y[:4], x[:7]", "x[:3], y[:3]", "y[:3], x[:6]", "x, y[:1]"]
    table = [f"np.{name}({pair}, '{mode}')" for pair in pairs for mode in ("full", "same", "valid")]
    agree([*table, f"np.{name}(i, i[:3])", f"np.{name}(i > 0, i[:3] < 0)"], ARRAYS, compiled, roundings=64)


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_batched_gradients_equal_those_of_the_toeplitz_matrix(device):
    x, taps, weights = normal(2, 24), normal(18), normal(41)
    loss = lambda a, v: tnp.convolve(a, v) @ weights
    with tracejit.default_device(device):
        found = tracejit.jit(tracejit.vmap(tracejit.grad(loss, (0, 1)), (0, None)))(x, taps)
    by_signal = np.stack([np.correlate(weights, taps)] * 2)
    assert_same(found, [by_signal, np.stack([np.correlate(weights, row) for row in x])], roundings=64)


@every_way
def test_windows(compiled):
    names = ("bartlett", "blackman", "hamming", "hanning")
    agree([f"np.{w}({n}) => np.float32(np.{w}({n}))" for w in names for n in (-1, 1, 2, 9, 12)], {}, compiled)


@every_way
def test_unwrap(compiled):
    table = """
    np.unwrap(5 * x); np.unwrap(9 * m, axis=0); np.unwrap(5 * x, 7.0); np.unwrap(x, period=2)
    np.unwrap(x[:1]); np.unwrap(x[:0]); np.unwrap(i * 2, period=4.0); np.unwrap(i * -2, period=4.0)
    """
    agree(table, ARRAYS, compiled, roundings=256)


def test_errors():
    table = """
    np.convolve(m, x) => ValueError vectors; np.correlate(x, x[:0]) => ValueError not empty
    np.convolve(x, y, 'wrap') => ValueError mode; np.hanning(2.5) => TypeError integer
    np.unwrap(1.0) => ValueError one axis
    """
    refuses(table, ARRAYS)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("width", [3, 20])
def test_an_infinite_tap_makes_no_nan_at_the_edges(mode, width):
    x, taps = np.arange(1.0, 31), np.r_[np.inf, np.ones(width - 2), np.inf]
    for name in ("convolve", "correlate"):
        function = lambda x, taps, name=name: getattr(tnp, name)(x, taps, mode)
        for run in (function, jit(function)):
            np.testing.assert_array_equal(run(x, taps), getattr(np, name)(x, taps, mode))
        check_grads(function, (x, np.cos(np.arange(width))), 2)
