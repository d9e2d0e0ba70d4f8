"""scan, while_loop, fori_loop, cond, switch and map, against the Python that they stand for."""

import itertools

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, compiling, eager, kind_of
from tracejit import debug, grad, jit, jvp, lax, make_ir, tree, vmap

XS = np.linspace(-1, 2, 14).reshape(7, 2)
every_way = pytest.mark.parametrize("mode", [eager, jit])


def python_scan(f, carry, xs, reverse=False):
    ys = {}
    for n in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, ys[n] = f(carry, xs[n])
    return carry, tree.map(lambda *rows: tnp.stack(rows), *(ys[n] for n in range(len(xs))))


def network(scan, **options):
    def run(w, xs):
        def step(carry, x):
            state = tnp.tanh(w * carry["state"] + x)
            return {"state": state, "count": carry["count"] + 1}, (state.sum() * carry["count"], x)

        return scan(step, {"state": np.ones(2), "count": 0}, xs, **options)

    return run


def loss_of(run):
    def loss(w, xs):
        carry, (ys, _) = run(w, xs)
        return carry["state"].sum() + (ys * np.arange(len(xs))).sum()

    return loss


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("unroll", [1, 3, 7, True])
def test_scan_and_its_gradient(reverse, unroll):
    def results(run):
        return lambda *args: (run(*args), grad(loss_of(run), (0, 1))(*args))

    got = jit(results(network(lax.scan, reverse=reverse, unroll=unroll)))(0.7, XS)
    assert_close(got, results(network(python_scan, reverse=reverse))(0.7, XS))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda w, xs: jvp(f, (w, xs), (w, xs)),
        lambda f: grad(grad(f)),
        lambda f: lambda w, xs: vmap(f, (0, None))(w * np.arange(3), xs),
        lambda f: lambda w, xs: vmap(grad(f), (None, 2))(w, xs[..., None] * np.arange(11)),
        lambda f: grad(
            lambda w, xs: vmap(vmap(f, (0, None)), (None, 0))(w * np.arange(9), tnp.stack([xs, -xs])).sum()
        ),
    ],
    ids=["jvp", "second order", "small batch", "vmap of grad", "grad of vmaps"],
)
def test_scan_under(transform):
    expected = transform(loss_of(network(python_scan)))(0.3, XS)
    assert_close(transform(loss_of(network(lax.scan)))(0.3, XS), expected, 1e-10)


@every_way
def test_scan_without_steps_rows_carries_or_results(mode):
    def run(x):
        empty = lambda x: lax.scan(lambda c, row: (c * x + row, c), x, XS[:0], unroll=2)
        return (
            empty(x),
            grad(lambda x: empty(x)[0].sum())(x),
            lax.scan(lambda c, _: (c * 2, c), x, length=2),
            lax.scan(lambda c, row: (None, row["a"] + row["b"][0]), None, {"a": x, "b": (x,)}, 2)[1],
            lax.scan(lambda c, _: ((c[1], c[0]), None), (x, -x), length=3)[0],
            lax.scan(lambda c, row: (row, 1), x, XS),
        )

    x = np.array([1.0, 2.0])
    expected = ((x, np.zeros((0, 2))), [1, 1], (4 * x, [x, 2 * x]), 2 * x, (-x, x), (XS[-1], [1] * 7))
    assert_close(mode(run)(x), expected)
    assert mode(lambda: lax.scan(lambda c, x: ((), None), (), length=3))() == ((), None)


def test_unroll_writes_the_body_out():
    def sines(loop):
        return sum(equation.primitive.name == "sin" for equation in make_ir(loop)(1.0).all_equations())

    for unroll, copies in [(False, 1), (1, 1), (3, 3), (4, 5), (True, 6), (0, 6), (100, 6)]:
        assert (
            sines(lambda x, n=unroll: lax.scan(lambda c, _: (tnp.sin(c), c), x, length=6, unroll=n)) == copies
        )
        assert sines(lambda x, n=unroll: lax.fori_loop(0, 6, lambda i, c: tnp.sin(c), x, unroll=n)) == copies


