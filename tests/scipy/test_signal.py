"""scipy.signal against SciPy's."""

import numpy as np
import pytest
import scipy.signal

import tracejit
from tests.numpy.tables import assert_same, complex_normal, every_way, lines, normal, oracle
from tracejit.scipy import signal

ARRAYS = {
    "m": normal(5, 6),
    "k": normal(2, 3),
    "t": normal(7, 2),
    "c": complex_normal(3, 4),
    "i": np.arange(12, dtype=np.int32).reshape(3, 4) - 5,
}
MODES = ("full", "same", "valid")


def check(rows, compiled):
    run = lambda arrays: [eval(row, {"signal": signal, **arrays}) for row in rows]
    with tracejit.default_device("gpu-sim" if compiled == "gpu-sim" else "cpu"):
        results = (tracejit.jit(run) if compiled else run)(ARRAYS)
    for row, found in zip(rows, results):
        assert_same(found, oracle(row, ARRAYS, signal=scipy.signal), row, roundings=256)


@pytest.mark.parametrize("name", ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"])
def test_every_mode_and_option(name):
    extras = {
        "convolve": ["'fft'"],
        "fftconvolve": ["(-1, 0)"],
        "convolve2d": ["'wrap'", "'symm'", "'fill', 2"],
    }
    cases = [(pair, mode) for pair in ("m, k", "k, m", "m, c", "c.real, m", "i, i[:2, 1:]") for mode in MODES]
    cases += [("m, t", "full"), ("m, t", "same"), ("t, m", "same"), ("m[:1], k[:1]", "same")]
    options = ["", *extras[name.replace("correlate", "convolve")]]
    check([f"signal.{name}({pair}, '{mode}', {more})" for pair, mode in cases for more in options], False)


@every_way
def test_on_each_device(compiled):
    table = """
    signal.convolve(m[0], k[0]); signal.correlate(m[None], c[None], 'same'); signal.convolve(m[0, 0], k[0, 0])
    signal.convolve2d(m, k, 'same', 'symm'); signal.correlate2d(i, i[:2, :2], 'valid')
    signal.fftconvolve(m, k[:1], 'same', 1); signal.fftconvolve(k[:1], m, 'same', 1)
    """
    check(lines(table), compiled)


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_batched_gradients(method):
    x, weights = normal(2, 5, 6), normal(6, 8)
    slope = tracejit.grad(lambda k, x: (signal.convolve(x, k, method=method) * weights).sum())
    found = tracejit.jit(tracejit.vmap(slope, (None, 0)))(ARRAYS["k"], x)
    assert_same(found, np.stack([scipy.signal.correlate(weights, row, "valid") for row in x]), roundings=256)


def test_errors():
    table = """
    convolve(m, k[0]) => same number of axes; convolve2d(m[0], k[0]) => 2 axes
    correlate(m, k[:0]) => not empty
    convolve(m, t, 'valid') => at least as large; convolve(m, k, 'all') => mode
    correlate(m, k, method='') => method
    convolve2d(m, k, boundary='edge') => boundary; fftconvolve(m, k, axes=1) => broadcast
    """
    for row in lines(table):
        call, words = row.split(" => ")
        with pytest.raises(ValueError, match=f"{call.split('(')[0]}: .*{words}"):
            eval(f"signal.{call}", {"signal": signal, **ARRAYS})


def test_spectra():
    table = """
    signal.stft(m, 2.0, nperseg=4); signal.stft(t, 1, 'hann', 3, 2, 6, 'linear', boundary='odd', axis=0)
    signal.stft(c, window=k[0] ** 2, nperseg=3, return_onesided=False, boundary=None, padded=False)
    signal.welch(m, 3.0, nperseg=4); signal.welch(t, nperseg=3, average='median', scaling='spectrum', axis=0)
    signal.csd(m, m[::-1, :5], nperseg=4, detrend=lambda x: x - 1); signal.detrend(t, 0, bp=[1, 4])
    signal.istft(c); signal.istft(c, 2.0, nperseg=5, noverlap=3, boundary=False, window='hamming')
    signal.istft(c, input_onesided=False, time_axis=0, freq_axis=1)
    """
    check(lines(table), False)


def test_segments_that_do_not_fit():
    with pytest.warns(UserWarning, match="shrinks"):
        signal.welch(np.ones(8))
    with pytest.raises(ValueError, match="noverlap < nperseg"):
        signal.stft(np.ones(8), nperseg=4, noverlap=4)
    with pytest.raises(ValueError, match="leave some samples out"):
        signal.istft(np.ones((3, 4)), noverlap=0)
