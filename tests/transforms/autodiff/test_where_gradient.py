"""The branch that `where` did not pick adds exactly zero to derivatives of every order."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, eager
from tracejit import checkpoint, custom_jvp, grad, jit, jvp, lax, nn, vmap

X = np.array([-4.0, 0.0, 9.0])
DERIVATIVES = [1 / 6, -1 / 108, 1 / 648]
"""Those of sqrt at 9."""


@custom_jvp
def custom_root(x):
    return tnp.sqrt(x)


custom_root.defjvp(lambda primals, tangents: (y := custom_root(*primals), tangents[0] / (2 * y)))

ROOTS = {
    "plain": lambda x: tnp.where(x > 0, tnp.sqrt(x), 0),
    "other branch": lambda x: tnp.where(x <= 0, 0, x**0.5),
    "chain": lambda x: tnp.where(x > 0, tnp.exp(tnp.log(x) / 2), 0),
    "quotient": lambda x: tnp.where(x > 0, x / tnp.sqrt(x), 0),
    "jit inside": lambda x: tnp.where(x > 0, jit(jit(tnp.sqrt))(x), 0),
    "jit outside": lambda x: jit(tnp.where)(x > 0, tnp.sqrt(x), 0),
    "checkpoint": lambda x: checkpoint(tnp.where)(x > 0, checkpoint(tnp.sqrt)(x), 0),
    "custom rule": lambda x: tnp.where(x > 0, custom_root(x), 0),
    "composite": lambda x: tnp.where(x > 0, nn.relu(tnp.sqrt(x)) + nn.softplus(tnp.log(x) - 800), 0),
    "vmap": vmap(lambda x: tnp.where(x > 0, tnp.sqrt(x), 0)),
    "views": lambda x: tnp.where(x[::-1] > 0, tnp.sqrt(x).reshape(3, 1).T[0, ::-1], 0),
    "joins": lambda x: tnp.where(x > 0, tnp.concatenate([tnp.pad(tnp.sqrt(x), 1), tnp.log(x)])[1:4], 0),
    "elements": lambda x: tnp.stack([tnp.where(x[n] > 0, tnp.sqrt(x)[n], 0) for n in range(3)]),
    "broadcast": lambda x: tnp.where((x > 0)[:, None] & (np.arange(4) < 2), tnp.sqrt(x)[:, None] / 2, 0),
    "sum": lambda x: tnp.where(x > 0, tnp.sqrt(tnp.stack([x, x])).mean(0), 0),
    "nested": lambda x: tnp.where(x >= 0, tnp.where(x != 0, tnp.sqrt(x), 0), 0),
    "used twice": lambda x: tnp.where(x > 0, y := tnp.sqrt(x) / 2, 0) + tnp.where(x > 1, y, 0),
    "lax.select": lambda x: lax.select(x > 0, tnp.sqrt(x), tnp.zeros_like(x)),
    "vmap of cond": vmap(lambda x: lax.cond(x > 0, tnp.sqrt, lambda x: 0.0, x)),
}


def reverse(function):
    return grad(lambda x: function(x).sum())


def forward(function):
    return lambda x: jvp(function, (x,), (tnp.ones_like(x),))[1]


@pytest.mark.parametrize("mode", [eager, jit])
@pytest.mark.parametrize("name", ROOTS)
def test_a_masked_root_at_every_order(name, mode):
    def run(x):
        first = reverse(ROOTS[name])
        mixed = forward(first), reverse(forward(ROOTS[name]))
        return [f(x) for f in (first, reverse(first), *mixed, reverse(reverse(first)))]

    for result, order in zip(mode(run)(X), [0, 1, 1, 1, 2]):
        assert_close(result, [0, 0, DERIVATIVES[order]])
        assert not np.asarray(result)[:2].any()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.map(ROOTS["plain"], x),
        lambda x: lax.fori_loop(0, 2, lambda i, y: y + ROOTS["plain"](x + 0 * y) / 2, 0 * x),
        lambda x: lax.fori_loop(0, (x > 0).sum(), lambda i, x: ROOTS["plain"](x), x),
        lambda x: lax.cond(x.sum() > 0, ROOTS["plain"], tnp.sin, x),
    ],
    ids=["map", "scan", "while", "cond"],
)
def test_a_masked_root_in_a_body(function):
    first = reverse(function)
    results = jit(lambda x: [first(x), forward(first)(x), reverse(first)(x)])(X)
    assert_close(results, [[0, 0, DERIVATIVES[order]] for order in (0, 1, 1)])


@pytest.mark.parametrize("mode", [eager, jit])
def test_a_shared_parameter_gets_only_the_picked_elements(mode):
    def loss(w):
        return tnp.where(X > 0, w**2 * tnp.log(w * X), 0).sum()

    assert_close(
        mode(lambda w: (grad(loss)(w), grad(grad(loss))(w)))(1.0), (2 * np.log(9) + 1, 2 * np.log(9) + 3)
    )


@pytest.mark.parametrize("mode", [eager, jit])
@pytest.mark.parametrize(
    "norm",
    [lambda x: tnp.sqrt((x * x).sum(1, keepdims=True)), lambda x: tnp.linalg.norm(x, axis=1, keepdims=True)],
)
def test_normalizing_rows_of_which_one_is_zero(mode, norm):
    def loss(x):
        n = norm(x)
        return tnp.where(n > 0, x / n, 0).sum()

    first, second = mode(lambda x: (grad(loss)(x), reverse(grad(loss))(x)))(
        np.array([[3.0, 4.0], [0.0, 0.0]])
    )
    assert_close(first, [[0.032, -0.024], [0, 0]])
    assert_close(second, [[-0.01888, 0.01216], [0, 0]])


@pytest.mark.parametrize("mode", [eager, jit])
def test_a_small_part_of_a_large_array(mode):
    def loss(x):
        roots = tnp.sqrt(x)
        return tnp.where(x[:2] > 0, roots[:2], 0).sum() + tnp.where(x[2] > 0, roots[2], 0)

    assert_close(mode(grad(loss))(np.array([9.0] + [-1.0] * 999)), [1 / 6] + [0] * 999)


@pytest.mark.parametrize("mode", [eager, jit])
def test_nothing_else_is_hidden(mode):
    def run(x):
        return (
            reverse(lambda x: tnp.where(x < 5, tnp.sqrt(x), 0))(x),
            reverse(lambda x: 0 * tnp.sqrt(x))(x),
            reverse(lambda x: tnp.where(x > 0, y := tnp.sqrt(x), 0) + y)(x),
            reverse(lambda x: tnp.where(x > 0, tnp.sqrt(np.eye(3) @ x), 0))(x),
        )

    nan, inf = np.nan, np.inf
    assert_close(mode(run)(X), ([nan, inf, 0], [nan, nan, 0], [nan, inf, 1 / 3], [0, 0, 1 / 6]))


SIZES = [64, 65, 300]
"""On both sides of each size at which the transpose changes its method."""

READS = {
    "slice": lambda r: r[:2],
    "gather": lambda r: r[tnp.arange(2)],
    "window": lambda r: lax.dynamic_slice(r, [(r[1] < 0).astype(int)], [2]),
    "update": lambda r: r.at[3].set(1.0)[:2],
    "transposed": lambda r: r[None].T[tnp.arange(2), 0],
}
ENCLOSURES = {
    "call": jit,
    "checkpoint": checkpoint,
    "branch": lambda f: lambda x, r: lax.cond(x[1] > 0, f, lambda x, r: x[1], x, r),
    "scan": lambda f: lambda x, r: lax.fori_loop(0, 2, lambda _, total: total + f(x, r) / 2, 0.0),
    "while": lambda f: lambda x, r: lax.fori_loop(0, x[2].astype(int), lambda _, y: y + f(x, r) / 2, 0.0),
}


@pytest.mark.parametrize("enclosure", ENCLOSURES)
@pytest.mark.parametrize("read", READS)
def test_a_mask_leaves_a_body_that_reads_part_of_an_array(read, enclosure):
    part = ENCLOSURES[enclosure](lambda x, r: tnp.where(x[:2] > 0, READS[read](r), 0).sum())

    def loss(x):
        r = tnp.sqrt(x)
        return tnp.where(x > 0, r, 0).sum() + part(x, r)

    for size, mode in zip(SIZES, [eager, jit, jit]):
        x = np.arange(float(size))
        assert_close(mode(grad(loss))(x), [0, 1, *0.5 / np.sqrt(x[2:])])


@pytest.mark.parametrize("size", [8, 2000])
@pytest.mark.parametrize("width", [1, None], ids=["one element", "all"])
def test_the_second_derivative_of_a_while_loop_keeps_its_mask(size, width):
    def loop(x):
        step = lambda _, y: y.at[:width].set(ROOTS["plain"](y[:width]))
        return lax.fori_loop(0, (x[-1] > 0).astype(int), step, x)

    second = jit(lambda x: [reverse(reverse(loop))(x), forward(reverse(loop))(x)])
    for first, expected in [(0.0, 0), (-4.0, 0), (9.0, DERIVATIVES[1])]:
        x = np.array([first] + [9.0] * (size - 1))
        assert_close(second(x), [[expected] + [0 if width else DERIVATIVES[1]] * (size - 1)] * 2)


UNTAKEN = {
    "cond": lambda x, r: lax.cond(x[0] > 0, lambda: tnp.cumsum(r)[-1], lambda: 0.0),
    "cond that indexes": lambda x, r: lax.cond(x[0] > 0, lambda: r[1:].max() * 0 + r.sum(), lambda: 0.0),
    "while": lambda x, r: lax.fori_loop(0, (x[0] > 0).astype(int), lambda _, y: y + tnp.cumsum(r)[-1], 0.0),
}


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize("name", UNTAKEN)
def test_an_element_of_a_batch_that_skips_a_body_gets_zero(name, size):
    x = np.repeat([[-4.0], [9.0]] * 4, size, axis=1)
    assert_close(jit(reverse(vmap(lambda x: UNTAKEN[name](x, tnp.sqrt(x)))))(x), (x > 0) / 6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: lax.cond(x[2] > 0, lambda: tnp.where(x > 0, r, 0), lambda: r),
        lambda x, r: lax.fori_loop(0, 2, lambda _, r: tnp.where(x > 0, r, 0), r),
        lambda x, r: lax.fori_loop(0, x[2].astype(int), lambda _, r: tnp.where(x > 0, r, 0), r),
    ],
    ids=["cond", "scan", "while"],
)
def test_a_mask_leaves_a_body_whose_result_has_none(function):
    assert_close(jit(reverse(lambda x: function(x, tnp.sqrt(x))))(X), [0, 0, DERIVATIVES[0]])
