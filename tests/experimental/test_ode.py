import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import grad
from tracejit.experimental.ode import odeint

TIMES = np.array([0.5, 0.5, 1.0, 3.0])


def decay(y, t, rate):
    return -rate * t * y


def test_a_pytree_at_each_time():
    got = odeint(lambda y, t: {"a": y["b"].real, "b": 1j * y["b"]}, {"a": 0, "b": 1 + 0j}, TIMES, hmax=0.05)
    np.testing.assert_allclose(got["a"], np.sin(TIMES - 0.5), atol=1e-6)
    np.testing.assert_allclose(got["b"], np.exp(1j * (TIMES - 0.5)), atol=1e-6)


def test_the_gradient_for_the_start_the_times_and_the_arguments():
    solved = lambda y0, t, rate: odeint(decay, y0, t, rate).sum()
    exact = lambda y0, t, rate: (y0 * tnp.exp(rate * (t[0] ** 2 - t**2) / 2)).sum()
    for got, expected in zip(*(grad(f, (0, 1, 2))(2.0, TIMES, 0.3) for f in (solved, exact))):
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_a_time_that_is_not_reached_is_nan():
    got = odeint(decay, 2.0, TIMES, 0.3, mxstep=8)
    assert np.isnan(got).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: odeint(decay, 1.0, TIMES[::-1], 1.0), ValueError, "do not decrease"),
        (lambda: odeint(decay, 1.0, 2.0, 1.0), TypeError, "vector of real times"),
        (lambda: odeint(decay, 1.0, TIMES, 1.0, rtol=-1), ValueError, "positive"),
        (lambda: odeint(decay, (), TIMES, 1.0), ValueError, "no elements"),
        (lambda: odeint(decay, 1.0, TIMES, "fast"), TypeError, "Close over it"),
        (lambda: odeint(decay, 1.0, TIMES, TIMES), TypeError, r"derivative float64\[4\]"),
        (lambda: odeint(decay, 1.0, TIMES, 1j), TypeError, "derivative complex"),
        (lambda: odeint(lambda y, t: (y, y), 1.0, TIMES), TypeError, "result of func"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
