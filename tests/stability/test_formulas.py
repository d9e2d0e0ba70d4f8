"""Each rule's value and gradient against mpmath, at the extremes."""

import math

import mpmath
import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import config, grad, jit, nn, vmap
from tracejit.api.inspection import trace_abstractly
from tracejit.scipy import special
from tracejit.stability import RULES


class Ours:
    log, exp, erf, erfc, sigmoid = map(
        staticmethod, (tnp.log, tnp.exp, special.erf, special.erfc, nn.sigmoid)
    )
    log1p, expm1 = staticmethod(tnp.log1p), staticmethod(tnp.expm1)


class Exact:
    log, exp, erf, erfc = map(staticmethod, (mpmath.log, mpmath.exp, mpmath.erf, mpmath.erfc))
    log1p, expm1 = staticmethod(mpmath.log1p), staticmethod(mpmath.expm1)
    sigmoid = staticmethod(lambda x: 1 / (1 + mpmath.exp(-x)))


TINY = [1e-30, 1e-17, 1e-9, 1e-4]
WIDE = [s * x for s in (1, -1) for x in [*TINY, 0.3, 1.0, 17.0, 40.0, 80.0, 200.0, 700.0, 1000.0]]
POSITIVE, NEGATIVE = [x for x in WIDE if x > 0], [x for x in WIDE if x < 0]
MODEST = [x for x in WIDE if abs(x) < 30] + [5.0, 9.0, 25.0, -5.0]

FORMULAS = [
    ("log(1 + x)", lambda m, x: m.log(1 + x), [x for x in WIDE if x > -1]),
    ("log(1 + x)", lambda m, x: m.log(x + 1), [x for x in WIDE if x > -1]),
    ("log(1 + x)", lambda m, x: m.log(1 - x), [x for x in WIDE if x < 1]),
    ("exp(x) - 1", lambda m, x: m.exp(x) - 1, WIDE),
    ("exp(x) - 1", lambda m, x: -1 + m.exp(x), WIDE),
    ("exp(x) - 1", lambda m, x: 1 - m.exp(x), WIDE),
    ("log(1 + exp(x))", lambda m, x: m.log(1 + m.exp(x)), WIDE),
    ("log(1 + exp(x))", lambda m, x: m.log(m.exp(-x) + 1), WIDE),
    ("log(1 + exp(x))", lambda m, x: m.log1p(m.exp(x)), WIDE),
    ("log(1 - exp(x))", lambda m, x: m.log(1 - m.exp(x)), NEGATIVE),
    ("log(1 - exp(x))", lambda m, x: m.log(-m.exp(x) + 1), NEGATIVE),
    ("log(1 - exp(x))", lambda m, x: m.log1p(-m.exp(x)), NEGATIVE),
    ("log(1 - exp(x))", lambda m, x: m.log(-m.expm1(x)), NEGATIVE),
    ("log(exp(x) - 1)", lambda m, x: m.log(m.exp(x) - 1), POSITIVE),
    ("1 / (1 + exp(-x))", lambda m, x: 1 / (1 + m.exp(-x)), WIDE),
    ("1 / (1 + exp(-x))", lambda m, x: (m.exp(x) + 1) ** -1, WIDE),
    ("1 / (1 + exp(-x))", lambda m, x: x / (1 + m.exp(-x)), WIDE),
    ("exp(x) / (1 + exp(x))", lambda m, x: m.exp(x) / (1 + m.exp(x)), WIDE),
    ("exp(x) / (1 + exp(x))", lambda m, x: m.exp(x / 2) / (m.exp(x / 2) + 1), WIDE),
    ("1 - sigmoid(x)", lambda m, x: 1 - m.sigmoid(x), WIDE),
    ("1 - sigmoid(x)", lambda m, x: 1 / (1 + m.exp(-x)) - 1, WIDE),
    ("log(sigmoid(x))", lambda m, x: m.log(m.sigmoid(x)), WIDE),
    ("log(sigmoid(x))", lambda m, x: m.log(1 / (1 + m.exp(-x))), WIDE),
    ("log(sigmoid(x))", lambda m, x: m.log(m.exp(x) / (1 + m.exp(x))), WIDE),
    ("log(1 - sigmoid(x))", lambda m, x: m.log(1 - m.sigmoid(x)), WIDE),
    ("log(1 - sigmoid(x))", lambda m, x: m.log1p(-(1 / (1 + m.exp(-x)))), WIDE),
    ("log(exp(a) + exp(b))", lambda m, x: m.log(m.exp(x) + m.exp(x / 2)), WIDE),
    ("log(exp(a) + exp(b))", lambda m, x: m.log(1 + m.exp(x) + m.exp(2 * x)), WIDE),
    ("1 - erf(x)", lambda m, x: 1 - m.erf(x), MODEST),
    ("1 - erf(x)", lambda m, x: m.erf(x) - 1, MODEST),
    ("log(erfc(x))", lambda m, x: m.log(m.erfc(x)), [*MODEST, 0.5, 40.0, -40.0, 1e3, 1e10]),
    ("log(erfc(x))", lambda m, x: m.log(1 - m.erf(x)), MODEST),
]
NAMES = [f"{number}: {row[0]}" for number, row in enumerate(FORMULAS)]


