"""`save_tree` and `load_tree`: what comes back, and what happens when a tree, a file or a disk is bad."""

import collections
import ctypes
import functools
import hashlib
import json
import os
import pathlib
import resource
import signal
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tracejit
import tracejit.numpy as tnp
from tests.export.samples.make_tree import Layer, Pair, Phase, plain, state
from tests.probes import raises
from tracejit import ShapeDtypeStruct, export, jit, optim, random, sparse, tree
from tracejit.api.shared import Shared
from tracejit.export import load_tree, save_tree
from tracejit.export.checkpoints import nodes, tensors
from tracejit.runtime.process import files
from tracejit.trace import dtypes

SAMPLES = pathlib.Path(__file__).with_name("samples")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.fixture
def mapped(monkeypatch):
    monkeypatch.setattr(tensors, "MAX_COPIED_BYTES", 0)


def assert_same(got, expected):
    """The same classes, order, types and bits."""
    if isinstance(expected, tracejit.Array):
        assert (got.type, got.weakness) == (expected.type, expected.weakness)
        assert got.to_numpy().tobytes() == expected.to_numpy().tobytes()
        return
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(expected, Shared):
        assert_same(got.get_value(), expected.get_value())
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple | collections.deque):
        assert getattr(got, "maxlen", None) == getattr(expected, "maxlen", None)
        for x, y in zip(got, expected, strict=True):
            assert_same(x, y)
    elif isinstance(expected, Layer | sparse.CSR | sparse.COO):
        assert tree.structure(got) == tree.structure(expected)
        assert_same(tree.leaves(got), tree.leaves(expected))
    else:
        assert repr(got) == repr(expected)


def write_raw(path, header, data=b"", padding=0):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def resident_bytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("version", [None, *range(1, nodes.VERSION + 1)])
def test_everything_comes_back_now_and_from_each_version(version, path):
    expected = state()
    if version is None:
        save_tree(path, expected)
    else:
        path = SAMPLES / f"tree-{version}.safetensors"
    alone = load_tree(path)
    assert_same(alone["plain"], expected["plain"])
    assert alone["own"]._fields == Pair._fields and alone["own"].second == "DECAY"
    assert_same(alone["own"].first, {"weight": tnp.arange(3.0), "activation": None, "width": 3})
    assert type(load_tree(path)["own"]) is type(alone["own"])
    for matrix in alone["plain"]["matrices"]:
        assert matrix.to_scipy().toarray().tolist() == [[0, 1, 0], [2, 0, 3]]

    like = state()
    like["own"] = Pair(Layer(ShapeDtypeStruct((3,), "float32"), tnp.tanh), Phase.WARM_UP)
    like["plain"]["arrays"] = tracejit.eval_shape(lambda x: x, like["plain"]["arrays"])
    like["plain"]["matrices"] = tracejit.eval_shape(lambda x: x, like["plain"]["matrices"])
    like["plain"]["values"][1:5] = False, 0, ShapeDtypeStruct((), "int32"), 0.0
    (variable := like["plain"]["shared"]).set_value(tnp.zeros((2, 3)))
    loaded = load_tree(path, like)
    assert_same(loaded, expected)
    assert loaded["plain"]["shared"] is variable


@pytest.mark.parametrize(
    "value", [None, 3, "text", (), tnp.arange(3), np.zeros((2, 0), np.complex64)], ids=repr
)
def test_a_tree_may_be_one_leaf(value, path):
    save_tree(path, value)
    assert_same(load_tree(path), value)
    assert_same(load_tree(path, value), value)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.keys() == ["value"] * hasattr(value, "shape")


