"""The methods of ufuncs give NumPy's results, and a ufunc serves wherever a function does."""

import copy
import inspect
import math
import pickle

import cloudpickle
import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import grad, jit, lax, make_ir

X = np.random.default_rng(0).integers(1, 9, (3, 11))
ASSOCIATIVE = ["add", "multiply", "maximum", "minimum", "logaddexp", "logaddexp2"]
ASSOCIATIVE += [f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("and", "or", "xor")]


@pytest.mark.parametrize("name", ASSOCIATIVE)
def test_methods_match_numpy(name):
    x = X > 4 if name.startswith("logical") else X / 2 if name.startswith("log") else X
    for use in (
        lambda u: u.reduce(x),
        lambda u: u.reduce(x, None, keepdims=True),
        lambda u: u.reduce(x, 1, initial=1, where=X > 2),
        lambda u: u.reduce(x[:0], initial=1),
        lambda u: u.accumulate(x, -1),
        lambda u: u.reduceat(x, [0, 10, 2, 2, 9, 1], 1),
        lambda u: u.outer(x[0], x),
    ):
        ours, expected = np.asarray(use(getattr(tnp, name))), use(getattr(np, name))
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(ours, expected, rtol=1e-14)


def test_a_function_that_is_not_associative_goes_in_order():
    ours, index, expected = tnp.frompyfunc(lambda a, b: a - b, 2, 1), np.array([4, 0, 4, 7]), X[0].copy()
    np.subtract.at(expected, index, X[1, :4])
    use = lambda u, x: [u(x, x[0]), u.reduce(x, 1), u.accumulate(x), u.reduceat(x, index, 1)]
    *results, updated = jit(lambda x: [*use(ours, x), ours.at(x[0], index, x[1, :4], inplace=False)])(X)
    assert [x.tolist() for x in results] == [x.tolist() for x in use(np.subtract, X)]
    assert updated.tolist() == expected.tolist()


def test_at_applies_every_repeat():
    assert tnp.add.at(tnp.zeros(3), tnp.array([0, 0, 2]), 1, inplace=False).tolist() == [2, 0, 1]
    assert tnp.negative.at(tnp.ones(3), tnp.array([0, 0, 2]), inplace=False).tolist() == [1, 1, -1]


def test_a_long_logaddexp_does_not_stall():
    assert tnp.logaddexp.reduce(tnp.zeros(300_001)).item() == pytest.approx(math.log(300_001), rel=1e-6)


def test_the_gradient_of_segments_ignores_what_lies_outside_them():
    x = tnp.array([np.nan, 2.0, 3.0, 4.0, 5.0])
    assert grad(lambda x: tnp.multiply.reduceat(x, [1, 4]).sum())(x).tolist() == [0, 12, 8, 6, 1]


def test_a_ufunc_serves_as_a_function():
    assert isinstance(tnp.add, tnp.ufunc) and (tnp.add.nin, tnp.add.identity) == (2, 0)
    assert tnp.add.__name__ == "add" and list(inspect.signature(tnp.add).parameters) == ["x", "y"]
    assert pickle.loads(pickle.dumps(tnp.add)) is copy.deepcopy(tnp.add) is tnp.add
    assert pickle.loads(cloudpickle.dumps(jit(tnp.maximum)))(1, 2) == 2
    assert pickle.loads(cloudpickle.dumps(tnp.frompyfunc(lambda a, b: a - b, 2, 1)))(3, 1) == 2
    assert "reduce_max" in str(make_ir(lambda x: lax.reduce(x, -np.inf, tnp.maximum, (0,)))(tnp.ones(3)))


def test_a_numpy_operand_is_read_afresh_with_no_new_trace():
    w, traces = np.ones(3, np.float32), []
    f = jit(lambda x: (traces.append(1), tnp.add(x, w))[1])
    f(1.0)
    w[0] = 5
    assert f(1.0).tolist() == [6, 2, 2] and len(traces) == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tnp.add.at(X, 0, 1), NotImplementedError, "inplace=False"),
        (lambda: tnp.add.at(X, 0, inplace=False), ValueError, "no values"),
        (lambda: tnp.negative.reduce(X), ValueError, "2 operands"),
        (lambda: tnp.subtract.reduce(X[:0]), ValueError, "initial="),
        (lambda: tnp.add.reduceat(X, [0, 3]), IndexError, "3"),
        (lambda: tnp.add.reduceat(X, [[0]]), ValueError, "vector of indices"),
        (lambda: tnp.add.accumulate(X, 2), ValueError, "add.accumulate"),
    ],
)
def test_mistakes(call, error, message):
    with raises(error, message):
        call()
