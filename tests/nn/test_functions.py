"""Activations and normalizations against their definitions."""

import numpy as np
import pytest
import scipy.special

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import FLOATS, agree, evaluate, every_way, lines, normal, oracle, refuses, slopes
from tracejit import nn

ACTIVATIONS = """
    nn.relu(x) => np.maximum(x, 0); nn.relu6(x) => x.clip(0, 6); nn.identity(x) => x; nn.tanh(x) => np.tanh(x)
    nn.sigmoid(x) => special.expit(x); nn.softplus(x) => np.logaddexp(x, 0)
    nn.log_sigmoid(x) => special.log_expit(x); nn.silu(x) => x * special.expit(x)
    nn.mish(x) => x * np.tanh(np.logaddexp(x, 0)); nn.gelu(x, False) => x * special.ndtr(x)
    nn.gelu(x) => x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x ** 3)))
    nn.elu(x, 2) => np.where(x > 0, x, 2 * np.expm1(x))
    nn.celu(x, alpha=2) => np.where(x > 0, x, 2 * np.expm1(x / 2))
    nn.selu(x) => 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))
    nn.leaky_relu(x) => np.maximum(x, x / 100); nn.hard_tanh(x) => x.clip(-1, 1)
    nn.hard_sigmoid(x) => (x / 6 + 0.5).clip(0, 1); nn.hard_swish(x) => x * (x / 6 + 0.5).clip(0, 1)
    nn.soft_sign(x) => x / (1 + abs(x)); nn.sparse_sigmoid(x) => (x / 2 + 0.5).clip(0, 1)
    nn.sparse_plus(x) => np.where(x > 1, x, np.maximum(x + 1, 0) ** 2 / 4)
    nn.squareplus(x) => np.exp(np.arcsinh(x / 2)); nn.log1mexp(abs(x)) => np.log(-np.expm1(-abs(x)))
"""
POINTS = np.array([-800, -20, -3.5, -1.25, -0.25, 0.125, 0.75, 2, 7, 800])
ARRAYS = {
    "x": normal(3, 5) * 3,
    "w": np.tri(3, 5, -1, bool),
    "b": normal(5),
    "k": np.array([2, -1, 0, 3], np.int8),
}


@every_way
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_activations(dtype, compiled):
    rows = [row.split(" => ") for row in lines(ACTIVATIONS)]
    x = np.append(POINTS, [0, np.nan])
    for (ours, theirs), got in zip(
        rows, evaluate([row[0] for row in rows], {"x": x.astype(dtype)}, compiled)
    ):
        assert got.dtype == dtype, ours
        tolerance = 4 * float(tnp.finfo(dtype).eps)
        expected = oracle(theirs, {"x": x}, special=scipy.special)
        np.testing.assert_allclose(np.asarray(got, float), expected, tolerance, tolerance, err_msg=ours)


def test_activation_slopes_match_differences():
    for ours, theirs in (row.split(" => ") for row in lines(ACTIVATIONS)):
        function = eval(f"lambda x: {ours}", {"nn": nn})
        values = [oracle(theirs, {"x": POINTS + h}, special=scipy.special) for h in (-1e-4, 1e-4)]
        firsts = [slopes(function, POINTS + h) for h in (-1e-4, 1e-4)]
        for order, (below, above) in enumerate([values, firsts], 1):
            np.testing.assert_allclose(
                slopes(function, POINTS, order), (above - below) / 2e-4, 1e-5, 1e-7, err_msg=ours
            )


