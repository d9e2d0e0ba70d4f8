"""Sharded arrays: making them, moving them, and what that costs."""

import contextlib
import copy
import io
import itertools
import os
import pathlib
import pickle
import shutil
import tempfile

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.sharding.ranks import assert_close, kinds, normal
from tracejit import device_put, explain, export, grad, jit, lax, process_count, process_index, random, vmap
from tracejit.sharding import (
    Mesh,
    NamedSharding,
    local_part,
    local_slices,
    make_array_from_callback,
    relayout,
    relayout_like,
)
from tracejit.sharding import PartitionSpec as P

X = normal(7, 5)
SPECS = [P(), P("x"), P(None, "x"), P("x", "y"), P("y", "x"), P(("y", "x")), P(None, ("x", "y"))]


def assert_laid_out(x, spec, mesh):
    assert local_part(x).shape == NamedSharding(mesh, spec).shard_shape(x.shape), (x.sharding, spec)


def check_relayout_between_any_two(mesh):
    for before, after in itertools.permutations(SPECS, 2):
        y = relayout(relayout(X, before), after)
        assert_laid_out(y, after, mesh)
        np.testing.assert_array_equal(local_part(y), X[local_slices(y)])
    np.testing.assert_array_equal(y, X)


def check_initializers_make_parts_and_pictures_name_ranks(mesh):
    init, key = tracejit.nn.initializers.he_normal(), random.key(0)
    w = init(key, (8, 4), out_sharding=P(("x", "y")))
    assert_laid_out(w, P(("x", "y")), mesh)
    assert_close(w, jit(init, static_argnums=1)(key, (8, 4)))
    with contextlib.redirect_stdout(io.StringIO()) as text:
        tracejit.debug.visualize_array_sharding(w)
    assert text.getvalue().splitlines()[1::2] == [f"| CPU {rank} |" for rank in range(mesh.size)]


def check_relayout_takes_the_cheapest_collective(mesh):
    rows, move = relayout(X, P("x")), lambda spec: lambda x: relayout(x, spec)
    many = process_count() > 1
    assert kinds(move(P("x")), X) == kinds(move(P("x", "y")), rows) == []
    assert kinds(move(P()), rows) == ["all_gather"] * many
    assert kinds(move(P(None, "x")), rows) == ["all_to_all"] * many
    assert kinds(lambda x: relayout(x.T @ x, P("x")), rows) == ["reduce_scatter"] * many
    assert set(kinds(lambda x: x[1:] - x[:-1], rows)) <= {"exchange"}
    assert kinds(grad(lambda x: x[tnp.arange(7), tnp.arange(7) % 5].sum()), rows) == []
    for collective in explain(move(P()), rows).collectives:
        assert (collective.axes, collective.bytes) == (("x",), X.nbytes)
        assert "all_gather over x: 280 bytes" in repr(explain(move(P()), rows))


def check_relayout_under_transforms(mesh):
    x = relayout(X, P("x"))
    f = lambda x: (relayout(tnp.sin(x), P(None, "x")) * X).sum()
    for gradient in (grad(f), jit(grad(f)), grad(jit(f))):
        assert_close(gradient(x), tnp.asarray(np.cos(X) * X))
        assert_laid_out(gradient(x), P("x"), mesh)
        assert_laid_out(gradient(X), P(), mesh)
    assert_laid_out(jit(grad(tnp.sum))(x), P("x"), mesh)
    assert_laid_out(jit(vmap(lambda row: relayout(row, P("y"))))(x), P("x", "y"), mesh)
    for follow in (relayout_like, jit(relayout_like)):
        assert_laid_out(follow({"a": X[:6]}, {"a": x})["a"], P("x"), mesh)
        assert_laid_out(follow(x, X), P(), mesh)
    assert_laid_out(jit(lambda x: lax.with_sharding_constraint(x, P("y")))(x), P("y"), mesh)


