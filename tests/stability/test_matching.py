"""Where the rules match, and where they must not."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.stability.test_formulas import fired, naive_softmax, shifted_softmax
from tracejit import checkpoint, config, debug, explain, grad, jit, lax, make_ir, nn, vmap


def softplus(x):
    return tnp.log(1 + tnp.exp(x))


def test_through_broadcasts_and_reshapes():
    f = lambda x: tnp.log((tnp.ones((2, 1, 1)) + tnp.exp(x).reshape(2, 3).T).reshape(-1)[::-2])
    x = tnp.arange(6.0)
    np.testing.assert_allclose(jit(f)(x), f(x), rtol=1e-6)
    assert np.isfinite(jit(f)(1000 * x)).all()
    pairs = lambda a, b: tnp.log(tnp.exp(a)[:, None] + tnp.exp(b))
    np.testing.assert_allclose(jit(pairs)(1e3 * x, x), np.logaddexp.outer(1e3 * np.asarray(x), x), rtol=1e-6)


def test_an_element_that_is_not_picked_cannot_spoil_the_gradient():
    assert grad(lambda x: tnp.log((1 + x)[0]))(tnp.asarray([1.0, -1.0])).tolist() == [0.5, 0]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: lambda x: lax.scan(lambda c, _: (f(c), None), x, length=2)[0],
        lambda f: lambda x: lax.cond(x > 0, f, lambda x: x, x),
        lambda f: lambda x: vmap(f)(x[None])[0],
        checkpoint,
        jit,
    ],
)
def test_inside_other_transforms(wrap):
    f = wrap(softplus)
    assert jit(f)(1000.0) == 1000
    assert grad(f)(1000.0) == 1
    (rewrite,) = explain(f, 1.0).rewrites
    assert rewrite.rule == "log(1 + exp(x))"
    assert rewrite.source.text == "return tnp.log(1 + tnp.exp(x))"
    assert "log(1 + exp(x))" in repr(explain(f, 1.0))


@pytest.mark.parametrize("softmax", [naive_softmax, shifted_softmax, nn.softmax])
@pytest.mark.parametrize("model_wrap", [jit, lambda f: jit(jit(f)), lambda f: f])
@pytest.mark.parametrize("loss_wrap", [jit, lambda f: f])
def test_across_jitted_calls(softmax, model_wrap, loss_wrap):
    model, entropy = model_wrap(lambda x: softmax(2 * x)), loss_wrap(lambda p, i: -tnp.log(p[i]))
    f = lambda x: entropy(model(x), 1) + model(x / 1e4)[0] * 0
    x = tnp.asarray([1e4, 0.0])
    with config.override(check_ir=True):
        assert jit(f)(x) == 2e4
        assert grad(f)(x).tolist() == jit(grad(f))(x).tolist() == [2, -2]


def test_a_call_that_was_opened_stays_a_call_and_keeps_its_effects(capsys):
    @jit
    def inner(x):
        debug.print("once")
        return 1 + tnp.exp(x), x

    f = lambda x: tnp.log(inner(x)[0]) + inner(x)[1] + jit(tnp.sin)(x)
    calls = [
        equation.params["name"] for equation in make_ir(f)(1.0).equations if equation.params.get("compiled")
    ]
    assert calls == ["inner", "inner", "sin"]
    assert grad(f)(1000.0) == pytest.approx(2 + np.cos(1000))
    assert capsys.readouterr().out == "once\nonce\n"


def test_kahans_corrections_are_left_alone():
    log1p = lambda x: tnp.log(1 + x) * x / ((1 + x) - 1)
    expm1 = lambda x: (tnp.exp(x) - 1) * x / tnp.log(tnp.exp(x))
    assert fired(log1p, 1.0) == fired(expm1, 1.0) == []
    assert jit(log1p)(1e-14) == pytest.approx(np.log1p(1e-14), rel=1e-15, abs=0)
    assert jit(expm1)(1e-14) == pytest.approx(np.expm1(1e-14), rel=1e-15, abs=0)


@pytest.mark.parametrize(
    "f",
    [
        shifted_softmax,
        lambda x: tnp.log(tnp.exp(x - x.max()).sum()) + x.max(),
        lambda x: tnp.log(2 + x),
        lambda x: tnp.log(x - 1),
        lambda x: tnp.exp(x) + 1,
        lambda x: tnp.exp(x) / (1 + tnp.exp(2 * x)),
        lambda x: tnp.exp(x) / (1 + tnp.exp(x[::-1])),
        lambda x: tnp.exp(x) / tnp.exp(2 * x).sum(),
        lambda x: tnp.log((1 + x).astype("float16").astype("float32")),
        lambda x: tnp.log(1 + x * 1j),
        lambda x: tnp.linalg.inv(tnp.diag(x)).reshape(9) @ tnp.ones(9),
        lambda x: tnp.tensordot(tnp.linalg.inv(tnp.diag(x)), tnp.ones((3, 3))),
        grad(lambda x: nn.sigmoid(x).sum()),
        grad(lambda x: tnp.linalg.inv(tnp.diag(x)).sum()),
    ],
)
def test_other_formulas_are_left_alone(f):
    assert fired(f, tnp.asarray([2.0, 3.0, 5.0])) == []


def test_a_stable_form_is_not_rewritten_again():
    x = tnp.ones((8, 64))
    once, thrice = explain(naive_softmax, x), explain(jit(vmap(jit(naive_softmax))), x)
    for explanation in (once, thrice):
        names = [equation.primitive.name for equation in explanation.ir.equations]
        assert (names.count("exp"), names.count("reduce_max"), len(explanation.kernels)) == (1, 1, 1)


@pytest.mark.parametrize(
    "a",
    [np.array([[2, 1, 0], [1, 2, 1], [1, 1, 2]]) * [1e16, 1e-8, 1e-8], [[1e25, 1e-25], [1e25, 2e-25]]],
)
def test_a_determinant_in_range_keeps_its_small_columns(a):
    f, a = lambda a: tnp.log(tnp.linalg.det(a)), np.float32(a)
    np.testing.assert_allclose(jit(f)(a), np.linalg.slogdet(a.astype(float))[1], atol=1e-6)
    np.testing.assert_allclose(grad(f)(a), np.linalg.inv(a.astype(float)).T, rtol=1e-5)


def test_a_numerator_that_is_not_among_the_summed_terms():
    f, x = lambda x: tnp.exp(x[0]) / tnp.exp(x[1:]).sum(), np.float32([88, -1, -1, -1, -1])
    np.testing.assert_allclose(jit(f)(x), np.exp(89.0) / 4, rtol=1e-6)


@pytest.mark.parametrize(("x", "axis"), [(3.0, None), (np.arange(2.0), ())])
def test_a_softmax_over_no_axes(x, axis):
    assert (jit(lambda x: tnp.log(nn.softmax(x, axis=axis)))(x) == 0).all()
