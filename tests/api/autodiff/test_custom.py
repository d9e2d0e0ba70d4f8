"""custom_jvp and custom_vjp. Most rules here are wrong on purpose, so that a lost rule shows."""

import functools
import itertools

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, compiling, eager, raises
from tracejit import checkpoint, custom_jvp, custom_vjp, debug, grad, jit, jvp, lax, value_and_grad, vjp, vmap
from tracejit.transforms.caching import clear_rewrites
from tracejit.transforms.stabilize.matching import stabilize

X = np.array([0.5, -1.0, 2.0])


def forward_rule(function, slope):
    """`function`, with `slope(x, result)` for its derivative."""
    custom = custom_jvp(function)

    @custom.defjvp
    def rule(primals, tangents):
        result = custom(*primals)
        return result, slope(*primals, result) * tangents[0]

    return custom


def reverse_rule(function, slope):
    custom = custom_vjp(function)

    def forward(x):
        result = custom(x)
        return result, (x, result)

    custom.defvjp(forward, lambda saved, cotangent: (slope(*saved) * cotangent,))
    return custom


either_rule = pytest.mark.parametrize("with_rule", [forward_rule, reverse_rule])

CONTEXTS = {
    "plain": lambda f, x: f(x),
    "jit": lambda f, x: jit(f)(x),
    "vmap": lambda f, x: vmap(f)(tnp.stack([x, x])).mean(),
    "vmap, shared": lambda f, x: vmap(lambda y: y * f(x))(np.array([0.25, 0.75])).sum(),
    "vmap of vmap": lambda f, x: vmap(vmap(jit(f)))(x * np.ones((2, 3))).mean(),
    "checkpoint": lambda f, x: checkpoint(f)(x),
    "scan, carry": lambda f, x: lax.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "scan, const": lambda f, x: lax.scan(lambda c, _: (c + f(x) / 2, None), 0.0, length=2)[0],
    "map": lambda f, x: lax.map(f, x * np.ones(8)).mean(),
    "cond": lambda f, x: lax.cond(x > 0, f, lambda x: x, x),
    "vmap of cond": lambda f, x: vmap(lambda x: lax.cond(x > 0, f, lambda x: 0.0, x))(
        tnp.stack([x, -x])
    ).sum(),
    "while": lambda f, x: lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1])), (0, x))[1],
}


@either_rule
@pytest.mark.parametrize("context", CONTEXTS)
def test_a_rule_holds_to_second_order_inside(context, with_rule):
    function = functools.partial(CONTEXTS[context], with_rule(tnp.exp, lambda x, y: 3 * y))
    results = jit(lambda x: (function(x), grad(function)(x), grad(grad(function))(x)))(0.5)
    assert_close(results, np.exp(0.5) * np.array([1, 3, 9]))


@either_rule
def test_a_rule_that_calls_its_function_holds_at_every_order(with_rule):
    function = with_rule(tnp.exp, lambda x, y: 3 * y)
    for order in range(1, 6):
        function = grad(function)
        assert_close(vmap(function)(X), 3**order * np.exp(X))


def test_forward_mode_over_reverse_mode_through_a_reverse_rule():
    function = reverse_rule(tnp.sin, lambda x, y: 3 * tnp.cos(x))
    for mode in (eager, jit):
        assert_close(mode(lambda x: jvp(grad(function), (x,), (1.0,))[1])(0.5), -3 * np.sin(0.5))


@either_rule
def test_rules_that_call_each_other(with_rule):
    sine = with_rule(tnp.sin, lambda x, y: 2 * cosine(x))
    cosine = with_rule(tnp.cos, lambda x, y: -2 * sine(x))
    assert_close(grad(grad(grad(grad(grad(sine)))))(0.5), 32 * np.cos(0.5))


def test_a_rule_may_recur_on_a_nondiff_argument_without_end():
    @functools.partial(custom_jvp, nondiff_argnums=(0,))
    def power(n, x):
        return x**n

    power.defjvp(lambda n, primals, tangents: (power(n, *primals), 2 * power(n - 1, *primals) * tangents[0]))
    third = grad(grad(grad(lambda x: power(5, x))))
    assert_close([third(3.0), jit(third)(3.0)], [72, 72])