@every_way
def test_while_loop(mode):
    def collatz(n):
        step = lambda s: {
            "n": lax.cond(s["n"] % 2, lambda n: 3 * n + 1, lambda n: n // 2, s["n"]),
            "steps": s["steps"] + 1,
        }
        return lax.while_loop(lambda s: s["n"] != 1, step, {"n": n, "steps": 0})["steps"]

    assert_close([mode(collatz)(27), mode(collatz)(1)], [111, 0])
    assert_close(mode(vmap(collatz))(np.arange(1, 11)), [0, 1, 7, 2, 5, 8, 16, 3, 19, 6])
    assert mode(lambda: lax.while_loop(lambda _: False, lambda c: c, None))() is None


@every_way
def test_fori_loop_with_any_bounds(mode):
    bounds = [(2, 5), (-2, 1), (3, 3), (5, 2), (np.int8(120), np.int8(127)), (np.uint8(3), 6)]

    def run(arrays):
        total = lambda lower, upper: lax.fori_loop(lower, upper, lambda i, c: 2 * c + i, np.array(0))
        return [total(*pair) for pair in [*bounds, *arrays]]

    expected = [sum(int(i) << n for n, i in enumerate(reversed(range(*pair)))) for pair in bounds]
    assert_close(mode(run)(tree.map(tnp.asarray, bounds)), expected * 2)


def test_loops_nest():
    def table(x, n):
        def row(i):
            return lax.scan(
                lambda c, j: (lax.fori_loop(0, j + n, lambda k, c: c + i * x, c), c), 0.0, np.arange(3)
            )

        return lax.map(row, np.arange(5))

    assert_close(jit(table)(2.0, 1), (12 * np.arange(5), np.outer(np.arange(5), [0, 2, 6])))


@every_way
def test_cond_and_switch(mode):
    branches = [lambda x: {"y": x + 1}, lambda x: {"y": x * x}, lambda x: {"y": 7}]

    @mode
    def run(index, x):
        picked = lambda x: lax.switch(index, branches, x)["y"]
        return picked(x), grad(picked)(x), grad(grad(picked))(x), lax.cond(index, tnp.add, tnp.subtract, x, 1)

    cases = {-5: (4, 1, 0, 4), 0: (4, 1, 0, 2), 1: (9, 6, 2, 4), 2: (7, 0, 0, 4), 2**40: (7, 0, 0, 4)}
    assert_close([run(index, 3.0) for index in cases], list(cases.values()))
    assert_close(vmap(run, (0, None))(np.array(list(cases)), 3.0), np.transpose(list(cases.values())))


def test_the_forms_of_cond_and_switch():
    one, two = lambda *_: 1, lambda *_: 2
    assert [lax.cond(p, one, two) for p in (True, np.False_, 0.5, -0.0, np.nan, 256)] == [1, 2, 1, 2, 1, 1]
    indices = (True, np.uint64(2**63), np.int8(-1), np.uint8(200))
    assert [lax.switch(i, (one, two)) for i in indices] == [2, 2, 1, 2]
    assert lax.switch(3, [one]) == 1
    assert lax.cond(True, tnp.negative, tnp.abs, operand=2) == -2
    assert lax.cond(False, one, lambda label, x: len(label) + x.at[0].get(), "text", np.ones(1)) == 5
    assert lax.cond(True, lambda: None, lambda: None) is None


@pytest.mark.parametrize("batch_size", [None, 0, 1, 3, 7, 10])
def test_map(batch_size):
    def run(xs):
        mapped = lambda xs: lax.map(
            lambda x: {"y": x[0] * x[1].sum(), "c": 1}, (xs, xs), batch_size=batch_size
        )
        return mapped(xs), mapped(xs[:0]), grad(lambda xs: mapped(xs)["y"].sum())(xs)

    sums = XS.sum(1, keepdims=True)
    empty = {"y": np.zeros((0, 2)), "c": []}
    assert_close(jit(run)(XS), ({"y": XS * sums, "c": [1] * 7}, empty, 2 * sums * np.ones(2)))


@every_way
def test_carries_and_branches_are_promoted_to_their_join(mode):
    single, half = np.ones(3, np.float32), np.ones(3, np.float16)

    def run(single, half):
        total = lambda start, xs: lax.scan(lambda c, x: (c + x, None), start, xs)[0]
        shifted = lax.fori_loop(0, 3, lambda i, c: (c[1], c[2], c[2] + single[0]), (0, 0, 0))
        return {
            "float32": [total(0, single), total(0.0, single), total(half[0] * 0, single), shifted[2]],
            "weak float64": [lax.while_loop(lambda c: c < 3, lambda c: c + 1.5, 0)],
            "weak int64": [lax.fori_loop(0, 3, lambda i, c: c + 1, False)],
            "int8": [total(0, single.astype(np.int8))],
            "float16": [
                lax.cond(single[0] > 0, lambda: 3, lambda: half[0]),
                lax.fori_loop(0, 1, lambda i, c: 3, half[0]),
            ],
            "float64": [lax.switch(1, [lambda: single[0], lambda: 3, lambda: np.array(1.0)])],
        }

    for kind, results in mode(run)(tnp.asarray(single), tnp.asarray(half)).items():
        assert [(kind_of(x), float(x)) for x in results] == [(kind, 3)] * len(results)


def test_a_promoted_carry_keeps_its_gradient():
    gradient = grad(lambda x: lax.scan(lambda c, v: (c * v, None), x, np.array([2.0, 3.0]))[0])(np.float32(1))
    assert (kind_of(gradient), float(gradient)) == ("float32", 6)


def test_eager_control_flow_compiles_once_for_all_values():
    def run(x, steps):
        table = np.full(2, x)
        return (
            lax.scan(lambda c, v: (c + v * table[0:1].sum(keepdims=True)[..., 0], None), x, table)[0],
            lax.fori_loop(0, tnp.asarray(steps), lambda i, c: c + table, table),
            lax.cond(x > 1, lambda x: x + 20.25, tnp.negative, x),
        )

    run(1.0, 1)
    with compiling(0):
        assert_close(run(2.0, 3), (10, [8, 8], 22.25))


def test_effects_keep_their_order_and_only_the_taken_branch_has_any():
    log = []

    def note(x):
        debug.callback(lambda x: log.append(int(x)), x)

    @jit
    def run(n):
        lax.scan(lambda c, x: (note(x), None), None, np.arange(5), reverse=True, unroll=2)
        lax.map(note, np.arange(10, 19))
        lax.while_loop(lambda i: (note(-i), i < n)[1], lambda i: (note(i), i + 1)[1], 1)
        lax.switch(n, [lambda k=k: note(100 + k) for k in range(4)])

    run(2)
    assert log == [4, 3, 2, 1, 0, *range(10, 19), -1, 1, -2, 102]


def test_a_loop_does_not_write_to_its_inputs():
    for mode, size in itertools.product([eager, jit], [3, 20_000]):
        start = tnp.asarray(np.zeros(size))
        run = mode(lambda x: (lax.fori_loop(0, 3, lambda i, y: y.at[i].set(x[i - 1] + 1), x), x))
        changed, same = run(start)
        assert (float(changed.sum()), float(same.sum()), float(start.sum())) == (3, 0, 0)
