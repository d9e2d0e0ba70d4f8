"""Collectives over the batch axis of `vmap`, against NumPy and finite differences."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import eager
from tracejit import check_grads, jit, jvp, lax, vjp, vmap

X = np.random.default_rng(0).normal(size=(3, 6, 3))
each = lambda y: np.stack([y] * 3)
CASES = {
    "psum": (lambda x: lax.psum({"a": x}, "i")["a"], each(X.sum(0))),
    "pmean": (lambda x: lax.pmean(x, "i"), each(X.mean(0))),
    "pmax": (lambda x: lax.pmax(x, "i"), each(X.max(0))),
    "pmin": (lambda x: lax.pmin(x, "i"), each(X.min(0))),
    "of a shared value": (lambda x: x + lax.psum(tnp.ones(3), "i") + lax.psum(1, "i"), X + 6),
    "axis_index": (lambda x: x * lax.axis_index("i"), X * np.arange(3)[:, None, None]),
    "all_gather": (lambda x: lax.all_gather(x, "i", axis=-1), each(np.moveaxis(X, 0, -1))),
    "tiled all_gather": (lambda x: lax.all_gather(x, "i", axis=1, tiled=True), each(np.concatenate(X, 1))),
    "psum_scatter": (lambda x: lax.psum_scatter(x, "i", scatter_dimension=1), X.sum(0).T),
    "tiled psum_scatter": (lambda x: lax.psum_scatter(x, "i", tiled=True), X.sum(0).reshape(3, 2, 3)),
    "all_to_all": (lambda x: lax.all_to_all(x, "i", 1, 0), X.transpose(2, 0, 1)),
    "all_to_all onward": (lambda x: lax.all_to_all(x.T, "i", 0, 1), X.transpose(2, 1, 0)),
    "all_to_all in place": (lambda x: lax.all_to_all(x, "i", 1, 1), X.transpose(2, 1, 0)),
    "tiled all_to_all": (
        lambda x: lax.all_to_all(x, "i", 0, 1, tiled=True),
        np.concatenate(X, 1).reshape(3, 2, 9),
    ),
    "ppermute": (lambda x: lax.ppermute(x, "i", [(0, 1), (1, 2)]), np.stack([0 * X[0], X[0], X[1]])),
    "pshuffle": (lambda x: lax.pshuffle(x, "i", [2, 0, 1]), X[[2, 0, 1]]),
    "pswapaxes": (lambda x: lax.pswapaxes(x, "i", 1), X.transpose(2, 1, 0)),
    "pbroadcast": (lambda x: lax.pbroadcast(x, "i", 2), each(X[2])),
    "in a loop": (lambda x: lax.fori_loop(0, 2, lambda _, v: lax.psum(v, "i"), x), each(3 * X.sum(0))),
    "in another batch": (vmap(jit(lambda row: lax.all_gather(row, "i")[1])), each(X[1])),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("run", [eager, jit])
def test_values(name, run):
    f, expected = CASES[name]
    np.testing.assert_allclose(run(vmap(f, axis_name="i"))(X), expected, rtol=1e-13)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_inside_vmap(name):
    f = CASES[name][0]
    whole = vmap(f, axis_name="i")
    cotangent = np.sin(CASES[name][1])
    pulled = vmap(lambda x, c: vjp(f, x)[1](c)[0], axis_name="i")(X, cotangent)
    np.testing.assert_allclose(pulled, vjp(whole, X)[1](cotangent)[0], atol=1e-13)
    pushed = vmap(lambda x: jvp(f, (x,), (x * x,))[1], axis_name="i")(X)
    np.testing.assert_allclose(pushed, jvp(whole, (X,), (X * X,))[1], atol=1e-13)
    check_grads(whole, (X,), 1)


GROUPED = {
    "psum": lambda x, **groups: lax.psum(x, "i", **groups) * lax.psum(1, "i", **groups),
    "pmean": lambda x, **groups: lax.pmean(x, "i", **groups),
    "pmax": lambda x, **groups: lax.pmax(x, "i", **groups),
    "pmin": lambda x, **groups: lax.pmin(x, "i", **groups),
    "all_gather": lambda x, **groups: lax.all_gather(x, "i", axis=-1, **groups),
    "tiled all_gather": lambda x, **groups: lax.all_gather(x, "i", axis=1, tiled=True, **groups),
    "psum_scatter": lambda x, **groups: lax.psum_scatter(x, "i", scatter_dimension=1, **groups),
    "tiled psum_scatter": lambda x, **groups: lax.psum_scatter(x, "i", tiled=True, **groups),
    "all_to_all": lambda x, **groups: lax.all_to_all(x, "i", 1, 0, **groups),
    "all_to_all onward": lambda x, **groups: lax.all_to_all(x.T, "i", 0, 1, **groups),
    "tiled all_to_all": lambda x, **groups: lax.all_to_all(x, "i", 0, 1, tiled=True, **groups),
}


@pytest.mark.parametrize("name", GROUPED)
def test_a_group_acts_as_an_axis_of_its_own(name):
    groups, f = [[4, 0, 3], [1, 5, 2]], GROUPED[name]
    x = np.random.default_rng(1).normal(size=(6, 6, 3))
    together = vmap(lambda x: f(x, axis_index_groups=groups), axis_name="i")
    got, counts = np.asarray(jit(together)(x)), (10 * x).astype(np.int8)
    for group in groups:
        np.testing.assert_allclose(got[group], vmap(f, axis_name="i")(x[group]), rtol=1e-13, strict=True)
    assert together(counts).dtype == vmap(f, axis_name="i")(counts[:3]).dtype
    check_grads(together, (x,), 1)


def test_a_sum_is_shared_by_the_batch():
    assert vmap(lambda x: lax.psum(x > 0, "i"), out_axes=None, axis_name="i")(np.array([1, 0, 2])) == 2


def test_a_jitted_function_sees_each_axis_anew():
    size = jit(lambda: lax.psum(1, "i"))
    assert [vmap(lambda x: size(), axis_name="i")(np.ones(n))[0] for n in (2, 3)] == [2, 3]


@pytest.mark.parametrize(
    ("f", "kind", "words"),
    [
        (lambda x: lax.psum(x, "j"), NameError, r"no axis 'j' here, only \['i'\]"),
        (lambda x: lax.psum_scatter(x, "i"), ValueError, "to be 3, unless tiled=True"),
        (lambda x: lax.psum(x, "i", axis_index_groups=[[0], [1, 2]]), ValueError, "groups of one size"),
        (lambda x: lax.pmax(x, "i", axis_index_groups=[[0], [1], [1]]), ValueError, "each of 0 to 2 once"),
        (lambda x: lax.all_gather(x, "i", to="reduced"), ValueError, "expected to='varying' or"),
        (lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]), ValueError, "distinct destinations"),
        (lambda x: lax.pshuffle(x, "i", [0, 0, 1]), ValueError, "a permutation of 0 to 2"),
        (lambda x: lax.pbroadcast(x, "i", 3), ValueError, "a source from 0 to 2"),
        (lambda x: lax.pcast(x, "i", to="reduced"), ValueError, "only to='varying'"),
        (lambda x: lax.cond(x[0, 0] > 0, lambda: lax.psum(x, "i"), lambda: x), ValueError, "differs between"),
    ],
)
def test_errors(f, kind, words):
    with pytest.raises(kind, match=words):
        vmap(f, axis_name="i")(X)


def test_all_to_all_over_two_axes_counts_their_members_in_row_major_order():
    x = np.arange(6 * 12 * 2.0).reshape(6, 12, 2)
    swap = lambda names: lambda x: lax.all_to_all(x, names, 0, 1, tiled=True)
    nested = vmap(vmap(swap(("i", "j")), axis_name="j"), axis_name="i")(x.reshape(2, 3, 12, 2))
    np.testing.assert_array_equal(nested.reshape(6, 2, 12), vmap(swap("i"), axis_name="i")(x))
