"""Attention that is written out runs in tiles, and gives what the formula gives."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close
from tracejit import ShapeDtypeStruct, explain, grad, jit, jvp, make_ir, nn, tree, vmap
from tracejit.nn import functional as F
from tracejit.primitives.fused.attention import attention
from tracejit.transforms.optimize.recognition import recognize_attention

QUERIES, KEYS = 131, 150
rng = np.random.default_rng(0)
Q, K, V = (rng.standard_normal((2, n, width)) for n, width in [(QUERIES, 5), (KEYS, 5), (KEYS, 7)])
BIAS, SHOWN = rng.standard_normal((QUERIES, KEYS)), rng.random((2, 1, KEYS)) < 0.7


def softmax_apart(x, axis=-1):
    """The same values, in a form that is not recognized."""
    return tnp.exp(nn.log_softmax(x, axis))


def below(offset=0):
    return tnp.arange(QUERIES)[:, None] + offset >= tnp.arange(KEYS)


def lower_triangle():
    return tnp.tril(tnp.ones((QUERIES, KEYS), bool))


SPELLINGS = {
    "plain": lambda s, q, k, v: s(q @ k.mT) @ v,
    "causal": lambda s, q, k, v: s(tnp.where(below(), q @ k.mT / 5**0.5, -tnp.inf)) @ v,
    "triangle": lambda s, q, k, v: s(tnp.where(lower_triangle(), 0.3 * (q @ k.mT), -1e9)) @ v,
    "mask, then scale": lambda s, q, k, v: s(tnp.where(~below(19), -1e30, q @ k.mT) * 0.5) @ v,
    "rows that see nothing": lambda s, q, k, v: s(tnp.where(below(-40), q @ k.mT, -1e9)) @ v,
    "a fill that counts": lambda s, q, k, v: s(tnp.where(below(), q @ k.mT, -2.0)) @ v,
    "bias and padding": lambda s, q, k, v: s(tnp.where(SHOWN & below(30), q @ k.mT + BIAS, -tnp.inf)) @ v,
    "traced scale": lambda s, q, k, v: s(q @ k.mT / (2 + v[0, 0, 0] ** 2)) @ v,
    "einsum": lambda s, q, k, v: tnp.einsum("hkq,hkd->qhd", s(tnp.einsum("hqd,hkd->hkq", q, k), 1), v),
    "shared keys": lambda s, q, k, v: s(q @ k[0].T) @ v[0],
    "vmap": lambda s, q, k, v: vmap(lambda q, k, v: s(tnp.where(below(), q @ k.T, -tnp.inf)) @ v)(q, k, v),
}


def tiled(function):
    program = recognize_attention(make_ir(function)(Q, K, V))
    return [equation.params for equation in program.equations if equation.primitive is attention]


@pytest.mark.parametrize("name", SPELLINGS)
def test_values_and_gradients(name):
    def both(softmax):
        function = lambda *args: SPELLINGS[name](softmax, *args)
        return lambda *args: (function(*args), grad(lambda *a: tnp.sin(function(*a)).sum(), (0, 1, 2))(*args))

    assert len(tiled(lambda *args: SPELLINGS[name](nn.softmax, *args))) == 1
    assert_close(jit(both(nn.softmax))(Q, K, V), both(softmax_apart)(Q, K, V), 1e-10)


@pytest.mark.parametrize(("name", "offset"), [("causal", 0), ("triangle", 0), ("mask, then scale", 19)])
def test_a_causal_mask_is_seen_for_what_it_is(name, offset):
    assert [x["causal"] for x in tiled(lambda *args: SPELLINGS[name](nn.softmax, *args))] == [offset]


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: nn.softmax(q @ k.mT, 1) @ v,
        lambda q, k, v: nn.softmax(tnp.tanh(q @ k.mT)) @ v,
        lambda q, k, v: ((weights := nn.softmax(q @ k.mT)) @ v, weights),
        lambda q, k, v: nn.softmax(q[:, :9] @ k.mT) @ v,
    ],
    ids=["another axis", "capped scores", "weights are wanted", "few queries"],
)
def test_what_is_left_as_written(function):
    assert not tiled(function)
    assert_close(jit(function)(Q, K, V), function(Q, K, V), 1e-10)


def test_forward_mode_a_bias_and_the_second_order():
    def derivatives(softmax):
        loss = lambda q, bias: (softmax(tnp.where(below(), q @ K.mT + bias, -tnp.inf)) @ V).var()
        return jvp(grad(loss, (0, 1)), (Q, BIAS), (Q[::-1], BIAS[::-1]))

    assert_close(jit(lambda: derivatives(nn.softmax))(), derivatives(softmax_apart), 1e-10)


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: nn.softmax(tnp.where(tnp.tri(len(q[0]), dtype=bool), q @ k.mT / 4, -tnp.inf)) @ v,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        lambda q, k, v: nn.dot_product_attention(*(x.swapaxes(0, 1) for x in (q, k, v))),
    ],
    ids=["written out", "functional", "nn"],
)
def test_memory_is_linear_in_the_length(function, target):
    for run in (function, grad(lambda *args: (function(*args) ** 2).sum(), (0, 1, 2))):
        short, long = (
            explain(run, *[ShapeDtypeStruct((2, n, 16), np.float32)] * 3, target=target).peak_bytes
            for n in (2048, 8192)
        )
        assert long <= 4.1 * short and long < 8192**2 / 4


@pytest.mark.parametrize("hiding", ["bias", "mask"])
def test_what_is_not_finite_spreads_from_hidden_keys_as_in_the_formula(hiding):
    bias = np.where(np.tri(QUERIES, KEYS), 0, -np.inf)

    def both(softmax):
        def function(q, k, v):
            scores = tnp.matmul(q, k.mT)
            return softmax(scores + bias if hiding == "bias" else tnp.where(below(), scores, -tnp.inf)) @ v

        return lambda *args: (function(*args), grad(lambda *a: function(*a).sum(), (0, 1, 2))(*args))

    compiled = jit(both(nn.softmax))
    for operand, position in [(0, 0), (1, -1), (2, -1)]:
        for value in (np.nan, np.inf):
            args = [Q.copy(), K.copy(), V.copy()]
            args[operand][0, position, 0] = value
            results = [
                tree.map(lambda x: tnp.where(tnp.isfinite(x), x, np.nan), f(*args))
                for f in (compiled, both(softmax_apart))
            ]
            assert_close(*results, 1e-10)
            if (hiding, operand) == ("bias", 1) and np.isnan(value):
                assert np.isnan(results[0][0][0]).all()