@every_way
def test_normalizations(compiled):
    table = """
        nn.softmax(x) => special.softmax(x, -1); nn.softmax(x * 500, 0) => special.softmax(x * 500, 0)
        nn.softmax(x[:, :0]) => x[:, :0]; nn.softmax(x, None) => special.softmax(x)
        nn.log_softmax(x, (1, 0)) => special.log_softmax(x)
        nn.softmax(x, where=w) => np.nan_to_num(special.softmax(np.where(w, x, -inf), -1))
        nn.log_softmax(x, where=w) => np.where(w, special.log_softmax(np.where(w, x, -inf), -1), -inf)
        nn.logsumexp(x * 500, 1) => special.logsumexp(x * 500, 1)
        nn.logsumexp(x, keepdims=True) => special.logsumexp(x, keepdims=True)
        nn.logsumexp(x, 1, where=w) => special.logsumexp(np.where(w, x, -inf), 1)
        nn.logsumexp(x, 1, b) => special.logsumexp(x, 1, b)
        nn.logsumexp(x, 1, b, return_sign=True) => special.logsumexp(x, 1, b, return_sign=True)
        nn.logsumexp(x, 1, where=w, return_sign=True)[1] => np.array([0.0, 1, 1])
        nn.logsumexp(b + inf) => inf
        nn.logsumexp(np.where(w, x, 1000), 1, w) => special.logsumexp(np.where(w, x, -inf), 1)
        nn.logmeanexp(x, 0) => np.log(np.exp(x).mean(0))
        nn.logmeanexp(x, where=w) => np.log(np.exp(x[w]).mean())
        nn.standardize(x) => (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5)
        nn.standardize(x, mean=1, variance=4, epsilon=0) => (x - 1) / 2
        nn.glu(x[:, :4]) => x[:, :2] * special.expit(x[:, 2:4]); nn.relu(k) => np.maximum(k, 0)
        nn.one_hot(k, 3) => np.float32(k[:, None] == range(3))
        nn.one_hot(k, 300, dtype=bool, axis=0) => k == np.arange(300)[:, None]
    """
    agree(table, ARRAYS, compiled, special=scipy.special)


@every_way
def test_slopes_at_singular_points(compiled):
    def check(function, points, expected, order=1):
        np.testing.assert_allclose(slopes(function, points, order, compiled), expected, rtol=1e-14, atol=0)

    mask = np.array([True, True, False])
    check(nn.relu, [-1, 0, 1], [0, 0, 1])
    check(nn.relu6, [0, 3, 6], [0, 1, 0])
    check(nn.softplus, [-np.inf, 0, np.inf], [0, 0.5, 1])
    check(nn.softplus, [0], [0.25], order=2)
    check(lambda x: nn.softmax(x, where=mask)[0], [0, np.log(3), 500], [0.1875, -0.1875, 0])
    check(lambda x: nn.log_softmax(x, where=mask)[0], [0, np.log(3), np.nan], [0.75, -0.75, 0])
    check(lambda x: nn.softmax(x, where=False) * tnp.arange(2), [1, 2], [0, 0])
    check(nn.logsumexp, [-np.inf, -np.inf], [0, 0])
    check(nn.logsumexp, [1e15, 1e15, -np.inf], [0.5, 0.5, 0])
    check(lambda b: nn.logsumexp(tnp.log(np.array([1.0, 3])), b=b), [1, 0], [1, 3])


def test_second_derivatives_of_softmax():
    x, direction = normal(4), normal(2, 4)[0]
    p = scipy.special.softmax(x)
    expected = (np.diag(p) - np.outer(p, p)) @ direction
    for function in (
        nn.logsumexp,
        lambda x: x[0] - nn.log_softmax(x)[0],
        lambda x: x[0] - tnp.log(nn.softmax(x)[0]),
    ):
        np.testing.assert_allclose(
            slopes(lambda x, f=function: tracejit.grad(f)(x) * direction, x), expected, rtol=1e-12
        )


def test_errors():
    table = """
        nn.softmax(x, 2) => ValueError softmax; nn.softmax(x, where=x) => TypeError bools
        nn.glu(x) => ValueError even; nn.one_hot(x, 3) => TypeError integers; nn.one_hot(k, -1) => ValueError
        nn.gelu([1.0]) => TypeError gelu
    """
    refuses(table, ARRAYS)
