"""Python asking for a value in the middle of a trace."""

import math

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import checkpoint, debug, grad, io_callback, jit, jvp, lax, typeof, value_and_grad, vjp, vmap
from tracejit.errors import ConcretizationTypeError, TracerArrayConversionError, TracerBoolConversionError


def piecewise(x):
    return x**3 if x > 0 else -2 * x


def test_if_works_under_eager_derivatives_of_any_order():
    assert_close([grad(piecewise)(2.0), grad(piecewise)(-2.0)], [12, -2])
    assert_close(grad(grad(piecewise))(2.0), 12)
    assert_close(grad(grad(grad(piecewise)))(2.0), 6)
    assert_close(jvp(grad(piecewise), (2.0,), (1.0,)), (12, 12))
    assert_close(vjp(piecewise, 2.0)[1](1.0), (12,))
    assert_close(grad(checkpoint(piecewise))(2.0), 12)


def test_while_int_and_range_work_under_eager_grad():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x

    assert_close(grad(root)(2.0), 0.5 / math.sqrt(2))
    assert_close(grad(lambda x: x ** int(x))(3.5), 3 * 3.5**2)
    assert_close(grad(lambda x: sum(x for _ in range(x.astype(int))))(3.5), 3)
    assert_close(grad(lambda x: x[x > 0].sum())(np.array([1.0, -1.0, 2.0])), [1, 0, 1])
    assert_close(grad(lambda x: max(x, 2 * x, -x))(1.0), 2)


def test_a_value_can_be_forced_through_jit_loops_and_inner_derivatives():
    def function(x):
        y = lax.fori_loop(0, 2, lambda i, v: v * x, jit(tnp.square)(x))
        return y if y > 10 and grad(lambda z: z * y)(1.0) > 10 else x

    assert_close([grad(function)(2.0), grad(function)(1.0)], [32, 1])


def test_inner_transforms_can_branch_on_a_value_of_eager_grad():
    def function(x):
        inner = lambda y: y * x if x > 0 else y - x
        return jit(inner)(2.0) + vmap(inner)(tnp.ones(2)).sum() + lax.cond(True, inner, inner, 1.0)

    assert_close([grad(function)(1.0), grad(function)(-1.0)], [5, -4])


def test_jit_can_force_what_depends_on_no_argument():
    table = tnp.asarray([1, 2, 3])

    @jit
    def function(x):
        size = int(tnp.prod(tnp.asarray(x.shape)) + table[1])
        slope = grad(piecewise)(2.0)
        return tnp.ones(size) * float(slope) if table.sum() == 6 else x

    assert_close(function(np.ones((1, 2))), [12] * 4)


@pytest.mark.parametrize(
    "convert", [float, complex, math.sin, np.asarray, lambda x: x.item(), lambda x: x.tolist()]
)
def test_a_conversion_refuses_to_drop_a_derivative(convert):
    def function(x):
        convert(x * 2)  # converts
        return x

    for run in (grad(function), lambda x: jvp(function, (x,), (x,)), grad(checkpoint(function))):
        with raises(ConcretizationTypeError, "would drop the derivative", "stop_gradient"):
            run(1.0)


def test_a_conversion_knows_of_an_outer_derivative():
    with raises(ConcretizationTypeError, "would drop the derivative"):
        grad(lambda x: grad(lambda y: y * float(x))(1.0))(1.0)
    with raises(ConcretizationTypeError, "would drop the derivative"):
        grad(lambda x: float(grad(lambda y: y * x)(1.0)) * x)(1.0)


def test_a_value_with_no_derivative_converts():
    def function(x, scale):
        return x * (float(lax.stop_gradient(x)) + float(scale * 2) + float(x > 0) + x.astype(int).item())

    assert_close(grad(function)(3.0, tnp.asarray(5.0)), 17)


def test_under_jit_the_error_names_the_argument_the_line_and_a_fix():
    def function(x, params):
        return x if params["w"][1] > 0 else -x  # branches

    phrases = "the argument params['w'][1]", "jit(function)", "# branches", "lax.cond", "static_argnums"
    with raises(TracerBoolConversionError, *phrases):
        jit(function)(1.0, {"w": [1.0, 2.0]})
    with raises(TracerBoolConversionError, *phrases):
        jit(function)(1.0, params={"w": [1.0, 2.0]})
    with raises(TracerBoolConversionError, "the argument x"):
        jit(grad(piecewise))(1.0)
    with raises(ConcretizationTypeError, "the argument n"):
        jit(lambda n: tnp.zeros(n))(3)
    with raises(TracerArrayConversionError, "tracejit.numpy"):
        jit(np.asarray)(1.0)


