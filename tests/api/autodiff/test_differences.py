"""`check_grads` accepts right derivatives, and catches planted faults."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import check_grads, custom_jvp, custom_vjp, lax

X = np.linspace(-1, 2, 12)


def sine(slope=tnp.cos, value=None):
    function = custom_jvp(lambda x: tnp.sin(x))
    function.defjvp(lambda x, t: ((value or function)(*x), t[0] * slope(*x)))
    return function


def reverse_only(forward, backward):
    function = custom_vjp(forward)
    function.defvjp(lambda x: (function(x), x), lambda x, cotangent: (backward(x, cotangent),))
    return function


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, tnp.bfloat16])
def test_right_derivatives_pass_in_every_dtype(dtype):
    check_grads(sine(), (X.astype(dtype),), 2)
    with pytest.raises(AssertionError):
        check_grads(sine(lambda x: -tnp.cos(x)), (X.astype(dtype),), 1)


def test_pytrees_large_values_and_leaves_that_are_not_floats():
    def function(layer, count, name):
        return {name: 1e4 + tnp.tanh(layer["w"][:count] * layer["s"]), "where": layer["w"].argmax()}

    check_grads(function, ({"w": X.astype(np.float32), "s": 0.5}, 5, "y"), 3)


@pytest.mark.parametrize("mode", ["fwd", "rev"])
@pytest.mark.parametrize(("dtype", "factor"), [(np.float64, 1.001), (np.float32, 1.1)])
def test_a_fault_in_one_element_is_caught(mode, dtype, factor):
    factors = np.where(np.arange(12) == 4, factor, 1).astype(dtype)
    with pytest.raises(
        AssertionError, match=r"derivative of the result\['y'\] is .* finite differences give"
    ):
        check_grads(lambda x: {"y": sine(lambda x: tnp.cos(x) * factors)(x)}, (X.astype(dtype),), 1, [mode])


@pytest.mark.parametrize("modes", [["fwd"], ["rev"], ["fwd", "rev"]])
def test_a_fault_of_second_order_is_caught_at_that_order(modes):
    function = sine(lambda x: lax.stop_gradient(tnp.cos(x)))
    check_grads(function, (X,), 1, modes)
    with pytest.raises(AssertionError, match=r"derivative of .* derivative of the result"):
        check_grads(function, (X,), 2, modes)


def test_a_wrong_transpose_is_caught():
    check_grads(reverse_only(lambda x: tnp.roll(x, 1), lambda x, c: tnp.roll(c, -1)), (X,), 2, ["rev"])
    with pytest.raises(AssertionError, match="reverse derivative"):
        check_grads(reverse_only(lambda x: tnp.roll(x, 1), lambda x, c: tnp.roll(c, 1)), (X,), 1, ["rev"])


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_wrong_values_and_nans_are_caught(mode):
    with pytest.raises(AssertionError, match="its plain value is"):
        check_grads(sine(value=tnp.cos), (X,), 1, [mode])
    with pytest.raises(AssertionError, match="is nan"):
        check_grads(sine(lambda x: x * np.nan), (X,), 1, [mode])
    with pytest.raises(AssertionError, match="nan"):
        check_grads(tnp.sqrt, (0.0,), 1, [mode])


def test_tolerances_and_step_are_used():
    function = sine(lambda x: 1.01 * tnp.cos(x))
    check_grads(function, (X,), 1, rtol=0.05)
    check_grads(function, (X,), 1, atol=0.05)
    with pytest.raises(AssertionError):
        check_grads(tnp.sin, (X,), 1, eps=0.5)


@pytest.mark.parametrize(
    ("args", "options", "kind", "message"),
    [
        (X, {}, TypeError, "args must be a tuple"),
        ((1,), {}, TypeError, "nothing to check"),
        ((X,), {"order": 0}, ValueError, "must be positive"),
        ((X,), {"modes": ["forward"]}, ValueError, "modes must hold"),
        ((np.float32(1e9),), {}, ValueError, "lost in rounding"),
    ],
)
def test_bad_input(args, options, kind, message):
    with pytest.raises(kind, match=message):
        check_grads(tnp.sin, args, **{"order": 1, **options})
