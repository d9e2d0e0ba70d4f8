"""A rule leaves no result less accurate than the formula as written."""

import mpmath as mp
import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.stability.test_formulas import Exact, Ours, fired
from tracejit import config, grad, jit, lax, nn, vmap
from tracejit.transforms.stabilize.terms import TermGraph


def log2(m, u):
    return mp.log(u, 2) if m is Exact else tnp.log2(u)


def log10(m, u):
    return mp.log10(u) if m is Exact else tnp.log10(u)


def deep(x):
    for _ in range(20):
        x = x * 2 / 2
    return x


SMALL = [1.5e-7, 2.9e-7, 1e-6, 3.3e-5, 1e-3]
LARGE = [9.0, 12.5, 14.0, 15.5]
CANCELLING = {
    "commuted": (lambda m, x: m.log(1 + x) * x / ((x + 1) - 1), SMALL),
    "negated": (lambda m, x: m.log(1 - x) * x / (1 - (-x + 1)), SMALL),
    "minus one added": (lambda m, x: m.log(1 + x) * x / (-1 + (x - -1)), SMALL),
    "a long operand written twice": (lambda m, x: m.log(1 + deep(x)) * x / ((deep(x) + 1) - 1), SMALL),
    "corrected by a sum": (lambda m, x: m.log(1 + x) - (((x + 1) - 1) - x) / (1 + x), SMALL),
    "base 2": (lambda m, x: m.log(1 + x) / log2(m, x + 1), SMALL),
    "base 10": (lambda m, x: log10(m, 1 + x) / m.log(1 + x), SMALL),
    "annuity": (lambda m, x: ((1 + x) ** 2 - 1) / m.log(1 + x), SMALL[:3]),
    "reciprocal": (lambda m, x: m.log(1 + x) ** -1 * (1 - 1 / (1 + x)), SMALL[:3]),
    "expm1": (lambda m, x: (-1 + m.exp(2 * x)) * x / m.log(m.exp(x * 2)), SMALL),
    "expm1 in base 2": (lambda m, x: (m.exp(x) - 1) / log2(m, m.exp(x)), SMALL),
    "geometric series": (lambda m, x: (1 - m.exp(-x) ** 4) / (1 - m.exp(-x)), SMALL[:3]),
    "sigmoid": (lambda m, x: (1 - m.sigmoid(x) ** 2) / (1 - m.sigmoid(x)), LARGE[1:]),
    "log of sigmoid": (lambda m, x: m.log(m.sigmoid(x)) / log2(m, m.sigmoid(x)), LARGE),
    "through another": (lambda m, x: m.log(p := m.sigmoid(x)) / (1 - p) + (1 - p) / log2(m, p), LARGE),
    "softplus": (lambda m, x: m.log(1 + m.exp(-x)) * m.exp(-x) / ((m.exp(-x) + 1) - 1), LARGE),
    "erf": (lambda m, x: m.log(m.erf(x)) / (1 - m.erf(x)), [2.5, 3.0, 3.5]),
}


def assert_accurate(got, formula, x, rtol=2e-6):
    with mp.workdps(50):
        expected = [float(formula(Exact, mp.mpf(float(point)))) for point in x]
    np.testing.assert_allclose(got, expected, rtol=rtol)


@pytest.mark.parametrize(("formula", "points"), CANCELLING.values(), ids=CANCELLING)
def test_rounding_errors_that_cancel_still_do(formula, points):
    x, f = tnp.asarray(points), lambda x: formula(Ours, x)
    with config.override(check_ir=True):
        for function in (f, jit(f), jit(vmap(jit(f)))):
            assert_accurate(function(x), formula, x)


@pytest.mark.parametrize("wrap", [jit, vmap])
def test_one_side_was_rewritten_in_a_function_of_its_own(wrap):
    x = tnp.asarray(SMALL)
    logarithm, excess = wrap(lambda x: tnp.log(1 - x)), wrap(lambda x: tnp.exp(x) - 1)
    assert_accurate(jit(lambda x: logarithm(x) * x / (1 - (1 - x)))(x), lambda m, x: m.log1p(-x), x)
    assert_accurate(jit(lambda x: excess(x) * x / tnp.log(tnp.exp(x)))(x), lambda m, x: m.expm1(x), x)
    assert "(1 + x) - 1" in fired(lambda x: logarithm(x) / ((1 - x) - 1), x)
    assert "log(exp(x))" in fired(lambda x: excess(x) / tnp.log(tnp.exp(x)), x)
    assert fired(lambda x: tnp.log1p(x) + ((1 + x) - 1) + tnp.expm1(x) + tnp.log(tnp.exp(x)), x) == []


