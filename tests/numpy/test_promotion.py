"""Promotion loses neither range nor digits without saying so."""

import numpy as np
import pytest

from tests.numpy.tables import BFLOAT16, agree, evaluate, lines
from tests.probes import eager, raises
from tracejit import jit
from tracejit.flatten_util import ravel_pytree

both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])

ARRAYS = {
    "i": np.int32([100000]),
    "h": np.float16([1e-3]),
    "b": np.ones(1, BFLOAT16),
    "m": np.array([True, False]),
    "u": np.uint8([1, 2]),
}


@both_ways
def test_a_float_made_from_integers_never_narrows_below_float32(compiled):
    made = lines("""
        i / 1; i * 1.0; i.mean(); (i / 1)[0]; -(i / -1); np.median(i); np.sqrt(i * 1e5); np.sort(i / 1)
        np.where(m[:1], 100000, 0) / 1; (m * 100000).sum() / 1; np.where(m[:1], 1.0, 0.0).at[0].set(i[0] / 1)
        lax.cond(m[0], lambda: i / 1, lambda: i * 0.0); lax.fori_loop(0, 1, lambda n, c: c + i[0] / 1, 0.0)
    """)
    for half, value in (("h", 100.04044), ("b", 1e5)):
        for text, result in zip(made, evaluate([f"({x}) * {half}" for x in made], ARRAYS, compiled)):
            assert (result.dtype, result.item()) == (np.float32, pytest.approx(value)), text


@both_ways
def test_an_operand_beyond_float16_does_not_spoil_a_result_within_it(compiled):
    table = """
        i * h => np.float16([100.04]); h * 1e5 => np.float16([100.04]); 1e-8 / h => np.float16([1e-5])
        np.trapezoid(np.tile(h, 2), dx=1e5) => np.float16(100.04)
        np.interp(i, i * np.arange(3), h * np.arange(3)) => h
        np.average(h, weights=i) => h[0]; np.cross(u * h * 3e5, u * h * 3e5) => np.float16(0)
        np.einsum('i,j,k', h * 1e6, h * 1e6, h) => np.float16([[[1001]]])
    """
    agree(table, ARRAYS, compiled, roundings=2)


@both_ways
@pytest.mark.parametrize(
    "expression",
    lines("""
        np.where(m, 300, 0) * u; np.where(m, -1, 0) * u; m * 300 + u; np.concatenate([m * 300, u])
        u.at[:].set(m * 300); lax.cond(m[0], lambda: m * 300, lambda: u)
    """),
)
def test_weak_integers_do_not_wrap(expression, compiled):
    with raises(OverflowError, "does not fit in uint8"):
        evaluate([expression], ARRAYS, compiled)


@both_ways
def test_weak_integers_that_need_not_fit(compiled):
    table = """
        np.where(m, 3, 0) * u => np.uint8([3, 0]); m * 257 == u; np.clip(u, 0, m * 256) => np.uint8([1, 0])
        (m * 300).astype('uint8'); np.bincount(u * 0, u * 100, length=1) => np.uint64([300])
    """
    agree(table, ARRAYS, compiled)


@pytest.mark.parametrize("mode", [eager, jit])
def test_ravel_pytree_does_not_round_an_integer(mode):
    flatten = mode(lambda tree: ravel_pytree(tree)[0])
    assert flatten((np.int32(3), np.float32(0.5))).tolist() == [3, 0.5]
    with raises(ValueError, "leaf 0", "would round"):
        flatten((np.int32(2**24 + 1), np.float32(0.5)))