@either_rule
def test_rules_nested_deeply_may_capture_a_tracer(with_rule):
    def nested(scale, depth):
        return with_rule(lambda x: x * 1, lambda x, y: nested(scale, depth + 1)(x) * scale)

    def fifth(scale, x):
        function = nested(scale, 0)
        return grad(grad(grad(grad(grad(function)))))(x)

    def endless(scale, x):
        return nested(scale, 0)(x)

    assert_close(jit(fifth)(2.0, 3.0), 3 * 32)
    differentiated_later = grad(grad(grad(grad(grad(jit(endless), 1), 1), 1), 1), 1)
    assert_close(differentiated_later(2.0, 3.0), 3 * 32)


@either_rule
@pytest.mark.parametrize("mode", [eager, jit])
def test_a_rule_sees_its_closure_as_it_was_at_the_call(with_rule, mode):
    def function(x):
        total = 0
        for scale in (2.0, 30.0, tnp.asarray(400.0), np.array(5000.0)):
            total = total + with_rule(lambda x: x, lambda x, y: scale)(x)  # noqa: B023
        return total

    assert_close(grad(mode(function))(1.0), 5432)


@either_rule
def test_a_rule_may_capture_tracers(with_rule):
    def function(x, a, b):
        return with_rule(lambda x: x * a, lambda x, y: y * b)(x)

    def in_loop(x):
        return lax.scan(lambda c, b: (c + function(x, 2.0, b), None), 0.0, X)[0]

    assert_close(grad(jit(function))(1.0, 2.0, 3.0), 6)
    assert_close(grad(grad(jit(function)))(1.0, 2.0, 3.0), 18)
    assert_close(vmap(grad(function), (None, 0, 0))(1.0, X, X), X * X)
    assert_close(grad(lambda x: vmap(lambda b: function(x, 2.0, b))(X).sum())(1.0), 2 * X.sum())
    assert_close(grad(in_loop)(1.0), 2 * X.sum())
    with raises(TypeError, "its closure", "ordinary argument"):
        grad(function, 1)(1.0, 2.0, 3.0)


@either_rule
def test_a_differentiated_value_that_only_the_rule_captures_is_a_constant_to_it(with_rule):
    def function(x):
        return with_rule(lambda y: y, lambda y, result: x * x)(x)

    assert_close([grad(function)(3.0), grad(jit(function))(3.0), grad(grad(function))(3.0)], [9, 9, 6])


@either_rule
def test_caches_do_not_confuse_two_rules_from_the_same_lines(with_rule):
    def slope(scale):
        function = with_rule(tnp.sin, lambda x, y: scale + 0 * y)
        alive.append(jit(grad(lambda x: lax.fori_loop(0, 1, lambda i, x: function(x), x))))
        return alive[-1](1.0)

    alive = []  # a function that is dropped takes its code with it
    assert_close([slope(2.0), slope(3.0), slope(np.array(4.0))], [2, 3, 4])
    with compiling(0):
        assert_close([slope(2.0), slope(np.array(5.0))], [2, 5])


@either_rule
def test_a_rule_with_a_branch_under_vmap(with_rule):
    function = with_rule(lambda x: x, lambda x, y: lax.cond(x > 0, lambda: 2.0, lambda: 5.0))
    assert_close(grad(lambda x: vmap(function)(x).sum())(np.array([1.0, -1.0])), [2, 5])


def test_a_forward_rule_may_branch_and_loop_over_its_tangent():
    function = custom_jvp(lambda x: x)

    @function.defjvp
    def rule(primals, tangents):
        (x,), (t,) = primals, tangents
        picked = lax.cond(x > 0, lambda: 2 * t, lambda: 5 * t)
        return x, lax.fori_loop(0, 2, lambda i, t: t * 10, picked)

    assert_close(grad(lambda x: vmap(function)(x).sum())(np.array([1.0, -1.0])), [200, 500])
    assert_close(jvp(function, (-1.0,), (1.0,)), (-1, 500))


@pytest.mark.parametrize("options", [{"nondiff_argnums": (0, 2)}, {"nondiff_argnames": ("f", "scale")}])
def test_nondiff_arguments_keywords_and_defaults(options):
    def apply(f, x, scale=4.0):
        return f(x)

    forward, reverse = custom_jvp(apply, **options), custom_vjp(apply, **options)
    forward.defjvp(lambda f, scale, primals, tangents: (f(*primals), scale * tangents[0]))
    reverse.defvjp(lambda f, x, scale: (f(x), None), lambda f, scale, saved, cotangent: (scale * cotangent,))
    for function in (forward, reverse):
        assert_close(grad(lambda x, f=function: f(tnp.sin, x) + f(x=x, scale=10.0, f=tnp.cos))(1.0), 14)
        assert_close(vmap(grad(function, 1), (None, None, 0))(tnp.sin, 1.0, X), X)


