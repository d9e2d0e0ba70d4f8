"""`associative_scan` against sequential loops."""

import itertools

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import check_grads, grad, jit, lax, vmap

GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize("reverse", [False, True])
def test_every_short_length_with_an_operation_that_does_not_commute(reverse):
    def run(stacks):
        return [lax.associative_scan(tnp.matmul, x, reverse) for x in stacks]

    stacks, order = (
        [GENERATOR.integers(-2, 3, (n, 2, 2)) for n in range(18)],
        slice(None, None, -1 if reverse else 1),
    )
    expected = [[y.tolist() for y in itertools.accumulate(x[order], np.matmul)][order] for x in stacks]
    assert [y.tolist() for y in run(stacks)] == expected
    assert [y.tolist() for y in jit(run)(stacks[:4] + stacks[13:14])] == expected[:4] + expected[13:14]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_axes(axis):
    x = GENERATOR.integers(0, 9, (5, 6, 7))
    np.testing.assert_array_equal(lax.associative_scan(tnp.add, x, axis=axis), x.cumsum(axis))


def test_the_work_is_linear_and_the_depth_logarithmic():
    sizes = []
    found = lax.associative_scan(lambda x, y: sizes.append(len(x)) or x + y, np.ones(1000))
    assert found.tolist() == list(range(1, 1001))
    assert sum(sizes) < 2000 and len(sizes) <= 20


def recurrence(decay, drive):
    def compose(first, second):
        return {"a": first["a"] * second["a"], "b": second["a"] * first["b"] + second["b"]}

    return lax.associative_scan(compose, {"a": decay, "b": drive})["b"]


def sequential(decay, drive):
    return lax.scan(lambda h, row: (row[0] * h + row[1],) * 2, 0.0, (decay, drive))[1]


def test_a_linear_recurrence_under_vmap_and_grad():
    def losses(function):
        return jit(vmap(grad(lambda *x: (function(*x) ** 2).sum(), (0, 1))))(decay, drive)

    decay, drive = GENERATOR.uniform(-1, 1, (2, 3, 21))
    np.testing.assert_allclose(recurrence(decay[0], drive[0]), sequential(decay[0], drive[0]), rtol=1e-12)
    np.testing.assert_allclose(losses(recurrence), losses(sequential), rtol=1e-10)
    check_grads(recurrence, (decay[0, :7], drive[0, :7]), 2)


def test_dtypes_are_promoted():
    found = lax.associative_scan(lambda x, y: x.astype(np.int32) + y, np.ones(5, bool))
    assert (found.tolist(), found.dtype) == ([1, 2, 3, 4, 5], np.int32)


@pytest.mark.parametrize(
    ("function", "elements", "kind", "message"),
    [
        (
            tnp.add,
            (np.ones(3), np.ones(4)),
            ValueError,
            r"elems\[0\] is float64\[3\] and elems\[1\] is float64\[4\]",
        ),
        (tnp.add, 1.0, np.exceptions.AxisError, "no axis for a scalar"),
        (lambda x, y: x[0], (np.ones(4),), TypeError, r"the result should be \(\*,\)"),
        (lambda x, y: [x[0].sum()], [np.ones(4)], TypeError, r"the result\[0\] should be float64\[2\]"),
        (np.ones(3), tnp.add, TypeError, "expected a function"),
    ],
)
def test_bad_input(function, elements, kind, message):
    with pytest.raises(kind, match=message):
        lax.associative_scan(function, elements)