def test_the_other_side_is_in_a_call_a_view_or_a_branch():
    x = tnp.asarray(SMALL)
    for f in (
        lambda x: tnp.log(1 + x) * x / jit(lambda x: (x + 1) - 1)(x) + tnp.log(1 + tnp.exp(x - 1e3)),
        lambda x: tnp.log(1 + x[:, None])[:, 0] * x / ((x + 1) - 1),
        lambda x: lax.cond(x[0] > 0, lambda a, b: a * x / b, lambda a, b: x, tnp.log(1 + x), (x + 1) - 1),
    ):
        assert_accurate(jit(f)(x), lambda m, x: m.log1p(x), x)


def test_far_from_one_the_stable_form_still_applies():
    def quotient(x):
        p = nn.softmax(x)[0]
        return -tnp.log(p) / (1 - p)

    assert jit(quotient)(tnp.asarray([15.0, 0.0])) == pytest.approx(1, rel=1e-6)
    assert jit(quotient)(tnp.asarray([0.0, 1e3])) == 1e3
    assert grad(quotient)(tnp.asarray([0.0, 1e3])).tolist() == [-1, 1]


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: (p := m.sigmoid(x)) * m.log(p) / (1 - p),
        lambda m, x: (1 - (p := m.sigmoid(x))) * log2(m, 1 - p) + 1e-20 * (p * log2(m, p)),
        lambda m, x: (1 - (p := m.sigmoid(x))) * (2 + log2(m, p)),
    ],
)
def test_errors_that_do_not_cancel_block_nothing(formula):
    x = tnp.asarray([20.0, 30.0])
    assert_accurate(jit(lambda x: formula(Ours, x))(x), formula, x)


@pytest.mark.parametrize(
    "f", [nn.logmeanexp, lambda x: tnp.log(tnp.exp(x).mean()), lambda x: tnp.log(tnp.exp(x).sum() * 1e-5)]
)
def test_the_logarithm_of_a_count_does_not_cancel(f):
    x = np.full(100_000, 1e-3, np.float32)
    assert jit(f)(x) == pytest.approx(1e-3, abs=1e-7)


def test_many_small_terms_beside_a_large_one():
    f = lambda a, b: tnp.log(sum([tnp.exp(b)] * 30 + [tnp.exp(a)]))
    assert jit(f)(np.float32(80), np.float32(67)) == np.float32(80 + np.log1p(30 * np.exp(-13)))


def test_a_half_precision_quotient_does_not_underflow_on_the_way():
    x = np.float16([10.5, 11])
    got = jit(lambda x: 1000 / (1 + tnp.exp(x)))(x)
    np.testing.assert_allclose(np.asarray(got, float), 1000 / (1 + np.exp(x.astype(float))), rtol=2**-11)


def fibonacci(x, steps):
    a, b = tnp.ones_like(x), tnp.ones_like(x)
    for _ in range(steps):
        a, b = b, b + a
    return tnp.log(b)


def many_logarithms(x, steps):
    return [tnp.log(1 + x * n) + ((x / n + 1) - 1) + ((1 + x * n) ** 2 - 1) for n in range(1, steps)]


def equal_chains(x, steps):
    a = b = x[None]
    for _ in range(steps):
        a, b = (tnp.stack([y] * 8).sum(0) for y in (a, b))
    return tnp.exp(a) / (1 + tnp.exp(b))


def guarded_peaks(x, steps):
    peak, results = x.max(), []
    for _ in range(steps):
        peak = lax.stop_gradient(peak)
        results.append(tnp.log(tnp.exp(x - peak).sum()))
    return results


def test_a_sum_that_doubles_at_each_step():
    assert jit(lambda x: fibonacci(x, 40))(1.0) == pytest.approx(np.log(267_914_296))


@pytest.mark.parametrize("program", [fibonacci, many_logarithms, equal_chains, guarded_peaks])
def test_matching_takes_linear_time(program, monkeypatch):
    lookups, definition = [], TermGraph.definition
    monkeypatch.setattr(TermGraph, "definition", lambda graph, x: lookups.append(x) or definition(graph, x))

    def cost(steps):
        lookups.clear()
        fired(lambda x: program(x, steps), tnp.ones(2))
        return len(lookups)

    assert cost(200) < 2.2 * cost(100)


def test_values_are_compared_at_any_depth():
    assert fired(lambda x: equal_chains(x, 600), 1.0) == ["exp(x) / (1 + exp(x))"]