def test_pytrees_integers_and_none():
    @custom_vjp
    def function(params, index):
        return {"picked": params["w"][index], "index": index + 1, "unused": params["b"]}

    def backward(saved, cotangent):
        assert saved["label"] == "anything"
        return {"w": tnp.zeros(3).at[saved["index"]].set(7 * cotangent["picked"]), "b": None}, None

    function.defvjp(lambda p, i: (function(p, i), {"index": i, "label": "anything"}), backward)
    gradient = grad(lambda p, i: function(p, i)["picked"])
    assert_close(jit(gradient)({"w": X, "b": 1.0}, 1), {"w": [0, 7, 0], "b": 0})
    each = vmap(gradient, (None, 0))({"w": X, "b": 1.0}, np.arange(3))
    assert_close(each, {"w": 7 * np.eye(3), "b": [0, 0, 0]})


def test_defjvps_and_methods():
    product = custom_jvp(lambda x, y, z: x * y * z)
    product.defjvps(lambda t, result, x, y, z: 10 * t, None, lambda t, result, x, y, z: result * t)
    assert_close(grad(product, (0, 1, 2))(2.0, 3.0, 4.0), (10, 0, 24))

    class Model:
        scale = 5.0

        @functools.partial(custom_jvp, nondiff_argnums=(0,))
        def apply(self, x):
            return x

        apply.defjvp(lambda self, primals, tangents: (primals[0], self.scale * tangents[0]))

    assert_close(grad(Model().apply)(1.0), 5)


def test_an_implicit_function_with_a_vjp_inside_its_rule():
    def iterate(step, x):
        return lax.while_loop(lambda x: abs(step(x) - x) > 1e-14, step, x)

    @functools.partial(custom_vjp, nondiff_argnums=(0,))
    def fixed_point(f, a):
        return iterate(lambda x: f(a, x), a)

    def backward(f, saved, cotangent):
        pull_back = vjp(f, *saved)[1]
        return pull_back(iterate(lambda u: cotangent + pull_back(u)[1], cotangent))[:1]

    fixed_point.defvjp(lambda f, a: (x := fixed_point(f, a), (a, x)), backward)
    root = functools.partial(fixed_point, lambda a, x: (x + a / x) / 2)
    assert_close(jit(vmap(value_and_grad(root)))(np.array([4.0, 9.0])), ([2, 3], [1 / 4, 1 / 6]))


@pytest.mark.parametrize("context", ["plain", "jit", "checkpoint", "scan, carry", "cond", "while"])
def test_an_effect_in_a_backward_rule_runs_once(context):
    log = []
    function = custom_vjp(lambda x: x)
    function.defvjp(
        lambda x: (x, None), lambda _, g: (debug.callback(lambda g: log.append(float(g)), g), g)[1:]
    )
    assert_close(grad(lambda x: 3 * CONTEXTS[context](function, x))(1.0), 3)
    assert log == [3]


@either_rule
def test_an_error_in_a_rule_is_raised_only_if_it_is_used(with_rule):
    function = with_rule(tnp.sin, lambda x, y: 1.0 if x > 0 else 2.0)
    assert_close([jit(function)(0.0), vmap(function)(X)], [0, np.sin(X)])
    assert_close(grad(lambda x: x + function(lax.stop_gradient(x)))(1.0), 1)
    with raises(TypeError, "argument x of jit(sin)", "not known while tracing"):
        jit(grad(function))(1.0)


@either_rule
def test_under_eager_grad_a_rule_branches_on_its_primals(with_rule):
    function = with_rule(tnp.sin, lambda x, y: 1.0 if x > 0 else 2.0)
    assert_close([grad(function)(1.0), grad(function)(-1.0)], [1, 2])
    assert_close(grad(lambda x: function(x) + function(-x))(1.0), -1)


def test_a_reverse_rule_has_no_forward_mode():
    function = reverse_rule(tnp.sin, lambda x, y: x)
    for outer, inner in itertools.product([eager, jit], repeat=2):
        with raises(TypeError, "sin has a custom_vjp", "custom_jvp"):
            outer(lambda x, inner=inner: jvp(inner(function), (x,), (x,)))(1.0)


