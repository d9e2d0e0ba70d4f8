"""Checks of jaxprs and of `Primitive`, as a plain JAX program. It passes on tracejit and on JAX itself."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.interpreters.ad import CustomVJPException
from jax.extend import core
from jax.interpreters import ad, batching, mlir

X = np.array([[0.3, -0.7, 0.2], [0.9, 0.1, -0.4]], np.float32)


def interpret(jaxpr, consts, *args):
    """Bind each equation again, and those of the jitted functions inside."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(x):
        return x.val if isinstance(x, core.Literal) else values[x]

    for eqn in jaxpr.eqns:
        operands = list(map(read, eqn.invars))
        if eqn.primitive is core.primitives.jit_p:
            results = interpret(eqn.params["jaxpr"].jaxpr, eqn.params["jaxpr"].consts, *operands)
        else:
            results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
        results = results if eqn.primitive.multiple_results else [results]
        for variable, result in zip(eqn.outvars, results, strict=True):
            assert (result.shape, result.dtype) == (variable.aval.shape, variable.aval.dtype), eqn.primitive
            values[variable] = result
    return list(map(read, jaxpr.outvars))


def names(function, *args):
    return " ".join(eqn.primitive.name for eqn in jax.make_jaxpr(function)(*args).eqns)


def only_equation(function, *args):
    (eqn,) = jax.make_jaxpr(function)(*args).eqns
    return eqn


def check_equations_have_the_names_of_lax():
    assert names(lambda x: jnp.exp(jnp.tanh(x)) * 2 + 1, X) == "tanh exp mul add"
    assert names(lambda x: lax.lgamma(lax.atan(lax.atanh(lax.sinh(x)))), X) == "sinh atanh atan lgamma"
    assert names(lambda x: (x > 0).any(), X) == "gt reduce_or"
    assert names(lambda x: lax.cummax(lax.rev(x, (0,))).astype(int), X) == "rev cummax convert_element_type"
    assert only_equation(lambda x: 3 / x, X).primitive is lax.div_p
    assert only_equation(lambda x: 3 / x, X).invars[0].val == 3


def check_equations_have_the_parameters_of_lax():
    for function, primitive, params in [
        *[(lambda x, n=n: x**n, lax.integer_pow_p, {"y": n}) for n in (2, 3, 4, 5, 7)],
        (lambda x: x.sum(1), lax.reduce_sum_p, {"axes": (1,)}),
        (lambda x: x.reshape(6), lax.reshape_p, {"new_sizes": (6,), "dimensions": None}),
        (lambda x: x[:, 1:], lax.slice_p, {"start_indices": (0, 1), "limit_indices": (2, 3)}),
        (lambda x: lax.broadcast(x, (4,)), lax.broadcast_in_dim_p, {"broadcast_dimensions": (1, 2)}),
        (lambda x: lax.concatenate([x, x], 1), lax.concatenate_p, {"dimension": 1}),
        (
            lambda x: lax.dot(x, np.ones(3, "f")),
            lax.dot_general_p,
            {"dimension_numbers": (((1,), (0,)), ((), ()))},
        ),
        (lambda x: lax.scan(lambda c, y: (c + 1, y * c), 1.0, x), lax.scan_p, {"length": 2, "num_carry": 1}),
    ]:
        eqn = only_equation(function, X)
        assert eqn.primitive is primitive and {key: eqn.params[key] for key in params} == params


def check_a_square_that_is_used_again_keeps_its_variable():
    def function(x):
        square = x * x
        return square * square, square * x, square

    closed = jax.make_jaxpr(function)(X)
    np.testing.assert_allclose(interpret(closed.jaxpr, closed.consts, X), [X**4, X**3, X**2], rtol=1e-6)


def many_operations(x):
    row, key = (x[0, 0] > 0).astype(int), jax.random.key(3)
    grown = lax.while_loop(lambda y: y.sum() < x.max() + 5, lambda y: y + abs(x), lax.stop_gradient(x))
    return [
        jnp.where(x > 0, x**5, jnp.arccos(x)) + jnp.arange(3) - jnp.round(3 * x) % 2,
        x @ x.T + jnp.pad(x, 1)[1:3, ::3] + jnp.sort(x)[:, :2] * x.argmax(1),
        lax.dynamic_slice(x, (row, -1), (1, 2)) + x[np.array([1, 0]), 1:] + x.at[row].add(1.0)[:, 1:],
        lax.scan(lambda c, y: (c * y + x[0], c), x[1], x, reverse=True)[1] + jnp.cumsum(x, 1),
        lax.cond(row, jnp.sin, lambda y: y * x, x) + lax.stop_gradient(grown),
        jax.checkpoint(jnp.cos)(x) + jax.nn.softmax(x) + jax.nn.relu(x),
        x * jax.random.uniform(jax.random.split(key)[row], (3,)) + ((row - 9) >> 1),
    ]


