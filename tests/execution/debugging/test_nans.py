import math

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import debug, debug_infs, debug_nans, grad, jit, lax, nn, vmap
from tracejit.scipy import special

X = np.asarray([4.0, 1.0, 0.0], np.float32)


def blamed(function, *args, mode=debug_nans):
    with mode(), pytest.raises(FloatingPointError) as caught:
        function(*args)
    assert str(caught.value).endswith("# here")
    assert str(caught.value).endswith("# here")
    return str(caught.value).splitlines()[0]


def straight(x):
    y = x - 2
    z = tnp.log(y)  # here
    return (tnp.exp(z) * 2).sum()


def in_a_scan(x):
    def step(c, _):
        root = tnp.sqrt(c)  # here
        return root - 0.75, root * 2

    return lax.scan(step, x + 1, length=5)[1].sum()


def in_a_while(x):
    def body(state):
        count, v = state
        return count + 1, lax.cond(count == 3, straight, tnp.sum, x) + v

    return lax.while_loop(lambda state: state[0] < 6, body, (0, x[0]))[1]


def beside_a_masked_one(x):
    harmless = tnp.sqrt(x - 0.5)
    real = tnp.arcsin(x)  # here
    return tnp.where(x > 0, harmless + real, 0).sum()


def in_a_library(x):
    factor = tnp.linalg.cholesky(tnp.diag(x - 2))  # here
    return (factor @ x).sum()


def out_of_range(x):
    picked = tnp.take(x, x.astype(int))  # here
    return picked.sum()


def without_jit(f):
    def run(x):
        with tracejit.disable_jit():
            return jit(f)(x)

    return run


def on_gpu(f):
    return lambda x: jit(f)(tracejit.device_put(x, "gpu-sim"))


WAYS = [jit, tracejit.value_and_grad, lambda f: tracejit.value_and_grad(jit(f)), on_gpu]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("f", [straight, in_a_scan, in_a_while, beside_a_masked_one, in_a_library])
def test_the_line_that_made_it(way, f):
    assert "made a NaN" in blamed(way(f), X)


@pytest.mark.parametrize("way", [lambda f: f, without_jit, lambda f: lambda x: vmap(f)(x[None])])
@pytest.mark.parametrize("f", [straight, in_a_scan, in_a_library])
def test_outside_jit(way, f):
    assert "made a NaN" in blamed(way(f), tnp.asarray(X))


def test_the_operation_is_named():
    assert blamed(jit(straight), X) == blamed(straight, tnp.asarray(X)) == "debug_nans: log made a NaN."
    assert blamed(jit(in_a_library), X) == "debug_nans: cholesky made a NaN."
    assert blamed(jit(out_of_range), X) == "debug_nans: select made a NaN."


def length(x):
    squares = x * x  # here
    return tnp.sqrt(squares.sum())


def looped_length(x):
    return lax.scan(lambda c, row: (c + length(row), None), x[0, 0], x)[0]


@pytest.mark.parametrize("way", [grad, lambda f: jit(grad(f)), lambda f: grad(jit(f)), tracejit.jacrev])
@pytest.mark.parametrize("f", [length, looped_length])
def test_in_a_backward_pass(way, f):
    message = blamed(way(f), tnp.zeros((2, 3)))
    assert "the derivative of mul made a NaN, from an infinity that the derivative of sqrt made" in message
    assert "`return tnp.sqrt(squares.sum())`" in message


def test_through_a_pullback_that_is_kept():
    with debug_nans():
        value, pull_back = tracejit.vjp(length, tnp.zeros(3))
    assert value == 0
    assert "derivative of mul" in blamed(pull_back, 1.0)


@pytest.mark.parametrize("way", [*WAYS, lambda f: jit(grad(f))])
def test_a_discarded_nan_is_no_error(way):
    f = lambda x: tnp.where(x > 0.5, tnp.sqrt(x - 0.5) / x, 0).sum() + nn.softmax(x, where=x > 0)[0]
    with debug_nans(), debug_infs():
        got = way(f)(X)
    tracejit.tree.map(np.testing.assert_array_equal, got, way(f)(X))


def test_library_functions_may_discard_nans_eagerly():
    with debug_nans(), debug_infs():
        assert special.xlogy(X, X)[2] == 0
        assert np.isfinite(special.log_ndtr(X - 2)).all()
        assert tnp.sinc(X)[2] == 1


def test_a_nan_that_is_passed_in():
    with debug_nans():
        x = tnp.asarray([1.0, math.nan]) + 1
        assert jit(tnp.nansum)(x) == 2
        with pytest.raises(FloatingPointError, match="already in an argument"):
            jit(tnp.sum)(x)


def overflowing(x):
    masked = tnp.where(x > 0, x, -math.inf)
    weights = tnp.exp(100 * masked)  # here
    return masked, weights * (x - 4)


@pytest.mark.parametrize("way", [jit, on_gpu, lambda f: f, vmap])
def test_infinities(way):
    assert blamed(way(overflowing), tnp.asarray(X), mode=debug_infs) == "debug_infs: exp made an infinity."
    with debug_infs():
        assert way(overflowing)(tnp.asarray(X / 10))[0][2] == -math.inf
        assert np.isnan(jit(straight)(X))


def test_effects_happen_once_and_state_is_kept(capsys):
    total = tracejit.shared(tnp.zeros(()))

    @jit
    def step(x):
        debug.print("once")
        total.set_value(total.get_value() + straight(x))

    step(X + 3), step(X + 3)
    before = total.get_value()
    blamed(step, X)
    assert total.get_value() == before
    assert capsys.readouterr().out == "once\n" * 3
    step(X)
    assert np.isnan(total.get_value())


def test_with_debug_mode_and_run_steps():
    with tracejit.debug_mode():
        assert "log made" in blamed(jit(straight), X)
    run = lambda: tracejit.run_steps(lambda s, x: (s + straight(x), {}), 0.0, [X + 3] * 3 + [X])
    assert "log made" in blamed(run)