def check_eager_operations_and_state(mesh):
    x = device_put(X, NamedSharding(mesh, P("x", "y")))
    y = (2 * x + X[0]).T
    assert_laid_out(y, P("y", "x"), mesh)
    assert float(y.sum()) == pytest.approx((2 * X + X[0]).sum())
    assert str(x) == str(X)
    for same in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), device_put(x, "cpu"), tnp.asarray(x)):
        np.testing.assert_array_equal(same, X)
    state = tracejit.shared(x)
    step = jit(lambda y: state.set_value(state.get_value() + y), donate_argnums=0)
    for _ in range(3):
        step(donated := x + 0)
    assert donated.is_deleted()
    assert_close(state.get_value(), 4 * x)
    assert_laid_out(state.get_value(), P("x", "y"), mesh)
    final, _ = tracejit.run_steps(lambda s, b: (s + b, {}), x, [X] * 3)
    assert_close(final, 4 * x)
    with tracejit.debug_mode(), tracejit.debug_nans():
        assert_close(jit(lambda x: x.T @ x)(x), tnp.asarray(X.T @ X))
    backward = Mesh(np.arange(process_count())[::-1], "z")
    np.testing.assert_array_equal(relayout(x, NamedSharding(backward, P("z"))) + 1, X + 1)
    source = X.copy()
    kept = [relayout(source, spec) for spec in SPECS]
    source[:] = 0
    assert all(np.array_equal(y, X) for y in kept)


def check_constructors(mesh):
    spec, asked = P("y", "x"), []
    model = tnp.zeros((7, 5), "int8", out_sharding=spec)
    for x, value in [
        (model, 0),
        (tnp.ones((7, 5), out_sharding=NamedSharding(mesh, spec)), 1),
        (tnp.full((7, 5), X[0], out_sharding=spec), X[0]),
        (tnp.ones_like(model), 1),
        (tnp.full_like(X, 3, out_sharding=spec), 3),
        (jit(tnp.zeros_like)(model), 0),
        (make_array_from_callback(X.shape, spec, lambda part: asked.append(part) or X[part]), X),
    ]:
        assert_laid_out(x, spec, mesh)
        np.testing.assert_array_equal(x, np.broadcast_to(value, (7, 5)))
    assert asked == [local_slices(model)]
    assert_laid_out(tnp.zeros_like(model, out_sharding=P()), P(), mesh)


SAMPLERS = {
    "bits": lambda key, shape, **out: random.bits(key, shape, **out),
    "normal": lambda key, shape, **out: random.normal(key, shape, **out),
    "randint": lambda key, shape, **out: random.randint(key, shape, 0, 9, **out),
    "bernoulli": lambda key, shape, **out: random.bernoulli(key, 0.3, shape, **out),
    "categorical": lambda key, shape, **out: random.categorical(key, tnp.zeros(2), shape=shape, **out),
    "truncated_normal": lambda key, shape, **out: random.truncated_normal(key, 6, 7, shape, **out),
    "gamma": lambda key, shape, **out: random.gamma(key, 2.0, shape, **out),
    "poisson": lambda key, shape, **out: random.poisson(key, 3.0, shape, **out),
    "binomial": lambda key, shape, **out: random.binomial(key, 50, 0.3, shape, **out),
}


def check_random_values_do_not_depend_on_the_layout(mesh):
    key = random.key(3)
    for name, sample in SAMPLERS.items():
        expected = jit(sample, static_argnums=1)(key, (7, 5))
        for spec in (P("x"), P("y", "x")) if name in ("normal", "gamma") else (P("y", "x"),):
            x = sample(key, (7, 5), out_sharding=spec)
            assert_laid_out(x, spec, mesh)
            np.testing.assert_array_equal(x, expected)


