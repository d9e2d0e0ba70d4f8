"""Gradients of the entropy of probabilities that are exactly 0."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import explain, grad, jit, nn, vmap
from tracejit.scipy.special import entr, kl_div, rel_entr, xlogy

FORMULAS = {
    "softmax": lambda x: entr(nn.softmax(x)),
    "exp": lambda x: entr(tnp.exp(nn.log_softmax(x))),
    "written out": lambda x: entr(tnp.exp(x) / tnp.exp(x).sum()),
    "bernoulli": lambda x: entr(nn.sigmoid(x)) + entr(1 - nn.sigmoid(-x)),
    "mean": lambda x: entr(nn.softmax(x * tnp.array([[1], [2]], x.dtype)).mean(0)),
    "masked": lambda x: entr(tnp.where(x < 0.5, nn.softmax(x), 0)),
    "times a mask": lambda x: entr(nn.sigmoid(x) * (x < 0.5)),
    "mapped": lambda x: vmap(lambda y: rel_entr(nn.sigmoid(y), 0.25))(x),
    "xlogy": lambda x: xlogy(nn.softmax(x), nn.softmax(x)),
    "kl_div": lambda x: kl_div(jit(nn.softmax)(x), 0.25),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_probability_of_zero_adds_nothing(name):
    gradient = grad(lambda x: FORMULAS[name](x).sum())
    expected = gradient(np.array([0, 1, -60.0]))
    for last, dtype, tolerance in (-200, "float32", 1e-6), (-np.inf, "float16", 2e-3):
        for way in gradient, jit(gradient):
            np.testing.assert_allclose(way(np.array([0, 1, last], dtype)), expected, atol=tolerance)


def test_the_entropy_of_squared_amplitudes():
    assert grad(lambda x: entr(x**2))(0.0) == 0


@pytest.mark.parametrize("inner", [lambda x: x, lambda x: 2 * x, lambda x: tnp.exp(x) + -1])
def test_a_probability_that_leaves_zero_keeps_the_infinite_slope(inner):
    assert grad(lambda x: entr(inner(x)))(0.0) == np.inf


def test_the_rule_fires_once():
    assert len(explain(lambda x: jit(FORMULAS["softmax"])(x), tnp.ones(3)).rewrites) == 1