def test_the_library_reads_it_by_readable_names(path):
    save_tree(path, plain())
    stored = safetensors.numpy.load_file(path)
    lengths = {"a.b": 1, "a.b~3": 2, "a.b~2": 3, "a./.1": 4, "a./.1~2": 5, "__metadata__~2": 6}
    assert {name: len(stored[name]) for name in lengths} == lengths
    assert stored["shapes.1"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert stored["arrays.complex64"][1, 2].tolist() == [5, 0]
    assert stored["matrices.0.indptr"].tolist() == [0, 1, 3]
    assert any(name.startswith("optimizer.") and name.endswith(".mu.w") for name in stored)
    assert all(x.to_numpy().flags.aligned for x in load_tree(path)["arrays"].values())
    with safetensors.safe_open(path, "numpy") as file:  # in another order, and with another header
        safetensors.numpy.save_file(stored, path.with_name("copy"), file.metadata())
    assert_same(load_tree(path.with_name("copy")), plain())


def test_resumed_training_has_the_same_bits(path):
    optimizer = optim.adamw(lambda step: 0.1 / (1 + step))

    def start():
        params = Layer(random.normal(random.key(0), (200, 100)), tnp.ones(100, tnp.bfloat16))
        return {"params": params, "state": optimizer.init(params), "key": random.key(1), "step": 0}

    @jit(donate_argnums=0)
    def step(now):
        key, noise = random.split(now["key"])
        loss = lambda p: tnp.tanh(random.normal(noise, (200,)) @ p.weight / 9 + p.activation).sum()
        updates, state = optimizer.update(tracejit.grad(loss)(now["params"]), now["state"], now["params"])
        params = optim.apply_updates(now["params"], updates)
        return {"params": params, "state": state, "key": key, "step": now["step"] + 1}

    now = step(step(start()))
    save_tree(path, now)
    assert_same(step(step(load_tree(path, tracejit.eval_shape(start)))), step(step(now)))


def test_devices_follow_like(path):
    x = tracejit.device_put(tnp.arange(5.0), "gpu-sim")
    save_tree(path, [x + 1, tnp.arange(2)])
    assert load_tree(path)[0].device.name == "cpu"
    for like in (x, ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding)):
        first, second = load_tree(path, [like, tnp.arange(2)])
        assert (first.device, second.device.name, first.tolist()) == (x.device, "cpu", [1, 2, 3, 4, 5])
    with tracejit.default_device("gpu-sim"):
        assert load_tree(path)[1].device == x.device


def test_shared_variables_keep_their_identity_and_are_set_last(path):
    one, two = tracejit.shared(1.0), tracejit.shared(2.0)
    save_tree(path, [one, one, two, 5])
    loaded = load_tree(path)
    assert loaded[0] is loaded[1] is not loaded[2] and loaded[0] is not one
    one.set_value(9)
    with raises(ValueError, "tree[3] is an int in the file"):
        load_tree(path, [one, one, two, "five"])
    with raises(ValueError, "tree[2] is a shared variable that `like` holds twice"):
        load_tree(path, [one, one, one, 5])
    assert one.get_value() == 9


def test_refs_are_variables_too(path, mapped):
    ref = tracejit.new_ref(tnp.zeros(100_000))
    save_tree(path, [ref, tracejit.new_ref(1.5)])
    written, like = path.read_bytes(), [ref, tracejit.typeof(tracejit.new_ref(0.0))]
    ref[0] = 3
    for large, small in (load_tree(path), load_tree(path, like)):
        large[1] = 4
        assert (large[:3].tolist(), small[...].item(), small.weak_type) == ([0, 4, 0], 1.5, True)
    assert large is ref and path.read_bytes() == written
    with raises(ValueError, "tree[0] is a ref in the file, but float32[100000]"):
        load_tree(path, [ref[...], like[1]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"w": [tnp.ones(4), 1]}, "tree['w'][0] is float32[3] in the file, but float32[4] in `like`"),
        ({"w": [tnp.ones(3, "float16"), 1]}, "tree['w'][0] is float32[3] in the file, but float16[3]"),
        ({"w": [np.ones(3), 1]}, "tree['w'][0] is float32[3] in the file, but float64[3]"),
        ({"w": [None, 1]}, "tree['w'][0] is float32[3] in the file, but None"),
        ({"w": [tnp.ones(3), 1.0]}, "tree['w'][1] is an int in the file, but a float"),
        ({"w": [tnp.ones(3), tnp.tanh]}, "tree['w'][1] is an int in the file, but a function"),
        ({"w": [tnp.ones(3)]}, "tree['w'] has the length 2 in the file, but 1"),
        ({"w": (tnp.ones(3), 1)}, "tree['w'] is a list in the file, but a tuple"),
        ({"d": {"1": None}}, "the file lacks tree['d']['1'], and `like` lacks tree['d'][1]"),
        ({"d": {1: tnp.ones(1)}}, "tree['d'][1] is None in the file, but float32[1]"),
        (
            {"layer": Layer(1.0, tnp.tanh, 4)},
            "tree['layer'] is a Layer with width=3 in the file, but has width=4",
        ),
        ({"layer": Layer(1.0, tnp.ones(2))}, "tree['layer'].activation is a function in the file"),
        ({"m": sparse.CSR.from_dense(np.eye(2, 3))}, "tree['m'] is a CSR of the shape (2, 2) in the file"),
    ],
)
def test_a_mismatch_names_its_place(change, words, path):
    saved = {"w": [tnp.ones(3), 1], "d": {1: None}, "layer": Layer(1.0, tnp.tanh)}
    saved["m"] = sparse.CSR.from_dense(np.eye(2))
    save_tree(path, saved)
    with raises(ValueError, words):
        load_tree(path, saved | change)


