"""Custom rules that see which tangents are zero, and that see values under eager derivatives."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import custom_jvp, custom_vjp, grad, jit, jvp, lax, shared, tree, vjp, vmap
from tracejit.custom_derivatives import SymbolicZero, zero_from_primal
from tracejit.primitives import constants

X = np.array([0.5, 1.5, -2.0])
CONTEXTS = {
    "plain": lambda f: f,
    "jit": jit,
    "scan": lambda f: lambda x, y: lax.scan(lambda c, _: (c, f(x, y)), 0, length=1)[1][0],
    "vmap": lambda f: lambda x, y: vmap(f)(x[None], y[None])[0],
    "checkpoint": tracejit.checkpoint,
}


def is_zero(x):
    return isinstance(x, SymbolicZero)


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_jvp_rule_is_traced_once_for_each_pattern(context):
    seen = []
    product = custom_jvp(lambda x, y: x * y)

    def rule(primals, tangents):
        seen.append(tuple(map(is_zero, tangents)))
        terms = [t * other for t, other in zip(tangents, primals[::-1]) if not is_zero(t)]
        return product(*primals), 10 * sum(terms)

    product.defjvp(rule, symbolic_zeros=True)
    f, x, y = CONTEXTS[context](product), tnp.asarray(2.0), tnp.asarray(3.0)
    assert (f(x, y), seen) == (6, [])
    assert (grad(f)(x, y), grad(f, 1)(x, y)) == (30, 20)
    assert seen == [(False, True), (True, False)]


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_vjp_rule_knows_what_is_perturbed_and_which_cotangents_are_zero(context):
    seen = []
    both = custom_vjp(lambda x, y: (x * y, x + y))

    def forward(x, y):
        seen.append((x.perturbed, y.perturbed))
        return both(x.value, y.value), y.value

    def backward(y, cotangents):
        seen.append(tuple(map(is_zero, cotangents)))
        return cotangents[0] * y * tnp.array([4.0, 6.0]).sum(), None

    both.defvjp(forward, backward, symbolic_zeros=True)
    assert grad(CONTEXTS[context](lambda x, y: both(x, y)[0]))(tnp.asarray(2.0), tnp.asarray(3.0)) == 30
    assert seen == [(True, False), (False, True)]


def test_a_zero_that_a_rule_returns_stays_symbolic():
    seen = []
    frozen, probe = custom_jvp(lambda x: x), custom_jvp(lambda x, y: x + y)
    frozen.defjvp(lambda p, t: (p[0], zero_from_primal(p[0], symbolic_zeros=True)), symbolic_zeros=True)
    probe.defjvp(lambda p, t: (seen.extend(map(is_zero, t)) or p[0] + p[1], t[1]), symbolic_zeros=True)
    assert grad(lambda x: probe(frozen(x), x))(1.0) == 1
    assert seen == [True, False]


def test_a_late_rule_sees_changed_globals_and_refuses_foreign_tracers():
    slope = {"value": np.array([2.0, 3.0, 4.0])}
    identity = custom_jvp(lambda x: x)
    identity.defjvp(lambda p, t: (p[0], t[0] * slope["value"]), symbolic_zeros=True)
    total = jit(lambda x: identity(x).sum())
    np.testing.assert_array_equal(grad(total)(X), [2, 3, 4])
    slope["value"][0] = 7
    np.testing.assert_array_equal(grad(total)(X), [7, 3, 4])

    def scaled(x, s):
        inner = custom_jvp(lambda x: x)
        inner.defjvp(lambda p, t: (p[0], t[0] * s), symbolic_zeros=True)
        return inner(x)

    assert jit(grad(scaled))(1.0, 5.0) == 5
    with pytest.raises(TypeError, match="traced array from its closure"):
        grad(jit(scaled))(1.0, 5.0)


@pytest.mark.parametrize("symbolic", [False, True])
def test_under_eager_grad_rules_may_call_numpy(symbolic):
    sine = custom_vjp(lambda x: np.sin(np.asarray(x)))

    def forward(x):
        x = x.value if symbolic else x
        return sine(x), np.cos(np.asarray(x))

    def backward(slope, g):
        return (np.clip(np.asarray(g), -1, 1) * slope if g.sum() > 0 else -g,)

    sine.defvjp(forward, backward, symbolic_zeros=symbolic)
    np.testing.assert_allclose(grad(lambda x: 3 * sine(x).sum())(X), np.cos(X))
    np.testing.assert_allclose(grad(lambda x: -3 * sine(x).sum())(X), [3, 3, 3])


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_second_derivative_follows_each_calls_own_branch(symbolic):
    f = custom_jvp(lambda x: x)
    f.defjvp(lambda p, t: (f(p[0]), t[0] * (f(-p[0]) if p[0] > 0 else 5.0)), symbolic_zeros=symbolic)
    assert grad(grad(f))(1.0) == -5

    g = custom_jvp(tnp.sin)
    g.defjvp(lambda p, t: (g(p[0]), t[0] * np.cos(np.asarray(p[0]))), symbolic_zeros=symbolic)
    assert grad(g)(0.0) == 1
    with pytest.raises(TypeError, match="would drop the derivative"):
        grad(grad(g))(0.0)


def test_the_functions_of_vjp_and_linearize_are_pytrees():
    pull_back = jit(lambda x: vjp(tnp.sin, x)[1])(X)
    np.testing.assert_allclose(jit(lambda f, g: f(g)[0])(pull_back, np.ones(3)), np.cos(X))
    along = vmap(lambda x: tracejit.linearize(tnp.exp, x)[1])(X)
    np.testing.assert_allclose(vmap(lambda f: f(2.0))(along), 2 * np.exp(X))
    assert all(isinstance(x, tracejit.Array) for x in tree.leaves(along))


def test_closure_convert_and_custom_gradient():
    def outer(a, x):
        converted, arrays = tracejit.closure_convert(lambda x: a * x + X[0], x)
        assert len(arrays) == 1
        return converted(x, *arrays)

    assert jvp(outer, (2.0, 3.0), (1.0, 0.0)) == (6.5, 3)

    @tracejit.custom_gradient
    def product(x, y):
        return x * y, lambda g: (2 * g * y, g * x)

    square = tracejit.custom_gradient(lambda x: (x * x, lambda g: g * x))
    assert (jit(grad(product, (0, 1)))(2.0, 3.0), grad(square)(3.0), square(3.0)) == ((6, 2), 3, 9)


def test_ensure_compile_time_eval_gives_arrays_that_outlive_the_trace():
    kept = []

    @jit
    def f(x):
        with tracejit.ensure_compile_time_eval():
            kept.extend([tnp.arange(3.0) * 2, tnp.zeros(3), vmap(tnp.sin)(X)])
            y = x + kept[0]
        assert tracejit.is_tracer(y) and not any(map(tracejit.is_tracer, kept))
        return y

    np.testing.assert_array_equal(f(X), X + [0, 2, 4])
    add = jit(lambda a, b, c: a + b + c)
    for _ in range(3):
        np.testing.assert_allclose(add(*kept), np.sin(X) + [0, 2, 4])


def test_a_shared_value_passes_through_a_batched_cond():
    f = lambda x, w: lax.cond(x > 0, lambda: (w, x), lambda: (w, tnp.exp(x)))
    w, y = vmap(f, (0, None), (None, 0))(X, tnp.ones(2))
    np.testing.assert_allclose(y, [0.5, 1.5, np.exp(-2)])
    assert w.shape == (2,)


def test_a_late_rules_large_array_is_not_fetched_from_python(monkeypatch):
    monkeypatch.delattr(constants._HostConstant, "__call__")
    table = np.arange(100.0)
    identity = custom_jvp(lambda x: x)
    identity.defjvp(lambda p, t: (p[0], t[0] * table), symbolic_zeros=True)
    step = lambda n, x: lax.cond(n > 0, identity, lambda x: x, x)
    looped = jit(grad(lambda x, n: lax.fori_loop(0, n, step, lax.fori_loop(0, 2, step, x)).sum()))
    np.testing.assert_array_equal(looped(table, 2), table**2)


def test_a_late_rule_never_uses_a_shared_variables_old_value():
    scale = shared(np.float32(2))
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x.value, None), lambda _, g: (g * scale.get_value(),), symbolic_zeros=True)

    def after_setting(x):
        scale.set_value(x)
        return grad(f)(x)

    assert grad(f)(np.float32(1)) == 2
    for function in (grad(f), after_setting):
        with pytest.raises(TypeError, match="a shared variable, that the function itself does not"):
            jit(function)(np.float32(1))


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_late_rule_sees_a_loop_variable_as_it_was_at_the_call(context):
    traces = []

    def chain(x, y):
        traces.append(1)
        for k in (2.0, 3.0):
            scale = custom_jvp(lambda x: x * k)  # noqa: B023
            scale.defjvp(lambda p, t: (p[0] * k, t[0] * k), symbolic_zeros=True)  # noqa: B023
            x = scale(x)
        return x

    both, one = tracejit.value_and_grad(CONTEXTS[context](chain)), tnp.asarray(1.0)
    assert both(one, one) == (6, 6)
    jitted, traces[:] = jit(both), []
    assert [jitted(one, one) for _ in range(3)] == [(6, 6)] * 3
    assert len(traces) <= 2
