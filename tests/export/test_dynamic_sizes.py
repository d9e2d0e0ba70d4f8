"""One exported function serves every size of its dynamic axes."""

import itertools
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import safetensors

import tracejit
import tracejit.numpy as tnp
from tracejit import custom_jvp, custom_vjp, export, grad, jit, lax, nn, vmap
from tracejit.export import container

SAMPLES = pathlib.Path(__file__).with_name("samples")
W = np.random.default_rng(0).normal(size=(4, 3))
BOTH = "cpu", "cuda"
SIZES = 0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 17, 64, 100, 101, 300


def data(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def model(x):
    return {"y": nn.softmax(tnp.tanh(x @ W)), "mean": x.sum(0) / tnp.maximum(x.shape[0], 1)}


def saved(f, *examples, folder, **options):
    export.save(folder / "f.tracejit", f, *examples, **options)
    return export.load(folder / "f.tracejit")


WAYS = {
    "saved": saved,
    "saved with no code": lambda f, *xs, folder: saved(f, *xs, folder=folder, targets=[]),
    "exported": lambda f, *xs, folder: export.export(f, platforms=BOTH)(*xs).call,
    "serialized": lambda f, *xs, folder: (
        export.deserialize(export.export(f, platforms=BOTH)(*xs).serialize()).call
    ),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def assert_close(found, expected):
    for x, y in zip(tracejit.tree.leaves(found), tracejit.tree.leaves(expected), strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=1e-10, atol=1e-12)


@every_way
def test_any_batch(way, tmp_path):
    loaded = way(jit(model, dynamic_shapes={"x": "batch, 4"}), data(1, 4), folder=tmp_path)
    for n in SIZES:
        assert_close(loaded(data(n, 4)), model(data(n, 4)))
    assert_close(vmap(loaded)(data(3, 5, 4)), vmap(model)(data(3, 5, 4)))
    outer = jit(lambda x: loaded(tnp.concatenate([x, x])[1:]), dynamic_shapes={0: "n, 4"})
    for n in 8, 1, 30:
        assert_close(outer(data(n, 4)), model(np.concatenate([data(n, 4)] * 2)[1:]))
    with tracejit.default_device("gpu-sim"):
        assert_close(loaded(data(3, 4)), model(data(3, 4)))


FUNCTIONS = {
    "a branch": lambda x: x * 2 if x.shape[0] > 10 else x - 1,
    "one size apart": lambda x: x * 2 if x.shape[0] == 5 else x - 1,
    "a remainder": lambda x: x[::3] * 2 if x.shape[0] % 3 == 1 else x - 1,
    "a slice": lambda x: x[2:100],
    "a few sizes in Python": lambda x: sum(range(len(x))) + x if x.shape[0] < 6 else x,
    "a scan": lambda x: lax.scan(lambda c, x: (c * 0.5 + x, c), tnp.zeros(()), x),
}


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.parametrize("way", ["saved", "serialized"])
def test_both_sides_of_every_guard(way, f, tmp_path):
    loaded = WAYS[way](jit(f, dynamic_shapes={0: "n"}), data(8), folder=tmp_path)
    for n in SIZES:
        assert_close(loaded(data(n)), f(tnp.asarray(data(n))))


def test_two_sizes_that_are_compared(tmp_path):
    f = lambda x, y: x.sum() * y if x.shape[0] < y.shape[0] else x * y.sum()
    loaded = saved(jit(f, dynamic_shapes={0: "n", 1: "m"}), data(8), data(8), folder=tmp_path)
    for n, m in itertools.product([0, 1, 2, 3, 40], repeat=2):
        assert_close(loaded(data(n), data(m)), f(data(n), data(m)))


@every_way
def test_errors_name_the_argument_and_the_axis(way, tmp_path):
    f = jit(lambda x, y: (x + y).max(), dynamic_shapes={"x": "n", "y": "n"})
    loaded = way(f, data(5), data(5), folder=tmp_path)
    for args, message in [
        ((data(4), data(5)), "axis 0 of the argument y the size n, but it has the size 5, and n is 4"),
        ((data(4, 1), data(4)), r"the argument x the shape \(n,\), but it has the shape \(4, 1\)"),
        ((data(0), data(0)), "no code for n = 0"),
        ((data(4), np.ones(4, np.int8)), "argument y"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            loaded(*args)


def test_an_index_is_checked_against_the_size_of_the_call(tmp_path):
    loaded = saved(jit(lambda x, i: x[i], dynamic_shapes={"x": "n"}), data(5), 0, folder=tmp_path)
    assert loaded(data(9), 8) == data(9)[8]
    with pytest.raises(IndexError, match="index 8 is out of bounds for axis 0 with size 7"):
        loaded(data(7), 8)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x / len(x), r"(?s)needs the value of n.*x / len\(x\)"),
        (lambda x: (x,) if x.shape[0] > 3 else x, "another structure or dtype for n = "),
    ],
)
def test_what_no_file_can_serve_is_refused(f, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        saved(jit(f, dynamic_shapes={0: "n"}), data(8), folder=tmp_path)
    assert not list(tmp_path.iterdir())


def test_gpu_code_is_refused(tmp_path):
    with pytest.raises(ValueError, match="code for sm_80 has fixed sizes"):
        saved(jit(model, dynamic_shapes={0: "n, 4"}), data(8, 4), folder=tmp_path, targets=["cpu", "sm_80"])


def test_weights_are_stored_once_and_no_size_needs_the_compiler(tmp_path):
    saved(jit(model, dynamic_shapes={0: "n, 4"}), data(8, 4), folder=tmp_path)
    with safetensors.safe_open(tmp_path / "f.tracejit", "numpy") as file:
        assert [name for name in file.keys() if name.startswith("weights")] == ["weights/0"]  # noqa: SIM118
    script = f"""
import sys, numpy, tracejit.export
f = tracejit.export.load({str(tmp_path / "f.tracejit")!r})
print([f(numpy.ones((n, 4)))["y"].shape[0] for n in (0, 1, 2, 999)], "mlir" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[0, 1, 2, 999] False\n"


def test_a_method(tmp_path):
    class Model:
        w = tnp.asarray(W)

        @jit(static_argnums=0, dynamic_shapes={"x": "n, 4"})
        def predict(self, x):
            return x @ self.w

    assert_close(saved(Model().predict, data(8, 4), folder=tmp_path)(data(3, 4)), data(3, 4) @ W)


def test_the_types_show_the_names():
    f = jit(lambda x, y: (tnp.concatenate([x, y]), x[:3]), dynamic_shapes={0: "n, 4", 1: "m, 4"})
    made = export.export(f)(data(8, 4), data(9, 4))
    for found in made, export.deserialize(made.serialize()):
        assert [str(x.shape) for x in found.in_avals] == ["(n, 4)", "(m, 4)"]
        assert [str(x.shape) for x in found.out_avals] in (["(n + m, 4)", "(?, 4)"], ["(m + n, 4)", "(?, 4)"])


@custom_vjp
def damped(x):
    return x


damped.defvjp(lambda x: (x, None), lambda _, g: (g / g.shape[0],))


@custom_jvp
def steep(x):
    return x**2


steep.defjvp(lambda xs, ts: (steep(*xs), 5 * xs[0] * ts[0]))


def test_derivatives_keep_their_rules():
    loss = lambda x: (nn.log_softmax(steep(damped(x)) @ W) ** 2).sum() + nn.relu(x[:3]).sum()
    made = export.export(jit(loss, dynamic_shapes={0: "n, 4"}))(data(8, 4))
    restored = export.deserialize(made.serialize(vjp_order=2))
    second = lambda f: grad(lambda x: (grad(f)(x) ** 2).sum())
    for n in 1, 2, 5, 40:
        for found in made, restored:
            assert_close(grad(found.call)(data(n, 4)), grad(loss)(data(n, 4)))
        assert_close(second(restored.call)(data(n, 4)), second(loss)(data(n, 4)))


@pytest.mark.parametrize("abi", [container.ABI, -1])
def test_the_files_of_version_2_still_run(abi, monkeypatch):
    monkeypatch.setattr(container, "ABI", abi)
    loaded = export.load(SAMPLES / "dynamic-2.tracejit")
    restored = export.deserialize((SAMPLES / "serialized-dynamic-2.tracejit").read_bytes())
    for n in 0, 1, 2, 7, 50:
        x = data(n, 2)
        for f in loaded, restored.call:
            assert_close(f(x), (x[::2] ** 2 @ [3, 4]).sum() * min(n, 5))
        expected = 2 * x * [3, 4] * min(n, 5) * (np.arange(n) % 2 == 0)[:, None]
        assert_close(grad(restored.call)(x), expected)