class Model:
    def __init__(self):
        self.weight = np.ones(2)

    def __call__(self, x):
        return self.weight * x


def test_what_cannot_be_stored_is_refused_and_never_dropped(path):
    donated, loop = tnp.ones(2) + 1, []
    donated.delete()
    loop.append(loop)
    unstorable = [Model(), Model().__call__, functools.partial(tnp.add, np.ones(2)), {1}, np.array(["a"])]
    unstorable += [np.random.default_rng(), np.ma.ones(2), ShapeDtypeStruct((), "int8"), {Model: 1}]
    for value in unstorable:
        with raises(TypeError, "save_tree: tree['a'].second "):
            save_tree(path, {"a": Pair(1, value)})
    with raises(RuntimeError, "tree[0] was donated"):
        save_tree(path, [donated])
    with raises(RecursionError, "contains itself"):
        save_tree(path, loop)
    with raises(TypeError, "inside jit"):
        jit(lambda x: save_tree(path, x))(1.0)
    with raises(TypeError, "a path and then a tree"):
        save_tree({"a": 1}, path)
    with raises(IsADirectoryError, str(path.parent)):
        save_tree(path.parent, 1)
    assert not list(path.parent.iterdir())


def test_a_file_cannot_name_code(path):
    """Classes are only labels, and the one table that is looked into gives only named tuples."""
    forged = {"kind": "namedtuple", "class": "os.system", "stored_as": "raiser", "keys": ["a=exit()"]}
    manifest = json.dumps({"tensors": [], "tree": {**forged, "children": [{"kind": "value", "value": 1}]}})
    metadata = ("1", manifest, "", hashlib.sha256(manifest.encode()).hexdigest())
    write_raw(path, {"__metadata__": dict(zip(nodes.KEYS, metadata))})
    assert repr(load_tree(path)) == "Record(_0=1)"


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_a_failed_save_leaves_only_the_old_file(has_unnamed_files, path, monkeypatch):
    if not has_unnamed_files:
        monkeypatch.setattr(files, "_open_unnamed", lambda folder, mode: None)
    save_tree(path, [1, 2])
    path.chmod(0o640)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_tree(path, np.ones(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", lambda descriptor: signal.default_int_handler(signal.SIGINT, None))
        save_tree(path, np.ones(3))
    assert load_tree(path) == [1, 2] and list(path.parent.iterdir()) == [path]
    save_tree(path, 3)
    assert load_tree(path) == 3 and path.stat().st_mode & 0o777 == 0o640


def test_a_killed_save_leaves_only_the_old_file(path):
    save_tree(path, [1, 2])
    script = f"""
import os, signal, numpy, tracejit
os.fsync = lambda descriptor: signal.raise_signal(signal.SIGKILL)
tracejit.export.save_tree({str(path)!r}, numpy.ones(100_000))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert load_tree(path) == [1, 2] and list(path.parent.iterdir()) == [path]


def test_a_mapped_file_and_its_arrays_never_change_each_other(path, mapped):
    values = np.arange(100_000, dtype=np.float32)
    save_tree(path, [*(tnp.asarray(values) for _ in range(3)), values, tracejit.shared(values)])
    written, (kept, donated, lent, host, variable) = path.read_bytes(), load_tree(path)
    assert jit(lambda x: x.at[0].set(7), donate_argnums=0)(donated)[0] == 7
    jit(lambda: variable.set_value(variable.get_value().at[0].set(7)))()
    host[0] = 7
    ctypes.memset(np.asarray(lent).ctypes.data, 1, 64)  # as a library that ignores the read-only flag would
    assert path.read_bytes() == written
    save_tree(path, [kept[:3]])
    path.unlink()
    np.testing.assert_array_equal(kept, values)


def test_an_ordinary_file_gives_its_tensors(path):
    stored = {x.name: np.arange(6).reshape(2, 3).astype(x) for x in dtypes.ORDERED}
    stored |= {"scalar": np.array(2.5), "empty": np.zeros((0, 2), np.int8)}
    safetensors.numpy.save_file(stored, path, {"format": "pt"})
    loaded = load_tree(path)
    assert_same({name: loaded.pop(name) for name in stored}, tree.map(tnp.array, stored))
    assert not loaded
    write_raw(path, {"z": entry("C64", [1], 0, 8)}, np.complex64(1 + 2j).tobytes())
    assert load_tree(path)["z"].tolist() == [1 + 2j]


def test_an_ordinary_file_fills_like_by_dotted_names(path):
    safetensors.numpy.save_file({"layers.0.weight": np.ones(3, np.float32), "a.b": np.arange(2)}, path)
    like = {
        "layers": [Layer(ShapeDtypeStruct((3,), "float32"), tnp.tanh)],
        "a.b": np.zeros(2, int),
        "rate": 0.1,
    }
    assert_same(
        load_tree(path, like), {**like, "layers": [Layer(tnp.ones(3), tnp.tanh)], "a.b": tnp.arange(2)}
    )
    for change, words in [
        ({"a.b": None}, "no place for the file's 'a.b'"),
        ({"c": [tnp.ones(1)]}, "tree['c'][0] would be the tensor 'c.0', which the file lacks"),
        ({"a": {"b": tnp.arange(2)}}, "and so would another leaf"),
        ({"layers": [Layer(tnp.ones(2), None)]}, "tree['layers'][0].weight is float32[3] in the file"),
    ]:
        with raises(ValueError, words):
            load_tree(path, like | change)


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_unaligned_tensors_are_right(device, path, mapped):
    values = np.arange(64.0).reshape(8, 8)
    header = {"flag": entry("U8", [2], 0, 2), "w": entry("F64", [8, 8], 2, 514)}
    write_raw(path, header, b"\1\2" + values.tobytes(), padding=1)
    with tracejit.default_device(device):
        assert not load_tree(path)["w"].to_numpy().flags.aligned
        for function in (lambda w: w @ w, jit(lambda w: w @ w)):
            assert function(load_tree(path)["w"]).tolist() == (values @ values).tolist()
        assert np.asarray(load_tree(path)["w"]).flags.aligned


def test_a_large_file_does_not_become_resident(path):
    size, other = 1 << 25, path.with_name("ordinary")
    save_tree(path, tnp.zeros(size, "uint8"))
    write_raw(other, {"w": entry("F32", [size << 8], 0, size << 10)}, padding=1)  # 32 GB, all of it a hole
    os.truncate(other, other.stat().st_size + (size << 10))
    before = resident_bytes()
    ours, ordinary = load_tree(path), load_tree(other)["w"]
    assert resident_bytes() - before < size / 4
    assert ours[-1] == 0 and ordinary[-1] == 0


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "ForeignFile",
            "Git LFS pointer",
        ),
        (b"PK\x03\x04" + bytes(range(64)), "ForeignFile", "zip archive"),
        (b'{"metadata": {}, "weight_map": {}}', "ForeignFile", "index"),
        (b"some other text", "ForeignFile", "not a safetensors file"),
        (b"", "TruncatedFile", "0 bytes"),
        ({"w": entry("F8_E4M3", [4], 0, 4)}, "UnsupportedDtype", "'w' as F8_E4M3"),
        ({"w": entry("F32", [2], 0, 8)}, "TruncatedFile", "of its"),
        ({"w": entry("U8", [3], 0, 3)}, "DamagedFile", "header describes"),
        ({"w": entry("F32", [2], 0, 4)}, "DamagedFile", "F32[2], but has 4 bytes"),
        ({"w": entry("U8", [-2, -2], 0, 4)}, "DamagedFile", "described as"),
        ({"w": entry("U8", [4], 0, 4), "v": entry("U8", [2], 2, 4)}, "DamagedFile", "'v' does not start"),
        ({"w": entry("U8", [4], 0, 4), "v": entry("U8", [0, 2**70], 0, 0)}, "DamagedFile", "impossible"),
        ({"w": entry("BOOL", [4], 0, 4)}, "DamagedFile", "neither 0 nor 1"),
        ({"w": 3}, "DamagedFile", "header cannot be read"),
        ({"__metadata__": {nodes.VERSION_KEY: "99"}, "w": entry("U8", [4], 0, 4)}, "NewerFile", "version 99"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(content, kind, words, path):
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        write_raw(path, content, b"\0\1\2\3")
    with raises(getattr(export, f"{kind}Error"), str(path), words):
        load_tree(path)


def test_functions_and_trees_name_each_others_loader(path):
    save_tree(path, [1])
    with raises(export.ForeignFileError, "export.load_tree"):
        export.load(path)
    with raises(export.ForeignFileError, "Open it with export.load"):
        load_tree(SAMPLES / "model-1.tracejit")


def test_no_damage_goes_unnoticed(path):
    saved = {"w": tnp.arange(4.0), "v": tnp.arange(4.0) + 1, "step": 12}
    save_tree(path, saved)
    whole = path.read_bytes()
    for place in [*range(8), *range(8, len(whole) - 1, 5), len(whole) - 1]:
        path.write_bytes(whole[:place])
        with pytest.raises(export.TruncatedFileError):
            load_tree(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            loaded = load_tree(path)
        except export.LoadError:
            continue
        assert_same(loaded, saved)
    assert load_tree(path, verify=False)["v"][-1] != 4
