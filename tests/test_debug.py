"""Prints, callbacks and checks: what they show, and how often they run under each transform."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import (
    checkpoint,
    debug,
    effects_barrier,
    grad,
    hessian,
    jacfwd,
    jit,
    lax,
    make_ir,
    random,
    vmap,
)

every_way = pytest.mark.parametrize("transform", [lambda f: f, jit], ids=["eager", "jit"])


@pytest.fixture
def printed(capsys):
    return lambda: capsys.readouterr().out.splitlines()


@every_way
def test_formats(transform, printed):
    def show(x, key):
        debug.print("{} {label} {y:.2f} {{}}", x, label="and", y=x)
        debug.print(
            "{0} {0:5.1e} {1[n]:03d} {2:.1f}", x[0], {"n": 7}, x[1].astype(tnp.bfloat16), ordered=True
        )
        debug.print("{}", key)

    transform(show)(np.array([0.1, 2], np.float32), random.key(5))
    effects_barrier()
    assert printed() == ["[0.1 2. ] and [0.10 2.00] {}", "0.1 1.0e-01 007 2.0", "Array(5, dtype=key)"]


@pytest.mark.parametrize(
    ("text", "args"), [("{} {}", (1,)), ("x", (1,)), ("{y}", ()), ("{:d}", (0.5,)), ("{", ())]
)
def test_a_bad_format_is_found_while_tracing(text, args):
    with pytest.raises(ValueError, match=r"debug\.print: .* does not fit its arguments"):
        make_ir(lambda: debug.print(text, *args))()


def test_print_needs_a_format():
    with pytest.raises(TypeError, match="expected a format string"):
        debug.print(tnp.ones(2))


def test_effects_keep_their_order_on_every_call(printed):
    @jit
    def run(x):
        debug.print("first {}", x * 2)
        lax.fori_loop(0, 2, lambda i, _: debug.callback(lambda i, word: print(word, i), i, word="step"), None)
        debug.print("last")

    for x in range(3):
        run(x)
        assert printed() == [f"first {2 * x}", "step 0", "step 1", "last"]


def noisy_square(x):
    debug.print("{}", x)
    return x * x


@every_way
@pytest.mark.parametrize(
    ("function", "lines", "slope"),
    [
        (noisy_square, ["2.0"], 4),
        (checkpoint(lambda x: noisy_square(noisy_square(x))), ["2.0", "4.0"], 32),
        (lambda x: lax.fori_loop(0, 2, lambda _, x: noisy_square(x), x), ["2.0", "4.0"], 32),
        (lambda x: lax.while_loop(lambda x: x < 100, noisy_square, x), ["2.0", "4.0", "16.0"], 1024),
        (lambda x: lax.cond(x > 0, noisy_square, lambda x: noisy_square(-x), x), ["2.0"], 4),
    ],
    ids=["plain", "checkpoint", "scan", "while", "cond"],
)
def test_derivatives_print_once(transform, function, lines, slope, printed):
    assert transform(grad(function))(2.0) == slope
    assert printed() == lines
    transform(grad(grad(function)))(2.0)
    assert printed() == lines


@pytest.mark.parametrize("derivative", [jacfwd, hessian])
def test_jacobians_print_once(derivative, printed):
    derivative(lambda x: lax.fori_loop(0, 1, lambda _, x: noisy_square(x), x).sum())(tnp.ones(9))
    assert len(printed()) == 1


def test_an_eager_gradient_that_branches_prints_once(printed):
    assert grad(lambda x: x if noisy_square(x) > 1 else -x)(2.0) == 1
    assert printed() == ["2.0"]


@every_way
def test_inactive_batch_elements_print_nothing(transform, printed):
    x = tnp.asarray([-1.0, 3, -2, 20, 5])
    transform(vmap(lambda x: lax.cond(x > 0, noisy_square, lambda x: x, x)))(x)
    assert printed() == ["3.0", "20.0", "5.0"]
    transform(vmap(lambda x: lax.while_loop(lambda x: (x > 0) & (x < 10), noisy_square, x)))(x)
    assert sorted(printed()) == ["3.0", "5.0", "9.0"]
    transform(vmap(lambda x: lax.cond(x > 10, lambda: debug.print("large"), lambda: None)))(x)
    assert printed() == ["large"]


def checked_root(x):
    debug.check(x >= 0, "{:.1f} is {what}", x, what="negative")
    return tnp.sqrt(x)


@every_way
def test_check(transform):
    function = transform(checked_root)
    assert function(4.0) == 2 and transform(grad(checked_root))(4.0) == 0.25
    with pytest.raises(
        ValueError, match=r"debug.check: -3.0 is negative\n  at .*test_debug.py:\d+: debug.check"
    ):
        function(-3.0)
    with pytest.raises(ValueError, match=r"-2.0 is negative \(at index 1, 0\)"):
        function(np.array([[1.0, 4], [-2, -5]]))
    assert function(np.ones(0)).shape == (0,)
    with pytest.raises(ValueError, match=r"-3\.0 is negative"):
        transform(grad(checked_root))(-3.0)


def test_a_check_stops_a_loop_and_the_effects_after_it(printed):
    def step(i, x):
        debug.check(i < 2, "braces {stay} without values")
        debug.print("{}", i)

    with pytest.raises(ValueError, match=r"braces \{stay\}"):
        lax.fori_loop(0, 10**9, step, None)
    assert printed() == ["0", "1"]


@pytest.mark.parametrize("size", [3, 37])
def test_checks_under_vmap(size):
    def descend(x):
        return lax.while_loop(lambda x: x != 1, lambda x: 0 * checked_root(x) + x - 1, x)

    def positive(row):
        debug.check((row > 0).all(), "bad row {}", row)

    x = np.arange(1.0, size + 1)
    assert (jit(vmap(lambda x: lax.cond(x > 0, checked_root, tnp.negative, x)))(x - 2) >= 0).all()
    assert (vmap(descend)(x) == 1).all()
    x[2] = 2.5
    with pytest.raises(ValueError, match=r"-0\.5 is negative"):
        vmap(descend)(x)
    with pytest.raises(ValueError, match=r"bad row \[ 2.5 -0.5\]"):
        vmap(positive)(np.stack([x, np.where(x == 2.5, -0.5, 1)], axis=1))


def test_check_needs_a_bool():
    with pytest.raises(TypeError, match="expected a bool condition"):
        debug.check(1.0, "message")