def check_no_rank_holds_more_than_its_share(mesh):
    def resident(field):
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith(field))

    shape, spec, key = (4096, 4096), P(None, ("x", "y")), random.key(0)
    share = 4 * 4096 * 4096 // process_count()
    update = jit(lambda x: (tnp.tanh(x) - x.mean(0)) / x.std())
    for make in (
        lambda: tnp.ones(shape, out_sharding=spec),
        lambda: random.normal(key, shape, out_sharding=spec),
    ):
        update(make())
        tracejit.runtime.buffers.pool.clear()
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
        before, x = resident("VmRSS"), make()
        assert 0.9 * share < resident("VmHWM") - before < 1.1 * share
        y = update(x)
        assert resident("VmHWM") - before < 2.1 * share
        del x, y
    for name, sample in SAMPLERS.items():
        alone = explain(lambda key, sample=sample: sample(key, (512, 512)), key).peak_bytes
        drawn = explain(lambda key, sample=sample: sample(key, (512, 512), out_sharding=spec), key)
        assert drawn.peak_bytes < 1.1 * alone / process_count(), (name, drawn.peak_bytes, alone)
    # Parameters that are whole arrays are read in parts too, by the loops for short arrays and for long ones.
    for shape in (16, 32), (64, 64):
        means = np.geomspace(0.1, 1000, shape[0] * shape[1]).reshape(shape)
        x = random.poisson(key, means, out_sharding=spec)
        assert_laid_out(x, spec, mesh)
        np.testing.assert_array_equal(x, random.poisson(key, means))

    def settled(start):
        step = lambda carry: (carry[0] + (carry[1] > 1), carry[1] * tnp.sin(start))
        count = lax.while_loop(lambda carry: (carry[1] > 1).any(), step, (0 * start, tnp.exp(start)))[0]
        return lax.cond((start > 0).any(), lambda: count * start, lambda: count)

    ramp = lambda scale: scale * lax.broadcasted_iota(np.float32, (512, 512), 1)
    alone, divided = lambda scale: settled(ramp(scale)), lambda scale: relayout(settled(ramp(scale)), spec)
    assert explain(divided, 0.002).peak_bytes < 1.1 * explain(alone, 0.002).peak_bytes / process_count()
    assert_close(jit(divided)(0.002), jit(alone)(0.002))


def check_checkpoints(mesh):
    own = os.fsencode(tempfile.mkdtemp()) if process_index() == 0 else b""
    parts = lambda index: np.frombuffer(own.ljust(256), np.uint8)[None]
    names = make_array_from_callback((mesh.size, 256), NamedSharding(mesh, P(("x", "y"))), parts)
    folder = pathlib.Path(os.fsdecode(np.asarray(names)[0].tobytes().strip()))
    path, state = folder / "state", {"x": relayout(X, P("x")), "whole": tnp.arange(3), "step": 4}
    state["shared"] = tracejit.shared(relayout(X, P(None, "x")))
    export.save_tree(path, state)
    whole = export.load_tree(path)
    assert whole["x"].is_fully_replicated and whole["x"].tolist() == X.tolist()
    again = export.load_tree(path, state)
    assert_laid_out(again["x"], P("x"), mesh)
    assert_laid_out(again["shared"].get_value(), P(None, "x"), mesh)
    for spec in (P(None, "x"), P("y", "x")):
        model = tracejit.ShapeDtypeStruct(X.shape, X.dtype, sharding=NamedSharding(mesh, spec))
        x = export.load_tree(path, {**state, "x": model})["x"]
        assert_laid_out(x, spec, mesh)
        assert x.tolist() == X.tolist()
    with pytest.raises(FileNotFoundError):  # on every rank, though only the first one writes
        export.save_tree(folder / "absent" / "state", state)
    if mesh.size > 1:
        with pytest.raises(tracejit.errors.RankMismatchError, match="the same path"):
            export.save_tree(folder / str(process_index()), state)
    if own:
        assert list(folder.iterdir()) == [path]
        shutil.rmtree(folder)


def check_errors(mesh):
    assert 0 <= process_index() < process_count() == mesh.size
    with pytest.raises(ValueError, match="has no axis 'z'"):
        relayout(X, P("z"))
    with pytest.raises(ValueError, match="3 entries, but the array has 2 axes"):
        relayout(X, P(None, None, "x"))
    with pytest.raises(ValueError, match=r"needs 6 ranks, but the job has \d. Start it with `mpiexec -n 6`"):
        tracejit.sharding.make_mesh((2, 3), ("x", "y"))
    if mesh.size > 1:
        other = NamedSharding(tracejit.sharding.make_mesh(-1, "z"), P("z"))
        with pytest.raises(ValueError, match="two meshes"):
            relayout(X, P("x")) + relayout(X, other)
        x = relayout(X, P("x"))
        with pytest.raises(tracejit.errors.RankMismatchError, match="about to run a different one"):
            jit(lambda x: x.sum() + process_index())(x)
        with pytest.raises(tracejit.errors.RankMismatchError, match="different values on different ranks"):
            jit(lambda x, w: (x @ w).sum())(x, np.full(5, 1.0 + process_index()))