def fired(function, *args):
    return [rewrite.rule for rewrite in trace_abstractly("test", function, args, {})[0].rewrites]


def exact(formula, points):
    """Values and slopes. 600 digits are enough to see exp(-1000) beside 1."""
    with mpmath.workdps(600):
        step = mpmath.mpf(10) ** -60
        values = [formula(Exact, mpmath.mpf(float(x))) for x in points]
        moved = [formula(Exact, mpmath.mpf(float(x)) + step) for x in points]
        return [float(y) for y in values], [float((z - y) / step) for y, z in zip(values, moved)]


def assert_close(got, expected, dtype, ulps=16):
    with np.errstate(over="ignore"):
        expected = np.asarray(expected).astype(dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(got, expected, rtol=ulps * info.eps, atol=info.tiny)


@pytest.mark.parametrize(("rule", "formula", "points"), FORMULAS, ids=NAMES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_and_gradients(rule, formula, points, dtype):
    x = np.asarray(points, dtype)
    values, slopes = exact(formula, x)
    f = lambda x: formula(Ours, x)
    total = lambda x: f(x).sum()
    assert fired(f, x) == [rule]
    assert_close(jit(f)(x), values, dtype)
    for gradient in (grad(total), jit(grad(total)), grad(jit(total)), vmap(grad(f))):
        assert_close(gradient(x), slopes, dtype)


@pytest.mark.parametrize(("rule", "formula", "points"), FORMULAS, ids=NAMES)
def test_nans_infinities_and_zeros_are_as_written(rule, formula, points):
    x = tnp.asarray([0.0, -0.0, math.nan, math.inf, -math.inf, 1.0, -1.0, 2.0, -2.0, 0.5], dtype="float64")
    written, stable = np.asarray(formula(Ours, x)), np.asarray(jit(lambda x: formula(Ours, x))(x))
    # inf / inf is NaN as written, but the mathematics has a limit there.
    has_limit = np.isinf(x) & np.isnan(written) & np.isnan(formula(Ours, tnp.clip(x, -9, 9))).__invert__()
    np.testing.assert_allclose(stable[~has_limit], written[~has_limit], rtol=1e-13)
    exactly_zero = (written == 0) & ~has_limit
    assert np.array_equal(np.signbit(stable[exactly_zero]), np.signbit(written[exactly_zero]))


@pytest.mark.parametrize(("rule", "formula", "points"), FORMULAS, ids=NAMES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(rule, formula, points, dtype):
    x = tnp.asarray([p for p in points if 0.1 < abs(p) < 20], dtype=dtype)
    f = vmap(lambda x: formula(Ours, x))
    assert f(x).dtype == x.dtype
    expected = np.asarray(f(x.astype("float32")).astype(dtype), np.float32)
    np.testing.assert_allclose(np.asarray(f(x), np.float32), expected, rtol=0.02, atol=1e-6)


def test_softplus_of_a_thousand():
    f = lambda x: tnp.log(1 + tnp.exp(x))
    assert jit(f)(1000.0) == 1000
    assert grad(f)(1000.0) == jit(grad(f))(1000.0) == grad(jit(f))(1000.0) == 1
    assert grad(grad(f))(1000.0) == 0
    assert grad(grad(f))(0.0) == 0.25
    with config.override(stabilize=False):
        assert jit(f)(1000.0) == math.inf
        assert np.isnan(grad(f)(1000.0))
        assert fired(f, 1.0) == []


def test_the_slope_at_a_pole_has_the_written_sign():
    assert grad(lambda x: tnp.log(1 - tnp.exp(x)))(0.0) == -math.inf
    assert grad(lambda x: tnp.log(tnp.exp(x) - 1))(0.0) == math.inf


def softmax(m, x):
    return [m.exp(v) / sum(map(m.exp, x)) for v in x]


def naive_softmax(x):
    return tnp.exp(x) / tnp.sum(tnp.exp(x), axis=-1, keepdims=True)


def shifted_softmax(x):
    weights = tnp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


ROWS = [[1e4, 1e4 - 3, -1e4], [-1e4, -1e4 - 1, -1e4 - 60], [0.0, 1e-9, -200.0], [88.0, 89.0, 709.0]]
log_share = lambda m, x: m.log(softmax(m, x)[2])
SUMS = [
    ("exp(x) / sum(exp(x))", lambda x: naive_softmax(x)[:, 1], lambda m, x: softmax(m, x)[1]),
    ("exp(x) / sum(exp(x))", lambda x: tnp.exp(x[:, 1]) / tnp.exp(x).sum(1), lambda m, x: softmax(m, x)[1]),
    ("log(softmax(x))", lambda x: tnp.log(naive_softmax(x))[:, 2], log_share),
    ("log(softmax(x))", lambda x: tnp.log(shifted_softmax(x)[:, 2]), log_share),
    ("log(softmax(x))", lambda x: tnp.log(nn.softmax(x.T, axis=0)[2]), log_share),
    ("log(softmax(x))", lambda x: tnp.log(vmap(nn.softmax)(x)[tnp.arange(4), tnp.full(4, 2)]), log_share),
    ("log(softmax(x))", lambda x: tnp.log(nn.softmax(x, where=x == x))[:, 2], log_share),
    (
        "log(softmax(x))",
        lambda x: tnp.log(tnp.take_along_axis(naive_softmax(x), tnp.full((4, 1), 2), 1)).ravel(),
        log_share,
    ),
    ("log(sum(exp(x)))", lambda x: tnp.log(tnp.exp(x).sum(1)), lambda m, x: m.log(sum(map(m.exp, x)))),
    (
        "log(mean(exp(x)))",
        lambda x: tnp.log(tnp.exp(x).mean(1, keepdims=True))[:, 0],
        lambda m, x: m.log(sum(map(m.exp, x)) / 3),
    ),
]


@pytest.mark.parametrize(("rule", "f", "formula"), SUMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_of_exponentials(rule, f, formula, dtype):
    x = np.asarray(ROWS, dtype)
    values, slopes = np.zeros(4), np.zeros((4, 3))
    for i, j in np.ndindex(4, 3):
        row = [mpmath.mpf(float(v)) for v in x[i]]
        along = lambda m, v, row=row, j=j: formula(m, [*row[:j], v, *row[j + 1 :]])
        (values[i],), (slopes[i, j],) = exact(along, [x[i, j]])
    assert fired(f, x) == [rule]
    close = {"rtol": 8 * np.finfo(dtype).eps, "atol": 2 * np.finfo(dtype).eps}
    np.testing.assert_allclose(jit(f)(x), values, **close)
    total = lambda x: f(x).sum()
    for gradient in (grad(total), jit(grad(total)), grad(jit(total))):
        np.testing.assert_allclose(gradient(x), slopes, **close)


@pytest.mark.parametrize(("rule", "f", "formula"), SUMS)
def test_sums_keep_their_nans_and_infinities(rule, f, formula):
    inf, nan = math.inf, math.nan
    x = tnp.asarray([[inf, 0, 1], [-inf, -inf, -inf], [1, -inf, -inf], [nan, 0, 1]])
    np.testing.assert_allclose(jit(f)(x), f(x), rtol=1e-6)
    half = tnp.asarray([[20, 19, 12]] * 4, dtype="float16")
    np.testing.assert_allclose(jit(f)(half), jit(f)(half.astype("float32")), rtol=2e-3)


def test_an_index_out_of_range_still_gives_nan():
    f = jit(lambda x, i: tnp.log(tnp.take(naive_softmax(x), i)))
    np.testing.assert_allclose(f(tnp.asarray([0.0, 1e4]), tnp.asarray([0, 5])), [-1e4, math.nan])
    g = jit(lambda x, i: tnp.log(tnp.take(tnp.ones(2), i) + x))
    np.testing.assert_allclose(g(tnp.zeros(2), tnp.asarray([0, 5])), [0, math.nan])


def test_a_naive_cross_entropy_trains_with_huge_logits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 5)).astype(np.float32)
    labels = (x @ rng.normal(size=(5, 3))).argmax(1)
    w = (5e3 * rng.normal(size=(5, 3))).astype(np.float32)
    assert np.abs(x @ w).max() > 1e4

    def loss(w):
        return -tnp.mean(tnp.log(naive_softmax(x @ w)[tnp.arange(64), labels]))

    step, first = jit(lambda w: w - 2e3 * grad(loss)(w)), jit(loss)(w)
    for _ in range(200):
        w = step(w)
    assert first > 1e3
    assert np.abs(x @ w).max() > 1e3
    assert jit(loss)(w) < first / 100
    assert np.mean(np.argmax(x @ w, 1) == labels) > 0.95


@pytest.mark.parametrize("size", [1, 2, 3, 6])
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_log_determinant(size, scale):
    base = np.random.default_rng(size).normal(size=(size, size)) + 3 * np.eye(size)
    a = (scale * base).astype(np.float32)
    f = lambda a: tnp.log(tnp.linalg.det(a))
    with mpmath.workdps(50):
        matrix = mpmath.matrix(a.astype(float).tolist())
        value, slope = float(mpmath.log(mpmath.det(matrix))), np.array((matrix**-1).T.tolist(), float)
    assert fired(f, a) == ["log(det(A))"]
    np.testing.assert_allclose(jit(f)(a), value, rtol=1e-6)
    for gradient in (grad(f), jit(grad(f)), grad(jit(f))):
        np.testing.assert_allclose(gradient(a), slope, rtol=1e-4, atol=1e-6 / scale)
    flipped = np.concatenate([-a[:1], a[1:]])
    assert np.isnan(jit(f)(flipped))
    np.testing.assert_allclose(jit(lambda a: tnp.log(abs(tnp.linalg.det(a))))(flipped), value, rtol=1e-6)
    assert jit(f)(0 * a) == -math.inf


def test_an_exactly_singular_small_matrix_gives_minus_infinity():
    a = tnp.arange(1.0, 10.0).reshape(3, 3)
    assert jit(lambda a: tnp.log(tnp.linalg.det(a)))(a) == -math.inf


def test_a_product_with_an_inverse_is_a_solve():
    hilbert = 1 / (1 + np.add.outer(np.arange(11.0), np.arange(11.0)))
    b = hilbert @ np.ones(11)
    f = lambda a, b: tnp.linalg.inv(a) @ b
    assert fired(f, hilbert, b) == ["inv(A) @ b"]
    assert np.abs(hilbert @ jit(f)(hilbert, b) - b).max() < 1e-14
    assert np.abs(hilbert @ f(hilbert, b) - b).max() > 1e-6
    a, b = hilbert[:4, :4] + np.tri(4), b[:4]
    with mpmath.workdps(50):
        inverse = mpmath.matrix(a.tolist()) ** -1
        x, y = inverse * mpmath.matrix(b.tolist()), inverse.T * mpmath.ones(4, 1)
        slope = np.array((-y * x.T).tolist(), float)
    np.testing.assert_allclose(jit(f)(a, b), np.array(x.tolist(), float)[:, 0], rtol=1e-13)
    np.testing.assert_allclose(grad(lambda a: f(a, b).sum())(a), slope, rtol=1e-13)


@pytest.mark.parametrize(
    ("product", "shape"),
    [
        (lambda m, b: m @ b, (4,)),
        (lambda m, b: b @ m, (2, 3, 4)),
        (lambda m, b: m.mT @ b, (5, 1, 4, 3)),
        (lambda m, b: b @ m.mT, (3, 4)),
        (lambda m, b: tnp.einsum("sij,aisb->bjsa", m, b), (3, 4, 2, 5)),
        (lambda m, b: m[None] @ b, (1, 2, 4, 0)),
    ],
)
def test_inverses_on_any_side_and_in_stacks(product, shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 4, 4)) + 3 * np.eye(4), rng.normal(size=shape)
    f = lambda a, b: product(tnp.linalg.inv(a), b)
    assert fired(f, a, b) == ["inv(A) @ b"]
    np.testing.assert_allclose(jit(f)(a, b), f(a, b), rtol=1e-10)


def test_every_rule_is_tested():
    tested = {row[0] for row in FORMULAS + SUMS} | {
        "(1 + x) - 1",
        "log(exp(x))",
        "inv(A) @ b",
        "log(det(A))",
        "norm(x) ** 2",
        "entr(softmax(x))",
    }
    assert tested == {rule.name for rule in RULES}