@pytest.mark.parametrize(
    ("returned", "phrases"),
    [
        (lambda x: x, ["must return a pair"]),
        (lambda x: ({"a": x}, {"a": x[:2]}), ["the tangent['a'] should be float64[3], but is float64[2]"]),
        (lambda x: ({"a": x}, {"b": x}), ["the tangent should be {'a': *}, but is {'b': *}"]),
        (lambda x: ({"a": x}, x), ["the tangent should be {'a': *}, but is an array"]),
        (lambda x: ({"a": (x, x)}, {"a": x}), ["the result['a'] should be an array"]),
        (lambda x: ({"a": None}, {"a": x}), ["the result['a'] should be an array"]),
        (lambda x: ({"a": x > 0}, {"a": x}), ["the result['a'] should be float64[3], but is bool[3]"]),
        (lambda x: ({"a": x}, {"a": "text"}), ["the tangent['a']", "str"]),
    ],
)
def test_a_forward_rule_with_the_wrong_output(returned, phrases):
    function = custom_jvp(lambda x: {"a": x})
    function.defjvp(lambda primals, tangents: returned(*primals))  # the rule
    with raises(TypeError, *phrases, "# the rule"):
        jvp(function, (X,), (X,))


@pytest.mark.parametrize(
    ("returned", "phrase"),
    [
        (lambda g: g, "should be (*, {'w': *}), but is an array"),
        (lambda g: (g,), "should be (*, {'w': *}), but is (*,)"),
        (lambda g: None, "should be (*, {'w': *}), but is None"),
        (lambda g: (None, {"w": g.sum()}), "[1]['w'] should be float64[3], but is float64[]"),
        (lambda g: (None, [g]), "[1] should be {'w': *}, but is [*]"),
    ],
)
def test_a_backward_rule_with_the_wrong_output(returned, phrase):
    function = custom_vjp(lambda x, params: x * params["w"])
    function.defvjp(lambda x, p: (function(x, p), None), lambda _, g: returned(g))  # the rule
    with raises(TypeError, phrase, "# the rule"):
        grad(lambda x: function(x, {"w": x}).sum())(X)


def test_other_misuse():
    with raises(AttributeError, "no rule", ".defvjp"):
        custom_vjp(tnp.sin)(1.0)
    with raises(ValueError, "no positional argument 'y'"):
        custom_jvp(lambda x: x, nondiff_argnames="y")
    with raises(TypeError, "is a str", "nondiff_argnums"):
        jit(lambda: forward_rule(lambda x: 1.0, None)("text"))()
    function = custom_jvp(lambda x: x)
    with raises(TypeError, "defjvp: expected a function"):
        function.defjvp(None)
    function.defjvp(lambda primals, tangents: (primals[0], tangents[0] ** 2))
    with raises(TypeError, "linear"):
        grad(function)(1.0)
    function.defjvp(lambda primals, tangents: (tangents[0], tangents[0]))
    with raises(TypeError, "from the tangents"):
        grad(function)(1.0)
    function.defjvp(lambda primals, tangents: jvp(function, primals, tangents))
    with raises(TypeError, "without end"):
        grad(function)(1.0)
    function.defjvps(lambda t, result, x: t, lambda t, result, x: t)
    with raises(TypeError, "defjvps", "2 rules", "1 argument"):
        grad(function)(1.0)


def test_rules_that_call_their_function_do_not_pile_up_in_the_cache():
    @custom_jvp
    def shift(x):
        return x + 1

    shift.defjvp(lambda primals, tangents: (shift(*primals), 2 * tangents[0]))

    def cached_after(count):
        chain = lambda x: functools.reduce(lambda x, _: shift(x), range(count), x)
        clear_rewrites()
        assert grad(chain)(0.0) == 2**count
        return stabilize.__wrapped__.cache_info().currsize

    assert cached_after(8) == cached_after(2)


@pytest.mark.parametrize("inner", [eager, jit])
def test_vmap_may_share_a_result_that_depends_on_no_mapped_argument(inner):
    pair = custom_vjp(lambda x, y: (x * y, y * y))
    pair.defvjp(lambda x, y: (pair(x, y), (x, y)), lambda r, c: (c[0] * r[1], c[0] * r[0] + 10 * c[1]))

    def total(y):
        products, square = vmap(inner(pair), (0, None), (0, None))(X, y)
        return products.sum() + square

    assert_close(value_and_grad(total)(3.0), (3 * X.sum() + 9, X.sum() + 10))
    with pytest.raises(ValueError, match="differs across the batch"):
        vmap(inner(pair), (0, None), None)(X, 3.0)
