"""Matplotlib inside a transform."""

from matplotlib.figure import Figure

import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import grad, jit, lax
from tracejit.errors import TracerArrayConversionError


def test_a_plot_inside_a_transform_gets_advice_that_works():
    axes, w = Figure().subplots(), tnp.arange(3.0)
    with raises(TracerArrayConversionError, "would drop the derivative", "stop_gradient"):
        grad(lambda w: axes.plot(w))(w)
    with raises(TracerArrayConversionError, "the argument w", "debug.callback"):
        jit(lambda w: axes.plot(w))(w)

    def function(w):
        axes.plot(lax.stop_gradient(w))
        axes.bar(lax.stop_gradient(w), lax.stop_gradient(w))
        return w.sum()

    assert_close(grad(function)(w), [1, 1, 1])
    assert axes.lines[0].get_xydata()[:, 1].tolist() == [0, 1, 2]
