"""Primitives that users declare, and Programs that they read."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import extend, grad, jit, jvp, lax, vmap
from tracejit.custom_batching import custom_vmap, sequential_vmap

X = np.array([0.5, 1.5, -2.0])
close = np.testing.assert_allclose


def test_a_definition_alone_serves_every_transform():
    cube = extend.Primitive(lambda x, scale=1.0: scale * x[::-1] ** 3)
    f = lambda x: cube(x, scale=2.0).sum()
    assert extend.trace(f, X).program.equations[0].primitive.name == "<lambda>"
    close([f(X), jit(f)(X)], [2 * (X**3).sum()] * 2)
    close(jit(vmap(grad(f)))(np.stack([X, -X])), [6 * X**2] * 2)
    close(tracejit.hessian(f)(X), np.diag(12 * X))
    reverse = extend.Primitive(lambda x, w: x[::-1] * tnp.exp(w))
    close(tracejit.linear_transpose(lambda x: reverse(x, X), X)(X)[0], (X * np.exp(X))[::-1])


def test_rules_replace_the_definition():
    @extend.Primitive
    def shift(x, *, by):
        return tnp.roll(x, by)

    shift.def_jvp(lambda primals, tangents, by: (shift(*primals, by=by), 2 * shift(*tangents, by=by)))
    shift.def_transpose(lambda cotangent, x, by: (3 * shift(cotangent, by=-by),))
    shift.def_batch(lambda size, mapped, x, by: (tnp.roll(x, by, axis=1) + size, True))
    close(jvp(lambda x: shift(x, by=1), (X,), (X,))[1], 2 * np.roll(X, 1))
    close(jit(grad(lambda x: shift(x, by=1) @ X))(X), 6 * np.roll(X, -1))
    close(vmap(lambda x: shift(x, by=1))(np.stack([X, X])), [np.roll(X, 1) + 2] * 2)


def test_a_loop_that_holds_a_batching_rule_stays_batched():
    largest = extend.Primitive(lambda x: x)
    largest.def_batch(lambda size, mapped, x: (largest(x.max(0)), False))
    f = lambda x: lax.scan(lambda c, _: (c + largest(c), None), x, length=2)[0]
    close(jit(vmap(f))(np.arange(16.0)), np.arange(16.0) + 45)


def test_index_checks_in_a_definition_are_made_once():
    pick = extend.Primitive(lambda x, i: x[i] ** 2)
    close(jit(grad(tracejit.checkpoint(lambda x, i: tnp.sin(pick(x, i)))))(X, 0), [np.cos(0.25), 0, 0])
    with pytest.raises(IndexError):
        jit(lambda i: (pick(X, i), 0)[1])(5)


def test_a_definition_and_its_rules_stay_fresh():
    state = {"scale": 2.0, "slope": 3.0}
    scaled = extend.Primitive(lambda x: state["scale"] * x)
    scaled.def_jvp(lambda p, t: (scaled(*p), state["slope"] * t[0]))
    f = jit(scaled)
    assert (f(1.0), grad(f)(1.0)) == (2, 3)
    state["slope"] = 5.0
    assert grad(f)(1.0) == 5
    state["scale"] = 4.0
    assert f(1.0) == 4


def test_bad_rules_are_named():
    p = extend.Primitive(tnp.sin)
    p.def_jvp(lambda primals, tangents: (p(*primals), tangents[0][:2]))
    with pytest.raises(TypeError, match=r"jvp rule of sin gave float64\[2\], but must give float64\[3\]"):
        jvp(p, (X,), (X,))
    p.def_batch(lambda size, mapped, x: x)
    with pytest.raises(TypeError, match="must return a pair"):
        vmap(p)(X)

    def closing(w):
        q = extend.Primitive(lambda x: x * w)
        q.def_jvp(lambda primals, tangents: (q(*primals), tangents[0]))
        return q(1.0)

    with pytest.raises(TypeError, match="from its closure"):
        grad(closing)(1.0)


def test_a_function_with_a_primitive_is_exported(tmp_path):
    table = np.arange(100.0)
    p = extend.Primitive(tnp.sin)
    p.def_jvp(lambda primals, tangents: (p(*primals), tangents[0] * table))
    tracejit.export.save(tmp_path / "f", lambda x: p(x) + jvp(p, (x,), (x,))[1], table)
    close(tracejit.export.load(tmp_path / "f")(table), np.sin(table) + table**2)


def test_custom_vmap_holds_under_derivatives():
    f = custom_vmap(tnp.sin)
    f.def_vmap(lambda size, mapped, x: (tnp.cos(x), mapped[0]))
    close([f(X), vmap(f)(X)], [np.sin(X), np.cos(X)])
    close(vmap(lambda x: jvp(f, (x,), (1.0,)))(X), [np.cos(X), -np.sin(X)])
    close(grad(lambda x: vmap(f)(x).sum())(X), -np.sin(X))
    close(grad(f)(0.5), np.cos(0.5))
    looped = vmap(sequential_vmap(lambda x, w: x * w), (0, None))
    close(looped(X, 2.0), 2 * X)
    assert "scan" in str(tracejit.make_ir(looped)(X, 2.0))


def test_a_program_is_evaluated_with_a_rule():
    program, captured, _ = extend.trace(lambda x: tnp.sin(x) * X, tracejit.ShapeDtypeStruct((3,), "float64"))
    close(extend.evaluate(program, [*captured, X])[0], np.sin(X) * X)
    rule = lambda equation, operands: [tnp.cos(*operands)] if equation.primitive.name == "sin" else None
    close(grad(lambda x: extend.evaluate(program, [*captured, x], rule)[0].sum())(X), -np.sin(X) * X)
    with pytest.raises(TypeError, match=r"value 1 should be float64\[3\], but is float64\[2\]"):
        extend.evaluate(program, [*captured, X[:2]])
