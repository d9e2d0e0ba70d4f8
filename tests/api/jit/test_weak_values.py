"""Weak values stay weak, and in 64 bits, through every transform."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import eager, kind_of, raises
from tracejit import checkpoint, custom_jvp, custom_vjp, grad, jit, jvp, lax, value_and_grad, vjp, vmap

X32, X64 = np.ones(2, np.float32), np.ones(2)


@custom_jvp
def forward(x):
    return x


@custom_vjp
def backward(x):
    return x


forward.defjvp(lambda primals, tangents: (forward(*primals), *tangents))
backward.defvjp(lambda x: (x, None), lambda _, g: (g,))

IDENTITIES = {
    "jit": jit(lambda x: x),
    "jvp": lambda x: jvp(lambda x: x, (x,), (x,))[0],
    "tangent": lambda x: jvp(lambda x: x, (x,), (x,))[1],
    "cotangent": lambda x: vjp(lambda x: x, x)[1](x)[0],
    "aux": lambda x: grad(lambda x: (x, x), has_aux=True)(x)[1],
    "vmap": lambda x: vmap(lambda _: x)(X32)[0],
    "checkpoint": lambda x: value_and_grad(checkpoint(lambda x: x))(x)[0],
    "custom": lambda x: value_and_grad(lambda x: forward(backward(x)))(x)[0],
    "carry": lambda x: lax.scan(lambda c, _: (c, None), x, X32)[0],
    "stacked": lambda x: lax.map(lambda _: x, X32)[1],
    "batches": lambda x: lax.map(lambda _: x, np.ones(3), batch_size=2)[2],
    "while": lambda x: lax.while_loop(lambda c: c > 1, lambda c: c / 2, x),
    "cond": lambda x: lax.cond(x > 0, lambda x: x, lambda x: 0.0, x),
}


@pytest.mark.parametrize("mode", [eager, jit])
def test_transforms_keep_weakness_and_precision(mode):
    def run(x):
        return {name: identity(x) for name, identity in IDENTITIES.items()}

    for x, kind in [(0.1, "weak float64"), (np.array(0.1), "float64"), (np.float32(0.1), "float32")]:
        results = {name: (kind_of(y), float(y)) for name, y in mode(run)(x).items()}
        assert results == dict.fromkeys(IDENTITIES, (kind, float(x)))


@pytest.mark.parametrize("mode", [eager, jit])
def test_the_examples_of_the_rule(mode):
    def run(x32, x64, mask):
        return (
            x32 / np.sqrt(2),
            x32 * tnp.where(mask, 0.1, 0),
            x64 * tnp.where(mask, 0.1, 0),
            grad(tnp.sin)(0.1),
        )

    results = mode(run)(*map(tnp.asarray, (X32, X64, X32 > 0)))
    assert list(map(kind_of, results)) == ["float32", "float32", "float64", "weak float64"]
    assert float(results[2][0]) == 0.1
    assert abs(float(results[3]) - np.cos(0.1)) < 1e-15


def test_a_weak_argument_takes_the_dtype_of_what_it_meets():
    step = jit(lambda x, rate: x - rate * grad(lambda x: (x * x).sum())(x))
    assert [kind_of(step(X32, rate)) for rate in (0.1, np.float64(0.1), 1)] == ["float32"] * 3
    assert kind_of(step(X32, np.array(0.1))) == "float64"


def test_a_python_int_that_does_not_fit_raises_under_transforms():
    small = np.ones(2, np.int8)
    for function in (jit(lambda x: x + 300), vmap(lambda x: x + 300)):
        with raises(OverflowError, "300", "int8"):
            function(small)
    for mode in (eager, jit):
        with raises(OverflowError, "300", "int8"):
            mode(lambda x: lax.scan(lambda c, v: (c + v, None), 300, x))(small)
        with raises(OverflowError, "300", "int8"):
            mode(lambda x: lax.cond(x[0] > 0, lambda: x[0], lambda: 300))(small)
    assert jit(lambda x: x < 300)(small).all()


def test_a_traced_python_int_that_does_not_fit_raises():
    add = jit(lambda x, n: x + n)
    assert add(np.int8(1), 100) == 101
    for x, n in [(np.int8(1), 300), (np.uint8(1), -1), (np.int32(1), 2**31), (np.uint64(1), -5)]:
        with pytest.raises(OverflowError, match=f"{n} does not fit in {x.dtype}"):
            add(x, n)
    with pytest.raises(OverflowError, match="128 does not fit in int8"):
        lax.fori_loop(0, 200, lambda i, x: x ^ i, tnp.zeros(3, np.int8))
    assert jit(lambda x, n: x < n)(np.int8(1), 300)