def check_binding_equations_again_gives_the_function():
    closed = jax.make_jaxpr(many_operations)(X)
    again = lambda x: interpret(closed.jaxpr, closed.consts, x)
    for got, expected in zip(again(X), many_operations(jnp.asarray(X)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5)
    slope = lambda f: jax.grad(lambda x: sum(jnp.sum(y**2) for y in f(x)))(X)
    np.testing.assert_allclose(slope(again), slope(many_operations), rtol=1e-5)


def check_an_interpreter_inverts_a_function():
    inverses = {lax.exp_p: jnp.log, lax.tanh_p: jnp.arctanh, lax.sinh_p: jnp.arcsinh}
    function = lambda x: jnp.exp(jnp.tanh(jnp.sinh(x)))

    def inverse(y):
        for eqn in reversed(jax.make_jaxpr(function)(y).eqns):
            y = inverses[eqn.primitive](y)
        return y

    np.testing.assert_allclose(jax.vmap(inverse)(function(X)), X, rtol=1e-5)


def check_a_jaxpr_can_be_edited():
    closed = jax.make_jaxpr(lambda x: jnp.sin(x) * X + 1)(X)
    eqns = [eqn.replace(primitive=lax.cos_p) if eqn.primitive is lax.sin_p else eqn for eqn in closed.eqns]
    edited = closed.replace(jaxpr=closed.jaxpr.replace(eqns=eqns))
    np.testing.assert_allclose(core.jaxpr_as_fun(edited)(X)[0], np.cos(X) * X + 1, rtol=1e-6)
    np.testing.assert_allclose(core.jaxpr_as_fun(closed)(X)[0], np.sin(X) * X + 1, rtol=1e-6)


def check_primitives_of_lax_bind():
    x = jnp.asarray(X)
    assert lax.add_p.bind(1.0, 2.0).dtype == jnp.float32
    np.testing.assert_array_equal(lax.select_n_p.bind(x > 0, -x, x), abs(X))
    np.testing.assert_array_equal(lax.dynamic_slice_p.bind(x, -1, 5, slice_sizes=(1, 2)), X[:1, 1:])
    (ordered,) = lax.sort_p.bind(x, dimension=0, is_stable=True, num_keys=1)
    np.testing.assert_array_equal(ordered, np.sort(X, 0))
    aval, effects = lax.transpose_p.abstract_eval(jax.typeof(x), permutation=(1, 0))
    assert aval.shape == (3, 2) and not effects


def scaled_product():
    primitive = core.Primitive("scaled_product")
    primitive.def_impl(lambda x, y, *, scale: jnp.asarray(scale * np.asarray(x) * np.asarray(y)))
    primitive.def_abstract_eval(lambda x, y, *, scale: jax.core.ShapedArray(x.shape, x.dtype))
    return primitive, lambda x, y: primitive.bind(x, y, scale=3.0)


def check_a_missing_rule_is_named():
    _, function = scaled_product()
    np.testing.assert_allclose(function(X, X), 3 * X * X)
    for transformed, words in [
        (jax.jit(function), "MLIR translation rule for primitive 'scaled_product'"),
        (jax.vmap(function), "Batching rule for 'scaled_product'"),
        (jax.grad(lambda x, y: function(x, y).sum()), "Differentiation rule for 'scaled_product'"),
    ]:
        with pytest.raises(NotImplementedError, match=words):
            transformed(X, X)


def check_a_primitive_follows_its_rules():
    primitive, function = scaled_product()

    def jvp(primals, tangents, *, scale):
        terms = [function(t, x) for t, x in zip(tangents, primals[::-1]) if not isinstance(t, ad.Zero)]
        return function(*primals), sum(terms[1:], terms[0])

    def batch(args, axes, *, scale):
        size = next(x.shape[axis] for x, axis in zip(args, axes) if axis is not None)
        return function(*[batching.bdim_at_front(x, axis, size) for x, axis in zip(args, axes)]), 0

    mlir.register_lowering(primitive, mlir.lower_fun(lambda x, y, *, scale: scale * x * y, False))
    ad.primitive_jvps[primitive], batching.primitive_batchers[primitive] = jvp, batch
    ad.primitive_transposes[primitive] = lambda cotangent, t, x, *, scale: (function(cotangent, x), None)

    eqn = only_equation(function, X, X)
    assert eqn.primitive is primitive and eqn.params == {"scale": 3.0}
    slopes = jax.vmap(jax.grad(lambda x, y: function(x, x).sum() + function(y, x).sum()), (1, None))
    for transformed in (slopes, jax.jit(slopes)):
        np.testing.assert_allclose(transformed(X, X[:, 0]), 6 * X.T + 3 * X[:, 0], rtol=1e-5)
    assert jax.grad(jax.grad(lambda x: function(x, x)))(2.0) == 6


def check_a_jaxpr_runs_on_the_constants_of_another_trace():
    def closed_over(first, second, shift):
        def function(x):
            scaled = lax.cond(x[0] > 0, lambda: x * first, lambda: x * second)
            return lax.scan(lambda y, _: (y + second, None), scaled + shift, length=2)[0]

        return jax.make_jaxpr(function)(X[0])

    def swapped(y):
        filled, actual = closed_over(jnp.zeros(3), jnp.zeros(3), jnp.zeros(())), closed_over(y, 2 * y, y[0])
        return jax.core.eval_jaxpr(filled.jaxpr, actual.consts, X[0])[0]

    expected = X[0] * X[1] + X[1, 0] + 4 * X[1]
    for transformed in (swapped, jax.jit(swapped), lambda y: jax.vjp(swapped, y)[0]):
        np.testing.assert_allclose(transformed(jnp.asarray(X[1])), expected, rtol=1e-6)


def check_a_loop_can_carry_the_constants_of_an_eager_linearization():
    def slope(scale, row):
        function = lambda x: jnp.sin(scale * x) * row[None] * jnp.arange(3.0)
        return jax.make_jaxpr(jax.linearize(function, jnp.asarray(X))[1])(X)

    first = slope(jnp.float32(1), jnp.asarray(X[0]))
    consts = jax.jit(lambda scale, row: slope(scale, row).consts)(jnp.float32(2), X[1])
    (tangent,) = jax.core.eval_jaxpr(first.jaxpr, consts, X)
    np.testing.assert_allclose(tangent, 2 * np.cos(2 * X) * X * X[1] * np.arange(3), rtol=1e-5)


def check_a_rule_has_the_options_of_its_call():
    def shifted(x):
        return x + (jnp.int8(1) + jnp.int16(1)).astype(x.dtype)

    function = jax.custom_jvp(shifted)
    function.defjvp(lambda xs, ts: (shifted(*xs), 3 * ts[0]), symbolic_zeros=True)

    def lenient(x):
        with jax.numpy_dtype_promotion("standard"):
            return jax.jit(function)(x)

    with jax.numpy_dtype_promotion("strict"):
        assert jax.jvp(lenient, (X[0, 0],), (np.float32(1),))[1] == 3


def check_what_custom_derivatives_refuse():
    def scaled(scale, x):
        function = jax.custom_vjp(lambda x: scale * x)
        function.defvjp(lambda x: (function(x), None), lambda _, cotangent: (cotangent,))
        return function(x)

    with pytest.raises(CustomVJPException):
        jax.grad(jax.jit(scaled))(2.0, 3.0)
    with pytest.raises(TypeError, match="can't apply forward-mode autodiff"):
        jax.jvp(lambda x: scaled(2.0, x), (3.0,), (1.0,))


def check_compiling_for_many_shapes_gives_no_warning():
    total = jax.jit(lambda x: x[0])
    with warnings.catch_warnings(action="error"):
        assert [total(np.full(n, n)) for n in range(1, 12)] == list(range(1, 12))


def check_new_axes_and_stretching_are_written_as_in_jax():
    outer = lambda x: x[None] * x[:, None]
    assert names(outer, X[0]) == "broadcast_in_dim broadcast_in_dim mul"
    for function in (outer, lambda x: x[None] < x[:, None], lambda x: x[:1] ** x - x[1:2]):
        closed = jax.make_jaxpr(function)(X[0])
        np.testing.assert_allclose(interpret(closed.jaxpr, closed.consts, X[0])[0], function(X[0]), 1e-6)


def check_a_custom_call_is_bound_with_its_functions():
    function = jax.custom_jvp(jnp.sin)
    function.defjvp(lambda xs, ts: (jnp.sin(xs[0]), 7 * ts[0]))
    eqn = only_equation(function, X[0, 0])
    params = eqn.primitive.get_bind_params(eqn.params)
    np.testing.assert_allclose(params["subfuns"][0].call_wrapped(X[0, 0]), [np.sin(X[0, 0])], 1e-6)
    for given in (params, params | {"subfuns": tuple(params["subfuns"])}):
        assert jax.grad(lambda x, given=given: eqn.primitive.bind(x, **given)[0])(X[0, 0]) == 7


def check_a_value_belongs_to_the_innermost_derivative_that_it_depends_on():
    def outer(x):
        def inner(y):
            main, values = core.find_top_trace([y]).main, [x, 2 * x, y, x * y]
            assert all(isinstance(value, ad.JVPTracer) for value in values)
            assert [value._trace.main is main for value in values] == [False, False, True, True]
            return y

        return jax.jvp(inner, (x,), (1.0,))

    jax.jvp(outer, (1.0,), (1.0,))


def check_the_first_rule_that_fails_is_reported():
    def failing(error):
        def rule(primals, tangents):
            raise error

        return rule

    first, second = jax.custom_jvp(jnp.sin), jax.custom_jvp(jnp.cos)
    first.defjvp(failing(KeyError))
    second.defjvp(failing(OSError), symbolic_zeros=True)
    for function, error in [(lambda x: second(first(x)), KeyError), (lambda x: [second(x)], OSError)]:
        with pytest.raises(error):
            jax.grad(function)(1.0)

    def catching(x):
        with pytest.raises(KeyError):
            first(x)
        return x * first(lax.stop_gradient(x))

    np.testing.assert_allclose(jax.grad(catching)(1.0), np.sin(1), 1e-6)


def check_a_tangent_has_the_kind_of_its_primal():
    for primal, tangent in [(1.0, jnp.array(5)), (1, jnp.array(1.0))]:
        with pytest.raises(TypeError):
            jax.jvp(lambda x: 2.0 * x, (primal,), (tangent,))
    assert jax.jvp(lambda x: 2.0 * x, (1,), (np.zeros((), jax.float0),)) == (2, 0)


def check_a_transformed_function_has_the_attributes_of_the_original():
    class Layer:
        def __init__(self):
            self.width = 3

        def __call__(self, x):
            return x

    assert jax.vmap(jax.grad(Layer())).width == 3
    assert not hasattr(jax.vmap(jax.jit(jnp.sin)), "lower")


def check_a_donation_that_no_result_can_use_leaves_the_array():
    for function, is_used in [
        (lambda x: x.reshape(6) + 1, True),
        (lambda x: x.astype(int), True),
        (lambda x: x.astype(jnp.float16), False),
        (lambda x: jnp.ones((2, 3)), False),
    ]:
        jax.jit(function, donate_argnums=0)(x := jnp.array(X))
        assert x.is_deleted() == is_used
    with pytest.warns(UserWarning, match=r"Some donated buffers were not usable: float32\[2,3\]"):
        jax.jit(jnp.sum, donate_argnums=0)(x)
    np.testing.assert_array_equal(x, X)


FACTORS = {}


def check_rules_see_what_they_read_now():
    """JAX keeps what each rule read at first."""
    if jax.__spec__.origin != "tracejit":
        return
    scale = core.Primitive("scale")
    scale.def_abstract_eval(lambda x: x)
    mlir.register_lowering(scale, mlir.lower_fun(lambda x: x * FACTORS["lowering"], multiple_results=False))
    ad.primitive_jvps[scale] = lambda xs, ts: (scale.bind(*xs), ts[0] * FACTORS["jvp"])
    batching.primitive_batchers[scale] = lambda xs, axes: (xs[0] * FACTORS["batch"], axes[0])
    inner = jax.jit(lambda x: scale.bind(x))
    functions = {
        "lowering": [inner, jax.jit(lambda x: inner(x) + 0)],
        "jvp": [jax.jit(jax.grad(lambda x: inner(x).sum())), jax.grad(lambda x: inner(x).sum())],
        "batch": [jax.jit(jax.vmap(inner)), jax.vmap(inner)],
    }
    FACTORS.update(dict.fromkeys(functions, 2.0))
    for rule, calls in functions.items():
        for FACTORS[rule] in (2.0, 3.0, 4.0):
            for call in calls * 3:
                np.testing.assert_array_equal(call(jnp.ones(2)), [FACTORS[rule]] * 2)


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("passed")
