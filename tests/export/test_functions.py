"""What can be saved, and how the loaded function behaves."""

import collections
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.primitives.table import TABLE
from tests.primitives.trials import trials_of, usual_dtype
from tests.probes import compiling
from tracejit import ShapeDtypeStruct, export, grad, jit, lax, nn, random, tree, vmap
from tracejit.execution.backends import cpu
from tracejit.execution.serialization import Decoder, Encoder
from tracejit.trace.dtypes import ARITHMETIC

W, X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4), np.ones((2, 3), np.float32)


def model(x):
    return nn.softmax(x @ W)


@pytest.fixture
def round_trip(tmp_path):
    def run(f, *args, **options):
        export.save(tmp_path / "f", f, *args, **options)
        return export.load(tmp_path / "f")

    return run


def assert_same(got, expected):
    assert tree.structure(got) == tree.structure(expected)
    for x, y in zip(tree.leaves(got), tree.leaves(expected)):
        assert (x.type, x.weak_type) == (y.type, y.weak_type)
        assert x.to_numpy().tobytes() == y.to_numpy().tobytes()


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_a_new_process_needs_neither_the_source_nor_mlir(tmp_path, device):
    export.save(tmp_path / "f", model, ShapeDtypeStruct((2, 3), "float32"), targets=["cpu", "sm_75"])
    script = f"""
import sys, numpy as np, tracejit
sys.modules["mlir"] = sys.modules["pickle"] = None
tracejit.config.update("device", "{device}")
print(tracejit.export.load("f")(np.ones((2, 3), np.float32)).tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    with tracejit.default_device(device):
        assert printed.stdout == f"{jit(model)(X).tolist()}\n", printed.stderr


def test_with_no_matching_target_it_compiles(round_trip, monkeypatch):
    expected, loaded = jit(model)(X), round_trip(model, X, targets=["arm64", "avx512", "avx2", "sm_90"])
    host = tracejit.runtime.native.target.host()
    for triple, features, best in [
        ("x86_64-pc-linux-gnu", "+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,-avx512f", "avx2"),
        ("aarch64-unknown-linux-gnu", "+neon", "arm64"),
        ("arm64-apple-darwin23", "+neon", None),
        ("x86_64-unknown-linux-gnu", "+avx", None),
    ]:
        machine = dataclasses.replace(host, triple=triple, features=features)
        monkeypatch.setattr(cpu, "host", lambda machine=machine: machine)
        assert loaded.target == best
    tracejit.clear_caches()
    with compiling(1):
        assert_same(loaded(X), expected)
        assert_same(loaded(X), expected)
    with pytest.raises(ValueError, match="no target 'avx3'"):
        round_trip(model, X, targets="avx3")


def test_code_for_more_threads_than_there_are(round_trip):
    x = np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32)
    f = lambda x: tnp.tanh(x @ x).sum(0)
    np.testing.assert_allclose(round_trip(f, x, threads=32)(x), f(x), atol=1e-3)


def test_every_operation_survives_its_encoding():
    trials = [trial for row in TABLE for trial in trials_of(row, [(2, 3)], [usual_dtype(row)])]
    for trial in trials:
        program = tracejit.make_ir(lambda *xs, trial=trial: trial.function(*xs))(*trial.arrays)
        if not any(
            equation.primitive.name in ("callback", "custom_linear") for equation in program.all_equations()
        ):
            encoder, program = Encoder(), export.saving.without_python(program, "export.save", "cpu")
            entry = encoder.program(program)
            assert Decoder(list(encoder.sources), encoder.programs).programs[entry] == program


def test_weights_of_every_dtype(round_trip):
    weights = [tnp.arange(6).reshape(2, 3).astype(dtype).T for dtype in sorted(ARITHMETIC, key=str)]
    weights += [random.split(random.key(0)), tnp.asarray(np.zeros((0, 2))), tnp.asarray(np.float32(np.nan))]
    assert_same(round_trip(lambda: weights)(), weights)


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Layer:
    w: tnp.ndarray
    gain: float = dataclasses.field(default=2.0, metadata={"static": True})

    @jit
    def apply(self, x):
        return self.gain * x @ self.w


def test_pytrees_keywords_and_static_arguments(round_trip):
    @jit(static_argnames="mode")
    def f(layer, batch, mode, *, scale):
        """Scores."""
        y = getattr(layer.apply(batch["x"]), mode)() * scale
        return {"z": [y, None], 1: Pair(batch["range"].low, scale), "layer": layer}

    layer, batch = Layer(W), {"x": X, "range": Pair(0, 1)}
    loaded, expected = round_trip(f, layer, batch, "max", scale=2.0), f(layer, batch, "max", scale=3.0)
    assert (loaded.__name__, loaded.__doc__) == ("f", "Scores.")
    plain = {"w": W, "gain": 2.0}
    for got in (loaded(layer, batch, "max", scale=3.0), loaded(plain, mode="max", batch=batch, scale=3)):
        assert list(got) == ["z", 1, "layer"]
        assert_same(
            [got["z"], got[1].high, got["layer"]["w"]], [expected["z"], expected[1].high, tnp.asarray(W)]
        )
        assert got["layer"]["gain"] == 2
    for args, words in [
        ((layer, batch, "sum"), "static argument mode should be 'max', but is 'sum'"),
        ((Layer(W, 3.0), batch, "max"), "layer should be like {'w': array, 'gain': 2.0}"),
        ((layer, {"x": X}, "max"), "batch should be like"),
        ((layer, {**batch, "x": X[0]}, "max"), r"batch\['x'\] should be float32\[2,3\].*but is float32\[3\]"),
        ((layer, {**batch, "x": X.astype(float)}, "max"), "but is float64"),
        ((layer, {**batch, "x": "text"}, "max"), r"batch\['x'\] is a str"),
        ((layer, {**batch, "range": Pair(0.5, 1)}, "max"), "should be int64"),
        ((layer,), r"takes the arguments \(layer, batch, mode, scale\), but got \(layer, scale\)"),
    ]:
        with pytest.raises(TypeError, match=words):
            loaded(*args, scale=1.0)
    assert_same(round_trip(layer.apply, X)(X), layer.apply(X))


def test_shared_variables_are_read_once_and_cannot_be_set(round_trip):
    w = tracejit.shared(W)
    loaded = round_trip(lambda x: x @ w.get_value(), X)
    w.set_value(2 * W)
    np.testing.assert_allclose(loaded(X), X @ W, atol=1e-6)
    with pytest.raises(TypeError, match="sets a shared variable"):
        round_trip(lambda x: w.set_value(x), W)


def test_under_transforms(round_trip):
    loaded = round_trip(model, X)
    np.testing.assert_allclose(jit(vmap(loaded))(np.stack([X, 2 * X]))[1], model(2 * X), rtol=1e-6)
    with pytest.raises(TypeError, match="holds no derivatives"):
        grad(lambda x: loaded(x).sum())(X)
    assert grad(lambda s: s * loaded(X).sum())(1.0) == pytest.approx(2)
    assert_same(round_trip(lambda x: loaded(x) + 1, X)(X), jit(lambda x: loaded(x) + 1)(X))
    gradient = grad(lambda x: model(x).var())
    assert_same(round_trip(gradient, X)(X), jit(gradient)(X))


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_library_calls_and_loops(round_trip, device):
    def f(a):
        spectrum = lax.scan(lambda c, row: (c + row, tnp.fft.fft(c)), a[0], a)[1]
        return tnp.linalg.eigvalsh(a @ a.T), tnp.linalg.solve(a, a[0]), spectrum, tnp.fft.rfft2(a)

    a = np.random.default_rng(0).normal(size=(12, 12) if device != "cpu" else (70, 70))
    with tracejit.default_device(device):
        loaded = round_trip(f, a)
        assert loaded.target == loaded.targets[0]
        assert_same(loaded(a), jit(f)(a))


def test_what_calls_python_is_refused_at_its_line(round_trip):
    def f(x):
        return tracejit.pure_callback(np.sin, x, x)  # this line

    with pytest.raises(TypeError, match=r"(?s)a callback.*# this line"):
        round_trip(f, X)


def test_equal_static_values_of_other_types_are_refused(round_trip):
    loaded = round_trip(jit(lambda x, n: x * n, static_argnums=1), X, 1)
    for other in (True, 1.0):
        with pytest.raises((TypeError, ValueError), match="static argument n should be 1"):
            loaded(X, other)