def test_under_vmap_and_in_loops_the_error_names_the_cause():
    with raises(TracerBoolConversionError, "the argument x of vmap(piecewise)"):
        vmap(piecewise)(tnp.ones(2))
    with raises(TracerBoolConversionError, "the carry of the body of while_loop"):
        lax.while_loop(lambda x: x < 1, piecewise, 0.5)
    with raises(TracerBoolConversionError, "the carry['b'] of the body of scan"):
        lax.scan(lambda c, x: (c, piecewise(c["b"])), {"a": 1.0, "b": 1.0}, tnp.ones(2))
    with raises(TracerBoolConversionError, "an element of xs[1] of the body of scan"):
        lax.scan(lambda c, x: (c, piecewise(x[1])), 0.0, (tnp.ones(2), tnp.ones(2)))
    with raises(ConcretizationTypeError, "the counter of the body of fori_loop"):
        lax.fori_loop(0, 2, lambda i, x: [1.0, 2.0][i], 0.0)


def test_static_arguments_are_not_offered_where_there_is_no_jit():
    def jitter(x):
        return piecewise(x)

    with pytest.raises(TracerBoolConversionError) as caught:
        vmap(jitter)(tnp.ones(2))
    assert "static_argnums" not in str(caught.value)


def test_forcing_runs_pending_effects_in_order_and_once():
    log = []

    def note(label, x):
        debug.callback(lambda value: log.append((label, float(value))), x)

    def inner(y):
        note("inner", y)
        return piecewise(y)

    def function(x):
        note("first", x)
        y = lax.fori_loop(0, 2, lambda i, v: (note("loop", v), v * x)[1], x)
        z = grad(inner)(y)
        log.append("python")
        note("last", z)
        return z

    assert_close(value_and_grad(function)(2.0), (192, 18 * 32))
    assert log == [("first", 2), ("loop", 2), ("loop", 4), ("inner", 8), "python", ("last", 192)]


def test_an_eager_function_that_fails_has_had_its_effects():
    log = []

    def function(x, index):
        debug.callback(lambda x: log.append(x.tolist()), x)
        x[index]
        raise KeyError

    for index, error in [(0, KeyError), (5, IndexError)]:
        with pytest.raises(error):
            grad(function)(np.ones(1), tnp.asarray(index))
    assert log == [[1], [1]]


def test_an_effect_that_has_run_is_replaced_by_its_result():
    draws = iter([3.0, 100.0])

    def function(x):
        drawn = io_callback(lambda: np.float64(next(draws)), typeof(np.ones(())))
        return x * drawn if drawn > 0 else x

    assert_close(grad(function)(1.0), 3)
    assert next(draws) == 100


def test_jit_cannot_force_what_depends_on_an_effect():
    calls = []

    def function():
        drawn = io_callback(lambda: (calls.append(1), np.float64(1))[1], typeof(np.ones(())))  # draws
        return 1 if drawn > 0 else 2

    with raises(TracerBoolConversionError, "the effect at", "# draws"):
        jit(function)()
    assert not calls


def test_forcing_under_jit_runs_no_effect_early():
    log = []

    @jit
    def function():
        debug.callback(lambda: log.append("effect"))
        assert tnp.arange(3).sum() == 3
        log.append("traced")

    function(), function()
    assert log == ["traced", "effect", "effect"]


def test_a_bad_index_is_raised_before_python_sees_a_value_from_it():
    def function(x):
        try:
            return x[0] if x[tnp.argmax(x) + 5] > 0 else x[1]
        except IndexError:
            return x[2]

    assert_close(grad(function)(np.ones(3)), [0, 0, 1])


def test_eager_derivatives_show_their_values():
    texts = []

    def function(w):
        texts.append((str(w * 2), f"{w} {w[1]:.1f}", repr(w)))
        return (w**3).sum()

    w, shown = tnp.arange(3.0), ("[0. 2. 4.]", "[0. 1. 2.] 1.0", "Traced<float32[3]>([0., 1., 2.])")
    assert_close(grad(lambda w: grad(function)(w).sum())(w), [0, 6, 12])
    assert_close(jvp(checkpoint(function), (w,), (w,)), (9, 27))
    assert texts == [shown] * 2
    vmap(grad(function))(w[None])
    assert texts[2][0] == texts[2][2] == "Traced<float32[3]>"


def test_showing_a_value_repeats_no_effect():
    log = []
    draw = lambda: io_callback(lambda: log.append("draw") or np.float64(3), typeof(np.ones(())))

    def plain(x):
        debug.callback(lambda: log.append("note"))
        y = x * draw()
        log.append(str(y))
        return y

    def jitted(x):
        y = jit(lambda x: x * draw())(x)
        log.extend([str(x), str(y)])
        return y

    assert_close([grad(plain)(2.0), grad(jitted)(2.0)], [3, 3])
    assert log == ["note", "draw", "6.0", "2.0", "Traced<float64[]>", "draw"]


def test_a_library_that_calls_to_numpy_is_not_told_of_an_escape():
    with raises(TracerArrayConversionError, "would drop the derivative", "To plot", "stop_gradient"):
        grad(lambda w: w.to_numpy())(1.0)
    with raises(TracerArrayConversionError, "the argument w", "debug.callback"):
        jit(lambda w: w.to_numpy())(1.0)
    assert_close(grad(lambda w: w * lax.stop_gradient(w).to_numpy())(3.0), 3)
