"""Refs, eagerly and under each transform."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tracejit
import tracejit.numpy as tnp
from tracejit import errors, freeze, grad, jit, lax, new_ref, vmap

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "jit"])
X = np.linspace(0.5, 2, 6)


def edit(a, i):
    a[0] = 5
    a[1:3] += a[3:5]
    a[i] *= 2
    a[np.array([4, 5])] = a[1]
    a[a[...] > 4] = -1
    a[..., -1] -= 0.5


@both_ways
def test_indexing_is_numpys(wrap):
    expected, ref = X.copy(), new_ref(X)
    edit(expected, 2)
    wrap(edit)(ref, 2)
    assert_array_equal(ref[...], expected)
    assert_array_equal(X, np.linspace(0.5, 2, 6))


@both_ways
def test_functions(wrap):
    def f(ref):
        tracejit.ref.addupdate(ref, np.array([0, 0]), 1)
        old = tracejit.ref.swap(ref, 0, 7)
        tracejit.ref.set(ref, 1, old)
        return tracejit.ref.get(ref), list(ref)

    whole, rows = wrap(f)(new_ref(np.zeros(3, np.int32)))
    assert whole.tolist() == [int(x) for x in rows] == [7, 2, 0]


def test_one_trace_serves_every_ref_of_a_type(capsys):
    @jit
    def add(state, x):
        print("traced")
        state["total"][...] += x * state["scale"][...]

    for n in range(4):
        state = {"total": new_ref(X), "scale": new_ref(np.float64(n))}
        add(state, X)
        add(state, X)
        assert_allclose(state["total"][...], X * (1 + 2 * n))
    assert capsys.readouterr().out == "traced\n"


def test_refs_and_arrays_do_not_share_a_trace():
    f = jit(lambda x: x[...] + isinstance(x, tracejit.Ref))
    for _ in range(3):
        assert [float(f(x)) for x in (new_ref(np.float64(1)), tnp.asarray(np.float64(1)))] == [2, 1]
    weak = jit(lambda x: x[...] * np.float32(1))
    for _ in range(3):
        assert [weak(new_ref(x)).dtype for x in (1.0, np.float64(1))] == [np.float32, np.float64]


def test_a_captured_ref_and_what_is_written_to_it_stay_fresh(capsys):
    held = {"ref": new_ref(X), "values": X.copy(), "index": np.array([0, 1])}

    @jit
    def f():
        print("traced")
        held["ref"][...] = held["values"]
        held["ref"][held["index"]] += 1

    f(), f()
    held["values"][:], held["index"][:] = 0, 3
    f()
    assert held["ref"][...].tolist() == [0, 0, 0, 1, 0, 0]
    assert capsys.readouterr().out == "traced\n"
    held["ref"] = new_ref(X)
    f()
    assert held["ref"][...].tolist() == [0, 0, 0, 1, 0, 0]


def thomas(diagonal, right):
    """Solves a tridiagonal system whose other diagonals are 1."""
    d, r, n = new_ref(diagonal), new_ref(right), len(right)

    def eliminate(i, _):
        d[i] -= 1 / d[i - 1]
        r[i] -= r[i - 1] / d[i - 1]

    def substitute(k, _):
        i = n - 2 - k
        r[i] = (r[i] - r[i + 1]) / d[i]

    lax.fori_loop(1, n, eliminate, None)
    r[-1] /= d[-1]
    lax.fori_loop(0, n - 1, substitute, None)
    return freeze(r)


@both_ways
def test_loops_under_every_transform(wrap):
    def everything(solve, diagonal):
        loss = lambda d: (solve(d, X) ** 2).sum()
        batched = vmap(solve, (None, 0))(diagonal, tnp.stack([X, -X]))
        return batched, grad(loss)(diagonal), tracejit.jvp(loss, (diagonal,), (X,))

    dense = lambda d, r: tnp.linalg.solve(tnp.diag(d) + np.eye(6, k=1) + np.eye(6, k=-1), r)
    got = wrap(lambda d: everything(thomas, d))(X + 3)
    tracejit.tree.map(assert_allclose, got, everything(dense, X + 3))


@both_ways
def test_branches_while_loops_and_inner_calls(wrap):
    def f(x):
        ref, steps = new_ref(x), new_ref(0)

        @jit
        def square(r):
            r[...] *= r[...]
            steps[...] += 1

        def body(_):
            lax.cond(ref[...] < 3, square, lambda r: r.set(r[...] * 2), ref)

        lax.while_loop(lambda _: ref[...] < 9, body, None)
        tracejit.checkpoint(square)(ref)
        return ref[...], steps[...]

    (value, steps), slope = wrap(tracejit.value_and_grad(f, has_aux=True))(np.float64(1.5))
    assert (value, steps, slope) == (4 * 1.5**8, 3, 32 * 1.5**7)


@both_ways
def test_vmap_over_refs(wrap):
    def distance(x, y, out):
        out[...] += (x - y) ** 2

    out = new_ref(np.ones((6, 3)))
    wrap(vmap(vmap(distance, (0, None, 0)), (None, 0, 1)))(X, X[:3], out)
    assert_allclose(out[...], 1 + (X[:, None] - X[:3]) ** 2)
    wrap(vmap(lambda row: row.set(2.0)))(out)
    assert_array_equal(out[...], 2)


@both_ways
def test_scan_over_refs(wrap):
    def f(rows, total):
        def step(carry, row):
            total[...] += row[...]
            row[...] = total[...]
            return carry + 1, -row[...]

        return lax.scan(step, 0, rows, unroll=4), lax.map(lambda row: row.swap(0.0), rows)

    rows, total = new_ref(X), new_ref(0.0)
    (count, ys), sums = wrap(f)(rows, total)
    assert count == 6
    assert_allclose([-ys, sums], [X.cumsum()] * 2)
    assert_array_equal(rows[...], 0)
    assert_allclose(total[...], X.sum())


def test_a_large_ref_is_updated_in_place_and_no_array_changes():
    start = tnp.zeros(1 << 16)
    ref, bump = new_ref(start), jit(lambda r, i: r.addupdate(1, i))
    for update in (bump, lambda r, i: r.set(r[i] + 1, i)):
        update(ref, 0)
        address, part = ref.unsafe_buffer_pointer(), ref[:4]
        for i in (1, 2, 3):
            update(ref, i)
        assert ref.unsafe_buffer_pointer() == address
        whole = ref[...]
        update(ref, 3)
        assert (part[3] + 1, whole[3] + 1) == (whole[3], ref[3])
    assert ref[:5].tolist() == [2, 2, 2, 4, 0]
    assert not start.any()


def test_a_loop_copies_nothing():
    def f(ref):
        lax.fori_loop(1, len(ref), lambda i, _: ref.addupdate(ref[i - 1], i), None)
        return freeze(new_ref(ref[-1]))

    assert tracejit.explain(f, new_ref(tnp.ones(100_000))).plan.arena_bytes < 1000


@both_ways
def test_a_write_that_fails_changes_nothing(wrap):
    for size in (3, 1 << 16):
        ref = new_ref(tnp.zeros(size))
        with pytest.raises(IndexError):
            wrap(lambda r, i: r.set(1, i))(ref, size)
        with pytest.raises((TypeError, ValueError), match="broadcast"):
            ref[:2] = tnp.ones(3)
        assert not ref[...].any()


def test_a_write_never_loses_precision():
    counts, total = new_ref(np.zeros(2, np.int32)), new_ref(0.0)
    total[...] += np.float64(0.1)
    assert float(total[...]) == 0.1
    for ref, value in (counts, 0.5), (new_ref(tnp.zeros(2)), X[:2]):
        with pytest.raises(ValueError, match="cannot hold a value of float64"):
            ref[...] = value
    with pytest.raises(OverflowError):
        counts[0] = 2**40


def test_keys_pickles_and_types():
    key = new_ref(tracejit.random.key(0))
    jit(lambda: key.set(tracejit.random.fold_in(key[...], 1)))()
    assert key[...] == tracejit.random.fold_in(tracejit.random.key(0), 1)
    ref = new_ref(tnp.arange(3.0))
    for twin in pickle.loads(pickle.dumps(ref)), copy.deepcopy(ref):
        twin[0] = 9
        assert (repr(twin), ref[0]) == ("Ref([9., 1., 2.], dtype=float32)", 0)
    assert tracejit.eval_shape(lambda r: r.swap(1, 0), tracejit.typeof(ref)).shape == ()
    tracejit.explain(lambda r: r.addupdate(1), ref).profile()
    assert tracejit.tree.leaves({"a": ref}) == [ref]
    assert ref[0] == 0


def test_aliases_are_refused_only_if_one_is_set():
    ref = new_ref(X)
    read, write = jit(lambda a, b: a[0] + b[1] + ref[2]), jit(lambda a, b: a.set(b[...]))
    for _ in range(3):
        assert read(ref, ref) == X[:3].sum()
        write(new_ref(X), ref)
    calls = [
        lambda: write(ref, ref),
        jit(lambda: write(ref, ref)),
        lambda: jit(lambda a: ref.set(a[...]))(ref),
        lambda: vmap(lambda row: row.set(ref[0]))(ref),
        lambda: lax.map(lambda row: row.set(ref[0]), ref),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="Give it the ref once"):
            call()
    assert_array_equal(ref[...], X)


def test_mistakes():
    ref, frozen, escaped = new_ref(X), new_ref(X), []
    bump = jit(lambda r: r.addupdate(1))
    bump(frozen), bump(frozen)
    assert_allclose(freeze(frozen), X + 2)
    jit(lambda x: escaped.append(new_ref(x)))(X)
    mistakes = [
        (TypeError, r"Read it with ref\[...\]", lambda: tnp.sin(ref)),
        (TypeError, r"Read it with ref\[...\]", lambda: ref + 1),
        (TypeError, r"Read it with ref\[...\]", lambda: np.asarray(ref)),
        (TypeError, r"Read it with ref\[...\]", lambda: new_ref(ref)),
        (TypeError, r"Read it with ref\[...\]", lambda: grad(lambda r: r[0])(ref)),
        (TypeError, "neither return nor carry", lambda: jit(lambda r: r)(ref)),
        (TypeError, "neither return nor carry", lambda: lax.fori_loop(0, 2, lambda i, r: r, ref)),
        (TypeError, "expected a ref, but got an array", lambda: freeze(tnp.ones(2))),
        (TypeError, "but not set", lambda: lax.while_loop(lambda _: ref.swap(0, 0) > 0, tuple, ())),
        (ValueError, "cannot be frozen there", lambda: jit(freeze)(ref)),
        (ValueError, "cannot be frozen there", jit(lambda: freeze(ref))),
        (ValueError, "differs across the batch", lambda: vmap(lambda x: ref.set(x))(X)),
        (RuntimeError, "was frozen", lambda: frozen[0]),
        (RuntimeError, "was frozen", lambda: bump(frozen)),
        (RuntimeError, "was frozen", jit(lambda: frozen.set(0))),
        (errors.UnexpectedTracerError, "outside that function", lambda: escaped[0][0]),
        (errors.UnexpectedTracerError, "outside that function", lambda: bump(escaped[0])),
    ]
    for kind, wording, call in mistakes:
        with pytest.raises(kind, match=wording):
            call()
    assert_array_equal(ref[...], X)
